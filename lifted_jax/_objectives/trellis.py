"""The forward-backward algorithm on a trellis, as two scans over windows of its arcs.

The derivative is written out, since that of a scan would copy every node's value for each window.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from lifted_jax._numerics import LOG_ZERO

Arcs = Any  # source, target, label and windows


def path_sums(weights: Array, arcs: Arcs, nodes: int, width: int, maximising: bool) -> Array:
    """The log of the total weight of each node's paths, for each column of the labels' log weights.

    Paths end at node 0, and node 1 has none. A window is its first arc and its length, which is at most `width`.
    It holds whole nodes, whose targets are in earlier windows. If `maximising`, it gives the best path's weight.
    """
    if maximising:
        return _forward(weights, arcs, nodes, width, maximising)[0]
    return _path_sums(weights, tuple(arcs), nodes, width)


def _window(arcs: Arcs, window: Array, width: int) -> tuple[Array, Array, Array, Array]:
    """The sources, targets and labels of a window's arcs, and which of them are its own."""
    source, target, label = (lax.dynamic_slice(array, (window[0],), (width,)) for array in arcs[:3])
    inside = jnp.arange(width) < window[1]
    return jnp.where(inside, source, source[0]), target, label, inside[:, None]


def _shares(
    weights: Array, values: Array, window: tuple[Array, ...], maximising: bool = False
) -> tuple[Array, Array]:
    """Each arc's share of its source, and the value of each of the window's nodes."""
    source, target, label, inside = window
    owner = source - source[0]
    terms = jnp.where(inside, weights[label] + values[target], -jnp.inf)
    top = jax.ops.segment_max(lax.stop_gradient(terms), owner, len(owner))
    scaled = jnp.exp(terms - top[owner])
    totals = jnp.maximum(jax.ops.segment_sum(scaled, owner, len(owner)), 0.5)  # a real node's is at least 1
    return scaled / totals[owner], jnp.where(top > -jnp.inf, top, 0.0) + (
        0.0 if maximising else jnp.log(totals)
    )


def _forward(
    weights: Array, arcs: Arcs, nodes: int, width: int, maximising: bool = False
) -> tuple[Array, tuple]:
    def fill(values: Array, window: Array) -> tuple[Array, None]:
        read = _window(arcs, window, width)
        # What spills past the window's nodes is overwritten by later windows.
        found = _shares(weights, values, read, maximising)[1]
        return lax.dynamic_update_slice_in_dim(values, found, read[0][0], 0), None

    start = jnp.zeros((nodes + width, weights.shape[1]), weights.dtype).at[1].set(LOG_ZERO)
    values = lax.scan(fill, start, arcs[3])[0]
    return values[:nodes], (weights, arcs, values)


def _backward(nodes: int, width: int, saved: tuple, cotangent: Array) -> tuple[Array, None]:
    weights, arcs, values = saved

    def spread(carry: tuple[Array, Array], window: Array) -> tuple[tuple[Array, Array], None]:
        by_node, by_label = carry
        source, target, label, _ = read = _window(arcs, window, width)
        flow = by_node[source] * _shares(weights, values, read)[0]
        return (by_node.at[target].add(flow), by_label.at[label].add(flow)), None

    return lax.scan(spread, (cotangent, jnp.zeros_like(weights)), arcs[3], reverse=True)[0][1], None


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _path_sums(weights: Array, arcs: Arcs, nodes: int, width: int) -> Array:
    return _forward(weights, arcs, nodes, width)[0]


_path_sums.defvjp(_forward, _backward)
