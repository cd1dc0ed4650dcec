"""The suite that every method passes: lower <= exact <= upper at every phase, and nothing loosens."""

import itertools
import os

import numpy as np
import optax
import pytest
from oracle import random_case

import lifted_jax as lj

SEEDS = range(int(os.environ.get("LIFTED_JAX_SEEDS", "4")))
METHODS = {
    "gdd": lj.GDD(),
    "gdd-size": lj.GDD(split="size"),
    "gdd-random": lj.GDD(split="random"),
    "gdd-full": lj.GDD(split="full"),
    "wmb": lj.WMB(),
    "wmb-1": lj.WMB(1, split="random"),
    "wmb-2": lj.WMB(2, schedule="thesis"),
    "wmb-full": lj.WMB(2, split="full"),
    "hierarchy": lj.Hierarchy(),
    "hierarchy-size": lj.Hierarchy(split="size"),
    "auto": lj.Auto(),
    "exact": lj.Exact(),
    "bp": lj.BeliefPropagation(),
    "mean-field": lj.MeanField(),
    "gdd-adam": lj.GDD(optimizer=optax.adam(0.1)),
    "search": lj.Search(),
}
# These compute the bound of another row, and only choose its splits or steps otherwise. They get half the models.
VARIANTS = "gdd-size", "gdd-random", "gdd-adam", "hierarchy-size"
RUNS = [
    (name, task, kind, seed)
    for name, method in METHODS.items()
    for task, kind in itertools.product(method._plain.tasks, ["graph", "mln"])
    for seed in (SEEDS[: max(len(SEEDS) // 2, 1)] if name in VARIANTS else SEEDS)
]
ROUNDING = 1e-8


@pytest.mark.parametrize(("name", "task", "kind", "seed"), RUNS)
def test_interval_holds_the_exact_value(name, task, kind, seed):
    # Each method sees its own models, so that together they see many.
    case = random_case(kind, seed + 1000 * list(METHODS).index(name), task == "mmap")
    exact, lower, upper = case.value(task), -np.inf, np.inf
    for result in itertools.islice(lj.anytime(case.model, METHODS[name], task=task, seed=seed), 12):
        assert lower <= result.lower <= exact + ROUNDING, case.text
        assert upper >= result.upper >= exact - ROUNDING, case.text
        lower, upper = result.lower, result.upper
        if result.assignment is not None:
            scores = case.given(result.assignment.to_dict())
            achieved = scores.max() if task == "map" else np.logaddexp.reduce(scores)
            assert achieved >= lower - ROUNDING and (task == "mmap" or achieved <= lower + ROUNDING), (
                case.text
            )
    assert np.isfinite([result.estimate] if name == "bp" else [lower, upper]).all(), case.text
    assert (result.assignment is None) == (task == "sum")
    assert result.exact or name != "exact"
    if task == "sum":
        for key, marginal in result.marginals.to_dict().items():
            assert np.all((np.array(marginal) >= 0) & (np.array(marginal) <= 1 + ROUNDING))
            if upper - lower < 1e-9:
                # Search samples its marginals to a standard error of 0.001, and does not call them exact.
                error = 0.01 if name == "search" and not result.exact else 1e-4
                np.testing.assert_allclose(marginal, case.marginal(key), atol=error, err_msg=case.text)
