"""The one planner of exact inference, which every front door asks.

A front door states a `Request`: what it needs from a run, and its budget. The planner tries the engines from the
cheapest on, and gives a `Plan`, or a `Refusal` with each engine's reason.
JAX is loaded only for an engine that needs it.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple, TypeVar

from lifted_jax._errors import Refusal, combined, within_limits
from lifted_jax._ground.grounding import unknown_variables
from lifted_jax._methods import costs
from lifted_jax._methods.counts.choosing import has_nested_counts, only_counts_serve
from lifted_jax._methods.exact.cardinality import CountingTreeSolver
from lifted_jax._methods.exact.counting import Counting
from lifted_jax._methods.exact.elimination import Elimination, is_quick
from lifted_jax._methods.exact.forest import Forest, is_large_forest
from lifted_jax._methods.exact.junction import junction_if_small
from lifted_jax._methods.exact.tensors import Contraction, ContractionStructure
from lifted_jax._methods.messages.tables import is_asymmetric
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Skipped, Solver, Stage

T = TypeVar("T")


class Need(Enum):
    """What a front door reads from a run."""

    VALUE = auto()  # the task's value, with the marginals or a best world
    WORLDS = auto()  # tables from which any world can be decoded, for samples and the best few
    FUNCTION = auto()  # ln Z as a traced function of the model's numbers, which is evaluated many times


@dataclass(frozen=True)
class Request:
    """A request is a need and a budget. With no budget, an engine is held only by its limit on memory.

    Attributes:
        timely: Whether an engine must fit in its share of the time left, because other methods can follow.
        seconds: A further limit on the time of a ground engine.
        entries: A limit on the plan's cost.
        signed: Whether a function may have terms that cancel, and so lose its precision at other weights.
    """

    need: Need
    timely: bool = False
    seconds: float = math.inf
    entries: float = math.inf
    signed: bool = False


class Plan(NamedTuple):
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
    """The engines come in turns, between which `auto` runs other methods."""

    FIRST = auto()  # before the model is grounded
    QUICK = auto()  # over before any bound could be compiled
    SLOW = auto()  # long enough that an interval should be at hand meanwhile
    LATE = auto()  # after messages, since even finding an order takes long


# The engines. Each gives its solver for a request, or None if it does not apply.


def _small_graph(work: Workspace, request: Request, clock: Clock) -> Solver | None:
    return next(iter(junction_if_small(work, clock)), None) if request.need is Need.VALUE else None


def _counting(work: Workspace, request: Request, clock: Clock, signed: bool = False) -> Solver | None:
    if not work.atoms or (_has_too_many_atoms(work, request) and not work.population(clock)):
        return None
    signed, exhaustive = signed or request.need is Need.VALUE, request.need is Need.WORLDS
    return Counting(timely=request.timely, most_entries=request.entries, signed=signed, exhaustive=exhaustive)


def _signed_counting(work: Workspace, request: Request, clock: Clock) -> Solver | None:
    return _counting(work, request, clock, signed=True) if request.signed else None


def _groups(work: Workspace, request: Request, clock: Clock) -> Solver | None:
    if not has_nested_counts(work, clock):
        return None
    with clock.timing(None):
        from lifted_jax._methods.counts.nested import NestedCounts
    return NestedCounts(exactly=not request.timely)


def _counting_tree(work: Workspace, request: Request, clock: Clock) -> Solver | None:
    suits = request.need is Need.VALUE and request.timely and costs.has_counts(work)
    return CountingTreeSolver() if suits else None


def _lifted_forest(work: Workspace, request: Request, clock: Clock) -> Solver | None:
    if request.timely or request.entries < math.inf or work.task != "sum":
        return None
    if len(work.graph(clock).sizes) <= tuning.LARGE_FOREST:
        return None
    if request.need is Need.VALUE and is_asymmetric(work, clock) and is_large_forest(work, clock):
        return None
    with clock.timing(None):
        from lifted_jax._methods.decomposition.unrelaxed import LiftedForest
    return LiftedForest()


def _forest(work: Workspace, request: Request, clock: Clock) -> Solver | None:
    suits = request.need is not Need.FUNCTION and not costs.has_counts(work) and is_large_forest(work, clock)
    return Forest() if suits else None


def _elimination(work: Workspace, request: Request, clock: Clock) -> Solver | Refusal:
    if request.need is not Need.FUNCTION:
        return Elimination(timely=request.timely, most_seconds=request.seconds)
    if _has_too_many_atoms(work, request) or not costs.may_eliminate_within(work, request.entries, clock):
        return Refusal(f"exact elimination needs over {request.entries:,.0f} table entries")
    if not work.problem.stacked:
        return Elimination()
    with clock.timing(None):
        from lifted_jax._methods.decomposition.unrelaxed import EliminationCircuit
    return EliminationCircuit()


def _contraction(work: Workspace, request: Request, clock: Clock) -> Solver | None:
    if request.need is Need.FUNCTION:
        return ContractionStructure()
    if request.need is not Need.VALUE or work.task != "sum":
        return None
    return Contraction(part=tuning.CONTRACTION_SHARE if request.timely else 1.0, most_seconds=request.seconds)


def _has_too_many_atoms(work: Workspace, request: Request) -> bool:
    """Whether a training database is too large to look for a cheap plan in, unless it lifts."""
    atoms = work.atoms
    if atoms is None or not work.problem.stacked or request.entries == math.inf:
        return False
    return sum(unknown_variables(atoms, name) for name in atoms.theory.predicates) > tuning.LEARNING_VARIABLES


# When each kind of engine has its turn.


def _counting_turn(work: Workspace, request: Request, clock: Clock) -> Turn:
    if work.problem.stacked and not work.population(clock):
        return Turn.QUICK
    return Turn.QUICK if costs.is_quick_to_ground(work, clock) else Turn.FIRST


def _groups_turn(work: Workspace, request: Request, clock: Clock) -> Turn:
    """A function is compiled anyway, so groups go first, but for stacked models, which share one circuit."""
    if request.need is Need.FUNCTION and not work.problem.stacked:
        return Turn.FIRST
    return Turn.SLOW if costs.grounds_first(work, clock) else Turn.FIRST


def _forest_turn(work: Workspace, request: Request, clock: Clock) -> Turn | None:
    return None if _leaves_to_counts(work, request, clock) else Turn.QUICK


def _elimination_turn(work: Workspace, request: Request, clock: Clock) -> Turn | None:
    if work.problem.stacked or request.entries < math.inf:
        return Turn.QUICK
    if not request.timely:
        return Turn.QUICK if is_quick(work, clock) else Turn.SLOW
    if _leaves_to_counts(work, request, clock):
        return None
    if costs.is_slow_to_order(work, clock):
        return Turn.LATE
    if request.seconds < math.inf and costs.is_wide_and_loopy(work, clock):
        return Turn.LATE  # its messages settle sooner than it is ordered
    return Turn.SLOW if costs.is_slow_to_eliminate(work, clock) else Turn.QUICK


def _leaves_to_counts(work: Workspace, request: Request, clock: Clock) -> bool:
    return request.timely and only_counts_serve(work, clock)


class _Row(NamedTuple):
    """An engine is tried in this `turn` if `when` names it."""

    turn: Turn
    engine: Callable[[Workspace, Request, Clock], Solver | Refusal | None]
    when: Callable[[Workspace, Request, Clock], Turn | None] | None = None

    def offer(self, work: Workspace, request: Request, clock: Clock) -> Solver | Refusal | None:
        def offered() -> Solver | Refusal | None:
            is_due = self.when is None or self.when(work, request, clock) is self.turn
            return self.engine(work, request, clock) if is_due else None

        return within_limits(offered)


_ORDER = (
    _Row(Turn.FIRST, _small_graph),
    _Row(Turn.FIRST, _counting, _counting_turn),
    _Row(Turn.FIRST, _groups, _groups_turn),
    _Row(Turn.QUICK, _counting_tree, _forest_turn),
    _Row(Turn.QUICK, _lifted_forest, _forest_turn),
    _Row(Turn.QUICK, _forest, _forest_turn),
    _Row(Turn.QUICK, _elimination, _elimination_turn),
    _Row(Turn.QUICK, _counting, _counting_turn),
    _Row(Turn.SLOW, _contraction, _elimination_turn),
    _Row(Turn.SLOW, _elimination, _elimination_turn),
    _Row(Turn.SLOW, _groups, _groups_turn),
    _Row(Turn.SLOW, _signed_counting),
    _Row(Turn.LATE, _elimination, _elimination_turn),
)


def stages(request: Request, *turns: Turn) -> list[Stage]:
    """The engines of some turns as stages of a run, which goes on to the next if one leaves a gap."""

    def stage(row: _Row, work: Workspace, clock: Clock) -> list[Solver | Skipped]:
        offered = row.offer(work, request, clock)
        return [Skipped("exact", offered)] if isinstance(offered, Refusal) else [offered] if offered else []

    return [partial(stage, row) for row in _ORDER if row.turn in turns]


def plans(
    work: Workspace, request: Request, clock: Clock, turns: Collection[Turn] = tuple(Turn)
) -> Iterator[Plan | Refusal]:
    """The answer of each engine that applies, in order. Each is planned only when it is asked for."""
    for row in _ORDER:
        solver = row.offer(work, request, clock) if row.turn in turns else None
        if isinstance(solver, Solver):
            yield _planned(solver, work, request, clock)
        elif solver is not None:
            yield solver


def _planned(solver: Solver, work: Workspace, request: Request, clock: Clock) -> Plan | Refusal:
    state = within_limits(solver.init, work, clock)
    if isinstance(state, Refusal):
        return state
    side, cost = "exact", 0.0
    if solver.name == "counts":
        (schedule,) = state.model.schedules
        side = "exact" if state.direct == len(schedule.levels) else "interval"
        cost = schedule.cost(state.direct) / tuning.TERMS_PER_ENTRY
    elif isinstance(solver, Counting):
        cost = state.program.cost
    elif work.problem.stacked:
        cost = state.cost
    if cost > request.entries:
        return Refusal(
            f"an exact plan has {cost:,.0f} table entries, and the budget is {request.entries:,.0f}"
        )
    return Plan(solver, state, side, cost)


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
) -> Plan | Refusal:
    """The first plan that meets the request."""
    return first(plans(work, request, clock, turns))
