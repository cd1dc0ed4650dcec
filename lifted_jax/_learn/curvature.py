"""The curvature of a loss in the weights, by finite differences of its gradient."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from lifted_jax._arrays import Bools, Floats
from lifted_jax._runtime.clock import Clock, OutOfTime

Gradient = Callable[[Floats], Floats]

PROBES = 160  # the most finite differences that are taken to scale the steps
_STEP = 1e-6  # in a weight, for a finite difference of gradients
_FLAT = 1e-2  # is added, so that no direction is very long


def by_differences(gradient: Gradient, weights: Floats, affordable: float = PROBES) -> Floats:
    """The Hessian or, with many weights, a rough diagonal. It is good enough to scale the steps, and no more."""
    count, here = len(weights), gradient(weights)
    probes = count if count <= PROBES else int(np.clip(affordable, 1, PROBES))
    probe = np.arange(count) % probes
    hessian = np.array([gradient(weights + _STEP * (probe == i)) - here for i in range(probes)]) / _STEP
    return hessian[probe, np.arange(count)] if count > PROBES else (hessian + hessian.T) / 2


def whole_hessian(gradient: Gradient, weights: Floats, movable: Bools, step: float, clock: Clock) -> Floats:
    """The Hessian in the movable weights, by central differences. It gives up once it cannot end in time."""
    hessian, indices, quickest = np.zeros((len(weights),) * 2), np.flatnonzero(movable), np.inf
    for done, i in enumerate(indices, 1):
        begin, change = clock.elapsed, step * (np.arange(len(weights)) == i)
        hessian[i] = (gradient(weights + change) - gradient(weights - change)) / (2 * step)
        quickest = min(quickest, clock.elapsed - begin)
        if 2 < done < len(indices) and quickest * (len(indices) - done) > clock.remaining:
            raise OutOfTime
    return (hessian + hessian.T) / 2


def whitening(curvature: Floats, movable: Bools) -> Floats:
    """Directions for the movable weights along which the curvature is 1."""
    if curvature.ndim == 1:
        return movable * (np.abs(curvature) + _FLAT) ** -0.5
    curvature = curvature * np.outer(movable, movable)
    if (
        len(curvature) > PROBES
    ):  # it is pseudo-likelihood's, so it is convex, and eigenvectors would take seconds
        ridge = np.diag(_FLAT + 1e-10 * curvature.diagonal())
        return movable[:, None] * solve_triangular(cholesky(curvature + ridge), np.eye(len(ridge)))
    values, directions = np.linalg.eigh(curvature)
    return movable[:, None] * directions / np.sqrt(np.abs(values) + _FLAT)
