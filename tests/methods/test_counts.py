"""Populations that meet through the counts of groups."""

import jax
import numpy as np
import pytest
from crowds import FORMULAS, crowd, random_crowd
from properties import check
from scipy.special import gammaln, logsumexp
from solvers import CLOCK, Only, workspace

import lifted_jax as lj
from lifted_jax._errors import LimitError
from lifted_jax._methods.counts.mixed import MixedCounts
from lifted_jax._methods.counts.model import CountModel
from lifted_jax._methods.counts.nested import NestedCounts
from lifted_jax._methods.counts.worlds import scored
from lifted_jax._numerics import potentials_of
from lifted_jax._solve.marginals import Assignment

pytestmark = pytest.mark.usefixtures("unoptimised")

TOWNS = "Lives(x, t) ^ Lives(y, t) ^ (V(x) <=> V(y))"
CLUBS = "Joins(x, t) ^ Joins(y, t) ^ (V(x) <=> V(y))"
FRIENDS = "Knows(x, y) ^ (V(x) <=> V(y))"


def assert_scores_worlds(case):
    """The count model scores random worlds as the formulas do."""
    work, rng = workspace(case.model, "map"), np.random.default_rng(0)
    model = CountModel.of(work, CLOCK)
    potentials, choices = potentials_of(model.forms, work.values), model.network.choices
    first = np.searchsorted(choices.slot_cell, choices.cell)
    states = np.bincount(choices.slot_cell, minlength=1)[choices.cell]
    for _ in range(12):
        world = rng.integers(2, size=model.network.variables), first + rng.integers(states)
        found = scored(model, potentials, *world, "test")
        if found.witness is not None:
            scores = case.given(Assignment(case.model, work.atoms, found.witness).to_dict())
            assert scores == pytest.approx([found.lower], abs=1e-9), case.text


@pytest.mark.parametrize("formula", FORMULAS)
def test_a_formula_on_counts_scores_worlds_as_it_is_written(formula):
    beside = "Picks(x, o) ^ Picks(y, o)" if "Picks" in formula else "V(x) <=> V(y)"
    assert_scores_worlds(crowd({beside: -0.2, formula: 0.7}, seed=1))


def test_mixtures_of_formulas_score_worlds_as_they_are_written():
    counted = 0
    for seed in range(30):
        case = random_crowd(seed)
        try:
            if len(case.scores):
                assert_scores_worlds(case)
                counted += 1
        except LimitError:
            continue
    assert counted >= 20


@pytest.mark.parametrize("task", ["sum", "map"])
def test_nested_groups_are_exact(task):
    case = crowd({TOWNS: 0.4, "V(x) <=> V(y)": -0.15, "#x[V(x) ^ Lives(x, t)] >= 1": 1.3}, seed=2)
    assert check(case, Only(NestedCounts()), task).exact


@pytest.mark.parametrize(
    ("task", "weights"),
    [
        ("sum", {TOWNS: 0.3, CLUBS: -0.2, FRIENDS: 0.5, "#x[V(x)] <= 2.": None}),
        ("map", {TOWNS: 3e3, CLUBS: -2e3, FRIENDS: 5e3, "#x[V(x)] <= 2.": None}),
        ("sum", {"Picks(x, o) ^ Picks(y, o)": -0.3, "Likes(x, o) ^ Picks(x, o)": 2.0}),
    ],
)
@pytest.mark.slow
def test_overlapping_groups_links_and_many_states_are_bounded(task, weights):
    assert check(crowd(weights, seed=3), Only(MixedCounts()), task).lower > -np.inf


def townspeople(rule, size=40):
    town = np.arange(3 * size) // size
    text = f"p = {{1,...,{3 * size}}}\nt = {{1,...,3}}\nV(p)\n*Lives(p, t)\n*Near(p, p)\n{rule}"
    model = lj.MLN.parse(text, query="V").with_evidence("Lives", true=town[:, None] == np.arange(3))
    return model.with_soft_evidence("V", np.linspace(-1, 1, 3 * size)), town[:, None] == town


@pytest.mark.parametrize(
    "rule",
    [
        f"0.1 {TOWNS}",
        "-0.1 Lives(x, t) ^ Lives(y, t) => !(V(y) <=> V(x))",
        "0.1 Lives(x, t) ^ Lives(y, t) ^ V(x) ^ V(y)\n0.1 Lives(a, t) ^ !V(b) ^ !V(a) ^ Lives(b, t)",
        "0.2 !Lives(x, t) v !Lives(y, t) v !V(x) v V(y)",
        "0.1 Near(x, y) ^ (V(x) <=> V(y))",
    ],
)
def test_equivalent_formulas_find_the_same_towns(rule):
    model, near = townspeople(rule)
    found = CountModel.of(workspace(model.with_evidence("Near", true=near)), CLOCK)
    assert found.is_nested and found.network.sizes.tolist() == [40, 40, 40]


