import itertools

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import comb, logit, logsumexp, softmax

import lifted_jax as lj

PLAIN = {"prior": np.inf, "unit_clauses": False}


@pytest.mark.parametrize("objective", ["auto", "bethe", "bound"])
def test_many_small_databases_give_the_likelihood_of_enumeration(objective, write):
    rng, worlds = np.random.default_rng(0), np.array(list(itertools.product((0, 1), repeat=3)))
    cues, labels = rng.random((2, 60, 3)) < 0.5
    labels[:, 1] = np.where(rng.random(60) < 0.6, labels[:, 0], labels[:, 1])
    text = "---\n".join(
        f"Next(A{n}, B{n})\nNext(B{n}, C{n})\n"
        + "".join(f"{'!' * (not on[i])}{name}({'ABC'[i]}{n})\n" for name, on in own for i in range(3))
        for n, own in enumerate([("Cue", cue), ("P", label)] for cue, label in zip(cues, labels, strict=True))
    )

    def counts(cue, p):
        return np.stack(np.broadcast_arrays((cue * p).sum(-1), (p[..., 1:] * p[..., :-1]).sum(-1)), -1)

    def loss(w):
        return logsumexp(counts(cues[:, None], worlds) @ w, 1).sum() - (counts(cues, 1 * labels) @ w).sum()

    model = lj.MLN.parse("Cue(t)\nNext(t, t)\nP(t)\nCue(x) ^ P(x)\nNext(x, y) ^ P(x) ^ P(y)")
    fitted = lj.learn(model, write("d", text), query="P", objective=objective, **PLAIN)
    np.testing.assert_allclose(fitted.weights, minimize(loss, np.zeros(2)).x, atol=0.02)


def test_large_databases_of_one_shape_are_still_counted_exactly():
    model = lj.MLN.parse("p = {1,...,60}\nS(p)\nS(x)\nS(x) ^ S(y)")
    sizes, k = np.arange(10, 50), np.arange(61)
    data = [{"S": np.arange(60) < size} for size in sizes]
    fitted, report = lj.learn(model, data, query="S", prior=np.inf, return_report=True)
    p = softmax(np.log(comb(60, k)) + fitted.weights @ np.array([k, k**2]))
    assert report.exact and [p @ k, p @ k**2] == pytest.approx([sizes.mean(), (sizes**2).mean()], rel=1e-4)


@pytest.mark.parametrize("objective", ["auto", "pseudo", "bethe", "bound"])
def test_a_number_before_a_predicted_atom_is_its_share(objective, write):
    data = write("d", "P(A)\n!P(B)\n0.2 P(C)\n0.1 P(D)\n")
    fitted = lj.learn(lj.MLN.parse("P(t)\nP(x)"), data, query="P", objective=objective, **PLAIN)
    assert fitted.weights[0] == pytest.approx(logit(1.3 / 4), abs=0.05)


@pytest.mark.parametrize("databases", [5, None, [5], [[5]], [[("A", "B")]]])
def test_what_is_no_database_is_refused(databases):
    with pytest.raises(lj.InputError, match="a database is a path"):
        lj.learn(lj.MLN.parse("P(t)\nP(x)"), databases, query="P")


def test_a_model_whose_weights_are_all_fixed_keeps_them():
    fitted, report = lj.learn(lj.MLN.parse("P(t)\n@1.5 P(x)"), {"P": ["A"]}, query="P", return_report=True)
    assert list(fitted.weights) == [1.5] and list(report.standard_errors) == [0]


def test_shares_of_linked_atoms_are_independent(write):
    model = lj.MLN.parse("t = {A, B}\nP(t)\n0 P(A) ^ P(B)")
    fitted = lj.learn(model, write("d", "0.9 P(A)\n0.5 P(B)"), query="P", **PLAIN)
    assert fitted.weights[0] == pytest.approx(logit(0.45) + np.log(3), abs=1e-3)


def test_what_shares_leave_over_goes_to_the_unlisted_states(write):
    model = lj.MLN.parse("c = {R, G, B}\nColour(t, c!)\nColour(x, +k)")
    fitted = lj.learn(model, write("d", "0.6 Colour(A, R)\nColour(Z, G)"), query="Colour", prior=100)
    p = np.exp(fitted.weights)
    np.testing.assert_allclose(p / p.sum(), [0.3, 0.6, 0.1], atol=1e-3)
    with pytest.raises(lj.InputError, match=r"add up to 1\.3"):
        lj.learn(model, write("d", "0.6 Colour(A, R)\n0.7 Colour(A, G)"), query="Colour")


def test_an_unweighted_ground_literal_is_a_formula_in_lomrf_and_elsewhere_a_fact(write, cli):
    model, data = write("m", "day = {1, 2, 3}\nOpen(day)\nOpen(2)\nOpen(d)"), write("d", "Open(1)")
    fitted = lj.learn(lj.read(model, dialect="lomrf"), data, query="Open")
    assert fitted.formulas == ("Open(2)", "Open(d)") and fitted.weights[0] < 0
    done = cli("learn", model, "-t", data, "-q", "Open", "-o", "out")
    assert "Open(2) has no weight, so it was read as a fact" in done.stderr
    assert lj.read("out").weights[0] > 0


@pytest.mark.parametrize(("dialect", "centre"), [(None, 0), ("alchemy", 1.5)])
def test_alchemy_centres_the_prior_on_the_files_weight(dialect, centre, write):
    model = lj.read(write("m", "t = {A, B}\nP(t)\n1.5 P(x)"), dialect=dialect)
    assert lj.learn(model, {"P": ["A"]}, query="P", prior=0.01).weights[0] == pytest.approx(centre, abs=1e-3)


@pytest.mark.parametrize(("dialect", "modelled"), [(None, "PQ"), ("alchemy", "P")])
def test_alchemys_generative_learner_models_only_the_named_predicates(dialect, modelled, write):
    model = lj.read(write("m", "t = {A, B, C}\nP(t)\nQ(t)\nQ(x) => P(x)"), dialect=dialect)
    fitted = lj.learn(model, {"P": ["A"], "Q": ["A", "B"]}, query="P", generative=True)
    assert fitted.formulas[1:] == tuple(f"{name}(a1)" for name in modelled)
