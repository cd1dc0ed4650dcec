"""What a run does when a solver fails, refuses or gives a false bound."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pytest

import lifted_jax as lj
from lifted_jax._errors import Refusal
from lifted_jax._solve.bounds import Bounds, BoundsCrossed, merge
from lifted_jax._solve.solver import Method, Solver, Step

GRID = lj.examples.grid(3, 1.0)
VALUE = lj.infer(GRID, lj.Exact()).upper


@dataclass(frozen=True, kw_only=True)
class Scripted(Solver):
    outcome: Any

    def step(self, state, work, progress, clock):
        if isinstance(self.outcome, Exception):
            raise self.outcome
        if isinstance(self.outcome, Refusal):
            return self.outcome
        return Step(None, self.outcome, "start", done=True)


@dataclass(frozen=True)
class Script(Method):
    name: ClassVar[str] = "script"
    outcomes: tuple
    required: bool = False

    def stages(self):
        numbered = enumerate(self.outcomes)
        return [
            lambda *_: [Scripted(name=f"solver {i}", outcome=o, required=self.required) for i, o in numbered]
        ]


@pytest.mark.parametrize(
    "error",
    [
        np.linalg.LinAlgError("not positive definite"),
        FloatingPointError("overflow"),
        ValueError("array must not contain infs or NaNs"),
        ValueError("RESOURCE_EXHAUSTED: Out of memory"),
    ],
)
def test_a_failure_retires_one_solver(error, caplog):
    result = lj.infer(GRID, Script((error, Bounds.above(VALUE + 1, 0.0, "sound"))))
    assert (result.upper, result.upper_from) == (VALUE + 1, "sound")
    assert "solver 0 failed" in caplog.text
    caplog.clear()


def test_a_mistake_in_the_code_is_not_hidden():
    with pytest.raises(ValueError, match="shapes differ"):
        lj.infer(GRID, Script((ValueError("shapes differ"),)))


def test_a_method_refuses_when_all_its_solvers_do():
    with pytest.raises(lj.InputError, match="too wide; and too long"):
        lj.infer(GRID, Script((Refusal("too wide"), Refusal("too long"))))


def test_a_required_solver_ends_the_run_only_if_no_other_has_a_bound():
    outcomes = Bounds.above(VALUE + 1, 0.0, "sound"), Refusal("too wide")
    assert lj.infer(GRID, Script(outcomes, required=True)).upper_from == "sound"
    with pytest.raises(lj.InputError, match="too wide"):
        lj.infer(GRID, Script(outcomes[::-1], required=True))


def test_crossed_bounds_leave_the_last_consistent_interval():
    outcomes = Bounds.above(VALUE, 0.0, "sound"), Bounds.below(VALUE + 1e-4, 0.0, "faulty")
    with pytest.warns(RuntimeWarning, match="from faulty is above .* from sound"):
        result = lj.infer(GRID, Script(outcomes))
    assert (result.stop, result.exact, result.upper) == ("bounds_crossed", False, VALUE)
    assert result.lower < VALUE


def test_only_rounding_may_cross():
    upper = Bounds.above(1.0, 0.0, "above")
    assert merge(upper, Bounds.below(1 + 1e-7, 0.0, "below")).meet
    with pytest.raises(BoundsCrossed):
        merge(upper, Bounds.below(1 + 1e-5, 0.0, "below"))


def test_a_large_allowance_widens_an_exact_value():
    bounds = Bounds.around(5.0, 0.25, "exact")
    assert bounds.strict == pytest.approx((4.75, 5.25)) and not bounds.exact


def test_a_run_with_no_time_still_has_an_interval():
    result = lj.infer(GRID, time_limit=0)
    assert -np.inf < result.lower <= VALUE <= result.upper < np.inf


def test_a_missing_side_is_explained_without_blaming_constraints(cli, write):
    rules = "p = {1,...,3000}\nS(p)\nF(p, p)\n1 F(x, y) ^ F(y, z) ^ S(x) => F(x, z)\n"
    shown = cli("infer", write("m", rules), "--task", "map", "--time-limit", 0).stdout
    assert "The time went to" in shown and "hard constraints" not in shown


def test_a_result_says_why_a_solver_was_passed_over(caplog):
    outcomes = (
        Refusal("too wide; use less"),
        FloatingPointError("overflow"),
        Bounds.above(VALUE + 1, 0.0, "sound"),
    )
    result = lj.infer(GRID, Script(outcomes))
    assert result.passed_over == {"solver 0": "too wide", "solver 1": "it failed numerically: overflow"}
    assert result.to_dict()["passed_over"] == result.passed_over
    caplog.clear()


@dataclass(frozen=True, kw_only=True)
class Endless(Solver):
    patience: ClassVar[float] = 1e-9

    def step(self, state, work, progress, clock):
        while True:
            clock.check()


def test_a_step_that_outlasts_its_patience_gives_way():
    class Impatient(Script):
        def stages(self):
            return [lambda *_: [Endless(name="endless")], *super().stages()]

    result = lj.infer(GRID, Impatient((Bounds.above(VALUE, 0.0, "next"),)), time_limit=600)
    assert result.upper_from == "next" and "time limit" in result.passed_over["endless"]
