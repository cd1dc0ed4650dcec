"""Mean field on contracted rules as a layer, against sums over all the worlds."""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import entr, expit, logsumexp

import lifted_jax as lj

pytestmark = pytest.mark.usefixtures("unoptimised")
TRANSITIVE = "Same(x, y) ^ Same(y, z) => Same(x, z)"
WORLDS = np.array(list(itertools.product([0, 1], repeat=9))).reshape(-1, 3, 3)
KEPT = 27 - np.einsum("wxy,wyz,wxz->w", WORLDS, WORLDS, 1 - WORLDS)


def mentions(size, rules):
    return lj.MLN.parse(f"m = {{0,...,{size - 1}}}\nSame(m, m)\n{rules}")


def test_the_bound_and_its_gradients_are_those_of_its_marginals(float64):
    layer = lj.Layer(mentions(3, f"0.7 {TRANSITIVE}"), lj.MeanField(), "Same", 60)
    logits = np.random.default_rng(0).normal(size=(3, 3))
    logits[0, 1] = -np.inf
    scores = 0.7 * KEPT + np.where(WORLDS, logits, 0).sum((1, 2))
    value, (slopes, by_input) = eqx.filter_value_and_grad(lambda own: own[0](Same=own[1]).log_partition())(
        (layer, jnp.asarray(logits))
    )
    chances = np.asarray(layer(Same=logits).marginals()["Same"])
    joint = np.where(WORLDS, chances, 1 - chances).prod((1, 2))
    assert layer.side == "lower" and logsumexp(scores) - 0.5 < value < logsumexp(scores)
    assert value == pytest.approx(joint[joint > 0] @ scores[joint > 0] + entr(joint).sum())
    assert slopes.weights[0] == pytest.approx(joint @ KEPT)
    np.testing.assert_allclose(by_input, chances, atol=1e-6)

    labels = np.stack([WORLDS[5], WORLDS[-1]])
    found = jax.vmap(lambda own: layer(Same=logits).log_prob(Same=own))(labels)
    np.testing.assert_allclose(found, [scores[5] - value, -np.inf])


def test_labels_and_samples_keep_a_relation_symmetric():
    model = mentions(3, f"Same(x, x).\nSame(x, y) => Same(y, x).\n0.7 {TRANSITIVE}")
    logits = np.random.default_rng(1).normal(size=(3, 3))
    worlds = lj.Layer(model, lj.MeanField(), "Same")(Same=logits)
    labels = np.array([[-1, 1, -1], [-1, -1, -1], [-1, 0, -1]])
    given = worlds.given(Same=labels)
    free = expit(logits[0, 2] + logits[2, 0] - 2 * 0.7)
    expected = [[1, 1, free], [1, 1, 0], [free, 0, 1]]
    np.testing.assert_allclose(given.marginals()["Same"], expected, atol=1e-5)
    samples = jax.vmap(given.sample)(jax.random.split(jax.random.key(0), 500))["Same"]
    assert (samples == samples.swapaxes(1, 2)).all()
    np.testing.assert_allclose(samples.mean(0), expected, atol=0.06)


def test_hard_transitivity_mends_noisy_matches():
    rng = np.random.default_rng(0)
    entity = rng.integers(12, size=60)
    truth = entity[:, None] == entity
    logits = rng.normal(np.where(truth, 1.5, -2.5), 1.5)
    layer = lj.Layer(
        mentions(60, f"Same(x, x).\nSame(x, y) => Same(y, x).\n{TRANSITIVE}."), lj.MeanField(), "Same"
    )
    found = np.asarray(layer(Same=logits).argmax()["Same"])
    assert layer.side == "estimate" and ((found @ found > 0) == found).all()
    assert (found != truth).sum() < ((logits + logits.T > 0) != truth).sum() / 3


def test_a_stiff_model_takes_the_default_layer_to_a_fixed_point():
    """Half steps oscillate here. Off the diagonal, all atoms have about one probability."""
    size = 200
    layer = lj.Layer(mentions(size, f"0.5 {TRANSITIVE}"), inputs="Same")
    found = np.asarray(layer(Same=jnp.zeros((size, size))).marginals()["Same"])
    chance = found[0, 1]
    field = -0.5 * (size - 2) * (2 * chance * (1 - chance) - chance**2) - chance * (1 - found[0, 0])
    assert "mean field" in repr(layer) and found.dtype == np.float32
    assert chance == pytest.approx(expit(field), rel=0.02)
