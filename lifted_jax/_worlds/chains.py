"""Samples from the chains of any sampler, which are as far apart as the chains are measured to need."""

import contextlib
import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from lifted_jax._arrays import Floats, Ints
from lifted_jax._errors import LimitError, argument
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._solve import tuning
from lifted_jax._worlds.effective import effective_count


class Chains(Protocol):
    """Chains at temperature 1, on a ground graph or on rules.

    Attributes:
        states: By variable and chain, in the smallest type that holds them.
        families: A label for each chain. Those with a common past have the same one.
    """

    states: Ints
    families: Ints

    def advance(self, sweeps: int, clock: Clock) -> None:
        """Moves every chain on by so many sweeps."""

    def add_leaps(self, clock: Clock) -> None:
        """Adds to its sweeps any costlier moves that it has, which change many variables at once."""

    def seconds(self, clock: Clock) -> float:
        """The time of a sweep of all the chains."""
        ...

    def scores(self) -> Floats:
        """Each chain's score, or another sum over its variables that changes slowly."""
        ...


class Draws(NamedTuple):
    """Samples by variable and sample, and how many independent ones they are worth."""

    states: Ints
    effective: float


class Trial(NamedTuple):
    """What a trial of some chains showed.

    Attributes:
        spacing: The sweeps between its draws.
        memory: How many of those draws were worth one that is independent.
    """

    spacing: int = tuning.FIRST_SPACING
    memory: float = math.inf

    @property
    def mixes(self) -> bool:
        """Whether the chains forget where they were."""
        return self.memory <= tuning.MIXED_MEMORY


def at_most(wanted: int, affordable: float) -> int:
    """Rounds what is affordable down to a power of two, so that a busy machine seldom changes what a seed gives."""
    return min(wanted, 2 ** int(math.log2(min(max(affordable, 1), 2 * wanted))))


def _rounds(chains: Chains, count: int, spacing: Callable[[int], int], clock: Clock) -> tuple[Ints, Floats]:
    """The states by variable, and the scores by round and chain. The `spacing` is told how many rounds are left."""
    found, scores = np.empty((len(chains.states), count, len(chains.families)), chains.states.dtype), []
    for round in range(count):
        chains.advance(spacing(count - round), clock)
        found[:, round] = chains.states
        scores.append(chains.scores())
    return found.reshape(len(found), -1), np.array(scores)


def _drift(scores: Floats) -> float:
    """The squared change of the mean score from the first half of the rounds to the second, in its standard errors."""
    change = np.subtract(*(half.mean(0) for half in np.array_split(scores, 2)))
    noise = 4 * scores.var(1, ddof=1).mean() / scores.size + (1e-9 * np.abs(scores).max()) ** 2 + 1e-300
    return float(change.mean() ** 2 / noise)


def tried(chains: Chains, clock: Clock, spacing: int = tuning.FIRST_SPACING) -> Trial:
    """Burns the chains in, with draws ever further apart until those are nearly independent or the time is up."""
    rounds, trial = tuning.TRIAL_ROUNDS, Trial()
    with contextlib.suppress(OutOfTime):
        spacing = at_most(spacing, clock.remaining / chains.seconds(clock) / (3 * rounds))
        chains.advance(rounds * spacing, clock)
        while True:
            states, scores = _rounds(chains, rounds, lambda _, spacing=spacing: spacing, clock)
            effective = effective_count(states, np.arange(scores.size) % scores.shape[1], scores.ravel())
            # Chains that drift together agree with one another, and are still far from the model.
            trial = Trial(spacing, max(scores.size / effective, _drift(scores) / tuning.CHANCE_DRIFT))
            is_stuck = trial.memory > tuning.STUCK_MEMORY and spacing >= tuning.STUCK_SPACING
            spacing *= 2
            if trial.memory <= tuning.SHORT_MEMORY or is_stuck or spacing > tuning.MOST_SPACING:
                break
            chains.add_leaps(clock)
            if rounds * spacing * chains.seconds(clock) > clock.remaining:
                break
    return trial


def thinned(chains: Chains, count: int, trial: Trial, clock: Clock) -> Draws:
    """Draws samples, further apart than in the trial if the time allows.

    Raises:
        LimitError: If there is no time for so many.
    """
    width = len(chains.families)
    rounds = math.ceil(count / width)
    if rounds > (affordable := 0.7 * max(clock.remaining, 0) / chains.seconds(clock)):
        cause = f"Gibbs sampling has time for about {affordable * width:,.0f} samples"
        raise LimitError(f"{cause}; ask for fewer, or raise {argument('time_limit')}")
    wanted = trial.spacing * (2 if trial.memory <= tuning.SHORT_MEMORY else 4)
    wanted = wanted if trial.mixes else tuning.STUCK_SPACING

    def spacing(left: int) -> int:
        return at_most(wanted, tuning.THINNING_SHARE * clock.remaining / chains.seconds(clock) / left)

    states, scores = _rounds(chains, rounds, spacing, clock)
    families = np.tile(chains.families, rounds)[:count]
    return Draws(states[:, :count], effective_count(states[:, :count], families, scores.ravel()[:count]))
