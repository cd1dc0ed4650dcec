"""Block coordinate descent on the MAP dual of a ground model (thesis Algorithm 6)."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from lifted_jax._arrays import Floats, runs
from lifted_jax._errors import LimitError
from lifted_jax._methods.search.sweeps import Sweep
from lifted_jax._numerics import allowance, floored
from lifted_jax._objectives import sweeps
from lifted_jax._runtime import engine, pace
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import Beliefs
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Solver, Step

_MOST_LINKS = 8_000_000


@dataclass(frozen=True, eq=False)
class StarState:
    """A ground model laid out for star updates, and the shifts reached so far."""

    sweep: Sweep
    unary: Floats
    arguments: Any  # of the kernel, on the device
    constant: float
    gains: float  # the positive parts of all the tables' maxima
    work: int  # of one sweep there and back
    shifts: Floats
    upper: float = math.inf
    first_gain: float = 0.0
    phases: int = 0


@dataclass(frozen=True, kw_only=True)
class Stars(Solver[StarState]):
    """Stars descend fast but can stick at a corner, which the annealed bound after them rounds."""

    leads: bool = True

    def init(self, work: Workspace, clock: Clock) -> StarState:
        graph = work.narrow(clock)
        links = sum(block.scopes.size * block.entries for block in graph.blocks)
        links += graph.degrees.sum() * graph.sizes.max(initial=1)
        if not graph.blocks or links > _MOST_LINKS or graph.cost > work.limit:
            raise LimitError("star updates do not suit this model")
        sweep = work.once("sweep", lambda: Sweep.of(graph, clock))
        potentials = floored(work.potentials(graph), len(graph.incidence[0]) + len(graph.sizes))
        stars, tables = sweep.stars(potentials)
        unary = sweep.unary(potentials)
        # A variable that stands for several has no factors, so only its own maximum counts.
        constants = np.append(potentials[graph.constant], (graph.copies - 1) * unary[:-1].max(1))
        return StarState(
            sweep=sweep,
            unary=unary,
            arguments=engine.upload((unary, tables, sweep.classes, stars)),
            constant=math.fsum(constants),
            gains=float(sum(part.clip(0).sum() for part in (constants, unary, tables))),
            work=stars.entry.size + 500 * len(stars.entry),
            shifts=np.zeros((*sweep.classes.owner.shape, unary.shape[1])),
        )

    def step(self, state: StarState, work: Workspace, progress: Progress, clock: Clock) -> Step[StarState]:
        graph = state.sweep.graph
        count = pace.affordable(clock, "stars", state.work, np.clip(1e7 / state.work, 1, 100))
        with pace.measuring(clock, "stars", state.work * float(count)):
            shifts, dual, fields = engine.run(clock, sweeps.descend, state.shifts, *state.arguments, count)
        value = float(dual) + state.constant
        gain = state.upper - value
        first_gain = gain if state.phases == 1 else state.first_gain
        done = state.phases > 0 and gain <= 0.01 * first_gain + 1e-7
        upper = min(state.upper, value)
        state = replace(state, shifts=shifts, upper=upper, first_gain=first_gain, phases=state.phases + 1)
        beliefs = scipy.special.softmax(10 * fields, 1)[runs(0, graph.sizes)]
        hint = Beliefs(work.layout(graph, clock), beliefs, self.name)
        bounds = Bounds.above(value, _allowance(state, value), self.name)
        return Step(state, bounds, "stars", graph.cost, done, hint=hint)


def _allowance(state: StarState, value: float) -> float:
    """Only a world that is within rounding of every maximum could score above the bound, so only its shifts count."""
    graph, classes = state.sweep.graph, state.sweep.classes
    roundings = int(graph.degrees.max()) + max(block.scopes.shape[1] for block in graph.blocks)
    sizes = np.abs(state.shifts)
    crude = allowance(roundings, state.gains + sizes.sum(), value, 0.0)
    variable = np.take_along_axis(classes.variables, classes.owner, 1)
    unary = state.unary.copy()
    np.add.at(unary, variable, state.shifts)
    near = unary >= unary.max(1, keepdims=True) - 2 * crude
    return allowance(roundings, state.gains + (sizes * near[variable]).sum(), value, 0.0)
