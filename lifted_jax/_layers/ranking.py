"""The k best worlds of an exact layer, which are the k best derivations of its program."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lifted_jax import _limits
from lifted_jax._arrays import join, starts
from lifted_jax._errors import InputError, LimitError
from lifted_jax._layers.engine import LayerEngine, lenient
from lifted_jax._layers.ground import Ground
from lifted_jax._layers.parts import Example, Name, States
from lifted_jax._program.loops import Rolled
from lifted_jax._program.traced.derivations import best_derivations
from lifted_jax._program.traced.run import Trace
from lifted_jax._program.windows import lay_out


def _ranked(engine: Ground, example: Example, k: int) -> tuple[dict[Name, States], Array]:
    """The states of the k best worlds by part, and which of those exist if the first does."""
    program, parts, names = engine.algorithm.program, engine.parts, list(engine.source.members)
    assert program is not None
    tables = engine._tables(example, engine.held(example), for_all=True)
    zero, sources = tables.zeros(), range(program.unit + 1, len(program.counts))
    layout = lay_out(program, sources)
    given = Trace(Rolled(program, [], []), tables.tables, zero, counted=tables.counted)
    inputs = jnp.concatenate([given.tables(own).ravel() for own in layout.inputs if len(own)]) + zero

    # The parts' unary tables are the first inputs.
    sizes = join(np.full(parts.counts[name], parts.states[name]) for name in names)
    assert np.array_equal(layout.base[: len(sizes)], 2 + starts(sizes)[:-1])
    worlds, exists = best_derivations(layout, inputs, k, int(sizes.sum()))
    ends = np.cumsum([parts.counts[name] * parts.states[name] for name in names])
    states = {
        name: own.reshape(k, parts.counts[name], -1).argmax(2).astype(jnp.int32)
        for name, own in zip(names, jnp.split(worlds, ends[:-1], 1), strict=True)
    }
    return states, exists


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
