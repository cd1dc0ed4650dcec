"""The things that counts add up: binary variables, and the states of cells of variables with many states."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from lifted_jax._arrays import (
    Floats,
    Ints,
    Sparse,
    classes,
    columns,
    find,
    join,
    runs,
    starts,
    summed,
    unique,
)
from lifted_jax._ground.terms import check_entries
from lifted_jax._methods.counts.statement import Counts, Statement
from lifted_jax._models.atoms import Family


@dataclass(frozen=True, eq=False)
class VariableCells:
    """The variables of a predicate with many states, sorted by all the counts that they are in."""

    family: Family
    cell: Ints
    examples: Ints  # a variable of each cell

    @property
    def slots(self) -> int:
        return len(self.examples) * self.family.states


@dataclass(frozen=True, eq=False)
class Units:
    """The things that groups count.

    The binary variables come first, by their `keys`. The slots of each predicate follow, cell by cell.
    """

    keys: Ints
    cells: dict[str, VariableCells]

    @staticmethod
    def of(statement: Statement, many_states: dict[str, Family]) -> "Units":
        counts = statement.counts
        gates = join(tally.gate[tally.gate >= 0] for tally in statement.tallies)
        keys = unique(join([gates, *(part.unit for part in counts if part.predicate is None)]))
        cells = {}
        for name, family in many_states.items():
            check_entries(family.count)
            labels = [part.cells for part in counts if part.predicate == name and part.cells is not None]
            examples, cell = classes(columns([np.zeros(family.count, np.int64), *labels], family.count))
            cells[name] = VariableCells(family, cell, examples)
            check_entries(10 * cells[name].slots, family.predicate.place)
        return Units(keys, cells)

    @cached_property
    def first(self) -> dict[str, int]:
        """The first slot of each predicate."""
        first = len(self.keys) + starts(np.array([cells.slots for cells in self.cells.values()], np.int64))
        return dict(zip(self.cells, first.tolist(), strict=False))

    @cached_property
    def owner(self) -> Ints:
        """Each unit's binary variable or, after those, its cell."""
        states = join(np.full(len(cells.examples), cells.family.states) for cells in self.cells.values())
        return runs(0, join([np.ones(len(self.keys)), states]))[0]

    @cached_property
    def population(self) -> Floats:
        """The number of variables that each owner stands for."""
        return join(
            [np.ones(len(self.keys)), *(np.bincount(c.cell) for c in self.cells.values())], np.float64
        )

    def matrix(self, counts: Counts) -> Sparse:
        """The coefficients of the counts, with a column for each unit."""
        rows, count = len(counts.offsets), len(self.owner)
        if counts.predicate is None:
            return summed(counts.row, find(self.keys, counts.unit), counts.coefficient, (rows, count))
        cells = self.cells[counts.predicate]
        states = cells.family.states
        coarse = (
            np.zeros(len(cells.examples), np.int64) if counts.cells is None else counts.cells[cells.examples]
        )
        cell, state = runs(0, np.full(len(coarse), states))
        slots = (coarse.max(initial=0) + 1) * states
        finer = self.first[counts.predicate] + np.arange(cells.slots)
        refinement = summed(coarse[cell] * states + state, finer, np.ones(cells.slots), (slots, count))
        return sparse.csr_array(
            summed(counts.row, counts.unit, counts.coefficient, (rows, slots)) @ refinement
        )
