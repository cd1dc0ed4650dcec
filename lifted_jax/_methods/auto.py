"""The default method: the planner's exact engines where they fit the time, and else search and a portfolio of bounds.

`_FOR_THE_GAP` and `_FOR_MARGINALS` are the whole of it. Each row is a stage, which starts when the one before is done.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

from lifted_jax._errors import LimitError, Refusal
from lifted_jax._methods import costs, planner
from lifted_jax._methods.averaged.suits import goes_after_exact, goes_before_exact
from lifted_jax._methods.counts.choosing import count_bounds, finest_counts, only_counts_serve
from lifted_jax._methods.exact.cardinality import has_wide_counts, states_counts
from lifted_jax._methods.exact.elimination import fits
from lifted_jax._methods.exact.engine import Need, Request
from lifted_jax._methods.exact.independent import independent_atoms
from lifted_jax._methods.exact.small_graph import known_small_graph
from lifted_jax._methods.exclusion.recognition import (
    is_large_matching,
    is_matching,
    matching_suffices,
)
from lifted_jax._methods.messages.tables import is_large
from lifted_jax._methods.partitions.best import best_partition
from lifted_jax._methods.partitions.model import partition_model
from lifted_jax._methods.partitions.stage import partition_bounds, partitions_suffice
from lifted_jax._methods.planner import EnginePlan, Turn, loaded
from lifted_jax._methods.rules import stage as rules
from lifted_jax._methods.search.deriving import DerivingSampler, deriving_is_last, deriving_suits
from lifted_jax._methods.search.method import searches
from lifted_jax._methods.spectral.suiting import (
    goes_first,
    is_wider_than_a_grid,
    sweeps_at_once,
    sweeps_in_time,
)
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.first_interval import FirstWorld
from lifted_jax._solve.problem import TASKS, Workspace
from lifted_jax._solve.solver import Method, Skipped, Solver, Stage

Test = Callable[[Workspace, Clock], bool]


class _Condition(NamedTuple):
    """A test of the model, and the reason that a result gives for passing a method over when it fails."""

    holds: Test
    otherwise: str


@dataclass(frozen=True)
class _Rule:
    """A rule offers a method for some tasks, if the model meets what it `needs`.

    A method may have several places in a table. Its `tests` choose among them, and give a result no reason.
    """

    name: str
    solvers: Callable[[Workspace, Clock], Solver | Sequence[Solver] | Refusal | None]
    tasks: Sequence[str] = TASKS
    needs: Sequence[_Condition] = ()
    tests: Sequence[tuple[Test, bool]] = ()

    def when(self, test: Test) -> "_Rule":
        return replace(self, tests=[*self.tests, (test, True)])

    def unless(self, test: Test) -> "_Rule":
        return replace(self, tests=[*self.tests, (test, False)])

    def __call__(self, work: Workspace, clock: Clock) -> Sequence[Solver | Skipped]:
        if work.task not in self.tasks:
            return []
        takes_groups = self.name in ("counts", "moves")
        for condition in self.needs if takes_groups else (_NOT_LEFT_TO_COUNTS, *self.needs):
            if not condition.holds(work, clock):
                return [Skipped(self.name, Refusal(condition.otherwise))]
        is_due = all(test(work, clock) == wanted for test, wanted in self.tests)
        found = self.solvers(work, clock) if is_due else None
        if isinstance(found, Refusal):
            return [Skipped(self.name, found)]
        return [found] if isinstance(found, Solver) else found or []


def _together(*parts: Stage) -> Stage:
    """One stage of several rules, whose solvers then share the time."""
    return lambda work, clock: [each for rule in parts for each in rule(work, clock)]


def _on_rules(*parts: Stage) -> Stage:
    """One stage of solvers that contract a network's formulas, for the models that gain by that."""

    def stage(work: Workspace, clock: Clock) -> Sequence[Solver | Skipped]:
        gains = rules.suits(work, clock) and not is_matching(work, clock)
        return _together(*parts)(work, clock) if gains else []

    return stage


def _plain(name: str, **options: Any) -> Callable[[Workspace, Clock], Solver]:
    return lambda work, clock: loaded(name, clock)(**options)


def _propagation(clock: Clock, is_dense: bool, **options: Any) -> Solver:
    form = "messages.bethe:DensePropagation" if is_dense else "belief_propagation.method:LiftedPropagation"
    return loaded("messages.modes:Weighing", clock)(
        propagator=loaded(form, clock)(in_portfolio=True, **options)
    )


def _checked_propagation(work: Workspace, clock: Clock) -> Solver:
    """Belief propagation that samples must confirm where they are cheap, since it can settle on a wrong answer."""
    is_checked = costs.is_quick_to_search(work, clock) and work.narrow(clock).tables <= tuning.CHECKED_TABLES
    return _propagation(clock, is_large(work, clock), trusted=not is_checked)


