"""A first-order model as *dense* parfactors, plus a ground graph whose size follows the evidence.

An *exception* is a relation's variable whose status is not the relation's default. The groundings
that meet one are taken out of their parfactor and put in the graph, given the evidence. Where
those would be too many, the relation is *tied*: its observed atoms stay variables, held by a unary table.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Ints, classes, columns, find, find_rows, join, runs, starts
from lifted_jax._errors import LimitError
from lifted_jax._ground.clauses import Grounder
from lifted_jax._ground.conditioning import Bindings, Conditioner, Join
from lifted_jax._ground.graph import Block, Graph
from lifted_jax._ground.grounding import evidence_terms, listed_keys, theory_graph, weight_positions
from lifted_jax._ground.terms import NOTHING, OBSERVED, Terms, canonical_blocks, collapse
from lifted_jax._lift.parfactors import (
    Lifter,
    Parfactors,
    Slot,
    base_clusters,
    base_tuples,
    can_lift,
    is_guarded,
)
from lifted_jax._lift.partition import Constants, Partition, distinct
from lifted_jax._models.atoms import OWN_STATE, Atoms, Relation
from lifted_jax._models.logic import Atom
from lifted_jax._models.theory import Formula
from lifted_jax._runtime.clock import Clock

_BASE_TUPLES = 200_000  # in one formula
_GUARDED_GROUNDINGS = 2_000_000  # in one formula, that are still listed and not tied
_EXCEPTED_GROUNDINGS = 200_000  # for one relation, beyond ten for each of its exceptions


@dataclass(frozen=True, eq=False)
class Dense:
    """Parfactors of one shape. The block's scopes say which slot each axis is."""

    slots: tuple[Slot, ...]
    types: tuple[str, ...]  # of the logical variables
    bases: Ints
    block: Block
    removed: Ints  # groundings that are taken out, as constants
    removed_row: Ints


@dataclass(frozen=True, eq=False)
class Population:
    """The graph's last variables are each the *rest* of a base orbit: its atoms that are not listed."""

    atoms: Atoms
    constants: Constants
    base: Partition
    graph: Graph
    dense: list[Dense]
    observed: dict[str, Relation]
    tied: frozenset[str]
    examples: dict[str, Ints]  # for the predicates of parfactors: the constants of an atom of each base orbit

    @property
    def listed(self) -> int:
        return len(self.graph.keys) - sum(map(len, self.examples.values()))

    @cached_property
    def arguments(self) -> Ints:
        """The constants of each listed variable, padded with -1."""
        families, keys = self.atoms.families, self.graph.keys
        arguments = np.full((self.listed, max(len(family.axes) for family in families.values())), -1)
        for name, family in families.items():
            first, last = np.searchsorted(keys, [family.first_key, family.first_key + family.count])
            arguments[first:last, : len(family.axes)] = self.constants.of_keys(name, keys[first:last])
        return arguments

    def slot_atom(self, slot: Slot) -> Atom:
        return Atom(slot[0], tuple(map(str, slot[1])))

    def states(self, name: str, constants: Ints) -> Ints:
        return self.observed[name].lookup(constants - self.constants.offsets(self.constants.key_types(name)))

    def cost(self, partition: Partition | None) -> float:
        """The table entries of the dense part, or with no partition about those of the ground model."""
        counts = self.base.sizes if partition is None else partition.children(np.arange(len(self.base.sizes)))
        tables = sum(np.prod(1.0 * counts[part.bases], 1).sum() * part.block.entries for part in self.dense)
        atoms = sum(
            np.prod(1.0 * counts[self.base.cluster[rows]], 1).sum() for rows in self.examples.values()
        )
        return float(tables + 2 * atoms + (self.graph.cost if partition is None else 0))


def _liftable(atoms: Atoms, constants: Constants, grounder: Grounder) -> list[int]:
    """The formulas that can stay first-order and gain by it."""
    formulas = atoms.theory.formulas

    def listable(formula: Formula) -> bool:
        try:
            return grounder.size(grounder.condition(formula)) <= _GUARDED_GROUNDINGS
        except LimitError:
            return False

    lifted = []
    for i, formula in enumerate(formulas):
        grounder.clock.check()
        if (
            formula.types
            and can_lift(formula, atoms)
            and not (is_guarded(formula, atoms) and listable(formula))
        ):
            lifted.append(i)
    while lifted:
        base, sizes = base_clusters([formulas[i] for i in lifted], atoms, constants), {}
        for i in lifted:
            grounder.clock.check()
            sizes[i] = base_tuples(formulas[i], atoms, constants, base)
        if (most := max(sizes.values())) <= _BASE_TUPLES:
            break
        lifted = [i for i in lifted if sizes[i] <= max(_BASE_TUPLES, most / 2)]
    return lifted


