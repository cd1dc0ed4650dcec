"""Gathers and scatters whose indices are known to be in bounds, which spares XLA its checks."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

IN_BOUNDS = "promise_in_bounds"


def has_explicit_axes() -> bool:
    """Whether shardings are types. An array must then be batched as its indices are, which otherwise only costs."""
    return bool(jax.sharding.get_abstract_mesh().explicit_axes)


def get(array: Array, index: Any, wraps: bool = False) -> Array:
    """Reads `array[index]`. Only with `wraps` may an index be negative, and count from the end."""
    return jnp.asarray(array).at[index].get(mode=IN_BOUNDS, wrap_negative_indices=wraps)


def add(array: Array, index: Any, update: Array) -> Array:
    """The array with the update added at `index`, which is never negative."""
    return array.at[index].add(update, mode=IN_BOUNDS, wrap_negative_indices=False)
