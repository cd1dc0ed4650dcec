"""Approximate and lifted layers, extreme inputs, the module's manners and its messages."""

import copy

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from oracle import factor_case, grid_graph, people, spin_glass
from scipy.special import entr, gammaln, logsumexp, softmax

import lifted_jax as lj

pytestmark = pytest.mark.usefixtures("unoptimised")

SUMS = "image = {A, B}\ndigit = {0,...,9}\ntotal = {0,...,18}\nDigit(image, digit!)\nSum(total!)\n"
SUMS += "Digit(A, a) ^ Digit(B, b) => Sum(a + b).\n0.5 Sum(t) ^ t = 9"


@pytest.fixture(scope="module")
def sums():
    return lj.Layer(lj.MLN.parse(SUMS), inputs=["Digit"])


def test_belief_propagation_is_exact_on_a_tree_with_zeros(float64):
    rng = np.random.default_rng(0)
    pairs, triple = rng.normal(size=(3, 3, 3)), rng.normal(size=(3, 3, 2))
    pairs[0, 1] = -np.inf
    case = factor_case([3] * 5 + [2], [([(0, 1), (1, 2), (3, 1)], pairs), ([(3, 4, 5)], triple)])
    layer = lj.Layer(case.model, lj.BeliefPropagation(), steps=40)
    worlds = layer()
    assert layer.side == "estimate" and "40 sweeps" in repr(layer)
    assert worlds.log_partition() == pytest.approx(case.value())
    assert worlds.entropy() == pytest.approx(entr(softmax(case.scores)).sum())
    np.testing.assert_allclose(worlds.marginals()[:5], list(case.marginals().values())[:5], atol=1e-8)
    assert case.given(dict(enumerate(worlds.argmax().tolist())))[0] == case.value("map")
    assert worlds.log_prob([-1, -1, 2, -1, -1, -1]) == pytest.approx(np.log(case.marginal(2)[2]))
    assert worlds.log_prob([1, -1, -1, -1, -1, -1]) == -np.inf
    draws = jax.vmap(worlds.sample)(jax.random.split(jax.random.key(0), 2000))
    np.testing.assert_allclose(np.bincount(draws[:, 2]) / 2000, case.marginal(2), atol=0.12)


def test_the_default_is_exact_only_where_that_is_cheap():
    narrow, wide = (lj.FactorGraph([2] * n * n, [lj.Factors(*grid_graph(n, 0.3))]) for n in (8, 30))
    assert (lj.Layer(narrow).side, lj.Layer(wide).side) == ("exact", "estimate")
    bethe = lj.Layer(narrow, lj.BeliefPropagation())().log_partition()
    assert bethe == pytest.approx(lj.infer(narrow, lj.BeliefPropagation()).estimate, abs=1e-3)


@pytest.mark.parametrize(("method", "sign"), [(lj.GDD(), 1), (lj.MeanField(), -1)], ids=["upper", "lower"])
def test_a_bound_bounds_the_probability_of_complete_labels(method, sign):
    case = spin_glass(0, 5)
    layer, labels = lj.Layer(case.model, method), np.ones(7, int)
    log_prob = layer().log_prob(labels)
    assert layer.side == ("upper" if sign > 0 else "lower")
    assert 0 < sign * (case.given(dict(enumerate(labels)))[0] - case.value() - log_prob) < 4


def test_a_structure_takes_the_same_labels_and_masks_as_elimination():
    rules = "p = {A, B, C}\nk = {X, Y, Z}\nS(p)\nK(p, k!)\n1.2 S(x) => K(x, X)\n0.7 S(B)\n-0.4 !S(C)"
    model, logits = lj.MLN.parse(rules).with_evidence("S", true=["A"]), np.arange(9.0).reshape(3, 3) / 4
    logits[0, 1], logits[1, 2] = -np.inf, -1e30
    labels = np.array([[-1, 1, -1], [0, 1, -1], [1, -1, 0]])
    exact, found = (
        jax.vmap(lambda y, method=method: lj.Layer(model, method, "K", 300)(K=logits).log_prob(S=y))(labels)
        for method in (None, lj.GDD(split="full"))
    )
    np.testing.assert_allclose(found, exact, atol=1e-4)


def test_a_population_is_an_exact_layer(float64):
    n, weight, logit = 400, 0.004, 0.3
    layer = lj.Layer(lj.MLN.parse(f"{people(n)}V(person)\n{weight} V(x) <=> V(y)"), inputs=["V"])
    assert layer.side == "exact" and "structure" in repr(layer)

    def log_sum(free, true):
        k = np.arange(free + 1)
        ways = gammaln(free + 1) - gammaln(k + 1) - gammaln(free - k + 1)
        return logsumexp(ways + logit * (k + true) + weight * ((k + true) ** 2 + (n - k - true) ** 2))

    log_prob = jax.jit(jax.value_and_grad(lambda logits, labels: layer(V=logits).log_prob(V=labels)))
    for free in (0, 150):
        labels = np.repeat([1, 0, -1], [100, 300 - free, free])
        value, gradient = log_prob(np.full(n, logit), labels)
        assert value == pytest.approx(log_sum(free, 100) - log_sum(n, 0), abs=1e-5)
        marginal = np.exp(log_sum(n - 1, 1) - log_sum(n, 0))
        np.testing.assert_allclose(gradient[: n - free], labels[: n - free] - marginal, atol=1e-6)


