"""A bound on the negative log-likelihood, which is convex in the weights and shifts together."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from lifted_jax._objectives import Data, decomposition
from lifted_jax._objectives.decomposition import Decomposition, Smoothing
from lifted_jax._objectives.phase import minimise


class Term(NamedTuple):
    """One model's bound. Its potentials are `fixed` plus a sparse matrix times the weights."""

    structure: Decomposition
    smoothing: Smoothing
    entry_form: Data
    fixed: Data
    form: Data
    position: Data
    coefficient: Data
    repeats: Data


class Loss(NamedTuple):
    terms: Term | None  # stacked
    counts: Data  # of true groundings in the data
    precision: Data  # of the prior


Exact = Callable[[Array], Array]  # from the weights to the total ln Z of the models that need no bound


def loss(weights: Array, parameters: Array, data: Loss, exact: Exact) -> tuple[Array, tuple[Array, Array]]:
    """The loss, and its gradients in the weights and in each term's parameters."""

    def bound(weights: Array, parameters: Array, term: Term) -> Array:
        potentials = term.fixed.at[term.form].add(term.coefficient * weights[term.position])
        return term.repeats * decomposition.bound(parameters, potentials[term.entry_form], *term[:2])[0]

    def add(total: tuple, inputs: tuple) -> tuple:
        value, (slope, own) = jax.value_and_grad(bound, (0, 1))(weights, *inputs)
        return (total[0] + value, total[1] + slope), own

    start = jax.value_and_grad(lambda w: exact(w) + w @ (data.precision * w / 2 - data.counts))(weights)
    (value, slope), own = (
        lax.scan(add, start, (parameters, data.terms)) if data.terms else (start, parameters)
    )
    return value, (slope, own)


def descend(
    weights: Array, parameters: Array, data: Loss, basis: Array, budget: Array, exact: Exact
) -> tuple:
    """L-BFGS on both at once. The weights move along `basis`, a matrix or else a diagonal.

    Returns the best of both, their loss, and the last gradient in the weights.
    """

    def move(point: Array, parameters: Array, term: Term) -> Array:
        return decomposition.preconditioner(parameters, *term[:2])(point) * lax.rsqrt(term.repeats)

    def step(point: Array) -> tuple[Array, Array]:
        own, rest = point[: weights.size], point[weights.size :].reshape(parameters.shape)
        return basis @ own if basis.ndim == 2 else basis * own, jax.vmap(move)(
            rest, parameters, data.terms
        ) if data.terms else rest

    def objective(point: Array) -> tuple[Array, Array, Any]:
        first, second = step(point)
        value, gradients = loss(weights + first, parameters + second, data, exact)
        return value, jax.linear_transpose(step, point)(gradients)[0], gradients[0]

    outcome = minimise(objective, jnp.zeros(weights.size + parameters.size), weights, budget, None)
    first, second = step(outcome.best)
    return weights + first, parameters + second, outcome.value, outcome.extras


def update(
    weights: Array, state: Any, parameters: Array, data: Loss, slope: tuple, optimizer: Any, exact: Exact
) -> tuple:
    """One Optax step on the loss per ground atom. `slope` has the loss, its gradient and that count."""
    value, gradient, size = slope
    value_fn: Callable[[Array], Array] = jax.custom_jvp(
        lambda weights: loss(weights, parameters, data, exact)[0] / size
    )

    @value_fn.defjvp  # pyright: ignore
    def _(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
        value, (gradient, _) = loss(primals[0], parameters, data, exact)
        return value / size, gradient @ tangents[0] / size

    gradient = gradient / size
    change, state = optimizer.update(
        gradient, state, weights, value=value / size, grad=gradient, value_fn=value_fn
    )
    return weights + change, state
