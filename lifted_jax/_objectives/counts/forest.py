"""ln Z of independent binary variables, with a log weight on the count of each of some nested groups."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from lifted_jax._numerics import LOG_ZERO, ROUNDING
from lifted_jax._objectives.counts.convolution import Table, convolve, convolve_tilted, log_total
from lifted_jax._objectives.counts.levels import CountLevel, Entries, Forest, with_first
from lifted_jax._objectives.counts.tilts import ByTilt, choose_tilts, cumulants, envelope
from lifted_jax._objectives.summation import accurate_sum

Fields = Float[Array, "2 variables"]
ABOVE, BELOW = 1, -1  # the sign of a bound's side

_CUMULANT_ROUNDINGS = 128  # of tilt × count, on the way up any forest


class Joined(NamedTuple):
    """The tables of a level's short and long parts, and of its roots with their groups' weights."""

    short: Table
    long: Table
    roots: Table


def _completed(level: CountLevel, tables: Table, entries: Entries) -> Table:
    """The level's tables with their groups' weights."""
    if not level.complete:
        return tables
    return with_first(tables, tables[:, : level.complete] + level.weights(entries))


def _bounded(
    forest: Forest, tables: Table, entries: Entries, tilts: ByTilt, central: Array, side: int
) -> list[Joined]:
    """Bounds on the tables of the tilted levels."""
    # Away from the mass, an FFT leaves a floor of rounding, which a convex weight would lift. Chernoff cuts it.
    heights = cumulants(tables, tilts[:, forest.owners])[0] if side == ABOVE else None
    joined = []
    for level in forest.tilted:
        done, length = level.complete, level.lengths[2]
        parts = level.parts(tables)
        tables = convolve_tilted(*parts, central[level.group], side)[:length]
        tables = jnp.where(level.counts <= level.sizes, tables, LOG_ZERO)
        heights = None if heights is None else level.added(heights)
        if heights is not None and done:
            own = tilts[:, level.group[:done]]
            rounding = _CUMULANT_ROUNDINGS * ROUNDING * abs(own) * length
            chernoff, _ = envelope(heights[:, :done] + rounding, own, length)
            tables = with_first(tables, jnp.minimum(tables[:, :done], chernoff))
        tables = _completed(level, tables, entries)
        joined.append(Joined(*parts, tables[:, : level.roots]))
        if heights is not None and level.roots < done:
            heights = with_first(heights, cumulants(tables[:, :done], tilts[:, level.parent])[0])
    return joined


def joined_levels(
    forest: Forest, fields: Fields, entries: Entries, sides: Sequence[int]
) -> list[list[Joined]]:
    """Every level's tables, bounded from each of the `sides`. With no tilted level, they are exact."""
    tables, direct = fields[:, forest.leaves], []
    for level in forest.direct:
        parts = level.parts(tables)
        tables = _completed(level, convolve(*parts)[: level.lengths[2]], entries)
        direct.append(Joined(*parts, tables[:, : level.roots]))
    if not forest.tilted:
        return [direct] * len(sides)
    tilts = choose_tilts(forest, tables, entries)
    return [direct + _bounded(forest, tables, entries, *tilts, side) for side in sides]


def total_of(levels: list[Joined]) -> Array:
    return accurate_sum(jnp.concatenate([log_total(level.roots) for level in levels if level.roots.size]))


def log_partition(forest: Forest, fields: Fields, entries: Entries, sides: Sequence[int]) -> list[Array]:
    """A bound for each of the `sides`, over the forest's own variables."""
    found = joined_levels(forest, fields, entries, sides)
    return list(map(total_of, found)) if forest.tilted else [total_of(found[0])] * len(sides)
