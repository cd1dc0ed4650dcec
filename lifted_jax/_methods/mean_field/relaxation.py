"""The mean-field bound as differentiable functions."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.ops import segment_max, segment_sum

from lifted_jax._arrays import Bools, Floats, runs
from lifted_jax._errors import InputError
from lifted_jax._methods.mean_field.family import VariationalFamily
from lifted_jax._methods.mean_field.restarts import Restarts
from lifted_jax._numerics import LOG_ZERO, ROUNDING
from lifted_jax._objectives import mean_field
from lifted_jax._objectives.implicit import curvature_at_minimum
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.relaxation import Relaxation

_MASK = 1e9  # nats. A state in the support keeps a probability of e^-40, at which a larger penalty would show


class Factorised(Relaxation):
    """The mean-field bound as a function of the logits, on a fixed support."""

    side = "lower"

    def __init__(self, family: VariationalFamily, support: Bools, logits: Floats) -> None:
        self.monomials = monomials = family.monomials.select(family.monomials.within(support))
        self.layout = family.layout
        self.forms = family.named.graph.forms
        self.cost = family.cost
        self.support = support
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

    def _support(self, potentials: Array) -> Array:
        """The support without the states that a unary table masks, as a label does. Any support gives a bound."""
        monomials, count = self.monomials, len(self.support)
        unary = monomials.degree[monomials.owner] == 1
        scores = monomials.coefficients(jnp.maximum(potentials, LOG_ZERO))[monomials.owner[unary]]  # pyright: ignore
        scores = jnp.where(self.support, segment_sum(scores, monomials.states[unary], count), -jnp.inf)
        best = segment_max(lax.stop_gradient(scores), monomials.state_node, count)[monomials.state_node]
        return scores >= best - _MASK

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
        return mean_field.log_probabilities(parameters, self._support(potentials), polynomial), polynomial

    def objective(self, parameters: Array, potentials: Array, probes: Array) -> Array:
        log_q, score = self._at(parameters, potentials)
        return (
            score.expected(log_q) + mean_field.entropy(log_q, score) + (probes * self.copies) @ jnp.exp(log_q)
        )

    def allowance(self, parameters: Array, potentials: Array, value: Array) -> Array:
        """The most that rounding can have moved the bound.

        The support was chosen before these tables. If a zero lies inside it, the bound is -inf.
        """
        monomials = self.monomials
        outside = segment_sum(
            1 - self._support(potentials)[monomials.states], monomials.owner, len(monomials.form)
        )
        zero = ((potentials[monomials.form] == -jnp.inf) & (outside == 0)).any()
        log_q, score = self._at(parameters, potentials)
        return jnp.where(zero, jnp.inf, self.monomials.roundings * ROUNDING * score.magnitude(log_q))

    def solve(self, parameters: Array, potentials: Array, steps: int) -> Array:
        arguments = self._support(potentials), self._at(parameters, potentials)[1], jnp.ones_like(parameters)
        return mean_field.ascend(parameters, *arguments, jnp.int32(steps + 1))[0]

    def curvature(self, parameters: Array, inputs: tuple, tangents: tuple) -> tuple:
        scale = (np.maximum(self.copies, 1) * (jnp.exp(self._at(parameters, inputs[0])[0]) + 1e-12)) ** -0.5

        def loss(step: Array, potentials: Array, probes: Array) -> Array:
            return -self.objective(parameters + step, potentials, probes)

        products = curvature_at_minimum(loss, lambda step: step * scale, len(scale), inputs, tangents)
        return tuple(-product for product in products)
