"""Samples from Gibbs chains on the ground graph."""

import contextlib
import math

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, join, runs
from lifted_jax._errors import LimitError, argument, unsatisfiable, warn
from lifted_jax._ground.graph import Graph
from lifted_jax._ground.scoring import ground_terms
from lifted_jax._methods.mean_field.feasibility import Infeasible, SatSearch
from lifted_jax._methods.mean_field.monomials import ground_monomials
from lifted_jax._methods.search.gibbs import sampler_of
from lifted_jax._methods.search.sampler import KINDS, Sampler
from lifted_jax._program.logs import drawn, softmax
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._solve.beliefs import Beliefs
from lifted_jax._solve.problem import Problem, Workspace
from lifted_jax._worlds.reading import BATCH_ENTRIES, state_type
from lifted_jax._worlds.ties import Tied

_BURN_IN, _THINNING = 64, 16  # sweeps, if time allows
_LEAST_CHAINS = 4  # so that the samples do not all come from one mode
_MEETING_ROUNDS = 8  # each of a burn-in. The last of many variables takes several times as long as most
_MEETING_SHARE = 0.15  # of the time left
_FAR_APART = 0.1  # of the variables still differ after a burn-in, in chains that will not meet in time
_SURELY_MOVED = 20  # samples that should have had another state


def _graph(work: Workspace, clock: Clock) -> Graph:
    """The graph to sweep, whose variables are the ground graph's first. It keeps counts whole if that adds none."""
    graph = work.graph(clock, KINDS)
    is_stated = len(graph.sizes) == len(work.stated(clock).sizes)
    return graph if is_stated and Sampler.suits(graph) else work.graph(clock)


def _first_states(work: Workspace, marginals: Floats, count: int, clock: Clock) -> Ints:
    """Draws from the marginals, and moves each draw to a world near it that keeps the hard constraints."""
    graph, rng = work.graph(clock), work.rng()
    potentials = work.potentials(graph)
    monomials = ground_monomials(graph, potentials) if (potentials == -np.inf).any() else None
    search = monomials and SatSearch(monomials.select(potentials[monomials.form] == -np.inf))
    worlds = []
    for _ in range(min(count, _LEAST_CHAINS) if search else count):
        scores = np.log(marginals + 1e-30) + rng.gumbel(size=len(marginals))
        scores -= np.repeat(np.maximum.reduceat(scores, graph.first_state[:-1]), graph.sizes)
        try:
            chosen = search.near(scores, clock) if search else scores == 0
        except Infeasible:
            raise unsatisfiable() from None
        if chosen is None:
            raise LimitError("no world that keeps the hard constraints was found, so there is none to sample")
        worlds.append(np.flatnonzero(chosen) - graph.first_state[:-1])
    return np.array(worlds).T[:, np.arange(count) % len(worlds)]


def _by_state(work: Workspace, marginals: Beliefs, clock: Clock) -> Floats:
    """Lays out the marginals of any run by state of the ground graph. They are even for a variable with no name."""
    graph = work.graph(clock)
    found = np.repeat(1 / graph.sizes, graph.sizes)
    end = work.atoms.end_key if work.atoms else len(work.model.domain_sizes)  # pyright: ignore
    for kind, name in enumerate(work.atoms.families if work.atoms else [None]):
        own = np.flatnonzero((graph.kinds == kind) & (graph.keys < end))
        if len(own):
            places = runs(marginals.layout.first_state(name, graph.keys[own]), graph.sizes[own])[1]
            found[runs(graph.first_state[own], graph.sizes[own])[1]] = marginals.probabilities[places]
    return np.nan_to_num(found).clip(0)


