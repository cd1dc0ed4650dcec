"""Backtracking search with forward checking (Haralick and Elliott 1980), as one loop of fixed size.

A step gives one variable a state and prunes its neighbours, or takes back the last decision. It reads only that
variable's factors. Each pruned state carries the depth at which it went, so that taking back is one comparison.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from lifted_jax._layers.sources import ExampleTables
from lifted_jax._models.values import is_traced
from lifted_jax._objectives.noise import hashed_uniform
from lifted_jax._program.network import Network
from lifted_jax._program.traced.arrays import entries, never
from lifted_jax._runtime.indexing import has_explicit_axes
from lifted_jax._solve import tuning

ByState = Float[Array, "variables states"]  # padded to the most states
World = Int[Array, " variables"]
_OPEN = np.int32(2**30)  # the depth of a state that is not pruned, and of a variable that has no state


def _is_allowed(table: Array) -> Array:
    return table > never(table.dtype) / 2


def _soft(table: Array) -> Array:
    return jnp.where(_is_allowed(table), table, 0)


class _Edges(eqx.Module):
    """The edges to factors of one shape. A *view* is a table as one of its variables sees it, or a count.

    Attributes:
        first: Each variable's first edge, and the end.
        views: By edge, in the order of their variables.
        owners: By view of a table, its variable, whose axis is the table's first.
        scopes: By view, the other variables or, for a count, all of them.
        rows, counted: By view, its table and whether the factor counts.
        width: The most edges of one variable.
    """

    first: Int[Array, " variables+1"]
    views: Int[Array, " edges"]
    owners: Int[Array, " edges"]
    scopes: Int[Array, "views others"]
    rows: Int[Array, " views"]
    counted: Bool[Array, " views"]
    tables: Float[Array, " rows *shape"]
    width: int = eqx.field(static=True)

    def of(self, variable: Array) -> tuple[Array, Array]:
        """A variable's views, padded, and which of them count."""
        edges = entries(self.first, variable) + np.arange(self.width, dtype=np.int32)
        is_own = edges < entries(self.first, variable + 1)
        views = entries(self.views, jnp.where(is_own, edges, 0))
        return views, is_own & entries(self.counted, views)


class _TableEdges(_Edges):
    def pruned(self, depths: Array, variable: Array, state: Array, depth: Array) -> Array:
        """The depths, once the neighbours lose each state that no entry of a table still supports."""
        views, counts = self.of(variable)
        others, sizes = entries(self.scopes, views).T, self.tables.shape[2:]
        state = jnp.minimum(state, self.tables.shape[1] - 1)
        allowed, axes = _is_allowed(entries(self.tables, entries(self.rows, views), state)), range(len(sizes))
        rests = [[1 + other for other in axes if other != axis] for axis in axes]
        for own, size, rest in zip(others, sizes, rests, strict=True):
            if rest:
                allowed &= jnp.expand_dims(entries(depths, own)[:, :size] == _OPEN, rest)
        for own, size, rest in zip(others, sizes, rests, strict=True):
            depths = depths.at[own, :size].min(jnp.where(counts[:, None] & ~allowed.any(rest), depth, _OPEN))
        return depths

    def means(self, chances: ByState) -> Float[Array, "views states"]:
        """Each table's finite entries, averaged over the other variables."""
        table = entries(_soft(self.tables), self.rows)
        for own in self.scopes.T[::-1]:
            weights = entries(chances, own)[:, : table.shape[-1]]
            table = (table * jnp.expand_dims(weights, range(1, table.ndim - 1))).sum(-1)
        return table

    def shift(self, means: Array, variable: Array, world: World, is_set: Array) -> Float[Array, " states"]:
        """What a variable's states gain over those means, in the factors whose other variables are all set."""
        views, counts = self.of(variable)
        others = entries(self.scopes, views)
        index = entries(self.rows, views), slice(None), *entries(world, others).T
        gains = _soft(entries(self.tables, *index)) - entries(means, views)
        return gains.sum(0, where=(counts & entries(is_set, others).all(1))[:, None])

    def given(self, world: World) -> Float[Array, "views states"]:
        """Each view's entries, with its other variables as they are in a world."""
        found = entries(self.tables, self.rows, slice(None), *entries(world, self.scopes).T)
        return jnp.where(self.counted[:, None], found, 0)


