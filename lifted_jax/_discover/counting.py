"""Counts of the simple paths of a chain, at given pairs of ends."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from lifted_jax._discover.graph import Chain, Multigraph, ranges
from lifted_jax._solve import tuning


def _product_work(graph: Multigraph, chain: Chain) -> tuple[float, bool]:
    """Bounds the multiplications in the product of a chain's matrices, and says whether to begin on the left."""
    if len(chain) < 3:
        return sum(graph.walks_of_two(a)[b] for a, b in pairwise(chain)), True
    a, b, c = chain
    left = graph.walks_of_two(a)[b] + graph.edge_counts[c] * graph.supports[a]
    right = graph.walks_of_two(b)[c] + graph.edge_counts[a] * graph.supports[c ^ 1]
    return min(left, right), bool(left <= right)


def _walk_table(graph: Multigraph, chain: Chain) -> sp.csr_array | np.ndarray:
    """The number of walks between any two constants. A table that is full enough is dense, over their places."""
    matrices = [graph.matrix(step) for step in chain]
    table = matrices[0]
    if len(chain) == 3 and not _product_work(graph, chain)[1]:
        table = table @ (matrices[1] @ matrices[2])
    else:
        for matrix in matrices[1:]:
            table = table @ matrix
    table = sp.csr_array(table)
    shape = int(graph.supports[chain[0]]) + 1, int(graph.supports[chain[-1] ^ 1]) + 1
    if shape[0] * shape[1] > tuning.DENSE_WALK_ENTRIES * (table.nnz + graph.size):
        return table.tocsc().tocsr()  # which sorts the rows in linear time
    dense = np.zeros(shape, np.float32)
    rows = np.repeat(graph.places(chain[0]), np.diff(table.indptr))
    dense[rows, graph.places(chain[-1] ^ 1)[table.indices]] = table.data
    return dense


def _walks_at(graph: Multigraph, chain: Chain, x: np.ndarray, z: np.ndarray) -> np.ndarray:
    if not len(x):
        return np.zeros(0, np.float32)
    if (backwards := tuple(step ^ 1 for step in chain[::-1])) < chain:
        chain, x, z = backwards, z, x
    table = graph.cache.get(("walks", chain), lambda: _walk_table(graph, chain))
    if isinstance(table, np.ndarray):
        return table.take(graph.places(chain[0])[x] * table.shape[1] + graph.places(chain[-1] ^ 1)[z])
    return np.asarray(table[x, z])


def _round_trips(graph: Multigraph, first: int, second: int) -> np.ndarray:
    """How many walks of two steps lead from each constant back to it."""
    return graph.cache.get(
        ("trips", first, second),
        lambda: np.asarray(graph.matrix(first).multiply(graph.matrix(second ^ 1)).sum(axis=1)),
    )


