"""Colourings of a graph's variables (thesis section 3.4.2). A colour is a node, numbered in elimination order."""

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Bools, Ints, classes, join, ragged_classes, runs, scramble, starts, unique
from lifted_jax._ground.graph import Graph
from lifted_jax._runtime.clock import Clock

_PEELED_LEVELS = 256  # each is a sequential step of every evaluation
_LAYERS = 32  # variables further than this from their root share a layer
SAMPLE = 24  # one in this many of a large layer is eliminated just before the root
_REFINEMENT_ROUNDS = 2000  # past this, the symmetry that is left is not worth finding


def peel(graph: Graph) -> Ints:
    """The round in which each variable is left with one factor or none, and so can be summed exactly."""
    factor, variable, _ = graph.incidence
    first, axes = starts(graph.degrees), np.argsort(variable, kind="stable")
    arity = np.bincount(factor)
    factor_start, spent = starts(arity), np.zeros(len(arity), bool)
    degree, left = graph.degrees.copy(), arity.copy()  # the factors of each variable, and the reverse
    level = np.full(len(degree), _PEELED_LEVELS)
    leaves = np.flatnonzero(degree <= 1)
    for depth in range(_PEELED_LEVELS):
        if not len(leaves):
            break
        level[leaves] = depth
        touched = factor[axes[runs(first[leaves], graph.degrees[leaves])[1]]]
        np.subtract.at(left, touched, 1)
        ended = unique(touched[(left[touched] <= 1) & ~spent[touched]])
        spent[ended] = True
        freed = variable[runs(factor_start[ended], arity[ended])[1]]
        np.subtract.at(degree, freed, 1)
        leaves = unique(freed[(degree[freed] <= 1) & (level[freed] == _PEELED_LEVELS)])
    return level


def unary_classes(graph: Graph) -> Ints:
    """A label for each variable, equal just when their unary tables are."""
    return ragged_classes(graph.first_state, graph.unary)[1]


def layers(graph: Graph, core: Bools) -> Ints:
    """Places in the order, counted from its end, so that nearly all variables have later neighbours.

    A variable with none adds its whole entropy to the bound, and one with few adds much of it. So
    each component ends with one root, before that a small sample of each large layer around the
    root, and before that the rest, by distance.
    """
    factor, variable, _ = graph.incidence
    count = len(core)
    size = count + int(factor.max(initial=-1)) + 1

    def edges(among: Bools) -> sparse.csr_array:
        kept = among[variable]
        ends = variable[kept], count + factor[kept]
        return sparse.csr_array((np.ones(kept.sum()), ends), shape=(size, size))

    def distances(among: Bools) -> Ints:
        steps = sparse.csgraph.dijkstra(edges(among), False, roots, min_only=True, limit=2 * _LAYERS)
        return np.minimum(steps[:count] / 2, _LAYERS).astype(np.int64)

    def ranks(label: Ints) -> Ints:
        rank = np.argsort(np.lexsort((-graph.degrees, label)))
        return rank - starts(np.bincount(label))[label]

    if not core.any():
        return np.zeros(count, np.int64)
    component = sparse.csgraph.connected_components(edges(core), directed=False)[1][:count]
    roots = np.flatnonzero(ranks(component) == 0)
    distance = distances(core)
    layer = classes(np.column_stack([component, distance, graph.kinds]))[1]
    sampled = (distance <= 2) & (ranks(layer) < np.bincount(layer)[layer] // SAMPLE)
    near = distances(core & (sampled | (distance == 0)))
    return np.where(near <= 2, near, 2 + distance)


def first_colourings(graph: Graph, late: Bools) -> list[Ints]:
    """Coarse colourings to start from, the better first: it sums the tree-like fringe of the graph exactly.

    The `late` variables come after all others.
    """
    level = peel(graph)
    core = level == _PEELED_LEVELS
    degree = np.log2(graph.degrees + 1).astype(np.int64)
    fringe = np.where(level == 0, unary_classes(graph), np.arange(len(level)))
    finer = [late, level, -layers(graph, core), np.where(core, degree, fringe)]
    return [
        classes(np.column_stack([*finer, graph.kinds, graph.sizes]))[1],
        classes(np.column_stack([late, level > 0, graph.kinds, graph.sizes]))[1],
    ]


def forest_colouring(graph: Graph, clock: Clock) -> Ints | None:
    """The stable colouring, leaves first, if the graph peels away entirely."""
    level = peel(graph)
    if (level == _PEELED_LEVELS).any():
        return None
    return stable_colouring(graph, classes(np.column_stack([level, graph.kinds, graph.sizes]))[1], clock)


def subdivide(node: Ints, part: Ints) -> Ints:
    """Splits nodes into parts, which take their parent's place in the order."""
    return classes(np.column_stack([node, part]))[1]


def stable_colouring(graph: Graph, node: Ints, clock: Clock) -> Ints:
    """The coarsest refinement in which a node's variables look alike, so that tying them loses nothing.

    When a colour splits, one part keeps it, and only the factors of the others are looked at again.
    """
    factor, variable, role = graph.incidence
    first, axes = starts(graph.degrees), np.argsort(variable, kind="stable")
    arity = np.bincount(factor)
    factor_start = starts(arity)
    template = join(block.template * len(graph.blocks) + i for i, block in enumerate(graph.blocks))
    colour = subdivide(node, unary_classes(graph))
    colour_size = np.bincount(colour, minlength=len(colour))
    colours = int(colour.max(initial=-1)) + 1
    stale = np.arange(len(arity))
    for _ in range(_REFINEMENT_ROUNDS):
        clock.check()
        if not len(stale) or colours == len(colour):
            example, label = classes(colour)
            return subdivide(node, example[label])
        owner, axis = runs(factor_start[stale], arity[stale])
        seen = scramble(scramble(colour[variable[axis]]) + role[axis].astype(np.uint64))
        hashes = np.add.reduceat(seen, starts(arity[stale])[:-1]) + scramble(template[stale])
        clock.check()
        example, local = classes(variable[axis])
        touched = variable[axis[example]]
        signature = np.zeros(len(touched), np.uint64)
        np.add.at(signature, local, scramble(scramble(hashes)[owner] + seen))
        clock.check()
        example, part = classes(np.column_stack([colour[touched], classes(signature)[1]]))
        parent, size = colour[touched[example]], np.bincount(part)
        np.subtract.at(colour_size, parent, size)
        # Untouched variables keep their colour. Where there are none, the largest part does.
        order = np.lexsort((-size, parent))
        largest = order[np.diff(parent[order], prepend=-1) != 0]
        moves = np.ones(len(parent), bool)
        moves[largest] = colour_size[parent[largest]] > 0
        new = np.where(moves, colours + np.cumsum(moves) - 1, parent)
        colour_size[new], colour[touched] = size, new[part]
        colours += int(moves.sum())
        moved = touched[moves[part]]
        stale = unique(factor[axes[runs(first[moved], graph.degrees[moved])[1]]])
    return subdivide(node, np.arange(len(node)))
