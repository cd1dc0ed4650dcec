"""Exact ln Z and marginals of a small factor graph in milliseconds, as a solver."""

import math
from dataclasses import dataclass
from typing import ClassVar

from lifted_jax._arrays import starts
from lifted_jax._buckets.plans import Plan
from lifted_jax._buckets.small_graphs import with_evidence
from lifted_jax._methods.exact.elimination import answers
from lifted_jax._models.factor_graph import FactorGraph
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import Layout
from lifted_jax._solve.first_interval import OwnNumbers
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step


def junction_if_small(work: Workspace, clock: Clock) -> list[Solver]:
    plan = work.small_plan(clock) if work.task == "sum" else None
    return [SmallGraph()] if plan and plan.entries <= work.limit else []


def junction_if_known(work: Workspace, clock: Clock) -> list[Solver]:
    return junction_if_small(work, clock) if work.has("small plan") else []


@dataclass(frozen=True, kw_only=True)
class SmallGraph(Solver[Plan]):
    role: ClassVar[Role] = Role.ALONE
    name: str = "exact"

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
