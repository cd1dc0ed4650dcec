"""Quantifiers that share their atoms, and MAP and marginal MAP by counting."""

import itertools
import math
import os

import mpmath
import numpy as np
import pytest
from scipy.special import logsumexp
from two_variables import two_variable_case

import lifted_jax as lj
from lifted_jax._errors import Refusal
from lifted_jax._lift.counting.evaluation import evaluate
from lifted_jax._lift.counting.plans import plan
from lifted_jax._methods.exact.counting import best_world
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.model import model_values
from lifted_jax._numerics import precision
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.marginals import Assignment

SEEDS = range(int(os.environ.get("LIFTED_JAX_SEEDS", "4")) * 2)
GRAPH = "E(p, p)\nE(x, y) => E(y, x).\n!E(x, x).\n"
FUNCTION = "F(p, p)\n#y[F(x, y)] = 1.\n"
PERMUTATION = FUNCTION + "#x[F(x, y)] = 1.\n"


def population(count, rules, **options):
    return lj.MLN.parse(f"p = {{1,...,{count}}}\n{rules}", **options)


def planned(model, task="sum"):
    return plan(model._theory, len(model_values(model)), task, None, Clock(60), signed=False)


def evaluated(model, task="sum"):
    return evaluate(planned(model, task), model_values(model), Clock(60))


def assert_exact(found, truth):
    assert -found.below <= truth - mpmath.mpf(found.value) <= found.above, (found, truth)
    assert found.above + found.below <= precision(found.value), found


def assert_agrees(case, program, task):
    found = evaluate(program, model_values(case.model), Clock(60))
    if not len(case.scores):
        assert found.value == -np.inf, case.text
        return
    assert found.value == pytest.approx(case.value(task), abs=1e-9), case.text
    assert found.above + found.below < 1e-7, case.text
    if task != "sum":
        best = Assignment(case.model, Atoms(case.model._theory), best_world(program, found.tables))
        attained = logsumexp(case.given(best.to_dict()))
        assert attained == pytest.approx(found.value, abs=1e-9), case.text


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("task", ["sum", "map", "mmap"])
def test_recursions_agree_with_enumeration(task, seed):
    for attempt in itertools.count(50 * seed):
        case = two_variable_case(attempt, task == "mmap")
        program = plan(
            case.model._theory, len(model_values(case.model)), task, 10**6, Clock(60), signed=False
        )
        if isinstance(program, Refusal):
            continue
        assert_agrees(case, program, task)
        if program.planner.recursions and len(case.scores):
            break


@pytest.mark.parametrize(
    ("n", "rules", "count"),
    [
        (60, FUNCTION, 60**60),
        (60, PERMUTATION, math.factorial(60)),
        (12, PERMUTATION + "!F(x, x).", 176_214_841),  # OEIS A000166
        (10, GRAPH + "#y[E(x, y)] = 2.", 286_884),  # A001205
        (12, GRAPH + "#y[E(x, y)] = 3.", 11_555_272_575),  # A002829
        (7, GRAPH + "EXIST y E(x, y).", 1_887_284),  # A006129
    ],
)
def test_published_counts(n, rules, count):
    assert evaluated(population(n, rules)).value == pytest.approx(math.log(count), abs=1e-9)


def test_rare_witnesses_do_not_cancel():
    """Edges cost so much that only the perfect matchings count."""
    found = evaluated(population(40, GRAPH + "-200 E(x, y)\nEXIST y E(x, y)."))
    assert_exact(found, mpmath.log(math.prod(range(1, 40, 2))) - 8000)
