"""The loop of thesis Algorithm 7: optimise, split, and start again from the same bound."""

import math
from dataclasses import dataclass, replace

from lifted_jax._lift.orbits import Orbits
from lifted_jax._methods.decomposition.lifted_bound import LiftedBound, optimise
from lifted_jax._methods.decomposition.relaxation import Decomposed
from lifted_jax._methods.decomposition.splitters import DomainSplitter, Splitter, VariableSplitter
from lifted_jax._methods.mean_field.ascent import prepare_ascent
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Saved, Solver, Step

_QUICK_STEPS = 3  # on a ground model, where mean field needs no classes from an upper bound
_QUICK_POPULATION_ENTRIES = 30_000  # beyond the unary ones, on a population


def split_and_optimise(
    bound: LiftedBound, splitter: Splitter | None, work: Workspace, source: str, clock: Clock
) -> Step[LiftedBound]:
    """One phase, on a finer structure if optimising this one has gone stale."""
    event = "optimise" if bound.continuation.steps else "start"
    if event == "start" and not bound.exact:
        # Mean field follows every bound that is not exact, and XLA can compile it while Python traces this one.
        prepare_ascent(bound.cost if isinstance(bound.named, Orbits) else bound.named.graph.cost)
    due = bound.continuation.stale and not bound.finest
    if splitter and due and clock.remaining > 3 * bound.seconds_to_split:
        begin = clock.elapsed
        with clock.timing("structure"):
            finer = splitter.split(bound, work, clock)
        if finer:
            bound = replace(finer, seconds_to_split=clock.elapsed - begin)
            event = "split"
        else:
            bound = replace(bound, finest=True)
    bound, bounds = optimise(bound, work, source, clock)
    orbits = bound.named if isinstance(bound.named, Orbits) else None
    return Step(bound, bounds, event, bound.cost, bound.finished, hint=bounds.marginals, orbits=orbits)


@dataclass(frozen=True, kw_only=True)
class CoarseToFine(Solver[LiftedBound]):
    """A bound that is only ever split. It stops after `most_steps`, or with `most_entries` beyond its unary ones."""

    splitter: Splitter
    most_steps: float = math.inf
    most_entries: float = math.inf
    guides: bool = True
    required: bool = True

    def init(self, work: Workspace, clock: Clock) -> LiftedBound:
        return self.splitter.first(work, clock)

    def step(self, state: LiftedBound, work: Workspace, progress: Progress, clock: Clock) -> Step:
        step = split_and_optimise(state, self.splitter, work, self.name, clock)
        bound = step.state
        large = bound.cost > self.most_entries + len(bound.lifted.unary)
        stalled = self.most_entries < math.inf and bound.finest and bound.continuation.stale
        return replace(
            step, done=step.done or large or stalled or bound.continuation.steps >= self.most_steps
        )

    def save(self, state: LiftedBound) -> Saved:
        return self.splitter.save(state)

    def restore(self, state: LiftedBound, saved: Saved, work: Workspace, clock: Clock) -> LiftedBound:
        return self.splitter.restore(state, saved, work, clock)

    def relaxation(self, state: LiftedBound, work: Workspace) -> Decomposed:
        return state.relaxation()


def quick_bound(work: Workspace, clock: Clock) -> CoarseToFine:
    """A cheap upper bound, whose clusters tie mean field on a population that is too large to ground."""
    if work.groundable(clock):
        return CoarseToFine(name="gdd", splitter=VariableSplitter(), most_steps=_QUICK_STEPS)
    return CoarseToFine(name="wmb", splitter=DomainSplitter(), most_entries=_QUICK_POPULATION_ENTRIES)
