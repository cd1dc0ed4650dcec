import numpy as np
import pytest
from scipy.special import expit

import lifted_jax as lj

PLAIN = {"prior": np.inf, "unit_clauses": False, "return_report": True}
AGREEMENT = "*L(t, t)\nC(t)\nL(x, y) ^ (C(x) <=> C(y))"


def network(count, more="", **options):
    return lj.MLN.parse(f"t = {{0,...,{count - 1}}}\n{AGREEMENT}\n{more}", **options)


def chain(rng, count):
    """Neighbours agree with probability 0.75, independently."""
    return {"L": np.c_[: count - 1, 1:count], "C": (rng.random(count) < 0.25).cumsum() % 2 == 1}


@pytest.mark.parametrize("objective", ["auto", "bound"])
def test_many_weights_that_stand_in_for_each_other(objective):
    """The cues come in pairs that nearly always agree, so the Hessian's diagonal says little."""
    rng = np.random.default_rng(0)
    cues = np.repeat(rng.random((600, 85)) < 0.1, 2, 1) ^ (rng.random((600, 170)) < 0.005)
    model = lj.MLN.parse("i = {0,...,599}\nc = {0,...,169}\n*Has(i, c)\nP(i)\nHas(x, +k) ^ P(x)")
    data = {"Has": cues, "P": rng.random(600) < 0.5}
    fitted, report = lj.learn(model, data, query="P", objective=objective, **PLAIN | {"prior": 2})
    p = expit(cues @ np.asarray(fitted.weights, float))
    information = (cues.T * p * (1 - p)) @ cues + np.eye(170) / 4
    np.testing.assert_allclose(
        report.standard_errors, np.linalg.inv(information).diagonal() ** 0.5, rtol=1e-3
    )


def test_pseudo_likelihoods_are_the_spread_of_its_estimates():
    rng, model = np.random.default_rng(0), network(3000, "C(x)")
    fits = [lj.learn(model, chain(rng, 3000), query="C", objective="pseudo", **PLAIN) for _ in range(100)]
    spread = np.std([fitted.weights for fitted, _ in fits], 0)
    np.testing.assert_allclose(np.mean([report.standard_errors for _, report in fits], 0), spread, rtol=0.15)


@pytest.mark.parametrize("formula", ["P(A) ^ P(B)", "FORALL x P(x)", "#x[P(x)] = 2"])
def test_pseudo_likelihoods_are_fishers_where_the_two_estimators_are_one(formula):
    """Three weights give two atoms any distribution, so both fit the table, and the link is its log odds ratio."""
    counts = {(0, 0): 300, (0, 1): 100, (1, 0): 150, (1, 1): 250}
    data = [{"P": np.array(cell, bool)} for cell, count in counts.items() for _ in range(count)]
    model = lj.MLN.parse(f"t = {{A, B}}\nP(t)\n0 {formula}\nP(+x)")
    _, report = lj.learn(model, data, query="P", objective="pseudo", **PLAIN)
    assert report.standard_errors[0] == pytest.approx(sum(1 / n for n in counts.values()) ** 0.5, rel=0.03)


@pytest.mark.parametrize("objective", ["auto", "bethe"])
def test_hidden_atoms_tell_less(objective):
    """With every other label hidden, neighbours that are seen agree with probability (1 + tanh²(w / 2)) / 2."""
    labels, seen = chain(np.random.default_rng(1), 101)["C"], np.arange(0, 201, 2)
    model = network(201, open="C").with_weights([0.5])
    data = model.with_evidence("L", true=np.c_[:200, 1:201])
    data = data.with_evidence("C", true=seen[labels], false=seen[~labels])
    fitted, report = lj.learn(model, data, query="C", objective=objective, **PLAIN)
    t = np.tanh(fitted.weights[0] / 2)
    agree, slope = (1 + t**2) / 2, t * (1 - t**2) / 2
    assert report.standard_errors[0] == pytest.approx((agree * (1 - agree) / 100) ** 0.5 / slope, rel=0.03)


def test_a_weight_that_nothing_holds_has_an_infinite_one():
    model = lj.MLN.parse("t = {0,...,39}\n*K(t)\nP(t)\nP(x)\n!P(x)\nK(x) ^ P(x)")
    data = {"K": np.arange(40) < 20, "P": np.arange(40) % 2 == 0}
    np.testing.assert_allclose(
        lj.learn(model, data, query="P", **PLAIN)[1].standard_errors, [np.inf, np.inf, 0.4**0.5]
    )


def test_one_small_database_in_which_all_are_linked_gives_none(cli, write):
    model, data = write("m", "t = {1,...,12}\nS(t)\nS(x) ^ S(y)"), write("d", "S(1)\nS(2)\nS(3)\nS(4)")
    _, report = lj.learn(lj.read(model), data, query="S", objective="pseudo", return_report=True)
    assert report.converged and np.isnan(report.standard_errors).all()
    printed = cli("learn", model, "-t", data, "-q", "S", "-o", "out", "--objective", "pseudo").stdout
    assert "S(x) ^ S(y)" in printed and "error" not in printed and "nan" not in printed
