"""Sums whose rounding does not grow with their length, or with the terms that cancel in them."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

Terms = Float[Array, " terms"]

_PEELS = 7  # each takes about 40 bits, and the largest product is 1e75


def ulp(numbers: Array) -> Array:
    """The distance from each number's size to the next float: an exact power of two on every device.

    `ldexp` is no substitute. It rounds on a GPU, and JAX expands it late, outside our float64 scope.
    """
    sizes = jnp.abs(lax.stop_gradient(numbers))
    return jnp.nextafter(sizes, jnp.inf) - sizes


def accurate_sum(terms: Terms) -> Float[Array, ""]:
    """The sum of finite terms, in whatever order the device adds them (Rump, Ogita and Oishi's extraction).

    Each term is cut into a multiple of one power of two and a tiny rest. The multiples add up exactly.
    """
    unit = 2 * ulp(jnp.abs(terms).sum() + 1)
    multiples = lax.stop_gradient(jnp.floor(terms / unit) * unit)
    return multiples.sum() + (terms - multiples).sum()


def _rounded(numbers: Array, scale: Array, bits: int) -> Array:
    """The numbers, rounded to this many bits below the leading one of the scale."""
    unit = jnp.maximum(ulp(scale) * 2.0 ** (53 - bits), 2.0**-900)
    return jnp.round(numbers / unit) * unit


def accurate_products(left: Terms, right: Terms, segments: Int[Array, " terms"], count: int) -> Array:
    """Σ left × right in each segment, accurate to its own size (Rump, Ogita and Oishi's error-free extraction)."""

    def halves(numbers: Array) -> Array:
        high = _rounded(numbers, numbers, 26)
        return jnp.stack([high, numbers - high])

    def peel(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        terms, total = carry
        scale = jax.ops.segment_sum(jnp.abs(terms).sum(0), segments, count)
        high = _rounded(terms, scale[segments], 51)  # these add up with no rounding
        return terms - high, total + jax.ops.segment_sum(high.sum(0), segments, count)

    exact_terms = (halves(left)[:, None] * halves(right)).reshape(4, -1)
    return jax.lax.fori_loop(0, _PEELS, peel, (exact_terms, jnp.zeros(count)))[1]
