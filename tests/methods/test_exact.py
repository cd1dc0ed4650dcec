"""Exact elimination, and single passes of mini-buckets."""

import numpy as np
import pytest
from oracle import grid_graph, people

import lifted_jax as lj
from lifted_jax._buckets import small_graphs
from lifted_jax._methods.exact import ground


def test_exact_refuses_before_it_allocates():
    graph = lj.FactorGraph([2] * 1600, [lj.Factors(*grid_graph(40, 1))])
    with pytest.raises(lj.InputError, match=r'exact elimination needs .* use method="wmb"'):
        lj.infer(graph, lj.Exact(), time_limit=10)


def test_a_wide_clause_is_eliminated_as_a_chain():
    model = lj.MLN.parse(people(60) + "P(person)\nT\n-3 P(x)\n2 T => (EXIST x P(x))\nEXIST x !P(x).")
    some = (1 + np.exp(-3)) ** 60 - 1 - np.exp(-180)
    assert lj.infer(model, lj.Exact()).upper == pytest.approx(np.log(np.exp(2) * (2 * some + 1) + 1))


def test_a_long_elimination_gives_bounds_before_its_marginals(monkeypatch):
    model = lj.examples.grid(5, 1.0)
    expected = lj.infer(model, lj.Exact())
    monkeypatch.setattr(small_graphs, "_MOST_TABLES", 0)
    monkeypatch.setattr(ground, "_LATE_MARGINALS", 0.0)
    *_, early, last = lj.anytime(model)
    assert early.exact and early.marginals is None and early.stop is None
    for result in (last, lj.infer(model, resume=early)):
        assert result.upper == pytest.approx(expected.upper) and result.stop == "gap"
        np.testing.assert_allclose(result.marginals[7], expected.marginals[7])
