"""Each variable's distribution given the others, as sparse products, and the Gibbs update that draws from it.

A population of chains is an array by *place* and chain. The places are the variables in the order of their colours,
and then a running count for each wide factor. An *edge* is one factor's axis on one variable. The update is written
once for NumPy and jax.numpy, as `xp`. This module loads no JAX.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Floats, Ints, join, runs, starts
from lifted_jax._ground.graph import Block, Graph, Kind
from lifted_jax._numerics import LOG_ZERO

DENSE = 0.04  # of a matrix is filled, from where a dense product is quicker than a sparse one
_FLOAT32_ENTRIES = 1e3  # are rounded by under 1e-4. Larger ones, which may cancel, are kept in float64
_FLOAT32_ZERO = -1e30  # stands for log 0 there
_LEAST_EXPONENT = -80  # a lower one gives a subnormal float32, which is slow
_FEW_STATES = 32  # are accumulated sooner by a triangular matrix than one after another


class Edges(NamedTuple):
    """The edges of some variables, in their order. Each picks the row `first + strides @ chains` of one table.

    When an edge's `owner` changes, the count at the place `counter` changes by `step` times as much. Those three
    are None in a graph with no wide factor. An edge of a table has the step 0.
    """

    first: Any
    strides: Any
    owner: Any = None
    counter: Any = None
    step: Any = None


class Conditionals(NamedTuple):
    """The log conditionals of some consecutive variables: `unary + weights @` the rows that their edges pick.

    Two rewrites make it quicker. Where all variables are binary, a row is one number, the log odds of state 1. Where
    the factors are also pairwise and finite, there are no `edges`, and the weights multiply the chains themselves.
    """

    unary: Any
    weights: Any
    edges: Edges | None


class Wanted(NamedTuple):
    """The options of a run of sweeps, for each of which a program is compiled."""

    marginals: bool
    scores: bool
    metropolis: bool


def noise(bits: Any, is_binary: bool, temperature: Any, xp: Any) -> Any:
    """What `drawn_states` compares with, from 32 random bits a draw: logistic if `is_binary`, and else uniform."""
    uniform = ((bits >> 9).astype(np.int32).astype(np.float32) + 0.5) * 2.0**-23  # never 0 or 1
    return temperature * xp.log(uniform / (1 - uniform)) if is_binary else uniform


def metropolis_noise(bits: Any, old: Any, temperature: Any, xp: Any) -> Any:
    """The same for Metropolis's rule on binary variables, which takes every flip that loses nothing."""
    return xp.where(old > 0, -temperature, temperature) * xp.log(noise(bits, False, temperature, xp))


def log_conditionals(part: Conditionals, rows: Any, chains: Any) -> Any:
    """Log odds by variable and chain, or else scores by state, variable and chain whose largest is 0."""
    if part.edges is None:
        return part.unary + part.weights @ chains
    picked = rows.take(part.edges.first + part.edges.strides @ chains, 0, mode="clip")
    if rows.ndim == 1:
        return part.unary + part.weights @ picked
    _, count, states = picked.shape
    scores = (part.weights @ picked.reshape(-1, count * states)).reshape(-1, count, states) + part.unary
    scores = scores.transpose(2, 0, 1).copy()  # NumPy is slow along a short last axis
    return scores - scores.max(0)


def masses(scores: Any, temperature: Any, xp: Any) -> Any:
    """The unnormalised probabilities of scores that are at most 0."""
    return xp.exp(
        (xp.maximum(scores, _LEAST_EXPONENT * temperature) / temperature).astype(np.float32, copy=False)
    )


def drawn_states(scores: Any, noise: Any, temperature: Any, xp: Any) -> Any:
    """A state for each variable and chain, drawn from these log conditionals at each chain's temperature."""
    if scores.ndim == 2:
        return scores > noise
    weights = masses(scores, temperature, xp)
    if len(weights) > _FEW_STATES:
        cumulative = weights.cumsum(0)
    else:
        triangle = xp.tri(len(weights), dtype=np.float32)
        cumulative = (triangle @ weights.reshape(len(weights), -1)).reshape(weights.shape)
    return (cumulative[:-1] < noise * cumulative[-1]).sum(0, dtype=np.int32)


