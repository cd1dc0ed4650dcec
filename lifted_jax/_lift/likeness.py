"""Which constants, variables and states a model does not tell apart.

Things that a symmetry exchanges are always alike. Colour refinement alone would also join others, as in a
regular graph, so the walks around each thing must agree too. This only pools estimates, and no bound rests on it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Bools, Floats, Ints, Sparse, classes, find, groups, runs, scramble, starts
from lifted_jax._ground.graph import Block, Graph
from lifted_jax._ground.grounding import soft_positions, weight_positions
from lifted_jax._ground.schemas import schemas
from lifted_jax._lift.colouring import stable_colouring
from lifted_jax._lift.partition import Constants
from lifted_jax._models import logic
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.logic import EQUALS
from lifted_jax._runtime.clock import Clock

_SQUARINGS = 5  # each doubles the length of the walks
_MOST_PRODUCTS = 4e6  # in one squaring
_WIDEST = 8  # a relation on more things than this carries no walks
_TOO_FAR = np.uint64(2)  # the hash of two things that only longer walks than those followed join


@dataclass(frozen=True, eq=False)
class Likeness:
    """A colour for each thing, and a hash of the walks between some `pairs`, which are sorted flat indices."""

    colour: Ints
    pairs: Ints
    walks: Ints

    def between(self, first: Ints, second: Ints) -> Ints:
        """A hash that a symmetry keeps, for each pair of things."""
        found = find(self.pairs, first * len(self.colour) + second)
        is_far = (found < 0) & (first != second) & (self._component[first] == self._component[second])
        return np.append(self.walks, np.uint64(0))[found] + (first == second) + _TOO_FAR * is_far

    def too_far(self, first: Ints, second: Ints) -> Bools:
        """Whether it is unknown how each pair of things is joined, so that it is alike to no other pair."""
        return self.between(first, second) == _TOO_FAR

    @cached_property
    def _component(self) -> Ints:
        count = len(self.colour)
        joined = sparse.coo_array(
            (np.ones(len(self.pairs), bool), np.divmod(self.pairs, count)), (count, count)
        )
        return sparse.csgraph.connected_components(joined, directed=False)[1]


def relation(labels: Ints, things: Ints, ordered: bool = True) -> Block:
    """Rows of things, with a label each."""
    first, label = classes(labels)
    roles = np.broadcast_to(np.arange(things.shape[1]) * ordered, (len(first), things.shape[1]))
    return Block(first, roles, label, things, np.ones(len(things)))


def likeness(labels: Ints, relations: list[Block], clock: Clock) -> Likeness:
    """Finds which labelled things are alike, under some relations among them."""
    count, none = len(labels), np.zeros(0, np.int64)
    first, labels = classes(labels)
    if len(first) == count or not relations:
        return Likeness(labels, none, none.astype(np.uint64))
    ones = np.ones(count, np.int64)
    graph = Graph(None, 0, np.arange(count), ones, ones, ones, labels, tuple(relations))
    colour = stable_colouring(graph, labels, clock)
    walks = _walks(relations, colour)
    finer = classes(np.column_stack([colour, classes(walks @ ones.astype(np.uint64))[1]]))[1]
    colour = stable_colouring(graph, finer, clock) if finer.max() > colour.max() else colour
    return Likeness(colour, runs(0, np.diff(walks.indptr))[0] * count + walks.indices, walks.data)


def _walks(relations: list[Block], colour: Ints) -> Sparse:
    """A hash of the short walks between each two things, through those that have a colour in common with others."""
    count, is_shared = len(colour), np.bincount(colour)[colour] > 1
    walks: Sparse = sparse.csr_array((count, count), dtype=np.uint64)
    for number, block in enumerate(relations):
        rows = np.flatnonzero(is_shared[block.scopes].sum(1) > 1)
        if block.scopes.shape[1] > _WIDEST or not len(rows):
            continue
        scopes, template = block.scopes[rows], block.template[rows]
        seen = scramble(scramble(colour[scopes]) + block.roles[template].astype(np.uint64))
        whole = seen.sum(1, keepdims=True) + scramble(template * len(relations) + number)[:, None]
        kept = is_shared[scopes]
        places, shape = (scopes[kept], np.nonzero(kept)[0]), (count, len(rows))
        leaving, arriving = (
            sparse.csr_array((each[kept], places), shape) for each in (scramble(seen + whole), seen)
        )
        walks = walks + leaving @ arriving.T
    for _ in range(_SQUARINGS):
        walks.data = scramble(walks.data)
        if (np.diff(walks.indptr).astype(np.float64) ** 2).sum() > _MOST_PRODUCTS:
            break
        walks = walks @ walks
    walks.data = scramble(walks.data)
    walks.sort_indices()
    return walks


def telling_predicates(atoms: Atoms, values: Floats) -> set[str]:
    """The predicates that are in a formula whose weight is not 0."""
    weights = values[weight_positions(atoms.theory, len(values) - 1, multiplied=True)]
    formulas = (formula for formula, weight in zip(atoms.theory.formulas, weights, strict=True) if weight)
    return {
        atom.predicate for formula in formulas for atom in logic.atoms(formula.tree)
    } & atoms.families.keys()


def constants_likeness(atoms: Atoms, values: Floats, predicates: set[str], clock: Clock) -> Likeness:
    """Finds which `Constants` are alike, under the formulas that name them and the evidence on the `predicates`."""
    constants, theory = Constants(atoms), atoms.theory
    related = list(_named(atoms, constants, values, clock))
    soft: Mapping[str, Ints] = soft_positions(theory)
    for name in sorted(predicates):
        offsets, facts = constants.offsets(atoms.families[name].predicate.types), atoms.relations[name]
        related.append((facts.status, facts.exceptions + offsets))
        if name in theory.reals:
            related.append((classes(theory.reals[name].values)[1], theory.reals[name].atoms + offsets))
        if name in soft:
            log_odds = values[soft[name]]
            negated = np.broadcast_to(theory.soft_negated.get(name, False), log_odds.shape)
            labels = 2 * classes(log_odds)[1] + negated
            related.append((labels[log_odds != 0], theory.soft_atoms[name][log_odds != 0] + offsets))
    return likeness(constants.type, [relation(*pair) for pair in related if pair[1].size], clock)


def _named(atoms: Atoms, constants: Constants, values: Floats, clock: Clock) -> Iterator[tuple[Ints, Ints]]:
    """Yields the weights and the constants of each set of formulas that differ only in their constants."""
    positions = weight_positions(atoms.theory, len(values) - 1, multiplied=True)
    weighted = (pair for pair in zip(atoms.theory.formulas, positions, strict=True) if values[pair[1]])
    for schema in schemas(weighted, clock):
        kinds, terms = [], []
        for atom in logic.atoms(schema.formula.tree):
            family = atoms.families.get(atom.predicate)
            types = family.predicate.types if family else (atom.predicate.removeprefix(EQUALS),) * 2
            for kind, term in zip(types, atom.terms, strict=True):
                if not isinstance(term, str) or term in schema.rows.values:
                    kinds.append(kind)
                    terms.append(term)
        yield classes(values[schema.positions])[1], schema.rows.table(terms) + constants.offsets(kinds)


def alike_states(graph: Graph, potentials: Floats) -> Ints:
    """A class for each state's number. Any permutation of a class, in all the variables at once, keeps every table."""
    states, value = int(graph.sizes.max()), classes(potentials)[1]
    variable, state = runs(0, graph.sizes)
    unary, tables = value[graph.unary], [value[block.templates] for block in graph.blocks]
    seen = np.zeros(states, np.uint64)
    np.add.at(seen, state, scramble(scramble(variable) + unary.astype(np.uint64)))
    for table in tables:
        hashed = scramble(table)
        for axis in range(1, table.ndim):
            others = tuple(other for other in range(1, table.ndim) if other != axis)
            seen[: table.shape[axis]] += scramble(
                hashed.sum(others) + scramble(np.arange(len(table)))[:, None]
            ).sum(0)

    def keeps(moved: Ints) -> bool:
        """Whether a cycle of these states does. The hashes leave them all in or all out of each variable's range."""
        image = np.arange(states)
        image[moved] = np.roll(moved, 1)
        turned = (table[:, *np.ix_(*(image[:size] for size in table.shape[1:]))] for table in tables)
        same = np.array_equal(unary[starts(graph.sizes)[variable] + image[state]], unary)
        return same and all(map(np.array_equal, tables, turned))

    label = np.arange(states)
    for alike in groups(seen):
        if len(alike) > 1 and keeps(alike[:2]) and keeps(alike):  # those two generate all the permutations
            label[alike] = alike[0]
    return label
