"""A hierarchical region graph (thesis sections 6.4 and 6.5).

A level is a factor graph on *nodes* that all have one padded number of states. Each node's states
fall into `width` *groups*, and a node of the next level has a state for each pair of groups of its
two children. Cost moves between tables in place, so their sum is always the model's score.
"""

from __future__ import annotations

import copy
from collections import defaultdict
from functools import cached_property

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Floats, Ints, Sparse, join, runs, starts
from lifted_jax._buckets.joining import table_strengths
from lifted_jax._ground.graph import Graph
from lifted_jax._lift.lifting import Scope
from lifted_jax._numerics import floored
from lifted_jax._objectives.padded_stars import Moves


def _max_over(table: Floats, axes: list[int]) -> Floats:
    for axis in axes:  # outer axes first, which NumPy does fastest
        table = table.max(axis, keepdims=True)
    return table


class Plan:
    """A level's shape: its regions, and how its nodes pair up into the next level's."""

    def __init__(self, nodes: int, scopes: list[Scope], coupling: Sparse) -> None:
        self.nodes, self.coupling, self.scopes = nodes, coupling, sorted(scopes, key=len)
        self.arities = sorted({len(scope) for scope in scopes})
        counts = np.bincount([len(scope) for scope in scopes], minlength=1)
        self.counts = {arity: int(counts[arity]) for arity in self.arities}

    @cached_property
    def degree(self) -> int:
        """The most regions on one node."""
        return int(np.bincount([node for scope in self.scopes for node in scope] or [0]).max())

    def cost(self, states: int) -> int:
        return self.nodes * states + sum(count * states**arity for arity, count in self.counts.items())

    @cached_property
    def children(self) -> Ints:
        """Pairs of nodes, first those with most of their coupling between them. A lone node has -1."""
        pairs: Sparse = sparse.triu(self.coupling, 1).tocoo()
        free, found = set(range(self.nodes)), []
        total = np.bincount(pairs.row, pairs.data, self.nodes) + np.bincount(
            pairs.col, pairs.data, self.nodes
        )
        for at in np.argsort(-pairs.data / (total[pairs.row] + total[pairs.col]), kind="stable").tolist():
            if (a := int(pairs.row[at])) in free and (b := int(pairs.col[at])) in free:
                found.append((a, b))
                free -= {a, b}
        return np.array(sorted(found + [(node, -1) for node in free]))

    @cached_property
    def above(self) -> tuple[Plan, list[tuple[Scope, list[tuple[int, list[int]]]]]]:
        """The next level, and for each of its scopes the regions here that go there, with their axes."""
        parent, side = np.empty((2, self.nodes + 1), np.int64)
        parent[self.children], side[self.children] = np.arange(len(self.children))[:, None], np.arange(2)
        links = defaultdict(list)
        for region, scope in enumerate(self.scopes):
            target = tuple(sorted({int(parent[node]) for node in scope}))
            links[target].append(
                (region, [2 * target.index(parent[node]) + int(side[node]) for node in scope])
            )
        merge = sparse.csr_array((np.ones(self.nodes), (np.arange(self.nodes), parent[:-1])))
        plan = Plan(
            len(self.children), [scope for scope in links if len(scope) > 1], merge.T @ self.coupling @ merge
        )
        return plan, list(links.items())

    @cached_property
    def edges(self) -> Moves:
        """One move for each edge, which takes in its max-marginal."""
        arity = np.array([len(scope) for scope in self.scopes], np.int64)
        region, axis = runs(0, arity)
        group = np.searchsorted(self.arities, arity)[region]
        kind, local = (
            1 + starts(np.array(self.arities))[group] + axis,
            region - np.searchsorted(arity, arity)[region],
        )
        return Moves(kind, local, np.arange(len(axis)), np.concatenate(self.scopes), np.zeros(len(axis)))

    @cached_property
    def moves(self) -> tuple[Moves, int]:
        """A sweep there and back, and after `stop` moves one that leaves every region an equal share."""
        edges, arity = self.edges, [len(scope) for scope in self.scopes]
        later, earlier = (np.repeat([f(s) for s in self.scopes], arity) != edges.node for f in (max, min))
        every, degree = np.ones(len(later), bool), np.bincount(edges.node)
        most = np.maximum(np.bincount(edges.node, later), np.bincount(edges.node, earlier))
        parts = []
        for taken, given, shares, sign in (
            (earlier, later, most, 1),
            (later, earlier, most, -1),
            (every, every, degree + 1, 1),
        ):
            edge = np.append(np.flatnonzero(taken), np.flatnonzero(given))
            giving = np.arange(len(edge)) >= taken.sum()
            order = np.lexsort((giving, sign * edges.node[edge]))
            edge, giving, node = edge[order], giving[order], edges.node[edge[order]]
            before = np.cumsum(giving) - giving
            before -= before[np.searchsorted(sign * node, sign * node)]
            share = giving / np.maximum(shares[node] - before, 1)
            parts.append((np.where(giving, 0, edges.kind[edge]), edges.region[edge], edge, node, share))
        return Moves(*map(np.concatenate, zip(*parts, strict=True))), len(parts[0][0]) + len(parts[1][0])


