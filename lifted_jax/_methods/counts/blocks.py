"""A dense relation between individuals as a few blocks, plus sparse exceptions. Any blocks give the same score."""

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Ints, Sparse, summed
from lifted_jax._runtime.clock import Clock

DENSE = 8  # pairs for each individual, below which a relation is left as links
_NEAR = 0.4  # of a leader's pairs, by which the others of its block may differ
_MISSES = 20  # leaders in a row with no block, after which the rest are taken to have none
_MOST_EXCEPTIONS = 0.25  # of the pairs


def _clusters(pattern: Sparse, clock: Clock) -> Ints:
    """The block of each row, or -1. The fullest row that is left leads, and takes the rows that are near it."""
    by_column, degree = pattern.T.tocsr(), np.diff(pattern.indptr)
    block, blocks, misses = np.full(len(degree), -1), 0, 0
    for leader in np.argsort(-degree, kind="stable"):
        if misses == _MISSES or not degree[leader]:
            break
        if block[leader] >= 0:
            continue
        clock.check()
        columns = pattern.indices[pattern.indptr[leader] : pattern.indptr[leader + 1]]
        rows, shared = np.unique(by_column[columns].indices, return_counts=True)
        distance = degree[leader] + degree[rows] - 2 * shared
        # Two rows of a block differ in two places if nobody is paired with themselves.
        near = rows[(distance <= 2 + _NEAR * degree[leader]) & (block[rows] < 0)]
        misses = 0 if len(near) > 2 else misses + 1
        if not misses:
            block[near] = blocks
            blocks += 1
    return block


def _membership(block: Ints) -> Sparse:
    rows = np.flatnonzero(block >= 0)
    return summed(block[rows], rows, np.ones(len(rows)), (block.max(initial=-1) + 1, len(block)))


def in_blocks(weights: Sparse, square: bool, clock: Clock) -> tuple[Sparse, Sparse, Sparse, Sparse] | None:
    """Matrices with weights = leftᵀ × between × right + exceptions, if the exceptions are few.

    If the weights are `square`, both sides count the same things, so only their symmetric part is kept.
    """
    if weights.nnz < DENSE * max(*weights.shape, 1):
        return None
    weights = (weights + weights.T).tocsr() / 2 if square else weights
    values, frequency = np.unique(weights.data, return_counts=True)
    usual = values[frequency.argmax()]
    pattern = (weights != 0).astype(np.float64)
    left = _membership(_clusters(pattern, clock))
    right = left if square else _membership(_clusters(pattern.T.tocsr(), clock))
    pairs = (left @ pattern @ right.T).tocoo()
    full = 2 * pairs.data > left.sum(1)[pairs.row] * right.sum(1)[pairs.col]
    between = summed(pairs.row[full], pairs.col[full], np.full(full.sum(), usual), pairs.shape)
    exceptions = sparse.csr_array(weights - left.T @ between @ right)
    exceptions.eliminate_zeros()
    if exceptions.nnz > _MOST_EXCEPTIONS * weights.nnz + weights.shape[0]:
        return None
    return left, between, right, exceptions
