"""`until="marginals"`."""

import numpy as np
import pytest

import lifted_jax as lj


def ising(rng, count, pairs, strength):
    couplings = strength * rng.normal(size=(len(pairs), 1, 1)) * np.eye(2)
    fields = lj.Factors(np.arange(count)[:, None], rng.normal(size=(count, 2)))
    return lj.FactorGraph([2] * count, [fields, lj.Factors(pairs, couplings)])


def complete(count):
    return np.transpose(np.triu_indices(count, 1))


def table(result):
    return np.array(list(result.marginals.values()))


def test_a_quick_exact_answer_is_taken(smokers):
    result = lj.infer(smokers, until="marginals")
    assert result.exact and result.stop == "settled"


@pytest.mark.parametrize(("strength", "zeros"), [(0.1, False), (1.2, False), (0.3, True)])
def test_estimates_are_checked_by_samples(strength, zeros):
    """With the limit on entries, no exact method fits. Belief propagation is far out on the strong couplings."""
    model = ising(np.random.default_rng(0), 14, complete(14), strength)
    never = lj.Factors([[0, 1], [1, 2], [5, 9]], [[0, 0], [0, -np.inf]])
    model = lj.FactorGraph([2] * 14, [*model.factors, *[never] * zeros])
    exact, result = lj.infer(model, "exact"), lj.infer(model, until="marginals", max_entries=2000)
    assert result.marginals_from != "exact" and result.lower <= exact.upper <= result.upper
    np.testing.assert_allclose(table(result), table(exact), atol=0.03)
    assert result.stop == "settled" or zeros


def test_a_large_network_stops_with_its_messages_and_keeps_its_programs():
    rng = np.random.default_rng(0)
    pairs = rng.integers(2000, size=(5000, 2))
    model = ising(rng, 2000, pairs[pairs[:, 0] != pairs[:, 1]], 0.5)
    result = lj.infer(model, until="marginals")
    assert (result.stop, result.marginals_from) == ("settled", "bp") and result.lower < result.upper
    np.testing.assert_allclose(table(result), table(lj.infer(model, "bp")), atol=2e-3)
    assert lj.infer(model.with_evidence({0: 1, 7: 0}), until="marginals", start=result).compilations == 0


def test_a_bound_stops_once_its_marginals_stand_still(uncontracted):
    model = lj.MLN.parse("p = {1,...,200}\nF(p, p)\n0.002 F(x, y) ^ F(y, z) => F(x, z)")
    result = lj.infer(model, until="marginals")
    # Mean field is exact in the limit, and an atom is in 200 triangles in each of its three places.
    p = result.marginals["F(1,2)"]
    assert result.stop == "settled"
    assert np.log(p / (1 - p)) == pytest.approx(0.4 * (p * p - 2 * p * (1 - p)), abs=0.01)


@pytest.mark.parametrize("method", ["search", "bp"])
def test_a_named_method_settles(method):
    model = lj.examples.grid(4, 0.3)
    result = lj.infer(model, method, until="marginals")
    assert (result.stop, result.method) == ("settled", method)
    np.testing.assert_allclose(table(result), table(lj.infer(model)), atol=0.03)


def test_a_settled_run_can_go_on_to_close_the_gap():
    model = ising(np.random.default_rng(0), 14, complete(14), 0.1)
    settled = lj.infer(model, until="marginals", max_entries=2000)
    assert lj.infer(model, resume=settled, max_entries=10**6).exact and not settled.exact
