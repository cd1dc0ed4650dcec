"""A flat list of solvers, and the rule that shares time among them by their measured progress."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lifted_jax._errors import Refusal, is_out_of_memory, reasons, within_limits
from lifted_jax._runtime.clock import Clock, OutOfTime, Overdue
from lifted_jax._solve import tuning
from lifted_jax._solve.bounds import Bounds, merge
from lifted_jax._solve.first_interval import FIRST_ANSWERS
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Saved, Skipped, Solver, Stage, Step

_NEVER = -1.0  # a time before the start of any run

log = logging.getLogger("lifted_jax")


class Failure(Refusal):
    """The end of a solver that failed numerically or ran out of memory, which is no fault of the input."""


@dataclass(frozen=True, eq=False)
class Member:
    """A solver at work."""

    solver: Solver
    last: Step | None = None
    history: tuple[tuple[float, float], ...] = ()  # after each step, its seconds so far and its upper bound
    refusal: Refusal | None = None  # why it was retired
    out_of_memory: bool = False
    narrowed: float = 0.0  # its seconds when it last narrowed the run's interval, or came nearer to doing so
    answered: float = _NEVER  # and when it last improved the assignment, or had the estimate of least error

    @property
    def active(self) -> bool:
        return self.refusal is None and not (self.last and self.last.done)

    @property
    def seconds(self) -> float:
        return self.history[-1][0] if self.history else 0.0

    @property
    def weight(self) -> float:
        """The weight of its claim on the time, which follows what the latter half of its own has gained."""
        if self.answered >= self.seconds / 2:
            return tuning.GAIN_FACTOR
        return 1.0 if self.narrowed >= self.seconds / 2 else 1 / tuning.GAIN_FACTOR


@dataclass(frozen=True, eq=False)
class Portfolio:
    """A method's whole state between phases."""

    stages: Sequence[Stage]  # those yet to start
    members: tuple[Member, ...] = ()
    progress: Progress = field(default_factory=Progress)
    saved: Saved = field(default_factory=dict)  # warm starts from a checkpoint, by solver
    cost: int = 0
    skipped: tuple[Skipped, ...] = ()

    @property
    def finished(self) -> bool:
        return not self.stages and not any(member.active for member in self.members)

    @property
    def unsettled(self) -> bool:
        return any(member.last.unsettled for member in self.members if member.last)

    @property
    def out_of_memory(self) -> bool:
        return any(member.out_of_memory for member in self.members)

    @property
    def refusals(self) -> list[Skipped]:
        """Every refusal so far, by a rule or by a solver that had yet to take a step."""
        retired = [Skipped(m.solver.name, m.refusal) for m in self.members if m.refusal and not m.last]
        return [*self.skipped, *retired]

    @property
    def passed_over(self) -> dict[str, str]:
        """The reasons against each method none of whose solvers has run or is waiting to."""
        taken = {member.solver.name for member in self.members if member.last or member.active}
        refusals = [each for each in self.refusals if each.name not in taken]
        names = dict.fromkeys(each.name for each in refusals)
        return {name: reasons(each.refusal for each in refusals if each.name == name) for name in names}

    @property
    def states(self) -> list[tuple[Solver, Any]]:
        """The solvers that have taken a step, each with its latest state."""
        return [(member.solver, member.last.state) for member in self.members if member.last]

    def save(self) -> Saved:
        return self.saved | {solver.name: solver.save(state) for solver, state in self.states}

    def is_bounded_without(self, member: Member) -> bool:
        """Whether another of the method's own solvers has given an upper bound."""
        others = (
            other for other in self.members if other is not member and other.solver.name not in FIRST_ANSWERS
        )
        return any(other.history[-1][1] < math.inf for other in others if other.history)

    def is_waiting(self, member: Member) -> bool:
        """Whether it has only a refinement left, which comes after the first upper bound."""
        return bool(member.last and member.last.idle) and not self.is_bounded_without(member)

    def active(self, role: Role) -> list[int]:
        return [i for i, member in enumerate(self.members) if member.solver.role == role and member.active]

    def seconds(self, *roles: Role) -> float:
        return sum(member.seconds for member in self.members if member.solver.role in roles)


