"""Upper bounds on the best partition, from the linear program of the inequalities that its solutions break.

A pair's value is 1 if it shares a cluster. Every partition obeys these, each with a limit on its right:

    stars:   Σ_t x(s, t) − Σ_(t < u) x(t, u) ≤ 1     for a centre s and any leaves; with two it is a triangle
    cycles:  Σ_(e on a path) x(e) − x(its ends) ≤ the path's length − 1

So for any duals y ≥ 0, no partition scores above y · limits + Σ_e max(0, score(e) − (yA)(e)).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra, minimum_spanning_tree

from lifted_jax._arrays import Bools, Floats, Ints, Sparse, find, join, runs, totals, unique, unravel
from lifted_jax._methods.partitions.model import components
from lifted_jax._methods.partitions.moves import Affinities
from lifted_jax._methods.rules.programs import Point, Program, improved
from lifted_jax._numerics import INPUT_ROUNDINGS, ROUNDING
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning

_BROKEN = 0.02  # the least excess of an inequality that is worth adding, and the least value of a pair in one
_TABLED_PAIRS = 2**23  # up to which values are looked up in a table, and not searched for
_CHUNK = 2**18  # candidate leaves that are weighed at once


@dataclass(frozen=True, eq=False)
class _Inequalities(Program):
    """A program whose rows have limits of their own."""

    most: Floats

    @property
    def limits(self) -> Floats:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.most


class _Rows(NamedTuple):
    """Inequalities as lists of their terms: each one's row, pair and sign."""

    row: Ints
    keys: Ints
    signs: Floats
    limits: Floats