class Pairs:
    """Pairs of constants, at which chains are counted."""

    def __init__(self, graph: Multigraph, x: np.ndarray, z: np.ndarray) -> None:
        self.graph, self.x, self.z = graph, x, z
        places, steps = graph.links(x, z)
        order = np.argsort(steps, kind="stable")
        found, firsts = np.unique(steps[order], return_index=True)
        self.joined = dict(zip(found.tolist(), np.split(places[order], firsts[1:]), strict=False))
        self._different = x != z
        self._degrees: dict[tuple[int, int], np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.x)

    def edges(self, step: int) -> np.ndarray:
        """Whether the step joins each pair, as 0 or 1."""
        values = np.zeros(len(self), np.float32)
        values[self.joined.get(step, [])] = 1
        return values

    def degree(self, end: int, step: int) -> np.ndarray:
        """How many edges of the step leave that end of each pair."""
        if (end, step) not in self._degrees:
            self._degrees[end, step] = self.graph.degree(step)[self.z if end else self.x]
        return self._degrees[end, step]

    def plan(self, chain: Chain) -> tuple[float, int, int]:
        """Gives the least work that counts a chain, and how many steps that takes from x and from z.

        Those steps are followed from each pair. The rest of the chain is looked up in the product of its matrices.
        """
        if len(chain) == 1:
            return 0.0, 0, 0
        left, right = self.degree(0, chain[0]), self.degree(1, chain[-1] ^ 1)
        live = (left * right > 0).astype(np.float32)
        lookups = {(0, 0): live.sum(), (1, 0): left @ live, (0, 1): right @ live}
        if len(chain) == 3:
            lookups[1, 1] = left @ right
        return min(
            (float(count + _product_work(self.graph, chain[i : len(chain) - j])[0]), i, j)
            for (i, j), count in lookups.items()
        )

    def paths(self, chain: Chain, most_work: float = np.inf) -> np.ndarray | None:
        """Counts the chain's simple paths between each pair, or gives None if that is too much work."""
        if len(chain) == 1:
            return self.edges(chain[0]) * self._different
        work, from_x, from_z = self.plan(chain)
        if work > most_work:
            return None
        graph = self.graph
        owners = np.flatnonzero(self.degree(0, chain[0]) * self.degree(1, chain[-1] ^ 1) * self._different)
        x, z = self.x[owners], self.z[owners]
        if from_x:
            kept, x = self._follow(chain[0], x)
            owners, z = owners[kept], z[kept]
        if from_z:
            kept, z = self._follow(chain[-1] ^ 1, z)
            owners, x = owners[kept], x[kept]
        walks = _walks_at(graph, chain[from_x : len(chain) - from_z], x, z)
        counts = np.bincount(owners, walks, len(self)).astype(np.float32)
        if len(chain) == 3:
            # A walk that is not simple comes to z at its first step, or is back at x after its second, or both.
            a, b, c = chain
            if (early := self.joined.get(a)) is not None:
                counts[early] -= _round_trips(graph, b, c)[self.z[early]]
            if (late := self.joined.get(c)) is not None:
                counts[late] -= _round_trips(graph, a, b)[self.x[late]]
            if early is not None and late is not None and b ^ 1 in self.joined:
                counts += self.edges(a) * self.edges(b ^ 1) * self.edges(c)
        return counts * self._different

    def _follow(self, step: int, constants: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        matrix = self.graph.matrix(step)
        starts = matrix.indptr[constants]
        owners, edges = ranges(starts, matrix.indptr[constants + 1] - starts)
        return owners, matrix.indices[edges].astype(np.int64)


def _onward_walks(graph: Multigraph, chain: Chain) -> list[np.ndarray]:
    """Counts the ways to finish the chain from each constant, before each of its steps and at its end."""
    ways = [np.ones(graph.size, np.float32)]
    for step in chain[::-1]:
        ways.insert(0, graph.matrix(step) @ ways[0])
    return ways


def draw_paths(
    graph: Multigraph, chain: Chain, draws: int, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Draws walks uniformly, and gives the keys of the simple ones' ends and the expected draws of any one walk."""
    ways = _onward_walks(graph, chain)
    totals = np.cumsum(ways[0], dtype=float)
    visited = [np.searchsorted(totals, np.sort(rng.random(draws)) * totals[-1], side="right")]
    for step, onward in zip(chain, ways[1:], strict=True):
        matrix = graph.matrix(step)
        running = np.r_[0, np.cumsum(onward[matrix.indices], dtype=float)]
        low, high = running[matrix.indptr[visited[-1]]], running[matrix.indptr[visited[-1] + 1]]
        chosen = np.searchsorted(running, np.floor(low + rng.random(draws) * (high - low)), side="right") - 1
        visited.append(matrix.indices[chosen.clip(max=matrix.nnz - 1)])
    simple = np.all([a != b for k, a in enumerate(visited) for b in visited[:k]], axis=0)
    return (visited[0] * graph.size + visited[-1])[simple], draws / totals[-1]
