"""Gibbs sampling of partitions by moves of items, many at once.

Each round picks some *movers* at random. Each cluster of the other items is lent to one of them, by a lot that does
not depend on where the movers are. A cluster that holds any other mover is closed, with all who are in it. The rest
then choose independently between being alone and the open clusters that they were lent, so the round is a Gibbs step.
In some rounds a mover is a tight group of items, which could not cross to another cluster one at a time.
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
_GROUP_SHARE = 0.35  # of the rounds, which move groups. Only the others add to the estimates.


class Counts(NamedTuple):
    """Counts are the running sums from which each chain estimates the marginals.

    They hold how often each item has moved, and the totals of its chances then: for each pair, and to be alone.
    """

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
        levels: Groups that may move as one, from the single items to the partition that the chains start from.
    """

    model: PartitionModel
    chains: int
    first: Ints
    partner: Ints
    pair: Ints
    rates: Floats
    levels: list[Ints]

    @staticmethod
    def of(model: PartitionModel, levels: list[Ints], most_chains: int = _CHAINS[1]) -> "Sampler":
        """A sampler whose rates give a cluster like those of the last level about one mover in a round."""
        ends, start = model.pairs.ravel(), levels[-1]
        order = np.argsort(ends, kind="stable")
        rivals = np.bincount(start)[start] + totals(ends, expit(model.scores).repeat(2), model.size)
        first = starts(np.bincount(ends, minlength=model.size))
        one = Sampler(model, 1, first, ends[order ^ 1], order // 2, 1 / (1 + rivals), levels)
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
        """Runs one round on the labels and, if it moves single items, adds it to the counts. Both change in place."""
        model, labels, places = self.model, by_chain.reshape(-1), by_chain.size
        level = int(rng.integers(len(self.levels))) * (rng.random() < _GROUP_SHARE)
        movers, members, unit = self._movers(by_chain, self.levels[level], rng)
        stays = np.ones(places, bool)
        stays[members] = False
        (chain, item), moved = np.divmod(movers, model.size), members % model.size
        own, rows = labels[movers], np.arange(len(movers))
        weights = totals(unit, model.weights[moved], len(rows))
        alone = model.alone[item] * (np.bincount(unit, minlength=len(rows)) == 1)
        sizes = np.bincount(labels, np.tile(model.weights, self.chains) * stays, places)

        member, edge = runs(self.first[moved], self.first[moved + 1] - self.first[moved])
        row = unit[member]
        partner = self.partner[edge] + chain[row] * model.size
        is_fixed, theirs = stays[partner], labels[partner]
        first, option = classes((row * places + theirs)[is_fixed])
        near = _Options(
            row[is_fixed][first],
            theirs[is_fixed][first],
            totals(option, model.scores[self.pair[edge[is_fixed]]], len(first)),
        )
        covered = totals(
            option, (model.weights[self.partner[edge]] * model.weights[moved[member]])[is_fixed], len(first)
        )
        far = self._far(near, own, sizes, rng)
        mover, cluster, gain = map(np.concatenate, zip(near, far, strict=True))
        unlisted = sizes[cluster] * weights[mover] - np.append(covered, np.zeros(len(far.gain)))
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

        chooser, scores = np.append(rows, mover[usable]), np.append(alone, gain[usable])
        top = np.full(len(rows), -np.inf)
        np.maximum.at(top, chooser, scores)
        chances = np.exp(scores - top[chooser])
        chances /= totals(chooser, chances, len(rows))[chooser]
        if not level:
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
        own[leaving] = empty[np.searchsorted(empty, home * model.size) + rank]
        own[mover[taken]] = cluster[taken]
        labels[members] = own[unit]

    def _movers(self, by_chain: Ints, groups: Ints, rng: np.random.Generator) -> tuple[Ints, Ints, Ints]:
        """Picks some groups that are each within a cluster: their first places, all their places, and whose each is."""
        leaders, count = classes(groups)[0], int(groups.max()) + 1
        is_picked = rng.random((self.chains, count)) < np.minimum(np.bincount(groups, self.rates), 0.5)
        chain, item = np.nonzero(by_chain != by_chain[:, leaders[groups]])
        is_picked[chain, groups[item]] = False
        chain, group = np.nonzero(is_picked)
        is_member, number = is_picked[:, groups], np.cumsum(is_picked).reshape(is_picked.shape) - 1
        return (
            chain * self.model.size + leaders[group],
            np.flatnonzero(is_member),
            number[:, groups][is_member],
        )

    def _far(self, near: _Options, own: Ints, sizes: Floats, rng: np.random.Generator) -> _Options:
        """Gives each moving item one label that stands for all the clusters with which it has no listed pair.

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
