"""Ground formulas as terms, by Tseitin's encoding, so that no long formula becomes an exponential table.

A wide clause is scored through the conjunction of its negated literals. Any other wide subformula gets
an auxiliary variable, which hard constraints tie to its truth, so Z does not change.
"""

import math

import numpy as np

from lifted_jax._arrays import Floats, Ints, classes, columns, groups, join, matches, ravel, runs, starts
from lifted_jax._ground.conditioning import Conditioner
from lifted_jax._ground.terms import NOTHING, Conjunctions, Terms, check_entries, collapse
from lifted_jax._models import logic
from lifted_jax._models.atoms import OWN_STATE, Atoms
from lifted_jax._models.bindings import Bindings
from lifted_jax._models.logic import Atom, Iff, Not, Or, Tree
from lifted_jax._runtime.clock import Clock

DENSE_CLAUSE = 6  # literals in a clause that is still a table
DENSE_ENTRIES = 4096  # in the table of any other formula
_DEFINED = Atom("is true", ())  # stands for an auxiliary variable in the formula that defines it

Literals = tuple[Ints, Ints]  # Boolean variables, and the truth of each that satisfies the literal
Disjuncts = tuple[Ints, Ints, Ints]  # the clause, the variable and the satisfying truth of each literal
Cases = list[tuple[Tree, Bindings, Ints]]  # an existential's undecided bodies, groundings and sorted atoms


