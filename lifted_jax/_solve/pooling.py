"""Estimated marginals, averaged over the atoms that the model does not tell apart.

Samples, elimination orders and split clusters all favour some of them by chance. Their true marginals are
equal, so the mean has no more squared error. Nothing is worked out until a marginal is read.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from lifted_jax._arrays import (
    Floats,
    Ints,
    classes,
    find,
    groups,
    matches,
    ravel,
    runs,
    scramble,
    starts,
    totals,
    unique,
    unravel,
)
from lifted_jax._lift.colouring import unary_classes
from lifted_jax._lift.likeness import (
    Likeness,
    alike_states,
    constants_likeness,
    likeness,
    telling_predicates,
)
from lifted_jax._lift.partition import Constants
from lifted_jax._models.atoms import OWN_STATE, Atoms
from lifted_jax._models.factor_graph import FactorGraph
from lifted_jax._models.theory import UNKNOWN
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import Beliefs, Layout, Trust
from lifted_jax._solve.first_interval import OwnNumbers
from lifted_jax._solve.likely import check_count, unknown_above
from lifted_jax._solve.marginals import MissingKey
from lifted_jax._solve.problem import Workspace

# Of the atoms on one tuple of colours, a fixed sample stands for the rest once they pass a limit in this range.
_SAMPLE = 64, 200_000
_ALL_SAMPLES = 4e6  # atoms, in a predicate


def pooled(marginals: Beliefs, work: Workspace) -> Beliefs:
    """The marginals as a result gives them."""
    if marginals.trust == Trust.EXACT or not marginals.worth_pooling:
        return marginals
    model, atoms = work.model, work.atoms
    if isinstance(model, FactorGraph):
        layout = work.once("own layout", lambda: Layout(OwnNumbers(), starts(model.domain_sizes)))
        return replace(marginals, layout=layout, probabilities=_PooledStates(marginals, layout, model, work))
    assert atoms is not None
    cells = work.once("own layout", lambda: _Cells.of(atoms))
    return replace(marginals, layout=cells, probabilities=_PooledAtoms(marginals, cells, work))


def _means(label: Ints, first: Ints, values: Floats) -> Floats:
    """The mean of each class. Values that are equal already are kept to the last bit."""
    return values[first] + totals(label, values - values[first][label], len(first)) / np.bincount(label)


def _graph_classes(work: Workspace) -> tuple[Ints, Ints]:
    """The variables that are not evidence, and a label for each of their states."""
    clock = Clock(math.inf)
    graph = work.stated(clock)  # the adders that stand for a count would put its variables in an order
    colour = likeness(unary_classes(graph), list(graph.blocks), clock).colour
    states = alike_states(
        replace(graph, blocks=tuple(b for b in graph.blocks if not b.wide)), work.potentials(graph)
    )
    counts = (work.potentials(graph)[block.templates] for block in graph.blocks if block.wide)
    if not all(np.array_equal(values, values[:, ::-1]) for values in counts):
        states = np.arange(len(states))
    variable, state = runs(0, graph.sizes)
    return graph.keys, colour[variable] * len(states) + states[state]


@dataclass(frozen=True, eq=False)
class _PooledStates:
    """A factor graph's probabilities, on a `layout` of all its variables."""

    found: Beliefs
    layout: Layout
    model: FactorGraph
    work: Workspace

    def _read(self, variables: Ints, states: Ints) -> Floats:
        return self.found.probabilities[self.found.layout.first_state(None, variables) + states]

    @cached_property
    def _table(self) -> Floats | None:
        keys, labels = self.work.once("alike", lambda: _graph_classes(self.work), shared=False)
        variable, state = runs(0, self.model.domain_sizes[keys])
        try:
            values = self._read(keys[variable], state)
        except MissingKey:  # a checkpoint has only those that were queried, as they were given
            return None
        first, label = classes(labels)
        table = np.zeros(self.layout.first[-1])
        table[self.layout.first[keys[variable]] + state] = _means(label, first, values)[label]
        return table

    def __getitem__(self, places: Ints) -> Floats:
        if len(places) and self._table is not None:
            return self._table[places]
        variables = np.searchsorted(self.layout.first, places, "right") - 1
        return self._read(variables, places - self.layout.first[variables])


