"""The k best derivations of any program, by one loop over its windows and then Lawler's partition (1972).

A *derivation* is a world as the program reads it: one term of each root's row, and of each row that a chosen term
reads. Its rows are listed breadth first. Each later derivation copies an earlier one up to some place, takes another
term there, and then takes the best terms. So it falls short of that one by just what the other term does.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lifted_jax._program.traced.arrays import never
from lifted_jax._program.traced.windows import fill
from lifted_jax._program.windows import ONE, Memory, Windows
from lifted_jax._runtime.indexing import get, has_explicit_axes

_BEST = -1  # the choice of whichever term is best


def _follow(windows: Windows, roots: np.ndarray, memory: Array, choices: Array) -> tuple[Array, Array]:
    """The slots that a derivation reads, and how far each term of its rows falls short of the one chosen."""
    first_row = len(memory) - len(windows.own)
    none = memory[ONE].astype(jnp.int32)  # which is batched and sharded as the memory is
    by_row = windows.slots + none if has_explicit_axes() else windows.slots

    def visit(carry: tuple[Array, Array], item: tuple[Array, Array]) -> tuple[tuple, tuple]:
        (queue, end), (place, choice) = carry, item
        row = jnp.maximum(queue[place] - first_row, 0)
        slots = lax.dynamic_index_in_dim(by_row, row, 2, keepdims=False)
        terms = get(memory, slots).sum(0)
        choice = jnp.where(choice == _BEST, terms.argmax(), choice)
        read = jnp.where(place < end, slots[:, choice], ONE)
        gaps = terms[choice] - terms
        is_other = (place < end) & (jnp.arange(len(terms)) != choice) & (gaps < -never(gaps.dtype) / 2)
        is_row = read >= first_row
        ends = end + is_row.cumsum(dtype=end.dtype)
        queue = queue.at[jnp.where(is_row, ends - 1, len(queue))].set(read, mode="drop")
        return (queue, ends[-1]), (read, jnp.where(is_other, gaps, jnp.inf))

    start = jnp.pad(roots, (0, len(choices) - len(roots))) + none, len(roots) + none
    return lax.scan(visit, start, (jnp.arange(len(choices)), choices))[1]


def best_derivations(layout: Memory, inputs: Array, k: int, count: int) -> tuple[Array, Array]:
    """Which of the first `count` input entries each of the k best derivations reads, and which exist if the first does.

    Args:
        inputs: The entries of the input tables.
    """
    # Under a user's jit, XLA would otherwise spend long on folding these constants.
    windows = lax.optimization_barrier(jax.tree.map(jnp.asarray, layout.windows))
    roots = layout.base[np.flatnonzero(layout.windows.is_scalar)].astype(np.int32)
    memory = fill(True, windows, inputs, None)[0]
    zero, fan_in, places = memory[ONE], windows.slots.shape[1], jnp.arange(layout.followed)

    def rank(carry: tuple[Array, Array, Array], number: Array) -> tuple[tuple, tuple]:
        """Takes the best offer. Each derivation offers its losses by place and term, and `least` has their minima."""
        choices, offers, least = carry
        parent = least.argmin()
        loss, offer = least[parent], offers[parent].argmin()
        place, term = jnp.where(number > 0, offer // fan_in, -1), offer % fan_in
        own = jnp.where(places == place, term.astype(choices.dtype), choices[parent])
        read, gaps = _follow(windows, roots, memory, own)
        new = jnp.where(places[:, None] > place, loss + gaps, jnp.inf).ravel()
        offers = offers.at[parent, offer].set(jnp.inf).at[number].set(new)
        least = least.at[parent].set(offers[parent].min()).at[number].set(new.min())
        is_read = jnp.full(2 + count, zero > 0).at[read].set(True, mode="drop")[2:]
        return (choices.at[number].set(own), offers, least), (is_read, loss < jnp.inf)

    start = (
        jnp.full((k, len(places)), _BEST, jnp.int8) + zero.astype(jnp.int8),
        jnp.full((k, len(places) * fan_in), jnp.inf, zero.dtype) + zero,
        jnp.full(k, jnp.inf, zero.dtype).at[0].set(0) + zero,
    )
    return lax.scan(rank, start, jnp.arange(k))[1]
