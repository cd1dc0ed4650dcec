"""The mean-field lower bound: expected score plus entropy, under independent variables."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.ops import segment_max, segment_sum
from jaxtyping import Bool, Float, Int, Scalar

from lifted_jax._objectives.summation import accurate_sum

LEAST_LOG_PROBABILITY = -40.0  # of a state in the support, so that its field can be read
_LOG_ZERO = -1e4  # exp gives exactly 0

ByState = Float[Array, " states"]
Coefficients = Float[Array, " monomials"]


class Polynomial(eqx.Module):
    """The monomials of the expected score. A *literal* is one state's probability in one monomial.

    Padding belongs to a last monomial with coefficient 0, and to a last node with no copies.
    """

    literal_state: Int[Any, " literals"]
    literal_monomial: Int[Any, " literals"]
    state_node: Int[Any, " states"]
    state_copies: Float[Any, " states"]


def log_probabilities(logits: ByState, support: Bool[Array, " states"], polynomial: Polynomial) -> ByState:
    """Each node's log softmax over its states in the support."""
    node = polynomial.state_node
    logits = jnp.where(support, logits, -1e300)
    top = segment_max(lax.stop_gradient(logits), node, logits.size, indices_are_sorted=True)
    logits = jnp.where(support, jnp.maximum(logits - top[node], LEAST_LOG_PROBABILITY), _LOG_ZERO)
    mass = segment_sum(jnp.exp(logits), node, logits.size, indices_are_sorted=True)
    return logits - jnp.log(jnp.maximum(mass, 1.0))[node]


def _log_monomials(log_q: ByState, count: int, polynomial: Polynomial) -> Float[Array, " monomials"]:
    literals = log_q[polynomial.literal_state]
    return segment_sum(literals, polynomial.literal_monomial, count, indices_are_sorted=True)


def expected_score(log_q: ByState, coefficients: Coefficients, polynomial: Polynomial) -> Scalar:
    return accurate_sum(coefficients * jnp.exp(_log_monomials(log_q, coefficients.size, polynomial)))


def magnitude(log_q: ByState, coefficients: Coefficients, polynomial: Polynomial) -> Scalar:
    """The total size of the bound's terms, each times how much the rounding of its logarithm matters."""
    logs = _log_monomials(log_q, coefficients.size, polynomial)
    return jnp.abs(coefficients) @ (jnp.exp(logs) * (1 - logs)) + polynomial.state_copies.sum()


def entropy(log_q: ByState, polynomial: Polynomial) -> Scalar:
    return -accurate_sum(polynomial.state_copies * jnp.exp(log_q) * log_q)


def ascend(
    logits: ByState,
    support: Bool[Array, " states"],
    coefficients: Coefficients,
    polynomial: Polynomial,
    temperature: ByState,
    budget: Scalar,
) -> tuple[ByState, Scalar, Scalar]:
    """Damped fixed-point steps on score + temperature × entropy, each kept only if it gains.

    Returns the log probabilities, that objective and its `magnitude`.
    """
    tempered = replace(polynomial, state_copies=polynomial.state_copies * temperature)

    def step(carry: tuple) -> tuple:
        log_q, value, target, rate, count, _ = carry
        # Neighbours that all move at once can undo each other, so nodes take uneven steps.
        noise = (polynomial.state_node.astype(jnp.uint32) + 1) * jnp.uint32(2654435761)
        noise = ((noise ^ (noise >> 15)) * (2 * count + 1).astype(jnp.uint32) * jnp.uint32(2246822519)) >> 16
        share = jnp.minimum(rate * (noise / 2.0**15) ** 2, 1.0)
        trial = log_probabilities(log_q + share * (target - log_q), support, polynomial)
        score, gradient = jax.value_and_grad(expected_score)(trial, coefficients, polynomial)
        trial_value = score + entropy(trial, tempered)
        field = gradient * jnp.exp(-jnp.maximum(trial, 2 * LEAST_LOG_PROBABILITY))
        field /= jnp.maximum(polynomial.state_copies, 1e-300)
        trial_target = log_probabilities(field / jnp.maximum(temperature, 1e-30), support, polynomial)
        gained = trial_value >= value
        log_q = jnp.where(gained, trial, log_q)
        target = jnp.where(gained, trial_target, target)
        moving = jnp.max(jnp.abs(jnp.exp(target) - jnp.exp(log_q))) > 1e-7
        rate = jnp.where(gained, jnp.minimum(1.5 * rate, 30.0), jnp.minimum(rate, 1.0) / 2)
        return log_q, jnp.where(gained, trial_value, value), target, rate, count + 1, moving & (rate > 1e-7)

    one = jnp.ones((), logits.dtype)
    start = logits, -jnp.inf * one, logits, one, jnp.int32(0), jnp.array(True)
    log_q, value, *_ = lax.while_loop(lambda carry: carry[5] & (carry[4] < budget), step, start)
    return log_q, value, magnitude(log_q, coefficients, polynomial)
