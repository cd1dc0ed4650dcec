"""Arithmetic on log tables in NumPy. Log 0 is -inf."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from lifted_jax._arrays import Floats, Ints

LOWEST = -1e300  # is taken from a row of -inf in place of its maximum
CHAINED = 8  # tables are added one after another; more are added in halves, which rounds less
_SHORTEST_LOOP = 512  # NumPy is slow when its innermost loop is shorter


def log_sum(values: Floats) -> Floats:
    """The log of the sum of the exponentials along the first axis."""
    if len(values) == 2:
        top = np.maximum(*values)
        return top + np.log1p(np.exp(np.minimum(*values) - np.maximum(top, LOWEST)))
    top = values.max(0)
    return top + np.log(np.maximum(np.exp(values - np.maximum(top, LOWEST)).sum(0), 1.0))


def softmax(values: Floats) -> Floats:
    """The probabilities along the first axis. They are 0 where every entry is -inf."""
    mass = np.exp(values - np.maximum(values.max(0), LOWEST))
    mass /= np.maximum(mass.sum(0), 1.0)
    return mass


def normalised(tables: Floats) -> tuple[Floats, Floats, Floats]:
    """Takes the largest entry out of each table, given by entry, item and batch.

    Returns:
        The tables; their tops by item and batch; and by item, how far the least finite entry is below 0.
    """
    tops = tables.max(0)
    tables = tables - np.maximum(tops, LOWEST)
    least = tables.min((0, 2))
    if least.min(initial=0.0) == -np.inf:
        least = tables.min((0, 2), where=tables > -np.inf, initial=0.0)
    return tables, tops, -least


def drawn(shares: Floats, rng: np.random.Generator) -> Ints:
    """A random state for each column of probabilities."""
    left = 1 - rng.random(shares.shape[1])
    states = np.zeros(shares.shape[1], np.int64)
    for row in shares[:-1]:
        left -= row
        states += left > 0
    return states


def added(tables: Sequence[Floats], shape: Sequence[int]) -> Floats:
    """The sum of tables that broadcast to this shape. It is quickest with the smallest first."""
    if len(tables) > CHAINED:
        return added(tables[: len(tables) // 2], shape) + added(tables[len(tables) // 2 :], shape)
    if math.prod(shape) <= 8 * _SHORTEST_LOOP:
        return functools.reduce(np.add, tables)
    inner = len(shape)
    while inner > 1 and math.prod(shape[inner:]) < _SHORTEST_LOOP:
        inner -= 1

    def widened(table: Floats) -> Floats:
        if 1 < math.prod(table.shape[inner:]) < math.prod(shape[inner:]):
            return np.ascontiguousarray(np.broadcast_to(table, (*table.shape[:inner], *shape[inner:])))
        return table

    return functools.reduce(np.add, map(widened, tables))


def summed_over(values: Floats, axes: Sequence[int]) -> Floats:
    """The sum over some ascending axes."""
    if values.size <= 8 * _SHORTEST_LOOP:
        return values.sum(tuple(axes))
    for axis in reversed(axes):
        states = np.moveaxis(values, axis, 0)
        # Adding a few slices is quicker than reducing a short axis.
        values = functools.reduce(np.add, states) if len(states) < 8 else states.sum(0)
    return values
