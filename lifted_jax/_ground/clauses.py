"""Ground formulas as terms. Quantifiers and long formulas never become exponential tables.

A wide clause is scored through the conjunction of its negated literals. Any other wide part gets
an auxiliary variable, which hard constraints tie to its truth, so Z does not change.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, classes, columns, grid, groups, join, ravel, runs, starts
from lifted_jax._errors import Contradiction
from lifted_jax._ground.conditioning import Bindings, Conditioner
from lifted_jax._ground.counting_trees import adder_table, adders
from lifted_jax._ground.terms import NOTHING, Conjunctions, Terms, check_entries, collapse
from lifted_jax._models import logic
from lifted_jax._models.atoms import OWN_STATE, Atoms, Relation
from lifted_jax._models.logic import Atom, Count, Exists, Iff, Not, Or, Tree
from lifted_jax._models.theory import FALSE, TRUE, UNKNOWN, Formula
from lifted_jax._runtime.clock import Clock

UNROLLED_ATOMS = 6  # a quantifier this small is written out
DENSE_CLAUSE = 6  # literals in a clause that is still a table
DENSE_ENTRIES = 4096  # in the table of any other formula
_MEMBER = "#"  # the variable that says which formula of a batch a row belongs to

Literals = tuple[Ints, Ints]  # Boolean variables, and the truth of each that satisfies the literal
Disjuncts = tuple[Ints, Ints, Ints]  # literals, each after the row that it belongs to


@dataclass(frozen=True)
class _Quantifier:
    """The undecided groundings of an existential's body, sorted by the free variables' position."""

    shape: tuple[int, ...]
    residuals: list[tuple[Tree, Bindings, Ints]]


def breaks(formula: Formula) -> Contradiction:
    return Contradiction(
        f"contradictory evidence: it breaks the hard formula {formula.text!r}; correct the evidence, open a "
        "closed predicate (--open), or give the formula a weight",
        formula.place,
    )


def _schema(tree: Tree, atoms: dict[tuple, int]) -> object:
    """Equal for trees that differ only in constants. Numbers the atoms' predicates and terms in `atoms`."""
    if isinstance(tree, Atom):
        number = atoms.setdefault((tree.predicate, tree.terms), len(atoms))
        return number, tree.predicate, *[term if isinstance(term, str) else None for term in tree.terms]
    if isinstance(tree, Exists | bool):
        return object()  # equal to no other, since a quantifier is conditioned apart from its formula's rows
    return type(tree), *[_schema(child, atoms) for child in logic.children(tree)]


def _generalise(tree: Tree) -> Tree:
    """The tree with the variables #0, #1, ... in place of its atoms' constants."""
    names = map("#{}".format, itertools.count())
    general = {
        atom: Atom(
            atom.predicate, tuple(term if isinstance(term, str) else next(names) for term in atom.terms)
        )
        for atom in logic.atoms(tree)
    }
    return logic.assign(tree, general)


