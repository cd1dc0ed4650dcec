"""What independent groups of annealed chains say of ln Z and the marginals, and how far that may be off."""

import math
from typing import Any, NamedTuple

import numpy as np

from lifted_jax._arrays import Floats
from lifted_jax._methods.search.population import Population, log_mean

_LEAST_GROUPS = 3  # with any weight, from which an error is measured
_UNSEEN = 0.25  # of the variance of the groups' logs past 1 is taken for bias, as log-normal weights bear out
_CHANCE = 4.0  # times their variance is the most squared distance that chance puts between two rounds
_TRUSTED = (
    0.5  # nats of bias. Past these, any drift from round to round counts, since the noise is unsure too
)


class Measure(NamedTuple):
    """An estimate from some rounds. For marginals, each square is the mean over the states.

    Attributes:
        variance: The part of its squared error that more rounds of the same length would average away.
        bias: The size of a part that they would not, which comes of degenerate weights.
        drift: The size of another, which shows as a change from a quicker round to a slower one.
        sweeps: Of the last round.
        effort: The sweeps of all the chains behind it.
    """

    value: Any
    variance: float
    bias: float
    sweeps: int
    effort: float
    drift: float = 0.0

    @property
    def error(self) -> float:
        return max(math.sqrt(self.variance + max(self.bias, self.drift) ** 2), 1e-12)

    def after(self, old: "Measure | None") -> "Measure":
        """This round's measure, pooled with that of the rounds before it unless the two are too far apart."""
        if old is None or not math.isfinite(old.variance):
            return self
        if not math.isfinite(self.variance):
            return old
        squared, ratio = float(np.mean((self.value - old.value) ** 2)), self.sweeps / old.sweeps
        # Only a round that is much slower can show that a drift has ended. A bias falls as 1 / sweeps.
        drift = 0.0 if ratio >= 2 else old.drift / ratio
        surprise = squared / (_CHANCE * (self.variance + old.variance) + 1e-300)
        if ratio >= 2 and (surprise > 1 or self.bias > _TRUSTED):
            return self._replace(drift=math.sqrt(squared / (ratio - 1)))
        effort = self.effort + old.effort
        # Measured variances are too noisy to weigh by, but for an old one that is far the larger.
        share = min(
            max(self.effort / effort, old.error**2 / (old.error**2 + _CHANCE * self.error**2)), 1 - 1e-9
        )
        if np.ndim(self.value):
            value = share * self.value + (1 - share) * old.value
        else:  # it is Z that is estimated without bias
            value = float(np.logaddexp(self.value + math.log(share), old.value + math.log1p(-share)))
        variance = share**2 * self.variance + (1 - share) ** 2 * old.variance
        if surprise > 1:  # so the groups of one round agreed by chance
            variance = max(variance, share * (1 - share) * squared)
        return Measure(
            value, variance, share * self.bias + (1 - share) * old.bias, self.sweeps, effort, drift
        )


def _measure(population: Population, value: Any, variance: float, bias: float = 0.0) -> Measure:
    sweeps = sum(leg.sweeps for leg in population.legs)
    return Measure(value, variance, bias, sweeps, sweeps * len(population.scores))


def log_partition(population: Population) -> Measure:
    """The log of the mean of the groups' estimates of Z.

    The error of a mean of weights levels off near 1 as they degenerate, so the variance of their logs is taken if it
    is larger. Groups that all miss the rare, heavy weights agree too well, so the legs' variance sets a floor.
    """
    logs = log_mean(population.log_weights)
    value, living = float(log_mean(logs)), logs[np.isfinite(logs)]
    if len(living) < _LEAST_GROUPS:
        return _measure(population, value, math.inf)
    floor = math.expm1(min(population.variance, 1)) * max(population.variance, 1)
    floor /= np.isfinite(population.log_weights).sum()
    variance = max(np.exp(logs - value).var(ddof=1) / len(logs), living.var(ddof=1) / len(living), floor)
    # Only the spread above the median counts toward a bias, since a group that fell behind hides no weight.
    spread = 2 * ((living - np.median(living)).clip(0) ** 2).sum() / (len(living) - 1)
    return _measure(population, value, float(variance), _UNSEEN * max(float(spread) - 1, 0.0))


def marginals(population: Population, by_chain: Floats) -> Measure:
    """The weighted mean of the chains' marginals, which are by state and chain."""
    shares = population.shares().reshape(population.log_weights.shape)
    sums, groups = np.einsum("sgm,gm->sg", by_chain.reshape(-1, *shares.shape), shares), shares.sum(1)
    mean, freedom = sums.sum(1), 1 - groups @ groups
    if np.count_nonzero(groups) < _LEAST_GROUPS or freedom < 1e-6:
        return _measure(population, mean, math.inf)
    return _measure(population, mean, float(((sums - mean[:, None] * groups) ** 2).sum(1).mean() / freedom))
