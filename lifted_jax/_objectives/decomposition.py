"""The decomposition bound (thesis equations 2.17 and 4.2) as a function of shifts and weights.

Hölder's inequality needs each summed variable's weights to add up to at least 1. Its *region* weights
add up to its *load*, and its *univariate* weight is what they leave. Where all a node's variables have
the same counts, the node is *regular* and dividing by the sum makes it exactly 1. Elsewhere each member
has its own univariate weight, a smooth function that is positive and never less than 1 minus its load.

A weight is a floor plus the square of a parameter, its *root*. A coarse structure often wants a
weight of 0 that a finer one needs back, and the gradient of a log-weight would have vanished by then.
"""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.ops import segment_sum
from jaxtyping import Bool, Float, Int

from lifted_jax._objectives import Data, circuit, slabs
from lifted_jax._objectives.circuit import Circuit, Scalar, Tables, Weights
from lifted_jax._objectives.power_sums import Odds
from lifted_jax._objectives.slabs import Slabs
from lifted_jax._runtime.indexing import add, get

# The shifts, the roots of the regular nodes' univariate weights, and the roots of the region weights.
Point = Float[Array, " parameters"]
Univariate = Float[Array, " univariates"]
Region = Float[Array, " region_weights"]

_TINY = 1e-30  # lets all of a node's roots be 0
# A shift is added and subtracted in different places. This share of it covers the rounding, so
# that an optimiser gains nothing from huge shifts.
_ROUNDING = 1e-15


class Weighting(eqx.Module):
    """Which variables have which weights. The circuit's are the univariate ones, and then the region ones."""

    univariate_node: Int[Data, " univariates"]  # one for each node comes first
    regular: Bool[Data, " nodes"]
    copies: Float[Data, " nodes"]
    even_load: Float[Data, " nodes"]  # the common load at even weights
    weight_node: Int[Data, " region_weights"]
    common: Float[Data, " region_weights"]  # how many times each variable of the node has the weight
    even: Float[Data, " region_weights"]  # its value, were its variable's weights all equal
    multiplicity: Float[Data, " region_weights"]
    load_univariate: Int[Data, " loads"]  # counts beyond the common ones, as a sparse matrix
    load_weight: Int[Data, " loads"]
    load_count: Float[Data, " loads"]


class Decomposition(eqx.Module):
    """The structure of a decomposition bound: the regions, and what each parameter stands for. It has no numbers."""

    circuit: Circuit | Slabs
    weighting: Weighting
    shift_weight: Int[Data, " shifts"]
    shift_multiplicity: Float[Data, " shifts"]
    shift_state: Int[Data, " shifts"]  # the first shift on its node's state, or -1 on a horizontal separator
    shift_mass: Float[Data, " shifts"]  # about twice the belief in its state

    def evaluate(self, tables: Tables, shifts: Array, weights: Weights) -> tuple[Scalar, Odds]:
        if isinstance(self.circuit, Slabs):
            return slabs.evaluate(self.circuit, tables, shifts, weights)
        return circuit.evaluate(self.circuit, tables, shifts, weights)


class Smoothing(eqx.Module):
    """What keeps the weights from 0, where the bound has corners."""

    temperature: Float[Data, " nodes"]  # the sum of a node's weights: 1 if summed, and near 0 if maximised
    weight_floor: Float[Data, ""]  # under a univariate weight, and under a region one as a share of `even`


def _load(weighting: Weighting, region: Region) -> Float[Array, " nodes"]:
    """The sum of the region weights that all of a node's variables have."""
    return add(jnp.zeros(weighting.regular.size), weighting.weight_node, weighting.common * region)


def _univariate(weighting: Weighting, region: Region, load: Array, floor: Scalar) -> Univariate:
    """What the region weights and their `_load` leave. It is convex in them."""
    node = weighting.univariate_node
    further = weighting.load_count * get(region, weighting.load_weight)
    load = add(get(load, node), weighting.load_univariate, further)
    left = 1 - load - floor / 2
    smooth = jnp.where(left > floor, left, floor * jnp.exp(jnp.minimum(left / floor - 1, 0.0)))
    return jnp.where(get(weighting.regular, node), jnp.maximum(1 - load, floor / 2), smooth + floor / 2)


