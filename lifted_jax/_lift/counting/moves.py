"""What can happen to two constants in a domain recursion, by what it does to their types.

A constant's *type* is its group and its counts so far. At first its *group* is its cell. In a directed model a
constant decides only the pairs that it owns, so it stays on to receive the others. Its group then also has the
results that its incoming counts must come to.
"""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Bools, Ints, grid, starts
from lifted_jax._errors import LimitError
from lifted_jax._lift.counting.cells import CellModel
from lifted_jax._lift.counting.slots import Variable
from lifted_jax._lift.counting.tables import ABSENT, CellTable, CellTables

NONE = 0  # a move that is never made
NO_TYPE = -1
_MOST_TYPES = 200


class Move(NamedTuple):
    """Entries of a table that have the same effect.

    On a pair, they take the other constant from one type to another. On one constant, they end its turn.
    """

    table: CellTable
    rows: list[int]
    own: Variable | None  # the variable of the constant whose turn it is
    gain: tuple[int, ...]  # of its counts and the domain's
    source: int = NO_TYPE
    target: int = NO_TYPE


class Moves:
    """The types, and the moves that have been asked for so far. `singles` says which cells are one constant.

    Attributes:
        whole: Which tallies count for the whole domain.
        caps: For each group, the counts at which to stop counting.
        highest: For each group, the highest counts that the hard constraints allow.
        first: The type of each group that has counted nothing.
        group: Of each type.
        counts: Of each type.
        pending: Which types have yet to take their turn.
        turns: Those types, in the order of their turns.
        settled: Which types a constant may have at the end.
        periods: Of each tally, or 0.
        wrapped: What each type becomes after a turn, when a count that has reached its period goes back to 0.
    """

    def __init__(
        self, model: CellModel, tables: CellTables, cells: list[int], singles: Bools, population: int
    ) -> None:
        self._tables = tables
        self._directed = model.incoming is not None
        self._incoming = np.array([name in (model.incoming or ()) for name in model.tallies])
        self.all = [Move(tables.empty, [0], None, (0,) * len(model.tallies))]
        self._known: dict[tuple[int, int], list[int]] = {}

        domain = tables.on().results.max(0, initial=ABSENT)
        self.whole = np.array(
            [tally.result in {s.name for s in tables.on().slots} for tally in tables.tallies]
        )
        self._cells = list(cells)  # of each group
        results = [
            tables.on(cell).results.max(0, initial=ABSENT) for cell in cells
        ]  # the last that are possible
        self._staying: dict[tuple, int] = {}
        for cell in cells if self._directed else ():
            for promised in np.unique(self._promised(tables.on(cell)), axis=0):
                self._staying[cell, *promised.tolist()] = len(results)
                self._cells.append(cell)
                results.append(promised)
        last = np.where(self.whole, domain, results)
        caps = np.minimum(
            [tally.cap for tally in tables.tallies], np.where(self.whole, population**2, population) + 1
        )
        self.caps = np.where(last == ABSENT, 0, caps)
        self.highest = np.array([tables.highest(row) for row in last])

        shapes = np.where(self.whole, 1, np.minimum(self.caps, self.highest) + 1)
        sizes = [math.prod(shape) for shape in shapes.tolist()]
        if sum(sizes) > _MOST_TYPES:
            raise LimitError(f"the quantifiers' counts tell over {_MOST_TYPES} kinds of individual apart")
        self.first = starts(np.array(sizes))[:-1]
        self.group = np.repeat(np.arange(len(sizes)), sizes)
        self.counts = np.concatenate([grid(shape) for shape in shapes.tolist()])
        self._strides = np.array(sizes)[:, None] // np.cumprod(shapes, 1) * ~self.whole
        self.pending: Bools = self.group < len(cells)
        self.settled: Bools = ~self.pending & tables.agree(np.array(results)[self.group], self.counts).all(1)
        self.periods = np.array([tally.period for tally in tables.tallies])
        self.wrapped = self.type_of(self.group, np.where(self.counts == self.periods, 0, self.counts))
        # Any order would do. This one keeps the types with high counts nearly empty, so it reaches few histograms.
        types = np.flatnonzero(self.pending)
        self.turns = types[np.lexsort((-self.counts[types].sum(1), ~singles[self.group[types]]))]

    def type_of(self, group: Ints, counts: Ints) -> Ints:
        return self.first[group] + (self._strides[group] * counts).sum(-1)

    def next_type(self, histograms: Ints) -> Ints:
        """The type whose turn it is."""
        return self.turns[(histograms[..., self.turns] > 0).argmax(-1)]

    def are_related(self, own: int, other: int) -> bool:
        return self._tables.on(self._cell(own), self._cell(other)) is not self._tables.empty

    def between(self, own: int, other: int) -> list[int]:
        """The moves between constants of two types. The one that counts least for the first comes last."""
        if (own, other) not in self._known:
            self._known[own, other] = self._pair_moves(own, other)
        return self._known[own, other]

    def last(self, own: int) -> list[int]:
        """The moves of a constant with itself, once it has decided its pairs."""
        if (own, NO_TYPE) not in self._known:
            self._known[own, NO_TYPE] = self._last_moves(own)
        return self._known[own, NO_TYPE]

    def closing(self, counts: Ints) -> int:
        """The move on no constant, given the domain's counts, or NONE if they are not allowed."""
        table = self._tables.on()
        rows = np.flatnonzero(self._tables.agree(table.results, counts).all(1))
        gains = np.zeros((len(rows), len(counts)), np.int64)
        return next(iter(self._merged(table, rows, None, gains, NO_TYPE, np.full(len(rows), NO_TYPE))), NONE)

    def _cell(self, kind: int) -> int:
        return self._cells[self.group[kind]]

    def _promised(self, table: CellTable) -> Ints:
        return np.where(self._incoming, table.results, ABSENT)

    def _pair_moves(self, own: int, other: int) -> list[int]:
        group, other_group = self.group[[own, other]]
        variable = self._cell(own), 0
        other_variable = self._cell(other), int(self._cell(own) == self._cell(other))
        table = self._tables.on(variable[0], other_variable[0])
        gains = self._tables.gains(table, variable)
        counts = self.counts[other] + self._tables.gains(table, other_variable) * ~self.whole
        allowed = (self.counts[own] + gains <= self.highest[group]) & (counts <= self.highest[other_group])
        rows = np.flatnonzero(allowed.all(1))
        gains *= self.counts[own] < self.caps[group]
        targets = self.type_of(other_group, np.minimum(counts[rows], self.caps[other_group]))
        return self._merged(table, rows, variable, gains[rows], other, targets)

    def _last_moves(self, own: int) -> list[int]:
        variable = self._cell(own), 0
        table = self._tables.on(variable[0])
        gains = self._tables.gains(table, variable)
        counts = self.counts[own] + gains * ~self.whole
        allowed = (self._tables.agree(table.results, counts) | self._incoming).all(1)
        targets = np.full(len(counts), NO_TYPE)
        if self._directed:
            groups = np.array(
                [self._staying[variable[0], *row] for row in self._promised(table).tolist()], np.int64
            )
            allowed &= (counts <= self.highest[groups]).all(1)
            targets = self.type_of(groups, np.minimum(counts, self.caps[groups]))
        rows = np.flatnonzero(allowed)
        return self._merged(table, rows, variable, gains[rows] * self.whole, NO_TYPE, targets[rows])

    def _merged(
        self, table: CellTable, rows: Ints, own: Variable | None, gains: Ints, source: int, targets: Ints
    ) -> list[int]:
        """Adds a move for each distinct gain and target among these rows."""
        alike = defaultdict(list)
        for row, gain, target in zip(rows.tolist(), gains.tolist(), targets.tolist(), strict=True):
            alike[tuple(gain), target].append(row)
        first = len(self.all)
        for gain, target in sorted(alike, key=lambda effect: -sum(effect[0])):
            self.all.append(Move(table, alike[gain, target], own, gain, source, target))
        return list(range(first, len(self.all)))
