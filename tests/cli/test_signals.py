"""A signal ends the search, and the result is still written."""

import signal

import numpy as np
import pytest

import lifted_jax as lj
from lifted_jax._cli.signals import handling, interrupt


def test_estimated_marginals_are_written_after_a_signal():
    ring = np.c_[np.arange(6), np.roll(np.arange(6), 1)]
    result = lj.infer(lj.FactorGraph([2] * 6, [lj.Factors(ring, 0.2 * np.eye(2))]), lj.MeanField())
    with handling(interrupt):
        with pytest.raises(KeyboardInterrupt):
            interrupt()
        with handling(signal.SIG_IGN):
            written = result.to_dict()["marginals"]
    np.testing.assert_allclose(list(written.values()), np.full((6, 2), 0.5), atol=1e-3)
