"""The mean-field bound as differentiable functions."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.ops import segment_max, segment_sum

from lifted_jax._arrays import Bools, Floats, runs
from lifted_jax._errors import InputError
from lifted_jax._methods.mean_field.family import VariationalFamily
from lifted_jax._methods.mean_field.restarts import Restarts
from lifted_jax._methods.mean_field.traced_support import TracedNogoods
from lifted_jax._numerics import LOG_ZERO, ROUNDING
from lifted_jax._objectives import mean_field
from lifted_jax._objectives.implicit import curvature_at_minimum
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.relaxation import Relaxation

_MASK = 1e9  # nats. A state in the support keeps a probability of e^-40, at which a larger penalty would show
_LEFT_OUT = -1e6  # the logit of each state outside a support that `solve` chose


class Factorised(Relaxation):
    """The mean-field bound as a function of the logits, on a support.

    That is the one it was built with. If that holds a zero of the tables, or none of the states that a label allows,
    `solve` searches for another, and marks it in the logits.
    """

    side = "lower"
    usable: Bools | None = None  # a stored structure may lack this, and then has only its support's monomials

    def __init__(self, family: VariationalFamily, support: Bools, logits: Floats) -> None:
        self.monomials = monomials = family.monomials
        self.layout = family.layout
        self.forms = family.named.graph.forms
        self.cost = family.cost
        self.support, self.usable = support, np.ones_like(support)
        self.start = np.maximum(logits, mean_field.LEAST_LOG_PROBABILITY)
        self.copies = monomials.copies[monomials.state_node]

    @staticmethod
    def at(restarts: Restarts) -> "Factorised":
        """The relaxation at the best point so far or, with none, near the uniform distribution."""
        family = restarts.family
        if restarts.best:
            return Factorised(family, restarts.best[1], restarts.best[0])
        support = family.ascent.support_near(family.logits, Clock(math.inf))
        if support is None:
            raise InputError(
                "mean field found no world that satisfies the hard constraints; use another method"
            )
        return Factorised(family, support, 1e-2 * np.cos(runs(0, family.monomials.sizes)[0]))

    def _support(self, parameters: Array, potentials: Array) -> Array:
        is_kept = parameters > _LEFT_OUT / 2
        return self._unmasked(jnp.where(is_kept.all(), self.support, is_kept), potentials)

    def _unmasked(self, support: Any, potentials: Array) -> Array:
        """A support without the states that a unary table masks, as a label does. Any support gives a bound."""
        monomials, count = self.monomials, len(self.support)
        unary = monomials.degree[monomials.owner] == 1
        scores = monomials.coefficients(jnp.maximum(potentials, LOG_ZERO))[monomials.owner[unary]]  # pyright: ignore
        scores = jnp.where(support, segment_sum(scores, monomials.states[unary], count), -jnp.inf)
        best = segment_max(lax.stop_gradient(scores), monomials.state_node, count)[monomials.state_node]
        return support & (scores >= best - _MASK)

    def _at(self, parameters: Array, potentials: Array) -> tuple[Array, mean_field.Polynomial]:
        """The log probabilities, and the expected score."""
        monomials = self.monomials
        polynomial = mean_field.Polynomial(
            state_node=jnp.asarray(monomials.state_node),
            state_copies=jnp.asarray(self.copies),
            coefficients=monomials.coefficients(jnp.maximum(potentials, LOG_ZERO)),  # pyright: ignore
            literal_state=monomials.states,
            literal_monomial=monomials.owner,
        )
        return mean_field.log_probabilities(
            parameters, self._support(parameters, potentials), polynomial
        ), polynomial

    def objective(self, parameters: Array, potentials: Array, probes: Array) -> Array:
        log_q, score = self._at(parameters, potentials)
        return (
            score.expected(log_q) + mean_field.entropy(log_q, score) + (probes * self.copies) @ jnp.exp(log_q)
        )

    def allowance(self, parameters: Array, potentials: Array, value: Array) -> Array:
        """The most that rounding can have moved the bound, which is -inf if a zero lies inside the support."""
        monomials = self.monomials
        support = self._support(parameters, potentials)
        outside = segment_sum(1 - support[monomials.states], monomials.owner, len(monomials.form))
        zero = ((potentials[monomials.form] == -jnp.inf) & (outside == 0)).any()
        zero |= (segment_sum(support * 1, monomials.state_node, len(monomials.sizes)) == 0).any()
        log_q, score = self._at(parameters, potentials)
        return jnp.where(zero, jnp.inf, self.monomials.roundings * ROUNDING * score.magnitude(log_q))

    def solve(self, parameters: Array, potentials: Array, steps: int) -> Array:
        own = self._unmasked(self.support, potentials)
        usable = own if self.usable is None else self._unmasked(self.usable, potentials)
        is_nogood = (potentials[self.monomials.form] < -_MASK) & (self.monomials.degree > 1)
        nogoods = TracedNogoods(self.monomials, is_nogood)
        is_kept = nogoods.spares(own & usable)

        def ascended(logits: Array, support: Array, potentials: Array) -> Array:
            arguments = support, self._at(logits, potentials)[1], jnp.ones_like(logits)
            return mean_field.ascend(logits, *arguments, jnp.int32(steps + 1))[0]

        def searched() -> tuple[Array, Array, Array]:
            # With each zero as a penalty, mean field shows which of the states in conflict are worth keeping.
            softened = jnp.where(potentials < -_MASK, -tuning.SUPPORT_PENALTY, potentials)
            log_q = ascended(1e-2 * jnp.cos(jnp.arange(len(own), dtype=parameters.dtype)), usable, softened)
            chosen = nogoods.assignment(usable, log_q)
            is_found = nogoods.spares(chosen)
            support = nogoods.grown(chosen, usable & is_found, log_q)
            return jnp.where(is_found, log_q, parameters), jnp.where(is_found, support, own), is_found

        logits, support, is_new = lax.cond(is_kept, lambda: (parameters, own, jnp.zeros((), bool)), searched)
        return jnp.where(is_new & ~support, _LEFT_OUT, ascended(logits, support, potentials))

    def curvature(self, parameters: Array, inputs: tuple, tangents: tuple) -> tuple:
        scale = (np.maximum(self.copies, 1) * (jnp.exp(self._at(parameters, inputs[0])[0]) + 1e-12)) ** -0.5

        def loss(step: Array, potentials: Array, probes: Array) -> Array:
            return -self.objective(parameters + step, potentials, probes)

        products = curvature_at_minimum(loss, lambda step: step * scale, len(scale), inputs, tangents)
        return tuple(-product for product in products)
