"""How a program for a ground graph is run and differentiated, whichever engine planned it."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from lifted_jax._arrays import Bools, Ints
from lifted_jax._buckets.plans import Plan, Solution
from lifted_jax._errors import unsatisfiable
from lifted_jax._ground.graph import Graph
from lifted_jax._methods.exact.engine import Engine
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.pace import host_pace
from lifted_jax._solve.beliefs import Beliefs, Layout, Trust, one_hot
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Step

if TYPE_CHECKING:
    from lifted_jax._solve.relaxation import Relaxation

_LATE_MARGINALS = 0.5  # seconds of elimination, from which ln Z is reported a phase before them


@dataclass(frozen=True, eq=False)
class GroundPlan:
    """A ground plan is a plan with the graph whose potentials it reads, and the layout of that graph's states.

    Attributes:
        kept: The variables that are not eliminated, whose joint table is the last step's.
        solution: The forward pass, while its marginals are yet to come.
    """

    plan: Plan
    graph: Graph
    layout: Layout
    kept: Ints | None = None
    solution: Solution | None = None

    @property
    def cost(self) -> float:
        return self.plan.entries

    def solved(self, work: Workspace, clock: Clock) -> Solution:
        """The forward pass on the model's numbers."""
        with clock.timing("optimise"):
            return self.solution or self.plan.solve(work.potentials(self.graph), clock)

    def bounds(self, solution: Solution, work: Workspace, source: str, clock: Clock) -> Bounds:
        """The task's value with its marginals or its assignment."""
        maximised = None if work.task == "sum" else work.maximised(self.graph)
        return answers(solution, self.layout, maximised, source, clock)


def answers(solution: Solution, layout: Layout, maximised: Bools | None, source: str, clock: Clock) -> Bounds:
    """A solution's value with its marginals or, unless `maximised` is None, with those variables' best states."""
    value, rounding, accurate = solution.value
    if value == -math.inf:
        raise unsatisfiable()
    with clock.timing("optimise"):
        if maximised is None:
            trust = Trust.EXACT if accurate else Trust.ESTIMATE
            marginals = Beliefs(layout, solution.marginals(clock)[0], "exact", trust)
            return Bounds.around(value, rounding, source, marginals)
        states = one_hot(solution.factors.sizes, np.where(maximised, solution.best(clock), -1))
    return Bounds.around(value, rounding, source, witness=Beliefs(layout, states, "exact"))


@dataclass(frozen=True, kw_only=True)
class GroundEngine(Engine[GroundPlan]):
    """An engine whose plan is a program for a ground graph. A subclass only plans."""

    def step(self, state: GroundPlan, work: Workspace, progress: Progress, clock: Clock) -> Step[GroundPlan]:
        solution, cost = state.solved(work, clock), int(state.cost)
        value, rounding, _ = solution.value
        is_slow = work.task == "sum" and cost * host_pace(clock) > _LATE_MARGINALS
        if is_slow and state.solution is None and value > -math.inf:
            bounds = Bounds.around(value, rounding, self.name)
            return Step(replace(state, solution=solution), bounds, "eliminate", cost)
        bounds = state.bounds(solution, work, self.name, clock)
        return Step(replace(state, solution=None), bounds, "eliminate", cost, done=True)

    def relaxation(self, state: GroundPlan, work: Workspace) -> "Relaxation":
        from lifted_jax._methods.exact.planned import Planned

        return Planned(state.plan, state.graph, state.layout)
