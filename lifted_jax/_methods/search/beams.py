"""A solver that sends ever wider beams down ever larger mini-bucket trees of the simplified model."""

import math
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from lifted_jax._buckets.beam import Searched, search
from lifted_jax._buckets.simplified import Simplified
from lifted_jax._errors import unsatisfiable
from lifted_jax._ground.scoring import ground_scores
from lifted_jax._methods.search.guides import Guide, guide_for
from lifted_jax._methods.search.samples import Pool
from lifted_jax._methods.search.worlds import attained, core_of
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.pace import host_pace
from lifted_jax._solve import tuning
from lifted_jax._solve.beliefs import Beliefs, Trust, more_accurate
from lifted_jax._solve.bounds import FAIRLY_SETTLED, SETTLED, Bounds, Estimate, merge
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step

_TABLE_GROWTH, _WIDTH_GROWTH = 8, 3  # a round, so that all earlier rounds cost less than the last
_MOST_ENTRIES = 1.2e8  # in a tree's joined tables
_PACE = 0.25  # of the time for an entry with its marginals, is that for one without
_MOST_NODES = 4e7  # in all levels
_WIDEST = 1_000_000
_STEP_SHARE = 0.15  # of the time limit
_MOST_STATES = 20_000_000  # in the samples from one beam
_SAMPLES = 50, 40_000  # the fewest and the most
_WEIGHED = 0.1  # of as many are drawn for the confidence interval
_REPEATS = 8  # of a beam that can grow no more, for ln Z
_BARREN_ROUNDS = 4  # with no possible world, after which a run for marginals tries something else
_CONFIRMING = 0.02  # the error of samples that are enough to confirm an estimate


@dataclass(frozen=True, eq=False)
class Beams:
    """The last beam's guide, width and seconds, and how many beams in a row have not grown."""

    guide: Guide | None = None
    width: int = 0
    seconds: float = 0.0
    repeats: int = 0
    rounds: int = 0
    pool: Pool = field(default_factory=Pool)


def _next_guide(state: Beams, seconds: float, work: Workspace, clock: Clock) -> Guide:
    """The next beam's guide: a larger one, where that fits and would take little longer than the beam."""
    maximised, old = work.simplified(clock).core_maximised, state.guide
    if old is None:
        return guide_for(work, maximised, None, clock)
    limit = work.problem.max_entries or _MOST_ENTRIES
    seconds = min(seconds, _WIDTH_GROWTH * state.seconds if old.components else math.inf)
    growth = min(_TABLE_GROWTH, min(limit, seconds / (_PACE * host_pace(clock))) / max(old.tree.entries, 1))
    if old.tree.exact or growth < 2:
        return old
    return guide_for(work, maximised, growth * old.largest, clock)


def _next_width(state: Beams, guide: Guide, seconds: float, work: Workspace) -> int:
    most = min(_WIDEST, (work.problem.max_entries or _MOST_NODES) / guide.states)
    if not state.width:
        return math.ceil(min(most, guide.first_width))
    return math.ceil(min(most, state.width * min(_WIDTH_GROWTH, seconds / max(state.seconds, 1e-9))))


def _sampled(
    pool: Pool, guide: Guide, found: Searched, rng: np.random.Generator, work: Workspace, clock: Clock
) -> Pool:
    """The pool, with this beam's samples and with some from the tree alone."""
    simplified, tree = work.simplified(clock), guide.tree
    count = 0 if found.states is None else found.states.shape[1]
    if found.states is not None:
        marginals = simplified.extend(*tree.complete(found.states, rng, clock), rng, clock)[1]
        pool = pool.with_beam(found.estimate, found.variance, marginals, count)
    worlds, log_proposal = tree.sample(math.ceil(_WEIGHED * max(count, 1)), rng, clock)
    log_weights = ground_scores(simplified.graph, simplified.potentials, worlds) - log_proposal
    rounding = found.allowance + simplified.allowance(tree.value)
    return pool.with_evidence(found.estimate, log_weights, tree.value, rounding)


