"""Belief propagation with counts, and the Bethe estimate of ln Z (thesis section 3.3)."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.ops import segment_max, segment_sum

from lifted_jax._objectives import Data


class Network(NamedTuple):
    """A *slot* is a state of a separator, and holds a message from its region to its node."""

    link_entry: Data
    link_slot: Data
    entry_region: Data
    region_multiplicity: Data
    slot_state: Data
    slot_count: Data
    slot_separator: Data
    separator_multiplicity: Data
    state_node: Data
    node_copies: Data


def _log_sums(values: Array, label: Array, count: int) -> Array:
    top = jnp.maximum(segment_max(lax.stop_gradient(values), label, count), -1e300)
    total = segment_sum(jnp.exp(values - top[label]), label, count)
    return jnp.where(total > 0, top + jnp.log(jnp.where(total > 0, total, 1.0)), 0.0)


def _normalised(values: Array, label: Array, count: int) -> Array:
    return values - _log_sums(values, label, count)[label]


def _gather(messages: Array, unary: Array, tables: Array, network: Network) -> tuple[Array, Array, Array]:
    """The nodes' fields, their messages to the regions, and the regions' fields."""
    field = unary.at[network.slot_state].add(network.slot_count * messages)
    outgoing = _normalised(field, network.state_node, network.node_copies.size)[network.slot_state] - messages
    return field, outgoing, tables.at[network.link_entry].add(outgoing[network.link_slot])


def update(messages: Array, unary: Array, tables: Array, network: Network) -> Array:
    _, outgoing, joint = _gather(messages, unary, tables, network)
    new = _log_sums(joint[network.link_entry], network.link_slot, messages.size) - outgoing
    return _normalised(new, network.slot_separator, network.separator_multiplicity.size)


def estimate(messages: Array, unary: Array, tables: Array, network: Network) -> Array:
    """Stationary in the messages at a fixed point."""
    field, outgoing, joint = _gather(messages, unary, tables, network)
    terms = (
        (field, network.state_node, network.node_copies),
        (joint, network.entry_region, network.region_multiplicity),
        (messages + outgoing, network.slot_separator, -network.separator_multiplicity),
    )
    return sum(
        (counts @ _log_sums(values, label, counts.size) for values, label, counts in terms), jnp.zeros(())
    )


def propagate(
    messages: Array, unary: Array, tables: Array, network: Network, rate: Array, budget: Array
) -> tuple:
    """The messages, how far the last full step would move one, their estimate and the nodes' beliefs."""

    def step(carry: tuple) -> tuple:
        messages, _, count = carry
        new = update(messages, unary, tables, network)
        moved = jnp.max(network.slot_count * jnp.abs(jnp.exp(new) - jnp.exp(messages)), initial=0.0)
        return messages + rate * (new - messages), moved, count + 1

    start = messages, jnp.array(jnp.inf), jnp.int32(0)
    messages, moved, _ = lax.while_loop(lambda carry: (carry[1] > 1e-10) & (carry[2] < budget), step, start)
    field = _gather(messages, unary, tables, network)[0]
    beliefs = jnp.exp(_normalised(field, network.state_node, network.node_copies.size))
    return messages, moved, estimate(messages, unary, tables, network), beliefs
