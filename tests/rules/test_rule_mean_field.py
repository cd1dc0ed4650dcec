"""Mean field on contracted rules, against sums over every world."""

import math

import numpy as np
import pytest
from oracle import random_case
from scipy.special import entr

import lifted_jax as lj
from lifted_jax._methods.rules.ascent import Ascent
from lifted_jax._methods.rules.conflicts import mended
from lifted_jax._methods.rules.mean_field import RuleMeanField
from lifted_jax._rules.field import plan_field
from lifted_jax._rules.tying import Numbers, dense_tyings
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.marginals import Marginals
from lifted_jax._solve.problem import Problem, Workspace
from lifted_jax._solve.solver import Method


class OnRules(Method):
    """The solver alone, whatever the size of the model."""

    name = "mean-field"
    gives_bounds = False

    def stages(self):
        return [lambda work, clock: [RuleMeanField()]]


def check(case):
    """How far the bound is below the objective of its own distribution, which is no more than ln Z."""
    result = lj.infer(case.model, OnRules(), time_limit=60)
    if result.lower == -math.inf:
        return None
    # A result's own marginals are averaged over like atoms.
    run = result._run
    marginals, chance = Marginals(case.model, run.work.atoms, run.bounds.witness), np.ones(len(case.scores))
    for name, truths in case.values.items():
        p = float(marginals[name])
        chance *= np.where(truths, p, 1 if name.startswith("K(") else 1 - p)
    assert chance.sum() == pytest.approx(1, abs=1e-9)
    objective = chance @ case.scores + entr(chance).sum()
    assert result.lower <= objective + 1e-7 <= case.value() + 2e-7, case.text
    return objective - result.lower


@pytest.mark.parametrize("kind, seed", [("mln", 12), ("counting", 1), ("counting", 3), ("counting", 15)])
def test_the_bound_holds_on_random_formulas(kind, seed, unoptimised):
    """Between them these have quantifiers, counts, hard rules, evidence and a `!` argument."""
    shortfall = check(random_case(kind, seed))
    assert shortfall is not None and shortfall < 0.01


def test_a_hard_quantifier_is_met_by_one_certain_atom(unoptimised):
    """Each row then has one true atom, and the other two are free."""
    model = lj.MLN.parse("p = {A, B, C}\nR(p, p)\n-1 R(x, y)\nEXIST y R(x, y).")
    assert lj.infer(model, OnRules()).lower == pytest.approx(3 * (2 * math.log1p(math.exp(-1)) - 1))


def test_universal_quantifiers_leave_a_hard_formula_a_rule():
    text = "p = {A, B}\nR(p, p)\nFORALL x, y R(x, y) => (FORALL z R(y, z) => R(x, z)).\nFORALL x EXIST y R(x, y)."
    rules = Workspace(Problem(lj.MLN.parse(text))).rules(Clock(math.inf))
    assert [len(rule.sizes) for rule in rules.rules] == [3] and len(rules.others) == 1


def test_cells_are_cleaned_by_a_dependency_with_too_many_groundings(unoptimised):
    rows = np.arange(300)
    code, town = rows % 20, rows % 10
    seen = np.where(rows < 15, (town + 3) % 10, town)
    model = lj.MLN.parse(
        "r = {0,...,299}\nc = {0,...,19}\nt = {0,...,9}\nCode(r, c!)\nTown(r, t!)\n"
        "1 Code(r, c) ^ Code(s, c) ^ Town(r, t) => Town(s, t)"
    )
    model = model.with_soft_evidence("Code", 12.0 * np.eye(20)[code]).with_soft_evidence(
        "Town", 4.0 * np.eye(10)[seen]
    )
    result = lj.infer(model, "mean-field", until="marginals", time_limit=60)
    assert result.stop == "settled" and (result.marginals["Town"].argmax(1) == town).all()


def test_a_conflict_that_no_single_change_mends_is_mended():
    """All nine values must be equal, and the first row starts apart from the others."""
    model = lj.MLN.parse(
        "r = {0,...,2}\nv = {0,...,3}\nA(r, v!)\nB(r, v!)\nC(r, v!)\n"
        "A(r, a) <=> B(r, a).\nB(r, a) <=> C(r, a).\nA(r, a) ^ A(s, b) => a = b.\n3 A(1, 2)"
    )
    work, clock = Workspace(Problem(model)), Clock(math.inf)
    rules = work.rules(clock)
    ascent = Ascent.of(plan_field(rules, dense_tyings(rules), clock), work.values, clock)
    stuck = dict.fromkeys("ABC", Numbers(np.eye(4)[[0, 2, 2]], np.zeros(0)))
    world = mended(ascent.whole, ascent.values, stuck, ascent.unary(clock), 3.0, clock)
    assert len({int(state) for own in world.values() for state in own.tied.argmax(1)}) == 1
    assert all((own.tied.sum(1) == 1).all() for own in world.values())
