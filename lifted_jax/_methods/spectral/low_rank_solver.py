"""The solver of the spectral bound by low rank, which needs no JAX."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache

from threadpoolctl import ThreadpoolController

from lifted_jax._errors import Refusal
from lifted_jax._methods.spectral.cholesky import Cholesky, flop_pace
from lifted_jax._methods.spectral.conversion import MOST_NODES, ground_spins
from lifted_jax._methods.spectral.low_rank import LowRank, Trial
from lifted_jax._methods.spectral.spins import Spins
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Solver, Step

NEGLIGIBLE = 1e-3  # nats
_libraries = cache(ThreadpoolController)


@contextmanager
def on_one_thread(clock: Clock) -> Iterator[None]:
    """Optimises without BLAS's threads, which gain little at these sizes and wait for each other on a busy machine."""
    with _libraries().limit(limits=1), clock.timing("optimise"):
        yield


@dataclass(frozen=True, eq=False)
class Ascent:
    """The relaxation, and how far its bound has come."""

    point: LowRank
    plan: Cholesky | None = None
    trial: Trial | None = None  # the latest
    rounds: int = 0
    upper: float = math.inf


@dataclass(frozen=True, kw_only=True)
class LowRankSolver(Solver[Ascent]):
    """The spectral bound on a ground model. Each round has twice the sweeps, and ends with a proof if that pays.

    Attributes:
        is_early: Whether it goes before the local bounds, and so gives up unless it will clearly beat them.
    """

    name: str = "spectral"
    is_early: bool = False

    def init(self, work: Workspace, clock: Clock) -> Ascent | Refusal:
        spins = ground_spins(work, clock, floor=self.required)
        return spins if isinstance(spins, Refusal) else self.start(spins, work, clock)

    def start(self, spins: Spins, work: Workspace, clock: Clock) -> Ascent | Refusal:
        """The first state for spins that are not tied."""
        if not len(spins.sizes):
            return Refusal("no spins are coupled")
        with on_one_thread(clock):
            return Ascent(LowRank.start(spins, work.task == "sum", work.rng(), clock))

    def step(
        self, state: Ascent, work: Workspace, progress: Progress, clock: Clock
    ) -> Step[Ascent] | Refusal:
        with on_one_thread(clock):
            planned = state if state.plan else self._planned(state, work, progress, clock)
            step = planned if isinstance(planned, Refusal) else self._round(planned, progress, clock)
        spins = state.point.spins
        return (
            step
            if isinstance(step, Refusal)
            else replace(step, cost=spins.coupling.nnz + 2 * len(spins.node))
        )

    def _planned(self, state: Ascent, work: Workspace, progress: Progress, clock: Clock) -> Ascent | Refusal:
        """The state with a plan for its proofs, unless a few sweeps show that other bounds will be lower."""
        point = state.point.swept(tuning.PROBING_SWEEPS, clock)
        spins = point.spins
        # A bound on single edges can satisfy every coupling at once, with means of 0.
        satisfied = spins.constant + tuning.FRUSTRATED_SHARE * abs(spins.coupling).sum() / 2
        if self.is_early and point.value > satisfied:
            return Refusal("the model is not frustrated enough for the spectral bound to go first")
        if not self.required and len(spins.sizes) > MOST_NODES and point.value > progress.bounds.upper:
            return Refusal("the spectral bound cannot be the lowest")
        share = tuning.EARLY_SUM_PROOF_SHARE if self.is_early and point.summing else tuning.PROOF_SHARE
        seconds = min(share * max(clock.remaining, 1e-3), tuning.LONGEST_PROOF)
        entries = min(max(work.problem.max_entries or math.inf, MOST_NODES**2), tuning.PROOF_ENTRIES)
        flops = max(seconds / flop_pace(clock), tuning.LEAST_PROOF_FLOPS)
        thinned, plan = point.thinned(flops, entries, clock)
        if thinned is not spins:
            point = LowRank.start(thinned, point.summing, work.rng(), clock)
        return Ascent(point, plan)

    def _round(self, state: Ascent, progress: Progress, clock: Clock) -> Step[Ascent]:
        assert state.plan
        sweeps = tuning.FIRST_SPECTRAL_SWEEPS * 2 ** max(state.rounds - 1, 0)
        begin = clock.now()
        point = state.point.swept(sweeps, clock)
        trial = point.trial(3 * sweeps, clock)  # a step on one vector is cheap beside a sweep
        spent, proof = clock.now() - begin, state.plan.flops * flop_pace(clock)
        run = progress.bounds
        width = min(run.upper, trial.value) - run.lower if run.lower > -math.inf else 0.0
        telling = max(NEGLIGIBLE, tuning.SPECTRAL_TOLERANCE * width)
        done = (
            trial.value - point.value < telling
            or state.rounds + 1 >= tuning.SPECTRAL_ROUNDS
            or 2 * (spent + proof) > clock.remaining
            or (point.value > run.upper and len(point.norms) > MOST_NODES)
        )
        # A slow proof waits for the sweeps to have taken as long, so that few are wasted.
        is_due = done or state.plan.flops < tuning.LEAST_PROOF_FLOPS or proof < spent
        bounds = Bounds()
        if is_due and trial.value < (state.upper if self.required else min(state.upper, run.upper)):
            diagonal = point.proved(trial, state.plan, clock)
            bounds = Bounds.above(*point.spins.tangent_bound(diagonal, trial.mean, point.summing), self.name)
        state = Ascent(point, state.plan, trial, state.rounds + 1, min(state.upper, bounds.upper))
        return Step(state, bounds, "spectral", done=done)
