"""Message passing on the dense tables of a pairwise model. Arrays have the states first, and the edges last.

Any messages give a bound, so they can be iterated in float32 and the bound evaluated in float64.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from lifted_jax._objectives.dense import added, largest, log_sum

Fields = Float[Array, "states variables"]
Messages = Float[Array, "states edges"]


class Edges(eqx.Module):
    """Directed edges, along which a `source` sends a message to a `target`.

    `tables` has the states of the source and then of the target. Potts tables have one number each, which
    equal states score. An edge axis of length 1 is broadcast.
    """

    source: Int[Array, " edges"]
    target: Int[Array, " edges"]
    tables: Float[Array, "states states #edges"] | Float[Array, " #edges"]

    def reversed(self) -> "Edges":
        return Edges(
            self.target, self.source, self.tables if self.tables.ndim == 1 else self.tables.swapaxes(0, 1)
        )


def _best(array: Array) -> Array:
    """For comparing with each state. XLA would work a long written-out maximum out again for every one."""
    return array.max(0) if len(array) > 4 else largest(array)


def _at(fields: Array, index: Array) -> Array:
    return fields.at[:, index].get(mode="promise_in_bounds")


def _collect(fields: Fields, index: Array, messages: Messages) -> Fields:
    return fields.at[:, index].add(messages, mode="promise_in_bounds")


def _through(tables: Array, outgoing: Messages, weight: Array | None) -> Messages:
    """The power sum, over the source's states, of the table plus what the source offers. No weight means a maximum."""
    if tables.ndim > 1:
        if weight is None:
            return largest(tables, outgoing[:, None], of=jnp.add)
        return weight * log_sum(tables, outgoing[:, None], of=lambda table, offer: (table + offer) / weight)
    if weight is None:
        return jnp.maximum(outgoing + tables, _best(outgoing))
    # Equal states gain e^t - 1 times their own term over the plain sum, and t is never negative.
    log_gain = tables / weight + jnp.log(-jnp.expm1(-tables / weight))
    return weight * jnp.logaddexp(outgoing / weight + log_gain, log_sum(outgoing / weight))


def _narrowed(tree: tuple, like: Array) -> tuple:
    return jax.tree.map(
        lambda array: array.astype(like.dtype) if eqx.is_inexact_array(array) else array, tree
    )


def _beliefs(unary: Fields, edges: Edges, forward: Messages, backward: Messages) -> Fields:
    return _collect(_collect(unary, edges.target, forward), edges.source, backward)


def reweighted(
    messages: tuple[Messages, Messages],
    unary: Fields,
    edges: Edges,
    weight: Float[Array, " #edges"],
    rate: Float[Array, " variables"],
    sweeps: Int[Array, ""],
) -> tuple[tuple[Messages, Messages], Float[Array, ""]]:
    """Tree-reweighted belief propagation, which is plain at weight 1; and the most that its last sweep moved.

    The messages that a variable sends move by its `rate` of the way to their new values.
    """
    unary, edges, weight, rate = _narrowed((unary, edges, weight, rate), messages[0])

    def sent(along: Edges, beliefs: Fields, old: Messages, opposite: Messages) -> Messages:
        new = _through(along.tables, weight * _at(beliefs, along.source) - opposite, weight)
        return old + rate[along.source] * (new - largest(new) - old)

    def sweep(_: int, carry: tuple) -> tuple:
        (forward, backward), _ = carry
        beliefs = _beliefs(unary, edges, forward, backward)
        new = sent(edges, beliefs, forward, backward), sent(edges.reversed(), beliefs, backward, forward)
        return new, (forward, backward)

    new, old = lax.fori_loop(0, sweeps, sweep, (messages, messages))
    return new, jnp.maximum(jnp.abs(new[0] - old[0]).max(), jnp.abs(new[1] - old[1]).max())


