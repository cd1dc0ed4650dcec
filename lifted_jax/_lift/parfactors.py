"""Formulas as tables on atoms whose logical variables take distinct constants (thesis section 5.2).

The *base* clusters agree on all evidence about one constant, and a constant that a formula names is
alone in its cluster. Each way for a formula's variables to coincide is a parfactor of its own.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from lifted_jax._arrays import Ints, Sparse, columns, groups, scramble
from lifted_jax._ground.clauses import breaks
from lifted_jax._ground.terms import NOTHING, Terms, add_up, collapse, intern
from lifted_jax._ground.tseitin import DENSE_ENTRIES
from lifted_jax._lift.partition import Constants, Partition, equality_patterns
from lifted_jax._models import logic
from lifted_jax._models.atoms import OWN_STATE, Atoms, Relation
from lifted_jax._models.logic import EQUALS, Atom, Tree
from lifted_jax._models.theory import FALSE, TRUE, UNKNOWN, Formula
from lifted_jax._runtime.clock import Clock

_MOST_TERMS = 7  # variables and constants: the ways for them to coincide grow faster than 2^n
_MOST_PERMUTED = 5  # logical variables, for all their namings to be tried

Slot = tuple[str, tuple[int, ...]]  # a predicate, and the logical variable of each argument but `!` ones


@dataclass(frozen=True, eq=False)
class Parfactors:
    """Tables of forms on the same slots. Each row gives the logical variables their base clusters."""

    slots: tuple[Slot, ...]
    bases: Ints
    tables: Ints
    table: Ints


def observed_states(atoms: Atoms, name: str) -> Relation:
    """The state of each of a predicate's variables, or OWN_STATE if it is unknown."""
    family, relation = atoms.families[name], atoms.relations[name]
    if not family.predicate.exclusive:
        default, status = (np.where(s == UNKNOWN, OWN_STATE, s) for s in (relation.default, relation.status))
        return Relation(relation.shape, int(default), relation.flat, status)
    keys, states = family.locate(relation.exceptions[relation.status == TRUE])
    order = np.argsort(keys)
    return Relation(family.key_shape, OWN_STATE, keys[order] - family.first_key, states[order])


def _typed_terms(formula: Formula, atoms: Atoms) -> list[tuple[str, logic.Term]]:
    """The formula's distinct variables and constants, each after its type."""
    terms: list[tuple[str, logic.Term]] = [(kind, name) for name, kind in formula.types.items()]
    for atom in logic.atoms(formula.tree):
        terms += _typed_arguments(atom, atoms)
    return list(dict.fromkeys(terms))


def _typed_arguments(atom: Atom, atoms: Atoms) -> Iterator[tuple[str, logic.Term]]:
    family = atoms.families.get(atom.predicate)
    types = family.predicate.types if family else (atom.predicate.removeprefix(EQUALS),) * 2
    return zip(types, atom.terms, strict=True)


def can_lift(formula: Formula, atoms: Atoms) -> bool:
    """Whether the formula is a small table, with few terms and no quantifier."""
    families = [atoms.families.get(atom.predicate) for atom in logic.atoms(formula.tree)]
    small = math.prod(max(family.states, 2) for family in families if family) <= DENSE_ENTRIES
    return small and not logic.quantified(formula.tree) and len(_typed_terms(formula, atoms)) <= _MOST_TERMS


def base_clusters(
    formulas: list[Formula], atoms: Atoms, constants: Constants, apart: ArrayLike = (), more: Iterable = ()
) -> Partition:
    """The base clusters. The constants `apart` are alone too, and clusters also agree on the predicates `more`."""
    used = [atom for formula in formulas for atom in logic.atoms(formula.tree)]
    labels, alone = [], np.isin(np.arange(len(constants.type)), apart)
    for atom in [*atoms.pinned_patterns, *used]:
        for kind, term in _typed_arguments(atom, atoms):
            if not isinstance(term, str):
                alone[constants.first[kind] + term] = True
    for name in dict.fromkeys([*more, *(atom.predicate for atom in used)]):
        if not (family := atoms.families.get(name)):
            continue
        for axis in family.predicate.exclusive:
            alone |= constants.type == constants.types.index(family.predicate.types[axis])
        if len(family.axes) == 1:
            observed, relation = observed_states(atoms, name), atoms.relations[name]
            state = np.full(len(alone), observed.default)
            state[constants.of_keys(name, family.first_key + observed.flat)[:, 0]] = observed.status
            keys, states = family.locate(relation.exceptions[relation.status == FALSE])
            denied = np.zeros(len(alone), np.uint64)  # a hash of the states that the evidence rules out
            np.add.at(denied, constants.of_keys(name, keys)[:, 0], scramble(states))
            labels += [state, np.where(state == OWN_STATE, denied % np.uint64(1 << 20), 0).astype(np.int64)]
    return Partition.within(constants.type, np.where(alone, np.arange(len(alone)), -1), *labels)


