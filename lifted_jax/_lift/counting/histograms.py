"""The ways to share a cluster's constants among an atom's states, and how many assignments each stands for."""

import math
from typing import Any

import numpy as np

from lifted_jax._arrays import Floats, runs
from lifted_jax._lift.counting.tape import Axis, Known, Tape, Tensor
from lifted_jax._numerics import LOG_ZERO
from lifted_jax._runtime.pace import check_time_for

# log k! - (k log k - k), for the k at which Stirling's series is not yet accurate
_SMALL_REMAINDERS = np.array([math.log(math.factorial(k) / k**k * math.exp(k)) for k in range(128)])
_COUNT_COST = 8  # of listing and weighing one count of one histogram, in entries of elimination
MULTINOMIAL_ROUNDINGS = 32  # and one for each state


def histograms(tape: Tape, size: Known, most: int, states: int, axis: Axis) -> list[Known]:
    """How many constants have each state, along a new axis. It has room for `most`, the largest size."""
    length = math.comb(most + states - 1, states - 1)
    tape.check(length, tables=states)
    check_time_for(_COUNT_COST * length * states, tape.clock)
    columns: list[Floats] = []
    room = np.array([most])
    for _ in range(states - 1):
        tape.clock.check()
        row, count = runs(0, room + 1)
        columns = [*(column[row] for column in columns), 1.0 * count]
        room = room[row] - count
    counts = [Known((axis,), column) for column in columns]
    return [tape.compute(lambda size, *counts: np.maximum(size - sum(counts), 0), size, *counts), *counts]


def log_assignments(tape: Tape, size: Known, counts: list[Known], maximising: bool) -> Tensor:
    """The weight of each histogram, which is log 0 where its counts do not add up to the size."""

    def weight(size: Any, *counts: Any) -> Any:
        return np.where(sum(counts) == size, 0.0 if maximising else log_multinomial(*counts), LOG_ZERO)

    return tape.constant(tape.compute(weight, size, *counts), MULTINOMIAL_ROUNDINGS + len(counts))


def log_multinomial(*counts: Any) -> Any:
    """The log of a multinomial coefficient.

    It is an entropy plus small remainders, and so accurate to its own size. Log factorials would cancel.
    """
    size: Any = sum(counts)
    entropy = sum(count * np.log1p((size - count) / np.maximum(count, 1)) for count in counts)
    remainders = _stirling_remainders(int(np.max(size)))
    correction = remainders[np.int64(size)] - sum(remainders[np.int64(count)] for count in counts)
    return entropy + correction


def _stirling_remainders(most: int) -> Floats:
    """log k! - (k log k - k), for k up to `most` at least."""
    k = np.arange(len(_SMALL_REMAINDERS), most + 1.0)
    inverse_square = 1 / (k * k)
    series = (1 / 12 - inverse_square * (1 / 360 - inverse_square / 1260)) / k
    return np.append(_SMALL_REMAINDERS, np.log(2 * np.pi * k) / 2 + series)
