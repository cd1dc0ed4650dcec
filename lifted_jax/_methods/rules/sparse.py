"""Mean field on rules whose atoms are too many for a number each: it ascends, refines the tyings, and goes on."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

from lifted_jax._errors import Refusal, within_limits
from lifted_jax._methods.rules.ascent import Ascent
from lifted_jax._methods.rules.refinement import Guess
from lifted_jax._rules.field import plan_field
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.bounds import Bounds, Estimate
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step, TiedChances

_CHAINED = (
    8  # refinements before one ascent, at most, while they imply atoms. Each doubles the length of a chain.
)
_SHIFTS = (-40.0, 40.0)  # Rules often have a phase near the empty world, and one near the full one.
_TRIAL_STEPS = 3  # from each of those


@dataclass(frozen=True, eq=False)
class Round:
    """An ascent on one tying.

    Attributes:
        begin: The clock's time at which its tying was first looked for.
        until: The time after which no other round starts, if there is a bound.
        best: The value of the best earlier phase.
        shifts: The log-odds of the other starts that are still to be tried.
    """

    guess: Guess
    ascent: Ascent
    begin: float
    until: float
    best: float = -math.inf
    shifts: tuple[float, ...] = _SHIFTS


@dataclass(frozen=True, kw_only=True)
class SparseMeanField(Solver[Round]):
    """Mean field with a number for each tuple of classes, and one for each atom that is listed."""

    role: ClassVar[Role] = Role.ALONE
    name: str = "mean-field"

    def init(self, work: Workspace, clock: Clock) -> Round | Refusal:
        model, begin = work.rules(clock), clock.elapsed
        if isinstance(model, Refusal):
            return model
        if model.others:
            return Refusal(f"{model.others[0][0].text} cannot be contracted")
        until = begin + tuning.RULE_FIELD_SHARE * clock.remaining
        coarse = Guess.first(model, work.values, clock)
        guess = _refined(coarse, clock)
        if isinstance(ascent := within_limits(_started, guess, work, clock), Refusal):
            guess, ascent = coarse, _started(coarse, work, clock)
        return ascent if isinstance(ascent, Refusal) else Round(guess, ascent, begin, until)

    def step(self, state: Round, work: Workspace, progress: Progress, clock: Clock) -> Step[Round]:
        if not state.ascent.done:
            ascent = state.ascent.advanced(clock)
        elif state.shifts and not state.ascent.is_constrained and clock.elapsed < state.until:
            ascent = _better_of(state.ascent, state.guess, state.shifts[0], clock)
            state = replace(state, shifts=state.shifts[1:])
        else:
            return self._next_round(state, work, clock)
        # A finer tying starts from guesses, so its first phases may be behind.
        if ascent.value == -math.inf or ascent.value < state.best:
            is_late = clock.elapsed > state.until and state.best > -math.inf
            return Step(replace(state, ascent=ascent), Bounds(), "lower", done=is_late)
        bounds = ascent.bounds(work, state.guess.tyings, self.name)
        # No chance favours an atom here, and pooling would be dear at this size.
        marginals = bounds.marginals and replace(bounds.marginals, worth_pooling=False)
        bounds = replace(bounds, marginals=marginals, estimate=Estimate(bounds.lower, self.name))
        tied = TiedChances(state.guess.tyings, ascent.chances)
        is_late = clock.elapsed > state.until and ascent.gain < math.inf
        return Step(
            replace(state, ascent=ascent, best=ascent.value), bounds, "lower", done=is_late, tied=tied
        )

    def _next_round(self, state: Round, work: Workspace, clock: Clock) -> Step[Round]:
        begin, last = clock.elapsed, Step(state, Bounds(), "split", done=True)
        if state.best > -math.inf and 2 * begin - state.begin > state.until:
            return last
        with clock.timing("structure"):
            guess = _refined(state.guess.ascended(state.ascent.chances), clock)
            if guess.gain < tuning.RULE_REFINEMENT_GAIN:
                return last
            if isinstance(ascent := within_limits(_started, guess, work, clock), Refusal):
                return last
        return Step(replace(state, guess=guess, ascent=ascent, begin=begin), Bounds(), "split")


def _better_of(ascent: Ascent, guess: Guess, shift: float, clock: Clock) -> Ascent:
    """The ascent, unless one that starts with these log-odds in all the cells is soon ahead."""
    start = {name: own._replace(tied=0 * own.tied + shift) for name, own in guess.log_odds().items()}
    if shift > 0:
        start = {name: own._replace(listed=own.listed.clip(shift)) for name, own in start.items()}
    trial = ascent.started(start, clock).advanced(clock, _TRIAL_STEPS)
    return trial if trial.value > ascent.value + tuning.RULE_REFINEMENT_GAIN else ascent


def _refined(guess: Guess, clock: Clock) -> Guess:
    """A finer guess, which also lists what the atoms that it finds likely imply in turn."""
    most = min(guess.listed + max(guess.listed, tuning.NEW_LISTED_ATOMS), tuning.MOST_LISTED_ATOMS)
    gain = 0.0
    for number in range(_CHAINED):
        guess = guess.refined(max(most - guess.listed, 0), clock, splits=number == 0)
        gain += guess.gain
        if not guess.implied or guess.listed >= most:
            break
    return replace(guess, gain=gain)


def _started(guess: Guess, work: Workspace, clock: Clock) -> Ascent | Refusal:
    ascent = Ascent.of(plan_field(guess.model, guess.tyings, clock), work.values, clock)
    return ascent if isinstance(ascent, Refusal) else ascent.started(guess.log_odds(), clock)
