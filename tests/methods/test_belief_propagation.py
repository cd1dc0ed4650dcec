"""Belief propagation."""

import itertools

import numpy as np
import pytest
from oracle import factor_case, people

import lifted_jax as lj
from lifted_jax._methods.messages import propagator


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
    monkeypatch.setattr(propagator, "_MOST_PHASES", 1)
    pairs = np.array(list(itertools.combinations(range(40), 2)))
    rng = np.random.default_rng(1)
    couplings = rng.normal(0, 2, (len(pairs), 1, 1)) * np.eye(2)
    lj.write(
        lj.FactorGraph([2] * 40, [lj.Factors(pairs, couplings + rng.normal(0, 0.1, couplings.shape))]), "m"
    )
    assert "did not converge" in cli("infer", "m", "--method", "bp").stdout
