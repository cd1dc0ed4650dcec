"""Chains that are drawn from a tempered population, and so are in each mode as often as its weight asks."""

import contextlib
import math

import numpy as np

from lifted_jax._arrays import Ints
from lifted_jax._methods.search.penalties import Penalised
from lifted_jax._methods.search.population import Population, Schedule, annealed
from lifted_jax._methods.search.sampler import Sampler
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._solve import tuning
from lifted_jax._worlds.chains import at_most
from lifted_jax._worlds.reading import BATCH_ENTRIES

_GROUPS = 8  # that never meet, so that a few families outlive any resampling
_LEAST_CHAINS, _FIRST_SWEEPS = 32, 64
_GROWTH = 4  # of the sweeps, from one cooling to the next
_OVERRUN = 0.85  # of the time left may go to finishing a cooling that is slower than planned


def _population(
    sampler: Sampler, chains: int, enough: float, rng: np.random.Generator, clock: Clock
) -> Population | None:
    """The last of ever slower coolings that left any possible world. They stop once `enough` chains count."""
    penalised, best = Penalised.of(sampler.graph, sampler.potentials), None
    penalty, sweeps, schedule = penalised.first_penalty, _FIRST_SWEEPS, None
    planned, clock = clock.part(tuning.TEMPERING_SHARE), clock.part(_OVERRUN)
    with contextlib.suppress(OutOfTime):
        while True:
            sampler = penalised.sampler(penalty, clock) if penalised.constraints else sampler
            schedule, begin = schedule or Schedule.first(sampler, rng), clock.busy
            cooled = annealed(sampler, schedule, sweeps, _GROUPS, chains // _GROUPS, rng, clock)
            if np.isfinite((kept := penalised.kept(cooled)).log_weights).any():
                best = kept
                if sweeps > _FIRST_SWEEPS and kept.effective >= enough:
                    break
            affordable = sweeps * planned.remaining / (clock.busy - begin + 1e-6)
            if affordable < sweeps or sweeps >= tuning.MOST_COOLING_SWEEPS:
                break
            # A cooling that would leave too little for a slower one takes all the time.
            is_last = affordable < 3 * _GROWTH * sweeps
            sweeps = int(affordable) if is_last else _GROWTH * sweeps
            schedule, penalty = cooled.schedule, penalised.next_penalty(penalty, cooled)
    return best


def tempered_states(
    sampler: Sampler, count: int, seconds: float, rng: np.random.Generator, clock: Clock
) -> tuple[Ints, Ints] | None:
    """Up to `count` worlds and the ancestor of each, if there is time to cool chains. One sweeps in `seconds`."""
    affordable = tuning.TEMPERING_SHARE * clock.remaining / seconds
    if affordable < _LEAST_CHAINS * _GROWTH * _FIRST_SWEEPS:
        return None
    wanted = np.clip(2 ** math.ceil(math.log2(2 * count)), *tuning.TEMPERED_CHAINS)
    most = min(affordable / tuning.SLOW_COOLING_SWEEPS, 4 * BATCH_ENTRIES / sampler.work)
    chains = max(at_most(int(wanted), most), _LEAST_CHAINS)
    if (population := _population(sampler, chains, chains / 2, rng, clock)) is None:
        return None
    count, shares = min(count, chains), population.shares().cumsum()
    chosen = rng.permutation(np.searchsorted(shares, shares[-1] * (np.arange(count) + rng.random()) / count))
    return population.states[:, chosen], population.ancestors[chosen]
