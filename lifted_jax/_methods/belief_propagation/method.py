"""The method `bp`: damped loopy belief propagation with counts (thesis section 3.3)."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

from lifted_jax._lift.lifting import Lifted
from lifted_jax._methods.belief_propagation.relaxation import Bethe
from lifted_jax._methods.belief_propagation.wiring import WiringPlan, stably_lifted
from lifted_jax._methods.messages.bethe import DensePropagation
from lifted_jax._methods.messages.modes import Weighing
from lifted_jax._methods.messages.passing import Passing, Wiring
from lifted_jax._methods.messages.propagator import Propagator
from lifted_jax._methods.messages.tables import is_asymmetric
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import Layout
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Method, Role, Solver, Stage


@dataclass(frozen=True, eq=False)
class LiftedWiring(Wiring):
    """A wiring in which the variables of a node share their messages, with the lifted model that it came from."""

    lifted: Lifted


@dataclass(frozen=True, kw_only=True)
class Propagation(Propagator):
    """Belief propagation on the stable colouring."""

    role: ClassVar[Role] = Role.ESTIMATE

    def init(self, work: Workspace, clock: Clock) -> Passing:
        graph, lifted, node = stably_lifted(work, clock)
        potentials = work.potentials(graph)
        plan = WiringPlan.of([(lifted, 1.0)], potentials > -math.inf)
        # The variables that stand in for counts are not those of the graph that other solvers see.
        shared = len(node) if graph is work.graph(clock) else len(work.stated(clock).sizes)
        wiring = LiftedWiring(
            graph=engine.upload(plan.graph.filled(plan.floored(potentials))),
            constant=float(potentials[lifted.constant]),
            cost=lifted.cost,
            links=plan.links,
            degree=plan.degree,
            ground=graph,
            first_state=lifted.first_state[node],
            layout=Layout(work.ground(clock), lifted.first_state[node[:shared]]),
            node=node,
            homes=plan.homes,
            lifted=lifted,
        )
        return Passing.start(wiring)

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
            return [Weighing(propagator=Propagation(), required=True)]

        return [solvers]

    def finest(self, work: Workspace, budget: int, clock: Clock) -> tuple[Solver, Any]:
        return Propagation(), Propagation().init(work, clock)
