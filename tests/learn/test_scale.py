"""The work follows the data, and stops when the time does."""

import itertools

import numpy as np
import pytest
from scipy.special import expit, logit

import lifted_jax as lj
from lifted_jax import _limits
from lifted_jax._learn import changes, fit
from lifted_jax._runtime.clock import Clock


def test_a_template_is_never_joined_with_every_database(write, monkeypatch):
    """There are 512 formulas and 300 databases, and no join may have a tenth of their product."""
    monkeypatch.setattr(_limits, "GROUNDINGS", 15_000)
    values = np.random.default_rng(0).integers(8, size=(300, 3))
    text = "---\n".join(f"A(I, {a})\nB(I, {b})\nC(I, {c})\n" for a, b, c in values)
    model = lj.MLN.parse("k = {0,...,7}\nA(i, k)\nB(i, k)\nC(i, k)\nA(x, +a) ^ B(x, +b) ^ C(x, +c)")
    fitted = lj.learn(model, write("d", text), query="C", unit_clauses=False, objective="pseudo")
    seen = np.zeros((8, 8, 8))
    np.add.at(seen, tuple(values.T), 1)
    w = np.reshape(fitted.weights, (8, 8, 8))
    np.testing.assert_allclose(seen.sum(2, keepdims=True) * expit(w) + w / 4, seen, atol=1e-4)


def test_a_scope_is_all_that_is_listed():
    pairs = [(f"A{i}", f"B{i}") for i in range(20_000)]
    model = lj.MLN.parse("*Near(r, r)\nSame(r, r)\n+Same(x, y) := Near(x, y).")
    fitted = lj.learn(model, {"Near": pairs, "Same": pairs[:5000]}, query="Same", objective="pseudo")
    assert fitted.weights[0] == pytest.approx(logit(0.25), abs=1e-3)


@pytest.mark.parametrize("scope", ["", "+F(x, y) := Near(x, y)."])
def test_batches_of_variables_change_nothing(scope, monkeypatch):
    near, true = np.random.default_rng(0).random((2, 12, 12)) < [[[0.7]], [[0.3]]]
    rules = f"t = {{0,...,11}}\n*Near(t, t)\nF(t, t)\n{scope}\nF(x, y) => F(y, x)\nF(x, +y) ^ F(x, 3)"

    def weights():
        return lj.learn(lj.MLN.parse(rules), {"Near": near, "F": true}, query="F", objective="pseudo").weights

    whole = weights()
    monkeypatch.setattr(changes, "_BATCH_STATES", 50)
    np.testing.assert_allclose(weights(), whole, atol=1e-5)


def test_formulas_with_more_tuples_of_constants_than_can_be_numbered():
    """Each conjunction holds in one world of the 2⁸ of its own atoms, and is true in one database of three."""
    formulas = [" ^ ".join(f"P({8 * k + i})" for i in range(8)) for k in range(2)]
    model = lj.MLN.parse("t = {0,...,299}\nP(t)\n" + "".join(f"0 {formula}\n" for formula in formulas))
    data = [{"P": np.arange(300) < size} for size in (16, 0, 0)]
    fitted = lj.learn(model, data, query="P", prior=np.inf, unit_clauses=False)
    np.testing.assert_allclose(fitted.weights, np.log(255 / 2), atol=1e-3)


@pytest.mark.filterwarnings("ignore:the weights have not converged")
@pytest.mark.parametrize("looks", [3, 30, 100, 300, 1000])
def test_whenever_the_time_ends_there_are_weights_or_a_plain_refusal(looks, monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(fit, "Clock", lambda limit: Clock(limit, now=lambda: next(ticks)))
    model, rng = lj.MLN.parse("t = {0,...,19}\nF(t, t)\nF(x, +y) ^ F(y, x)"), np.random.default_rng(0)
    options = {"objective": "pseudo", "time_limit": looks, "return_report": True}
    try:
        fitted, report = lj.learn(model, {"F": rng.random((20, 20)) < 0.3}, query="F", **options)
    except lj.InputError as error:
        assert "the time ran out before the first step" in str(error) and looks < 300
    else:
        assert np.abs(fitted.weights).max() > 0
        assert report.converged or np.isnan(report.standard_errors).all()
    assert next(ticks) < looks + 10


def test_a_refusal_names_the_databases_own_constants(write):
    text = "---\n".join(f"Item(I{n})\n" + f"Kind(I{n}, A)\n" * (n != 3) for n in range(6))
    model = lj.MLN.parse("k = {A, B}\nItem(i)\nKind(i, k!)")
    with pytest.raises(lj.InputError, match=r"Kind\(I3,A\) and its rivals"):
        lj.learn(model, write("d", text), query="Kind")


@pytest.mark.parametrize("options", [{"objective": "pseudo"}, {"objective": "bethe"}, {"method": lj.WMB()}])
def test_a_refusal_advises_no_method(options, monkeypatch):
    monkeypatch.setattr(_limits, "GROUNDINGS", 50)
    model = lj.MLN.parse("t = {0,...,19}\nF(t, t)\nF(x, y) ^ F(y, z) => F(x, z)")
    with pytest.raises(lj.InputError, match="use smaller databases") as refusal:
        lj.learn(model, {"F": np.random.default_rng(0).random((20, 20)) < 0.3}, query="F", **options)
    assert "method" not in str(refusal.value)
