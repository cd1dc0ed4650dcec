"""Weighted mini-bucket and star updates, beyond the shared suite."""

import itertools

import numpy as np
import pytest
from oracle import factor_case, grid_graph, people

import lifted_jax as lj


def test_the_ibound_grows_until_it_is_exact():
    case = factor_case([2] * 16, [grid_graph(4, 1)])
    assert lj.infer(case.model, lj.WMB()).upper == pytest.approx(case.value(), abs=1e-9)
    loose, tight = (lj.infer(case.model, lj.WMB(ibound), gap=0.05).upper for ibound in (1, 3))
    assert loose > tight > case.value()


def test_map_of_a_population_without_grounding():
    count = 20_000
    evidence = np.random.default_rng(0).normal(0.1, 1, count)
    model = lj.MLN.parse(people(count) + "V(person)\n2.5 !(x = y) ^ (V(x) <=> V(y))").with_soft_evidence(
        "V", evidence
    )
    *_, result = itertools.islice(lj.anytime(model, lj.WMB(), task="map"), 6)
    assert result.lower == pytest.approx(2.5 * count * (count - 1) + evidence.sum(), rel=1e-12)
    assert result.assignment["V"].all() and result.trace[-1].cost < 3 * count


@pytest.mark.parametrize("method", [lj.GDD(), lj.WMB(1), lj.Exact()], ids=lambda method: method._name)
def test_marginal_map_of_single_atoms(method):
    model = lj.MLN.parse(
        people(3) + "P(person)\nF(person, person)\n0.4 F(x, y) ^ P(x) => P(y)\n-0.3 P(x)",
        query="P(P1), F(P0, P1)",
    )
    states = itertools.product(("true", "false"), repeat=2)
    given = (model.with_evidence("P", **{p: [1]}).with_evidence("F", **{f: [(0, 1)]}) for p, f in states)
    exact = max(lj.infer(one, lj.Exact()).upper for one in given)
    *_, result = itertools.islice(lj.anytime(model, method, task="mmap"), 25)
    assert result.lower - 1e-9 <= exact <= result.upper + 1e-9 < exact + 1
    assert set(result.assignment) == {"P(P1)", "F(P0,P1)"} and "P(P0)" not in result.assignment
