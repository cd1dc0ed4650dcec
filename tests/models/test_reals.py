"""Formulas that real predicates multiply, against enumeration in plain Python."""

import itertools
from fractions import Fraction

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import logsumexp
from scipy.stats import binom

import lifted_jax as lj
from lifted_jax._ground import fields
from lifted_jax._numerics import potentials_of
from lifted_jax._solve.digests import digest

ITEMS, TOPICS = ["A", "B", "C"], ["T", "U"]
HEAD = """item = {A, B, C}
topic = {T, U}
real Size(item, topic)
real Sim(item, item)
real Heat
P(item)
Q(item)
Is(item, topic!)
"""
# Each rule with what a world w scores of each of its weights, given the numbers n.
RULES = {
    "P(x) * Size(x, +t)": lambda w, n: list(w.P @ n.Size),
    "Size(x, t) * !Q(x)": lambda w, n: [(1 - w.Q) @ n.Size.sum(1)],
    "(Is(x, t) ^ Is(y, t)) * Sim(x, y)": lambda w, n: [(w.Is @ w.Is.T * n.Sim).sum()],
    "P(x) => Q(y) * Sim(x, y)": lambda w, n: [((1 - np.outer(w.P, 1 - w.Q)) * n.Sim).sum()],
    "(P(x) <=> P(y)) * Sim(x, x) * Heat": lambda w, n: [
        (w.P[:, None] == w.P).sum(1) @ n.Sim.diagonal() * n.Heat
    ],
    "Is(x, +t) * Size(x, +t) * Size(x, +t)": lambda w, n: list((w.Is * n.Size**2).sum(0)),
    "#y[Q(y) ^ y != x] >= 1 * Size(x, T)": lambda w, n: [(w.Q.sum() - w.Q >= 1) @ n.Size[:, 0]],
    "EXIST y P(y) ^ Is(y, t) * Size(B, t)": lambda w, n: [(w.P @ w.Is > 0) @ n.Size[1]],
    "P(x) ^ P(y) ^ Q(z) * Sim(z, x)": lambda w, n: [w.P.sum() * (w.Q @ n.Sim @ w.P)],
    "P(x) ^ Q(y)": lambda w, n: [w.P.sum() * w.Q.sum()],
}


class Named(dict):
    __getattr__ = dict.__getitem__


WORLDS = [
    Named(P=bits[:3], Q=bits[3:6], Is=np.eye(2, dtype=int)[bits[6:]])
    for bits in map(np.array, itertools.product((0, 1), repeat=9))
]


def frames(numbers):
    size, sim = pd.DataFrame(numbers.Size, ITEMS, TOPICS), pd.DataFrame(numbers.Sim, ITEMS, ITEMS)
    return {"Size": size, "Sim": sim, "Heat": numbers.Heat}


def drawn_numbers(rng):
    density = rng.choice([0.3, 0.7, 1])
    size, sim = (rng.normal(size=shape) * (rng.random(shape) < density) for shape in ((3, 2), (3, 3)))
    return Named(Size=size, Sim=sim, Heat=rng.normal())


def counted(rules, worlds, numbers):
    return np.array([[count for rule in rules for count in RULES[rule](w, numbers)] for w in worlds])


def drawn(seed, rules=None):
    """A model in which Q(C) is true, with its worlds and their counts."""
    rng = np.random.default_rng(seed)
    rules, numbers = rules or list(rng.choice(list(RULES), 4, replace=False)), drawn_numbers(rng)
    model = lj.MLN.parse(HEAD + "Q(C)\n" + "".join(f"0 {rule}\n" for rule in rules))
    model = model.with_data(values=frames(numbers)).with_weights(rng.normal(size=len(model.weights)))
    worlds = [world for world in WORLDS if world.Q[2]]
    return model, worlds, counted(rules, worlds, numbers)


def chances(scores):
    return np.exp(scores - logsumexp(scores))


