"""Scopes and closed predicates that come with each example, against `infer` on that example."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lifted_jax as lj

N = 6


def graph_of(unaries, edges, tables):
    return lj.FactorGraph([3] * N, [lj.Factors(np.arange(N)[:, None], unaries), lj.Factors(edges, tables)])


def chain_layer(method=None):
    return lj.Layer(graph_of(np.zeros((N, 3)), np.c_[: N - 1, 1:N], np.eye(3)), method)


def test_each_example_has_its_own_forest():
    rng, layer = np.random.default_rng(0), chain_layer()
    unaries, tables = rng.normal(size=(3, N, 3)), rng.normal(size=(3, N + 1, 3, 3))
    trees = [rng.permutation(N)[np.c_[rng.integers(np.arange(1, N)), 1:N]] for _ in range(3)]
    edges = np.array([[*tree, (2, 2), (-1, -1)] for tree in trees])  # a loop scores its table's diagonal
    edges[0, :2] = -1
    labels = rng.integers(3, size=N)

    def answers(unaries, tables, edges):
        worlds = layer(unaries, tables, scopes=(None, edges))
        assert worlds.side != "exact"
        return worlds.log_partition(), worlds.marginals(), worlds.log_prob(labels), worlds.argmax()

    found = jax.jit(jax.vmap(answers))(unaries, tables, edges)
    for own, pairs, rows, value, marginals, log_prob, best in zip(
        unaries, tables, edges, *found, strict=True
    ):
        graph = graph_of(own, rows[rows[:, 0] >= 0], pairs[rows[:, 0] >= 0])
        right, most = lj.infer(graph), lj.infer(graph, task="map")
        assert value == pytest.approx(right.upper, abs=1e-3)
        np.testing.assert_allclose(marginals, [right.marginals[v] for v in range(N)], atol=1e-3)
        assert log_prob == pytest.approx(float(lj.score(graph, labels)) - right.upper, abs=1e-3)
        assert float(lj.score(graph, np.asarray(best))) == pytest.approx(most.upper)


def test_padding_and_absent_variables_have_no_gradient():
    layer, edges = chain_layer(), np.array([[0, 3], [-1, -1], [3, 5]])
    slopes = jax.grad(
        lambda t: layer(None, t, scopes=(None, edges), present=np.arange(N) < 5).log_partition()
    )
    np.testing.assert_allclose(slopes(jnp.zeros((3, 3, 3))).sum((1, 2)), [1, 0, 0], atol=1e-5)


def test_wrong_scopes_are_refused():
    layer, edges = chain_layer(), np.array([[0, N]])
    for scopes, message in [
        ((None, edges), "names variable 6"),
        (edges, "takes a tuple"),
        ((None, edges[:, :1]), "must have shape"),
        ((None, edges / 2), "must be integers"),
    ]:
        with pytest.raises(lj.InputError, match=message):
            layer(scopes=scopes)
    with pytest.raises(lj.InputError, match="takes no scopes"):
        chain_layer(lj.Exact())(scopes=(None, edges - 1))
    assert np.isnan(jax.jit(lambda own: layer(scopes=(None, own)).log_partition())(edges))


PEOPLE = "p = {0,...,3}\n*Friends(p, p)\nSmokes(p)\n"
RULES = {
    "pairs": "0.8 Friends(x, y) ^ Smokes(x) => Smokes(y)\n0.3 Friends(x, x)",
    "paths": "0.6 Friends(x, y) ^ Friends(y, z) ^ !Friends(x, z) => (Smokes(x) <=> Smokes(z))",
    "hard": "Friends(x, y) ^ x < y ^ Smokes(x) => !Smokes(y).",
    "exists": "1.1 Smokes(x) => EXIST y (Friends(x, y) ^ !Smokes(y))",
}


def observed(model, friends, log_odds):
    return model.with_data(facts={"Friends": np.argwhere(friends)}).with_soft_evidence("Smokes", log_odds)


@pytest.mark.parametrize("name", RULES)
def test_a_closed_input_is_evidence(name):
    rng, model = np.random.default_rng(1), lj.MLN.parse(PEOPLE + RULES[name])
    # The input replaces the model's own facts.
    layer = lj.Layer(model.with_data(facts={"Friends": [(0, 1)]}), inputs=["Smokes", "Friends"])
    friends, log_odds = rng.random((3, 4, 4)) < 0.4, rng.normal(size=(3, 4))
    assert layer.side == "exact"

    def answers(friends, log_odds):
        worlds = layer(Smokes=log_odds, Friends=friends)
        return worlds.log_partition(), worlds.marginals()

    values, marginals = jax.jit(jax.vmap(answers))(friends, log_odds)
    assert set(marginals) == {"Smokes"}
    for *example, value, own in zip(friends, log_odds, values, marginals["Smokes"], strict=True):
        right = lj.infer(observed(model, *example))
        assert value == pytest.approx(right.upper, abs=1e-4)
        np.testing.assert_allclose(own, right.marginals["Smokes"], atol=1e-4)


def test_a_closed_choice_feeds_a_function():
    rules = "d = {0,...,2}\ns = {0,...,4}\nA(d!)\nB(d!)\nSum(s!)\nA(a) ^ B(b) => Sum(a + b)."
    layer, scores = lj.Layer(lj.MLN.parse(rules, closed="B"), inputs=["A", "B"]), np.log([0.2, 0.3, 0.5])
    ask = jax.jit(lambda chosen: layer(A=scores, B=chosen).log_prob(Sum=2))
    np.testing.assert_allclose([ask(row) for row in np.eye(3)], scores[::-1], atol=1e-5)
    assert ask(np.ones(3)) == -np.inf


@pytest.mark.parametrize("method", [lj.BeliefPropagation(), lj.MeanField()])
def test_an_approximate_layer_matches_one_built_on_the_evidence(method):
    rng, model = np.random.default_rng(2), lj.MLN.parse(PEOPLE + RULES["pairs"])
    friends, log_odds = rng.random((4, 4)) < 0.6, rng.normal(size=4)
    found = lj.Layer(model, method, ["Smokes", "Friends"], steps=20)(Smokes=log_odds, Friends=friends * 1)
    right = lj.Layer(observed(model, friends, log_odds), method, "Smokes", steps=20)(Smokes=log_odds)
    assert found.log_partition() == pytest.approx(float(right.log_partition()), abs=1e-4)
    np.testing.assert_allclose(found.marginals()["Smokes"], right.marginals()["Smokes"], atol=1e-4)


def test_wrong_facts_are_refused():
    layer = lj.Layer(lj.MLN.parse(PEOPLE + RULES["pairs"]), inputs="Friends")
    with pytest.raises(lj.InputError, match="takes Booleans"):
        layer(Friends=np.full((4, 4), 0.5))
    with pytest.raises(lj.InputError, match="takes no labels"):
        layer(Friends=np.eye(4)).log_prob(Friends=np.eye(4, dtype=int))
    with pytest.raises(lj.InputError, match="takes log-odds"):
        lj.Layer(lj.MLN.parse(PEOPLE + RULES["pairs"]), inputs="Smokes")(Smokes=np.ones(4, bool))


def test_constraints_that_no_fact_changes_are_compiled():
    rules = (
        "i = {0,...,9}\n*Barred(i, i)\nAt(i, i!)\nAt(x, k) ^ At(y, k) => x = y.\nBarred(x, k) => !At(x, k)."
    )
    layer = lj.Layer(lj.MLN.parse(rules), inputs="Barred")
    assert layer.side == "exact"
    derangements = 1_334_961
    assert float(layer(Barred=np.eye(10)).log_partition()) == pytest.approx(np.log(derangements), abs=1e-4)


def test_a_recursive_rule_follows_a_closed_input():
    model = lj.MLN.parse("n = {0,...,2}\n*Edge(n, n)\nReach(n)\nReach(0).\nReach(y) :- Reach(x), Edge(x, y).")
    layer = lj.Layer(model, inputs="Edge")
    for edges, reached in (np.eye(3, k=1), [1, 1, 1]), (np.eye(3)[[0, 2, 1]], [1, 0, 0]):
        np.testing.assert_allclose(layer(Edge=edges).marginals()["Reach"], reached, atol=1e-5)


def test_a_loopy_graph_has_a_safe_log_prob_whatever_its_padding():
    layer, edges = chain_layer(), np.array(np.triu_indices(N, 1)).T
    padded = np.r_[edges, np.full((20, 2), -1)]
    plain, found = (
        float(layer(None, 3 * np.eye(3), scopes=(None, own)).log_prob(np.zeros(N, int)))
        for own in (edges, padded)
    )
    assert -np.inf < found <= 0
    assert found == pytest.approx(plain, abs=1e-3)
