"""A solver that finds both sides at once, for a model whose whole interaction is one forest of groups."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lifted_jax._arrays import Floats
from lifted_jax._errors import Refusal, too_many_entries, unsatisfiable
from lifted_jax._methods.counts.finding import SOURCE
from lifted_jax._methods.counts.model import CountModel
from lifted_jax._methods.counts.relaxation import NestedRelaxation
from lifted_jax._methods.counts.worlds import even_draws, scored
from lifted_jax._numerics import MARGINAL_TOLERANCE, ROUNDING, is_log_zero, potentials_of, precision
from lifted_jax._objectives.counts.nested import FROZEN
from lifted_jax._objectives.counts.programs import both_sides
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.pace import host_pace
from lifted_jax._solve.beliefs import Beliefs, Trust
from lifted_jax._solve.bounds import Bounds, merge
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step

_TERMS_AN_ENTRY = 6  # of a direct sum, with its gradient, take as long as one entry of host elimination
_FIRST_TERMS = 1200  # for each variable: enough for groups of 2,000
_EXACT_TERMS = 4e9  # by default
_LEGIBLE = 1e13  # a scaled score up to which rounding leaves the marginals near 0 and 1
_NUDGE = 30.0  # between the scaled fields of variables that would tie


@dataclass(frozen=True, eq=False)
class Nested:
    """The state of the solver for nested groups."""

    model: CountModel
    direct: int  # levels, in the next step or, once done, in the last


@dataclass(frozen=True, kw_only=True)
class NestedCounts(Solver[Nested]):
    """Solves one forest of groups.

    Small groups are summed directly and large ones by FFT, and then all directly if time allows.

    If `exactly`, it goes straight to the direct sums, or refuses.
    """

    role: ClassVar[Role] = Role.ALONE
    name: str = SOURCE
    exactly: bool = False

    def init(self, work: Workspace, clock: Clock) -> Nested | Refusal:
        model = CountModel.of(work, clock)
        if not model.is_nested:
            return Refusal("counts are exact only where nested groups are all that joins the variables")
        (schedule,) = model.schedules
        if not self.exactly:
            first = min(_FIRST_TERMS * len(schedule.leaves), affordable_terms(work, clock))
            return Nested(model, schedule.direct_levels(first))
        limit = work.problem.max_entries or _EXACT_TERMS
        if schedule.costs.sum() > limit:
            return Refusal(str(too_many_entries(schedule.costs.sum(), int(limit))))
        return Nested(model, len(schedule.levels))

    def step(self, state: Nested, work: Workspace, progress: Progress, clock: Clock) -> Step[Nested]:
        model, (schedule,) = state.model, state.model.schedules
        potentials = potentials_of(model.forms, work.values)
        arguments = engine.upload((model.network, schedule.forest(state.direct)))

        def run(potentials: Floats) -> tuple[float, float, float, Floats]:
            low, high, magnitude, marginals = engine.run(clock, both_sides, *arguments, potentials)
            if is_log_zero(high):
                raise unsatisfiable()
            return float(low), float(high), float(magnitude), marginals

        rounding = model.roundings(with_members=False) * ROUNDING
        if work.task == "sum":
            low, high, magnitude, marginals = run(potentials)
            bounds = Bounds.above(high, rounding * magnitude, self.name)
            if not is_log_zero(low):
                exact = high - low <= precision(0.0) and rounding * magnitude < MARGINAL_TOLERANCE
                marginals = (marginals / np.repeat(model.graph.copies, 2)).clip(0, 1)
                beliefs = Beliefs(
                    model.names.layout, marginals, self.name, Trust.EXACT if exact else Trust.ESTIMATE
                )
                bounds = merge(bounds, Bounds.below(low, rounding * magnitude, self.name))
                bounds = merge(bounds, Bounds(marginals=beliefs))
        else:
            # ln Z of the scores times β, over β, falls to the MAP value.
            _, high, magnitude, _ = run(FROZEN * potentials)
            bounds = Bounds.above(high / FROZEN, rounding * magnitude / FROZEN, self.name)
            scaled = potentials * (_LEGIBLE / (magnitude / FROZEN + 1))
            for nudge in (0.0, _NUDGE * model.network.variables):
                if not bounds.meet:
                    scaled[model.network.fields[1]] += nudge * (even_draws(model.network.variables) - 0.5)
                    states = run(scaled)[3].reshape(-1, 2).argmax(1)
                    bounds = merge(bounds, scored(model, potentials, states, states[:0], self.name))
        finer = schedule.direct_levels(affordable_terms(work, clock))
        done = finer <= state.direct
        return Step(
            state if done else Nested(model, finer), bounds, "count", schedule.cost(state.direct), done
        )

    def relaxation(self, state: Nested, work: Workspace) -> NestedRelaxation:
        return NestedRelaxation(state.model, state.direct)


def affordable_terms(work: Workspace, clock: Clock) -> float:
    """The terms that fit in half the time left."""
    runs = 1 if work.task == "sum" else 3
    terms = _TERMS_AN_ENTRY * clock.remaining / (2 * runs * host_pace(clock))
    return min(terms, work.problem.max_entries or (_EXACT_TERMS if terms == math.inf else math.inf))
