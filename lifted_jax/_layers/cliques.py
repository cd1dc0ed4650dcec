"""The hard constraints of a layer's network, with pairwise exclusions gathered into cliques.

A *literal* is one state of one variable, by its place in a vector by state. At most one in a clique holds.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Bools, Ints, find, groups, join, starts, unique
from lifted_jax._buckets.networks import NEVER
from lifted_jax._layers.sources import TableSource
from lifted_jax._solve import tuning


def _covering_cliques(pairs: Ints, count: int) -> tuple[list[list[int]], Bools]:
    """Maximal cliques, each grown greedily from an edge that no earlier one has, and which edges are in one."""
    edges = sparse.csr_array(
        (np.ones(pairs.size, bool), (pairs.ravel(), pairs[::-1].ravel())), (count, count)
    )
    nodes = np.flatnonzero(np.diff(edges.indptr) >= tuning.LAYER_LEAST_CLIQUE - 1).tolist()
    rows = {node: set(edges.indices[edges.indptr[node] : edges.indptr[node + 1]].tolist()) for node in nodes}
    covered: dict[int, set[int]] = {node: set() for node in nodes}
    cliques = []
    for node, near in rows.items():
        for other in sorted(near):
            if other < node or other in covered[node] or other not in rows:
                continue
            clique, common = [node, other], near & rows[other]
            while common:
                clique.append(min(common))
                common &= rows.get(clique[-1], set())
            if len(clique) >= tuning.LAYER_LEAST_CLIQUE:
                cliques.append(clique)
                for member in clique:
                    covered[member].update(clique)
    keys = unique(join(node * count + np.fromiter(own, np.int64) for node, own in covered.items() if own))
    return cliques, find(keys, pairs[0] * count + pairs[1]) >= 0


@dataclass(frozen=True, eq=False)
class HardRules:
    """What a model forbids, whatever its weights.

    Attributes:
        exist: Whether it has a hard constraint on two or more variables.
        cliques: For each size, the literals by member and clique.
        zeros: By group, the entries of its tables on which the cliques rest.
        absorbed: The groups that say nothing but what the cliques do. A graph has none, since a call may change any.
    """

    exist: bool
    cliques: list[Ints]
    zeros: dict[int, Bools]
    absorbed: frozenset[int]

    @staticmethod
    def of(source: TableSource) -> "HardRules":
        network = source.network
        first, exist = starts(network.sizes), bool(network.functions)
        tables = {number: own for number, own in enumerate(source.forms()) if own is not None}
        pairs = {}
        for number, table in tables.items():
            group, is_zero = network.groups[number], table == NEVER
            if group.scopes.shape[1] > 1:
                is_cut = 0 < group.counts <= group.scopes.shape[1]
                exist |= is_cut or bool(is_zero[unique(group.rows)].any())
            if group.scopes.shape[1] == 2 and not group.counts and is_zero.any():
                factor, *states = np.nonzero(is_zero[group.rows])
                pairs[number] = first[group.scopes[factor].T] + states
        if not any(own.size for own in pairs.values()):
            return HardRules(exist, [], {}, frozenset())
        cliques, is_covered = _covering_cliques(np.concatenate([*pairs.values()], 1), int(first[-1]))
        ends = np.cumsum([own.shape[1] for own in pairs.values()])
        covered = dict(zip(pairs, np.split(is_covered, ends[:-1]), strict=True))
        zeros = {number: tables[number] == NEVER for number, own in covered.items() if own.any()}
        absorbed = (n for n, own in zeros.items() if covered[n].all() and (own | (tables[n] == 0)).all())
        alike = groups(np.array(list(map(len, cliques)))) if cliques else []
        by_size = [np.array([cliques[each] for each in own], np.int32).T for own in alike]
        return HardRules(exist, by_size, zeros, frozenset(() if source.fixed_tables else absorbed))
