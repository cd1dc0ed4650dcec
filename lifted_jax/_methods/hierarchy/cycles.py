"""A hierarchy's bound, and the cycles that move cost between its levels (thesis Algorithm 11).

For `sum`, regions are maximised and nodes summed, so a group's entry carries the log of its size.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from lifted_jax._arrays import Floats
from lifted_jax._errors import too_many_entries
from lifted_jax._ground.graph import Graph
from lifted_jax._methods.hierarchy.levels import RegionLevel
from lifted_jax._numerics import allowance
from lifted_jax._objectives.padded_stars import run_moves
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock

_MOVES_PER_EDGE = 6  # in one turn of star updates
_TRANSFER_ROUNDINGS = 8  # in pushing a table up or pulling it down


@dataclass(frozen=True, eq=False)
class Levels:
    """The levels, from the ground up. A step changes the tables of a `copy`.

    Attributes:
        constant: The part of the score that is in no level.
        cost: Table entries, of which there may be `limit`.
        roundings: Cost is moved in place, so these add up over all the cycles.
        gains: The most that the tables' positive maxima have added up to.
    """

    graph: Graph
    levels: list[RegionLevel]
    summing: bool
    constant: float
    cost: int
    limit: int
    roundings: float
    gains: float

    @staticmethod
    def ground(graph: Graph, potentials: Floats, summing: bool, limit: int) -> "Levels":
        states = int(graph.sizes.max(initial=1))
        cost = len(graph.sizes) * states + sum(len(b.scopes) * states ** len(b.shape) for b in graph.blocks)
        if cost > limit:
            raise too_many_entries(cost, limit)
        level = RegionLevel.ground(graph, potentials)
        # A variable that stands for several has no factors.
        alone = (np.logaddexp if summing else np.maximum).reduce(level.unary, 1)
        constants = np.append(potentials[graph.constant], (graph.copies - 1) * alone)
        constant = math.fsum(constants)
        gains = level.gains() + constants.clip(0).sum() - max(constant, 0)
        return Levels(graph, [level], summing, constant, cost, limit, roundings=0.0, gains=gains)

    def copy(self) -> "Levels":
        return replace(self, levels=[level.copy() for level in self.levels])

    @property
    def lowest(self) -> int:
        """The first level that keeps any cost once it has been pushed up."""
        coarsened = (i for i, level in enumerate(self.levels[:-1]) if not level.uncoarsened)
        return next(coarsened, len(self.levels) - 1)

    @property
    def complete(self) -> bool:
        """Whether the top level has every joint state, so that only zeros' floor keeps the bound from exact."""
        return not self.levels[-1].tables and self.lowest == len(self.levels) - 1

    def bound(self) -> float:
        value = self.constant + sum(level.region_bound() for level in self.levels)
        if self.summing:  # every lower group sums to 1 once it has been pushed up
            return value + float(np.logaddexp.reduce(self.levels[-1].unary, 1).sum())
        return value + float(sum(level.unary.max(1).sum() for level in self.levels))

    def allowance(self, value: float, more_gains: float = 0.0) -> float:
        """The rounding allowance of a bound made of these tables, and of others with `more_gains`."""
        # The entries that count have moved through the tables. The constant has not.
        gains = self.gains + more_gains
        moved = allowance(self.roundings, gains, value - self.constant, len(self.graph.unary))
        return moved + allowance(0, abs(self.constant), value, float(self.graph.copies @ self.graph.sizes))

    def beliefs(self) -> Floats:
        """The beliefs of the top level, carried down to a row for each ground variable."""
        top = self.levels[-1].unary
        best = top.argmax(1)[:, None] == np.arange(top.shape[1])
        beliefs = softmax(top, 1) if self.summing else best.astype(float)
        for level in self.levels[-2::-1]:
            beliefs = level.beliefs_under(beliefs, self.summing)
        return beliefs


def cycle(hierarchy: Levels, changed: bool, clock: Clock) -> Levels:
    """Moves cost down the levels and up again, with star updates on each. `changed` follows a split."""
    levels, lowest = hierarchy.levels, hierarchy.lowest
    roundings = 0.0
    for number in () if hierarchy.summing else reversed(range(lowest, len(levels) - 1)):
        clock.check()
        levels[number].pull_down(levels[number + 1])
        if number > lowest:
            roundings += _update_stars(hierarchy, levels[number], clock)
    gains = sum(level.gains() for level in levels[lowest:])
    for number, level in enumerate(levels):
        clock.check()
        roundings += _TRANSFER_ROUNDINGS * (1 + level.region_graph.degree) + level.states
        if number >= lowest:
            roundings += _update_stars(hierarchy, level, clock)
            gains += level.gains()
        if number + 1 < len(levels) and (number >= lowest or changed):
            level.push_up(levels[number + 1], hierarchy.summing)
    return replace(hierarchy, roundings=hierarchy.roundings + roundings, gains=max(hierarchy.gains, gains))


def _update_stars(hierarchy: Levels, level: RegionLevel, clock: Clock) -> float:
    """Updates the stars of a level, and returns the most roundings that this cost one entry."""
    if not level.tables:
        return 0.0
    region_graph = level.region_graph
    entries = level.states ** max(region_graph.counts)
    if hierarchy.summing:  # a region has no weight, so it does best to keep nothing
        moves, stop = region_graph.edges.emptying(entries)
        turns = 1
    else:
        moves, stop = region_graph.edges.sweeps(entries)
        cheapness = (hierarchy.cost + 1e6) / (
            region_graph.cost(level.states) + 2000 * len(region_graph.scopes)
        )
        turns = int(np.clip(cheapness, 1, 4 if len(hierarchy.levels) > 1 else 20))
    arguments = level.unary, level.real, tuple(level.tables), moves, np.int32(stop), np.int32(turns)
    level.shift(*engine.run(clock, run_moves, *arguments))
    return _MOVES_PER_EDGE * turns * region_graph.degree
