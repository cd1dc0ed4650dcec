"""The one planner of exact inference, which every front door asks.

A front door states a `Request`: what it needs from a run, and its budget. The planner tries the engines from the
cheapest on, and gives a `EnginePlan`, or a `Refusal` with each engine's reason.
JAX is loaded only for an engine that needs it.
"""

import math
import pkgutil
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple, TypeVar

from lifted_jax._errors import Refusal, combined, within_limits
from lifted_jax._lift.counting.orders.axioms import find_order
from lifted_jax._methods import costs
from lifted_jax._methods.counts.choosing import has_nested_counts, only_counts_serve
from lifted_jax._methods.exact.cardinality import CountElimination, has_wide_counts
from lifted_jax._methods.exact.counting import Counting
from lifted_jax._methods.exact.diagram import diagram_engine
from lifted_jax._methods.exact.elimination import BucketElimination, is_quick, worth_ordering
from lifted_jax._methods.exact.engine import Need, Request
from lifted_jax._methods.exact.forest import TreeContraction, is_large_forest
from lifted_jax._methods.exact.recursion import RecursionElimination, is_recursive
from lifted_jax._methods.exact.small_graph import SmallGraph, is_small_graph
from lifted_jax._methods.exact.tensors import TensorContraction, UnsimplifiedContraction
from lifted_jax._methods.exact.twins import TwinElimination
from lifted_jax._methods.messages.tables import is_asymmetric
from lifted_jax._methods.partitions.engine import PartitionBlocks
from lifted_jax._methods.partitions.model import partition_model
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Skipped, Solver, Stage

T = TypeVar("T")


class EnginePlan(NamedTuple):
    """A plan is an engine that has taken a model, and is ready to run.

    Attributes:
        side: `exact`, or `interval` if large groups are summed by FFT, whose error is carried.
        cost: Its work in table entries.
    """

    solver: Solver
    state: Any
    side: str
    cost: float


class Turn(Enum):
    """A turn is a set of engines that are tried together. Between turns, `auto` runs other methods."""

    FIRST = auto()  # before the model is grounded
    QUICK = auto()  # over before any bound could be compiled
    SLOW = auto()  # long enough that an interval should be at hand meanwhile
    LATE = auto()  # after messages, since even finding an order takes long


def loaded(name: str, clock: Clock) -> Any:
    """A solver's class, which is imported only now because most load JAX."""
    with clock.timing(None):
        return pkgutil.resolve_name(f"{__package__}.{name}")


# The engines. Each gives its solver for a request, or None if it does not apply to the model.


def _small_graph(work: Workspace, request: Request, clock: Clock) -> Solver | None:
    return SmallGraph() if is_small_graph(work, clock) else None


def _partitions(work: Workspace, request: Request, clock: Clock) -> Solver | None:
    return PartitionBlocks(**vars(request)) if partition_model(work, clock) else None


def _recursion(work: Workspace, request: Request, clock: Clock) -> Solver | None:
    return RecursionElimination(**vars(request)) if is_recursive(work) else None


def _counting(work: Workspace, request: Request, clock: Clock) -> Solver | None:
    """The engine of lifted counting.

    Only a value can be checked for cancelled terms, so other needs get positive ones first.
    """
    if not work.atoms or (_is_large_database(work, request) and not work.population(clock)):
        return None
    return replace(Counting(**vars(request)), signed=request.need is Need.VALUE)


def _signed_counting(work: Workspace, request: Request, clock: Clock) -> Solver | None:
    return Counting(**vars(request)) if work.atoms and request.signed else None


def _groups(work: Workspace, request: Request, clock: Clock) -> Solver | None:
    if not has_nested_counts(work, clock):
        return None
    return loaded("counts.nested:NestedCounts", clock)(exactly=not request.time_limited)


def _count_elimination(work: Workspace, request: Request, clock: Clock) -> Solver | None:
    suits = not work.problem.stacked and has_wide_counts(work, clock)
    return CountElimination(**vars(request)) if suits else None


def _lifted_forest(work: Workspace, request: Request, clock: Clock) -> Solver | None:
    """The engine for a forest with equal subtrees.

    Finding a forest's equal subtrees loads JAX, so it is for a request with no budget.
    """
    if request.time_limited or request.most_entries < math.inf or work.task != "sum":
        return None
    if len(work.graph(clock).sizes) <= tuning.LARGE_FOREST:
        return None
    if is_asymmetric(work, clock) and is_large_forest(work, clock):
        return None
    return loaded("decomposition.unrelaxed:LiftedForest", clock)()


def _forest(work: Workspace, request: Request, clock: Clock) -> Solver | None:
    if work.problem.stacked or not is_large_forest(work, clock):
        return None
    return TreeContraction() if work.graph(clock).cost <= request.most_entries else None