def reweighted_terms(
    messages: tuple[Messages, Messages], unary: Fields, edges: Edges, weight: Float[Array, " #edges"]
) -> tuple[Fields, Float[Array, " edges"], Float[Array, " edges"], Float[Array, " edges"]]:
    """In float64: the unnormalised log beliefs, and three numbers for each edge.

    The first is its term in the decomposition bound (thesis equation 2.17) in which the source is summed
    with this weight and the target is maximised. The second, at weight 1, is its term in the Bethe
    estimate. The third is the size of what was added for those.
    """
    forward, backward = _narrowed(messages, unary)
    beliefs = _beliefs(unary, edges, forward, backward)
    offered = weight * _at(beliefs, edges.source) - backward
    change = _through(edges.tables, offered, weight) - forward
    size = largest(jnp.abs(forward) + jnp.abs(backward) + jnp.abs(offered))
    return beliefs, largest(change), log_sum(change + _at(beliefs, edges.target)), size


class Stars(eqx.Module):
    """The edges into one independent set of variables. Each has a shift, which its target has moved onto it.

    Attributes:
        edges: A target is numbered within the set, and a source is the place of the reverse edge's shift.
        share: For each variable, 1 over its degree.
    """

    edges: Edges
    unary: Fields
    share: Float[Array, " variables"]


def _max_marginals(stars: Stars, shifts: Messages) -> tuple[Messages, Fields]:
    incoming = _through(stars.edges.tables, _at(shifts, stars.edges.source), None)
    return incoming, _collect(stars.unary, stars.edges.target, incoming)


def star_sweeps(shifts: Messages, sets: tuple[Stars, ...], sweeps: Int[Array, ""]) -> Messages:
    """Block coordinate descent on the MAP dual: each variable shares its max-marginal among its edges."""
    sets = _narrowed(sets, shifts)

    def sweep(_: int, shifts: Messages) -> Messages:
        first = 0
        for stars in sets:
            incoming, total = _max_marginals(stars, shifts)
            shared = _at((total - _best(total)) * stars.share, stars.edges.target)
            shifts = lax.dynamic_update_slice_in_dim(shifts, shared - incoming + _best(incoming), first, 1)
            first += len(stars.edges.source)
        return shifts

    return lax.fori_loop(0, sweeps, sweep, shifts)


def star_terms(
    shifts: Messages, sets: tuple[Stars, ...]
) -> tuple[Fields, Float[Array, " variables"], Array, Array]:
    """In float64, set by set: max-marginals, the variables' and edges' terms in the MAP dual, and the shifts' size.

    Every edge is there in both directions, so its term comes twice.
    """
    (shifts,) = _narrowed((shifts,), sets[0].unary)
    parts = []
    first = 0
    for stars in sets:
        own = shifts[:, first : first + len(stars.edges.source)]
        incoming, total = _max_marginals(stars, shifts)
        parts.append(
            (total, largest(_collect(stars.unary, stars.edges.target, -own)), largest(incoming + own))
        )
        first += len(stars.edges.source)
    marginals, by_variable, by_edge = (jnp.concatenate(part, -1) for part in zip(*parts, strict=True))
    return marginals, by_variable, by_edge, largest(jnp.abs(shifts)).sum()


def _expected(tables: Array, q: Messages) -> Messages:
    """By the target's state, the table's mean under the source's distribution."""
    return tables * q if tables.ndim == 1 else added(tables, q[:, None], of=jnp.multiply)


def mean_field_sweeps(
    logits: Fields, unary: Fields, edges: Edges, colour: Int[Array, " variables"], sweeps: Int[Array, ""]
) -> tuple[Fields, Float[Array, " edges"]]:
    """Coordinate ascent, a colour at a time: the log probabilities, and each edge's expected score under them."""

    def update(step: int, log_q: Fields) -> Fields:
        q = jnp.exp(log_q)
        incoming = (_expected(along.tables, _at(q, along.source)) for along in (edges, edges.reversed()))
        field = _beliefs(unary, edges, *incoming)
        return jnp.where(colour == step % colours, field - log_sum(field), log_q)

    colours = colour.max() + 1
    log_q = lax.fori_loop(0, sweeps * colours, update, logits - log_sum(logits))
    # Fields can be so large that one pass leaves the probabilities adding up to more than 1.
    log_q -= log_sum(log_q)
    q = jnp.exp(log_q)
    return log_q, added(_expected(edges.tables, _at(q, edges.source)) * _at(q, edges.target))
