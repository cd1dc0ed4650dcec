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
from lifted_jax._arrays import Ints
from lifted_jax._errors import LimitError, argument
from lifted_jax._models import logic
from lifted_jax._models.atoms import Relation
from lifted_jax._models.bindings import UNBOUND, Bindings, Join
from lifted_jax._models.logic import Atom, Tree
from lifted_jax._models.theory import FALSE, TRUE, UNKNOWN
from lifted_jax._runtime.clock import Clock

_FEW_ROWS = 20_000  # in a join that is quicker to list than to plan again


def exceptions_of(atom: Atom, relation: Relation) -> tuple[Bindings, Ints]:
    """The bindings under which the atom is one of its relation's exceptions, and the status of each."""
    rows, kept = Bindings.matching(atom.terms, relation.exceptions)
    return rows, relation.status[kept]


@dataclass(frozen=True, eq=False)
class Conditioner:
    """Applies the evidence to one formula."""

    relations: Mapping[str, Relation]
    sizes: Mapping[str, int]  # of the logical variables' domains
    place: str  # of the formula in its file
    clock: Clock
    keeps_false: bool = True  # whether the groundings that the evidence makes false are wanted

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
            if tree is False and not self.keeps_false:
                return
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
            if not unknown and (tally := self._tally(pending, needed - {*keep, *rows.values})):
                for status, count in tally.items():
                    decided = logic.assign(tree, {pending[0]: bool(status)})
                    walk(decided, Bindings(rows.values, rows.count * count), {*rows.values}, unknown)
                return

            def branch(atom: Atom, status: int, rows: Bindings) -> None:
                if status == UNKNOWN:
                    walk(tree, rows, needed, unknown | {atom})
                else:
                    walk(logic.assign(tree, {atom: bool(status)}), rows, needed, unknown)

            self._decide(tree, pending, rows, branch)

        if all(self.sizes[name] for name in variables):
            start = start or UNBOUND
            rows = Bindings(start.values, start.count.astype(dtype))
            walk(tree, rows, {*variables, *start.values}, frozenset())
        return residuals

    def _tally(self, pending: list[Atom], variables: set[str]) -> dict[int, int]:
        """How many groundings give a lone atom each status, if it has many exceptions and is never unknown.

        Its terms must be just these `variables`, which no row binds.
        """
        atom, relation = pending[0], self.relations[pending[0].predicate]
        if len(pending) > 1 or len(relation.flat) < _FEW_ROWS or {*atom.terms} != variables:
            return {}
        if len(atom.terms) > len(variables):  # a repeated variable picks out some of the exceptions
            return {}
        tally = {int(status): int((relation.status == status).sum()) for status in (FALSE, TRUE, UNKNOWN)}
        tally[relation.default] += math.prod(self.sizes[name] for name in variables) - len(relation.status)
        return {} if tally[UNKNOWN] else {status: count for status, count in tally.items() if count}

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
        guards = [atom for atom in pending if is_guard(atom)]
        candidates = guards or pending
        exceptions = {atom: exceptions_of(atom, self.relations[atom.predicate]) for atom in candidates}
        joins = {atom: Join(rows, exceptions[atom][0]) for atom in candidates}
        atom = min(joins, key=lambda atom: joins[atom].size)
        join, relation = joins[atom], self.relations[atom.predicate]
        # To close a triangle, each row takes the end with fewer neighbours, so no hub's pairs are listed.
        for rival in (joins[own] for own in guards if set(joins[own].added) == set(join.added)):
            is_better, least = rival.matches < join.matches, np.minimum(join.matches, rival.matches).sum()
            if join.size > max(2 * least, _FEW_ROWS) and not is_better.all():
                self._decide(tree, pending, rows.take(np.flatnonzero(is_better)), branch)
                return self._decide(tree, pending, rows.take(np.flatnonzero(~is_better)), branch)
        self.check(join.size)
        # Dense exceptions would mostly cancel, so listing the tuples is cheaper.
        tuples = len(rows) * math.prod(self.sizes[name] for name in join.added)
        if tuples <= min(4 * join.size, _limits.GROUNDINGS):
            rows = rows.expanded(join.added, self.sizes)
            return by_status(atom, relation.lookup(rows.table(atom.terms)), rows)
        joined, exception = join.listed()
        branch(atom, relation.default, rows)
        branch(atom, relation.default, -joined)
        by_status(atom, exceptions[atom][1][exception], joined)

    def expanded_size(self, parts: list[Bindings], names: list[str]) -> int:
        return sum(len(p) * math.prod(self.sizes[n] for n in names if n not in p.values) for p in parts)

    def expand(self, parts: list[Bindings], names: list[str]) -> Bindings:
        """One residual's groundings, each listed once with a positive count."""
        self.check(self.expanded_size(parts, names))
        parts = [rows.expanded(names, self.sizes) for rows in parts]
        self.clock.check()
        return Bindings.total(parts, names)