class CutShort(OutOfTime):
    """The time ran out before a phase had a step to show. The portfolio has the refusals that it met on the way."""

    def __init__(self, portfolio: Portfolio) -> None:
        self.portfolio = portfolio


def advance(portfolio: Portfolio, work: Workspace, clock: Clock) -> tuple[Portfolio, str | None]:
    """The portfolio after one phase, and that phase's event.

    A phase is one step of one solver and, if that is an upper bound, the steps that the lower one is due. There is no
    event if no solver was left to step.
    """
    while not portfolio.finished:
        chosen, could_compile = _choose(portfolio, clock), not clock.compiling_is_over
        try:
            if chosen is None:
                portfolio = _with_next_stage(portfolio, work, clock)
                continue
            portfolio, step = _step(portfolio, chosen, work, clock)
        except OutOfTime:
            if could_compile and clock.compiling_is_over and portfolio.active(Role.SEARCH):
                continue  # searches compile nothing, and can use the rest of the time
            raise CutShort(portfolio) from None
        if step is None:
            continue
        if portfolio.members[chosen].solver.role == Role.UPPER:
            portfolio = _follow_below(portfolio, step.event == "start", work, clock)
        return portfolio, step.event
    return portfolio, None


def _with_next_stage(portfolio: Portfolio, work: Workspace, clock: Clock) -> Portfolio:
    with clock.timing("structure"):
        listed = portfolio.stages[0](work, clock)
    joining = (Member(each) for each in listed if isinstance(each, Solver))
    skipped = [each for each in listed if isinstance(each, Skipped)]
    members, stages = (*portfolio.members, *joining), portfolio.stages[1:]
    if any(each.is_last for each in skipped) and _has_answer(portfolio.progress.bounds, work):
        stages = ()
    return replace(portfolio, stages=stages, members=members, skipped=(*portfolio.skipped, *skipped))


def _has_answer(bounds: Bounds, work: Workspace) -> bool:
    """Whether a method's own solvers have given what the run is for."""
    if work.problem.until == "marginals":
        return bounds.marginals is not None
    return {bounds.lower_from, bounds.upper_from}.isdisjoint(FIRST_ANSWERS)


def _may_end(portfolio: Portfolio, work: Workspace) -> bool:
    """Whether the run has enough to show that no step is worth passing its deadline for."""
    bounds = portfolio.progress.bounds
    if work.task == "sum":
        return bounds.marginals is not None and _has_answer(bounds, work)
    is_searched = any(member.solver.role == Role.SEARCH for member in portfolio.members)
    return bounds.witness is not None and (is_searched or bounds.upper_from not in FIRST_ANSWERS)


def _choose(portfolio: Portfolio, clock: Clock) -> int | None:
    """The member whose turn it is. With none, it is the next stage's."""
    if (search := _due_search(portfolio, clock)) is not None:
        return search
    if alone := portfolio.active(Role.ALONE):
        return min(alone, key=lambda index: portfolio.is_waiting(portfolio.members[index]))
    uppers = portfolio.active(Role.UPPER)
    lowers = portfolio.active(Role.LOWER)
    estimators = portfolio.active(Role.ESTIMATE)
    due = portfolio.seconds(Role.ESTIMATE) < tuning.ESTIMATE_SHARE * (
        portfolio.seconds(*Role) - portfolio.seconds(Role.SEARCH)
    )
    bounded = portfolio.progress.hint_bound < math.inf
    if estimators and ((due and bounded) or not uppers + lowers):
        return estimators[0]
    if uppers:
        total = portfolio.seconds(Role.UPPER)
        return min(uppers, key=lambda i: _outlook(portfolio.members[i], total, clock))
    return lowers[0] if lowers else None


