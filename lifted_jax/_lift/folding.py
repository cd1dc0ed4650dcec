"""Connected components that are copies of one another, so that each shape is solved once."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Bools, Ints, classes, join, ragged_classes, starts, totals
from lifted_jax._ground.graph import Graph
from lifted_jax._lift.colouring import stable_colouring, unary_classes
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.pace import check_time_for

_AXIS_COST = 30  # of finding components, for each axis of a factor, in entries of elimination
_FEW = 1e-3  # of the graph, in components that may be copies, does not repay colouring all of it


def _has_few_copies(graph: Graph, component: Ints) -> bool:
    """Whether nearly all of the graph lies in components that no other matches in its variables and axes."""
    size = np.bincount(component, graph.degrees + 1).astype(int)
    return size[np.bincount(size)[size] > 1].sum() < _FEW * size.sum()


def fold(graph: Graph, late: Bools, clock: Clock) -> tuple[Graph, Ints]:
    """One component of each shape, whose variables have the copies of all, and each variable's stand-in.

    Colours only suggest how to line two components up. They are merged if their factors then agree exactly.
    """
    check_time_for(_AXIS_COST * graph.degrees.sum(), clock)
    count, component = sparse.csgraph.connected_components(graph.adjacency, directed=False)
    if count < 3 or _has_few_copies(graph, component):
        return graph, np.arange(len(graph.sizes))
    clock.check()
    colour = stable_colouring(graph, classes(np.column_stack([late, graph.kinds, graph.sizes]))[1], clock)
    order, first = np.lexsort((colour, component)), starts(np.bincount(component))
    place = np.argsort(order) - first[component]
    owners, items = [component], [classes(np.column_stack([place, late, unary_classes(graph)]))[1]]
    for block in graph.blocks:
        clock.check()
        local = np.sort(block.roles[block.template] * len(place) + place[block.scopes], axis=1)
        owners.append(component[block.scopes[:, 0]])
        items.append(items[-1].max() + 1 + classes(np.column_stack([block.template, local]))[1])
    clock.check()
    owner, item = join(owners), join(items)
    example, shape = ragged_classes(starts(np.bincount(owner)), item[np.lexsort((item, owner))])
    clock.check()
    kept, stand_in = np.unique(order[first[example[shape[component]]] + place], return_inverse=True)
    is_example, blocks = np.isin(np.arange(count), example), []
    for block, owner in zip(graph.blocks, owners[1:], strict=True):
        own = block.take(is_example[owner])
        blocks.append(replace(own, scopes=stand_in[own.scopes]))
    copies = totals(stand_in, graph.copies, len(kept))
    variables = graph.keys[kept], graph.sizes[kept], copies, graph.kinds[kept], graph.unary_of(kept)
    return Graph(graph.forms, graph.constant, *variables, tuple(blocks)), stand_in
