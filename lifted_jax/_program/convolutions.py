"""Nested counts as a tree of convolutions, whose messages are over the number of ones beneath a node."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lifted_jax._arrays import Ints
from lifted_jax._ground.counting_trees import counting_trees
from lifted_jax._program.builder import Builder, Table
from lifted_jax._program.network import Network
from lifted_jax._program.steps import NO_ENTRY
from lifted_jax._runtime.clock import Clock


def are_counts_apart(network: Network, clock: Clock) -> bool:
    """Whether the counts are nested or disjoint, and share their variables with nothing but unary tables."""
    scopes = [scope for group in network.groups if group.counts for scope in group.scopes]
    if not scopes:
        return True
    is_linked = np.diff(network.adjacency.indptr) > 1
    return not is_linked[np.concatenate(scopes)].any() and len(counting_trees(scopes, clock)) == 1


def convolve_counts(
    builder: Builder,
    counts: list[tuple[Table, int]],
    leaves: dict[int, list[Table]],
    maximised: bool,
    most: float,
    clock: Clock,
) -> bool:
    """Eliminates the variables of some counts that are apart. It is false if that takes more than `most` entries.

    Args:
        counts: Each count's table, and its length.
        leaves: The unary tables of each of their variables.
    """
    (tree,) = counting_trees([np.array(table.scope) for table, _ in counts], clock)
    # No node needs the counts that a factor above it forbids.
    lengths = [size + 1 for size in tree.sizes]
    for node in reversed(range(len(lengths))):
        lengths[node] = min([lengths[node], *(counts[factor][1] for factor in tree.factors.get(node, ()))])
        for child in tree.children[node] if tree.children[node][0] >= 0 else ():
            lengths[child] = min(lengths[child], lengths[node])

    @cache
    def first(length: int) -> Ints:
        return np.arange(length)

    @cache
    def shifted(rows: int, size: int, length: int) -> Ints:
        """The Toeplitz matrix of total - row, for a table of this size."""
        differences = np.arange(1 - rows, length)
        differences[(differences < 0) | (differences >= size)] = NO_ENTRY
        return sliding_window_view(differences, length)[::-1]

    def on(table: Table, size: int, count: int) -> Table:
        """A table of this size, as one on a count that may have fewer states."""
        length = builder.sizes[count]
        return table._replace(scope=(count,), index=first(length) if length < size else table.index)

    messages: list[Table] = []
    for node, (left, right) in enumerate(tree.children):
        clock.check()
        builder.sizes.append(lengths[node])
        count = len(builder.sizes) - 1
        own = [on(*counts[factor], count) for factor in tree.factors.get(node, ())]
        if left < 0:
            unary = leaves[right]
            is_plain = len(unary) == 1 and unary[0].index is None
            tables, summed = [on(unary[0] if is_plain else builder.join(unary), 2, count)], ()
        else:
            short, long = sorted((left, right), key=lengths.__getitem__)
            summed, index = messages[short].scope, shifted(lengths[short], lengths[long], lengths[node])
            tables = [messages[short], messages[long]._replace(scope=(*summed, count), index=index)]
        is_input = left < 0 and not own and tables[0].index is None
        messages.append(tables[0] if is_input else builder.join(tables + own, summed, maximised))
        if builder.entries > most:
            return False
    for root in tree.roots:
        builder.step([messages[root]], messages[root].scope, maximised)
    return True
