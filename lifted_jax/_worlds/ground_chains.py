"""Chains on the ground graph, and the worlds that they start from."""

import math

import numpy as np

from lifted_jax._arrays import Floats, Ints
from lifted_jax._errors import LimitError, unsatisfiable
from lifted_jax._ground.graph import Graph
from lifted_jax._methods.mean_field.feasibility import Infeasible, SatSearch
from lifted_jax._methods.mean_field.monomials import ground_monomials
from lifted_jax._methods.search.clusters import ClusterMoves
from lifted_jax._methods.search.population import scores_of
from lifted_jax._methods.search.sampler import KINDS, Sampler
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.problem import Workspace
from lifted_jax._worlds.chains import at_most
from lifted_jax._worlds.reading import BATCH_ENTRIES, state_type

_LEAST_CHAINS = 4  # so that the samples do not all come from one mode
_SEARCHED_STARTS = 8  # worlds that keep the hard constraints, each of which takes a search
_CLUSTER_COST = 100  # sweeps take longer than a cluster move does


def swept_graph(work: Workspace, clock: Clock) -> Graph:
    """The graph to sweep, whose variables are the ground graph's first. It keeps counts whole if that adds none."""
    graph = work.graph(clock, KINDS)
    is_stated = len(graph.sizes) == len(work.stated(clock).sizes)
    return graph if is_stated and Sampler.suits(graph) else work.graph(clock)


def batch_width(sampler: Sampler, wanted: int) -> int:
    """How many chains to sweep at once. It is a power of two, so that few shapes are compiled."""
    return max(at_most(2 ** math.ceil(math.log2(wanted)), BATCH_ENTRIES / sampler.work), _LEAST_CHAINS)


def first_states(work: Workspace, marginals: Floats | None, count: int, clock: Clock) -> Ints:
    """Worlds drawn from the marginals, each moved to one near it that keeps the hard constraints.

    Without marginals they are far apart: the first has every variable's first state, and the second its last.
    """
    graph, rng = work.graph(clock), work.rng()
    potentials = work.potentials(graph)
    monomials = ground_monomials(graph, potentials) if (potentials == -np.inf).any() else None
    search = monomials and SatSearch(monomials.select(potentials[monomials.form] == -np.inf))
    worlds = []
    for number in range(min(count, _SEARCHED_STARTS) if search else count):
        scores = rng.gumbel(size=len(graph.unary))
        if marginals is not None:
            scores += np.log(marginals + 1e-30)
        elif number < 2:
            scores[graph.first_state[:-1] + number * (graph.sizes - 1)] = scores.max() + 1
        scores -= np.repeat(np.maximum.reduceat(scores, graph.first_state[:-1]), graph.sizes)
        try:
            chosen = search.near(scores, clock) if search else scores == 0
        except Infeasible:
            raise unsatisfiable() from None
        if chosen is None:
            break
        worlds.append(np.flatnonzero(chosen) - graph.first_state[:-1])
        if len(worlds) >= _LEAST_CHAINS and clock.remaining < clock.elapsed:
            break
    if not worlds:
        raise LimitError("no world that keeps the hard constraints was found, so there is none to sample")
    return np.array(worlds).T[:, np.arange(count) % len(worlds)]


class GroundChains:
    """Any number of the sampler's chains, which are swept a batch at a time. Their leaps are cluster moves."""

    def __init__(
        self, sampler: Sampler, states: Ints, rng: np.random.Generator, families: Ints | None = None
    ) -> None:
        self._sampler, self._rng = sampler, rng
        self.states = states[: len(sampler.graph.sizes)].astype(state_type(sampler.graph.sizes))
        self.families = np.arange(states.shape[1]) if families is None else families
        self._width = batch_width(sampler, states.shape[1])
        self._is_constrained = not np.isfinite(sampler.potentials).all()
        self._clusters: ClusterMoves | None = None
        self._sweep_seconds: float | None = None
        self._leap_seconds, self._swept = 0.0, 0

    def advance(self, sweeps: int, clock: Clock) -> None:
        between = tuning.SWEEPS_A_CLUSTER_MOVE if self._clusters else sweeps
        for done in range(0, sweeps, between):
            self._sweep(min(between, sweeps - done), clock)
            if self._clusters and self._swept >= between:
                self._leap(self._clusters, clock)

    def _sweep(self, sweeps: int, clock: Clock) -> None:
        begin, count = clock.busy, len(self.families)
        for first in range(0, count, self._width):
            clock.check()
            before = self.states[:, np.arange(first, first + self._width) % count].astype(np.int64)
            after = self._sampler.sweep(before, np.ones(sweeps), self._rng, clock).states
            # A conditional is rounded to float32, which might once let through a state that is forbidden.
            if self._is_constrained:
                after = np.where(np.isfinite(self._scores(after)), after, before)
            self.states[:, first : first + self._width] = after[:, : count - first]
        self._sweep_seconds, self._swept = (clock.busy - begin + 1e-6) / sweeps, self._swept + sweeps

    def _leap(self, clusters: ClusterMoves, clock: Clock) -> None:
        begin = clock.busy
        self.states[:] = clusters.moved(self.states, self._rng)
        self._leap_seconds, self._swept = clock.busy - begin, 0

    def add_leaps(self, clock: Clock) -> None:
        if self._clusters is None and _CLUSTER_COST * self.seconds(clock) < clock.remaining:
            clusters = ClusterMoves(self._sampler.graph, self._sampler.potentials)
            if clusters.is_accurate:
                self._clusters = clusters
                self._leap(clusters, clock)

    def seconds(self, clock: Clock) -> float:
        if self._sweep_seconds is None:
            self._sweep(1, clock)  # which lays out the graph, and may compile
            self._sweep(2, clock)
        assert self._sweep_seconds is not None
        return self._sweep_seconds + self._leap_seconds / tuning.SWEEPS_A_CLUSTER_MOVE

    def _scores(self, states: Ints) -> Floats:
        return scores_of(self._sampler.graph, self._sampler.potentials, states)

    def scores(self) -> Floats:
        return self._scores(self.states)
