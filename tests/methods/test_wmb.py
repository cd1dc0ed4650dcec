"""Weighted mini-bucket and star updates, beyond the shared suite."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from oracle import factor_case, grid_graph, people
from solvers import CLOCK, steps, workspace

import lifted_jax as lj
from lifted_jax._methods.decomposition.stars import Stars


@pytest.mark.parametrize("seed", range(8))
def test_no_star_update_raises_the_bound(seed):
    case = factor_case(
        [2] * 9, [grid_graph(3, 2, seed), ([(0, 4, 8)], np.random.default_rng(seed).normal(size=(2, 2, 2)))]
    )
    solver, work = Stars(name="stars"), workspace(case.model, "map")
    one_sweep_a_step = replace(solver.init(work, CLOCK), work=1e7)
    values = [step.bounds.upper for step in steps(solver, work, 6, one_sweep_a_step)]
    assert (np.diff(values) <= 1e-10).all() and values[-1] >= case.value("map") - 1e-10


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
