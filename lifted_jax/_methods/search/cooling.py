"""Simulated annealing: the sampler's chains are cooled to assignments, from random starts or from a good one."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Floats, Ints
from lifted_jax._ground.graph import Graph
from lifted_jax._methods.search.conditionals import has_zeros
from lifted_jax._methods.search.sampler import CHAINS, Sampler
from lifted_jax._runtime.clock import Clock

_PROBES = 24  # entries of a large table stand for it in a typical field
_HOTTEST = 1.2, 0.25, 0.6  # in typical fields, by turns, since models freeze at different temperatures
_COLDEST = 0.08  # of that
_REHEATED = 0.6, 0.25, 1.2, 0.1  # the same for a good start, of which the lower ones keep a part
_QUENCHES = 4  # sweeps at most, with next to no temperature, leave few single moves that gain
_SPINS, _MOST_CHAINS = 40_000, 64  # in all the chains of an Ising model
_FEW_CHAINS = 4  # for any other
_MOST_SWEEPS = 5000  # in a cooling that is then doubled
_SHARE = 0.08  # of the time limit, for one cooling


def typical_field(graph: Graph, potentials: Floats, rng: np.random.Generator) -> float:
    """The median over variables of the standard deviation that their tables' finite entries give the score."""
    variances = np.zeros(len(graph.sizes))
    for block in (block for block in graph.blocks if not block.wide):
        forms = block.templates.reshape(len(block.templates), -1)
        if forms.size > _PROBES * len(block.scopes):
            forms = np.take_along_axis(forms, rng.integers(forms.shape[1], size=(len(forms), _PROBES)), 1)
        entries = potentials[forms.T]
        counted = np.isfinite(entries)
        counted |= ~counted.any(0)
        variance = np.nan_to_num(entries, neginf=0.0).var(0, where=counted)[block.template]
        variances += np.bincount(block.scopes.ravel(), variance.repeat(len(block.shape)), len(variances))
    return float(np.sqrt(np.median(variances[variances > 0]))) if variances.any() else 1.0


def _annealed(
    sampler: Sampler, states: Ints, temperatures: Floats, rng: np.random.Generator, clock: Clock
) -> Ints:
    """The chains after a sweep at each temperature, and then quenched until they stand still."""
    states = sampler.sweep(states, temperatures, rng, clock).states
    for _ in range(_QUENCHES):
        states, residual, *_ = sampler.sweep(states, 1e-6 * temperatures[-1:], rng, clock)
        if not residual.any():
            break
    return states


def reheated(sampler: Sampler, world: Ints, round: int, rng: np.random.Generator, clock: Clock) -> Ints:
    """Assignments, a column each, from annealing that starts at this one. Later rounds are longer."""
    wanted = min(2e7 * 1.4 ** min(round, 8) / (CHAINS * sampler.work), 200 * len(world))
    field = typical_field(sampler.graph, sampler.potentials, rng)
    count = sampler.affordable(wanted, CHAINS, clock)
    temperatures = field * np.geomspace(_REHEATED[round % len(_REHEATED)], 1 / 40, count)
    return _annealed(sampler, world[:, None].repeat(CHAINS, 1), temperatures, rng, clock)


class CoolingSchedule(NamedTuple):
    """How many coolings there have been, the last one's sweeps, and the seconds for each of those."""

    rounds: int = 0
    sweeps: int = 40
    pace: float = 1e-9


@dataclass(frozen=True, eq=False)
class Cooling:
    """A sampler of a graph whose entries are in typical fields, which anneals ever more slowly from random starts."""

    sampler: Sampler

    @staticmethod
    def of(graph: Graph, potentials: Floats, rng: np.random.Generator, clock: Clock) -> "Cooling | None":
        """Lays out a graph, unless it does not suit a sampler or single moves would have zeros to cross."""
        if not Sampler.suits(graph) or has_zeros(graph, potentials):
            return None
        return Cooling(Sampler(graph, potentials / typical_field(graph, potentials, rng), clock))

    def worlds(
        self, schedule: CoolingSchedule, rng: np.random.Generator, clock: Clock
    ) -> tuple[Ints, CoolingSchedule]:
        """Some assignments, a column each, and the schedule for the next time."""
        begin, sizes = clock.busy, self.sampler.graph.sizes
        count = min(math.ceil(_SPINS / len(sizes)), _MOST_CHAINS) if self.sampler.is_ising else _FEW_CHAINS
        seconds = min(_SHARE * clock.limit, clock.remaining / 3)
        sweeps = max(math.ceil(min(2 * schedule.sweeps, seconds / schedule.pace)), 1)
        temperatures = _HOTTEST[schedule.rounds % len(_HOTTEST)] * np.linspace(1, _COLDEST, sweeps)
        states = rng.integers(sizes[:, None], size=(len(sizes), count))
        states = _annealed(self.sampler, states, temperatures, rng, clock)
        pace = max(clock.busy - begin, 1e-9) / (sweeps + _QUENCHES)
        return states, CoolingSchedule(schedule.rounds + 1, min(sweeps, _MOST_SWEEPS), pace)
