"""The mean-field lower bound: expected score plus entropy, under independent variables."""

import abc
from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.ops import segment_max, segment_sum
from jaxtyping import Bool, Float, Int, Scalar

from lifted_jax._objectives import Data
from lifted_jax._objectives.propagation import MessageBlock
from lifted_jax._objectives.summation import accurate_sum

LEAST_LOG_PROBABILITY = -40.0  # of a state in the support, so that its field can be read
_LOG_ZERO = -1e4  # exp gives exactly 0
_STILL = 1e-7  # a residual or a rate, below which steps gain nothing in float64

ByState = Float[Array, " states"]


class Score(eqx.Module):
    """A model's expected score, as a function of the log probability of each state of each node."""

    state_node: Int[Data, " states"]
    state_copies: Float[Data, " states"]

    @abc.abstractmethod
    def expected(self, log_q: ByState) -> Scalar: ...


class Polynomial(Score):
    """The score as a sum of monomials. A *literal* is one state's probability in one monomial.

    Padding belongs to a last monomial with coefficient 0, and to a last node with no copies.
    """

    coefficients: Float[Data, " monomials"]
    literal_state: Int[Data, " literals"]
    literal_monomial: Int[Data, " literals"]

    def _log_monomials(self, log_q: ByState) -> Float[Array, " monomials"]:
        literals = log_q[self.literal_state]
        return segment_sum(literals, self.literal_monomial, self.coefficients.size, indices_are_sorted=True)

    def expected(self, log_q: ByState) -> Scalar:
        return accurate_sum(self.coefficients * jnp.exp(self._log_monomials(log_q)))

    def magnitude(self, log_q: ByState) -> Scalar:
        """The total size of the bound's terms, each times how much the rounding of its logarithm matters."""
        logs = self._log_monomials(log_q)
        return jnp.abs(self.coefficients) @ (jnp.exp(logs) * (1 - logs)) + self.state_copies.sum()


class BlockScore(Score):
    """The score as the message kernel's blocks, which store a shared table once and a Potts table as one number."""

    unary: Float[Data, " states"]
    blocks: tuple[MessageBlock, ...]

    def expected(self, log_q: ByState) -> Scalar:
        q = jnp.exp(log_q)
        terms = (own.weighed(own.axes.expected([port.read(q) for port in own.ports])) for own in self.blocks)
        return accurate_sum(jnp.concatenate([self.state_copies * self.unary * q, *terms]))


def log_probabilities(logits: ByState, support: Bool[Array, " states"], score: Score) -> ByState:
    """Each node's log softmax over its states in the support."""
    node = score.state_node
    logits = jnp.where(support, logits, -1e300)
    top = segment_max(lax.stop_gradient(logits), node, logits.size, indices_are_sorted=True)
    logits = jnp.where(support, jnp.maximum(logits - top[node], LEAST_LOG_PROBABILITY), _LOG_ZERO)
    mass = segment_sum(jnp.exp(logits), node, logits.size, indices_are_sorted=True)
    return logits - jnp.log(jnp.maximum(mass, 1.0))[node]


def entropy(log_q: ByState, score: Score) -> Scalar:
    return -accurate_sum(score.state_copies * jnp.exp(log_q) * log_q)


def ascend(
    logits: ByState,
    support: Bool[Array, " states"],
    score: Score,
    temperature: ByState,
    budget: Scalar,
) -> tuple[ByState, Scalar, Scalar]:
    """Damped fixed-point steps on score + temperature × entropy, each kept only if it gains.

    Returns the log probabilities, that objective, and the residual: the most that a whole step would move a
    probability.
    """
    tempered = replace(score, state_copies=score.state_copies * temperature)

    def step(carry: tuple) -> tuple:
        log_q, value, target, rate, count, _ = carry
        # Neighbours that all move at once can undo each other, so nodes take uneven steps.
        noise = (score.state_node.astype(jnp.uint32) + 1) * jnp.uint32(2654435761)
        noise = ((noise ^ (noise >> 15)) * (2 * count + 1).astype(jnp.uint32) * jnp.uint32(2246822519)) >> 16
        share = jnp.minimum(rate * (noise / 2.0**15) ** 2, 1.0)
        trial = log_probabilities(log_q + share * (target - log_q), support, score)
        expected, gradient = jax.value_and_grad(score.expected)(trial)
        trial_value = expected + entropy(trial, tempered)
        field = gradient * jnp.exp(-jnp.maximum(trial, 2 * LEAST_LOG_PROBABILITY))
        field /= jnp.maximum(score.state_copies, 1e-300)
        trial_target = log_probabilities(field / jnp.maximum(temperature, 1e-30), support, score)
        gained = trial_value >= value
        log_q = jnp.where(gained, trial, log_q)
        target = jnp.where(gained, trial_target, target)
        residual = jnp.max(jnp.abs(jnp.exp(target) - jnp.exp(log_q)))
        rate = jnp.where(gained, jnp.minimum(1.5 * rate, 30.0), jnp.minimum(rate, 1.0) / 2)
        return log_q, jnp.where(gained, trial_value, value), target, rate, count + 1, residual

    def is_moving(carry: tuple) -> Array:
        *_, rate, count, residual = carry
        return (residual > _STILL) & (rate > _STILL) & (count < budget)

    one = jnp.ones((), logits.dtype)
    log_q, value, *_, residual = lax.while_loop(
        is_moving, step, (logits, -jnp.inf * one, logits, one, jnp.int32(0), one)
    )
    return log_q, value, residual


def ascend_polynomial(
    logits: ByState,
    support: Bool[Array, " states"],
    polynomial: Polynomial,
    temperature: ByState,
    budget: Scalar,
) -> tuple[ByState, Scalar, Scalar]:
    """The log probabilities and the objective that `ascend` reaches, and the `magnitude` of its terms."""
    log_q, value, _ = ascend(logits, support, polynomial, temperature, budget)
    return log_q, value, polynomial.magnitude(log_q)
