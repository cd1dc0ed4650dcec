"""Exact ln Z and marginals by contracting the simplified model as a tensor network."""

import math
from dataclasses import dataclass

import numpy as np

from lifted_jax._buckets.ordering import best_orders
from lifted_jax._buckets.plans import MOVED_ENTRY, Plan, Solution, device_share
from lifted_jax._buckets.rotations import Annealing
from lifted_jax._buckets.simplified import Simplified
from lifted_jax._buckets.tensor_trees import TensorTree
from lifted_jax._errors import LimitError, Refusal, unsatisfiable
from lifted_jax._ground.graph import Graph
from lifted_jax._methods.exact.engine import Engine, Need
from lifted_jax._methods.exact.ground import GroundEngine, GroundPlan
from lifted_jax._numerics import MARGINAL_TOLERANCE
from lifted_jax._program.semirings import TOLERATED_LOSS
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._runtime.pace import host_pace, table_seconds
from lifted_jax._solve.beliefs import Beliefs, Trust
from lifted_jax._solve.bounds import Bounds, merge
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Step
from lifted_jax._solve.tuning import CONTRACTED_WORLDS_SHARE, CONTRACTION_SHARE

_NO_TREE = Refusal("no contraction tree was found that fits the time and the limit on entries")
_MOST_COST = 2.0**36  # in entries moved on the host, unless the user gives a limit
_MEMORIES = 2**24, 2**27  # entries that a slice keeps. The first is quicker, unless it takes far more slices
_SAVINGS = 20_000, 100, 4  # the most that is hoped for: from a first order, from a few trees and from many
_MOST_STARTS = 60
_STARTS_SHARE, _ANNEALING_SHARE = 0.12, 0.05  # of the time that the contraction may take
_LONGEST_SEARCH = 60.0  # seconds of contraction, past which the search grows no longer
_DEVICE_COST = 2.0**42  # in place of the most, on an accelerator


@dataclass(frozen=True, eq=False)
class Core:
    """A core is a simplified model with its plan. Without its barren nodes, it has no marginals."""

    simplified: Simplified
    plan: Plan
    has_marginals: bool

    @property
    def cost(self) -> float:
        return self.plan.entries


def _search(graph: Graph, seconds: float, share: float, work: Workspace, clock: Clock) -> TensorTree | None:
    """A tree that takes at most this long on a device that needs a `share` of the host's time, if one is found."""
    pace = share * MOVED_ENTRY * host_pace(clock)
    if not len(graph.sizes):
        return TensorTree([], [], [])
    affordable = min(seconds / pace, work.problem.max_entries or (_MOST_COST if share == 1 else _DEVICE_COST))
    begin, seconds = clock.elapsed, min(seconds, _LONGEST_SEARCH)
    best, rng, late = None, work.rng(), np.zeros(len(graph.sizes), bool)
    # Which order a tree starts from matters more than how long it is annealed.
    for attempt in range(_MOST_STARTS):
        most = _SAVINGS[0] * affordable if best is None else math.inf
        order = best_orders(graph, late, int(rng.integers(2**31)), 0.0, clock, most=most)[0]
        if order.entries > most:
            return None
        if order.entries < math.inf:
            annealing = Annealing(graph, order.rank)
            annealing.cool(min(graph.tables * table_seconds(clock) / 4, annealing.cost * pace), rng, clock)
            best = annealing if best is None or annealing.cost < best.cost else best
        assert best is not None
        hopeless = best.cost > _SAVINGS[1] * affordable and attempt > 1
        if hopeless or clock.elapsed - begin > min(_STARTS_SHARE * seconds, best.cost * pace / 2):
            break
    if best is None or best.cost > _SAVINGS[2] * affordable:
        return None
    best.cool(min(_ANNEALING_SHARE * seconds, best.cost * pace / 4), rng, clock)
    whole = best.tree()
    snug = whole.within(_MEMORIES[0], min(affordable, 1.7 * whole.cost), clock) if share == 1 else None
    return snug or whole.within(_MEMORIES[1], affordable, clock)


