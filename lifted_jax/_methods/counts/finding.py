"""Finds a model's counts, once for each workspace. It does not load JAX."""

from dataclasses import dataclass

from lifted_jax._errors import Refusal, within_limits
from lifted_jax._ground.clauses import Grounder
from lifted_jax._ground.graph import Graph
from lifted_jax._ground.grounding import evidence_terms, ground_tables, listed_keys, theory_graph
from lifted_jax._methods.counts.extraction import Sorted, many_state_predicates, of_factor_graph
from lifted_jax._methods.counts.groups import groups_of
from lifted_jax._methods.counts.roles import Roles
from lifted_jax._methods.counts.statement import Statement
from lifted_jax._methods.counts.units import Units
from lifted_jax._models.factor_graph import FactorGraph
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import Workspace

SOURCE = "counts"


@dataclass(frozen=True, eq=False)
class Found:
    """What a model says about counts. For a network, `formulas` has those that are left to ground."""

    statement: Statement
    roles: Roles
    formulas: Sorted | None

    def remainder(self, work: Workspace, clock: Clock) -> Graph:
        """The graph of the binary variables, with their evidence and all that is no function of counts."""
        if self.formulas is None:
            assert isinstance(work.model, FactorGraph)
            return ground_tables(work.model, clock)
        atoms, units, hard = self.formulas.atoms, self.roles.groups.units, len(work.values) - 1
        grounder = Grounder(atoms, hard, clock)
        grounder.add_formulas(self.formulas.remainder)
        terms = [*grounder.terms, *evidence_terms(atoms, hard, without=units.cells), *self.roles.link_terms()]
        absent = dict.fromkeys(units.cells, units.keys[:0])
        return theory_graph(atoms, terms, listed_keys([units.keys], terms, clock), hard + 1, absent, clock)


def _find(work: Workspace, clock: Clock) -> Found | Refusal:
    values, atoms = len(work.values), work.atoms
    if atoms is None:
        assert isinstance(work.model, FactorGraph)
        formulas, statement, many_states = None, of_factor_graph(work.model), {}
        if not statement.tallies:
            return Refusal("the model has no cardinality factor")
        if (work.model.domain_sizes[work.model._observed.array < 0] != 2).any():
            return Refusal("counts of groups need binary variables alone")
    else:
        formulas = Sorted.of(atoms, values - 1, clock)
        if isinstance(formulas, Refusal):
            return formulas
        statement = formulas.statement(clock)
        many_states = {name: atoms.families[name] for name in many_state_predicates(atoms)}
    roles = Roles.of(groups_of(statement, Units.of(statement, many_states), values, clock))
    return roles if isinstance(roles, Refusal) else Found(statement, roles, formulas)


def find_counts(work: Workspace, clock: Clock) -> Found | Refusal:
    """The model's counts, or a refusal if it has none, or has a part that they cannot go with."""
    if work.task == "mmap":
        return Refusal("counts of groups do not bound marginal MAP")
    return work.once("groups", lambda: within_limits(_find, work, clock))
