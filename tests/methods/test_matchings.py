"""Bipartite matchings, in their many spellings, against enumeration and closed forms."""

import itertools
import math

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.special import logsumexp, softmax

import lifted_jax as lj
from lifted_jax._errors import Contradiction
from lifted_jax._methods.exclusion import permanent, scaling
from lifted_jax._methods.exclusion.assignment import best_assignment, core_of, dual_bound
from lifted_jax._methods.exclusion.matching import bipartite
from lifted_jax._methods.exclusion.recognition import matching_model
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.marginals import Marginals
from lifted_jax._solve.problem import Problem, Workspace

COLUMNS = "M(x, k) ^ M(y, k) => x = y."
ROWS = "M(x, k) ^ M(x, l) => k = l."


def _network(scores, *lines):
    rows, columns = scores.shape
    text = "\n".join([f"a = {{0,...,{rows - 1}}}", f"b = {{0,...,{columns - 1}}}", *lines])
    return lj.MLN.parse(text, query="M").with_soft_evidence("M", scores)


def _worlds(graph):
    """The edges of every matching."""
    choices = (range(start, end) for start, end in itertools.pairwise(graph.first))
    worlds = np.array(list(itertools.product(*choices)))
    counts = (graph.column[worlds][:, :, None] == np.arange(graph.columns)).sum(1)
    return worlds[((counts == 1) | (graph.optional & (counts == 0))).all(1)]


def _random_graph(rng):
    shape = rng.integers(2, 6) + np.array([0, rng.choice([0, 0, 1, 3])])
    row, column = np.nonzero(rng.random(shape) < rng.choice([0.5, 0.8, 1.0]))
    scores = rng.normal(rng.choice([0, -4, 4]), rng.choice([0, 0.3, 1, 5, 100, 1e4, 1e12]), len(row))
    scores = np.where(rng.random(len(row)) < rng.choice([0, 0.2]), -1e30, scores)
    optional = [rng.random(size) < rng.choice([0, 0.5, 1]) for size in shape]
    return bipartite(row, column, np.round(scores, rng.choice([0, 12])), *optional, may_turn=True)[0]


def check_bounds(seed):
    rng, clock = np.random.default_rng(seed), Clock(math.inf)
    try:
        graph = _random_graph(rng)
    except Contradiction:
        return
    if not graph.rows:
        return
    if not len(worlds := _worlds(graph)):
        with pytest.raises(Contradiction):
            best_assignment(graph, clock)
        return
    best, top = best_assignment(graph, clock), graph.score[worlds].sum(1).max()
    assert (worlds == best.chosen).all(1).any()
    assert graph.score[best.chosen].sum() == pytest.approx(top, abs=1e-9)
    assert top <= sum(dual_bound(graph, best.prices))
    if np.abs(graph.score).max() < 1e6:
        assert sum(dual_bound(graph, best.prices)) < top + 1e-6
    core = core_of(graph, best)
    assert set(worlds.ravel()) == {*core.edges, *core.fixed}
    if not (graph := core.graph).rows:
        assert len(worlds) == 1
        return
    value = logsumexp(graph.score[_worlds(graph)].sum(1))
    iterations = scaling.sinkhorn_steps, scaling.entropy_steps, scaling.bethe_steps
    for steps, count in itertools.product(iterations, (0, 20)):
        prices = core.best.prices + (not count) * rng.normal(size=graph.columns)
        scaled = next(itertools.islice(steps(graph, prices), count, None))
        lower, rounding = permanent.bethe_lower_bound(
            graph, permanent.consistent(graph, np.exp(scaled.logs), core.best.chosen)
        )
        assert lower - rounding <= value
        assert value <= sum(permanent.entropy_bound(graph, scaled))
        assert value <= sum(permanent.bethe_upper_bound(graph, scaled))
        assert value <= sum(permanent.soules_bound(graph, scaled.prices))
        assert value <= sum(permanent.sinkhorn_bound(graph, scaled.prices))


def test_every_bound_holds_whether_or_not_the_scaling_has_converged():
    for seed in range(60):
        check_bounds(seed)


def _cardinalities(scores, rows, columns):
    index = np.arange(scores.size).reshape(scores.shape)

    def count(scope, values):
        return lj.Cardinality(scope, [*values, *[-np.inf] * (len(scope) + 1 - len(values))])

    unary = lj.Factors(index.reshape(-1, 1), np.column_stack([0.3 + 0 * scores.ravel(), scores.ravel()]))
    counts = [*(count(own, rows) for own in index), *(count(own, columns) for own in index.T)]
    return lj.FactorGraph([2] * scores.size, [unary, *counts])


