"""Large-neighbourhood search on a population of worlds, for MAP and marginal MAP.

A round shakes each world, by solving a neighbourhood with noisy fields, and lets it settle in two more. A
neighbourhood holds the world that it starts from, so no move ends in a dead end. Zeros are heavy penalties here,
so a world that breaks some constraints is mended by the same moves. With no zeros, annealing brings in fresh worlds.
"""

import math
import sys
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Bools, Floats, Ints
from lifted_jax._buckets.neighbourhoods import neighbourhood, solve
from lifted_jax._errors import Refusal
from lifted_jax._ground.graph import Graph
from lifted_jax._ground.scoring import ground_scores
from lifted_jax._methods.search.cooling import Cooling, CoolingSchedule, typical_field
from lifted_jax._methods.search.fusion import fused
from lifted_jax._methods.search.guides import likely_worlds
from lifted_jax._methods.search.worlds import attained, core_of, core_world, summing_order
from lifted_jax._numerics import floored
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.pace import table_seconds
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step

_WORLDS, _SUMMED_WORLDS = 24, 6
_FEWEST_WORLDS, _STATES = 4, 60_000  # a large model has only as many more as have this many states
_MOST_ENTRIES = 6e7  # in a move, if every table were the largest
_LARGEST = 2**7, 2**9, 2**11, 2**13  # entries in a table for one world. A stalled search tries the larger
_MOVES = 3  # in a round
_NOISES = 0.03, 1.0  # the least and the most, as multiples of the typical field
_MOVES_AN_ANNEALING = 1.5  # by their times
_MOST_SWEEPS, _COOLING_SHARE = 10_000, 0.08  # in one annealing, and its share of the time limit
_COMPILED, _FEW_STATES = 1000, 8  # So many variables of so few states repay compiling their sweeps.
_STEP_SECONDS = 0.4
_BEAM_SHARE = 0.1  # of the time limit, for a pass over the tables
_PATIENCE = 40  # fruitless rounds, beyond twice those up to the last gain


@dataclass(frozen=True, eq=False)
class Incumbents:
    """Worlds of the core, a column each. The first is the best.

    Attributes:
        before: The worlds when this round began.
        field: How much a variable's state typically changes the score.
        best: The highest value that the first has had, and `found` the move that gave it.
        lower: The run's lower bound when its assignment was last taken in.
        credit: Seconds of moves that must pass before the next annealing.
    """

    potentials: Floats
    worlds: Ints
    before: Ints
    field: float
    cooling: Cooling | None
    schedule: CoolingSchedule
    moves: int = 0
    best: float = -math.inf
    found: int = 0
    lower: float = -math.inf
    credit: float = 0.0


def _remoteness(graph: Graph, rng: np.random.Generator) -> Floats:
    """Each variable's distance from the nearest of some random centres, along edges of random length.

    One with many neighbours counts as further, since holding it frees more.
    """
    count = len(graph.sizes)
    edges = graph.adjacency.astype(float)
    edges.data = rng.uniform(0.5, 1.5, edges.nnz)
    centres = rng.integers(count, size=math.ceil(count / rng.uniform(30, 300)))
    distances = sparse.csgraph.dijkstra(edges, indices=centres, min_only=True)
    return (1 + distances) * np.diff(edges.indptr) ** rng.random()


