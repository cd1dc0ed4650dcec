"""A model whose worlds are the matchings of a bipartite graph, and the way from its edges back to the model's names."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, find, ravel, starts, totals
from lifted_jax._errors import unsatisfiable
from lifted_jax._lift.selection import Selection, Wanted
from lifted_jax._models.atoms import Family
from lifted_jax._solve.beliefs import Beliefs, Layout, Trust

NO_KEY = -1  # of an edge that only says that its row is unmatched


@dataclass(frozen=True, eq=False)
class Bipartite:
    """A world gives each row one of its edges, and scores their sum.

    Each column is taken once or, if it is `optional`, at most once. The edges are distinct and sorted by row, and their
    scores finite. A row that may stay unmatched has an edge to an optional column of its own.
    """

    row: Ints
    column: Ints
    score: Floats
    rows: int
    optional: Bools

    @property
    def columns(self) -> int:
        return len(self.optional)

    @cached_property
    def first(self) -> Ints:
        """The first edge of each row, and then the number of edges."""
        return starts(np.bincount(self.row, minlength=self.rows))

    def row_maxima(self, values: Floats) -> Floats:
        return np.maximum.reduceat(values, self.first[:-1])

    def row_sums(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.first[:-1])

    def column_sums(self, values: Floats) -> Floats:
        return totals(self.column, values, self.columns)


def bipartite(
    row: Ints, column: Ints, score: Floats, rows: Bools, columns: Bools, may_turn: bool
) -> tuple[Bipartite, Ints]:
    """The graph of some finite edges, given which rows and columns may stay unmatched; and each edge's origin, or -1.

    If it `may_turn`, the rows are the side with fewer vertices that can be matched, since the bounds loosen with them.

    Raises:
        Contradiction: If a vertex that must be matched has no edge.
    """
    degrees = np.bincount(row, minlength=len(rows)), np.bincount(column, minlength=len(columns))
    if (~rows & (degrees[0] == 0)).any() or (~columns & (degrees[1] == 0)).any():
        raise unsatisfiable()
    row, column = (np.cumsum(degrees[0] > 0) - 1)[row], (np.cumsum(degrees[1] > 0) - 1)[column]
    rows, columns = rows[degrees[0] > 0], columns[degrees[1] > 0]
    if may_turn and (len(columns), columns.sum()) < (len(rows), rows.sum()):
        row, column, rows, columns = column, row, columns, rows
    idle = np.flatnonzero(rows)
    origin = np.append(np.arange(len(row)), np.full(len(idle), -1))
    row, column = np.append(row, idle), np.append(column, len(columns) + np.arange(len(idle)))
    order = np.argsort(row, kind="stable")
    optional = np.append(columns, np.ones(len(idle), bool))
    if len(optional) == len(rows):
        optional[:] = False
    score = np.append(score, np.zeros(len(idle)))
    return Bipartite(row[order], column[order], score[order], len(rows), optional), origin[order]


@dataclass(frozen=True, eq=False)
class Matching:
    """A model as a `constant` plus the score of a matching.

    Attributes:
        keys: The variable of each edge.
        states: The state that each edge gives its variable, where the rows are the variables. With None the variables
            are binary, and are 1 just if they have an edge that is taken.
        family: The unknown predicate, in a network.
        widest: The most states of a variable.
        allowance: The most that rounding in making this record can have moved a world's score.
    """

    graph: Bipartite
    keys: Ints
    states: Ints | None
    family: Family | None
    widest: int
    constant: float
    allowance: float

    @cached_property
    def _by_key(self) -> tuple[Ints, Ints]:
        """The edges in the order of their keys, and those keys."""
        order = np.argsort(self.keys, kind="stable")
        return order, self.keys[order]

    def edge_of(self, keys: Ints) -> Ints:
        """An edge of each variable, or -1."""
        order, ordered = self._by_key
        return np.append(order, -1)[find(ordered, keys)]

    def beliefs(
        self, chances: Floats, source: str, trust: Trust = Trust.GUESS, error: float = 0.0
    ) -> Beliefs:
        """Makes beliefs from the probability of each edge."""
        if self.states is None:
            ones = np.append(chances, 0.0).clip(0.0, 1.0)
            vector, first = np.column_stack([1 - ones, ones]).ravel(), 2 * np.arange(len(ones))
        else:
            vector, first = _RowChances(self, chances), self.widest * np.arange(self.graph.rows)
        layout = Layout(_Names(self), first)
        return Beliefs(layout, vector, source, trust, merit=math.inf, error=error, worth_pooling=False)

    def world(self, chosen: Ints, source: str, trust: Trust = Trust.GUESS) -> Beliefs:
        """The assignment in which each row takes its `chosen` edge."""
        return self.beliefs(totals(chosen, np.ones(len(chosen)), len(self.keys)), source, trust)

    def read(self, chosen: Ints, name: str | None, keys: Ints) -> Ints:
        """By world and by key, the states of some variables, from the edge that each row takes in each world."""
        edge = self.edge_of(keys)
        taken = chosen[:, self.graph.row[edge]]
        return (taken == edge).view(np.int8) if self.states is None else self.states[taken]


@dataclass(frozen=True, eq=False)
class _Names:
    """Numbers binary variables by their edges, with one more for those that have none, and others by their rows."""

    model: Matching

    def variables(self, name: str | None, keys: Ints) -> Ints:
        edge = self.model.edge_of(keys)
        return edge % (len(self.model.keys) + 1) if self.model.states is None else self.model.graph.row[edge]

    def select(self, name: str, is_wanted: Wanted) -> Selection | None:
        keys, family = self.model.keys, self.model.family
        wanted = keys[is_wanted(np.arange(len(keys))) & (keys != NO_KEY)]
        return family and Selection.with_rest(wanted, family.shape, False)


@dataclass(frozen=True, eq=False)
class _RowChances:
    """A vector with an entry for each row and state, of which only those with an edge are held."""

    model: Matching
    chances: Floats

    @cached_property
    def _listed(self) -> tuple[Ints, Floats]:
        assert self.model.states is not None
        places = self.model.graph.row * self.model.widest + self.model.states
        order = np.argsort(places, kind="stable")
        return places[order], np.append(self.chances[order], 0.0)

    def __getitem__(self, places: Ints, /) -> Floats:
        listed, chances = self._listed
        return chances[find(listed, places)]

    def candidates(self, name: str, level: float, most: int) -> Ints:
        model, likely = self.model, self.chances > level
        if model.family is None or model.states is None or name != model.family.predicate.name:
            return np.zeros(0, np.int64)
        return np.sort(
            ravel(model.family.atoms(model.keys[likely], model.states[likely]), model.family.shape)
        )