def _all_different(scores):
    rows, columns = scores.shape
    pairs = lj.Factors(np.c_[np.triu_indices(rows, 1)], np.where(np.eye(columns), -np.inf, 0.25))
    return lj.FactorGraph([columns] * rows, [lj.Factors(np.arange(rows)[:, None], scores), pairs])


def _rooks(scores, *more):
    cells = list(np.ndindex(scores.shape))
    pairs = [
        (i, j) for i, j in itertools.combinations(range(scores.size), 2) if np.equal(cells[i], cells[j]).any()
    ]
    unary = lj.Factors(np.arange(scores.size)[:, None], np.outer(scores, [0, 1]))
    return lj.FactorGraph(
        [2] * scores.size, [unary, lj.Factors([*pairs, *more], [[0.1, 0.2], [0.5, -np.inf]])]
    )


def _tables(scores):
    index = np.arange(scores.size).reshape(scores.shape)
    rows = np.where(np.indices((2,) * 4).sum(0) == 1, np.arange(16.0).reshape((2,) * 4) / 8, -np.inf)
    columns = np.where(np.indices((2,) * 3).sum(0) <= 1, -0.5, -np.inf)
    return lj.FactorGraph([2] * scores.size, [lj.Factors(index, rows), lj.Factors(index.T, columns)])


SCORES = np.random.default_rng(0).normal(size=(3, 4))
MATCHINGS = {
    "an exclusive argument": lambda: _network(SCORES, "M(a, b!)", COLUMNS),
    "the other argument": lambda: _network(SCORES.T, "M(a!, b)", "#k[M(x, k)] <= 1."),
    "two exclusions": lambda: _network(SCORES, "M(a, b)", COLUMNS, "k != l => !M(x, k) v !M(x, l)."),
    "one formula": lambda: _network(SCORES, "M(a, b)", "M(x, k) ^ M(y, l) => (x = y <=> k = l)."),
    "an order": lambda: _network(SCORES, "M(a, b!)", "x < y => !(M(x, k) ^ M(y, k))."),
    "a quantifier": lambda: _network(SCORES, "M(a, b!)", "M(x, k) => !(EXIST y (y != x ^ M(y, k)))."),
    "counts": lambda: _network(SCORES, "M(a, b)", "#k[M(x, k)] = 1.", "#x[M(x, k)] < 2.", "-0.7 M(x, 1)"),
    "a soft count": lambda: _network(SCORES, "M(a, b)", ROWS, COLUMNS, "1.5 !(EXIST x M(x, k))"),
    "evidence": lambda: _network(SCORES, "M(a, b)", ROWS, COLUMNS).with_evidence(
        {"M(0, 1)": True, "M(1, 2)": False}
    ),
    "closed predicates": lambda: _network(
        SCORES,
        "M(a, b!)",
        "Far(a, b)",
        "Due(b)",
        COLUMNS,
        "Far(x, k) => !M(x, k).",
        "Due(k) => EXIST x M(x, k).",
    ).with_data(facts={"Far": [(1, 2)], "Due": [(3,)]}),
    "cardinalities": lambda: _cardinalities(SCORES, [-np.inf, 0.5], [0.2, -1.0]).with_evidence({0: 0, 5: 1}),
    "not equal": lambda: _all_different(SCORES).with_evidence({1: 2}),
    "pairs of edges": lambda: _rooks(SCORES),
    "tables": lambda: _tables(SCORES),
}
OTHERS = {
    "one side": lambda: _network(SCORES, "M(a, b)", COLUMNS),
    "a soft exclusion": lambda: _network(SCORES, "M(a, b!)", "2 " + COLUMNS[:-1]),
    "another rule": lambda: _network(SCORES, "M(a, b!)", COLUMNS, "1 M(0, k) ^ M(1, 2)"),
    "two to a column": lambda: _network(SCORES, "M(a, b!)", "#x[M(x, k)] <= 2."),
    "none or three": lambda: _network(SCORES, "M(a, b!)", "#x[M(x, k)] <= 1 v #x[M(x, k)] >= 3."),
    "no crossings": lambda: _network(SCORES, "M(a, b!)", COLUMNS, "M(x, k) ^ M(y, l) ^ x < y => k < l."),
    "a diagonal": lambda: _rooks(SCORES, (0, 5)),
    "a capacity": lambda: _cardinalities(SCORES, [-np.inf, 0.0], [0.0, 0.0, 0.0]),
}


