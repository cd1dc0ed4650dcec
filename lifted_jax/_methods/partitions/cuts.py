"""Bounds on ln Z, and marginals, from blocks that are summed exactly and the pairs that are cut between them.

Most cut pairs are *strays*. The other pairs between a stray's two blocks are faint, so it can only join two items that
are each alone in their blocks. The blocks are then factors on who is alone, and the strays are dimers between them.
docs/guarantees.md has the arguments for the two bounds.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from lifted_jax._arrays import Bools, Floats, Ints, classes, starts, totals
from lifted_jax._methods.partitions.blocks import batches, matching
from lifted_jax._methods.partitions.chances import PairChances
from lifted_jax._methods.partitions.model import PartitionModel
from lifted_jax._methods.partitions.subsets import Subsets, subset_sums
from lifted_jax._numerics import INPUT_ROUNDINGS, ROUNDING
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning

_STRONGEST_STRAY = 20.0  # Messages along a stronger one would cancel.
_STRAY_SLACK = 0.05  # of the strays' ties, that the faint pairs beside them may add to the upper bound
_TANGLED = 1e-3  # the odds of an item's other cut pairs, from which its block's marginals are in doubt
_ITERATIONS = 12  # of each fixed point. They settle quickly, since few items are alone.
_SUMMING = 64  # roundings in NumPy's pairwise sums


class Sum(NamedTuple):
    value: float
    allowance: float


class Messages(NamedTuple):
    """Belief propagation's Bethe value, and the odds of each stray to each of its ends, given that this is alone."""

    value: float
    odds: Floats


