"""Star updates (thesis Algorithm 6) on dense tables whose axes all have one padded length."""

from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int, Scalar


class ShiftMoves(eqx.Module):
    """Cost shifts along edges, a batch at a time. A node takes in a region's max-marginal, or hands back a share.

    No two moves of a batch have the same region. Padding has a node and an edge past the last.
    """

    kind: Int[Any, " batches"]  # 0 to hand back, and else 1 + the number of its (arity, axis)
    region: Int[Any, "batches moves"]  # among those of its arity
    edge: Int[Any, "batches moves"]  # regions' axes are numbered consecutively
    node: Int[Any, "batches moves"]
    share: Float[Any, "batches moves"]


def run_moves(
    unary: Float[Array, "nodes states"],
    real: Bool[Array, "nodes states"],
    tables: tuple[Float[Array, "_regions ..."], ...],
    moves: ShiftMoves,
    stop: Scalar,
    turns: Scalar,
) -> tuple[Float[Array, "nodes states"], Float[Array, "edges states"]]:
    """Repeats the batches before `stop`, and then makes the others once.

    Returns the nodes' tables, and the shift that each edge has taken out of its region.
    """

    def take_in(table: Array, axis: int, region: Array, edge: Array, shifts: Array) -> Array:
        arity = table.ndim - 1
        total = table[region]
        for other in set(range(arity)) - {axis}:
            total -= jnp.expand_dims(shifts[edge - axis + other], [1 + a for a in range(arity) if a != other])
        marginal = total.max([1 + a for a in range(arity) if a != axis]) - shifts[edge]
        return marginal - marginal.max(1, keepdims=True)

    branches = [lambda region, edge, shifts: jnp.zeros((len(edge), unary.shape[1]))]
    branches += [partial(take_in, table, axis) for table in tables for axis in range(table.ndim - 1)]

    def make_batch(count: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        unary, shifts = carry
        position = jnp.where(count < stop * turns, count % stop, count - stop * (turns - 1))
        batch = jax.tree.map(lambda column: column[position], moves)
        node, edge = batch.node, batch.edge
        taken = lax.switch(batch.kind, branches, batch.region, edge, shifts)
        given = batch.share[:, None] * (unary[node] - unary[node].max(1, keepdims=True))
        change = jnp.where(real[node], taken - given, 0.0)
        return unary.at[node].add(change, mode="drop"), shifts.at[edge].add(change, mode="drop")

    shifts = jnp.zeros((sum(len(table) * (table.ndim - 1) for table in tables), unary.shape[1]))
    return lax.fori_loop(jnp.int32(0), stop * (turns - 1) + moves.kind.size, make_batch, (unary, shifts))
