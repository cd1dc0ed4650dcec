"""A solver that tightens each side in turn, for a count model with overlapping groups, many states or links."""

import math
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from lifted_jax._arrays import Floats
from lifted_jax._errors import unsatisfiable
from lifted_jax._methods.counts.finding import SOURCE
from lifted_jax._methods.counts.model import CountModel
from lifted_jax._methods.counts.names import CountMarginals
from lifted_jax._methods.counts.relaxation import MixedRelaxation
from lifted_jax._methods.counts.worlds import drawn_slots, even_draws, scored
from lifted_jax._numerics import ROUNDING, is_log_zero, potentials_of
from lifted_jax._objectives.counts.programs import Above, Below, BoundSide, Reached, optimise
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.pace import affordable, device_pace, note_pace
from lifted_jax._solve.beliefs import Beliefs, Trust
from lifted_jax._solve.bounds import Bounds, merge
from lifted_jax._solve.optima import Optima
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Saved, Solver, Step

TERMS = 2e7  # in the direct sums of a forest that is evaluated many times
_FIRST_EVALUATIONS = 8  # in a phase, few so that a first bound comes early
_PHASE_SHARE = 0.15  # of the time limit, at most
_STALLED = 2e-3  # of the width: a smaller gain ends a side's descent
_PUSHES = 0.0, 4.0, -4.0  # on all log odds, for the starts of mean field. Attraction has a mode at each end
_COOLING = 4.0  # the factor on the inverse temperature, from one round to the next
_COLDEST = 1e4  # inverse temperature, for MAP


@dataclass(frozen=True, eq=False)
class SideState:
    """One side's progress."""

    side: BoundSide
    point: Floats
    last: Reached | None = None
    stalled: bool = False
    phases: int = 0


@dataclass(frozen=True, eq=False)
class Mixed:
    """The state of `MixedCounts`.

    `starts` counts those of mean field. For MAP the scores are multiplied by `beta`, which rises.
    """

    model: CountModel
    potentials: Floats
    above: SideState
    below: SideState | None
    starts: int = 0
    beta: float = 1.0
    seconds: float = 0.0
    optima: Optima = field(default_factory=Optima)


