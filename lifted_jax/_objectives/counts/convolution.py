"""The weights of a sum of two counts, from the log weights of each. The count is the first axis."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from lifted_jax._numerics import LOG_ZERO, ROUNDING

Table = Float[Array, "counts items"]
ByItem = Float[Array, " items"]


def relative(terms: Array, top: Array) -> Array:
    """exp(terms - top). XLA may round a huge term two ways, and it must not come out above its own maximum."""
    difference = terms - top
    return jnp.exp(difference - lax.stop_gradient(jnp.maximum(difference, 0.0)))


def log_total(table: Array, axis: int = 0) -> Array:
    """The log of the summed weights along an axis."""
    top = lax.stop_gradient(table.max(axis, keepdims=True))
    return top.squeeze(axis) + jnp.log(jnp.maximum(relative(table, top).sum(axis), 0.5))


def _direct(short: Table, long: Table) -> Table:
    def window(table: Table, shift: Array) -> Table:
        return lax.dynamic_slice_in_dim(table, shift, len(long))

    def with_window(table: Table, shift: Array, new: Table) -> Table:
        # Under vmap, JAX lowers this outside our float64 scope, and warns of an int64.
        return lax.dynamic_update_slice_in_dim(table, new, jnp.int32(shift), 0)

    def raise_top(shift: Array, top: Table) -> Table:
        terms, known = short[shift] + long, window(top, shift)
        return with_window(top, shift, jnp.where(terms > known, terms, known))

    def add_terms(shift: Array, total: Table) -> Table:
        added = window(total, shift) + relative(short[shift] + long, window(top, shift))
        return with_window(total, shift, added)

    nothing = jnp.zeros((len(short) + len(long) - 1, long.shape[1]))
    top = lax.fori_loop(0, len(short), raise_top, nothing + LOG_ZERO)
    return top + jnp.log(jnp.maximum(lax.fori_loop(0, len(short), add_terms, nothing), 0.5))


@jax.custom_vjp
def convolve(short: Table, long: Table) -> Table:
    """Convolves term by term, so each entry is accurate to its own size. Its gradient keeps no term in memory."""
    return _direct(short, long)


def _forward(short: Table, long: Table) -> tuple[Table, tuple]:
    result = _direct(short, long)
    return result, (short, long, result)


def _backward(kept: tuple, mass: Table) -> tuple[Table, Table]:
    short, long, result = kept

    def share(on_long: Table, shift: Array) -> tuple[Table, ByItem]:
        above, weight = (lax.dynamic_slice_in_dim(table, shift, len(long)) for table in (result, mass))
        joint = weight * relative(short[shift] + long, above)
        return on_long + joint, joint.sum(0)

    on_long, on_short = lax.scan(share, jnp.zeros_like(long), jnp.arange(len(short)))
    return on_short, on_long


convolve.defvjp(_forward, _backward)


def _fast_length(length: int) -> int:
    return min(odd * 2 ** max(math.ceil(math.log2(length / odd)), 0) for odd in (1, 3, 5))


def convolve_tilted(short: Table, long: Table, tilt: ByItem, side: int) -> Table:
    """A bound by FFT on every entry, from above if `side` is 1 and from below if it is -1.

    Each count is weighted by exp(tilt × count) first. The bound is tight where those weights are largest.
    """
    length = len(short) + len(long) - 1
    padded = _fast_length(length)
    lines = jnp.arange(length)[:, None] * tilt
    spectrum, norm, offset, size = 1.0, 1.0, 0.0, length * abs(tilt) + 1e3
    for table in (short, long):
        tilted = table + lines[: len(table)]
        top = lax.stop_gradient(tilted.max(0))
        weights = relative(tilted, top)
        spectrum *= jnp.fft.rfft(weights.T, padded)
        norm *= jnp.linalg.norm(lax.stop_gradient(weights), axis=0)
        offset += top
        size += abs(top)
    # Percival (2003) bounds each entry's error by 13 log2(n) + 3 roundings of the norms. This is twice that.
    error = (26 * math.log2(padded) + 6) * ROUNDING * norm
    bound = jnp.fft.irfft(spectrum, padded)[:, :length].T + side * error
    logs = jnp.log(jnp.where(bound > 0, bound, 1.0)) + offset - lines + side * 8 * ROUNDING * size
    return jnp.where(bound > 0, jnp.maximum(logs, LOG_ZERO), LOG_ZERO)
