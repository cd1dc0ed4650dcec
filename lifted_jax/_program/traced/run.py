"""One forward pass of a rolled program. Here the items are the first axis of every array, and a batch is `vmap`'s."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lifted_jax._arrays import Ints, groups, join, runs
from lifted_jax._program.loops import Loop, Rolled
from lifted_jax._program.steps import ProgramStep, Shape
from lifted_jax._program.traced.arrays import entries, take
from lifted_jax._program.traced.semirings import TracedLogs, TracedSemiring
from lifted_jax._program.traced.windows import fill
from lifted_jax._program.windows import lay_out

Pool = Callable[[Ints, Shape], Array]  # from the numbers of some tables of one shape, to those tables
LOGS = TracedLogs()
_FEW_TABLES = 32  # in a program whose messages cannot drift far from 0, and so need no scaling


class Trace:
    """A trace is every table of a program, and the tops whose sum is its value.

    Args:
        inputs: The tables of each input by row, or None for one that no step reads. Logs must be finite. Probabilities
            must be scaled already, and their tops are the caller's.
        counted: For each input, which of its factors count, or None if all do.
        key: With one, the gradient of the value is a random world.
        quick: Whether to leave unscaled what seldom needs it: each variable's own field, and a tiny program's messages.
            Otherwise every table has a top, as a bound on the rounding needs.
        zero: A scalar 0 of the tables' type, which is batched and sharded as they are.
    """

    def __init__(
        self,
        rolled: Rolled,
        inputs: Sequence[Array | None],
        zero: Array,
        semiring: TracedSemiring = LOGS,
        counted: Sequence[Array | None] | None = None,
        key: Array | None = None,
        quick: bool = False,
    ) -> None:
        self.program, self.semiring, self.zero, self._key = rolled.program, semiring, zero, key
        self.tops: list[tuple[Ints, Array]] = []  # with the numbers of their tables
        self._is_unscaled = quick and self.program.first[-1] <= _FEW_TABLES
        self._pools: list[Pool] = []
        self._pool_of = np.zeros(len(self.program.counts), np.int64)  # by source
        self._inputs: dict[int, tuple[Array, Array | None]] = {}
        for source, (table, flags) in enumerate(zip(inputs, counted or [None] * len(inputs), strict=True)):
            if table is not None and self.program.counts[source]:
                is_field = table.ndim == 2 and len(table) == self.program.counts[source]
                self._add_input(
                    source, table, flags, scaled=isinstance(semiring, TracedLogs) and not (quick and is_field)
                )
        self._add_pool([self.program.unit], lambda numbers, _: jnp.zeros(len(numbers), zero.dtype))
        if rolled.windowed:
            self._run_windows(rolled.windowed)
        for loop in rolled.loops:
            self._run_loop(loop)

    @property
    def value(self) -> Array:
        copies = self.program.copies
        terms = (tops if copies is None else tops * copies[own].astype(tops.dtype) for own, tops in self.tops)
        return sum((own.sum() for own in terms), self.zero)

    def tables(self, numbers: Ints) -> Array:
        """Some tables of one shape, by number."""
        sources = np.searchsorted(self.program.first, numbers, "right") - 1
        parts, shape = list(groups(self._pool_of[sources])), self.program.shapes[sources[0]]
        found = [self._pools[self._pool_of[sources[part[0]]]](numbers[part], shape) for part in parts]
        return found[0] if len(found) == 1 else take(jnp.concatenate(found), np.argsort(join(parts)))

    def _numbers(self, sources: Any) -> Ints:
        first, sources = self.program.first, np.ravel(sources).astype(np.int64)
        return runs(first[sources], first[sources + 1] - first[sources])[1]

    def _add_pool(self, sources: Any, pool: Pool) -> None:
        self._pool_of[sources] = len(self._pools)
        self._pools.append(pool)

    def _step(self, source: int) -> ProgramStep:
        return self.program.steps[source - self.program.unit - 1]

    def _noise(self, *shape: int) -> Array | None:
        if self._key is None:
            return None
        self._key, key = jax.random.split(self._key)
        return jax.random.gumbel(key, shape, self.zero.dtype)

    def _add_input(self, source: int, table: Array, counted: Array | None, scaled: bool) -> None:
        rows, first = self.program.inputs[source].rows, self.program.first[source]
        if scaled:
            table, tops = LOGS.scaled(table)
            tops = jnp.broadcast_to(tops, rows.shape) if len(tops) == 1 else take(tops, rows)
            self.tops.append((self._numbers(source), _masked(tops, counted)))
        self._inputs[source] = table, counted

        def pool(numbers: Ints, _: Shape) -> Array:
            items = numbers - first
            return _masked(take(table, rows[items]), None if counted is None else take(counted, items))

        self._add_pool([source], pool)

    def _run_windows(self, sources: list[int]) -> None:
        assert isinstance(self.semiring, TracedLogs)
        memory = lay_out(self.program, sources)
        inputs = [self.tables(numbers).ravel() for numbers in memory.inputs if len(numbers)]
        # Under a user's jit, XLA would otherwise spend long on folding these constants.
        windows = lax.optimization_barrier(jax.tree.map(jnp.asarray, memory.windows))
        flat = jnp.concatenate([jnp.zeros(0, self.zero.dtype), *inputs]) + self.zero
        slots, tops = fill(self.semiring.maximised, windows, flat, self._noise(*windows.slots.shape[1:]))

        def pool(numbers: Ints, shape: Shape) -> Array:
            found = entries(slots, memory.base[numbers, None] + np.arange(math.prod(shape)))
            return (found - entries(tops, numbers)[:, None]).reshape(-1, *shape)

        self._add_pool(sources, pool)
        scalars = self._numbers([source for source in sources if not self.program.shapes[source]])
        others = self._numbers([source for source in sources if self.program.shapes[source]])
        self.tops += [(scalars, entries(slots, memory.base[scalars])), (others, entries(tops, others))]

    def _operand(self, sources: Ints, operand: int) -> tuple[Any, Callable[[Any], Array]]:
        """What a scan over these steps is given for one operand, and the way from that to each step's tables.

        A table that they all share is not given, so it is never copied.
        """
        program = self.program
        numbers = np.stack([program.numbers(self._step(source), operand) for source in sources])
        source = int(np.searchsorted(program.first, numbers.min(), "right")) - 1
        if source in self._inputs and numbers.max() < program.first[source + 1]:
            (table, counted), items = self._inputs[source], numbers - program.first[source]
            if np.ptp(rows := program.inputs[source].rows[items]) == 0:
                shared = table[rows.flat[0]][None]
                return None if counted is None else take(counted, items), partial(_masked, shared)
        found = self.tables(numbers.ravel())
        return found.reshape(*numbers.shape, *found.shape[1:]), lambda tables: tables

    def _result(
        self, step: ProgramStep, operands: list[Array], noise: Array | None
    ) -> tuple[Array, Array | None]:
        axes, item = (
            [0 if len(own) > 1 else None for own in operands],
            partial(self.semiring.step, step.kernel),
        )
        operands = [own if len(own) > 1 else own[0] for own in operands]
        if step.count == 1:
            tables = item(operands, None if noise is None else noise[0])[None]
        else:
            tables = jax.vmap(item, (axes, 0), axis_size=step.count)(operands, noise)
        return (tables, None) if self._is_unscaled and step.kernel.result else self.semiring.scaled(tables)

    def _run_loop(self, loop: Loop) -> None:
        (repeats, period), steps = loop.sources.shape, [self._step(source) for source in loop.sources[0]]
        given, readers, carried = {}, {}, {}
        for place, links in enumerate(loop.links):
            for operand, link in enumerate(links):
                if link is None:
                    given[place, operand], readers[place, operand] = self._operand(
                        loop.sources[:, place], operand
                    )
                elif link.distance > place:
                    carried[place, operand] = (
                        self.tables(self.program.numbers(steps[place], operand)) + self.zero
                    )
        noises = [self._noise(repeats, step.count, step.kernel.terms) for step in steps]

        def repeat(carried: dict, data: tuple[dict, list]) -> tuple[dict, list[tuple[Array, Array | None]]]:
            results: list[tuple[Array, Array | None]] = []

            def linked(place: int, operand: int) -> Array:
                distance, items = loop.links[place][operand] or (0, ())
                return take(results[(place - distance) % period][0], np.array(items))

            for place, step in enumerate(steps):
                keys = [(place, operand) for operand in range(len(step.operands))]
                known = {key: readers[key](data[0][key]) for key in keys if key in readers} | carried
                operands = [known[key] if key in known else linked(*key) for key in keys]
                results.append(self._result(step, operands, data[1][place]))
            return {key: linked(*key) + self.zero for key in carried}, results

        if repeats == 1:
            results = repeat({}, jax.tree.map(lambda array: array[0], (given, noises)))[1]
        else:
            stacked = lax.scan(repeat, carried, (given, noises), repeats)[1]
            results = jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), stacked)
        for sources, (tables, tops) in zip(loop.sources.T, results, strict=True):
            own = self._numbers(sources)
            if tops is not None:
                self.tops.append((own, tops))
            self._add_pool(
                sources, lambda numbers, _, t=tables, own=own: take(t, np.searchsorted(own, numbers))
            )


def _masked(tables: Array, counted: Array | None) -> Array:
    return tables if counted is None else jnp.where(counted.reshape(-1, *[1] * (tables.ndim - 1)), tables, 0)
