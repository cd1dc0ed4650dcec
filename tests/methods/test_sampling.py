"""Sampling, and lower bounds from conditioning."""

from dataclasses import replace

import numpy as np
import pytest
from oracle import factor_case, spin_glass
from solvers import CLOCK, steps, workspace

import lifted_jax as lj
from lifted_jax._methods.belief_propagation.method import LiftedPropagation
from lifted_jax._methods.search.gibbs import Gibbs, MeasuredGibbs, Rounds
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import more_accurate
from lifted_jax._solve.marginals import Marginals
from lifted_jax._worlds.gibbs import gibbs_samples


def test_a_cutset_lifts_the_lower_bound_of_a_sparse_model():
    rng = np.random.default_rng(0)
    case = factor_case([2] * 12, [([(i, (i + 1) % 12) for i in range(12)], rng.normal(0, 1, (12, 2, 2)))])
    result = lj.infer(case.model, lj.MeanField())
    assert result.lower_from == "cutset" and result.lower == pytest.approx(case.value())


def sampled(model):
    return Rounds().with_round(None, workspace(model), CLOCK).mean


def test_gibbs_marginals():
    case = spin_glass(0)
    np.testing.assert_allclose(
        sampled(case.model), np.concatenate([case.marginal(v) for v in range(11)]), atol=0.03
    )


def test_gibbs_samples_a_wide_quantifier():
    own = np.random.default_rng(0).normal(-3, 1, 40)
    people = ", ".join(f"P{i}" for i in range(40))
    model = lj.MLN.parse(f"p = {{{people}}}\nA(p)\nB\n-4 B => EXIST x A(x)").with_soft_evidence("A", own)
    assert any(block.wide for block in workspace(model).graph(CLOCK).blocks)
    found = sampled(model)[1::2]
    every = np.prod(1 + np.exp(own))
    exceptions = 1 - np.exp(-4)  # the one world with B and no A is not penalised
    total = 2 * np.exp(-4) * every + exceptions
    exact = np.append(2 * np.exp(-4) * every / (1 + np.exp(-own)), np.exp(-4) * every + exceptions) / total
    np.testing.assert_allclose(np.sort(found), np.sort(exact), atol=0.03)


def test_gibbs_marginals_keep_their_names_after_a_lifted_guess():
    work = workspace(lj.examples.complete(80, -0.001))
    guess = steps(LiftedPropagation(), work, 1)[0].bounds.marginals
    drawn = steps(Gibbs(), work, 1, guess=guess)[0].bounds.marginals
    found, expected = (Marginals(work.model, work.atoms, beliefs)["V"] for beliefs in (drawn, guess))
    np.testing.assert_allclose(found, expected, atol=0.02)


def test_gibbs_moves_through_a_count():
    rng = np.random.default_rng(0)
    count = lj.Cardinality(range(30), -0.1 * (np.arange(31) - 6.0) ** 2)
    model = lj.FactorGraph([2] * 30, [lj.Factors(np.arange(30)[:, None], rng.normal(size=(30, 2))), count])
    exact = lj.infer(model, lj.Exact()).marginals
    right = [exact[v][1] for v in range(30)]
    work = workspace(model)
    beliefs = steps(MeasuredGibbs(), work, 1)[0].bounds.marginals
    np.testing.assert_allclose(beliefs.probabilities[1::2], right, atol=0.02)
    draws, _ = gibbs_samples(work, 2000, None, Clock(60))
    np.testing.assert_allclose(draws.states.mean(1), right, atol=0.05)


def test_measured_rounds_displace_the_samplers_first_ones():
    *_, unmeasured, measured = (
        step.bounds.marginals for step in steps(MeasuredGibbs(), workspace(spin_glass(0).model), 3)
    )
    alike = replace(unmeasured, probabilities=measured.probabilities)
    assert measured.error and not alike.error and more_accurate(measured, alike) is measured
