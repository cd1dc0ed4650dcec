"""The default layer beyond exact inference, against sums over all the worlds and central differences."""

import itertools

import jax
import numpy as np
import pytest
from scipy.special import logsumexp

import lifted_jax as lj
from lifted_jax._errors import Refusal
from lifted_jax._methods import layer_planner

pytestmark = pytest.mark.usefixtures("unoptimised")
PAIRS = np.array(list(itertools.combinations(range(4), 2)))


@pytest.fixture(autouse=True)
def nothing_is_exact(monkeypatch):
    monkeypatch.setattr(
        layer_planner, "_exact_layer", lambda *_: Refusal("these models stand for larger ones")
    )


def complete_graph(table):
    unary = lj.Factors(np.c_[:4], np.zeros((4, len(table))))
    return lj.FactorGraph([len(table)] * 4, [unary, lj.Factors(PAIRS, table)])


def log_sum(scores, table, labels=(-1,) * 4):
    worlds = np.array(list(itertools.product(*(range(len(table)) if y < 0 else [y] for y in labels))))
    return logsumexp(scores[range(4), worlds].sum(1) + table[*worlds[:, PAIRS].T].sum(0))


def test_a_ranking_has_a_bound_that_scaling_brings_to_sinkhorns():
    rules = "i = {0,...,3}\nr = {0,...,3}\nAt(i, r!)\nAt(x, k) ^ At(y, k) => x = y."
    layer, apart = lj.Layer(lj.MLN.parse(rules), inputs="At"), np.where(np.eye(4), -np.inf, 0)
    scores = np.random.default_rng(0).normal(size=(4, 4))
    scaled = np.exp(scores)
    for _ in range(200):
        scaled = (scaled / scaled.sum(0)).T
    whole, worlds = (scaled * (scores - np.log(scaled))).sum(), layer(At=scores)
    assert layer.side == "upper" and worlds.settled and whole > log_sum(scores, apart)
    np.testing.assert_allclose(worlds.marginals()["At"], scaled, atol=1e-3)
    labels = np.array([[2, 0, 1, 3], [2, 0, 1, -1], [-1] * 4, [1, 1, -1, -1]])
    found = jax.vmap(lambda own: worlds.log_prob(At=own))(labels)
    score = log_sum(scores, apart, labels[0])
    np.testing.assert_allclose(found, [score - whole, score - whole, 0, -np.inf], atol=1e-3)


def test_a_count_of_states_is_scaled_as_a_clique_is():
    layer = lj.Layer(lj.MLN.parse("i = {0,...,8}\nr = {0,...,8}\nAt(i, r!)\n#x[At(x, k)] = 1."), inputs="At")
    scores = np.tile(np.arange(9.0), (9, 1))
    assert layer(At=scores).log_partition() == pytest.approx(scores[0].sum() + 9 * np.log(9), abs=1e-3)


def test_cliques_lapse_with_the_variables_that_they_rest_on():
    apart = np.where(np.eye(4), -np.inf, 0)
    layer, scores = lj.Layer(complete_graph(apart)), 9.0 * np.eye(4)[[0, 0, 0, 0]]
    value = jax.jit(lambda present: layer(scores, present=present).log_partition())
    assert log_sum(scores, apart) < value(np.ones(4, bool)) < 15
    assert value(np.arange(4) == 2) == pytest.approx(logsumexp(scores[2]), abs=1e-3)


def test_a_huge_mask_leaves_the_bound_as_a_zero_does():
    implies = np.array([[0, 0], [-np.inf, 0]])
    layer, scores = lj.Layer(complete_graph(implies)), np.random.default_rng(3).normal(size=(4, 2))
    masked = np.stack([np.where(np.eye(4, 2, -1)[:, ::-1], mask, scores) for mask in (-1e9, -np.inf)])
    found = jax.vmap(lambda own: layer(own).log_partition())(masked)
    np.testing.assert_allclose(found, log_sum(masked[1], implies), atol=1e-2)


def test_bethes_value_serves_only_where_it_passes_its_check(float64):
    layer, scores = (
        lj.Layer(complete_graph(np.zeros((3, 3)))),
        np.random.default_rng(1).normal(size=(4, 3)) / 4,
    )
    step = jax.jit(jax.value_and_grad(lambda t, labels: layer(scores, t * np.eye(3)).log_prob(labels)))
    for labels in np.array([[0, 0, 0, 0], [0, -1, 2, -1]]):
        weak = 0.3 * np.eye(3)
        assert step(0.3, labels)[0] == pytest.approx(
            log_sum(scores, weak, labels) - log_sum(scores, weak), abs=0.03
        )
        for strength in (0.3, 1.0, 3.0, -6.0):
            value, slope = step(strength, labels)
            change = step(strength + 1e-6, labels)[0] - step(strength - 1e-6, labels)[0]
            assert value < 0 and slope != 0 and slope == pytest.approx(float(change) / 2e-6, abs=1e-5)


def test_unsettled_messages_say_so_and_have_true_derivatives(float64):
    rng = np.random.default_rng(2)
    layer = lj.Layer(complete_graph(np.zeros((2, 2))), lj.BeliefPropagation(), steps=12)
    scores, way = rng.normal(size=(2, 4, 2))

    def worlds(t, strength):
        return layer(scores + t * way, strength * np.eye(2))

    slope = jax.jit(jax.value_and_grad(lambda *given: worlds(*given).log_partition()))
    curvature = jax.jit(jax.grad(lambda *given: slope(*given)[1]))
    for strength, is_settled in ((0.05, True), (-4.0, False)):
        changes = (np.array(slope(1e-5, strength)) - np.array(slope(-1e-5, strength))) / 2e-5
        np.testing.assert_allclose([slope(0.0, strength)[1], curvature(0.0, strength)], changes, atol=1e-6)
        assert worlds(0.0, strength).settled == is_settled


def test_mean_field_that_misses_the_labels_phase_still_has_a_gradient():
    """The inputs lead mean field to no matches, but the rule makes all matches far more likely."""
    model = lj.MLN.parse("m = {0,...,3}\nSame(m, m)\n2 Same(x, y) ^ Same(y, z) ^ x != y ^ y != z ^ x != z")
    layer, ones = lj.Layer(model, lj.MeanField(), "Same", 3), np.ones((4, 4), int)
    logits = np.where(np.eye(4), 9.0, -3.7)
    value, slopes = jax.value_and_grad(lambda own: layer(Same=own).log_prob(Same=ones))(logits)
    odds = np.exp(-np.where(np.eye(4), 9.0, 4 * 2 - 3.7))
    assert value == pytest.approx(-np.log1p(odds.sum()), abs=1e-4)
    np.testing.assert_allclose(slopes, odds / (1 + odds.sum()), atol=1e-5)
