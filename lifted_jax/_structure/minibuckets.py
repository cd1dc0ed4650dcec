"""Joining regions into a mini-bucket tree (thesis Algorithm 4, and sections 5.4 and 5.5).

A region that uses no cluster twice is a factor on one representative of each cluster, and those
join as ground factors do. A mini-bucket eliminates its first node and sends what is left to a later
mini-bucket or, if that is one node, to the node. *Bridges* are shifts on all that two mini-buckets
of a bucket share. They span the bucket, so they include its whole shared scope.
"""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np
from scipy import sparse

from .._arrays import Floats, Ints, join, totals
from .._clock import Clock
from .lifting import Lifted, Regions, Scope, Tree

_USED = 0.05  # of a pair's coupling is left once a mini-bucket has closed a cycle through it
_MOST_NEIGHBOURS = 2000  # whose couplings are looked up


def table_strengths(tables: Floats) -> Floats:
    """How far each table is from a sum of unary ones."""
    axes = tuple(range(1, tables.ndim))
    finite = np.isfinite(tables)
    tables = np.where(finite, tables, np.where(finite, tables, 1e9).min(axes, keepdims=True) - 5)
    for axis in axes:
        tables = tables - tables.mean(tuple(other for other in axes if other != axis), keepdims=True)
    return np.sqrt((tables**2).mean(axes)) + 1e-9


class _Planner:
    """Items are the factors and then the messages."""

    def __init__(
        self, lifted: Lifted, factors: list[Regions], potentials: Floats, ibound: int, clock: Clock
    ) -> None:
        self.ibound, self.scopes, self.strength = ibound, list[Scope](), list[float]()
        firsts, seconds, amounts = [], [], []
        for part in factors:
            clock.check()
            scopes = lifted.separator_node[part.separators]
            strength = part.multiplicity * table_strengths(potentials[part.tables])
            clock.check()
            self.scopes += zip(*scopes.T.tolist(), strict=True)
            self.strength += strength.tolist()
            first, second = np.triu_indices(scopes.shape[1], 1)
            firsts.append(scopes[:, first])
            seconds.append(scopes[:, second])
            amounts.append(np.repeat(strength, len(first)))
        clock.check()
        shape = (len(lifted.sizes),) * 2
        pairs = sparse.csr_array((join(amounts, np.float64), (join(firsts), join(seconds))), shape=shape)
        self.coupling = np.append(0.0, pairs.data)
        self.pair = sparse.csr_array(
            (1 + np.arange(pairs.nnz), pairs.indices, pairs.indptr), shape=pairs.shape
        )

    def divide(self, items: list[int], clock: Clock) -> list[list[int]]:
        """Grows each mini-bucket by the item that closes the strongest cycles for the nodes that it adds."""
        items = sorted(items, key=lambda item: (-len(self.scopes[item]), -self.strength[item]))
        lengths = np.array([len(self.scopes[item]) - 1 for item in items])
        neighbours, local = np.unique(
            [v for item in items for v in self.scopes[item][1:]], return_inverse=True
        )
        if len(neighbours) <= self.ibound:
            return [items]
        owner, strength = (
            np.repeat(np.arange(len(items)), lengths),
            np.array([self.strength[i] for i in items]),
        )
        scopes = np.split(local, np.cumsum(lengths)[:-1])
        pair = None
        if self.ibound > 1 and len(neighbours) <= _MOST_NEIGHBOURS:
            pair = self.pair[neighbours][:, neighbours].toarray()
            pair += pair.T
        left, parts = np.ones(len(items), bool), []
        for seed in range(len(items)):
            if not left[seed]:
                continue
            missing, pull, chosen = np.ones(len(neighbours)), np.zeros(len(neighbours)), seed
            cover: list[int] = []
            while True:
                clock.check()
                for new in scopes[chosen].tolist():
                    if missing[new]:
                        cover.append(new)
                        pull += 0 if pair is None else self.coupling[pair[new]]
                missing[cover] = 0
                extra = np.bincount(owner, missing[local])
                fits = np.flatnonzero(left & (extra > 0) & (extra <= self.ibound - len(cover)))
                if not len(fits):
                    break
                pulled = np.minimum(
                    np.bincount(owner, (pull * missing)[local])[fits], len(cover) * strength[fits]
                )
                gain = pulled + strength[fits] * (lengths[fits] - extra[fits] + 1e-3)
                chosen = int(fits[np.argmax(gain / extra[fits])])
            inside = np.flatnonzero(left & (extra == 0))
            left[inside] = False
            parts.append([items[i] for i in inside.tolist()])
            if pair is not None:
                self.coupling[pair[np.ix_(cover, cover)]] *= _USED
        return parts


