"""The solvers for a model that is a bipartite matching: the best one, bounds on ln Z, and importance sampling."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from lifted_jax._arrays import Floats, totals
from lifted_jax._errors import Refusal
from lifted_jax._methods.exclusion import permanent, scaling
from lifted_jax._methods.exclusion.assignment import (
    Assignment,
    Core,
    best_assignment,
    core_of,
    dual_bound,
    summed,
)
from lifted_jax._methods.exclusion.matching import Matching
from lifted_jax._methods.exclusion.recognition import is_large_matching, matching_model
from lifted_jax._methods.exclusion.scaling import Scaled
from lifted_jax._methods.exclusion.sequential import Draws, Proposal, effective_size, is_futile
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.beliefs import Beliefs, Trust
from lifted_jax._solve.bounds import FAIRLY_SETTLED, SETTLED, Bounds, Estimate, merge
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step

_NAME = "matching"


def matching_sums(work: Workspace, clock: Clock) -> list[Solver]:
    """The solvers for a matching's ln Z."""
    return [BestMatching(), Permanent(), MatchingSampler(is_last=is_large_matching(work, clock))]


class Parts(NamedTuple):
    """A matching's model, its best world, and the core that is left to sum over."""

    model: Matching
    best: Assignment
    core: Core

    @staticmethod
    def of(work: Workspace, clock: Clock) -> "Parts":
        def build() -> Parts:
            model, best = _best(work, clock)
            return Parts(model, best, core_of(model.graph, best))

        return work.once("matching core", build, shared=False)

    def whole(self, value: float, rounding: float) -> tuple[float, float, str]:
        """The model's value for one of the core, with its allowance and source."""
        fixed, own = summed(self.model.graph.score[self.core.fixed])
        return _with_constant(self.model, value + fixed, rounding + own)

    def beliefs(self, chances: Floats, error: float = 0.0) -> Beliefs:
        """The model's marginals, from those of the core's edges."""
        every = np.zeros(len(self.model.keys))
        every[self.core.fixed], every[self.core.edges] = 1.0, chances
        return self.model.beliefs(every, _NAME, Trust.ESTIMATE, error)


def _best(work: Workspace, clock: Clock) -> tuple[Matching, Assignment]:
    model = matching_model(work, clock)
    assert model is not None
    return model, work.once("best matching", lambda: best_assignment(model.graph, clock), shared=False)


def _with_constant(model: Matching, value: float, rounding: float) -> tuple[float, float, str]:
    total, own = summed(np.array([value, model.constant]))
    return total, own + rounding + model.allowance, _NAME


def _deadline(clock: Clock) -> float:
    return clock.elapsed + tuning.SCALING_SHARE * clock.remaining


def guide(work: Workspace, clock: Clock) -> Scaled:
    """The core's weights, scaled to the maximum of the entropy bound. Unlike Bethe's, it rules no edge out."""
    core = Parts.of(work, clock).core
    steps = scaling.entropy_steps(core.graph, core.best.prices)
    return work.once(
        "matching guide", lambda: scaling.converged(steps, _deadline(clock), clock), shared=False
    )


@dataclass(frozen=True, kw_only=True)
class BestMatching(Solver[None]):
    """The best world, and the bound above that its prices give."""

    role: ClassVar[Role] = Role.ALONE
    name: str = _NAME

    def step(self, state: None, work: Workspace, progress: Progress, clock: Clock) -> Step[None]:
        with clock.timing("optimise"):
            model, best = _best(work, clock)
            score = _with_constant(model, *summed(model.graph.score[best.chosen]))
            below = Bounds.below(*score, model.world(best.chosen, _NAME))
            if work.task == "map":
                above = Bounds.above(*_with_constant(model, *dual_bound(model.graph, best.prices)))
            elif (parts := Parts.of(work, clock)).core.graph.rows:
                above = Bounds.above(
                    *parts.whole(*permanent.sinkhorn_bound(parts.core.graph, parts.core.best.prices))
                )
            else:
                above = Bounds.above(*score, model.world(best.chosen, _NAME, Trust.EXACT))
        return Step(None, merge(above, below), "assign", len(model.keys), done=True)


