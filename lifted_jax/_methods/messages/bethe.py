"""Belief propagation on a large pairwise model, and the lower bounds that its beliefs lead to.

Where a binary model is attractive, the Bethe free energy of any locally consistent beliefs is at most
ln Z (Ruozzi 2012). Elsewhere the beliefs are a start for mean field.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from lifted_jax._ground.pairwise import attractive_flips
from lifted_jax._methods.messages import mean_field, tables
from lifted_jax._methods.messages.pairwise import PairwiseWiring, wire_pairwise
from lifted_jax._methods.messages.passing import Passing
from lifted_jax._methods.messages.propagator import Propagator
from lifted_jax._numerics import allowance
from lifted_jax._objectives.message_bounds import attractive_bound
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.bounds import Bounds, merge
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Step


def _bethe_bound(state: Passing, wiring: PairwiseWiring, work: Workspace, clock: Clock) -> Bounds:
    model = tables.pairwise_of(work, clock)
    arguments = state.estimate.probabilities, wiring.by_state(model.unary), wiring.graph
    value = model.constant + float(engine.run(clock, attractive_bound, *arguments))
    entropies = 4 * len(model.template) + model.copies.sum()
    return Bounds.below(value, allowance(tables.ROUNDINGS, model.magnitude, value, entropies), "bethe")


@dataclass(frozen=True, kw_only=True)
class DensePropagation(Propagator):
    """Belief propagation on a pairwise model's dense tables. If it is `in_portfolio` it gives lower bounds too."""

    role: ClassVar[Role] = Role.ALONE

    def init(self, work: Workspace, clock: Clock) -> Passing:
        wiring = wire_pairwise(work, clock)
        return Passing.start(wiring, tables.message_type(wiring.model) if self.in_portfolio else np.float64)

    def step(self, state: Passing, work: Workspace, progress: Progress, clock: Clock) -> Step[Passing]:
        step, wiring = super().step(state, work, progress, clock), wire_pairwise(work, clock)
        model, lower = tables.pairwise_of(work, clock), Bounds()
        if self.in_portfolio and mean_field.suits(wiring, model):
            if work.once("flips", lambda: attractive_flips(model), shared=False) is not None:
                lower = _bethe_bound(step.state, wiring, work, clock)
            elif step.done:
                logits = np.log(step.state.estimate.probabilities + np.finfo(float).tiny)
                lower = mean_field.ascend(wiring, logits, work, clock)[1]
        return replace(step, bounds=merge(step.bounds, lower), event="propagate", cost=wiring.cost, hint=None)