def _measured_gibbs(work: Workspace, clock: Clock) -> Solver:
    rounds = tuning.GIBBS_ROUNDS if costs.is_quick_to_search(work, clock) else math.inf
    return loaded("search.gibbs:MeasuredGibbs", clock)(most_rounds=rounds)


def _marginal_tempering(work: Workspace, clock: Clock) -> Solver:
    return loaded("search.tempering:MarginalTempering", clock)(
        is_last=not costs.is_quick_to_search(work, clock)
    )


def _mini_buckets(work: Workspace, clock: Clock) -> list[Solver]:
    method = loaded("decomposition.method:WMB", clock)()
    # A large pairwise model has had its star updates.
    return [method.upper()] if is_large(work, clock) else method.uppers(work, clock)


def _mean_field(work: Workspace, clock: Clock) -> Solver:
    solver = loaded("mean_field.solver:MeanFieldSolver", clock)
    return solver(share=tuning.MEAN_FIELD_SHARE, gives_marginals=True, even_if_constrained=False)


def _anneals_first(work: Workspace, clock: Clock) -> bool:
    """Whether the model is too wide for elimination, beams and neighbourhoods, and has few states to sweep."""
    if work.graph(clock).sizes.max(initial=0) > tuning.ANNEALED_STATES or not is_wider_than_a_grid(
        work, clock
    ):
        return False
    return not (costs.is_slow_to_eliminate(work, clock) and fits(work, clock))


def _ends_on_rules(work: Workspace, clock: Clock) -> bool:
    return bool(rules.others_add_nothing(work, clock))


def _matching_sums(work: Workspace, clock: Clock) -> list[Solver]:
    return loaded("exclusion.stage:matching_sums", clock)(work, clock)


def _lagrangian(work: Workspace, clock: Clock) -> Solver:
    return loaded("lagrangian.solver:Lagrangian", clock)(stages=Auto().stages())


def _exact(*turns: Turn, seconds: float = math.inf) -> list[Stage]:
    return planner.stages(Request(time_limited=True, most_seconds=seconds), *turns)


_NOT_LEFT_TO_COUNTS = _Condition(
    lambda *given: not only_counts_serve(*given), "its groups are too large to ground"
)
_GROUNDABLE = _Condition(Workspace.groundable, "the model is too large to ground")
_PAIRWISE = _Condition(lambda work, clock: bool(work.pairwise(clock)), "the model is not pairwise")
_LARGE_PAIRWISE = _Condition(is_large, "the model is not a large pairwise one")
_SEARCHABLE = _Condition(costs.is_quick_to_search, "a pass over the ground tables would take too long")
_FLIPS_MIX = _Condition(
    lambda *given: not partition_model(*given), "flips of single atoms cannot keep a relation transitive"
)
_SWEEPABLE = _GROUNDABLE, _FLIPS_MIX
_SMALL = _Condition(
    lambda work, clock: work.graph(clock).cost <= tuning.ORDERED_ENTRIES, "the ground model is too large"
)

_SUM, _MAP = ["sum"], ["map"]
_MOVES = _Rule("moves", _plain("search.moves:FirstMoves")).when(costs.suits_moves)
_RULE_MOVES = _Rule("moves", _plain("rules.moves:RuleMoves")).when(costs.needs_rule_moves)
_COUNTS = _Rule("counts", count_bounds, _SUM + _MAP)
_AVERAGED = _Rule("averaged", _plain("averaged.solver:AveragedTables"), _SUM + _MAP)
_CLIQUES = _Rule("cliques", _plain("exclusion.solver:Exclusion"), _SUM, [_PAIRWISE])
_FIRST_CLIQUES = replace(_CLIQUES, needs=()).when(rules.are_exclusions)
_LATER_CLIQUES = _CLIQUES.unless(rules.are_exclusions)
_BEST_MATCHING = _Rule("matching", _plain("exclusion.stage:BestMatching"), _MAP).when(is_matching)
_PERMANENT = _Rule("matching", _matching_sums, _SUM).when(is_matching)
_DENSE_BP = _Rule("bp", lambda work, clock: _propagation(clock, True), _SUM, [_LARGE_PAIRWISE])
_COMPRESSED = _Rule("compressed", _plain("compressed.solver:Compressed"), _SUM, [_GROUNDABLE])
_ANNEALING = _Rule("annealing", _plain("search.annealing:Annealing"), _MAP, [_GROUNDABLE])
_LOW_RANK = _Rule("spectral", _plain("spectral.low_rank_solver:LowRankSolver", is_early=True), _SUM + _MAP)
_TEMPERING = _Rule("tempering", _plain("search.tempering:Tempering"), _SUM, _SWEEPABLE)
_COUNT_HIERARCHY = _Rule("hierarchy", _plain("hierarchy.cardinality:CardinalityHierarchy"), _SUM)
_RULE_FIELD = _on_rules(_Rule("mean-field", rules.mean_field, _SUM))
_RULE_CHAINS = _Rule("gibbs", _plain("search.rule_gibbs:RuleGibbs"), _SUM)
_PLANES = _on_rules(_Rule("planes", _plain("rules.planes:CuttingPlanes"), _MAP))
_LAST_CHAINS = _Rule("gibbs", _plain("search.rule_gibbs:RuleGibbs", is_last=True), _SUM).when(_ends_on_rules)


