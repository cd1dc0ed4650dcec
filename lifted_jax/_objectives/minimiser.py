"""The minimiser: a direction, then a weak Wolfe search along it by bisection, on NumPy or JAX.

The bounds have near-corners where weights vanish, which defeat a strong Wolfe search. The objective is called in
one place, so that it is traced once, which halves the compile time of `optax.lbfgs`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lifted_jax._objectives import Data

# From a point to the value, its gradient, and whatever else the caller wants back.
Objective = Callable[[Data], tuple[Data, Data, Any]]

_TRIALS = 25  # in one search, by when the step has shrunk or grown 10¹² times
_DECREASE, _CURVATURE = 1e-4, 0.9  # the usual constants of the Wolfe conditions


class Outcome(NamedTuple):
    """The best point that has been evaluated, and its value.

    Attributes:
        extras: What the objective gave at its last evaluation.
        residual: The fall that the last direction promised, gᵀH⁻¹g. Near a minimum it is twice what is left to gain.
        initial: The value at the start.
    """

    best: Data
    value: Data
    evaluations: Data
    extras: Any
    residual: Data
    initial: Data

    def is_within(self, tolerance: Data) -> Data:
        """Whether the residual is at most this share of what has been gained."""
        return abs(self.residual) <= tolerance * (self.initial - self.value)

    def after(self, point: Data, value: Data, extras: Any, xp: Any) -> "Outcome":
        """The outcome with one more evaluation."""
        better, initial = value < self.value, xp.where(self.evaluations == 0, value, self.initial)
        best, value = xp.where(better, point, self.best), xp.where(better, value, self.value)
        return Outcome(best, value, self.evaluations + 1, extras, self.residual, initial)


class Iterate(NamedTuple):
    """The last point that a search tried, and whether it was `accepted` as the start of the next search."""

    outcome: Outcome
    point: Data
    value: Data
    gradient: Data
    accepted: Data


class _Bracket(NamedTuple):
    """The next step length, between one that is known to be too short and one that is known to be too long."""

    step: Data
    short: Data
    long: Data
    trials: Data


def _host_loop(goes_on: Callable[[Any], Data], body: Callable[[Any], Any], carry: Any) -> Any:
    while goes_on(carry):
        carry = body(carry)
    return carry


def dot(one: Data, other: Data, xp: Any = np) -> Data:
    """The inner product. NumPy's `@` would wake BLAS's threads, which on a busy machine takes far longer."""
    return xp.einsum("i,i", one, other)


def begin(start: Data, extras: Any, xp: Any = np) -> Iterate:
    """The state before any evaluation. A search from it along the zero direction evaluates the start."""
    unknown = xp.full((), np.inf, start.dtype)
    outcome = Outcome(start, unknown, xp.int32(0), extras, unknown, unknown)
    return Iterate(outcome, start, unknown, xp.zeros_like(start), xp.ones((), bool))


def search(
    objective: Objective,
    last: Iterate,
    direction: Data,
    budget: Data,
    *,
    backtracking: bool = False,
    floor: Data = None,
    trials: int = _TRIALS,
    xp: Any = np,
    loop: Callable = _host_loop,
) -> Iterate:
    """One line search from a step of 1, which stops once there have been `budget` evaluations in all.

    With `backtracking` the step only ever shrinks. Points are raised to a `floor`, if there is one.
    """
    slope = dot(last.gradient, direction, xp)

    def attempt(carry: tuple[Iterate, _Bracket]) -> tuple[Iterate, _Bracket]:
        tried, (step, short, long, count) = carry
        point = last.point + step * direction
        point = point if floor is None else xp.maximum(point, floor)
        value, gradient, extras = objective(point)
        decreased = value <= last.value + _DECREASE * step * slope
        flat = backtracking or dot(gradient, direction, xp) >= _CURVATURE * slope
        short, long = xp.where(decreased, step, short), xp.where(decreased, long, step)
        step = xp.where(long == np.inf, 3 * short, xp.where(short == 0, long / 3, (short + long) / 2))
        outcome = tried.outcome.after(point, value, extras, xp)
        return Iterate(outcome, point, value, gradient, decreased & flat), _Bracket(
            step, short, long, count + 1
        )

    def goes_on(carry: tuple[Iterate, _Bracket]) -> Data:
        tried, bracket = carry
        return ~tried.accepted & (bracket.trials < trials) & (tried.outcome.evaluations < budget)

    one = xp.ones_like(slope)
    bracket = _Bracket(one, 0 * one, np.inf * one, xp.int32(0))
    tried, _ = loop(goes_on, attempt, (last._replace(accepted=xp.zeros((), bool)), bracket))
    return tried._replace(accepted=tried.accepted & (tried.value < last.value))


def heading(iterate: Iterate, direction: Data, xp: Any = np) -> Iterate:
    """The iterate with the residual of this direction."""
    return iterate._replace(outcome=iterate.outcome._replace(residual=-dot(iterate.gradient, direction, xp)))
