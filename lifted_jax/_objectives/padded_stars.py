"""Star updates on dense tables whose axes all have one padded length."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from lifted_jax._objectives import Data


class Moves(NamedTuple):
    """Each move is on one axis of one region. It takes in the region's max-marginal, or hands back a share."""

    kind: Data  # 0 to hand back, and else 1 + the number of its (arity, axis)
    region: Data  # among those of its arity
    edge: Data  # regions' axes are numbered consecutively
    node: Data
    share: Data


def run_moves(
    unary: Array, real: Array, tables: tuple[Array, ...], moves: Moves, stop: Array, turns: Array
) -> tuple[Array, Array]:
    """Repeats the moves before `stop`, and then makes the others once.

    Returns the nodes' tables, and the shift that each edge has taken out of its region.
    """

    def take_in(table: Array, axis: int, region: Array, edge: Array, shifts: Array) -> Array:
        arity, total = table.ndim - 1, table[region]
        for other in set(range(arity)) - {axis}:
            total -= jnp.expand_dims(shifts[edge - axis + other], [a for a in range(arity) if a != other])
        marginal = total.max([a for a in range(arity) if a != axis]) - shifts[edge]
        return marginal - marginal.max()

    branches = [lambda region, edge, shifts: jnp.zeros(unary.shape[1])]
    branches += [partial(take_in, table, axis) for table in tables for axis in range(table.ndim - 1)]

    def move(count: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        unary, shifts = carry
        at = jnp.where(count < stop * turns, count % stop, count - stop * (turns - 1))
        kind, region, edge, node, share = (part[at] for part in moves)
        change = lax.switch(kind, branches, region, edge, shifts) - share * (unary[node] - unary[node].max())
        change = jnp.where(real[node], change, 0.0)
        # Without the barrier, XLA copies both arrays in every step.
        rows = lax.optimization_barrier((unary[node] + change, shifts[edge] + change))
        return unary.at[node].set(rows[0]), shifts.at[edge].set(rows[1])

    shifts = jnp.zeros((sum(len(table) * (table.ndim - 1) for table in tables), unary.shape[1]))
    return lax.fori_loop(jnp.int32(0), stop * (turns - 1) + moves.kind.size, move, (unary, shifts))
