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
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Ints, Sparse, classes, columns, find, find_rows, runs, starts
from lifted_jax._errors import Refusal, within_limits
from lifted_jax._ground.clauses import Grounder
from lifted_jax._ground.conditioning import Conditioner, exceptions_of
from lifted_jax._ground.graph import CLAUSAL, Block, Graph, canonical_blocks
from lifted_jax._ground.grounding import evidence_terms, listed_keys, theory_graph, weight_positions
from lifted_jax._ground.narrowing import narrow
from lifted_jax._ground.schemas import schemas
from lifted_jax._ground.terms import NOTHING, OBSERVED, Terms, collapse
from lifted_jax._lift.parfactors import Lifter, Parfactors, Slot, base_clusters, base_tuples, can_lift
from lifted_jax._lift.partition import Constants, Partition, distinct
from lifted_jax._models import logic
from lifted_jax._models.atoms import OWN_STATE, Atoms, Family, Relation
from lifted_jax._models.bindings import Bindings
from lifted_jax._models.logic import Atom
from lifted_jax._models.theory import UNKNOWN, Formula
from lifted_jax._runtime.clock import Clock

_BASE_TUPLES = 200_000  # in one formula
_GUARDED_GROUNDINGS = 2_000_000  # in one formula, beyond one for each listed atom, that are not tied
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
    """A first-order model. Its graph ends with the *rest* of each base orbit: one variable for its unlisted atoms."""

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
        """How many of the graph's variables come before the rests."""
        return len(self.graph.keys) - sum(map(len, self.examples.values()))

    @cached_property
    def arguments(self) -> Ints:
        """The constants of each listed variable, padded with -1."""
        families, keys = self.atoms.families, self.graph.keys
        arguments = np.full((self.listed, max(len(family.axes) for family in families.values())), -1)
        for name, family in families.items():
            span = _span(keys, family)
            arguments[span, : len(family.axes)] = self.constants.of_keys(name, keys[span])
        return arguments

    @staticmethod
    def slot_atom(slot: Slot) -> Atom:
        return Atom(slot[0], tuple(map(str, slot[1])))

    def cost(self, partition: Partition | None) -> float:
        """The table entries of the dense part, or with no partition about those of the ground model."""
        counts = self.base.sizes if partition is None else partition.children(np.arange(len(self.base.sizes)))
        counts = counts.astype(np.float64)  # their products can overflow
        tables = sum(np.prod(counts[dense.bases], 1).sum() * dense.block.entries for dense in self.dense)
        atoms = sum(np.prod(counts[self.base.cluster[rows]], 1).sum() for rows in self.examples.values())
        return float(tables + 2 * atoms + (self.graph.cost if partition is None else 0))


def _span(keys: Ints, family: Family) -> slice:
    """The slice of some sorted keys that are a predicate's."""
    return slice(*np.searchsorted(keys, [family.first_key, family.first_key + family.count]))


def _narrow_before(graph: Graph, rests: int, clock: Clock) -> Graph:
    """The graph as tables and conjunctions, with the variables that this adds before its last `rests`."""
    count, graph = len(graph.sizes), narrow(graph, CLAUSAL, clock)
    if len(graph.sizes) == count:
        return graph
    order = np.r_[: count - rests, count : len(graph.sizes), count - rests : count]
    place = np.argsort(order)
    blocks = tuple(replace(block, scopes=place[block.scopes]) for block in graph.blocks)
    variables = graph.sizes[order], graph.copies[order], graph.kinds[order], graph.unary_of(order)
    return Graph(graph.forms, graph.constant, graph.keys, *variables, blocks)


