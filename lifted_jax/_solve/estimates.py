"""Estimates of ln Z, and the rule that chooses among them."""

import math
from collections.abc import Collection
from typing import NamedTuple

_REFUTING_NATS = 1.0  # An untested estimate that passes an upper limit by more says nothing of the value.


class Estimate(NamedTuple):
    """A guess at ln Z. Its standard error is infinite unless it was measured."""

    value: float
    source: str
    error: float = math.inf

    @property
    def is_measured(self) -> bool:
        return self.error < math.inf

    def shifted(self, offset: float) -> "Estimate":
        return self._replace(value=self.value + offset)

    def within(self, low: float, high: float) -> "Estimate":
        """The estimate, moved into an interval that holds the value. It was wrong by at least that move."""
        value = min(max(self.value, low), high)
        return Estimate(value, self.source, max(self.error, 2 * abs(value - self.value)))


def best_of(estimates: Collection[Estimate], low: float, high: float) -> Estimate:
    """The best of some estimates, inside an interval that holds the value.

    The least measured error wins. An untested estimate stands only until there is one, or for as long as it lies
    within that error: the measurement is then too rough to be better, and gives it an error of its own.
    """
    inside = [each.within(low, high) for each in estimates]
    measured = min(inside, key=lambda each: each.error)
    untested = [each for each in estimates if not each.is_measured]
    if not untested:
        return measured
    # All but Bethe's err low: a lower bound does, and so does the log of a noisy estimate of Z.
    highest = max(untested, key=lambda each: (-max(each.value - high, _REFUTING_NATS), each.value))
    apart = abs(highest.value - measured.value)
    if measured.is_measured and (apart >= measured.error or not low < highest.value < high):
        return measured
    return highest.within(low, high)._replace(error=math.hypot(apart, measured.error))
