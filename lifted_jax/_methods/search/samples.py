"""What independent beams and samples say of ln Z and the marginals, taken together."""

import math
from dataclasses import dataclass, replace

import numpy as np

from lifted_jax._arrays import Floats

_MISS = 0.01  # the chance that any confidence interval of a run misses
_STATEMENTS = 3  # a round: Markov's inequality on the beam, and a bet on each side with the samples
_STAKES = np.array([0.003, 0.01, 0.03, 0.1, 0.3, 0.6, 0.9, 0.99])
_HALVINGS = 24  # of a bisection, which then has the least mean to seven digits of its range
_DEEPEST = 60.0  # nats under the samples' mean, where the search for a least mean ends
_VARIANCE_INFLATION = 20  # a beam's variance v counts as v (1 + this × v)
_TELLING_VARIANCE = 0.4  # a beam that measures more may be any number of nats off
_AGREEING = 2.0  # standard errors, within which two estimates differ only by noise
_TYPICAL_SPREAD = 0.15  # p (1 - p), until two beams can be compared


def least_mean(samples: Floats, miss: float) -> float:
    """A number that the mean of independent samples, none negative, is under with probability at most `miss`.

    Betting a stake λ against the mean m multiplies one's capital by 1 - λ + λ x / m for each sample x. At the
    true mean that is a fair game, so it seldom ends 1 / miss times richer (Waudby-Smith and Ramdas 2024).
    """
    mean = float(samples.mean())
    if mean <= 0:
        return 0.0
    ratios, low, high, least = samples / mean, -_DEEPEST, 0.0, 0.0
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        capitals = np.log1p(_STAKES[:, None] * (ratios * math.exp(-middle) - 1)).sum(1)
        if np.logaddexp.reduce(capitals) >= math.log(len(_STAKES) / miss):
            low, least = middle, mean * math.exp(middle)
        else:
            high = middle
    return least


@dataclass(frozen=True, eq=False)
class Pool:
    """Beams weighed by the inverse of their variance.

    Attributes:
        estimate, precision: Of ln Z.
        marginals, weight: Likewise. The weight is the number of independent samples that they are worth.
        spread: The mean variance of a state's share in one such sample.
        probable: The confidence interval.
        drift: How far the last telling beam was from those before it, beyond their noise.
    """

    estimate: float = 0.0
    precision: float = 0.0
    marginals: Floats | None = None
    weight: float = 0.0
    spread: float = _TYPICAL_SPREAD
    probable: tuple[float, float] = (-math.inf, math.inf)
    rounds: int = 0
    drift: float = math.inf

    @property
    def error(self) -> float:
        """The estimate's standard error, which is infinite until it is measured."""
        return math.hypot(self.precision**-0.5, self.drift / 2)

    @property
    def marginal_error(self) -> float:
        return max(math.sqrt(self.spread / self.weight), 1e-12)

    def with_beam(self, estimate: float, variance: float, marginals: Floats, count: int) -> "Pool":
        """Adds a beam's estimate to the pool, and the marginals of this many samples from it."""
        is_telling, drift = variance <= _TELLING_VARIANCE, self.drift
        # A beam's measure of its variance levels off near 1, however far off it is.
        variance *= 1 + _VARIANCE_INFLATION * variance
        precision, weight = 1 / max(variance, 1e-20), 1 / (variance + 1 / count)
        if self.precision:
            # A beam that has missed a mode does not know it. Only a wider one, which disagrees, shows that.
            noise = _AGREEING * math.sqrt(1 / precision + 1 / self.precision)
            drift = max(abs(estimate - self.estimate) - noise, 0.0) if is_telling else drift
            # It is Z that they estimate with no bias, and the log of a poor one is far too low.
            weighted = self.estimate + math.log(self.precision), estimate + math.log(precision)
            estimate = float(np.logaddexp(*weighted)) - math.log(self.precision + precision)
        spread = self.spread
        if self.marginals is not None:
            spread = float(np.mean((marginals - self.marginals) ** 2)) / (1 / weight + 1 / self.weight)
            marginals = marginals + (self.marginals - marginals) * self.weight / (self.weight + weight)
        return replace(
            self,
            estimate=estimate,
            precision=self.precision + precision,
            marginals=marginals,
            weight=self.weight + weight,
            spread=spread,
            drift=drift,
        )

    def with_evidence(self, unbiased: float, log_weights: Floats, ceiling: float, rounding: float) -> "Pool":
        """Adds the log of an unbiased estimate of Z to the pool, and of importance weights that never pass the ceiling.

        The rounds' chances of a miss are in proportion to 1 / k (k + 1), so they add up to the run's.
        """
        rounds = self.rounds + 1
        miss = _MISS / (_STATEMENTS * rounds * (rounds + 1))
        ceiling += rounding
        weights = np.exp(np.minimum(log_weights - ceiling, 0.0))
        least, most = least_mean(weights, miss), 1 - least_mean(1 - weights, miss)
        low = max(unbiased + math.log(miss), ceiling + math.log(least) if least else -math.inf) - rounding
        high = ceiling + math.log(most) + rounding
        return replace(
            self, probable=(max(self.probable[0], low), min(self.probable[1], high)), rounds=rounds
        )
