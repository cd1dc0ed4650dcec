"""The sampler's sweeps on a CPU: one variable at a time, for a vector of chains, in a single compiled function.

XLA runs a CPU's loop as a series of kernels, each of which costs as much to start as many updates. A call that is
marked as small becomes one function instead, loops and all. So nothing is padded to the highest degree, the number of
colours does not matter, and the chains stay in the cache. Each core takes its own vectors of chains.
"""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata
from scipy import sparse

from lifted_jax._arrays import Floats, Ints, Sparse, runs, starts
from lifted_jax._methods.search import conditionals
from lifted_jax._methods.search.conditionals import Conditionals, Wanted
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.lowering import vectorised

# Chains in a vector. Half as many are quicker only for an Ising model, since LLVM unrolls the other updates badly.
_LANES = 32
_SWEEPS_A_CALL = 512  # at most, so that one program serves any number
_WORK_A_CALL = 5e6  # terms of all its sweeps, so that the clock is read some tens of times a second
_THREADED_WORK = 2e4  # Fewer terms take less time than waking a thread does.
_UNROLLED = 4  # terms are added in one pass over the vector
_FEW_ENTRIES = 64  # in an edge's rows are chosen among sooner than each chain looks its own up
_LARGEST_REWARD = 1e3
_FEW_STATES = 8  # are drawn from by straight-line code


class _Terms(NamedTuple):
    """A sparse matrix whose rows are padded to whole groups of terms. `first` is None if each row is one group."""

    first: Any
    columns: Any  # by group and term, as are the values
    values: Any


class _Layout(NamedTuple):
    """The conditionals. `terms` are the couplings of an Ising or a Potts model, or else the strides of each edge."""

    unary: Any
    terms: _Terms
    first_edge: Any = None  # of each variable
    first_row: Any = None  # of each edge
    rows: Any = None
    counter: Any = None
    step: Any = None


