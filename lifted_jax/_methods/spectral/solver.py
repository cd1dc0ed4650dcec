"""Newton's method on the spectral bound under a falling barrier, and then triangles where no spins are tied."""

import math
import warnings
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.linalg import LinAlgWarning
from threadpoolctl import ThreadpoolController

from lifted_jax._arrays import Floats
from lifted_jax._errors import Refusal, within_limits
from lifted_jax._ground.graph import Graph
from lifted_jax._lift.lifting import lift
from lifted_jax._lift.orbits import Orbits
from lifted_jax._lift.partition import Partition
from lifted_jax._lift.population import Population
from lifted_jax._methods.spectral.algebra import default_algebra
from lifted_jax._methods.spectral.conversion import MOST_NODES, as_spins, not_spins
from lifted_jax._methods.spectral.spins import Spins
from lifted_jax._methods.spectral.triangles import Triangles
from lifted_jax._numerics import floored
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Solver, Step

_NEWTON_STEPS = 12  # in a phase
_IDLE_ROUNDS = 6  # of triangles in a row that gain nothing
_NEGLIGIBLE = 1e-3  # nats
_libraries = cache(ThreadpoolController)


@dataclass(frozen=True, eq=False)
class Dual:
    """D and Qm of `Spins`, the barrier's weight, and later the triangles."""

    spins: Spins
    diagonal: Floats
    force: Floats
    barrier: float
    triangles: Triangles | None = None
    upper: float = math.inf
    rounds: int = 0
    idle: int = 0


@dataclass(frozen=True, kw_only=True)
class SpectralSolver(Solver[Dual]):
    """The spectral upper bound. Flooring zeros leaves it loose, so it refuses them unless it is `required`."""

    name: str = "spectral"

    def _potentials(self, work: Workspace, graph: Graph) -> Floats:
        potentials = work.potentials(graph)
        return floored(potentials, 1) if self.required else potentials

    def _tied_spins(self, work: Workspace, population: Population) -> Spins | Refusal:
        """A population as tied spins.

        J is constant between nodes if no evidence is on pairs, and an individual has one spin.
        """
        if population.graph.blocks or any(len(dense.removed) for dense in population.dense):
            return not_spins("this one is too large to ground and has evidence on relations")
        base = population.base.cluster
        orbits = Orbits(population, Partition.within(base), 0 * base, work.maximised)
        spins = as_spins(orbits.lifted[0], self._potentials(work, population.graph), work.task == "sum")
        if isinstance(spins, Refusal):
            return spins
        names = {orbits.names[kind] for kind in np.unique(orbits.graph.kinds[spins.kept[orbits.node]])}
        types = [population.constants.key_types(name) for name in names]
        if any(len(key) > 1 or (key and types.count(key) > 1) for key in types):
            return not_spins("this one is too large to ground and couples several atoms of an individual")
        return spins

    def _spins(self, work: Workspace, clock: Clock) -> Spins | Refusal:
        if population := work.population(clock):
            tied = within_limits(self._tied_spins, work, population)
            if isinstance(tied, Spins) or not work.groundable(clock):
                return tied
        graph = work.graph(clock)
        if (graph.degrees > 1).sum() > MOST_NODES:
            return not_spins(f"it has over {MOST_NODES:,} variables that no symmetry ties")
        if (graph.sizes[graph.degrees > 1] != 2).any():  # known before a table is copied for each factor
            return not_spins("it has larger domains")
        lifted = lift(graph, np.arange(len(graph.sizes)))[0]
        return as_spins(lifted, self._potentials(work, graph), work.task == "sum")

    def init(self, work: Workspace, clock: Clock) -> Dual | Refusal:
        spins = self._spins(work, clock)
        if isinstance(spins, Refusal):
            return spins
        # Q must be dominated by its diagonal, by a margin that rounding does not swallow.
        diagonal = (1 + 1e-6) * np.abs(spins.coupling) @ spins.sizes + 1
        barrier = float(spins.sizes @ diagonal) / max(len(diagonal), 1) / 20
        return Dual(spins, diagonal, np.zeros(len(diagonal)), barrier)

    def step(self, state: Dual, work: Workspace, progress: Progress, clock: Clock) -> Step[Dual]:
        # At these sizes more threads gain little, and on a busy machine they wait for each other.
        with (
            _libraries().limit(limits=1),
            clock.timing("optimise"),
            warnings.catch_warnings(action="ignore", category=LinAlgWarning),
            np.errstate(over="raise", invalid="raise", divide="raise"),
        ):
            if state.triangles:
                step = self._cut(state, state.triangles, work, clock)
            else:
                step = self._newton(state, work, progress, clock)
        return replace(step, cost=state.spins.coupling.size + 2 * len(state.spins.node))

    def _newton(self, state: Dual, work: Workspace, progress: Progress, clock: Clock) -> Step[Dual]:
        spins, diagonal, force = state.spins, state.diagonal, state.force
        algebra = default_algebra(clock)
        summing = work.task == "sum"
        nodes = len(spins.sizes)
        if not nodes:
            bounds = Bounds.above(spins.constant, spins.allowance(0.0), self.name)
            return Step(state, bounds, "spectral", done=True)
        temperature = 1.0 if summing else 2 * state.barrier * nodes / spins.sizes.sum()
        for _ in range(_NEWTON_STEPS):
            diagonal, force, gain = spins.newton(diagonal, force, temperature, state.barrier, algebra)
            if gain < 0.1 * state.barrier or clock.remaining < 0:
                break
        bounds = Bounds.above(*spins.bound(diagonal, force, summing, algebra), self.name)
        upper = min(state.upper, bounds.upper)
        slack = state.barrier * nodes  # the most that the barrier still costs
        tight = slack < _NEGLIGIBLE or slack < 0.3 * (upper - progress.bounds.lower) < math.inf
        untied = nodes > 2 and (spins.sizes == 1).all()
        triangles = Triangles.start(spins, diagonal, force, summing, algebra) if tight and untied else None
        state = Dual(spins, diagonal, force, state.barrier / 4, triangles, upper)
        return Step(state, bounds, "spectral", done=slack < _NEGLIGIBLE and not triangles)

    def _cut(self, state: Dual, triangles: Triangles, work: Workspace, clock: Clock) -> Step[Dual]:
        if state.rounds:
            triangles = triangles.renewed(work.rng(state.rounds))
        algebra = default_algebra(clock)
        triangles = triangles.improved(algebra, clock).improved(algebra, clock)
        value, magnitude = triangles.bound(algebra)
        idle = 0 if value < state.upper - _NEGLIGIBLE else state.idle + 1
        upper = min(state.upper, value)
        state = replace(state, triangles=triangles, upper=upper, rounds=state.rounds + 1, idle=idle)
        bounds = Bounds.above(value, state.spins.allowance(magnitude), self.name)
        return Step(state, bounds, "triangles", done=idle >= _IDLE_ROUNDS)
