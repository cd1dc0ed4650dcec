"""The listed facts as one directed multigraph, with the tables that the searches of all targets share.

The constants of all types are numbered together, so a chain whose types do not fit has no paths. A step is a number:
twice its relation, plus one if it is inverse.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp

from lifted_jax._discover.records import Condition, Relation, Step
from lifted_jax._solve import tuning

Chain = tuple[int, ...]
T = TypeVar("T")


def step_of(number: int) -> Step:
    return Step(int(number) // 2, bool(number % 2))


def ranges(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lists all the places in some ranges, and before them the range that each belongs to."""
    owners = np.repeat(np.arange(len(starts)), lengths)
    return owners, np.arange(len(owners)) + (starts - (np.cumsum(lengths) - lengths))[owners]


class Cache:
    """Arrays that are built once for all threads. Those unused for longest go when there are too many bytes."""

    def __init__(self) -> None:
        self._kept: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, key: Hashable, build: Callable[[], T]) -> T:
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
                return self._kept[key][0]
        value: Any = build()
        size = 500 + (value.data.nbytes * 2 + 4 * value.shape[0] if sp.issparse(value) else value.nbytes)
        with self._lock:
            if key not in self._kept:
                self._kept[key] = value, size
                self._bytes += size
            while self._bytes > tuning.CHAIN_CACHE_BYTES:
                self._bytes -= self._kept.popitem(last=False)[1][1]
        return value


