"""Weighted mini-bucket: each phase splits, joins or optimises, whichever promises most (thesis chapter 5)."""

import math
from dataclasses import dataclass, replace

from lifted_jax._arrays import Ints, classes
from lifted_jax._buckets.joining import join_regions
from lifted_jax._errors import Refusal, accepted, too_many_entries, within_limits
from lifted_jax._lift.lifting import Lifted, lift
from lifted_jax._lift.orbits import Orbits
from lifted_jax._methods.decomposition.coarse_to_fine import split_and_optimise
from lifted_jax._methods.decomposition.lifted_bound import begin
from lifted_jax._methods.decomposition.schedule import RefinementSchedule, next_action
from lifted_jax._methods.decomposition.splitters import DomainSplitter, Splitter, VariableSplitter
from lifted_jax._methods.decomposition.unrelaxed import EliminationCircuit
from lifted_jax._methods.exact import elimination
from lifted_jax._objectives.phase import Optimizer
from lifted_jax._runtime import pace
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import NamedGraph
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.relaxation import Relaxation
from lifted_jax._solve.solver import Progress, Saved, Solver, Step

_FEW_VARIABLES = 20_000  # a factor graph this small is joined at once
_MOST_ABSORBED = 4  # times fewer entries that a tree may have than its factors
_EVALUATIONS = 160  # that a tree must have time for, to be worth building
_LARGEST_IBOUND = 40


