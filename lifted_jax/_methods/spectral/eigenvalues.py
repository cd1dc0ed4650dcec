"""The largest eigenvalue of a sparse symmetric matrix: Lanczos's estimate from below, and a proved bound above."""

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse

from lifted_jax._arrays import Floats, Sparse
from lifted_jax._methods.spectral.cholesky import Cholesky
from lifted_jax._runtime.clock import Clock

_BREAKDOWN = 1e-10  # of the matrix's norm: a smaller residual shows that the Krylov space is complete
_RETRY = 4.0  # times the slack that a failed proof had


def lanczos(product: Callable[[Floats], Floats], size: int, steps: int, clock: Clock) -> tuple[float, float]:
    """An estimate of the largest eigenvalue, and what the latter half of the steps added to it. It proves nothing."""
    vector, previous = np.random.default_rng(0).normal(size=size), np.zeros(size)
    along, across = [], [float(linalg.norm(vector))]
    for _ in range(steps):
        clock.check()
        vector = vector / across[-1]
        following = product(vector) - across[-1] * previous
        along.append(float(following @ vector))
        previous, vector = vector, following - along[-1] * vector
        across.append(float(linalg.norm(vector)))
        if across[-1] <= _BREAKDOWN * max(abs(along[-1]), abs(along[0])):
            break
    half, whole = (
        float(linalg.eigvalsh_tridiagonal(along[:count], across[1:count])[-1])
        for count in (min(len(along), (steps + 1) // 2), len(along))
    )
    return whole, max(whole - half, 0.0)


def raised_until_definite(
    plan: Cholesky, diagonal: Floats, coupling: Sparse, slack: Floats, clock: Clock
) -> Floats:
    """The diagonal plus a multiple of the positive `slack`, such that diag - coupling is proved positive definite."""
    slack = slack + 2 * plan.margin * np.abs(diagonal)
    while not plan.proves_definite(diagonal + slack, coupling, clock):
        if not np.isfinite(slack).all():
            raise FloatingPointError("no diagonal makes the matrix positive definite")
        clock.check()
        slack = _RETRY * slack
    return diagonal + slack


def eigenvalue_ceiling(matrix: Sparse | Floats, clock: Clock, steps: int = 200) -> float:
    """A number that surely is at least every eigenvalue of a symmetric matrix, and is little above the largest."""
    matrix = sparse.csr_array(matrix)
    size, own = matrix.shape[0], matrix.diagonal()
    if not (largest := float(np.abs(matrix.data).max(initial=0.0))):
        return 0.0
    estimate, doubt = lanczos(lambda vector: matrix @ vector, size, steps, clock)
    coupling, slack = matrix - sparse.diags_array(own), np.full(size, doubt + 1e-9 * largest + 1e-300)
    diagonal = raised_until_definite(Cholesky.of(coupling, clock), estimate - own, coupling, slack, clock)
    return float(np.nextafter((diagonal + own).max(), np.inf))