class Grounder:
    """Collects the terms of formulas. `hard` is the position of -inf among the model's values."""

    def __init__(self, atoms: Atoms, hard: int, clock: Clock) -> None:
        self.atoms, self.hard, self.clock = atoms, hard, clock
        self.next_key, self.groundings = atoms.end_key + len(atoms.families), 0
        self.relations = dict(atoms.relations)
        self.quantifiers: dict[str, _Quantifier] = {}
        self.counts: dict[str, Ints] = {}  # the variable of each grounding of a counting term
        self.terms: list[Terms | Conjunctions] = []
        self.conditioner = Conditioner(self.relations, {}, "", clock)

    def condition(self, formula: Formula, start: Bindings | None = None) -> dict[Tree, list[Bindings]]:
        sizes = {name: len(self.atoms.theory.domains[kind]) for name, kind in formula.types.items()}
        self.conditioner = Conditioner(self.relations, sizes, formula.place, self.clock)
        # Bound variables are named apart with a space. A free one counts even if it was simplified away.
        variables = [name for name in formula.types if " " not in name]
        return self.conditioner.residuals(self._unquantify(formula.tree), variables, [_MEMBER], start)

    def size(self, residuals: dict[Tree, list[Bindings]]) -> int:
        """The groundings in what `condition` has just left."""
        return sum(
            self.conditioner.expanded_size(parts, logic.free_variables(t)) for t, parts in residuals.items()
        )

    def add_formulas(self, formulas: Iterable[tuple[Formula, int]]) -> None:
        """Adds formulas, each with its weight's position. Those that differ only in constants are one batch."""
        batches = defaultdict(list)
        for formula, position in formulas:
            self.clock.check()
            atoms: dict[tuple, int] = {}
            key = _schema(formula.tree, atoms), formula.hard, *formula.types.items()
            constants = [term for _, terms in atoms for term in terms if not isinstance(term, str)]
            batches[key].append((formula, position, constants))
        for batch in batches.values():
            self._add_batch(*zip(*batch, strict=True))

    def _add_batch(
        self, formulas: tuple[Formula, ...], positions: tuple[int, ...], constants: tuple[list[int], ...]
    ) -> None:
        """Conditions the formulas at once: their constants are the rows of a join."""
        formula, values = formulas[0], {_MEMBER: np.arange(len(formulas))}
        if len(formulas) > 1:
            formula = replace(formula, tree=_generalise(formula.tree))
            values |= {f"#{i}": column for i, column in enumerate(np.array(constants, np.int64).T)}
        residuals = self.condition(formula, Bindings(values, np.ones(len(formulas), np.int64)))
        self.conditioner.check(self.groundings + self.size(residuals))
        for tree, parts in residuals.items():
            self.clock.check()
            if len(rows := self.conditioner.expand(parts, [_MEMBER, *logic.free_variables(tree)])):
                if tree is False and formula.hard:
                    raise breaks(formulas[int(rows.values[_MEMBER][0])])
                self.groundings += len(rows)
                self._add(tree, rows, np.array(positions)[rows.values[_MEMBER]])

    def _width(self, tree: Tree) -> int:
        repeats = math.prod(self.conditioner.sizes[v] for v in tree.bound) if isinstance(tree, Exists) else 1
        return repeats * max(1, sum(map(self._width, logic.children(tree))))

    def _unquantify(self, tree: Tree) -> Tree:
        """Writes out small quantifiers, and makes each of the others an atom of a new predicate."""
        if not isinstance(tree, Exists):
            return logic.rebuild(tree, self._unquantify)
        if isinstance(tree, Count):
            return self._count(tree)
        conditioner = self.conditioner
        if self._width(tree) <= UNROLLED_ATOMS:
            constants = grid([conditioner.sizes[name] for name in tree.bound]).tolist()
            cases = (
                logic.substitute(tree.body, dict(zip(tree.bound, row, strict=True))) for row in constants
            )
            return self._unquantify(logic.disjoin(*cases))
        outer, body = logic.free_variables(tree), self._unquantify(tree.body)
        shape = tuple(conditioner.sizes[name] for name in outer)
        true, residuals = np.zeros(0, np.int64), []
        for residual, parts in conditioner.residuals(body, [*outer, *tree.bound], outer).items():
            if residual is not False:
                rows = conditioner.expand(parts, list(dict.fromkeys(outer + logic.free_variables(residual))))
                flat = ravel(rows.table(outer), shape)  # sorted, since the outer variables lead
                order = np.argsort(flat, kind="stable")
                if residual is True:
                    true = flat
                else:
                    residuals.append((residual, rows.take(order), flat[order]))
        unknown = np.setdiff1d(join(flat for *_, flat in residuals), true)
        name, status = (
            f"exists {len(self.quantifiers)}",
            np.repeat([TRUE, UNKNOWN], [len(true), len(unknown)]),
        )
        self.relations[name] = Relation.of(shape, FALSE, join([true, unknown]), status)
        self.quantifiers[name] = _Quantifier(shape, residuals)
        return Atom(name, tuple(outer))

    def _count(self, tree: Count) -> Tree:
        """An atom of a new predicate, which adders tie to the number of true groundings."""
        conditioner, outer, body = self.conditioner, logic.free_variables(tree), self._unquantify(tree.body)
        names, shape = [*outer, *tree.bound], tuple(conditioner.sizes[name] for name in outer)
        conditioner.check(cases := math.prod(shape))
        settled, found = np.zeros(cases), []
        for residual, parts in conditioner.residuals(body, names, outer).items():
            if residual is True:
                rows = conditioner.expand(parts, outer)
                settled[ravel(rows.table(outer), shape)] = rows.count
            elif residual is not False:
                rows = conditioner.expand(parts, list(dict.fromkeys(outer + logic.free_variables(residual))))
                conditioner.check(4 * rows.count.sum())
                rows = rows.take(runs(0, rows.count)[0])
                keys, truths = self._literal(residual, rows)
                negated = self._fresh(int((truths == 0).sum()))
                self._constrain(np.eye(2, dtype=bool)[::-1], np.column_stack([keys[truths == 0], negated]))
                keys = keys.copy()
                keys[truths == 0] = negated
                found.append((ravel(rows.table(outer), shape), keys))
        owner, keys = join(f[0] for f in found), join(f[1] for f in found)
        keys, lengths, holds = (
            keys[np.argsort(owner, kind="stable")],
            np.bincount(owner, minlength=cases),
            self._fresh(cases),
        )
        for alike in (alike for alike in groups(lengths) if lengths[alike[0]]):
            self.clock.check()
            width = int(lengths[alike[0]])
            circuit, bits, end = adders([np.arange(width)], width, self.clock)
            own = np.hstack(
                [
                    keys[starts(lengths)[alike, None] + np.arange(width)],
                    self._fresh(len(alike) * (end - width)).reshape(len(alike), -1),
                ]
            )
            for inputs, scopes in circuit.items():
                self._constrain(adder_table(inputs), own[:, scopes].reshape(-1, inputs + 2))
            for same in groups(settled[alike]):
                total = settled[alike[same[0]]] + np.arange(2 ** width.bit_length())
                allowed = ((tree.low <= total) & (total <= tree.high))[:, None] == [False, True]
                scopes = np.column_stack([own[same][:, bits[0]], holds[alike[same]]])
                self._constrain(allowed.reshape([2] * scopes.shape[1]), scopes)
        name, decided = f"count {len(self.counts)}", np.flatnonzero(lengths == 0)
        status = 1 * ((tree.low <= settled) & (settled <= tree.high))[decided]
        self.relations[name], self.counts[name] = Relation.of(shape, UNKNOWN, decided, status), holds
        return Atom(name, tuple(outer))

    def _constrain(self, allowed: Bools, scopes: Ints) -> None:
        self.clock.check()
        tables, first = np.where(allowed, NOTHING, self.hard)[None], np.zeros(len(scopes), np.int64)
        self.terms += collapse(
            Terms.plain(tables, first, np.ones(len(scopes)), scopes), self.conditioner.place, self.clock
        )

    def _is_quantifier(self, tree: Tree) -> bool:
        return isinstance(tree, Atom) and tree.predicate in self.quantifiers

    def _size(self, atom: Atom) -> int:
        return self.atoms.families[atom.predicate].states if atom.predicate in self.atoms.families else 2

    def _fits_table(self, tree: Tree) -> bool:
        core = tree.body if isinstance(tree, Not) else tree
        parts = core.parts if isinstance(core, Or) else (core,)
        if any(map(self._is_quantifier, parts)):
            return False
        sizes = [max(self._size(atom), 2) for atom in logic.atoms(tree)]
        if set(sizes) == {2} and all(len(logic.atoms(part)) == 1 for part in parts):
            return len(sizes) <= DENSE_CLAUSE
        return len(sizes) < 2 or math.prod(sizes) <= DENSE_ENTRIES * (8 if len(sizes) <= 3 else 1)

    def _add(self, tree: Tree, rows: Bindings, positions: Ints) -> None:
        count = rows.count.astype(np.float64)
        if self._fits_table(tree):
            return self._add_table(tree, rows, positions, count)
        holds = not isinstance(tree, Not)
        for own in groups(positions):
            disjuncts = self._disjuncts(tree if holds else logic.negate(tree), rows.take(own))
            self._add_clauses(disjuncts, holds, int(positions[own[0]]), count[own])

    def _add_table(
        self,
        tree: Tree,
        rows: Bindings,
        positions: Ints,
        count: Floats,
        given: dict[Atom, Ints] | None = None,
    ) -> None:
        """`given` has the variables of atoms that are no part of the model."""
        slots, keys, states, sizes = logic.atoms(tree), [], [], []
        for atom in slots:
            self.clock.check()
            if atom.predicate in self.atoms.families:
                key, state = self.atoms.families[atom.predicate].locate(rows.table(atom.terms))
                sizes.append(self._size(atom))
            else:
                key = given[atom] if given and atom in given else self._literal(atom, rows)[0]
                state = np.full(len(rows), OWN_STATE)
                sizes.append(2)
            keys.append(key)
            states.append(state)
        first, table = classes(positions)
        check_entries(len(first) * 2 ** len(slots), self.conditioner.place)
        position = positions[first].reshape(-1, *[1] * len(slots))
        tables = np.where(logic.truth_table(tree, slots) != (position == self.hard), position, NOTHING)
        terms = Terms(
            tables, table, count, columns(keys, len(rows)), columns(states, len(rows)), tuple(sizes)
        )
        self.terms += collapse(terms, self.conditioner.place, self.clock)

    def _fresh(self, count: int) -> Ints:
        self.next_key += count
        return np.arange(self.next_key - count, self.next_key)

    def _literal(self, tree: Tree, rows: Bindings) -> Literals:
        """For each row, a literal that is true just when the tree is."""
        if isinstance(tree, Not):
            keys, truths = self._literal(tree.body, rows)
            return keys, 1 - truths
        truths = np.ones(len(rows), np.int64)
        if isinstance(tree, Atom) and tree.predicate in self.counts:
            return self.counts[tree.predicate][
                ravel(rows.table(tree.terms), self.relations[tree.predicate].shape)
            ], truths
        family = self.atoms.families.get(tree.predicate) if isinstance(tree, Atom) else None
        if isinstance(tree, Atom) and family and not family.predicate.exclusive:
            return family.locate(rows.table(tree.terms))[0], truths
        first, label = classes(rows.table(logic.free_variables(tree)))
        rows, keys, ones = rows.take(first), self._fresh(len(first)), np.ones(len(first))
        defined = Atom("is true", ())
        if self._fits_table(tree):
            self._add_table(Iff(defined, tree), rows, np.full(len(rows), self.hard), ones, {defined: keys})
        elif isinstance(tree, Iff):
            (left, left_truths), (right, right_truths) = (
                self._literal(s, rows) for s in logic.children(tree)
            )
            parity = np.indices((2, 2, 2, 2)).sum(0) % 2
            tables = np.where(parity == 0, self.hard, NOTHING)
            scopes = np.column_stack([keys, left, right])
            self.terms += collapse(Terms.plain(tables, left_truths ^ right_truths, ones, scopes))
        else:
            owner, parts, signs = self._disjuncts(tree, rows)
            each, pair = np.arange(len(keys)), np.arange(len(owner))
            implies_one = join([each, owner]), join([keys, parts]), join([0 * each, signs])
            implied = join([pair, pair]), join([keys[owner], parts]), join([0 * pair + 1, 1 - signs])
            self._add_clauses(implies_one, True, self.hard, ones)
            self._add_clauses(implied, True, self.hard, np.ones(len(pair)))
        return keys[label], truths

    def _disjuncts(self, tree: Tree, rows: Bindings) -> Disjuncts:
        self.clock.check()
        found = []
        if isinstance(tree, Or):
            found = [self._disjuncts(part, rows) for part in tree.parts]
        elif isinstance(tree, Atom) and (quantifier := self.quantifiers.get(tree.predicate)):
            wanted = ravel(rows.table(tree.terms), quantifier.shape)
            for residual, groundings, flat in quantifier.residuals:
                first, last = (np.searchsorted(flat, wanted, side) for side in ("left", "right"))
                self.conditioner.check(int((last - first).sum()))
                owner, grounding = runs(first, last - first)
                if len(owner):
                    inner, keys, truths = self._disjuncts(residual, groundings.take(grounding))
                    found.append((owner[inner], keys, truths))
        else:
            return np.arange(len(rows)), *self._literal(tree, rows)
        return join(f[0] for f in found), join(f[1] for f in found), join(f[2] for f in found)

    def _add_clauses(self, disjuncts: Disjuncts, holds: bool, position: int, count: Floats) -> None:
        """Scores each row's clause, or with `holds` false its negation."""
        self.clock.check()
        owner, keys, truths = disjuncts
        if position == self.hard and not holds:
            tables = np.array([[self.hard, NOTHING], [NOTHING, self.hard]])
            self.terms.append(Terms.plain(tables, truths, np.ones(len(keys)), keys[:, None]))
            return
        if holds and position != self.hard:
            nowhere = np.zeros((1, 0), np.int64)
            self.terms.append(
                Terms.plain(np.array([position]), np.array([0]), count.sum(keepdims=True), nowhere)
            )
            count = -count
        order = np.lexsort((truths, keys, owner))
        owner, keys, truths = owner[order], keys[order], truths[order]
        repeats = np.flatnonzero((owner[1:] == owner[:-1]) & (keys[1:] == keys[:-1])) + 1
        kept = ~np.isin(owner, owner[repeats[truths[repeats] != truths[repeats - 1]]])  # not tautologies
        kept[repeats] = False
        keys, falsehoods, lengths = (
            keys[kept],
            1 - truths[kept],
            np.bincount(owner[kept], minlength=len(count)),
        )
        first = starts(lengths)
        for rows in groups(lengths):
            self.clock.check()
            width = int(lengths[rows[0]])
            at, shape = first[rows, None] + np.arange(width), (2,) * width
            if width > DENSE_CLAUSE:
                self.terms.append(Conjunctions(position, count[rows], keys[at], falsehoods[at]))
            elif width:
                tables = np.where(np.eye(2**width, dtype=bool), position, NOTHING).reshape(-1, *shape)
                self.terms += collapse(
                    Terms.plain(tables, ravel(falsehoods[at], shape), count[rows], keys[at])
                )
