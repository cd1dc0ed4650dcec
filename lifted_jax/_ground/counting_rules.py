"""Counting terms, such as `#y[R(x, y)] <= 3`, as count factors.

A formula whose unknown parts all count one thing is a count factor itself. In any other formula a counting term
stands for a new variable, its *gate*, which a hard gated count makes true just when the count is in range.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, classes, groups, join, ravel, runs, starts
from lifted_jax._ground.graph import Kind
from lifted_jax._ground.terms import NOTHING, Terms, check_entries, collapse, count_terms
from lifted_jax._ground.tseitin import Encoder, Literals
from lifted_jax._models import logic
from lifted_jax._models.atoms import Atoms, Relation
from lifted_jax._models.bindings import Bindings
from lifted_jax._models.logic import Atom, Count, Tree
from lifted_jax._models.theory import FALSE, TRUE, UNKNOWN
from lifted_jax._runtime.clock import Clock


@dataclass(frozen=True, eq=False)
class CountedVariables:
    """The variables that a counting term counts, in a *case* for each value of the term's free variables.

    Attributes:
        keys: The distinct variables of each case, end to end from `first`.
        offset: Each case's count when all its variables are 0.
        sign: What a variable that is 1 adds to that. It is -1 where all the counted literals are negative.
    """

    keys: Ints
    first: Ints
    offset: Floats
    sign: int

    def batches(self, cases: Ints, label: Ints) -> Iterator[tuple[Ints, Ints, Ints, Floats, Ints]]:
        """The listed cases, in batches of one width. Within a batch, those with one offset and label are alike.

        A batch is its places in the list, their variables, a place of each class, that class's count for each
        number of ones, and the class of each place.
        """
        widths = np.diff(self.first)[cases]
        for places in groups(widths):
            width, own = int(widths[places[0]]), cases[places]
            first, table = classes(np.column_stack([classes(self.offset[own])[1], label[places]]))
            check_entries(len(first) * (width + 1))
            counts = self.offset[own[first], None] + self.sign * np.arange(width + 1)
            yield places, self.keys[self.first[own, None] + np.arange(width)], places[first], counts, table


def _in_range(term: Count, counts: Floats) -> Bools:
    return (term.low <= counts) & (counts <= term.high)


class CountEncoder(Encoder):
    """Collects the terms of trees in which an atom of a new predicate stands for each counting term."""

    def __init__(self, atoms: Atoms, hard: int, clock: Clock) -> None:
        super().__init__(atoms, hard, clock)
        self._counted: dict[tuple, CountedVariables] = {}  # by what they count, in the formula at hand
        # By the name of the new predicate:
        self._counting_terms: dict[str, tuple[Count, CountedVariables]] = {}
        self._gates: dict[str, Ints] = {}

    def counting_atom(self, term: Count, unquantify: Callable[[Tree], Tree]) -> Atom:
        """The atom that stands for a counting term. It is known wherever the evidence settles the count."""
        free, sizes = logic.free_variables(term), self.conditioner.sizes
        body = logic.substitute(term.body, {name: f" {i}" for i, name in enumerate(term.bound)})
        key = self.conditioner, body, *(sizes[name] for name in term.bound)
        if key not in self._counted:
            self._counted[key] = self._variables_of(unquantify(term.body), free, term.bound)
        counted, name = self._counted[key], f"count {len(self._counting_terms)}"
        decided = np.flatnonzero(np.diff(counted.first) == 0)
        status = np.where(_in_range(term, counted.offset[decided]), TRUE, FALSE)
        self.relations[name] = Relation.of(tuple(sizes[v] for v in free), UNKNOWN, decided, status)
        self._counting_terms[name] = term, counted
        return Atom(name, tuple(free))

    def add_tree(self, tree: Tree, rows: Bindings, positions: Ints) -> None:
        atoms = logic.atoms(tree)
        counting = {atom: self._counting_terms[atom.predicate] for atom in atoms if self._is_counting(atom)}
        distinct = {(counted, atom.terms) for atom, (_, counted) in counting.items()}
        if len(distinct) == 1 and len(counting) == len(atoms):
            self._add_count(tree, rows, positions)
        elif counting and len(parts := logic.conjuncts(tree)) > 1 and (positions == self.hard).all():
            for part in parts:
                self.add_tree(part, rows, positions)
        else:
            super().add_tree(tree, rows, positions)

    def literal(self, tree: Tree, rows: Bindings) -> Literals:
        if not isinstance(tree, Atom) or not self._is_counting(tree):
            return super().literal(tree, rows)
        if tree.predicate not in self._gates:
            self._gates[tree.predicate] = self._add_gates(*self._counting_terms[tree.predicate])
        return self._gates[tree.predicate][self._flat_atoms(tree, rows)], np.ones(len(rows), np.int64)

    def _is_counting(self, atom: Atom) -> bool:
        return atom.predicate in self._counting_terms

    def _variables_of(self, body: Tree, free: list[str], bound: tuple[str, ...]) -> CountedVariables:
        shape = tuple(self.conditioner.sizes[name] for name in free)
        self.conditioner.check(math.prod(shape))
        offset, owners, literals = np.zeros(math.prod(shape)), [], []
        for residual, parts in self.conditioner.residuals(body, [*free, *bound], free).items():
            if residual is True:
                rows = self.conditioner.expand(parts, free)
                offset[ravel(rows.table(free), shape)] = rows.count
            elif residual is not False:
                rows = self._expand(residual, parts, free)
                self.conditioner.check(4 * rows.count.sum())
                rows = rows.take(runs(0, rows.count)[0])
                owners.append(ravel(rows.table(free), shape))
                literals.append(self.literal(residual, rows))
        owner, keys, truths = join(owners), join(k for k, _ in literals), join(t for _, t in literals)
        order = np.lexsort((keys, owner))
        owner, keys, truths = owner[order], keys[order], truths[order]
        lengths, sign = np.bincount(owner, minlength=len(offset)), 1 if truths.any() else -1
        # A literal that repeats, or has the other sign, is counted through a variable of its own.
        differs = truths != (sign > 0)
        copied = differs | ((np.diff(keys, prepend=-1) == 0) & (np.diff(owner, prepend=-1) == 0))
        if copied.any():
            copies = self.fresh_keys(int(copied.sum()))
            tables = np.where(np.indices((2, 2, 2)).sum(0) % 2, self.hard, NOTHING)
            scopes = np.column_stack([keys[copied], copies])
            self.terms += collapse(Terms.plain(tables, 1 * differs[copied], np.ones(len(copies)), scopes))
            keys[copied] = copies
        return CountedVariables(keys, starts(lengths), offset + (sign < 0) * lengths, sign)

    def _add_count(self, tree: Tree, rows: Bindings, positions: Ints) -> None:
        """Scores a tree whose atoms are all ranges of one count."""
        atom = logic.atoms(tree)[0]
        counted, count = self._counting_terms[atom.predicate][1], rows.count.astype(np.float64)
        for places, keys, examples, counts, table in counted.batches(self._flat_atoms(atom, rows), positions):
            self.clock.check()
            ranges = {
                own: _in_range(self._counting_terms[own.predicate][0], counts) for own in logic.atoms(tree)
            }
            position = positions[examples, None]
            scored = logic.truths(tree, ranges.__getitem__) != (position == self.hard)
            self.terms += count_terms(np.where(scored, position, NOTHING), table, count[places], keys)

    def _add_gates(self, term: Count, counted: CountedVariables) -> Ints:
        """A variable for each case, which says whether its count is in the term's range."""
        gates, cases = self.fresh_keys(len(counted.offset)), np.flatnonzero(np.diff(counted.first))
        for places, keys, _, counts, table in counted.batches(cases, 0 * cases):
            self.clock.check()
            tables = np.where(_in_range(term, counts)[..., None] == [False, True], NOTHING, self.hard)
            scopes = np.column_stack([np.sort(keys), gates[cases[places]]])
            kind = Kind.GATED_COUNT if keys.shape[1] > 1 else Kind.TABLE
            self.terms.append(Terms.plain(tables, table, np.ones(len(places)), scopes, kind))
        return gates