def _due_search(portfolio: Portfolio, clock: Clock) -> int | None:
    """The search whose turn it is, if any.

    Each has a claim on the time, and the solvers after them have one together.
    """
    searches = portfolio.active(Role.SEARCH)
    if not searches:
        return None

    def claim(members: Sequence[Member], extra: float = 0.0) -> float:
        weight = max((member.weight for member in members if member.active), default=1.0)
        return (extra + sum(member.seconds for member in members)) / weight

    due = min(searches, key=lambda index: claim([portfolio.members[index]]))
    later = [member for member in portfolio.members[searches[0] :] if member.solver.role != Role.SEARCH]
    has_rivals = portfolio.stages or any(member.active for member in later)
    if portfolio.progress.bounds.meet or clock.compiling_is_over or not has_rivals:
        return due
    waited = min(tuning.SEARCH_HEAD_START * clock.limit, tuning.LONGEST_HEAD_START) + clock.seconds["compile"]
    return due if claim([portfolio.members[due]]) < claim(later, waited) else None


def _credited(member: Member, before: Bounds, after: Bounds, task: str) -> Member:
    """The member, credited with what its last step gained."""
    if after.width < (1 - tuning.TELLING_GAIN) * before.width or (
        task == "sum" and _catches_up(member, after)
    ):
        member = replace(member, narrowed=member.seconds)
    if task != "sum":
        return replace(member, answered=member.seconds) if after.lower > before.lower + 1e-6 else member
    best = min((each.within(*after.likely) for each in after.estimates), key=lambda e: e.error, default=None)
    if best is None or not best.is_measured:  # an estimator on trial may be the first to measure its error
        is_on_trial = member.last is not None and member.last.event == "estimate"
        return replace(member, narrowed=member.seconds) if is_on_trial else member
    enough = np.clip(tuning.TELLING_GAIN * after.width, tuning.ACCURATE_NATS, tuning.ROUGH_NATS)
    leads = best.source == member.solver.name and best.error > enough
    return replace(member, answered=member.seconds if leads else _NEVER)


def _catches_up(member: Member, run: Bounds) -> bool:
    """Whether its upper bound is falling fast towards the run's. It narrows nothing until it gets there."""
    if len(member.history) < 2:
        return False
    (_, was), (_, now) = member.history[-2:]
    return run.upper < now < was - tuning.CATCHING_UP * (was - run.upper)


def _outlook(member: Member, total: float, clock: Clock) -> tuple[int, float]:
    """An upper bound's claim on the next turn, least first. In the end it is where its recent pace leads."""
    history = member.history
    if member.solver.leads:
        return 0, 0.0
    if len(history) < tuning.TRIAL_STEPS:
        return 1, len(history)
    if member.seconds < tuning.LEAST_UPPER_SHARE * total:
        return 2, 0.0
    earlier = [
        history[0],
        *(point for point in history if point[0] <= (1 - tuning.RECENT_PART) * member.seconds),
    ]
    then, bound_then = earlier[-1]
    now, bound_now = history[-1]
    # Gains shrink, so the last stretch is not expected to repeat more than once over.
    repeats = min(clock.remaining / max(now - then, 1e-9), 1.0)
    return 3, bound_now - (bound_then - bound_now) * repeats


def _follow_below(portfolio: Portfolio, starting: bool, work: Workspace, clock: Clock) -> Portfolio:
    """Gives the lower bound its share of the time. At the start that is one step, to have an interval soon."""
    for index in portfolio.active(Role.LOWER):
        for turn in range(1 if starting else tuning.LOWER_STEPS):
            member = portfolio.members[index]
            due = member.solver.share * portfolio.seconds(Role.UPPER) + tuning.LOWER_HEAD_START * (turn == 0)
            if member.seconds > due or portfolio.progress.bounds.exact:
                break
            try:
                portfolio, step = _step(portfolio, index, work, clock)
            except OutOfTime:  # the upper bound's step still counts
                break
            if step is None or step.idle or step.done or clock.remaining <= 0:
                break
    return portfolio


