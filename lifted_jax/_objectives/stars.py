"""Star updates on a pairwise model (thesis Algorithm 6): the message kernel at weight 0, one independent set at a time.

Only offers are stored, so that a sweep over all the sets costs as much as one parallel update.
"""

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int, Scalar

from lifted_jax._objectives import Data
from lifted_jax._objectives.dense import largest
from lifted_jax._objectives.factor_tables import Axes, best
from lifted_jax._objectives.propagation import as_type
from lifted_jax._objectives.summation import accurate_sum

Offers = Float[Array, "states edges"]  # of each directed edge's target to it; set by set, and block by block
Fields = Float[Array, "states variables"]


class Spokes(eqx.Module):
    """Edges into one set, whose tables have one layout. A table's second axis is the target's.

    Attributes:
        first: The place of their own offers.
        opposite: The place of the offer that each edge's source has made.
        target: Numbered within the set.
    """

    first: int = eqx.field(static=True)
    table: Axes
    opposite: Int[Data, " edges"]
    target: Int[Data, " edges"]

    def messages(self, offers: Offers) -> Offers:
        return self.table.onto(1, [_at(offers, self.opposite)], maximise=True)

    def own(self, offers: Offers) -> Offers:
        return offers[:, self.first : self.first + len(self.target)]


class Stars(eqx.Module):
    """An independent set of variables, each with 1 over its degree as its `share`, and the edges into them."""

    unary: Float[Data, "states variables"]
    share: Float[Data, " variables"]
    spokes: tuple[Spokes, ...]

    def collect(self, by_edge: list[Offers]) -> Fields:
        """Each variable's unary table, plus those of its edges."""
        total = self.unary
        for spokes, own in zip(self.spokes, by_edge, strict=True):
            total = total.at[:, spokes.target].add(own, mode="promise_in_bounds")
        return total


def _at(array: Array, index: Array) -> Array:
    return array.at[:, index].get(mode="promise_in_bounds")


def descend(offers: Offers, sets: tuple[Stars, ...], sweeps: Int[Array, ""]) -> tuple[Offers, Scalar]:
    """Block coordinate descent on the MAP dual, and its residual: the most that the last sweep moved an offer."""
    sets = as_type(sets, offers.dtype)

    def sweep(_: int, carry: tuple[Offers, Offers]) -> tuple[Offers, Offers]:
        offers = carry[0]
        for stars in sets:
            messages = [spokes.messages(offers) for spokes in stars.spokes]
            beliefs = stars.collect(messages)
            shares = (beliefs - best(beliefs)) * stars.share
            for spokes, message in zip(stars.spokes, messages, strict=True):
                new = _at(shares, spokes.target) - message + best(message)
                offers = lax.dynamic_update_slice_in_dim(offers, new, spokes.first, 1)
        return offers, carry[0]

    new, old = lax.fori_loop(0, sweeps, sweep, (offers, offers))
    return new, jnp.abs(new - old).max()


def star_bound(offers: Offers, sets: tuple[Stars, ...]) -> tuple[Scalar, Scalar, Fields]:
    """The MAP dual bound, the offers' total size, and how far each max-marginal is below the best, all in float64."""
    offers = offers.astype(sets[0].unary.dtype)
    terms, regrets = [], []
    for stars in sets:
        messages = [spokes.messages(offers) for spokes in stars.spokes]
        own = [spokes.own(offers) for spokes in stars.spokes]
        terms.append(largest(stars.collect([-offer for offer in own])))
        # Every edge is there in both directions.
        terms += [largest(message + offer) / 2 for message, offer in zip(messages, own, strict=True)]
        beliefs = stars.collect(messages)
        regrets.append(best(beliefs) - beliefs)
    value = accurate_sum(lax.optimization_barrier(jnp.concatenate(terms)))
    return value, largest(jnp.abs(offers)).sum(), jnp.concatenate(regrets, 1)