def _elimination(work: Workspace, request: Request, clock: Clock) -> Solver | Refusal:
    """The engine of bucket elimination.

    Stacked models take it as a circuit, whose shape is data, so that they share one compiled program.
    """
    if _is_large_database(work, request) or not costs.may_eliminate_within(work, request.most_entries, clock):
        return Refusal(f"exact elimination needs over {request.most_entries:,.0f} table entries")
    if work.problem.stacked:
        return loaded("decomposition.unrelaxed:EliminationCircuit", clock)()
    return BucketElimination(**vars(request))


def _diagram(is_last: bool, work: Workspace, request: Request, clock: Clock) -> Solver | None:
    """The engine of decision diagrams. Stacked models try elimination first, whose program they can share."""
    if _is_large_database(work, request) or (work.problem.stacked and not is_last):
        return None
    return diagram_engine(work, request, clock, is_last=is_last)


def _contraction(work: Workspace, request: Request, clock: Clock) -> Solver | None:
    if work.task != "sum":
        return None
    return (UnsimplifiedContraction if request.need is Need.FUNCTION else TensorContraction)(**vars(request))


def _twins(work: Workspace, request: Request, clock: Clock) -> Solver | None:
    """The engine for twins. It looks in the core too, if contraction will simplify the model anyway."""
    if work.task != "sum" or work.problem.stacked or not work.groundable(clock):
        return None
    may_simplify = work.problem.until == "gap" and _contraction_turn(work, request, clock) is Turn.SLOW
    engine = TwinElimination(**vars(request), may_simplify=may_simplify)
    return engine if engine.twins(work, clock) else None


def _no_order(work: Workspace, request: Request, clock: Clock) -> Refusal:
    return Refusal("even finding an elimination order would take too long")


def _is_large_database(work: Workspace, request: Request) -> bool:
    return work.problem.stacked and request.most_entries < math.inf and costs.has_many_atoms(work)


# The turn of each kind of engine, which follows its cost on the model. With None it has no turn.


def _counting_turn(work: Workspace, request: Request, clock: Clock) -> Turn:
    if work.problem.stacked and not work.population(clock):
        return Turn.QUICK
    if work.atoms and find_order(
        work.atoms.theory
    ):  # grounded, its transitivity ties every atom to every other
        return Turn.FIRST
    return Turn.QUICK if costs.is_quick_to_ground(work, clock) else Turn.FIRST


def _groups_turn(work: Workspace, request: Request, clock: Clock) -> Turn:
    """The turn in which the engine for groups is tried.

    Groups load JAX, so they follow the ground engines of a small model, unless it is compiled anyway.
    """
    if (request.need is Need.FUNCTION and not work.problem.stacked) or not costs.grounds_first(work, clock):
        return Turn.FIRST
    return Turn.SLOW if request.need is Need.VALUE and work.problem.until == "gap" else Turn.QUICK


def _ground_turn(work: Workspace, request: Request, clock: Clock) -> Turn | None:
    return None if request.time_limited and only_counts_serve(work, clock) else Turn.QUICK


def _elimination_turn(work: Workspace, request: Request, clock: Clock) -> Turn | None:
    """The turn in which elimination is tried, if any. In the slow turn it follows contraction."""
    if work.problem.stacked or request.most_entries < math.inf:
        return Turn.QUICK
    if not request.time_limited:
        return Turn.QUICK if is_quick(work, clock) else Turn.SLOW
    if _ground_turn(work, request, clock) is None:
        return None
    is_hurried = request.most_seconds < math.inf
    if costs.is_slow_to_order(work, clock) or (is_hurried and costs.is_wide_and_loopy(work, clock)):
        return Turn.LATE
    return Turn.SLOW if request.need is Need.VALUE and costs.is_slow_to_eliminate(work, clock) else Turn.QUICK


def _contraction_turn(work: Workspace, request: Request, clock: Clock) -> Turn | None:
    """The turn in which contraction is tried.

    Worlds are quicker to read from buckets, so for them it is the last resort.
    """
    turn = _elimination_turn(work, request, clock)
    if request.need is Need.WORLDS and turn is Turn.QUICK and worth_ordering(work, clock):
        return Turn.SLOW
    return turn


class _EngineRow(NamedTuple):
    """A row of the table of engines.

    Its engine is tried in this `turn`, for these `needs`, if that is the turn which `when` gives it.
    """

    turn: Turn
    engine: Callable[[Workspace, Request, Clock], Solver | Refusal | None]
    needs: Collection[Need]
    when: Callable[[Workspace, Request, Clock], Turn | None] | None = None

    def offer(self, work: Workspace, request: Request, clock: Clock) -> Solver | Refusal | None:
        def offered() -> Solver | Refusal | None:
            is_due = self.when is None or self.when(work, request, clock) is self.turn
            return self.engine(work, request, clock) if is_due else None

        return within_limits(offered) if request.need in self.needs else None


