"""An upper bound on ln Z from the groundings that matter.

Each round adds the groundings that the last one's beliefs break most, and bounds the model that has only those.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from lifted_jax._arrays import Floats
from lifted_jax._errors import Refusal
from lifted_jax._methods.rules.relaxed import Piece, RelaxedModel, table_entries
from lifted_jax._methods.rules.stage import others_add_nothing
from lifted_jax._rules.model import RuleModel
from lifted_jax._rules.penalties import Groundings, Penalties
from lifted_jax._rules.unary import unary_part
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._solve import tuning
from lifted_jax._solve.beliefs import Trust
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.first_interval import FIRST_ANSWERS
from lifted_jax._solve.portfolio import Portfolio, advance
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Stage, Step
from lifted_jax._solve.tied_beliefs import tied_beliefs

# A round's new tables have at most this many entries for each grounding of its budget, since entries take the time.
_ENTRIES_EACH, _LEAST_ENTRIES = 16, 2**16
_LIKELY, _NEGLIGIBLE = 1e-2, 1e-6  # the least masses of groundings in a first search and in a second
_MOST_GAIN = 50.0  # nats that are expected of one grounding, even if it is hard and surely broken
_JOIN_PATIENCE = 4  # steps of little gain for mini-buckets, whose next join may gain again
_LEAST_DECAY = (
    0.2  # of its last gain, which is expected of the decomposition's next step however gains have shrunk
)


def _bound(is_large: bool, work: Workspace, clock: Clock) -> Sequence[Solver]:
    """The stage that bounds a piece. It is no closure, since a result holds it and can be pickled."""
    with clock.timing(None):
        from lifted_jax._methods.decomposition.method import GDD, WMB
    return [replace((GDD if is_large else WMB)(split="full").upper(), required=False)]


@dataclass(frozen=True, eq=False)
class _Run:
    """A run on one piece.

    Attributes:
        joins: Whether its bound is by mini-buckets.
        gains: What each of its steps took off its upper bound.
    """

    work: Workspace
    portfolio: Portfolio
    joins: bool
    gains: tuple[float, ...] = ()

    @staticmethod
    def on(piece: Piece, exact: Sequence[Stage], work: Workspace) -> "_Run":
        """The `exact` engines, and then mini-buckets or, on a large piece, the plain decomposition."""
        is_large = sum(len(own.scopes) for own in piece.graph.factors) > tuning.JOINED_REGION_TABLES
        exact = exact if piece.has_small_components or not is_large else []
        inner = Workspace(replace(work.problem, model=piece.graph, until="gap"))
        return _Run(inner, Portfolio([*exact, partial(_bound, is_large)]), joins=not is_large)

    @property
    def found(self) -> Bounds:
        return self.portfolio.progress.bounds

    @property
    def promise(self) -> float:
        """What its next step may well gain. It is inf until the bound has been optimised once."""
        if self.portfolio.finished or self.found.exact:
            return -math.inf
        if not self.gains or self.gains[-1] == math.inf:
            return math.inf
        gains = [gain for gain in self.gains if gain < math.inf]
        if self.joins or len(gains) < 2 or gains[-1] >= gains[-2]:
            return max(gains[-_JOIN_PATIENCE if self.joins else -1 :])
        return gains[-1] * max(gains[-1] / gains[-2], _LEAST_DECAY)

    def advanced(self, clock: Clock) -> "_Run":
        portfolio = advance(self.portfolio, self.work, clock)[0]
        before, after = self.found.upper, portfolio.progress.bounds.upper
        return replace(
            self, portfolio=portfolio, gains=(*self.gains, before - after if after < math.inf else after)
        )


@dataclass(frozen=True, eq=False)
class Round:
    """A round is a relaxed model, with a run on each of its pieces.

    Attributes:
        seen: The groundings that have been found, including any whose tables were too large to keep.
        first: The bound with no groundings.
        budget: The most groundings that the next round adds. It is 0 if there is to be none.
        seconds: Spent on this round so far.
        until: The clock's time at which the solver ends, once it has taken a step.
        is_last: Whether no other bound can follow, so that it has all the time, and goes on for smaller gains.
    """

    penalties: Penalties
    relaxed: RelaxedModel
    kept: Groundings
    seen: Groundings
    first: float
    runs: tuple[_Run, ...] = ()
    budget: int = 0
    seconds: float = 0.0
    until: float | None = None
    is_last: bool = False

    @property
    def found(self) -> list[Bounds]:
        return [run.found for run in self.runs]


@dataclass(frozen=True, kw_only=True)
class RuleRegions(Solver[Round]):
    """The bound that leaves out the penalties of all groundings but those that its own beliefs break.

    Attributes:
        exact: The stages of the engines that are tried on small components.
    """

    role: ClassVar[Role] = Role.ALONE
    name: str = "regions"
    exact: Sequence[Stage]

    def init(self, work: Workspace, clock: Clock) -> Round | Refusal:
        model = work.rules(clock)
        if isinstance(model, Refusal):
            return model
        unary = unary_part(model, work.values, clock)
        penalties = Penalties.of(model, work.values, unary.rules)
        none = penalties.none()
        relaxed = RelaxedModel.of(unary, penalties, none)
        return Round(penalties, relaxed, none, none, relaxed.offset)

    def step(self, state: Round, work: Workspace, progress: Progress, clock: Clock) -> Step[Round]:
        if state.until is None:
            until = clock.elapsed + tuning.RULE_REGIONS_SHARE * clock.remaining
            state = replace(state, budget=tuning.FIRST_REGIONS, until=until)
            return self._step(state, "start", progress)
        upper = state.relaxed.upper(state.found, self.name).upper
        # The first interval's lower side says nothing of what is left to gain, so then the gain so far is the measure.
        is_bounded = progress.bounds.lower_from not in FIRST_ANSWERS
        best = min(upper, progress.bounds.upper)
        scale = best - progress.bounds.lower if is_bounded else max(state.first - best, 0.0)
        # While another round can follow, that is the better use of the time.
        least = scale * (tuning.REGIONS_GAIN if state.budget else tuning.TELLING_GAIN)
        began, runs = clock.elapsed, list(state.runs)
        is_late = began > state.until
        due = [
            i
            for i, run in enumerate(runs)
            if run.promise == math.inf or (run.promise > least and not is_late)
        ]
        if due:
            turn = min(due, key=lambda i: len(runs[i].gains))
            try:
                runs[turn] = runs[turn].advanced(clock)
            except OutOfTime:  # too little may be left to compile in, and yet enough for other solvers
                clock.check()
                return Step(state, Bounds(), "optimise", done=True)
            state = replace(state, runs=tuple(runs), seconds=state.seconds + clock.elapsed - began)
            return self._step(state, "optimise", progress)
        if state.budget and upper < math.inf:
            with clock.timing("structure"):
                following = _following(state, scale, self.exact, work, clock)
                if following is None and not state.is_last and others_add_nothing(work, clock):
                    state = replace(state, until=clock.limit, is_last=True)
                    following = _following(state, scale, self.exact, work, clock)
            if following:
                return self._step(following, "join", progress)
        polishes = state.budget and any(run.promise > tuning.TELLING_GAIN * scale for run in runs)
        return Step(replace(state, budget=0), Bounds(), "optimise", done=not polishes)

    def _step(self, state: Round, event: str, progress: Progress) -> Step[Round]:
        relaxed, bounds = state.relaxed, state.relaxed.upper(state.found, self.name)
        known = progress.bounds.marginals
        if bounds.upper < math.inf and (known is None or known.trust <= Trust.UPPER_BOUND):
            tyings, chances = relaxed.chances(state.found)
            marginals = tied_beliefs(
                relaxed.model.atoms, tyings, chances, self.name, Trust.UPPER_BOUND, -bounds.upper
            )
            bounds = replace(bounds, marginals=marginals)
        return Step(state, bounds, event, sum(run.portfolio.cost for run in state.runs))


def _gains(groundings: Groundings) -> Floats:
    """What each grounding alone would take off ln Z, if its literals were independent."""
    with np.errstate(divide="ignore"):
        masses = groundings.masses.clip(0, 1)
        return np.minimum(-np.logaddexp(np.log1p(-masses), np.log(masses) - groundings.costs), _MOST_GAIN)


def _broken(state: Round, budget: int, seed: int, clock: Clock) -> tuple[Groundings, bool]:
    """The new groundings that a round's beliefs break most, and whether they are all."""
    beliefs = state.relaxed.chances(state.found)
    search = partial(state.penalties.broken, *beliefs, budget, clock, kept=state.seen, seed=seed)
    # Sorting the atoms takes most of a search, and few of them are this likely.
    new, is_complete = search(least=_LIKELY)
    is_full = not is_complete and new.size
    floor = (new.masses * -np.expm1(-new.costs)).min() if is_full else 0.0
    most = max((-math.expm1(-each.costs.max()) for each in state.penalties.penalties), default=1.0)
    return (new, False) if floor >= _LIKELY * most else search(least=max(floor / most, _NEGLIGIBLE))


