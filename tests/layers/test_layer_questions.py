"""A layer's best worlds, divergences and semantic loss, against enumeration."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import ROOT
from oracle import factor_case, spin_glass
from scipy.special import expit, log_softmax, logsumexp, rel_entr, softmax

import lifted_jax as lj

pytestmark = pytest.mark.usefixtures("unoptimised")

SIZES = [3, 3, 3, 3, 2]
RNG = np.random.default_rng(0)
FIELDS, OTHER_FIELDS = RNG.normal(size=(2, 4, 3))
PAIRS = np.where(np.eye(3, dtype=bool), -np.inf, RNG.normal(size=(3, 3)))
RING = [(0, 1), (1, 2), (2, 0), (2, 3)]
UNIT = np.array([-np.inf, 0.3])


def ring(fields=FIELDS, pairs=PAIRS, unit=UNIT):
    return factor_case(SIZES, [(np.arange(4)[:, None], fields), (RING, pairs), ([(4,)], unit)])


@pytest.fixture(scope="module")
def layer():
    return lj.Layer(ring().model)


def test_the_best_worlds_are_ranked_until_none_is_left(layer):
    def total(fields):
        worlds, scores = layer(fields).top_k(14)
        return scores[:3].sum(), (worlds, scores)

    batch = np.stack([FIELDS, 0 * FIELDS])  # in the second, worlds tie
    slopes, found = jax.jit(jax.vmap(jax.grad(total, has_aux=True)))(batch)
    for fields, slope, worlds, scores in zip(batch, slopes, *map(np.asarray, found), strict=True):
        case = ring(fields)
        np.testing.assert_allclose(scores, np.sort(case.scores)[::-1][:14], atol=1e-5)
        own = [case.given(dict(enumerate(world)))[0] for world in worlds[:12]]
        np.testing.assert_allclose(own, scores[:12], atol=1e-5)
        assert len(np.unique(worlds[:12], axis=0)) == 12 and (worlds[12:] == -1).all()
        np.testing.assert_array_equal(slope, np.eye(3)[worlds[:3, :4]].sum(0))


def test_the_best_worlds_keep_a_rule_and_a_label():
    layer, logits = lj.Layer(lj.read(ROOT / "examples/sum.mln"), inputs="Digit"), np.sin(np.arange(20.0))
    logits = logits.reshape(2, 10)
    worlds, scores = layer(Digit=logits).given(Sum=7).top_k(5)
    right = logits[0, :8] + logits[1, 7::-1]
    order = np.argsort(-right)[:5]
    np.testing.assert_allclose(scores, right[order], atol=1e-5)
    np.testing.assert_array_equal(worlds["Digit"], np.c_[order, 7 - order])


def test_the_best_worlds_of_a_diagram_are_permutations():
    rules = lj.MLN.parse("i = {0,...,7}\nr = {0,...,7}\nAt(i, r!)\nAt(x, k) ^ At(y, k) => x = y.")
    layer, logits = lj.Layer(rules, inputs="At"), np.random.default_rng(2).normal(size=(8, 8))
    orders = np.array(list(itertools.permutations(range(8))))
    right = logits[np.arange(8), orders].sum(1)
    worlds, scores = layer(At=logits).top_k(6)
    assert "diagram" in repr(layer)
    np.testing.assert_array_equal(worlds["At"], orders[np.argsort(-right)[:6]])
    np.testing.assert_allclose(scores, -np.sort(-right)[:6], atol=1e-5)


def test_divergences_and_their_slopes(layer):
    @jax.jit
    def divergences(other, labels):
        def of(own, other):
            p, q = layer(own).given(labels), layer(other)
            return p.kl_divergence(q), p.cross_entropy(q)

        return jax.value_and_grad(of, (0, 1), has_aux=True)(FIELDS, other)

    def right(own, other, first):
        case = ring(own)
        p = softmax(np.where((case.values[0] == first) | (first < 0), case.scores, -np.inf))
        q = softmax(ring(other).scores)
        return rel_entr(p, q).sum(), -p[p > 0] @ np.log(q[p > 0])

    ways = 1e-5 * np.random.default_rng(1).normal(size=(2, 4, 3))
    for first in (-1, 2):
        values, slopes = divergences(OTHER_FIELDS, np.array([first, -1, -1, -1, -1]))
        np.testing.assert_allclose(values, right(FIELDS, OTHER_FIELDS, first), rtol=1e-5)
        up, down = (right(FIELDS + s * ways[0], OTHER_FIELDS + s * ways[1], first)[0] for s in (1, -1))
        assert (np.array(slopes) * ways).sum() == pytest.approx((up - down) / 2, rel=1e-3)


def test_a_divergence_is_infinite_only_if_a_possible_world_is_forbidden(layer):
    @jax.jit
    def divergence(own, other, labels, others):
        return layer(own).given(labels).kl_divergence(layer(other).given(others))

    free, first, two = np.full(5, -1), np.array([0, -1, -1, -1, -1]), np.array([0, 1, -1, -1, -1])
    unlikely, barred = FIELDS.copy(), FIELDS.copy()
    unlikely[1, 0], barred[1, 0] = -500, -np.inf
    assert divergence(unlikely, barred, free, free) == divergence(FIELDS, FIELDS, first, two) == np.inf
    assert divergence(FIELDS, barred, first, first) == pytest.approx(0, abs=1e-5)
    assert divergence(FIELDS, FIELDS, two, np.array([-1, 1, 2, -1, -1])) == pytest.approx(0, abs=1e-5)


def test_a_graphs_constraints_hold_with_the_probability_of_its_valid_worlds(layer):
    unit = np.array([0.5, -0.2])
    alone = ring(log_softmax(FIELDS, 1), np.zeros((3, 3)), log_softmax(unit))
    is_valid = np.isfinite(ring().scores)
    found = jax.jit(lambda labels: layer(FIELDS, None, unit).given(labels).log_prob_constraints())
    assert found(np.full(5, -1)) == pytest.approx(logsumexp(alone.scores[is_valid]), rel=1e-5)
    right = logsumexp(alone.scores[is_valid & (alone.values[0] == 1)]) - np.log(alone.marginal(0)[1])
    assert found(np.array([1, -1, -1, -1, -1])) == pytest.approx(right, rel=1e-5)
    assert found(np.array([1, 1, -1, -1, -1])) == -np.inf


def test_the_semantic_loss_of_rules_leaves_out_the_soft_ones():
    rules = "p = {A, B, C}\nS(p)\nT(p)\nU(p)\nS(x) => T(x).\n2 S(x) ^ U(x)\n0.7 T(A)\n0.4 !T(B)"
    layer = lj.Layer(lj.MLN.parse(rules).with_evidence("S", true=["C"]), inputs="S")
    logits, chances = np.array([0.3, -1.0, 5.0]), expit([0.7, -0.4, 0])
    loss = jax.jit(jax.value_and_grad(lambda own: -layer(S=own).log_prob_constraints()))
    smokes = np.append(expit(logits[:2]), 1)
    holds = 1 - smokes * (1 - chances)
    value, slope = loss(logits)
    assert value == pytest.approx(-np.log(holds).sum(), rel=1e-5)
    np.testing.assert_allclose(slope, (1 - chances) * smokes * (1 - smokes) / holds, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda layer: layer().top_k(0), "k must be an integer, 1 or more"),
        (lambda layer: layer().top_k(10**8), "ask for fewer"),
        (lambda _: lj.Layer(spin_glass(0, 5).model, lj.BeliefPropagation())().top_k(2), "needs an exact"),
        (lambda layer: layer().kl_divergence(lj.Layer(ring().model)()), "the same layer"),
        (lambda layer: layer().cross_entropy(jax.vmap(layer)(jnp.zeros((2, 4, 3)))), "under jax.vmap"),
    ],
)
def test_a_mistake_gets_a_message(layer, call, message):
    with pytest.raises(lj.InputError, match=message):
        call(layer)