class _CountEdges(_Edges):
    def pruned(self, depths: Array, variable: Array, state: Array, depth: Array) -> Array:
        """The depths, once the variables of each count lose the state that leaves no allowed total in reach."""
        views, counts = self.of(variable)
        scopes, allowed = (
            entries(self.scopes, views),
            _is_allowed(entries(self.tables, entries(self.rows, views))),
        )
        can = entries(depths, scopes)[..., :2] == _OPEN
        least, most = (own.sum(1, keepdims=True) for own in (~can[..., 0], can[..., 1]))
        totals = np.arange(allowed.shape[1])

        def reaches(low: Array, high: Array) -> Array:
            return (allowed & (low <= totals) & (totals <= high)).any(1, keepdims=True)

        is_kept = jnp.stack([reaches(least, most - 1), reaches(least + 1, most)], -1)
        is_kept = jnp.where(can.all(-1, keepdims=True), is_kept, reaches(least, most)[..., None])
        return depths.at[scopes, :2].min(jnp.where(counts[:, None, None] & ~is_kept, depth, _OPEN))


class _Factors(NamedTuple):
    """A group or a function, with one example's tables."""

    scopes: Any
    rows: np.ndarray
    tables: Array
    counted: Array | None
    is_count: bool

    def score(self, world: World) -> Array:
        states, tables = entries(world, self.scopes), self.tables
        index = tuple(states.T)
        if self.is_count:
            index = (states.sum(1).clip(None, tables.shape[1]),)
            tables = jnp.pad(tables, [(0, 0), (0, 1)], constant_values=never(tables.dtype))
        return entries(tables, self.rows, *index).sum(where=self.counted)


def _edges(ports: list[tuple[_Factors, int]], variables: int) -> Any:
    """The edges at these axes of factors. A count has one port for all its variables."""
    owners, scopes, rows, counted, tables = [], [], [], [], []
    is_count, arity = ports[0][0].is_count, ports[0][0].scopes.shape[1]
    each = arity if is_count else 1
    for factors, axis in ports:
        owners.append(factors.scopes[:, axis : axis + each].ravel())
        scopes.append(factors.scopes[:, np.flatnonzero((np.arange(arity) != axis) | is_count)])
        rows.append(factors.rows + sum(map(len, tables)))
        counted.append(np.ones(len(factors.rows), bool) if factors.counted is None else factors.counted)
        tables.append(jnp.moveaxis(factors.tables, 1 + axis, 1))
    xp: Any = jnp if is_traced(owners) else np
    owner = xp.concatenate(owners)
    order = xp.argsort(owner, stable=True)
    first = xp.searchsorted(owner[order], np.arange(variables + 1))
    indices = first, order // each, owner, xp.concatenate(scopes), np.concatenate(rows)
    width = (
        int(np.diff(first).max()) if xp is np else len(owner)
    )  # traced scopes may all meet at one variable
    arrays: Any = *(jnp.asarray(own, jnp.int32) for own in indices), *map(jnp.concatenate, (counted, tables))
    return (_CountEdges if is_count else _TableEdges)(*arrays, width=width)


class Descent(NamedTuple):
    """A search's state.

    Attributes:
        depths, set_at: The depth at which each state was pruned, and each variable was set.
        decisions: The variable that was chosen at each depth.
        depth: -1 once every world is ruled out.
        failures: How often each variable has been left with no state, in this descent and those before it.
    """

    world: World
    depths: Int[Array, "variables states"]
    set_at: World
    decisions: Int[Array, " variables+1"]
    depth: Array
    failures: World
    steps: Array

    @property
    def is_complete(self) -> Array:
        return (self.set_at < _OPEN).all() & (self.depths == _OPEN).any(1).all()