_VALUE, _WORLDS, _JOINT, _FUNCTION = Need
_MOST = _VALUE, _WORLDS, _FUNCTION
_ORDER = (
    _EngineRow(Turn.FIRST, _small_graph, [_VALUE]),
    _EngineRow(Turn.FIRST, _partitions, [_VALUE, _WORLDS]),
    _EngineRow(Turn.FIRST, _recursion, _MOST),
    _EngineRow(Turn.FIRST, _counting, _MOST, _counting_turn),
    _EngineRow(Turn.FIRST, _groups, _MOST, _groups_turn),
    _EngineRow(Turn.QUICK, _count_elimination, _MOST, _ground_turn),
    _EngineRow(Turn.QUICK, _lifted_forest, [_VALUE, _FUNCTION], _ground_turn),
    _EngineRow(Turn.QUICK, _forest, _MOST, _ground_turn),
    _EngineRow(Turn.QUICK, partial(_diagram, False), _MOST, _ground_turn),
    _EngineRow(Turn.QUICK, _elimination, [*_MOST, _JOINT], _elimination_turn),
    _EngineRow(Turn.QUICK, _counting, _MOST, _counting_turn),
    _EngineRow(Turn.QUICK, _groups, _MOST, _groups_turn),
    _EngineRow(Turn.QUICK, _twins, [_VALUE], _ground_turn),
    _EngineRow(Turn.SLOW, _contraction, _MOST, _contraction_turn),
    _EngineRow(Turn.SLOW, _elimination, _MOST, _elimination_turn),
    _EngineRow(Turn.SLOW, _groups, _MOST, _groups_turn),
    _EngineRow(Turn.SLOW, partial(_diagram, True), _MOST),
    _EngineRow(Turn.SLOW, _signed_counting, [_FUNCTION]),
    _EngineRow(Turn.LATE, _elimination, [_VALUE], _elimination_turn),
    _EngineRow(Turn.LATE, _no_order, [_WORLDS, _JOINT], _elimination_turn),
)


def _stage(row: _EngineRow, request: Request, work: Workspace, clock: Clock) -> list[Solver | Skipped]:
    offered = row.offer(work, request, clock)
    return [Skipped("exact", offered)] if isinstance(offered, Refusal) else [offered] if offered else []


def stages(request: Request, *turns: Turn) -> list[Stage]:
    """The engines of some turns as the stages of a run, which goes on to the next if one leaves a gap."""
    return [
        partial(_stage, row, request) for row in _ORDER if row.turn in turns and request.need in row.needs
    ]


def rule_regions(work: Workspace, clock: Clock) -> Solver:
    """The upper bound on contracted rules, which gives its small components to the quick engines."""
    request = Request(time_limited=True, most_seconds=tuning.EXACT_REGIONS_SECONDS)
    return loaded("rules.regions:RuleRegions", clock)(exact=stages(request, Turn.QUICK))


def plans(
    work: Workspace, request: Request, clock: Clock, turns: Collection[Turn] = tuple(Turn)
) -> Iterator[EnginePlan | Refusal]:
    """The answer of each engine that applies, in order. Each is planned only when it is asked for."""
    for row in _ORDER:
        offered = row.offer(work, request, clock) if row.turn in turns else None
        if offered is not None:
            yield offered if isinstance(offered, Refusal) else _planned(offered, work, request, clock)


def _planned(solver: Solver, work: Workspace, request: Request, clock: Clock) -> EnginePlan | Refusal:
    state = within_limits(solver.init, work, clock)
    if isinstance(state, Refusal):
        return state
    if solver.name == "counts":
        (schedule,) = state.model.schedules
        side = "exact" if state.direct == len(schedule.levels) else "interval"
        cost = schedule.cost(state.direct) / tuning.TERMS_PER_ENTRY
    else:
        side, cost = "exact", state.entries if isinstance(solver, SmallGraph) else state.cost
    if cost > request.most_entries:
        return Refusal(
            f"an exact plan has {cost:,.0f} table entries, and the budget is {request.most_entries:,.0f}"
        )
    return EnginePlan(solver, state, side, cost)


def first(answers: Iterable[T | Refusal]) -> T | Refusal:
    """The first answer that is no refusal, or else one refusal with all their reasons."""
    refusals = []
    for answer in answers:
        if not isinstance(answer, Refusal):
            return answer
        refusals.append(answer)
    return combined(refusals or [Refusal("no exact method suits the model")])


def plan(
    work: Workspace, request: Request, clock: Clock, turns: Collection[Turn] = tuple(Turn)
) -> EnginePlan | Refusal:
    """The first plan that meets the request."""
    return first(plans(work, request, clock, turns))
