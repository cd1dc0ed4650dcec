"""Backtracking search with forward checking (Haralick and Elliott 1980), as one loop of fixed size.

A step gives one variable a state and prunes its neighbours, or takes back the last decision. It reads only that
variable's factors. Each pruned state carries the depth at which it went, so that taking back is one comparison.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from lifted_jax._layers.sources import ExampleTables
from lifted_jax._models.values import is_traced
from lifted_jax._program.network import Network
from lifted_jax._program.traced.arrays import entries, never
from lifted_jax._solve import tuning

ByState = Float[Array, "variables states"]  # padded to the most states
World = Int[Array, " variables"]
_OPEN = np.int32(2**30)  # the depth of a state that is not pruned, and of a variable that has no state


def _is_allowed(table: Array) -> Array:
    return table > never(table.dtype) / 2


def _soft(table: Array) -> Array:
    return jnp.where(_is_allowed(table), table, 0)


class _Edges(eqx.Module):
    """The edges to factors of one shape, in the order of their variables.

    Attributes:
        first: Each variable's first edge, and the end.
        scopes: By edge, the factor's other variables or, for a count, all of them.
        rows: By edge, the factor's table. The axis of the edge's variable is a table's first.
        counted: By edge, whether the factor counts.
        width: The most edges of one variable.
    """

    first: Int[Array, " variables+1"]
    scopes: Int[Array, "edges others"]
    rows: Int[Array, " edges"]
    counted: Bool[Array, " edges"]
    tables: Float[Array, " rows *shape"]
    width: int = eqx.field(static=True)

    def of(self, variable: Array) -> tuple[Array, Array]:
        """A variable's edges, padded, and which of them count."""
        edges = entries(self.first, variable) + np.arange(self.width, dtype=np.int32)
        is_own = edges < entries(self.first, variable + 1)
        edges = jnp.where(is_own, edges, 0)
        return edges, is_own & entries(self.counted, edges)


class _TableEdges(_Edges):
    def pruned(self, depths: Array, variable: Array, state: Array, depth: Array) -> Array:
        """The depths, once the neighbours lose each state that no entry of a table still supports."""
        edges, counts = self.of(variable)
        others, sizes = entries(self.scopes, edges).T, self.tables.shape[2:]
        state = jnp.minimum(state, self.tables.shape[1] - 1)
        allowed, axes = _is_allowed(entries(self.tables, entries(self.rows, edges), state)), range(len(sizes))
        rests = [[1 + other for other in axes if other != axis] for axis in axes]
        for own, size, rest in zip(others, sizes, rests, strict=True):
            if rest:
                allowed &= jnp.expand_dims(entries(depths, own)[:, :size] == _OPEN, rest)
        for own, size, rest in zip(others, sizes, rests, strict=True):
            depths = depths.at[own, :size].min(jnp.where(counts[:, None] & ~allowed.any(rest), depth, _OPEN))
        return depths

    def means(self, chances: ByState) -> Float[Array, "edges states"]:
        """Each table's finite entries, averaged over the other variables."""
        table = entries(_soft(self.tables), self.rows)
        for own in self.scopes.T[::-1]:
            weights = entries(chances, own)[:, : table.shape[-1]]
            table = (table * jnp.expand_dims(weights, range(1, table.ndim - 1))).sum(-1)
        return table

    def shift(self, means: Array, variable: Array, world: World, is_set: Array) -> Float[Array, " states"]:
        """What a variable's states gain over those means, in the factors whose other variables are all set."""
        edges, counts = self.of(variable)
        others = entries(self.scopes, edges)
        index = entries(self.rows, edges), slice(None), *entries(world, others).T
        gains = _soft(entries(self.tables, *index)) - entries(means, edges)
        return gains.sum(0, where=(counts & entries(is_set, others).all(1))[:, None])


class _CountEdges(_Edges):
    def pruned(self, depths: Array, variable: Array, state: Array, depth: Array) -> Array:
        """The depths, once the variables of each count lose the state that leaves no allowed total in reach."""
        edges, counts = self.of(variable)
        scopes, allowed = (
            entries(self.scopes, edges),
            _is_allowed(entries(self.tables, entries(self.rows, edges))),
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
    for factors, axis in ports:
        each = factors.scopes.shape[1] if factors.is_count else 1
        owners.append(factors.scopes[:, axis : axis + each].ravel())
        others = [own for own in range(factors.scopes.shape[1]) if own != axis or factors.is_count]
        scopes.append(factors.scopes[:, others].repeat(each, 0))
        rows.append(factors.rows.repeat(each) + sum(map(len, tables)))
        counted.append(
            (np.ones(len(factors.rows), bool) if factors.counted is None else factors.counted).repeat(each)
        )
        tables.append(jnp.moveaxis(factors.tables, 1 + axis, 1))
    xp: Any = jnp if is_traced(owners) else np
    owner = xp.concatenate(owners)
    order = xp.argsort(owner, stable=True)
    first = xp.searchsorted(owner[order], np.arange(variables + 1))
    by_edge = (jnp.asarray(xp.concatenate(own)[order], jnp.int32) for own in (scopes, rows))
    return (_CountEdges if ports[0][0].is_count else _TableEdges)(
        jnp.asarray(first, jnp.int32),
        *by_edge,
        entries(jnp.concatenate(counted), order),
        jnp.concatenate(tables),
        int(np.diff(first).max()) if xp is np else len(owner),  # traced scopes may all meet at one variable
    )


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
            table = jnp.where(function.table()[None], 0, jnp.array(never(dtype), dtype))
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
        self._table_edges = [own for own in self._edges if isinstance(own, _TableEdges)]
        self.step_entries = unary.size + sum(
            own.width * (own.scopes.shape[1] + own.tables[0, 0].size) for own in self._edges
        )

    def score(self, world: World) -> Array:
        """A world's score, up to a constant, or -inf if it is impossible."""
        unary = entries(self.unary, np.arange(len(world)), world).sum()
        total = sum((own.score(world) for own in self._factors), unary)
        return jnp.where(_is_allowed(total) & _is_allowed(self._tables.constant), total, -jnp.inf)

    def means(self, chances: ByState) -> list[Array]:
        """What a guide with these probabilities is taken to have counted of each edge's factor."""
        return [own.means(chances) for own in self._table_edges]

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
