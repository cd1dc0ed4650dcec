"""Population annealing (Hukushima and Iba 2003): weighted chains, cooled from uniform draws to temperature 1.

The *coldness* is the inverse temperature. The chains are in groups that never meet, so that each group gives its own
unbiased estimate of Z. With one chain to a group it is annealed importance sampling (Neal 2001).
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Floats, Ints, join, runs
from lifted_jax._ground.graph import Graph
from lifted_jax._ground.scoring import ground_scores, ground_terms
from lifted_jax._methods.search.sampler import Sampler
from lifted_jax._runtime.clock import Clock

LEGS = 32  # of a cooling, after each of which the weights are looked at
_PROBES = 16  # worlds show how widely the score varies at first
_EVEN = 0.15  # of a schedule's sweeps go where the last one's did, since a length that is measured can be too short
_DEGENERATE = 0.5  # of its chains still count, when a group is resampled
_SCORED_ENTRIES = 4e6  # are looked up at once
_FLATTENINGS = 0.7 ** np.arange(60)  # powers of the groups' weights


def scores_of(graph: Graph, potentials: Floats, states: Ints) -> Floats:
    """The score of each column of `states`."""
    if not any(block.wide for block in graph.blocks):
        return ground_scores(graph, potentials, states)
    parts = np.array_split(states.T, math.ceil(graph.cost * states.shape[1] / _SCORED_ENTRIES))
    sums = (sum(term.sum(-1) for term in ground_terms(graph, potentials, part)) for part in parts)
    return join(map(np.asarray, sums), float)


def log_mean(logs: Floats) -> Floats:
    """The log of the mean of the exponentials, along the last axis."""
    return np.logaddexp.reduce(logs, -1) - math.log(logs.shape[-1])


def _normalised(logs: Floats) -> Floats:
    """Shares along the last axis. They are even where all the weights are 0."""
    weights = np.exp(np.nan_to_num(logs) - np.nan_to_num(logs).max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def _effective(shares: Floats) -> Floats:
    return 1 / (shares**2).sum(-1)


def _uniform(sampler: Sampler, count: int, rng: np.random.Generator) -> tuple[Ints, float]:
    """Uniform draws from the states that the unary tables allow, and the log of how many such worlds there are."""
    graph = sampler.graph
    variable, state = runs(0, graph.sizes)
    allowed = np.isfinite(sampler.potentials[graph.unary])
    choices = np.bincount(variable[allowed], minlength=len(graph.sizes))
    chosen = (choices.cumsum() - choices)[:, None] + rng.integers(
        choices[:, None], size=(len(choices), count)
    )
    return state[allowed][chosen], float(np.log(choices).sum())


class Schedule(NamedTuple):
    """The coldness that a cooling has reached after each share of its sweeps. Both run from 0 to 1."""

    shares: Floats
    coldness: Floats

    @staticmethod
    def first(sampler: Sampler, rng: np.random.Generator) -> "Schedule":
        """A schedule for a model of which nothing is known: even while it is hot, and then geometric."""
        worlds = _uniform(sampler, _PROBES, rng)[0]
        field = scores_of(sampler.graph, sampler.potentials, worlds).std() / math.sqrt(len(worlds))
        shares, rate = np.linspace(0, 1, LEGS + 1), math.log1p(2 * field) + 1e-3
        return Schedule(shares, np.expm1(rate * shares) / np.expm1(rate))

    def legs(self, sweeps: int, count: int = LEGS) -> list[Floats]:
        """The coldness of each of this many sweeps, in runs of about one length."""
        coldness = np.interp(np.arange(1, sweeps + 1) / sweeps, *self)
        return np.array_split(coldness, min(count, sweeps))


class Leg(NamedTuple):
    """Some sweeps: the coldness that they ended at, their number, and the variance that they added to a log weight."""

    coldness: float
    sweeps: int
    variance: float


@dataclass(frozen=True, eq=False)
class Population:
    """Chains at one coldness, group after group.

    Attributes:
        states: By variable and chain.
        log_weights: By group and member. The mean of a group's weights is an unbiased estimate of Z at this coldness.
        ancestors: The first chain that each descends from.
    """

    states: Ints
    scores: Floats
    log_weights: Floats
    ancestors: Ints
    legs: tuple[Leg, ...] = ()

    @staticmethod
    def hot(sampler: Sampler, groups: int, size: int, rng: np.random.Generator) -> "Population":
        """Groups of this size at coldness 0. Every variable must have a state that its unary table allows."""
        states, log_worlds = _uniform(sampler, groups * size, rng)
        scores = scores_of(sampler.graph, sampler.potentials, states)
        return Population(states, scores, np.full((groups, size), log_worlds), np.arange(groups * size))

    @property
    def coldness(self) -> float:
        return self.legs[-1].coldness if self.legs else 0.0

    @property
    def variance(self) -> float:
        """What the legs have added to the variance of one chain's log weight. It falls as 1 / sweeps at best."""
        return sum(leg.variance for leg in self.legs)

    @property
    def weights(self) -> Floats:
        """Each chain's share of the whole weight."""
        return _normalised(self.log_weights.ravel())

    @property
    def effective(self) -> float:
        """How many chains are in effect independent, if those with one ancestor count as one."""
        return float(_effective(np.bincount(self.ancestors, self.weights)))

    @property
    def schedule(self) -> Schedule:
        """A better schedule than the one that led here, by which each sweep would add the same variance.

        The variance is that of whole legs, so a coldness at which the chains move slowly gets more sweeps.
        """
        coldness, sweeps, variance = np.array(self.legs).T
        lengths = np.sqrt(sweeps * variance) + 1e-30
        shares = np.cumsum((1 - _EVEN) * lengths / lengths.sum() + _EVEN * sweeps / sweeps.sum())
        return Schedule(np.r_[0.0, shares / shares[-1]], np.r_[0.0, coldness])

    def shares(self) -> Floats:
        """The chains' weights, with the groups' flattened until half of the living groups count.

        Weights that are mostly noise would otherwise leave one group to speak for all.
        """
        logs = log_mean(self.log_weights)
        tried = _normalised(_FLATTENINGS[:, None] * logs)
        groups = tried[np.argmax(np.r_[_effective(tried[:-1]) >= np.isfinite(logs).sum() / 2, True])]
        return (groups[:, None] * _normalised(self.log_weights)).ravel()

    def resampled(self, rng: np.random.Generator, below: float = math.inf) -> "Population":
        """Resamples, systematically, each group in which less than this share of the chains still count."""
        (groups, size), shares = self.log_weights.shape, _normalised(self.log_weights)
        is_due = (_effective(shares) < below * size)[:, None]
        if not is_due.any():
            return self
        copies = np.diff(np.floor(size * shares.cumsum(1).round(12) + rng.random((groups, 1))), prepend=0)
        chosen = np.arange(groups * size).repeat(np.where(is_due, copies, 1).astype(np.int64).ravel())
        return replace(
            self,
            states=self.states[:, chosen],
            scores=self.scores[chosen],
            log_weights=np.where(is_due, log_mean(self.log_weights)[:, None], self.log_weights),
            ancestors=self.ancestors[chosen],
        )

    def cooled(self, sampler: Sampler, leg: Floats, rng: np.random.Generator, clock: Clock) -> "Population":
        """The population after a sweep at each coldness of a leg."""
        before = self.resampled(rng, _DEGENERATE)
        swept = sampler.sweep(before.states, 1 / leg, rng, clock, scores=True)
        assert swept.scores is not None
        scores = before.scores + np.pad(swept.scores, ((1, 0), (0, 0)))
        gains = np.diff(leg, prepend=self.coldness) @ scores[:-1]
        return Population(
            swept.states,
            scores[-1],
            before.log_weights + gains.reshape(self.log_weights.shape),
            before.ancestors,
            (*self.legs, Leg(float(leg[-1]), len(leg), float(gains.var()))),
        )


def annealed(
    sampler: Sampler,
    schedule: Schedule,
    sweeps: int,
    groups: int,
    size: int,
    rng: np.random.Generator,
    clock: Clock,
) -> Population:
    """A fresh population, cooled to temperature 1 in this many sweeps."""
    population = Population.hot(sampler, groups, size, rng)
    for leg in schedule.legs(sweeps):
        population = population.cooled(sampler, leg, rng, clock)
    return population