def _recognised(model):
    return matching_model(Workspace(Problem(model)), Clock(math.inf))


@pytest.mark.parametrize("name", MATCHINGS)
def test_a_spelling_gives_the_models_own_distribution(name):
    model = MATCHINGS[name]()
    found, exact = _recognised(model), lj.infer(model, lj.Exact())
    worlds = _worlds(found.graph)
    scores = found.constant + found.graph.score[worlds].sum(1)
    assert logsumexp(scores) == pytest.approx(exact.upper, abs=1e-9)
    best = lj.infer(model, task="map")
    assert best.exact and best.lower == pytest.approx(scores.max(), abs=1e-9)
    chances = np.bincount(worlds.ravel(), softmax(scores).repeat(found.graph.rows), len(found.keys))
    marginals = Marginals(model, Workspace(Problem(model)).atoms, found.beliefs(chances, "enumeration"))
    for key in exact.marginals:
        np.testing.assert_allclose(marginals[key], exact.marginals[key], atol=1e-9)


@pytest.mark.parametrize("name", OTHERS)
def test_other_models_are_left_alone(name):
    assert _recognised(OTHERS[name]()) is None


def _rank_one(size, rng):
    """Scores that add a row's and a column's, so that every permutation scores the same."""
    rows, columns = rng.normal(0, 3, (2, size))
    return np.add.outer(rows, columns), rows.sum() + columns.sum() + math.lgamma(size + 1)


def test_a_large_matching_is_bounded_and_estimated():
    rng = np.random.default_rng(1)
    scores, value = _rank_one(40, rng)
    # Derangements are a share 1 / e of the permutations.
    result = lj.infer(_network(np.where(np.eye(40), -1e30, scores), "M(a, b!)", COLUMNS))
    assert result.lower <= value - 1 <= result.upper < result.lower + 4
    assert result.estimate == pytest.approx(value - 1, abs=0.04)
    np.testing.assert_allclose(result.marginals["M"], (1 - np.eye(40)) / 39, atol=3e-3)


@pytest.mark.parametrize("shape", [(60, 70), (210, 210), (200, 220)])
def test_the_best_matching_is_proved(shape):
    scores = np.random.default_rng(2).integers(0, 1000, shape) / 7
    result = lj.infer(_network(scores, "M(a, b!)", COLUMNS), task="map")
    assert result.exact and result.lower == pytest.approx(scores[linear_sum_assignment(-scores)].sum())
    assert (scores * result.assignment["M"]).sum() == pytest.approx(result.lower)


def test_a_large_matching_with_no_world_is_refused():
    allowed = np.ones((50, 50), bool)
    allowed[:30, 29:] = False
    with pytest.raises(lj.InputError, match="no world"):
        lj.infer(_network(0.0 * allowed, "M(a, b!)", COLUMNS).with_evidence("M", false=~allowed))


@pytest.mark.parametrize("declared", ["M(a, b!)", "M(a, b)"])
def test_samples_are_matchings_in_proportion_to_their_weights(declared):
    # Only the first edge scores, so it is taken with the odds e^3 : 29.
    scores = np.zeros((30, 30))
    scores[0, 0] = 3.0
    samples = lj.sample(_network(scores, declared, COLUMNS, "#k[M(x, k)] = 1."), 600)
    worlds = samples["M"]
    assert samples.source == "matching" and 550 < samples.effective_count <= 600
    assert (worlds.sum(1) == 1).all() and (worlds.sum(2) == 1).all()
    assert worlds[:, 0, 0].mean() == pytest.approx(np.exp(3) / (np.exp(3) + 29), abs=0.06)


def test_one_choice_among_many_is_exact():
    u = np.random.default_rng(0).normal(size=600)
    only_one = lj.Cardinality(np.arange(600), np.where(np.arange(601) == 1, 0, -np.inf))
    result = lj.infer(
        lj.FactorGraph([2] * 600, [lj.Factors(np.arange(600)[:, None], np.c_[0 * u, u]), only_one])
    )
    assert result.exact and result.upper == pytest.approx(np.logaddexp.reduce(u))
