"""Mean field as a solver: the lower bound of every method that has none of its own."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

from lifted_jax._methods.mean_field.family import VariationalFamily
from lifted_jax._methods.mean_field.relaxation import Factorised
from lifted_jax._methods.mean_field.restarts import Restarts, restart
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import Trust
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step

_HINT_GAIN = 0.3  # of the interval, that an upper bound must close before its beliefs are tried again


@dataclass(frozen=True, eq=False)
class MeanFieldState:
    current: Restarts  # on the upper bound's present classes
    best: Restarts  # on any classes so far
    hinted_at: float = math.inf  # the upper bound when its beliefs were last a start


State = MeanFieldState | None  # None before the first step


@dataclass(frozen=True, kw_only=True)
class MeanFieldSolver(Solver[State]):
    """Mean field with restarts, tied over an upper bound's classes and started from its beliefs.

    Attributes:
        gives_marginals: Whether its distribution is offered in place of the upper bound's beliefs.
        even_if_constrained: Whether that holds under hard constraints too, which tend to freeze it.
    """

    role: ClassVar[Role] = Role.LOWER
    name: str = "mean-field"
    gives_marginals: bool = False
    even_if_constrained: bool = True

    def step(self, state: State, work: Workspace, progress: Progress, clock: Clock) -> Step[State]:
        if state is None or state.current.family.named is not (progress.orbits or work.ground(clock)):
            with clock.timing("structure"):
                current = Restarts(
                    VariationalFamily.of(work, progress.orbits, clock), steps=int(state is not None)
                )
            state = MeanFieldState(current, state.best if state else current)
        current = state.current

        gap = progress.hint_bound - progress.bounds.lower
        is_new = state.hinted_at - progress.hint_bound > (0.0 if progress.upper_done else _HINT_GAIN * gap)
        takes_hint = is_new and (current.steps % 2 or current.finished)
        hint = progress.hint if takes_hint else None
        hinted_at = progress.hint_bound if takes_hint else state.hinted_at
        if hint or not current.finished:
            current = restart(current, hint, work, clock)

        best = current if current.bounds.lower >= state.best.bounds.lower else state.best
        done = progress.upper_done and current.finished and hinted_at <= progress.hint_bound
        state = MeanFieldState(current, best, hinted_at)
        return Step(state, self._offered(best), "lower", done=done, idle=current.finished)

    def _offered(self, restarts: Restarts) -> Bounds:
        bounds = restarts.bounds
        if self.gives_marginals and (self.even_if_constrained or not restarts.family.ascent.search):
            return bounds
        # Its marginals still serve if the upper bound has no beliefs.
        demoted = bounds.marginals and replace(bounds.marginals, trust=Trust.UPPER_BOUND, merit=-math.inf)
        return replace(bounds, marginals=demoted)

    def relaxation(self, state: State, work: Workspace) -> Factorised | None:
        return Factorised.at(state.best) if state else None
