"""One pass up a diagram, by a scan for each stretch of its levels."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lifted_jax._program.levels import Scans
from lifted_jax._program.traced.arrays import never, take
from lifted_jax._program.traced.semirings import TracedLogs
from lifted_jax._runtime.indexing import add, get


def _label_scores(
    scans: Scans, tables: Sequence[Array | None], zero: Array, semiring: TracedLogs
) -> tuple[Array, Array]:
    """The score of every label, and what all paths share: the tables' tops, and the factors on no variable."""
    last = scans.stretches[-1]
    count, shared = last.first + last.length * len(last.children), zero
    scores = jnp.broadcast_to(zero, (count,))
    for number, (group, table) in enumerate(zip(scans.diagram.network.groups, tables, strict=True)):
        if table is not None and not group.scopes.shape[1]:
            shared += take(table, group.rows).sum()
        elif table is not None and number in scans.terms:
            (read, labels), uses = scans.terms[number], scans.uses[number]
            table, tops = semiring.scaled(table)
            shared += (tops[: len(uses)] * uses.astype(tops.dtype)).sum()
            scores = add(scores, labels.astype(np.int32), take(table.ravel(), read))
    return scores, shared


def diagram_value(
    scans: Scans, tables: Sequence[Array | None], zero: Array, semiring: TracedLogs, key: Array | None = None
) -> Array:
    """The value of a diagram. Its derivative is the marginals, the best world or, with a key, a random world.

    Args:
        tables: The finite log tables of each group by row, or None for a group whose tables are 0.
        zero: A scalar 0 of the tables' type, which is batched and sharded as they are.
    """

    def level(below: Array, data: tuple) -> tuple[Array, Array]:
        children, labels, scores, noise = data
        terms = get(below, children) + (scores[:, None] if labels is None else get(scores, labels))
        values = semiring.eliminated(terms, noise)
        top = lax.stop_gradient(values).max()
        return values - top, top

    (scores, value), below = _label_scores(scans, tables, zero, semiring), zero[None]
    for number, stretch in reversed(list(enumerate(scans.stretches))):
        levels, states, width = stretch.children.shape
        own = scores[stretch.first : stretch.first + levels * stretch.length].reshape(levels, -1)
        noise = None
        if key is not None:
            noise = jax.random.gumbel(jax.random.fold_in(key, number), (levels, states), zero.dtype)
        below = jnp.pad(below, (0, width - len(below)), constant_values=never(zero.dtype))
        below, tops = lax.scan(level, below, (stretch.children, stretch.labels, own, noise), reverse=True)
        below, value = below[: stretch.nodes], value + tops.sum()
    return value + below[0]
