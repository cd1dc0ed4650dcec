"""The interval on a task's value. Nothing else compares bounds, or decides that a result is exact."""

import math
import warnings
from dataclasses import dataclass, replace

from lifted_jax._numerics import INPUT_ROUNDINGS, ROUNDING, precision
from lifted_jax._solve.beliefs import Beliefs, Trust, more_accurate
from lifted_jax._solve.estimates import Estimate, best_of

SETTLED = 1e-3  # the error at which sampled marginals are good enough to stop
FAIRLY_SETTLED = 5e-3  # likewise, in a run that is for quick marginals
_TIED = 1e-3  # of the precision, within which two scores differ only by rounding


class BoundsCrossed(Exception):
    """The error that a lower bound is above an upper one by more than rounding explains, so one of them is false."""


def warn_of(crossing: BoundsCrossed) -> None:
    advice = "the last consistent interval is kept, but one of its sides may be false; please report this"
    warnings.warn(f"{crossing}; {advice}", RuntimeWarning, stacklevel=3)


@dataclass(frozen=True, eq=False)
class Bounds:
    """An interval on the value, with the source of each side and the best answers so far.

    A side is widened by its rounding allowance, all but the part that half of `precision` covers. That
    part is kept beside it, so lower - lower_allowance ≤ value ≤ upper + upper_allowance holds strictly.

    The `witness` attains `lower`. It is an assignment or, for ln Z, a distribution. The interval `probable`
    holds only with high probability, so it never touches a side. The `estimate` is the best as its source gave it,
    and its `rivals` are the last of each other source.
    """

    lower: float = -math.inf
    upper: float = math.inf
    lower_from: str | None = None
    upper_from: str | None = None
    lower_allowance: float = 0.0
    upper_allowance: float = 0.0
    witness: Beliefs | None = None
    marginals: Beliefs | None = None
    estimate: Estimate | None = None
    probable: tuple[float, float] | None = None
    rivals: tuple[Estimate, ...] = ()

    @staticmethod
    def above(
        value: float, allowance: float, source: str | None, marginals: Beliefs | None = None
    ) -> "Bounds":
        """An upper bound, as computed, that rounding may have lowered by `allowance`."""
        if value == math.inf or allowance == math.inf:
            return Bounds(marginals=marginals)
        upper, kept = _widened(value, allowance)
        return Bounds(upper=upper, upper_from=source, upper_allowance=kept, marginals=marginals)

    @staticmethod
    def below(value: float, allowance: float, source: str | None, witness: Beliefs | None = None) -> "Bounds":
        """A lower bound, as computed, that rounding may have raised by `allowance`."""
        if value == -math.inf or allowance == math.inf:
            return Bounds()
        negated, kept = _widened(-value, allowance)
        return Bounds(lower=0.0 - negated, lower_from=source, lower_allowance=kept, witness=witness)

    @staticmethod
    def around(
        value: float,
        allowance: float,
        source: str,
        marginals: Beliefs | None = None,
        witness: Beliefs | None = None,
    ) -> "Bounds":
        """The result of an exact method."""
        above = Bounds.above(value, allowance, source, marginals)
        return merge(above, Bounds.below(value, allowance, source, witness))

    @property
    def width(self) -> float:
        return self.upper - self.lower

    @property
    def strict(self) -> tuple[float, float]:
        """An interval that misses by nothing, for sums and ratios of values."""
        return self.lower - self.lower_allowance, self.upper + self.upper_allowance

    @property
    def meet(self) -> bool:
        return self.width <= precision(self.upper)

    @property
    def exact(self) -> bool:
        """Whether the sides meet, and any marginals are exact too."""
        return self.meet and (self.marginals is None or self.marginals.trust == Trust.EXACT)

    def within(self, gap: float, needs_marginals: bool) -> bool:
        """Whether the interval is this narrow, as far as floats of its size can tell, and the answers are in."""
        # A run that accepts a wide interval waits no longer for marginals than a run that is for them.
        enough = min(max(gap, SETTLED), FAIRLY_SETTLED)
        if needs_marginals and (self.marginals is None or self.marginals.error > enough):
            return False
        # Beside a huge ln Z, bounds can meet while the marginals still have much to gain.
        if needs_marginals and self.marginals and self.marginals.trust < Trust.ESTIMATE:
            return self.width <= gap
        return self.width <= gap + max(precision(self.upper) - precision(0.0), 0.0)

    def clipped(self, value: float) -> float:
        return min(max(value, self.lower), self.upper)

    @property
    def likely(self) -> tuple[float, float]:
        """The part of the interval that is also `probable`."""
        if self.probable is None or self.meet:
            return self.lower, self.upper
        low, high = sorted(float(self.clipped(side)) for side in self.probable)
        return low, high

    @property
    def estimates(self) -> tuple[Estimate, ...]:
        return (*self.rivals, self.estimate) if self.estimate else ()

    @property
    def best_guess(self) -> Estimate | None:
        """The best guess at ln Z, inside the likely interval.

        There is none until the sides meet or a method has estimated it.
        """
        if self.meet and self.upper_from:
            return Estimate(self.upper, self.upper_from, 0.0)
        # An estimate that the bounds refute may still be near one of them.
        near = [each for each in self.estimates if abs(self.clipped(each.value) - each.value) < self.width]
        return best_of(near, *self.likely) if near else None

    def shifted(self, offset: float) -> "Bounds":
        """The bounds on the value plus a constant."""
        if not offset:
            return self

        def allowance(side: float, kept: float) -> float:
            return kept + INPUT_ROUNDINGS * ROUNDING * (abs(side) + abs(offset))

        above = Bounds.above(
            self.upper + offset, allowance(self.upper, self.upper_allowance), self.upper_from, self.marginals
        )
        below = Bounds.below(
            self.lower + offset, allowance(self.lower, self.lower_allowance), self.lower_from, self.witness
        )
        estimate = self.estimate and self.estimate.shifted(offset)
        rivals = tuple(each.shifted(offset) for each in self.rivals)
        probable = self.probable and (self.probable[0] + offset, self.probable[1] + offset)
        return replace(merge(above, below), estimate=estimate, probable=probable, rivals=rivals)


