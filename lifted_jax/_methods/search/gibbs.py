"""Marginals by Gibbs sampling, where belief propagation has not settled on a model that is too large to temper."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from lifted_jax._arrays import Floats, Ints, runs
from lifted_jax._errors import Refusal
from lifted_jax._ground.graph import COUNTS, Graph
from lifted_jax._methods.search.conditionals import has_zeros
from lifted_jax._methods.search.sampler import CHAINS, KINDS, Sampler, Swept
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import Beliefs, Trust
from lifted_jax._solve.bounds import FAIRLY_SETTLED, Bounds
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step

_MOST_WORK = 5e6  # in one chain's sweep. More would leave time for too few sweeps
_ROUND_WORK, _MOST_SWEEPS = 3e7, 2000  # make a round a fraction of a second
_ROUNDS = 12  # where sampling only shares a run with the bounds
_LEAST_ROUNDS = 3  # from which an error is measured


def sweep_entries(work: Workspace, clock: Clock) -> int:
    """About how many table entries one chain reads in a sweep of the ground model."""
    graph = work.stated(clock)
    return int((graph.degrees.sum() + len(graph.sizes)) * graph.sizes.max(initial=0))


def sampler_of(graph: Graph, work: Workspace, clock: Clock) -> Sampler | None:
    """The sampler of one of the workspace's graphs, unless that does not suit one or its sweeps would be slow."""
    if not Sampler.suits(graph) or (graph.degrees.sum() + len(graph.sizes)) * graph.sizes.max() > _MOST_WORK:
        return None
    name = "sampler of counts" if graph.has(COUNTS) else "sampler"
    return work.once(name, lambda: Sampler(graph, work.potentials(graph), clock, True), shared=False)


def _round(
    sampler: Sampler, guess: Floats, chains: Ints | None, rng: np.random.Generator, clock: Clock
) -> Swept:
    """Marginals from the `chains` of the last round, which carry on. The first are drawn from a `guess` at them."""
    sizes = sampler.graph.sizes
    count = sampler.affordable(min(_ROUND_WORK / (CHAINS * sampler.work), _MOST_SWEEPS), CHAINS, clock)
    if chains is None:
        logits = np.full((len(sizes), sizes.max(), 1), -np.inf)
        logits[runs(0, sizes)] = np.log(np.maximum(guess, 1e-30))[:, None]
        drawn = (logits + rng.gumbel(size=(*logits.shape[:2], CHAINS))).argmax(1)
        chains = sampler.sweep(drawn, np.ones(count), rng, clock).states
    return sampler.sweep(chains, np.ones(count), rng, clock, marginals=True)


@dataclass(frozen=True, eq=False)
class Rounds:
    """The mean of some rounds' marginals, and their squared distances from it, by the mean over states."""

    count: int = 0
    mean: Floats | float = 0.0
    squares: float = 0.0
    chains: Ints | None = None

    @property
    def error(self) -> float:
        """The root mean square of the marginals' standard errors."""
        return max(math.sqrt(self.squares / (self.count * (self.count - 1))), 1e-12)

    def with_round(self, guess: Beliefs | None, work: Workspace, clock: Clock) -> "Rounds | Refusal":
        graph = work.graph(clock, KINDS)
        if has_zeros(graph, work.potentials(graph)):
            return Refusal("single moves may not cross the model's hard constraints")
        if (sampler := sampler_of(graph, work, clock)) is None:
            return Refusal("its sweeps would be slow")
        start = np.nan_to_num(guess.by_state(graph)) if guess else np.ones(len(graph.unary))
        chains, _, by_chain, _ = _round(sampler, start, self.chains, work.rng(self.count), clock)
        assert by_chain is not None
        marginals = by_chain.mean(1)
        mean = self.mean + (marginals - self.mean) / (self.count + 1)
        squares = self.squares + float(np.mean((marginals - self.mean) * (marginals - mean)))
        return Rounds(self.count + 1, mean, squares, chains)


@dataclass(frozen=True, kw_only=True)
class Gibbs(Solver[Rounds]):
    """Samples for a few rounds, to improve on a guess that belief propagation could not settle."""

    role: ClassVar[Role] = Role.ESTIMATE
    name: str = "gibbs"

    def init(self, work: Workspace, clock: Clock) -> Rounds:
        return Rounds()

    def step(
        self, state: Rounds, work: Workspace, progress: Progress, clock: Clock
    ) -> Step[Rounds] | Refusal:
        if progress.guess is None:
            return Refusal("belief propagation has left nothing to improve")
        if isinstance(after := state.with_round(progress.guess, work, clock), Refusal):
            return after
        state = after
        bounds = Bounds(marginals=self._beliefs(state, work, clock))
        return Step(state, bounds, "estimate", done=state.count >= _ROUNDS, hint=progress.guess)

    def _beliefs(self, state: Rounds, work: Workspace, clock: Clock) -> Beliefs:
        return Beliefs(
            work.layout(work.graph(clock, KINDS), clock), np.asarray(state.mean), self.name, Trust.ESTIMATE
        )


@dataclass(frozen=True, kw_only=True)
class MeasuredGibbs(Gibbs):
    """Samples until its rounds agree. It gives up once that looks like taking more than `most_rounds`."""

    most_rounds: float = math.inf

    def step(
        self, state: Rounds, work: Workspace, progress: Progress, clock: Clock
    ) -> Step[Rounds] | Refusal:
        if isinstance(after := state.with_round(progress.guess, work, clock), Refusal):
            return after
        state = after
        marginals = self._beliefs(state, work, clock)
        if state.count < _LEAST_ROUNDS:  # too few to displace an estimate
            bounds = Bounds(marginals=replace(marginals, trust=Trust.MEAN_FIELD))
            return Step(state, bounds, "estimate", hint=progress.guess)
        bounds = Bounds(marginals=replace(marginals, error=state.error))
        settled = state.error <= FAIRLY_SETTLED
        done = settled or state.count * (state.error / FAIRLY_SETTLED) ** 2 > self.most_rounds
        return Step(state, bounds, "estimate", done=done, hint=progress.guess, settled=settled)
