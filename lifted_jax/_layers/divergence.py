"""The Kullback-Leibler divergence between two examples of one layer.

A world's score is linear in the weights and the inputs θ, so the divergence is the Bregman divergence of ln Z:

    KL(p ‖ q) = ln Z(θq) - ln Z(θp) - ∇ ln Z(θp) · (θq - θp)
"""

import operator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lifted_jax._errors import InputError
from lifted_jax._layers.constraints import is_barred, support
from lifted_jax._layers.engine import LayerEngine, in_every_example, lenient
from lifted_jax._layers.ground import Ground
from lifted_jax._layers.parts import Example
from lifted_jax._models.values import is_traced

_NOISE = 1e-9  # a structure's signed terms and transforms leave up to this much of a probability of 0


def _numbers(example: Example) -> Any:
    return example.weights, example.inputs


def _with(example: Example, numbers: Any) -> Example:
    return example._replace(weights=numbers[0], inputs=numbers[1])


def _total(arrays: Any) -> Any:
    return sum(own.sum() for own in jax.tree.leaves(arrays))


def _with_slope(engine: LayerEngine, example: Example, way: Any) -> tuple[Array, Array]:
    """ln Z and its derivative along a way, which is the mean score of a world under those numbers."""
    value, slopes = jax.value_and_grad(lambda own: engine.log_partition(_with(example, own)))(
        jax.tree.map(lambda own: own + example.zero, _numbers(example))
    )
    return value, example.zero + _total(jax.tree.map(jnp.multiply, slopes, way))


def _escapes(engine: LayerEngine, p: Example, q: Example) -> Array:
    """Whether p has a world that q forbids. All p's worlds are made alike, so that an unlikely one still shows."""
    p, q = lax.stop_gradient((p, q))
    banned = jax.tree.map(lambda own, other: is_barred(other) & ~is_barred(own), _numbers(p), _numbers(q))
    own, denied = engine.held(p), {}
    for name, labels in engine.held(q).items():
        is_new = (labels >= 0) & (labels != own.get(name, -1))
        denied[name] = is_new[:, None] & (labels[:, None] != np.arange(engine.parts.states[name]))

    def is_reached() -> Array:
        flat = _with(p, jax.tree.map(support, _numbers(p)))
        count = _with_slope(engine, flat, banned)[1]
        if denied:
            marginals = engine.marginals(flat)
            if unlisted := sorted(map(str, denied.keys() - marginals.keys())):
                raise InputError(f"the other distribution has labels on {unlisted[0]}; query that predicate")
            count += _total([marginals[name] * denied[name] for name in denied])
        return count > (0 if isinstance(engine, Ground) else _NOISE)

    is_same = in_every_example(jnp.asarray(_total((banned, denied)) == 0))
    escapes = lax.cond(is_same, lambda: p.zero + q.zero > 0, lambda: is_reached() | (q.zero > 0))
    here, there = (True if own.present is None else own.present for own in (p, q))
    return escapes | jnp.any(jnp.not_equal(here, there))


def check_alike(p: Example, q: Example) -> None:
    """Checks that two examples differ only in their numbers, labels and absent variables, as far as is known yet."""
    is_known = not is_traced((p.structure, q.structure))
    shapes = (jax.tree.map(jnp.shape, (own.weights, own.structure)) for own in (p, q))
    if operator.ne(*shapes) or (
        is_known and not jax.tree.all(jax.tree.map(np.array_equal, p.structure, q.structure))
    ):
        raise InputError("the two distributions must have the same scopes and closed inputs")


@partial(jax.jit, static_argnums=(0, 1))
@lenient()
def kl_divergence(engine: LayerEngine, other_engine: LayerEngine, p: Example, q: Example) -> Array:
    """The divergence of p from q. It is inf if q forbids a world of p's, and 0 if p has none."""
    dtype = jnp.result_type(p.dtype, q.dtype)
    p, q = (_with(own, jax.tree.map(lambda array: array.astype(dtype), _numbers(own))) for own in (p, q))
    way = jax.tree.map(
        lambda own, other: jnp.where(is_barred(own) | is_barred(other), 0, other - own),
        _numbers(p),
        _numbers(q),
    )
    (own, slope), other = _with_slope(engine, p, way), other_engine.log_partition(q)
    is_empty, is_infinite = own == -jnp.inf, (other == -jnp.inf) | _escapes(engine, p, q)
    value = jnp.where(is_empty | is_infinite, 0, other - own - slope)
    value -= lax.stop_gradient(jnp.minimum(value, 0))  # only rounding or an approximation takes it below 0
    is_alike = _total(jax.tree.map(jnp.not_equal, p.structure, q.structure)) == 0
    return jnp.where(is_alike, jnp.where(is_infinite & ~is_empty, jnp.inf, value), jnp.nan)
