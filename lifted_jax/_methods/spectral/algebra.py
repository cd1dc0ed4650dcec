"""The matrix factorisations of the spectral bound, which are all its cubic work, on JAX's default device."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import cho_solve
from scipy import linalg

from lifted_jax._arrays import Floats
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.placement import prefers_compiled


class OnHost:
    """The factorisations in SciPy, which on a CPU calls the same LAPACK as JAX would, with nothing to compile."""

    def solve(self, matrix: Floats, vector: Floats) -> Floats:
        return np.linalg.solve(matrix, vector)

    def cholesky(self, matrix: Floats) -> Floats | None:
        """The lower factor, if the matrix is positive definite."""
        factor, failed = linalg.lapack.dpotrf(matrix, lower=True)  # pyright: ignore
        return None if failed else factor

    def inverse(self, cholesky: Floats) -> Floats:
        return linalg.cho_solve((cholesky, True), np.eye(len(cholesky)))

    def eigenvalues(self, matrix: Floats) -> Floats:
        return linalg.eigvalsh(matrix)

    def positive_part(self, matrix: Floats) -> tuple[Floats, Floats]:
        """The positive eigenvalues, and the matrix that has those alone. Its vectors are found in float32."""
        _, vectors = linalg.eigh(matrix.astype(np.float32), subset_by_value=(0, np.inf), driver="evr")
        vectors = vectors.astype(np.float64)
        values = np.einsum("ik,ik->k", vectors, matrix @ vectors) / np.square(vectors).sum(0)
        return values, vectors * values @ vectors.T


def _inverse(cholesky: Array) -> Array:
    return cho_solve((cholesky, True), jnp.eye(len(cholesky)))


def _positive_part(matrix: Array) -> tuple[Array, Array]:
    values, vectors = jnp.linalg.eigh(matrix)
    values = jnp.maximum(values, 0.0)
    return values, vectors * values @ vectors.T


@dataclass(frozen=True)
class OnDevice:
    """The same operations, compiled."""

    clock: Clock

    def solve(self, matrix: Floats, vector: Floats) -> Floats:
        return engine.run(self.clock, jnp.linalg.solve, matrix, vector)

    def cholesky(self, matrix: Floats) -> Floats | None:
        factor = engine.run(self.clock, jnp.linalg.cholesky, matrix)
        return factor if np.isfinite(factor).all() else None

    def inverse(self, cholesky: Floats) -> Floats:
        return engine.run(self.clock, _inverse, cholesky)

    def eigenvalues(self, matrix: Floats) -> Floats:
        return engine.run(self.clock, jnp.linalg.eigvalsh, matrix)

    def positive_part(self, matrix: Floats) -> tuple[Floats, Floats]:
        return engine.run(self.clock, _positive_part, matrix)


Algebra = OnHost | OnDevice


def default_algebra(clock: Clock) -> Algebra:
    return OnDevice(clock) if prefers_compiled() else OnHost()
