"""Marginals by Gibbs sampling on rules, which correct mean field's once they are shown to be the more accurate."""

import math
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

import numpy as np

from lifted_jax._arrays import Floats
from lifted_jax._errors import Refusal
from lifted_jax._methods.search.rule_sampler import CHAINS, Chains, RuleSampler, rule_sampler, total_weight
from lifted_jax._models.theory import UNKNOWN
from lifted_jax._rules.tying import Numbers, dense_tyings
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.beliefs import Beliefs, Trust
from lifted_jax._solve.bounds import FAIRLY_SETTLED, Bounds
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step
from lifted_jax._solve.tied_beliefs import tied_beliefs

_BURN_IN = 8  # sweeps, from a start that has mean field's marginals already
_LEAST_SWEEPS = 16  # after those, before the marginals are judged
_SETTLING_SWEEPS = 64  # are the fewest after which they count as settled, since chains can drift together
_MOST_SWEEPS = 20_000  # Chains that still disagree after these are caught in modes.
_MOST_BURN_IN = 128  # sweeps, to reach worlds that keep the hard rules
_ROUND_SECONDS = 0.5
_TOO_SLOW = Refusal("its sweeps would be slow")


@dataclass(frozen=True, eq=False)
class Sums:
    """The chains, with the `rival` marginals that they started from, and their sums of conditionals so far.

    Attributes:
        burnt, terms: The sweeps before those sums, and in them.
        seconds: What is left of the solver's share of the time.
        has_led: Whether the run has been given marginals.
    """

    chains: Chains
    rival: dict[str, Floats]
    seconds: float
    burnt: int = 0
    terms: int = 0
    sums: dict[str, Floats] = field(default_factory=dict)
    has_led: bool = False


class _Verdict(NamedTuple):
    """A predicate's sampled marginals, and whether they are nearer to the truth than the rival ones.

    Attributes:
        error: The root mean square of their standard errors.
        relative: The error of a marginal of one half from as many samples. It is not small just for rare atoms.
    """

    mean: Floats
    wins: bool
    error: float
    relative: float


def _verdict(means: Floats, rival: Floats, unknown: int) -> _Verdict:
    mean = means.mean(0).clip(0, 1)
    noise = float(means.var(0, ddof=1).sum()) / CHAINS
    # The two errors are independent, so their squares add up to the squared distance.
    wins = float(np.square(mean - rival).sum()) > 2 * noise
    relative = math.sqrt(noise / max(4 * float((mean * (1 - mean)).sum()), 1.0))
    return _Verdict(mean, wins, math.sqrt(noise / unknown), relative)


