"""Summing out the atoms under a quantifier or counting term, keeping only how many are true."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lifted_jax._lift.counting.histograms import histograms, log_assignments
from lifted_jax._lift.counting.slots import Slot, Variable
from lifted_jax._lift.counting.tape import Axis, Known, Tape, Tensor
from lifted_jax._numerics import LOG_ZERO

_COUNT = "count"  # the axis of how many atoms are true
_FEW_COUNTS = 16  # too few to be worth merging


@dataclass(frozen=True)
class Tally:
    """The number of a predicate's true atoms, for each choice of its free arguments."""

    counted: int  # how many arguments are counted; the free ones follow
    result: str  # the predicate whose state says which range the count is in
    edges: np.ndarray  # the least count of each range but the first
    saturates: bool  # whether each orbit's count may stop at 1
    settled: list[Known] = field(default_factory=list)  # true atoms that histograms have counted already

    def factor(
        self, tape: Tape, orbits: list[tuple[Slot, Tensor, Known]], free: tuple[Variable, ...]
    ) -> Tensor:
        """The factor on the result, from each orbit's atom, the product of its factors, and its size."""
        weights = [self._by_count(tape, *orbit) for orbit in orbits]
        total = weights[0] if weights else tape.constant(Known((_COUNT,), np.zeros(1)))
        for weight in weights[1:]:
            total = _convolve(tape, self._capped(tape, total), self._capped(tape, weight))
        states = Known((Slot(self.result, free),), np.arange(len(self.edges) + 1))

        def in_range(state: Any, *counts: Any) -> Any:
            return _log_indicator(np.searchsorted(self.edges, sum(counts), "right") == state)

        agrees = tape.compute(in_range, states, _indices(_COUNT, total.length(_COUNT)), *self.settled)
        return tape.eliminate(tape.add([total, tape.constant(agrees)]), [_COUNT])

    def _by_count(self, tape: Tape, slot: Slot, factor: Tensor, size: Known) -> Tensor:
        """The total weight of an orbit's atoms, by how many are true."""
        false = tape.take(factor, slot, 0)
        true = tape.take(factor, slot, 1)
        most = int(np.max(size.values))
        if self.saturates and most > 1:
            return _with_last(tape, tape.scale(false, size), tape.at_least_one(false, true, size), 1)
        counts = histograms(tape, size, most, 2, _COUNT)
        return tape.add([*map(tape.scale, [false, true], counts), log_assignments(tape, size, counts)])

    def _capped(self, tape: Tape, weights: Tensor) -> Tensor:
        """Merges the counts from the last edge on, which no range tells apart, if that saves much."""
        cap = math.ceil(self.edges.max(initial=0))
        length = weights.length(_COUNT)
        if length < 2 * cap + _FEW_COUNTS:
            return weights
        kept = tape.take(weights, _COUNT, _indices(_COUNT, cap + 1))
        merged = tape.take(weights, _COUNT, Known((_COUNT,), np.arange(cap, length)))
        return _with_last(tape, kept, tape.eliminate(merged, [_COUNT]), cap)


def _with_last(tape: Tape, others: Tensor, last: Tensor, cap: int) -> Tensor:
    """Weights for the counts up to `cap`, which has `last`."""
    is_last = np.arange(cap + 1) == cap
    masks = Known((_COUNT,), 1.0 * ~is_last), Known((_COUNT,), 1.0 * is_last)
    return tape.add(list(map(tape.scale, (others, last), masks)))


def _log_indicator(holds: Any) -> Any:
    return np.where(holds, 0.0, LOG_ZERO)


def _indices(axis: Axis, length: int) -> Known:
    return Known((axis,), np.arange(length))


def _convolve(tape: Tape, left: Tensor, right: Tensor) -> Tensor:
    """The weights of the sum of two counts."""
    short, long = sorted((left, right), key=lambda tensor: tensor.length(_COUNT))
    length = long.length(_COUNT)
    totals = _indices("total", short.length(_COUNT) + length - 1)
    rest = tape.compute(np.subtract, totals, _indices(_COUNT, short.length(_COUNT)))
    possible = tape.compute(lambda rest: _log_indicator((rest >= 0) & (rest < length)), rest)
    shifted = tape.take(long, _COUNT, tape.compute(lambda rest: rest % length, rest))
    result = tape.eliminate(tape.add([shifted, short, tape.constant(possible)]), [_COUNT])
    return result.renamed(lambda axis: _COUNT if axis == "total" else axis)
