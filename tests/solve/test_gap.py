"""When an interval is narrow enough to end a run."""

import numpy as np
import pytest

from lifted_jax._solve.beliefs import Beliefs, Trust
from lifted_jax._solve.bounds import Bounds


@pytest.mark.parametrize(
    ("gap", "error", "ends"),
    [(40, 0.002, True), (40, 0.02, False), (1e-6, 0.002, False), (1e-6, 0.0005, True)],
)
def test_a_wide_gap_waits_only_for_fair_marginals(gap, error, ends):
    marginals = Beliefs(None, np.full(2, 0.5), "compressed", Trust.ESTIMATE, error=error)  # pyright: ignore
    bounds = Bounds(lower=0.0, upper=gap / 2, marginals=marginals)
    assert bounds.within(gap, needs_marginals=True) == ends
    assert bounds.within(gap, needs_marginals=False)