class Encoder:
    """Collects the terms of quantifier-free trees. `hard` is the position of -inf among the model's values."""

    def __init__(self, atoms: Atoms, hard: int, clock: Clock) -> None:
        self.atoms, self.hard, self.clock = atoms, hard, clock
        self.terms: list[Terms | Conjunctions] = []
        self.next_key = atoms.end_key + len(atoms.families)
        self.relations = dict(atoms.relations)
        self.conditioner = Conditioner(self.relations, {}, "", clock)
        self.existentials: dict[str, Cases] = {}  # by the name of the new predicate that stands for each

    def add_tree(self, tree: Tree, rows: Bindings, positions: Ints) -> None:
        """Scores each row's grounding of the tree with the weight at its position."""
        count = rows.count.astype(np.float64)
        if self._fits_table(tree):
            return self._add_table(tree, rows, positions, count)
        holds = not isinstance(tree, Not)
        for alike in groups(positions):
            disjuncts = self._disjuncts(tree if holds else logic.negate(tree), rows.take(alike))
            self._add_clauses(disjuncts, holds, int(positions[alike[0]]), count[alike])

    def fresh_keys(self, count: int) -> Ints:
        self.next_key += count
        return np.arange(self.next_key - count, self.next_key)

    def literal(self, tree: Tree, rows: Bindings) -> Literals:
        """A literal for each row, which is true just when the tree is."""
        if isinstance(tree, Not):
            keys, truths = self.literal(tree.body, rows)
            return keys, 1 - truths
        truths = np.ones(len(rows), np.int64)
        if isinstance(tree, Atom):
            family = self.atoms.families.get(tree.predicate)
            if family and not family.predicate.exclusive:
                return family.locate(rows.table(tree.terms))[0], truths
        first, label = classes(rows.table(logic.free_variables(tree)))
        return self._define(tree, rows.take(first))[label], truths

    def _define(self, tree: Tree, rows: Bindings) -> Ints:
        """An auxiliary variable for each row, constrained to equal the tree's truth."""
        keys, ones = self.fresh_keys(len(rows)), np.ones(len(rows))
        if self._fits_table(tree):
            self._add_table(Iff(_DEFINED, tree), rows, np.full(len(rows), self.hard), ones, keys)
        elif isinstance(tree, Iff):
            (left, left_truths), (right, right_truths) = (self.literal(s, rows) for s in logic.children(tree))
            tables = np.where(np.indices((2, 2, 2, 2)).sum(0) % 2 == 0, self.hard, NOTHING)
            scopes = np.column_stack([keys, left, right])
            self.terms += collapse(Terms.plain(tables, left_truths ^ right_truths, ones, scopes))
        else:
            clause, variables, truths = self._disjuncts(tree, rows)
            each, pair = np.arange(len(keys)), np.arange(len(clause))
            implies_one = join([each, clause]), join([keys, variables]), join([0 * each, truths])
            implied = join([pair, pair]), join([keys[clause], variables]), join([0 * pair + 1, 1 - truths])
            self._add_clauses(implies_one, True, self.hard, ones)
            self._add_clauses(implied, True, self.hard, np.ones(len(pair)))
        return keys

    def _expand(self, residual: Tree, parts: list[Bindings], free: list[str]) -> Bindings:
        """The groundings of a quantifier's residual body, with the quantifier's `free` variables leading."""
        return self.conditioner.expand(parts, list(dict.fromkeys(free + logic.free_variables(residual))))

    def _flat_atoms(self, atom: Atom, rows: Bindings) -> Ints:
        return ravel(rows.table(atom.terms), self.relations[atom.predicate].shape)

    def _size(self, atom: Atom) -> int:
        return self.atoms.families[atom.predicate].states if atom.predicate in self.atoms.families else 2

    def _fits_table(self, tree: Tree) -> bool:
        core = tree.body if isinstance(tree, Not) else tree
        parts = core.parts if isinstance(core, Or) else (core,)
        if any(isinstance(part, Atom) and part.predicate in self.existentials for part in parts):
            return False
        sizes = [max(self._size(atom), 2) for atom in logic.atoms(tree)]
        if set(sizes) == {2} and all(len(logic.atoms(part)) == 1 for part in parts):
            return len(sizes) <= DENSE_CLAUSE
        return len(sizes) < 2 or math.prod(sizes) <= DENSE_ENTRIES * (8 if len(sizes) <= 3 else 1)

    def _add_table(
        self, tree: Tree, rows: Bindings, positions: Ints, count: Floats, defined: Ints | None = None
    ) -> None:
        """Scores the tree as a truth table. `defined` has the variables of the atom `_DEFINED`."""
        slots, keys, states = logic.atoms(tree), [], []
        for atom in slots:
            self.clock.check()
            if atom.predicate in self.atoms.families:
                key, state = self.atoms.families[atom.predicate].locate(rows.table(atom.terms))
            else:
                key = defined if atom == _DEFINED else self.literal(atom, rows)[0]
                state = np.full(len(rows), OWN_STATE)
            keys.append(key)
            states.append(state)
        first, table = classes(positions)
        check_entries(len(first) * 2 ** len(slots), self.conditioner.place)
        position = positions[first].reshape(-1, *[1] * len(slots))
        tables = np.where(logic.truth_table(tree, slots) != (position == self.hard), position, NOTHING)
        sizes = tuple(map(self._size, slots))
        terms = Terms(tables, table, count, columns(keys, len(rows)), columns(states, len(rows)), sizes)
        self.terms += collapse(terms, self.conditioner.place, self.clock)

    def _disjuncts(self, tree: Tree, rows: Bindings) -> Disjuncts:
        """The tree as one clause for each row."""
        self.clock.check()
        pieces = []
        if isinstance(tree, Or):
            pieces = [self._disjuncts(part, rows) for part in tree.parts]
        elif isinstance(tree, Atom) and tree.predicate in self.existentials:
            wanted = self._flat_atoms(tree, rows)
            for body, groundings, flat in self.existentials[tree.predicate]:
                first, lengths = matches(flat, wanted)
                self.conditioner.check(int(lengths.sum()))
                row, grounding = runs(first, lengths)
                if len(row):
                    clause, keys, truths = self._disjuncts(body, groundings.take(grounding))
                    pieces.append((row[clause], keys, truths))
        else:
            return np.arange(len(rows)), *self.literal(tree, rows)
        return join(p[0] for p in pieces), join(p[1] for p in pieces), join(p[2] for p in pieces)

    def _add_clauses(self, disjuncts: Disjuncts, holds: bool, position: int, count: Floats) -> None:
        """Scores each clause, or with `holds` false its negation."""
        self.clock.check()
        clause, keys, truths = disjuncts
        if position == self.hard and not holds:
            tables = np.array([[self.hard, NOTHING], [NOTHING, self.hard]])
            self.terms.append(Terms.plain(tables, truths, np.ones(len(keys)), keys[:, None]))
            return
        if holds and position != self.hard:  # w [clause] = w - w [every literal is false]
            self.terms.append(Terms.constants(np.array([position]), count.sum(keepdims=True)))
            count = -count
        order = np.lexsort((truths, keys, clause))
        clause, keys, truths = clause[order], keys[order], truths[order]
        repeats = np.flatnonzero((clause[1:] == clause[:-1]) & (keys[1:] == keys[:-1])) + 1
        kept = ~np.isin(clause, clause[repeats[truths[repeats] != truths[repeats - 1]]])  # not tautologies
        kept[repeats] = False
        keys, falsehoods = keys[kept], 1 - truths[kept]
        lengths = np.bincount(clause[kept], minlength=len(count))
        first = starts(lengths)
        for rows in groups(lengths):
            self.clock.check()
            width = int(lengths[rows[0]])
            literals = first[rows, None] + np.arange(width)
            if width > DENSE_CLAUSE:
                self.terms.append(Conjunctions(position, count[rows], keys[literals], falsehoods[literals]))
            elif width:
                shape = (2,) * width
                tables = np.where(np.eye(2**width, dtype=bool), position, NOTHING).reshape(-1, *shape)
                table = ravel(falsehoods[literals], shape)
                self.terms += collapse(Terms.plain(tables, table, count[rows], keys[literals]))
