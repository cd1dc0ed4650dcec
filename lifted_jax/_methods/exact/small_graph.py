"""Exact ln Z and marginals of a small factor graph in milliseconds, as a solver."""

import math
from dataclasses import dataclass

from lifted_jax._arrays import starts
from lifted_jax._buckets.plans import Plan
from lifted_jax._buckets.small_graphs import with_evidence
from lifted_jax._methods.exact.engine import Engine
from lifted_jax._methods.exact.ground import answers
from lifted_jax._models.factor_graph import FactorGraph
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import Layout
from lifted_jax._solve.first_interval import OwnNumbers
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Solver, Step


def is_small_graph(work: Workspace, clock: Clock) -> bool:
    """Whether the model has a plan that serves any evidence, and needs no grounding."""
    plan = work.small_plan(clock) if work.task == "sum" else None
    return plan is not None and plan.entries <= work.limit


def known_small_graph(work: Workspace, clock: Clock) -> list[Solver]:
    """The stage that runs such a plan at once, if a warm start has brought one."""
    return [SmallGraph()] if work.has("small plan") and is_small_graph(work, clock) else []


@dataclass(frozen=True, kw_only=True)
class SmallGraph(Engine[Plan]):
    """Bucket elimination of the model's tables as they are, for a model that `is_small_graph`."""

    def init(self, work: Workspace, clock: Clock) -> Plan:
        plan = work.small_plan(clock)
        assert plan is not None
        return plan

    def step(self, state: Plan, work: Workspace, progress: Progress, clock: Clock) -> Step[Plan]:
        assert isinstance(work.model, FactorGraph)
        sizes, unhurried = state.factors.sizes, Clock(math.inf)  # the plan is too short to need a deadline
        with clock.timing("optimise"):
            solution = state.solve(with_evidence(work.values, sizes, work.model._observed.array), unhurried)
        bounds = answers(solution, Layout(OwnNumbers(), starts(sizes)), None, self.name, unhurried)
        return Step(state, bounds, "eliminate", int(state.entries), done=True)
