"""Float64 inside a user's computation, whether or not they have enabled it.

A transformation that traced our code again would do so outside the float64 scope, and fail. So the
code is sealed in one call with its own rule for `vmap`, and is never differentiated.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import custom_vmap

from lifted_jax._models.model import Model


def _in_turn(function: Callable[..., Any], mapped: list[bool]) -> Callable[..., Any]:
    def looped(*arguments: Array) -> Any:
        def one(items: list) -> Any:
            return function(
                *(whole if item is None else item for item, whole in zip(items, arguments, strict=True))
            )

        return jax.lax.map(
            one, [argument if flag else None for argument, flag in zip(arguments, mapped, strict=True)]
        )

    return looped


def sealed(function: Callable[..., Any], in_turn: bool) -> Callable[..., Any]:
    """The function gets arrays of the user's types, and must return such arrays.

    With `in_turn`, `vmap` runs it on one item after another.
    """

    @jax.jit
    def scoped(*arguments: Array) -> Any:
        with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
            return function(*arguments)

    call, batched = custom_vmap(scoped), {}

    @call.def_vmap
    def _(size: int, mapped: list[bool], *arguments: Array) -> tuple:
        axes = tuple(0 if flag else None for flag in mapped)
        if axes not in batched:
            batched[axes] = sealed(
                _in_turn(function, mapped) if in_turn else jax.vmap(function, axes), in_turn
            )
        found = batched[axes](*arguments)
        return found, jax.tree.map(lambda _: True, found)

    return jax.jit(call)


def split_values(model: Model) -> tuple[Array, Array]:
    """The model's real numbers in JAX's default type, and what that rounded away from NumPy's float64."""
    dtype, low = jnp.result_type(float), [np.zeros(0)]
    high: list[Any] = [np.zeros(0)]
    for part in model._parts():
        exact = np.ravel(part) if isinstance(part, np.ndarray | np.generic) else None
        high.append(part.ravel())
        finite = np.zeros(part.size) if exact is None else np.where(np.isfinite(exact), exact, 0.0)
        low.append(finite - finite.astype(dtype))
    return jnp.concatenate([jnp.asarray(part, dtype) for part in high]), jnp.asarray(
        np.concatenate(low), dtype
    )


def outward(value: Array, side: str, dtype: Any) -> Array:
    """Narrows a float64 bound so that it stays a bound."""
    narrow = value.astype(dtype)
    if side not in ("upper", "lower"):
        return narrow
    sign = 1 if side == "upper" else -1
    return jnp.where(
        sign * narrow.astype(value.dtype) < sign * value, jnp.nextafter(narrow, sign * jnp.inf), narrow
    )