class _Chains:
    """A sampler at temperature 1, which sweeps `width` chains at once."""

    def __init__(self, work: Workspace, count: int, clock: Clock) -> None:
        self._graph, self._clock, self._rng = _graph(work, clock), clock, work.rng(1)
        self._potentials = work.potentials(self._graph)
        self._sampler = Sampler(self._graph, self._potentials, clock, may_load_jax=True)
        self.constrained = not np.isfinite(self._potentials).all()
        self.width = min(max(BATCH_ENTRIES // self._sampler.work, _LEAST_CHAINS), count)

    def swept(self, chains: Ints, sweeps: int) -> Ints:
        after = self._sampler.sweep(chains, np.ones(sweeps), self._rng, self._clock).states
        if not self.constrained:
            return after
        # A conditional is rounded to float32, which might once let through a state that is forbidden.
        terms = (join(ground_terms(self._graph, self._potentials, world), float) for world in after.T)
        return np.where([np.isfinite(own).all() for own in terms], after, chains)

    def affordable(self, chains: Ints) -> float:
        """How many sweeps fit in the time left."""
        self.swept(chains, 1)  # which lays out the graph, and may compile
        begin = self._clock.elapsed
        self.swept(chains, 2)
        return 2 * self._clock.remaining / (self._clock.elapsed - begin + 1e-6)


def at_most(wanted: int, affordable: float) -> int:
    """Rounds what is affordable down to a power of two, so that a busy machine seldom changes what a seed gives."""
    return min(wanted, 2 ** int(math.log2(min(max(affordable, 1), 2 * wanted))))


def mixes_quickly(work: Workspace, clock: Clock) -> bool:
    """Whether pairs of chains that start far apart, and share their random numbers, soon meet in every variable.

    They do not if the model has several phases, or a cluster that single moves seldom turn over.
    """
    graph, rng = _graph(work, clock), work.rng(2)
    if not np.isfinite(work.potentials(graph)).all() or (sampler := sampler_of(graph, work, clock)) is None:
        return False
    first, last, some, other = 0 * graph.sizes, graph.sizes - 1, *rng.integers([graph.sizes] * 2)
    pair = np.column_stack([first, some, last, some]), np.column_stack([last, other, other, first])
    brief, ones = Clock(_MEETING_SHARE * clock.remaining, now=clock.now), np.ones(_BURN_IN)
    with contextlib.suppress(OutOfTime):
        for seed in rng.integers(2**63, size=_MEETING_ROUNDS):
            pair = [sampler.sweep(own, ones, np.random.default_rng(seed), brief).states for own in pair]
            apart = (pair[0] != pair[1]).mean()
            if not 0 < apart < _FAR_APART:
                return not apart
    return False


def refreshed(work: Workspace, samples: Ints, clock: Clock) -> Ints:
    """Gives each sample some sweeps of its own, as far as time allows. That parts those with a common past."""
    if not Sampler.suits(graph := _graph(work, clock)):
        return samples
    count, samples = samples.shape[1], samples[: len(graph.sizes)].copy()
    with contextlib.suppress(OutOfTime):
        chains = _Chains(work, count, clock)
        sweeps = at_most(_THINNING, chains.affordable(samples[:, : chains.width]) * chains.width / count / 2)
        for first in range(0, count, chains.width):
            clock.check()
            columns = np.arange(first, first + chains.width) % count
            samples[:, columns] = chains.swept(samples[:, columns], sweeps)
    return samples


def gibbs_samples(work: Workspace, count: int, marginals: Beliefs, clock: Clock) -> Ints:
    """Draws samples, by variable of the ground graph, from a few chains that are burnt in and thinned.

    They start from the marginals. From a random start, a large model's chain may stay in a phase of no weight.
    """
    graph = _graph(work, clock)
    estimates = _by_state(work, marginals, clock)
    tied = Tied.of(graph, work.potentials(graph))
    if tied is None:
        return _thinned(work, count, estimates, clock)
    own = Workspace(Problem(tied.model, seed=work.problem.seed, ties="identity"))
    return tied.spread(_thinned(own, count, tied.of_leaders(estimates), clock))


def _warn_if_stuck(graph: Graph, moved: Bools, marginals: Floats, count: int) -> None:
    elsewhere = 1 - np.maximum.reduceat(marginals, graph.first_state[:-1])
    if stuck := int((~moved & (elsewhere * count > _SURELY_MOVED)).sum()):
        cause = f"hard constraints kept Gibbs sampling from changing {stuck:,} variables"
        warn(f"{cause}; a beam may move them, if you raise {argument('time_limit')}", "the samples")


def _thinned(work: Workspace, count: int, marginals: Floats, clock: Clock) -> Ints:
    graph = _graph(work, clock)
    if not graph.blocks:  # the ties were all that joined the variables
        unary = np.full((graph.sizes.max(), len(graph.sizes)), -np.inf)
        unary[runs(0, graph.sizes)[::-1]] = work.potentials(graph)[graph.unary]
        shares, rng = softmax(unary), work.rng()
        return np.column_stack([drawn(shares, rng).astype(state_type(graph.sizes)) for _ in range(count)])
    if not Sampler.suits(graph):
        raise LimitError(
            "Gibbs sampling cannot take a wide clause, or very unequal tables, with variables of many states"
        )
    chains = _Chains(work, count, clock)
    states = first = _first_states(work, marginals, chains.width, clock)[: len(graph.sizes)]
    rounds, affordable = math.ceil(count / chains.width), chains.affordable(states)
    if rounds > 0.7 * affordable:
        cause = f"Gibbs sampling has time for about {0.7 * max(affordable, 0) * chains.width:,.0f} samples"
        raise LimitError(f"{cause}; ask for fewer, or raise {argument('time_limit')}")
    states = chains.swept(states, at_most(_BURN_IN, affordable / 5))
    thinning = at_most(_THINNING, affordable / 3 / rounds)
    found = np.empty((len(graph.sizes), rounds, chains.width), state_type(graph.sizes))
    for round in range(rounds):
        clock.check()
        found[:, round] = states = chains.swept(states, thinning)
    if chains.constrained:
        _warn_if_stuck(graph, (found != first[:, None]).any((1, 2)), marginals[: len(graph.unary)], count)
    return found.reshape(len(found), -1)[:, :count]
