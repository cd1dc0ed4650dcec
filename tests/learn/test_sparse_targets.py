"""Pseudo-likelihood counts the atoms that no rule singles out, and lists only the others."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import logit

import lifted_jax as lj
from lifted_jax import _limits
from lifted_jax._ground import conditioning
from lifted_jax._learn import changes

OPTIONS = {"objective": "pseudo", "unit_clauses": False, "return_report": True}
N, X, Z = 9, np.s_[:, None, None], np.s_[None, None, :]
APART = 1 - np.eye(N)[:, None, :]


def path(a):
    return (a[:, 0] @ a[:, 1])[:, None, :]


# Each formula with its count, from the given facts and the predicted ones.
COUNTS = {
    "F(x, 1, z)": lambda a, f: f[:, 1],
    "F(x, r, x)": lambda a, f: f * (1 - APART),
    "F(2, r, z)": lambda a, f: f[2],
    "A(x, 0, y) ^ A(y, 1, z) ^ x != z ^ F(x, 2, z)": lambda a, f: (path(a) * APART * f)[:, 2],
    "(EXIST y (A(x, 0, y) ^ A(y, 1, z))) ^ F(x, r, z)": lambda a, f: (path(a) > 0) * f,
    "#y[A(y, r, z) ^ y != x] >= 2 ^ F(x, r, z)": lambda a, f: (a.sum(0) - a >= 2) * f,
    "#y[A(x, 1, y) ^ y != z] = 1 ^ F(x, 0, z)": lambda a, f: (
        ((a.sum(2, keepdims=True) - a)[:, 1] == 1) * f[:, 0]
    ),
    "#y[A(x, 0, y) v A(y, 2, z)] < 2 ^ F(x, 1, z)": lambda a, f: (
        (np.maximum(a[:, 0, :, None], a[:, 2]).sum(1) < 2) * f[:, 1]
    ),
    "A(x, 2, y) ^ F(x, r, z)": lambda a, f: a[:, 2].sum(1)[X] * f,
    "A(z, 2, y) ^ F(x, r, z)": lambda a, f: a[:, 2].sum(1)[Z] * f,
    "F(x, 0, y) ^ F(y, 1, z) ^ !F(x, 2, z)": lambda a, f: path(f)[:, 0] * (1 - f[:, 2]),
    "F(x, 0, y) ^ F(y, 0, z) ^ A(x, 0, z)": lambda a, f: f[:, 0] @ f[:, 0] * a[:, 0],
    "#y[F(x, r, y)] >= 2": lambda a, f: f.sum(2) >= 2,
}


@pytest.mark.parametrize("seed, batch", [(0, 10**6), (1, 10**6), (2, 20)])
def test_classes_give_what_flipping_each_atom_does(seed, batch, monkeypatch):
    monkeypatch.setattr(changes, "_BATCH_STATES", batch)
    monkeypatch.setattr(conditioning, "_FEW_ROWS", 0)
    given, true = (np.random.default_rng(seed).random((2, N, 3, N)) < 0.12).astype(int)

    def counts(world):
        return np.array([count(given, world).sum() for count in COUNTS.values()])

    flips = np.array([counts(true ^ own.reshape(true.shape)) for own in np.eye(true.size, dtype=int)])
    flips = flips - counts(true)

    def loss(w):
        return np.logaddexp(0, flips @ w).sum() + w @ w / 8

    text = f"e = {{0,...,{N - 1}}}\nk = {{0,...,2}}\n*A(e, k, e)\nF(e, k, e)\n" + "\n".join(COUNTS)
    fitted, report = lj.learn(lj.MLN.parse(text), {"A": given > 0, "F": true > 0}, query="F", **OPTIONS)
    assert -report.value == pytest.approx(loss(np.asarray(fitted.weights, float)), abs=1e-5)
    assert -report.value <= minimize(loss, np.zeros(len(COUNTS))).fun + 1e-6


def test_twenty_billion_atoms_take_no_join_longer_than_the_facts(monkeypatch):
    """Each of the first 50 constants has 100 facts, so the rule holds for all the atoms that end in those."""
    monkeypatch.setattr(_limits, "GROUNDINGS", 20_000)
    n, heads = 100_000, np.arange(5000)
    facts = np.r_[np.c_[heads + 50, 0 * heads, heads % 50], np.c_[heads, 0 * heads + 1, heads + 50]]
    rules = "listed L = F\nF(x, 1, z)\n#y[L(y, 0, z) ^ y != x] >= 4 ^ F(x, 0, z)"
    model = lj.MLN.parse(f"e = {{0,...,{n - 1}}}\nk = {{0, 1}}\nF(e, k, e)\n{rules}")
    fitted, report = lj.learn(model, {"F": facts}, query="F", prior=np.inf, **OPTIONS)
    assert report.converged and report.exact
    np.testing.assert_allclose(fitted.weights, logit([5000 / n**2, 5000 / (50 * n)]), atol=1e-3)


def test_atoms_that_share_no_grounding_are_not_listed_for_the_standard_errors():
    """Three weights give each linked pair any distribution, so the link is the log odds ratio of their table."""
    table, n = np.array([300, 100, 150, 250]), 10_000
    cell, ends = np.repeat(np.arange(4), table), np.arange(1600).reshape(-1, 2)
    true = np.r_[ends[cell // 2 == 1], ends[cell % 2 == 1, ::-1]]
    rules = "K(x, y) ^ T(x, y) ^ T(y, x)\nK(x, y) ^ T(x, y)\nK(x, y) ^ T(y, x)\nT(x, y)"
    model = lj.MLN.parse(f"e = {{0,...,{n - 1}}}\n*K(e, e)\nT(e, e)\n{rules}")
    data = {"K": ends, "T": np.r_[true, [[0, 5]]]}
    fitted, report = lj.learn(model, data, query="T", prior=np.inf, **OPTIONS)
    assert fitted.weights[0] == pytest.approx(np.log(5), abs=1e-3)
    assert report.standard_errors[0] == pytest.approx((1 / table).sum() ** 0.5, rel=0.03)