def _fitting(model: RuleModel, kept: Groundings, new: Groundings, most: float) -> tuple[Groundings, float]:
    """The new groundings with the most gain for their size that fit in `most` entries beside those kept, and theirs."""
    entries = table_entries(model, kept.joined(new))[kept.size :]
    order = np.argsort(np.where(entries > most, math.inf, -_gains(new) / entries))
    # With fewer groundings fewer states are told apart, so every table may shrink.
    while (entries := table_entries(model, kept.joined(new.take(order)))).sum() > most and len(order):
        order = order[: len(order) * 2 // 3]
    return new.take(order), entries[kept.size :].sum()


def _following(
    state: Round, width: float, exact: Sequence[Stage], work: Workspace, clock: Clock
) -> Round | None:
    """The next round, unless there is no time or room for one, or the rounds to come can gain little of the `width`."""
    assert state.until is not None
    began, model, budget = clock.elapsed, state.relaxed.model, state.budget
    # A round takes time in proportion to its groundings.
    if state.kept.size:
        rounds = (state.until - began) / max(state.seconds, 1e-3)
        budget = int(min(budget, (rounds - 1) * state.kept.size))
    if began > state.until or budget < max(min(state.budget, state.kept.size // 2), 1):
        return None
    new, is_complete = _broken(state, budget, work.problem.seed + state.seen.size, clock)
    seen, limit = state.seen.joined(new), work.limit / 2  # the rest is for joins and unary tables
    allowed = min(limit, table_entries(model, state.kept).sum() + max(_ENTRIES_EACH * budget, _LEAST_ENTRIES))
    new, entries = _fitting(model, state.kept, new, allowed)
    least = width * (tuning.TELLING_GAIN if state.is_last else tuning.REGIONS_GAIN)
    are_all = is_complete and seen.size == state.seen.size + new.size
    if not new.size or _gains(new).sum() * (1.0 if are_all else max(limit / entries, 1.0)) < least:
        return None
    kept = state.kept.joined(new)
    relaxed = RelaxedModel.of(state.relaxed.unary, state.penalties, kept)
    runs = tuple(_Run.on(piece, exact, work) for piece in relaxed.pieces)
    budget = max(tuning.FIRST_REGIONS, tuning.REGIONS_GROWTH * kept.size)
    return replace(
        state, relaxed=relaxed, kept=kept, seen=seen, runs=runs, budget=budget, seconds=clock.elapsed - began
    )
