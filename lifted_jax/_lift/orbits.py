"""A population under a partition of its constants. A node is an *orbit*: the atoms of one predicate
with the same clusters, and the same arguments equal (thesis sections 5.2 and 5.3.1).
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, classes, columns, find, find_rows, join, runs, totals
from lifted_jax._ground.graph import Block, Graph
from lifted_jax._ground.grounding import variables_of
from lifted_jax._lift.lifting import Lifted, Uniform, lift
from lifted_jax._lift.partition import Partition
from lifted_jax._lift.population import Dense, Population
from lifted_jax._models.atoms import OWN_STATE

_SAMPLE = 24


def first_partition(population: Population) -> tuple[Partition, Ints]:
    """The base clusters with a sample and a root cut from each type's largest, and each constant's layer.

    They come last in the order, for the reason given in `colouring.layers`.
    """
    base = population.base
    order = np.lexsort((-base.sizes, base.parent))
    largest = np.isin(base.cluster, order[np.diff(base.parent[order], prepend=-1) != 0])
    rank = base.ranks()
    layer = largest * (1 * (rank == 0) + (rank <= base.sizes[base.cluster] // _SAMPLE))
    return Partition.within(base.cluster, layer), layer


class Orbits:
    """Its graph has the population's listed variables, and then the rest of each orbit that has one."""

    def __init__(
        self,
        population: Population,
        partition: Partition,
        before: "Orbits | Ints",
        late: Callable[[Graph], Bools],
    ) -> None:
        """Nodes keep the order of the coarser orbits `before`, or are ordered by the constants' layers.

        The variables that `late` picks come after all others.
        """
        self.population, self.partition, self.listed = population, partition, population.listed
        static, self.names = population.graph, list(population.atoms.families)
        self.examples, self.orbit_of, self.first_orbit = {}, {}, {}
        sources, sizes, left = [], [], []
        label = np.full(self.listed, -1)
        for name, rows in population.examples.items():
            source, self.examples[name], size = self._subdivide(rows)
            self.first_orbit[name] = sum(map(len, sizes))
            own = np.flatnonzero(static.kinds[: self.listed] == self.names.index(name))
            label[own] = self.locate(name, self.arguments[own, : rows.shape[1]])
            sources.append(self.listed + sum(len(population.examples[n]) for n in self.orbit_of) + source)
            self.orbit_of[name] = self.first_orbit[name] + np.arange(len(size))
            sizes.append(size)
            left.append(self._unobserved(name, size))
        self.orbit_size, source = join(sizes, np.float64), join(sources)
        orbits = len(source)
        copies = join(left, np.float64) - np.bincount(label[label >= 0], minlength=orbits)
        others, rests = np.flatnonzero(label < 0), np.flatnonzero(copies > 0)
        clusters = np.append(partition.cluster, -1)[self.arguments[others]]
        label[others] = (
            orbits + classes(np.column_stack([static.kinds[others], static.copies[others] > 1, clusters]))[1]
        )
        self.rest = np.full(orbits, -1)
        self.rest[rests] = self.listed + np.arange(len(rests))
        self.source, self.label = np.append(np.arange(self.listed), source[rests]), np.append(label, rests)
        self.graph: Graph = replace(
            static,
            keys=static.keys[self.source],
            sizes=static.sizes[self.source],
            copies=np.append(static.copies[: self.listed], copies[rests]),
            kinds=static.kinds[self.source],
            unary=static.unary[runs(static.first_state[self.source], static.sizes[self.source])[1]],
        )
        self.parent, self.node = self._order(before, late(self.graph))
        self.orbit_node = np.full(max(orbits, self.label.max(initial=-1) + 1), -1)
        self.orbit_node[self.label] = self.node
        self.cuts: tuple[Ints, ...] = ()  # that led here, each as the bits of the constants that left

    def cut(self, leaving: Bools, late: Callable[[Graph], Bools], limit: float) -> "Orbits | None":
        """The orbits once some constants have left their clusters, unless their parfactors pass the limit."""
        partition = Partition.within(self.population.base.cluster, self.partition.cluster, leaving)
        if self.population.cost(partition) > limit:
            return None
        finer = Orbits(self.population, partition, self, late)
        finer.cuts = (*self.cuts, np.packbits(leaving))
        return finer

    @property
    def arguments(self) -> Ints:
        return self.population.arguments

    def _subdivide(self, examples: Ints) -> tuple[Ints, Ints, Floats]:
        """The orbits within these base orbits: the base orbit, an example and the size of each."""
        base, arity, found = self.population.base, examples.shape[1], []
        patterns = base.orbits(examples)[:, arity:]
        for pattern in patterns[classes(patterns)[0]]:
            rows, (leaders, blocks) = (
                np.flatnonzero((patterns == pattern).all(1)),
                np.unique(pattern, return_inverse=True),
            )
            row, constants = self.partition.tuples(base.cluster[examples[rows][:, leaders]])
            found.append((rows[row], constants[:, blocks], self.partition.count(constants)))
        constants = np.concatenate([examples[:0], *(part[1] for part in found)])
        return join(part[0] for part in found), constants, join((part[2] for part in found), np.float64)

    def _unobserved(self, name: str, sizes: Floats) -> Floats:
        population, examples = self.population, self.examples[name]
        if name in population.tied:
            return sizes
        if examples.shape[1] < 2:
            return sizes * (population.states(name, examples) == OWN_STATE)
        keys = population.atoms.families[name].first_key + population.observed[name].flat
        orbit = self.locate(name, population.constants.of_keys(name, keys)) - self.first_orbit[name]
        return sizes - np.bincount(orbit, minlength=len(sizes))

    def locate(self, name: str, constants: Ints) -> Ints:
        """The orbit of each atom of a predicate that is in a parfactor."""
        orbits = self.partition.orbits
        return self.first_orbit[name] + find_rows(orbits(self.examples[name]), orbits(constants))

    def variables(self, name: str | None, keys: Ints) -> Ints:
        population = self.population
        assert name is not None
        if name not in self.examples:
            return variables_of(population.graph, population.atoms, name, keys)
        found = find(population.graph.keys, keys)
        unlisted = found < 0
        found[unlisted] = self.rest[self.locate(name, population.constants.of_keys(name, keys[unlisted]))]
        return found

    def instances(self, dense: Dense) -> tuple[Ints, Ints]:
        return self._instances[id(dense)]

    @cached_property
    def _instances(self) -> dict[int, tuple[Ints, Ints]]:
        return {id(dense): self.partition.tuples(dense.bases) for dense in self.population.dense}

    def slot_orbits(self, dense: Dense, constants: Ints) -> Ints:
        return columns(
            [self.locate(name, constants[:, list(vs)]) for name, vs in dense.slots], len(constants)
        )

    def _order(self, before: "Orbits | Ints", late: Bools) -> tuple[Ints | None, Ints]:
        graph = self.graph
        arguments = np.pad(self.arguments, ((0, len(graph.sizes) - self.listed), (0, 0)), constant_values=-1)
        old = np.zeros(len(graph.sizes), np.int64)
        for name, orbits in self.orbit_of.items():
            rest, examples = self.rest[orbits], self.examples[name]
            arguments[rest[rest >= 0], : examples.shape[1]] = examples[rest >= 0]
            if isinstance(before, Orbits):
                old[rest[rest >= 0]] = before.orbit_node[before.locate(name, examples[rest >= 0])]
        if isinstance(before, Orbits):
            old[: self.listed] = before.node[: self.listed]
            first, node = classes(np.column_stack([old, self.label]))
            return old[first], node
        first, label = classes(self.label)
        degree, dense = np.zeros(len(first)), np.zeros(self.label.max(initial=0) + len(self.orbit_size) + 1)
        np.maximum.at(degree, label, graph.degrees)
        for part in self.population.dense:
            constants = self.instances(part)[1]
            orbits = self.slot_orbits(part, constants)
            np.add.at(dense, orbits, self.partition.count(constants)[:, None] / self.orbit_size[orbits])
        degree += dense[self.label[first]]
        # Auxiliary variables have no arguments, but are as private as a relation's atoms.
        arity = np.where(graph.kinds[first] < len(self.names), (arguments[first] >= 0).sum(1), 2)
        layer = np.append(before, 2)[arguments[first]].min(1, initial=2)
        keys = [
            late[first],
            degree > 1,
            -arity,
            layer,
            np.log2(degree + 1).astype(np.int64),
            graph.kinds[first],
            self.label[first],
        ]
        return None, classes(np.column_stack(keys))[1][label]

    def uniform(self, dense: Dense) -> Uniform:
        """The parfactor at each tuple of clusters, and then its removed groundings."""
        population, block, (row, constants) = self.population, dense.block, self.instances(dense)
        count = np.append(self.partition.count(constants), -np.ones(len(dense.removed)))
        rows = np.append(row, dense.removed_row)
        orbits = np.take_along_axis(
            self.slot_orbits(dense, np.vstack([constants, dense.removed])), block.scopes[rows], 1
        )
        keys = [population.constants.keys(name, dense.removed[:, list(vs)]) for name, vs in dense.slots]
        removed = find(population.graph.keys, columns(keys, len(dense.removed)))
        removed = np.take_along_axis(removed, block.scopes[dense.removed_row], 1)
        apart = (np.diff(np.sort(self.partition.cluster[constants], axis=1), axis=1) != 0).all(1)
        instances = Block(block.templates, block.roles, block.template[rows], self.orbit_node[orbits], count)
        return Uniform(
            instances, count[: len(row), None] / self.orbit_size[orbits[: len(row)]], removed, apart
        )

    @cached_property
    def uniforms(self) -> list[Uniform]:
        return [self.uniform(dense) for dense in self.population.dense]

    @cached_property
    def lifted(self) -> tuple[Lifted, Ints]:
        """The lifted model, and each variable's member."""
        return lift(self.graph, self.node, self.uniforms)

    def node_copies(self) -> Floats:
        return totals(self.node, self.graph.copies, self.node.max(initial=-1) + 1)
