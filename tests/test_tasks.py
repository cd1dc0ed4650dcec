"""Exact elimination, MAP, marginal MAP and belief propagation, beyond the shared suite."""

import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from oracle import factor_case, random_case
from solvers import CLOCK, steps, workspace

import lifted_jax as lj
from lifted_jax._methods.belief_propagation import method as propagation
from lifted_jax._methods.decomposition.stars import Stars


def people(count):
    return f"person = {{{', '.join(f'P{i}' for i in range(count))}}}\n"


def grid_graph(side, scale, seed=0):
    index = np.arange(side * side).reshape(side, side)
    pairs = np.concatenate([np.stack([a[:-1].ravel(), a[1:].ravel()], 1) for a in (index, index.T)])
    return pairs, np.random.default_rng(seed).normal(0, scale, (len(pairs), 2, 2))


@pytest.mark.parametrize("seed", range(8))
def test_no_star_update_raises_the_bound(seed):
    case = factor_case(
        [2] * 9, [grid_graph(3, 2, seed), ([(0, 4, 8)], np.random.default_rng(seed).normal(size=(2, 2, 2)))]
    )
    solver, work = Stars(name="stars"), workspace(case.model, "map")
    one_sweep_a_step = replace(solver.init(work, CLOCK), work=1e7)
    values = [step.bounds.upper for step in steps(solver, work, 6, one_sweep_a_step)]
    assert (np.diff(values) <= 1e-10).all() and values[-1] >= case.value("map") - 1e-10


def test_exact_refuses_before_it_allocates():
    graph = lj.FactorGraph([2] * 1600, [lj.Factors(*grid_graph(40, 1))])
    with pytest.raises(lj.InputError, match=r"exact elimination needs .* use --method wmb"):
        lj.infer(graph, lj.Exact(), time_limit=10)


def test_a_wide_clause_is_eliminated_as_a_chain():
    model = lj.MLN.parse(people(60) + "P(person)\nT\n-3 P(x)\n2 T => (EXIST x P(x))\nEXIST x !P(x).")
    some = (1 + np.exp(-3)) ** 60 - 1 - np.exp(-180)
    assert lj.infer(model, lj.Exact()).upper == pytest.approx(np.log(np.exp(2) * (2 * some + 1) + 1))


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


def test_belief_propagation_is_exact_on_a_tree_and_lifted_on_a_clique():
    rng = np.random.default_rng(0)
    case = factor_case([3] * 6, [([(i, (i - 1) // 2) for i in range(1, 6)], rng.normal(size=(5, 3, 3)))])
    result = lj.infer(case.model, lj.BeliefPropagation())
    assert (result.stop, result.upper, result.lower) == ("converged", np.inf, -np.inf)
    assert result.estimate == pytest.approx(case.value()) and result.marginals[4] == pytest.approx(
        case.marginal(4)
    )
    clique = lj.MLN.parse(people(50) + "V(person)\n0.002 !(x = y) ^ (V(x) <=> V(y))\n0.3 V(x)")
    k = np.arange(51)
    choose = np.append(0, np.cumsum(np.log((51 - k[1:]) / k[1:])))
    exact = np.logaddexp.reduce(choose + 0.3 * k + 0.002 * (k * (k - 1) + (50 - k) * (49 - k)))
    result = lj.infer(clique, lj.BeliefPropagation())
    assert result.estimate == pytest.approx(exact, abs=0.01) and result.trace[-1].cost == 6


def test_belief_propagation_says_when_it_has_not_converged(cli, write, monkeypatch):
    monkeypatch.setattr(propagation, "_RATES", (1.0, 1.0))
    pairs = np.array(list(itertools.combinations(range(40), 2)))
    rng = np.random.default_rng(1)
    couplings = rng.normal(0, 2, (len(pairs), 1, 1)) * np.eye(2)
    lj.write(
        lj.FactorGraph([2] * 40, [lj.Factors(pairs, couplings + rng.normal(0, 0.1, couplings.shape))]), "m"
    )
    assert "did not converge" in cli("infer", "m", "--method", "bp").stdout


def test_uai_result_files_for_assignments(cli, write):
    write("m", "MARKOV\n3\n2 2 3\n1\n2 0 1\n4\n3 3 0 4\n"), write("e", "1 2 2"), write("q", "1 0")
    assert cli("infer", "m", "-e", "e", "--task", "map", "-r", "r").exit_code == 0
    assert Path("r").read_text() == "MAP\n3 1 1 2\n"
    assert cli("infer", "m", "-q", "@q", "--task", "mmap", "-r", "r").exit_code == 0
    assert Path("r").read_text() == "MMAP\n1 0 0\n"


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize(("kind", "name"), [("graph", "m.uai"), ("mln", "m.uai"), ("mln", "m.mln")])
def test_a_written_model_reads_back(write, kind, name, seed):
    case = random_case(kind, seed)
    lj.write(case.model, name, "e")
    options = {"closed": case.model.closed} if name == "m.mln" else {}
    again = lj.read(name, "e", **options)
    assert lj.infer(again, lj.Exact()).upper == pytest.approx(case.value(), abs=1e-9), case.text
    if options:
        assert again.domains == case.model.domains
        assert again.weights.tolist() == case.model.weights.tolist()
