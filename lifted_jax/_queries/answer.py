"""What a question about one number returns."""

from dataclasses import dataclass

from lifted_jax._errors import LimitError, argument
from lifted_jax._queries.cases import Interval
from lifted_jax._solve.bounds import BoundsCrossed, warn_of
from lifted_jax._tables import table


@dataclass(frozen=True)
class Answer:
    """An interval that is sure to hold a probability or an expectation, and any estimate inside it.

    Attributes:
        error: The standard error of an estimate that was counted in samples, from their effective count.
    """

    estimate: float | None
    lower: float
    upper: float
    error: float | None = None

    @staticmethod
    def within(estimate: float | None, lower: float, upper: float, error: float | None = None) -> "Answer":
        lower, upper = float(lower), float(upper)
        return Answer(
            None if estimate is None else min(max(float(estimate), lower), upper), lower, upper, error
        )

    def __float__(self) -> float:
        if self.estimate is None:
            advice = f"read its lower and upper, or raise {argument('time_limit')}"
            raise LimitError(f"this answer has no estimate; {advice}")
        return self.estimate

    def _repr_html_(self) -> str:
        return table("", (row for row in vars(self).items() if row[1] is not None))


def narrowed(old: Interval, new: Interval, source: str, rounding: float) -> Interval:
    """What both intervals allow. If they cross by more than `rounding`, it warns and keeps the `old` one."""
    lower, upper = max(old[0], new[0]), min(old[1], new[1])
    if lower - upper > rounding:
        shown = "[{:.12g}, {:.12g}]".format
        warn_of(BoundsCrossed(f"the interval {shown(*new)} from {source} has no value in {shown(*old)}"))
        return old
    # Sides that meet can cross by rounding. The newer one gives way.
    upper = max(upper, old[0])
    return min(lower, upper), upper