def first_order(atoms: Atoms, value_count: int, clock: Clock) -> Population | None:
    """The model with as much as can stay first-order, or None if it has no more groundings than evidence."""
    formulas, hard = atoms.theory.formulas, value_count - 1
    if all(len(formula.types) < 2 for formula in formulas):
        return None
    constants, grounder = Constants(atoms), Grounder(atoms, hard, clock)
    lifted = _liftable(atoms, constants, grounder)
    if not any(len(formulas[i].types) > 1 for i in lifted):
        return None
    lifter = Lifter(
        atoms, constants, base_clusters([formulas[i] for i in lifted], atoms, constants), hard, clock
    )
    listed = dict(enumerate(zip(formulas, weight_positions(atoms.theory, hard), strict=True)))
    for i in lifted:
        lifter.add_formula(*listed.pop(i))
    grounder.add_formulas(listed.values())
    return _Builder(lifter, grounder).population()


class _Builder:
    """Positions past the model's values stand for the parfactors' forms."""

    def __init__(self, lifter: Lifter, grounder: Grounder) -> None:
        self.atoms, self.constants, self.base = lifter.atoms, lifter.constants, lifter.base
        self.observed, self.hard, self.clock = lifter.observed, lifter.hard, lifter.clock
        self.forms, self.parfactors = lifter.parfactors()
        self.terms, self.next_key = (
            [*grounder.terms, *evidence_terms(self.atoms, self.hard)],
            grounder.next_key,
        )
        needed: dict[str, int] = defaultdict(int)
        for part in self.parfactors:
            sizes = [len(self.atoms.theory.domains[kind]) for kind in self._types(part)]
            for name, variables in self._excepted(part):
                others = math.prod(size for v, size in enumerate(sizes) if v not in variables)
                needed[name] += len(self.observed[name].flat) * others
        self.tied = frozenset(
            n for n in needed if needed[n] > _EXCEPTED_GROUNDINGS + 10 * len(self.observed[n].flat)
        )

    def _types(self, part: Parfactors) -> tuple[str, ...]:
        types = {
            v: k for name, vs in part.slots for v, k in zip(vs, self.constants.key_types(name), strict=True)
        }
        return tuple(types[v] for v in range(len(types)))

    def _excepted(self, part: Parfactors) -> list[Slot]:
        return [slot for slot in part.slots if len(slot[1]) > 1 and len(self.observed[slot[0]].flat)]

    def _positions(self, forms: Ints) -> Ints:
        return np.where(forms == 0, NOTHING, self.hard + 1 + forms)

    def _exceptions(self, part: Parfactors) -> tuple[Ints, Ints]:
        """The groundings that meet an exception, and the row of each."""
        types = self._types(part)
        names = [str(v) for v in range(len(types))]
        sizes = {name: len(self.atoms.theory.domains[kind]) for name, kind in zip(names, types, strict=True)}
        conditioner, found = Conditioner({}, sizes, "", self.clock), [np.zeros((0, len(types)), np.int64)]
        for name, variables in self._excepted(part):
            if name not in self.tied:
                start = Bindings({}, np.ones(1, np.int64))
                rows, _ = Join.of(start, Atom(name, tuple(map(str, variables))), self.observed[name]).apply(
                    start
                )
                found.append(conditioner.expand([rows], names).table(names) + self.constants.offsets(types))
        rows = np.concatenate(found)
        rows = rows[classes(rows)[0]]
        rows = rows[distinct(rows)]
        row = find_rows(part.bases, self.base.cluster[rows])
        return rows[row >= 0], row[row >= 0]

    def _condition(self, part: Parfactors) -> tuple[Parfactors, Ints, Ints]:
        """The parfactors where relations have their defaults, and the groundings where they do not."""
        self.clock.check()
        removed, row = self._exceptions(part)
        keys, states, index = [], [], []
        for name, variables in part.slots:
            constants, observed = removed[:, list(variables)], self.observed[name]
            fixed = len(variables) > 1 and name not in self.tied
            local = constants - self.constants.offsets(self.constants.key_types(name))
            states.append(observed.lookup(local) if fixed else np.full(len(row), OWN_STATE))
            keys.append(np.where(states[-1] == OWN_STATE, self.constants.keys(name, constants), OBSERVED))
            index.append(observed.default if fixed and observed.default != OWN_STATE else slice(None))
        keys, states, ones = columns(keys, len(row)), columns(states, len(row)), np.ones(len(row))
        shape = part.tables.shape[1:]
        self.terms += collapse(
            Terms(self._positions(part.tables), part.table[row], ones, keys, states, shape)
        )
        left = [axis for axis, at in enumerate(index) if isinstance(at, slice)]
        part = replace(
            part, slots=tuple(part.slots[a] for a in left), tables=part.tables[(slice(None), *index)]
        )
        if len(left) < 2:
            kept = (keys[:, left] != OBSERVED).all(1)
            tables = self._positions(part.tables)
            self.terms.append(Terms.plain(tables, part.table[row[kept]], -ones[kept], keys[kept][:, left]))
        return part, removed, row

    def _unary_terms(self, part: Parfactors, variables: dict[str, tuple[Ints, Ints]]) -> Terms:
        """Parfactors of one slot or none, for each variable that they reach."""
        self.clock.check()
        inside = Partition(self.base.cluster, np.arange(len(self.base.sizes)))
        row, rows = inside.tuples(part.bases)
        tables, count = (
            self._positions(part.tables),
            self.base.count(rows, sorted({*sum((v for _, v in part.slots), ())})),
        )
        if not part.slots:
            return Terms.plain(tables, part.table[row], count, rows[:, :0])
        name, arguments = part.slots[0]
        keys, constants = variables[name]
        label = classes(self.base.orbits(np.concatenate([rows[:, list(arguments)], constants])))[1]
        ours, theirs = label[: len(rows)], label[len(rows) :]
        lengths = np.bincount(ours, minlength=label.max(initial=0) + 1)
        variable, item = runs(starts(lengths)[theirs], lengths[theirs])
        item = np.argsort(ours, kind="stable")[item]
        return Terms.plain(tables, part.table[row[item]], count[item], keys[variable, None])

    def _clamps(self, name: str, keys: Ints, states: Ints) -> Terms:
        size, kept = self.atoms.families[name].states, states != OWN_STATE
        tables = np.where(np.eye(size, dtype=bool), NOTHING, self.hard)
        return Terms.plain(tables, states[kept], np.ones(kept.sum()), keys[kept, None])

    def _dense(
        self, part: Parfactors, types: tuple, removed: Ints, row: Ints, offset: int
    ) -> Iterator[Dense]:
        self.clock.check()
        arity = len(part.slots)
        scopes = np.arange(len(part.table) * arity).reshape(-1, arity)
        tables = np.where(part.tables == 0, 0, offset + part.tables)
        for block in canonical_blocks([(tables, part.table, scopes, np.ones(len(scopes)))]):
            rows, place = block.scopes[:, 0] // arity, np.full(len(scopes), -1)
            place[rows] = np.arange(len(rows))
            kept, block = place[row] >= 0, replace(block, scopes=block.scopes % arity)
            yield Dense(part.slots, types, part.bases[rows], block, removed[kept], place[row[kept]])

    def population(self) -> Population:
        families, constants = self.atoms.families, self.constants
        parts = [(self._types(part), *self._condition(part)) for part in self.parfactors]
        self.clock.check()
        used = {name for _, part, *_ in parts for name, _ in part.slots}
        examples = {name: constants.examples(name, self.base) for name in families if name in used}
        held = [families[name].first_key + self.observed[name].flat for name in self.tied]
        listed = listed_keys([self.atoms.pinned, *held], self.terms, self.clock)
        variables, rests = {}, {}
        for name, rows in examples.items():
            first, last = np.searchsorted(
                listed, families[name].first_key + np.array([0, families[name].count])
            )
            rests[name], self.next_key = self.next_key + np.arange(len(rows)), self.next_key + len(rows)
            own = constants.of_keys(name, listed[first:last])
            variables[name] = np.append(listed[first:last], rests[name]), np.concatenate([own, rows])
            if name in self.tied:
                observed = self.observed[name]
                states = np.append(observed.status, observed.default)
                at = join(
                    [
                        find(observed.flat, listed[first:last] - families[name].first_key),
                        np.full(len(rows), -1),
                    ]
                )
                self.terms.append(self._clamps(name, variables[name][0], states[at]))
        self.terms += [self._unary_terms(part, variables) for _, part, *_ in parts if len(part.slots) < 2]
        terms = [part for part in self.terms if len(part.count)]
        graph = theory_graph(
            self.atoms, terms, listed, self.hard + 1 + self.forms.shape[0], rests, self.clock
        )
        basis = sparse.vstack([sparse.eye_array(self.hard + 1), self.forms], format="csr")
        forms, offset = sparse.vstack([graph.forms @ basis, self.forms], format="csr"), graph.forms.shape[0]
        dense = [
            d
            for t, part, removed, row in parts
            if len(part.slots) > 1
            for d in self._dense(part, t, removed, row, offset)
        ]
        graph = replace(graph, forms=forms)
        return Population(self.atoms, constants, self.base, graph, dense, self.observed, self.tied, examples)