def _is_sparse(formula: Formula, grounder: Grounder, rows: Bindings | None = None) -> bool:
    """Whether only the listed atoms of closed relations leave it undecided, in few enough groundings to list."""
    families, relations = grounder.atoms.families, grounder.atoms.relations
    defaults = {
        atom: bool(relations[atom.predicate].default)
        for atom in logic.atoms(formula.tree)
        if atom.predicate in families and len(atom.terms) > 1 and relations[atom.predicate].default != UNKNOWN
    }
    if not defaults or not isinstance(logic.assign(formula.tree, defaults), bool):
        return False
    # If one of them decides it alone and has all its variables, it has no more groundings than that has atoms.
    for atom, default in defaults.items():
        if formula.types.keys() <= set(atom.terms) and isinstance(
            logic.assign(formula.tree, {atom: default}), bool
        ):
            return True
    listed = sum(len(relations[atom.predicate].flat) for atom in defaults)
    size = within_limits(lambda: grounder.size(grounder.condition(formula, rows)))
    return not isinstance(size, Refusal) and size <= _GUARDED_GROUNDINGS + listed


def _liftable(atoms: Atoms, constants: Constants, grounder: Grounder) -> list[int]:
    """The formulas that can stay first-order and gain by it."""
    formulas, lifted = atoms.theory.formulas, []
    for schema in schemas(
        ((formula, i) for i, formula in enumerate(formulas) if formula.types), grounder.clock
    ):
        if atoms.theory.multipliers(schema.formula):  # its groundings are not alike
            continue
        # A template can have 100,000 formulas. If they are sparse together, then each is.
        if len(schema.members) > 1 and _is_sparse(schema.formula, grounder, schema.rows):
            continue
        for formula, i in zip(schema.members, schema.positions.tolist(), strict=True):
            grounder.clock.check()
            if can_lift(formula, atoms) and not _is_sparse(formula, grounder):
                lifted.append(i)
    lifted.sort()
    while lifted:
        base = base_clusters([formulas[i] for i in lifted], atoms, constants)
        sizes = {}
        for i in lifted:
            grounder.clock.check()
            sizes[i] = base_tuples(formulas[i], atoms, constants, base)
        most = max(sizes.values())
        if most <= _BASE_TUPLES:
            break
        lifted = [i for i in lifted if sizes[i] <= max(_BASE_TUPLES, most / 2)]
    return lifted


def first_order(atoms: Atoms, value_count: int, clock: Clock) -> Population | None:
    """The model with as much as can stay first-order, or None if it has no more groundings than evidence."""
    formulas, hard = atoms.theory.formulas, value_count - 1
    if atoms.theory.recursive or all(len(formula.types) < 2 for formula in formulas):
        return None
    constants, grounder = Constants(atoms), Grounder(atoms, hard, clock)
    lifted = _liftable(atoms, constants, grounder)
    if not any(len(formulas[i].types) > 1 for i in lifted):
        return None
    base = base_clusters([formulas[i] for i in lifted], atoms, constants)
    lifter = Lifter(atoms, constants, base, hard, clock)
    listed = dict(
        enumerate(zip(formulas, weight_positions(atoms.theory, hard, multiplied=True), strict=True))
    )
    for i in lifted:
        lifter.add_formula(*listed.pop(i))
    grounder.add_formulas(listed.values())
    return _Builder(lifter, grounder).population()


class _Conditioned(NamedTuple):
    default: Parfactors  # where every relation has its default
    types: tuple[str, ...]
    removed: Ints  # the groundings where one does not
    removed_row: Ints


