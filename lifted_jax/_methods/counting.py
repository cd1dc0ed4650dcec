"""A lifted elimination plan as a JAX function, whose gradient gives the marginals."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._arrays import Floats
from .._clock import Clock
from .._counting.evaluation import SHARP, evaluate
from .._counting.operations import Backend, Computed
from .._counting.program import Program, plan
from .._errors import LimitError
from .._models.mln import MLN
from .._numerics import ROUNDING, is_log_zero, potentials_of, precision
from .._objectives.implicit import curvature_at_minimum
from . import engine
from .base import Beliefs, Layout, Problem, Run, unsatisfiable
from .relaxation import Relaxation

_JAX = Backend(jnp, jax.lax.stop_gradient)


def marginals(program: Program, values: Floats, clock: Clock) -> Floats:
    """Each orbit's distribution, laid out by `program.first`. Use it only if the evaluation is sharp."""

    def log_partition(probes: Array, potentials: Array, constants: Sequence[Array]) -> Array:
        return program.run(_JAX, Computed(program.vector(jnp, potentials, probes)), constants).value.real

    probes = np.zeros(len(program.copies))
    potentials = potentials_of(program.forms, values)
    counts = engine.run(clock, jax.grad(log_partition), probes, potentials, program.tape.constants)
    return np.clip(counts / np.maximum(program.copies, 1), 0, 1)


class Counted(Relaxation):
    """An exact structure, with no parameters. It gives NaN where a signed plan has lost its precision."""

    side = "exact"

    def __init__(self, program: Program) -> None:
        self.program = program
        self.cost = program.cost
        self.forms = program.forms
        self.copies = program.copies
        self.layout = Layout(program, program.first)  # pyright: ignore
        self.start = np.zeros(1)

    def objective(self, parameters: Array, potentials: Array, probes: Array) -> Array:
        program = self.program
        vector = program.vector(jnp, potentials, probes)
        constants: list[Any] = [jnp.asarray(constant) for constant in program.tape.constants]
        if not program.signed:
            return program.run(_JAX, Computed(vector), constants).value
        errors = 4 * ROUNDING * abs(jax.lax.stop_gradient(vector))
        result = program.run(_JAX, Computed(vector, errors), constants)
        value = result.value.real
        trusted = (result.error < SHARP) | is_log_zero(value + result.error)
        # Multiplying spoils the gradient too, where adding would not.
        return value * jnp.where(trusted, 1.0, jnp.nan)

    def solve(self, parameters: Array, potentials: Array, steps: int) -> Array:
        return parameters

    def curvature(
        self, parameters: Array, inputs: tuple[Array, Array], tangents: tuple[Array, Array]
    ) -> tuple:
        return curvature_at_minimum(
            lambda _, *inputs: self.objective(parameters, *inputs), None, 0, inputs, tangents
        )


class CountingRun(Run):
    def __init__(self, problem: Problem, clock: Clock) -> None:
        assert isinstance(problem.model, MLN)
        if problem.task == "mmap":
            raise LimitError("marginal MAP has no lifted plan")
        maximising = problem.task == "map"
        self.problem = problem
        self.program = plan(
            problem.model._theory, len(problem.values), maximising, problem.max_entries, clock
        )
        self.cost = self.program.cost
        self.seconds = 1e-7 * self.cost + 0.01 * self.program.steps  # a guess, with compiling

    def relaxation(self) -> Relaxation:
        return Counted(self.program)

    def step(self, clock: Clock) -> str:
        with clock.timing("optimise"):
            found = evaluate(self.program, self.problem.values, clock)
        if found.value == -np.inf:
            raise unsatisfiable()
        if found.above + found.below > precision(found.value):
            raise LimitError("counting would lose its precision to cancellation")
        if world := found.best_world:
            self.assignment = Beliefs(Layout(world, np.arange(len(world.one_hot))), world.one_hot, "exact")  # pyright: ignore
        elif found.sharp:
            probabilities = marginals(self.program, self.problem.values, clock)
            self.marginals = Beliefs(self.relaxation().layout, probabilities, "exact")
        self.upper = self.lower = found.value
        self.finished = True
        return "count"