class Backtracking:
    """The search on one example's tables.

    Attributes:
        unary: The sum of the unary tables, less each variable's best.
        step_entries: About how many entries a step reads.
    """

    def __init__(self, network: Network, tables: ExampleTables) -> None:
        self._tables, sizes, dtype = tables, network.sizes, tables.constant.dtype
        every = [
            _Factors(group.scopes, group.rows, table + tables.zeros(), counted, bool(group.counts))
            for group, table, counted in zip(network.groups, tables.tables, tables.counted, strict=True)
            if table is not None and len(group.rows)
        ]
        for function in network.functions:
            table = tables.zeros() + jnp.where(function.table()[None], 0, jnp.array(never(dtype), dtype))
            every.append(_Factors(function.scopes, np.zeros(len(function.scopes), int), table, None, False))
        states = np.arange(max(sizes.max(), 2))
        unary = tables.zeros() + jnp.where(states < sizes[:, None], 0, jnp.array(never(dtype), dtype))
        ports, self._factors = defaultdict(list), []
        for own in every:
            shape, arity = own.tables.shape[1:], own.scopes.shape[1]
            if arity == 1 and not own.is_count:
                scores = entries(own.tables, own.rows)
                scores = scores if own.counted is None else jnp.where(own.counted[:, None], scores, 0)
                unary = unary.at[own.scopes[:, 0].astype(np.int32), : shape[0]].add(scores)
                continue
            self._factors.append(own)
            for axis in range(min(arity, 1) if own.is_count else arity):
                ports[own.is_count, arity, shape[axis], *shape[:axis], *shape[axis + 1 :]].append((own, axis))
        best = _soft(unary.max(1, keepdims=True))
        self.unary = unary - best
        self._edges = [_edges(own, len(sizes)) for own in ports.values()]
        if has_explicit_axes():
            self._edges = jax.tree.map(lambda own: own + tables.zeros().astype(own.dtype), self._edges)
        self._table_edges = [own for own in self._edges if isinstance(own, _TableEdges)]
        self.step_entries = unary.size + sum(
            own.width * (own.scopes.shape[1] + own.tables[0, 0].size) for own in self._edges
        )

    @property
    def can_descend(self) -> bool:
        return len(self.unary) * self.step_entries <= tuning.SEARCH_ENTRIES

    def score(self, world: World) -> Array:
        """A world's score, up to a constant, or -inf if it is impossible."""
        unary = entries(self.unary, np.arange(len(world)), world).sum()
        total = sum((own.score(world) for own in self._factors), unary)
        return jnp.where(_is_allowed(total) & _is_allowed(self._tables.constant), total, -jnp.inf)

    def means(self, chances: ByState) -> list[Array]:
        """What a guide with these probabilities is taken to have counted of each edge's factor."""
        return [own.means(chances) for own in self._table_edges]

    def mended(self, world: World, seed: Array, is_drawn: bool) -> World:
        """The world after rounds of the breakout method (Morris 1993), for a model with too many variables to descend.

        In a round the broken tables gain weight, and some of their variables move, all at once, to a state that breaks
        the least. Among those each takes the best, or a random one by its score. Counts are not mended.
        """
        edges, (count, states) = self._table_edges, self.unary.shape
        unary, dtype = self.unary, self.unary.dtype

        def move(carry: tuple) -> tuple:
            world, weights, _, rounds = carry
            scores, costs, heavier = unary, jnp.where(_is_allowed(unary), 0, jnp.inf).astype(dtype), []
            for own, weight in zip(edges, weights, strict=True):
                table = own.given(world)
                weight += ~_is_allowed(entries(table, np.arange(len(table)), entries(world, own.owners)))
                place = own.owners, slice(table.shape[1])
                scores = scores.at[place].add(_soft(table))
                costs = costs.at[place].add(jnp.where(_is_allowed(table), 0, weight[:, None]))
                heavier.append(weight)
            drawn = hashed_uniform(seed + rounds.astype(np.uint32), (count, states + 1), dtype)
            scores -= (1 if is_drawn else tuning.SEARCH_NOISE) * jnp.log(-jnp.log(drawn[:, 1:]))
            best = (
                jnp.where(costs == costs.min(1, keepdims=True), scores, -jnp.inf).argmax(1).astype(jnp.int32)
            )
            is_broken = entries(costs, np.arange(count), world) > 0
            world = jnp.where(is_broken & (drawn[:, 0] < tuning.BREAKOUT_SHARE), best, world)
            return world, heavier, is_broken.any(), rounds + 1

        entries_read = unary.size + sum(len(own.rows) * sum(own.tables.shape[1:]) for own in edges)
        most = min(tuning.BREAKOUT_ROUNDS, tuning.SEARCH_ENTRIES // entries_read)
        zero = self._tables.zeros() + jnp.where(seed > 0, 0, 0)
        none = zero.astype(jnp.int32)
        start = world + none, [zero + np.ones(len(own.rows), dtype) for own in edges], zero == 0, none
        return lax.while_loop(lambda own: own[2] & (own[3] < most), move, start)[0]

    def descend(
        self, guide: ByState, means: list[Array], noise: ByState, haste: Array, failures: World, steps: Array
    ) -> Descent:
        """Searches until a world is complete, none is left, or the steps are spent.

        The next variable is one with a single state left, or else the one that the guide is surest of. That doubt is
        divided by its `haste` and its failures (Boussemart et al. 2004). It takes the state with the most of the
        guide's log probability, the noise, and the shift that its set neighbours make.
        """
        zero, count = self._tables.zeros().astype(jnp.int32), len(guide)
        variables, states = (np.arange(size, dtype=np.int32) for size in guide.shape)
        weights = jnp.exp((guide - guide.max(1, keepdims=True)).clip(-tuning.SEARCH_SUREST))

        def step(old: Descent) -> Descent:
            is_open, is_set = old.depths == _OPEN, old.set_at < _OPEN
            left, held = is_open.sum(1, dtype=jnp.int32), jnp.where(is_open, weights, 0)
            doubt = jnp.where(left > 1, (1 - held.max(1) / held.sum(1)) / (haste * (1 + old.failures)), -1)
            fails = (left == 0).any()
            chosen = jnp.where(is_set, jnp.inf, doubt).argmin().astype(jnp.int32)
            variable = jnp.where(fails, entries(old.decisions, old.depth), chosen)

            scores = entries(guide + noise, variable)
            for edges, own in zip(self._table_edges, means, strict=True):
                shift = edges.shift(own, variable, old.world, is_set)
                scores += jnp.pad(shift, (0, len(scores) - len(shift)))
            best = jnp.where(entries(is_open, variable), scores, -jnp.inf).argmax().astype(jnp.int32)
            state = jnp.where(fails, entries(old.world, variable), best)
            depth = old.depth + jnp.where(fails, -1, entries(left, variable) > 1).astype(jnp.int32)

            # A `cond` would copy the tables for each example of a batch. So a failure prunes too, at no depth.
            is_own = variables == variable
            is_lost = is_own[:, None] & ((states == state) == fails)
            depths = jnp.where(old.depths > depth, jnp.where(is_lost, depth, _OPEN), old.depths)
            for edges in self._edges:
                depths = edges.pruned(depths, variable, state, jnp.where(fails, _OPEN, depth))
            return Descent(
                jnp.where(is_own, state, old.world),
                depths,
                jnp.where(old.set_at > depth, jnp.where(is_own & ~fails, depth, _OPEN), old.set_at),
                jnp.where((np.arange(count + 1) == depth) & (depth > old.depth), variable, old.decisions),
                depth,
                old.failures + (left == 0),
                old.steps + 1,
            )

        blank = zero + np.zeros(count, np.int32)
        depths = zero + jnp.where(_is_allowed(self.unary), _OPEN, -1)
        start = Descent(blank, depths, blank + _OPEN, jnp.append(blank, zero), zero, failures, zero)
        return lax.while_loop(
            lambda own: ~own.is_complete & (own.depth >= 0) & (own.steps < steps), step, start
        )
