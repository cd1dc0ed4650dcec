"""What the evidence leaves of a formula, found by joins and never by walking all tuples.

A relation is a default status plus exceptions, so a sum over groundings is the sum with the
default everywhere, plus the exceptions with their own status, minus the exceptions with the default.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from lifted_jax import _limits
from lifted_jax._arrays import Ints, classes, columns, matches, ravel, runs
from lifted_jax._errors import LimitError, argument
from lifted_jax._models import logic
from lifted_jax._models.atoms import Relation
from lifted_jax._models.logic import Atom, Tree
from lifted_jax._models.theory import UNKNOWN
from lifted_jax._runtime.clock import Clock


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
        values = {name: column[rows] for name, column in self.values.items()}
        return Bindings({**values, **(more or {})}, self.count[rows])

    def table(self, terms: Iterable[logic.Term]) -> Ints:
        """A column of constants for each of the terms."""
        values = [self.values[term] if isinstance(term, str) else np.full(len(self), term) for term in terms]
        return columns(values, len(self))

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


@dataclass(frozen=True)
class Join:
    """For each row of bindings, the run of an atom's exceptions that agree with it."""

    first: Ints
    lengths: Ints
    values: Mapping[str, Ints]
    status: Ints

    @staticmethod
    def of(rows: Bindings, atom: Atom, relation: Relation) -> Join:
        exceptions, status = relation.exceptions, relation.status
        axis = {term: atom.terms.index(term) for term in atom.terms if isinstance(term, str)}
        fits = np.ones(len(status), bool)
        for position, term in enumerate(atom.terms):
            fits &= exceptions[:, position] == (exceptions[:, axis[term]] if isinstance(term, str) else term)
        exceptions, status = exceptions[fits], status[fits]
        shared = [name for name in axis if name in rows.values]
        shape = [relation.shape[axis[name]] for name in shared]
        keys = ravel(exceptions[:, [axis[name] for name in shared]], shape)
        order = np.argsort(keys, kind="stable")
        first, lengths = matches(keys[order], ravel(rows.table(shared), shape))
        values = {name: exceptions[order, axis[name]] for name in axis if name not in shared}
        return Join(first, lengths, values, status[order])

    def apply(self, rows: Bindings) -> tuple[Bindings, Ints]:
        """The joined rows, and the status of each one's exception."""
        owner, exception = runs(self.first, self.lengths)
        more = {name: column[exception] for name, column in self.values.items()}
        return rows.take(owner, more), self.status[exception]


@dataclass(frozen=True, eq=False)
class Conditioner:
    """Applies the evidence to one formula."""

    relations: Mapping[str, Relation]
    sizes: Mapping[str, int]  # of the logical variables' domains
    place: str  # of the formula in its file
    clock: Clock

    def check(self, groundings: float) -> None:
        if groundings > _limits.GROUNDINGS:
            raise LimitError(
                f"this formula needs {groundings:.3g} groundings, and the limit is {_limits.GROUNDINGS:,}; "
                f"close a predicate ({argument('closed')}), or use a smaller domain",
                self.place,
            )

    def residuals(
        self, tree: Tree, variables: list[str], keep: Iterable[str] = (), start: Bindings | None = None
    ) -> dict[Tree, list[Bindings]]:
        """Trees of unknown atoms, with signed rows that add up to the groundings of `variables`.

        A row stands for all values of the variables of its tree, or in `keep`, that it does not bind.
        The rows extend those of `start`, which binds variables other than `variables`.
        """
        residuals: dict[Tree, list[Bindings]] = defaultdict(list)
        dtype = np.int64 if math.prod(self.sizes[name] for name in variables) < 2**62 else object

        def walk(tree: Tree, rows: Bindings, live: set[str], unknown: frozenset[Atom]) -> None:
            self.clock.check()
            needed = {*logic.free_variables(tree), *keep}
            if gone := live - needed:
                factor = math.prod(self.sizes[name] for name in gone if name not in rows.values)
                rows = Bindings(rows.values, rows.count * factor)
                if gone & set(rows.values):
                    rows = Bindings.total([rows], [name for name in rows.values if name in needed])
            pending = [atom for atom in logic.atoms(tree) if atom not in unknown]
            if not len(rows):
                return
            if not pending:
                residuals[tree].append(rows)
                return

            def branch(atom: Atom, status: int, rows: Bindings) -> None:
                if status == UNKNOWN:
                    walk(tree, rows, needed, unknown | {atom})
                else:
                    walk(logic.assign(tree, {atom: bool(status)}), rows, needed, unknown)

            self._decide(tree, pending, rows, branch)

        if all(self.sizes[name] for name in variables):
            start = start or Bindings({}, np.ones(1, np.int64))
            rows = Bindings(start.values, start.count.astype(dtype))
            walk(tree, rows, {*variables, *start.values}, frozenset())
        return residuals

    def _decide(
        self, tree: Tree, pending: list[Atom], rows: Bindings, branch: Callable[[Atom, int, Bindings], None]
    ) -> None:
        """Branches on the status of the atom that is cheapest to settle."""

        def by_status(atom: Atom, status: Ints, rows: Bindings) -> None:
            for value in np.flatnonzero(np.bincount(status)):
                branch(atom, int(value), rows.take(np.flatnonzero(status == value)))

        def is_guard(atom: Atom) -> bool:
            default = self.relations[atom.predicate].default
            return default != UNKNOWN and isinstance(logic.assign(tree, {atom: bool(default)}), bool)

        for atom in pending:
            relation = self.relations[atom.predicate]
            if not len(relation.flat):
                return branch(atom, relation.default, rows)
            if all(name in rows.values for name in logic.free_variables(atom)):
                return by_status(atom, relation.lookup(rows.table(atom.terms)), rows)
        candidates = [atom for atom in pending if is_guard(atom)] or pending
        joins = {atom: Join.of(rows, atom, self.relations[atom.predicate]) for atom in candidates}
        atom = min(joins, key=lambda atom: joins[atom].lengths.sum())
        join, relation = joins[atom], self.relations[atom.predicate]
        size = int(join.lengths.sum())
        self.check(size)
        # Dense exceptions would mostly cancel, so listing the tuples is cheaper.
        tuples = len(rows) * math.prod(self.sizes[name] for name in join.values)
        if tuples <= min(4 * size, _limits.GROUNDINGS):
            rows = self._expand(rows, join.values)
            return by_status(atom, relation.lookup(rows.table(atom.terms)), rows)
        joined, status = join.apply(rows)
        branch(atom, relation.default, rows)
        branch(atom, relation.default, -joined)
        by_status(atom, status, joined)

    def _expand(self, rows: Bindings, names: Iterable[str]) -> Bindings:
        """Repeats the rows for every constant of the named variables that they do not bind."""
        for name in names:
            if name not in rows.values:
                row, constant = runs(0, np.full(len(rows), self.sizes[name]))
                rows = rows.take(row, {name: constant})
        return rows

    def expanded_size(self, parts: list[Bindings], names: list[str]) -> int:
        return sum(len(p) * math.prod(self.sizes[n] for n in names if n not in p.values) for p in parts)

    def expand(self, parts: list[Bindings], names: list[str]) -> Bindings:
        """One residual's groundings, each listed once with a positive count."""
        self.check(self.expanded_size(parts, names))
        parts = [self._expand(rows, names) for rows in parts]
        self.clock.check()
        return Bindings.total(parts, names)