@pytest.mark.parametrize("seed", range(8))
def test_each_task_and_each_method_keeps_the_value(seed):
    model, worlds, counts = drawn(seed)
    scores = counts @ model.weights
    result = lj.infer(model)
    np.testing.assert_allclose([result.lower, result.upper], logsumexp(scores), atol=1e-8)
    np.testing.assert_allclose(result.marginals["P"], chances(scores) @ [w.P for w in worlds], atol=1e-8)
    best = lj.infer(model, task="map")
    np.testing.assert_allclose([best.lower, best.upper], scores.max(), atol=1e-8)
    np.testing.assert_allclose(lj.score(model, best.assignment), scores.max(), atol=1e-4)
    for task, value in ("sum", logsumexp(scores)), ("map", scores.max()):
        for _, phase in zip(range(2), lj.anytime(model, task=task, method="search"), strict=False):
            assert phase.lower - 1e-9 <= value <= phase.upper + 1e-9


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("method", ["gdd", "wmb", "hierarchy", "bp", "mean-field", "exact"])
def test_a_named_method_keeps_the_value(method, seed):
    model, _, counts = drawn(seed)
    for _, phase in zip(range(4), lj.anytime(model, method=method), strict=False):
        assert phase.lower - 1e-9 <= logsumexp(counts @ model.weights) <= phase.upper + 1e-9


def test_every_rule_by_the_other_front_doors(tmp_path):
    model, worlds, counts = drawn(3, list(RULES))
    scores, p = counts @ model.weights, np.array([w.P for w in worlds])
    traced = jax.jit(lambda world: lj.score(model, world))(dict(worlds[77]))
    np.testing.assert_allclose([traced, lj.score(model, worlds[77])], scores[77], atol=1e-4)
    event = float(lj.probability(model, "P(A) ^ !P(B)"))
    np.testing.assert_allclose(event, chances(scores) @ (p[:, 0] > p[:, 1]))
    np.testing.assert_allclose(lj.sample(model, 2000)["P"].mean(0), chances(scores) @ p, atol=0.05)
    lj.write(model, tmp_path / "one.mln")
    lj.write(model, tmp_path / "two.mln", tmp_path / "two.db")
    lj.write(model, tmp_path / "ground.uai")
    for names in ["one.mln"], ["two.mln", "two.db"], ["ground.uai"]:
        again = lj.read(*(tmp_path / name for name in names))
        np.testing.assert_allclose(lj.infer(again).upper, logsumexp(scores), atol=1e-8)
    assert digest(model) != digest(model.with_data(values={"Heat": 7.0}))


def test_gradients_are_the_expected_counts():
    model, _, counts = drawn(1, list(RULES)[:4])
    structure, expected = lj.structure(model, "exact"), chances(counts @ model.weights) @ counts
    slopes = jax.grad(lambda weights: lj.log_partition(model.with_weights(weights), structure))(model.weights)
    np.testing.assert_allclose(slopes, expected, atol=1e-4)
    slopes = jax.grad(lambda layer: layer().log_partition())(lj.Layer(model))
    np.testing.assert_allclose(slopes.weights, expected, atol=1e-4)


def test_an_explanation_scales_its_groundings():
    model = lj.MLN.parse("real S(t, f)\nP(t)\n2 P(x) * S(x, f)\nS(A, F) 1.5\nS(A, G) -0.25\nS(B, H) 4")
    assert [reason.nats for reason in lj.explain(model, "P(A)")] == [3, -0.5]


def test_features_of_single_atoms_leave_a_dense_rule_to_counting():
    sizes = np.repeat([1.0, -2.0], 200)
    model = lj.MLN.parse("real S(t)\nP(t)\n0.5 !P(x) * S(x)\n-1e-3 P(x) ^ P(y)")
    result = lj.infer(model.with_data(values={"S": pd.Series(sizes)}))
    ones = np.arange(201)
    each = [binom.logpmf(ones, 200, 0.5) + 200 * np.log(2) + 0.5 * own * (200 - ones) for own in (1, -2)]
    value = logsumexp(each[0][:, None] + each[1] - 1e-3 * (ones[:, None] + ones) ** 2)
    np.testing.assert_allclose([result.lower, result.upper], value, rtol=1e-9)


