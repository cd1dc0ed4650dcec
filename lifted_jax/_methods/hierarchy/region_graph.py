"""The shape of one level of a hierarchy: its regions, and how its nodes pair up."""

from collections import Counter, defaultdict
from functools import cached_property

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Ints, Sparse
from lifted_jax._lift.lifting import Scope
from lifted_jax._methods.hierarchy.moves import RegionEdges


class RegionGraph:
    """A region graph is a level without its tables. `coupling` says how strongly each pair of nodes interacts."""

    def __init__(self, nodes: int, scopes: list[Scope], coupling: Sparse) -> None:
        self.nodes = nodes
        self.coupling = coupling
        self.scopes = sorted(scopes, key=len)
        self.counts = Counter(map(len, self.scopes))  # of regions, by rising arity

    @cached_property
    def degree(self) -> int:
        """The most regions on one node."""
        return int(np.bincount([node for scope in self.scopes for node in scope] or [0]).max())

    def cost(self, states: int) -> int:
        return self.nodes * states + sum(count * states**arity for arity, count in self.counts.items())

    @cached_property
    def children(self) -> Ints:
        """Pairs of nodes, first those with most of their coupling between them. A lone node has -1."""
        upper: Sparse = sparse.triu(self.coupling, 1).tocoo()
        total = np.add(*(np.bincount(end, upper.data, self.nodes) for end in (upper.row, upper.col)))
        order = np.argsort(-upper.data / (total[upper.row] + total[upper.col]), kind="stable")
        free = set(range(self.nodes))
        pairs = []
        for pair in zip(upper.row[order].tolist(), upper.col[order].tolist(), strict=True):
            if free.issuperset(pair):
                pairs.append(pair)
                free.difference_update(pair)
        return np.array(sorted(pairs + [(node, -1) for node in free]))

    @cached_property
    def _parent(self) -> Ints:
        """Each node's node in the next level."""
        parent = np.empty(self.nodes + 1, np.int64)
        parent[self.children] = np.arange(len(self.children))[:, None]
        return parent[:-1]

    @cached_property
    def under(self) -> dict[Scope, list[tuple[int, list[int]]]]:
        """The regions here that lie under each scope of the next level, and their axes in it."""
        parent = self._parent.tolist()
        side = (self.children[self._parent, 1] == np.arange(self.nodes)).tolist()
        under = defaultdict(list)
        for region, scope in enumerate(self.scopes):
            target = tuple(sorted({parent[node] for node in scope}))
            under[target].append((region, [2 * target.index(parent[node]) + side[node] for node in scope]))
        return dict(under)

    @cached_property
    def above(self) -> "RegionGraph":
        merge = sparse.csr_array((np.ones(self.nodes), (np.arange(self.nodes), self._parent)))
        scopes = [scope for scope in self.under if len(scope) > 1]
        return RegionGraph(len(self.children), scopes, merge.T @ self.coupling @ merge)

    @cached_property
    def edges(self) -> RegionEdges:
        return RegionEdges.of(self.scopes, self.nodes)
