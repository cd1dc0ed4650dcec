"""The possible entries of a cell model's tables, and what each does to the counts.

A vector of counts has a column for each tally. One with a free argument counts for that constant, and one
with none counts for the whole domain.
"""

from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Bools, Ints, unravel
from lifted_jax._lift.counting.cells import CellModel
from lifted_jax._lift.counting.slots import Slot, Variable
from lifted_jax._lift.counting.support import Support
from lifted_jax._lift.counting.tape import Known, Tape, Tensor
from lifted_jax._numerics import LOG_ZERO

ONE, ZERO = 0, 1  # the entries that have these weights
ABSENT = -1  # the result of a tally that a table does not have
_UNBOUNDED = 2**30  # stands for a count with no upper end


class CellTable(NamedTuple):
    """A row for each possible entry: its local atoms' states, its tallies' results, and its number."""

    slots: list[Slot]
    states: Ints
    results: Ints
    entries: Ints


class CellTables:
    """The tables of a domain recursion's cells.

    The entries of `tensors` are numbered end to end. `empty` stands for a table that has no factor.
    """

    def __init__(self, model: CellModel, tape: Tape, support: Support) -> None:
        self._model = model
        self.tallies = list(model.tallies.values())
        self.tensors = [tape.constant(Known(("one or zero",), np.array([0.0, LOG_ZERO])))]
        self.empty = self._table([], np.zeros((1, 0), np.int64), np.array([ONE]))
        self._entries = 2
        self._tables = {
            cells: self._add(tape.add(factors), support) for cells, factors in model.tables.items()
        }

    def on(self, *cells: int) -> CellTable:
        """The table on these cells. The first of a pair is that of the constant that is being removed."""
        directed = self._model.incoming is not None
        return self._tables.get(cells if directed else tuple(sorted(cells)), self.empty)

    def gains(self, table: CellTable, variable: Variable) -> Ints:
        """What each entry adds to the counts of one of its constants, and to the domain's."""
        gains = np.zeros(table.results.shape, np.int64)
        for k, (name, tally) in enumerate(self._model.tallies.items()):
            for slot, states in zip(table.slots, table.states.T, strict=True):
                gains[:, k] += states * (
                    slot.name == name and slot.arguments[tally.counted :] in ((), (variable,))
                )
        return gains

    def agree(self, results: Ints, counts: Ints) -> Bools:
        """Whether each result is that of its count, or is absent."""
        ranges = [tally.range_of(counts[..., k]) for k, tally in enumerate(self.tallies)]
        return (results == ABSENT) | (results == np.stack(ranges, -1))

    def highest(self, results: Ints) -> Ints:
        """The highest count that gives each of these results."""
        ends = [[*np.minimum(np.ceil(tally.edges) - 1, _UNBOUNDED), _UNBOUNDED] for tally in self.tallies]
        highest = np.array([end[result] for end, result in zip(ends, results, strict=True)], np.int64)
        return np.where([tally.period for tally in self.tallies], _UNBOUNDED, highest)

    def _add(self, tensor: Tensor, support: Support) -> CellTable:
        context = tuple(i for i, axis in enumerate(tensor.axes) if axis not in self._model.local)
        slots = [axis for axis in tensor.axes if isinstance(axis, Slot) and axis in self._model.local]
        possible = support.of(tensor).any(context)
        flat = np.flatnonzero(possible)
        table = self._table(slots, unravel(flat, possible.shape), self._entries + flat)
        self._entries += possible.size
        self.tensors.append(tensor)
        return table

    def _table(self, slots: list[Slot], states: Ints, entries: Ints) -> CellTable:
        by_name = {slot.name: column for slot, column in zip(slots, states.T, strict=True)}
        results = [by_name.get(tally.result, np.full(len(states), ABSENT)) for tally in self.tallies]
        return CellTable(slots, states, np.column_stack(results), entries)
