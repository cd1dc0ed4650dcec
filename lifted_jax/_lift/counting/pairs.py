"""The weight of each count of R(x, y), where a factor ties it to R(y, x) and the pairs are independent."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lifted_jax._lift.counting.histograms import log_assignments
from lifted_jax._lift.counting.slots import Slot
from lifted_jax._lift.counting.support import Support
from lifted_jax._lift.counting.tape import Axis, Known, Tape, Tensor, entries
from lifted_jax._numerics import LOG_ZERO

_BOTH = "both"  # the axis of how many pairs have both atoms true


class Pairs(NamedTuple):
    """A set of `size` unordered pairs, each with this factor on its two atoms.

    `one` and `both` say whether the hard constraints let so many of them be true.
    """

    factor: Tensor
    slots: list[Slot]
    size: Known
    one: bool
    both: bool

    @staticmethod
    def of(factor: Tensor, slots: list[Slot], size: Known, support: Support) -> "Pairs":
        others = tuple(i for i, axis in enumerate(factor.axes) if axis not in slots)
        possible = np.asarray(support.of(factor).any(others))
        return Pairs(factor, slots, size, bool(possible[0, 1] or possible[1, 0]), bool(possible[1, 1]))

    @property
    def shape(self) -> tuple[int, int]:
        """How many counts there are, and the ways to make one up of ones and twos."""
        most = int(np.max(self.size.values))
        return most * (2 if self.both else self.one) + 1, most + 1 if self.one and self.both else 1

    def by_count(self, tape: Tape, axis: Axis) -> Tensor:
        """The total weight of all the pairs, by how many atoms are true."""
        first, second = self.slots
        counts, splits = self.shape
        count = Known((axis,), np.arange(counts))
        both = Known((_BOTH,), np.arange(splits))
        if not self.one:
            both = tape.compute(lambda count, _: count // 2, count, both)

        def rest(whole: Any, *parts: Any) -> Any:
            return np.maximum(whole - sum(parts), 0.0)

        def alike(state: int) -> Tensor:
            return tape.take(tape.take(self.factor, first, state), second, state)

        one = tape.compute(rest, count, both, both)
        none = tape.compute(rest, self.size, one, both)
        # Where twos alone exceed the count, no size agrees with the parts.
        size = tape.compute(lambda n, count, both: np.where(2 * both <= count, n, -1), self.size, count, both)
        unequal = tape.constant(Known((first, second), np.where(np.eye(2, dtype=bool), LOG_ZERO, 0.0)))
        either = tape.eliminate(tape.add([self.factor, unequal]), self.slots, maximising=False)
        parts = map(tape.scale, [alike(0), either, alike(1)], [none, one, both])
        ways = log_assignments(tape, size, [none, one, both], maximising=False)
        return tape.eliminate(tape.add([*parts, ways]), [_BOTH], maximising=False)


def largest_table(pairs: Sequence[Pairs], cap: int) -> int:
    """Estimates the most entries that weighing and adding the pairs' counts takes, if those from `cap` on are alike."""
    context = entries([part for own in pairs for part in (own.factor, own.size)]) // 4 ** len(pairs)
    longest = min(sum(own.shape[0] for own in pairs), 2 * cap)
    return context * max([longest**2 * (len(pairs) > 1), *(own.shape[0] * own.shape[1] for own in pairs)])
