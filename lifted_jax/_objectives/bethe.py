"""Belief propagation with counts, and the Bethe estimate of ln Z (thesis section 3.3)."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.ops import segment_max, segment_sum
from jaxtyping import Float, Int, Scalar

Messages = Float[Array, " slots"]
Unary = Float[Array, " states"]
Tables = Float[Array, " entries"]


class Network(eqx.Module):
    """A lifted factor graph, as flat arrays. A *separator* joins a region to one of its nodes.

    A *slot* is a state of a separator, and holds the region's message. A *link* joins a table entry to a slot.
    """

    link_entry: Int[Any, " links"]
    link_slot: Int[Any, " links"]
    entry_region: Int[Any, " entries"]
    region_multiplicity: Float[Any, " regions"]
    slot_state: Int[Any, " slots"]
    slot_count: Float[Any, " slots"]
    slot_separator: Int[Any, " slots"]
    separator_multiplicity: Float[Any, " separators"]
    state_node: Int[Any, " states"]
    node_copies: Float[Any, " nodes"]


def _log_sums(values: Float[Array, " items"], label: Int[Array, " items"], count: int) -> Array:
    top = jnp.maximum(segment_max(lax.stop_gradient(values), label, count), -1e300)
    total = segment_sum(jnp.exp(values - top[label]), label, count)
    return jnp.where(total > 0, top + jnp.log(jnp.where(total > 0, total, 1.0)), 0.0)


def _normalised(values: Float[Array, " items"], label: Int[Array, " items"], count: int) -> Array:
    return values - _log_sums(values, label, count)[label]


def _gather(
    messages: Messages, unary: Unary, tables: Tables, network: Network
) -> tuple[Unary, Messages, Tables]:
    """The nodes' fields, their messages to the regions, and the regions' fields."""
    field = unary.at[network.slot_state].add(network.slot_count * messages)
    outgoing = _normalised(field, network.state_node, network.node_copies.size)[network.slot_state] - messages
    return field, outgoing, tables.at[network.link_entry].add(outgoing[network.link_slot])


def update(messages: Messages, unary: Unary, tables: Tables, network: Network) -> Messages:
    """One undamped update of all the log messages at once."""
    _, outgoing, joint = _gather(messages, unary, tables, network)
    new = _log_sums(joint[network.link_entry], network.link_slot, messages.size) - outgoing
    return _normalised(new, network.slot_separator, network.separator_multiplicity.size)


def terms(messages: Messages, unary: Unary, tables: Tables, network: Network) -> tuple[Array, Array, Array]:
    """Those of the Bethe estimate: of each node, each region and each separator, with all their copies."""
    field, outgoing, joint = _gather(messages, unary, tables, network)

    def term(logs: Array, label: Array, count: Array) -> Array:
        return count * _log_sums(logs, label, count.size)

    return (
        term(field, network.state_node, network.node_copies),
        term(joint, network.entry_region, network.region_multiplicity),
        -term(messages + outgoing, network.slot_separator, network.separator_multiplicity),
    )


def estimate(messages: Messages, unary: Unary, tables: Tables, network: Network) -> Scalar:
    """The Bethe estimate of ln Z, in a form that is stationary in the messages at a fixed point."""
    return sum((part.sum() for part in terms(messages, unary, tables, network)), jnp.zeros(()))


def propagate(
    messages: Messages,
    unary: Unary,
    tables: Tables,
    network: Network,
    rate: Scalar,
    budget: Scalar,
    tolerance: Scalar | float = 1e-10,
) -> tuple[Messages, Scalar, Scalar, Unary]:
    """Damped updates. Returns the messages, their last residual, their estimate and the nodes' beliefs."""

    def step(carry: tuple) -> tuple:
        messages, _, count = carry
        new = update(messages, unary, tables, network)
        residual = jnp.max(network.slot_count * jnp.abs(jnp.exp(new) - jnp.exp(messages)), initial=0.0)
        return messages + rate * (new - messages), residual, count + 1

    start = messages, jnp.array(jnp.inf), jnp.int32(0)
    messages, residual, _ = lax.while_loop(
        lambda last: (last[1] > tolerance) & (last[2] < budget), step, start
    )
    field = _gather(messages, unary, tables, network)[0]
    beliefs = jnp.exp(_normalised(field, network.state_node, network.node_copies.size))
    return messages, residual, estimate(messages, unary, tables, network), beliefs


def itemised(
    messages: Messages, unary: Unary, tables: Tables, network: Network, rate: Scalar, budget: Scalar
) -> tuple[Messages, Scalar, tuple[Array, Array, Array], Unary]:
    """As `propagate`, but with the estimate's `terms` in place of their sum."""
    messages, residual, _, beliefs = propagate(messages, unary, tables, network, rate, budget)
    return messages, residual, terms(messages, unary, tables, network), beliefs


def slopes(
    messages: Messages,
    unary: Unary,
    tables: Tables,
    network: Network,
    rate: Scalar,
    budget: Scalar,
    tolerance: Scalar,
) -> tuple[Messages, Scalar, Scalar, tuple[Unary, Tables]]:
    """As `propagate`, but with the estimate's gradients in place of the beliefs."""
    messages, residual, _, _ = propagate(messages, unary, tables, network, rate, budget, tolerance)
    return messages, residual, *jax.value_and_grad(estimate, (1, 2))(messages, unary, tables, network)