class _Builder:
    """Applies the evidence on relations to parfactors. Positions past the model's values stand for their forms."""

    def __init__(self, lifter: Lifter, grounder: Grounder) -> None:
        self.atoms, self.constants, self.base = lifter.atoms, lifter.constants, lifter.base
        self.observed, self.hard, self.clock = lifter.observed, lifter.hard, lifter.clock
        self.forms, self.parfactors = lifter.parfactors()
        self.terms = [*grounder.terms, *evidence_terms(self.atoms, self.hard)]
        self.fresh_keys = grounder.fresh_keys
        needed: dict[str, int] = defaultdict(int)
        for parfactors in self.parfactors:
            sizes = [len(self.atoms.theory.domains[kind]) for kind in self._types(parfactors)]
            for name, variables in self._excepted(parfactors):
                others = math.prod(size for v, size in enumerate(sizes) if v not in variables)
                needed[name] += len(self.observed[name].flat) * others
        allowed = {name: _EXCEPTED_GROUNDINGS + 10 * len(self.observed[name].flat) for name in needed}
        self.tied = frozenset(name for name in needed if needed[name] > allowed[name])

    def _types(self, parfactors: Parfactors) -> tuple[str, ...]:
        """The type of each logical variable."""
        types = {}
        for name, variables in parfactors.slots:
            types.update(zip(variables, self.constants.key_types(name), strict=True))
        return tuple(types[v] for v in range(len(types)))

    def _excepted(self, parfactors: Parfactors) -> list[Slot]:
        """The slots whose relations have exceptions."""
        return [(name, vs) for name, vs in parfactors.slots if len(vs) > 1 and len(self.observed[name].flat)]

    def _positions(self, parfactors: Parfactors) -> Ints:
        return np.where(parfactors.tables == 0, NOTHING, self.hard + 1 + parfactors.tables)

    def _exceptions(self, parfactors: Parfactors) -> tuple[Ints, Ints]:
        """The groundings that meet an exception, and the row of each."""
        types = self._types(parfactors)
        sizes = {str(v): len(self.atoms.theory.domains[kind]) for v, kind in enumerate(types)}
        conditioner, names = Conditioner({}, sizes, "", self.clock), list(sizes)
        groundings = [np.zeros((0, len(types)), np.int64)]
        for slot in self._excepted(parfactors):
            if slot[0] not in self.tied:
                rows, _ = exceptions_of(Population.slot_atom(slot), self.observed[slot[0]])
                groundings.append(conditioner.expand([rows], names).table(names))
        rows = np.concatenate(groundings) + self.constants.offsets(types)
        rows = rows[classes(rows)[0]]
        rows = rows[distinct(rows)]
        row = find_rows(parfactors.bases, self.base.cluster[rows])
        return rows[row >= 0], row[row >= 0]

    def _condition(self, parfactors: Parfactors) -> _Conditioned:
        """Sets relations to their defaults, and adds the groundings that meet an exception to the terms."""
        self.clock.check()
        removed, row = self._exceptions(parfactors)
        keys, states, index = [], [], []
        for name, variables in parfactors.slots:
            constants, observed = removed[:, list(variables)], self.observed[name]
            fixed = len(variables) > 1 and name not in self.tied
            local = self.constants.local(name, constants)
            states.append(observed.lookup(local) if fixed else np.full(len(row), OWN_STATE))
            keys.append(np.where(states[-1] == OWN_STATE, self.constants.keys(name, constants), OBSERVED))
            index.append(observed.default if fixed and observed.default != OWN_STATE else slice(None))
        keys, states = columns(keys, len(row)), columns(states, len(row))
        tables, table, ones = self._positions(parfactors), parfactors.table[row], np.ones(len(row))
        self.terms += collapse(Terms(tables, table, ones, keys, states, tables.shape[1:]))
        unknown = [axis for axis, state in enumerate(index) if isinstance(state, slice)]
        slots = tuple(parfactors.slots[axis] for axis in unknown)
        default = replace(parfactors, slots=slots, tables=parfactors.tables[:, *index])
        if len(slots) < 2:  # these become unary terms, so the removed groundings are taken out here
            kept = (keys[:, unknown] != OBSERVED).all(1)
            scopes = keys[kept][:, unknown]
            self.terms.append(Terms.plain(self._positions(default), table[kept], -ones[kept], scopes))
        return _Conditioned(default, self._types(parfactors), removed, row)

    def _unary_terms(self, parfactors: Parfactors, variables: dict[str, tuple[Ints, Ints]]) -> Terms:
        """Parfactors of one slot or none, for each variable that they reach."""
        self.clock.check()
        row, examples = Partition(self.base.cluster, np.arange(len(self.base.sizes))).tuples(parfactors.bases)
        tables, table = self._positions(parfactors), parfactors.table[row]
        if not parfactors.slots:
            return Terms.plain(tables, table, self.base.count(examples), examples[:, :0])
        name, arguments = parfactors.slots[0]
        count = self.base.count(examples, sorted(set(arguments)))
        keys, constants = variables[name]
        orbit = classes(self.base.orbits(np.concatenate([examples[:, list(arguments)], constants])))[1]
        example_orbit, variable_orbit = np.split(orbit, [len(examples)])
        lengths = np.bincount(example_orbit, minlength=orbit.max(initial=0) + 1)
        variable, example = runs(starts(lengths)[variable_orbit], lengths[variable_orbit])
        example = np.argsort(example_orbit, kind="stable")[example]
        return Terms.plain(tables, table[example], count[example], keys[variable, None])

    def _clamps(self, name: str, keys: Ints) -> Terms:
        """Hard unary terms that hold a tied relation's variables at their observed states."""
        family, observed = self.atoms.families[name], self.observed[name]
        states = np.append(observed.status, observed.default)[find(observed.flat, keys - family.first_key)]
        tables = np.where(np.eye(family.states, dtype=bool), NOTHING, self.hard)
        kept = states != OWN_STATE
        return Terms.plain(tables, states[kept], np.ones(kept.sum()), keys[kept, None])

    def _dense(self, conditioned: _Conditioned, first_form: int) -> Iterator[Dense]:
        self.clock.check()
        parfactors, types, removed, row = conditioned
        arity = len(parfactors.slots)
        scopes = np.arange(len(parfactors.table) * arity).reshape(-1, arity)
        tables = np.where(parfactors.tables == 0, 0, first_form + parfactors.tables)
        for block in canonical_blocks([(tables, parfactors.table, scopes, np.ones(len(scopes)))]):
            rows, place = block.scopes[:, 0] // arity, np.full(len(scopes), -1)
            place[rows] = np.arange(len(rows))
            kept = place[row] >= 0
            block = replace(block, scopes=block.scopes % arity)
            bases = parfactors.bases[rows]
            yield Dense(parfactors.slots, types, bases, block, removed[kept], place[row[kept]])

    def population(self) -> Population:
        families, constants = self.atoms.families, self.constants
        conditioned = [self._condition(parfactors) for parfactors in self.parfactors]
        self.clock.check()
        used = {name for c in conditioned for name, _ in c.default.slots}
        examples = {name: constants.examples(name, self.base) for name in families if name in used}
        held = [families[name].first_key + self.observed[name].flat for name in self.tied]
        listed = listed_keys([self.atoms.pinned, *held], self.terms, self.clock)
        variables, rests = {}, {}  # by predicate: its keys with their constants, and the keys of its rests
        for name, rows in examples.items():
            keys = listed[_span(listed, families[name])]
            rests[name] = self.fresh_keys(len(rows))
            variables[name] = np.append(keys, rests[name]), np.vstack([constants.of_keys(name, keys), rows])
            if name in self.tied:
                self.terms.append(self._clamps(name, variables[name][0]))
        unary = [c.default for c in conditioned if len(c.default.slots) < 2]
        self.terms += [self._unary_terms(parfactors, variables) for parfactors in unary]
        terms = [term for term in self.terms if len(term.count)]
        basis: Sparse = sparse.vstack([sparse.eye_array(self.hard + 1), self.forms], format="csr")
        graph = theory_graph(self.atoms, terms, listed, basis.shape[0], rests, self.clock)
        first_form = graph.forms.shape[0]
        graph = replace(graph, forms=sparse.vstack([graph.forms @ basis, self.forms], format="csr"))
        graph = _narrow_before(graph, sum(map(len, rests.values())), self.clock)
        dense = [d for c in conditioned if len(c.default.slots) > 1 for d in self._dense(c, first_form)]
        return Population(self.atoms, constants, self.base, graph, dense, self.observed, self.tied, examples)
