"""The probability that a grounding holds, when the unknown variables are independent and at their marginals.

The parts of a formula are taken to be independent. Where a variable occurs twice that is wrong, so the grounding is
split by the variable's states (Shannon's expansion) until none does.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, classes, groups, join, ravel, totals
from lifted_jax._ground.conditioning import Conditioner
from lifted_jax._models import logic
from lifted_jax._models.atoms import OWN_STATE, Atoms, Relation
from lifted_jax._models.bindings import Bindings
from lifted_jax._models.logic import Atom, Count, Exists, Iff, Not, Or, Tree
from lifted_jax._models.theory import FALSE, TRUE, UNKNOWN, Formula
from lifted_jax._queries.explain.neighbours import Neighbours, count_distribution

_CASE, _ROW = "#case", "#row"  # columns beside those of the logical variables
NO_STATE = -1  # a variable is in none of the states that the grounding mentions
_MOST_LEAVES = 500_000  # in the groundings that are split. Past that, repeated atoms count as independent.


class Leaves(NamedTuple):
    """Each occurrence of an unknown atom that matters: its row, its variable, its state and its probability."""

    row: Ints
    key: Ints
    state: Ints
    chance: Floats

    def take(self, kept: Ints | Bools) -> "Leaves":
        return Leaves(*(column[kept] for column in self))


class Chances(NamedTuple):
    """Each row's probabilities of being true and false. Both are kept, since one can round to 1."""

    true: Floats
    false: Floats
    leaves: Leaves

    @property
    def is_open(self) -> Bools:
        return np.bincount(self.leaves.row, minlength=len(self.true)) > 0


class Pins(NamedTuple):
    """The variables that are held in each case, as a row, and their states."""

    keys: Ints
    states: Ints

    @staticmethod
    def none(count: int) -> "Pins":
        return Pins(*np.zeros((2, count, 0), np.int64))

    def extended(self, cases: Ints, keys: Ints, states: Ints) -> "Pins":
        return Pins(np.column_stack([self.keys[cases], keys]), np.column_stack([self.states[cases], states]))


class Evidence:
    """A theory's relations, with the explained variable unknown, and their parts that have some given constants."""

    def __init__(self, atoms: Atoms, name: str, freed: Ints) -> None:
        self.atoms, self.relations = atoms, dict(atoms.relations)
        own = self.relations[name]
        if (own.lookup(freed) != UNKNOWN).any():
            flat = ravel(freed, own.shape)
            kept = ~np.isin(own.flat, flat)
            status = np.append(own.status[kept], np.full(len(flat), UNKNOWN))
            self.relations[name] = Relation.of(
                own.shape, own.default, np.append(own.flat[kept], flat), status
            )

    def narrowed(self, atom: Atom) -> Tree:
        """The atom's truth if that is known, or else the same atom of a relation with no other constants."""
        name = atom.predicate
        for axis, term in enumerate(atom.terms):
            if not isinstance(term, str):
                whole, name = self.relations[name], f"{name} {axis}={term}"
                if name not in self.relations:
                    kept = np.flatnonzero(whole.exceptions[:, axis] == term)
                    self.relations[name] = Relation(
                        whole.shape, whole.default, whole.flat[kept], whole.status[kept]
                    )
        own = self.relations[name]
        if len(own.flat) and logic.free_variables(atom):
            return Atom(name, atom.terms)
        status = own.status[0] if len(own.flat) else own.default
        return Atom(name, atom.terms) if status == UNKNOWN else bool(status)