def gains(scores: Any, old: Any, new: Any, xp: Any) -> Any:
    """How far the moves from the old states to the new raise the score, by variable and chain."""
    if scores.ndim == 2:
        return scores * (new - old).astype(scores.dtype)
    return (xp.take_along_axis(scores, new[None], 0) - xp.take_along_axis(scores, old[None], 0))[0]


def probabilities(scores: Any, temperature: Any, xp: Any) -> Any:
    """The conditionals by state, variable and chain."""
    if scores.ndim == 2:
        rarer = masses(-abs(scores), temperature, xp)
        weights = xp.stack([xp.where(scores > 0, rarer, 1), xp.where(scores > 0, 1, rarer)])
        return weights / (1 + rarer)
    weights = masses(scores, temperature, xp)
    return weights / weights.sum(0)


class _Axis(NamedTuple):
    """One axis of a block's factors. `strides` multiply the states at the places `read`, both by factor."""

    rows: Floats
    owner: Ints
    first: Ints
    read: Ints
    strides: Ints
    counter: Ints
    step: Ints


def _table_lookups(block: Block, potentials: Floats, places: Ints) -> Iterator[_Axis]:
    """A row for each assignment of a table's other variables."""
    tables, none = potentials[block.templates], np.zeros(len(places), np.int64)
    for axis, size in enumerate(block.shape):
        shape, others = np.delete(block.shape, axis), np.delete(places, axis, 1)
        rows = np.moveaxis(tables, axis + 1, -1).reshape(-1, size)
        strides = np.broadcast_to(shape.prod() // shape.cumprod(), others.shape)
        yield _Axis(rows, places[:, axis], block.template * shape.prod(), others, strides, none, none)


def _count_lookups(block: Block, potentials: Floats, places: Ints, counters: Ints) -> _Axis:
    """The edges of wide factors. Each has a short table, in which a counter keeps its place as the states change."""
    arity, tables = places.shape[1], potentials[block.templates].reshape(len(block.templates), -1)
    if block.kind is Kind.CONJUNCTION:  # is a table over how many variables differ from their roles
        roles, tables = block.roles[block.template], np.pad(tables, ((0, 0), (0, arity)))
        start, step = roles.sum(1), 1 - 2 * roles
    else:
        start, step = 0, np.ones_like(places)
    steps, kind = np.unique(step.ravel(), return_inverse=True)
    rows = np.concatenate([np.c_[tables.ravel(), np.roll(tables.ravel(), -own)] for own in steps])
    first = kind * tables.size + (block.template * tables.shape[1] + start).repeat(arity)
    owner, counter, step = places.ravel(), counters.repeat(arity), step.ravel()
    return _Axis(rows, owner, first, np.c_[counter, owner], np.c_[np.ones_like(step), -step], counter, step)


def _lowered(rows: Floats) -> Floats:
    """Each row less its largest entry, which changes no conditional. A row of -inf says nothing, and becomes 0."""
    rows = np.asfortranarray(np.maximum(rows, LOG_ZERO))
    return rows - rows.max(1, keepdims=True)


def _number_type(*tables: Floats) -> tuple[type, float]:
    """The floats that suit these tables, and what stands for log 0 among them."""
    least = min(table.min(where=table > LOG_ZERO / 2, initial=0.0) for table in tables)
    return (np.float32, _FLOAT32_ZERO) if least > -_FLOAT32_ENTRIES else (np.float64, LOG_ZERO)


def _stored(rows: Floats, states: int, dtype: type, zero: float) -> Floats:
    """The rows as log odds if there are two states, or else padded to this many states."""
    rows = np.maximum(rows, zero)
    if states == 2:
        return (rows[:, -1] - rows[:, 0]).astype(dtype)
    return np.pad(rows.astype(dtype, order="C"), ((0, 0), (0, states - rows.shape[1])))


def has_zeros(graph: Graph, potentials: Floats) -> bool:
    """Whether a factor on several variables forbids anything."""
    return not all(np.isfinite(potentials[block.templates]).all() for block in graph.blocks)


def _couplings(graph: Graph, potentials: Floats, place: Ints, unary: Floats) -> Conditionals:
    """The rewrite for binary variables with finite pairwise tables."""
    tables = np.concatenate([potentials[block.templates][block.template] for block in graph.blocks])
    ends = place[np.concatenate([block.scopes for block in graph.blocks])].T.astype(np.int32)
    gains = np.array([tables[:, 1, 0], tables[:, 0, 1]]) - tables[:, 0, 0]
    couplings = tables[:, 1, 1] - tables[:, 0, 1] - gains[0]
    dtype, zero = _number_type(-np.abs(couplings))
    odds = _stored(unary, 2, np.float64, zero) + np.bincount(ends.ravel(), gains.ravel(), len(place))
    matrix = sparse.csr_array((couplings, tuple(ends)), (len(place),) * 2, dtype)
    return Conditionals(odds.clip(zero, -zero).astype(dtype)[:, None], matrix + matrix.T, None)


def conditionals_of(graph: Graph, potentials: Floats, place: Ints) -> tuple[Conditionals, Floats | None]:
    """The conditionals of all the variables, given the place of each, and the rows that their edges pick from."""
    count, states = len(place), max(int(graph.sizes.max()), 2)
    variable, state = runs(0, graph.sizes)
    unary = np.full((count, states), -np.inf)
    unary[place[variable], state] = potentials[graph.unary]
    unary = _lowered(unary)
    is_ising = states == 2 and all(block.shape == (2, 2) for block in graph.blocks)
    if is_ising and not has_zeros(graph, potentials):
        return _couplings(graph, potentials, place, unary), None

    axes, places = [], count
    for block in graph.blocks:
        if block.wide:
            counters = places + np.arange(len(block.scopes))
            axes.append(_count_lookups(block, potentials, place[block.scopes], counters))
            places += len(counters)
        else:
            axes += _table_lookups(block, potentials, place[block.scopes])
    tables = [_lowered(axis.rows) for axis in axes]
    dtype, zero = _number_type(unary, *tables)
    # A state that a variable lacks must lose even to one that many factors forbid.
    lacking = np.arange(states) >= graph.sizes[np.argsort(place), None]
    unary = _stored(np.where(lacking, 1e7 * zero, np.maximum(unary, zero)), states, dtype, -np.inf)
    rows = np.concatenate([_stored(table, states, dtype, zero) for table in tables])

    edges = _sorted_edges(axes, places)
    owners = starts(np.bincount(edges.owner, minlength=count))
    weights = sparse.csr_array((np.ones(owners[-1], dtype), np.arange(owners[-1]), owners))
    return Conditionals(unary[:, None], weights, edges if places > count else Edges(*edges[:2])), rows


def _sorted_edges(axes: list[_Axis], places: int) -> Edges:
    offsets = starts(np.array([len(axis.rows) for axis in axes]))
    first = join((axis.first + offset for axis, offset in zip(axes, offsets, strict=False)), np.int32)
    owner, read, strides, counter, step = (
        join((getattr(axis, name) for axis in axes), np.int32)
        for name in ("owner", "read", "strides", "counter", "step")
    )
    lengths = join(np.full(len(axis.read), axis.read.shape[1]) for axis in axes)
    matrix = sparse.csr_array((strides, read, starts(lengths)), (len(owner), places))
    order = np.argsort(owner, kind="stable")
    return Edges(first[order, None], matrix[order], owner[order], counter[order], step[order, None])
