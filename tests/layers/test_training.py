"""Padding, weight decay and other libraries' training loops."""

import equinox as eqx
import jax
import numpy as np
import optax
import pytest
from oracle import factor_case

import lifted_jax as lj

pytestmark = pytest.mark.usefixtures("unoptimised")

BARRED = np.where(np.eye(3, k=2), -np.inf, 0.5)


def chain(length):
    places = np.arange(length)
    return factor_case(
        [3] * length, [(places[:, None], np.arange(3.0)), (np.c_[places[:-1], places[1:]], BARRED)]
    )


@pytest.fixture(scope="module")
def crf():
    return lj.Layer(chain(4).model)


@pytest.mark.parametrize("labels", [[1, -100, 2, -100], [1, -2, 2, 999], [1, -(2**40), 2, 2**40]])
def test_negative_labels_and_those_at_absent_places_are_unobserved(crf, labels):
    case, present = chain(3), np.arange(4) < 3
    right = np.logaddexp.reduce(case.given({0: 1, 2: 2})) - case.value()
    assert crf(present=present).log_prob(labels) == pytest.approx(right, rel=1e-5)


def test_weight_decay_leaves_a_constraint_alone(crf):
    optimiser, labels = optax.adamw(0.1, weight_decay=1.0), np.array([0, 1, 2, 7])

    @jax.jit
    def step(layer, state, present):
        def loss(layer):
            return 0.01 * optax.tree.norm(layer, squared=True) - layer(present=present).log_prob(labels)

        value, slopes = jax.value_and_grad(loss)(layer)
        updates, state = optimiser.update(slopes, state, layer)
        return eqx.apply_updates(layer, updates), state, value

    layer, state, losses = crf, optimiser.init(crf), []
    for _ in range(20):
        layer, state, value = step(layer, state, np.arange(4) < 3)
        losses.append(value)
    assert losses[-1] < losses[0] - 1 and all(np.isfinite(leaf).all() for leaf in layer.weights)
    np.testing.assert_array_equal(np.isneginf(layer.tables[1]), np.isneginf(BARRED))
    for worlds in (layer(present=np.ones(4, bool)), layer(*layer.weights, present=np.ones(4, bool))):
        assert worlds.log_prob([0, 2, 0, 0]) == -np.inf


def test_a_layers_weights_train_in_flax_nnx():
    nnx = pytest.importorskip("flax.nnx")

    class Model(nnx.Module):
        def __init__(self, layer):
            self.layer = nnx.data(jax.tree.map(nnx.Param, layer))

    @nnx.jit
    def step(model, optimiser):
        optimiser.update(model, nnx.grad(lambda own: -own.layer().log_prob(S=np.array([1, 1, 1, 0])))(model))

    model = Model(lj.Layer(lj.MLN.parse("p = {A, B, C, D}\nS(p)\n0 S(x)")))
    optimiser = nnx.Optimizer(model, optax.sgd(1.0), wrt=nnx.Param)
    for _ in range(20):
        step(model, optimiser)
    assert model.layer.weights[0] == pytest.approx(np.log(3), abs=1e-4)