class Multigraph:
    """The facts of the readable relations, as edges in both directions.

    Attributes:
        constants: Those of each type.
        degrees: The number of edges, by constant and step.
        kinds: The number of steps that leave each constant.
        supports: The number of constants that each step leaves.
        neighbours: The far ends of the edges, grouped as the entries of `degrees` are.
        starts: Where each such group begins.
        members: Which conditions each constant meets.
        traits: Which facts about one constant hold of each: the thresholds on its degrees, then the conditions.
        trait_steps: The step of each threshold.
        trait_levels: The degree that each threshold asks for.
    """

    def __init__(
        self, sizes: Sequence[int], relations: Sequence[Relation], conditions: Sequence[Condition]
    ) -> None:
        self.offsets = np.r_[0, np.cumsum(sizes)].astype(np.int64)
        self.size = n = int(self.offsets[-1])
        self.constants = np.split(np.arange(n), self.offsets[1:-1])
        self.relations, self.conditions = relations, conditions
        self.cache = Cache()
        self.facts = [np.unique(self.keys(relation, relation.pairs)) for relation in relations]
        self._ends = [
            np.divmod(keys if relation.readable else keys[:0], n)[::way]
            for relation, keys in zip(relations, self.facts, strict=True)
            for way in (1, -1)
        ]
        self.edge_counts = np.array([len(sources) for sources, _ in self._ends])
        sources, sinks = (np.concatenate(ends) for ends in zip(*self._ends, strict=True))
        steps = np.repeat(np.arange(len(self._ends)), self.edge_counts)
        self.degrees = sp.csr_array((np.ones(len(steps)), (sources, steps)), (n, len(self._ends)))
        self.kinds = np.diff(self.degrees.indptr).astype(np.int64)
        self.supports = np.bincount(self.degrees.indices, minlength=len(self._ends))
        self._meetings = sp.csr_array(self.degrees.T @ self.degrees).sorted_indices()
        self.neighbours = sinks[np.argsort(sources, kind="stable")]
        self.starts = (np.cumsum(self.degrees.data) - self.degrees.data).astype(np.int64)
        keys = sources * n + sinks
        order = np.argsort(keys, kind="stable")
        self._link_keys, firsts = np.unique(keys[order], return_index=True)
        self._link_starts, self._link_steps = np.r_[firsts, len(keys)], steps[order]
        self._hash_bits = (8 * len(keys) + 1).bit_length()
        self._linked = np.zeros(2**self._hash_bits, bool)
        self._linked[self._hashes(keys)] = True
        self._list_traits()

    def _list_traits(self) -> None:
        entries = self.degrees.tocoo()
        heights = np.frexp(entries.data)[1]
        owners, levels = ranges(np.zeros_like(heights), heights)
        names, columns = np.unique(entries.col[owners].astype(np.int64) * 64 + levels, return_inverse=True)
        self.trait_steps, self.trait_levels = names // 64, 2 ** (names % 64)
        ones = np.ones(len(owners), np.float32)
        thresholds = sp.csc_array((ones, (entries.row[owners], columns)), (self.size, len(names)))
        rows = [np.unique(c.members).astype(np.int64) + self.offsets[c.type] for c in self.conditions]
        starts = np.cumsum([0, *map(len, rows)])
        members = sp.csc_array(
            (np.ones(starts[-1], np.float32), np.concatenate([starts[:0], *rows]), starts),
            (self.size, len(rows)),
        )
        self.members = members.tocsr()
        self.traits = sp.csc_array(sp.hstack([thresholds, members], format="csc"))

    def keys(self, relation: Relation, pairs: np.ndarray) -> np.ndarray:
        """Numbers the pairs of a relation's types as x * size + z."""
        ends = np.asarray(pairs, np.int64).reshape(-1, 2) + self.offsets[list(relation.types)]
        return ends[:, 0] * self.size + ends[:, 1]

    def _hashes(self, keys: np.ndarray) -> np.ndarray:
        mixed = keys.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing
        return (mixed >> np.uint64(64 - self._hash_bits)).view(np.int64)

    def links(self, x: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Finds every edge that joins one of the pairs, and gives the pair's place and the edge's step."""
        keys = x.astype(np.int64, copy=False) * self.size + z
        likely = np.flatnonzero(self._linked[self._hashes(keys)])
        places = np.searchsorted(self._link_keys, keys[likely]).clip(max=len(self._link_keys) - 1)
        hit = self._link_keys[places] == keys[likely]
        starts = self._link_starts[places[hit]]
        owners, edges = ranges(starts, self._link_starts[places[hit] + 1] - starts)
        return likely[hit][owners], self._link_steps[edges]

    def matrix(self, step: int) -> sp.csr_array:
        """The step's adjacency matrix, without the loops, which no simple path takes."""

        def build() -> sp.csr_array:
            sources, sinks = self._ends[step]
            kept = sources != sinks
            ends = sources[kept].astype(np.int32), sinks[kept].astype(np.int32)
            return sp.csr_array((np.ones(len(ends[0]), np.float32), ends), (self.size, self.size))

        return self.cache.get(("matrix", step), build)

    def degree(self, step: int) -> np.ndarray:
        """How many edges of the step leave each constant."""
        return self.cache.get(
            ("degree", step),
            lambda: np.bincount(self._ends[step][0], minlength=self.size).astype(np.float32),
        )

    def places(self, step: int) -> np.ndarray:
        """Numbers from 1 the constants that the step leaves. The others get 0."""

        def build() -> np.ndarray:
            has = self.degree(step) > 0
            return np.cumsum(has) * has

        return self.cache.get(("places", step), build)

    def walks_of_two(self, first: int) -> np.ndarray:
        """How many walks begin with this step, for each second step."""
        return self.cache.get(("twos", first), lambda: self._meetings[[first ^ 1]].toarray()[0])

    def walks(self, chains: np.ndarray) -> np.ndarray:
        """How many walks follow each chain. The chains are rows of three steps, padded with -1.

        For three steps it is an estimate, which takes the degrees at the ends of a middle edge as independent.
        """
        totals = self.edge_counts[chains[:, 0]].astype(float)
        for before, after in pairwise(chains.T):
            if (longer := after >= 0).any():
                before, after = before[longer], after[longer]
                totals[longer] *= self._meetings[before ^ 1, after] / self.edge_counts[before]
        return totals
