"""Simulated annealing: the sampler's chains are cooled to assignments, from random starts or from a good one."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Floats, Ints
from lifted_jax._ground.graph import Graph
from lifted_jax._methods.search.conditionals import has_zeros
from lifted_jax._methods.search.population import scores_of
from lifted_jax._methods.search.sampler import CHAINS, Sampler
from lifted_jax._runtime.clock import Clock

_PROBES = 24  # entries of a large table stand for it in a typical field
_HEAT = 0.6  # in typical fields, about which the first temperatures are spread at first
_HEATS = 0.15, 5.0  # and ever after
_SPREADS, _NARROWING = (1.0, 0.25), 0.6  # of their logs, at first and at least; and its factor in each round
_SHAPE = (0.0, 0.92, 1.0), (1.0, 0.25, 0.05)  # the share of that temperature at these shares of the sweeps
_STRETCHES, _LONGEST_STRETCH = 8, 4096  # in the time of a cooling, and the sweeps in one
_REHEATED = 0.6, 0.25, 1.2, 0.1  # typical fields for a good start, by turns. The lower ones keep a part of it
_QUENCHES = 4  # sweeps at most, with next to no temperature, leave few single moves that gain
_SPINS, _MOST_CHAINS = 40_000, 64  # in all the chains of an Ising model
_FEW_CHAINS = 4  # for any other
_COMPILED_CHAINS = 64, 32  # are a vector for each of two cores, for any model and for an Ising one
_COMPILED_STATES = 1_000_000  # in all the chains. A large model gains more by sweeps than by chains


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
    """What the coolings so far have shown.

    Attributes:
        sweeps: In the last one, and `pace` the seconds for each of those.
        heat: The first temperature, in typical fields, about which the best chains began.
    """

    rounds: int = 0
    sweeps: int = 40
    pace: float = 0.0
    heat: float = _HEAT


@dataclass(frozen=True, eq=False)
class Cooling:
    """A sampler of a graph whose entries are in typical fields, which anneals from random starts.

    Models freeze at different temperatures. So each chain begins at its own, and the next cooling's are drawn
    closer about those of the chains that did best.
    """

    sampler: Sampler

    @staticmethod
    def of(
        graph: Graph, potentials: Floats, rng: np.random.Generator, clock: Clock, may_load_jax: bool = False
    ) -> "Cooling | None":
        """Lays out a graph, unless it does not suit a sampler or single moves would have zeros to cross."""
        if not Sampler.suits(graph) or has_zeros(graph, potentials):
            return None
        return Cooling(
            Sampler(graph, potentials / typical_field(graph, potentials, rng), clock, may_load_jax)
        )

    @property
    def chains(self) -> int:
        variables = len(self.sampler.graph.sizes)
        if self.sampler.may_load_jax:
            return int(np.clip(_COMPILED_STATES // variables, 1, _COMPILED_CHAINS[self.sampler.is_ising]))
        return min(math.ceil(_SPINS / variables), _MOST_CHAINS) if self.sampler.is_ising else _FEW_CHAINS

    def worlds(
        self, last: CoolingSchedule, sweeps: int, seconds: float, rng: np.random.Generator, clock: Clock
    ) -> tuple[Ints, CoolingSchedule]:
        """Some assignments, the best column first, after these sweeps or as many as fit; and what that showed."""
        sampler, sizes, count = self.sampler, self.sampler.graph.sizes, self.chains
        states = rng.integers(sizes[:, None], size=(len(sizes), count))
        spread = max(_SPREADS[0] * _NARROWING**last.rounds, _SPREADS[1])
        heats = last.heat * np.exp(spread * (2 * (np.arange(count) + rng.random()) / count - 1))
        # The schedule is cut into stretches, each sized by the pace of the last, so that it ends in time.
        begin, done, progress, pace = clock.busy, 0, 0.0, last.pace
        while progress < 1:
            left, before = seconds - (clock.busy - begin), clock.busy
            steps = max(min((1 - progress) * sweeps, left / pace if pace else math.inf), 1)
            stretch = max(seconds / (_STRETCHES * pace), 1) if pace else 2
            some = math.ceil(min(steps, stretch, _LONGEST_STRETCH))
            reached = progress + (1 - progress) * np.arange(1, some + 1) / steps
            temperatures = np.outer(np.interp(reached, *_SHAPE), heats)
            states = sampler.sweep(states, temperatures, rng, clock, metropolis=True).states
            done, progress, pace = done + some, reached[-1] + 1e-9, max(clock.busy - before, 1e-9) / some
        states = sampler.sweep(states, np.full(_QUENCHES, 1e-6), rng, clock, metropolis=True).states
        order = np.argsort(-scores_of(sampler.graph, sampler.potentials, states), kind="stable")
        heat = float(np.exp(np.log(heats[order[: math.ceil(count / 4)]]).mean()).clip(*_HEATS))
        pace = max(clock.busy - begin, 1e-9) / (done + _QUENCHES)
        return states[:, order], CoolingSchedule(last.rounds + 1, done, pace, heat)