def weights(parameters: Point, structure: Decomposition, weight_floor: Scalar) -> tuple[Univariate, Region]:
    """The univariate and the region weights, at temperature 1."""
    weighting = structure.weighting
    shifts = structure.shift_weight.size
    _, node_roots, roots = jnp.split(parameters, [shifts, shifts + weighting.regular.size])
    floors = weight_floor * weighting.even_load
    load = _load(weighting, roots**2)
    share = jnp.where(weighting.regular, (1 - weight_floor - floors) / (node_roots**2 + _TINY + load), 1.0)
    region = weight_floor * weighting.even + roots**2 * get(share, weighting.weight_node)
    return _univariate(weighting, region, floors + share * load, weight_floor), region


def _tempered(weighting: Weighting, univariate: Univariate, region: Region, temperature: Array) -> Weights:
    univariate = univariate * get(temperature, weighting.univariate_node)
    return jnp.append(univariate, region * get(temperature, weighting.weight_node))


def bound(
    point: Point, tables: Tables, structure: Decomposition, smoothing: Smoothing
) -> tuple[Scalar, Odds]:
    """An upper bound at any point, and the odds of the circuit's rows."""
    shifts = point[: structure.shift_weight.size]
    rounding = _ROUNDING * jnp.sum(structure.shift_multiplicity * jnp.abs(lax.stop_gradient(shifts)))
    univariate, region = weights(point, structure, smoothing.weight_floor)
    tempered = _tempered(structure.weighting, univariate, region, smoothing.temperature)
    value, odds = structure.evaluate(tables, shifts, tempered)
    return value + rounding, odds


def convex_model(point: Point, tables: Tables, structure: Decomposition, smoothing: Smoothing) -> Callable:
    """The bound as a function of a step and of the tables, with the same curvature at a minimum.

    Away from one, the roots make the bound itself bend both ways, and implicit derivatives blow up.
    """
    weighting = structure.weighting
    shifts = structure.shift_weight.size
    floor = smoothing.weight_floor
    slope, _ = jax.grad(bound, has_aux=True)(point, tables, structure, smoothing)
    stiffness = jnp.abs(slope[shifts:]) / (jnp.abs(point[shifts:]) + _TINY)

    def model(step: Point, tables: Tables) -> Scalar:
        region, change = jax.jvp(lambda point: weights(point, structure, floor)[1], (point,), (step,))
        region += change
        univariate = _univariate(weighting, region, _load(weighting, region), floor)
        tempered = _tempered(weighting, univariate, region, smoothing.temperature)
        value, _ = structure.evaluate(tables, (point + step)[:shifts], tempered)
        return value + stiffness @ step[shifts:] ** 2 / 2

    return model


def preconditioner(point: Point, structure: Decomposition, smoothing: Smoothing) -> Callable[[Point], Point]:
    """A linear map to steps in the parameters, from units in which the bound's curvature is near 1.

    The regions give a diagonal curvature. A node's univariate term adds load / univariate weight along
    one direction for each state, in which all its shifts move together, and likewise for irregular weights.
    """
    weighting = structure.weighting
    shifts = structure.shift_weight.size
    node, nodes = weighting.weight_node, weighting.regular.size
    temperature = smoothing.temperature
    region = jnp.maximum(weights(point, structure, smoothing.weight_floor)[1], 0.05 * weighting.even)
    copies = jnp.maximum(weighting.copies[node], 1.0)
    load = segment_sum(weighting.multiplicity * region / copies, node, nodes)
    stiffness = region / (copies * jnp.maximum(1 - load, smoothing.weight_floor)[node])

    mass = structure.shift_mass * structure.shift_multiplicity
    by_shift = mass / (temperature[node] * region)[structure.shift_weight]
    by_node = 4 * weighting.regular * weighting.copies * temperature
    curvature = jnp.concatenate([by_shift, by_node, 4 * weighting.multiplicity * temperature[node]])
    scale = jnp.where(curvature > 0, lax.rsqrt(curvature), 0.0)

    by_shift = (structure.shift_state >= 0) * structure.shift_multiplicity * stiffness[structure.shift_weight]
    by_weight = ~weighting.regular[node] * weighting.multiplicity * stiffness
    squares = jnp.concatenate([by_shift, jnp.zeros(nodes), by_weight])
    state = jnp.maximum(structure.shift_state, 0)
    group = jnp.concatenate([state, jnp.zeros(nodes, node.dtype), shifts + node])
    groups = shifts + nodes
    root = jnp.sqrt(1 + segment_sum(squares, group, groups))
    direction = jnp.sqrt(squares / (root * (1 + root))[group])
    return lambda step: scale * (step - direction * segment_sum(direction * step, group, groups)[group])
