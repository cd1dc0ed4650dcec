"""Chernoff bounds on the weight of each count, and the search for the tilts that make them tight.

With K(z) the log of the weights summed under a tilt z, the log weight of a count c is at most K(z) - z c.
Any tilts give a bound, so nothing here needs to converge.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from lifted_jax._numerics import LOG_ZERO, is_log_zero
from lifted_jax._objectives.counts.convolution import Table, relative
from lifted_jax._objectives.counts.levels import Entries, Forest, with_first

ByTilt = Float[Array, "tilts items"]

_ROUNDS = 18  # each halves the spacing where that matters most
_ADDED = 5  # tilts in a round, for each group
_SATURATING = 50.0  # beyond every difference of log weights, this tilt leaves one count


def _argmax(array: Array) -> Array:
    """The argmax along the first axis.

    JAX traces its own again when it compiles, which under a user's `jit` is not in float64.
    """
    places = jnp.arange(len(array)).reshape(-1, *[1] * (array.ndim - 1))
    return jnp.where(array == array.max(0), places, len(array) - 1).min(0)


def cumulants(tables: Table, tilts: ByTilt) -> tuple[ByTilt, ByTilt]:
    """K and the mean count, at each tilt."""
    counts = jnp.arange(len(tables))[:, None]

    @jax.checkpoint
    def at(tilt: Array) -> tuple[Array, Array]:
        tilted = tables + counts * tilt
        top = lax.stop_gradient(tilted.max(0))
        weights = relative(tilted, top)
        total = jnp.maximum(weights.sum(0), 0.5)
        return top + jnp.log(total), (counts * weights).sum(0) / total

    return lax.map(at, tilts)


def envelope(heights: ByTilt, tilts: ByTilt, length: int) -> tuple[Table, Int[Array, "counts items"]]:
    """The least of the lines height - tilt × count, and which line that is."""
    counts = jnp.arange(length)[:, None]
    fixed = lax.stop_gradient(heights)

    def lower(line: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        least, active = carry
        value = fixed[line] - tilts[line] * counts
        return jnp.minimum(least, value), jnp.where(value < least, line, active)

    shape = length, heights.shape[1]
    _, active = lax.fori_loop(0, len(tilts), lower, (jnp.full(shape, jnp.inf), jnp.zeros(shape, int)))
    height, tilt = (jnp.take_along_axis(array, active, 0) for array in (heights, tilts))
    return height - tilt * counts, active


def _peaks(tables: Table, tilts: ByTilt) -> tuple[ByTilt, ByTilt]:
    """The `cumulants`, with each sum cut to its largest term.

    Summing a Chernoff bound would count the mass many times.
    """
    counts = jnp.arange(len(tables))[:, None]

    def at(tilt: Array) -> tuple[Array, Array]:
        tilted = tables + counts * tilt
        return tilted.max(0), 1.0 * _argmax(tilted)

    return lax.map(at, tilts)


def _split(tilts: Array, heights: Array, means: Array, scores: Array, peak: Array) -> Array:
    """Proposes one group's tilts: that for its `peak` count, and then new ones where its bound is both high and loose.

    `scores` has the highest bound among the counts for which each tilt is the best. A new tilt is the slope
    of the entropy's chord between two neighbours, as in the sandwich algorithm.
    """
    tilts, heights, means, scores = lax.sort((tilts, heights, means, scores))
    apart, moved, risen = jnp.diff(tilts), jnp.diff(means), jnp.diff(heights)
    forward = jnp.maximum(risen - means[:-1] * apart, 0.0)
    backward = jnp.maximum(means[1:] * apart - risen, 0.0)
    slack = forward * backward / (forward + backward + 1e-30)
    chords = jnp.minimum(tilts[:-1] + backward / jnp.maximum(moved, 1e-30), tilts[1:])
    # Equal tilts sort together, and just one of them has any counts.
    scores = jnp.where(tilts[:, None] == tilts, scores, LOG_ZERO).max(1)
    score = jnp.maximum(scores[:-1], scores[1:])
    deficit = jnp.maximum((score - slack).max() - score, 0.0)
    # At either end, half a count inward keeps the neighbouring counts in view.
    around = (means[1:-1] < jnp.clip(peak, means[0] + 0.5, means[-1] - 0.5)).sum()
    return chords[jnp.append(around, lax.top_k(slack / (1 + deficit), _ADDED)[1])]


def _proposed(forest: Forest, entries: Entries, tilts: ByTilt, heights: ByTilt, means: ByTilt) -> ByTilt:
    """Runs `_split` for every group. Bounds go up the forest, and what the rest of it adds to each count comes down."""
    visited = []
    for level in forest.tilted:
        heights, means = level.added(heights), level.added(means)
        if not (done := level.complete):
            continue
        own = tilts[:, level.group[:done]], heights[:, :done], means[:, :done]
        bound, active = envelope(own[1], own[0], level.lengths[2])
        bound += level.weights(entries)
        if level.roots < done:
            heights, means = map(with_first, (heights, means), _peaks(bound, tilts[:, level.parent]))
        visited.append((level, own, bound, active, heights[:, :done]))

    scores, proposed = jnp.zeros((len(tilts), 1)), jnp.zeros((1 + _ADDED, 1))
    for level, own, bound, active, heights in reversed(visited):
        if level.roots < level.complete:
            # Groups are numbered as they are completed, so the scores so far are the last ones'.
            outside = scores[:, level.parent - (forest.large + 1 - scores.shape[1])]
            bound -= envelope(heights - outside, tilts[:, level.parent], len(bound))[0]
        found = (
            jnp.full_like(heights, LOG_ZERO).at[active, jnp.arange(level.complete)].max(bound - bound.max(0))
        )
        scores = jnp.hstack([found, scores])
        arguments: list[Array] = [*own, found, _argmax(bound)]
        proposed = jnp.hstack([jax.vmap(_split, (1, 1, 1, 1, 0), 1)(*arguments), proposed])
    return proposed


def _spread(logs: Array) -> Array:
    return 2 * jnp.where(is_log_zero(logs), 0.0, abs(logs)).max(initial=0.0)


def choose_tilts(forest: Forest, tables: Table, entries: Entries) -> tuple[ByTilt, Float[Array, " groups"]]:
    """Chooses each large group's tilts for Chernoff bounds, and one that centres the FFT on the group's mass.

    `tables` are those of the items before the first tilted level. A last column of zeros serves the roots.
    """
    tables, entries = lax.stop_gradient((tables, entries))
    inner = (
        level.weights(entries)[:, level.roots :] for level in forest.tilted if level.roots < level.complete
    )
    reach = _SATURATING + _spread(tables) + sum(map(_spread, inner))

    def refine(turn: Array, last: tuple) -> tuple:
        known, proposed = last
        new = proposed[1:], *cumulants(tables, proposed[1:, forest.owners])
        # The places that are not yet filled repeat the newest tilts.
        fresh = jnp.arange(_ROUNDS * _ADDED)[:, None] >= turn * _ADDED
        known = [
            jnp.where(fresh, jnp.tile(part, (_ROUNDS, 1)), old) for part, old in zip(new, known, strict=True)
        ]
        return known, _proposed(forest, entries, *known)

    first = jnp.array([0.0, -reach, *np.linspace(-2, 2, _ADDED - 2), reach])[:, None]
    first *= jnp.arange(forest.large + 1) < forest.large
    widths = forest.large + 1, len(forest.owners), len(forest.owners)
    known = [jnp.zeros((_ROUNDS * _ADDED, width)) for width in widths]
    known, proposed = lax.fori_loop(0, _ROUNDS, refine, (known, first))
    return known[0], proposed[0]