def plan_of(graph: Graph, seconds: float, work: Workspace, clock: Clock, host: bool = False) -> Plan | None:
    """A contraction that takes the host at most this long or, unless it is for the `host`, an accelerator."""
    if tree := _search(graph, seconds, 1.0, work, clock):
        return tree.plan(graph, clock)
    # Half of the time is left for compiling.
    if (
        not host
        and (share := device_share(clock)) < 1
        and (tree := _search(graph, seconds / 2, share, work, clock))
    ):
        plan = tree.plan(graph, clock)
        return plan if plan.compiling_entries() * host_pace(clock) < seconds / 2 else None
    return None


@dataclass(frozen=True, kw_only=True)
class TensorContraction(Engine[Core]):
    """A contraction of the simplified model. Barren nodes may leave its value in reach but not its marginals."""

    def init(self, work: Workspace, clock: Clock) -> Core | Refusal:
        def planned(simplified: Simplified, has_marginals: bool) -> Core | Refusal:
            for_worlds = self.need is Need.WORLDS
            share = CONTRACTED_WORLDS_SHARE if for_worlds else CONTRACTION_SHARE
            seconds = min(self.seconds(clock, share), clock.remaining)
            plan = plan_of(simplified.graph, seconds, work, clock, host=for_worlds)
            return Core(simplified, plan, has_marginals) if plan else _NO_TREE

        if self.need is Need.WORLDS:
            return planned(work.simplified(clock), False)
        found = planned(whole := work.simplified(clock, keep_marginals=True), True)
        if isinstance(found, Core) or work.problem.until != "gap":
            return found
        core = work.simplified(clock)
        return planned(core, False) if core is not whole and core.pruned else found

    def _solved(self, state: Core, work: Workspace, clock: Clock) -> Solution:
        """The forward pass. If its slices stop early, the time that is left goes to any methods that follow."""
        try:
            return state.plan.solve(state.simplified.potentials, clock, work.problem.mesh)
        except OutOfTime:
            if self.time_limited and clock.remaining > 0 and not clock.compiling_is_over:
                raise LimitError("the contraction ran too slowly to end in time") from None
            raise

    def step(self, state: Core, work: Workspace, progress: Progress, clock: Clock) -> Step[Core]:
        simplified = state.simplified
        with clock.timing("optimise"):
            solution = self._solved(state, work, clock)
            (value, rounding, _), (found, loss) = solution.value, solution.marginals(clock)
        if value == -math.inf:
            raise unsatisfiable()
        rounding += simplified.allowance(value)
        bounds = Bounds.above(value, rounding, self.name)
        # Past that, the floors under the tensors carry part of the value, and logs must do the work.
        if loss < TOLERATED_LOSS:
            bounds = merge(bounds, Bounds.below(value + math.log1p(-loss), rounding, self.name))
        if loss < TOLERATED_LOSS and state.has_marginals:
            trust = Trust.EXACT if rounding < MARGINAL_TOLERANCE else Trust.ESTIMATE
            marginals = Beliefs(
                work.layout(simplified.source, clock), simplified.marginals(found), self.name, trust
            )
            bounds = merge(bounds, Bounds(marginals=marginals))
        return Step(state, bounds, "contract", int(state.plan.entries / MOVED_ENTRY), done=True)


@dataclass(frozen=True, kw_only=True)
class UnsimplifiedContraction(GroundEngine):
    """A contraction of the graph as it is, which therefore serves any numbers."""

    def init(self, work: Workspace, clock: Clock) -> GroundPlan | Refusal:
        if not work.groundable(clock):
            return Refusal("the model is too large to ground")
        graph = work.narrow(clock)
        plan = plan_of(graph, _LONGEST_SEARCH, work, clock)
        return GroundPlan(plan, graph, work.layout(graph, clock)) if plan else _NO_TREE
