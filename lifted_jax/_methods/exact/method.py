"""The method `exact`, which is the planner with no limit on an engine's time."""

from dataclasses import dataclass
from typing import Any, ClassVar

from lifted_jax._errors import accepted
from lifted_jax._methods import planner
from lifted_jax._methods.exact.engine import Need, Request
from lifted_jax._methods.exact.small_graph import known_small_graph
from lifted_jax._methods.planner import Turn
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Method, Solver, Stage


@dataclass(frozen=True)
class Exact(Method):
    """The first exact engine that takes the model, or else an error that gives each engine's reason."""

    name: ClassVar[str] = "exact"

    def warm_stages(self) -> list[Stage]:
        return [known_small_graph]

    def stages(self) -> list[Stage]:
        return planner.stages(Request(), Turn.FIRST, Turn.QUICK, Turn.SLOW)

    def finest(self, work: Workspace, budget: int, clock: Clock) -> tuple[Solver, Any]:
        found = accepted(planner.plan(work, Request(need=Need.FUNCTION), clock))
        return found.solver, found.state
