"""Exact bucket elimination of the ground model, and the one decision of whether that fits."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from lifted_jax._arrays import Bools
from lifted_jax._buckets.networks import GraphNetwork
from lifted_jax._buckets.plans import Plan, Solution, by_buckets
from lifted_jax._errors import LimitError, argument, unsatisfiable
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.pace import host_pace, table_seconds
from lifted_jax._solve.beliefs import Beliefs, Layout, Trust, one_hot
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step

if TYPE_CHECKING:
    from lifted_jax._solve.relaxation import Relaxation

DEFAULT_ENTRIES = 400_000_000
ORDERED_ENTRIES = 1_000_000  # in a loopy ground model for which an order is worth looking, when time is short
_LARGEST_TABLE = 70_000_000  # by default: a bucket needs several copies of its table at once
_QUICK = 0.7  # seconds
_LATE_MARGINALS = 0.5  # seconds of elimination, from which ln Z is reported a phase before them


def seconds_needed(work: Workspace, clock: Clock) -> float:
    order = work.order(clock)
    return order.entries * host_pace(clock) + len(order.rank) * table_seconds(clock)


def worth_ordering(work: Workspace, clock: Clock) -> bool:
    """Whether the ground model is small, or has few factors however large their tables."""
    if not work.groundable(clock):
        return False
    graph = work.folded(clock)[0]
    return graph.cost <= ORDERED_ENTRIES or len(graph.incidence[0]) <= ORDERED_ENTRIES / 20


def fits(work: Workspace, clock: Clock, *, seconds: float = math.inf, width: int | None = None) -> bool:
    """Whether elimination keeps to the limit on entries, and to any on its time and its induced width."""
    order = work.order(clock)
    if work.problem.max_entries:
        small = order.entries <= work.problem.max_entries
    else:
        small = order.entries <= DEFAULT_ENTRIES and order.largest <= _LARGEST_TABLE
    return small and order.width <= (width or math.inf) and seconds_needed(work, clock) <= seconds


def is_quick(work: Workspace, clock: Clock) -> bool:
    """Whether elimination would be over before simplifying and a search for a contraction tree could pay."""
    tables = work.narrow(clock).tables
    return fits(work, clock, seconds=_QUICK + 3 * tables * table_seconds(clock))


def _refusal(work: Workspace, clock: Clock) -> LimitError:
    entries = work.order(clock).entries
    limit = work.problem.max_entries
    needs = f"{entries:.3g} table entries" if entries < math.inf else "tables on over 48 variables"
    allowed = (
        f"{limit:,} in all" if limit else f"{DEFAULT_ENTRIES:,} in all and {_LARGEST_TABLE:,} in one table"
    )
    return LimitError(
        f"exact elimination needs {needs}, and the limit ({argument('max_entries')}) is {allowed}"
    )


def plan_of(work: Workspace, clock: Clock) -> Plan:
    """Bucket elimination of the folded graph, along the cheapest order."""

    def build() -> Plan | None:
        graph = work.folded(clock)[0]
        return by_buckets(
            GraphNetwork.of(graph), np.argsort(work.order(clock).rank), work.maximised(graph), clock
        )

    plan = work.once("buckets", build)
    assert plan is not None
    return plan


def folded_layout(work: Workspace, clock: Clock) -> Layout:
    graph, stand_in = work.folded(clock)
    return Layout(work.ground(clock), graph.first_state[stand_in])


def answers(solution: Solution, layout: Layout, maximised: Bools | None, source: str, clock: Clock) -> Bounds:
    """A solution's value with its marginals or, unless `maximised` is None, with those variables' best states."""
    value, rounding, sharp = solution.value
    if value == -math.inf:
        raise unsatisfiable()
    with clock.timing("optimise"):
        if maximised is None:
            trust = Trust.EXACT if sharp else Trust.ESTIMATE
            return Bounds.around(
                value, rounding, source, Beliefs(layout, solution.marginals(clock)[0], "exact", trust)
            )
        states = one_hot(solution.factors.sizes, np.where(maximised, solution.best(clock), -1))
    return Bounds.around(value, rounding, source, witness=Beliefs(layout, states, "exact"))


def _solution(work: Workspace, clock: Clock) -> Solution:
    with clock.timing("structure"):
        plan = plan_of(work, clock)
    with clock.timing("optimise"):
        return plan.solve(work.potentials(work.folded(clock)[0]), clock)


def _answers(solution: Solution, work: Workspace, source: str, clock: Clock) -> Bounds:
    maximised = None if work.task == "sum" else work.maximised(work.folded(clock)[0])
    return answers(solution, folded_layout(work, clock), maximised, source, clock)


def solve(work: Workspace, source: str, clock: Clock) -> tuple[Bounds, int]:
    """The exact value with its marginals or assignment, and the entries that it took."""
    return _answers(_solution(work, clock), work, source, clock), int(work.order(clock).entries)


@dataclass(frozen=True, kw_only=True)
class Elimination(Solver[Solution | None]):
    """Its state is the solution whose marginals are yet to come. If `timely`, it may take half the time left,
    and `most_seconds`.
    """

    role: ClassVar[Role] = Role.ALONE
    name: str = "exact"
    timely: bool = False
    most_seconds: float = math.inf

    def init(self, work: Workspace, clock: Clock) -> None:
        seconds = min(clock.remaining / 2, self.most_seconds)
        if self.timely and not (worth_ordering(work, clock) and fits(work, clock, seconds=seconds)):
            raise LimitError("exact elimination would take too long")
        if not fits(work, clock):
            raise _refusal(work, clock)

    def step(
        self, state: Solution | None, work: Workspace, progress: Progress, clock: Clock
    ) -> Step[Solution | None]:
        solution, entries = state or _solution(work, clock), int(work.order(clock).entries)
        value, rounding, _ = solution.value
        is_slow = work.task == "sum" and seconds_needed(work, clock) > _LATE_MARGINALS
        if state is None and is_slow and value > -math.inf:
            return Step(solution, Bounds.around(value, rounding, self.name), "eliminate", entries)
        return Step(None, _answers(solution, work, self.name, clock), "eliminate", entries, done=True)

    def relaxation(self, state: Solution | None, work: Workspace) -> "Relaxation":
        from lifted_jax._methods.exact.planned import Planned

        clock = Clock(math.inf)
        return Planned(plan_of(work, clock), work.folded(clock)[0], folded_layout(work, clock))
