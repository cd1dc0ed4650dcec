"""Sums and maxima over all the partitions of a few items, in 3ᵏ/2 steps, for a batch of blocks at once.

The value of a set is that of the part which holds its last item, joined with the value of the rest. A table has a row
for each subset, by its bits, and a column for each block.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from lifted_jax._arrays import Floats, Ints, groups
from lifted_jax._numerics import LOG_ZERO, ROUNDING, allowance
from lifted_jax._runtime.clock import Clock

MOST_ITEMS = 20  # in a block. That takes 2e9 steps, and tables of a million entries.
_CHUNK = 2**19  # terms that are held at once, so that they stay in the cache
_SUMMING = 64  # roundings in NumPy's pairwise sums


def terms(sizes: Ints) -> float:
    """The steps that blocks of these sizes take."""
    return float((3.0 ** np.minimum(sizes, 500)).sum() / 2)


def subset_sums(values: Floats) -> Floats:
    """The total of each subset's items, from a row for each item."""
    table = np.zeros((2 ** len(values), *values.shape[1:]))
    for item, value in enumerate(values):
        np.add(table[: 2**item], value, out=table[2**item : 2 << item])
    return table


def superset_sums(table: Floats) -> Floats:
    """The total over the sets that hold each subset."""
    table = table.copy()
    for item in range(len(table).bit_length() - 1):
        halves = table.reshape(-1, 2, 2**item * table.shape[1])
        halves[:, 0] += halves[:, 1]
    return table


def log_total(table: Floats) -> Floats:
    """The log-sum of each column, which may be log 0. The table is overwritten."""
    top = np.maximum(table.max(0), LOG_ZERO)
    table -= top
    with np.errstate(divide="ignore"):
        return top + np.log(np.exp(table, out=table).sum(0))


@cache
def splits(items: int) -> list[tuple[Ints, Ints]]:
    """The sets of each size, with a column of each one's subsets."""
    sets = np.arange(2**items)
    bits = sets[:, None] >> np.arange(items) & 1
    found = []
    for own in groups(bits.sum(1)):
        members = np.nonzero(bits[own])[1].reshape(len(own), -1)
        found.append((own, subset_sums(2.0**members.T).astype(np.int64)))
    return found


def _convolved(left: Floats, right: Floats, maximising: bool, clock: Clock) -> Floats:
    """The subset convolution gives each set the log-sum or maximum of `left` on a subset plus `right` on the rest."""
    items, half = len(left).bit_length() - 1, len(left) // 2
    if 3**items * left.shape[1] > _CHUNK and items:
        clock.check()
        halves = (left[:half], right[:half]), (left[half:], right[:half]), (left[:half], right[half:])
        without, first, second = (_convolved(*pair, maximising, clock) for pair in halves)
        return np.concatenate([without, (np.maximum if maximising else np.logaddexp)(first, second)])
    found = np.empty_like(left)
    for sets, subsets in splits(items):
        joined = left.take(subsets, 0)
        joined += right.take(subsets[::-1], 0)
        found[sets] = joined.max(0) if maximising else log_total(joined)
    return found


@dataclass(frozen=True, eq=False)
class Subsets:
    """The score of each subset as one part, and the value of all its partitions.

    Attributes:
        gains: The sum of the positive scores.
    """

    parts: Floats
    values: Floats
    gains: float

    @staticmethod
    def of(scores: Floats, alone: Floats, maximising: bool, clock: Clock) -> "Subsets":
        """Fills the tables, from scores by block and pair, and each item's score as a part of its own."""
        clock.check()
        count, size = alone.shape
        parts, values = np.zeros((2, 2**size, count))
        for item in range(size):
            parts[2**item : 2 << item] = parts[: 2**item] + subset_sums(scores[:, item, :item].T)
        parts[2 ** np.arange(size)] = alone.T
        for item in range(size):
            own = slice(2**item, 2 << item)
            values[own] = _convolved(parts[own], values[: 2**item], maximising, clock)
        return Subsets(parts, values, float(scores.clip(0).sum() / 2 + alone.clip(0).sum()))

    @property
    def size(self) -> int:
        return len(self.parts).bit_length() - 1

    def allowance(self, value: float, gains: float = 0.0) -> float:
        """The most that rounding has moved this total over the blocks, whose parts have had some more `gains`."""
        size, count = self.size, self.parts.shape[1]
        log_worlds = count * size * math.log(size + 1)
        summing = 2 * count * size * 2**size * ROUNDING  # NumPy adds up rows one by one
        return allowance(size * (size + 8) + _SUMMING, self.gains + gains, value, log_worlds) + summing

    def total(self) -> tuple[float, float]:
        """The sum of the blocks' values, and its allowance."""
        value = float(self.values[-1].sum())
        return value, self.allowance(value)

    @property
    def chances(self) -> tuple[Floats, Floats]:
        """These are each block's marginals: that a pair shares a part, and that an item is alone."""
        of_parts, bits = np.exp(self.parts + self.values[::-1] - self.values[-1]), 2 ** np.arange(self.size)
        together = superset_sums(of_parts)[bits[:, None] | bits]
        return together.transpose(2, 0, 1).clip(0, 1), of_parts[bits].T.clip(0, 1)

    def decoded(self, blocks: Ints, pick: Callable[[int, Ints, Floats], Ints]) -> Ints:
        """A partition of each of these blocks, as the last item of each item's part.

        From the last item down, `pick(item, rows, scores)` chooses the part of those that have none yet.
        """
        left = np.full(len(blocks), len(self.parts) - 1)
        labels = np.zeros((len(blocks), self.size), np.int64)
        for item in reversed(range(self.size)):
            waiting = np.flatnonzero(left >> item)
            for rows in np.array_split(waiting, (len(waiting) << item) // _CHUNK + 1):
                options, own, block = np.arange(2**item, 2 << item), left[rows, None], blocks[rows, None]
                scores = self.parts[options, block] + self.values[own & ~options, block]
                part = options[pick(item, rows, np.where(options & ~own, -np.inf, scores))]
                labels[rows] += item * (part[:, None] >> np.arange(self.size) & 1)
                left[rows] -= part
        return labels

    def best(self) -> Ints:
        """A best partition of each block, if the tables hold maxima."""
        return self.decoded(np.arange(self.parts.shape[1]), lambda item, rows, scores: scores.argmax(1))
