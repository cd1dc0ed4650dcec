"""The method `mean-field`, which gives the lower bound most of the time."""

from dataclasses import dataclass
from typing import Any, ClassVar

from lifted_jax._methods.decomposition.coarse_to_fine import quick_bound
from lifted_jax._methods.lagrangian.stage import with_lines
from lifted_jax._methods.mean_field.family import VariationalFamily
from lifted_jax._methods.mean_field.restarts import Restarts
from lifted_jax._methods.mean_field.solver import MeanFieldSolver, MeanFieldState
from lifted_jax._methods.messages.mean_field import DenseMeanField
from lifted_jax._methods.messages.tables import is_asymmetric
from lifted_jax._methods.planner import rule_regions
from lifted_jax._methods.rules import stage as rules
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Method, Solver, Stage

_SOLVER = MeanFieldSolver(share=4.0, gives_marginals=True)


def _dense(work: Workspace, clock: Clock) -> list[Solver]:
    return [DenseMeanField()] if work.task == "sum" and is_asymmetric(work, clock) else []


def _on_rules(work: Workspace, clock: Clock) -> list[Solver]:
    solver = work.task == "sum" and rules.suits(work, clock) and rules.mean_field(work, clock)
    return [solver] if solver else []


def _after_rules(work: Workspace, clock: Clock) -> list[Solver]:
    """A quick upper bound that grounds nothing, so that a model with no other still has an interval."""
    if work.task != "sum" or work.problem.until != "gap" or not rules.suits(work, clock):
        return []
    return [rule_regions(work, clock)]


@dataclass(frozen=True)
class MeanField(Method):
    name: ClassVar[str] = "mean-field"
    structure_from: ClassVar[tuple[str, ...]] = ("mean-field",)

    def stages(self) -> list[Stage]:
        return [
            _on_rules,
            _after_rules,
            rules.others_add_nothing,
            *with_lines(_dense, lambda work, clock: [quick_bound(work, clock), _SOLVER]),
        ]

    def finest(self, work: Workspace, budget: int, clock: Clock) -> tuple[Solver, Any]:
        orbits: Any = None
        if not work.groundable(clock):
            upper = quick_bound(work, clock)
            orbits = upper.splitter.finest(upper.init(work, clock), work, budget, clock).named
        restarts = Restarts(VariationalFamily.of(work, orbits, clock))
        return _SOLVER, MeanFieldState(restarts, restarts)
