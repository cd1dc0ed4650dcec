"""The method `bp`: damped loopy belief propagation with counts (thesis section 3.3)."""

from dataclasses import dataclass
from typing import Any, ClassVar

from lifted_jax._methods.belief_propagation.relaxation import Bethe
from lifted_jax._methods.messages.bethe import DensePropagation
from lifted_jax._methods.messages.lifted import LiftedWiring, wire_lifted
from lifted_jax._methods.messages.modes import Weighing
from lifted_jax._methods.messages.passing import Passing
from lifted_jax._methods.messages.propagator import Propagator
from lifted_jax._methods.messages.tables import is_asymmetric
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Method, Role, Solver, Stage


@dataclass(frozen=True, kw_only=True)
class LiftedPropagation(Propagator):
    """Belief propagation on the stable colouring."""

    role: ClassVar[Role] = Role.ESTIMATE

    def init(self, work: Workspace, clock: Clock) -> Passing:
        return Passing.start(wire_lifted(work, clock))

    def relaxation(self, state: Passing, work: Workspace) -> Bethe:
        assert isinstance(state.wiring, LiftedWiring)
        return Bethe(state.wiring.lifted, state)


@dataclass(frozen=True)
class BeliefPropagation(Method):
    """The Bethe estimate and its marginals, which bound nothing."""

    name: ClassVar[str] = "bp"
    tasks: ClassVar[tuple[str, ...]] = ("sum",)
    gives_bounds: ClassVar[bool] = False
    structure_from: ClassVar[tuple[str, ...]] = ("bp",)

    def stages(self) -> list[Stage]:
        def solvers(work: Workspace, clock: Clock) -> list[Solver]:
            if is_asymmetric(work, clock):
                return [Weighing(propagator=DensePropagation())]
            return [Weighing(propagator=LiftedPropagation(), required=True)]

        return [solvers]

    def finest(self, work: Workspace, budget: int, clock: Clock) -> tuple[Solver, Any]:
        return LiftedPropagation(), LiftedPropagation().init(work, clock)
