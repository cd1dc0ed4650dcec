"""Tree-reweighted belief propagation (Wainwright, Jaakkola and Willsky) as an optimiser of the decomposition bound.

Each edge points at its later end in a peeling order, and a variable shares its Hölder weight among the edges that
point away from it. That is weighted mini-bucket with i-bound 1.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from lifted_jax._arrays import Floats, totals
from lifted_jax._methods.messages import tables
from lifted_jax._methods.messages.pairwise import PairwiseWiring, wire_pairwise
from lifted_jax._methods.messages.passing import Passing
from lifted_jax._numerics import ROUNDING, allowance
from lifted_jax._objectives.message_bounds import reweighted_bound
from lifted_jax._objectives.propagation import RATE
from lifted_jax._program.logs import softmax
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import Beliefs, Trust
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step

_STILL = 1e-4  # a residual near what float32 resolves
_MOST_PHASES = 40
_LEAST_SPREAD = 0.2  # so that an edge of a variable that looks certain keeps some weight
_MOST_FEEDBACK = 0.5  # of a change in a variable's messages, that may come straight back to it


@dataclass(frozen=True, eq=False)
class ReweightedState:
    """Reweighted messages, their best bound so far, and what the first phase with the final weights gained."""

    passing: Passing
    upper: float = math.inf
    first_gain: float = 0.0


def _reweighted(wiring: PairwiseWiring, probabilities: Floats) -> PairwiseWiring:
    """The weights that are best to second order: an edge between uncertain variables needs the most."""
    model, source = wiring.model, wiring.ends[0]
    spread = np.sqrt(np.maximum(1 - (probabilities**2).sum(0), 0.0)) + _LEAST_SPREAD
    coupling = tables.couplings(model)
    strength = coupling * spread[wiring.ends].prod(0)
    claim = strength + 1e-3 * strength.mean() + 1e-30
    share = claim / totals(source, claim, model.variables)[source]
    # The sum is a little over 1, so that rounding cannot take it under.
    weight = share * (1 + 4 * ROUNDING * model.degrees[source])
    # Under a weight below 1, part of a message comes back negated. At a hub that adds up, and would oscillate.
    feedback = np.tanh(coupling / weight) ** 2 * weight * (1 - share)
    rate = _MOST_FEEDBACK / (totals(wiring.ends.ravel(), np.tile(feedback, 2), model.variables) + 1e-9)
    return wiring.reweighted(weight, (rate / RATE).clip(0, 1))


@dataclass(frozen=True, kw_only=True)
class Reweighted(Solver[ReweightedState]):
    """The upper bound `trw`. Its weights come from the unary tables, and then once more from its beliefs."""

    role: ClassVar[Role] = Role.ALONE
    name: str = "trw"

    def init(self, work: Workspace, clock: Clock) -> ReweightedState:
        wiring = wire_pairwise(work, clock)
        model = wiring.model
        return ReweightedState(
            Passing.start(_reweighted(wiring, softmax(model.unary)), tables.message_type(model))
        )

    def step(
        self, state: ReweightedState, work: Workspace, progress: Progress, clock: Clock
    ) -> Step[ReweightedState]:
        plain, graph = wire_pairwise(work, clock), state.passing.wiring.graph
        is_root = np.bincount(plain.ends[0], minlength=len(graph.copies)) == 0
        engine.prepare(reweighted_bound, state.passing.messages, graph, is_root)
        # The weights' own rates already keep the messages from oscillating.
        passing = replace(state.passing.phase(clock, is_short=True), rate=RATE)
        model, phases = plain.model, passing.phases
        value, size, probabilities = engine.run(clock, reweighted_bound, passing.messages, graph, is_root)
        value, size = plain.constant + float(value), model.magnitude + float(size)
        roundings = tables.ROUNDINGS + 5 * plain.degree
        rounding = allowance(roundings, size, value, model.states * model.copies.sum())

        gain, upper = state.upper - value, min(state.upper, value)
        first_gain = gain if phases == 2 else state.first_gain
        stalled = phases > 2 and gain < max(1e-2 * first_gain, 1e-3)
        done = stalled or (phases > 1 and passing.residual < _STILL) or phases >= _MOST_PHASES
        if phases == 1:
            by_variable = probabilities.reshape(-1, model.states).T
            passing = replace(passing, wiring=_reweighted(plain, by_variable))
        marginals = Beliefs(plain.layout, probabilities, self.name, Trust.UPPER_BOUND, -upper)
        bounds = Bounds.above(value, rounding, self.name, marginals)
        return Step(ReweightedState(passing, upper, first_gain), bounds, "messages", model.cost, done)
