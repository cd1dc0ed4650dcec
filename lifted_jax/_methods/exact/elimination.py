"""Exact bucket elimination of the ground model, and the one decision of whether that fits."""

import math
from dataclasses import dataclass

import numpy as np

from lifted_jax._buckets.networks import GraphNetwork
from lifted_jax._buckets.plans import Plan, by_buckets
from lifted_jax._errors import Refusal, argument
from lifted_jax._methods.exact.engine import Need
from lifted_jax._methods.exact.ground import GroundEngine, GroundPlan
from lifted_jax._program.elimination import eliminate
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.pace import host_pace, table_seconds
from lifted_jax._solve.beliefs import Layout
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.tuning import ORDERED_ENTRIES, QUICK_SECONDS

DEFAULT_ENTRIES = 400_000_000  # in all the tables, which are kept for the backward pass
LARGEST_TABLE = 70_000_000  # by default: a bucket needs several copies of its table at once


def seconds_needed(work: Workspace, clock: Clock) -> float:
    """The time that elimination takes on the host, along the cheapest order."""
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
        small = order.entries <= DEFAULT_ENTRIES and order.largest <= LARGEST_TABLE
    return small and order.width <= (width or math.inf) and seconds_needed(work, clock) <= seconds


def is_quick(work: Workspace, clock: Clock) -> bool:
    """Whether elimination would be over before simplifying and a search for a contraction tree could pay."""
    tables = work.narrow(clock).tables
    return fits(work, clock, seconds=QUICK_SECONDS + 3 * tables * table_seconds(clock))


def _too_large(work: Workspace, clock: Clock) -> Refusal:
    entries = work.order(clock).entries
    limit = work.problem.max_entries
    needs = f"{entries:.3g} table entries" if entries < math.inf else "tables on over 48 variables"
    allowed = (
        f"{limit:,} in all" if limit else f"{DEFAULT_ENTRIES:,} in all and {LARGEST_TABLE:,} in one table"
    )
    return Refusal(f"exact elimination needs {needs}, and the limit ({argument('max_entries')}) is {allowed}")


def _folded_plan(work: Workspace, clock: Clock) -> GroundPlan:
    """Bucket elimination of one component of each shape, along the cheapest order."""
    graph, stand_in = work.folded(clock)

    def build() -> Plan | None:
        with clock.timing("structure"):
            return by_buckets(
                GraphNetwork.of(graph), np.argsort(work.order(clock).rank), work.maximised(graph), clock
            )

    plan = work.once("buckets", build)
    assert plan is not None
    return GroundPlan(plan, graph, Layout(work.ground(clock), graph.first_state[stand_in]))


def solve(work: Workspace, source: str, clock: Clock) -> tuple[Bounds, int]:
    """The exact value with its marginals or assignment, and the entries that it took."""
    found = _folded_plan(work, clock)
    return found.bounds(found.solved(work, clock), work, source, clock), int(work.order(clock).entries)


@dataclass(frozen=True, kw_only=True)
class BucketElimination(GroundEngine):
    """Bucket elimination (thesis Algorithm 1)."""

    def init(self, work: Workspace, clock: Clock) -> GroundPlan | Refusal:
        if self.time_limited and not worth_ordering(work, clock):
            return Refusal("the ground model is too large to look for an elimination order")
        if not fits(work, clock):
            return _too_large(work, clock)
        if seconds_needed(work, clock) > self.seconds(clock):
            return Refusal(f"exact elimination would take about {seconds_needed(work, clock):.2g} s")
        is_folded = self.need in (Need.VALUE, Need.FUNCTION)
        return _folded_plan(work, clock) if is_folded else self._whole_plan(work, clock)

    def _whole_plan(self, work: Workspace, clock: Clock) -> GroundPlan | Refusal:
        """Bucket elimination of every component, since like ones have different states in a world."""
        graph, too_long = work.narrow(clock), Refusal("exact elimination would take too long")
        if graph.tables * table_seconds(clock) > self.seconds(clock):
            return too_long
        # Like components follow the order of the one that was kept.
        order = np.argsort(work.order(clock).rank[work.folded(clock)[1]], kind="stable")
        factors, late = GraphNetwork.of(graph), work.maximised(graph)
        kept = order[late[order]] if self.need is Need.JOINT else order[:0]
        maximised = None if self.need is Need.JOINT else late
        most = min(2 * DEFAULT_ENTRIES, clock.remaining / host_pace(clock))
        program = eliminate(factors.network, order, clock, maximised=maximised, kept=len(kept), most=most)
        if program is None:
            return too_long
        return GroundPlan(Plan(factors, program, program.entries), graph, work.layout(graph, clock), kept)
