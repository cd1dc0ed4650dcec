"""Exact ln Z and marginals of a dense ground model, by eliminating the counts of its twins."""

from dataclasses import dataclass

import numpy as np

from lifted_jax._buckets.networks import GraphNetwork
from lifted_jax._buckets.ordering import best_orders
from lifted_jax._buckets.plans import Plan, by_buckets
from lifted_jax._buckets.simplified import Simplified
from lifted_jax._buckets.tallies import Twins
from lifted_jax._buckets.twins import is_binary_pairwise, twins_of
from lifted_jax._errors import Refusal, unsatisfiable
from lifted_jax._methods.exact.elimination import DEFAULT_ENTRIES, LARGEST_TABLE
from lifted_jax._methods.exact.engine import Engine
from lifted_jax._numerics import MARGINAL_TOLERANCE
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.pace import host_pace
from lifted_jax._solve import tuning
from lifted_jax._solve.beliefs import Beliefs, Trust
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Step


@dataclass(frozen=True, eq=False)
class TwinPlan:
    """A plan for the counts of twins. They are those of the `simplified` model's core, if that is given."""

    twins: Twins
    simplified: Simplified | None
    plan: Plan

    @property
    def cost(self) -> float:
        return self.plan.entries


def find_twins(work: Workspace, may_simplify: bool, clock: Clock) -> tuple[Twins, Simplified | None] | None:
    """The twins of the ground graph or else of its core, where a variable that links two others has been summed out."""
    graph = work.narrow(clock)
    # A class that is worth counting gives many variables many neighbours, or leaves the model narrow.
    if (graph.degrees >= tuning.LEAST_GROUP).sum() < tuning.LEAST_GROUP:
        return None
    if is_binary_pairwise(graph) and (twins := twins_of(graph, work.potentials(graph), clock)):
        return twins, None
    if may_simplify and is_binary_pairwise((core := work.simplified(clock)).graph):
        twins = twins_of(core.graph, core.potentials, clock)
        return twins and (twins, core)
    return None


@dataclass(frozen=True, kw_only=True)
class TwinElimination(Engine[TwinPlan]):
    """Bucket elimination of the counts of twins. It has no marginals if a lost variable depends on several others."""

    may_simplify: bool = False

    def twins(self, work: Workspace, clock: Clock) -> tuple[Twins, Simplified | None] | None:
        """What `find_twins` gives, which is looked for once."""
        name = f"twins {self.may_simplify}"
        return work.once(name, lambda: find_twins(work, self.may_simplify, clock), shared=False)

    def init(self, work: Workspace, clock: Clock) -> TwinPlan | Refusal:
        found = self.twins(work, clock)
        assert found is not None
        graph, limit = found[0].graph, work.problem.max_entries
        order = best_orders(graph, np.zeros(len(graph.sizes), bool), work.problem.seed, 0.0, clock)[0]
        most = min(limit or DEFAULT_ENTRIES, self.seconds(clock) / host_pace(clock))
        fits = order.entries <= most and order.largest <= (limit or LARGEST_TABLE)
        if fits and (plan := by_buckets(GraphNetwork.of(graph), np.argsort(order.rank), None, clock)):
            return TwinPlan(*found, plan)
        return Refusal("the counts of its twin variables are too entangled to eliminate")

    def step(self, state: TwinPlan, work: Workspace, progress: Progress, clock: Clock) -> Step[TwinPlan]:
        twins, core, marginals = state.twins, state.simplified, None
        with clock.timing("optimise"):
            solution = state.plan.solve(twins.potentials, clock)
            value, rounding, _ = solution.value
            if value == -np.inf:
                raise unsatisfiable()
            rounding += twins.allowance + (core.allowance(value) if core else 0.0)
            if core is None or all(len(step.scope) <= 2 for step in core.removed):
                found = twins.marginals(solution.marginals(clock)[0], clock)
                trust = Trust.EXACT if rounding < MARGINAL_TOLERANCE else Trust.ESTIMATE
                layout = work.layout(work.narrow(clock), clock)
                marginals = Beliefs(layout, core.marginals(found) if core else found, self.name, trust)
        bounds = Bounds.around(value, rounding, self.name, marginals)
        return Step(state, bounds, "eliminate", int(state.cost), done=True)
