"""Nearly equal tables are averaged and counted, and their remainder is bounded on both sides."""

import itertools

import numpy as np
import pytest
from scipy.special import gammaln, logsumexp, softmax
from solvers import CLOCK, Only, steps, workspace

import lifted_jax as lj
from lifted_jax._errors import Refusal
from lifted_jax._methods.averaged.solver import AveragedTables
from lifted_jax._methods.averaged.suits import goes_after_exact
from lifted_jax._solve import tuning

SPINS = np.array([-1.0, 1.0])


@pytest.fixture
def any_remainder(monkeypatch):
    """Lets the solver take models that are small enough to enumerate, however unlike their tables are."""
    monkeypatch.setattr(tuning, "LEAST_GROUP", 2)
    monkeypatch.setattr(tuning, "REMAINDER_SHARE", np.inf)


def noisy_blocks(seed, noise):
    """A few shuffled classes, with tables in any order, some missing, some outlying, and a leaf or a lone variable."""
    rng = np.random.default_rng(seed)
    states, count = [(2, 12), (2, 12), (3, 8), (4, 6)][seed % 4]
    label = rng.integers(1 + seed % 3, size=count)
    between = rng.normal(size=(3, 3, states, states)) / 6 + rng.choice([-0.3, 0.0, 0.3]) * np.eye(states)
    between += between.transpose(1, 0, 3, 2)
    pairs = rng.permuted(np.c_[np.triu_indices(count - 1, 1)], axis=1)
    pairs = pairs[rng.random(len(pairs)) >= 0.05 * (seed % 5 == 0)]
    pairs = np.r_[pairs, [[count - 1, 0]]] if seed % 2 else pairs
    tables = between[tuple(label[pairs].T)] + noise * rng.normal(size=(len(pairs), states, states))
    tables[:2] += (seed % 7 == 0) * rng.normal(size=(2, states, states))
    return rng.choice([0.0, 0.3, 3.0]) * rng.normal(size=(count, states)), pairs, tables


def graph_of(unary, pairs, tables):
    factors = [lj.Factors(np.c_[: len(unary)], unary), lj.Factors(pairs, tables)]
    return lj.FactorGraph([unary.shape[1]] * len(unary), factors)


def enumerated(unary, pairs, tables):
    worlds = np.array(list(itertools.product(range(unary.shape[1]), repeat=len(unary))))
    scores = unary[np.arange(len(unary)), worlds].sum(1)
    return worlds, scores + tables[np.arange(len(pairs)), worlds[:, pairs[:, 0]], worlds[:, pairs[:, 1]]].sum(
        1
    )


def ising(pairs, couplings, fields):
    return graph_of(np.outer(fields, SPINS), pairs, np.multiply.outer(couplings, np.outer(SPINS, SPINS)))


def averaged_steps(model, task="sum"):
    return [
        step.bounds for step in steps(AveragedTables(), workspace(model, task), 4 if task == "sum" else 1)
    ]


def check_bounds(seed, noise):
    model = noisy_blocks(seed, noise)
    worlds, scores = enumerated(*model)
    found, value = averaged_steps(graph_of(*model)), logsumexp(scores)
    assert all(each.strict[0] <= value <= each.strict[1] for each in found)
    estimate, marginals = found[0].estimate, found[0].marginals
    exact = np.tensordot(softmax(scores), np.eye(model[0].shape[1])[worlds], 1).ravel()
    if noise < 0.2:
        assert abs(estimate.value - value) <= 5 * estimate.error + 1e-9
        assert np.sqrt(np.mean((marginals.probabilities - exact) ** 2)) <= 5 * marginals.error + 1e-9
    (best,) = averaged_steps(graph_of(*model), "map")
    assert best.strict[0] <= scores.max() <= best.strict[1]
    chosen = best.witness.probabilities.reshape(model[0].shape).argmax(1)
    assert scores[(worlds == chosen).all(1)] == pytest.approx(best.lower)


