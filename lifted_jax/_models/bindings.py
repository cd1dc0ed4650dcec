"""Tables of constants for logical variables, and their natural join."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lifted_jax._arrays import Ints, classes, columns, runs, starts
from lifted_jax._models.logic import Term


@dataclass(frozen=True)
class Bindings:
    """Rows of constants for some logical variables, each standing for a signed count of groundings."""

    values: Mapping[str, Ints]
    count: Ints

    def __len__(self) -> int:
        return len(self.count)

    def __neg__(self) -> Bindings:
        return Bindings(self.values, -self.count)

    def take(self, rows: Ints, more: Mapping[str, Ints] | None = None) -> Bindings:
        """Selects these rows, with `more` columns beside them."""
        values = {name: column[rows] for name, column in self.values.items()}
        return Bindings({**values, **(more or {})}, self.count[rows])

    def table(self, terms: Iterable[Term]) -> Ints:
        """A column of constants for each of the terms."""
        values = [self.values[term] if isinstance(term, str) else np.full(len(self), term) for term in terms]
        return columns(values, len(self))

    def expanded(self, names: Iterable[str], sizes: Mapping[str, int]) -> Bindings:
        """The rows, repeated for every constant of the named variables that they do not bind."""
        rows = self
        for name in names:
            if name not in rows.values:
                row, constant = runs(0, np.full(len(rows), sizes[name]))
                rows = rows.take(row, {name: constant})
        return rows

    @staticmethod
    def matching(terms: Sequence[Term], atoms: Ints) -> tuple[Bindings, Ints]:
        """The bindings under which these terms are one of the atoms, and the position of that atom."""
        axis = {term: terms.index(term) for term in terms if isinstance(term, str)}
        fits = np.ones(len(atoms), bool)
        for position, term in enumerate(terms):
            fits &= atoms[:, position] == (atoms[:, axis[term]] if isinstance(term, str) else term)
        kept = np.flatnonzero(fits)
        return Bindings({name: atoms[kept, axis[name]] for name in axis}, np.ones(len(kept), np.int64)), kept

    @staticmethod
    def total(parts: list[Bindings], names: list[str]) -> Bindings:
        """The parts on these variables only, with equal rows added and those that cancel gone."""
        table = np.concatenate([part.table(names) for part in parts])
        counts = np.concatenate([part.count for part in parts])
        first, label = classes(table)
        count = np.zeros(len(first), counts.dtype)
        np.add.at(count, label, counts)
        kept = np.flatnonzero(count != 0)
        return Bindings(dict(zip(names, table[first[kept]].T, strict=True)), count[kept])


UNBOUND = Bindings({}, np.ones(1, np.int64))  # joining with it changes nothing


class Join:
    """The natural join of two tables. Its `size` is known before its rows are listed, so that it can be refused."""

    def __init__(self, left: Bindings, right: Bindings) -> None:
        self.left, self.right = left, right
        self.added = [name for name in right.values if name not in left.values]
        shared = [name for name in left.values if name in right.values]
        first, key = classes(np.concatenate([left.table(shared), right.table(shared)]))
        self._left_key, self._right_key = np.split(key, [len(left)])
        self._lengths = np.bincount(self._right_key, minlength=len(first))
        self.matches = self._lengths[self._left_key]  # of each left row
        self.size = int(self.matches.sum())

    def listed(self) -> tuple[Bindings, Ints]:
        """The joined rows, in the left table's order and with the product of the counts; and each one's right row."""
        row, position = runs(starts(self._lengths)[self._left_key], self.matches)
        other = np.argsort(self._right_key, kind="stable")[position]
        joined = self.left.take(row, {name: self.right.values[name][other] for name in self.added})
        return Bindings(joined.values, joined.count * self.right.count[other]), other
