"""Circuits of power sums, the one program behind every decomposition bound.

A *row* is a power sum w·log Σ exp(t/w) over a few *entries* t. An entry is a table value plus
*links*: multiples of shifts and of earlier rows. The circuit's value is a sum of multiples of
rows. Regions of any shape, their messages and their order are all data, so compile time does not
depend on the graph. Rows are taken a *window* at a time, and the number of windows is data too,
so padding costs memory and no arithmetic.
"""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from lifted_jax._numerics import LOG_ZERO
from lifted_jax._objectives import Data
from lifted_jax._objectives.power_sums import Odds, Paired, RaggedRows
from lifted_jax._objectives.summation import accurate_sum
from lifted_jax._runtime.indexing import add, get

Scalar = Float[Array, ""]
Tables = Float[Array, " entries"]
Shifts = Float[Array, " shifts"]
Weights = Float[Array, " weights"]


class Circuit(eqx.Module):
    """A circuit as padded arrays. Window i has the items from `*_start[i]` up to `*_start[i + 1]`.

    Every array runs at least a window past its last item. A window has at most `width` entries and
    half as many rows, and its links read only shifts and earlier windows.

    A *paired* circuit has `has_second` in place of `entry_row`. An array over its entries holds two
    *planes*, every row's first entry and then every row's second, and `entry_start` is `row_start`.
    """

    positions: Int[Data, " width"]  # in a window: 0, 1, 2 and so on
    windows: Int[Data, "*shards"]  # how many are in use
    entry_start: Int[Data, " windows"]
    row_start: Int[Data, " windows"]
    link_start: Int[Data, " windows"]
    entry_row: Int[Data, " entries"]  # counted from the window's first row
    has_second: Bool[Data, " rows"]
    row_weight: Int[Data, " rows"]
    multiplicity: Float[Data, " rows"]
    source: Int[Data, " links"]  # into the rows followed by the shifts
    target: Int[Data, " links"]  # a position in the window
    gain: Float[Data, " links"]

    @property
    def planes(self) -> int:
        return 1 if self.has_second is None else 2

    @property
    def odds_length(self) -> int:
        return len(self.entry_row if self.has_second is None else self.multiplicity)


def _take(array: Array, start: Array, size: int) -> Array:
    return lax.dynamic_slice_in_dim(array, start, size, axis=array.ndim - 1, allow_negative_indices=False)


def _put(array: Array, update: Array, start: Array | int) -> Array:
    start = jnp.int32(start)  # under vmap, JAX lowers this outside our float64 scope, and warns of an int64
    return lax.dynamic_update_slice_in_dim(array, update, start, array.ndim - 1, allow_negative_indices=False)


def _rows(circuit: Circuit, window: Array) -> tuple[RaggedRows | Paired, Array, int]:
    """A window's rows, and the start and number of its positions in each plane."""
    start = circuit.entry_start[window]
    width = circuit.positions.size // circuit.planes
    used = circuit.positions[:width] < circuit.entry_start[window + 1] - start
    if circuit.has_second is None:
        return RaggedRows(used, _take(circuit.entry_row, start, width)), start, width
    return Paired(used, _take(circuit.has_second, start, width)), start, width


def _chunks(circuit: Circuit, window: Array) -> Array:
    """How many chunks a window's links fill. A chunk is half a window wide."""
    size = circuit.positions.size // 2
    return lax.div(circuit.link_start[window + 1] - circuit.link_start[window] + size - 1, jnp.int32(size))


def _links(circuit: Circuit, window: Array, chunk: Array) -> tuple[Array, Array, Array]:
    """The sources, targets and gains of one chunk of a window's links."""
    size = circuit.positions.size // 2
    start = circuit.link_start[window] + chunk * size
    used = circuit.positions[:size] < circuit.link_start[window + 1] - start
    gain = jnp.where(used, _take(circuit.gain, start, size), 0.0)
    return _take(circuit.source, start, size), _take(circuit.target, start, size), gain


