"""Circuits of power sums, the one program behind every decomposition bound.

A *row* is a power sum w·log Σ exp(t/w) over a few *entries* t. An entry is a table value plus
*links*: multiples of shifts and of earlier rows. The circuit's value is a sum of multiples of
rows. Regions of any shape, their messages and their order are all data, so compile time does not
depend on the graph. Rows are taken a *window* at a time, and the number of windows is data too,
so padding costs memory and no arithmetic.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from lifted_jax._numerics import LOG_ZERO
from lifted_jax._objectives import Data
from lifted_jax._objectives.power_sums import Paired, Ragged, add, get
from lifted_jax._objectives.summation import accurate_sum


class Circuit(NamedTuple):
    """Window i owns the entries, rows and links from `*_start[i]` up to `*_start[i + 1]`.

    Every array runs at least a window past its last item. A window has at most `len(lane)`
    entries and half as many rows, and its links read only shifts and earlier windows.

    A *paired* circuit has `has_second` in place of `entry_row`. An array over its entries holds
    every row's first one and then every row's second, and `entry_start` is `row_start`.
    """

    lane: Data
    windows: Data
    entry_start: Data
    row_start: Data
    link_start: Data
    entry_row: Data  # counted from the window's first row
    has_second: Data
    row_weight: Data
    multiplicity: Data
    source: Data  # into the rows followed by the shifts
    target: Data  # a lane of the window
    gain: Data


def _take(array: Array, start: Array, size: int) -> Array:
    return lax.dynamic_slice_in_dim(array, start, size, axis=array.ndim - 1, allow_negative_indices=False)


def _put(array: Array, update: Array, start: Array | int) -> Array:
    start = jnp.int32(start)  # under vmap, JAX lowers this outside our float64 scope, and warns of an int64
    return lax.dynamic_update_slice_in_dim(array, update, start, array.ndim - 1, allow_negative_indices=False)


def _planes(circuit: Circuit, by_entry: Array) -> Array:
    return by_entry.reshape(1 if circuit.has_second is None else 2, -1)


def _rows(circuit: Circuit, window: Array) -> tuple[Ragged | Paired, Array, int]:
    """A window's rows, and the start and length of its lanes in each plane."""
    start, width = circuit.entry_start[window], circuit.lane.size // (1 if circuit.has_second is None else 2)
    used = circuit.lane[:width] < circuit.entry_start[window + 1] - start
    if circuit.has_second is None:
        return Ragged(used, _take(circuit.entry_row, start, width)), start, width
    return Paired(used, _take(circuit.has_second, start, width)), start, width


def _chunks(circuit: Circuit, window: Array) -> Array:
    size = circuit.lane.size // 2
    return lax.div(circuit.link_start[window + 1] - circuit.link_start[window] + size - 1, jnp.int32(size))


def _links(circuit: Circuit, window: Array, chunk: Array) -> tuple[Array, Array, Array]:
    size = circuit.lane.size // 2
    start = circuit.link_start[window] + chunk * size
    used = circuit.lane[:size] < circuit.link_start[window + 1] - start
    gain = jnp.where(used, _take(circuit.gain, start, size), 0.0)
    return _take(circuit.source, start, size), _take(circuit.target, start, size), gain


def forward(circuit: Circuit, tables: Array, shifts: Array, weights: Array) -> tuple[Array, Array]:
    """The circuit's value, and the odds of its rows."""
    tables, rows, count = _planes(circuit, tables), circuit.lane.size // 2, circuit.multiplicity.size

    def eliminate(window: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        (values, odds), (own, start, width) = carry, _rows(circuit, window)
        first_row = circuit.row_start[window]

        def gather(chunk: Array, entries: Array) -> Array:
            source, target, gain = _links(circuit, window, chunk)
            return add(entries, target, gain * get(values, source))

        entries = jnp.maximum(_take(tables, start, width), LOG_ZERO).ravel()
        entries = lax.fori_loop(jnp.int32(0), _chunks(circuit, window), gather, entries)
        found = own.reduce(entries, get(weights, _take(circuit.row_weight, first_row, rows)))
        # Lanes past the window's end write finite numbers, which the next window overwrites.
        return _put(values, found[0], first_row), _put(odds, found[1], start)

    start = _put(jnp.zeros(count + shifts.size), shifts, count), jnp.zeros(tables.shape[1])
    values, odds = lax.fori_loop(jnp.int32(0), circuit.windows.reshape(()), eliminate, start)
    return accurate_sum(values[:count] * circuit.multiplicity), odds


def backward(circuit: Circuit, odds: Array, shifts: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The gradients of the value: beliefs for tables, mismatches for shifts, entropies for weights."""
    rows, count, windows = circuit.lane.size // 2, circuit.multiplicity.size, circuit.windows.reshape(())

    def condition(step: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        (beliefs, mass, entropies), window = carry, windows - 1 - step
        (own, start, width), first_row = _rows(circuit, window), circuit.row_start[window]
        belief = own.condition(own_odds := _take(odds, start, width), _take(mass, first_row, rows))[0]

        def scatter(chunk: Array, mass: Array) -> Array:
            source, target, gain = _links(circuit, window, chunk)
            return add(mass, source, gain * get(belief, target))

        mass = lax.fori_loop(jnp.int32(0), _chunks(circuit, window), scatter, mass)
        # This window's masses are unchanged, but XLA would copy the whole array to keep the old one.
        found, entropy = own.condition(own_odds, _take(mass, first_row, rows))
        beliefs = _put(beliefs, _planes(circuit, found) + _take(beliefs, start, width), start)
        return beliefs, mass, add(entropies, _take(circuit.row_weight, first_row, rows), entropy)

    start = (
        jnp.zeros((1 if circuit.has_second is None else 2, odds.size)),
        _put(jnp.zeros(count + shifts.size), circuit.multiplicity, 0),
        jnp.zeros_like(weights),
    )
    beliefs, mass, entropies = lax.fori_loop(jnp.int32(0), windows, condition, start)
    return beliefs.ravel(), mass[count:], entropies


# Reverse mode cannot pass a loop of unknown length, and through a scan it would keep a copy of the
# rows for every window. The rule is plain JAX, so forward mode over it gives second derivatives.
@jax.custom_vjp
def evaluate(circuit: Circuit, tables: Array, shifts: Array, weights: Array) -> tuple[Array, Array]:
    """The circuit's value, for positive weights, and its rows' odds, which have no gradient."""
    return _evaluate_forward(circuit, tables, shifts, weights)[0]


def _evaluate_forward(circuit: Circuit, tables: Array, shifts: Array, weights: Array) -> tuple[tuple, tuple]:
    value, odds = forward(circuit, tables, shifts, weights)
    # With this tie the backward pass starts after the forward one ends, and XLA gives both one buffer.
    circuit = circuit._replace(multiplicity=jnp.where(jnp.isnan(value), value, circuit.multiplicity))
    return (value, odds), (circuit, odds, shifts, weights)


def _evaluate_backward(saved: tuple, cotangents: tuple) -> tuple:
    return None, *(cotangents[0] * gradient for gradient in backward(*saved))


evaluate.defvjp(_evaluate_forward, _evaluate_backward)
