"""Gibbs sampling of partitions by moves of items, many at once.

Each round picks some *movers* at random. Each cluster of the other items is lent to one of them, by a lot that does
not depend on where the movers are. A cluster that holds any other mover is closed, with all who are in it. The rest
then choose independently between being alone and the open clusters that they were lent, so the round is a Gibbs step.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from lifted_jax._arrays import Bools, Floats, Ints, classes, runs, starts, totals
from lifted_jax._methods.partitions.model import PartitionModel

_ROUND_WORK = 2**14  # items and pairs in a round of all the chains, which then hides the overhead of NumPy
_CHAINS = 2, 512


class Counts(NamedTuple):
    """By chain, how often each item has moved, and the totals of its chances then: for each pair, and to be alone."""

    moves: Floats
    together: Floats
    alone: Floats


class _Options(NamedTuple):
    """The clusters that movers might join, and what each would gain."""

    mover: Ints
    cluster: Ints
    gain: Floats


@dataclass(frozen=True, eq=False)
class Sampler:
    """The chains of a model lie end to end. A cluster's label is any of its chain's places.

    Attributes:
        first, partner, pair: Each item's run of listed pairs: their other items, and their places in the model.
        rates: The chance that each item is a mover.
    """

    model: PartitionModel
    chains: int
    first: Ints
    partner: Ints
    pair: Ints
    rates: Floats

    @staticmethod
    def of(model: PartitionModel, start: Ints, most_chains: int = _CHAINS[1]) -> "Sampler":
        """A sampler whose rates give a cluster like those of `start` about one mover in a round."""
        ends = model.pairs.ravel()
        order = np.argsort(ends, kind="stable")
        rivals = np.bincount(start)[start] + totals(ends, expit(model.scores).repeat(2), model.size)
        first = starts(np.bincount(ends, minlength=model.size))
        one = Sampler(model, 1, first, ends[order ^ 1], order // 2, 1 / (1 + rivals))
        return replace(one, chains=int(np.clip(min(_ROUND_WORK / one.work, most_chains), *_CHAINS)))

    @property
    def work(self) -> float:
        """The items and pairs that a round passes over."""
        return self.chains * (self.model.size + float(self.rates @ np.diff(self.first)))

    @property
    def sweep(self) -> int:
        """The rounds in which a typical item moves once."""
        return math.ceil((1 / self.rates).mean())

    def started(self, labels: Ints) -> Ints:
        return labels + self.model.size * np.arange(self.chains)[:, None]

    def no_counts(self) -> Counts:
        size, pairs = self.model.size, len(self.model.pairs)
        return Counts(*(np.zeros((self.chains, own)) for own in (size, pairs, size)))

    def move(self, by_chain: Ints, counts: Counts, rng: np.random.Generator) -> None:
        """Runs one round on the labels, and adds it to the counts. Both are changed in place."""
        model, labels, places = self.model, by_chain.reshape(-1), by_chain.size
        stays = (rng.random(by_chain.shape) >= self.rates).ravel()
        movers = np.flatnonzero(~stays)
        chain, item = np.divmod(movers, model.size)
        own, rows = labels[movers], np.arange(len(movers))
        sizes = np.bincount(labels, np.tile(model.weights, self.chains) * stays, places)

        row, edge = runs(self.first[item], self.first[item + 1] - self.first[item])
        partner = self.partner[edge] + chain[row] * model.size
        is_fixed, theirs = stays[partner], labels[partner]
        first, option = classes((row * places + theirs)[is_fixed])
        near = _Options(
            row[is_fixed][first],
            theirs[is_fixed][first],
            totals(option, model.scores[self.pair[edge[is_fixed]]], len(first)),
        )
        covered = totals(option, model.weights[self.partner[edge[is_fixed]]], len(first))
        far = self._far(near, own, sizes, rng)
        mover, cluster, gain = map(np.concatenate, zip(near, far, strict=True))
        unlisted = (sizes[cluster] - np.append(covered, np.zeros(len(far.gain)))) * model.weights[item[mover]]
        gain += np.where(unlisted > 0, model.default, 0.0) * unlisted
        if model.alone.any():
            lone = np.bincount(labels, np.tile(model.alone, self.chains) * stays, places)
            gain -= (lone * (np.bincount(labels, stays, places) == 1))[cluster]

        lent = _largest(cluster, np.minimum(gain, 0) + rng.gumbel(size=len(gain)), places)
        owner, is_closed = np.full(places, -1), np.zeros(places, bool)
        owner[cluster[lent]] = mover[lent]
        is_stranger = np.where(sizes[own] > 0, owner[own] != rows, np.bincount(own)[own] > 1)
        is_closed[own[is_stranger]] = True
        is_free = ~is_closed[own]
        usable = np.flatnonzero(lent & ~is_closed[cluster] & is_free[mover])

        chooser, scores = np.append(rows, mover[usable]), np.append(model.alone[item], gain[usable])
        top = np.full(len(rows), -np.inf)
        np.maximum.at(top, chooser, scores)
        chances = np.exp(scores - top[chooser])
        chances /= totals(chooser, chances, len(rows))[chooser]
        joins, together = np.zeros(len(gain)), ((theirs == own[row]) & ~is_free[row]).astype(np.float64)
        joins[usable] = chances[len(rows) :]
        together[is_fixed] += joins[option]
        np.add.at(counts.together.reshape(-1), chain[row] * len(model.pairs) + self.pair[edge], together)
        counts.moves[chain, item] += 1
        counts.alone[chain, item] += chances[: len(rows)] * is_free

        picked = _largest(chooser, scores + rng.gumbel(size=len(scores)), len(rows))
        leaving, taken = picked[: len(rows)] & is_free & (sizes[own] > 0), usable[picked[len(rows) :]]
        empty, home = np.flatnonzero(np.bincount(labels, minlength=places) == 0), chain[leaving]
        rank = np.arange(len(home)) - np.searchsorted(home, home)
        labels[movers[leaving]] = empty[np.searchsorted(empty, home * model.size) + rank]
        labels[movers[mover[taken]]] = cluster[taken]

    def _far(self, near: _Options, own: Ints, sizes: Floats, rng: np.random.Generator) -> _Options:
        """For each mover, one label that stands for all the clusters with which it has no listed pair.

        It is the mover's own if that is such a cluster, and else random, as in Neal's auxiliary variables.
        """
        size = self.model.size

        def is_far(labels: Ints) -> Bools:
            return (sizes[labels] > 0) & (
                totals(near.mover, near.cluster == labels[near.mover], len(own)) == 0
            )

        labels = np.where(is_far(own), own, own - own % size + rng.integers(size, size=len(own)))
        movers = np.flatnonzero(is_far(labels))
        return _Options(movers, labels[movers], np.full(len(movers), math.log(size)))


def _largest(groups: Ints, values: Floats, count: int) -> Bools:
    """Which values are the largest of their groups, and not log 0. Of equals, it is the last."""
    top, last = np.full(count, -np.inf), np.full(count, -1)
    np.maximum.at(top, groups, values)
    places = np.flatnonzero((values == top[groups]) & (values > -np.inf))
    last[groups[places]] = places
    return last[groups] == np.arange(len(values))
