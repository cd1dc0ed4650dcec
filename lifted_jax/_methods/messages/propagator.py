"""Belief propagation from uniform messages, as a solver."""

import abc
from dataclasses import dataclass

from lifted_jax._methods.messages.passing import CONVERGED, NEARLY, SETTLED, Passing
from lifted_jax._objectives.propagation import bethe
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import Beliefs, Trust
from lifted_jax._solve.bounds import Bounds, Estimate
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step

_MOST_PHASES = 60  # after which the messages are taken never to settle
# Beside other solvers it has few phases, and some more once its residual is this low.
_FEW_PHASES, _MORE_PHASES, _PROMISING = 6, 16, 0.05
_MANY_TABLES = 100_000  # past which a model's symmetries take seconds to find


@dataclass(frozen=True, kw_only=True)
class Propagator(Solver[Passing]):
    """Loopy belief propagation. Messages that do not settle are damped more and more.

    Attributes:
        in_portfolio: Whether it runs beside other solvers. It then answers only once its messages have nearly
            settled, and gives up soon.
        trusted: Whether its settled marginals need no check by sampling.
    """

    name: str = "bp"
    in_portfolio: bool = False
    trusted: bool = False

    @abc.abstractmethod
    def init(self, work: Workspace, clock: Clock) -> Passing: ...

    @property
    def _goal(self) -> float:
        """The residual at which it ends. One that has the time to itself does not keep the others waiting."""
        if self.in_portfolio and self.role is Role.ALONE:
            return SETTLED if self.trusted else NEARLY
        return CONVERGED

    def step(self, state: Passing, work: Workspace, progress: Progress, clock: Clock) -> Step[Passing]:
        engine.prepare(bethe, state.messages, state.wiring.graph)
        state = state.phase(clock, is_short=self._goal > CONVERGED).estimated(clock)
        wiring, residual = state.wiring, state.residual
        # Messages from a uniform start keep every symmetry, unless grounding has put atoms in an order with adders.
        is_symmetric = not work.atoms or all(len(block.shape) <= 2 for block in wiring.ground.blocks)
        pools = not is_symmetric or wiring.ground.tables <= _MANY_TABLES
        marginals = Beliefs(
            wiring.layout, state.estimate.probabilities, self.name, Trust.ESTIMATE, worth_pooling=pools
        )
        estimate = Estimate(wiring.constant + state.estimate.value, self.name)
        bounds, unsettled = Bounds(marginals=marginals, estimate=estimate), residual > CONVERGED
        patience = (
            _MOST_PHASES if not self.in_portfolio else _MORE_PHASES if residual < _PROMISING else _FEW_PHASES
        )
        done = residual <= self._goal or state.phases >= patience
        if not self.in_portfolio:
            return Step(state, bounds, "propagate", wiring.cost, done, unsettled=unsettled)
        bounds = bounds if residual < NEARLY else Bounds()
        hint, settled = marginals if unsettled else None, self.trusted and residual < SETTLED
        return Step(state, bounds, "estimate", done=done, hint=hint, settled=settled)