def test_a_relation_is_blocks_and_exceptions():
    model, near = townspeople("0.1 Near(x, y) ^ (V(x) <=> V(y))")
    near[0, 50], near[3, 4] = True, False
    network = CountModel.of(workspace(model.with_evidence("Near", true=near)), CLOCK).network
    assert network.sizes.tolist() == [40, 40, 40]
    assert sum(links.scopes.shape[1] for links in network.links) == 2


def count_weights(log_odds):
    weights = np.zeros(1)
    for field in log_odds:
        weights = np.logaddexp(np.append(weights, -np.inf), np.append(-np.inf, weights + field))
    return weights


@pytest.mark.slow
def test_a_quota_far_from_the_mass_is_found_by_fft():
    n, log_odds = 6000, np.random.default_rng(0).uniform(-2, 2, 6000)
    model = lj.MLN.parse(f"p = {{1,...,{n}}}\nV(p)\n#x[V(x)] <= 300.").with_soft_evidence("V", log_odds)
    result = lj.infer(model, Only(NestedCounts()), max_entries=10**6)
    truth = logsumexp(count_weights(log_odds)[:301])
    assert result.lower - 1e-6 <= truth <= result.upper + 1e-6 and result.upper - result.lower < 1e-3


def test_the_default_is_exact_on_cities_with_marginals_and_gradients():
    towns, size = 3, 30
    model = lj.examples.cities(towns, size)
    rng = np.random.default_rng(0)
    log_odds = rng.normal(0, 0.5, (towns, 1)) + rng.uniform(-2, 2, (towns, size))
    counts = np.indices([size + 1] * towns)
    agree = (counts**2 + (size - counts) ** 2).sum(0), counts.sum(0) ** 2 + (size - counts).sum(0) ** 2
    scores = sum(count_weights(row)[count] for row, count in zip(log_odds, counts, strict=True))
    scores = scores + 1.5 / size * agree[0] + 0.5 / (towns * size) * agree[1]
    p = np.exp(scores - logsumexp(scores))

    result = lj.infer(model)
    assert result.exact and result.upper == pytest.approx(logsumexp(scores), abs=1e-8)
    assert result.marginals["V"][:size].sum() == pytest.approx((p * counts[0]).sum())
    structure = lj.structure(model)
    value, gradient = jax.value_and_grad(lambda w: lj.log_partition(model.with_weights(w), structure))(
        model.weights
    )
    assert value == pytest.approx(logsumexp(scores), rel=1e-6)
    np.testing.assert_allclose(gradient, [(p * pairs).sum() for pairs in agree], rtol=1e-5)


def test_many_states_are_bounded_under_log_partition():
    n, weight = 60, -0.05
    model = lj.MLN.parse(f"p = {{1,...,{n}}}\no = {{1,...,3}}\nP(p, o!)\n{weight} P(x, o) ^ P(y, o)")
    model = model.with_soft_evidence("P", 1e-7 * np.random.default_rng(0).random((n, 3)))
    counts = np.array([(i, j, n - i - j) for i in range(n + 1) for j in range(n + 1 - i)])
    squares = (counts**2).sum(1)
    scores = gammaln(n + 1) - gammaln(counts + 1).sum(1) + weight * squares
    structure = lj.structure(model)
    value, gradient = jax.value_and_grad(lambda w: lj.log_partition(model.with_weights(w), structure))(
        model.weights
    )
    assert logsumexp(scores) <= value <= logsumexp(scores) + 2
    assert gradient[0] == pytest.approx(np.exp(scores - logsumexp(scores)) @ squares, rel=0.02)


def test_a_cardinality_factor_goes_with_sparse_links():
    rng, n = np.random.default_rng(0), 10
    unary, table = rng.normal(size=(n, 2)), -0.3 * (np.arange(n + 1) - 3.0) ** 2
    edges, links = np.array([[0, 1], [1, 2], [2, 0], [5, 7]]), 0.3 * rng.normal(size=(4, 2, 2))
    factors = [lj.Factors(np.arange(n)[:, None], unary), lj.Factors(edges, links)]
    factors.append(lj.Cardinality(np.arange(n), table))
    worlds = np.indices([2] * n).reshape(n, -1).T
    scores = unary[np.arange(n), worlds].sum(1) + table[worlds.sum(1)]
    scores += links[np.arange(4), worlds[:, edges[:, 0]], worlds[:, edges[:, 1]]].sum(1)
    result = lj.infer(lj.FactorGraph([2] * n, factors), Only(MixedCounts()))
    assert result.lower <= logsumexp(scores) <= result.upper < result.lower + 1
