"""Descent on the MAP dual of a ground model: the message kernel at weight 0, which updates every star at once."""

from dataclasses import dataclass, field, replace

import numpy as np

from lifted_jax._errors import Refusal, within_limits
from lifted_jax._methods.messages.lifted import KINDS, wire_lifted
from lifted_jax._methods.messages.passing import Passing
from lifted_jax._numerics import allowance
from lifted_jax._objectives.message_bounds import dual_bound
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import Beliefs
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Solver, Step

_MOST_LINKS = 8_000_000
_RATE = 0.5  # two stars meet in a pairwise table, so each may take half of its step
_LEAST_RATE = 0.05
_COLD = 0.1  # the temperature at which max-marginals are a hint


@dataclass(frozen=True, eq=False)
class StarState:
    """The messages with the best bound so far, and what the second phase gained."""

    passing: Passing
    bounds: Bounds = field(default_factory=Bounds)
    first_gain: float = 0.0


@dataclass(frozen=True, kw_only=True)
class StarDescent(Solver[StarState]):
    """Descent on the MAP dual bound by star updates.

    They descend fast but can stick at a corner, which the annealed bound after them rounds.
    """

    leads: bool = True

    def init(self, work: Workspace, clock: Clock) -> StarState | Refusal:
        graph = work.graph(clock, KINDS)
        links = sum(
            len(block.scopes) * block.entries * (1 if block.wide else len(block.shape))
            for block in graph.blocks
        )
        if not graph.blocks or links > _MOST_LINKS or graph.cost > work.limit:
            return Refusal("star updates do not suit a model of this size")
        if isinstance(wiring := within_limits(wire_lifted, work, clock, True), Refusal):
            return wiring
        return StarState(replace(Passing.start(wiring), rate=_RATE))

    def step(self, state: StarState, work: Workspace, progress: Progress, clock: Clock) -> Step[StarState]:
        old, wiring = state.passing, state.passing.wiring
        engine.prepare(dual_bound, old.messages, wiring.graph)
        new = replace(old.phase(clock), rate=old.rate)
        dual, gains, fields = engine.run(clock, dual_bound, new.messages, wiring.graph)
        value = float(dual) + wiring.constant
        arity = max(block.scopes.shape[1] for block in wiring.ground.blocks)
        rounding = allowance(wiring.degree + 2 * arity, float(gains) + abs(wiring.constant), value, 0.0)
        bounds = Bounds.above(value, rounding, self.name)
        gain = state.bounds.upper - bounds.upper
        if gain < -rounding:  # the stars of a larger table have overshot together
            state = replace(state, passing=replace(old, rate=old.rate / 2))
            return Step(state, state.bounds, "stars", wiring.cost, done=old.rate / 2 < _LEAST_RATE)
        first_gain = gain if new.phases == 2 else state.first_gain
        done = new.phases > 1 and gain <= 0.01 * first_gain + 1e-7
        weights = np.exp(fields / _COLD)
        variable = np.asarray(wiring.graph.state_variable)
        hint = Beliefs(wiring.layout, weights / np.bincount(variable, weights)[variable], self.name)
        return Step(StarState(new, bounds, first_gain), bounds, "stars", wiring.cost, done, hint=hint)
