"""The first answer, from local moves."""

import math

import numpy as np
import pytest
from oracle import random_case, tangle
from scipy.special import logsumexp

import lifted_jax as lj
from lifted_jax._methods.mean_field.satisfying import FirstSatisfying
from lifted_jax._methods.search.moves import FirstMoves
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.marginals import Assignment
from lifted_jax._solve.problem import Problem, Workspace
from lifted_jax._solve.solver import Progress, Step


@pytest.fixture(autouse=True)
def _unhurried(monkeypatch):
    monkeypatch.setattr(tuning, "MOVES_SECONDS", (600.0, 600.0))
    monkeypatch.setattr(tuning, "RULE_MOVES_SECONDS", 600.0)


def first(model, task, source="moves"):
    results = lj.anytime(model, task=task, time_limit=600)
    return next(each for each in results if each.trace[-1].event == source)


@pytest.mark.parametrize("task", ["sum", "map", "mmap"])
def test_the_bound_is_no_more_than_its_assignment_gives(task):
    partial, stepped = task == "mmap", 0
    cases = [random_case(kind, seed, partial) for kind in ("graph", "mln") for seed in range(8)]
    for case in [*cases, *(tangle(seed, partial) for seed in range(4))]:
        work = Workspace(Problem(case.model, task))
        step = FirstMoves().step(None, work, Progress(), Clock(math.inf))
        if not isinstance(step, Step) or step.bounds.lower == -math.inf:
            continue
        stepped, lower, witness = stepped + 1, step.bounds.lower, step.bounds.witness
        scores = case.given(Assignment(case.model, work.atoms, witness).to_dict()) if witness else case.scores
        assert lower <= logsumexp(scores) + 1e-9
        assert task != "map" or lower == pytest.approx(scores.max())
    assert stepped >= 10


def test_a_planted_cut_is_found_before_any_order_is_sought():
    ends = np.random.default_rng(0).integers(200, size=(3000, 2)) + np.array([0, 200])
    ends = np.append(ends, [[0, 1]], 0)  # with an odd cycle, no minimum cut solves it
    result = first(lj.FactorGraph([2] * 400, [lj.Factors(ends, 1 - np.eye(2))]), "map")
    assert result.lower == pytest.approx(3000) and not result._run.work.has("orders")


def test_hard_constraints_are_mended_and_the_free_choices_counted():
    ends = np.random.default_rng(0).integers(500, size=(2500, 2))
    different = np.where(np.eye(8), -np.inf, 0.0)
    colours = lj.FactorGraph([8] * 500, [lj.Factors(ends[ends[:, 0] != ends[:, 1]], different)])
    assert first(colours, "map").lower == 0
    assert 100 < first(colours, "sum").lower < 500 * math.log(8)


def test_parities_are_satisfied_on_the_model_as_it_is():
    rng = np.random.default_rng(0)
    hidden, scopes = rng.integers(2, size=150), np.array([rng.choice(150, 3, False) for _ in range(60)])
    parity = np.indices([2] * 3).sum(0) % 2
    tables = np.where(parity == (hidden[scopes].sum(1) % 2)[:, None, None, None], 0.0, -np.inf)
    work = Workspace(Problem(lj.FactorGraph([2] * 150, [lj.Factors(scopes, tables)]), "map"))
    bounds = FirstSatisfying().step(None, work, Progress(), Clock(math.inf)).bounds
    states = np.asarray(Assignment(work.model, None, bounds.witness))
    assert bounds.lower == 0 and ((states - hidden)[scopes].sum(1) % 2 == 0).all()


@pytest.mark.parametrize("task", ["sum", "map"])
@pytest.mark.parametrize("rule", ["-0.5 R(x, y) ^ R(y, z) ^ !R(x, z)", "R(x, y) ^ R(y, z) => R(x, z)."])
def test_rules_get_a_mended_world_without_being_grounded(rule, task):
    rng = np.random.default_rng(0)
    entity = rng.integers(12, size=60)
    odds = rng.normal(np.where(entity[:, None] == entity, 1.5, -9.0), 2.0)
    result = first(lj.MLN.parse(f"i = {{1,...,60}}\nR(i, i)\n{rule}").with_soft_evidence("R", odds), task)
    assert not result._run.work.has("stated")
    assert result.upper == pytest.approx((np.logaddexp(0, odds) if task == "sum" else odds.clip(0)).sum())
    assert result.lower > 0.75 * odds.clip(0).sum()
    if task == "map":
        true = result.assignment["R"]
        broken = (true @ true * (1 - true)).sum()
        assert result.lower == pytest.approx((odds * true).sum() - 0.5 * broken)
        assert not (broken and rule.endswith("."))


@pytest.mark.parametrize("task", ["sum", "map"])
def test_a_network_with_many_facts_has_a_world_before_any_engine_is_tried(task, monkeypatch):
    monkeypatch.setattr("lifted_jax._solve.tuning.MANY_FACTS", 1000)
    links = np.random.default_rng(0).random((300, 300)) < 0.4
    rules = "0.5 L(x, y) ^ (C(x) <=> C(y))\n0.25 !L(x, y) ^ !C(x)\n2 L(x, x) ^ !C(x)\n-1 L(x, y) v C(y)"
    model = lj.MLN.parse("p = {0, ..., 299}\nC(p)\n*L(p, p)\n" + rules).with_evidence("L", true=links)
    results = lj.anytime(model, task=task)
    first = next(results)
    scored = first if task == "map" and first.assignment else next(results)
    all_false = -0.5 * links.sum() + 0.25 * (~links).sum() + 2 * links.trace()
    assert scored.lower_from == "range" and scored.lower == pytest.approx(all_false)
