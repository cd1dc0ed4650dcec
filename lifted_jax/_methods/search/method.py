"""The method `search`. It loads no JAX."""

from dataclasses import dataclass
from typing import ClassVar

from lifted_jax._methods.lagrangian.stage import with_lines
from lifted_jax._methods.mean_field.satisfying import Satisfying
from lifted_jax._methods.search.beams import Beam, MarginalBeams
from lifted_jax._methods.search.neighbourhoods import Neighbourhoods, SummedNeighbourhoods
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Method, Solver, Stage


def searches(work: Workspace, clock: Clock) -> list[Solver]:
    if work.task == "sum":
        return [Beam(), Satisfying()]
    return [Beam(), Satisfying(), Neighbourhoods(), *[SummedNeighbourhoods()] * (work.task == "mmap")]


@dataclass(frozen=True)
class Search(Method):
    name: ClassVar[str] = "search"
    guesses: ClassVar[bool] = True

    def stages(self) -> list[Stage]:
        return with_lines(searches)

    def stages_for_marginals(self) -> list[Stage]:
        return [lambda work, clock: [MarginalBeams()], searches]