def base_tuples(formula: Formula, atoms: Atoms, constants: Constants, base: Partition) -> int:
    """Estimates how many rows the formula's parfactors have."""
    types = np.array([constants.types.index(kind) for kind, _ in _typed_terms(formula, atoms)])
    return math.prod(base.children(types).tolist())


class Lifter:
    """Collects the parfactors of formulas. `hard` is the position of -inf among the model's values."""

    def __init__(self, atoms: Atoms, constants: Constants, base: Partition, hard: int, clock: Clock) -> None:
        self.atoms, self.constants, self.base, self.hard, self.clock = atoms, constants, base, hard, clock
        self.observed = {name: observed_states(atoms, name) for name in atoms.families}
        self.terms: dict[tuple[Slot, ...], list[Terms]] = defaultdict(list)

    def add_formula(self, formula: Formula, position: int) -> None:
        """Adds a parfactor for each way that the formula's terms can coincide."""
        terms = _typed_terms(formula, self.atoms)
        types = [kind for kind, _ in terms]
        for pattern in equality_patterns(types):
            self.clock.check()
            blocks = dict(zip(terms, pattern, strict=True))
            rows = self.constants.block_tuples(types, pattern, self.base)
            for (kind, term), block in blocks.items():
                if not isinstance(term, str):
                    rows = rows[rows[:, block] == self.constants.first[kind] + term]
            tree = logic.map_atoms(formula.tree, partial(self._on_blocks, blocks))
            attributes = [a for a in logic.atoms(tree) if len(self.atoms.families[a.predicate].axes) < 2]
            status = columns([self._status(atom, rows) for atom in attributes], len(rows))
            for alike in groups(status):
                self.clock.check()
                evidence = zip(attributes, status[alike[0]], strict=True)
                residual = logic.assign(tree, {atom: bool(s) for atom, s in evidence if s != UNKNOWN})
                if residual is False and formula.hard:
                    raise breaks(formula)
                self._add(residual, rows[alike], position)

    def _on_blocks(self, blocks: dict, atom: Atom) -> Tree:
        """The atom with each term's block in its place. That decides an equality."""
        terms = tuple(blocks[term] for term in _typed_arguments(atom, self.atoms))
        return terms[0] == terms[1] if atom.predicate.startswith(EQUALS) else Atom(atom.predicate, terms)

    def _locate(self, atom: Atom, rows: Ints) -> tuple[Ints, Ints]:
        family = self.atoms.families[atom.predicate]
        constants = rows[:, np.array(atom.terms, int)]
        return family.locate(constants - self.constants.offsets(family.predicate.types))

    def _status(self, atom: Atom, rows: Ints) -> Ints:
        """The status of each of an atom's groundings.

        A state that the evidence only rules out stays unknown here, since base clusters may differ on it.
        """
        keys, states = self._locate(atom, rows)
        observed = self.observed[atom.predicate]
        flat = keys - self.atoms.families[atom.predicate].first_key
        state = observed.lookup(flat[:, None][:, : len(observed.shape)])
        return np.where(state == OWN_STATE, UNKNOWN, np.where(states == OWN_STATE, state, state == states))

    def _add(self, tree: Tree, rows: Ints, position: int) -> None:
        atoms, families = logic.atoms(tree), self.atoms.families
        slots = [(a.predicate, tuple(int(a.terms[i]) for i in families[a.predicate].axes)) for a in atoms]
        live = sorted({variable for _, variables in slots for variable in variables})

        def renamed(order: tuple[int, ...]) -> list[Slot]:
            return [(name, tuple(map(order.index, variables))) for name, variables in slots]

        # One naming of the variables for all formulas on these slots lets their tables add up.
        orders = list(itertools.permutations(live)) if len(live) <= _MOST_PERMUTED else [tuple(live)]
        signature = min(sorted(set(renamed(order))) for order in orders)
        orders = [order for order in orders if sorted(set(renamed(order))) == signature]
        scored = logic.truth_table(tree, atoms) != (position == self.hard)
        tables, table = np.where(scored, position, NOTHING)[None], np.zeros(len(rows), np.int64)
        count = self.base.count(rows, live) / len(orders)
        sizes = tuple(families[name].states for name, _ in slots)
        states = columns([self._locate(atom, rows)[1] for atom in atoms], len(rows))
        for order in orders:
            self.clock.check()
            axes = np.broadcast_to(np.array([signature.index(s) for s in renamed(order)], int), states.shape)
            (terms,) = collapse(Terms(tables, table, count, axes, states, sizes))
            self.terms[tuple(signature)].append(replace(terms, keys=self.base.cluster[rows[:, list(order)]]))

    def parfactors(self) -> tuple[Sparse, list[Parfactors]]:
        """The forms, and the parfactors on them."""
        sums = {slots: add_up(parts, self.hard + 1, self.clock) for slots, parts in self.terms.items()}
        forms, labels = intern([part.entries for part in sums.values()], self.hard + 1)
        return forms, [
            Parfactors(slots, part.scopes, label.reshape(-1, *part.shape), part.table)
            for (slots, part), label in zip(sums.items(), labels, strict=True)
        ]
