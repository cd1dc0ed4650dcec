"""The hierarchy as a solver: cycles, and between them a finer partition or a new level (thesis section 6.5)."""

import math
from dataclasses import dataclass, replace

from numpy.random import Generator

from lifted_jax._arrays import runs
from lifted_jax._methods.exact import elimination
from lifted_jax._methods.hierarchy.cycles import Levels, cycle
from lifted_jax._methods.hierarchy.levels import RegionLevel
from lifted_jax._methods.hierarchy.state_splitting import finer_groups
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.pace import host_pace
from lifted_jax._solve.beliefs import Beliefs, Trust
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Solver, Step

DEFAULT_ENTRIES = 60_000_000  # in all levels, unless the user gives a limit
_CYCLES = 30  # that a structure must have time for, to be worth building
_PACE = 0.4  # of a bucket's entry, is the time for an entry in a cycle
_GROWTH = 4  # of a level's entries in one step
_SMALL = 100_000  # entries
_MOST_GROUPS, _MOST_ARITY = 2048, 16


@dataclass(frozen=True, eq=False)
class Growth:
    """A hierarchy, and the progress that decides when to refine it."""

    hierarchy: Levels
    growing: bool = True
    steps: int = 0
    cycles: int = 0  # since it was last refined
    upper: float = math.inf
    gain: float = math.inf
    first_gain: float = math.inf

    @property
    def finished(self) -> bool:
        return self.hierarchy.complete or (not self.growing and self.gain <= 1e-7 + 1e-12 * abs(self.upper))


def grow(state: Growth, rule: str, work: Workspace, clock: Clock) -> tuple[Growth, str]:
    """The state after one cycle, and its event. It is refined first if the cycles have stopped gaining."""
    hierarchy = state.hierarchy.copy()
    event = "optimise" if state.steps else "start"
    stale = hierarchy.summing or state.gain < 0.3 * state.first_gain
    if state.growing and (state.cycles >= 3 or (state.cycles and stale)):
        with clock.timing("structure"):
            refined = _refine(hierarchy, rule, work.rng(state.steps), clock)
        hierarchy, event = refined or (hierarchy, event)
        state = replace(state, growing=refined is not None, cycles=0)
    hierarchy = cycle(hierarchy, not state.cycles, clock)
    value = hierarchy.bound()
    gain = state.upper - value
    first_gain = state.first_gain if state.cycles else gain
    upper = min(state.upper, value)
    return Growth(hierarchy, state.growing, state.steps + 1, state.cycles + 1, upper, gain, first_gain), event


def _entries_above(hierarchy: Levels, level: RegionLevel) -> int:
    return 0 if level is hierarchy.levels[-1] else level.region_graph.above.cost(level.width**2)


def _wider(hierarchy: Levels, level: RegionLevel, rule: str, room: float) -> tuple[int, int] | None:
    """The next number of groups for a level, and the entries that it adds. Each costs a compilation."""
    if not level.region_graph.scopes or (level is not hierarchy.levels[-1] and level.uncoarsened):
        return None
    if max(level.region_graph.above.counts, default=0) >= _MOST_ARITY:
        return None
    now = _entries_above(hierarchy, level)
    most = int(level.real.sum(1).max())
    widths = [most] if rule == "full" else range(min(level.width + 1, most), min(most, _MOST_GROUPS) + 1)
    added = {width: level.region_graph.above.cost(width**2) - now for width in widths}
    fitting = [width for width in added if added[width] <= room]
    if not fitting:
        return None
    aim = max(_GROWTH * now, _SMALL, hierarchy.cost / 2)
    width = max((width for width in fitting if added[width] <= aim), default=fitting[0])
    return (width, added[width]) if width == most or added[width] >= now / 2 else None


def _refine(hierarchy: Levels, rule: str, rng: Generator, clock: Clock) -> tuple[Levels, str] | None:
    """Widens the level whose tables above are smallest, favouring low ones. The top one gains a level."""
    levels = hierarchy.levels
    options = []
    affordable = clock.remaining / (_CYCLES * _PACE * host_pace(clock))
    limit = min(hierarchy.limit, max(affordable, hierarchy.cost))
    for number, level in enumerate(levels):
        if wider := _wider(hierarchy, level, rule, limit - hierarchy.cost):
            height = 1 + max(number - hierarchy.lowest, 0)
            width, added = wider
            options.append(((_entries_above(hierarchy, level) + _SMALL) * height**2, added, number, width))
    if not options:
        return None
    _, added, number, width = min(options)
    level = levels[number]
    event = "level" if level is levels[-1] else "split"
    if level is levels[-1]:
        levels.append(level.add_level())
    elif rule == "objective" and not hierarchy.summing:
        for below in reversed(range(number, len(levels) - 1)):
            clock.check()
            levels[below].pull_down(levels[below + 1])
    level.split(levels[number + 1], finer_groups(level, width, rule, rng), width)
    return replace(hierarchy, cost=hierarchy.cost + added), event


@dataclass(frozen=True, kw_only=True)
class HierarchySolver(Solver[Growth]):
    """The hierarchy's upper bound. Its zeros are floored, so once it is complete, elimination gives the value."""

    name: str = "hierarchy"
    rule: str = "objective"

    def init(self, work: Workspace, clock: Clock) -> Growth:
        graph = work.narrow(clock)
        limit = work.problem.max_entries or DEFAULT_ENTRIES
        return Growth(Levels.ground(graph, work.potentials(graph), work.task == "sum", limit))

    def step(self, state: Growth, work: Workspace, progress: Progress, clock: Clock) -> Step[Growth]:
        state, event = grow(state, self.rule, work, clock)
        hierarchy = state.hierarchy
        if hierarchy.complete and elimination.fits(work, clock):
            return Step(state, elimination.solve(work, self.name, clock)[0], event, hierarchy.cost, done=True)
        value = hierarchy.bound()
        by_state = hierarchy.beliefs()[runs(0, hierarchy.graph.sizes)]
        beliefs = Beliefs(work.layout(hierarchy.graph, clock), by_state, self.name, Trust.UPPER_BOUND)
        marginals = replace(beliefs, merit=-state.upper)
        bounds = Bounds.above(value, hierarchy.allowance(value), self.name, marginals)
        return Step(state, bounds, event, hierarchy.cost, state.finished, hint=beliefs)
