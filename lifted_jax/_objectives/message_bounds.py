"""Bounds from any messages or beliefs, evaluated in float64.

Those on ln Z are for pairwise models, whose blocks have two ports: their edges' sources, and their targets.
"""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import entr
from jaxtyping import Bool, Scalar

from lifted_jax._objectives.dense import largest
from lifted_jax._objectives.propagation import ByState, MessageGraph, Messages, as_type
from lifted_jax._objectives.summation import accurate_sum

_GRID = 2.0**-40  # probabilities are multiples of this, so that the beliefs agree with no rounding


def _total(terms: list[Array]) -> Scalar:
    """An accurate sum of the terms. The barrier keeps XLA from working a term out twice, with two roundings."""
    return accurate_sum(lax.optimization_barrier(jnp.concatenate(terms)))


def dual_bound(messages: Messages, graph: MessageGraph) -> tuple[Scalar, Scalar, ByState]:
    """The MAP dual bound, once the offers have moved from the variables to the factors.

    Also returns the most that the tables' positive entries and the offers add up to in any world, and the
    max-marginals, less each variable's best.
    """
    beliefs = graph.beliefs(messages)
    beliefs -= graph.by_variable(beliefs, maximise=True)[graph.state_variable]
    left, gains, terms = graph.unary, graph.unary.clip(0), []
    table_gains = jnp.zeros(())
    for block, own in zip(graph.blocks, messages, strict=True):
        offers = lax.optimization_barrier(block.offers(beliefs, own))
        terms.append(block.weighed(block.table.totals(offers, maximise=True)))
        tops = block.table.totals(list(map(jnp.zeros_like, offers)), maximise=True)
        table_gains += block.weighed(tops.clip(0)).sum()
        for port, offer in zip(block.ports, offers, strict=True):
            left, gains = port.add(left, -offer), port.add(gains, jnp.abs(offer))
    value = _total([graph.copies * graph.by_variable(left, maximise=True), *terms])
    return value, table_gains + graph.copies @ graph.by_variable(gains, maximise=True), beliefs


def reweighted_bound(
    messages: Messages, graph: MessageGraph, is_root: Bool[Array, " variables"]
) -> tuple[Scalar, Scalar, ByState]:
    """The decomposition bound (thesis equation 2.17), the size of what was added for it, and the beliefs.

    In each edge the source is summed with the edge's weight, and the target is maximised. A variable hands
    all its belief to the edges whose source it is, so only a root, which has none, has a term of its own.
    """
    messages = as_type(messages, graph.unary.dtype)
    beliefs = graph.beliefs(messages)
    totals = graph.by_variable(beliefs)
    terms = [graph.copies * is_root * totals]
    size = (graph.copies > 0) @ graph.by_variable(jnp.abs(beliefs), maximise=True)
    for block, (backward, forward) in zip(graph.blocks, messages, strict=True):
        offer = block.offers(beliefs, [backward, forward])[0]
        terms.append(block.weighed(largest(block.axes.onto(1, [offer], maximise=False) - forward)))
        size += block.weighed(largest(jnp.abs(forward) + jnp.abs(backward) + jnp.abs(offer))).sum()
    return _total(terms), size, jnp.exp(beliefs - totals[graph.state_variable])


def _both_on(first: Array, second: Array, tables: Array) -> Array:
    """The best probability that both ends are 1, given each one's. It solves a quadratic (Welling and Teh 2001)."""
    gain = jnp.expm1((tables[0, 0] + tables[1, 1] - tables[0, 1] - tables[1, 0]).clip(-30, 30))
    linear = 1 + gain * (first + second)
    product = (1 + gain) * first * second
    root = jnp.sqrt(jnp.maximum(linear**2 - 4 * gain * product, 0.0))
    both = jnp.round(2 * product / jnp.maximum(linear + root, 1e-13) / _GRID) * _GRID
    return lax.optimization_barrier(
        both.clip(jnp.maximum(first + second - 1, 0.0), jnp.minimum(first, second))
    )


def attractive_bound(probabilities: ByState, unary: ByState, graph: MessageGraph) -> Scalar:
    """The Bethe free energy of these beliefs and the best edge beliefs that agree with them.

    It is at most ln Z if the model is binary and attractive (Ruozzi 2012). Only `unary` may hold a zero.
    """
    unary = unary.reshape(-1, 2).T
    q = jnp.round(probabilities[1::2] / _GRID) * _GRID
    q = jnp.where(unary[0] == -jnp.inf, 1.0, jnp.where(unary[1] == -jnp.inf, 0.0, q))
    entropy = entr(1 - q) + entr(q)
    unary = jnp.where(unary == -jnp.inf, 0.0, unary)
    terms = [graph.copies * ((1 - q) * unary[0] + q * unary[1] + entropy)]
    for block in graph.blocks:
        source, target = (port.first // 2 for port in block.ports)
        first, second, tables = q[source], q[target], block.table.entries
        both = _both_on(first, second, tables)
        pairs = 1 - first - second + both, second - both, first - both, both
        joint = sum(p * entry + entr(p) for p, entry in zip(pairs, tables.reshape(4, -1), strict=True))
        terms.append(block.weighed(joint - entropy[source] - entropy[target]))
    return _total(terms)
