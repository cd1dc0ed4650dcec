"""Minimising for a number of evaluations that is data, so that one compiled loop serves every phase."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

# Optax is imported for tracing alone, so a run whose programs are cached never loads it.
if TYPE_CHECKING:
    import optax

Optimizer: TypeAlias = "optax.GradientTransformation | None"
Point = Float[Array, " parameters"]
# From a point to the value, its gradient, and whatever else the caller wants back.
Objective = Callable[[Point], tuple[Float[Array, ""], Point, Any]]

_MEMORY = 10
_TRIALS = 25
_DECREASE, _CURVATURE = 1e-4, 0.9  # in the Wolfe conditions


class Outcome(eqx.Module):
    """The best point that has been evaluated, and its value."""

    best: Point
    value: Float[Array, ""]
    evaluations: Int[Array, ""]
    extras: Any  # of the last evaluation

    def after(self, point: Point, value: Array, extras: Any) -> "Outcome":
        better = value < self.value
        best = jnp.where(better, point, self.best)
        return Outcome(best, jnp.where(better, value, self.value), self.evaluations + 1, extras)


class _Search(eqx.Module):
    """A line search: its last trial, and the next step length with the bracket round it."""

    outcome: Outcome
    point: Point
    value: Float[Array, ""]
    gradient: Point
    step: Float[Array, ""]
    low: Float[Array, ""]
    high: Float[Array, ""]
    trials: Int[Array, ""]
    accepted: Bool[Array, ""]


def minimise(objective: Objective, start: Point, extras: Any, budget: Array, optimizer: Optimizer) -> Outcome:
    """The best of at most `budget` evaluations, the first at `start`. `extras` gives only shapes."""
    outcome = Outcome(start, jnp.array(jnp.inf, start.dtype), jnp.int32(0), extras)
    if optimizer is None:
        return _lbfgs(objective, outcome, budget)
    return _optax_steps(objective, outcome, budget, optimizer)


def with_gradient(objective: Objective) -> Callable[[Point], Array]:
    """The objective's value, as a function whose derivative is the gradient that comes with it."""
    value_fn = jax.custom_jvp(lambda point: objective(point)[0])

    @value_fn.defjvp
    def _(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
        value, gradient, _ = objective(*primals)
        return value, gradient @ tangents[0]

    return value_fn


def _lbfgs(objective: Objective, outcome: Outcome, budget: Array) -> Outcome:
    """Optax's L-BFGS direction with a weak Wolfe search by bisection.

    The bound has near-corners where weights vanish, which defeat a strong Wolfe search. This loop
    also traces the objective only once, which halves the compile time of `optax.lbfgs`.
    """
    import optax

    curvature = optax.scale_by_lbfgs(_MEMORY)
    zero = jnp.zeros((), outcome.best.dtype)

    def iterate(carry: tuple) -> tuple:
        last, direction, state, iteration = carry
        slope = last.gradient @ direction

        def attempt(search: _Search) -> _Search:
            point = last.point + search.step * direction
            value, gradient, extras = objective(point)
            decreased = value <= last.value + _DECREASE * search.step * slope
            flat = gradient @ direction >= _CURVATURE * slope
            low = jnp.where(decreased, search.step, search.low)
            high = jnp.where(decreased, search.high, search.step)
            step = jnp.where(high == jnp.inf, 3 * low, jnp.where(low == 0, high / 3, (low + high) / 2))
            outcome = search.outcome.after(point, value, extras)
            accepted = decreased & flat
            return _Search(outcome, point, value, gradient, step, low, high, search.trials + 1, accepted)

        def searching(search: _Search) -> Array:
            return ~search.accepted & (search.trials < _TRIALS) & (search.outcome.evaluations < budget)

        # Optax caps its first direction at unit length, but the parameters are already well scaled.
        step = jnp.where(iteration == 1, jnp.maximum(1.0, jnp.linalg.norm(last.gradient)), 1.0)
        search = replace(last, step=step, low=zero, high=zero + jnp.inf, trials=jnp.int32(0))
        search = lax.while_loop(searching, attempt, replace(search, accepted=jnp.array(False)))
        ascent, state = curvature.update(search.gradient, state, search.point)
        search = replace(search, accepted=search.accepted & (search.value < last.value))
        return search, -ascent, state, iteration + 1  # pyright: ignore

    def descending(carry: tuple) -> Array:
        return carry[0].accepted & (carry[0].outcome.evaluations < budget)

    # The first search has no direction, so it only evaluates the start.
    still = jnp.zeros_like(outcome.best)
    count = jnp.int32(0)
    start = _Search(outcome, outcome.best, outcome.value, still, zero, zero, zero, count, jnp.array(True))
    return lax.while_loop(descending, iterate, (start, still, curvature.init(still), count))[0].outcome


def _optax_steps(objective: Objective, outcome: Outcome, budget: Array, optimizer: Any) -> Outcome:
    import optax

    update = optax.with_extra_args_support(optimizer).update
    value_fn = with_gradient(objective)

    def iterate(carry: tuple) -> tuple:
        outcome, point, state = carry
        value, gradient, extras = objective(point)
        change, state = update(gradient, state, point, value=value, grad=gradient, value_fn=value_fn)
        return outcome.after(point, value, extras), point + change, state

    carry = outcome, outcome.best, optimizer.init(outcome.best)
    return lax.while_loop(lambda carry: carry[0].evaluations < budget, iterate, carry)[0]
