"""The method `spectral`."""

from dataclasses import dataclass
from typing import ClassVar

from lifted_jax._methods.decomposition.coarse_to_fine import quick_bound
from lifted_jax._methods.lagrangian.stage import with_lines
from lifted_jax._methods.mean_field.solver import MeanFieldSolver
from lifted_jax._methods.spectral.solver import SpectralSolver
from lifted_jax._solve.solver import Method, Stage


@dataclass(frozen=True)
class Spectral(Method):
    name: ClassVar[str] = "spectral"
    tasks: ClassVar[tuple[str, ...]] = ("sum", "map")

    def stages(self) -> list[Stage]:
        lower = MeanFieldSolver(share=0.5, gives_marginals=True)
        return with_lines(
            lambda work, clock: [SpectralSolver(required=True), quick_bound(work, clock), lower]
        )
