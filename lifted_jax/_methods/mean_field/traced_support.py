"""A support that holds no nogood, found inside a trace, for zeros that were not known when a structure was built."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.ops import segment_max, segment_min, segment_sum

from lifted_jax._methods.mean_field.monomials import Monomials
from lifted_jax._objectives.noise import hashed_uniform
from lifted_jax._solve import tuning


class TracedNogoods:
    """Some monomials of two or more literals, which a support must not hold whole."""

    def __init__(self, monomials: Monomials, is_nogood: Array) -> None:
        self._states, self._owner, self._node = (
            jnp.asarray(own) for own in (monomials.states, monomials.owner, monomials.state_node)
        )
        self._is_nogood, self._nodes, self._count = is_nogood, len(monomials.sizes), len(self._node)

    def _within(self, support: Array) -> Array:
        outside = segment_sum(~support[self._states] * 1, self._owner, len(self._is_nogood))
        return self._is_nogood & (outside == 0)

    def _lacking(self, support: Array, rank: Array) -> tuple[Array, Array]:
        """The lowest and the highest rank among each monomial's states outside the support."""
        is_inside, ranks, count = support[self._states], rank[self._states], len(self._is_nogood)
        lowest = segment_min(jnp.where(is_inside, self._count, ranks), self._owner, count)
        return lowest, segment_max(jnp.where(is_inside, -1, ranks), self._owner, count)

    def _best(self, scores: Array) -> Array:
        """Each node's first state with the top score."""
        is_top = scores == segment_max(scores, self._node, self._nodes)[self._node]
        states = np.arange(self._count)
        return (
            states == segment_min(jnp.where(is_top, states, self._count), self._node, self._nodes)[self._node]
        )

    def spares(self, support: Array) -> Array:
        """Whether a support gives each node a state, and holds no nogood."""
        return (segment_sum(support * 1, self._node, self._nodes) > 0).all() & ~self._within(support).any()

    def assignment(self, usable: Array, log_q: Array) -> Array:
        """One state of each node, near the likeliest, by the breakout method (Morris 1993). It may fail.

        In a round, the broken nogoods gain weight, and some of their nodes move to the state that breaks the least.
        """

        def move(carry: tuple) -> tuple:
            chosen, broken, weights, rounds = carry
            weights += broken
            lowest, highest = self._lacking(chosen, jnp.arange(self._count))
            near = jnp.where(self._is_nogood & (lowest == highest), weights, 0)
            blame = segment_sum((weights * broken)[self._owner], self._states, self._count)
            costs = blame + segment_sum(near, lowest, self._count)
            noise, luck = hashed_uniform(rounds, (2, self._count), log_q.dtype)
            best = self._best(jnp.where(usable, jnp.exp(log_q) / 2 + noise / 2 - costs, -jnp.inf))
            moves = segment_sum(blame * (luck < tuning.BREAKOUT_SHARE), self._node, self._nodes) > 0
            chosen = jnp.where(moves[self._node], best, chosen)
            return chosen, self._within(chosen), weights, rounds + 1

        chosen = self._best(jnp.where(usable, log_q, -jnp.inf))
        broken = self._within(chosen)
        start = chosen, broken, jnp.ones_like(broken, log_q.dtype), jnp.int32(0)
        return lax.while_loop(lambda own: own[1].any() & (own[3] < tuning.BREAKOUT_ROUNDS), move, start)[0]

    def grown(self, support: Array, usable: Array, log_q: Array) -> Array:
        """The support with all the states that it can take, the likeliest first.

        In a round, a state that alone would complete a nogood is dropped, and each nogood's least likely waits.
        """
        order = jnp.argsort(log_q)
        rank = jnp.argsort(order)

        def marked(ranks: Array, where: Array) -> Array:
            return segment_sum(where * 1, ranks, self._count)[rank] > 0

        def grow(carry: tuple) -> tuple:
            support, candidates = carry
            lowest, highest = self._lacking(support, rank)
            candidates &= ~marked(lowest, self._is_nogood & (lowest == highest))
            waiting = marked(lowest, self._within(support | candidates))
            return support | (candidates & ~waiting), candidates & waiting

        return lax.while_loop(lambda own: own[1].any(), grow, (support, usable & ~support))[0]
