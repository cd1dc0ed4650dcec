"""Standard errors: from the Fisher information of a likelihood, and from Godambe's of pseudo-likelihood.

A weight that nothing holds has an infinite one, and one that cannot be worked out has NaN.
"""

import contextlib
from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve

from lifted_jax._arrays import Bools, Floats, Ints, Sparse
from lifted_jax._runtime.clock import Clock, OutOfTime

Linked = Callable[
    [Floats], Floats
]  # from a row for each variable, the sum of the rows of those it depends on

# Of a Hessian with a unit diagonal: eigenvalues that are 0 but for rounding, and that show a saddle.
_FLAT, _CONCAVE = 1e-11, -1e-6
_PIVOT = 1e-9  # squared, above which Cholesky's factor shows that there are neither
_EIGEN_PACE = 5e-10  # seconds for the cube of the number of weights
_INVOLVED = 1e-6  # the share of a weight that may lie along such directions
_NOISE = 0.4  # the most that a variance's own standard deviation may be of it, which is a fifth of the error
_FEWEST_PARTS = 10  # that are in effect independent; the scores add up to 0, which hides the variance of one
_SLIGHT = 0.01  # the share of a variance below which the data have no say in it
_ENTRIES = 4_000_000  # of the variables' influences, at a time


def _definite_inverse(matrix: Floats) -> Floats | None:
    """The inverse of a matrix with a unit diagonal, if it is clearly positive definite."""
    with contextlib.suppress(np.linalg.LinAlgError):
        factor = cho_factor(matrix)
        if (factor[0].diagonal() ** 2 > _PIVOT).all():
            return cho_solve(factor, np.eye(len(matrix)))
    return None


def _covariance(hessian: Floats, movable: Bools, clock: Clock) -> tuple[Floats, Floats]:
    """The inverse on the directions that the Hessian holds, and a variance to add for the others."""
    own = hessian[np.ix_(movable, movable)]
    diagonal = np.abs(own.diagonal())
    scales = np.where(diagonal > 0, diagonal, 1.0) ** -0.5
    own = own * np.outer(scales, scales)
    covariance, rest = np.zeros(hessian.shape), np.zeros(len(movable))
    if (inverse := _definite_inverse(own)) is None:
        if _EIGEN_PACE * len(own) ** 3 > clock.remaining:
            raise OutOfTime
        values, directions = np.linalg.eigh(own)
        is_flat, is_concave = np.abs(values) <= _FLAT, values < _CONCAVE
        inverse = directions / np.where(is_flat, np.inf, np.abs(values)) @ directions.T
        involved = [directions**2 @ which > _INVOLVED for which in (is_concave, is_flat)]
        rest[movable] = np.select(involved, [np.nan, np.inf])
    covariance[np.ix_(movable, movable)] = inverse * np.outer(scales, scales)
    return covariance, rest


def fisher_errors(hessian: Floats, movable: Bools, clock: Clock) -> Floats:
    """Standard errors from the Hessian of the negative log-likelihood with the prior's."""
    covariance, rest = _covariance(hessian, movable, clock)
    return np.sqrt(covariance.diagonal() + rest)


def godambe_errors(
    hessian: Floats, movable: Bools, scores: Sparse, copies: Floats, rows: Ints, linked: Linked, clock: Clock
) -> Floats:
    """The sandwich H⁻¹ J H⁻¹, where J is the variance of the total score.

    Each row of `scores` is that of so many `copies` of a variable, and `rows` has the row of each linked one.

    A variable's score has mean 0 given all the others, so it is uncorrelated with the scores that do not
    depend on it. J is therefore H, plus the products of the scores of linked variables. Those products are a
    sample, and an error is left out if they are too few to fix it.
    """
    covariance, rest = _covariance(hessian, movable, clock)
    variances, (squares, products) = covariance.diagonal().copy(), np.zeros((2, len(movable)))
    width = max(_ENTRIES // max(len(rows), scores.shape[0], 1), 1)
    for begin in range(0, len(movable), width):
        clock.check()
        own = slice(begin, begin + width)
        distinct = scores @ covariance[:, own]
        influence = distinct[rows]
        variances[own] += (influence * linked(influence)).sum(0)
        squares[own] = copies @ distinct**2
        products[own] = (influence**2 * linked(influence**2)).sum(0).clip(0)
    has_parts = (_FEWEST_PARTS * products <= squares**2) | (squares <= _SLIGHT * variances)
    is_fixed = has_parts & (np.sqrt(2 * products) <= _NOISE * variances)
    return np.sqrt(np.where(is_fixed | np.isinf(rest), variances.clip(0), np.nan) + rest)


def linked_in_pairs(first: Ints, second: Ints, count: int) -> Linked:
    """The dependence among `count` variables of which these pairs share a grounding."""
    apart = first != second
    pairs = sparse.csr_array((np.ones(apart.sum()), (first[apart], second[apart])), shape=(count, count))
    neighbours = (pairs + pairs.T).sign()
    return lambda rows: neighbours @ rows


def linked_in_databases(database: Ints) -> Linked:
    """The dependence among variables that may each depend on any other of their database."""
    members = sparse.csr_array((np.ones(len(database)), (database, np.arange(len(database)))))
    return lambda rows: (members @ rows)[database] - rows