@dataclass(frozen=True, kw_only=True)
class Beam(Solver[Beams]):
    role: ClassVar[Role] = Role.SEARCH
    patience: ClassVar[float] = tuning.BEAM_PATIENCE
    name: str = "beam"

    def init(self, work: Workspace, clock: Clock) -> Beams:
        core_of(work, clock)
        return Beams()

    def step(self, state: Beams, work: Workspace, progress: Progress, clock: Clock) -> Step[Beams]:
        seconds = min(_STEP_SHARE * clock.limit, clock.remaining / 3)
        rng = work.rng(state.rounds, self.role.value)
        with clock.timing("optimise"):
            guide = _next_guide(state, seconds, work, clock)
            width, begin = _next_width(state, guide, seconds, work), clock.busy
            if work.task == "sum":
                bounds, pool = self._sum(guide, width, state.pool, rng, work, clock)
            else:
                bounds, pool = self._maximise(guide, width, progress.bounds, rng, work, clock), state.pool
        repeats = 0 if guide is not state.guide or width > state.width else state.repeats + 1
        state = Beams(guide, width, clock.busy - begin, repeats, state.rounds + 1, pool)
        if work.task == "sum":
            settled = bounds.width < SETTLED and pool.weight > 0 and pool.marginal_error <= SETTLED
            done = settled or repeats >= _REPEATS
        else:
            done = guide.tree.exact or repeats > 0
        return Step(state, bounds, "search", guide.tree.entries, done)

    def _sum(
        self, guide: Guide, width: int, pool: Pool, rng: np.random.Generator, work: Workspace, clock: Clock
    ) -> tuple[Bounds, Pool]:
        simplified = work.simplified(clock)
        count = max(
            min(width, _SAMPLES[1], _MOST_STATES // max(len(simplified.source.sizes), 1)), _SAMPLES[0]
        )
        found = search(guide.tree, guide.components, width, count, rng, clock)
        pool = _sampled(pool, guide, found, rng, work, clock)
        below = Bounds.below(found.lower, found.allowance + simplified.allowance(found.lower), self.name)
        bounds = replace(merge(self._above(found, simplified), below), probable=pool.probable)
        if pool.marginals is None:
            return bounds, pool
        layout = work.layout(simplified.source, clock)
        marginals = Beliefs(layout, pool.marginals, self.name, Trust.ESTIMATE, error=pool.marginal_error)
        estimate = Estimate(pool.estimate, self.name, pool.error)
        return replace(bounds, marginals=marginals, estimate=estimate), pool

    def _maximise(
        self, guide: Guide, width: int, known: Bounds, rng: np.random.Generator, work: Workspace, clock: Clock
    ) -> Bounds:
        found = search(guide.tree, guide.components, width, 1, rng, clock, to_beat=known.lower)
        above = self._above(found, work.simplified(clock))
        if found.states is None:
            return above
        world = guide.tree.complete(found.states, None, clock)[0][:, 0].astype(np.int64)
        return merge(above, attained(work, world, self.name, clock))

    def _above(self, found: Searched, simplified: Simplified) -> Bounds:
        if found.upper == -math.inf:
            raise unsatisfiable()
        return Bounds.above(found.upper, found.allowance + simplified.allowance(found.upper), self.name)


@dataclass(frozen=True, kw_only=True)
class FirstBeam(Beam):
    """One narrow beam, so that there is an interval while a slow exact method works."""

    role: ClassVar[Role] = Role.ALONE
    patience: ClassVar[float] = tuning.FIRST_BEAM_PATIENCE

    def step(self, state: Beams, work: Workspace, progress: Progress, clock: Clock) -> Step[Beams]:
        step = super().step(state, work, progress, clock)
        # The run's whole chance of a miss is left to the beams that follow.
        return replace(step, bounds=replace(step.bounds, probable=None), done=True)


@dataclass(frozen=True, kw_only=True)
class MarginalBeams(Beam):
    """Beams with all the time, until their marginals are accurate or bear out an earlier estimate."""

    role: ClassVar[Role] = Role.ALONE

    def step(self, state: Beams, work: Workspace, progress: Progress, clock: Clock) -> Step[Beams]:
        step = super().step(state, work, progress, clock)
        sampled, rounds = step.bounds.marginals, step.state.rounds
        if sampled is None:
            return replace(step, done=step.done or rounds >= _BARREN_ROUNDS)
        known = progress.bounds.marginals
        confirms = known is not None and not known.error and more_accurate(sampled, known) is known
        # It takes two beams to measure their error.
        return replace(
            step, settled=rounds > 1 and sampled.error <= (_CONFIRMING if confirms else FAIRLY_SETTLED)
        )
