"""Models that only a decision diagram solves exactly, through each front door."""

import itertools
import math

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.special import comb
from solvers import CLOCK, workspace

import lifted_jax as lj
from lifted_jax._methods.exact.diagram import diagram_engine
from lifted_jax._methods.exact.engine import Request

SCORES = np.random.default_rng(0).normal(size=(11, 11))


def _orders(n, more=""):
    return lj.MLN.parse(f"i = {{0,...,{n - 1}}}\nAt(i, i!)\nAt(x, k) ^ At(y, k) => x = y.\n{more}")


def _permanent(matrix):
    """By Ryser's formula."""
    subsets = np.array(list(itertools.product([0, 1], repeat=len(matrix))), np.longdouble)
    return float((-1) ** (len(matrix) - subsets.sum(1)) @ (subsets @ matrix.T).prod(1))


def _queens(n):
    pairs, apart = (
        np.array(list(itertools.combinations(range(n), 2))),
        abs(np.subtract.outer(*[range(n)] * 2)),
    )
    attacks = (apart == 0) | (apart == np.diff(pairs)[..., None])
    return lj.FactorGraph([n] * n, [lj.Factors(pairs, np.where(attacks, -np.inf, 0.0))])


def test_scored_orders_have_the_permanent_and_the_best_assignment():
    model, weights = _orders(11).with_soft_evidence("At", SCORES), np.exp(SCORES)
    result, total = lj.infer(model), _permanent(weights)
    assert result.exact and result.upper == pytest.approx(math.log(total), abs=1e-8)
    assert result.marginals["At(0,0)"] == pytest.approx(weights[0, 0] * _permanent(weights[1:, 1:]) / total)
    best = SCORES[linear_sum_assignment(SCORES, maximize=True)].sum()
    assert lj.infer(model, task="map").lower == pytest.approx(best)


def test_a_matrix_with_a_one_in_each_line_is_an_order():
    cells, one = np.arange(121).reshape(11, 11), np.where(np.arange(12) == 1, 0.0, -np.inf)
    unary = lj.Factors(cells.reshape(-1, 1), np.c_[np.zeros(121), SCORES.ravel()])
    model = lj.FactorGraph([2] * 121, [unary, *(lj.Cardinality(line, one) for line in [*cells, *cells.T])])
    assert lj.infer(model, method=lj.Exact()).upper == pytest.approx(math.log(_permanent(np.exp(SCORES))))


def test_queens_are_counted_and_drawn():
    assert math.exp(lj.infer(_queens(10)).upper) == pytest.approx(724)
    boards = np.asarray(lj.sample(_queens(10), 10_000, method=lj.Exact()))
    for line in boards, boards + np.arange(10), boards - np.arange(10):
        assert np.diff(np.sort(line)).all()
    counts = np.unique(boards, axis=0, return_counts=True)[1]
    assert len(counts) == 724 and counts.var() == pytest.approx(counts.mean(), rel=0.2)


def _fixed_points(n, weight):
    """The share of the weight that orders with each number of fixed points have."""
    deranged = [round(math.factorial(k) / math.e) if k else 1 for k in range(n, -1, -1)]
    return comb(n, np.arange(n + 1)) * deranged * np.exp(weight * np.arange(n + 1))


def test_a_weight_is_learned_by_the_exact_likelihood():
    order = [0, 1, 2, 4, 5, 6, 7, 8, 9, 10, 3]
    data = {"At": list(enumerate(order))}
    options = {"query": "At", "prior": math.inf, "unit_clauses": False, "return_report": True}
    fitted, report = lj.learn(_orders(11, "0 At(x, x)"), data, **options)
    chances = _fixed_points(11, float(fitted.weights[-1]))
    assert report.exact and np.average(np.arange(12), weights=chances) == pytest.approx(3, abs=1e-2)


def test_a_structure_serves_weights_other_than_its_own():
    model = _orders(11, "0 At(x, x)")
    structure = lj.structure(model, method=lj.Exact())
    found = lj.log_partition(model.with_weights(model.weights + 1.5), structure)
    assert found == pytest.approx(math.log(_fixed_points(11, 1.5).sum()), rel=1e-5)


@pytest.mark.parametrize("is_last", [False, True])
def test_a_model_with_no_constraint_is_not_compiled(is_last):
    assert diagram_engine(workspace(lj.examples.grid(30)), Request(), CLOCK, is_last=is_last) is None
