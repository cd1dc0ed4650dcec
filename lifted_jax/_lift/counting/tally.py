"""Eliminating the atoms under a quantifier or counting term, keeping only how many are true."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from lifted_jax._arrays import Ints
from lifted_jax._lift.counting.histograms import histograms, log_assignments
from lifted_jax._lift.counting.pairs import Pairs
from lifted_jax._lift.counting.slots import Slot, Variable
from lifted_jax._lift.counting.tape import Axis, Known, Tape, Tensor
from lifted_jax._numerics import LOG_ZERO

_COUNT = "count"  # the axis of how many atoms are true
_TOTAL = "total"  # that of the sum of two counts
_FEW_COUNTS = 16  # too few to be worth merging
_ALL = np.iinfo(np.int64).max  # as a count, every atom of an orbit

Counts = dict[Slot, tuple[Ints, int]]  # the true atoms of each orbit, and the step that weighed them


class Pick(Protocol):
    def __call__(self, tensor: Tensor, axis: Axis, given: dict[Axis, Ints], where: Any = True) -> Ints:
        """Chooses a state of an axis, given these of some axes and the world's of the others. Elsewhere it is 0."""
        ...


class _Weights(NamedTuple):
    """A tensor over a count, and the way to share any of its counts among the orbits."""

    tensor: Tensor
    share: Callable[[Pick, Ints], Counts]


class Tallied(NamedTuple):
    """A tally for one orbit of its free arguments. `counts` chooses how many atoms are true."""

    factor: Tensor
    slots: list[Slot]
    free: tuple[Variable, ...]
    counts: Callable[[Pick], Counts]


