"""Reductions over the first axis of a dense array, which holds the states. The long axis comes last."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from lifted_jax._numerics import LOG_ZERO
from lifted_jax._objectives.power_sums import UNDERFLOW, Bernoulli, log_odds

Entries = Float[Array, "states *others regions"]
Sums = Float[Array, "*others regions"]

_FEW_STATES = 16  # up to which a reduction is written out, since XLA's CPU code is slow along a short axis


def _reduce(combine: Callable, reduce: Callable, term: Callable[..., Array], *arrays: Entries) -> Sums:
    """Reduces a term in the arrays over their states. Written out, the term is never stored whole."""
    if len(arrays[0]) > _FEW_STATES:
        return reduce(term(*arrays), 0)
    return functools.reduce(combine, map(term, *map(jnp.unstack, arrays)))


def _itself(array: Array) -> Array:
    return array


def largest(*arrays: Entries, of: Callable[..., Array] = _itself) -> Sums:
    return _reduce(jnp.maximum, jnp.max, of, *arrays)


def added(*arrays: Entries, of: Callable[..., Array] = _itself) -> Sums:
    return _reduce(jnp.add, jnp.sum, of, *arrays)


def _exp_below_top(difference: Array) -> Array:
    """The exp of a term less the maximum, capped at 1.

    XLA may round a huge term one way for the maximum and another way here, which must not overflow.
    """
    return jnp.exp(jnp.where(difference > 0, 0.0, difference))


def _at_least_one(total: Array) -> Array:
    """Keeps a sum of such exponentials from underflowing, which the same rounding could cause."""
    return jnp.where(total < 1, 1.0, total)


def log_sum(*arrays: Entries, of: Callable[..., Array] = _itself) -> Sums:
    top = largest(*arrays, of=of)
    return top + jnp.log(_at_least_one(added(*arrays, of=lambda *rows: _exp_below_top(of(*rows) - top))))


def _by_region(array: Sums) -> Float[Array, " regions"]:
    """The sum over the other axes."""
    while array.ndim > 1:
        array = added(array)
    return array


def _by_state(array: Entries) -> Float[Array, "states regions"]:
    while array.ndim > 2:
        array = added(array.swapaxes(0, 1))
    return array


def _shifted(entries: Array, shift: Array | float) -> Array:
    return jnp.maximum(entries, LOG_ZERO) - shift


def _forward(entries: Entries, shift: Array, weight: Array) -> tuple[tuple[Sums, Entries], tuple]:
    """The results, and what the gradient needs so that it takes no exponential of its own."""
    if len(entries) == 2:
        first, second = _shifted(entries[0], 0.0), _shifted(entries[1], shift[0])
        pair = Bernoulli.of(log_odds(first, second, weight))
        return (pair.power_sum(first, second, weight), pair.log_probabilities()), pair
    shift = shift.reshape(len(shift), *[1] * (entries.ndim - 2), -1)
    top = lax.stop_gradient(largest(entries, shift, of=_shifted))

    def scaled(entries: Array, shift: Array) -> Array:
        return jnp.maximum((_shifted(entries, shift) - top) / weight, UNDERFLOW)

    terms = _exp_below_top(scaled(entries, shift))
    total = _at_least_one(added(terms))
    log_total = jnp.log(total)
    weighted = added(terms, entries, shift, of=lambda term, *rest: term * scaled(*rest))
    found = top + weight * log_total, scaled(entries, shift) - log_total
    return found, (terms, total, log_total - weighted / total)


def _backward(saved: tuple, cotangents: tuple) -> tuple[Entries, Array, Array]:
    """The beliefs, their negated marginal, and the entropy."""
    mass = cotangents[0]
    if isinstance(saved, Bernoulli):
        first, second, entropy = saved.scaled(mass)
        return jnp.stack([first, second]), -_by_region(second)[None], _by_region(entropy)
    terms, total, entropy = saved
    belief = terms * (mass / total)
    return belief, -_by_state(belief), _by_region(mass * entropy)


@jax.custom_vjp
def power_sum(
    entries: Entries, shift: Float[Array, "shifted regions"], weight: Float[Array, " regions"]
) -> tuple[Sums, Entries]:
    """The power sum of the entries less a shift; and their log probabilities, which have no gradient.

    Only the second of two states has a shift.
    """
    return _forward(entries, shift, weight)[0]


power_sum.defvjp(_forward, _backward)
