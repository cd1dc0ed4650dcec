"""How many independent samples some dependent ones are worth."""

import math

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, classes

_MOST_VARIABLES, _MOST_ENTRIES = 2048, 2_000_000  # that are looked at, and of those in all the samples
_SMALL_VARIANCE = 0.02  # A variable with less has another state too seldom to show that it is stuck.
_POWER_STEPS = 8  # find a direction in which modes differ, since that stands far out from the others


class _Families:
    """The samples' families. The variance of a mean is measured by how far their sums differ (Chan and Lai 2013)."""

    def __init__(self, labels: Ints) -> None:
        family = classes(labels)[1]
        sizes, self._members = np.bincount(family), np.argsort(family, kind="stable")
        self.count, self._firsts = len(sizes), sizes.cumsum() - sizes
        self._concentration = float(sizes @ sizes) / len(labels) ** 2

    def _variances(self, centred: Floats) -> tuple[Floats, Floats]:
        """The variance of one sample in each row, and that of the row's mean."""
        sums = np.add.reduceat(centred[..., self._members], self._firsts, -1) / len(self._members)
        of_mean = np.square(sums).sum(-1) / (1 - self._concentration)
        return np.square(centred).mean(-1) + of_mean, of_mean

    def of_number(self, values: Floats) -> float:
        """The variance of their mean, as a share of the variance of one."""
        if np.ptp(values) <= 1e-9 * np.abs(values).max():
            return 0.0
        of_one, of_mean = self._variances(values - values.mean())
        return float(of_mean / of_one)

    def of_events(self, truths: Bools, rng: np.random.Generator) -> float:
        """The largest such share among the typical row, the slowest one and the rows' leading principal component."""
        centred = truths.astype(np.float32) - truths.mean(1, keepdims=True, dtype=np.float32)
        if not centred.any():
            return 0.0
        leading = rng.normal(size=truths.shape[1]).astype(np.float32)
        for _ in range(_POWER_STEPS):
            leading = (centred @ leading) @ centred
            leading /= max(np.linalg.norm(leading), 1e-30)
        of_one, of_mean = self._variances(centred)
        # So much does the largest of many ratios exceed the others by chance alone.
        spread = math.log(len(truths)) * self._concentration / (1 - self._concentration)
        slowest = (of_mean / (of_one + _SMALL_VARIANCE)).max() / (1 + 2 * math.sqrt(spread))
        return float(max(of_mean.sum() / of_one.sum(), slowest, self.of_number(leading)))


def effective_count(states: Ints, families: Ints, scores: Floats | None = None) -> float:
    """The effective sample size of the columns of `states`, of which only those of one family depend on one another.

    It is the least of those for the variables, for whether two of them agree, and for the `scores`. Agreement shows
    chains that are stuck but for a swap of all their states.
    """
    count, groups, rng = states.shape[1], _Families(families), np.random.default_rng(0)
    varying = np.flatnonzero((states != states[:, :1]).any(1))
    if groups.count == 1 or not len(varying):  # so nothing shows that the chains can move
        return float(groups.count)
    some = states[rng.permutation(varying)[: min(_MOST_VARIABLES, max(_MOST_ENTRIES // count, 16))]]
    # A state that each variable is seen in stands for all its states.
    seen = some[np.arange(len(some)), rng.integers(count, size=len(some))][:, None]
    shares = [groups.of_events(some == other, rng) for other in (seen, np.roll(some, 1, 0))]
    return max(1 / max(*shares, 0.0 if scores is None else groups.of_number(scores), 1 / count), 1.0)
