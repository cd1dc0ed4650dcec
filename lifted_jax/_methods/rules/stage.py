"""Which models gain by contracting their formulas. JAX is loaded only for one that does."""

import math

from lifted_jax._errors import Refusal, within_limits
from lifted_jax._lift.population import Population
from lifted_jax._models.logic import EQUALS
from lifted_jax._models.theory import UNKNOWN
from lifted_jax._rules.model import Literal, Rule, RuleModel
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Skipped, Solver


def suits(work: Workspace, clock: Clock) -> bool:
    """Whether a rule of three or more variables has many groundings, and far more than atoms."""
    return _groundings(work, clock) >= tuning.RULE_GROUNDINGS


def is_middling(work: Workspace, clock: Clock) -> bool:
    """Whether such rules have too few groundings to suit, but enough to keep the ground methods from mean field."""
    return tuning.FEW_RULE_GROUNDINGS <= _groundings(work, clock) < tuning.RULE_GROUNDINGS


def are_exclusions(work: Workspace, clock: Clock) -> bool:
    """Whether each such rule joins two atoms of one predicate, as "at most one" does, and they are quick to ground.

    Elimination over their cliques is then often exact at once.
    """
    if not tuning.FEW_RULE_GROUNDINGS <= _groundings(work, clock) <= tuning.EXCLUSION_GROUNDINGS:
        return False
    model = work.rules(clock)
    assert isinstance(model, RuleModel)
    joined = (_unknown(rule, model) for rule in model.rules if len(rule.sizes) > 2 and _outgrown(rule, model))
    is_paired = all(len(atoms) == 2 and len({name for name, _ in atoms}) == 1 for atoms in joined)
    return is_paired and work.groundable(clock)


def others_add_nothing(work: Workspace, clock: Clock) -> list[Skipped]:
    """The last stage of a model whose rules cannot be grounded, unless clusters of constants may tighten a bound."""
    if _groundings(work, clock) <= max(work.limit, tuning.RULE_GROUNDINGS):
        return []
    model = work.rules(clock)
    assert isinstance(model, RuleModel)
    own = sum(len(rows) for rows in model.atoms.theory.soft_atoms.values() if rows.shape[1] > 1)
    is_futile = not model.others and (work.problem.until == "marginals" or own > tuning.TIED_SOFT_ATOMS)
    if not is_futile and isinstance(within_limits(work.population, clock), Population):
        return []
    return [Skipped("wmb", Refusal("the rules have too many groundings"), is_last=True)]


def _groundings(work: Workspace, clock: Clock) -> float:
    """An estimate of the open groundings of the rules that have far more of them than atoms."""

    def count() -> float:
        if work.atoms is None or work.task == "mmap":
            return 0.0
        theory = work.atoms.theory
        joins = (formula for formula in theory.formulas if len(formula.types) > 2)
        if sum(map(theory.assignments, joins)) < tuning.FEW_RULE_GROUNDINGS:
            return 0.0
        model = within_limits(work.rules, clock)
        if isinstance(model, Refusal):
            return 0.0
        return sum(_outgrown(rule, model) for rule in model.rules if len(rule.sizes) > 2)

    return work.once("rule groundings", count)


def fits_densely(model: RuleModel) -> bool:
    """Whether each atom of the unknown predicates can have a number of its own."""
    return sum(math.prod(model.relations[name].shape) for name in model.unknown) <= tuning.DENSE_ATOMS


def mean_field(work: Workspace, clock: Clock) -> Solver | None:
    """Mean field with a number for each atom if those fit, and else on tyings that it refines."""
    model = work.rules(clock)
    if isinstance(model, Refusal):
        return None
    with clock.timing(None):
        from lifted_jax._methods.rules.mean_field import RuleMeanField
        from lifted_jax._methods.rules.sparse import SparseMeanField
    return RuleMeanField() if fits_densely(model) else SparseMeanField()


def _literals(rule: Rule) -> set[Literal]:
    return {each for cases in rule.cases.values() for case in cases for each in case}


def _unknown(rule: Rule, model: RuleModel) -> set[tuple[str, tuple]]:
    """A rule's atoms of unknown predicates, each as its predicate and terms."""
    return {(each.predicate, each.terms) for each in _literals(rule) if each.predicate in model.unknown}


def _outgrown(rule: Rule, model: RuleModel) -> float:
    """An estimate of the groundings that the evidence leaves open, or 0 unless they are far more than their atoms."""
    unknown = _unknown(rule, model)
    if len(unknown) < 2:
        return 0.0
    shares = {each: _share(each, model) for each in _literals(rule)}
    rarer = min(sum(math.prod(map(shares.__getitem__, case)) for case in own) for own in rule.cases.values())
    free = math.prod(float(size) for name, size in rule.sizes.items() if name not in rule.indexed)
    groundings = min(rarer, 1.0) * free * len(rule.rows)
    atoms = max(model.atoms.unknown_count(name) for name, _ in unknown)
    return groundings if groundings >= tuning.GROUNDINGS_PER_ATOM * atoms else 0.0


def _share(literal: Literal, model: RuleModel) -> float:
    """The share of its predicate's atoms at which a literal can hold."""
    if literal.predicate.startswith(EQUALS) and not literal.truth:
        return 1.0
    relation, allowed = model.relations[literal.predicate], (UNKNOWN, int(literal.truth))
    size = max(math.prod(relation.shape), 1)
    listed = sum(int((relation.status == each).sum()) for each in allowed)
    return (listed + (size - len(relation.flat)) * (relation.default in allowed)) / size
