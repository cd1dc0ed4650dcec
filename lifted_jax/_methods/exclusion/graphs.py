"""Recognises a factor graph whose worlds are matchings.

Either each variable is a row, and pairwise zeros keep two from taking one column. Or each is a binary edge, and
each vertex is a count, a table, or a clique of pairwise zeros that allows at most one of its edges.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Bools, Floats, Ints, classes, find, join, ragged_classes, runs, starts, unique
from lifted_jax._errors import unsatisfiable
from lifted_jax._methods.exclusion.matching import NO_KEY, Matching, bipartite
from lifted_jax._models.factor_graph import Cardinality, FactorGraph, Factors
from lifted_jax._numerics import INPUT_ROUNDINGS, ROUNDING
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning


def graph_matching(model: FactorGraph, clock: Clock) -> Matching | None:
    """The factor graph as a matching, if all of it is one."""
    joint = [each for each in model.factors if each._count and not _is_unary(each)]
    # Every table of a matching has a zero, and most other models' first has none.
    if not joint or any(isinstance(each, Factors) and each._rows[0].min() > -np.inf for each in joint):
        return None
    if model.domain_sizes.sum() > tuning.MATCHING_CONFLICTS:
        return None
    as_edges = _binary_edges(model, joint, clock) if (model.domain_sizes == 2).all() else None
    return as_edges or _variable_rows(model, joint, clock)


def _is_unary(factors: Factors | Cardinality) -> bool:
    return isinstance(factors, Factors) and factors.scopes.shape[1] == 1


class _Scores:
    """Adds up a score for each state of each variable, and a constant, with the sizes that bound their rounding."""

    def __init__(self, model: FactorGraph) -> None:
        self.first = starts(model.domain_sizes)
        self.variable, self.state = runs(0, model.domain_sizes)
        observed = model._observed.array[self.variable]
        self.values = np.where((observed < 0) | (observed == self.state), 0.0, -np.inf)
        self.sizes, self.terms = np.zeros(len(self.values)), np.zeros(len(self.values))
        self.constants: list[float] = []
        for each in model.factors:
            if isinstance(each, Factors) and _is_unary(each):
                self.add(self.first[each.scopes] + np.arange(each._shape[0]), each._rows)

    def add(self, places: Ints, values: Floats) -> None:
        places, values = places.ravel(), np.broadcast_to(values, places.shape).ravel()
        np.add.at(self.values, places, values)
        np.add.at(self.sizes, places, np.abs(np.nan_to_num(values, neginf=0.0)))
        np.add.at(self.terms, places, 1.0)

    def errors(self) -> Floats:
        """The most that rounding has moved each state's score."""
        return ROUNDING * (self.terms + INPUT_ROUNDINGS) * self.sizes

    def constant(self) -> tuple[float, float]:
        """The constant, and its allowance."""
        if (total := math.fsum(self.constants)) == -math.inf:
            raise unsatisfiable()
        return total, INPUT_ROUNDINGS * ROUNDING * math.fsum(map(abs, self.constants))

    def add_constants(self, values: Floats, count: int) -> None:
        """Adds a value for each of some factors, or one that they share."""
        self.constants.append(math.fsum(values.tolist()) * (count // len(values)))


def _components(count: int, first: Ints, second: Ints) -> Ints:
    links = sparse.coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return sparse.csgraph.connected_components(links, directed=False)[1].astype(np.int64)


def _are_cliques(label: Ints, pairs: Ints) -> bool:
    """Whether the distinct pairs, each given by the label that its ends share, are all those within each label."""
    size = np.bincount(label)
    return np.array_equal(np.bincount(pairs, minlength=len(size)), size * (size - 1) // 2)


def _distinct_pairs(first: Ints, second: Ints, count: int) -> tuple[Ints, Ints]:
    return np.divmod(unique(np.minimum(first, second) * count + np.maximum(first, second)), count)


def _variable_rows(model: FactorGraph, joint: list[Factors | Cardinality], clock: Clock) -> Matching | None:
    """Each variable is a row, and each column a clique of states that exclude one another."""
    pairwise = [each for each in joint if isinstance(each, Factors) and each.scopes.shape[1] == 2]
    if len(pairwise) < len(joint):
        return None
    scores, firsts, seconds, count = _Scores(model), [], [], 0
    for each in pairwise:
        clock.check()
        tops = each._rows.max(1)
        is_zero = each._rows == -np.inf
        count += np.count_nonzero(is_zero) * (each._count // len(tops))
        if count > tuning.MATCHING_CONFLICTS or not (is_zero | (each._rows == tops[:, None])).all():
            return None
        if np.equal(*each.scopes.T).any():
            return None
        scores.add_constants(tops, each._count)
        factor, entry = np.nonzero(is_zero)
        ends = scores.first[each.scopes]
        ends = ends[factor].T if len(tops) == each._count else ends.T[..., None]
        firsts.append(ends[0] + entry // each._shape[1])
        seconds.append(ends[1] + entry % each._shape[1])
    is_live = scores.values > -np.inf
    first, second = join(firsts), join(seconds)
    kept = is_live[first] & is_live[second]
    first, second = _distinct_pairs(first[kept], second[kept], len(is_live))
    clock.check()
    column = np.arange(len(is_live))
    np.minimum.at(column, second, first)  # A clique is known by its first state.
    if (column[first] != column[second]).any() or not _are_cliques(column, column[first]):
        return None
    live, rows = np.flatnonzero(is_live), np.zeros(len(model.domain_sizes), bool)
    graph, origin = bipartite(
        scores.variable[live],
        column[live],
        scores.values[live],
        rows,
        np.ones(len(column), bool),
        may_turn=False,
    )
    live, (constant, rounding) = live[origin], scores.constant()
    rounding += float(graph.row_maxima(scores.errors()[live]).sum())
    widest = int(model.domain_sizes.max())
    return Matching(graph, scores.variable[live], scores.state[live], None, widest, constant, rounding)


class _Groups(NamedTuple):
    """Sets of binary variables, end to end, and whether each allows none to be 1, and forbids that several are."""

    members: Ints
    sizes: Ints
    optional: Bools
    excludes: Bools


def _scored_groups(each: Factors | Cardinality, scores: _Scores) -> _Groups | None:
    """The groups of some factors, whose scores with at most one 1 are added to the variables'."""
    if isinstance(each, Cardinality):
        scopes, rows = each.scope[None], each._rows
        none, ones, excludes = rows[:, 0], rows[:, 1:2], rows[:, 2:].max(1, initial=-np.inf) == -np.inf
    else:
        scopes, rows = each.scopes, each._rows
        places = 2 ** np.arange(scopes.shape[1])[::-1]
        none, ones = rows[:, 0], rows[:, places]
        excludes = np.delete(rows, [0, *places], 1).max(1, initial=-np.inf) == -np.inf
    members = np.sort(scopes, axis=1)
    if not scopes.shape[1] or (members[:, 1:] == members[:, :-1]).any():
        return None
    base = np.where(none > -np.inf, none, 0.0)
    scores.add_constants(base, len(scopes))
    scores.add(2 * scopes + 1, ones)
    if base.any():
        scores.add(2 * scopes + 1, -base[:, None])
    optional, excludes = (np.broadcast_to(flag, len(scopes)) for flag in (none > -np.inf, excludes))
    return _Groups(members.ravel(), np.full(len(scopes), scopes.shape[1]), optional, excludes)


def _cliques(pairs: Ints, count: int) -> _Groups | None:
    """The vertices of the bipartite graph whose line graph has these pairs, if there is one.

    Two edges that meet a third are at the same end of it just if they meet each other.
    """
    low, high = _distinct_pairs(pairs[:, 0], pairs[:, 1], count)
    flat, own, other = low * count + high, np.append(low, high), np.append(high, low)
    example = np.full(count, count)
    np.minimum.at(example, own, other)
    near = example[own]
    is_beside = (near == other) | (find(flat, np.minimum(near, other) * count + np.maximum(near, other)) >= 0)
    slots = (2 * own + ~is_beside).reshape(2, -1)
    label = _components(2 * count, *slots)
    if not _are_cliques(label, label[slots[0]]):
        return None
    sizes, order = np.bincount(label), np.argsort(label, kind="stable")
    flags = np.ones(np.count_nonzero(sizes > 1), bool)
    return _Groups(order[sizes[label[order]] > 1] // 2, sizes[sizes > 1], flags, flags)


def _binary_edges(model: FactorGraph, joint: list[Factors | Cardinality], clock: Clock) -> Matching | None:
    """Each variable is an edge between the two groups that it is in."""
    scores, count, parts, pairs = _Scores(model), len(model.domain_sizes), [], [np.zeros((0, 2), np.int64)]
    for each in joint:
        clock.check()
        if (found := _scored_groups(each, scores)) is None:
            return None
        if found.sizes[0] == 2:
            is_pair = found.optional & found.excludes
            pairs.append(found.members.reshape(-1, 2)[is_pair])
            kept = ~is_pair
            found = _Groups(
                found.members[kept.repeat(2)], found.sizes[kept], found.optional[kept], found.excludes[kept]
            )
        parts.append(found)
    if (cliques := _cliques(np.concatenate(pairs), count)) is None:
        return None
    members, sizes, optional, excludes = map(np.concatenate, zip(*parts, cliques, strict=True))
    # One group may be stated twice, as "at least one" and "at most one".
    first = starts(sizes)
    examples, label = ragged_classes(first, members)
    optional, excludes = np.bincount(label, ~optional) == 0, np.bincount(label, excludes) > 0
    group, places = runs(first[examples], sizes[examples])
    degrees = np.bincount(members[places], minlength=count)
    if not excludes.all() or degrees.max() > 2:
        return None
    # An end that is in no group is a vertex of its own.
    ends = len(examples) + np.arange(2 * count).reshape(count, 2)
    ends[np.arange(2) < degrees[:, None]] = group[np.argsort(members[places], kind="stable")]
    optional, vertices = np.append(optional, np.ones(2 * count, bool)), len(examples) + 2 * count
    # A graph is bipartite just if its double cover keeps each vertex's two copies apart.
    cover = _components(2 * vertices, ends.ravel(), ends[:, ::-1].ravel() + vertices).reshape(2, -1)
    if np.equal(*cover).any() or len(classes(np.sort(ends, axis=1))[0]) < count:
        return None
    is_row = np.less(*cover)
    row, column = np.where(is_row[ends[:, :1]], ends, ends[:, ::-1]).T

    off, on = scores.values.reshape(-1, 2).T
    is_true = off == -np.inf
    off = np.where(is_true, 0.0, off)
    scores.add_constants(off, count)
    decided = np.bincount(ends[is_true].ravel(), minlength=vertices)
    if (decided > 1).any():
        raise unsatisfiable()
    optional &= decided == 0
    kept = np.flatnonzero((on > -np.inf) & (is_true | ~decided[ends].any(1)))
    graph, origin = bipartite(
        row[kept], column[kept], (on - off)[kept], optional | ~is_row, optional | is_row, may_turn=True
    )
    (constant, rounding), errors = scores.constant(), scores.errors().reshape(-1, 2)
    taken = graph.row_maxima(np.append(errors[kept, 1], 0.0)[origin]).sum() if graph.rows else 0.0
    rounding += float(2 * errors[:, 0].sum() + taken)
    return Matching(graph, np.append(kept, NO_KEY)[origin], None, None, 2, constant, rounding)