class Level:
    """`floor` stands for log 0, and fills the states that are only padding."""

    def __init__(
        self, plan: Plan, unary: Floats, tables: list[Floats], real: np.ndarray, floor: float
    ) -> None:
        self.plan, self.unary, self.tables, self.real, self.floor = plan, unary, tables, real, floor
        self.group, self.width = np.zeros(unary.shape, np.int64), 1

    @staticmethod
    def ground(graph: Graph, potentials: Floats) -> Level:
        # The constant is in no table, and its size would only deepen the floor.
        in_tables = potentials[join([graph.unary, *(block.templates for block in graph.blocks)])]
        floor = float(floored(np.append(in_tables, -np.inf), len(graph.incidence[0]) + len(graph.sizes))[-1])
        count, states, found = len(graph.sizes), int(graph.sizes.max(initial=1)), []
        coupling = sparse.csr_array((count, count))
        for block in sorted(graph.blocks, key=lambda block: len(block.shape)):
            strength = table_strengths(potentials[block.templates])[block.template]
            for a, b in np.argwhere(~np.eye(len(block.shape), dtype=bool)):
                coupling += sparse.csr_array(
                    (strength, (block.scopes[:, a], block.scopes[:, b])), (count, count)
                )
            padding = [(0, 0), *((0, states - size) for size in block.shape)]
            found.append(
                np.pad(np.maximum(potentials[block.templates], floor), padding, constant_values=floor)[
                    block.template
                ]
            )
        plan = Plan(
            count, [tuple(scope) for block in graph.blocks for scope in block.scopes.tolist()], coupling
        )
        unary = np.full((count, states), floor)
        unary[runs(0, graph.sizes)] = np.maximum(potentials[graph.unary], floor)
        tables = [
            np.concatenate([part for part in found if part.ndim == arity + 1]) for arity in plan.arities
        ]
        return Level(plan, unary, tables, np.arange(states) < graph.sizes[:, None], floor)

    def copy(self) -> Level:
        twin = copy.copy(self)
        twin.unary, twin.tables = self.unary.copy(), [table.copy() for table in self.tables]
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
        self.unary, first = np.array(unary), 0
        for tables, arity in zip(self.tables, self.plan.arities, strict=True):
            own, first = (
                shifts[first:][: len(tables) * arity].reshape(len(tables), arity, -1),
                first + len(tables) * arity,
            )
            for axis in range(arity):
                tables -= np.expand_dims(own[:, axis], [1 + a for a in range(arity) if a != axis])

    def region_bound(self) -> float:
        return float(sum(tables.reshape(len(tables), -1).max(1).sum() for tables in self.tables))

    def gains(self) -> float:
        """The sum of the tables' maxima, where those are positive."""
        return float(
            sum(t.reshape(len(t), -1).max(1).clip(0).sum() for t in [self.unary, *self.tables] if t.size)
        )

    def add_level(self) -> Level:
        """AddLvl: the level above, with one state a node and no cost."""
        plan = self.plan.above[0]
        tables = [np.zeros((count, *[1] * arity)) for arity, count in plan.counts.items()]
        return Level(plan, np.zeros((plan.nodes, 1)), tables, np.ones((plan.nodes, 1), bool), self.floor)

    def split(self, above: Level, group: Ints, width: int) -> None:
        """SplitSS: the groups become finer, and each new state above gets its parent's entries."""
        parent, used = (
            np.zeros((self.plan.nodes + 1, width), np.int64),
            np.zeros((self.plan.nodes + 1, width), bool),
        )
        node = np.nonzero(self.real)[0]
        parent[node, group[self.real]], used[node, group[self.real]], used[-1, 0] = (
            self.group[self.real],
            True,
            True,
        )
        left, right = self.plan.children.T
        old = (parent[left, :, None] * self.width + parent[right, None]).reshape(len(left), -1)
        above.real = (used[left, :, None] & used[right, None]).reshape(old.shape)
        above.unary = np.where(
            above.real, np.take_along_axis(above.unary, old, 1), self.floor + min(above.unary.min(), 0.0)
        )
        above.group = np.take_along_axis(above.group, old, 1)
        before = above.regions
        above.tables = [np.empty((count, *[width**2] * arity)) for arity, count in above.plan.counts.items()]
        for scope, table, new in zip(above.plan.scopes, before, above.regions, strict=True):
            for axis in reversed(range(len(scope))):
                table = table.take(old[scope[axis]], axis)
            new[...] = table
            for axis, node in enumerate(scope):
                new.swapaxes(0, axis)[~above.real[node]] = self.floor + min(table.max(), 0.0)
        self.group, self.width = np.where(self.real, group, 0), width

    def _links(self, above: Level) -> list[tuple[Floats, list[tuple[Floats, Scope, list[int]]]]]:
        """Each table above, with an axis for each child node, and the tables here that lie under it."""
        regions, scopes, shape = self.regions, self.plan.scopes, (self.width,) * 2
        parents = dict(zip(above.plan.scopes, above.regions, strict=True))
        under = {
            scope: [(regions[r], scopes[r], axes) for r, axes in found] for scope, found in self.plan.above[1]
        }
        for number, pair in enumerate(self.plan.children.tolist()):
            parents[number,] = above.unary[number]
            under[number,] = [
                *under.get((number,), ()),
                *((self.unary[v], (v,), [i]) for i, v in enumerate(pair) if v >= 0),
            ]
        return [(parents[scope].reshape(shape * len(scope)), found) for scope, found in under.items()]

    def _expand(self, coarse: Floats, scope: Scope) -> Floats:
        for axis in reversed(range(len(scope))):
            coarse = coarse.take(self.group[scope[axis]], axis)
        return coarse

    def push_up(self, above: Level, summing: bool) -> None:
        """Each table hands over its maximum within each group. With `summing`, a node hands over its sum."""
        order = np.argsort(self.group, 1, kind="stable")
        firsts = [
            np.flatnonzero(np.diff(group[at], prepend=-1))
            for group, at in zip(self.group, order, strict=True)
        ]
        for parent, found in self._links(above):
            for table, scope, axes in found:
                coarse, combine = table, np.logaddexp if summing and len(scope) == 1 else np.maximum
                for axis, node in enumerate(scope):
                    coarse = combine.reduceat(coarse.take(order[node], axis), firsts[node], axis)
                coarse -= 0.0 if combine is np.logaddexp else coarse.max()
                table -= self._expand(coarse, scope)
                if coarse.size < self.width ** len(scope):
                    coarse = np.pad(
                        coarse, [(0, self.width - size) for size in coarse.shape], constant_values=self.floor
                    )
                shape = [self.width if axis in axes else 1 for axis in range(parent.ndim)]
                parent += coarse.transpose(np.argsort(axes)).reshape(shape)

    def pull_down(self, above: Level) -> None:
        """Each table above shares out its max-marginals among those under it."""
        for parent, found in self._links(above):
            for turn, (table, scope, axes) in enumerate(found):
                marginal = _max_over(parent, [axis for axis in range(parent.ndim) if axis not in axes])
                marginal = (marginal - marginal.max()) / (len(found) - turn + 0.5)
                parent -= marginal
                table += self._expand(
                    marginal.reshape([self.width] * len(axes)).transpose(np.argsort(np.argsort(axes))), scope
                )

    def beliefs_under(self, beliefs: Floats, summing: bool) -> Floats:
        """After `push_up`, this level's beliefs given those above: conditionals, or else the best state."""
        joint, by_group = (
            beliefs.reshape(-1, self.width, self.width),
            np.zeros((self.plan.nodes + 1, self.width)),
        )
        by_group[self.plan.children[:, 0]], by_group[self.plan.children[:, 1]] = joint.sum(2), joint.sum(1)
        mass = np.take_along_axis(by_group[:-1], self.group, 1)
        if summing:
            return mass * np.exp(np.minimum(self.unary, 0.0))
        return 1.0 * (np.where(mass > 0, self.unary, -np.inf).argmax(1)[:, None] == np.arange(self.states))
