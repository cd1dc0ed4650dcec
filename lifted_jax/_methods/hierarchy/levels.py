"""One level of a hierarchical region graph (thesis sections 6.4 and 6.5).

A level is a factor graph on *nodes* that all have one padded number of states. Each node's states
fall into `width` *groups*, and a node of the next level has a state for each pair of groups of its
two children. Cost moves between tables in place, so their sum is always the model's score.
"""

from __future__ import annotations

import copy
import itertools
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Bools, Floats, Ints, join, runs
from lifted_jax._buckets.joining import table_strengths
from lifted_jax._ground.graph import Graph
from lifted_jax._lift.lifting import Scope
from lifted_jax._methods.hierarchy.region_graph import RegionGraph
from lifted_jax._numerics import floored


@dataclass(eq=False)
class RegionLevel:
    """The tables of one level, and the groups of its nodes' states."""

    region_graph: RegionGraph
    unary: Floats  # by node and state
    tables: list[Floats]  # the regions', stacked by arity
    real: Bools  # which states are not padding
    floor: float  # stands for log 0, and fills the padding

    def __post_init__(self) -> None:
        self.group = np.zeros(self.unary.shape, np.int64)
        self.width = 1

    @staticmethod
    def ground(graph: Graph, potentials: Floats) -> RegionLevel:
        count = len(graph.sizes)
        states = int(graph.sizes.max(initial=1))
        # The constant is in no table, and its size would only deepen the floor.
        in_tables = potentials[join([graph.unary, *(block.templates for block in graph.blocks)])]
        floor = float(floored(np.append(in_tables, -np.inf), len(graph.incidence[0]) + count)[-1])
        coupling = sparse.csr_array((count, count))
        by_arity = defaultdict(list)
        for block in sorted(graph.blocks, key=lambda block: len(block.shape)):
            strength = table_strengths(potentials[block.templates])[block.template]
            for ends in itertools.permutations(block.scopes.T, 2):
                coupling += sparse.csr_array((strength, ends), (count, count))
            padding = [(0, 0), *((0, states - size) for size in block.shape)]
            templates = np.pad(np.maximum(potentials[block.templates], floor), padding, constant_values=floor)
            by_arity[len(block.shape)].append(templates[block.template])
        scopes = [tuple(scope) for block in graph.blocks for scope in block.scopes.tolist()]
        region_graph = RegionGraph(count, scopes, coupling)
        unary = np.full((count, states), floor)
        unary[runs(0, graph.sizes)] = np.maximum(potentials[graph.unary], floor)
        tables = [np.concatenate(by_arity[arity]) for arity in region_graph.counts]
        return RegionLevel(region_graph, unary, tables, np.arange(states) < graph.sizes[:, None], floor)

    def copy(self) -> RegionLevel:
        twin = copy.copy(self)
        twin.unary = self.unary.copy()
        twin.tables = [table.copy() for table in self.tables]
        return twin

    @property
    def states(self) -> int:
        return self.unary.shape[1]

    @property
    def regions(self) -> list[Floats]:
        return [table for tables in self.tables for table in tables]

    @property
    def uncoarsened(self) -> bool:
        """Whether every real state is a group of its own."""
        return bool((self.real.sum(1) <= np.where(self.real, self.group, 0).max(1) + 1).all())

    def shift(self, unary: Floats, shifts: Floats) -> None:
        """Takes up the result of `run_moves`: the nodes' new tables, and what each edge took from its region."""
        self.unary = np.array(unary)
        for tables, (arity, count) in zip(self.tables, self.region_graph.counts.items(), strict=True):
            taken, shifts = np.split(shifts, [count * arity])
            for axis in range(arity):
                tables -= np.expand_dims(taken[axis::arity], [1 + a for a in range(arity) if a != axis])

    def region_bound(self) -> float:
        return float(sum(tables.reshape(len(tables), -1).max(1).sum() for tables in self.tables))

    def gains(self) -> float:
        """The sum of the tables' maxima, where those are positive."""
        stacks = (tables for tables in [self.unary, *self.tables] if tables.size)
        return float(sum(tables.reshape(len(tables), -1).max(1).clip(0).sum() for tables in stacks))

    def add_level(self) -> RegionLevel:
        """AddLvl (section 6.5.1): the level above, with one state a node and no cost."""
        region_graph = self.region_graph.above
        tables = [np.zeros((count, *[1] * arity)) for arity, count in region_graph.counts.items()]
        return RegionLevel(
            region_graph,
            np.zeros((region_graph.nodes, 1)),
            tables,
            np.ones((region_graph.nodes, 1), bool),
            self.floor,
        )

    def split(self, above: RegionLevel, group: Ints, width: int) -> None:
        """SplitSS (section 6.5.2): the groups become finer, and each new state above gets its parent's entries."""
        node = np.nonzero(self.real)[0]
        parent = np.zeros((self.region_graph.nodes + 1, width), np.int64)
        parent[node, group[self.real]] = self.group[self.real]
        used = np.zeros(parent.shape, bool)
        used[node, group[self.real]] = used[-1, 0] = True  # the last row is a lone node's partner
        left, right = self.region_graph.children.T
        old = (parent[left, :, None] * self.width + parent[right, None]).reshape(len(left), -1)
        above.real = (used[left, :, None] & used[right, None]).reshape(old.shape)
        padding = self.floor + min(above.unary.min(), 0.0)
        above.unary = np.where(above.real, np.take_along_axis(above.unary, old, 1), padding)
        above.group = np.take_along_axis(above.group, old, 1)
        before = above.regions
        above.tables = [
            np.empty((count, *[width**2] * arity)) for arity, count in above.region_graph.counts.items()
        ]
        for scope, table, new in zip(above.region_graph.scopes, before, above.regions, strict=True):
            for axis in reversed(range(len(scope))):
                table = table.take(old[scope[axis]], axis)
            new[...] = table
            for axis, node in enumerate(scope):
                new.swapaxes(0, axis)[~above.real[node]] = self.floor + min(table.max(), 0.0)
        self.group, self.width = np.where(self.real, group, 0), width

    def _links(self, above: RegionLevel) -> list[tuple[Floats, list[tuple[Floats, Scope, list[int]]]]]:
        """Each table above, with an axis for each child node, and the tables here that lie under it."""
        regions, scopes = self.regions, self.region_graph.scopes
        parents = dict(zip(above.region_graph.scopes, above.regions, strict=True))
        under = defaultdict(list)
        for scope, links in self.region_graph.under.items():
            under[scope] = [(regions[region], scopes[region], axes) for region, axes in links]
        for node, pair in enumerate(self.region_graph.children.tolist()):
            parents[node,] = above.unary[node]
            under[node,] += [(self.unary[child], (child,), [i]) for i, child in enumerate(pair) if child >= 0]
        return [(parents[scope].reshape([self.width] * 2 * len(scope)), under[scope]) for scope in under]

    def _expand(self, coarse: Floats, scope: Scope) -> Floats:
        for axis in reversed(range(len(scope))):
            coarse = coarse.take(self.group[scope[axis]], axis)
        return coarse

    def push_up(self, above: RegionLevel, summing: bool) -> None:
        """Moves cost up a level: each table's maximum within each group or, with `summing`, a node's sum."""
        order = np.argsort(self.group, 1, kind="stable")
        firsts = [np.flatnonzero(np.diff(groups, prepend=-1)) for groups in np.sort(self.group, 1)]
        for parent, children in self._links(above):
            for table, scope, axes in children:
                combine = np.logaddexp if summing and len(scope) == 1 else np.maximum
                coarse = table
                for axis, node in enumerate(scope):
                    coarse = combine.reduceat(coarse.take(order[node], axis), firsts[node], axis)
                coarse -= 0.0 if combine is np.logaddexp else coarse.max()
                table -= self._expand(coarse, scope)
                if coarse.size < self.width ** len(scope):
                    padding = [(0, self.width - size) for size in coarse.shape]
                    coarse = np.pad(coarse, padding, constant_values=self.floor)
                shape = [self.width if axis in axes else 1 for axis in range(parent.ndim)]
                parent += coarse.transpose(np.argsort(axes)).reshape(shape)

    def pull_down(self, above: RegionLevel) -> None:
        """Moves cost down a level: each table above shares out its max-marginals among those under it."""
        for parent, children in self._links(above):
            for turn, (table, scope, axes) in enumerate(children):
                marginal = parent
                for axis in range(parent.ndim):  # outer axes first, which NumPy does fastest
                    marginal = marginal if axis in axes else marginal.max(axis, keepdims=True)
                marginal = (marginal - marginal.max()) / (len(children) - turn + 0.5)
                parent -= marginal
                coarse = marginal.reshape([self.width] * len(axes)).transpose(np.argsort(np.argsort(axes)))
                table += self._expand(coarse, scope)

    def beliefs_under(self, beliefs: Floats, summing: bool) -> Floats:
        """This level's beliefs given those above: conditionals, or else the best state. It follows `push_up`."""
        joint = beliefs.reshape(-1, self.width, self.width)
        by_group = np.zeros((self.region_graph.nodes + 1, self.width))
        by_group[self.region_graph.children[:, 0]], by_group[self.region_graph.children[:, 1]] = (
            joint.sum(2),
            joint.sum(1),
        )
        mass = np.take_along_axis(by_group[:-1], self.group, 1)
        if summing:
            return mass * np.exp(np.minimum(self.unary, 0.0))
        return 1.0 * (np.where(mass > 0, self.unary, -np.inf).argmax(1)[:, None] == np.arange(self.states))
