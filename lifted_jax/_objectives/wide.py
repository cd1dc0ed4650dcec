"""Messages from counts and wide conjunctions, which are never written out as tables.

Everything is in logs, with the factor axis last. Each outgoing message leaves out its own variable's incoming one, and
never divides by it, so a zero may be any finite floor. It is right up to a constant.
"""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

Messages = Float[Array, "2 variables factors"]
ByFactor = Float[Array, " factors"]


def _nothing(like: Array) -> float:
    """A log weight that is below any floor, and finite when a few are added up."""
    return float(jnp.finfo(like.dtype).min) / 16


def _correlate(long: Array, short: Array, length: int, maximise: bool) -> Array:
    """Entry i combines long[i + j] + short[j] over all j. The first axis of `long` must be long enough for that."""
    combine = jnp.maximum if maximise else jnp.logaddexp

    def add(total: Array, j: Array) -> tuple[Array, None]:
        return combine(total, lax.dynamic_slice_in_dim(long, j, length) + short[j]), None

    return lax.scan(add, long[:length] + short[0], jnp.arange(1, len(short)))[0].clip(_nothing(long))


def _padded(table: Array, before: int, length: int) -> Array:
    widths = [(before, max(length - before - len(table), 0))] + [(0, 0)] * (table.ndim - 1)
    return jnp.pad(table, widths, constant_values=_nothing(table))


def count_messages(
    tables: Float[Array, "counts factors"], incoming: Messages, maximise: bool = False
) -> tuple[Messages, ByFactor]:
    """The messages from factors that score the number of ones, and the log of each factor's total weight.

    They pass up and down a balanced tree of convolutions (Tarlow and others, 2012), so the work is the number of
    variables times the length of the tables. Counts past their end are forbidden.
    """
    variables, factors = incoming.shape[1:]
    always_zero = _padded(jnp.zeros((1, 1, factors), incoming.dtype), 0, 2)
    inside, levels = incoming, []
    while inside.shape[1] > 1:
        nodes = inside.shape[1]
        if nodes % 2:
            inside = jnp.concatenate([inside, _padded(always_zero, 0, len(inside))[: len(inside)]], 1)
        left, right = inside[:, 0::2], inside[:, 1::2]
        levels.append((nodes, jnp.stack([right, left], 2)))
        length = min(2 * len(inside) - 1, len(tables))
        inside = _correlate(
            _padded(left, len(left) - 1, len(left) - 1 + length), right[::-1], length, maximise
        )
    outside = _padded(tables[:, None], 0, len(inside))
    totals = _correlate(outside, inside, 1, maximise)[0, 0]
    for nodes, siblings in reversed(levels):
        above = _padded(outside[:, :, None], 0, 2 * len(siblings) - 1)
        outside = _correlate(above, siblings, len(siblings), maximise).reshape(len(siblings), -1, factors)[
            :, :nodes
        ]
    return outside[:2, :variables], totals


def conjunction_messages(
    scores: ByFactor, incoming: Messages, maximise: bool = False
) -> tuple[Messages, ByFactor]:
    """The messages from factors that score when all their variables are 1, and the log of each one's total weight."""
    combine, running = (jnp.maximum, lax.cummax) if maximise else (jnp.logaddexp, lax.cumlogsumexp)
    either = combine(*incoming)
    false, true = incoming - either

    def before(false: Array, true: Array) -> tuple[Array, Array]:
        """The weights with which the variables before each one, and then all, are all 1 and are not."""
        every = jnp.cumsum(jnp.pad(true, ((1, 0), (0, 0))), 0)
        return every, _padded(running(every[:-1] + false, 0), 1, 0)

    all_before, some_before = before(false, true)
    all_after, some_after = (part[-2::-1] for part in before(false[::-1], true[::-1]))
    broken = combine(some_before[:-1], all_before[:-1] + some_after)
    if_true = combine(broken, scores + all_before[:-1] + all_after)
    totals = either.sum(0) + combine(some_before[-1], scores + all_before[-1])
    return jnp.stack([jnp.zeros_like(if_true), if_true]), totals
