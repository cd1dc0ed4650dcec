"""The rules for when a model is solved by the counts of its groups. JAX is loaded only once it has a large group."""

from typing import TYPE_CHECKING, Any

from lifted_jax._errors import Refusal, accepted
from lifted_jax._methods.counts.finding import Found, find_counts
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Solver

if TYPE_CHECKING:
    from lifted_jax._methods.counts.model import CountModel


def _model(work: Workspace, clock: Clock) -> "CountModel | Refusal":
    """The model as counts of groups, if one of the groups is large."""
    found = find_counts(work, clock)
    if isinstance(found, Refusal):
        return found
    if found.roles.groups.largest < tuning.LEAST_GROUP:
        return Refusal(f"no group has {tuning.LEAST_GROUP} variables")
    with clock.timing(None):
        from lifted_jax._methods.counts.model import count_model
    return count_model(work, clock)


def _ground_entries(found: Found) -> float:
    """Estimates the table entries of the factors that the counts stand for."""
    groups = found.roles.groups
    states = max([2, *(cells.family.states for cells in groups.units.cells.values())])
    sizes = groups.sizes[groups.pairs[groups.pairs[:, 1] >= 0]]
    tallied = sum(groups.sizes[part.group[part.tally.row]].sum() for part in groups.tabled)
    return states * sizes.prod(1).sum() + tuning.ADDER_ENTRIES * tallied


def _lifts(found: Found) -> bool:
    """Whether clusters of constants can hold the counts: no relation makes the groups, and no `!` is counted."""
    if found.formulas is None or found.statement.tallies or found.roles.groups.units.cells:
        return False
    monomials = (monomial for _, _, parts in found.formulas.quadratic for monomial in parts)
    return all(len(atom.terms) < 2 for monomial in monomials for atom in monomial.observed)


def only_counts_serve(work: Workspace, clock: Clock) -> bool:
    """Whether the model has counts, and the other methods would have to ground too much or could add nothing."""

    def decide() -> bool:
        found = find_counts(work, clock)
        if isinstance(found, Refusal) or _ground_entries(found) <= work.limit:
            return False
        model = _model(work, clock)
        return not isinstance(model, Refusal) and (model.is_nested or not _lifts(found))

    return work.once(f"only counts serve {work.limit}", decide)


def has_nested_counts(work: Workspace, clock: Clock) -> bool:
    """Whether nested groups are all that joins the variables, so that their counts are exact."""
    model = _model(work, clock)
    return not isinstance(model, Refusal) and model.is_nested


def count_bounds(work: Workspace, clock: Clock) -> Solver | Refusal | None:
    """The solver that bounds groups which overlap or have links. Nested groups get None, as they are exact."""
    model = _model(work, clock)
    if isinstance(model, Refusal):
        return model
    if model.is_nested:
        return None
    with clock.timing(None):
        from lifted_jax._methods.counts.mixed import MixedCounts
    if work.problem.until == "marginals":
        return MixedCounts(most_evaluations=tuning.COUNTS_PHASE)
    return MixedCounts(time_share=1.0 if only_counts_serve(work, clock) else tuning.COUNTS_SHARE)


def finest_counts(work: Workspace, clock: Clock) -> tuple[Solver, Any] | None:
    """A bound on counts with its first state, for a structure, where that is surely the best at hand."""
    solver = count_bounds(work, clock)
    if isinstance(solver, Refusal):
        return None
    if solver is None:
        from lifted_jax._methods.counts.nested import NestedCounts

        return NestedCounts(), accepted(NestedCounts().init(work, clock))
    found = accepted(find_counts(work, clock))
    too_wide = found.roles.groups.largest > tuning.WIDEST_JOIN and not _lifts(found)
    return (
        (solver, accepted(solver.init(work, clock))) if too_wide or only_counts_serve(work, clock) else None
    )
