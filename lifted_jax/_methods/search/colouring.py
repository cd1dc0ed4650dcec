"""Colourings of a ground graph, under which the variables of one colour share no factor and can be updated at once."""

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Ints, classes, starts
from lifted_jax._ground.graph import Graph
from lifted_jax._ground.pairwise import Pairwise, independent_sets, two_sides
from lifted_jax._runtime.clock import Clock

_FEW_VARIABLES = 20_000  # are coloured one at a time, which takes fewer colours than Luby's algorithm


def colours(graph: Graph, clock: Clock) -> Ints:
    """A colour for each variable, numbered from 0 with no gaps."""
    count, is_wide = len(graph.sizes), any(block.wide for block in graph.blocks)
    if count > _FEW_VARIABLES and not is_wide:
        ends = np.array(sparse.triu(graph.adjacency, 1).nonzero())
        return classes(independent_sets(count, ends, count, np.random.default_rng(0), clock))[1]
    if (
        Pairwise.suits(graph) and not is_wide and graph.degrees.mean() < count / 2
    ):  # a denser graph is not bipartite
        ends = np.concatenate([block.scopes for block in graph.blocks]).T
        if (sides := two_sides(count, ends, np.ones(ends.shape[1], bool))) is not None:
            return sides.astype(np.int64)
    return _greedy_colours(graph, clock)


def _greedy_colours(graph: Graph, clock: Clock) -> Ints:
    """Colours a graph greedily.

    Each variable, from the highest degree down, takes the first colour that none of its factors has yet.
    """
    factor, variable, _ = graph.incidence
    factors, first = factor[np.argsort(variable, kind="stable")], starts(graph.degrees).tolist()
    taken = np.zeros(graph.tables, object)  # by factor, a bit for each colour
    colour = np.zeros(len(graph.sizes), np.int64)
    for own in np.argsort(-graph.degrees, kind="stable")[: np.count_nonzero(graph.degrees)].tolist():
        clock.check()
        around = factors[first[own] : first[own + 1]]
        masks = taken[around]
        used = np.bitwise_or.reduce(masks)
        free = ~used & (used + 1)
        taken[around], colour[own] = masks | free, free.bit_length() - 1
    return colour


def balanced(bounds: Ints, costs: Ints) -> Ints:
    """The bounds of consecutive classes with the large classes cut up, so that padding the small ones wastes little."""
    count, before = len(bounds) - 1, starts(costs)
    mean = before[-1] / count
    piece = max(1.2 * mean if count <= 2 else mean / 2, costs.max(), 64)
    pieces = (before[:-1] - np.repeat(before[bounds[:-1]], np.diff(bounds))) // piece
    return np.union1d(bounds, 1 + np.flatnonzero(np.diff(pieces)))
