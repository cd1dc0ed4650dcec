"""Counting rules and cardinality factors are grounded to the same blocks, and `narrow` keeps every world's score."""

import itertools
import math

import numpy as np
import pytest
from scipy.special import comb, logsumexp

import lifted_jax as lj
from lifted_jax._ground import narrowing
from lifted_jax._ground.graph import Kind
from lifted_jax._methods.exact import elimination
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import Problem, Workspace

CLOCK = Clock(math.inf)
SIZE = 11
WORLDS = np.array(list(itertools.product([0, 1], repeat=SIZE + 1)))
Z, G = WORLDS[:, :SIZE], WORLDS[:, SIZE]
K = Z.sum(1)


def hard(allowed):
    return np.where(allowed, 0.0, -np.inf)


def kinds(graph):
    return {block.kind for block in graph.blocks if block.wide}


def eliminated(work):
    return elimination.solve(work, "exact", CLOCK)[0].upper


@pytest.mark.parametrize(
    ("rule", "scores", "expected"),
    [
        ("#x[Z(x)] = 3.", hard(K == 3), {Kind.COUNT}),
        ("1.5 #x[Z(x)] <= 3", 1.5 * (K <= 3), {Kind.COUNT}),
        ("#x[!Z(x)] < 3.", hard(SIZE - K < 3), {Kind.COUNT}),
        ("0.7 #x[Z(x)] < 3 v #y[Z(y)] > 8", 0.7 * ((K < 3) | (K > 8)), {Kind.COUNT}),
        ("#x[Z(x)] > 2 ^ G ^ #y[Z(y)] < 6.", hard((K > 2) & (K < 6) & (G == 1)), {Kind.COUNT}),
        ("2 #x[Z(x)] <= 20", 2.0 + 0 * K, set()),
        ("-1 G => #x[Z(x)] > 4", -1.0 * ((G == 0) | (K > 4)), {Kind.GATED_COUNT}),
        ("#x[Z(x) <=> G] = 4.", hard((G[:, None] == Z).sum(1) == 4), {Kind.COUNT}),
        ("#x[Z(x) <=> Even(x)] = 4.", hard((np.arange(SIZE) % 2 != Z).sum(1) == 4), {Kind.COUNT}),
        ("1 #x[Even(x) ^ G v Z(x) ^ !Even(x)] > 7", 1.0 * (6 * G + Z[:, 1::2].sum(1) > 7), {Kind.COUNT}),
        ("0.3 #y[Z(y) ^ x != y] = 2", 0.3 * (K[:, None] - Z == 2).sum(1), {Kind.COUNT}),
    ],
)
@pytest.mark.parametrize("sharing", [0, math.inf])
def test_a_counting_rule_is_a_count_block(rule, scores, expected, sharing, monkeypatch):
    monkeypatch.setattr(narrowing, "_SHARING_WORK", sharing)
    fields = np.random.default_rng(0).normal(size=SIZE)
    model = lj.MLN.parse(f"i = {{1, ..., {SIZE}}}\nZ(i)\n*Even(i)\nG\n0.4 G\n{rule}")
    model = model.with_evidence("Even", true=np.arange(SIZE) % 2 == 0).with_soft_evidence("Z", fields)
    work = Workspace(Problem(model))
    assert kinds(work.stated(CLOCK)) == expected
    assert not kinds(work.narrow(CLOCK))
    assert eliminated(work) == pytest.approx(logsumexp(scores + Z @ fields + 0.4 * G))


def test_a_count_that_stands_alone_is_a_table_if_it_is_small():
    values = np.random.default_rng(0).normal(size=13)
    graph = lj.FactorGraph(
        [2] * 20, [lj.Cardinality(range(8), values[:9]), lj.Cardinality(range(8, 20), values)]
    )
    work = Workspace(Problem(graph))
    kept = work.graph(CLOCK, {Kind.COUNT})
    assert sorted(block.shape for block in kept.blocks) == [(2,) * 8, (13,)] and len(kept.sizes) == 20
    expected = sum(logsumexp(values[: n + 1], b=comb(n, np.arange(n + 1))) for n in (8, 12))
    assert eliminated(work) == pytest.approx(expected)


def test_a_constant_count_joins_no_variables():
    work = Workspace(Problem(lj.FactorGraph([2] * 50, [lj.Cardinality(range(50), np.full(51, 0.25))])))
    assert not work.stated(CLOCK).blocks
    assert eliminated(work) == pytest.approx(0.25 + 50 * np.log(2))


def test_added_variables_are_not_taken_for_observed_ones():
    """The last variable is observed and asked about, and must not make the first adder a maximised variable."""
    values = np.random.default_rng(1).normal(size=SIZE + 1)
    graph = lj.FactorGraph(
        [2] * (SIZE + 1), [lj.Cardinality(range(SIZE), values)], evidence={SIZE: 1}, query=[0, SIZE]
    )
    best = max(logsumexp(values[K[(Z[:, 0] == state) & (G == 1)]]) for state in (0, 1))
    assert eliminated(Workspace(Problem(graph, "mmap"))) == pytest.approx(best)
