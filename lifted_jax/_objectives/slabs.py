"""The decomposition bound over slabs: a dense array for each shape of region, with the region axis last.

It has an index for each axis of a region where a circuit has one for each entry. It is several times
faster, but it is compiled for one structure alone.
"""

import math

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from lifted_jax._numerics import LOG_ZERO
from lifted_jax._objectives import Data, dense
from lifted_jax._objectives.circuit import Scalar, Shifts, Tables, Weights
from lifted_jax._objectives.power_sums import Odds
from lifted_jax._objectives.summation import accurate_sum
from lifted_jax._runtime.indexing import add, get

Fields = Float[Array, "states receivers"]


class Span(eqx.Module):
    """Consecutive indices, which need no gather."""

    start: int = eqx.field(static=True)
    length: int = eqx.field(static=True)


Index = Int[Data, " items"] | Span


class Delivery(eqx.Module):
    """Adds multiples of some columns, which are shifts or messages, to nodes or to members."""

    column: Index
    receiver: Int[Data, " items"]
    count: Float[Data, " #items"]


class Axis(eqx.Module):
    """A shifted axis of a block of regions."""

    shift: Index  # a column among the shifts of its size
    weight: Index


class RegionBlock(eqx.Module):
    """Regions of one shape. If they have fewer `axes` than the shape, the last one sends a message.

    A *shared* table is there once, and is broadcast.
    """

    shape: tuple[int, ...] = eqx.field(static=True)
    shared: bool = eqx.field(static=True)
    axes: tuple[Axis, ...]
    multiplicity: Float[Data, " regions"]
    to_nodes: Delivery | None
    to_members: Delivery | None


class ShiftBlock(eqx.Module):
    """The shifts of the separators that have one number of states. Only the second of two states has one."""

    states: int = eqx.field(static=True)
    separators: int = eqx.field(static=True)
    entries: Index  # among all shifts, separator by separator
    to_nodes: Delivery | None
    to_members: Delivery | None


class Slabs(eqx.Module):
    """A bound's regions and members. Its tables are the members', the nodes', the constant, and then each block's.

    The members' and the nodes' are padded to the most states. Those of the nodes are 0, and are there for
    their gradient. Where every node has one member, they have no tables and no `member_node`.

    Attributes:
        fixed: Whether the regions' tables need no gradient.
    """

    states: int = eqx.field(static=True)
    nodes: int = eqx.field(static=True)
    fixed: bool = eqx.field(static=True)
    blocks: tuple[RegionBlock, ...]
    shift_blocks: tuple[ShiftBlock, ...]
    member_node: Int[Data, " members"] | None
    member_size: Int[Data, " #members"]
    member_weight: Index
    copies: Float[Data, " members"]

    @property
    def member_entries(self) -> int:
        return self.states * len(self.copies)

    @property
    def node_entries(self) -> int:
        return 0 if self.member_node is None else self.states * self.nodes

    @property
    def univariate_entries(self) -> int:
        return self.member_entries + self.node_entries

    @property
    def odds_length(self) -> int:
        return self.member_entries


def _take(array: Array, index: Index) -> Array:
    """The items at these indices of the last axis."""
    if isinstance(index, Span):
        return array[..., index.start : index.start + index.length]
    return get(array, (..., index))


def _deliver(fields: Fields, columns: Array, first_state: int, delivery: Delivery | None) -> Fields:
    if delivery is None:
        return fields
    states = slice(first_state, first_state + len(columns))
    amounts = delivery.count * _take(columns, delivery.column)
    return add(fields, (states, delivery.receiver), amounts)


def _eliminate(block: RegionBlock, tables: Array, shifts: dict[int, Array], weights: Weights) -> Array:
    """What is left of each region once its shifted axes are summed: a number, or a message."""
    for axis in block.axes:
        shift = _take(shifts[len(tables)], axis.shift)
        tables = jnp.broadcast_to(tables, (*tables.shape[:-1], len(block.multiplicity)))
        tables, _ = dense.power_sum(tables, shift, _take(weights, axis.weight))
    return tables


def _parts(slabs: Slabs, tables: Tables) -> list[Array]:
    """The members' tables, the nodes', the constant, and each block's."""
    shapes = [
        (slabs.states, len(slabs.copies)),
        (slabs.states, slabs.node_entries // slabs.states),
        (1,),
    ]
    shapes += [(*block.shape, 1 if block.shared else len(block.multiplicity)) for block in slabs.blocks]
    parts = jnp.split(tables, np.cumsum(list(map(math.prod, shapes)))[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def gains(slabs: Slabs, tables: Tables) -> Scalar:
    """The sum, over the ground tables, of the largest entry where that is positive."""
    own, _, constant, *by_block = _parts(slabs, tables)
    counts = slabs.copies, *(block.multiplicity for block in slabs.blocks)
    total = jnp.maximum(constant[0], 0.0)
    for count, part in zip(counts, (own, *by_block), strict=True):
        while part.ndim > 1:
            part = dense.largest(part)
        total += jnp.sum(count * jnp.maximum(part, 0.0))
    return total


def evaluate(slabs: Slabs, tables: Tables, shifts: Shifts, weights: Weights) -> tuple[Scalar, Odds]:
    """The value, for positive weights, and each member's log probabilities, which have no gradient."""
    states = slabs.states
    pooled = slabs.member_node is not None
    by_member, common, constant, *by_block = _parts(slabs, tables)
    by_node = common if pooled else by_member

    by_size = {}
    for part in slabs.shift_blocks:
        columns = by_size[part.states] = _take(shifts, part.entries).reshape(part.separators, -1).T
        by_node = _deliver(by_node, columns, part.states - len(columns), part.to_nodes)
        by_member = _deliver(by_member, columns, part.states - len(columns), part.to_members)

    terms = [jnp.maximum(constant, LOG_ZERO)]
    for block, part in zip(slabs.blocks, by_block, strict=True):
        left = _eliminate(block, lax.stop_gradient(part) if slabs.fixed else part, by_size, weights)
        if left.ndim == 1:
            terms.append(block.multiplicity * left)
        by_node = _deliver(by_node, left, 0, block.to_nodes)
        by_member = _deliver(by_member, left, 0, block.to_members)

    fields = by_member + _take(by_node, slabs.member_node) if pooled else by_node
    fields = jnp.where(jnp.arange(states)[:, None] < slabs.member_size, fields, LOG_ZERO)
    unshifted = jnp.zeros_like(fields[states == 2 :])
    sums, odds = dense.power_sum(fields, unshifted, _take(weights, slabs.member_weight))
    return accurate_sum(jnp.concatenate([*terms, slabs.copies * sums])), odds.ravel()