@dataclass(frozen=True, kw_only=True)
class MixedCounts(Solver[Mixed]):
    """Bounds a count model from each side in turn, until neither gains or a `time_share` of the limit has passed."""

    role: ClassVar[Role] = Role.ALONE
    name: str = SOURCE
    time_share: float = 1.0
    most_evaluations: int = 200  # in a phase

    def init(self, work: Workspace, clock: Clock) -> Mixed:
        model = CountModel.of(work, clock)
        choices = model.network.choices
        above = Above(model.network, model.cover(min(TERMS, work.problem.max_entries or TERMS)))
        descents = [SideState(above, np.zeros(above.size)), None]
        if model.table_schedules is not None:
            forests = (schedule.forest(schedule.direct_levels(TERMS)) for schedule in model.table_schedules)
            typical = np.bincount(choices.cell) / np.bincount(choices.slot_cell)
            below = Below(model.network, next(forests, None), (1 + typical[choices.slot_cell]) ** -0.5)
            descents[1] = SideState(below, np.zeros(below.size), stalled=True)
        return Mixed(model, potentials_of(model.forms, work.values), *descents)

    def step(self, state: Mixed, work: Workspace, progress: Progress, clock: Clock) -> Step[Mixed]:
        begin = clock.elapsed
        above, below = state.above, state.below
        goes_below = below is not None and above.last is not None and _is_turn_below(state, work)
        if below is not None and goes_below:
            if below.stalled:
                below = replace(below, point=_start(state), last=None)
                state = replace(state, starts=state.starts + 1)
            descent = self._descend(below, state, progress, clock)
            state = replace(state, below=descent)
        else:
            descent = self._descend(above, state, progress, clock)
            state = replace(state, above=descent)
        bounds = self._bounds(descent, state, work)
        if goes_below and bounds.marginals and descent.last:
            binary = np.nan_to_num(descent.last.marginals[: 2 * state.model.network.variables])
            optima = state.optima.with_optimum(
                bounds.marginals, binary / np.repeat(state.model.graph.copies, 2)
            )
            state, bounds = replace(state, optima=optima), replace(bounds, marginals=optima.marginals)
        if work.task == "map" and state.beta < _COLDEST and state.above.stalled and _is_done_below(state):
            state = _cooled(state)
        state = replace(state, seconds=state.seconds + clock.elapsed - begin)
        tried = state.below is None or state.below.phases > 0
        done = (state.above.stalled and _is_done_below(state)) or (
            tried and state.seconds > self.time_share * clock.limit
        )
        return Step(state, bounds, "lower" if goes_below else "optimise", state.model.cost(TERMS), done)

    def _descend(self, descent: SideState, state: Mixed, progress: Progress, clock: Clock) -> SideState:
        kernel, work = f"{self.name} {descent.side.sign}", state.model.cost(TERMS)
        wanted = min(_FIRST_EVALUATIONS * 3**descent.phases, self.most_evaluations)
        if kernel in clock.paces:
            wanted = min(
                wanted,
                max(_FIRST_EVALUATIONS, _PHASE_SHARE * clock.limit / (work * device_pace(clock, kernel))),
            )
        budget = affordable(clock, kernel, work, wanted) if kernel in clock.paces else np.int32(wanted)
        before = clock.seconds["optimise"]
        reached = Reached(
            *engine.run(clock, optimise, descent.side, descent.point, state.beta * state.potentials, budget)
        )
        note_pace(clock, kernel, work * int(reached.evaluations), clock.seconds["optimise"] - before)
        gain = descent.side.sign * (descent.last.value - reached.value) if descent.last else math.inf
        width = min(state.beta * progress.bounds.width, abs(reached.value))
        stalled = not gain > _STALLED * width or reached.evaluations < budget
        return SideState(descent.side, np.asarray(reached.point), reached, bool(stalled), descent.phases + 1)

    def _bounds(self, descent: SideState, state: Mixed, work: Workspace) -> Bounds:
        model, reached, is_above = state.model, descent.last, descent.side.sign > 0
        assert reached is not None
        if is_above and is_log_zero(reached.value / state.beta):
            raise unsatisfiable()
        if is_log_zero(reached.value) or not np.isfinite(reached.value):
            return Bounds()
        allowance = model.roundings(with_members=not is_above) * ROUNDING * reached.magnitude
        side = float(reached.value / state.beta), float(allowance / state.beta), self.name
        binary = 2 * model.network.variables
        known = np.nan_to_num(reached.marginals).clip(0)
        known[:binary] /= np.repeat(model.graph.copies, 2)
        shares = np.asarray(reached.log_shares), np.asarray(reached.log_scales)
        if work.task == "map":
            bounds = Bounds.above(*side) if is_above else Bounds()
            slots = drawn_slots(model.network.choices, known[binary:], shares[0])
            for draws in (0.5, even_draws(binary // 2)):
                bounds = merge(
                    bounds, scored(model, state.potentials, 1 * (known[1:binary:2] > draws), slots, self.name)
                )
            return bounds
        probabilities = CountMarginals(model.names, model.network.choices, known.clip(0, 1), *shares)
        trust = Trust.UPPER_BOUND if is_above else Trust.MEAN_FIELD
        beliefs = Beliefs(model.names.layout, probabilities, self.name, trust, -descent.side.sign * side[0])
        if is_above:
            return Bounds.above(*side, beliefs)
        return merge(Bounds.below(*side, beliefs), Bounds(marginals=beliefs))

    def save(self, state: Mixed) -> Saved:
        return {"point": state.above.point} if state.beta == 1 else {}

    def restore(self, state: Mixed, saved: Saved, work: Workspace, clock: Clock) -> Mixed:
        point = np.asarray(saved.get("point", ()), np.float64)
        fits = point.shape == state.above.point.shape and np.isfinite(point).all()
        return replace(state, above=replace(state.above, point=point)) if fits else state

    def relaxation(self, state: Mixed, work: Workspace) -> MixedRelaxation:
        relaxation = MixedRelaxation(state.model, TERMS)
        relaxation.start = state.above.point
        return relaxation


def _starts_wanted(state: Mixed) -> int:
    """How many starts mean field gets.

    The first comes early, from an unfinished upper bound, and the next is from the finished one.
    """
    return 1 + (len(_PUSHES) if state.model.network.variables and state.beta == 1 else 1)


def _is_done_below(state: Mixed) -> bool:
    return state.below is None or (state.below.stalled and state.starts >= _starts_wanted(state))


def _is_turn_below(state: Mixed, work: Workspace) -> bool:
    assert state.below is not None
    if work.problem.until == "marginals" and not _is_done_below(state):  # they need every mode
        return True
    if state.above.stalled or not state.starts:
        return True
    return not state.below.stalled and state.below.phases < state.above.phases


def _start(state: Mixed) -> Floats:
    """A starting point for mean field, from the upper bound's beliefs."""
    reached, network = state.above.last, state.model.network
    assert reached is not None and state.below is not None and isinstance(state.below.side, Below)
    off, on = np.nan_to_num(reached.marginals[: 2 * network.variables]).clip(1e-9).reshape(-1, 2).T
    # A little noise keeps it off the saddle between two mirror modes.
    push = _PUSHES[max(state.starts - 1, 0)] + 0.01 * (even_draws(len(on)) - 0.4)
    shifts = reached.shifts[network.variables :] / state.below.side.scales
    return np.concatenate([np.log(on / off) + push, shifts, [0.0]])


def _cooled(state: Mixed) -> Mixed:
    above = replace(state.above, last=None, stalled=False)
    return replace(state, above=above, starts=1, beta=state.beta * _COOLING)
