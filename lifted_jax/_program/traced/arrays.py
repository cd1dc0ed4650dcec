"""Log tables in JAX. They are finite, since the gradients of -inf are NaN."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lifted_jax._arrays import Ints


def never(dtype: Any) -> float:
    """The stand-in for -inf. A billion of them still add up to a float."""
    return -(float(jnp.finfo(dtype).max) ** 0.75)


def floored(table: Array) -> Array:
    return jnp.where(table <= never(table.dtype), never(table.dtype), table)


def unfloored(value: Array) -> Array:
    return jnp.where(value < never(value.dtype) / 2, -jnp.inf, value)


def log_sum(table: Array, axis: int | tuple[int, ...] = 0) -> Array:
    """The log-sum-exp of finite entries, which spares the tests that `jax.nn.logsumexp` makes."""
    top = lax.stop_gradient(table).max(axis, keepdims=True)
    return jnp.log(jnp.exp(table - top).sum(axis)) + top.squeeze(axis)


def entries(array: Array, *index: Any) -> Array:
    """Reads `array[index]`, which is in bounds. As int32, one index serves whether or not JAX has 64 bits enabled."""
    narrow = tuple(own if isinstance(own, slice) else own.astype(np.int32) for own in index)
    return array.at[narrow].get(mode="promise_in_bounds")


def take(array: Array, rows: Ints) -> Array:
    """Reads `array[rows]`. Evenly spaced rows are a slice, whose gradient needs no scatter."""
    flat = rows.ravel()
    stride = int(flat[1] - flat[0]) if len(flat) > 1 else 1
    if not (len(flat) and stride and (np.diff(flat) == stride).all()):
        return entries(array, rows)
    found = lax.slice_in_dim(array, int(flat.min()), int(flat.max()) + 1, abs(stride))
    return (found if stride > 0 else found[::-1]).reshape(*rows.shape, *array.shape[1:])
