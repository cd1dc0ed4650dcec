"""Gibbs chains on rules and contracted scores, against a sum over every world."""

import itertools
import math

import jax
import numpy as np
import pytest
from scipy.special import softmax

import lifted_jax as lj
from lifted_jax._methods.search.rule_gibbs import RuleGibbs, _verdict
from lifted_jax._methods.search.rule_sampler import rule_sampler, total_weight
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.marginals import Marginals
from lifted_jax._solve.problem import Problem, Workspace
from lifted_jax._solve.solver import Progress
from lifted_jax._worlds.rule_chains import rule_samples

LINKS = """p = {A, B, C, D}
R(p, p)
R(x, y) => R(y, x).
!R(x, y) v !R(y, A) v !R(x, x).
0.4 R(x, y) ^ R(y, z) => R(x, z)
-0.6 R(x, y)"""
COLOURS = """p = {A, B, C}
k = {1, 2, 3}
V(k!, p)
R(p, p)
*N(p, p)
0.9 R(x, y) ^ V(a, x) => V(a, y)
0.7 N(x, y) ^ R(y, z) ^ R(z, x)
-1.5 R(x, y)"""


def bits(*shape):
    return np.array(list(itertools.product((0, 1), repeat=math.prod(shape)))).reshape(-1, *shape)


def links():
    r = bits(4, 4)
    is_possible = (r == r.swapaxes(1, 2)).all((1, 2)) & (r[:, 2, 1] == 1)
    is_possible &= np.einsum("wxy,wy,wxx->w", r, r[:, :, 0], r) == 0
    scores = 0.4 * (64 - (r @ r * (1 - r)).sum((1, 2))) - 0.6 * r.sum((1, 2))
    model = lj.MLN.parse(LINKS, query="R").with_data(facts={"R": [("C", "B")]})
    return model, {"R": r}, np.where(is_possible, scores, -np.inf)


def colours():
    choices = np.array(list(itertools.product(range(3), repeat=2)))
    v = np.eye(3, dtype=int)[np.column_stack([choices, np.full(9, 1)])].swapaxes(1, 2)
    r, v, n = bits(3, 3).repeat(9, 0), np.tile(v, (512, 1, 1)), np.array([[0, 1, 0], [0, 0, 0], [0, 0, 1]])
    scores = 0.9 * (27 - np.einsum("wxy,wax,way->w", r, v, 1 - v)) + 0.7 * np.einsum("xy,wyz,wzx->w", n, r, r)
    facts = {"N": [("A", "B"), ("C", "C")], "V": [(2, "C")]}
    model = lj.MLN.parse(COLOURS, query="R,V").with_data(facts=facts)
    return model, {"R": r, "V": v}, scores - 1.5 * r.sum((1, 2))


@pytest.fixture
def contracted(monkeypatch):
    """Makes small models count as ones that gain by contraction."""
    monkeypatch.setattr(tuning, "RULE_GROUNDINGS", 1)
    monkeypatch.setattr(tuning, "FEW_RULE_GROUNDINGS", 1)
    monkeypatch.setattr(tuning, "GROUNDINGS_PER_ATOM", 0)


def test_the_solver_gives_the_marginals_of_enumeration():
    model, worlds, scores = colours()
    work, clock, state = Workspace(Problem(model, until="marginals")), Clock(math.inf), None
    while state is None or state.terms < 2000:
        step = RuleGibbs().step(state, work, Progress(), clock)
        state = step.state
    found = Marginals(model, work.atoms, step.bounds.marginals)
    for name, truths in worlds.items():
        np.testing.assert_allclose(found[name], np.tensordot(softmax(scores), truths, 1), atol=0.015)
    assert 0 < step.bounds.marginals.error < 0.01


def test_a_wrong_guess_leaves_the_chains_unbiased(monkeypatch):
    monkeypatch.setattr("lifted_jax._methods.search.rule_sampler._LEAST_VISITS", 1)
    model, worlds, scores = links()
    clock, rng = Clock(math.inf), np.random.default_rng(0)
    sampler = rule_sampler(Workspace(Problem(model)), clock)
    guess = {"R": np.where((own := sampler.chances(None)["R"]) == 0.5, 0.9, own)}
    chains = sampler.sweep(sampler.start(guess, rng), 50, rng, clock).chains
    assert chains.is_feasible and sampler.is_connected
    found = sampler.sweep(chains, 10_000, rng, clock).sums["R"].mean(0) / total_weight(10_000)
    np.testing.assert_allclose(found.reshape(4, 4), np.tensordot(softmax(scores), worlds["R"], 1), atol=0.015)


