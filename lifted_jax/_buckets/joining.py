"""Joining regions into a mini-bucket tree (thesis Algorithm 4, and sections 5.4 and 5.5).

A region that uses no cluster twice is a factor on one representative of each cluster, and those
join as ground factors do. A mini-bucket eliminates its first node and sends what is left to a later
mini-bucket or, if that is one node, to the node. A *horizontal separator* has shifts on all that two
mini-buckets of a bucket share. They span the bucket, so they include its whole shared scope.
"""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from lifted_jax._arrays import Floats, Ints, join, totals
from lifted_jax._buckets.partition import Couplings, partition
from lifted_jax._lift.lifting import Lifted, Regions, Scope, Tree
from lifted_jax._runtime.clock import Clock


def table_strengths(tables: Floats) -> Floats:
    """How far each table is from a sum of unary ones."""
    axes = tuple(range(1, tables.ndim))
    finite = np.isfinite(tables)
    tables = np.where(finite, tables, np.where(finite, tables, 1e9).min(axes, keepdims=True) - 5)
    for axis in axes:
        tables = tables - tables.mean(tuple(other for other in axes if other != axis), keepdims=True)
    return np.sqrt((tables**2).mean(axes)) + 1e-9


def _items(
    lifted: Lifted, factors: list[Regions], potentials: Floats, clock: Clock
) -> tuple[list[Scope], list[float], Couplings]:
    """Each factor's scope and strength, and what they add up to for each pair of nodes."""
    scopes, strengths, firsts, seconds, amounts = [], [], [], [], []
    for part in factors:
        clock.check()
        nodes = lifted.separator_node[part.separators]
        strength = part.multiplicity * table_strengths(potentials[part.tables])
        scopes += zip(*nodes.T.tolist(), strict=True)
        strengths += strength.tolist()
        first, second = np.triu_indices(nodes.shape[1], 1)
        firsts.append(nodes[:, first])
        seconds.append(nodes[:, second])
        amounts.append(np.repeat(strength, len(first)))
    clock.check()
    return (
        scopes,
        strengths,
        Couplings(len(lifted.sizes), join(firsts), join(seconds), join(amounts, np.float64)),
    )


def _horizontal_separators(scopes: list[Scope], first: int, clock: Clock) -> list[tuple[int, int, Scope]]:
    """Ties each of a bucket's mini-buckets to the earlier one with which it shares most."""
    holders, horizontal = defaultdict(list), []
    for number in range(first, len(scopes)):
        clock.check()
        later = scopes[number][1:]
        if sharing := [other for node in later for other in holders[node][-8:]]:
            other = max(set(sharing), key=sharing.count)
            horizontal.append(
                (number, other, tuple(node for node in scopes[number] if node in scopes[other]))
            )
        for node in later:
            holders[node].append(number)
    return horizontal


def _take(regions: Regions, kept: Ints, separator: Ints) -> Regions:
    fields = regions.multiplicity[kept], regions.template[kept], regions.joinable[kept]
    return Regions(regions.tables[kept], separator[regions.separators[kept]], *fields, regions.wide)


def join_regions(
    lifted: Lifted, potentials: Floats, ibound: int, limit: float, clock: Clock
) -> Lifted | None:
    """The model with its joinable regions in a tree, or None if that has over `limit` entries."""
    every, nodes, sizes = np.arange(len(lifted.separator_node)), len(lifted.sizes), lifted.sizes.tolist()
    factors = [_take(r, np.flatnonzero(r.joinable), every) for r in lifted.regions if r.joinable.any()]
    items, strengths, couplings = _items(lifted, factors, potentials, clock)
    widths = np.ones(nodes)
    amount = join((part.multiplicity for part in factors), np.float64).tolist()
    copies, buckets = totals(lifted.member_node, lifted.member_copies, nodes), defaultdict(list)
    for item, scope in enumerate(items):
        clock.check()
        buckets[scope[0]].append(item)
    scopes, multiplicity, senders, horizontal, home = [], [], [], [], {}
    cost = lifted.cost - sum(part.cost for part in factors)
    for node in range(nodes):
        if node not in buckets:
            continue
        clock.check()
        bucket, first = buckets.pop(node), len(scopes)
        parts = [bucket]
        if len(bucket) > 1 and len({v for item in bucket for v in items[item]}) > ibound + 1:
            own = [items[item] for item in bucket], [strengths[item] for item in bucket]
            found = partition(*own, widths, ibound, clock, couplings if ibound > 1 else None)
            parts = [[bucket[i] for i in part] for part in found]
        for part in parts:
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
                strengths.append(sum(strengths[item] for item in part) / min(len(part), 2))
                senders.append(len(scopes))
            scopes.append(scope)
        horizontal += _horizontal_separators(scopes, first, clock)
    kept = np.delete(every, join(part.separators for part in factors))
    multiplicity = np.array(multiplicity)
    last = np.array([i for i, scope in enumerate(scopes) if len(scope) == 2], np.int64)
    new_nodes = np.array([scope[0] for scope in scopes] + [scopes[i][1] for i in last], np.int64)
    homes = np.array([home[item] for item in range(len(items))], np.int64)
    tree = Tree(
        scopes, multiplicity, factors, items, homes, np.array(senders, np.int64), last, horizontal, len(kept)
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
