"""Marginals by Gibbs sampling, where belief propagation has not settled."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lifted_jax._arrays import Floats, Ints
from lifted_jax._errors import LimitError
from lifted_jax._methods.search.annealing import Annealer
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import Beliefs, Trust
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step

_ROUNDS = 12


@dataclass(frozen=True, eq=False)
class Samples:
    rounds: int = 0
    total: Floats | float = 0.0  # of each round's marginals
    chains: Ints | None = None


@dataclass(frozen=True, kw_only=True)
class Gibbs(Solver[Samples]):
    role: ClassVar[Role] = Role.ESTIMATE
    name: str = "gibbs"

    def init(self, work: Workspace, clock: Clock) -> Samples:
        return Samples()

    def step(self, state: Samples, work: Workspace, progress: Progress, clock: Clock) -> Step[Samples]:
        if progress.guess is None:
            raise LimitError("belief propagation has left nothing to improve")
        graph = work.graph(clock)
        annealer = Annealer.of(work, clock) if np.isfinite(work.potentials(graph)).all() else None
        if annealer is None:
            raise LimitError("single moves may not cross this model's hard constraints, or would be slow")
        guess = np.nan_to_num(progress.guess.by_state(graph))
        sampled, chains = annealer.sample(state.rounds, guess, state.chains, clock)
        state = Samples(state.rounds + 1, state.total + sampled, chains)
        mean = np.divide(state.total, state.rounds)
        bounds = Bounds(marginals=Beliefs(work.layout(graph, clock), mean, self.name, Trust.ESTIMATE))
        return Step(state, bounds, "estimate", done=state.rounds >= _ROUNDS, hint=progress.guess)
