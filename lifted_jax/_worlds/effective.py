"""How many independent samples some dependent ones are worth."""

import math

import numpy as np

from lifted_jax._arrays import Floats, Ints, classes

_MOST_VARIABLES, _MOST_ENTRIES = 4096, 4_000_000  # that are looked at, and of those in all the samples
_SMALL_VARIANCE = 0.02  # A variable with less has another state too seldom to show that it is stuck.
_POWER_STEPS = 8  # find a direction in which modes differ, since that stands far out from the others


def effective_count(states: Ints, families: Ints, scores: Floats | None = None) -> float:
    """The effective sample size of the columns of `states`, of which only those of one family depend on one another.

    A mean's variance is measured by how far the families' means differ. The count is the least of those for the
    typical variable, the slowest one, the leading principal component and the `scores`.
    """
    count, family = states.shape[1], classes(families)[1]
    shares = np.bincount(family) / count
    if len(shares) == 1:
        return 1.0
    rng = np.random.default_rng(0)
    varying = np.flatnonzero((states != states[:, :1]).any(1))
    if not len(varying):  # so nothing shows that the chains can move
        return float(len(shares))
    some = states[rng.permutation(varying)[: min(_MOST_VARIABLES, max(_MOST_ENTRIES // count, 16))]]
    # A state that each variable is seen in stands for all its states.
    marks = some == some[np.arange(len(some)), rng.integers(count, size=len(some))][:, None]
    centred = marks.astype(np.float32) - marks.mean(1, keepdims=True, dtype=np.float32)
    leading = rng.normal(size=count).astype(np.float32)
    for _ in range(_POWER_STEPS):
        leading = (centred @ leading) @ centred
        leading /= max(np.linalg.norm(leading), 1e-30)

    members, concentration = np.argsort(family, kind="stable"), float(shares @ shares)
    firsts = np.searchsorted(family[members], np.arange(len(shares)))

    def variances(values: Floats) -> tuple[Floats, Floats]:
        """The variance of one sample in each centred row, and that of the row's mean."""
        sums = np.add.reduceat(values[..., members], firsts, -1) / count
        of_mean = np.square(sums).sum(-1) / (1 - concentration)
        return np.square(values).mean(-1) + of_mean, of_mean

    of_one, of_mean = variances(centred)
    # So much does the largest of these ratios exceed the others by chance alone.
    chance = 1 + math.sqrt(4 * math.log(len(some)) * concentration / (1 - concentration))
    ratios = [of_mean.sum() / of_one.sum(), (of_mean / (of_one + _SMALL_VARIANCE)).max() / chance]
    for values in [leading] if scores is None else [leading, scores]:
        if np.ptp(values) > 1e-9 * np.abs(values).max():
            of_one, of_mean = variances(values - values.mean())
            ratios.append(of_mean / of_one)
    return float(np.clip(1 / max(*ratios, 1 / count), 1, count))
