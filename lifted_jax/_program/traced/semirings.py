"""The semirings in which JAX runs a program. Their backward passes are JAX's own derivatives.

To decode or to sample, each sum keeps its value but gives all its gradient to one term, so that the backward pass picks
a world.
"""

import abc
import math
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lifted_jax._program.steps import NO_ENTRY, Kernel, View
from lifted_jax._program.traced.arrays import log_sum, never, stride_of, take
from lifted_jax._runtime.indexing import get

# Up to this many, a lookup is quicker as a product with a one-hot matrix, whose gradient needs no scatter.
_FEW_ENTRIES = 128
_MOST_ONE_HOT = 2**16  # entries in that matrix


class TracedSemiring(abc.ABC):
    @abc.abstractmethod
    def step(self, kernel: Kernel, operands: Sequence[Array], noise: Array | None) -> Array:
        """The result of one item. `noise` has a Gumbel variable for each term, if a world is being drawn."""

    @abc.abstractmethod
    def scaled(self, tables: Array) -> tuple[Array, Array]:
        """Tables along the first axis with a largest entry of one, and their tops. Only a scalar's has a gradient."""


def _scaled_logs(tables: Array) -> tuple[Array, Array]:
    tops = tables if tables.ndim == 1 else lax.stop_gradient(tables).max(range(1, tables.ndim), keepdims=True)
    return tables - tops, tops.ravel()


def shares(terms: Array, maximised: bool | Array, noise: Array | None) -> Array:
    """The derivative of each sum in its terms, which are along the first axis."""
    if maximised is False and noise is None:
        return jax.nn.softmax(terms, 0)
    scores = terms - terms.max(0)
    scores = scores if noise is None else scores + jnp.where(maximised, 0, noise)
    return jax.nn.one_hot(scores.argmax(0), len(terms), dtype=terms.dtype, axis=0)


@dataclass(frozen=True)
class TracedLogs(TracedSemiring):
    """The semiring of logs, eliminated by their log-sum or, where the step or `maximised` says so, their maximum."""

    maximised: bool = False

    def scaled(self, tables: Array) -> tuple[Array, Array]:
        return _scaled_logs(tables)

    def step(self, kernel: Kernel, operands: Sequence[Array], noise: Array | None) -> Array:
        aligned = (
            view.aligned(_read(view, own)[..., None, None])[..., 0, 0]
            for view, own in zip(kernel.views, operands, strict=True)
        )
        terms = jnp.broadcast_to(sum(aligned, next(aligned)), kernel.shape).reshape(
            kernel.terms, *kernel.result
        )
        return TracedLogs(self.maximised or kernel.maximised).eliminated(terms, noise)

    def eliminated(self, terms: Array, noise: Array | None) -> Array:
        """The sums of terms along the first axis."""
        maximised = self.maximised
        if len(terms) == 1:
            return terms[0]
        if not maximised and noise is None:
            return log_sum(terms)
        # Only one of the sums is ever reached, so all can share the noise.
        held, noise = (
            lax.stop_gradient(terms),
            None if noise is None else noise.reshape(-1, *[1] * (terms.ndim - 1)),
        )
        chosen = shares(held, maximised, noise) * (terms - held)
        return (held.max(0) if maximised else log_sum(held)) + chosen.sum(0)


def _read(view: View, table: Array) -> Array:
    if view.index is None:
        return table
    flat = table.ravel()
    if (view.index == NO_ENTRY).any():
        flat = jnp.append(flat, jnp.array(never(table.dtype), table.dtype))
    index = view.index % len(flat)
    if stride_of(index):
        return take(flat, index)
    if len(flat) > _FEW_ENTRIES or len(flat) * index.size > _MOST_ONE_HOT:
        return get(flat, index.astype(np.int32))
    picks = jnp.asarray(np.eye(len(flat))[index], table.dtype)
    return jnp.tensordot(flat, picks, (0, index.ndim), precision=lax.Precision.HIGHEST)


@dataclass(frozen=True)
class TracedProbabilities(TracedSemiring):
    """The semiring of probabilities, summed by matrix products, which suits two large operands with no index.

    The `floor` is added to each entry, so that nothing underflows. The derivative in it shows what that gave.
    """

    floor: Array

    def scaled(self, tables: Array) -> tuple[Array, Array]:
        if tables.ndim == 1:
            return jnp.ones_like(tables), jnp.log(tables)
        scales = lax.stop_gradient(tables).max(range(1, tables.ndim), keepdims=True)
        return tables * (1 / scales) + self.floor, jnp.log(scales).ravel()

    def step(self, kernel: Kernel, operands: Sequence[Array], noise: Array | None) -> Array:
        (left, right), (first, second) = operands, (view.axes for view in kernel.views)
        shared = [axis for axis in first if axis in second]
        batch, inner = (
            [a for a in shared if a >= kernel.eliminated],
            [a for a in shared if a < kernel.eliminated],
        )
        rows, columns = [a for a in first if a not in shared], [a for a in second if a not in shared]

        def grouped(table: Array, axes: tuple[int, ...], *parts: list[int]) -> Array:
            turned = table.transpose([axes.index(axis) for part in parts for axis in part])
            return turned.reshape([math.prod(kernel.shape[axis] for axis in part) for part in parts])

        pair = grouped(left, first, batch, rows, inner), grouped(right, second, batch, inner, columns)
        axes = batch + rows + columns
        product = jnp.matmul(*pair) if inner else pair[0] * pair[1]
        return product.reshape([kernel.shape[axis] for axis in axes]).transpose(np.argsort(axes).tolist())