class Evaluator:
    """Finds and evaluates the groundings of one formula."""

    def __init__(self, formula: Formula, evidence: Evidence, neighbours: Neighbours) -> None:
        self._evidence, self._neighbours = evidence, neighbours
        sizes = {name: len(evidence.atoms.theory.domains[kind]) for name, kind in formula.types.items()}
        self._conditioner = Conditioner(evidence.relations, sizes, formula.place, neighbours.clock)

    def _weakened(self, tree: Tree, truth: bool, given: Mapping[str, Ints]) -> Tree:
        """A tree with no quantifier, which has this truth wherever the first has, for some values of those it frees."""
        if not logic.quantified(tree):
            return tree
        if isinstance(tree, Not):
            return logic.negate(self._weakened(tree.body, not truth, given))
        if isinstance(tree, Or):
            return logic.disjoin(*(self._weakened(part, truth, given) for part in tree.parts))
        if isinstance(tree, Exists) and truth and (not isinstance(tree, Count) or tree.low > 0):
            narrows = not given.keys() >= set(logic.free_variables(tree))
            if narrows and all(self._conditioner.sizes[name] for name in tree.bound):
                return self._weakened(tree.body, True, given)
        return truth

    def possible(self, tree: Tree, names: list[str], start: Bindings) -> list[Bindings]:
        """Extends rows to the named variables, wherever the evidence may let the tree hold. Rows can repeat."""
        tree = logic.map_atoms(self._weakened(tree, True, start.values), self._evidence.narrowed)
        if tree is False:
            return []
        free = [
            name for name in dict.fromkeys([*names, *logic.free_variables(tree)]) if name not in start.values
        ]
        keep = [*start.values, *names]
        return [
            self._conditioner.expand(parts, list(dict.fromkeys([*keep, *logic.free_variables(residual)])))
            for residual, parts in self._conditioner.residuals(tree, free, keep, start).items()
            if residual is not False
        ]

    def members(self, tree: Exists, rows: Bindings) -> tuple[Ints, Bindings]:
        """The groundings of a quantifier's body that may hold, in order, and the row of each."""
        outer = {name: rows.values[name] for name in logic.free_variables(tree)}
        start = Bindings({_ROW: np.arange(len(rows)), **outer}, np.ones(len(rows), np.int64))
        if not len(rows) or not (parts := self.possible(tree.body, list(tree.bound), start)):
            return join([]), rows.take(join([]), dict.fromkeys(tree.bound, join([])))
        found = Bindings.total(parts, [_ROW, *tree.bound]).values
        return found[_ROW], rows.take(found[_ROW], {name: found[name] for name in tree.bound})

    def independent(self, tree: Tree, rows: Bindings, pins: Pins) -> Chances:
        """The chances if no variable occurred twice. Until marginals are needed, an unknown atom has one half."""
        return self._chances(tree, rows.take(np.arange(len(rows)), {_CASE: np.arange(len(rows))}), pins)

    def chance(self, tree: Tree, rows: Bindings, pins: Pins) -> Floats:
        """The probability of each grounding, with its own variables held."""
        true, _, leaves = self.independent(tree, rows, pins)
        if len(leaves.row) and self._neighbours.marginals is None:
            self._neighbours.needed()
            return self.chance(tree, rows, pins)
        first, label = classes(np.column_stack([leaves.row, leaves.key]))
        repeats = np.bincount(label)
        most = np.argsort(-repeats, kind="stable")[: np.count_nonzero(repeats > 1)]
        most = most[classes(leaves.row[first[most]])[0]]
        split, keys = leaves.row[first[most]], leaves.key[first[most]]
        own = leaves.take(np.isin(label, most))
        own = own.take(classes(np.column_stack([own.row, own.state]))[0])
        cases = np.append(split, own.row)
        if not len(split) or np.bincount(leaves.row)[cases].sum() > _MOST_LEAVES:
            return true
        shares = np.append((1 - totals(own.row, own.chance, len(rows))[split]).clip(0), own.chance)
        held = pins.extended(
            cases, np.append(keys, own.key), np.append(np.full(len(split), NO_STATE), own.state)
        )
        true[split] = totals(cases, shares * self.chance(tree, rows.take(cases), held), len(rows))[split]
        return true

    def _chances(self, tree: Tree, rows: Bindings, pins: Pins) -> Chances:
        self._neighbours.clock.check()
        match tree:
            case Atom():
                return self._of_atom(tree, rows, pins)
            case Not(body):
                true, false, leaves = self._chances(body, rows, pins)
                return Chances(false, true, leaves)
            case Or(parts):
                whole = _stacked([self._chances(part, rows, pins) for part in parts])
                return _any(whole, np.tile(np.arange(len(rows)), len(parts)), len(rows))
            case Iff(left, right):
                one, other = self._chances(left, rows, pins), self._chances(right, rows, pins)
                return Chances(
                    one.true * other.true + one.false * other.false,
                    one.true * other.false + one.false * other.true,
                    Leaves(*map(np.append, one.leaves, other.leaves)),
                )
            case Exists(_, body):
                owner, members = self.members(tree, rows)
                found = self._chances(body, members, pins)
                if isinstance(tree, Count):
                    return _counted(found, owner, len(rows), tree.low, tree.high)
                return _any(found, owner, len(rows))
        return _known(np.full(len(rows), tree))

    def _of_atom(self, atom: Atom, rows: Bindings, pins: Pins) -> Chances:
        constants = rows.table(atom.terms)
        status = self._evidence.relations[atom.predicate].lookup(constants)
        if not len(unknown := np.flatnonzero(status == UNKNOWN)):
            return _known(status == TRUE)
        keys, states = self._evidence.atoms.families[atom.predicate].locate(constants[unknown])
        states, cases = np.where(states == OWN_STATE, TRUE, states), rows.values[_CASE][unknown]
        is_held = pins.keys[cases] == keys[:, None]
        status[unknown] = np.where((is_held & (pins.states[cases] == states[:, None])).any(1), TRUE, FALSE)
        free, true = ~is_held.any(1), 1.0 * (status == TRUE)
        unknown, marginals = unknown[free], self._neighbours.marginals
        true[unknown] = 0.5
        if marginals is not None and len(unknown):
            true[unknown] = marginals._read(
                marginals._index.of_atoms(atom.predicate, constants[unknown])
            ).clip(0, 1)
        return Chances(true, 1 - true, Leaves(unknown, keys[free], states[free], true[unknown]))


