"""The loop over windows, and its derivative.

Each row's tangent is a weighted sum of earlier ones, so the tangents solve a triangular linear system. Told so,
JAX gives derivatives of any order, each by one more loop. Its own rule would copy the memory for each window.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from lifted_jax._program.traced.arrays import log_sum, never
from lifted_jax._program.traced.semirings import shares
from lifted_jax._program.windows import Windows
from lifted_jax._runtime.indexing import IN_BOUNDS, add, get


class _Rows:
    """The rows of one window or, with no number, all of them. The memory may have further axes, as a batch."""

    def __init__(self, windows: Windows, number: Array | None, memory: Array) -> None:
        self.windows, self.batch = windows, (1,) * (memory.ndim - 1)
        offset = len(memory) - len(windows.own)
        if number is None:
            self.first, self.width = 0, len(windows.own)
            is_real = jnp.arange(self.width) < windows.end[windows.count - 1]
        else:
            self.first, self.width = windows.first[number], len(windows.lanes)
            is_real = self.first + windows.lanes < windows.end[number]
        self.is_real, self.slot = is_real.reshape(-1, *self.batch), offset + self.first
        self.slots = self.of(windows.slots)

    def of(self, by_row: Any) -> Array:
        return lax.dynamic_slice_in_dim(by_row, self.first, self.width, by_row.ndim - 1)

    def terms(self, memory: Array) -> Array:
        return sum((get(memory, own) for own in self.slots[1:]), get(memory, self.slots[0]))

    def maximised(self, everywhere: bool) -> bool | Array:
        if everywhere or self.windows.maximised is None:
            return everywhere
        return self.of(self.windows.maximised).reshape(-1, *self.batch)

    def shares(self, memory: Array, maximised: bool, noise: Array | None) -> Array:
        noise = None if noise is None else self.of(noise).reshape(len(noise), -1, *self.batch)
        return jnp.where(self.is_real, shares(self.terms(memory), self.maximised(maximised), noise), 0)

    def read(self, memory: Array) -> Array:
        return lax.dynamic_slice_in_dim(memory, self.slot, self.width)

    def write(self, memory: Array, values: Array) -> Array:
        return lax.dynamic_update_slice_in_dim(memory, values, self.slot, 0)


def _spread(inputs: Array, windows: Windows, zero: float) -> Array:
    """A memory with only the inputs in it."""
    memory = jnp.pad(inputs, [(2, len(windows.own)), *[(0, 0)] * (inputs.ndim - 1)])
    return memory.at[1].set(zero) if zero else memory


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def fill(maximised: bool, windows: Windows, inputs: Array, noise: Array | None) -> tuple[Array, Array]:
    """The memory after every window, and each table's top, which has not been taken out of its own entries.

    Args:
        maximised: Whether every sum is a maximum.
        inputs: The entries of the input tables.
        noise: A Gumbel variable by term and row. With it, the derivative follows one random term of each sum.
    """

    def window(number: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        memory, tops = carry
        rows = _Rows(windows, number, memory)
        terms, flags = rows.terms(memory), rows.maximised(maximised)
        if isinstance(flags, bool):
            values = terms.max(0) if flags else log_sum(terms)
        else:
            values = jnp.where(flags, terms.max(0), log_sum(terms))
        values = jnp.where(rows.is_real, values - get(tops, rows.of(windows.tables)).sum(0), 0)
        own = jnp.where(rows.is_real.ravel(), rows.of(windows.own), len(tops) - 1)
        return rows.write(memory, values), tops.at[own].max(values, mode=IN_BOUNDS)

    memory, lowest = _spread(inputs, windows, never(inputs.dtype)), jnp.finfo(inputs.dtype).min / 8
    tops = jnp.where(windows.is_made.reshape(-1, *[1] * (inputs.ndim - 1)), lowest, memory[0])
    return lax.fori_loop(0, windows.count, window, (memory, tops))


@fill.defjvp
def _(maximised: bool, primals: tuple, tangents: tuple) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    windows, _, noise = primals
    memory, tops = fill(maximised, *primals)

    def less_what_rows_pass_on(change: Array) -> Array:
        rows = _Rows(windows, None, change)
        passed = (rows.shares(memory, maximised, noise) * rows.terms(change)).sum(0)
        return rows.write(change, rows.read(change) - passed)

    def forward(_: Any, given: Array) -> Array:
        def window(number: Array, change: Array) -> Array:
            rows = _Rows(windows, number, change)
            passed = (rows.shares(memory, maximised, noise) * rows.terms(change)).sum(0)
            return rows.write(change, rows.read(change) + passed)

        return lax.fori_loop(0, windows.count, window, given)

    def backward(_: Any, given: Array) -> Array:
        def window(number: Array, slopes: Array) -> Array:
            rows = _Rows(windows, windows.count - 1 - number, slopes)
            passed = rows.shares(memory, maximised, noise) * rows.read(slopes)
            return add(slopes, rows.slots, passed[None])

        return lax.fori_loop(0, windows.count, window, given)

    change = lax.custom_linear_solve(
        less_what_rows_pass_on, _spread(tangents[1], windows, 0.0), forward, backward
    )
    return (memory, tops), (change, jnp.zeros_like(tops))
