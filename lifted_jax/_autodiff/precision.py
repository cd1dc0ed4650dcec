"""Float64 inside a user's computation, whether or not they have enabled it.

A transformation that traced our code again would do so outside the float64 scope, and fail. So the
code is sealed in one call with its own rule for `vmap`, and is never differentiated.
"""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import custom_vmap

from lifted_jax._models.model import Model
from lifted_jax._runtime.engine import full_precision


def _in_turn(function: Callable[..., Any], mapped: list[bool]) -> Callable[..., Any]:
    """What `vmap` over the `mapped` arguments gives, as a loop."""

    def looped(*arguments: Array) -> Any:
        batched, shared = eqx.partition(list(arguments), mapped)
        return jax.lax.map(lambda items: function(*eqx.combine(items, shared)), batched)

    return looped


def sealed(function: Callable[..., Any], in_turn: bool) -> Callable[..., Any]:
    """The function in float64 scope. It gets arrays of the user's types, and must return such arrays.

    With `in_turn`, `vmap` runs it on one item after another.
    """

    @jax.jit
    def scoped(*arguments: Array) -> Any:
        with full_precision():
            return function(*arguments)

    call = custom_vmap(scoped)
    batched = {}  # by the mapped axes

    @call.def_vmap
    def _(size: int, mapped: list[bool], *arguments: Array) -> tuple:
        axes = tuple(0 if flag else None for flag in mapped)
        if axes not in batched:
            over_batch = _in_turn(function, mapped) if in_turn else jax.vmap(function, axes)
            batched[axes] = sealed(over_batch, in_turn)
        found = batched[axes](*arguments)
        return found, jax.tree.map(lambda _: True, found)

    return jax.jit(call)


def split_values(model: Model) -> tuple[Array, Array]:
    """The model's real numbers in JAX's default type, and what that rounded away from NumPy's float64."""
    dtype = jnp.result_type(float)
    high = [jnp.asarray(part.ravel(), dtype) for part in (np.zeros(0), *model._parts())]
    low = [np.zeros(0)]
    for part in model._parts():
        concrete = isinstance(part, np.ndarray | np.generic)
        finite = np.nan_to_num(np.ravel(part), neginf=0.0) if concrete else np.zeros(part.size)
        low.append(finite - finite.astype(dtype))
    return jnp.concatenate(high), jnp.asarray(np.concatenate(low), dtype)


def narrowed(value: Array, dtype: Any) -> Array:
    """The nearest numbers in a narrower type. Without the barrier, XLA on a GPU skips a round trip through it."""
    return jax.lax.optimization_barrier(value.astype(dtype))


def outward(value: Array, sign: int, dtype: Any) -> Array:
    """A float64 bound in a narrower type: rounded up for sign 1, down for -1, and to the nearest for 0."""
    narrow = narrowed(value, dtype)
    crossed = sign * narrow.astype(value.dtype) < sign * value
    return jnp.where(crossed, jnp.nextafter(narrow, sign * jnp.inf), narrow) if sign else narrow
