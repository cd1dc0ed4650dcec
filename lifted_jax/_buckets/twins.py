"""Twins are binary variables that are coupled alike to every other. Only the number of ones among them matters.

So each class of twins becomes one variable, its count, and a clique or a complete bipartite graph becomes one or two.
Twins may have different unary tables.
"""

import math

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Floats, Ints, Sparse, classes, groups, join, scramble, totals
from lifted_jax._buckets.tallies import MOST_TOTALS, Classes, Twins
from lifted_jax._ground.graph import Graph
from lifted_jax._numerics import allowance
from lifted_jax._runtime.clock import Clock

_LEAST_TWINS = 4  # in the largest class, since fewer save little on an elimination order
_ROUNDINGS = 4  # for each neighbour in a variable's field, and for each twin in a running total


def is_binary_pairwise(graph: Graph) -> bool:
    """Whether a graph of tables has only binary variables, and only pairs of them in its blocks."""
    return bool((graph.sizes == 2).all()) and all(block.shape == (2, 2) for block in graph.blocks)


def _labels(couplings: Sparse) -> Ints:
    """Numbers the variables whose rows hash alike, apart from the entries that two of them have for each other."""
    count, links = couplings.shape[0], couplings.tocoo()
    weight = scramble(links.data.view(np.int64))
    own, other = (scramble((weight + scramble(end)).view(np.int64)) for end in (links.row, links.col))
    rows = np.zeros(count, np.uint64)
    np.add.at(rows, links.row, other)
    linked = rows[links.row] + own == rows[links.col] + other
    # A variable with no coupling gains nothing, and may stand for many.
    coupled = np.flatnonzero(np.diff(couplings.indptr))
    first, label = classes(rows[coupled])
    ends = join([links.row[linked], coupled]), join([links.col[linked], coupled[first[label]]])
    alike = sparse.coo_array((np.ones(len(ends[0]), bool), ends), (count, count))
    return sparse.csgraph.connected_components(alike, directed=False)[1].astype(np.int64)


def twins_of(graph: Graph, potentials: Floats, clock: Clock) -> Twins | None:
    """The counts of a graph that `is_binary_pairwise`, if it has enough twins and its pairs have no zeros."""
    if not graph.blocks:
        return None
    count, scopes = len(graph.sizes), np.concatenate([block.scopes for block in graph.blocks])
    tables = np.concatenate([potentials[block.templates][block.template] for block in graph.blocks])
    if not np.isfinite(tables).all():
        return None
    # A table is neither + (left - neither) x + (right - neither) y + coupling x y.
    neither, right, left, both = tables.reshape(-1, 4).T
    ends = scopes.min(1), scopes.max(1)
    upper = sparse.csr_array(((both + neither) - (left + right), ends), (count, count))
    label = _labels(sparse.csr_array(upper + upper.T))
    sizes = np.bincount(label)
    if sizes.max() < _LEAST_TWINS or sizes @ sizes > 2 * MOST_TOTALS:
        return None

    upper.eliminate_zeros()
    links = upper.tocoo()
    pairs = np.sort(np.column_stack([label[links.row], label[links.col]]), 1)
    first, kind = classes(pairs)
    pairs, couplings = pairs[first], links.data[first]
    within, (one, other) = pairs[:, 0] == pairs[:, 1], sizes[pairs].T
    # Hashes only proposed the classes. Two classes must have all their links, and equal ones.
    is_full = (np.bincount(kind) == np.where(within, one * (one - 1) // 2, one * other)).all()
    if not is_full or (links.data != couplings[kind]).any():
        return None

    unary = potentials[graph.unary].reshape(count, 2)
    constant = float(potentials[graph.constant])
    size = abs(constant) + graph.copies @ np.abs(np.nan_to_num(unary, neginf=0.0)).sum(1)
    size += 4 * np.abs(tables).sum() + graph.copies.sum()
    rounding = allowance(_ROUNDINGS * (graph.degrees.max() + sizes.max()), 0.0, size, 0.0)
    unary[:, 1] += totals(scopes.T.ravel(), join([left - neither, right - neither], float), count)
    between = np.multiply.outer(couplings, [[0.0, 0.0], [0.0, 1.0]])
    model = Classes(list(groups(label)), pairs, between)
    return model.counted(
        math.fsum([constant, *neither.tolist()]), unary, float(rounding), clock, graph.copies
    )
