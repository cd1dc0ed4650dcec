import itertools
from pathlib import Path

import numpy as np
import optax
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp

import lifted_jax as lj

RULES = "t = {A, B, C}\nS(t)\nK(t)\nS(x)\nK(x)\nS(x) => K(x)\n!(x = y) ^ S(x) ^ S(y)\n"
TRUE_WEIGHTS = np.array([-0.6, -0.9, 1.4, 0.35])
WORLDS = np.array(list(itertools.product((False, True), repeat=6))).reshape(-1, 2, 3)
COUNTS = np.array([[s.sum(), k.sum(), (~s | k).sum(), s.sum() * (s.sum() - 1)] for s, k in WORLDS])


def sample(count):
    p = np.exp(COUNTS @ TRUE_WEIGHTS)
    return np.random.default_rng(0).choice(len(WORLDS), count, p=p / p.sum())


def databases(drawn):
    return [{"S": WORLDS[i, 0], "K": WORLDS[i, 1]} for i in drawn]


def best_weights(drawn, numerator, denominator, prior):
    """By enumeration. The two functions say which worlds each side of the likelihood sums over."""

    def loss(w):
        scores = COUNTS @ w
        return w @ w / (2 * prior**2) + sum(
            logsumexp(scores[denominator(i)]) - logsumexp(scores[numerator(i)]) for i in drawn
        )

    return minimize(loss, np.zeros(4), tol=1e-9).x


def agree(i, predicate):
    return (WORLDS[:, predicate] == WORLDS[i, predicate]).all(1)


def test_weights_are_recovered_from_exact_samples():
    fitted = lj.learn(lj.MLN.parse(RULES), databases(sample(1500)), generative=True)
    np.testing.assert_allclose(fitted.weights, TRUE_WEIGHTS, atol=0.2)


@pytest.mark.parametrize("optimizer", [None, optax.adam(0.1), optax.lbfgs()], ids=["joint", "adam", "lbfgs"])
def test_discriminative_learning_finds_the_conditional_optimum(optimizer):
    drawn = sample(40)
    fitted = lj.learn(lj.MLN.parse(RULES), databases(drawn), query="S", optimizer=optimizer)
    np.testing.assert_allclose(
        fitted.weights, best_weights(drawn, lambda i: [i], lambda i: agree(i, 1), 2), atol=5e-3
    )


def test_hidden_atoms_are_summed_out():
    drawn = sample(30)
    fitted = lj.learn(lj.MLN.parse(RULES, open="K"), [{"S": WORLDS[i, 0]} for i in drawn], query="S", prior=1)
    np.testing.assert_allclose(
        fitted.weights, best_weights(drawn, lambda i: agree(i, 0), lambda i: slice(None), 1), atol=0.03
    )


def test_the_command_expands_templates_and_writes_a_model_that_reads_back(cli, write):
    model = write("m", "Likes(person, food)\nFit(person)\nLikes(x, +f) => Fit(x)\n")
    first = write("a", "Likes(Ann, kale)\nLikes(Bo, Pie)\n") + "," + write("b", "Fit(Ann)\n")
    second = write("c", 'Likes(Cy, "Fried, fish")\nLikes(Di, kale)\nFit(Di)\n')
    assert cli("learn", model, "-t", first, "-t", second, "-q", "Fit", "-o", "out").exit_code == 0
    learned = lj.read("out")
    assert learned.formulas == (
        *(f"Likes(x, {f}) => Fit(x)" for f in ('"kale"', "Pie", '"Fried, fish"')),
        "Fit(a1)",
    )
    assert learned.domains == {"food": ("kale", "Pie", '"Fried, fish"'), "person": ()}
    direct = lj.learn(lj.read(model), [["a", "b"], "c"], query=["Fit"])
    assert (
        learned.weights == pytest.approx(direct.weights, abs=1e-6)
        and learned.weights[0] > 1 > 0 > learned.weights[1]
    )
    assert lj.infer(lj.read("out", write("e", "Likes(Ed, kale)"), query="Fit")).marginals["Fit(Ed)"] > 0.7


def test_unit_clauses_can_be_left_out():
    model = lj.MLN.parse("t = {A, B}\nS(t)\nK(t)\nS(x) => K(x)")
    data = {"S": ["A"], "K": ["A"]}
    assert lj.learn(model, data, query="K").formulas == ("S(x) => K(x)", "K(a1)")
    assert lj.learn(model, data, query="K", unit_clauses=False).formulas == ("S(x) => K(x)",)


@pytest.mark.slow
def test_a_loopy_model_is_learned_through_its_bound():
    """At the optimum, the bound's expected counts are the data's."""
    rng = np.random.default_rng(0)
    labels = rng.random(40) < 0.4
    links = rng.random((40, 40)) < np.where(labels[:, None] == labels, 0.12, 0.06)
    model = lj.MLN.parse(
        f"t = {{{', '.join(map(str, range(40)))}}}\nC(t)\n*L(t, t)\nL(x, y) ^ (C(x) <=> C(y))"
    )
    fitted = lj.learn(model, {"C": labels, "L": links}, query="C", method=lj.GDD(), prior=np.inf)
    assert fitted.weights[0] > 0
    result = lj.infer(fitted.with_evidence("L", true=links), lj.GDD())
    assert result.marginals["C"].mean() == pytest.approx(labels.mean(), abs=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["infer", "m"], "m:2: the formula 'P(x)' has no weight"),
        (["learn", "m", "-t", "d", "-o", "out"], "name the predicates to predict"),
        (["learn", "m", "-t", "d", "-q", "Q", "-o", "out"], "declares no predicate 'Q'"),
        (["learn", "m", "-t", "d", "-q", "P", "-o", "out", "--prior", "0"], "standard deviation"),
        (["learn", "m", "-t", "missing", "-q", "P", "-o", "out"], "missing: cannot be read"),
    ],
)
def test_bad_requests_exit_2(cli, write, arguments, message):
    write("m", "P(t)\nP(x)\n"), write("d", "P(A)\n")
    done = cli(*arguments)
    assert done.exit_code == 2 and message in done.stderr and not Path("out").exists()