@dataclass(frozen=True, kw_only=True)
class Neighbourhoods(Solver[Incumbents]):
    """Large-neighbourhood search. It maximises every variable, which for marginal MAP gives good candidates quickly."""

    role: ClassVar[Role] = Role.SEARCH
    worlds: ClassVar[int] = _WORLDS
    name: str = "neighbourhoods"

    def init(self, work: Workspace, clock: Clock) -> Incumbents | Refusal:
        simplified = core_of(work, clock)
        graph = simplified.graph
        if not simplified.core_maximised.any():
            return Refusal("simplifying has left nothing to search")
        potentials, rng = simplified.potentials, work.rng()
        count = min(self.worlds, _FEWEST_WORLDS + _STATES // len(graph.unary))
        worlds = rng.integers(graph.sizes[:, None], size=(len(graph.sizes), count))
        compiles = "jax" in sys.modules and len(graph.sizes) >= _COMPILED and graph.sizes.max() <= _FEW_STATES
        cooling = work.once(
            "cooling", lambda: Cooling.of(graph, potentials, rng, clock, compiles), shared=False
        )
        field = typical_field(graph, potentials, rng)
        return Incumbents(
            floored(potentials, graph.tables), worlds, worlds, field, cooling, CoolingSchedule()
        )

    def step(self, state: Incumbents, work: Workspace, progress: Progress, clock: Clock) -> Step[Incumbents]:
        graph, best, begin = work.simplified(clock).graph, state.best, clock.elapsed
        with clock.timing("optimise"):
            if self._starts_from_a_beam(state, work, clock):
                state = self._joined(state, likely_worlds(work, clock), work, clock)
            if progress.bounds.lower > state.lower:
                known = core_world(work, progress.bounds.witness, state.worlds[:, 0], clock)
                state = self._joined(state, known[:, None], work, clock)
            # Reporting a world takes a pass over the tables, so the moves take longer.
            seconds = min(_STEP_SECONDS + graph.tables * table_seconds(clock) / 2, clock.remaining / 4)
            while not self._is_stalled(state):
                state = self._move(self._refreshed(state, work, clock), work, clock)
                if clock.elapsed - begin >= seconds:
                    break
            bounds = attained(work, state.worlds[:, 0], self.name, clock) if state.best > best else Bounds()
        state = replace(state, lower=max(progress.bounds.lower, bounds.lower))
        return Step(state, bounds, "search", graph.cost, done=self._is_stalled(state))

    def _starts_from_a_beam(self, state: Incumbents, work: Workspace, clock: Clock) -> bool:
        """Whether to start from a beam's world.

        For marginal MAP no other beam maximises everything, and that world is often the best start.
        """
        seconds = work.simplified(clock).graph.tables * table_seconds(clock)
        return work.task == "mmap" and not state.moves and seconds < _BEAM_SHARE * clock.limit

    def _is_stalled(self, state: Incumbents) -> bool:
        return state.moves > 3 * state.found + _MOVES * _PATIENCE

    def _maximised(self, work: Workspace, clock: Clock) -> Bools:
        return work.simplified(clock).core_maximised | True

    def _joined(self, state: Incumbents, newcomers: Ints, work: Workspace, clock: Clock) -> Incumbents:
        """Puts these worlds in place of the last ones."""
        kept = state.worlds.shape[1] - newcomers.shape[1]
        worlds, before = (np.column_stack([old[:, :kept], newcomers]) for old in (state.worlds, state.before))
        return self._judged(replace(state, before=before), worlds, work, clock)

    def _refreshed(self, state: Incumbents, work: Workspace, clock: Clock) -> Incumbents:
        """Brings in annealed worlds, if they are due. They come just after a round's shaking."""
        if state.cooling is None or state.credit > 0 or state.moves % _MOVES != min(state.moves, 1):
            return state
        begin, rng = clock.elapsed, work.rng(state.moves, self.worlds, 0)
        sweeps = min(2 * state.schedule.sweeps, _MOST_SWEEPS)
        seconds = min(_COOLING_SHARE * clock.limit, clock.remaining / 3)
        worlds, schedule = state.cooling.worlds(state.schedule, sweeps, seconds, rng, clock)
        worlds = worlds[:, : state.worlds.shape[1] - 1][:, ::-1]
        state = replace(state, schedule=schedule, credit=_MOVES_AN_ANNEALING * (clock.elapsed - begin))
        return self._joined(state, worlds, work, clock)

    def _move(self, state: Incumbents, work: Workspace, clock: Clock) -> Incumbents:
        graph, maximised = work.simplified(clock).graph, self._maximised(work, clock)
        rng, count, begin = work.rng(state.moves, self.worlds), state.worlds.shape[1], clock.elapsed
        stalled = (state.moves - state.found) // _MOVES
        largest = max(rng.choice(_LARGEST[: 2 + stalled // 3]), graph.sizes.max() ** 2)
        most = (work.problem.max_entries or _MOST_ENTRIES) / (count * len(graph.sizes))
        order = neighbourhood(graph, maximised, _remoteness(graph, rng), min(largest, most), rng, clock)
        noise = 0.0
        if state.moves % _MOVES == 0 and state.moves:
            scales = state.field * np.exp(rng.uniform(math.log(_NOISES[0]), math.log(_NOISES[1]), count))
            scales[0] = 0.0
            noise = scales * rng.gumbel(size=(len(graph.unary), count))
            state = replace(state, before=state.worlds)
        worlds = solve(graph, state.potentials, order, maximised, state.worlds, clock, noise)[0]
        state = self._judged(replace(state, moves=state.moves + 1), worlds, work, clock)
        return replace(state, credit=state.credit - (clock.elapsed - begin))

    def _judged(self, state: Incumbents, worlds: Ints, work: Workspace, clock: Clock) -> Incumbents:
        """Scores the worlds.

        At the end of a round each keeps what it gained, and the first takes the best parts of all.
        """
        graph, potentials = work.simplified(clock).graph, state.potentials
        if state.moves % _MOVES == 0:
            worlds = fused(graph, potentials, state.before, worlds)
        finalists = worlds
        while finalists.shape[1] > 1:
            half = (finalists.shape[1] + 1) // 2
            finalists = fused(graph, potentials, finalists[:, :half], finalists[:, -half:])
        worlds = np.column_stack([finalists, worlds[:, 1:]])
        return _noted(replace(state, worlds=worlds), float(ground_scores(graph, potentials, finalists)[0]))


def _noted(state: Incumbents, value: float) -> Incumbents:
    is_gain = value - state.best > 1e-9 + 1e-13 * abs(value)
    return replace(state, best=value, found=state.moves) if is_gain else state


@dataclass(frozen=True, kw_only=True)
class SummedNeighbourhoods(Neighbourhoods):
    """Large-neighbourhood search for marginal MAP.

    Its moves sum what they can, and its worlds are compared by their exact values.
    """

    worlds: ClassVar[int] = _SUMMED_WORLDS

    def init(self, work: Workspace, clock: Clock) -> Incumbents | Refusal:
        state = super().init(work, clock)
        if not isinstance(state, Refusal) and work.simplified(clock).core_maximised.all():
            return Refusal("simplifying has left nothing to sum")
        return state

    def _maximised(self, work: Workspace, clock: Clock) -> Bools:
        return work.simplified(clock).core_maximised

    def _judged(self, state: Incumbents, worlds: Ints, work: Workspace, clock: Clock) -> Incumbents:
        """Scores the worlds by their sums.

        Where an exact sum is too large, all have the same few summed variables held.
        """
        graph, maximised = work.simplified(clock).graph, self._maximised(work, clock)
        summing = summing_order(work, clock)
        most = (work.problem.max_entries or _MOST_ENTRIES) / (4 * worlds.shape[1])
        order = np.argsort(summing.rank).tolist()
        if summing.entries > most:
            largest = most / len(order)
            order = neighbourhood(graph, maximised, 1.0 * summing.rank, largest, work.rng(), clock)
        # The first world is judged against its last self, and at the end of a round so is each.
        count, is_end = worlds.shape[1], state.moves % _MOVES == 0
        rivals = np.column_stack([worlds, state.worlds[:, :1], state.before[:, 1 : count if is_end else 1]])
        order = [variable for variable in order if not maximised[variable]]
        rivals, values = solve(graph, state.potentials, order, maximised, rivals, clock)
        chosen = np.arange(count)
        if is_end:
            chosen += count * (values[count:] > values[:count])
            chosen[1 + values[chosen[1:]].argmin()] = values.argmax()
        chosen[0] = values.argmax()
        worlds = rivals[:, chosen]
        return _noted(replace(state, worlds=worlds), float(values.max()))
