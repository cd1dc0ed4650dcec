"""The order in which to contract a graph's tables, two at a time, and the variables to slice."""

import heapq
import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lifted_jax._buckets.networks import GraphNetwork
from lifted_jax._buckets.plans import MOVED_ENTRY, Plan
from lifted_jax._ground.graph import Graph
from lifted_jax._program.builder import Builder, Scope, Table, input_tables
from lifted_jax._program.elimination import HOST_BATCHED
from lifted_jax._program.slicing import Contraction
from lifted_jax._program.steps import Input
from lifted_jax._runtime.clock import Clock

PRODUCTS_AN_ENTRY = 100  # multiply-adds of a matrix product take as long as arranging one entry
_STEP_ENTRIES = 8000  # take as long as the Python of one step
_LIGHT = 2**14  # entries. Subtrees with no larger tensor are contracted once, whatever is sliced
_LIGHT_PRODUCTS = 2**16  # in one of their steps, which are taken in logs
MOST_BITS = 900  # in a tensor's size, so that its cost stays a finite float


def scopes_of(graph: Graph) -> list[Scope]:
    """The leaves: each variable's unary table, and then each factor."""
    factors = [tuple(scope) for block in graph.blocks for scope in block.scopes.tolist()]
    return [(variable,) for variable in range(len(graph.sizes))] + factors


@dataclass(frozen=True, eq=False)
class TensorTree:
    """An order of pairwise contractions.

    Tensors are numbered with the leaves first. Each pair makes the next, and the last is a scalar.

    Attributes:
        scopes: Of each tensor.
        sliced: Variables whose states are taken one at a time.
    """

    sizes: list[int]
    scopes: list[frozenset[int]]
    pairs: list[tuple[int, int]]
    sliced: Scope = ()

    @staticmethod
    def of(graph: Graph, pairs: list[tuple[int, int]]) -> "TensorTree":
        inside = [Counter(scope) for scope in scopes_of(graph)]
        total = 1 + graph.degrees
        for left, right in pairs:
            both = inside[left] + inside[right]
            inside.append(Counter({v: count for v, count in both.items() if count < total[v]}))
        return TensorTree(graph.sizes.tolist(), list(map(frozenset, inside)), pairs)

    @property
    def leaves(self) -> int:
        return len(self.scopes) - len(self.pairs)

    @property
    def slices(self) -> int:
        return math.prod(self.sizes[variable] for variable in self.sliced)

    def _entries(self, scope: frozenset[int]) -> float:
        return 2 ** min(sum(math.log2(self.sizes[variable]) for variable in scope), MOST_BITS)

    @cached_property
    def heavy(self) -> list[int]:
        """The tensors that are made anew for each slice: the large ones, and all above them."""
        found: set[int] = set()
        for made, pair in enumerate(self.pairs, self.leaves):
            products = self._entries(self.scopes[pair[0]] | self.scopes[pair[1]])
            if (
                not found.isdisjoint(pair)
                or self._entries(self.scopes[made]) > _LIGHT
                or products > _LIGHT_PRODUCTS
            ):
                found.add(made)
        return sorted(found)

    @cached_property
    def memory(self) -> float:
        """The entries that one slice keeps for its backward pass."""
        return sum(self._entries(self.scopes[made].difference(self.sliced)) for made in self.heavy)

    @cached_property
    def cost(self) -> float:
        """The cost of the forward pass, in entries moved."""
        total, heavy = 0.0, set(self.heavy)
        for made, pair in enumerate(self.pairs, self.leaves):
            fixed, repeats = (self.sliced, self.slices) if made in heavy else ((), 1)
            left, right, out = (self.scopes[tensor].difference(fixed) for tensor in (*pair, made))
            moved = self._entries(left) + self._entries(right) + self._entries(out)
            total += repeats * (_STEP_ENTRIES + moved + self._entries(left | right) / PRODUCTS_AN_ENTRY)
        return total

    def within(self, memory: float, cost: float, clock: Clock) -> "TensorTree | None":
        """The tree, sliced until it fits the memory, or None if it then costs more than this."""
        tree = self
        while tree.cost <= cost and tree.memory > memory:
            clock.check()
            load: dict[int, float] = {}
            for made in tree.heavy:
                scope = tree.scopes[made].difference(tree.sliced)
                entries = tree._entries(scope)
                load |= {variable: load.get(variable, 0.0) + entries for variable in scope}
            if not load:
                return None
            likely = heapq.nlargest(4, load, key=load.__getitem__)
            options = [TensorTree(self.sizes, self.scopes, self.pairs, (*tree.sliced, v)) for v in likely]
            before = tree
            tree = min(
                options, key=lambda t: math.log(t.cost / before.cost) / math.log(before.memory / t.memory)
            )
        return tree if tree.cost <= cost else None

    def plan(self, graph: Graph, clock: Clock) -> Plan:
        """The tree as programs, for a graph in which only variables with no factor have copies."""
        factors, heavy = GraphNetwork.of(graph), set(self.heavy)
        network = factors.network
        light = Builder(network.inputs(), self.sizes, HOST_BATCHED)
        leaves = [
            list(input_tables(source, group.scopes)) for source, group in enumerate(network.groups[:-1])
        ]
        unary = sorted(table for own in leaves[: factors.unary] for table in own)
        unary = [
            own if degree else light.step([own], own.scope)
            for own, degree in zip(unary, graph.degrees, strict=True)
        ]
        tables = dict(enumerate(unary + [table for own in leaves[factors.unary :] for table in own]))
        for made in range(self.leaves, len(self.scopes)):
            clock.check()
            if made not in heavy:
                tables[made] = self._joined(light, made, tables)
        if not (frontier := {number: table for number, table in tables.items() if table.scope}):
            return Plan(factors, light.program(), MOVED_ENTRY * self.cost)

        free = [tuple(v for v in table.scope if v not in self.sliced) for table in frontier.values()]
        inputs = [Input(tuple(self.sizes[v] for v in scope), np.zeros(1, np.int64)) for scope in free]
        builder, sources = Builder(inputs, self.sizes, batched=0), light.sources()
        tables |= {number: Table(free[source], 0, source, 0) for source, number in enumerate(frontier)}
        for made in self.heavy:
            tables[made] = self._joined(builder, made, tables)
        places = [(sources[table.source], table.item) for table in frontier.values()]
        axes = [
            tuple(self.sliced.index(v) if v in self.sliced else None for v in t.scope)
            for t in frontier.values()
        ]
        sliced = tuple(self.sizes[variable] for variable in self.sliced)
        return Plan(
            factors,
            Contraction(light.program(), builder.program(), places, sliced, axes),
            MOVED_ENTRY * self.cost,
        )

    def _joined(self, builder: Builder, made: int, tables: dict[int, Table]) -> Table:
        """A tensor from its pair, which are used up. A scalar is a factor of the value as it is."""
        left, right = sorted(
            map(tables.pop, self.pairs[made - self.leaves]), key=lambda table: builder.size(table.scope)
        )
        if not left.scope or not right.scope:
            return left if left.scope else right
        shared = [v for v in right.scope if v in left.scope]
        # The axes are in the order in which a matrix product gives them.
        kept = (
            *(v for v in left.scope if v in shared and v in self.scopes[made]),
            *(v for v in left.scope + right.scope if v not in shared),
        )
        return builder.step([left, right], tuple(v for v in shared if v not in kept), kept=kept)