def test_samples_have_the_joint_distribution_of_enumeration():
    model, worlds, scores = links()
    work, clock = Workspace(Problem(model)), Clock(math.inf)
    keys = work.atoms.families["R"].first_key + np.arange(16)
    drawn = rule_samples(rule_sampler(work, clock), work, 3001, None, clock)[0]("R", keys)
    counts = np.bincount(drawn @ 2 ** np.arange(16)[::-1], minlength=len(scores))
    assert counts.sum() == 3001 and not counts[np.isinf(scores)].any()
    flat = worlds["R"].reshape(-1, 16)
    np.testing.assert_allclose(flat.T * counts / 3001 @ flat, flat.T * softmax(scores) @ flat, atol=0.035)


def test_noisy_samples_do_not_displace_marginals_that_are_right():
    rng = np.random.default_rng(0)
    truth = rng.uniform(0.2, 0.8, (500, 1))
    means = truth + 0.04 * rng.normal(size=(4, 500, 1))
    assert not _verdict(means, truth + 0.01, 500).wins
    assert (verdict := _verdict(means, truth + 0.03, 500)).wins
    assert verdict.error == pytest.approx(0.02, rel=0.1)


def test_hard_rules_that_single_moves_may_not_cross_are_refused():
    model = lj.MLN.parse("p = {A, B, C}\nR(p, p)\nR(x, y) ^ R(y, z) => R(x, z).")
    refusal = RuleGibbs().step(None, Workspace(Problem(model)), Progress(), Clock(math.inf))
    assert "single moves" in refusal.reason


@pytest.mark.parametrize("case", [links, colours])
def test_contracted_scores_are_those_of_enumeration(case, contracted, monkeypatch):
    monkeypatch.setattr("lifted_jax._queries.score.network_counts", None)
    monkeypatch.setattr("lifted_jax._queries.score._truth", None)
    model, worlds, scores = case()
    traced = jax.jit(lj.score)
    # In the links, these are the full world, which breaks the clause, and one that breaks only the symmetry.
    for at in [*np.flatnonzero(np.isfinite(scores))[::-61][:4], -1, 2**6]:
        world = {name: truths[at] for name, truths in worlds.items()}
        np.testing.assert_allclose([lj.score(model, world), traced(model, world)], scores[at], rtol=1e-5)


def test_a_score_counts_quantifiers_and_soft_evidence_beside_its_rules():
    rng, rules = np.random.default_rng(0), "-0.5 R(x, y) ^ R(y, z) ^ !R(x, z)\n2 EXIST y R(x, y) ^ R(y, y)"
    world, odds = rng.random((300, 300)) < np.linspace(0, 0.9, 300)[:, None], rng.normal(size=(300, 300))
    model = lj.MLN.parse(f"p = {{1,...,300}}\nR(p, p)\n{rules}").with_soft_evidence("R", odds)
    right = (
        -0.5 * (1.0 * world @ world * ~world).sum() + 2 * (world @ world.diagonal()).sum() + odds[world].sum()
    )
    assert lj.score(model, {"R": world}) == pytest.approx(right, rel=1e-6)


def test_samples_of_a_model_that_is_too_large_to_ground_keep_its_correlations():
    """Each pair of mirror images is alone with its bonus, since the rule of three variables weighs next to nothing."""
    rules = "-2 R(x, y)\n1.5 R(x, y) ^ R(y, x)\n1e-9 R(x, y) ^ R(y, z) => R(x, z)"
    samples = lj.sample(lj.MLN.parse(f"p = {{1,...,100}}\nR(p, p)\n!R(x, x).\n{rules}"), 10)
    drawn, both = samples["R"], np.exp(-1) / (1 + 2 * np.exp(-2) + np.exp(-1))
    assert samples.source == "gibbs" and not np.einsum("wxx->", drawn)
    assert (drawn * drawn.swapaxes(1, 2)).sum() / 99_000 == pytest.approx(both, abs=0.01)
