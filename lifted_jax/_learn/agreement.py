"""Whether a model's expected counts agree with the data's."""

from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Bools, Floats

_DEVIATIONS = 4.0  # of a count, by which the two may differ through chance
_SHARE = 1 / 3  # of a count, by which they may differ through the error of inference


class Counts(NamedTuple):
    """Each formula's true groundings in the data, and their expectation under a model."""

    data: Floats
    expected: Floats


def deviations(curvature: Floats) -> Floats:
    """Each count's standard deviation round the data, from the curvature of pseudo-likelihood."""
    return np.sqrt(curvature.diagonal() if curvature.ndim == 2 else curvature)


def apart(counts: Counts, pull: Floats, spread: Floats, empty: Floats | None = None) -> Bools:
    """Which formulas' counts are far apart, beyond the `pull` of the prior and their `spread`.

    An implication holds in nearly all its groundings, so a count's size is measured from that of the `empty` world,
    in which every unknown atom is false.
    """
    size = 0.0 if empty is None else np.maximum(abs(counts.data - empty), abs(counts.expected - empty))
    return ~(abs(counts.expected + pull - counts.data) <= _DEVIATIONS * spread + _SHARE * size)