@dataclass(frozen=True, kw_only=True)
class SplitOrJoin(Solver[RefinementSchedule]):
    """The upper bound of `WMB`, whose options it has."""

    ibound: int | None
    rule: str
    thesis: bool
    optimizer: Optimizer
    guides: bool = True
    required: bool = True

    def splitter(self, work: Workspace, clock: Clock) -> Splitter | None:
        options = self.rule, self.optimizer, 0.0 if self.thesis else 0.5
        if self.rule == "full":
            return None
        if work.population(clock):
            return DomainSplitter(*options)
        splits = work.atoms or len(work.graph(clock).sizes) > _FEW_VARIABLES
        return VariableSplitter(*options) if splits else None

    def init(self, work: Workspace, clock: Clock) -> RefinementSchedule:
        splitter = self.splitter(work, clock)
        coarse = splitter and splitter.first(work, clock)
        return RefinementSchedule(
            self.ibound, self.thesis, work.limit, splitter, coarse, on_ground=coarse is None
        )

    def step(
        self, state: RefinementSchedule, work: Workspace, progress: Progress, clock: Clock
    ) -> Step[RefinementSchedule]:
        action, ibound = next_action(state, progress.bounds.lower)
        step = Step(state, Bounds(), "optimise")
        if action == "join":
            with clock.timing("structure"):
                state = _grounded_if_due(state, work, clock)
                if self._eliminates(state, work, clock):
                    bounds, cost = elimination.solve(work, self.name, clock)
                    return Step(replace(state, eliminated=True), bounds, "join", cost, done=True)
                state, built = self.join(state, ibound, work, clock)
            action = "new tree" if built else None
        if action == "split" and state.coarse:
            splitter = state.splitter
            if isinstance(splitter, DomainSplitter) and splitter.rule == "objective" and state.frustrated:
                splitter = replace(splitter, rule="even")  # halves the largest clusters
            step = split_and_optimise(state.coarse, splitter, work, self.name, clock)
            state = replace(state, coarse=step.state, splits=state.splits + (step.event == "split"))
        elif action and state.joined:
            step = split_and_optimise(state.joined, None, work, self.name, clock)
            step = replace(step, event="join") if action == "new tree" and state.upper < math.inf else step
            state = replace(state, joined=step.state)
        hint = step.hint if step.state.upper <= state.upper else None
        state = replace(state, upper=min(state.upper, step.state.upper))
        named = state.coarse.named if state.coarse and not state.on_ground else None
        orbits = named if isinstance(named, Orbits) else None
        done = step.bounds.lower > -math.inf or next_action(state, progress.bounds.lower)[0] is None
        return Step(state, step.bounds, step.event, step.cost, done=done, hint=hint, orbits=orbits)

    def _eliminates(self, state: RefinementSchedule, work: Workspace, clock: Clock) -> bool:
        """Whether exact elimination is allowed, and costs less than the joins that it would save."""
        seconds = min(clock.remaining / 1.5, 1 + 2 * clock.elapsed * (state.joins > 0))
        return state.on_ground and elimination.fits(work, clock, seconds=seconds, width=self.ibound)

    def _basis(
        self, state: RefinementSchedule, work: Workspace, clock: Clock
    ) -> tuple[NamedGraph, Lifted, Ints]:
        """The structure whose regions are joined."""
        if state.coarse and not state.on_ground:
            return state.coarse.named, state.coarse.lifted, state.coarse.member
        ground = work.ground(clock)

        def ordered() -> tuple[Lifted, Ints]:
            order = work.order(clock, greedy=work.order(clock).width > (self.ibound or 0))
            rank = order.rank[work.folded(clock)[1]][: len(ground.graph.sizes)]
            return lift(ground.graph, classes(rank)[1], copied=True)

        return ground, *work.once("ordered", ordered)

    def join(
        self, state: RefinementSchedule, ibound: int, work: Workspace, clock: Clock, budget: int | None = None
    ) -> tuple[RefinementSchedule, bool]:
        """The state with the largest tree that fits, and whether that is a new one."""
        is_only_hope = not (state.coarse or state.joined or budget)
        # The basis has a table for each factor, even where they share one, so it is not built in vain.
        if is_only_hope and (cost := work.folded(clock)[0].cost) > _MOST_ABSORBED * work.limit:
            raise too_many_entries(cost, work.limit)
        named, basis, member = self._basis(state, work, clock)
        tried = state.ibound if basis is state.basis else 0
        in_time = (clock.remaining - 2 * clock.longest_compilation) / (
            _EVALUATIONS * pace.device_pace(clock, "descent")
        )
        limit = min(budget or work.limit, max(in_time, 2 * basis.cost))
        state = replace(state, basis=basis, ceiling=state.ceiling if tried else math.inf)
        for trial in range(min(ibound, _LARGEST_IBOUND), tried, -1):
            if lifted := join_regions(basis, work.potentials(named.graph), trial, limit, clock):
                clock.check()
                capacities = (bound.descent.capacity for bound in (state.coarse, state.joined) if bound)
                roomy = [capacity for capacity in capacities if capacity.entries > 1.5 * lifted.cost]
                capacity = min(roomy, key=lambda capacity: capacity.entries, default=None)
                joined = begin(work, named, lifted, member, self.optimizer, capacity=capacity)
                return state.with_tree(joined, trial), True
            state = replace(state, ceiling=trial)
        if is_only_hope:
            raise too_many_entries(basis.cost, work.limit)
        return replace(state, ibound=max(tried, 1)), False

    def save(self, state: RefinementSchedule) -> Saved:
        saved = {"ibound": state.ibound, "on_ground": state.on_ground, "splits": state.splits}
        saved |= {"coarse": state.splitter.save(state.coarse)} if state.splitter and state.coarse else {}
        return saved | ({"joined": state.joined.save()} if state.joined else {})

    def restore(
        self, state: RefinementSchedule, saved: Saved, work: Workspace, clock: Clock
    ) -> RefinementSchedule:
        state = replace(state, splits=int(saved["splits"]))
        if state.splitter and state.coarse and "coarse" in saved:
            state = replace(state, coarse=state.splitter.restore(state.coarse, saved["coarse"], work, clock))
        if "joined" not in saved:
            return state
        state = replace(state, on_ground=state.on_ground or bool(saved["on_ground"]))
        state, _ = self.join(state, int(saved["ibound"]), work, clock)
        return replace(state, joined=state.joined and state.joined.restored(saved["joined"], work))

    def relaxation(self, state: RefinementSchedule, work: Workspace) -> Relaxation:
        bounds = [bound for bound in (state.coarse, state.joined) if bound]
        if state.eliminated and (work.order(Clock(math.inf)).entries <= work.limit or not bounds):
            return accepted(EliminationCircuit().init(work, Clock(math.inf))).relaxation()
        return min(bounds, key=lambda bound: bound.upper).relaxation()


def _grounded_if_due(state: RefinementSchedule, work: Workspace, clock: Clock) -> RefinementSchedule:
    if state.on_ground or not state.wants_ground:
        return state
    refused = isinstance(within_limits(work.ground, clock), Refusal)
    return replace(state, may_ground=False) if refused else replace(state, on_ground=True)