@dataclass(frozen=True, kw_only=True)
class Permanent(Solver[Floats]):
    """Both bounds on ln Z: first at the scaled weights, and then at Bethe's, which give the marginals.

    Its state is the best probabilities of the core's edges so far.
    """

    role: ClassVar[Role] = Role.ALONE
    name: str = _NAME

    def init(self, work: Workspace, clock: Clock) -> Floats | Refusal:
        return np.zeros(0) if Parts.of(work, clock).core.graph.rows else Refusal("there is only one matching")

    def step(self, state: Floats, work: Workspace, progress: Progress, clock: Clock) -> Step[Floats]:
        parts, is_last = Parts.of(work, clock), len(state) > 0
        graph, best = parts.core.graph, parts.core.best
        with clock.timing("optimise"):
            scaled = guide(work, clock)
            if is_last:
                soules = permanent.soules_bound(graph, scaled.prices)
                scaled = scaling.converged(scaling.bethe_steps(graph, scaled.prices), _deadline(clock), clock)
                uppers = [soules, permanent.bethe_upper_bound(graph, scaled)]
            else:
                uppers = [permanent.entropy_bound(graph, scaled)]
            if is_last and graph.optional.any():  # or else Soules's bound is the tighter
                plain = scaling.converged(scaling.sinkhorn_steps(graph, best.prices), _deadline(clock), clock)
                uppers.append(permanent.sinkhorn_bound(graph, plain.prices))
            clock.check()
            chances = permanent.consistent(graph, np.exp(scaled.logs), best.chosen)
            lower = permanent.bethe_lower_bound(graph, chances)
            if is_last and scaled.residual > tuning.SCALING_RESIDUAL:
                clock.check()
                chances = chances if lower > permanent.bethe_lower_bound(graph, state) else state
        if is_last:
            work.once("matching chances", lambda: chances, shared=False)
        above = Bounds.above(*parts.whole(*min(uppers, key=sum)), parts.beliefs(chances))
        bounds = merge(above, Bounds.below(*parts.whole(*lower)))
        estimate = Estimate(max(bounds.lower, progress.bounds.lower), "bethe", math.inf)
        return Step(chances, replace(bounds, estimate=estimate), "scale", done=is_last)


@dataclass(frozen=True, eq=False)
class _Sums:
    """The draws so far.

    Attributes:
        taken: For each half of them, the weight of those that take each edge, over e^top.
        until: The clock's time at which sampling ends.
    """

    proposal: Proposal
    log_weights: Floats
    taken: Floats
    top: float
    until: float

    def adding(self, draws: Draws) -> "_Sums":
        top, log_weights = (
            max(self.top, draws.log_weights.max()),
            np.append(self.log_weights, draws.log_weights),
        )
        if top == -np.inf:
            return replace(self, log_weights=log_weights)
        taken, weights = self.taken * math.exp(self.top - top), np.exp(draws.log_weights - top)
        for half in 0, 1:
            edges = draws.chosen[half::2]
            taken[half] += totals(edges.ravel(), weights[half::2].repeat(edges.shape[1]), taken.shape[1])
        return replace(self, log_weights=log_weights, taken=taken, top=top)


@dataclass(frozen=True, kw_only=True)
class MatchingSampler(Solver[_Sums]):
    """An estimate of ln Z with a measured error, and marginals where they are better than Bethe's.

    Attributes:
        is_last: Whether no other method follows, so that it may have all the time.
    """

    role: ClassVar[Role] = Role.ALONE
    name: str = _NAME
    is_last: bool = False

    def init(self, work: Workspace, clock: Clock) -> _Sums | Refusal:
        graph = Parts.of(work, clock).core.graph
        if not graph.rows:
            return Refusal("there is only one matching")
        until = clock.elapsed + (tuning.MATCHING_SHARES[self.is_last] * clock.remaining)
        proposal = Proposal.of(graph, guide(work, clock))
        return _Sums(proposal, np.zeros(0), np.zeros((2, len(graph.row))), -math.inf, until)

    def step(self, state: _Sums, work: Workspace, progress: Progress, clock: Clock) -> Step[_Sums]:
        with clock.timing("optimise"):
            state = state.adding(
                state.proposal.draws(state.proposal.batch, work.rng(len(state.log_weights)), clock)
            )
        count, effective = len(state.log_weights), effective_size(state.log_weights)
        done = clock.elapsed > state.until
        if effective < max(tuning.LEAST_EFFECTIVE_MATCHINGS, tuning.LEAST_EFFECTIVE_SHARE * count):
            # A few draws hold all the weight, so their spread says nothing of the error.
            return Step(state, Bounds(), "sample", done=done or is_futile(effective, count))
        parts = Parts.of(work, clock)
        value = parts.whole(state.top + math.log(np.exp(state.log_weights - state.top).mean()), 0.0)[0]
        error = math.sqrt(max(1 / effective - 1 / count, 1 / count**2))
        marginals, settled = _marginals(state, parts, work)
        done = done or (settled and (work.problem.until == "marginals" or error < tuning.MATCHING_ERROR))
        bounds = Bounds(estimate=Estimate(value, _NAME, error), marginals=marginals)
        return Step(state, bounds, "sample", done=done, settled=settled)


def _marginals(state: _Sums, parts: Parts, work: Workspace) -> tuple[Beliefs, bool]:
    """Bethe's marginals moved towards the sampled ones as far as those differ, and whether they are settled.

    The two halves of the draws measure the noise, and the mixture is James and Stein's.
    """
    graph, taken = state.proposal.graph, state.taken
    sampled = taken.sum(0) / taken[:, : graph.first[1]].sum()
    noise = float(np.mean(np.subtract(*(taken / taken[:, : graph.first[1]].sum(1, keepdims=True))) ** 2)) / 4
    bethe = work.once("matching chances", lambda: sampled, shared=False)
    share = 1 - noise / max(float(np.mean((sampled - bethe) ** 2)), noise, 1e-300)
    is_settled = math.sqrt(noise) < (FAIRLY_SETTLED if work.problem.until == "marginals" else SETTLED)
    return parts.beliefs(bethe + share * (sampled - bethe), max(math.sqrt(share * noise), 1e-12)), is_settled
