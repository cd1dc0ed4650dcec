"""MAP by cutting planes, against enumeration and closed forms."""

import itertools
import math

import numpy as np
import pytest
from test_rule_penalties import CLOCK, parts_of, random_model, stated_scores

import lifted_jax as lj
from lifted_jax._arrays import grid
from lifted_jax._methods import auto
from lifted_jax._methods.rules import cooling, planes, stage
from lifted_jax._rules import unary
from lifted_jax._solve import tuning
from lifted_jax._solve.problem import Problem, Workspace

ORDER = "B(i, i)\n!B(x, x).\nB(x, y) ^ B(y, z) => B(x, z).\nx != y => B(x, y) v B(y, x)."


@pytest.fixture
def alone(monkeypatch):
    """The default method has only its cutting planes, however small the model."""
    monkeypatch.setattr(stage, "suits", lambda *given: True)
    monkeypatch.setattr(auto, "is_matching", lambda *given: False)
    monkeypatch.setattr(auto, "_FOR_THE_GAP", [auto._PLANES])


def every_world(symmetric):
    r = grid([2] * 9).reshape(-1, 3, 3) > 0
    r = r[r[:, 0, 2] & ((r == r.mT).all((1, 2)) | (not symmetric))]
    s, v = grid([2] * 3) > 0, grid([3] * 3)[:, :, None] == np.arange(3)
    rows = grid([len(r), len(s), len(v)]).T
    return {"R": r[rows[0]], "S": s[rows[1]], "V": v[rows[2]]}


@pytest.mark.parametrize("seed", range(16))
def test_random_formulas_get_their_best_world(seed, alone, monkeypatch):
    if seed % 3:
        monkeypatch.setattr(unary, "_DENSE", 0)
        monkeypatch.setattr(unary, "_LISTED_SHARE", 0)
    model = random_model(seed)
    rules = parts_of(model)[0]
    best = stated_scores(model, rules, every_world(seed % 2)).max()
    if best == -math.inf:
        with pytest.raises(lj.InputError):
            lj.infer(model, task="map")
        return
    result = lj.infer(model, task="map")
    score = stated_scores(model, rules, {name: result.assignment[name][None] > 0 for name in "RSV"})
    np.testing.assert_allclose([result.lower, result.upper, *score], best, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_a_ranking_is_the_best_permutation(seed, alone):
    u = np.random.default_rng(seed).integers(-9, 10, (7, 7)) / [1, 2, 8][seed]
    ranks = np.array(list(itertools.permutations(range(7))))
    best = ((ranks[:, :, None] < ranks[:, None]) * u).sum((1, 2)).max()
    result = lj.infer(lj.MLN.parse("i = {1,...,7}\n" + ORDER).with_soft_evidence("B", u), task="map")
    before = result.assignment["B"]
    assert sorted(before.sum(1)) == list(range(7))
    np.testing.assert_allclose([result.lower, result.upper, (before * u).sum()], best)


@pytest.mark.parametrize("seed", range(3))
def test_branching_proves_what_the_linear_program_cannot(seed, alone):
    """With each of three colours at a third, the program breaks no grounding."""
    rng = np.random.default_rng(seed)
    near, u = np.triu(rng.random((8, 8)) < 0.7, 1), rng.integers(-4, 5, (8, 3)) / 16
    text = "p = {0,...,7}\nk = {0,...,2}\nV(p, k!)\n*N(p, p)\n-1 N(x, y) ^ V(x, c) ^ V(y, c)"
    model = lj.MLN.parse(text, query="V").with_data(facts={"N": np.argwhere(near).tolist()})
    colours = grid([3] * 8)
    scores = u[np.arange(8), colours].sum(1) - ((colours[:, :, None] == colours[:, None]) & near).sum((1, 2))
    result = lj.infer(model.with_soft_evidence("V", u), task="map")
    np.testing.assert_allclose([result.lower, result.upper], scores.max(), atol=1e-6)


def test_hard_rules_that_only_branching_refutes_are_an_error(alone):
    text = "p = {1,...,4}\nk = {1,...,3}\nV(p, k!)\nV(x, c) ^ V(y, c) => x = y.\n0.3 V(x, 1)"
    with pytest.raises(lj.InputError):
        lj.infer(lj.MLN.parse(text), task="map")


def test_a_quantified_formula_counts_in_both_bounds(alone):
    text = "p = {1,...,3}\nR(p, p)\n-1 R(x, y)\n-2 R(x, y) ^ R(y, z) ^ !R(x, z)\n5 EXIST y R(x, y)"
    result = lj.infer(lj.MLN.parse(text), task="map")
    assert result.lower <= 12 <= result.upper


def test_a_closure_among_ten_billion_atoms_is_proved_by_default():
    text = "p = {0,...,99999}\nIn(p, p)\n-25 In(x, y)\n-40 In(x, y) ^ In(y, z) ^ !In(x, z)"
    facts = [(town, 1000 + town % 10) for town in range(1000)] + [(1000 + own, 2000) for own in range(10)]
    result = lj.infer(lj.MLN.parse(text, query="In").with_data(facts={"In": facts}), task="map")
    np.testing.assert_allclose([result.lower, result.upper], -25 * 2010, rtol=0, atol=1e-6)
    assert result.assignment["In(7, 2000)"] == 1 and result.assignment["In(7, 8)"] == 0


def test_a_sorted_world_is_scored_by_contraction(alone, monkeypatch):
    monkeypatch.setattr(tuning, "SORTED_CUTS", 0)
    monkeypatch.setattr(planes, "_repaired", planes._sorted)
    rng = np.random.default_rng(0)
    u = rng.normal(np.arange(12) - np.arange(12)[:, None], 4).round() / 4
    model = lj.MLN.parse("i = {1,...,12}\n" + ORDER).with_soft_evidence("B", u)
    result = next(each for each in lj.anytime(model, task="map") if each.lower_from == "planes")
    before = result.assignment["B"]
    assert sorted(before.sum(1)) == list(range(12))
    assert result.lower == pytest.approx((before * u).sum()) and result.lower >= np.triu(u, 1).sum()


def test_a_cooled_world_is_valid_and_scored(alone, monkeypatch):
    monkeypatch.setattr(tuning, "SORTED_CUTS", 0)
    model = next(
        own for own in map(random_model, range(3, 99, 4)) if not any(r.hard for r in parts_of(own)[0].rules)
    )
    result = lj.infer(model, task="map")
    rules = parts_of(model)[0]
    work = Workspace(Problem(model, "map"))
    world = cooling.cooled(rules, 1.0, None, work, CLOCK)
    score = stated_scores(model, rules, {name: own.tied[None] > 0 for name, own in world.truths.items()})
    assert world.score(rules, work, CLOCK)[0] == pytest.approx(score[0], abs=1e-5)
    assert -math.inf < score[0] <= result.upper + 1e-5
