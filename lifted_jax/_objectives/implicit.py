"""Second derivatives of a minimum, by implicit differentiation."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

_ITERATIONS = 300  # of conjugate gradients, at most
_DAMPING = 1e-9  # some directions, such as a common scale of a node's roots, change nothing


def curvature_at_minimum(
    objective: Callable[..., Array], step: Callable, size: int, inputs: tuple, tangents: tuple
) -> tuple:
    """The Hessian of min over p of f(p, *inputs), times the tangents: f_xx v - f_xp f_pp^-1 f_px v.

    The minimum is at p = 0, of this size. `step` is a preconditioner.
    """
    zero = jnp.zeros(size)
    gradient = jax.grad(lambda point, x: objective(step(point), *x), (0, 1))

    # Conjugate gradients. The first pass applies the tangents, so the objective is traced only once.
    def iterate(carry: tuple) -> tuple:
        product, residual, direction, goal, count, _ = carry
        first = count == 0
        given = jax.tree.map(lambda tangent: first * tangent, tangents)
        bent, moved = jax.jvp(gradient, (zero, inputs), (direction, given))[1]
        bent += _DAMPING * direction
        before = residual @ residual
        convex = direction @ bent > 0
        length = jnp.where(convex, before / jnp.where(convex, direction @ bent, 1.0), 0.0)
        length = jnp.where(first, 1.0, length)
        product = jax.tree.map(lambda total, change: total + length * change, product, moved)
        residual -= length * bent
        after = residual @ residual
        direction = residual + after / jnp.where(first, 1.0, before) * direction
        goal = jnp.where(first, 1e-14 * after, goal)
        going = (first | convex) & (after > goal) & (count + 1 < _ITERATIONS)
        return product, residual, direction, goal, count + 1, going

    start = jax.tree.map(jnp.zeros_like, tangents), zero, zero, zero.sum(), jnp.int32(0), jnp.array(True)
    return lax.while_loop(lambda carry: carry[-1], iterate, start)[0]
