"""Layers on diagrams, against the list of the worlds that keep their constraints."""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import entr, logsumexp, softmax

import lifted_jax as lj
from lifted_jax._solve import tuning

pytestmark = pytest.mark.usefixtures("unoptimised")
ORDERS = "i = {0,...,6}\nr = {0,...,6}\nAt(i, r!)\nAt(x, k) ^ At(y, k) => x = y.\n"
PERMUTATIONS = np.array(list(itertools.permutations(range(7))))
ONE_HOT = np.eye(7)[PERMUTATIONS]


@pytest.fixture(scope="module")
def orders():
    layer = lj.Layer(lj.MLN.parse(ORDERS), inputs=["At"])
    assert "diagram" in repr(layer) and layer.side == "exact"
    return layer


def all_different(count):
    pairs = list(itertools.combinations(range(count), 2))
    unary = lj.Factors(np.c_[:count], np.zeros((count, count)))
    return lj.FactorGraph([count] * count, [unary, lj.Factors(pairs, np.where(np.eye(count), -np.inf, 0))])


def test_every_question_is_exact_under_masks(orders):
    rng, labels = np.random.default_rng(0), np.array([3, -1, -1, 0, -1, -1, -1])
    x = rng.normal(size=(7, 7)).astype(np.float32)
    x[0, :2], x[1, 2], x[2, 3] = -np.inf, -1e30, -1e9
    scores = x.astype(float)[np.arange(7), PERMUTATIONS].sum(1)
    chances = softmax(scores)

    @jax.jit
    def ask(x, labels):
        w = orders(At=x)
        draws = jax.vmap(w.sample)(jax.random.split(jax.random.key(0), 3000))["At"]
        return w.log_prob(At=labels), w.entropy(), w.marginals()["At"], w.argmax()["At"], draws

    log_prob, entropy, marginals, best, draws = ask(x, labels)
    agree = ((labels == PERMUTATIONS) | (labels < 0)).all(1)
    np.testing.assert_allclose([log_prob, entropy], [np.log(chances @ agree), entr(chances).sum()], atol=1e-4)
    np.testing.assert_allclose(marginals, np.tensordot(chances, ONE_HOT, 1), atol=1e-5)
    np.testing.assert_array_equal(best, PERMUTATIONS[scores.argmax()])
    assert (np.sort(draws) == np.arange(7)).all()
    np.testing.assert_allclose(np.eye(7)[draws].mean(0), marginals, atol=0.04)
    assert ask(x, np.array([3, 3, -1, -1, -1, -1, -1]))[0] == -np.inf


def test_second_derivatives_are_covariances(orders):
    x, way = np.random.default_rng(1).normal(size=(2, 7, 7))
    chances, along = softmax(np.tensordot(ONE_HOT, x)), np.tensordot(ONE_HOT, way)
    found = jax.jit(jax.grad(lambda x: (orders(At=x).marginals()["At"] * way).sum()))(x)
    np.testing.assert_allclose(
        found, np.tensordot(chances * (along - chances @ along), ONE_HOT, 1), atol=1e-4
    )


def test_soft_rules_and_mirrored_atoms_are_on_the_arcs(monkeypatch):
    monkeypatch.setattr(tuning, "LAYER_TRIFLE", 0)
    rules = "m = {0,...,4}\nSame(m, m)\nSame(x, x).\nSame(x, y) => Same(y, x).\n"
    rules += "Same(x, y) ^ Same(y, z) => Same(x, z).\n"
    layer = lj.Layer(lj.MLN.parse(rules + "0.7 Same(0, x) ^ Same(1, 4)"), inputs=["Same"])
    assert "diagram" in repr(layer)
    names = np.array(list(itertools.product(range(5), repeat=5)))
    worlds = np.unique(names[:, :, None] == names[:, None], axis=0)
    x, counts = np.random.default_rng(2).normal(size=(5, 5)), worlds[:, 0].sum(1) * worlds[:, 1, 4]
    scores = np.tensordot(worlds, x) + 0.7 * counts
    value, slope = eqx.filter_jit(eqx.filter_value_and_grad(lambda own: own(Same=x).log_partition()))(layer)
    np.testing.assert_allclose(
        [value, *slope.weights], [logsumexp(scores), softmax(scores) @ counts], atol=1e-4
    )


def test_a_call_may_change_or_drop_a_graphs_constraints(monkeypatch):
    monkeypatch.setattr(tuning, "LAYER_ENTRIES", 0)
    monkeypatch.setattr(tuning, "LAYER_SWEEPS", 0)
    layer = lj.Layer(all_different(5), lj.Exact())
    assert "diagram" in repr(layer)
    assert layer(*layer.weights).log_partition() == pytest.approx(np.log(120))
    assert layer(present=np.arange(5) < 2).log_partition() == pytest.approx(np.log(20))
    doubled = jax.jit(lambda table: layer(None, table).log_partition())(np.where(np.eye(5), -np.inf, 1.0))
    assert doubled == pytest.approx(np.log(120) + 10)
    assert jnp.isnan(
        eqx.tree_at(lambda own: own.weights[1], layer, replace_fn=lambda t: t + 1)().log_partition()
    )


def test_constraints_that_no_world_keeps():
    layer = lj.Layer(lj.MLN.parse(ORDERS.replace("i = {0,...,6}", "i = {0,...,7}")), inputs=["At"])
    assert layer(At=np.zeros((8, 7))).log_partition() == -np.inf


def test_masks_are_constraints_if_a_world_avoids_them(monkeypatch):
    monkeypatch.setattr(tuning, "LAYER_ENTRIES", 10_000)
    hard = all_different(7)
    masked = hard.with_tables([np.maximum(own, -1e9) for own in hard.tables])
    x = np.random.default_rng(3).normal(size=(7, 7))
    value = jax.jit(lambda x: lj.Layer(masked)(x).log_partition())(x)
    assert value == pytest.approx(logsumexp(np.tensordot(ONE_HOT, x)), abs=1e-4)
    crowded = lj.Factors(list(itertools.combinations(range(8), 2)), -1e9 * np.eye(7))
    assert np.isfinite(lj.Layer(lj.FactorGraph([7] * 8, [crowded])).tables[0]).all()


def test_a_world_serves_as_labels(orders):
    worlds = orders(At=np.zeros((7, 7)))
    assert worlds.log_prob({"At": PERMUTATIONS[9]}) == pytest.approx(-np.log(len(PERMUTATIONS)))
