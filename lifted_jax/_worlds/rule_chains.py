"""Samples from Gibbs chains on rules that are never grounded."""

import numpy as np

from lifted_jax._arrays import Floats, Ints, starts
from lifted_jax._errors import warn
from lifted_jax._methods.search.rule_sampler import CHAINS, RuleSampler
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.beliefs import Beliefs
from lifted_jax._solve.problem import Workspace
from lifted_jax._worlds.chains import at_most, thinned, tried
from lifted_jax._worlds.reading import Worlds, state_type

_ROUND = 8  # sweeps of a warm-up, after which the visits are planned again
_ROUNDS, _MOST_ROUNDS = 4, 32  # if time allows, and to reach worlds that keep the hard rules
_FIRST_SPACING = 2  # sweeps, which are slow here, of chains that are warm already


class _RuleChains:
    """The rule sampler's chains, with the variables of its predicates end to end. They start from the marginals."""

    def __init__(
        self, sampler: RuleSampler, marginals: Beliefs | None, work: Workspace, clock: Clock
    ) -> None:
        self._sampler, self._rng, self.families = sampler, work.rng(1), np.arange(CHAINS)
        start = sampler.start(sampler.chances(marginals), self._rng)
        self._chains = sampler.warmed(start, 1, self._rng, clock)  # which sets the pace
        affordable = clock.remaining / self.seconds(clock)
        sweeps = at_most(_ROUND * _ROUNDS, affordable / 8)
        for done in range(0, _ROUND * _MOST_ROUNDS, _ROUND):
            if (self._chains.is_feasible and done >= sweeps) or done > affordable / 3:
                break
            self._chains = sampler.warmed(self._chains, min(sweeps, _ROUND), self._rng, clock)
        self.is_feasible, self.states = self._chains.is_feasible, self._by_variable()

    def _by_variable(self) -> Ints:
        truths = [self._chains.truths[name] for name in self._sampler.forms]
        parts = [
            own.argmax(2) if form.state_shape else own[:, :, 0]
            for own, form in zip(truths, self._sampler.forms.values(), strict=True)
        ]
        return np.hstack(parts).T.astype(state_type(np.array([2, *(own.shape[2] for own in truths)])))

    def advance(self, sweeps: int, clock: Clock) -> None:
        self._chains = self._sampler.sweep(self._chains, 1, self._rng, clock, thinning=sweeps).chains
        self.states = self._by_variable()

    def add_leaps(self, clock: Clock) -> None:
        """It has none, since a cluster of atoms would need the rules to be grounded."""

    def seconds(self, clock: Clock) -> float:
        return self._sampler.seconds(self._chains, clock)

    def scores(self) -> Floats:
        """The number of true atoms, in which the phases of such rules differ."""
        return (self.states > 0).sum(0, dtype=float)


def rule_samples(
    sampler: RuleSampler, work: Workspace, count: int, marginals: Beliefs | None, clock: Clock
) -> tuple[Worlds, float] | None:
    """Samples and their effective count, unless the chains cannot keep the hard rules.

    Raises:
        LimitError: If there is no time for so many.
    """
    chains = _RuleChains(sampler, marginals, work, clock)
    if not chains.is_feasible:
        return None
    trial = tried(chains, clock.part(tuning.TRIAL_SHARE), _FIRST_SPACING)
    states, effective = thinned(chains, count, trial, clock)
    if not sampler.is_connected:
        warn(
            "Gibbs sampling changes one atom at a time, so hard rules may have kept it from some worlds",
            "the samples",
        )
    firsts = starts(np.array([len(own) for own in sampler.statuses.values()]))
    first = dict(zip(sampler.forms, firsts, strict=False))

    def worlds(name: str | None, keys: Ints) -> Ints:
        assert name is not None
        return states[first[name] + keys - sampler.model.atoms.families[name].first_key].T

    return worlds, effective
