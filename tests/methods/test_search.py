"""Beams, neighbourhoods and annealing, on models small enough to enumerate and in spaces too small to be exact."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from families import STYLES, Strip
from oracle import factor_case, grid_graph, people, tangle
from properties import check
from scipy.special import logsumexp
from solvers import CLOCK, Only, steps, workspace

import lifted_jax as lj
from lifted_jax._buckets.beam import search
from lifted_jax._buckets.neighbourhoods import neighbourhood, solve
from lifted_jax._ground.scoring import ground_scores
from lifted_jax._methods.search.annealing import Annealing
from lifted_jax._methods.search.cooling import Cooling, CoolingSchedule
from lifted_jax._methods.search.fusion import fused
from lifted_jax._methods.search.guides import guide_for
from lifted_jax._methods.search.neighbourhoods import Neighbourhoods, SummedNeighbourhoods
from lifted_jax._methods.search.samples import least_mean

TASKS = "sum", "map", "mmap"


def beams(case, task):
    """A function from a width and a seed to a beam down a loose tree."""
    work = workspace(case.model, task)
    guide = guide_for(work, work.simplified(CLOCK).core_maximised, 9, CLOCK)
    assert not guide.tree.exact
    to_beat = None if task == "sum" else -np.inf
    return lambda width, seed=0: search(
        guide.tree, guide.components, width, 20, np.random.default_rng(seed), CLOCK, to_beat
    )


def all_worlds(graph):
    return np.array(list(itertools.product(*map(range, graph.sizes)))).T


@pytest.mark.parametrize("task", ["sum", "map"])
@pytest.mark.parametrize("seed", range(6))
def test_a_beam_bounds_both_sides_and_a_wide_one_is_exact(seed, task):
    case = tangle(seed)
    beam, value = beams(case, task), case.value(task)
    for found in map(beam, (1, 3, 20, 10**5)):
        assert found.lower - 1e-9 <= value <= found.upper + 1e-9 < np.inf
    assert found.upper - found.lower < 1e-9


def test_a_narrow_beam_estimates_z_with_no_bias():
    case = tangle(1)
    beam = beams(case, "sum")
    ratios = np.exp([beam(4, seed).estimate - case.value() for seed in range(400)])
    assert ratios.std() > 0.05
    assert abs(ratios.mean() - 1) < 3 * ratios.std() / 20


def test_a_least_mean_misses_as_seldom_as_it_says():
    rng = np.random.default_rng(0)
    least = np.array([least_mean(rng.exponential(size=100), 0.1) for _ in range(100)])
    assert (least > 1).mean() <= 0.1 and np.median(least) > 0.7


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("seed", range(4))
def test_search_in_little_room_holds_the_value(seed, task):
    case = tangle(seed, task == "mmap")
    result = check(case, lj.Search(), task, max_entries=500)
    assert result.lower > -np.inf
    if task == "sum":
        low, high = result.confidence_interval
        assert result.lower <= low <= case.value() + 1e-9 and case.value() - 1e-9 <= high <= result.upper
        assert result.lower <= result.estimate <= result.upper


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("style", STYLES)
def test_extreme_numbers_give_no_false_bound(style, task):
    check(Strip(style, 1, 6, width=3), lj.Search(), task, max_entries=400)


def test_the_estimate_and_marginals_are_good_where_the_interval_is_wide():
    model = lj.FactorGraph([2] * 144, [lj.Factors(*grid_graph(12, 0.7))])
    exact, found = lj.infer(model, lj.Exact()), lj.infer(model, lj.Search(), max_entries=30_000)
    assert found.upper - found.lower > 1 and found.estimate_from == found.marginals_from == "beam"
    assert found.estimate == pytest.approx(exact.upper, abs=0.1)
    assert np.mean([abs(found.marginals[v][0] - exact.marginals[v][0]) for v in range(144)]) < 0.02


@pytest.mark.parametrize("task", ["sum", "map"])
def test_search_solves_a_grounded_network(task):
    rng = np.random.default_rng(0)
    rules = "*Knows(person, person)\nOn(person)\n-0.8 Knows(x, y) ^ On(x) ^ On(y)\n"
    model = lj.MLN.parse(people(30) + rules).with_soft_evidence("On", rng.normal(1, 1, 30))
    model = model.with_evidence("Knows", true=rng.random((30, 30)) < 0.12)
    exact, found = (lj.infer(model, method, task=task) for method in (lj.Exact(), lj.Search()))
    assert (found.lower, found.upper) == pytest.approx((exact.upper,) * 2, abs=1e-6)


@pytest.mark.parametrize("task", ["map", "mmap"])
@pytest.mark.parametrize("seed", range(4))
def test_a_neighbourhood_is_solved_exactly_for_each_world(seed, task):
    simplified = workspace(tangle(seed, task == "mmap", zeros=0).model, task).simplified(CLOCK)
    graph, potentials, maximised = simplified.graph, simplified.potentials, simplified.core_maximised
    rng, every = np.random.default_rng(seed), all_worlds(graph)
    scores, starts = ground_scores(graph, potentials, every), rng.permutation(every, 1)[:, :3]
    order = neighbourhood(graph, maximised, rng.random(len(maximised)), 12, rng, CLOCK)
    held = ~np.isin(np.arange(len(maximised)), order)
    assert held.any() and order

    def value(world):
        fixed = held | maximised
        return logsumexp(scores[(every[fixed] == world[fixed, None]).all(0)])

    worlds, values = solve(graph, potentials, order, maximised, starts, CLOCK)
    for start, world, found in zip(starts.T, worlds.T, values, strict=True):
        best = max(map(value, every[:, (every[held] == start[held, None]).all(0)].T))
        assert (world == start)[held].all() and (found, value(world)) == pytest.approx((best, best))


@pytest.mark.parametrize(("solver", "task"), [(Neighbourhoods(), "map"), (SummedNeighbourhoods(), "mmap")])
@pytest.mark.parametrize("seed", range(2))
def test_neighbourhoods_find_the_best_among_zeros(seed, solver, task):
    case = tangle(seed, task == "mmap", zeros=0.15)
    result = check(case, Only(solver), task)
    assert result.lower == pytest.approx(case.value(task))


def test_fusing_takes_the_better_world_in_each_region():
    work = workspace(lj.FactorGraph([2] * 5, [lj.Factors([(v, v + 1) for v in range(4)], np.eye(2))]), "map")
    graph = work.graph(CLOCK)
    first, second = np.array([[[1], [0], [0], [0], [0]], [[0], [0], [0], [1], [1]]])
    assert not fused(graph, work.potentials(graph), first, second).any()


def test_cooling_finds_the_best_of_many_states():
    case = tangle(0, zeros=0)
    work, rng = workspace(case.model, "map"), np.random.default_rng(0)
    graph = work.graph(CLOCK)
    worlds, _ = Cooling.of(graph, work.potentials(graph), rng, CLOCK).worlds(
        CoolingSchedule(), 80, 60.0, rng, CLOCK
    )
    assert ground_scores(graph, work.potentials(graph), worlds).max() == pytest.approx(case.value("map"))


def test_annealing_finds_the_ground_state_of_a_dense_glass():
    pairs = list(itertools.combinations(range(14), 2))
    case = factor_case([2] * 14, [(pairs, np.random.default_rng(0).normal(size=(len(pairs), 2, 2)))])
    assert check(case, Only(Annealing()), "map").lower == pytest.approx(case.value("map"))


def test_annealing_finds_a_planted_colouring():
    edges = np.random.default_rng(0).integers(150, size=(1500, 2))
    edges = edges[edges[:, 0] % 3 != edges[:, 1] % 3]
    model = lj.FactorGraph([3] * 150, [lj.Factors(edges, -250.0 * np.eye(3))])
    found = steps(Annealing(), workspace(model, "map"), 2)
    assert found[-1].bounds.lower == pytest.approx(0, abs=1e-6)


def test_the_estimate_is_written_as_pr(cli, write):
    lj.write(lj.FactorGraph([2] * 144, [lj.Factors(*grid_graph(12, 0.7))]), path := write("grid.uai", ""))
    shown = cli("infer", path, "--method", "search", "--max-entries", 5000, "-r", "out", "--json", "out.json")
    found = json.loads(Path("out.json").read_text())
    assert "The estimate from beam" in shown.stdout and found["lower"] < found["estimate"] < found["upper"]
    assert float(Path("out").read_text().split()[1]) == pytest.approx(found["estimate"] / np.log(10))
