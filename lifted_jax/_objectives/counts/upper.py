"""An upper bound on ln Z in which each part of a model sees the variables at its own resolution.

A forest sees only the counts of its groups, and a link only its own variables. Hölder's inequality joins
them, with weights that add up to 1 for each variable. A group in no forest gives way to a line above its
score: a tangent where that is concave, and a chord where it is convex. All parameters give a bound.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.ops import segment_max, segment_sum
from jaxtyping import Bool, Float

from lifted_jax._objectives import Data
from lifted_jax._objectives.counts.choices import Chosen
from lifted_jax._objectives.counts.convolution import log_total, relative
from lifted_jax._objectives.counts.forest import ABOVE, Fields, log_partition
from lifted_jax._objectives.counts.levels import Entries, Forest
from lifted_jax._objectives.counts.network import ByGroup, ByUnit, CountNetwork, CountNumbers
from lifted_jax._objectives.summation import accurate_sum

_LOGIT_RANGE = 12.0  # keeps every weight a safe divisor
_LINKS_LOGIT = -1.5  # at the start. A forest with little weight soon loses more than links do


class Cover(eqx.Module):
    """Which groups are in forests. The `tabled` ones are in none, and have entries of their own."""

    forests: tuple[Forest, ...]
    planted: Bool[Data, " groups"]
    tabled: Bool[Data, " groups"]


class UpperParameters(eqx.Module):
    """The upper bound's parameters. Each is scaled so that the bound's curvature in it is about 1, and starts at 0."""

    groups: ByGroup
    products: Float[Array, " products"]
    weights: Float[Array, " parts"]
    temperature: Float[Array, ""]
    messages: tuple[Array, ...]
    shares: tuple[Array, ...]

    @staticmethod
    def zeros(network: CountNetwork, cover: Cover) -> "UpperParameters":
        by_axis = tuple(np.zeros(links.scopes.shape) for links in network.links)
        parts = len(cover.forests) + bool(network.links)
        lengths = len(network.sizes), len(network.products), parts, ()
        return UpperParameters(*map(np.zeros, lengths), by_axis, by_axis)  # pyright: ignore


class Bound(eqx.Module):
    """A value, the total size of what it added, and the slope that its lines give each unit."""

    value: Float[Array, ""]
    magnitude: Float[Array, ""]
    shifts: ByUnit


def _limited(logits: Array) -> Array:
    return _LOGIT_RANGE * jnp.tanh(logits / _LOGIT_RANGE)


def _polarised(network: CountNetwork, numbers: CountNumbers, moves: Array) -> tuple[ByGroup, ByGroup, Array]:
    """Slopes, squares and constants that lie above the products.

    A product is two convex squares less the square of a difference, and that lies under its tangent.
    """
    groups = network.product_groups
    root = network.sizes[groups] ** 0.25
    sign = jnp.where(numbers.products > 0, 1.0, -1.0)
    direction = jnp.stack([root[1] / root[0], -sign * root[0] / root[1]])
    touching = (direction * network.typical[groups]).sum(0) + moves * root.prod(0) / 2
    strength = sign * numbers.products
    slopes = numbers.slopes.at[groups].add(-strength * touching * direction)
    squares = numbers.squares.at[groups].add(strength * direction**2 / 2)
    return slopes, squares, strength * touching**2 / 2


def _lines(network: CountNetwork, cover: Cover, squares: ByGroup, moves: ByGroup) -> tuple[ByGroup, ByGroup]:
    """The slope that each group's square hands to its units, and the line's height where it replaces the group."""
    scale = jnp.sqrt(network.typical + 1)
    touching = network.typical + moves * scale
    slope = jnp.where(squares > 0, squares * network.sizes, 2 * squares * touching)
    height = jnp.where(squares > 0, 0.0, -squares * touching**2)
    kept = jnp.logical_or(cover.planted, cover.tabled)
    return jnp.where(kept, 2 * squares * network.typical + moves / scale, slope), jnp.where(kept, 0.0, height)


def _highest(network: CountNetwork, cover: Cover, entries: Entries, temperature: Array) -> ByGroup:
    """A smooth bound on each tabled group's highest entry."""
    group, count = network.entry_group, len(network.sizes)
    top = lax.stop_gradient(jnp.where(cover.tabled, segment_max(entries, group, count), 0.0))
    total = segment_sum(relative(entries / temperature, top[group] / temperature), group, count)
    return jnp.where(cover.tabled, top + temperature * jnp.log(jnp.maximum(total, 1.0)), 0.0)


def _links(
    network: CountNetwork, numbers: CountNumbers, at: UpperParameters, fields: Fields, weight: Array
) -> tuple:
    """Each link's power sum, and the weight that is left for each variable alone."""
    claims = [jnp.exp(_limited(shares)) for shares in at.shares]
    claimed = jnp.zeros(network.variables)
    for links, claim in zip(network.links, claims, strict=True):
        claimed = claimed.at[links.scopes].add(claim)
    sums = []
    for links, tables, messages, claim in zip(network.links, numbers.links, at.messages, claims, strict=True):
        shares = weight[links.scopes] * claim / claimed[links.scopes]
        for axis, scope in enumerate(links.scopes):
            tables += links.along((shares[axis] * fields[:, scope]).at[1].add(-messages[axis]), axis)
        for share in shares:
            tables = share * log_total(tables / share)
        sums.append(tables)
    return sums, jnp.where(claimed > 0, 0.0, weight)


def bound(at: UpperParameters, network: CountNetwork, cover: Cover, numbers: CountNumbers) -> Bound:
    slopes, squares, constants = _polarised(network, numbers, at.products)
    handed, heights = _lines(network, cover, squares, at.groups)
    count, group = network.entry_count, network.entry_group
    entries = numbers.entries + (squares[group] * count - handed[group]) * count
    highest = _highest(network, cover, entries, jnp.exp(_limited(at.temperature)))

    shifts = network.spread(slopes + handed).at[network.variables :].add(numbers.slots)
    fields = numbers.fields.at[1].add(shifts[: network.variables])
    for links, messages in zip(network.links, at.messages, strict=True):
        fields = fields.at[1, links.scopes].add(messages)
    chosen = Chosen.of(network.choices, numbers.listed, shifts[network.variables :])

    logits = _limited(at.weights * (1 + network.variables / 100) ** -0.5)
    weights = (
        jax.nn.softmax(logits.at[len(cover.forests) :].add(_LINKS_LOGIT)) if len(logits) else jnp.ones(1)
    )
    left = jnp.full(network.variables, weights[len(cover.forests) :].sum())
    summed = []
    for forest, weight in zip(cover.forests, weights, strict=False):
        summed.append(weight * log_partition(forest, fields, entries / weight, [ABOVE])[0])
        left += weight * jnp.ones(network.variables).at[forest.leaves].set(0.0)
    linked, left = _links(network, numbers, at, fields, left)
    alone = left * network.copies * log_total(fields)

    terms = numbers.constant, constants, heights, highest, chosen.log_totals, alone, *summed, *linked
    moved = network.most(abs(slopes - numbers.slopes) + abs(handed) + abs(squares) * network.sizes)
    moved += constants.sum() + heights.sum() + sum(abs(messages).sum() for messages in at.messages)
    magnitude = chosen.condition * (numbers.magnitude + 2 * moved)
    return Bound(accurate_sum(jnp.concatenate([jnp.ravel(term) for term in terms])), magnitude, shifts)
