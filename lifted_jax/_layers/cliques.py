"""The hard constraints of a layer's network, with pairwise exclusions gathered into cliques.

A *literal* is one state of one variable, by its place in a vector by state. At most one in a clique holds.
"""

from dataclasses import dataclass
from typing import NamedTuple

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


class Counts(NamedTuple):
    """Hard counts of literals, which are by member and count."""

    literals: Ints
    least: Ints
    most: Ints


def _counted_literals(source: TableSource, tables: dict[int, Ints]) -> tuple[list[Counts], list[int], Ints]:
    """The hard counts of a `!` argument's states, which the network states through a new indicator for each.

    Also returns the groups that they stand for, and the indicators' true states. Nothing else may use those.
    """
    network, first = source.network, starts(source.network.sizes)
    is_new = ~np.isin(np.arange(len(network.sizes)), join(source.members.values()))
    pure = {
        n: own[network.groups[n].rows] == 0 for n, own in tables.items() if np.isin(own, (0, NEVER)).all()
    }
    literal, indicators, counts, used = np.where(is_new, -1, first[:-1] + 1), [], [], []
    for number, allowed in pure.items():
        scopes = network.groups[number].scopes
        if allowed.ndim == 3 and is_new[scopes[0, 0]]:
            scopes, allowed = scopes[:, ::-1], allowed.swapaxes(1, 2)
        is_link = allowed.shape[2:] == (2,) and (is_new[scopes] == [False, True]).all()
        if is_link and (allowed.sum(2) == 1).all() and (allowed[..., 1].sum(1) == 1).all():
            literal[scopes[:, 1]] = first[scopes[:, 0]] + allowed[..., 1].argmax(1)
            indicators.append(scopes[:, 1])
            used.append(number)
    for number, allowed in pure.items():
        group = network.groups[number]
        if group.counts and is_new[group.scopes].any() and (literal[group.scopes] >= 0).all():
            least, most = allowed.argmax(1), group.counts - 1 - allowed[:, ::-1].argmax(1)
            if (allowed.sum(1) == most - least + 1).all():
                counts.append(Counts(literal[group.scopes.T].astype(np.int32), least, most))
                used.append(number)
    if not counts:
        return [], [], join([])
    others = [own.scopes for n, own in enumerate(network.groups) if n not in used]
    elsewhere, linked = join(others + [own.scopes for own in network.functions]), join(indicators)
    if len(unique(linked)) < len(linked) or np.isin(linked, elsewhere).any():
        return [], [], join([])
    return counts, used, (first[linked] + 1).astype(np.int32)


@dataclass(frozen=True, eq=False)
class HardRules:
    """What a model forbids, whatever its weights.

    Attributes:
        exist: Whether it has a hard constraint on two or more variables.
        cliques: For each size, the literals by member and clique.
        zeros: By group, the entries of its tables on which the cliques rest.
        absorbed: The groups that say nothing but what the cliques and counts do. A graph has none, since a
            call may change any.
        counts, idle: The counts of states, and the true states of the indicators that they make needless.
    """

    exist: bool
    cliques: list[Ints]
    zeros: dict[int, Bools]
    absorbed: frozenset[int]
    counts: list[Counts]
    idle: Ints

    @property
    def has_quotas(self) -> bool:
        return bool(self.cliques or self.counts)

    @staticmethod
    def of(source: TableSource) -> "HardRules":
        network = source.network
        first, exist = starts(network.sizes), bool(network.functions)
        tables = {number: own for number, own in enumerate(source.forms()) if own is not None}
        counts, replaced, idle = _counted_literals(source, tables)
        pairs = {}
        for number, table in tables.items():
            group, is_zero = network.groups[number], table == NEVER
            if group.scopes.shape[1] > 1:
                is_cut = 0 < group.counts <= group.scopes.shape[1]
                exist |= is_cut or bool(is_zero[unique(group.rows)].any())
            if group.scopes.shape[1] == 2 and not group.counts and number not in replaced and is_zero.any():
                factor, *states = np.nonzero(is_zero[group.rows])
                pairs[number] = first[group.scopes[factor].T] + states
        if not any(own.size for own in pairs.values()):
            return HardRules(exist, [], {}, frozenset(replaced), counts, idle)
        cliques, is_covered = _covering_cliques(np.concatenate([*pairs.values()], 1), int(first[-1]))
        ends = np.cumsum([own.shape[1] for own in pairs.values()])
        covered = dict(zip(pairs, np.split(is_covered, ends[:-1]), strict=True))
        zeros = {number: tables[number] == NEVER for number, own in covered.items() if own.any()}
        absorbed = (n for n, own in zeros.items() if covered[n].all() and (own | (tables[n] == 0)).all())
        alike = groups(np.array(list(map(len, cliques)))) if cliques else []
        by_size = [np.array([cliques[each] for each in own], np.int32).T for own in alike]
        gone = frozenset(() if source.fixed_tables else [*absorbed, *replaced])
        return HardRules(exist, by_size, zeros, gone, counts, idle)