@dataclass(frozen=True, eq=False)
class Polytope:
    """Some inequalities, on the pairs that attract or that they mention, with a primal and a dual point.

    Attributes:
        keys: The pairs, sorted, as `Affinities.keys` numbers them. Any other has the value 0.
        balance: The size of the duals' steps over that of the primal ones.
    """

    keys: Ints
    gains: Floats
    values: Floats
    cuts: Sparse
    limits: Floats
    duals: Floats
    balance: float

    @staticmethod
    def of(graph: Affinities) -> "Polytope":
        keys, gains, none = graph.keys[graph.scores > 0], graph.scores[graph.scores > 0], np.zeros(0)
        balance = float(gains.mean()) / 4 if len(keys) else 1.0
        return Polytope(
            keys, gains, np.ones(len(keys)), sparse.csr_array((0, len(keys))), none, none, balance
        )

    def solved(self, iterations: int, clock: Clock) -> "Polytope":
        """The same inequalities, with both points nearer the optimum."""
        count, hard = len(self.keys), np.full(len(self.limits), np.inf)
        program = _Inequalities(
            self.gains, np.arange(count), np.zeros(count, bool), self.cuts, hard, self.limits
        )
        point = improved(
            program, Point(self.values, self.duals, np.zeros(count), self.balance), iterations, clock
        )
        return replace(self, values=point.values, duals=point.duals, balance=point.balance)

    def bounds(self, component: Ints) -> Floats:
        """The Lagrangian bound on each component whose pairs are here, raised by all that rounding can take."""
        count, of_pair = int(component.max()) + 1, component[self.keys // len(component)]
        degrees = np.bincount(self.cuts.indices, minlength=len(self.keys))
        sizes = np.abs(self.gains) + abs(self.cuts).T @ self.duals
        reduced = self.gains - self.cuts.T @ self.duals + (degrees + INPUT_ROUNDINGS) * ROUNDING * sizes
        terms = np.append(reduced.clip(0), self.duals * self.limits)
        return sums_above(np.append(of_pair, of_pair[self.cuts.indices[self.cuts.indptr[:-1]]]), terms, count)

    def tightened(
        self, graph: Affinities, wanted: Bools, leaves: int, rng: np.random.Generator, clock: Clock
    ) -> "Polytope":
        """The polytope on the wanted items, with the broken inequalities added and the idle ones dropped."""
        is_wanted = wanted[self.keys // graph.size]
        kept = (self.duals > 0) | (self.cuts @ self.values > self.limits - _BROKEN)
        kept &= is_wanted[self.cuts.indices[self.cuts.indptr[:-1]]]
        old, support = self.cuts[kept].tocoo(), is_wanted & (self.values > _BROKEN)
        parts = [_Rows(old.row, self.keys[old.col], old.data, self.limits[kept])]
        room = min(tuning.PARTITION_TERMS - old.nnz, max(tuning.NEW_PARTITION_TERMS, 2 * len(self.keys)))
        for part in _broken(graph, self.keys[support], self.values[support], wanted, leaves, rng, clock):
            if room <= 0:
                break
            parts.append(part)
            room -= len(part.keys)
        offsets = np.cumsum([0, *(len(part.limits) for part in parts)])
        row = join(part.row + offset for part, offset in zip(parts, offsets, strict=False))
        mentioned = join(part.keys for part in parts)
        keys = unique(np.append(mentioned, self.keys[is_wanted & (self.gains > 0)]))
        terms = join((part.signs for part in parts), float), (row, np.searchsorted(keys, mentioned))
        cuts = sparse.csr_array(terms, (offsets[-1], len(keys)))
        # Equal rows have equal sums of random whole numbers. The first of them stays, which is any that has a dual.
        distinct = np.sort(np.unique(cuts @ rng.integers(2**44, size=len(keys)), return_index=True)[1])
        duals = np.append(self.duals[kept], np.zeros(offsets[-1] - offsets[1]))[distinct]
        limits, place = join((part.limits for part in parts), float)[distinct], find(self.keys, keys)
        values = np.where(place < 0, 0.0, self.values[place])
        return Polytope(keys, graph.at(keys), values, cuts[distinct], limits, duals, self.balance)


def sums_above(label: Ints, terms: Floats, count: int) -> Floats:
    """At least the sum under each label of terms that are not negative, and that were each rounded once."""
    order, sums = np.argsort(label, kind="stable"), np.zeros(count)
    lengths = np.bincount(label, minlength=count)
    # Unlike `bincount`, this adds pairwise, so its error hardly grows with the number of terms.
    sums[lengths > 0] = np.add.reduceat(terms[order], (np.cumsum(lengths) - lengths)[lengths > 0])
    return sums * (1 + 64 * ROUNDING)


def _key(one: Ints, other: Ints, size: int) -> Ints:
    return np.minimum(one, other) * size + np.maximum(one, other)


def _broken(
    graph: Affinities,
    keys: Ints,
    values: Floats,
    wanted: Bools,
    leaves: int,
    rng: np.random.Generator,
    clock: Clock,
) -> Iterator[_Rows]:
    """Batches of inequalities that these values break, with stars of up to so many leaves."""
    size = graph.size
    if not len(keys):
        return
    value_of = _lookup(size, keys, values, 0.0)
    # Where unlisted pairs are free and many, stars would fill whole clusters in before they closed a long cycle.
    joined = (np.bincount(components(size, unravel(keys, (size, size)))) ** 2).sum()
    if graph.default == 0 and 4 * wanted[graph.first].sum() < joined - size:
        repelling = graph.keys[(graph.scores < 0) & wanted[graph.first]]
        yield from _cycles(size, keys, values, repelling, value_of(repelling), rng, clock)
        value_of = _lookup(size, graph.keys, value_of(graph.keys), 1.0)
    yield from _stars(size, keys, values, value_of, leaves, rng, clock)


def _lookup(size: int, keys: Ints, values: Floats, otherwise: float) -> Callable[[Ints], Floats]:
    """The function from pairs to these values."""
    if size**2 <= _TABLED_PAIRS:
        table = np.full(size**2, otherwise, np.float32)
        table[keys] = values
        return table.__getitem__
    padded = np.append(values, otherwise)
    return lambda pairs: padded[find(keys, pairs)]


def _stars(
    size: int,
    keys: Ints,
    values: Floats,
    value_of: Callable[[Ints], Floats],
    most: int,
    rng: np.random.Generator,
    clock: Clock,
) -> Iterator[_Rows]:
    """Yields star inequalities, grown from pairs in a random order by adding the leaf that breaks each most."""
    half = sparse.csr_array((values, np.divmod(keys, size)), (size, size))
    links = half + half.T
    degrees, ends = np.diff(links.indptr), links.indices.astype(np.int64)
    centres = np.repeat(np.arange(size), degrees)
    seeds = rng.permutation(links.nnz)
    # A centre with many neighbours offers each star a run of them.
    offered = degrees.clip(None, max(tuning.FEWEST_LEAVES, 2 * tuning.WEIGHED_LEAVES // links.nnz))
    work = np.cumsum(offered[centres[seeds]])
    seeds, work = seeds[work <= tuning.WEIGHED_LEAVES], work[work <= tuning.WEIGHED_LEAVES]
    jittered = links.data + rng.uniform(0, 1e-4, links.nnz)
    for chunk in np.split(seeds, np.flatnonzero(np.diff(work // _CHUNK)) + 1):
        if clock.remaining <= 0 or not len(chunk):
            return
        centre, total = centres[chunk], links.data[chunk]
        leaves = np.full((len(chunk), most), -1)
        leaves[:, 0] = ends[chunk]
        star, place = runs(rng.integers(degrees[centre]), offered[centre])
        place = links.indptr[centre][star] + place % degrees[centre][star]
        candidate, adds = ends[place], jittered[place]
        for count in range(1, most):
            last = leaves[:, count - 1][star]
            adds -= value_of(_key(last, candidate, size))
            useful = np.flatnonzero((adds > _BROKEN) & (candidate != last))
            # Chance in the choice keeps the stars of one centre from all sharing a leaf.
            star, candidate, adds = star[useful], candidate[useful], adds[useful]
            merits, best = adds * rng.uniform(0.9, 1, len(adds)), np.zeros(len(chunk))
            np.maximum.at(best, star, merits)
            chosen = np.flatnonzero(merits == best[star])
            leaves[star[chosen], count] = candidate[chosen]
            total[star[chosen]] += adds[chosen]
        leaves, centre = leaves[total > 1 + _BROKEN], centre[total > 1 + _BROKEN]
        one, other = np.triu_indices(most + 1, 1)
        items = np.column_stack([centre, leaves])
        row, term = np.nonzero(items[:, other] >= 0)
        pairs = _key(items[row, one[term]], items[row, other[term]], size)
        yield _Rows(row, pairs, np.where(one[term] == 0, 1.0, -1.0), np.ones(len(items)))


def _cycles(
    size: int,
    keys: Ints,
    values: Floats,
    closing: Ints,
    closed: Floats,
    rng: np.random.Generator,
    clock: Clock,
) -> Iterator[_Rows]:
    """The broken cycles that some pairs close in a forest of short paths, where a pair's length is 1 less its value."""
    first, second = np.divmod(keys, size)
    lengths = 1 - values + rng.uniform(1e-4, 1e-3, len(keys))
    links = sparse.csr_array((lengths, (first, second)), (size, size))
    forest = minimum_spanning_tree(links)
    component, shuffled = components(size, np.column_stack([first, second])), rng.permutation(size)
    roots = shuffled[np.unique(component[shuffled], return_index=True)[1]]
    one, other = np.divmod(closing, size)
    joined = component[one] == component[other]
    for own in (links, forest):
        depth, parent, _ = dijkstra(own, False, roots, True, min_only=True)
        parent, row = parent.astype(np.int64), np.flatnonzero(joined)
        left, right, slack = one[row], other[row], 1 - _BROKEN - closed[row]
        rows, pairs, found = [], [], np.zeros(len(closing), bool)
        for _ in range(tuning.LONGEST_CYCLE):
            if not len(row) or clock.remaining <= 0:
                break
            left, right = np.where(depth[left] > depth[right], [left, right], [right, left])
            rows.append(row)
            pairs.append(_key(left, parent[left], size))
            left, slack = parent[left], slack - (depth[left] - depth[parent[left]])
            found[row[(left == right) & (slack > 0)]] = True
            row, left, right, slack = (
                each[(left != right) & (slack > 0)] for each in (row, left, right, slack)
            )
        row, pairs, count = join(rows), join(pairs), int(found.sum())
        row, pairs = (np.cumsum(found) - 1)[row[found[row]]], pairs[found[row]]
        signs = np.repeat([1.0, -1.0], [len(row), count])
        limits = totals(row, np.ones(len(row)), count) - 1
        yield _Rows(np.append(row, np.arange(count)), np.append(pairs, closing[found]), signs, limits)