@pytest.mark.parametrize("noise", [0.0, 0.003, 0.05, 1.0])
def test_bounds_and_errors_hold_against_enumeration(any_remainder, noise):
    for seed in range(7):
        check_bounds(seed + int(1000 * noise), noise)


@pytest.mark.parametrize("coupling", [-4.0, 1.5])
def test_the_interval_is_of_second_order_in_the_remainder(coupling):
    count, pairs = 100, np.c_[np.triu_indices(100, 1)]
    couplings = (coupling + np.random.default_rng(0).uniform(-0.2, 0.2, len(pairs))) / count
    ones = np.arange(count + 1)
    ways = gammaln(count + 1) - gammaln(ones + 1) - gammaln(count - ones + 1)
    mean = logsumexp(ways + couplings.mean() * ((2 * ones - count) ** 2 - count) / 2)
    result = lj.infer(ising(pairs, couplings, np.zeros(count)), gap=0.15)
    assert (result.stop, result.lower_from, result.upper_from) == ("gap", "averaged", "averaged")
    assert result.estimate == pytest.approx(mean, abs=0.02)


def test_shuffled_blocks_are_found_despite_missing_and_outlying_edges():
    rng = np.random.default_rng(0)
    label, pairs = rng.integers(3, size=90), np.c_[np.triu_indices(90, 1)]
    pairs = pairs[rng.random(len(pairs)) > 0.005]
    between = np.array([[-4, 2, 0], [2, 3, -3], [0, -3, -6]]) / 90
    couplings = between[tuple(label[pairs].T)] + rng.normal(0, 0.002, len(pairs))
    couplings[[5, 500]] = 0.7
    state = AveragedTables().init(workspace(ising(pairs, couplings, rng.normal(size=90))), CLOCK)
    found = state.modes[0].averages.label
    assert (label[:, None] == label)[found[:, None] == found].all()
    assert np.sort(np.bincount(found))[-3:].sum() > 60


def test_a_network_with_soft_evidence_on_its_relation_has_its_leaves_summed_out(any_remainder):
    rules = "p = {0,...,7}\nS(p)\nC(p)\nF(p, p)\nS(x) => C(x).\n0.4 F(x, y) ^ S(x) => !S(y)\n0.3 S(x)"
    model = lj.MLN.parse(rules).with_soft_evidence("F", np.random.default_rng(0).normal(0, 0.1, (8, 8)))
    for task in ("sum", "map"):
        exact, found = lj.infer(model, "exact", task=task), lj.infer(model, Only(AveragedTables()), task=task)
        assert found.lower - 1e-6 <= exact.upper <= found.upper + 1e-6 < found.lower + 0.2
        if task == "sum":
            for name in "SCF":
                np.testing.assert_allclose(found.marginals[name], exact.marginals[name], atol=0.005)


def test_sparse_models_zeros_and_spin_glasses_are_passed_over():
    assert not goes_after_exact(workspace(lj.examples.grid(8, 1.0)), CLOCK)
    rng, pairs = np.random.default_rng(0), np.c_[np.triu_indices(40, 1)]
    glass = ising(pairs, rng.normal(size=len(pairs)), np.zeros(40))
    exclusive = graph_of(np.zeros((40, 2)), pairs, np.array([[0.0, 0.0], [0.0, -np.inf]]))
    assert all(
        isinstance(AveragedTables().init(workspace(each), CLOCK), Refusal) for each in (glass, exclusive)
    )


@pytest.mark.parametrize("seed", [1, 2, 5])
def test_a_long_listing_is_averaged_without_being_grounded(any_remainder, monkeypatch, seed):
    monkeypatch.setattr(tuning, "LONG_LISTING", 10)
    check_bounds(seed, 0.003)
    model = noisy_blocks(seed, 0.003)
    worlds, scores = enumerated(*model)
    result = lj.infer(graph_of(*model), Only(AveragedTables()))
    np.testing.assert_allclose(result.marginals[3][1], softmax(scores) @ (worlds[:, 3] == 1), atol=0.01)
    assert not result._run.work.has("stated")