@dataclass(frozen=True)
class Tally:
    """The number of a predicate's true atoms, for each choice of its free arguments."""

    counted: int  # how many arguments are counted; the free ones follow
    result: str  # the predicate whose state says which range the count is in
    edges: np.ndarray  # the least count of each range but the first
    period: int  # if it is not 0, the ranges are those of the remainders
    saturates: bool  # whether each orbit's count may stop at 1
    maximising: bool
    decoded: bool  # whether a world may be asked for its atoms
    settled: list[Known] = field(default_factory=list)  # true atoms that histograms have counted already

    @property
    def cap(self) -> int:
        """The count from which on no range tells counts apart, or else at which they begin again."""
        return self.period or math.ceil(self.edges.max(initial=0))

    def range_of(self, counts: Any) -> Ints:
        """The state of the result."""
        return np.searchsorted(self.edges, counts % self.period if self.period else counts, "right")

    def apply(
        self,
        tape: Tape,
        orbits: list[tuple[Slot, Tensor, Known]],
        free: tuple[Variable, ...],
        pairs: Sequence[Pairs] = (),
    ) -> Tallied:
        """The factor on the result, from each orbit's atom, the product of its factors, and its size.

        The atoms of `pairs` are counted too, and cannot be decoded.
        """
        weights = [self._by_count(tape, *orbit) for orbit in orbits]
        weights += [_Weights(pair.by_count(tape, _COUNT), lambda *_: {}) for pair in pairs]
        total = (
            weights[0] if weights else _Weights(tape.constant(Known((_COUNT,), np.zeros(1))), lambda *_: {})
        )
        for weight in weights[1:]:
            total = self._convolved(tape, self._capped(tape, total), self._capped(tape, weight))

        def in_range(state: Any, *counts: Any) -> Any:
            return _log_indicator(self.range_of(sum(counts)) == state)

        states = _indices(Slot(self.result, free), len(self.edges) + 1)
        agrees = tape.compute(in_range, states, _indices(_COUNT, total.tensor.length(_COUNT)), *self.settled)
        joined = tape.add([total.tensor, tape.constant(agrees)])
        factor = tape.eliminate(joined, [_COUNT], self.maximising)
        slots = [slot for slot, _, _ in orbits]
        return Tallied(factor, slots, free, lambda pick: total.share(pick, pick(joined, _COUNT, {})))

    def _by_count(self, tape: Tape, slot: Slot, factor: Tensor, size: Known) -> _Weights:
        """The total weight of an orbit's atoms, by how many are true."""
        false = tape.take(factor, slot, 0)
        true = tape.take(factor, slot, 1)
        most = int(np.max(size.values))
        if self.saturates and most > 1 and self.maximising:
            return _none_one_or_all(tape, slot, false, true, size)
        if self.saturates and most > 1:
            tensor = _with_last(tape, tape.scale(false, size), tape.at_least_one(false, true, size), 1)
        else:
            counts = histograms(tape, size, most, 2, _COUNT)
            ways = log_assignments(tape, size, counts, self.maximising)
            tensor = tape.add([*map(tape.scale, [false, true], counts), ways])
        return _Weights(tensor, lambda _, count: {slot: (count, tensor.step)})

    def _capped(self, tape: Tape, weights: _Weights) -> _Weights:
        """Merges the counts from the cap on, if that saves much."""
        cap = self.cap
        length = weights.tensor.length(_COUNT)
        if self.period or length < 2 * cap + _FEW_COUNTS:
            return weights
        kept = tape.take(weights.tensor, _COUNT, _indices(_COUNT, cap + 1))
        merged = tape.take(weights.tensor, _COUNT, Known((_COUNT,), np.arange(cap, length)))

        def share(pick: Pick, count: Ints) -> Counts:
            return weights.share(pick, count + pick(merged, _COUNT, {}, where=count == cap))

        return _Weights(_with_last(tape, kept, tape.eliminate(merged, [_COUNT], self.maximising), cap), share)

    def _convolved(self, tape: Tape, left: _Weights, right: _Weights) -> _Weights:
        """The weights of the sum of two counts."""
        short, long = sorted((left, right), key=lambda weights: weights.tensor.length(_COUNT))
        length = long.tensor.length(_COUNT)
        totals = _indices(_TOTAL, short.tensor.length(_COUNT) + length - 1)
        rest = tape.compute(np.subtract, totals, _indices(_COUNT, short.tensor.length(_COUNT)))
        possible = tape.compute(lambda rest: _log_indicator((rest >= 0) & (rest < length)), rest)
        shifted = tape.take(long.tensor, _COUNT, tape.compute(lambda rest: rest % length, rest))
        joined = tape.add([shifted, short.tensor, tape.constant(possible)])

        def share(pick: Pick, total: Ints) -> Counts:
            count = pick(joined, _COUNT, {_TOTAL: total})
            return short.share(pick, count) | long.share(pick, total - count)

        result = tape.eliminate(joined, [_COUNT], self.maximising)
        return _Weights(result.renamed(lambda axis: _COUNT if axis == _TOTAL else axis), share)


def _none_one_or_all(tape: Tape, slot: Slot, false: Tensor, true: Tensor, size: Known) -> _Weights:
    """The best weights of no true atom, of one, and of all, which counts as 2.

    The score is linear in the count, so the best of the counts from 1 on is at an end.
    """
    index = _indices(_COUNT, 3)
    trues = tape.compute(lambda index, size: np.where(index == 2, size, np.minimum(index, size)), index, size)
    falses = tape.compute(np.subtract, size, trues)
    possible = tape.compute(lambda index, size: _log_indicator(index <= size), index, size)
    tensor = tape.add([tape.scale(false, falses), tape.scale(true, trues), tape.constant(possible)])
    return _Weights(tensor, lambda _, count: {slot: (count + (count == 2) * (_ALL - 2), tensor.step)})


def _with_last(tape: Tape, others: Tensor, last: Tensor, cap: int) -> Tensor:
    """Weights for the counts up to `cap`, which has `last`."""
    is_last = np.arange(cap + 1) == cap
    masks = Known((_COUNT,), 1.0 * ~is_last), Known((_COUNT,), 1.0 * is_last)
    return tape.add(list(map(tape.scale, (others, last), masks)))


def _log_indicator(holds: Any) -> Any:
    return np.where(holds, 0.0, LOG_ZERO)


def _indices(axis: Axis, length: int) -> Known:
    return Known((axis,), np.arange(length))
