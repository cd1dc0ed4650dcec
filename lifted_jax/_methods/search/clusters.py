"""Swendsen-Wang moves, which turn over whole clusters of variables and so cross between a model's modes.

A move pairs the states at random, and offers each variable its state's partner. Those offers are the spins of an
Ising model (Wolff's embedding). A pairwise factor bonds its variables by chance, and a larger one always does. Each
cluster then takes its offers or not, with the odds that its fields give. This module loads no JAX.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit

from lifted_jax._arrays import Floats, Ints, join, starts
from lifted_jax._ground.graph import Graph
from lifted_jax._ground.scoring import ground_terms

_LARGEST_PENALTY = 1e12  # for a forbidden entry. A larger one would round away the fields that it is added to
_BATCH_BONDS = 200_000  # in the chains that move together, so that their arrays stay in the cache


class _Embedding(NamedTuple):
    """A `partner` for each state, and for each entry of the pairwise tables the chance of a bond and the fields.

    Attributes:
        gains: What the entry adds to the log odds of its first variable's offer, and of its second's.
    """

    partner: Ints
    chance: Floats
    gains: Floats


class ClusterMoves:
    """A ground graph laid out for cluster moves at temperature 1. They keep the hard constraints."""

    def __init__(self, graph: Graph, potentials: Floats) -> None:
        penalty = 100 + 4 * graph.tables * np.abs(potentials[np.isfinite(potentials)]).max()
        self.is_accurate = penalty < _LARGEST_PENALTY
        self._potentials = np.maximum(potentials, -penalty)
        is_pair = [not block.wide and len(block.shape) == 2 for block in graph.blocks]
        self._pairs = [block for block, own in zip(graph.blocks, is_pair, strict=True) if own]
        others = tuple(block for block, own in zip(graph.blocks, is_pair, strict=True) if not own)
        self._rest = replace(graph, blocks=others)
        offsets = starts(np.array([block.templates.size for block in self._pairs], np.int64))
        first = join(
            at + own.template * own.templates[0].size for at, own in zip(offsets, self._pairs, strict=False)
        )
        stride = join(np.full(len(own.scopes), own.shape[1]) for own in self._pairs)
        ends = join(own.scopes for own in self._pairs).reshape(-1, 2).T
        self._first, self._stride, self._ends = first.astype(np.int32), stride.astype(np.int32), ends
        # The variables of the larger factors are always bonded, so each group of them is one node.
        hubs = join(own.scopes[:, :1].repeat(own.scopes.shape[1], 1) for own in others)
        self._node = _components(hubs, join(own.scopes for own in others), len(graph.sizes))
        self._owners = join([np.arange(len(graph.sizes)), *(own.scopes[:, 0] for own in others)])
        self._tables = graph.tables
        self._last: _Embedding | None = None

    def moved(self, chains: Ints, rng: np.random.Generator) -> Ints:
        """The chains, by variable and chain, after one move each."""
        partner = np.arange(self._rest.sizes.max())
        paired = rng.permutation(partner)[: len(partner) // 2 * 2].reshape(-1, 2)
        partner[paired] = paired[:, ::-1]
        if self._last is None or (self._last.partner != partner).any():
            self._last = self._embedded(partner)
        rows, step = np.ascontiguousarray(chains.T, np.int32), max(_BATCH_BONDS // self._tables, 1)
        parts = [self._moved(rows[at : at + step], self._last, rng) for at in range(0, len(rows), step)]
        return np.concatenate(parts).T

    def _embedded(self, partner: Ints) -> _Embedding:
        parts = [np.zeros((3, 0))]
        for block in self._pairs:
            rows, columns = (_offers(partner, np.arange(size), size) for size in block.shape)
            neither = self._potentials[block.templates]
            first, second = neither[:, rows], neither[:, :, columns]
            both, apart = first[:, :, columns] - neither, first - second
            coupling = both + (neither - first) + (neither - second)
            parts.append(np.reshape([coupling, both + apart, both - apart], (3, -1)) / 2)
        coupling, *gains = np.hstack(parts)
        return _Embedding(partner, -np.expm1(-coupling.clip(0)).astype(np.float32), np.array(gains))

    def _moved(self, rows: Ints, embedding: _Embedding, rng: np.random.Generator) -> Ints:
        """The same for some chains that are a row each."""
        offers, nodes = _offers(embedding.partner, rows, self._rest.sizes), int(self._node.max()) + 1
        entries = self._first + self._stride * rows.take(self._ends[0], 1) + rows.take(self._ends[1], 1)
        bonds = np.flatnonzero(rng.random(entries.shape, np.float32) < embedding.chance.take(entries))
        node = self._node + nodes * np.arange(len(rows), dtype=np.int32)[:, None]
        tails, heads = (node.take(own, 1).take(bonds) for own in self._ends)
        cluster = _components(tails, heads, len(rows) * nodes)[node]
        before, after = (
            np.hstack(ground_terms(self._rest, self._potentials, own)[1:]) for own in (rows, offers)
        )
        odds = np.bincount(cluster.take(self._owners, 1).ravel(), (after - before).ravel())
        for own, gain in zip(self._ends, embedding.gains, strict=True):
            if gain.any():
                odds += np.bincount(cluster.take(own, 1).ravel(), gain.take(entries).ravel(), len(odds))
        return np.where((rng.random(len(odds)) < expit(odds))[cluster], offers, rows)


def _offers(partner: Ints, states: Ints, sizes: Ints | int) -> Ints:
    """Each state's partner, or the state itself if its variable lacks that."""
    offers = partner.take(states)
    return np.where(offers < sizes, offers, states)


def _components(first: Ints, second: Ints, count: int) -> Ints:
    links = sparse.coo_array((np.ones(len(first)), (first, second)), (count, count))
    return sparse.csgraph.connected_components(links, directed=False)[1]
