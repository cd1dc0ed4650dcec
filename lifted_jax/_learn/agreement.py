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


def apart(counts: Counts, pull: Floats, spread: Floats, size: Floats | float = 0.0) -> Bools:
    """Which formulas' counts differ by more than the prior's `pull`, their `spread` and their `size` explain."""
    return ~(abs(counts.expected + pull - counts.data) <= _DEVIATIONS * spread + _SHARE * size)
