"""Worlds that keep the hard constraints, for a layer whose own way to a world is not exact.

The engine's world stands if it is possible. Otherwise its marginals guide a search of the ground model, with restarts.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lifted_jax._errors import Refusal, within_limits
from lifted_jax._layers.backtracking import Backtracking, ByState, World
from lifted_jax._layers.engine import LayerEngine, in_every_example
from lifted_jax._layers.ground import Ground, example_tables
from lifted_jax._layers.parts import Example, Name, States
from lifted_jax._layers.sources import TableSource
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import Model
from lifted_jax._objectives.noise import hashed_uniform
from lifted_jax._program.traced.arrays import take
from lifted_jax._runtime.indexing import has_explicit_axes
from lifted_jax._solve import tuning


class _Best(NamedTuple):
    """What the descents so far have found."""

    world: World
    score: Array
    failures: World
    descents: Array
    steps: Array
    is_over: Array


def _seed(key: Array | None) -> Array:
    return jnp.uint32(0) if key is None else jax.random.bits(jax.random.fold_in(key, 1), dtype=np.uint32)


def _restarted(
    search: Backtracking,
    guides: list[ByState],
    key: Array | None,
    descents: int,
    is_needed: Array,
    zero: Array,
) -> _Best:
    """The best world of so many descents, or the first after them.

    They take the guides in turn: the log marginals if there are several, and then unary scores. With a key each state
    is drawn, and otherwise the later descents perturb their guide.
    """
    count, states = search.unary.shape
    seed = _seed(key)
    budget = max(min(tuning.SEARCH_STEPS, tuning.SEARCH_ENTRIES // search.step_entries), 4 * count)
    stacked, means = jnp.stack(guides), search.means(jax.nn.softmax(guides[0]))

    def descend(best: _Best) -> _Best:
        turn, rounds = best.descents % len(guides), (best.descents // len(guides)).astype(stacked.dtype)
        drawn = hashed_uniform(seed + best.descents.astype(np.uint32), (count, states + 1), stacked.dtype)
        noise, haste = -jnp.log(-jnp.log(drawn[:, 1:])), 1 + tuning.SEARCH_JITTER * drawn[:, 0]
        # A guide that keeps failing is trusted less and less.
        is_found = best.score > -jnp.inf
        guide = stacked[turn] / jnp.where(is_found, 1, 1 + rounds)
        if key is None:
            guide, noise = guide + tuning.SEARCH_NOISE * rounds.clip(None, 1) * noise, jnp.zeros_like(noise)
        patience = tuning.SEARCH_PATIENCE * jnp.where(is_found, 1, tuning.SEARCH_GROWTH**rounds)
        steps = jnp.minimum(count + patience, budget - best.steps).astype(jnp.int32)
        # Under `vmap` every example runs this, so those that have finished must not hold up the others.
        steps = jnp.where(best.is_over, 0, steps)
        counted = [jnp.where((turn == 0) & (len(guides) > 1), own, 0) for own in means]
        end = search.descend(guide, counted, noise, haste, best.failures, steps)
        score = jnp.where(end.is_complete, search.score(end.world), -jnp.inf)
        world, score = jnp.where(score > best.score, end.world, best.world), jnp.fmax(score, best.score)
        made, spent = best.descents + 1, best.steps + end.steps
        is_over = (end.depth < 0) | (spent + count > budget) | ((score > -jnp.inf) & (made >= descents))
        return _Best(world, score, end.failures, made, spent, is_over)

    zero += jnp.where(seed > 0, 0, 0)  # which is now batched and sharded as the key is too
    none = zero.astype(jnp.int32)
    blank = none + np.zeros(count, np.int32)
    return lax.while_loop(
        lambda best: ~best.is_over,
        descend,
        _Best(blank, zero - jnp.inf, blank, none, none, ~is_needed | (zero > 0)),
    )


class WorldSearch:
    """The search for one layer. The model is grounded when a world is first asked for."""

    def __init__(self, engine: LayerEngine, model: Model, source: Callable[[], TableSource]) -> None:
        self._engine, self._model, self._ground = engine, model, source

    @property
    def _is_needless(self) -> bool:
        if self._engine.keeps_constraints:
            return True
        return isinstance(self._model, MLN) and not any(own.hard for own in self._model._theory.formulas)

    @cached_property
    def _source(self) -> TableSource | None:
        """The ground model, unless it has no constraint or is too large to search."""
        if self._is_needless:
            return None
        if isinstance(self._model, MLN):
            theory = self._model._theory
            size = sum(map(theory.assignments, theory.formulas)) + sum(self._engine.parts.counts.values())
            if size > tuning.SEARCH_GROUNDINGS and not isinstance(self._engine, Ground):
                return None
        with jax.ensure_compile_time_eval():
            source = within_limits(self._ground)
        return None if isinstance(source, Refusal) else source

    def _search(self, example: Example, key: Array | None = None) -> Backtracking | None:
        if (source := self._source) is None:
            return None
        engine = self._engine
        labels = (
            example._replace(labels=engine.parts.evidence()).given(engine.held(example), engine.parts).labels
        )
        tables = example_tables(engine.parts, source, example, labels)
        if has_explicit_axes():
            tables = tables._replace(constant=tables.constant + jnp.where(_seed(key) > 0, 0, 0))
        return Backtracking(source.network, tables)

    def _placed(self, by_part: Mapping[Name, Array], rest: Array) -> Array:
        """The parts' arrays in the order of the network's variables. Any that they leave out is as in `rest`."""
        assert self._source
        for name, own in by_part.items():
            rest = rest.at[self._source.members[name].astype(np.int32), *map(slice, own.shape[1:])].set(own)
        return rest

    def world(self, example: Example, states: dict[Name, States], key: Array | None) -> dict[Name, States]:
        """The engine's states if they are a possible world or if no such world is found, and else the one found."""
        if (search := self._search(example, key)) is None:
            return states
        assert self._source
        members, unary, zero = self._source.members, search.unary, example.zero
        states = {name: own.astype(jnp.int32) for name, own in states.items()}
        stated = self._placed(states, jnp.full(len(unary), -1, jnp.int32) + zero.astype(jnp.int32))
        is_whole = sum(map(len, states.values())) == len(unary)
        stands = search.score(stated) > -jnp.inf if is_whole else jnp.zeros((), bool)

        def descended() -> tuple[World, Array]:
            least = jnp.finfo(zero.dtype).tiny
            logs = {n: jnp.log(jnp.fmax(own, least)) for n, own in self._engine.marginals(example).items()}
            guides, descents = [self._placed(logs, unary), unary], 1
            if key is None:
                guides.insert(
                    1,
                    unary + tuning.SEARCH_LOYALTY * jax.nn.one_hot(stated, unary.shape[1], dtype=zero.dtype),
                )
                affordable = tuning.SEARCH_POLISHING // (len(unary) * search.step_entries)
                descents = int(np.clip(affordable, len(guides), tuning.SEARCH_DESCENTS))
            best = _restarted(search, guides, key, descents, ~stands, zero)
            return best.world, best.score

        def mended() -> tuple[World, Array]:
            world = search.mended(stated.clip(0), _seed(key), key is not None)
            return world, search.score(world)

        def searched() -> dict[Name, States]:
            world, score = descended() if search.can_descend else mended()
            return {n: jnp.where(score > -jnp.inf, take(world, members[n]), own) for n, own in states.items()}

        return lax.cond(in_every_example(stands), lambda: states, searched)

    def finds(self, example: Example) -> Array | None:
        """Whether the search finds a world with the example's labels, or None if there is no search."""
        if (search := self._search(example)) is None or not search.can_descend:
            return None
        stands = search.score(search.unary.argmax(1)) > -jnp.inf
        return stands | (_restarted(search, [search.unary], None, 1, ~stands, example.zero).score > -jnp.inf)