def _compressed_marginals(seconds: float) -> _Rule:
    return replace(_COMPRESSED, solvers=_plain("compressed.solver:CompressedMarginals", most_seconds=seconds))


def _deriving(work: Workspace, clock: Clock) -> list[Solver]:
    return [DerivingSampler()] if deriving_suits(work, clock) else []


_BOUNDS = _together(
    _COUNT_HIERARCHY.when(has_wide_counts),
    _Rule("wmb", _mini_buckets),
    _Rule("spectral", _plain("spectral.solver:SpectralSolver"), _SUM + _MAP),
    _Rule("hierarchy", _plain("hierarchy.solver:HierarchySolver"), _MAP, [_GROUNDABLE, _SMALL]),
    _Rule("bp", lambda work, clock: _propagation(clock, False), _SUM, [_GROUNDABLE]),
    _TEMPERING.unless(is_large),
    _Rule("gibbs", _plain("search.gibbs:Gibbs"), _SUM, _SWEEPABLE).unless(costs.is_quick_to_temper),
    _Rule("mean-field", _mean_field),
)

_FOR_THE_GAP = [
    # What needs no grounding.
    independent_atoms,
    _Rule("moves", lambda work, clock: FirstWorld()).when(costs.has_many_facts),
    partial(best_partition, True),
    *_exact(Turn.FIRST),
    _BEST_MATCHING,
    _PERMANENT.when(is_large_matching),
    matching_suffices,
    _deriving,
    deriving_is_last,
    partial(best_partition, False),
    partition_bounds,
    partitions_suffice,
    _RULE_MOVES,
    _COUNTS.unless(costs.grounds_first),
    _on_rules(_FIRST_CLIQUES),
    _RULE_FIELD,
    _on_rules(_RULE_CHAINS, _Rule("regions", planner.rule_regions, _SUM)),
    _PLANES,
    _on_rules(_LAST_CHAINS),
    rules.others_add_nothing,
    _AVERAGED.when(goes_before_exact),
    # What is exact at once.
    _Rule("cut", _plain("messages.cuts:MinimumCut"), _MAP, [_PAIRWISE]),
    _MOVES.when(costs.is_slow_to_try),
    *_exact(Turn.QUICK),
    _PERMANENT,
    _MOVES.unless(costs.is_slow_to_try),
    replace(_MOVES, solvers=_plain("mean_field.satisfying:FirstSatisfying")),
    _AVERAGED.when(goes_after_exact),
    _FIRST_CLIQUES.when(rules.is_middling).unless(is_matching),
    _Rule("mean-field", rules.mean_field, _SUM).when(rules.is_middling).unless(is_matching),
    # Most later methods see wide counts only as adders.
    _Rule("lagrangian", _lagrangian).when(states_counts),
    _Rule("hierarchy", _plain("hierarchy.cardinality:CardinalitySearch"), _MAP).when(has_wide_counts),
    _COUNTS.when(costs.grounds_first).when(has_wide_counts),
    # On a wide, frustrated model of spins no local bound comes near this one.
    _LOW_RANK.when(goes_first).when(sweeps_at_once),
    _ANNEALING.when(_anneals_first),
    _LOW_RANK.when(goes_first).unless(sweeps_at_once).when(sweeps_in_time),
    _COMPRESSED.when(costs.is_far_from_exact),
    # An interval and marginals, to have while a slow exact engine works. A beam's first are those of one mode.
    _LATER_CLIQUES.when(costs.is_slow_to_eliminate),
    _DENSE_BP.when(costs.is_slow_to_eliminate),
    _Rule("beam", _plain("search.beams:FirstBeam"))
    .when(costs.is_slow_to_eliminate)
    .unless(costs.needs_no_first_beam),
    *_exact(Turn.SLOW),
    _COMPRESSED.unless(costs.is_far_from_exact),
    # Bounds for models of a special form.
    _COUNTS.when(costs.grounds_first).unless(has_wide_counts),
    _LATER_CLIQUES.unless(costs.is_slow_to_eliminate),
    _together(
        _DENSE_BP.unless(costs.is_slow_to_eliminate),
        _Rule("trw", _plain("messages.reweighted:Reweighted"), _SUM, [_LARGE_PAIRWISE]),
        _Rule("stars", _plain("messages.labelling:DenseStars"), _MAP, [_LARGE_PAIRWISE]),
        *_exact(Turn.LATE),
    ),
    # Searches, which go on beside the general bounds.
    _together(
        _TEMPERING.when(is_large),  # messages have loaded JAX, so there is nothing to spare by waiting
        _Rule("search", searches, needs=[_GROUNDABLE, _SEARCHABLE]),
        _ANNEALING.unless(_SEARCHABLE.holds).unless(_anneals_first),
    ),
    _BOUNDS,
]


