"""Minimising for a number of evaluations that is data, so that one compiled loop serves every phase."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from lifted_jax._objectives.minimiser import Objective, Outcome, begin, heading, search

# Optax is imported for tracing alone, so a run whose programs are cached never loads it.
if TYPE_CHECKING:
    import optax

Optimizer: TypeAlias = "optax.GradientTransformation | None"
Point = Float[Array, " parameters"]

MEMORY = 10  # of L-BFGS, in steps: Optax's and SciPy's default


def minimise(
    objective: Objective,
    start: Point,
    extras: Any,
    budget: Array,
    optimizer: Optimizer = None,
    tolerance: Array | float = 0.0,
) -> Outcome:
    """The best of at most `budget` evaluations, the first at `start`. `extras` gives only shapes.

    L-BFGS stops sooner once its residual is within the `tolerance`, as a share of what it has gained.
    """
    if optimizer is not None:
        return _optax_steps(objective, begin(start, extras, jnp).outcome, budget, optimizer)

    def iterate(carry: tuple) -> tuple:
        last, direction, memory = carry
        found = search(objective, last, direction, budget, xp=jnp, loop=lax.while_loop)
        direction, memory = lbfgs_direction(found.gradient, memory, found.point)
        return heading(found, direction, jnp), direction, memory

    def goes_on(carry: tuple) -> Array:
        outcome = carry[0].outcome
        return carry[0].accepted & (outcome.evaluations < budget) & ~outcome.is_within(tolerance)

    carry = begin(start, extras, jnp), jnp.zeros_like(start), lbfgs_memory(start)
    return lax.while_loop(goes_on, iterate, carry)[0].outcome


def lbfgs_memory(point: Point, steps: int = MEMORY) -> tuple:
    """An empty memory of this many steps, as a plain tuple, which a kept trace can hold."""
    import optax

    return tuple(optax.scale_by_lbfgs(steps).init(point))  # pyright: ignore


def lbfgs_direction(gradient: Point, memory: tuple, point: Point) -> tuple[Point, tuple]:
    """Optax's L-BFGS direction at a point, and the memory with that point in it."""
    import optax

    before = optax.ScaleByLBFGSState(*memory)
    ascent, after = optax.scale_by_lbfgs(len(before.weights_memory)).update(gradient, before, point)  # pyright: ignore
    # Optax caps its first direction at unit length, but our parameters are already well scaled.
    return -jnp.where(before.count == 0, gradient, ascent), tuple(after)  # pyright: ignore


def with_gradient(objective: Objective) -> Callable[[Point], Array]:
    """The objective's value, as a function whose derivative is the gradient that comes with it."""
    value_fn = jax.custom_jvp(lambda point: objective(point)[0])

    @value_fn.defjvp
    def _(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
        value, gradient, _ = objective(*primals)
        return value, gradient @ tangents[0]

    return value_fn


def _optax_steps(objective: Objective, outcome: Outcome, budget: Array, optimizer: Any) -> Outcome:
    """The user's transformation chooses each step, with no search of ours."""
    import optax

    update = optax.with_extra_args_support(optimizer).update
    value_fn = with_gradient(objective)

    def iterate(carry: tuple) -> tuple:
        outcome, point, state = carry
        value, gradient, extras = objective(point)
        change, state = update(gradient, state, point, value=value, grad=gradient, value_fn=value_fn)
        outcome = outcome.after(point, value, extras, jnp)._replace(residual=-gradient @ change)
        return outcome, point + change, state

    carry = outcome, outcome.best, optimizer.init(outcome.best)
    return lax.while_loop(lambda carry: carry[0].evaluations < budget, iterate, carry)[0]
