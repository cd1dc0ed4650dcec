"""Local search for the best partition, by moves of items and of whole clusters, many at a time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Bools, Floats, Ints, Sparse, classes, find, summed, totals
from lifted_jax._methods.partitions.model import components
from lifted_jax._runtime.clock import Clock

_LEAST_GAIN = 1e-11  # of the largest score: a move that gains less may be rounding, and would never end


@dataclass(frozen=True, eq=False)
class Affinities:
    """What each pair of items gains by sharing a cluster. All of it is finite.

    Attributes:
        first, second: The listed pairs, sorted, with first < second.
        default: An unlisted pair gains this, which is not positive, times the product of its `weights`.
    """

    first: Ints
    second: Ints
    scores: Floats
    default: float
    weights: Floats

    @property
    def size(self) -> int:
        return len(self.weights)

    @cached_property
    def keys(self) -> Ints:
        return self.first * self.size + self.second

    @cached_property
    def excess(self) -> Floats:
        """How much more each listed pair gains than if it were not listed."""
        return self.scores - self.default * self.weights[self.first] * self.weights[self.second]

    @cached_property
    def matrix(self) -> Sparse:
        """The excess, in both directions."""
        half = summed(self.first, self.second, self.excess, (self.size, self.size))
        return half + half.T

    def at(self, keys: Ints) -> Floats:
        """The score of each of these pairs, listed or not."""
        place, (first, second) = find(self.keys, keys), np.divmod(keys, self.size)
        unlisted = self.default * self.weights[first] * self.weights[second]
        return np.where(place < 0, unlisted, self.scores[place])

    def keeping(self, pairs: Bools) -> "Affinities":
        return Affinities(
            self.first[pairs], self.second[pairs], self.scores[pairs], self.default, self.weights
        )

    def by_item(self, labels: Ints) -> Floats:
        """Terms that add up, over the items of any cluster, to its score."""
        together = labels[self.first] == labels[self.second]
        others = np.bincount(labels, self.weights)[labels] - self.weights
        listed = totals(self.first[together], self.excess[together], self.size)
        return listed + self.default * self.weights * others / 2

    def contracted(self, labels: Ints) -> "Affinities":
        """The affinities between clusters."""
        weights, one, other = np.bincount(labels, self.weights), labels[self.first], labels[self.second]
        apart = one != other
        ends = np.minimum(one, other)[apart], np.maximum(one, other)[apart]
        joined = summed(*ends, self.excess[apart], (len(weights), len(weights))).tocoo()
        first, second = joined.row.astype(np.int64), joined.col.astype(np.int64)
        scores = joined.data + self.default * weights[first] * weights[second]
        return Affinities(first, second, scores, self.default, weights)


def fused(graph: Affinities, old: Ints, new: Ints) -> Ints:
    """The better of two partitions on each set of items that both keep apart from the rest."""
    size = graph.size
    block = components(2 * size, np.column_stack([old, size + new]))[old]
    gains = np.bincount(block, graph.by_item(new) - graph.by_item(old))
    return classes(np.where(gains[block] >= 0, size + new, old))[1]


def descended(graph: Affinities, labels: Ints, clock: Clock) -> Ints:
    """A partition that no move of an item and no merger improves, as in the Louvain method, if time allows."""
    while True:
        labels = _moved(graph, labels, clock)
        clusters = int(labels.max()) + 1
        if clusters == graph.size or clock.remaining <= 0:
            return labels
        merged = descended(graph.contracted(labels), np.arange(clusters), clock)
        if merged.max() + 1 == clusters:
            return labels
        labels = merged[labels]


def _moved(graph: Affinities, labels: Ints, clock: Clock) -> Ints:
    """The partition once no item gains by going to another cluster, or to one of its own."""
    size, labels = graph.size, classes(labels)[1]
    least = _LEAST_GAIN * (np.abs(graph.scores).max(initial=0.0) - graph.default * graph.weights.sum())
    while clock.remaining > 0:
        masses = np.bincount(labels, graph.weights)
        pulls = (graph.matrix @ sparse.csr_array((np.ones(size), labels, np.arange(size + 1)))).tocoo()
        item, cluster, is_own = pulls.row, pulls.col, labels[pulls.row] == pulls.col
        staying = totals(item[is_own], pulls.data[is_own], size)
        staying += graph.default * graph.weights * (masses[labels] - graph.weights)
        joining = np.where(is_own, 0.0, pulls.data + graph.default * graph.weights[item] * masses[cluster])
        best, targets = np.zeros(size), size + np.arange(size)
        np.maximum.at(best, item, joining)
        chosen = (joining == best[item]) & (joining > 0)
        targets[item[chosen]] = cluster[chosen]
        movers = _compatible(graph, labels, targets, best - staying - least)
        if not len(movers):
            break
        labels[movers] = targets[movers]
        labels = classes(labels)[1]
    return labels


def _compatible(graph: Affinities, sources: Ints, targets: Ints, gains: Floats) -> Ints:
    """Items whose moves, made from the greatest gain down, each still gain after those before."""
    movers = np.flatnonzero(gains > 0)
    movers = movers[np.argsort(-gains[movers], kind="stable")]
    earlier = sparse.tril(graph.matrix[movers][:, movers], -1, "coo")
    one, other = movers[earlier.row], movers[earlier.col]
    signs = (targets[one] == targets[other]).astype(float) + (sources[one] == sources[other])
    signs -= (targets[one] == sources[other]).astype(float) + (sources[one] == targets[other])
    changes = sparse.csr_array((signs * earlier.data, (earlier.row, earlier.col)), earlier.shape)

    # Unlisted pairs act through the weight that earlier moves have brought to a cluster.
    touched = np.column_stack([sources[movers], targets[movers]]).ravel()
    order = np.argsort(touched, kind="stable")
    opening = np.searchsorted(touched[order], touched[order])
    kept, brought = np.ones(len(movers)), np.zeros(len(touched))
    while True:
        flows = np.outer(kept * graph.weights[movers], [-1, 1]).ravel()[order]
        before = np.cumsum(flows) - flows
        brought[order] = before - before[opening]
        unlisted = graph.default * graph.weights[movers] * (brought[1::2] - brought[::2])
        losing = (gains[movers] + changes @ kept + unlisted <= 0) & (kept > 0)
        if not losing.any():
            return movers[kept > 0]
        kept[losing] = 0
