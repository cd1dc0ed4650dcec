"""The method `hierarchy`."""

from dataclasses import dataclass
from typing import ClassVar

from lifted_jax._methods.exact.cardinality import CountElimination, has_wide_counts
from lifted_jax._methods.exact.elimination import BucketElimination
from lifted_jax._methods.hierarchy.cardinality import CardinalityHierarchy
from lifted_jax._methods.hierarchy.solver import HierarchySolver
from lifted_jax._methods.mean_field.solver import MeanFieldSolver
from lifted_jax._methods.options import check_rule
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Method, Solver, Stage

_FEW_VARIABLES = 40  # with counts, up to which a run that has stalled ends by elimination


@dataclass(frozen=True)
class Hierarchy(Method):
    name: ClassVar[str] = "hierarchy"
    tasks: ClassVar[tuple[str, ...]] = ("sum", "map")
    split: str = "objective"

    def __post_init__(self) -> None:
        check_rule(self.split)

    def stages(self) -> list[Stage]:
        return [self._bounds, _small_counts]

    def _bounds(self, work: Workspace, clock: Clock) -> list[Solver]:
        if has_wide_counts(work, clock):
            return [
                CountElimination(name=self.name, time_limited=True),
                CardinalityHierarchy(rule=self.split, required=True),
            ]
        return [HierarchySolver(rule=self.split, required=True, guides=True), MeanFieldSolver()]


def _small_counts(work: Workspace, clock: Clock) -> list[Solver]:
    small = has_wide_counts(work, clock) and len(work.stated(clock).sizes) <= _FEW_VARIABLES
    return [BucketElimination(time_limited=True)] if small else []