def _terms(matrix: Sparse, in_a_loop: bool) -> _Terms:
    lengths = np.diff(matrix.indptr)
    is_even = lengths.max() <= max(min(1.5 * lengths.mean(), 2 * _UNROLLED), 2)
    size = max(lengths.max(), 1) if is_even else _UNROLLED * (1 + (lengths.mean() > 4 * _UNROLLED))
    first, (row, position) = starts(np.maximum(-(-lengths // size), is_even)), runs(0, lengths)
    columns, values = (np.zeros(first[-1] * size, kind) for kind in (np.uint32, matrix.dtype))
    where = first[row] * size + position
    columns[where], values[where] = matrix.indices, matrix.data
    return _Terms(
        None if is_even and not in_a_loop else first.astype(np.uint32),
        columns.reshape(-1, size),
        values.reshape(-1, size),
    )


def _potts_couplings(whole: Conditionals, rows: Floats | None, sizes: Ints) -> Sparse | None:
    """What each neighbour adds to the state that it has itself, if that is all that the factors do."""
    edges, states = whole.edges, int(sizes.max())
    if edges is None or rows is None or states < 3 or (sizes < states).any():
        return None
    if (np.diff(edges.strides.indptr) != 1).any():
        return None
    tables, is_same = rows.reshape(-1, states, states), np.eye(states, dtype=bool)
    same, other = tables[:, :1, :1], tables[:, :1, 1:2]
    # A reward that stands for a hard equality would swallow the other terms.
    if (tables != np.where(is_same, same, other)).any() or other.min() < -_LARGEST_REWARD:
        return None
    couplings = (same - other).ravel()[edges.first[:, 0] // states]
    return sparse.csr_array((couplings, edges.strides.indices, whole.weights.indptr), (len(sizes),) * 2)


def _at(array: Array, index: Any, axis: int = 0) -> Array:
    return lax.dynamic_index_in_dim(array, index, axis, keepdims=False, allow_negative_indices=False)


def _put(array: Array, value: Array, index: Any, axis: int = 0) -> Array:
    return lax.dynamic_update_index_in_dim(
        array, value.astype(array.dtype), index, axis, allow_negative_indices=False
    )


def _mixed(bits: Array) -> Array:
    """Wellons's hash of 32 bits. JAX's generators would take most of the time."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x21F0AAAD)
    bits = (bits ^ (bits >> 15)) * np.uint32(0x735A2D97)
    return bits ^ (bits >> 15)


def _for_each_chain(array: Array, chains: Array) -> Array:
    return jnp.broadcast_to(array[..., None], (*array.shape, chains.shape[1]))


def _product(terms: _Terms, row: Array, chains: Array, start: Array) -> Array:
    """One row of the matrix times the chains, plus `start`. If that has states, so do the chains' indicators."""

    def add(group: Array, total: Array) -> Array:
        for term in range(terms.columns.shape[1]):
            column, value = (
                lax.dynamic_slice(array, (group, np.uint32(term)), (1, 1), allow_negative_indices=False)[0, 0]
                for array in (terms.columns, terms.values)
            )
            if start.ndim:
                total += jnp.where(
                    _at(chains, column) == np.arange(len(start), dtype=chains.dtype)[:, None], value, 0
                )
            else:
                total += value * _at(chains, column).astype(total.dtype)
        return total

    total = _for_each_chain(start, chains)
    if terms.first is None:
        return add(row, total)
    return lax.fori_loop(_at(terms.first, row), _at(terms.first, row + 1), add, total)


def _log_conditionals(layout: _Layout, span: int, variable: Array, chains: Array) -> Array:
    """Log odds by chain, or else scores by state and chain."""
    unary = _at(layout.unary, variable)
    if layout.rows is None:
        return _product(layout.terms, variable, chains, unary)

    def add(edge: Array, total: Array) -> Array:
        first, row = _at(layout.first_row, edge), _product(layout.terms, edge, chains, jnp.int32(0))
        if not span:
            return total + layout.rows.take(first.astype(row.dtype) + row, 0, mode="clip")
        picked = _at(layout.rows, first)[..., None]
        for other in range(1, span):
            picked = jnp.where(row == other, _at(layout.rows, first + other)[..., None], picked)
        return total + picked

    over_edges = partial(
        lax.fori_loop, _at(layout.first_edge, variable), _at(layout.first_edge, variable + 1), add
    )
    start = _for_each_chain(unary, chains)
    # Rows that are looked up are added as they lie, with the states last.
    return over_edges(start) if span else over_edges(start.T).T


def _counted(layout: _Layout, variable: Array, chains: Array, change: Array) -> Array:
    def add(edge: Array, chains: Array) -> Array:
        counter = _at(layout.counter, edge)
        return _put(chains, _at(chains, counter) + _at(layout.step, edge) * change, counter)

    return lax.fori_loop(_at(layout.first_edge, variable), _at(layout.first_edge, variable + 1), add, chains)


def _drawn(logs: Array, uniform: Array, temperature: Array) -> tuple[Array, Array]:
    """A state for each chain from scores by state and chain, and the states' probabilities."""
    states = len(logs)
    over_states = partial(lax.fori_loop, 0, states, unroll=states <= _FEW_STATES)
    top = over_states(lambda state, top: jnp.maximum(top, _at(logs, state)), logs[0])
    masses = conditionals.masses(logs - top, temperature, jnp)
    total = over_states(lambda state, total: total + _at(masses, state), jnp.zeros_like(uniform))

    def passed(state: Any, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        below = carry[0] + _at(masses, state)
        return below, carry[1] + (below < uniform * total)

    return over_states(passed, (jnp.zeros_like(total), jnp.zeros(total.shape, jnp.int32)))[1], masses / total


def _sweeps(
    wanted: Wanted, span: int, keys: Array, chains: Array, temperatures: Array, count: Array, layout: _Layout
) -> tuple[Array, ...]:
    variables, lanes = len(layout.unary), chains.shape[1]
    is_binary = layout.unary.ndim == 1

    def sweep(number: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        before, total, gains = carry
        temperature, key = _at(temperatures, number), _at(keys, number)

        def update(variable: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            chains, total, gain = carry
            # Reading the old state from the array that is written would make XLA copy that array at every update.
            logs, old = _log_conditionals(layout, span, variable, chains), _at(before, variable)
            bits = _mixed(key ^ _mixed(variable))
            if wanted.metropolis:
                noise = conditionals.metropolis_noise(bits, old, temperature, jnp)
            else:
                noise = conditionals.noise(bits, is_binary, temperature, jnp)
            if is_binary:
                new, odds = logs > noise, np.array([[-1], [1]], logs.dtype) * logs
                chances = conditionals.masses(jnp.minimum(odds, 0), temperature, jnp)
                chances /= 1 + conditionals.masses(-abs(odds), temperature, jnp)
                change = logs * (new.astype(logs.dtype) - old.astype(logs.dtype))
            else:
                new, chances = _drawn(logs, noise, temperature)
                change = conditionals.gains(logs[:, None], old[None].astype(new.dtype), new[None], jnp)[0]
            if wanted.marginals:
                total = _put(total, _at(total, variable) + chances, variable)
            chains = _put(chains, new, variable)
            if layout.step is not None:
                chains = _counted(layout, variable, chains, _at(chains, variable) - old)
            return chains, total, gain + change if wanted.scores else gain

        start = before, total, jnp.zeros(lanes)
        chains, total, gain = lax.fori_loop(jnp.uint32(0), jnp.uint32(variables), update, start)
        return chains, total, _put(gains, gain, number)

    total = jnp.zeros(
        (variables if wanted.marginals else 1, 2 if is_binary else layout.unary.shape[1], lanes), jnp.float32
    )
    return lax.fori_loop(jnp.uint32(0), count, sweep, (chains, total, jnp.zeros(temperatures.shape)))


@vectorised
def serial_sweeps(*arguments: Any, span: int, **wanted: bool) -> Any:
    """The chains after some sweeps, the sum of their conditionals by variable, and each sweep's gains in score."""
    found = jax.jit(partial(_sweeps, Wanted(**wanted), span))(*arguments)
    return set_xla_metadata(found, xla_cpu_small_call="true", inlineable="false")


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """One for each core. A forked process has none of its parent's threads, and so gets its own."""
    return ThreadPoolExecutor(cores())


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class SerialSweeps:
    """A graph's conditionals, a variable at a time."""

    def __init__(self, whole: Conditionals, rows: Floats | None, sizes: Ints) -> None:
        edges, unary = whole.edges, whole.unary[:, 0]
        self._span, self._work = 0, (whole.weights.nnz + 4 * len(unary)) * unary[0].size
        self._dtype = np.int8 if sizes.max() < 128 and not (edges and edges.step is not None) else np.int32
        self._is_ising, potts = edges is None, _potts_couplings(whole, rows, sizes)
        if edges is None or potts is not None:
            # Only a loop keeps XLA from working the sum out again for each use, on a copy of the chains.
            layout = _Layout(unary, _terms(whole.weights if potts is None else potts, in_a_loop=True))
        else:
            counts = () if edges.step is None else (edges.counter.astype(np.uint32), edges.step[:, 0])
            span = 0 if counts else int((edges.strides @ (sizes - 1)).max()) + 1
            self._span = span if span * unary[0].size <= _FEW_ENTRIES and span <= 2 * _FEW_STATES else 0
            first_edge, first_row = (
                array.astype(np.uint32) for array in (whole.weights.indptr, edges.first[:, 0])
            )
            layout = _Layout(
                unary, _terms(edges.strides, in_a_loop=False), first_edge, first_row, rows, *counts
            )
        self._layout = engine.upload(layout)

    def run(
        self, chains: np.ndarray, temperatures: Floats, wanted: Wanted, rng: np.random.Generator, clock: Clock
    ) -> tuple[np.ndarray, Any, Floats]:
        (count, _), width = temperatures.shape, chains.shape[1]
        lanes = _LANES // 2 if self._is_ising and width <= _LANES else _LANES
        vectors = np.arange(math.ceil(width / lanes) * lanes).reshape(-1, lanes) % width
        temperatures = np.broadcast_to(temperatures, (count, width))
        most = int(np.clip(_WORK_A_CALL // self._work, 1, _SWEEPS_A_CALL))
        chains = chains.astype(self._dtype)
        blank = (
            np.zeros((most, lanes), np.uint32),
            chains[:, vectors[0]],
            np.ones((most, lanes), temperatures.dtype),
        )
        program = engine.program(
            clock, serial_sweeps, *blank, np.uint32(0), self._layout, span=self._span, **wanted._asdict()
        )

        def swept(own: Ints, rng: np.random.Generator) -> tuple[np.ndarray, Any, Floats]:
            states, total, gains = chains.take(own, 1), np.float64(0), []
            for first in range(0, count, most):
                clock.check()
                some, keys, padded = temperatures[first : first + most, own], blank[0].copy(), blank[2].copy()
                keys[: len(some)], padded[: len(some)] = (
                    rng.integers(2**32, size=some.shape, dtype=np.uint32),
                    some,
                )
                states, part, gain = program(keys, states, padded, np.uint32(len(some)), self._layout)
                total = total + part
                gains.append(gain[: len(some)])
            return states, total, np.concatenate(gains)

        is_shared = len(vectors) > 1 and count * self._work > _THREADED_WORK
        each = _threads(os.getpid()).map if is_shared else map
        parts = each(swept, vectors, map(np.random.default_rng, rng.integers(2**63, size=len(vectors))))
        states, total, gains = (np.concatenate(own, -1)[..., :width] for own in zip(*parts, strict=True))
        return states, total.swapaxes(0, 1), gains
