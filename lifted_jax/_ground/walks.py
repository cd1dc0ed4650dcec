"""Bounds on one variable's marginal from its neighbourhood, by a tree of self-avoiding walks (Weitz 2006).

A variable's odds are a product, over its factors, of ratios of expectations. Each is under the model with that
factor taken out, and with the variable fixed in its other factors: to 1 in the earlier ones and to 0 in the later.
So a walk that comes back to a binary variable ends there, at a known state. Anywhere else that a walk ends, the
variable is free to have any distribution. The tree grows where most of the root's uncertainty comes from.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, classes, groups, join, runs, starts, totals
from lifted_jax._ground.boxes import box, ratio_bounds
from lifted_jax._ground.graph import Graph
from lifted_jax._runtime.clock import Clock, OutOfTime

_OPEN, _GROWN, _FREE = -1, -2, -3  # in place of a known state
_MOST_STATES = 64  # of a variable in the tree, since all are padded to the most
_MOST_ENTRIES = 40_000_000  # that one pass over the tree works on
_BATCH_ENTRIES = 100_000  # at a time, which bounds the memory and the wait for the clock
_LEVEL_ENTRIES = 5000  # take as long as the Python that handles one level
_GROWTH = 0.5  # of the tree, in each round
_LEAST_GAIN, _PATIENCE = 0.02, 8  # of the width, while the work grows this many times over
_SATURATED = 6.0  # nats between the least and the greatest log odds
_WIDEST = 20.0  # nats, that one factor is blamed for


def _empty() -> Ints:
    return np.zeros(0, np.int64)


@dataclass(eq=False)
class _Level:
    """The ends of the walks of one length, and the factors through which they go on.

    Attributes:
        parent: By end, its link in the level before.
        owner, edge, first_child: By link: its end, the graph's edge between them, and its first end in the next level.
    """

    variable: Ints = field(default_factory=_empty)
    parent: Ints = field(default_factory=_empty)
    state: Ints = field(default_factory=_empty)
    owner: Ints = field(default_factory=_empty)
    edge: Ints = field(default_factory=_empty)
    first_child: Ints = field(default_factory=_empty)

    def extend(self, **arrays: Ints) -> None:
        for name, array in arrays.items():
            setattr(self, name, np.append(getattr(self, name), array))


class Walks:
    """A graph with no wide factor, laid out for walking. An *edge* is one axis of one factor."""

    def __init__(self, graph: Graph, potentials: Floats) -> None:
        self._graph = graph
        self._potentials = potentials
        self._factor, self._variable, _ = graph.incidence
        self._first_edge = starts(np.bincount(self._factor))
        self._first_factor = starts(np.array([len(block.scopes) for block in graph.blocks], np.int64))
        self._axis = np.arange(len(self._factor)) - self._first_edge[self._factor]
        self._block = np.searchsorted(self._first_factor, self._factor, "right") - 1
        self._edges = np.argsort(self._variable, kind="stable")
        self._first = starts(graph.degrees)
        self._states = int(graph.sizes.max(initial=1, where=graph.sizes <= _MOST_STATES))
        entries = [b.entries if max(b.shape) <= _MOST_STATES else math.inf for b in graph.blocks]
        cost = np.array(entries)[self._block] * (graph.sizes[self._variable] - 1) + self._states**2
        self._cost = totals(self._variable, cost, len(graph.sizes)) + self._states**2
        self._cost[graph.sizes > _MOST_STATES] = math.inf
        self._scopes = np.full((self._axis.max(initial=0) + 1, len(self._first_edge) - 1), -1)
        self._scopes[self._axis, self._factor] = self._variable

    def interval(
        self, variable: int, event: Bools, allowed: dict[int, Bools], gap: float, clock: Clock
    ) -> tuple[float, float]:
        """Bounds the probability of some of a variable's states, given that other variables keep to those `allowed`.

        The tree grows until the interval is within the gap or stops narrowing, or the time is up.
        """
        graph = self._graph
        owner, state = runs(0, np.minimum(graph.sizes, self._states))
        unary = np.full((self._states, len(graph.sizes)), -np.inf)
        unary[state, owner] = self._potentials[graph.unary[graph.first_state[owner] + state]]
        for other, states in allowed.items():
            unary[np.flatnonzero(~states[: self._states]), other] = -np.inf
        levels = [_Level(np.array([variable]), np.array([-1]), np.array([_OPEN]))]
        chosen = [np.arange(1)]
        size, work = self._cost[variable], 0.0
        low, high = 0.0, 1.0
        record = math.inf, 0.0  # the root's spread when it last narrowed, and the work by then
        while size <= _MOST_ENTRIES and high - low > gap and any(map(len, chosen)):
            try:
                for depth, ends in enumerate(chosen):
                    self._grow(levels, depth, ends, clock)
                root, blames = self._propagate(levels, unary, clock)
            except OutOfTime:
                break
            found = _of_event(*root, event)
            low, high = max(low, found[0]), min(high, found[1])
            work += size + _LEVEL_ENTRIES * len(levels)
            spread = float(blames[0][1].sum())
            if spread < (1 - _LEAST_GAIN) * record[0]:
                record = spread, work
            elif work > _PATIENCE * max(record[1], 10 * _BATCH_ENTRIES):
                break
            chosen, cost = self._most_to_blame(levels, blames, min(_GROWTH * size, _MOST_ENTRIES - size))
            size += cost
        return low, high

    def _grow(self, levels: list[_Level], depth: int, ends: Ints, clock: Clock) -> None:
        """Takes each of these ends one step further, through every factor but the one that it came by."""
        if not len(ends):
            return
        clock.check()
        if depth + 1 == len(levels):
            levels.append(_Level())
        level, below = levels[depth : depth + 2]
        level.state[ends] = _GROWN
        variables = level.variable[ends]
        row, place = runs(self._first[variables], self._graph.degrees[variables])
        owner, edge = ends[row], self._edges[place]
        if depth:
            onward = self._factor[edge] != self._factor[levels[depth - 1].edge[level.parent[owner]]]
            owner, edge = owner[onward], edge[onward]
        factor = self._factor[edge]
        arity = self._first_edge[factor + 1] - self._first_edge[factor]
        link, other = runs(self._first_edge[factor], arity)
        is_child = other != edge[link]
        link, child = link[is_child], self._variable[other[is_child]]
        state = self._met_before(levels[:depth], level.parent[owner[link]], child, factor[link])
        first_child = len(below.variable) + starts(arity - 1)[:-1]
        below.extend(variable=child, parent=len(level.owner) + link, state=state)
        level.extend(owner=owner, edge=edge, first_child=first_child)

    def _met_before(self, levels: list[_Level], link: Ints, variable: Ints, factor: Ints) -> Ints:
        """The state of each new end, which came by this factor from an end with this link."""
        state = np.full(len(variable), _OPEN)
        for level in reversed(levels):
            edge = level.edge[link]
            left_by = self._factor[edge]
            met = np.flatnonzero((self._scopes[:, left_by] == variable).any(0))
            met = met[state[met] == _OPEN]
            # A factor's other variables are conditioned on one another, so they are free in each other's walks.
            is_known = (self._variable[edge[met]] == variable[met]) & (self._graph.sizes[variable[met]] == 2)
            state[met] = np.where(is_known, factor[met] < left_by[met], _FREE)
            link = level.parent[level.owner[link]]
        return state

    def _propagate(
        self, levels: list[_Level], unary: Floats, clock: Clock
    ) -> tuple[tuple[Floats, Floats], list[tuple[Floats, Floats]]]:
        """The root's box and, for each level, how uncertain each end and each link is."""
        low = high = np.zeros((self._states, 0))
        blames = []
        for level in reversed(levels):
            ratios = self._ratios(level, low, high, clock)
            own = unary[:, level.variable]
            known = np.flatnonzero(level.state >= 0)
            own[1 - level.state[known], known] = -np.inf
            high = np.where(own > -np.inf, 0.0, -np.inf)
            low = np.where((high == 0).sum(0) == 1, high, -np.inf)
            grown = level.state == _GROWN
            number = (np.cumsum(grown) - 1)[level.owner]
            with np.errstate(invalid="ignore"):
                summed = [[totals(number, pair, int(grown.sum())) for pair in row] for row in ratios]
                spread = np.fmin((ratios + ratios.swapaxes(0, 1)).max((0, 1)), _WIDEST)
            low[:, grown], high[:, grown] = box(own[:, grown], np.array(summed))
            blames.append(((np.exp(high) - np.exp(low)).max(0), spread))
        return (low[:, 0], high[:, 0]), blames[::-1]

    def _ratios(self, level: _Level, low: Floats, high: Floats, clock: Clock) -> Floats:
        """The `ratio_bounds` of a level's links, from the boxes of the next level's ends."""
        ratios = np.zeros((self._states, self._states, len(level.edge)))
        for alike in groups(self._block[level.edge] * len(self._scopes) + self._axis[level.edge]):
            number, axis = self._block[level.edge[alike[0]]], self._axis[level.edge[alike[0]]]
            block = self._graph.blocks[number]
            states, others = block.shape[axis], np.delete(block.shape, axis)
            for links in np.array_split(
                alike, min(len(alike) * block.entries * states // _BATCH_ENTRIES + 1, len(alike))
            ):
                clock.check()
                edge = level.edge[links]
                template = block.template[self._factor[edge] - self._first_factor[number]]
                used, table = classes(template)
                tables = np.moveaxis(self._potentials[block.templates[template[used]]], axis + 1, 1)
                own_low, own_high = (_joint(side, others, level.first_child[links]) for side in (low, high))
                terms = self._graph.degrees[self._variable[edge]]
                ratios[:states, :states, links] = ratio_bounds(
                    tables.reshape(len(used), states, -1).T, table, own_low, own_high, terms
                )
        return ratios

    def _most_to_blame(
        self, levels: list[_Level], blames: list[tuple[Floats, Floats]], budget: float
    ) -> tuple[list[Ints], float]:
        """Each level's open ends with the largest shares of the root's uncertainty for their cost; and that cost."""
        share, shares = np.ones(1), []
        for level, (of_ends, of_links) in zip(levels, blames, strict=True):
            share = _shared(share, level.parent, of_ends) if shares else share
            shares.append(np.where(level.state == _OPEN, share, 0.0))
            # Where the odds are wide open, narrowing them a little leaves the probability as it was.
            share = share / (1 + (totals(level.owner, of_links, len(share)) / _SATURATED) ** 3)
            share = _shared(share, level.owner, of_links)
        share, cost = join(shares, float), self._cost[join(level.variable for level in levels)]
        room = _MOST_ENTRIES / 10
        candidates = np.flatnonzero((share > 0) & (cost <= room))
        candidates = candidates[np.argsort(cost[candidates] / share[candidates])]
        enough = np.searchsorted(cost[candidates].cumsum(), max(budget, _LEVEL_ENTRIES)) + 1
        chosen = np.sort(candidates[:enough])
        first = starts(np.array([len(level.variable) for level in levels]))
        by_level = np.split(chosen, np.searchsorted(chosen, first[1:-1]))
        return [ends - begin for ends, begin in zip(by_level, first, strict=False)], float(cost[chosen].sum())


def _shared(shares: Floats, owner: Ints, weights: Floats) -> Floats:
    """Each owner's share, divided among its items by their weights."""
    return shares[owner] * weights / np.maximum(totals(owner, weights, len(shares)), 1e-300)[owner]


def _joint(side: Floats, sizes: Ints, first: Ints) -> Floats:
    """One side of the box on the joint states of consecutive ends."""
    joint = side[: sizes[0], first]
    for offset, size in enumerate(sizes[1:].tolist(), 1):
        joint = (joint[:, None] + side[:size, first + offset]).reshape(-1, len(first))
    return joint


def _of_event(low: Floats, high: Floats, event: Bools) -> tuple[float, float]:
    low, high = np.exp(low[: len(event)]), np.exp(high[: len(event)])
    least = max(low[event].sum(), 1 - high[~event].sum())
    return float(least), float(min(high[event].sum(), 1 - low[~event].sum()))
