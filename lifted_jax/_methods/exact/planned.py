"""A plan as a differentiable structure."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from lifted_jax._buckets.plans import Plan
from lifted_jax._ground.graph import Graph
from lifted_jax._objectives.implicit import curvature_at_minimum
from lifted_jax._program.loops import rolled
from lifted_jax._program.semirings import FLOOR, TOLERATED_LOSS
from lifted_jax._program.slicing import Contraction
from lifted_jax._program.traced.arrays import entries, floored, never
from lifted_jax._program.traced.run import Trace
from lifted_jax._program.traced.slicing import contracted
from lifted_jax._solve.beliefs import Layout
from lifted_jax._solve.relaxation import Relaxation


class Planned(Relaxation):
    """An exact structure, with no parameters. A contraction gives NaN where its floors carry part of the value."""

    side = "exact"

    def __init__(self, plan: Plan, graph: Graph, layout: Layout) -> None:
        self.factors, self.program = plan.factors, plan.program
        self.rolled = rolled(plan.program.light if isinstance(plan.program, Contraction) else plan.program)
        self.cost = int(plan.entries)
        self.forms, self.layout = graph.forms, layout
        self.copies = np.repeat(graph.copies, graph.sizes)
        self.start = np.zeros(1)

    def _inputs(self, potentials: Array, probes: Array) -> list[Any]:
        padded = jnp.append(floored(potentials), never(potentials.dtype))
        inputs = [entries(padded, forms % len(padded)) for forms in self.factors.forms]
        for source, states in enumerate(self.factors.states):
            inputs[source] += entries(jnp.append(probes, 0.0), states)
        return inputs

    def objective(self, parameters: Array, potentials: Array, probes: Array, floor: Any = FLOOR) -> Array:
        inputs = self._inputs(potentials, probes)
        if isinstance(self.program, Contraction):
            return contracted(self.program, self.rolled, inputs, floor)
        return Trace(self.rolled, inputs, jnp.zeros(())).value

    def evaluate(self, parameters: Array, potentials: Array) -> tuple[Array, Array, Array]:
        arguments = parameters, potentials, jnp.zeros(len(self.copies)), FLOOR
        value, (*gradients, by_floor) = jax.value_and_grad(self.objective, (1, 2, 3))(*arguments)
        trust = jnp.where(FLOOR * by_floor < TOLERATED_LOSS, 1.0, jnp.nan)
        return value * trust, gradients[0] * trust, gradients[1] * trust

    def solve(self, parameters: Array, potentials: Array, steps: int) -> Array:
        return parameters

    def curvature(
        self, parameters: Array, inputs: tuple[Array, Array], tangents: tuple[Array, Array]
    ) -> tuple:
        return curvature_at_minimum(
            lambda _, *own: self.objective(parameters, *own), None, 0, inputs, tangents
        )
