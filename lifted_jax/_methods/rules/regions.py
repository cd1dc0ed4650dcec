"""An upper bound on ln Z from the groundings that matter.

Each round adds the groundings that the last one's beliefs break most, and bounds the model that has only those.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from lifted_jax._arrays import Floats
from lifted_jax._errors import Refusal
from lifted_jax._methods import planner
from lifted_jax._methods.exact.engine import Request
from lifted_jax._methods.planner import Turn, loaded
from lifted_jax._methods.rules.relaxed import Piece, RelaxedModel, table_entries
from lifted_jax._rules.penalties import Groundings, Penalties
from lifted_jax._rules.unary import unary_part
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._solve import tuning
from lifted_jax._solve.beliefs import Trust
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.portfolio import Portfolio, advance
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step
from lifted_jax._solve.tied_beliefs import tied_beliefs

_MOST_GAIN = 50.0  # nats that are expected of one grounding, even if it is hard and surely broken
_JOIN_PATIENCE = 4  # steps of little gain for mini-buckets, whose next join may gain again


@dataclass(frozen=True, eq=False)
class _Run:
    """A run on one piece.

    Attributes:
        patience: The steps in a row that may gain little before it is stale.
        gains: What each of its steps took off its upper bound.
    """

    work: Workspace
    portfolio: Portfolio
    patience: int
    gains: tuple[float, ...] = ()

    @staticmethod
    def on(piece: Piece, work: Workspace, clock: Clock) -> "_Run":
        """Exact engines if they are quick, and then mini-buckets or, on a large piece, the plain decomposition."""
        is_large = len(piece.variables) > tuning.JOINED_REGION_VARIABLES

        def bound(inner: Workspace, clock: Clock) -> Sequence[Solver]:
            method = loaded(f"decomposition.method:{'GDD' if is_large else 'WMB'}", clock)
            return [replace(method(split="full").upper(), required=False)]

        request = Request(time_limited=True, most_seconds=tuning.EXACT_REGIONS_SECONDS)
        exact = planner.stages(request, Turn.QUICK) if piece.has_small_components or not is_large else []
        inner = Workspace(replace(work.problem, model=piece.graph, until="gap"))
        return _Run(inner, Portfolio([*exact, bound]), 1 if is_large else _JOIN_PATIENCE)

    @property
    def found(self) -> Bounds:
        return self.portfolio.progress.bounds

    def gains_over(self, least: float) -> bool:
        """Whether its next step may well gain this much."""
        is_over = self.portfolio.finished or self.found.exact
        return not is_over and max(self.gains[-self.patience :], default=math.inf) > least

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
        budget: The most groundings that the next round adds. It is 0 if there is to be none.
        began: The clock's time at this round's start.
        until: The clock's time at which the solver ends, once it has taken a step.
    """

    penalties: Penalties
    relaxed: RelaxedModel
    kept: Groundings
    seen: Groundings
    runs: tuple[_Run, ...] = ()
    budget: int = 0
    began: float = 0.0
    until: float | None = None

    @property
    def found(self) -> list[Bounds]:
        return [run.found for run in self.runs]


@dataclass(frozen=True, kw_only=True)
class RuleRegions(Solver[Round]):
    """The bound that leaves out the penalties of all groundings but those that its own beliefs break."""

    role: ClassVar[Role] = Role.ALONE
    name: str = "regions"

    def init(self, work: Workspace, clock: Clock) -> Round | Refusal:
        model = work.rules(clock)
        if isinstance(model, Refusal):
            return model
        unary = unary_part(model, work.values, clock)
        penalties = Penalties.of(model, work.values, unary.rules)
        none = penalties.none()
        return Round(penalties, RelaxedModel.of(unary, penalties, none), none, none)

    def step(self, state: Round, work: Workspace, progress: Progress, clock: Clock) -> Step[Round]:
        if state.until is None:
            until = clock.elapsed + tuning.RULE_REGIONS_SHARE * clock.remaining
            state = replace(state, budget=tuning.FIRST_REGIONS, began=clock.elapsed, until=until)
            return self._step(state, "start", progress)
        upper, lower = state.relaxed.upper(state.found, self.name).upper, progress.bounds.lower
        scale = 0.0 if upper == math.inf else upper - lower if lower > -math.inf else abs(upper)
        # While another round can follow, that is the better use of the time.
        least = scale * (tuning.REGIONS_GAIN if state.budget else tuning.TELLING_GAIN)
        due = [i for i, run in enumerate(state.runs) if run.gains_over(least)]
        if clock.elapsed > state.until and upper < math.inf:
            return Step(state, Bounds(), "optimise", done=True)
        if due:
            turn, runs = min(due, key=lambda i: len(state.runs[i].gains)), list(state.runs)
            try:
                runs[turn] = runs[turn].advanced(clock)
            except OutOfTime:  # too little may be left to compile in, and yet enough for other solvers
                clock.check()
                return Step(state, Bounds(), "optimise", done=True)
            return self._step(replace(state, runs=tuple(runs)), "optimise", progress)
        if not state.budget or upper == math.inf:
            return Step(state, Bounds(), "optimise", done=True)
        with clock.timing("structure"):
            following = _following(state, tuning.REGIONS_GAIN * scale, work, clock)
        if following is None:
            return Step(replace(state, budget=0), Bounds(), "optimise")
        return self._step(following, "join", progress)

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


def _following(state: Round, least: float, work: Workspace, clock: Clock) -> Round | None:
    """The next round, unless there is no time or room for one, or the rounds to come cannot gain `least`."""
    assert state.until is not None
    began, model, budget = clock.elapsed, state.relaxed.model, state.budget
    # A round takes time in proportion to its groundings, but for its compiling.
    if state.kept.size:
        rounds = (state.until - began) / max(began - state.began, 1e-3)
        budget = int(min(budget, (rounds - 1) * state.kept.size))
    room = work.limit / 2 - table_entries(model, state.kept).sum()
    if budget < min(state.budget, state.kept.size // 2) or budget <= 0 or room <= 0:
        return None
    beliefs, seed = state.relaxed.chances(state.found), work.problem.seed + state.seen.size
    new, is_complete = state.penalties.broken(*beliefs, budget, clock, kept=state.seen, seed=seed)
    seen, gains, entries = state.seen.joined(new), _gains(new), table_entries(model, new)
    order = np.argsort(np.where(entries > room, math.inf, -gains / entries))
    order = order[np.cumsum(entries[order]) <= room]
    repeats = 1.0 if is_complete else room / max(entries[order].sum(), 1.0)
    if not len(order) or gains[order].sum() * repeats < least:
        return None
    kept = state.kept.joined(new.take(order))
    relaxed = RelaxedModel.of(state.relaxed.unary, state.penalties, kept)
    runs = tuple(_Run.on(piece, work, clock) for piece in relaxed.pieces)
    budget = max(tuning.FIRST_REGIONS, tuning.REGIONS_GROWTH * kept.size)
    return Round(state.penalties, relaxed, kept, seen, runs, budget, began, state.until)
