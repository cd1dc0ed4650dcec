"""A wide beam's steps on JAX's default device. Nodes and tables are padded, so one program serves every level."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lifted_jax._arrays import join, starts
from lifted_jax._buckets.beam_steps import (
    Arcs,
    Nodes,
    Stepped,
    maximising_step,
    sorted_by_context,
    summing_step,
)
from lifted_jax._buckets.levels import SearchLevel
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.padding import pad, padded_length

_SPARE = 8  # nodes beyond the width, since rounding may let resampling keep a few more


class _PaddedLevel(NamedTuple):
    """A level whose tables and then messages are runs of `entries`, which begins with a 0 for the padding to read."""

    entries: Any
    first: Any  # by state and by table: where its entries begin
    signs: Any  # 1 for a table, and -1 for a message
    offsets: Any  # by state: -inf for one that the level lacks
    strides: Any
    freed: Any  # a mask on the columns
    column: Any

    def gains(self, contexts: Array) -> Array:
        """How the heuristic changes, by state and by row of contexts."""
        indices = (self.strides.T @ contexts.astype(self.strides.dtype).T).astype(int)
        found = self.entries.take(self.first[:, :, None] + indices, mode="clip")
        return self.offsets[:, None] + (self.signs[:, None] * found).sum(1)


class _Padded:
    """The `HostOperations`, with results of a fixed length. Groups past the last are empty."""

    xp = jnp

    def __init__(self, length: int) -> None:
        self._length = length

    def grouped(self, contexts: Array, freed: Array) -> tuple[Array, Array, Array]:
        contexts = jnp.where(freed, 0, contexts)
        words = lax.bitcast_convert_type(
            contexts.reshape(self._length, -1, 8 // contexts.itemsize), np.uint64
        )
        order, begins = sorted_by_context(words, jnp)
        return contexts, order, jnp.flatnonzero(begins, size=self._length + 1, fill_value=self._length)

    def may_merge(self, order: Array, first: Array) -> bool:
        return True

    def _group(self, first: Array) -> Array:
        return jnp.zeros(self._length, np.int32).at[first].set(1, mode="drop").cumsum() - 1

    def merged(self, values: Array, first: Array, maximise: bool = False) -> Array:
        reduce = jax.ops.segment_max if maximise else jax.ops.segment_sum
        return reduce(values.T, self._group(first), self._length, indices_are_sorted=True).T

    def spread(self, by_group: Array, first: Array) -> Array:
        return by_group[:, self._group(first)]

    def may_exceed(self, mask: Array, count: int) -> bool:
        return True

    def positions(self, mask: Array) -> Array:
        return jnp.flatnonzero(mask, size=self._length, fill_value=mask.argmax())

    def written(self, contexts: Array, column: Array, states: Array) -> Array:
        return contexts.at[:, column].set(states.astype(contexts.dtype))


def beam_step(nodes: Nodes, level: _PaddedLevel, number: Array, width: int) -> tuple:
    """One padded step. It returns plain tuples, since a trace with named ones could not be kept in the cache."""
    step = maximising_step if nodes.covered is None else summing_step
    after, arcs, *numbers = step(nodes, level, number, width, _Padded(width + _SPARE))
    return tuple(after), tuple(arcs), *numbers


class CompiledLevels:
    """The levels of one component, with their tables on the device."""

    def __init__(self, levels: list[SearchLevel], width: int, nodes: Nodes) -> None:
        arrays = [np.zeros(1), *(array for level in levels for array in level.tables + level.sent)]
        first = starts(np.array([array.size for array in arrays]))
        self._levels, self._width = levels, width
        self._entries = engine.upload(pad(join(arrays, float), padded_length(first[-1], 2**16), float))
        self._first = np.split(first[1:-1], np.cumsum([level.strides.shape[1] for level in levels]))
        self._shape = max(level.size for level in levels), padded_length(max(map(len, self._first)), 4)
        self._index_type = np.result_type(*{level.strides.dtype for level in levels})
        self._example = self._arguments(nodes, 0, 0.0)

    def _padded(self, index: int) -> _PaddedLevel:
        level, (states, tables) = self._levels[index], self._shape
        lengths = pad(np.array([table.shape[1] for table in level.tables]), tables, np.int64)
        state, used = np.arange(states), np.arange(tables)
        return _PaddedLevel(
            entries=self._entries,
            first=pad(self._first[index], tables, np.int64)
            + state.clip(max=level.size - 1)[:, None] * lengths,
            signs=np.where(used < len(level.tables), 1.0, -1.0),
            offsets=np.where(state < level.size, -level.offset, -np.inf),
            strides=np.pad(level.strides, ((0, 0), (0, tables - level.strides.shape[1]))).astype(
                self._index_type
            ),
            freed=np.isin(np.arange(len(level.strides)), level.freed),
            column=np.int32(level.column),
        )

    def _arguments(self, nodes: Nodes, index: int, number: float) -> tuple[Nodes, _PaddedLevel, Any]:
        """The padding repeats the first node, with which it merges. For ln Z it has no weight."""
        length = self._width + _SPARE
        source = pad(np.arange(min(len(nodes.values), length)), length)
        padded = jax.tree.map(lambda array: array[source], nodes)
        if nodes.covered is not None:
            padded.values[len(nodes.values) :] = padded.covered[len(nodes.values) :] = 0.0
        return padded, self._padded(index), np.float64(number)

    def is_ready(self) -> bool:
        """Whether the step has been compiled. The first call starts that."""
        return bool(engine.prepare(beam_step, *self._example, width=self._width))

    def step(self, nodes: Nodes, index: int, number: float, clock: Clock) -> Stepped | None:
        """The step of one level, without its padding. It is None if the nodes before or after it do not fit."""
        count, length = len(nodes.values), self._width + _SPARE
        if count > length:
            return None
        arguments = self._arguments(nodes, index, number)
        after, arcs, kept, dropped, scale = engine.run(clock, beam_step, *arguments, width=self._width)
        if kept > length:
            return None
        after, by_node = jax.tree.map(lambda array: array[:kept].copy(), (after, arcs[3:]))
        order, first, shares = arcs[:3]
        arcs = Arcs(order * (order < count), first, shares[: self._levels[index].size].copy(), *by_node)
        return Stepped(Nodes(*after), arcs, kept, dropped, scale)
