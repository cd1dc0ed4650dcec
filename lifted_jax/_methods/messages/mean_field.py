"""Mean field on a large pairwise model with no zero in an edge's table, from its tables on the device."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lifted_jax._arrays import Floats
from lifted_jax._errors import Refusal
from lifted_jax._ground.pairwise import Pairwise
from lifted_jax._methods.messages import tables
from lifted_jax._methods.messages.pairwise import PairwiseWiring, wire_pairwise
from lifted_jax._numerics import allowance
from lifted_jax._objectives import mean_field
from lifted_jax._runtime import engine, pace
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import Beliefs, Trust
from lifted_jax._solve.bounds import Bounds, merge
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step

_SOURCE = "mean-field"
_STEPS = 30  # in a phase
_MOST_PHASES = 5


def suits(wiring: PairwiseWiring, model: Pairwise) -> bool:
    """Whether the edges' tables on the device are the model's own, with nothing floored."""
    return np.array_equal(wiring.model.templates, model.templates)


def ascend(wiring: PairwiseWiring, logits: Floats, work: Workspace, clock: Clock) -> tuple[Floats, Bounds]:
    """The log probabilities after a phase of steps from these logits, and their bound."""
    model, graph = tables.pairwise_of(work, clock), wiring.graph
    unary = wiring.by_state(model.unary)
    support = unary > -np.inf
    copies = wiring.by_state(np.broadcast_to(model.copies, model.unary.shape))
    score = mean_field.BlockScore(graph.state_variable, copies, np.where(support, unary, 0.0), graph.blocks)
    steps = pace.affordable(clock, "messages", 4 * wiring.links, _STEPS)
    log_q, value, _ = engine.run(clock, mean_field.ascend, logits, support, score, np.ones(()), steps)
    value = wiring.constant + float(value)
    states = model.states * model.copies.sum()
    rounding = allowance(tables.ROUNDINGS + 4 * model.states, 2 * model.magnitude, value, states)
    marginals = Beliefs(wiring.layout, np.exp(log_q), _SOURCE, Trust.MEAN_FIELD, value)
    return log_q, merge(Bounds(marginals=marginals), Bounds.below(value, rounding, _SOURCE, marginals))


@dataclass(frozen=True, eq=False)
class Factorisation:
    """A product distribution, by the kernel's states, and its bound."""

    logits: Floats
    lower: float = -math.inf
    phases: int = 0


@dataclass(frozen=True, kw_only=True)
class DenseMeanField(Solver[Factorisation]):
    """Mean field that starts from the unary tables."""

    role: ClassVar[Role] = Role.ALONE
    name: str = _SOURCE

    def init(self, work: Workspace, clock: Clock) -> Factorisation | Refusal:
        wiring = wire_pairwise(work, clock)
        if not suits(wiring, tables.pairwise_of(work, clock)):
            return Refusal("a factorised distribution would meet a zero")
        return Factorisation(wiring.by_state(wiring.model.unary))

    def step(self, state: Factorisation, work: Workspace, progress: Progress, clock: Clock) -> Step:
        wiring = wire_pairwise(work, clock)
        logits, bounds = ascend(wiring, state.logits, work, clock)
        stalled = bounds.lower < state.lower + 1e-6 * abs(bounds.lower)
        state = Factorisation(logits, bounds.lower, state.phases + 1)
        return Step(state, bounds, "lower", wiring.cost, stalled or state.phases >= _MOST_PHASES)