@pytest.mark.parametrize("batch", [0, 10**6])
def test_features_of_classes_add_to_soft_evidence(monkeypatch, batch):
    monkeypatch.setattr(fields, "_BATCH", batch)
    rng = np.random.default_rng(0)
    numbers, soft, weights = drawn_numbers(rng), rng.normal(size=(3, 2)), rng.normal(size=(2, 3))
    model = lj.MLN.parse(HEAD + "0 !Is(x, +t) * Sim(x, +y)").with_data(values=frames(numbers))
    result = lj.infer(model.with_weights(weights.ravel()).with_soft_evidence("Is", soft))
    scores = numbers.Sim @ weights[::-1].T + soft
    np.testing.assert_allclose(result.upper, logsumexp(scores, 1).sum() + 6 * np.log(2))


def test_many_long_sums_are_accurate():
    rng = np.random.default_rng(0)
    forms, values = rng.normal(size=(2100, 50)) * 10.0 ** rng.integers(-8, 8, (2100, 50)), rng.normal(size=50)
    forms[:, 0] = -(forms[:, 1:] @ values[1:]) / values[0] * (1 + 10.0 ** rng.integers(-18, 0, 2100))
    exact = [
        float(sum(Fraction(a) * Fraction(b) for a, b in zip(row, values, strict=True))) for row in forms[:60]
    ]
    np.testing.assert_allclose(potentials_of(csr_array(forms), values)[:60], exact, rtol=1e-15)


def test_a_huge_weight_on_tiny_numbers_is_no_mask():
    model = lj.MLN.parse("real S(t)\nP(t)\nQ\n1e9 P(x) * S(x)\n-1e30 Q\nS(A) 1e-9\nS(B) -2e-9")
    np.testing.assert_allclose(lj.infer(model).upper, np.logaddexp(0, [1, -2]).sum())


def test_numbers_that_cancel_are_added_exactly():
    result = lj.infer(lj.MLN.parse("real S(t)\nP\n1 P * S(x)\nS(A) 1e18\nS(B) 1.5\nS(C) -1e18"))
    np.testing.assert_allclose([result.lower, result.upper], np.logaddexp(0, 1.5))


@pytest.mark.parametrize("objective", ["auto", pytest.param("bound", marks=pytest.mark.slow)])
def test_learning_finds_the_likeliest_weights(objective):
    rng, rules = np.random.default_rng(0), list(RULES)[:4]
    databases, counts = [], []
    for seen in rng.choice(len(WORLDS), 5):
        numbers = drawn_numbers(rng)
        databases.append({name: own == 1 for name, own in WORLDS[seen].items()} | frames(numbers))
        own = counted(rules, WORLDS, numbers)
        counts.append(own - own[seen])
    best = minimize(lambda w: logsumexp(np.array(counts) @ w, 1).sum() + w @ w / 8, np.zeros(5)).x
    model = lj.MLN.parse(HEAD + "\n".join(rules))
    fitted = lj.learn(model, databases, generative=True, prior=2, unit_clauses=False, objective=objective)
    np.testing.assert_allclose(fitted.weights, best, atol=0.01)


def test_a_type_called_real_still_has_functions():
    model = lj.MLN.parse("real = {1, 2}\nt = {A}\nreal size(t)\nP(real)\n1 P(size(x))")
    assert model._theory.predicates["size"].function


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 P(x) ^ Sim(x, x)", "neither true nor false"),
        ("Sim(A, B)", "neither true nor false"),
        ("P(x) * Sim(x, x).", "hard formula has no weight"),
        ("1 (P(x) * Sim(x, x)) v Q(x)", "whole formula"),
        ("1 P(x) * Sim(x, x) ^ Q(x)", "whole formula"),
        ("1 P(x) * Q(x)", "not declared as real"),
        ("1 EXIST y P(y) * Sim(x, y)", "outside the quantifier"),
        ("Sim(A, B) nan", "finite"),
        ("Sim(A, B) 1\nSim(A, B) 2", "another value"),
    ],
)
def test_a_misused_real_predicate_is_refused(text, message):
    with pytest.raises(lj.InputError, match=message):
        lj.MLN.parse(HEAD + text)


def test_wrong_data_are_refused():
    model = lj.MLN.parse(HEAD)
    for data, message in [
        ({"values": {"Sim": {("A", "B"): np.inf}}}, "finite"),
        ({"values": {"P": {"A": 2.0}}}, "not declared as real"),
        ({"facts": {"Sim": [("A", "B")]}}, "values="),
    ]:
        with pytest.raises(lj.InputError, match=message):
            model.with_data(**data)