@dataclass(frozen=True, eq=False)
class Cut:
    """A model with a block for each item.

    Attributes:
        batches: The members of like blocks, and their partitions that leave no item alone.
    """

    model: PartitionModel
    labels: Ints
    batches: list[tuple[Ints, Subsets]]

    @staticmethod
    def of(model: PartitionModel, labels: Ints, clock: Clock) -> "Cut":
        def tables(members: Ints) -> Subsets:
            return Subsets.of(model.dense(members), np.full(members.shape, -np.inf), False, clock)

        return Cut(model, labels, [(members, tables(members)) for members in batches(labels)])

    @cached_property
    def crossing(self) -> tuple[Ints, Floats]:
        """The listed pairs between blocks, each with the item of the later block last, and their scores."""
        model, (first, second) = self.model, self.labels[self.model.pairs].T
        pairs = np.where((first < second)[:, None], model.pairs, model.pairs[:, ::-1])
        return pairs[first != second], model.scores[first != second]

    @cached_property
    def _strays(self) -> tuple[Bools, float]:
        """Which of the crossing pairs are strays, and the most that the faint pairs beside them add to ln Z."""
        (pairs, scores), model, sizes = self.crossing, self.model, np.bincount(self.labels)
        blocks, is_near = self.labels[pairs], scores > tuning.FAINT_PAIR
        first, link = classes(blocks[:, 0] * len(sizes) + blocks[:, 1])
        ties, count = np.logaddexp(0, scores), len(first)
        is_plain = totals(link, scores > _STRONGEST_STRAY, count) == 0
        for end in pairs[is_near].T:
            same = classes(link[is_near] * model.size + end)[1]
            is_plain[link[is_near][np.bincount(same)[same] > 1]] = False
        unlisted = sizes[blocks[first]].prod(1) - np.bincount(link, minlength=count)
        is_plain &= (unlisted == 0) | (model.default <= tuning.FAINT_PAIR)
        near = totals(link, ties * is_near, count)
        faint = totals(link, ties * ~is_near, count) + unlisted * math.exp(min(model.default, 0.0))
        with np.errstate(divide="ignore", over="ignore"):
            slack = np.logaddexp(0, near + np.log(np.expm1(faint)))
        is_plain &= slack < _STRAY_SLACK * near
        return is_near & is_plain[link], float(slack[is_plain].sum())

    @cached_property
    def strays(self) -> tuple[Ints, Floats]:
        return self.crossing[0][self._strays[0]], self.crossing[1][self._strays[0]]

    @cached_property
    def _others(self) -> tuple[Ints, Floats, Floats]:
        """The other crossing pairs, their scores, and how many items of earlier blocks each item has no pair with."""
        (pairs, scores), is_other = self.crossing, ~self._strays[0]
        earlier = starts(np.bincount(self.labels))[self.labels]
        unlisted = earlier - totals(pairs[:, 1], np.ones(len(pairs)), len(earlier))
        return pairs[is_other], scores[is_other], unlisted

    @cached_property
    def loose(self) -> float:
        """The most that the crossing pairs which are no strays add to ln Z.

        An item's cluster among those of earlier blocks is known from any one partner. So the pairs that do not gain
        are a choice of at most one for each item, and each of the rest is free, or else is such a choice too.
        """
        (pairs, scores, unlisted), model = self._others, self.model

        def by_item(values: Floats) -> Floats:
            return totals(pairs[:, 1], values, model.size)

        gains, odds = scores > 0, np.exp(np.minimum(scores, 0))
        choices = by_item(odds * ~gains) + unlisted * math.exp(min(model.default, 0.0))
        free = by_item(np.log1p(np.exp(-np.abs(scores))) * gains) + np.log1p(choices)
        total = scores.clip(0).sum() + np.minimum(free, np.log1p(choices + by_item(odds * gains))).sum()
        if model.default > 0:
            between = len(model.items) ** 2 - (np.bincount(self.labels, model.weights) ** 2).sum()
            total += model.default * (between / 2 - model.weights[self.crossing[0]].prod(1).sum())
        return float(total)

    @cached_property
    def is_tangled(self) -> Bools:
        """The items of the blocks to which crossing pairs other than strays matter."""
        (pairs, scores, unlisted), model = self._others, self.model
        odds = totals(pairs.ravel(), np.exp(np.minimum(scores, 0)).repeat(2), model.size)
        odds += unlisted.any() * model.size * math.exp(min(model.default, 0.0))
        return (totals(self.labels, odds > _TANGLED, model.size) > 0)[self.labels]

    def summed(self, fields: Floats, clock: Clock) -> tuple[Sum, Floats]:
        """The total over the blocks if each item gains a field by being alone, and the chance that each is."""
        model, values, chances = self.model, [self.model.constant], np.zeros(self.model.size)
        rounding = model.allowance + 2 * ROUNDING * abs(model.constant)
        for members, tables in self.batches:
            clock.check()
            own = (model.alone + fields)[members.T]
            table = tables.values[::-1] + subset_sums(own)
            top = table.max(0)
            mass = np.exp(table - top, out=table).sum(0)
            values.append(float((top + np.log(mass)).sum()))
            rounding += tables.allowance(values[-1], float(np.abs(own).sum()))
            for item in reversed(range(len(own))):
                chances[members[:, item]] = table[2**item :].sum(0) / mass
                table = table[: 2**item] + table[2**item :]
        return Sum(math.fsum(values), rounding), chances.clip(0, 1)

    def _fields(self, pairs: Ints, values: Floats) -> Floats:
        return totals(pairs.ravel(), values.ravel(), self.model.size)

    def upper(self, clock: Clock) -> Sum:
        """Each stray's tie is split between its ends, so as to make them equally likely to be alone."""
        pairs, scores = self.strays
        ties = np.logaddexp(0, scores)
        share, best = ties / 2, Sum(math.inf, 0.0)
        for _ in range(_ITERATIONS if len(pairs) else 1):
            total, chances = self.summed(self._fields(pairs, np.column_stack([share, ties - share])), clock)
            best, odds = min(best, total), logit(chances.clip(1e-12, 1 - 1e-12))[pairs]
            share = np.clip(share + 0.3 * (odds[:, 1] - odds[:, 0]), 0, ties)
        rest = self.loose + self._strays[1]
        roundings = self.model.size + _SUMMING + INPUT_ROUNDINGS
        return Sum(best.value + rest, best.allowance + roundings * ROUNDING * (rest + ties.sum()))

    def lower(self, clock: Clock) -> Sum:
        """Mean field over the blocks, in which the pairs of one matching may join items that are alone."""
        pairs, scores = self.crossing
        ties = np.logaddexp(0, scores - self.model.alone[pairs].sum(1))
        fields = np.zeros(self.model.size)
        best, chances = self.summed(fields, clock)
        merits = np.log1p(np.expm1(ties.clip(None, _STRONGEST_STRAY)) * chances[pairs].prod(1))
        worthy = np.flatnonzero(merits > 1e-9)
        chosen = worthy[matching(len(fields), pairs[worthy], merits[worthy], 8)]
        pairs, ties = pairs[chosen], ties[chosen]
        for _ in range(_ITERATIONS // 2 * bool(len(chosen))):
            fields = self._fields(pairs, ties[:, None] * chances[pairs[:, ::-1]])
            total, chances = self.summed(fields, clock)
            value = total.value - (fields * chances).sum() + (ties * chances[pairs].prod(1)).sum()
            # No chance has moved by more than twice the allowance of its own block.
            rounding = total.allowance * (1 + 8 * np.bincount(self.labels).max() * ties.max())
            best = max(best, Sum(float(value), float(rounding)), key=lambda each: each.value - each.allowance)
        return best

    def messages(self, clock: Clock) -> Messages:
        """Belief propagation between the blocks along the strays."""
        pairs, scores = self.strays
        weights = np.exp(scores - self.model.alone[pairs].sum(1))[:, None]
        odds, value = np.zeros(pairs.shape), 0.0
        for _ in range(2 * _ITERATIONS):
            choices = 1 + self._fields(pairs, odds)
            total, chances = self.summed(np.log(choices), clock)
            # The chance that an end is alone and takes no other stray, were this one gone.
            is_free = chances[pairs] / (choices[pairs] - chances[pairs] * odds).clip(1)
            odds, before = weights * is_free[:, ::-1], odds
            value = total.value - float(np.log1p(odds[:, 0] * is_free[:, 0]).sum())
            if np.allclose(odds, before, 1e-4, 1e-5):
                break
        return Messages(value, odds)

    def chances(self, odds: Floats, clock: Clock) -> PairChances:
        """The marginals that some messages give."""
        model, pairs = self.model, self.strays[0]
        choices = 1 + self._fields(pairs, odds)
        alone, blocks = model.alone + np.log(choices), []
        for members, _ in self.batches:
            blocks.append((members, Subsets.of(model.dense(members), alone[members], False, clock).chances))
        inside = PairChances.of_blocks(model.size, blocks)
        single = inside.alone / choices
        return PairChances(
            np.concatenate([inside.pairs, np.sort(pairs, 1)]),
            np.append(inside.together, (single[pairs] * odds).mean(1)),
            single,
        )
