"""A first answer on a ground model: a short anneal by single moves, in NumPy, before anything slow starts."""

import contextlib
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lifted_jax._arrays import Floats, Ints
from lifted_jax._errors import Refusal
from lifted_jax._ground.graph import Graph
from lifted_jax._methods.search.conditionals import has_zeros
from lifted_jax._methods.search.cooling import typical_field
from lifted_jax._methods.search.sampler import Sampler
from lifted_jax._methods.search.surroundings import surrounded
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._runtime.pace import table_seconds
from lifted_jax._solve import tuning
from lifted_jax._solve.bounds import Bounds, merge
from lifted_jax._solve.first_interval import FIRST_MOVES
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step

_HOTTEST, _COLDEST = 0.9, 0.1  # in typical fields
_PENALTY = 12.0  # typical fields for a zero, which chains can then cross while they are hot
_LOOSEST = 0.35  # of that, the temperature at which a repair starts
_QUENCHES = 4  # sweeps with next to no temperature leave few single moves that gain


def _softened(graph: Graph, potentials: Floats, field: float) -> Floats:
    """The potentials in typical fields, with a finite penalty for each zero."""
    finite = np.isfinite(potentials)
    depth = max(_PENALTY, float(np.ptp(potentials[finite])) / field)
    return np.where(finite, potentials / field, potentials[finite].min() / field - depth)


def _schedule(graph: Graph, potentials: Floats, sweeps: int) -> Floats:
    """The temperatures of the sweeps. Hard constraints are mended first, and need more heat."""
    repairs = sweeps // 2 * has_zeros(graph, potentials)
    return np.append(
        np.linspace(_LOOSEST * _PENALTY, _HOTTEST, repairs), np.linspace(_HOTTEST, _COLDEST, sweeps - repairs)
    )


def _worlds(graph: Graph, potentials: Floats, rng: np.random.Generator, clock: Clock) -> list[Ints]:
    """A local maximum near the unary tables' best world and, if there is time, one that annealing gives."""
    begin = clock.elapsed
    soft = _softened(graph, potentials, typical_field(graph, potentials, rng))
    sampler, quench = Sampler(graph, soft, clock), np.full(_QUENCHES, 1e-6)
    unary = soft[graph.unary]
    by_merit = np.lexsort((-unary, np.repeat(np.arange(len(graph.sizes)), graph.sizes)))
    start = (by_merit[graph.first_state[:-1]] - graph.first_state[:-1])[:, None]
    found = [sampler.sweep(start, quench[:1], rng, clock).states]
    with contextlib.suppress(OutOfTime):
        before = clock.elapsed
        found = [sampler.sweep(found[0], quench[1:], rng, clock).states]
        pace = max(clock.elapsed - before, 1e-9) / (_QUENCHES - 1)
        # An exact engine takes several passes over the tables, so it is not held up by much.
        seconds = max(graph.tables * table_seconds(clock) / 2, tuning.MOVES_SECONDS[0])
        seconds = min(seconds, tuning.MOVES_SHARE * clock.limit, tuning.MOVES_SECONDS[1]) - (before - begin)
        sweeps = int(min(tuning.MOVES_SWEEPS, len(graph.sizes), seconds / pace - _QUENCHES))
        if sweeps > _QUENCHES:
            temperatures = np.append(_schedule(graph, potentials, sweeps), quench)
            found.append(sampler.sweep(start, temperatures, rng, clock).states)
    return [each[:, 0] for each in found]


@dataclass(frozen=True, kw_only=True)
class FirstMoves(Solver[None]):
    """One short anneal. For a sum, the worlds around the best one count too."""

    role: ClassVar[Role] = Role.ALONE
    name: str = FIRST_MOVES

    def step(self, state: None, work: Workspace, progress: Progress, clock: Clock) -> Step[None] | Refusal:
        graph, bounds = work.graph(clock), Bounds()
        if graph.cost > tuning.MOVES_ENTRIES or not Sampler.suits(graph):
            return Refusal("single moves would be slow")
        with clock.timing("optimise"):
            for world in _worlds(graph, work.potentials(graph), work.rng(), clock):
                bounds = merge(bounds, surrounded(work, graph, world, self.name, clock))
        return Step(None, bounds, self.name, done=True)