@dataclass(frozen=True, eq=False)
class _Cells(Layout):
    """A place for each state of each variable of a network, with none listed. `first` is by predicate."""

    atoms: Atoms

    @staticmethod
    def of(atoms: Atoms) -> "_Cells":
        sizes = np.array([family.count * family.states for family in atoms.families.values()], np.int64)
        return _Cells(OwnNumbers(), starts(sizes)[:-1], atoms)

    def first_state(self, predicate: str | None, keys: Ints) -> Ints:
        assert predicate is not None
        family = self.atoms.families[predicate]
        return (
            self.first[list(self.atoms.families).index(predicate)] + (keys - family.first_key) * family.states
        )


class _Orbits:
    """Classes of alike atoms. An atom is a row of constants, in the numbering of all types."""

    def __init__(self, atoms: Atoms, values: Floats) -> None:
        self.atoms, self.constants = atoms, Constants(atoms)
        self.predicates = telling_predicates(atoms, values)
        self.likeness: Likeness = constants_likeness(atoms, values, self.predicates, Clock(math.inf))
        self.colour = colour = self.likeness.colour
        self.sizes = np.bincount(colour)
        self.first = starts(self.sizes)
        # The order within a colour is shuffled, since solvers treat its first constants apart.
        self.members = np.lexsort((scramble(np.arange(len(colour))), colour))
        kinds = self.constants.type[self.members[self.first[:-1]]]
        self.shared = np.bincount(
            kinds[self.sizes > 1], minlength=len(self.constants.types)
        )  # colours, by type

    def families(self, rows: Ints) -> Ints:
        """A hash of each atom's colours."""
        hashes = np.zeros(len(rows), np.uint64)
        for column in self.colour[rows].T:
            hashes = scramble(hashes + column.astype(np.uint64))
        return hashes

    def labels(self, rows: Ints, families: Ints) -> Ints:
        """A hash of each atom's class."""
        for pair in combinations(rows.T, 2):
            families = scramble(families + self.likeness.between(*pair))
        return families

    @cached_property
    def _neighbours(self) -> tuple[Ints, Ints]:
        """The sorted `_links` of the pairs that walks join, and the second constant of each."""
        first, second = np.divmod(self.likeness.pairs, len(self.colour))
        links = self._links(first, self.likeness.between(first, second), self.colour[second])
        order = np.argsort(links)
        return links[order], second[order]

    @staticmethod
    def _links(first: Ints, walks: Ints, colours: Ints) -> Ints:
        return scramble(scramble(scramble(first) + walks) + colours.astype(np.uint64))

    def alike(self, examples: Ints, check: Callable[[float], None]) -> Ints:
        """All the atoms in the classes of these examples, and perhaps others. `check` sees each count beforehand."""
        owner, rows = np.arange(len(examples)), examples[:, :0]
        for axis, column in enumerate(examples.T):
            colours, pool = self.colour[column[owner]], self.members
            first, sizes = self.first[colours], self.sizes[colours]
            # A constant that equals an earlier one, or that walks join to it, has far fewer peers than its colour.
            for earlier in range(axis):
                links, neighbours = self._neighbours
                walks = self.likeness.between(examples[:, earlier], column)[owner]
                is_equal = (examples[:, earlier] == column)[owner]
                begin, count = matches(links, self._links(rows[:, earlier], walks, colours))
                begin = len(pool) + np.where(is_equal, len(neighbours) + np.arange(len(rows)), begin)
                count = np.where(is_equal, 1, count)
                is_fewer = (walks != 0) & (count < sizes)
                first, sizes = np.where(is_fewer, begin, first), np.where(is_fewer, count, sizes)
                pool = np.concatenate([pool, neighbours, rows[:, earlier]])
            check(sizes.sum(dtype=float))
            parent, place = runs(first, sizes)
            owner, rows = owner[parent], np.column_stack([rows[parent], pool[place]])
        return rows

    def sample(self, name: str, examples: Ints) -> Ints:
        """The atoms with the colours of each example, or a fixed sample. It has every state of a variable."""
        family = self.atoms.families[name]
        kinds = [self.constants.types.index(family.predicate.types[axis]) for axis in family.axes]
        each = np.clip(_ALL_SAMPLES / self.shared[kinds].clip(1).prod(dtype=float), *_SAMPLE)
        each /= family.states if family.predicate.exclusive else 1
        most = max(int(each ** (1 / max(len(kinds), 1))), len(kinds) + 1)
        owner, rows = np.arange(len(examples)), examples[:, :0]
        for axis, column in enumerate(self.colour[examples].T):
            sizes = self.sizes[column[owner]]
            parent, place = runs(
                self.first[column[owner]], sizes.clip(0, most) if axis in family.axes else sizes
            )
            owner, rows = owner[parent], np.column_stack([rows[parent], self.members[place]])
        return rows


