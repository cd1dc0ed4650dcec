"""Blocks of items that are few enough for all their partitions to be summed."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Bools, Floats, Ints, classes, groups, scramble, starts, totals
from lifted_jax._methods.partitions.model import PartitionModel, components
from lifted_jax._methods.partitions.subsets import MOST_ITEMS, terms
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning

_BATCH_ENTRIES = 2**17  # in one table of a batch of blocks
_MOST_PATHS = 3e7  # of two pairs, that are followed to find the triangles
_MOST_ROUNDS = 40  # of merging. Each about halves the groups that can still be merged.


def batches(labels: Ints) -> Iterator[Ints]:
    """Blocks of one size at a time, with a row of sorted items for each."""
    sizes, order = np.bincount(labels), np.argsort(labels, kind="stable")
    first = starts(sizes)
    for own in groups(sizes):
        if size := int(sizes[own[0]]):
            members = order[first[own, None] + np.arange(size)]
            yield from np.array_split(members, min((len(own) << size) // _BATCH_ENTRIES + 1, len(own)))


def matching(size: int, pairs: Ints, merits: Floats, passes: int) -> Ints:
    """Some pairs that share no item. Each pass takes those that are the best left to both their items."""
    order = np.lexsort((scramble(np.arange(len(pairs))), -merits))
    is_taken, chosen = np.zeros(size, bool), [order[:0]]
    for _ in range(passes):
        ends, rank, best = pairs[order], np.arange(len(order)), np.full(size, len(order))
        np.minimum.at(best, ends.ravel(), rank.repeat(2))
        chosen.append(order[(best[ends[:, 0]] == rank) & (best[ends[:, 1]] == rank)])
        is_taken[pairs[chosen[-1]]] = True
        order = order[~(is_taken[ends[:, 0]] | is_taken[ends[:, 1]])]
    return np.concatenate(chosen)


def _agglomerated(labels: Ints, pairs: Ints, ties: Floats, limit: int, clock: Clock) -> Ints:
    """Merges blocks two by two, by the average of the ties between them, as far as a limit on their sizes allows."""
    count = int(labels.max()) + 1
    pairs = labels[pairs]
    for _ in range(_MOST_ROUNDS):
        clock.check()
        sizes, low, high = np.bincount(labels, minlength=count), np.minimum(*pairs.T), np.maximum(*pairs.T)
        fits = np.flatnonzero((low != high) & (sizes[low] + sizes[high] <= limit))
        if not len(fits):
            break
        first, same = classes(low[fits] * count + high[fits])
        pairs, ties = np.column_stack([low, high])[fits[first]], totals(same, ties[fits], len(first))
        chosen, target = pairs[matching(count, pairs, ties / sizes[pairs].prod(1), 2)], np.arange(count)
        target[chosen[:, 1]] = chosen[:, 0]
        labels, pairs = target[labels], target[pairs]
    return classes(labels)[1]


def _in_triangles(size: int, pairs: Ints) -> Bools:
    """Which pairs lie in a triangle. Where they are dense, all are taken to."""
    if not len(pairs) or (np.bincount(pairs.ravel()).astype(float) ** 2).sum() > _MOST_PATHS:
        return np.ones(len(pairs), bool)
    links = sparse.csr_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(size, size))
    links = links + links.T
    paths = links @ links
    paths.sort_indices()
    return paths[pairs[:, 0], pairs[:, 1]]


def _limit(items: int, budget: float) -> int:
    """The largest size for which this many items, in blocks of that size, are within a budget of terms."""
    sizes = np.arange(1, MOST_ITEMS + 1)
    return max(int((np.ceil(items / sizes) * 3.0**sizes / 2 <= budget).sum()), 1)


def blocks_within(model: PartitionModel, budget: float, clock: Clock) -> Ints:
    """A block for each item, such that strong pairs lie inside and all the blocks take about a budget of terms.

    A pair in no triangle loses little by being cut, since it can only join two items that are otherwise alone. So
    the blocks are first the components of the other pairs, with those that are too large cut up.
    """
    is_near = model.scores > tuning.FAINT_PAIR
    pairs, ties = model.pairs[is_near], np.logaddexp(0, model.scores[is_near])
    is_firm = _in_triangles(model.size, pairs)
    labels = components(model.size, pairs[is_firm])
    sizes = np.bincount(labels)
    whole = sum(terms(sizes[sizes <= size]) <= budget / 2 for size in range(1, MOST_ITEMS + 1))
    if (is_cut := sizes[labels] > whole).any():
        labels = classes(np.where(is_cut, len(sizes) + np.arange(model.size), labels))[1]
        limit = _limit(int(is_cut.sum()), budget / 2)
        labels = _agglomerated(labels, pairs[is_firm], ties[is_firm], limit, clock)
    limit = _limit(model.size, budget / 2)
    labels = _agglomerated(labels, pairs, ties, limit, clock)
    if model.default > tuning.FAINT_PAIR:  # every two blocks are tied, so neighbours in any order will do
        first = classes(labels)[0]
        reach = np.concatenate([np.column_stack([first[:-gap], first[gap:]]) for gap in range(1, limit + 1)])
        labels = _agglomerated(labels, reach, np.ones(len(reach)), limit, clock)
    return labels


def greedy_merges(model: PartitionModel, clock: Clock) -> list[Ints]:
    """Ever coarser partitions, by merging clusters two by two while that gains. The last is a good one."""
    levels, whole = [np.arange(model.size)], model.score(np.zeros(model.size, np.int64))
    for number in range(_MOST_ROUNDS):
        clock.check()
        pairs, gains = model.pairs[model.scores > 0], model.scores[model.scores > 0]
        if not len(pairs):
            break
        # Clusters wait for their best partners at first, and later make do, so that the rounds suffice.
        chosen = pairs[matching(model.size, pairs, gains / model.weights[pairs].prod(1), 1 + number // 8)]
        merged = components(model.size, chosen)
        levels, model = [*levels, merged[levels[-1]]], model.contracted(merged)
    return levels + [0 * levels[0]] * (model.score(np.arange(model.size)) < whole)
