"""The good partitions near one, by best-first search over moves of single items."""

import heapq
import itertools

import numpy as np

from lifted_jax._arrays import Floats, Ints, classes, totals
from lifted_jax._methods.partitions.model import PartitionModel
from lifted_jax._runtime.clock import Clock


def nearby_partitions(
    model: PartitionModel, start: Ints, count: int, clock: Clock
) -> list[tuple[float, Ints]]:
    """Up to `count` distinct partitions that keep the hard rules, with their scores, from the best down."""
    arrival, found = itertools.count(), dict[bytes, tuple[float, Ints]]()
    waiting = [(0.0, next(arrival), start, 0, int(start[0]))]
    while waiting and len(found) < count:
        if found:
            clock.check()
        _, _, labels, item, cluster = heapq.heappop(waiting)
        labels = labels.copy()
        labels[item] = cluster
        first, label = classes(labels)
        labels = first[label]  # Each cluster is named by an item, so that equal partitions have equal labels.
        if labels.tobytes() in found or (score := model.score(labels)) == -np.inf:
            continue
        found[labels.tobytes()] = score, labels
        items, clusters, gains = _moves(model, labels)
        # Two moves can give one partition, and others lead back to those that are found.
        for move in np.argsort(-gains, kind="stable")[: 2 * count]:
            own = -score - float(gains[move]), next(arrival), labels, int(items[move]), int(clusters[move])
            heapq.heappush(waiting, own)
        if len(waiting) > 16 * count:
            waiting = heapq.nsmallest(8 * count, waiting)
    return sorted(found.values(), key=lambda each: -each[0])


def _moves(model: PartitionModel, labels: Ints) -> tuple[Ints, Ints, Floats]:
    """Items, their new clusters and the gains, for the moves that break no hard rule.

    An item may go where it has a listed pair, to either of the two lightest clusters, or to a new one.
    """
    size, every = model.size, np.arange(model.size)
    masses, members = np.bincount(labels, model.weights, size + 1), np.bincount(labels, minlength=size + 1)
    lightest = np.argsort(np.where(members > 0, masses, np.inf), kind="stable")[: min(2, (members > 0).sum())]
    near, far = model.pairs.ravel(), model.pairs[:, ::-1].ravel()
    offered = np.concatenate([labels, *(np.full(size, each) for each in (size, *lightest))])
    items, clusters = np.append(near, np.resize(every, len(offered))), np.append(labels[far], offered)
    first, move = classes(items * (size + 1) + clusters)
    items, clusters, listed = items[first], clusters[first], move[: len(near)]

    is_own = clusters == labels[items]
    unlisted = (
        masses[clusters] - is_own * model.weights[items] - totals(listed, model.weights[far], len(first))
    )
    pulls = totals(listed, model.scores.repeat(2), len(first))
    pulls = pulls + np.where(unlisted > 0, model.default, 0.0) * unlisted * model.weights[items]
    # The item may be alone there, or take that gain from the only other one.
    others, lonely = members[clusters] - is_own, totals(labels, model.alone, size + 1)
    pulls += (others == 0) * model.alone[items] - (others == 1) * (
        lonely[clusters] - is_own * model.alone[items]
    )
    gains = pulls - pulls[move[len(near) : len(near) + size]][items]
    is_move = ~is_own & (gains > -np.inf) & ((clusters < size) | (members[labels[items]] > 1))
    return items[is_move], clusters[is_move], gains[is_move]
