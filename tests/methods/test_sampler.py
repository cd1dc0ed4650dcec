"""The one sampler against enumeration, on the host and compiled."""

import itertools

import numpy as np
import pytest
from oracle import grid_graph
from scipy.special import softmax
from solvers import CLOCK, workspace

import lifted_jax as lj
from lifted_jax._arrays import join
from lifted_jax._ground.graph import COUNTS
from lifted_jax._ground.scoring import ground_terms
from lifted_jax._methods.search.colouring import colours
from lifted_jax._methods.search.sampler import KINDS, Sampler
from lifted_jax._runtime import engine


@pytest.fixture(params=["auto", "always"])
def placement(request, monkeypatch):
    monkeypatch.setenv("LIFTED_JAX_COMPILE", request.param)
    return request.param


@pytest.fixture
def as_on_an_accelerator(monkeypatch):
    monkeypatch.setenv("LIFTED_JAX_COMPILE", "always")
    monkeypatch.setattr("lifted_jax._methods.search.sampler.has_accelerator", lambda: True)


def tables_on(sizes, scopes, zeros=False):
    rng = np.random.default_rng(0)
    tables = [rng.normal(size=[sizes[v] for v in scope]) for scope in scopes]
    for table in tables if zeros else []:
        table.flat[-1] = -np.inf
    return lj.FactorGraph(sizes, [lj.Factors([s], t) for s, t in zip(scopes, tables, strict=True)])


MIXED = [(0,), (3,), (0, 1), (1, 2, 3), (3, 4), (0, 2, 4, 5), (1, 5)]
CANCELLING = [lj.Factors([[0, 1]], [[0, 0], [1e9, 1e9 + 1]]), lj.Factors([[0, 2]], [[1e9, 1e9 - 1], [0, 0]])]
POTTS = [
    lj.Factors([[0, 1], [1, 2], [2, 3], [0, 2]], np.multiply.outer([1.0, -0.7, 0.4, -2.0], np.eye(3))),
    lj.Factors([[0], [3]], [[0.0, 1.0, -1.0], [0.5, 0.0, 0.0]]),
]
MODELS = {
    "ising": lambda: lj.FactorGraph([2] * 9, [lj.Factors(*grid_graph(3, 0.7))]),
    "complete": lambda: tables_on([2] * 5, list(itertools.combinations(range(5), 2))),
    "binary": lambda: tables_on([2] * 7, MIXED),
    "binary with zeros": lambda: tables_on([2] * 6, MIXED, zeros=True),
    "unequal": lambda: tables_on([2, 3, 4, 2, 3, 2], MIXED),
    "unequal with zeros": lambda: tables_on([2, 3, 4, 2, 3, 2], MIXED, zeros=True),
    "single states": lambda: tables_on([2, 1, 2, 1, 2, 2, 1], MIXED),
    "many states": lambda: tables_on([40, 3, 2], [(0, 1), (1, 2), (0, 2)]),
    "potts": lambda: lj.FactorGraph([3] * 4, POTTS),
    "cancelling": lambda: lj.FactorGraph([2] * 3, CANCELLING),
    "cancelling rows": lambda: lj.FactorGraph([2, 2, 2, 3], CANCELLING),
}


def sampler_for(model):
    work = workspace(model)
    graph = work.graph(CLOCK, KINDS)
    return Sampler(graph, work.potentials(graph), CLOCK)


def scores_of(sampler, worlds):
    return np.array([join(ground_terms(sampler.graph, sampler.potentials, w), float).sum() for w in worlds.T])


def frequencies(sizes, worlds, weights):
    return join((np.bincount(row, weights, size) for row, size in zip(worlds, sizes, strict=True)), float)


def enumerated(sampler, temperature=1.0):
    worlds = np.array(list(itertools.product(*map(range, sampler.graph.sizes)))).T
    return frequencies(sampler.graph.sizes, worlds, softmax(scores_of(sampler, worlds) / temperature))


@pytest.mark.parametrize("name", MODELS)
def test_marginals_and_samples_follow_the_model(name, placement):
    sampler, rng = sampler_for(MODELS[name]()), np.random.default_rng(0)
    sizes, right = sampler.graph.sizes, enumerated(sampler)
    states = sampler.sweep(np.zeros((len(sizes), 2000), int), np.ones(60), rng, CLOCK).states
    start = scores_of(sampler, states[:, :20])
    states, _, by_chain, gains = sampler.sweep(states, np.ones(100), rng, CLOCK, marginals=True, scores=True)
    marginals = by_chain.mean(1)
    np.testing.assert_allclose(start + gains[-1, :20], scores_of(sampler, states[:, :20]), 0, 1e-3)
    np.testing.assert_allclose(marginals, right, atol=0.01)
    np.testing.assert_allclose(frequencies(sizes, states, np.full(2000, 1 / 2000)), right, atol=0.045)
    assert np.isfinite(scores_of(sampler, states)).all() and not marginals[right == 0].round(20).any()


@pytest.mark.parametrize("name", ["binary", "unequal with zeros"])
def test_an_accelerators_layout_follows_the_model(name, as_on_an_accelerator):
    sampler, rng = sampler_for(MODELS[name]()), np.random.default_rng(0)
    start = np.zeros((len(sampler.graph.sizes), 100), int)
    swept = sampler.sweep(start, np.ones(600), rng, CLOCK, marginals=True, scores=True)
    np.testing.assert_allclose(swept.marginals.mean(1), enumerated(sampler), atol=0.02)
    gains = scores_of(sampler, swept.states) - scores_of(sampler, start)
    np.testing.assert_allclose(swept.scores[-1], gains, atol=1e-3)


