"""A lifted elimination plan as a JAX function, whose gradient gives the marginals."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from lifted_jax._arrays import Floats
from lifted_jax._lift.counting.operations import Backend, Tracked
from lifted_jax._lift.counting.probes import Probes
from lifted_jax._lift.counting.program import CountingProgram
from lifted_jax._numerics import MARGINAL_TOLERANCE, ROUNDING, is_log_zero, potentials_of
from lifted_jax._objectives.trellis import path_sums
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import Beliefs, Layout, Trust
from lifted_jax._solve.relaxation import ExactRelaxation

JAX = Backend(jnp, jax.lax.stop_gradient, path_sums)


def marginals(program: CountingProgram, values: Floats, clock: Clock) -> Beliefs:
    """Each variable's distribution. Use it only if the evaluation is accurate."""

    def log_partition(probes: Array, potentials: Array, constants: Sequence[Array]) -> Array:
        return program.run(JAX, Tracked(program.vector(jnp, potentials, probes)), constants).value.real

    probes = np.zeros(len(program.copies))
    potentials = potentials_of(program.forms, values)
    counts = engine.run(clock, jax.grad(log_partition), probes, potentials, program.tape.constants)
    stated = Probes(program)
    return Beliefs(Layout(stated, stated.first), stated.marginals(counts), "exact", Trust.EXACT)


class Counted(ExactRelaxation):
    """A lifted plan as an exact structure. It gives NaN where a signed plan has lost its precision."""

    def __init__(self, program: CountingProgram) -> None:
        self.program = program
        self.cost = program.cost
        self.forms = program.forms
        self._probes = Probes(program)
        self.copies = self._probes.copies
        self.layout = Layout(self._probes, self._probes.first)

    def objective(self, parameters: Array, potentials: Array, probes: Array) -> Array:
        program = self.program
        vector = program.vector(jnp, potentials, self._probes.planned(jnp.asarray(probes)))
        constants: list[Any] = [jnp.asarray(constant) for constant in program.tape.constants]
        if not program.signed:
            return program.run(JAX, Tracked(vector), constants).value
        errors = 4 * ROUNDING * abs(jax.lax.stop_gradient(vector))
        result = program.run(JAX, Tracked(vector, errors), constants)
        value = result.value.real
        trusted = (result.error < MARGINAL_TOLERANCE) | is_log_zero(value + result.error)
        # Multiplying spoils the gradient too, where adding would not.
        return value * jnp.where(trusted, 1.0, jnp.nan)
