"""A population under a partition of its constants. A node is an *orbit*: the atoms of one predicate
with the same clusters, and the same arguments equal (thesis sections 5.2 and 5.3.1).
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, classes, columns, find, find_rows, groups, join
from lifted_jax._ground.graph import Block, Graph
from lifted_jax._ground.grounding import variables_of
from lifted_jax._lift.colouring import SAMPLE
from lifted_jax._lift.lifting import Lifted, Uniform, lift
from lifted_jax._lift.partition import Partition
from lifted_jax._lift.population import Dense, Population
from lifted_jax._lift.selection import Selection, Wanted, wanted_keys
from lifted_jax._models.atoms import OWN_STATE

Late = Callable[[Graph], Bools]  # picks the variables that come after all others
Before: TypeAlias = "Orbits | Ints"  # coarser orbits, whose order nodes keep, or else the constants' layers


def first_partition(population: Population) -> tuple[Partition, Ints]:
    """The base clusters with a sample and a root cut from each type's largest, and each constant's layer.

    They come last in the order, for the reason given in `colouring.layers`.
    """
    base = population.base
    order = np.lexsort((-base.sizes, base.parent))
    largest = np.isin(base.cluster, order[np.diff(base.parent[order], prepend=-1) != 0])
    rank = base.ranks()
    layer = largest * np.where(rank == 0, 2, rank <= base.sizes[base.cluster] // SAMPLE)
    return Partition.within(base.cluster, layer), layer


class Orbits:
    """A population's orbits. Its graph has the listed variables, and then the rest of each orbit that has one."""

    def __init__(self, population: Population, partition: Partition, before: Before, late: Late) -> None:
        self.population, self.partition, self.listed = population, partition, population.listed
        self.names = list(population.atoms.families)
        self.examples, self.first_orbit = {}, {}  # by predicate
        graph, arguments = population.graph, population.arguments
        base_rests, sizes, unobserved = [], [], []  # of each orbit
        label, first_rest = np.full(self.listed, -1), self.listed
        for name, base_examples in population.examples.items():
            base_orbit, self.examples[name], size = self._subdivide(base_examples)
            self.first_orbit[name] = sum(map(len, sizes))
            listed = np.flatnonzero(graph.kinds[: self.listed] == self.names.index(name))
            label[listed] = self.locate(name, arguments[listed, : base_examples.shape[1]])
            base_rests.append(first_rest + base_orbit)
            first_rest += len(base_examples)
            sizes.append(size)
            unobserved.append(self._unobserved(name, size))
        self.orbit_size = join(sizes, np.float64)
        orbits = len(self.orbit_size)
        copies = join(unobserved, np.float64) - np.bincount(label[label >= 0], minlength=orbits)
        others = np.flatnonzero(label < 0)  # the variables of predicates that are in no parfactor
        clusters = np.append(partition.cluster, -1)[arguments[others]]
        keys = np.column_stack([graph.kinds[others], graph.copies[others] > 1, clusters])
        label[others] = orbits + classes(keys)[1]
        rests = np.flatnonzero(copies > 0)
        self.rest = np.full(orbits, -1)
        self.rest[rests] = self.listed + np.arange(len(rests))
        self.label = np.append(label, rests)
        source = np.append(np.arange(self.listed), join(base_rests)[rests])
        self.graph: Graph = replace(
            graph,
            keys=graph.keys[source],
            sizes=graph.sizes[source],
            copies=np.append(graph.copies[: self.listed], copies[rests]),
            kinds=graph.kinds[source],
            unary=graph.unary_of(source),
        )
        self.parent, self.node = self._order(before, late(self.graph))
        self.orbit_node = np.full(max(orbits, self.label.max(initial=-1) + 1), -1)
        self.orbit_node[self.label] = self.node
        self.cuts: tuple[Ints, ...] = ()  # that led here, each as the bits of the constants that left

    def cut(self, leaving: Bools, late: Late, limit: float) -> "Orbits | None":
        """The orbits once some constants have left their clusters, unless their parfactors pass the limit."""
        partition = Partition.within(self.population.base.cluster, self.partition.cluster, leaving)
        if self.population.cost(partition) > limit:
            return None
        finer = Orbits(self.population, partition, self, late)
        finer.cuts = (*self.cuts, np.packbits(leaving))
        return finer

    def _subdivide(self, examples: Ints) -> tuple[Ints, Ints, Floats]:
        """The orbits within these base orbits: the base orbit, an example and the size of each."""
        base = self.population.base
        patterns = base.orbits(examples)[:, examples.shape[1] :]
        base_orbits, finer_examples, sizes = [], [examples[:0]], []
        for rows in groups(patterns):
            leaders, blocks = np.unique(patterns[rows[0]], return_inverse=True)
            row, constants = self.partition.tuples(base.cluster[examples[rows][:, leaders]])
            base_orbits.append(rows[row])
            finer_examples.append(constants[:, blocks])
            sizes.append(self.partition.count(constants))
        return join(base_orbits), np.concatenate(finer_examples), join(sizes, np.float64)

    def _unobserved(self, name: str, sizes: Floats) -> Floats:
        """How many atoms of each of a predicate's orbits are variables."""
        population, examples = self.population, self.examples[name]
        if name in population.tied:
            return sizes
        if examples.shape[1] < 2:
            states = population.observed[name].lookup(population.constants.local(name, examples))
            return sizes * (states == OWN_STATE)
        keys = population.atoms.families[name].first_key + population.observed[name].flat
        orbit = self.locate(name, population.constants.of_keys(name, keys)) - self.first_orbit[name]
        return sizes - np.bincount(orbit, minlength=len(sizes))

    def locate(self, name: str, constants: Ints) -> Ints:
        """The orbit of each atom of a predicate that is in a parfactor."""
        orbits = self.partition.orbits
        return self.first_orbit[name] + find_rows(orbits(self.examples[name]), orbits(constants))

    def variables(self, name: str | None, keys: Ints) -> Ints:
        """The graph's variable for each of a predicate's unknown keys."""
        population = self.population
        assert name is not None
        if name not in self.examples:
            return variables_of(population.graph, population.atoms, name, keys)
        variables = find(population.graph.keys, keys)
        unlisted = variables < 0
        variables[unlisted] = self.rest[self.locate(name, population.constants.of_keys(name, keys[unlisted]))]
        return variables

    def select(self, name: str, is_wanted: Wanted) -> Selection:
        """The atoms of a predicate's wanted variables."""
        population, partition = self.population, self.partition
        if name not in self.examples:
            return Selection.of_graph(population.graph, population.atoms, name, is_wanted)
        keys = wanted_keys(population.graph, population.atoms, name, is_wanted)
        rests, examples = next(own for other, *own in self._rests() if other == name)
        orbits = partition.orbits(examples[is_wanted(rests)])
        return Selection.of_orbits(keys, population.constants, name, partition.cluster, orbits)

    def instances(self, dense: Dense) -> tuple[Ints, Ints]:
        """A grounding of the parfactors in each tuple of clusters: its row, and its constants."""
        return self._instances[dense]

    @cached_property
    def _instances(self) -> dict[Dense, tuple[Ints, Ints]]:
        return {dense: self.partition.tuples(dense.bases) for dense in self.population.dense}

    def _slot_orbits(self, dense: Dense, constants: Ints) -> Ints:
        orbits = [self.locate(name, constants[:, list(variables)]) for name, variables in dense.slots]
        return columns(orbits, len(constants))

    def _order(self, before: Before, late: Bools) -> tuple[Ints | None, Ints]:
        """Each node's parent among the orbits `before`, if there are any, and each variable's node."""
        graph, rests = self.graph, len(self.label) - self.listed
        if isinstance(before, Orbits):
            parent = np.append(before.node[: self.listed], np.zeros(rests, np.int64))
            for name, rest, examples in self._rests():
                parent[rest] = before.orbit_node[before.locate(name, examples)]
            first, node = classes(np.column_stack([parent, self.label]))
            return parent[first], node
        arguments = np.pad(self.population.arguments, ((0, rests), (0, 0)), constant_values=-1)
        for _, rest, examples in self._rests():
            arguments[rest, : examples.shape[1]] = examples
        first, label = classes(self.label)
        degree = np.zeros(len(first))
        np.maximum.at(degree, label, graph.degrees)
        dense_degree = np.zeros(self.label.max(initial=0) + len(self.orbit_size) + 1)
        for dense in self.population.dense:
            constants = self.instances(dense)[1]
            orbits = self._slot_orbits(dense, constants)
            per_atom = self.partition.count(constants)[:, None] / self.orbit_size[orbits]
            np.add.at(dense_degree, orbits, per_atom)
        degree += dense_degree[self.label[first]]
        # Auxiliary variables have no arguments, but are as private as a relation's atoms.
        arity = np.where(graph.kinds[first] < len(self.names), (arguments[first] >= 0).sum(1), 2)
        layer = np.append(before, 2)[arguments[first]].min(1, initial=2)
        log_degree = np.log2(degree + 1).astype(np.int64)
        keys = late[first], degree > 1, -arity, layer, log_degree, graph.kinds[first], self.label[first]
        return None, classes(np.column_stack(keys))[1][label]

    def _rests(self) -> Iterator[tuple[str, Ints, Ints]]:
        """Each predicate, the variables that are the rests of its orbits, and an example of each."""
        for name, examples in self.examples.items():
            rest = self.rest[self.first_orbit[name] :][: len(examples)]
            yield name, rest[rest >= 0], examples[rest >= 0]

    def _uniform(self, dense: Dense) -> Uniform:
        """The parfactor at each tuple of clusters, and then its removed groundings."""
        population, block = self.population, dense.block
        row, constants = self.instances(dense)
        count = np.append(self.partition.count(constants), -np.ones(len(dense.removed)))
        rows = np.append(row, dense.removed_row)
        orbits = self._slot_orbits(dense, np.vstack([constants, dense.removed]))
        orbits = np.take_along_axis(orbits, block.scopes[rows], 1)
        keys = [population.constants.keys(name, dense.removed[:, list(vs)]) for name, vs in dense.slots]
        removed = find(population.graph.keys, columns(keys, len(dense.removed)))
        removed = np.take_along_axis(removed, block.scopes[dense.removed_row], 1)
        apart = (np.diff(np.sort(self.partition.cluster[constants], axis=1), axis=1) != 0).all(1)
        instances = Block(block.templates, block.roles, block.template[rows], self.orbit_node[orbits], count)
        per_atom = count[: len(row), None] / self.orbit_size[orbits[: len(row)]]
        return Uniform(instances, per_atom, removed, apart)

    @cached_property
    def uniforms(self) -> list[Uniform]:
        return [self._uniform(dense) for dense in self.population.dense]

    @cached_property
    def lifted(self) -> tuple[Lifted, Ints]:
        """The lifted model, and each variable's member."""
        return lift(self.graph, self.node, self.uniforms)