def _widened(upper: float, allowance: float) -> tuple[float, float]:
    """An upper bound that misses by at most half the precision, and how much it may still miss by."""
    if not (math.isfinite(upper) and allowance >= 0):
        raise FloatingPointError(f"a bound came out as {abs(upper)}, with an allowance of {allowance}")
    kept = min(allowance, precision(upper) / 2)
    return float(upper + (allowance - kept)), float(kept)


def merge(old: Bounds, new: Bounds) -> Bounds:
    """The tighter of each side, and the better answers. Neither side of `old` is loosened.

    Raises:
        BoundsCrossed: If no value can lie in both.
    """
    above = new if new.upper < old.upper else old
    below = new if new.lower > old.lower or (new.lower == old.lower and new.witness) else old
    if new.meet and 0 < old.lower - new.lower < _TIED * precision(
        old.lower
    ):  # an exact method has the credit
        below = replace(new, lower=old.lower, lower_allowance=old.lower_allowance)
    if below.lower - above.upper > precision(above.upper):
        raise BoundsCrossed(
            f"the lower bound {below.lower:.12g} from {below.lower_from} is above "
            f"the upper bound {above.upper:.12g} from {above.upper_from}"
        )
    # Sides that meet can cross by rounding. The newer one gives way.
    upper = max(above.upper, old.lower)
    merged = Bounds(
        lower=min(below.lower, upper),
        upper=upper,
        lower_from=below.lower_from,
        upper_from=above.upper_from,
        lower_allowance=below.lower_allowance,
        upper_allowance=above.upper_allowance,
        witness=below.witness,
        probable=new.probable or old.probable,
    )
    # A source's later word stands for its earlier ones.
    latest = {each.source: each for each in (*old.estimates, *new.estimates)}
    estimate = latest.pop(best_of(latest.values(), *merged.likely).source) if latest else None
    marginals = _best_marginals(merged, new.marginals, old.marginals)
    return replace(merged, estimate=estimate, rivals=tuple(latest.values()), marginals=marginals)


def _best_marginals(bounds: Bounds, new: Beliefs | None, old: Beliefs | None) -> Beliefs | None:
    if new and old and new.error and old.error and new.source != old.source:  # two samplers
        best = min(new, old, key=lambda beliefs: beliefs.error)
    else:
        best = more_accurate(new, old) if new and old and new is not old else new or old
    if best is None or best.trust == Trust.EXACT or not bounds.meet:
        return best
    # The width is at least the witness's KL divergence from the model.
    lower, upper = bounds.strict
    if bounds.witness and upper - lower <= precision(0.0):
        return replace(bounds.witness, trust=Trust.EXACT)
    return best
