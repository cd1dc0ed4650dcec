"""Samples from Gibbs chains on rules that are never grounded."""

import math

import numpy as np

from lifted_jax._arrays import Ints
from lifted_jax._errors import LimitError, argument, warn
from lifted_jax._methods.search.rule_sampler import CHAINS, Chains, RuleSampler
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import Beliefs
from lifted_jax._solve.problem import Workspace
from lifted_jax._worlds.gibbs import at_most
from lifted_jax._worlds.reading import Worlds, state_type

_ROUND = 8  # sweeps of a burn-in, after which the visits are planned again
_ROUNDS, _THINNING = 8, 8  # if time allows
_MOST_ROUNDS = 32  # to reach worlds that keep the hard rules


def _burnt_in(
    sampler: RuleSampler, marginals: Beliefs | None, rng: np.random.Generator, clock: Clock
) -> Chains:
    chains = sampler.warmed(
        sampler.start(sampler.chances(marginals), rng), 1, rng, clock
    )  # which sets the pace
    affordable = clock.remaining / sampler.seconds(chains, clock)
    sweeps = at_most(_ROUND * _ROUNDS, affordable / 5)
    for done in range(0, _ROUND * _MOST_ROUNDS, _ROUND):
        if (chains.is_feasible and done >= sweeps) or done > affordable / 3:
            break
        chains = sampler.warmed(chains, min(sweeps, _ROUND), rng, clock)
    return chains


def rule_samples(
    sampler: RuleSampler, work: Workspace, count: int, marginals: Beliefs | None, clock: Clock
) -> Worlds | None:
    """Draws samples from a few chains that are burnt in and thinned, unless those cannot keep the hard rules.

    Raises:
        LimitError: If there is no time for so many.
    """
    families, rng = {name: sampler.model.atoms.families[name] for name in sampler.forms}, work.rng(1)
    chains, rounds = _burnt_in(sampler, marginals, rng, clock), math.ceil(count / CHAINS)
    if not chains.is_feasible:
        return None
    if rounds > (affordable := 0.7 * max(clock.remaining, 0) / sampler.seconds(chains, clock)):
        cause = f"Gibbs sampling has time for about {affordable * CHAINS:,.0f} samples"
        raise LimitError(f"{cause}; ask for fewer, or raise {argument('time_limit')}")
    thinning = at_most(_THINNING, affordable / 2 / rounds)
    found = {
        name: np.empty((rounds, CHAINS, family.count), state_type(np.array([family.states])))
        for name, family in families.items()
    }
    for number in range(rounds):
        chains = sampler.sweep(chains, 1, rng, clock, thinning=thinning).chains
        for name, truths in chains.truths.items():
            found[name][number] = truths.argmax(2) if families[name].predicate.exclusive else truths[:, :, 0]
    if not sampler.is_connected:
        warn(
            "Gibbs sampling changes one atom at a time, so hard rules may have kept it from some worlds",
            "the samples",
        )

    def worlds(name: str | None, keys: Ints) -> Ints:
        assert name is not None
        return found[name].reshape(rounds * CHAINS, -1)[:count, keys - families[name].first_key]

    return worlds
