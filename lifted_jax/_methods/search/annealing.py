"""Simulated annealing, for a model that is too wide for neighbourhoods or has too many tables for them."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lifted_jax._arrays import Ints
from lifted_jax._errors import Refusal
from lifted_jax._ground.scoring import ground_terms, total
from lifted_jax._methods.search.cooling import Cooling, CoolingSchedule
from lifted_jax._methods.search.fusion import fused
from lifted_jax._methods.search.population import scores_of
from lifted_jax._methods.search.sampler import has_time_to_compile
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step


@dataclass(frozen=True, eq=False)
class Annealed:
    """The best world so far, and how to cool the next ones."""

    cooling: Cooling
    schedule: CoolingSchedule
    best: Ints | None = None  # as a column
    fruitless: int = 0


@dataclass(frozen=True, kw_only=True)
class Annealing(Solver[Annealed]):
    """Each round cools fresh chains more slowly, and fuses the best of them with the best world so far."""

    role: ClassVar[Role] = Role.SEARCH
    name: str = "annealing"

    def init(self, work: Workspace, clock: Clock) -> Annealed | Refusal:
        graph = work.graph(clock)
        if graph.cost > tuning.ANNEALED_GRAPH_ENTRIES:
            return Refusal("its sweeps would be slow")
        compiles = has_time_to_compile(clock)
        if (cooling := Cooling.of(graph, work.potentials(graph), work.rng(), clock, compiles)) is None:
            return Refusal("annealing alone is for models with small tables and no zeros")
        return Annealed(cooling, CoolingSchedule(sweeps=tuning.FIRST_ANNEALING // tuning.ANNEALING_GROWTH))

    def step(self, state: Annealed, work: Workspace, progress: Progress, clock: Clock) -> Step[Annealed]:
        graph, last = work.graph(clock), state.schedule
        potentials = work.potentials(graph)
        # One slow cooling beats several quick ones, so the last that fits takes all that it may.
        seconds = min(tuning.ANNEALING_SHARE * clock.limit, 0.6 * clock.remaining)
        sweeps = min(tuning.ANNEALING_GROWTH * last.sweeps, tuning.SWEEPS_A_VARIABLE * len(graph.sizes))
        if not last.rounds:  # its temperatures are only a guess
            seconds /= 3
        elif 3 * sweeps * last.pace > seconds:
            sweeps *= 3
        with clock.timing("optimise"):
            worlds, schedule = state.cooling.worlds(last, sweeps, seconds, work.rng(last.rounds), clock)
            scores = scores_of(graph, potentials, worlds)
            best = self._fused(state.best, worlds, work, clock)
        score, rounding = total(ground_terms(graph, potentials, best[:, 0]))
        bounds = Bounds.below(score, rounding, self.name, work.assignment(best[:, 0], self.name, clock))
        is_gain = score > progress.bounds.lower + 2 * rounding + 1e-9
        fruitless = 0 if is_gain else state.fruitless + 1
        agreeing = int((scores >= score - rounding - 1e-9).sum())
        is_easy = not is_gain and agreeing > max(len(scores) / 2, 1)
        done = is_easy or fruitless >= tuning.ANNEALING_PATIENCE
        return Step(
            Annealed(state.cooling, schedule, best, fruitless), bounds, "search", graph.cost, done=done
        )

    def _fused(self, best: Ints | None, worlds: Ints, work: Workspace, clock: Clock) -> Ints:
        """A column that is at least as good as the best so far and as each of these, which come best first."""
        graph = work.graph(clock)
        potentials = work.potentials(graph)
        worlds = worlds if best is None else np.column_stack([best, worlds])
        if any(block.wide for block in graph.blocks):
            return worlds[:, [scores_of(graph, potentials, worlds[:, :2]).argmax()]]
        best = worlds[:, :1]
        for column in range(1, min(worlds.shape[1], 2 + tuning.FUSED_TABLES // graph.tables)):
            best = fused(graph, potentials, best, worlds[:, [column]])
        return best
