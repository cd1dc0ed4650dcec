"""The spectral bound, by low rank or by Newton's method under a falling barrier, and then with triangles."""

import math
import warnings
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import LinAlgWarning

from lifted_jax._arrays import Floats
from lifted_jax._errors import Refusal, within_limits
from lifted_jax._lift.orbits import Orbits
from lifted_jax._lift.partition import Partition
from lifted_jax._lift.population import Population
from lifted_jax._methods.spectral.algebra import default_algebra
from lifted_jax._methods.spectral.conversion import MOST_NODES, as_spins, ground_spins, not_spins
from lifted_jax._methods.spectral.low_rank_solver import NEGLIGIBLE, Ascent, LowRankSolver, on_one_thread
from lifted_jax._methods.spectral.spins import Spins
from lifted_jax._methods.spectral.suiting import is_wider_than_a_grid, sweeps_in_time
from lifted_jax._methods.spectral.triangles import Triangles
from lifted_jax._numerics import floored
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Solver, Step

_NEWTON_STEPS = 12  # in a phase
_IDLE_ROUNDS = 6  # of triangles in a row that gain nothing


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
class SpectralSolver(Solver[Dual | Ascent]):
    """The spectral upper bound. Flooring zeros leaves it loose, so it refuses them unless it is `required`."""

    name: str = "spectral"

    @property
    def _low_rank(self) -> LowRankSolver:
        return LowRankSolver(required=self.required)

    def _tied_spins(self, work: Workspace, population: Population) -> Spins | Refusal:
        """A population as tied spins.

        J is constant between nodes if no evidence is on pairs, and an individual has one spin.
        """
        if population.graph.blocks or any(len(dense.removed) for dense in population.dense):
            return not_spins("this one is too large to ground and has evidence on relations")
        base = population.base.cluster
        orbits = Orbits(population, Partition.within(base), 0 * base, work.maximised)
        potentials = work.potentials(population.graph)
        spins = as_spins(
            orbits.lifted[0], floored(potentials, 1) if self.required else potentials, work.task == "sum"
        )
        if isinstance(spins, Refusal):
            return spins
        if len(spins.sizes) > MOST_NODES:
            return not_spins(f"it has over {MOST_NODES:,} classes of variables")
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
        if not self.required and (work.graph(clock).degrees > 1).sum() > MOST_NODES:
            if not (work.pairwise(clock) and is_wider_than_a_grid(work, clock)):
                return Refusal("the model is large, and not a pairwise one that is wider than a grid")
            if not sweeps_in_time(work, clock):
                return Refusal("the spectral bound would take too long")
        return ground_spins(work, clock, floor=self.required)

    def init(self, work: Workspace, clock: Clock) -> Dual | Ascent | Refusal:
        spins = self._spins(work, clock)
        if isinstance(spins, Refusal):
            return spins
        if len(spins.sizes) > tuning.NEWTON_SPINS and (spins.sizes == 1).all():
            return self._low_rank.start(spins, work, clock)
        # Q must be dominated by its diagonal, by a margin that rounding does not swallow.
        diagonal = (1 + 1e-6) * abs(spins.coupling) @ spins.sizes + 1
        barrier = float(spins.sizes @ diagonal) / max(len(diagonal), 1) / 20
        return Dual(spins, diagonal, np.zeros(len(diagonal)), barrier)

    def step(self, state: Dual | Ascent, work: Workspace, progress: Progress, clock: Clock) -> Step | Refusal:
        if isinstance(state, Ascent):
            return self._ascend(state, work, progress, clock)
        with (
            on_one_thread(clock),
            warnings.catch_warnings(action="ignore", category=LinAlgWarning),
            np.errstate(over="raise", invalid="raise", divide="raise"),
        ):
            if state.triangles:
                step = self._cut(state, state.triangles, work, clock)
            else:
                step = self._newton(state, work, progress, clock)
        return replace(step, cost=state.spins.dense.size + 2 * len(state.spins.node))

    def _ascend(self, state: Ascent, work: Workspace, progress: Progress, clock: Clock) -> Step | Refusal:
        is_large = len(state.point.norms) > MOST_NODES
        if is_large and not (self.required or state.rounds) and progress.bounds.upper_from == self.name:
            return Refusal("the spectral bound has been found already")
        step = self._low_rank.step(state, work, progress, clock)
        if isinstance(step, Refusal) or not step.done or is_large:
            return step
        point, trial = step.state.point, step.state.trial
        assert trial
        spins, diagonal = point.spins, trial.diagonal + trial.slack
        force = diagonal * trial.mean - spins.coupling @ trial.mean
        with on_one_thread(clock):
            triangles = Triangles.start(spins, diagonal, force, point.summing, default_algebra(clock))
        return replace(step, state=Dual(spins, diagonal, force, 0.0, triangles, step.state.upper), done=False)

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
        tight = slack < NEGLIGIBLE or slack < 0.3 * (upper - progress.bounds.lower) < math.inf
        untied = nodes > 2 and (spins.sizes == 1).all()
        triangles = Triangles.start(spins, diagonal, force, summing, algebra) if tight and untied else None
        state = Dual(spins, diagonal, force, state.barrier / 4, triangles, upper)
        return Step(state, bounds, "spectral", done=slack < NEGLIGIBLE and not triangles)

    def _cut(self, state: Dual, triangles: Triangles, work: Workspace, clock: Clock) -> Step[Dual]:
        if state.rounds:
            triangles = triangles.renewed(work.rng(state.rounds))
        algebra = default_algebra(clock)
        triangles = triangles.improved(algebra, clock).improved(algebra, clock)
        value, magnitude = triangles.bound(algebra)
        idle = 0 if value < state.upper - NEGLIGIBLE else state.idle + 1
        upper = min(state.upper, value)
        state = replace(state, triangles=triangles, upper=upper, rounds=state.rounds + 1, idle=idle)
        bounds = Bounds.above(value, state.spins.allowance(magnitude), self.name)
        return Step(state, bounds, "triangles", done=idle >= _IDLE_ROUNDS)
