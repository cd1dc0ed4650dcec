"""Mean field with a number for each atom, on rules that are contracted: a lower bound, marginals and an estimate."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import jax
import numpy as np

from lifted_jax._errors import Refusal, within_limits
from lifted_jax._methods.rules.ascent import Ascent
from lifted_jax._methods.rules.planes import relaxed_chances
from lifted_jax._rules.field import ByPredicate, plan_field
from lifted_jax._rules.tying import Tying, dense_tyings
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.bounds import Bounds, Estimate
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step, TiedChances

# Each start is a share of the unary log-odds, a shift and the deviation of some noise, which breaks symmetries.
# The plain one is taken twice, once gradually. Then come a nearly empty world and a nearly full one,
# since rules often have a phase near each.
_PLAIN = 1.0, 0.0, 0.05
_STARTS = (_PLAIN, _PLAIN, (0.0, -12.0, 0.05), (0.0, 12.0, 0.05), (1.0, 0.0, 2.0), (1.0, -3.0, 2.0))
_LARGE_STARTS = 4  # of them are tried if a step is slow
_QUICK_WORK = 1e8  # multiplications in a step that is not
_TRIAL_STEPS = 5  # in each phase of a later start on such a model, until it leads
_HOPE = 3  # A later start is dropped unless this many more gains like its last would put it ahead.
_SLIGHT = 1e-4  # of the entropy. A slow phase that gains less does not narrow the interval noticeably.


@dataclass(frozen=True, eq=False)
class Starts:
    """The ascent in hand and the best one so far.

    Attributes:
        number: Of the start in hand. One from the linear program is -1.
        until: The clock's time at which the ascent in hand must end.
    """

    tyings: Mapping[str, Tying]
    unary: ByPredicate
    current: Ascent
    best: Ascent
    number: int = 0
    until: float = math.inf


@dataclass(frozen=True, kw_only=True)
class RuleMeanField(Solver[Starts]):
    """Dense mean field from several starts."""

    role: ClassVar[Role] = Role.ALONE
    name: str = "mean-field"

    def init(self, work: Workspace, clock: Clock) -> Starts | Refusal:
        model = work.rules(clock)
        if isinstance(model, Refusal):
            return model
        tyings = dense_tyings(model)
        ascent = Ascent.of(plan_field(model, tyings, clock, work.problem.mesh), work.values, clock)
        if isinstance(ascent, Refusal):
            return ascent
        unary = ascent.unary(clock)
        relaxed = within_limits(relaxed_chances, work, clock) if model.is_stiff else None
        if relaxed is None or isinstance(relaxed, Refusal):
            ascent, number = started(ascent, unary, 0, work, clock), 0
        else:
            ascent, number = ascent.started_at(relaxed, clock), -1
        until = clock.elapsed + tuning.RULE_FIELD_SHARE * clock.remaining
        return Starts(tyings, unary, ascent, ascent, number, until)

    def step(self, state: Starts, work: Workspace, progress: Progress, clock: Clock) -> Step[Starts]:
        current, best, number, until = state.current, state.best, state.number, state.until
        is_slow, leads = current.work > _QUICK_WORK, current is best
        on_trial = is_slow and not (leads or current.penalties or current.couplings)
        current = current.advanced(clock, _TRIAL_STEPS) if on_trial else current.advanced(clock)
        # Another start must be clearly better, since it has had less time to settle.
        if leads or current.value > best.value + 1e-6 * current.entropy + current.allowance:
            best = current
        is_hopeless = current.value > -math.inf and current.value + _HOPE * current.gain < best.value
        is_late = clock.elapsed > until and (number > 0 or best.value > -math.inf)
        is_slight = is_slow and work.problem.until == "gap" and current.gain < _SLIGHT * current.entropy
        done = False
        bounds = self._offered(best, state, work) if best is current else Bounds()
        tied = best.chances and TiedChances(state.tyings, best.chances)
        if current.done or is_hopeless or is_late or is_slight:
            if number <= 0:
                is_open = number < 0 and best.value == -math.inf
                share = tuning.RULE_FIELD_SHARE if is_open else tuning.RULE_STARTS_SHARE
                until = clock.elapsed + share * clock.remaining
            number += 1
            done = is_late or number == (_LARGE_STARTS if is_slow else len(_STARTS))
            if not done:
                current = started(current, state.unary, number, work, clock)
        elif best is current and not leads:
            until = clock.elapsed + tuning.RULE_FIELD_SHARE * clock.remaining
        state = replace(state, current=current, best=best, number=number, until=until)
        return Step(state, bounds, "lower", done=done, tied=tied)

    def _offered(self, ascent: Ascent, state: Starts, work: Workspace) -> Bounds:
        bounds = ascent.bounds(work, state.tyings, self.name)
        return replace(bounds, estimate=Estimate(bounds.lower, self.name)) if bounds.witness else bounds


def started(ascent: Ascent, unary: ByPredicate, number: int, work: Workspace, clock: Clock) -> Ascent:
    """The ascent from the start with this number."""
    (share, shift, deviation), rng = _STARTS[number], work.rng(number)
    log_odds = jax.tree.map(
        lambda own: share * own + shift + deviation * rng.standard_normal(own.shape, np.float32), unary
    )
    # Hard rules and `!` arguments are slow to undo a wrong change, so with them the gradual start goes first.
    is_slow = ascent.is_constrained or any(ascent.whole.predicates[name].exclusive for name in unary)
    return ascent.started(log_odds, clock, gradually=number == (0 if is_slow else 1))
