"""Log tables in JAX. They are finite, since the gradients of -inf are NaN."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lifted_jax._arrays import Ints
from lifted_jax._runtime.indexing import get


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
    return get(array, narrow, wraps=True)


def stride_of(rows: Ints) -> int:
    """The step between evenly spaced rows, or 0 if they are not."""
    steps = np.diff(rows.ravel()) if rows.size > 1 else np.ones(rows.size, int)
    return int(steps[0]) if len(steps) and (steps == steps[0]).all() else 0


def take(array: Array, rows: Ints) -> Array:
    """Reads `array[rows]`. Evenly spaced rows are a slice, whose gradient needs no scatter."""
    if isinstance(rows, Array) or not (stride := stride_of(rows)):
        return entries(array, rows)
    found = lax.slice_in_dim(array, int(rows.min()), int(rows.max()) + 1, abs(stride))
    return (found if stride > 0 else found[::-1]).reshape(*rows.shape, *array.shape[1:])
