"""The decomposition bound (thesis equations 2.17 and 4.2) as a function of shifts and weights.

Hölder's inequality needs each summed variable's weights to add up to at least 1. A node's own
*spare* weight is what its separators leave. Where all its variables have the same counts, the node
is *regular* and dividing by the sum makes it exactly 1. Elsewhere each member has its own spare
weight, a smooth function that is positive and never less than 1 minus the member's load.

A weight is a floor plus the square of a parameter, its *root*. A coarse structure often wants a
weight of 0 that a finer one needs back, and the gradient of a log-weight would have vanished by then.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.ops import segment_sum

from lifted_jax._objectives import Data
from lifted_jax._objectives.circuit import Circuit, evaluate

_TINY = 1e-30  # lets all of a node's roots be 0
# A shift is added and subtracted in different places. This share of it covers the rounding, so
# that an optimiser gains nothing from huge shifts.
_ROUNDING = 1e-15


class Weighting(NamedTuple):
    """The circuit's weights are the spare ones, one for each node first, and then the free ones."""

    spare_node: Data
    regular: Data  # by node
    copies: Data  # by node
    weight_node: Data
    common: Data  # how many times each variable of the node has the weight
    even: Data  # each free weight, were its variable's weights all equal
    multiplicity: Data
    load_spare: Data  # further counts, as a sparse matrix
    load_weight: Data
    load_count: Data


class Decomposition(NamedTuple):
    circuit: Circuit
    weighting: Weighting
    shift_weight: Data
    shift_multiplicity: Data
    shift_state: Data  # the first shift on the same state of the same node, or -1 on a horizontal separator
    shift_mass: Data  # about twice the belief in its state


class Smoothing(NamedTuple):
    temperature: Data  # what a node's weights add up to: 1 if summed, and near 0 if maximised
    weight_floor: Data  # the floor under a spare weight, and under a free one as a share of its even value


def unpack(parameters: Array, structure: Decomposition) -> list[Array]:
    """The shifts, the roots of the regular nodes' spare weights, and the roots of the free weights."""
    shifts = structure.shift_weight.size
    return jnp.split(parameters, [shifts, shifts + structure.weighting.regular.size])


def _spare(weighting: Weighting, free: Array, weight_floor: Array) -> Array:
    """What the free weights leave. It is convex in them."""
    spares, node = weighting.spare_node.size, weighting.spare_node
    load = segment_sum(weighting.common * free, weighting.weight_node, spares)[node]
    load += segment_sum(weighting.load_count * free[weighting.load_weight], weighting.load_spare, spares)
    left = 1 - load - weight_floor / 2
    smooth = jnp.where(
        left > weight_floor, left, weight_floor * jnp.exp(jnp.minimum(left / weight_floor - 1, 0.0))
    )
    return jnp.where(
        weighting.regular[node], jnp.maximum(1 - load, weight_floor / 2), smooth + weight_floor / 2
    )


def weights(parameters: Array, structure: Decomposition, weight_floor: Array) -> tuple[Array, Array]:
    """The spare and the free weights, at temperature 1."""
    weighting, (_, spare_roots, roots) = structure.weighting, unpack(parameters, structure)
    node, floor = weighting.weight_node, weight_floor * weighting.even
    floors, load = (
        segment_sum(weighting.common * part, node, spare_roots.size) for part in (floor, roots**2)
    )
    share = jnp.where(weighting.regular, (1 - weight_floor - floors) / (spare_roots**2 + _TINY + load), 1.0)
    free = floor + roots**2 * share[node]
    return _spare(weighting, free, weight_floor), free


def _tempered(weighting: Weighting, spare: Array, free: Array, temperature: Array) -> Array:
    return jnp.append(spare * temperature[weighting.spare_node], free * temperature[weighting.weight_node])


def convex_model(
    parameters: Array, tables: Array, structure: Decomposition, smoothing: Smoothing
) -> Callable:
    """The bound as a function of a step and of the tables, with the same curvature at a minimum.

    Away from one, the roots make the bound itself bend both ways, and implicit derivatives blow up.
    """
    weighting, shifts, weight_floor = structure.weighting, structure.shift_weight.size, smoothing.weight_floor
    slope = jax.grad(bound, has_aux=True)(parameters, tables, structure, smoothing)[0]
    stiffness = jnp.abs(slope[shifts:]) / (jnp.abs(parameters[shifts:]) + _TINY)

    def model(step: Array, tables: Array) -> Array:
        free = jnp.add(
            *jax.jvp(lambda point: weights(point, structure, weight_floor)[1], (parameters,), (step,))
        )
        both = _tempered(weighting, _spare(weighting, free, weight_floor), free, smoothing.temperature)
        return (
            evaluate(structure.circuit, tables, (parameters + step)[:shifts], both)[0]
            + stiffness @ step[shifts:] ** 2 / 2
        )

    return model


def bound(
    parameters: Array, tables: Array, structure: Decomposition, smoothing: Smoothing
) -> tuple[Array, Array]:
    """An upper bound for any parameters, and the odds of the circuit's rows."""
    shifts = unpack(parameters, structure)[0]
    rounding = _ROUNDING * jnp.sum(structure.shift_multiplicity * jnp.abs(lax.stop_gradient(shifts)))
    spare, free = weights(parameters, structure, smoothing.weight_floor)
    both = _tempered(structure.weighting, spare, free, smoothing.temperature)
    value, odds = evaluate(structure.circuit, tables, shifts, both)
    return value + rounding, odds


def preconditioner(
    parameters: Array, structure: Decomposition, smoothing: Smoothing
) -> Callable[[Array], Array]:
    """A linear map to steps in the parameters, from units in which the bound's curvature is near 1.

    The regions give a diagonal curvature. A node's own term adds load / spare along one direction
    for each state, in which all its shifts move together, and likewise for irregular weights.
    """
    weighting, temperature = structure.weighting, smoothing.temperature
    node, nodes, shifts = weighting.weight_node, weighting.regular.size, structure.shift_weight.size
    _, free = weights(parameters, structure, smoothing.weight_floor)
    free, copies = jnp.maximum(free, 0.05 * weighting.even), jnp.maximum(weighting.copies[node], 1.0)
    load = segment_sum(weighting.multiplicity * free / copies, node, nodes)
    stiffness = free / (copies * jnp.maximum(1 - load, smoothing.weight_floor)[node])
    curvature = jnp.concatenate(
        [
            structure.shift_mass
            * structure.shift_multiplicity
            / (temperature[node] * free)[structure.shift_weight],
            4 * weighting.regular * weighting.copies * temperature,
            4 * weighting.multiplicity * temperature[node],
        ]
    )
    scale = jnp.where(curvature > 0, lax.rsqrt(curvature), 0.0)
    by_shift = (structure.shift_state >= 0) * structure.shift_multiplicity * stiffness[structure.shift_weight]
    squares = jnp.concatenate(
        [by_shift, jnp.zeros(nodes), ~weighting.regular[node] * weighting.multiplicity * stiffness]
    )
    group = jnp.concatenate(
        [jnp.maximum(structure.shift_state, 0), jnp.zeros(nodes, node.dtype), shifts + node]
    )
    root = jnp.sqrt(1 + segment_sum(squares, group, shifts + nodes))
    direction = jnp.sqrt(squares / (root * (1 + root))[group])
    return lambda step: (
        scale * (step - direction * segment_sum(direction * step, group, shifts + nodes)[group])
    )