def _counts_or_bounds(work: Workspace, clock: Clock) -> Sequence[Solver | Skipped]:
    counts = _COUNTS(work, clock)
    return counts if any(isinstance(each, Solver) for each in counts) else [*counts, *_BOUNDS(work, clock)]


# Each stage is reached only if the marginals of those before it have not settled.
_FOR_MARGINALS = [
    independent_atoms,
    *_exact(Turn.FIRST),
    _PERMANENT.when(is_large_matching),
    matching_suffices,
    _deriving,
    deriving_is_last,
    partition_bounds,
    partitions_suffice,
    _on_rules(_FIRST_CLIQUES),
    _RULE_FIELD,
    _AVERAGED.when(goes_before_exact),
    *_exact(Turn.QUICK, Turn.SLOW, seconds=tuning.QUICK_MARGINALS_SECONDS),
    _PERMANENT,
    _on_rules(_RULE_CHAINS.unless(_ends_on_rules), _LAST_CHAINS),
    rules.others_add_nothing,
    _AVERAGED.when(goes_after_exact),
    _compressed_marginals(tuning.QUICK_MARGINALS_SECONDS),
    _CLIQUES,
    _together(
        _Rule("bp", _checked_propagation, needs=[_GROUNDABLE]),
        _Rule("tempering", _marginal_tempering, needs=_SWEEPABLE).when(costs.is_quick_to_temper),
        _Rule("gibbs", _measured_gibbs, needs=_SWEEPABLE).unless(costs.is_quick_to_temper),
    ),
    *_exact(Turn.QUICK, Turn.SLOW),
    _compressed_marginals(math.inf),
    _Rule("beam", _plain("search.beams:MarginalBeams"), needs=[_GROUNDABLE, _SEARCHABLE]),
    _counts_or_bounds,
]


def _stage(for_marginals: bool, row: int, work: Workspace, clock: Clock) -> Sequence[Solver | Skipped]:
    """The solvers of one stage. A run holds its stages by their row, so that its result can be pickled."""
    try:
        return (_FOR_MARGINALS if for_marginals else _FOR_THE_GAP)[row](work, clock)
    except LimitError as error:
        # A stage's tests can ground the model, which the solvers that contract its rules have no need of.
        if not rules.suits(work, clock):
            raise
        return [Skipped("exact", Refusal(str(error)))]


def _exact_budget(work: Workspace, budget: int, clock: Clock) -> int:
    """The budget, raised for a model whose tables already pass it if elimination takes little more than they do."""
    if work.problem.max_entries or work.population(clock):
        return budget
    cost = work.graph(clock).cost
    is_near = budget < cost <= tuning.ORDERED_ENTRIES and work.order(clock).entries <= 2 * cost
    return 2 * cost if is_near else budget


@dataclass(frozen=True)
class Auto(Method):
    """The default method, whose rules are the tables above."""

    name: ClassVar[str] = "auto"
    guesses: ClassVar[bool] = True

    def warm_stages(self) -> list[Stage]:
        return [known_small_graph]

    def stages(self) -> list[Stage]:
        return [partial(_stage, False, row) for row in range(len(_FOR_THE_GAP))]

    def stages_for_marginals(self) -> list[Stage]:
        return [partial(_stage, True, row) for row in range(len(_FOR_MARGINALS))]

    def finest(self, work: Workspace, budget: int, clock: Clock) -> tuple[Solver, Any]:
        """A lifted plan, a bound on counts, a ground plan or a mini-bucket tree: the first that suits."""
        # Unless the weights are known, nothing shows whether signed terms will cancel.
        request = Request(need=Need.FUNCTION, signed=work.problem.ties != "none")
        lifted = replace(request, most_entries=tuning.LIFTED_BUDGETS * budget)
        if isinstance(found := planner.plan(work, lifted, clock, [Turn.FIRST]), EnginePlan):
            return found.solver, found.state
        # Bounds on counts each need a program of their own.
        if counts := None if work.problem.stacked else finest_counts(work, clock):
            return counts
        budget = _exact_budget(work, budget, clock)
        ground = replace(request, most_entries=budget)
        if isinstance(found := planner.plan(work, ground, clock, [Turn.QUICK, Turn.SLOW]), EnginePlan):
            return found.solver, found.state
        return loaded("decomposition.method:WMB", clock)().finest(work, budget, clock)