def _bridges(scopes: list[Scope], first: int, clock: Clock) -> list[tuple[int, int, Scope]]:
    """Ties each of a bucket's mini-buckets to the earlier one with which it shares most."""
    holders, bridges = defaultdict(list), []
    for number in range(first, len(scopes)):
        clock.check()
        later = scopes[number][1:]
        if sharing := [other for node in later for other in holders[node][-8:]]:
            other = max(set(sharing), key=sharing.count)
            bridges.append((number, other, tuple(node for node in scopes[number] if node in scopes[other])))
        for node in later:
            holders[node].append(number)
    return bridges


def _take(regions: Regions, kept: Ints, separator: Ints) -> Regions:
    fields = regions.multiplicity[kept], regions.template[kept], regions.joinable[kept]
    return Regions(regions.tables[kept], separator[regions.separators[kept]], *fields, regions.wide)


def join_regions(
    lifted: Lifted, potentials: Floats, ibound: int, limit: float, clock: Clock
) -> Lifted | None:
    """The model with its joinable regions in a tree, or None if that has over `limit` entries."""
    every, nodes, sizes = np.arange(len(lifted.separator_node)), len(lifted.sizes), lifted.sizes.tolist()
    factors = [_take(r, np.flatnonzero(r.joinable), every) for r in lifted.regions if r.joinable.any()]
    planner = _Planner(lifted, factors, potentials, ibound, clock)
    items = planner.scopes
    amount = join((part.multiplicity for part in factors), np.float64).tolist()
    copies, buckets = totals(lifted.member_node, lifted.member_copies, nodes), defaultdict(list)
    for item, scope in enumerate(items):
        clock.check()
        buckets[scope[0]].append(item)
    scopes, multiplicity, senders, bridges, home = [], [], [], [], {}
    cost = lifted.cost - sum(part.cost for part in factors)
    for node in range(nodes):
        if node not in buckets:
            continue
        clock.check()
        bucket, first = buckets.pop(node), len(scopes)
        whole = len(bucket) == 1 or len({v for item in bucket for v in items[item]}) <= ibound + 1
        for part in (parts := [bucket] if whole else planner.divide(bucket, clock)):
            clock.check()
            scope = tuple(sorted({v for item in part for v in items[item]}))
            if (cost := cost + math.prod(sizes[v] for v in scope)) > limit:
                return None
            home.update(dict.fromkeys(part, len(scopes)))
            # Any multiplicity of at least the node's gives the same bounds. It only sets the units.
            multiplicity.append(max(copies[node], *(amount[item] * (len(parts) > 1) for item in part)))
            if len(scope) > 2:
                buckets[scope[1]].append(len(items))
                items.append(scope[1:])
                amount.append(multiplicity[-1])
                planner.strength.append(sum(planner.strength[item] for item in part) / min(len(part), 2))
                senders.append(len(scopes))
            scopes.append(scope)
        bridges += _bridges(scopes, first, clock)
    kept = np.delete(every, join(part.separators for part in factors))
    multiplicity = np.array(multiplicity)
    last = np.array([i for i, scope in enumerate(scopes) if len(scope) == 2], np.int64)
    new_nodes = np.array([scope[0] for scope in scopes] + [scopes[i][1] for i in last], np.int64)
    homes = np.array([home[item] for item in range(len(items))], np.int64)
    tree = Tree(
        scopes, multiplicity, factors, items, homes, np.array(senders, np.int64), last, bridges, len(kept)
    )
    renumber, counts = np.cumsum(np.isin(every, kept)) - 1, lifted.counts[:, kept]
    counts.resize(counts.shape[0], len(kept) + len(new_nodes))
    return replace(
        lifted,
        regions=tuple(
            _take(r, np.flatnonzero(~r.joinable), renumber) for r in lifted.regions if not r.joinable.all()
        ),
        separator_node=np.append(lifted.separator_node[kept], new_nodes),
        separator_role=np.append(lifted.separator_role[kept], 0 * new_nodes),
        common=np.append(
            lifted.common[kept], np.append(multiplicity, multiplicity[last]) / copies[new_nodes]
        ),
        counts=counts,
        tree=tree,
    )
