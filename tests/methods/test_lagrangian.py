"""Models that have both tables and counts, against enumeration and a transfer matrix."""

import itertools

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.special import logsumexp
from solvers import Only

import lifted_jax as lj
from lifted_jax._methods.exact.cardinality import CountElimination
from lifted_jax._methods.exact.method import Exact
from lifted_jax._methods.lagrangian.solver import Lagrangian

SIZES = np.array([2] * 12 + [3, 3])
WORLDS = np.array(list(itertools.product(*map(range, SIZES))))
QUERY = [0, 5, 12]
K = np.arange(11)
SHAPES = {
    "linear": [0.25 * K],
    "noisy": [0.05 * np.cos(7 * K)],
    "convex": [0.05 * (K - 5) ** 2],
    "quota": [np.where(K == 2, 0, -np.inf)],
    "overlapping": [np.where(K <= 3, 0, -np.inf), np.where(K % 3 == 1, 0.5 * K, -np.inf)],
}


def ring(shape, seed):
    """A graph, and the score of each world. Its last variable is observed."""
    rng = np.random.default_rng(seed)
    edges = [(i, (i + step) % len(SIZES)) for i in range(len(SIZES)) for step in (1, 3)]
    tables = [rng.normal(size=SIZES[list(edge)]) for edge in edges]
    tables[0][0, 1] = -np.inf
    scopes = [np.arange(10), np.arange(2, 12)]
    factors = [
        *map(lj.Factors, np.array(edges)[:, None], tables),
        *map(lj.Cardinality, scopes, SHAPES[shape]),
    ]
    scores = sum(table[*WORLDS[:, edge].T] for edge, table in zip(edges, tables, strict=True))
    scores += sum(
        values[WORLDS[:, scope].sum(1)] for scope, values in zip(scopes, SHAPES[shape], strict=False)
    )
    return lj.FactorGraph(SIZES, factors, evidence={13: 1}, query=QUERY), np.where(
        WORLDS[:, 13] == 1, scores, -np.inf
    )


def value_given(scores, task, assignment):
    """The task's value, or with an assignment what that attains."""
    held = {"sum": [], "map": list(range(13)), "mmap": QUERY}[task]
    if assignment is not None:
        return logsumexp(scores[(WORLDS[:, held] == [assignment[i] for i in held]).all(1)])
    if task != "mmap":
        return logsumexp(scores) if task == "sum" else scores.max()
    return max(
        logsumexp(scores[(WORLDS[:, held] == row).all(1)]) for row in np.unique(WORLDS[:, held], axis=0)
    )


@pytest.mark.parametrize("task", ["sum", "map", "mmap"])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seed", range(2))
def test_lines_bound_the_value(shape, task, seed):
    graph, scores = ring(shape, seed)
    value = value_given(scores, task, None)
    for result in lj.anytime(graph, Only(Lagrangian(stages=Exact().stages())), task=task, gap=0):
        assert result.lower - 1e-9 <= value <= result.upper + 1e-9
        if result.assignment is not None:
            attained = value_given(scores, task, result.assignment)
            assert result.lower <= attained + 1e-9 and (
                task != "map" or result.lower == pytest.approx(attained)
            )
    if shape in ("linear", "noisy"):
        assert result.upper - result.lower < (1e-6 if shape == "linear" else 0.5)
    if shape == "quota":
        assert result.upper < value + 3 and result.lower > value - 8


@pytest.mark.parametrize("task", ["sum", "map", "mmap"])
@pytest.mark.parametrize("shape", ["quota", "convex", "overlapping"])
def test_running_totals_are_exact(shape, task):
    graph, scores = ring(shape, 0)
    result = lj.infer(graph, Only(CountElimination()), task=task)
    assert result.exact and result.upper == pytest.approx(value_given(scores, task, None))
    if task == "sum":
        assert result.marginals[3][1] == pytest.approx(
            np.exp(logsumexp(scores[WORLDS[:, 3] == 1]) - result.upper)
        )
    else:
        assert value_given(scores, task, result.assignment) == pytest.approx(result.upper)


def test_a_quota_on_a_long_chain_is_exact_and_has_samples():
    rng, length, ones = np.random.default_rng(0), 300, 40
    fields, table = rng.normal(size=length), rng.normal(size=(2, 2))
    ways = np.full((ones + 1, 2), -np.inf)
    ways[0, 0], ways[1, 1] = 0, fields[0]
    for field in fields[1:]:
        off, on = logsumexp(ways[:, :, None] + table, 1).T
        ways = np.column_stack([off, np.append(-np.inf, on[:-1] + field)])
    variables = np.arange(length)
    factors = [
        lj.Factors(variables[:, None], np.c_[0 * fields, fields]),
        lj.Factors(np.c_[variables[:-1], variables[1:]], table),
        lj.Cardinality(variables, np.where(np.arange(length + 1) == ones, 0, -np.inf)),
    ]
    graph = lj.FactorGraph([2] * length, factors)
    result = lj.infer(graph, lj.Exact())
    assert result.exact and result.upper == pytest.approx(logsumexp(ways[ones]))
    samples = lj.sample(graph, 20, seed=0)
    assert samples.exact and (np.asarray(samples).sum(1) == ones).all()


def test_the_hierarchy_finds_a_matching_under_counts():
    scores, places = np.random.default_rng(0).normal(size=(20, 20)), np.arange(400).reshape(20, 20)
    counts = [
        lj.Cardinality(scope, np.where(np.arange(21) == 1, 0, -np.inf)) for scope in [*places, *places.T]
    ]
    graph = lj.FactorGraph(
        [2] * 400, [lj.Factors(np.c_[:400], np.c_[np.zeros(400), scores.ravel()]), *counts]
    )
    best = scores[linear_sum_assignment(-scores)].sum()
    *_, result = itertools.islice(lj.anytime(graph, lj.Hierarchy(), task="map"), 8)
    assert 0.9 * best < result.lower <= best + 1e-9 <= result.upper + 2e-9 < 1.1 * best
