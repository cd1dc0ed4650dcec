import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import nnls

import lifted_jax as lj
from lifted_jax._objectives.phase import minimise
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.minimising import LBFGS, descend

RNG = np.random.default_rng(0)
MATRIX, TARGET = RNG.normal(size=(30, 12)), RNG.normal(size=30)
SOLUTION = np.linalg.lstsq(MATRIX, TARGET)[0]
START = np.zeros(12)


def squares(point):
    miss = MATRIX @ point - TARGET
    return miss @ miss / 2, MATRIX.T @ miss, None


def compiled(budget, tolerance=0.0):
    with jax.enable_x64():
        return jax.tree.map(np.asarray, minimise(squares, jnp.zeros(12), None, budget, None, tolerance))


def test_the_host_and_the_compiled_loop_take_the_same_steps():
    *_, (last, converged) = descend(squares, START, LBFGS(Clock(60)), 10)
    outcome = compiled(last.outcome.evaluations)
    assert not converged and outcome.value > squares(SOLUTION)[0] + 1e-6
    np.testing.assert_allclose(outcome.best, last.point, atol=1e-12)


def test_a_phase_ends_once_its_residual_is_a_small_share_of_its_gain():
    outcome, least = compiled(200, 1e-6), squares(SOLUTION)[0]
    assert outcome.is_within(1e-6) and outcome.evaluations < 30
    assert outcome.initial == pytest.approx(squares(START)[0])
    assert 0 < outcome.value - least < 1e-5 * (outcome.initial - least)
    np.testing.assert_allclose(compiled(200).best, SOLUTION, atol=1e-7)


def test_newtons_residual_is_twice_what_is_left_to_gain():
    def newton(_, gradient):
        return -np.linalg.solve(MATRIX.T @ MATRIX, gradient)

    _, (stepped, _), (_, converged) = descend(squares, START, newton, backtracking=True)
    assert converged and stepped.outcome.evaluations == 2
    assert stepped.outcome.residual == pytest.approx(2 * (squares(START)[0] - squares(SOLUTION)[0]))


def test_a_floor_gives_nonnegative_least_squares():
    *_, (last, converged) = descend(squares, START, LBFGS(Clock(60)), 300, tolerance=1e-12, floor=START)
    assert converged and 0 < (last.point == 0).sum() < 12
    np.testing.assert_allclose(last.point, nnls(MATRIX, TARGET)[0], atol=1e-5)


def test_no_step_is_longer_than_allowed():
    found = descend(
        squares, START, LBFGS(Clock(60)), length=lambda step: abs(step).max() / 0.02, backtracking=True
    )
    points = np.array([iterate.point for iterate, _ in found])
    assert abs(np.diff(points, axis=0)).max() <= 0.02 + 1e-15
    np.testing.assert_allclose(points[-1], SOLUTION, atol=1e-5)


def test_a_coarse_structure_is_split_as_soon_as_its_bound_stands_still():
    events = [phase.event for phase in lj.infer(lj.examples.complete(100), lj.GDD(), gap=60).trace]
    first = events.index("split")
    assert events[first - 2 : first] == ["start", "optimise"]
