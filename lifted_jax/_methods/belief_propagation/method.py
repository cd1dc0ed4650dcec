"""The method `bp`: damped loopy belief propagation with counts (thesis section 3.3)."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from lifted_jax._arrays import Floats, Ints, classes, join, runs, totals
from lifted_jax._errors import too_many_entries
from lifted_jax._lift.colouring import stable_colouring
from lifted_jax._lift.lifting import lift
from lifted_jax._methods.belief_propagation.relaxation import Bethe, network_of
from lifted_jax._methods.messages.bethe import DensePropagation
from lifted_jax._methods.messages.modes import Passing, Point, Propagator, Weighed, Weighing, against
from lifted_jax._methods.messages.tables import is_asymmetric
from lifted_jax._objectives import bethe
from lifted_jax._runtime import engine, pace
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import Beliefs, Layout, Trust
from lifted_jax._solve.bounds import BETHE_ERROR, Bounds, Estimate
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Method, Progress, Role, Solver, Stage, Step

_CONVERGED, _NEARLY, _PROMISING = 1e-8, 1e-3, 0.02  # residuals: the most that an update moves a message
_RATES = 0.5, 1e-4  # first and least
_MOST_PHASES = 60
_DEFAULT_ENTRIES = 20_000_000


@dataclass(frozen=True, eq=False)
class Messages:
    relaxation: Bethe  # it holds the messages, and their rate
    arguments: Any  # of the kernel, on the device
    node: Ints  # of each variable of the narrow graph
    answers: tuple[Any, ...] = ()  # the terms of the Bethe estimate, and the beliefs
    residual: float = math.inf
    phases: int = 0


def _links(relaxation: Bethe) -> int:
    """The work of one update."""
    return len(relaxation.network.link_entry) + 1000


class _LiftedPassing:
    """The `Passing` of messages that the variables of a node share."""

    def __init__(self, state: Messages, work: Workspace, clock: Clock) -> None:
        self.state, self.clock = state, clock
        self.graph, relaxation = work.narrow(clock), state.relaxation
        self.lifted, self.network = relaxation.lifted, relaxation.network
        self.constant = float(work.potentials(self.lifted)[self.lifted.constant])
        self.places = runs(relaxation.layout.first, self.graph.sizes)[1]
        self.rates = _RATES[0], relaxation.rate
        homes = self.lifted.separator_node[join(regions.separators[:, 0] for regions in self.lifted.regions)]
        self.term_node = join([np.arange(len(self.lifted.sizes)), homes, self.lifted.separator_node])
        self.point = self._point(relaxation.start, state.residual, *state.answers)

    def _point(self, messages: Floats, residual: float, terms: tuple[Floats, ...], beliefs: Floats) -> Point:
        copies = self.lifted.member_copies
        each = totals(self.term_node, join(terms, np.float64), len(copies)) / copies
        return Point(
            messages, float(residual), beliefs[self.places], self.graph.copies * each[self.state.node]
        )

    def toward(self, world: Ints) -> Floats:
        shunned = np.full(len(self.network.state_node), against(int(self.lifted.sizes.max())))
        example = classes(self.state.node)[0]
        shunned[self.lifted.first_state[:-1] + world[example]] = 0.0
        return shunned[self.network.slot_state]

    def advance(self, messages: Floats, rate: float, sweeps: int) -> Point:
        # A small network can afford the many updates that a low rate needs.
        links = _links(self.state.relaxation)
        budget = pace.affordable(self.clock, "bp", links, sweeps * np.clip(1e5 / links, 1, 20))
        arguments = messages, *self.state.arguments, np.float64(rate), budget
        return self._point(*engine.run(self.clock, bethe.itemised, *arguments))


@dataclass(frozen=True, kw_only=True)
class Propagation(Propagator[Messages]):
    """Loopy belief propagation on the stable colouring. Messages that do not settle are damped more and more."""

    role: ClassVar[Role] = Role.ESTIMATE

    def passing(self, state: Messages, work: Workspace, clock: Clock) -> Passing:
        return _LiftedPassing(state, work, clock)

    def init(self, work: Workspace, clock: Clock) -> Messages:
        graph = work.narrow(clock)
        node = stable_colouring(graph, classes(np.column_stack([graph.kinds, graph.sizes]))[1], clock)
        limit = work.problem.max_entries or _DEFAULT_ENTRIES
        lifted, member = lift(graph, node, limit=limit)
        if lifted.cost > limit:
            raise too_many_entries(lifted.cost, limit)
        clock.check()
        network = network_of(lifted)
        layout = Layout(work.ground(clock), lifted.first_state[member])
        relaxation = Bethe(lifted, network, layout, np.zeros(len(network.slot_state)), _RATES[0])
        return Messages(
            relaxation, engine.upload(relaxation.arguments(work.potentials(graph), xp=np)), member
        )

    def step(self, state: Messages, work: Workspace, progress: Progress, clock: Clock) -> Step[Messages]:
        old = state.relaxation
        links = _links(old)
        budget = pace.affordable(clock, "bp", links, np.clip(2e7 / links, 10, 500))
        with pace.measuring(clock, "bp", links * float(budget)):
            arguments = old.start, *state.arguments, np.float64(old.rate), budget
            messages, residual, terms, beliefs = engine.run(clock, bethe.itemised, *arguments)
        estimate = join(terms, np.float64).sum()
        if not np.isfinite(estimate):
            raise FloatingPointError("the messages overflowed")
        lifted, rate = old.lifted, old.rate
        if residual > 0.9 * state.residual and state.phases % 2:
            degree = totals(lifted.separator_node, lifted.common, 1).max()
            rate = max(rate / 2, _RATES[1], 0.1 / max(degree, 1))
        relaxation = Bethe(lifted, old.network, old.layout, messages, rate)
        state = Messages(
            relaxation, state.arguments, state.node, (terms, beliefs), float(residual), state.phases + 1
        )

        marginals = Beliefs(old.layout, beliefs, self.name, Trust.ESTIMATE)
        unsettled = state.residual > _CONVERGED
        done = not unsettled or state.phases >= _MOST_PHASES
        value = float(estimate + work.potentials(lifted)[lifted.constant])
        bounds = Bounds(marginals=marginals, estimate=Estimate(value, self.name, BETHE_ERROR))
        if not self.brief:
            return Step(state, bounds, "propagate", lifted.cost, done, unsettled=unsettled)
        hopeless = state.residual >= _NEARLY and state.phases >= (12 if state.residual < _PROMISING else 6)
        bounds = bounds if state.residual < _NEARLY else Bounds()
        hint, settled = marginals if unsettled else None, self.trusted and state.residual < _NEARLY
        return Step(state, bounds, "estimate", done=done or hopeless, hint=hint, settled=settled)

    def relaxation(self, state: Messages, work: Workspace) -> Bethe:
        return state.relaxation


@dataclass(frozen=True, kw_only=True)
class LiftedWeighing(Weighing):
    """Its structure is that of the messages from a uniform start."""

    def relaxation(self, state: Weighed[Messages], work: Workspace) -> Bethe:
        return state.own.relaxation


@dataclass(frozen=True)
class BeliefPropagation(Method):
    name: ClassVar[str] = "bp"
    tasks: ClassVar[tuple[str, ...]] = ("sum",)
    gives_bounds: ClassVar[bool] = False
    structure_from: ClassVar[tuple[str, ...]] = ("bp",)

    def stages(self) -> list[Stage]:
        def solvers(work: Workspace, clock: Clock) -> list[Solver]:
            if is_asymmetric(work, clock):
                return [Weighing(propagator=DensePropagation())]
            return [LiftedWeighing(propagator=Propagation(), required=True)]

        return [solvers]

    def finest(self, work: Workspace, budget: int, clock: Clock) -> tuple[Solver, Any]:
        return Propagation(), Propagation().init(work, clock)