class _PooledAtoms:
    """A network's probabilities, on its `cells`. The means of the classes that have been read are kept."""

    def __init__(self, found: Beliefs, cells: _Cells, work: Workspace) -> None:
        self.found, self.cells, self.atoms, self.work = found, cells, cells.atoms, work
        self.known: dict[
            str, tuple[Ints, Ints, Floats]
        ] = {}  # sorted families and labels, and the labels' means

    @property
    def orbits(self) -> _Orbits:
        return self.work.once("alike", lambda: _Orbits(self.atoms, self.work.values), shared=False)

    def __getitem__(self, places: Ints) -> Floats:
        found, names = np.zeros(len(places)), list(self.atoms.families)
        kinds = np.searchsorted(self.cells.first, places, "right") - 1
        for own in groups(kinds):
            kind = kinds[own[0]]
            family = self.atoms.families[names[kind]]
            variables, states = np.divmod(places[own] - self.cells.first[kind], family.states)
            found[own] = self._pooled(names[kind], family.first_key + variables, states)
        return found

    def candidates(self, name: str, level: float, most: int) -> Ints:
        """A class's mean is above the level only if one of its atoms is, so those atoms lead to all the others."""
        family, evidence = self.atoms.families[name], len(self.atoms.relations[name].flat)
        flat = unknown_above(self.atoms, name, self.found, level, most)[0]
        if not len(flat) or name not in (orbits := self.orbits).predicates or not orbits.shared.any():
            return flat
        offsets = orbits.constants.offsets(family.predicate.types)
        rows = unravel(flat, family.shape) + offsets
        rows = rows[(orbits.sizes[orbits.colour[rows]] > 1).any(1)]
        rows = rows[classes(orbits.labels(rows, orbits.families(rows)))[0]]
        rows = rows[self._class_means(name, rows, offsets) > level]
        rows = orbits.alike(rows, lambda count: check_count(name, count - evidence, level, most))
        return unique(np.append(flat, ravel(rows - offsets, family.shape)))

    def _read(self, name: str, keys: Ints, states: Ints) -> Floats:
        states = np.where(states == OWN_STATE, 1, states)
        return self.found.probabilities[self.found.layout.first_state(name, keys) + states]

    def _pooled(self, name: str, keys: Ints, states: Ints) -> Floats:
        orbits, family = self.orbits, self.atoms.families[name]
        if name not in orbits.predicates or not orbits.shared.any():
            return self._read(name, keys, states)
        exclusive, offsets = (
            bool(family.predicate.exclusive),
            orbits.constants.offsets(family.predicate.types),
        )
        local = family.atoms(keys, states * exclusive)
        has_peers = (orbits.sizes[orbits.colour[local + offsets]] > 1).any(1)
        asked = np.flatnonzero(has_peers & (self.atoms.relations[name].lookup(local) == UNKNOWN))
        found = np.full(len(keys), np.nan)
        found[asked] = self._class_means(name, local[asked] + offsets, offsets)
        found = found if exclusive else np.where(states == 1, found, 1 - found)
        alone = np.isnan(found)
        found[alone] = self._read(name, keys[alone], states[alone])
        return found

    def _class_means(self, name: str, rows: Ints, offsets: Ints) -> Floats:
        """The mean marginal of each atom's class, or NaN where the sample misses the class or it has none."""
        orbits, none = self.orbits, np.zeros(0, np.uint64)
        done, labels, means = self.known.get(name, (none, none, np.zeros(0)))
        families = orbits.families(rows)
        new = np.flatnonzero(find(done, families) < 0)
        if len(new):
            new = new[classes(families[new])[0]]
            sample = orbits.sample(name, rows[new])
            sample = sample[self.atoms.relations[name].lookup(sample - offsets) == UNKNOWN]
            try:
                values = self._read(name, *self.atoms.families[name].locate(sample - offsets))
            except MissingKey:  # a checkpoint has only those that were queried, as they were given
                return np.full(len(rows), np.nan)
            hashes = orbits.labels(sample, orbits.families(sample))
            first, label = classes(hashes)
            places = np.searchsorted(labels, hashes[first])
            labels = np.insert(labels, places, hashes[first])
            means = np.insert(means, places, _means(label, first, values))
            self.known[name] = (
                np.insert(done, np.searchsorted(done, families[new]), families[new]),
                labels,
                means,
            )
        found = find(labels, orbits.labels(rows, families))
        for pair in combinations(rows.T, 2):
            found[orbits.likeness.too_far(*pair)] = -1
        return np.where(found < 0, np.nan, means[found]) if len(means) else np.full(len(rows), np.nan)
