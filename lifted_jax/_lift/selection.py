"""Some of a predicate's atoms, described by classes of constants so that they can be counted before they are listed."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Bools, Ints, columns, matches, runs
from lifted_jax._ground.graph import Graph
from lifted_jax._lift.partition import Constants
from lifted_jax._models.atoms import Atoms

Wanted = Callable[[Ints], Bools]  # says which of some variables of a structure are asked for


class Selection(NamedTuple):
    """Some atoms of a Boolean predicate: those with these keys, and those in these orbits.

    Attributes:
        classes: For each argument, the class of each constant.
        orbits: A row has each argument's class, and then for each argument the first that it must equal.
    """

    keys: Ints
    classes: tuple[Ints, ...]
    orbits: Ints

    @staticmethod
    def of_cells(keys: Ints, classes: tuple[Ints, ...], cells: Ints) -> "Selection":
        """The selection with every atom that has the classes of one of these rows."""
        leaders = np.broadcast_to(np.arange(len(classes)), cells.shape)
        return Selection(keys, classes, np.hstack([cells, leaders]))

    @staticmethod
    def with_rest(keys: Ints, shape: tuple[int, ...], rest: bool) -> "Selection":
        """The atoms with these keys or, with the `rest`, all."""
        classes = tuple(np.zeros(size, np.int64) for size in shape)
        return Selection.of_cells(keys, classes, np.zeros((int(rest), len(shape)), np.int64))

    @staticmethod
    def of_orbits(keys: Ints, constants: Constants, name: str, cluster: Ints, orbits: Ints) -> "Selection":
        """The selection with these rows of `Partition.orbits`."""
        kinds = map(constants.types.index, constants.key_types(name))
        return Selection(keys, tuple(cluster[constants.type == kind] for kind in kinds), orbits)

    @staticmethod
    def of_graph(graph: Graph, atoms: Atoms, name: str, is_wanted: Wanted) -> "Selection":
        """The atoms of a ground graph's wanted variables. One variable stands for all that no factor touches."""
        rest = np.flatnonzero(graph.keys == atoms.end_key + list(atoms.families).index(name))
        keys, shape = wanted_keys(graph, atoms, name, is_wanted), atoms.families[name].shape
        return Selection.with_rest(keys, shape, bool(is_wanted(rest).any()))

    @property
    def size(self) -> float:
        """The number of atoms, some of which may be counted twice."""
        sizes, (cells, leaders) = np.ones(len(self.orbits)), np.split(self.orbits, 2, axis=1)
        for axis, own in enumerate(self.classes):
            sizes *= np.where(leaders[:, axis] == axis, np.bincount(own)[cells[:, axis]], 1)
        return len(self.keys) + float(sizes.sum())

    def of_classes(self) -> Ints:
        """The atoms in the orbits, a row each. Arguments that need not be equal may be."""
        cells, leaders = np.split(self.orbits, 2, axis=1)
        orbit, rows = np.arange(len(cells)), columns([], len(cells))
        for axis, own in enumerate(self.classes):
            members, leader = np.argsort(own, kind="stable"), leaders[orbit, axis]
            first, sizes = matches(own[members], cells[orbit, axis])
            parent, place = runs(first, np.where(leader == axis, sizes, 1))
            orbit, rows = orbit[parent], np.column_stack([rows[parent], members[place]])
            rows[:, axis] = rows[np.arange(len(rows)), leader[parent]]
        return rows


def wanted_keys(graph: Graph, atoms: Atoms, name: str, is_wanted: Wanted) -> Ints:
    """The keys of a predicate's wanted variables, among those that a graph lists one by one."""
    family = atoms.families[name]
    variables = np.arange(*np.searchsorted(graph.keys, [family.first_key, family.first_key + family.count]))
    return graph.keys[variables[is_wanted(variables)]]
