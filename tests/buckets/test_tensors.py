"""Contraction of tensor networks: searched trees, slices, the backward pass and the floors."""

import contextlib
import itertools
from dataclasses import replace

import jax
import numpy as np
import pytest
from families import STYLES, Strip
from oracle import grid_graph, tangle
from properties import assert_meet, check
from solvers import CLOCK, Only, workspace

import lifted_jax as lj
from lifted_jax._buckets import tensor_trees
from lifted_jax._buckets.rotations import Annealing
from lifted_jax._choosers import Random
from lifted_jax._errors import LimitError
from lifted_jax._ground.scoring import ground_scores
from lifted_jax._methods.exact import planned
from lifted_jax._methods.exact.tensors import TensorContraction
from lifted_jax._program import slicing
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._solve.solver import Progress


def network(model, ticks=4):
    simplified = workspace(model).simplified(CLOCK, keep_marginals=True)
    rng = np.random.default_rng(0)
    annealing = Annealing(simplified.graph, rng.permutation(len(simplified.graph.sizes)))
    start = annealing.tree()
    annealing.cool(ticks, rng, Clock(np.inf, now=itertools.count().__next__))
    return simplified, start, annealing.tree()


def assert_exact(case, simplified, tree, mesh=None):
    solution = tree.plan(simplified.graph, CLOCK).solve(simplified.potentials, CLOCK, mesh)
    (value, allowance, _), (marginals, loss) = solution.value, solution.marginals(CLOCK)
    assert abs(value - case.value()) <= allowance < 1e-8 and loss < 1e-100
    expected = np.concatenate(list(case.marginals().values()))
    np.testing.assert_allclose(simplified.marginals(marginals), expected, atol=1e-12)
    worlds = solution.states(Random((0,)), np.arange(3000), CLOCK)
    assert np.isfinite(ground_scores(simplified.graph, simplified.potentials, worlds.astype(int))).all()
    counts = [
        np.bincount(own, minlength=size) for own, size in zip(worlds, simplified.graph.sizes, strict=True)
    ]
    np.testing.assert_allclose(np.hstack([[], *counts]) / 3000, marginals, atol=0.04)


@pytest.fixture
def all_heavy(monkeypatch):
    monkeypatch.setattr(tensor_trees, "_LIGHT", 0)


@pytest.mark.parametrize("seed", range(8))
def test_any_tree_gives_ln_z_and_marginals(seed):
    case = tangle(seed)
    simplified, *trees = network(case.model)
    for tree in trees:
        assert_exact(case, simplified, tree)


@pytest.mark.parametrize("seed", range(4))
def test_slices_fit_the_memory_and_add_up(seed, all_heavy):
    case = tangle(seed, zeros=0.2)
    simplified, whole, _ = network(case.model)
    tree = whole.within(whole.memory / 3, np.inf, CLOCK)
    assert tree.slices > 1 and tree.memory <= whole.memory / 3
    assert_exact(case, simplified, tree)
    assert whole.within(whole.memory / 3, whole.cost, CLOCK) is None


def test_slices_on_a_mesh_add_up(all_heavy):
    case = tangle(0, states=2)
    simplified, _, tree = network(case.model)
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("any",))
    assert_exact(case, simplified, replace(tree, sliced=(0, 1)), mesh)


@pytest.mark.parametrize("most_steps", [0, 1000], ids=["called back", "traced"])
def test_slices_have_gradients_and_worlds(most_steps, all_heavy, float64, unoptimised, monkeypatch):
    monkeypatch.setattr(planned, "_MANY_STEPS", most_steps)
    case = tangle(0, states=2)
    work = workspace(case.model)
    graph, potentials = work.graph(CLOCK), work.potentials(work.graph(CLOCK))
    tree = replace(Annealing(graph, np.arange(len(graph.sizes))).tree(), sliced=(0, 1))
    structure = planned.Planned(tree.plan(graph, CLOCK), graph, work.layout(graph, CLOCK))
    value, by_form, marginals = jax.jit(structure.evaluate)(structure.start, potentials)
    assert value == pytest.approx(case.value(), abs=1e-10)
    np.testing.assert_allclose(marginals, np.concatenate(list(case.marginals().values())), atol=1e-10)
    moved = tree.plan(graph, CLOCK).on_host(potentials + (step := 1e-7 * np.arange(len(potentials))), CLOCK)
    assert moved.value.value - float(value) == pytest.approx(float(by_form @ step), rel=1e-3)
    best, drawn = (jax.jit(structure.world)(potentials, key) for key in (None, jax.random.key(0)))
    scores = ground_scores(graph, potentials, np.c_[best, drawn])
    assert scores[0] == pytest.approx(case.value("map")) and np.isfinite(scores[1])


def test_annealing_mends_a_bad_tree():
    _, start, end = network(lj.FactorGraph([2] * 144, [lj.Factors(*grid_graph(12, 1))]), 60)
    assert end.cost < start.cost / 100


@pytest.mark.parametrize("style", STYLES)
def test_extreme_numbers_give_no_false_bound(style, all_heavy):
    check(Strip(style, 0, 8, width=3), Only(TensorContraction()), "sum")


def test_what_the_floors_carry_is_left_to_logs(all_heavy):
    """The one world that counts takes an entry of e⁻⁹⁰⁰ from a table, which is under the floor."""
    pairs = [(0, 1), (1, 2), (2, 3), (3, 0)]
    tables = np.array([np.eye(2)] * 3 + [1 - np.eye(2)]) * 900
    model = lj.FactorGraph([2] * 4, [lj.Factors(pairs, tables)])
    result, value = lj.infer(model, Only(TensorContraction())), 2700 + np.log(8)
    assert_meet((result.lower, result.upper), (value, value))
    assert not result.exact and lj.infer(model).upper == pytest.approx(value)


@pytest.mark.parametrize(("limit", "finished"), [(1000, 100), (105, 100), (50, 7)])
def test_slices_that_cannot_end_in_time_stop_early(limit, finished):
    done = []  # each slice takes a second
    with contextlib.suppress(OutOfTime):
        for number in slicing._in_time(range(100), 100, Clock(limit, now=lambda: len(done))):
            done.append(number)
    assert len(done) == finished


@pytest.mark.parametrize(("time_limited", "error"), [(True, LimitError), (False, OutOfTime)])
def test_a_contraction_that_stops_early_leaves_the_time_to_others(
    time_limited, error, all_heavy, monkeypatch
):
    def too_slow(*given):
        raise OutOfTime

    monkeypatch.setattr(slicing, "_in_time", too_slow)
    work, engine = workspace(tangle(0).model), TensorContraction(time_limited=time_limited)
    with pytest.raises(error):
        engine.step(engine.init(work, CLOCK), work, Progress(), CLOCK)
