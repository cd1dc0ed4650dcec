"""Who makes the choices when an exact method's tables are read backwards into a world.

One reading serves three questions: the best world, a random one, and the next best. A *choice* is named by a
stream and a number in it. It depends only on choices in higher streams, and on lower numbers in its own.
A chooser gives one answer to a choice however often it is asked. So any part of a world can be read alone.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, classes, scramble
from lifted_jax._numerics import is_log_zero


class Choice(NamedTuple):
    """The name of one choice in a decoding. They sort in an order in which they can be made."""

    minus_stream: int
    number: int


class Chooser:
    """Takes the best option, and the first of equals."""

    def pick(self, stream: int, numbers: Ints, scores: Floats) -> Ints:
        """An option for each choice, from their log weights along the last axis."""
        return scores.argmax(-1)

    def is_taken(self, stream: int, numbers: Ints, items: Ints, counts: Ints, size: int) -> Bools:
        """Whether each row's item is in its choice of so many of `size` interchangeable items."""
        return items < counts

    def taken_first(self, stream: int, number: int, items: Ints, count: int) -> Ints:
        """The interchangeable items, with a choice of `count` of them at the front."""
        size = len(items)
        taken = self.is_taken(stream, np.full(size, number), np.arange(size), np.full(size, count), size)
        return np.append(items[taken], items[~taken])


@dataclass(frozen=True)
class Random(Chooser):
    """Draws each option in proportion to its weight, by a hash of the seed and the choice."""

    seed: tuple[int, ...]

    def branch(self, number: int) -> "Random":
        """One whose draws are independent of every other branch's."""
        return Random((*self.seed, number + 1))

    def _bits(self, stream: int, numbers: Ints) -> np.ndarray:
        key = np.random.SeedSequence([stream, *self.seed]).generate_state(1, np.uint64)
        return scramble(key + scramble(numbers))

    def pick(self, stream: int, numbers: Ints, scores: Floats) -> Ints:
        cumulative = np.exp(scores - scores.max(-1, keepdims=True)).cumsum(-1)
        uniform = (self._bits(stream, numbers) >> np.uint64(12)) * 2.0**-52
        return (cumulative <= uniform[..., None] * cumulative[..., -1:]).sum(-1)

    def is_taken(self, stream: int, numbers: Ints, items: Ints, counts: Ints, size: int) -> Bools:
        first, row = classes(numbers)
        # The hash is one to one, so no two of a choice's items tie.
        lots = scramble(self._bits(stream, numbers[first])[:, None] + np.arange(size, dtype=np.uint64))
        return (counts > 0) & (lots[row, items] <= np.sort(lots)[row, counts - 1])


@dataclass(frozen=True)
class Deviating(Chooser):
    """Takes the best option but for some `deviations`, and notes the `most` cheapest ways to deviate after those.

    Attributes:
        losses: What each later choice's other options would cost the world's score.
    """

    deviations: Mapping[Choice, int]
    most: int
    losses: dict[tuple[Choice, int], float] = field(default_factory=dict)

    def _is_later(self, stream: int, numbers: Ints) -> Bools:
        last = max(self.deviations, default=Choice(-(2**62), 0))
        return (-stream > last.minus_stream) | ((-stream == last.minus_stream) & (numbers > last.number))

    def _own(self, stream: int) -> list[tuple[int, int]]:
        return [(c.number, option) for c, option in self.deviations.items() if c.minus_stream == -stream]

    def pick(self, stream: int, numbers: Ints, scores: Floats) -> Ints:
        best = scores.argmax(-1)
        first = classes(numbers.ravel())[0]
        first = first[self._is_later(stream, numbers.ravel()[first])]
        rows = scores.reshape(-1, scores.shape[-1])[first]
        gains = rows - rows.max(1, keepdims=True)
        gains[np.arange(len(first)), best.ravel()[first]] = -np.inf
        for place in np.argsort(-gains, axis=None, kind="stable")[: self.most].tolist():
            row, option = divmod(place, gains.shape[1])
            if not is_log_zero(gains[row, option]):
                self.losses[Choice(-stream, int(numbers.flat[first[row]])), option] = -float(
                    gains[row, option]
                )
        for number, option in self._own(stream):
            best[numbers == number] = option
        return best

    def _window(self, count: int, size: int) -> range:
        """The items round the last one taken. Choosing among just these gives enough ties."""
        return range(max(count - self.most, 0), min(count + self.most, size))

    def is_taken(self, stream: int, numbers: Ints, items: Ints, counts: Ints, size: int) -> Bools:
        first = classes(numbers)[0]
        is_open = self._is_later(stream, numbers[first]) & (counts[first] > 0) & (counts[first] < size)
        room = self.most
        for row in first[is_open][: self.most].tolist():
            window = self._window(int(counts[row]), size)
            others = min(math.comb(len(window), counts[row] - window.start) - 1, room)
            choice = Choice(-stream, int(numbers[row]))
            self.losses.update({(choice, option): 0.0 for option in range(1, others + 1)})
            room -= others
        taken = items < counts
        for number, option in self._own(stream):
            if len(rows := np.flatnonzero(numbers == number)):
                window = self._window(int(counts[rows[0]]), size)
                subsets = itertools.combinations(window, int(counts[rows[0]]) - window.start)
                subset = next(itertools.islice(subsets, option, None))
                taken[rows] = (items[rows] < window.start) | np.isin(items[rows], subset)
        return taken