def _is_numerical(error: Exception) -> bool:
    # SciPy refuses a matrix that has overflowed with a plain ValueError.
    return isinstance(error, ArithmeticError | np.linalg.LinAlgError) or "infs or NaNs" in str(error)


def _step(portfolio: Portfolio, index: int, work: Workspace, clock: Clock) -> tuple[Portfolio, Step | None]:
    """Steps one member, or retires it if it refuses the model, fails numerically or runs out of memory."""
    member = portfolio.members[index]
    solver = member.solver
    progress = replace(portfolio.progress, upper_done=not portfolio.active(Role.UPPER))

    def with_member(changed: Member) -> Portfolio:
        return replace(
            portfolio, members=(*portfolio.members[:index], changed, *portfolio.members[index + 1 :])
        )

    is_awaited = portfolio.stages or any(other.active for other in portfolio.members if other is not member)
    limit = clock.limit if is_awaited and clock.limit else math.inf
    try:
        # Any solver may be the first to ground the model, and so to find it past a limit.
        with clock.allowing(solver.patience * limit), clock.strictly(_may_end(portfolio, work)):
            given = solver, portfolio.saved, work, clock
            state = member.last.state if member.last else within_limits(_start, *given)
            begin, given = clock.busy, (state, work, progress, clock)
            step = state if isinstance(state, Refusal) else within_limits(solver.step, *given)
    except Overdue:
        if solver.patience == math.inf:  # it is that of a solver that runs this one
            raise
        return with_member(replace(member, refusal=Refusal("it would take too much of the time limit"))), None
    except (ArithmeticError, ValueError, MemoryError, RuntimeError) as error:
        if not (_is_numerical(error) or is_out_of_memory(error)):
            raise
        log.warning(
            "%s failed, and the run goes on without it: %s: %s", solver.name, type(error).__name__, error
        )
        failure = Failure(
            "the memory ran out" if is_out_of_memory(error) else f"it failed numerically: {error}"
        )
        return with_member(replace(member, refusal=failure, out_of_memory=is_out_of_memory(error))), None
    if isinstance(step, Refusal):
        if solver.required and not portfolio.is_bounded_without(member):
            raise step.error()
        return with_member(replace(member, refusal=step)), None
    best = min(step.bounds.upper, member.history[-1][1] if member.history else math.inf)
    history = (*member.history, (member.seconds + clock.busy - begin, best))
    progress = _updated(progress, solver, step, work.task)
    member = replace(member, last=step, history=history)
    stepped = with_member(_credited(member, portfolio.progress.bounds, progress.bounds, work.task))
    return replace(stepped, progress=progress, cost=step.cost or portfolio.cost), step


def _start(solver: Solver, saved: Saved, work: Workspace, clock: Clock) -> Any:
    with clock.timing("structure"):
        state = solver.init(work, clock)
        if isinstance(state, Refusal) or not saved.get(solver.name):
            return state
        return solver.restore(state, saved[solver.name], work, clock)


def _updated(progress: Progress, solver: Solver, step: Step, task: str) -> Progress:
    found = step.bounds if task == "sum" else replace(step.bounds, marginals=None)
    progress = replace(
        progress,
        bounds=merge(progress.bounds, found),
        settled=progress.settled or step.settled,
        tied=step.tied or progress.tied,
    )
    if solver.role == Role.ESTIMATE:
        return replace(progress, guess=step.hint)
    if solver.role != Role.UPPER:
        return progress
    heeded = solver.guides or found.upper <= progress.hint_bound
    return replace(
        progress,
        hint=step.hint if heeded and step.hint else progress.hint,
        hint_bound=min(progress.hint_bound, found.upper),
        orbits=step.orbits if solver.guides else progress.orbits,
    )
