"""The bound from broken groundings, against enumeration and closed forms."""

import math
import pickle
from contextlib import nullcontext

import numpy as np
import pytest
from scipy.special import logsumexp
from test_rule_penalties import parts_of, random_model, stated_scores

import lifted_jax as lj
from lifted_jax._arrays import grid
from lifted_jax._errors import Contradiction
from lifted_jax._methods.planner import rule_regions
from lifted_jax._rules import unary
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.problem import Problem, Workspace
from lifted_jax._solve.solver import Progress


def uppers(model, steps=200):
    """The bound after each step."""
    work, clock = Workspace(Problem(model)), Clock(math.inf)
    solver = rule_regions(work, clock)
    state, found = solver.init(work, clock), []
    for _ in range(steps):
        step = solver.step(state, work, Progress(), clock)
        state = step.state
        found.append(step.bounds.strict[1])
        if step.done:
            break
    return np.array(found)


def enumerated(model, symmetric):
    r = grid([2] * 9).reshape(-1, 3, 3) > 0
    r = r[r[:, 0, 2] & ((r == r.mT).all((1, 2)) | (not symmetric))]
    s, v = grid([2] * 3) > 0, grid([3] * 3)[..., None] == np.arange(3)
    i, j, k = grid([len(r), len(s), len(v)]).T
    return logsumexp(stated_scores(model, parts_of(model)[0], {"R": r[i], "S": s[j], "V": v[k]}))


@pytest.fixture
def to_the_end(monkeypatch):
    monkeypatch.setattr(tuning, "FIRST_REGIONS", 3)
    monkeypatch.setattr(tuning, "REGIONS_GAIN", 0.0)


@pytest.mark.parametrize("seed", range(12))
def test_every_round_is_above_ln_z_and_the_last_meets_it(seed, monkeypatch, to_the_end):
    if seed % 3:
        monkeypatch.setattr(unary, "_DENSE", 0)
        monkeypatch.setattr(unary, "_LISTED_SHARE", 0)
    model = random_model(seed)
    ln_z = enumerated(model, seed % 2)
    with pytest.raises(Contradiction) if ln_z == -math.inf else nullcontext():
        assert ln_z - 1e-5 <= uppers(model).min() <= ln_z + 1e-3


def test_a_large_component_is_bounded_by_decomposition(monkeypatch):
    monkeypatch.setattr(tuning, "SMALL_COMPONENT_BITS", 1)
    monkeypatch.setattr(tuning, "JOINED_REGION_TABLES", 1)
    u = np.random.default_rng(0).normal(1, 1, (4, 4)).astype(np.float32)
    model = lj.MLN.parse("p = {1,...,4}\nR(p, p)\nR(x, y) ^ R(y, z) => R(x, z).").with_soft_evidence("R", u)
    r = grid([2] * 16).reshape(-1, 4, 4)
    ln_z = logsumexp((r * u).sum((1, 2))[((r @ r > 0) <= r).all((1, 2))])
    found = uppers(model, steps=5)
    assert ln_z <= found.min() < (ln_z + found[0]) / 2


def test_a_closure_among_ten_billion_atoms_is_found_round_by_round():
    rules = "p = {0,...,99999}\nIn(p, p)\n-30 In(x, y)\nIn(x, y) ^ In(y, z) => In(x, z)."
    model = lj.MLN.parse(rules, query="In").with_data(facts={"In": [[0, 1], [1, 2], [2, 3], [3, 4]]})
    assert -300 <= uppers(model).min() <= -300 + 1e10 * math.exp(-30) + 1e-3


def test_a_quantified_formula_counts_at_its_best(to_the_end):
    model = lj.MLN.parse("p = {1, 2}\nR(p, p)\n1.5 EXIST y R(x, y)\n-1 R(x, y) ^ R(y, x)")
    ln_z = 3 + 2 * math.log(1 + math.exp(-1)) + math.log(3 + math.exp(-2))
    assert uppers(model).min() == pytest.approx(ln_z, abs=1e-5)


def test_hard_groundings_that_leave_no_world_are_a_contradiction():
    rules = "p = {A, B, C}\nR(p, p)\nR(A, B).\nR(B, C).\n!R(A, C).\nR(x, y) ^ R(y, z) => R(x, z)."
    with pytest.raises(Contradiction):
        uppers(lj.MLN.parse(rules))


def test_the_default_method_closes_the_gap_on_a_chain_among_many_constants():
    rules = "p = {0,...,4999}\nIn(p, p)\n-25 In(x, y)\n-40 In(x, y) ^ In(y, z) ^ !In(x, z)"
    model = lj.MLN.parse(rules, query="In").with_data(facts={"In": [[0, 1], [1, 2]]})
    result = lj.infer(model, gap=0.01)
    assert result.upper_from == "regions" and -75 <= result.upper <= -74.99
    assert pickle.loads(pickle.dumps(result)).upper == result.upper


def test_a_hard_closure_leaves_no_graph_to_solve():
    """The 45 forward pairs of a chain are true, and every other atom is all but surely false."""
    rules = "p = {0,...,99}\nIn(p, p)\n-40 In(x, y)\nIn(x, y) ^ In(y, z) => In(x, z)."
    model = lj.MLN.parse(rules, query="In").with_data(facts={"In": [(i, i + 1) for i in range(9)]})
    work, clock = Workspace(Problem(model)), Clock(math.inf)
    solver = rule_regions(work, clock)
    state, upper = solver.init(work, clock), math.inf
    for _ in range(6):
        step = solver.step(state, work, Progress(), clock)
        state, upper = step.state, min(upper, step.bounds.upper)
        assert not state.runs
    assert upper == pytest.approx(-40 * 45, abs=1e-5)
