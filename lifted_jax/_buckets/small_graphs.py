"""A plan for a small factor graph that is made once, and then serves any evidence and any tables.

It reads the model's tables as they are, since grounding such a model takes many times longer than solving it.
"""

import math
from collections import defaultdict

import numpy as np

from lifted_jax._arrays import Floats, Ints, groups, runs, starts
from lifted_jax._buckets.networks import GraphNetwork
from lifted_jax._buckets.ordering import greedy_order
from lifted_jax._buckets.plans import Plan, by_buckets
from lifted_jax._models import factor_graph
from lifted_jax._program.network import Group, Network
from lifted_jax._runtime.clock import Clock

_MOST_TABLES = 1500  # past this, a plan from the graph's blocks is quicker than a loop over tables
_MOST_ENTRIES = 2_000_000  # in all the joined tables


def small_plan(model: factor_graph.FactorGraph, clock: Clock) -> Plan | None:
    """Plans the elimination of a small factor graph straight from its tables.

    It gives None unless the model has low treewidth, and only tables on distinct variables.

    Its potentials are those of `with_evidence`.
    """
    sizes, tables = (
        model.domain_sizes,
        [own for own in model.factors if isinstance(own, factor_graph.Factors)],
    )
    if (
        len(tables) < len(model.factors)
        or not 0 < len(sizes) + sum(own._count for own in tables) <= _MOST_TABLES
    ):
        return None
    if sum(own._count * math.prod(own._shape) for own in tables) > _MOST_ENTRIES:
        return None
    if any(not own.scopes.size or (np.diff(np.sort(own.scopes)) == 0).any() for own in tables):
        return None
    first, members = starts(sizes), list(groups(sizes))
    own_groups = [Group(each[:, None], np.arange(len(each))) for each in members]
    forms = [first[each, None] + np.arange(int(sizes[each[0]])) for each in members]
    by_shape, end = defaultdict(list), first[-1]
    for own in tables:
        positions = np.arange(end, end := end + own.log_tables.size).reshape(-1, *own._shape)
        by_shape[own._shape].append((own.scopes, np.resize(positions, (own._count, *own._shape))))
    for alike in by_shape.values():
        scopes, positions = map(np.concatenate, zip(*alike, strict=True))
        own_groups.append(Group(scopes, np.arange(len(scopes))))
        forms.append(positions)
    network = Network(sizes, own_groups)
    ties = sizes / (sizes.max() + 1)
    order = np.fromiter(
        greedy_order(network.adjacency, sizes, 0 * sizes, True, ties, clock, most=_MOST_ENTRIES), int
    )
    if len(order) < len(sizes):
        return None
    return by_buckets(
        GraphNetwork(network, forms, len(members), sizes), order, None, clock, 2 * _MOST_ENTRIES
    )


def with_evidence(values: Floats, sizes: Ints, observed: Ints) -> Floats:
    """A small plan's potentials: for each state, whether the evidence allows it, and then the model's values."""
    variable, state = runs(0, sizes)
    return np.append(np.where((observed[variable] < 0) | (observed[variable] == state), 0.0, -np.inf), values)
