"""Simulated annealing of a model that has too many tables for the other searches."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lifted_jax._arrays import Ints
from lifted_jax._errors import Refusal
from lifted_jax._ground.scoring import ground_scores, ground_terms, total
from lifted_jax._methods.search.cooling import Cooling, CoolingSchedule
from lifted_jax._methods.search.fusion import fused
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step

_MOST_ENTRIES = 4_000_000
_FUSED = 8  # of a round's best worlds
_PATIENCE = 6  # fruitless rounds


@dataclass(frozen=True, eq=False)
class Annealed:
    """The best world so far, and how to cool the next ones."""

    cooling: Cooling
    schedule: CoolingSchedule
    best: Ints  # as a column
    score: float = -math.inf
    fruitless: int = 0


@dataclass(frozen=True, kw_only=True)
class BinaryAnnealing(Solver[Annealed]):
    """Each round cools fresh chains more slowly, and fuses the best of them with the best world so far."""

    role: ClassVar[Role] = Role.SEARCH
    name: str = "annealing"

    def init(self, work: Workspace, clock: Clock) -> Annealed | Refusal:
        graph = work.graph(clock)
        suits = (
            graph.cost <= _MOST_ENTRIES and (graph.sizes == 2).all() and not any(b.wide for b in graph.blocks)
        )
        cooling = Cooling.of(graph, work.potentials(graph), work.rng(), clock) if suits else None
        if cooling is None:
            return Refusal("annealing alone is for binary models with small tables and no zeros")
        return Annealed(
            cooling, CoolingSchedule(), work.potentials(graph)[graph.unary].reshape(-1, 2).argmax(1)[:, None]
        )

    def step(self, state: Annealed, work: Workspace, progress: Progress, clock: Clock) -> Step[Annealed]:
        graph, best = work.graph(clock), state.best
        potentials = work.potentials(graph)
        with clock.timing("optimise"):
            worlds, schedule = state.cooling.worlds(state.schedule, work.rng(state.schedule.rounds), clock)
            for column in np.argsort(-ground_scores(graph, potentials, worlds))[:_FUSED]:
                best = fused(graph, potentials, best, worlds[:, [column]])
        score, rounding = total(ground_terms(graph, potentials, best[:, 0]))
        bounds = Bounds.below(score, rounding, self.name, work.assignment(best[:, 0], self.name, clock))
        fruitless = 0 if score > state.score + rounding else state.fruitless + 1
        state = Annealed(state.cooling, schedule, best, score, fruitless)
        return Step(state, bounds, "search", graph.cost, done=fruitless >= _PATIENCE)