def test_extreme_inputs_give_right_values_and_finite_gradients(sums):
    logits = jnp.full((2, 10), -jnp.inf).at[:, 1].set(0).at[:, 2].set(-3000)

    @jax.jit
    def log_prob(total):
        def everything(logits):
            worlds = sums(Digit=logits)
            log_prob, given = worlds.log_prob(Sum=total), worlds.given(Sum=total)
            return log_prob + given.entropy() + given.marginals()["Digit"][0, 1], log_prob

        return jax.grad(everything, has_aux=True)(logits)

    for total, expected in ((2, 0), (4, -6000), (5, -np.inf), (99, -np.inf), (-1, 0)):
        gradient, value = log_prob(total)
        assert value == pytest.approx(expected) and jnp.isfinite(gradient).all()


def test_labels_that_clash_allow_no_world(sums):
    worlds = sums(Digit=jnp.zeros((2, 10))).given(Digit=[3, -1])
    assert worlds.log_prob(Digit=[-1, 4]) == pytest.approx(-np.log(9 + np.exp(0.5)))
    assert worlds.log_prob(Digit=[2, 4]) == -np.inf


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float32, jnp.float64])
def test_answers_have_the_type_of_the_inputs(sums, dtype, float64):
    worlds = jax.eval_shape(lambda logits: sums(Digit=logits).marginals(), jnp.zeros((2, 10), dtype))
    assert {array.dtype for array in worlds.values()} == {jnp.dtype(dtype)}


def test_a_layer_is_trained_saved_and_copied_as_any_module(sums, tmp_path):
    logits, totals = jnp.zeros((8, 2, 10)), jnp.array([9] * 4 + [3] * 4)
    optimizer = optax.sgd(2.0)

    @eqx.filter_jit
    def step(layer, state):
        def loss(layer):
            return -jax.vmap(lambda x, y: layer(Digit=x).log_prob(Sum=y))(logits, totals).mean()

        updates, state = optimizer.update(eqx.filter_grad(loss)(layer), state)
        return eqx.apply_updates(layer, updates), state

    layer, state = sums, optimizer.init(sums)
    for _ in range(30):
        layer, state = step(layer, state)
    assert jax.tree.leaves(layer) == [layer.weights] and layer.weights[0] == pytest.approx(
        np.log(9), abs=1e-3
    )
    eqx.tree_serialise_leaves(tmp_path / "layer", layer)
    loaded = eqx.tree_deserialise_leaves(tmp_path / "layer", lj.Layer(lj.MLN.parse(SUMS), inputs=["Digit"]))
    assert loaded.weights == layer.weights and eqx.tree_equal(copy.deepcopy(layer), layer)


GRAPH = lj.FactorGraph([2, 3], [lj.Factors([[0, 1]], np.zeros((2, 3)))])
ZEROS = np.zeros((2, 10))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda sums: sums(), r"layer\(Digit=log_odds\)"),
        (lambda sums: sums(Digit=np.zeros((5, 2, 10))), "jax.vmap makes a batch"),
        (lambda sums: sums(Digit=ZEROS * np.nan), "has NaN"),
        (lambda sums: sums(Digit=ZEROS).log_prob(Sum=19), "from 0 to 18"),
        (lambda sums: sums(Digit=ZEROS).log_prob(Sum=1.0), "must be integers"),
        (lambda sums: sums(Digit=ZEROS).log_prob(Total=1), "declares no predicate 'Total'"),
        (lambda sums: sums(Digit=ZEROS).log_prob(7), "by predicate"),
        (
            lambda _: lj.Layer(lj.MLN.parse("p = {A}\nP(p)").with_evidence({"P(A)": True}), inputs=["P"]),
            "decides every atom",
        ),
        (lambda _: lj.Layer(GRAPH, inputs=["P"]), "takes its tables"),
        (lambda _: jax.vmap(lj.Layer(GRAPH))(np.zeros((2, 2, 3))).entropy(), "under jax.vmap"),
        (lambda _: lj.Layer(GRAPH)(ZEROS), r"shape \(2, 3\)"),
        (lambda _: lj.Layer(GRAPH)(present=[True]), "present must have shape"),
        (lambda _: lj.Layer(GRAPH)().log_prob([2, 2]), "from 0 to 1"),
    ],
)
def test_a_mistake_gets_a_message(sums, call, message):
    with pytest.raises(lj.InputError, match=message):
        call(sums)


def test_inputs_too_large_to_hold_are_refused():
    model = lj.MLN.parse("p = {1, ..., 100000}\nS(p)\nK(p, p)\n0.1 K(x, y) ^ S(x)")
    with pytest.raises(lj.InputError, match=r"\(K\) have 10,000,000,000 atoms.*limit is 20,000,000"):
        lj.Layer(model, inputs="K")
    with pytest.raises(lj.InputError, match="10,000,000,000 states"):
        lj.Layer(lj.FactorGraph([10**10], []))
