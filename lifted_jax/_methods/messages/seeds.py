"""Worlds in which neighbours agree with one another. A model's modes, if it has several, lie near them."""

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Floats, Ints, classes, join, totals
from lifted_jax._ground.graph import Graph

_MOST_WORLDS = 64
_MOST_WORK = 2e7  # tables that are read, in all the worlds
_FORBIDDEN = 10.0  # nats below a block's least entry, in place of a zero


def ordered_worlds(graph: Graph, potentials: Floats) -> Ints:
    """A world for each state, by variable. In each connected component they run from the best score down.

    One variable takes that state, and the others follow it along the strongest pairwise tables. So a
    ferromagnet's worlds are constant, and an antiferromagnet's alternate.
    """
    count = int(min(graph.sizes.max(), _MOST_WORLDS, max(2, _MOST_WORK // graph.tables)))
    worlds = _followed(graph, potentials, count).T
    if count == 2:  # both are always tried
        return worlds
    components, component = sparse.csgraph.connected_components(graph.adjacency, directed=False)

    def scores(world: Ints) -> Floats:
        total = totals(component, potentials[graph.unary[graph.first_state[:-1] + world]], components)
        for block in (block for block in graph.blocks if not block.wide):
            entries = potentials[block.templates[(block.template, *world[block.scopes].T)]]
            total += totals(component[block.scopes[:, 0]], entries, components)
        return total

    order = np.argsort([-scores(world) for world in worlds], axis=0, kind="stable")
    return np.take_along_axis(worlds, order[:, component], 0)


def _interactions(tables: Floats) -> Floats:
    """Pairwise tables without their zeros and their unary parts."""
    tables = np.maximum(tables, tables[np.isfinite(tables)].min(initial=0.0) - _FORBIDDEN)
    tables = tables - tables.mean(1, keepdims=True)
    return tables - tables.mean(2, keepdims=True)


def _followed(graph: Graph, potentials: Floats, count: int) -> Ints:
    """Each variable's state, for each of the first `count` states of its root in a maximum spanning forest."""
    variables = len(graph.sizes)
    own = np.minimum(np.arange(count), graph.sizes[:, None] - 1)
    blocks = [block for block in graph.blocks if len(block.shape) == 2 and not block.wide]
    replies, templates, strengths, first = [], [], [], 0
    for block in blocks:
        tables = _interactions(potentials[block.templates])
        # The second end's best reply to each state of the first, and the reverse.
        best = (tables.argmax(axis) for axis in (2, 1))
        replies.append(np.stack([each[:, np.arange(count).clip(0, each.shape[1] - 1)] for each in best], 1))
        templates.append(first + block.template)
        strengths.append(np.ptp(tables, (1, 2))[block.template])
        first += len(tables)
    if all((reply == np.arange(count)).all() for reply in replies):
        return own

    order = np.argsort(-join(strengths, np.float64), kind="stable")
    ends, template = np.concatenate([block.scopes for block in blocks])[order], join(templates)[order]
    edges = classes(np.sort(ends, axis=1))[0]
    ranks = sparse.csr_array((edges + 1.0, tuple(ends[edges].T.astype(np.int32))), shape=(variables,) * 2)
    forest = sparse.csgraph.minimum_spanning_tree(ranks)
    edges = forest.data.astype(np.int64) - 1
    roots = classes(sparse.csgraph.connected_components(forest, directed=False)[1])[0]
    depth = sparse.csgraph.dijkstra(forest, False, roots, unweighted=True, min_only=True)
    turned = (depth[ends[edges, 0]] > depth[ends[edges, 1]]).astype(np.int64)
    child, parent = ends[edges, 1 - turned], np.arange(variables)
    parent[child] = ends[edges, turned]
    own[child] = np.concatenate(replies)[template[edges], turned]
    # Each round composes the replies over twice as many generations.
    while (parent != parent[parent]).any():
        own, parent = np.take_along_axis(own, own[parent].clip(0, count - 1), 1), parent[parent]
    return own
