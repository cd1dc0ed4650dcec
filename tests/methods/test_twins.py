"""Dense ground models whose variables have twins are solved exactly, by their counts."""

import itertools

import numpy as np
import pytest
from scipy.special import gammaln, logsumexp, softmax
from solvers import CLOCK, workspace

import lifted_jax as lj
from lifted_jax._buckets import twins
from lifted_jax._buckets.networks import GraphNetwork
from lifted_jax._buckets.plans import by_buckets


def blocks_model(sizes, seed):
    """Classes with one table between each two and within some, in a shuffled order and with fields that all differ."""
    rng = np.random.default_rng(seed)
    label = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    between = rng.normal(size=(len(sizes), len(sizes), 2, 2)) / 2
    between += between.transpose(1, 0, 3, 2)
    pairs = np.array([(i, j) for i, j in itertools.combinations(range(len(label)), 2) if label[i] + label[j]])
    return rng.normal(size=(len(label), 2)), pairs, between[tuple(label[pairs].T)]


def graph_of(unary, pairs, tables):
    return lj.FactorGraph(
        [2] * len(unary), [lj.Factors(np.c_[: len(unary)], unary), lj.Factors(pairs, tables)]
    )


def counted(*model):
    work = workspace(graph_of(*model))
    graph = work.narrow(CLOCK)
    return twins.twins_of(graph, work.potentials(graph), CLOCK)


@pytest.mark.parametrize("sizes", [(4, 5), (1, 9), (3, 5, 1, 2), (5, 1, 1, 1, 4)])
def test_counts_of_twins_have_the_value_and_marginals_of_enumeration(sizes):
    unary, pairs, tables = blocks_model(sizes, len(sizes))
    unary[0, 0] = unary[1, 1] = -np.inf
    worlds = np.array(list(itertools.product([0, 1], repeat=len(unary))))
    scores = unary[np.arange(len(unary)), worlds].sum(1)
    scores += tables[np.arange(len(pairs)), worlds[:, pairs[:, 0]], worlds[:, pairs[:, 1]]].sum(1)
    found = counted(unary, pairs, tables)
    assert sorted(found.graph.sizes - 1) == sorted(sizes)
    plan = by_buckets(GraphNetwork.of(found.graph), np.arange(len(sizes)), None, CLOCK)
    solution = plan.solve(found.potentials, CLOCK)
    assert abs(solution.value.value - logsumexp(scores)) <= found.allowance < 1e-9
    ones = found.marginals(solution.marginals(CLOCK)[0], CLOCK)[1::2]
    np.testing.assert_allclose(ones, softmax(scores) @ worlds, atol=1e-12)


def test_classes_that_only_hash_alike_are_refused(monkeypatch):
    monkeypatch.setattr(twins, "_labels", lambda couplings: np.zeros(couplings.shape[0], np.int64))
    assert counted(*blocks_model((4, 5), 0)) is None


def test_a_table_that_differs_takes_its_two_variables_out_of_their_classes():
    unary, pairs, tables = blocks_model((6, 6), 0)
    tables[0, 1, 1] += 1e-9
    assert len(counted(unary, pairs, tables).graph.sizes) > 2


def log_choose(n):
    ones = np.arange(n + 1)
    return gammaln(n + 1) - gammaln(ones + 1) - gammaln(n - ones + 1)


@pytest.mark.parametrize("method", ["auto", "exact"])
def test_a_complete_bipartite_graph_is_exact(method):
    n, m, weight = 50, 60, 0.03
    pairs = np.array(list(itertools.product(range(n), range(n, n + m))))
    tables = np.broadcast_to([[0, 0], [-weight, 0]], (len(pairs), 2, 2))
    # The last variable has no table.
    result = lj.infer(lj.FactorGraph([2] * (n + m + 1), [lj.Factors(pairs, tables)]), method=method)
    scores = (
        log_choose(n)[:, None] + log_choose(m) - weight * np.outer(np.arange(n + 1), m - np.arange(m + 1))
    )
    assert result.exact and result.upper == pytest.approx(logsumexp(scores) + np.log(2), abs=1e-9)
    assert result.marginals[0][1] == pytest.approx(softmax(scores).sum(1) @ np.arange(n + 1) / n, abs=1e-9)


def test_twins_are_found_once_the_variables_between_them_are_summed_out():
    n, weight = 40, 0.1
    pairs = np.array(list(itertools.combinations(range(n), 2)))
    table = np.zeros((2, 2, 2))
    table[1, 0, 1] = table[0, 1, 1] = -weight  # friends should agree
    scopes = np.column_stack([pairs, n + np.arange(len(pairs))])
    model = lj.FactorGraph(
        [2] * (n + len(pairs)), [lj.Factors(scopes, np.tile(table, (len(pairs), 1, 1, 1)))]
    )
    differing = np.arange(n + 1) * (n - np.arange(n + 1))
    scores = log_choose(n) + differing * np.logaddexp(0, -weight) + (len(pairs) - differing) * np.log(2)
    result = lj.infer(model, method="exact")
    assert (result.lower, result.upper) == pytest.approx((logsumexp(scores),) * 2, abs=1e-6)
