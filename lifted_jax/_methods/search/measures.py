"""What independent groups of annealed chains say of ln Z and the marginals, and how far that may be off."""

import math
from typing import Any, NamedTuple

import numpy as np

from lifted_jax._arrays import Floats
from lifted_jax._methods.search.population import Population, log_mean

_LEAST_GROUPS = 3  # with any weight, from which an error is measured
_UNSEEN = 0.25  # of the variance of the groups' logs is taken for bias. Log-normal weights give up to 0.5
_CHANCE = 4.0  # times their variance is the most squared distance that chance puts between two rounds
_TRUSTED = (
    0.5  # nats of bias. Past these, any drift from round to round counts, since the noise is unsure too
)


class Measure(NamedTuple):
    """An estimate from some rounds. For marginals, each square is the mean over the states.

    Attributes:
        variance: The part of its squared error that more rounds of the same length would average away.
        bias: The size of the part that they would not.
        effort: The sweeps of all the chains behind it.
    """

    value: Any
    variance: float
    bias: float
    effort: float

    @property
    def error(self) -> float:
        return max(math.sqrt(self.variance + self.bias**2), 1e-12)

    def after(self, old: "Measure | None", is_slower: bool) -> "Measure":
        """This round's measure, pooled with that of the rounds before it unless the two are too far apart.

        Only a round that `is_slower` than the last can show a drift, or that there is no longer one.
        """
        if old is None or not math.isfinite(old.variance + self.variance):
            return self if old is None or is_slower or math.isfinite(self.variance) else old
        squared = float(np.mean((self.value - old.value) ** 2))
        bias = self.bias if is_slower else max(self.bias, old.bias)
        if squared > _CHANCE * (self.variance + old.variance) or (is_slower and bias > _TRUSTED):
            return self._replace(bias=max(bias, math.sqrt(squared)))
        effort = self.effort + old.effort
        # Measured variances are too noisy to weigh by, but for an old one that is far the larger.
        share = max(self.effort / effort, old.error**2 / (old.error**2 + _CHANCE * self.error**2))
        if np.ndim(self.value):
            value = share * self.value + (1 - share) * old.value
        else:  # it is Z that is estimated without bias
            value = float(
                np.logaddexp(self.value + math.log(share), old.value + math.log(1 - share + 1e-300))
            )
        return Measure(value, share**2 * self.variance + (1 - share) ** 2 * old.variance, bias, effort)


def log_partition(population: Population, effort: float) -> Measure:
    """The log of the mean of the groups' estimates of Z.

    The error of a mean of weights levels off near 1 as they degenerate. The variance of their logs does not, so it
    gives the error then.
    """
    logs = log_mean(population.log_weights)
    value, living = float(log_mean(logs)), logs[np.isfinite(logs)]
    if len(living) < _LEAST_GROUPS:
        return Measure(value, math.inf, 0.0, effort)
    spread = float(living.var(ddof=1))
    variance = max(float(np.exp(logs - value).var(ddof=1)), spread) / len(logs)
    return Measure(value, variance, _UNSEEN * spread, effort)


def marginals(population: Population, by_chain: Floats, effort: float) -> Measure:
    """The weighted mean of the chains' marginals, which are by state and chain."""
    shares = population.shares().reshape(population.log_weights.shape)
    sums, groups = np.einsum("sgm,gm->sg", by_chain.reshape(-1, *shares.shape), shares), shares.sum(1)
    mean, freedom = sums.sum(1), 1 - groups @ groups
    if np.count_nonzero(groups) < _LEAST_GROUPS or freedom < 1e-6:
        return Measure(mean, math.inf, 0.0, effort)
    return Measure(mean, float(((sums - mean[:, None] * groups) ** 2).sum(1).mean() / freedom), 0.0, effort)