def _forward(circuit: Circuit, tables: Tables, shifts: Shifts, weights: Weights) -> tuple[Scalar, Odds]:
    planes = tables.reshape(circuit.planes, -1)
    height = circuit.positions.size // 2  # rows in a window
    count = circuit.multiplicity.size

    def eliminate(window: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        values, odds = carry
        rows, start, width = _rows(circuit, window)
        first_row = circuit.row_start[window]

        def gather(chunk: Array, entries: Array) -> Array:
            source, target, gain = _links(circuit, window, chunk)
            return add(entries, target, gain * get(values, source))

        entries = jnp.maximum(_take(planes, start, width), LOG_ZERO).ravel()
        entries = lax.fori_loop(jnp.int32(0), _chunks(circuit, window), gather, entries)
        sums, new_odds = rows.reduce(entries, get(weights, _take(circuit.row_weight, first_row, height)))
        # Positions past the window's end write finite numbers, which the next window overwrites.
        return _put(values, sums, first_row), _put(odds, new_odds, start)

    start = _put(jnp.zeros(count + shifts.size), shifts, count), jnp.zeros(planes.shape[1])
    values, odds = lax.fori_loop(jnp.int32(0), circuit.windows.reshape(()), eliminate, start)
    return accurate_sum(values[:count] * circuit.multiplicity), odds


def _backward(saved: tuple, cotangents: tuple) -> tuple[None, Tables, Shifts, Weights]:
    """The gradients of the value: beliefs for tables, mismatches for shifts, entropies for weights."""
    circuit, odds, shifts, weights = saved
    height = circuit.positions.size // 2
    count = circuit.multiplicity.size
    windows = circuit.windows.reshape(())

    def condition(step: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        beliefs, mass, entropies = carry
        window = windows - 1 - step
        rows, start, width = _rows(circuit, window)
        first_row = circuit.row_start[window]
        window_odds = _take(odds, start, width)
        sent, _ = rows.condition(window_odds, _take(mass, first_row, height))

        def scatter(chunk: Array, mass: Array) -> Array:
            source, target, gain = _links(circuit, window, chunk)
            return add(mass, source, gain * get(sent, target))

        mass = lax.fori_loop(jnp.int32(0), _chunks(circuit, window), scatter, mass)
        # This window's masses are unchanged, but XLA would copy the whole array to keep the old one.
        belief, entropy = rows.condition(window_odds, _take(mass, first_row, height))
        beliefs = _put(beliefs, belief.reshape(circuit.planes, -1) + _take(beliefs, start, width), start)
        return beliefs, mass, add(entropies, _take(circuit.row_weight, first_row, height), entropy)

    beliefs = jnp.zeros((circuit.planes, odds.size))
    mass = _put(jnp.zeros(count + shifts.size), circuit.multiplicity, 0)
    start = beliefs, mass, jnp.zeros_like(weights)
    beliefs, mass, entropies = lax.fori_loop(jnp.int32(0), windows, condition, start)
    return None, cotangents[0] * beliefs.ravel(), cotangents[0] * mass[count:], cotangents[0] * entropies


# Reverse mode cannot pass a loop of unknown length, and through a scan it would keep a copy of the
# rows for every window. The rule is plain JAX, so forward mode over it gives second derivatives.
@jax.custom_vjp
def evaluate(circuit: Circuit, tables: Tables, shifts: Shifts, weights: Weights) -> tuple[Scalar, Odds]:
    """The circuit's value, for positive weights, and its rows' odds, which have no gradient."""
    return _forward(circuit, tables, shifts, weights)


def _forward_and_save(circuit: Circuit, tables: Tables, shifts: Shifts, weights: Weights) -> tuple:
    value, odds = _forward(circuit, tables, shifts, weights)
    # With this tie the backward pass starts after the forward one ends, and XLA gives both one buffer.
    circuit = replace(circuit, multiplicity=jnp.where(jnp.isnan(value), value, circuit.multiplicity))
    return (value, odds), (circuit, odds, shifts, weights)


evaluate.defvjp(_forward_and_save, _backward)
