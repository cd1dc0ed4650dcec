"""The k best worlds of an exact layer, by Yanover and Weiss's best max-marginal first (2003).

Each world found is the best of a *cell*, which allows some states of each variable. A cell's max-marginals give its
runner-up, and a state that only the runner-up has. The best runner-up of all is the next world, and that state splits
its cell in two. So a world costs two passes over the program, however many variables there are.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lifted_jax import _limits
from lifted_jax._arrays import join, runs, starts
from lifted_jax._errors import InputError, LimitError
from lifted_jax._layers.engine import LayerEngine, lenient
from lifted_jax._layers.ground import Ground
from lifted_jax._layers.parts import Example, Name, States
from lifted_jax._program.loops import Rolled
from lifted_jax._program.traced.arrays import never
from lifted_jax._program.traced.regrets import regrets
from lifted_jax._program.traced.run import Trace
from lifted_jax._program.windows import lay_out


class _Cell(NamedTuple):
    """A cell and its best world. The arrays are over the states of all the variables.

    Attributes:
        loss, next_loss: How far its best world and its runner-up fall short of the best of all.
        next_state: A state that the runner-up has, and the best world has not.
    """

    is_allowed: Array
    world: Array
    loss: Array
    next_loss: Array
    next_state: Array


def _ranked(engine: Ground, example: Example, k: int) -> tuple[dict[Name, States], Array]:
    """The states of the k best worlds by part, and which of those exist if the first does."""
    program, parts, names = engine.algorithm.program, engine.parts, list(engine.source.members)
    assert program is not None
    tables = engine._tables(example, engine.held(example), for_all=True)
    zero, sources = tables.zeros(), range(program.unit + 1, len(program.counts))
    layout = lay_out(program, sources)
    # Under a user's jit, XLA would otherwise spend long on folding these constants.
    windows = lax.optimization_barrier(jax.tree.map(jnp.asarray, layout.windows))
    given = Trace(Rolled(program, [], []), tables.tables, zero, counted=tables.counted)
    inputs = jnp.concatenate([given.tables(own).ravel() for own in layout.inputs if len(own)]) + zero
    roots = layout.base[np.flatnonzero(layout.windows.is_scalar)].astype(np.int32)

    # The parts' unary tables are the first inputs.
    sizes = join(np.full(parts.counts[name], parts.states[name]) for name in names)
    assert np.array_equal(layout.base[: len(sizes)], 2 + starts(sizes)[:-1])
    variable, count = jnp.asarray(runs(0, sizes)[0], jnp.int32), int(sizes.sum())
    barred = never(zero.dtype)

    def cell(is_allowed: Array, loss: Array, world: Array, is_new: Array) -> _Cell:
        """A cell with its runner-up. An old one keeps its world, since another may tie with it."""
        own = jnp.concatenate([jnp.where(is_allowed, inputs[:count], barred), inputs[count:]])
        regret, best = (found[:count] for found in regrets(windows, roots, own))
        world = jnp.where(is_new, best, world)
        regret = jnp.where(world | (regret > -barred / 2), jnp.inf, regret)
        return _Cell(is_allowed, world, loss, loss + regret.min(), regret.argmin().astype(jnp.int32))

    def rank(number: Array, cells: _Cell) -> _Cell:
        """Splits a cell. The first rank takes the whole, so that the passes are compiled only once."""
        parent = cells.next_loss.argmin()
        old = jax.tree.map(lambda own: own[parent], cells)
        is_state = (jnp.arange(count) == old.next_state) & (number > 0)
        is_rival = (variable == variable[old.next_state]) & ~is_state & (number > 0)
        halves = jax.vmap(cell, (0, 0, None, 0))(
            old.is_allowed & ~jnp.stack([is_state, is_rival]),
            jnp.stack([old.loss, old.next_loss]),
            old.world,
            jnp.array([False, True]),
        )
        halves = halves._replace(next_loss=jnp.where(old.next_loss < jnp.inf, halves.next_loss, jnp.inf))
        return jax.tree.map(lambda own, new: own.at[parent].set(new[0]).at[number].set(new[1]), cells, halves)

    nothing, losses = jnp.zeros((k, count), bool) | (zero > 0), jnp.full(k, jnp.inf, zero.dtype) + zero
    cells = _Cell(~nothing, nothing, losses, losses.at[0].set(0), nothing[:, 0].astype(jnp.int32))
    cells = lax.fori_loop(0, k, rank, cells)
    ends = np.cumsum([parts.counts[name] * parts.states[name] for name in names])
    states = {
        name: own.reshape(k, parts.counts[name], -1).argmax(2).astype(jnp.int32)
        for name, own in zip(names, jnp.split(cells.world, ends[:-1], 1), strict=True)
    }
    return states, cells.loss < jnp.inf


def _check(engine: LayerEngine, k: int) -> Ground:
    if not isinstance(engine, Ground) or engine.algorithm.program is None:
        advice = "use lifted_jax.top_k" if engine.sums_exactly else "build it with lifted_jax.Exact()"
        raise InputError(f"top_k needs an exact ground layer, and this is by {engine.description}; {advice}")
    entries = engine.algorithm.program.entries
    if entries > _limits.RANKED_ENTRIES:
        cause = f"this layer has {entries:,} entries, and top_k's limit is {_limits.RANKED_ENTRIES:,}"
        raise LimitError(f"{cause}; use lifted_jax.top_k")
    states = k * sum(count * engine.parts.states[name] for name, count in engine.parts.counts.items())
    if states > _limits.TABLE_ENTRIES:
        cause = f"{k:,} worlds have {states:,} states in all, and the limit is {_limits.TABLE_ENTRIES:,}"
        raise LimitError(f"{cause}; ask for fewer")
    return engine


@partial(jax.jit, static_argnums=(0, 2))
@lenient()
def top_k(engine: LayerEngine, example: Example, k: int) -> tuple[Any, Array]:
    """The k best worlds and their scores. Past the last world, each state is -1 and the score is -inf."""
    engine = _check(engine, k)
    states, exists = _ranked(engine, lax.stop_gradient(example), k)

    def scored(own: dict[Name, States]) -> Array:
        return engine._labelled_excess(example.given(own, engine.parts), example.zero)

    scores = jnp.where(exists, jax.vmap(scored)(states), -jnp.inf)
    order = jnp.argsort(-scores, stable=True)  # rounding may have swapped two that nearly tie
    scores = scores[order]
    states = {name: jnp.where(scores[:, None] == -jnp.inf, -1, own[order]) for name, own in states.items()}
    return jax.vmap(lambda own: engine.parts.world(engine._shown(example, own, -1)))(states), scores
