"""The default method, where nothing is exact."""

import itertools
import pickle

import numpy as np
import pytest
from oracle import spin_glass
from scipy.special import expit

import lifted_jax as lj


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("task", ["sum", "map"])
@pytest.mark.parametrize(
    ("method", "entries"), [(lj.Spectral(), None), (lj.Auto(), 400)], ids=["spectral", "auto"]
)
def test_the_interval_holds_where_nothing_is_exact(method, entries, task, seed):
    case, last = spin_glass(seed), (-np.inf, np.inf)
    for result in itertools.islice(lj.anytime(case.model, method, task=task, max_entries=entries), 25):
        assert last[0] <= result.lower <= case.value(task) + 1e-8
        assert case.value(task) - 1e-8 <= result.upper <= last[1]
        last = result.lower, result.upper
    assert last[1] - last[0] < 6


def test_a_repulsive_population_gets_its_value_and_good_marginals():
    model, n = lj.examples.complete(2000, -0.01), 2000
    fields, by_count = model._log_odds["V"], np.append(0.0, np.full(n, -np.inf))
    for field in fields:
        by_count[1:] = np.logaddexp(by_count[1:], by_count[:-1] + field)
    k = np.arange(n + 1)
    exact, result = (
        np.logaddexp.reduce(by_count - 0.01 * (k * (k - 1) + (n - k) * (n - k - 1))),
        lj.infer(model, gap=35),
    )
    assert (result.lower, result.upper) == pytest.approx((exact, exact), abs=1e-6)
    assert result.upper_from == "counts"
    # So many people balance each other that each feels only their own evidence and one common field.
    common = min(np.linspace(-1, 1, 201), key=lambda shift: abs(expit(fields + shift).sum() - n / 2))
    assert np.abs(result.marginals["V"] - expit(fields + common)).mean() < 0.02


@pytest.mark.parametrize("task", ["sum", "map"])
@pytest.mark.parametrize("model", [lj.examples.grid(16), lj.examples.cities(2, 40)], ids=["search", "counts"])
def test_an_unfinished_result_can_be_pickled(model, task):
    *_, result = itertools.islice(lj.anytime(model, task=task, max_entries=50_000), 4)
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()


def test_messages_bound_a_dense_model_before_any_beam():
    pairs = np.transpose(np.triu_indices(90, 1))
    tables = np.random.default_rng(0).normal(size=(len(pairs), 3, 3)) / 10  # too unlike to be averaged
    results = lj.anytime(lj.FactorGraph([3] * 90, [lj.Factors(pairs, tables)]), time_limit=600)
    sources = (each.upper_from for each in itertools.islice(results, 40))
    assert next(source for source in sources if source != "range") == "trw"
