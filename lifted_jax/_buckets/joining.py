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
    for regions in factors:
        clock.check()
        nodes = lifted.separator_node[regions.separators]
        strength = regions.multiplicity * table_strengths(potentials[regions.tables])
        scopes += zip(*nodes.T.tolist(), strict=True)
        strengths += strength.tolist()
        first, second = np.triu_indices(nodes.shape[1], 1)
        firsts.append(nodes[:, first])
        seconds.append(nodes[:, second])
        amounts.append(np.repeat(strength, len(first)))
    clock.check()
    couplings = Couplings(len(lifted.sizes), join(firsts), join(seconds), join(amounts, np.float64))
    return scopes, strengths, couplings


def _horizontal_separators(scopes: list[Scope], first: int, clock: Clock) -> list[tuple[int, int, Scope]]:
    """Ties each of a bucket's mini-buckets to the earlier one with which it shares most."""
    holders, horizontal = defaultdict(list), []
    for number in range(first, len(scopes)):
        clock.check()
        later = scopes[number][1:]
        if sharing := [other for node in later for other in holders[node][-8:]]:
            other = max(set(sharing), key=sharing.count)
            shared = tuple(node for node in scopes[number] if node in scopes[other])
            horizontal.append((number, other, shared))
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
    nodes, sizes = len(lifted.sizes), lifted.sizes.tolist()
    separators = np.arange(len(lifted.separator_node))
    factors = [_take(r, np.flatnonzero(r.joinable), separators) for r in lifted.regions if r.joinable.any()]
    # An item is a factor or, later, a message.
    items, strengths, couplings = _items(lifted, factors, potentials, clock)
    item_multiplicity = join((regions.multiplicity for regions in factors), np.float64).tolist()
    copies, widths = totals(lifted.member_node, lifted.member_copies, nodes), np.ones(nodes)
    buckets = defaultdict(list)
    for item, scope in enumerate(items):
        clock.check()
        buckets[scope[0]].append(item)
    scopes, multiplicity, senders, horizontal, home = [], [], [], [], {}
    cost = lifted.cost - sum(regions.cost for regions in factors)
    for node in range(nodes):
        if node not in buckets:
            continue
        clock.check()
        bucket, first = buckets.pop(node), len(scopes)
        mini_buckets = [bucket]
        if len(bucket) > 1 and len({v for item in bucket for v in items[item]}) > ibound + 1:
            contents = [items[item] for item in bucket], [strengths[item] for item in bucket]
            groups = partition(*contents, widths, ibound, clock, couplings if ibound > 1 else None)
            mini_buckets = [[bucket[i] for i in group] for group in groups]
        for mini_bucket in mini_buckets:
            clock.check()
            scope = tuple(sorted({v for item in mini_bucket for v in items[item]}))
            cost += math.prod(sizes[v] for v in scope)
            if cost > limit:
                return None
            home.update(dict.fromkeys(mini_bucket, len(scopes)))
            # Any multiplicity of at least the node's gives the same bounds. It only sets the units.
            most = max(item_multiplicity[item] for item in mini_bucket) if len(mini_buckets) > 1 else 0.0
            multiplicity.append(max(copies[node], most))
            if len(scope) > 2:
                buckets[scope[1]].append(len(items))
                items.append(scope[1:])
                item_multiplicity.append(multiplicity[-1])
                strengths.append(sum(strengths[item] for item in mini_bucket) / min(len(mini_bucket), 2))
                senders.append(len(scopes))
            scopes.append(scope)
        horizontal += _horizontal_separators(scopes, first, clock)
    kept = np.delete(separators, join(regions.separators for regions in factors))
    last = np.flatnonzero([len(scope) == 2 for scope in scopes])
    homes = np.array([home[item] for item in range(len(items))], np.int64)
    multiplicity, senders = np.array(multiplicity), np.array(senders, np.int64)
    tree = Tree(scopes, multiplicity, factors, items, homes, senders, last, horizontal, len(kept))
    return _with_tree(lifted, tree, kept, copies)


def _with_tree(lifted: Lifted, tree: Tree, kept: Ints, copies: Floats) -> Lifted:
    """The model with the tree in place of its joinable regions, and the tree's separators after those `kept`."""
    nodes = np.array([scope[0] for scope in tree.scopes] + [tree.scopes[i][1] for i in tree.last], np.int64)
    common = np.append(tree.multiplicity, tree.multiplicity[tree.last]) / copies[nodes]
    counts = lifted.counts[:, kept]
    counts.resize(counts.shape[0], len(kept) + len(nodes))
    renumber = np.cumsum(np.bincount(kept, minlength=len(lifted.separator_node))) - 1
    others = (_take(r, np.flatnonzero(~r.joinable), renumber) for r in lifted.regions if not r.joinable.all())
    return replace(
        lifted,
        regions=tuple(others),
        separator_node=np.append(lifted.separator_node[kept], nodes),
        separator_role=np.append(lifted.separator_role[kept], 0 * nodes),
        common=np.append(lifted.common[kept], common),
        counts=counts,
        tree=tree,
    )