def _known(truths: Bools) -> Chances:
    return Chances(1.0 * truths, 1.0 - truths, Leaves(join([]), join([]), join([]), np.zeros(0)))


def _stacked(parts: list[Chances]) -> Chances:
    """Parts with equally many rows, end to end."""
    moved = (own.leaves._replace(row=own.leaves.row + i * len(own.true)) for i, own in enumerate(parts))
    true, false, _ = zip(*parts, strict=True)
    return Chances(
        join(true, float), join(false, float), Leaves(*map(np.concatenate, zip(*moved, strict=True)))
    )


def _owned(leaves: Leaves, owner: Ints, is_open: Bools) -> Leaves:
    """The members' leaves as their owners', for those owners that are not decided."""
    return leaves._replace(row=owner[leaves.row]).take(is_open[owner[leaves.row]])


def _any(members: Chances, owner: Ints, count: int) -> Chances:
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = np.where(members.true < 0.5, np.log1p(-members.true), np.log(members.false))
    none = totals(owner, logs, count)
    is_open = totals(owner, members.true * ~members.is_open, count) == 0
    return Chances(-np.expm1(none), np.exp(none), _owned(members.leaves, owner, is_open))


def _counted(members: Chances, owner: Ints, count: int, low: float, high: float) -> Chances:
    """Whether the number of true members is in a range. The members are in the order of their owners."""
    doubtful = np.flatnonzero(members.is_open)
    least = totals(owner, members.true * ~members.is_open, count)
    doubts = np.bincount(owner[doubtful], minlength=count)
    holds = (least >= low) & (least + doubts <= high)
    is_open = ~holds & (least <= high) & (least + doubts >= low)
    true, false, _ = _known(holds)
    doubtful = doubtful[is_open[owner[doubtful]]]
    for alike in groups(doubts[owner[doubtful]]):
        own = doubtful[alike].reshape(-1, doubts[owner[doubtful[alike[0]]]])
        rows, chances = owner[own[:, 0]], count_distribution(members.true[own], members.false[own])
        counts = least[rows, None] + np.arange(chances.shape[1])
        inside = (counts >= low) & (counts <= high)
        true[rows], false[rows] = chances.sum(1, where=inside), chances.sum(1, where=~inside)
    return Chances(true, false, _owned(members.leaves, owner, is_open))
