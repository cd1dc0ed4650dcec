"""A builder writes a program one table at a time, and gathers like items of one level into steps."""

import heapq
import math
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from itertools import repeat
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Ints, groups
from lifted_jax._program.steps import MOST_OPERANDS, Input, Kernel, Piece, Program, ProgramStep, Shape, View

Scope = tuple[int, ...]

_STEP_ENTRIES = 2**22  # at most, in a step with several items, so that the clock is looked at between steps
_KEPT_KERNELS = 2**13  # models repeat a few shapes, and each kernel is slow to make


class Table(NamedTuple):
    """A table of a program that is being built, known by its source and its item there.

    Attributes:
        scope: Its variables. If it has an `index`, they are the axes of that.
        level: The most steps on a path from an input to it.
    """

    scope: Scope
    level: int
    source: int
    item: int
    index: Ints | None = None  # pyright: ignore


class _Batch(NamedTuple):
    source: int
    level: int
    kernel: Kernel
    items: list[Sequence[Table]]


class Builder:
    """The axes of a table that it makes are its variables in ascending order.

    Args:
        sizes: The number of states of each variable.
        batched: The most entries in a joined table that shares a step with others.
    """

    def __init__(self, inputs: list[Input], sizes: list[int], batched: float = math.inf) -> None:
        self.inputs, self.sizes, self.batched = inputs, sizes, batched
        self.entries = 0
        self._kernels: dict[Hashable, Kernel] = {}
        self._open: dict[tuple[int, Kernel], _Batch] = {}
        self._batches: list[_Batch] = []

    def unit(self, index: Ints, scope: Scope) -> Table:
        """A constant table. Its index is 0 where it allows the states of its variables, and else `NO_ENTRY`."""
        return Table(scope, 0, len(self.inputs), 0, index)

    def size(self, scope: Sequence[int]) -> int:
        return math.prod(map(self.sizes.__getitem__, scope))

    def join(self, tables: Sequence[Table], eliminated: Scope = (), maximised: bool = False) -> Table:
        """The product of any number of tables, with some variables eliminated."""
        if len(tables) <= MOST_OPERANDS:
            ordered = sorted(tables, key=lambda table: (self.size(table.scope), table.scope, table.level))
            return self.step(ordered, eliminated, maximised)
        queue = [
            (self.size(table.scope), table.scope, table.level, i, table) for i, table in enumerate(tables)
        ]
        heapq.heapify(queue)
        while len(queue) > MOST_OPERANDS:
            smallest = [
                heapq.heappop(queue) for _ in range(min(MOST_OPERANDS, len(queue) - MOST_OPERANDS + 1))
            ]
            made = self.step([entry[-1] for entry in smallest])
            heapq.heappush(queue, (self.size(made.scope), made.scope, made.level, smallest[0][3], made))
        return self.step([entry[-1] for entry in sorted(queue)], eliminated, maximised)

    def step(
        self,
        tables: Sequence[Table],
        eliminated: Scope = (),
        maximised: bool = False,
        kept: Scope | None = None,
    ) -> Table:
        """The product of a few tables, with some variables eliminated. Its axes are `kept`, if that is given."""
        if kept is None:
            kept = tuple(sorted({v for table in tables for v in table.scope}.difference(eliminated)))
        scope = eliminated + kept
        shape = tuple(map(self.sizes.__getitem__, scope))
        axes = tuple([tuple(map(scope.index, table.scope)) for table in tables])
        indices = [table.index for table in tables]
        key = shape, len(eliminated), maximised, axes, *map(id, indices)
        if (kernel := self._kernels.get(key)) is None:
            if all(index is None for index in indices):
                kernel = kernel_of(shape, len(eliminated), maximised, *axes)
            else:
                kernel = Kernel(
                    shape, len(eliminated), maximised, tuple(map(View, repeat(shape), axes, indices))
                )
            self._kernels[key] = kernel
        level = 1 + max([table.level for table in tables])
        batch = self._open.get((level, kernel))
        if (
            batch is None
            or kernel.entries > self.batched
            or kernel.entries * len(batch.items) > _STEP_ENTRIES
        ):
            batch = _Batch(len(self.inputs) + 1 + len(self._batches), level, kernel, [])
            self._open[level, kernel] = batch
            self._batches.append(batch)
        batch.items.append(tables)
        self.entries += kernel.entries
        return Table(kept, level, batch.source, len(batch.items) - 1)

    def sources(self) -> list[int]:
        """The program's number for each source of a `Table`, since steps are sorted by level."""
        first = len(self.inputs) + 1
        ranks = np.argsort(np.argsort([batch.level for batch in self._batches], kind="stable"))
        return [*range(first), *(first + ranks).tolist()]

    def program(self) -> Program:
        sources = self.sources()

        def pieces(tables: Sequence[Table]) -> list[Piece]:
            if len(tables) == 1:
                return [Piece(sources[tables[0].source], slice(tables[0].item, tables[0].item + 1))]
            return pieces_of(*np.array([(sources[table.source], table.item) for table in tables]).T)

        ordered = sorted(self._batches, key=lambda batch: batch.level)
        steps = (
            ProgramStep(b.kernel, len(b.items), tuple(map(pieces, zip(*b.items, strict=True))))
            for b in ordered
        )
        return Program(self.inputs, list(steps))


def pieces_of(sources: Ints, items: Ints) -> list[Piece]:
    """An operand's pieces, from the source and the item of the table that each of a step's items reads."""
    if (sources == sources[0]).all():
        return [Piece(int(sources[0]), items)]
    return [Piece(int(sources[places[0]]), items[places], places) for places in groups(sources)]


def input_tables(source: int, scopes: Ints) -> Iterator[Table]:
    """The tables of an input whose factors have these scopes."""
    return (Table(scope, 0, source, item) for item, scope in enumerate(map(tuple, scopes.tolist())))


@lru_cache(_KEPT_KERNELS)
def kernel_of(shape: Shape, eliminated: int, maximised: bool, *axes: Shape) -> Kernel:
    """A kernel whose operands have these axes of the joined table. A search meets the same ones again and again."""
    return Kernel(shape, eliminated, maximised, tuple([_view(shape, own) for own in axes]))


_view = lru_cache(_KEPT_KERNELS)(View)
