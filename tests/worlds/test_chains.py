"""Samples from chains weigh the modes, and say what they are worth."""

import itertools

import numpy as np
import pytest
from oracle import factor_case
from scipy.special import softmax
from solvers import workspace

import lifted_jax as lj
from lifted_jax._errors import Refusal
from lifted_jax._methods.search.clusters import ClusterMoves
from lifted_jax._methods.search.sampler import KINDS, Sampler
from lifted_jax._runtime.clock import Clock
from lifted_jax._worlds.effective import effective_count

pytestmark = pytest.mark.usefixtures("unoptimised")


@pytest.fixture
def only_chains(monkeypatch):
    monkeypatch.setattr("lifted_jax._queries.samples.exact_decoder", lambda *_: Refusal("too hard"))
    monkeypatch.setattr("lifted_jax._queries.samples.beam_samples", lambda *_: None)
    monkeypatch.setattr(Sampler, "_run", Sampler._on_host)  # which spares compiling
    monkeypatch.setattr("lifted_jax._solve.tuning.STUCK_SPACING", 16)
    monkeypatch.setattr("lifted_jax._solve.tuning.MOST_COOLING_SWEEPS", 256)


def counted():
    """A ring of pairs, with a count over half of it."""
    rng, ring = np.random.default_rng(0), np.c_[np.arange(8), np.roll(np.arange(8), 1)]
    case, table = factor_case([2] * 8, [pairs := (ring, rng.normal(size=(8, 2, 2)))]), rng.normal(size=5)
    worlds = np.array(list(case.values.values()))
    model = lj.FactorGraph([2] * 8, [lj.Factors(*pairs), lj.Cardinality(range(4), table)])
    return model, worlds, case.scores + table[worlds[:4].sum(0)]


def mixed():
    """A ring of variables of several sizes, with a triple and some zeros."""
    rng, sizes = np.random.default_rng(0), np.array([2, 3, 4, 3, 2, 4])
    scopes = [*([v, (v + 1) % 6] for v in range(6)), [0, 1, 4], [2], [5]]
    tables = [rng.normal(size=sizes[scope]) for scope in scopes]
    tables[1][0, 1] = tables[2][[1, 2], [0, 2]] = tables[6][1, 1, 0] = tables[7][3] = -np.inf
    case = factor_case(sizes, [([scope], table) for scope, table in zip(scopes, tables, strict=True)])
    return case.model, np.array(list(case.values.values())), case.scores


@pytest.mark.parametrize("case", [counted, mixed])
def test_cluster_moves_keep_the_distribution_of_enumeration(case):
    model, worlds, scores = case()
    work, rng, shares = workspace(model), np.random.default_rng(0), softmax(scores)
    graph = work.graph(Clock(60), KINDS)
    moves = ClusterMoves(graph, work.potentials(graph))
    states = first = worlds[:, rng.choice(len(shares), 8000, p=shares)]
    for _ in range(6):
        states = moves.moved(states, rng)
    found = np.bincount(np.ravel_multi_index(states, graph.sizes), minlength=len(shares))
    assert (states != first).any(0).mean() > 0.3 and not found[shares == 0].any()
    assert (abs(found - 8000 * shares) < 4 * np.sqrt(8000 * shares) + 4).all()


def test_the_effective_count_is_that_of_a_markov_chain():
    rng, stays, lags = np.random.default_rng(0), 0.6, np.arange(1, 20)
    flips = rng.random((50, 20, 400)) < (1 - stays) / 2
    states = (flips.cumsum(1) + rng.integers(2, size=(50, 1, 400))) % 2
    memory, families = 1 + 2 * (1 - lags / 20) @ stays**lags, np.arange(8000) % 400
    assert effective_count(states.reshape(50, -1), families) == pytest.approx(8000 / memory, rel=0.15)


def test_the_effective_count_sees_modes_that_move_each_variable_only_a_little():
    rng, families = np.random.default_rng(0), np.arange(800) % 20
    noise = rng.random((2000, 800))
    assert effective_count(noise < 0.5, families) > 500
    assert effective_count(noise < 0.45 + 0.1 * (families % 2), families) == pytest.approx(20, rel=0.15)


def test_swapping_all_the_states_does_not_hide_that_chains_are_stuck():
    rng = np.random.default_rng(0)
    states = np.tile(rng.integers(2, size=(100, 20)), 40) ^ rng.integers(2, size=800)
    assert effective_count(states, np.arange(800) % 20) == pytest.approx(20, rel=0.15)


def test_colours_come_as_often_as_a_small_field_asks(only_chains):
    """The bonds are so strong that only the three worlds of one colour count."""
    pairs, field = np.c_[np.triu_indices(12, 1)], np.array([0.0, 0.05, 0.1])
    factors = [lj.Factors(pairs, 2 * np.eye(3)), lj.Factors(np.arange(12)[:, None], field)]
    samples = lj.sample(lj.FactorGraph([3] * 12, factors), 1000)
    assert np.bincount(samples[0]) / 1000 == pytest.approx(softmax(12 * field), abs=0.05)
    assert samples.effective_count > 500 and f"worth {samples.effective_count:,.0f}" in repr(samples)


@pytest.mark.parametrize("hard", [False, True])
def test_tempering_weighs_modes_that_no_move_crosses(only_chains, hard):
    """Triples favour the world of zeros, and one that is not its opposite."""
    other, scopes = np.array([1] * 6 + [0] * 2), np.array(list(itertools.combinations(range(8), 3)))
    tables = np.zeros((len(scopes), 2, 2, 2))
    tables[:, 0, 0, 0] = 0.6
    tables[(np.arange(len(scopes)), *other[scopes].T)] = 0.62
    tables[-1, 1, 1, 0] = -np.inf if hard else 0.0
    case = factor_case([2] * 8, [(scopes, tables)])
    samples = lj.sample(case.model, 1000)
    assert samples.source == "tempered" and 150 < samples.effective_count <= 1000
    error = np.sqrt(0.25 / samples.effective_count)
    assert samples[0].mean() == pytest.approx(case.marginals()[0][1], abs=3.5 * error)


def test_a_counted_estimate_has_an_error_that_covers_the_truth(only_chains, monkeypatch):
    monkeypatch.setattr("lifted_jax._queries.probability._bounds", lambda *_: (0.0, 1.0))
    monkeypatch.setattr("lifted_jax._queries.estimates._SAMPLES", (20, 200))
    model = lj.MLN.parse("p = {1,...,12}\nS(p)\n1 S(x) <=> S(y)\n0.1 S(x)")
    answer = lj.probability(model, "#x[S(x)] >= 6")
    assert 0.02 < answer.error < 0.05
    assert answer.estimate == pytest.approx(softmax([0, 1.2])[1], abs=3.5 * answer.error)