def test_metropolis_moves_keep_the_distribution(placement):
    sampler, rng = sampler_for(MODELS["complete"]()), np.random.default_rng(0)
    swept = sampler.sweep(
        rng.integers(2, size=(5, 50)), np.full(2000, 1.5), rng, CLOCK, True, metropolis=True
    )
    np.testing.assert_allclose(swept.marginals.mean(1), enumerated(sampler, 1.5), atol=0.01)


def test_a_cpu_runs_all_its_sweeps_as_one_function(monkeypatch):
    """If XLA stopped heeding the mark, sweeps would be a hundred times slower."""
    monkeypatch.setenv("LIFTED_JAX_COMPILE", "always")
    sampler = sampler_for(MODELS["ising"]())
    sampler.sweep(np.zeros((9, 3), int), np.ones(2), np.random.default_rng(0), CLOCK, scores=True)
    text = next(reversed(engine._programs.values())).as_text()
    assert "xla_cpu_small_call" in text and " while(" not in text[text.index("ENTRY") :]


@pytest.mark.parametrize("name", ["ising", "unequal"])
def test_each_chain_has_its_own_temperature(name, placement):
    sampler, ladder = sampler_for(MODELS[name]()), [0.7, 3.0]
    sizes, temperatures = sampler.graph.sizes, np.tile(np.repeat(ladder, 1000), (600, 1))
    states = sampler.sweep(
        np.zeros((len(sizes), 2000), int), temperatures, np.random.default_rng(0), CLOCK
    ).states
    for temperature, own in zip(ladder, np.split(states, 2, 1), strict=True):
        found = frequencies(sizes, own, np.full(1000, 1e-3))
        np.testing.assert_allclose(found, enumerated(sampler, temperature), atol=0.06)


def test_the_residual_vanishes_where_no_single_move_gains(placement):
    sampler, rng = sampler_for(MODELS["ising"]()), np.random.default_rng(0)
    start = rng.integers(2, size=(9, 2000))
    states, residual, *_ = sampler.sweep(start, np.full(20, 1e-9), rng, CLOCK)
    np.testing.assert_array_equal(residual, (states != start).mean(0))
    assert residual.any() and not sampler.sweep(states, [1e-9], rng, CLOCK).residual.any()


@pytest.mark.parametrize("extra", ["", "k = {A, B, C}\nK(k!)\n0.5 K(A) ^ B"])
def test_wide_clauses_are_counted(extra, placement):
    own = np.random.default_rng(0).normal(-3, 1, 40)
    text = f"p = {{1, ..., 40}}\nA(p)\nB\n2 !B v EXIST x A(x)\n1 EXIST x !A(x)\n{extra}"
    model = lj.MLN.parse(text).with_soft_evidence("A", own)
    sampler, rng, right = sampler_for(model), np.random.default_rng(0), lj.infer(model, lj.Exact()).marginals
    assert any(block.wide for block in sampler.graph.blocks)
    states = rng.integers(2, size=(len(sampler.graph.sizes), 500))
    states = sampler.sweep(states, np.ones(20), rng, CLOCK).states
    found = sampler.sweep(states, np.ones(60), rng, CLOCK, marginals=True).marginals.mean(1)
    np.testing.assert_allclose(found[1:82:2], np.append(right["A"], right["B"]), atol=0.01)


@pytest.mark.parametrize("rule", ["2 #x[A(x)] <= 8", "1.5 #x[!A(x)] = 18"])
def test_counts_are_swept_whole(rule, placement):
    model = lj.MLN.parse(f"p = {{1, ..., 30}}\nA(p)\nB\n-0.7 A(x)\n{rule}")
    sampler, rng = sampler_for(model), np.random.default_rng(0)
    states = sampler.sweep(np.zeros((len(sampler.graph.sizes), 1000), int), np.ones(30), rng, CLOCK).states
    found = sampler.sweep(states, np.ones(100), rng, CLOCK, marginals=True).marginals.mean(1)
    assert sampler.graph.has(COUNTS)
    np.testing.assert_allclose(found[1:60:2], lj.infer(model, lj.Exact()).marginals["A"], atol=0.01)


def test_a_hub_and_its_leaves_share_a_padded_shape(as_on_an_accelerator):
    """The hub's row is cut into pieces, and so is the colour of the leaves."""
    tables = np.random.default_rng(0).normal(0, 0.1, (300, 2, 2))
    edges = np.r_[np.c_[np.zeros(100, int), 1:101], np.c_[101:301, 102:302]]
    model = lj.FactorGraph([2] * 302, [lj.Factors(edges, tables)])
    swept = sampler_for(model).sweep(
        np.zeros((302, 50), int), np.ones(200), np.random.default_rng(0), CLOCK, True
    )
    right = lj.infer(model, lj.Exact()).marginals
    np.testing.assert_allclose(
        swept.marginals.mean(1), np.concatenate([right[v] for v in range(302)]), atol=0.02
    )


@pytest.mark.parametrize("count", [50, 25_000])
def test_no_factor_has_two_variables_of_one_colour(count):
    scopes = (np.arange(count)[:, None] * 7 + [0, 3, 11]) % count
    graph = workspace(
        lj.FactorGraph([2] * count, [lj.Factors(scopes, np.arange(8.0).reshape(2, 2, 2) ** 2)])
    ).graph(CLOCK)
    assert np.diff(np.sort(colours(graph, CLOCK)[scopes], 1)).all()
