"""Real arrays that a user hands over, which may be JAX tracers."""

import sys
from typing import Any

import numpy as np

from lifted_jax._errors import InputError

Values = Any  # a float64 NumPy array, or a JAX array or tracer


def is_traced(tree: Any) -> bool:
    jax = sys.modules.get("jax")  # with no JAX there are no tracers
    return jax is not None and any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def as_values(array: Any, what: str, *, zeros: bool = False) -> Values:
    """Checks concrete numbers. With `zeros`, -inf is allowed as the log of 0."""
    if is_traced(array):
        return sys.modules["jax"].numpy.asarray(array)
    try:
        values = np.array(array, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{what} must be an array of real numbers") from None
    if not (np.isfinite(values) | (zeros & (values == -np.inf))).all():
        raise InputError(f"{what} must be finite{' or -inf' if zeros else ''}, but has NaN or an infinity")
    # Past this, rounding swamps every other term, and sums of scores can overflow.
    if (np.abs(values[np.isfinite(values)]) > 1e50).any():
        raise InputError(f"{what} must be at most 1e50 in size; state a constraint as hard instead")
    return values


def as_indices(array: Any, what: str) -> np.ndarray:
    try:
        indices = np.asarray(array)
    except ValueError:
        raise InputError(f"{what} must be an array of integers with rows of one length") from None
    if indices.size and indices.dtype.kind not in "iu":
        raise InputError(f"{what} must be integers, not {indices.dtype}")
    return indices.astype(np.int64)


class Frozen:
    """An integer array that JAX treats as static, so that a user's `jit` cannot narrow it."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        array.setflags(write=False)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Frozen) and np.array_equal(self.array, other.array))

    def __hash__(self) -> int:
        return hash(self.array.shape)

    def __repr__(self) -> str:
        return f"int{list(self.array.shape)}"