@dataclass(frozen=True, kw_only=True)
class RuleGibbs(Solver[Sums | None]):
    """Samples until its chains agree, or its share of the time is spent. That is larger if it `is_last`."""

    role: ClassVar[Role] = Role.ALONE
    name: str = "gibbs"
    is_last: bool = False

    def step(
        self, state: Sums | None, work: Workspace, progress: Progress, clock: Clock
    ) -> Step[Sums | None] | Refusal:
        if isinstance(sampler := rule_sampler(work, clock), Refusal):
            return sampler
        if state is None:
            if isinstance(first := _started(sampler, work, progress, self.is_last, clock), Refusal):
                return first
            sampler.prepare(first.chains, clock)
            return Step(first, Bounds(), "estimate", idle=True)  # so that a first upper bound comes meanwhile
        if not state.chains.is_feasible and state.burnt >= _MOST_BURN_IN:
            return Refusal("its chains found no worlds that keep the hard rules")
        begin, marginals, settled = clock.busy, None, False
        state = _advanced(state, sampler, work.rng(self.is_last, 1, state.burnt + state.terms), clock)
        if state.terms >= _LEAST_SWEEPS:
            marginals, settled = self._judged(state, sampler, work)
        state = replace(state, has_led=marginals is not None, seconds=state.seconds - (clock.busy - begin))
        done = settled or state.seconds <= 0 or state.terms >= _MOST_SWEEPS
        return Step(state, Bounds(marginals=marginals), "estimate", done=done, settled=settled)

    def _judged(self, state: Sums, sampler: RuleSampler, work: Workspace) -> tuple[Beliefs | None, bool]:
        """Each predicate's better marginals, unless all are the rival's, and whether more sweeps are of no use."""
        verdicts = {
            name: _verdict(
                state.sums[name] / total_weight(state.terms), state.rival[name], (own == UNKNOWN).sum()
            )
            for name, own in sampler.statuses.items()
        }
        relative = max(each.relative for each in verdicts.values())
        settled = relative <= FAIRLY_SETTLED and state.terms >= _SETTLING_SWEEPS
        if not (state.has_led or any(each.wins for each in verdicts.values())):
            return None, settled
        chances = {
            name: Numbers(
                sampler.forms[name].by_argument(each.mean if each.wins else state.rival[name]), np.zeros(0)
            )
            for name, each in verdicts.items()
        }
        # Chains that agree closely outrank the estimates of later methods, whose error is not measured.
        merit = float(relative <= tuning.RULE_CHAINS_TRUSTED)
        model, error = sampler.model, max(1e-12, *(each.error for each in verdicts.values()))
        beliefs = tied_beliefs(model.atoms, dense_tyings(model), chances, self.name, Trust.ESTIMATE, merit)
        # A stated error would keep a run going after its gap has closed.
        return replace(beliefs, error=error * (work.problem.until == "marginals")), settled


def _advanced(state: Sums, sampler: RuleSampler, rng: np.random.Generator, clock: Clock) -> Sums:
    """The state after more burn-in, or after a round that at most doubles its sums."""
    seconds = min(_ROUND_SECONDS, state.seconds, clock.remaining / 2)
    affordable = max(seconds / sampler.seconds(state.chains, clock), 1)
    if state.burnt < _BURN_IN or not state.chains.is_feasible:
        count = int(min(_BURN_IN, affordable))
        chains = sampler.warmed(state.chains, count, rng, clock)
        return replace(state, chains=chains, burnt=state.burnt + count)
    count = int(min(max(state.terms, _LEAST_SWEEPS), affordable))
    chains, sums = sampler.sweep(state.chains, count, rng, clock, state.terms)
    sums = {name: state.sums.get(name, 0.0) + own.astype(np.float64) for name, own in sums.items()}
    return replace(state, chains=chains, sums=sums, terms=state.terms + count)


def _started(
    sampler: RuleSampler, work: Workspace, progress: Progress, is_last: bool, clock: Clock
) -> Sums | Refusal:
    """Chains from the run's marginals, if those may gain and there is time to show it."""
    rival = progress.bounds.marginals
    if progress.settled or (rival and rival.trust == Trust.EXACT):
        return Refusal("the marginals have settled")
    if not sampler.is_connected:
        return Refusal("single moves may not cross the model's hard constraints")
    compiling = max(clock.longest_compilation, tuning.LOADING_SECONDS)
    precedes_bounds = work.problem.until == "gap" and not is_last
    if precedes_bounds and compiling > tuning.RULE_CHAINS_COMPILING * clock.remaining:
        return Refusal("the bounds need the time that is left")
    seconds = (tuning.RULE_CHAINS_LAST_SHARE if is_last else tuning.RULE_CHAINS_SHARE) * clock.remaining
    most = seconds / (_BURN_IN + _LEAST_SWEEPS)
    if sampler.seconds(None, clock) > most:
        return _TOO_SLOW
    with clock.timing("structure"):
        guess = sampler.chances(rival)
        chains = sampler.start(guess, work.rng(is_last))
    return Sums(chains, guess, seconds) if sampler.seconds(chains, clock) <= most else _TOO_SLOW
