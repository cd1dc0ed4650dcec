"""One level of a beam: extend each node by each state, merge those with one context, and thin them to the width.

The steps are written once, for the arrays of `HostOperations` on the host and for the padded ones of `compiled_beam`.
"""

from typing import Any, NamedTuple

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, scramble

UNDERFLOW = 1e-300  # is more than any weight that rounds to 0, where the largest is 1
_LOWEST = -1e300  # is taken from gains that are all -inf, in place of their maximum


class Nodes(NamedTuple):
    """The partial assignments of one level.

    Attributes:
        contexts: A row for each.
        values: For ln Z, their weights after resampling, of which the largest is 1. Otherwise their scores.
        covered: For ln Z, the weight of the distinct assignments that each stands for, on the same scale.
    """

    contexts: Any
    values: Any
    covered: Any = None


class Arcs(NamedTuple):
    """How one level's nodes came from the last level's. Parents with one context left form a group."""

    order: Any  # of the parents, by group
    first: Any  # of each group in that order, and the end
    shares: (
        Any  # by state and by parent in that order: of its group's weight. None if no group has two parents
    )
    state: Any  # of each node
    group: Any
    chance: Any = None  # that each node had of being kept, if they were thinned


class Stepped(NamedTuple):
    """The `count` nodes of the next level, and the log of what was `dropped`, both relative to the last level's scale.

    For ln Z the nodes' weights have been divided by exp(`scale`).
    """

    nodes: Nodes
    arcs: Arcs
    count: Any
    dropped: Any
    scale: Any = 0.0


def sorted_by_context(words: Any, xp: Any) -> tuple[Any, Any]:
    """An order that brings equal rows together, bar collisions of hashes, and which rows in it begin a group."""
    count = len(words)
    hashes = xp.zeros(count, np.uint64)
    for column in words.T:
        hashes = scramble(hashes + column)
    # Sorting the row numbers within the hashes is several times quicker than an argsort.
    low = np.uint64(2 ** count.bit_length() - 1)
    order = (xp.sort(hashes & ~low | xp.arange(count, dtype=np.uint64)) & low).astype(np.intp)
    differs = xp.zeros(count - 1, bool)
    for column in words.take(order, 0).T:
        differs |= column[1:] != column[:-1]
    return order, xp.concatenate([xp.ones(1, bool), differs, xp.ones(1, bool)])


class HostOperations:
    """The operations whose results have a length that depends on the data, in NumPy."""

    xp = np

    def grouped(self, contexts: np.ndarray, freed: list[int]) -> tuple[np.ndarray, Ints, Ints]:
        """The contexts with the freed columns cleared, an order with equal ones together, and where groups begin."""
        if not freed:
            return contexts, np.arange(len(contexts)), np.arange(len(contexts) + 1)
        contexts[:, freed] = 0
        order, begins = sorted_by_context(contexts.view(np.uint64), np)
        return contexts, order, np.flatnonzero(begins)

    def may_merge(self, order: Ints, first: Ints) -> bool:
        return len(first) <= len(order)

    def merged(self, values: Floats, first: Ints, maximise: bool = False) -> Floats:
        """The sum or the maximum of each group's columns."""
        return (np.maximum if maximise else np.add).reduceat(values, first[:-1], 1)

    def spread(self, by_group: Floats, first: Ints) -> Floats:
        """Each group's column, repeated for each of its members."""
        return np.repeat(by_group, np.diff(first), 1)

    def may_exceed(self, mask: Bools, count: int) -> bool:
        return bool(np.count_nonzero(mask) > count)

    def positions(self, mask: Bools) -> Ints:
        return np.flatnonzero(mask)

    def written(self, contexts: np.ndarray, column: int, states: Ints) -> np.ndarray:
        contexts[:, column] = states
        return contexts


def _children(
    contexts: Any, level: Any, order: Any, first: Any, kept: Any, arrays: Any
) -> tuple[Any, list[Any]]:
    """The contexts of the kept nodes, and the `order`, `first`, `state` and `group` of their arcs."""
    state, group = arrays.xp.divmod(kept.astype(np.int32), len(first) - 1)
    children = arrays.written(contexts.take(order[first[group]], 0), level.column, state)
    return children, [order.astype(np.int32), first.astype(np.int32), state, group]


def summing_step(nodes: Nodes, level: Any, uniform: Any, width: int, arrays: Any) -> Stepped:
    """A step for ln Z, which thins by Fearnhead and Clifford's (2003) resampling with one `uniform` random number."""
    xp, gains, shares, chance = arrays.xp, level.gains(nodes.contexts), None, None
    contexts, order, first = arrays.grouped(nodes.contexts, level.freed)
    top = gains.max()
    gains = xp.exp(gains.take(order, 1) - xp.maximum(top, _LOWEST))
    weights, covered = gains * nodes.values[order], gains * nodes.covered[order]
    if arrays.may_merge(order, first):
        shares, weights, covered = weights, arrays.merged(weights, first), arrays.merged(covered, first)
        shares = (shares / arrays.spread(xp.maximum(weights, UNDERFLOW), first)).astype(np.float32)
    weights, covered, lost = weights.ravel(), covered.ravel(), UNDERFLOW * gains.size
    stays = weights > UNDERFLOW
    if arrays.may_exceed(stays, width):
        # A node's chance is proportional to its weight but at most 1, and the chances add up to the width.
        thresholds = xp.sort(weights).cumsum()[-width:] / xp.arange(1, width + 1)
        threshold = xp.maximum(thresholds.min(), UNDERFLOW)
        chance = xp.minimum(weights, threshold) / threshold
        ticks = xp.floor(xp.concatenate([xp.zeros(1), chance.cumsum()]) + uniform)
        stays &= (ticks[1:] > ticks[:-1]) | (chance == 1)
        lost += (covered * ~stays).sum()
    kept = arrays.positions(stays)
    weights, covered = weights[kept], covered[kept]
    if chance is not None:
        chance = chance[kept]
        weights = weights / chance
    peak = weights.max(initial=UNDERFLOW)
    contexts, (order, first, state, group) = _children(contexts, level, order, first, kept, arrays)
    arcs = Arcs(order, first, shares, state, group, chance)
    nodes = Nodes(contexts, weights / peak, covered / peak)
    return Stepped(nodes, arcs, xp.count_nonzero(stays), top + xp.log(lost), top + xp.log(peak))


def maximising_step(nodes: Nodes, level: Any, least: Any, width: int, arrays: Any) -> Stepped:
    """A step for a maximum, which keeps the best nodes that score over `least`."""
    xp, reached, is_best = arrays.xp, level.gains(nodes.contexts) + nodes.values, None
    contexts, order, first = arrays.grouped(nodes.contexts, level.freed)
    scores = reached = reached.take(order, 1)
    if arrays.may_merge(order, first):
        scores = arrays.merged(reached, first, maximise=True)
        is_best = reached == arrays.spread(scores, first)
    scores = scores.ravel()
    stays = scores > least
    if arrays.may_exceed(stays, width):
        last = xp.sort(scores)[-width]
        better, tied = scores > last, scores == last
        stays &= better | (tied & (tied.cumsum(dtype=np.int32) <= width - xp.count_nonzero(better)))
    kept = arrays.positions(stays)
    contexts, (order, first, state, group) = _children(contexts, level, order, first, kept, arrays)
    arcs, dropped = Arcs(order, first, is_best, state, group), xp.where(stays, -np.inf, scores).max()
    return Stepped(Nodes(contexts, scores[kept]), arcs, xp.count_nonzero(stays), dropped)
