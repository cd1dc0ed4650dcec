"""The decomposition bound as differentiable functions."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lifted_jax._methods.decomposition.circuit.assembly import Assembly
from lifted_jax._methods.decomposition.circuit.rounding import Magnitudes
from lifted_jax._methods.decomposition.circuit.warm_start import Parameters
from lifted_jax._methods.decomposition.descent import phase
from lifted_jax._objectives import decomposition
from lifted_jax._objectives.decomposition import Smoothing
from lifted_jax._objectives.implicit import curvature_at_minimum
from lifted_jax._solve.beliefs import Layout
from lifted_jax._solve.relaxation import Relaxation, times

_PHASE = 100  # evaluations between renewals of the preconditioner


class Decomposed(Relaxation):
    """Parameters are in units of the root of an even weight, so that one learning rate suits most."""

    def __init__(
        self,
        assembly: Assembly,
        magnitudes: Magnitudes,
        layout: Layout,
        parameters: Parameters,
        weight_floor: float,
    ) -> None:
        program, lifted = assembly.program, assembly.lifted
        self.assembly = assembly
        self.magnitudes = magnitudes
        self.layout = layout
        self.parameters = parameters
        self.weight_floor = weight_floor
        self.side = "upper" if len(program.shift_weight) else "exact"
        self.cost = lifted.cost
        self.forms = lifted.forms
        self.copies = np.repeat(lifted.member_copies, np.diff(lifted.first_state))
        capacity = program.tight_capacity()
        self.structure, self.entry_forms, self.slot = program.pack(capacity)
        self.smoothing = Smoothing(np.ones(capacity.spares), np.float64(weight_floor))
        even = self.structure.weighting.even
        self.unit = np.sqrt(
            np.concatenate([even[self.structure.shift_weight], np.ones(capacity.spares), even])
        )
        self.start = parameters.pack(program, capacity, weight_floor) / self.unit

    def _arguments(self, potentials: Array, probes: Array | float = 0.0) -> tuple:
        tables = potentials[self.entry_forms].at[self.slot[self.assembly.member_entries]].add(probes)
        return tables, *jax.tree.map(jnp.asarray, (self.structure, self.smoothing))

    def objective(self, parameters: Array, potentials: Array, probes: Array) -> Array:
        return decomposition.bound(parameters * self.unit, *self._arguments(potentials, probes))[0]

    def allowance(self, parameters: Array, potentials: Array, value: Array) -> Array:
        shifts = (parameters * self.unit)[: len(self.parameters.shifts)]
        return self.magnitudes.allowance(potentials, shifts, value, jnp)

    def solve(self, parameters: Array, potentials: Array, steps: int) -> Array:
        if self.side == "exact" or not steps:
            return parameters
        (tables, structure, smoothing), is_root = (
            self._arguments(potentials),
            np.arange(len(self.unit)) >= len(self.structure.shift_weight),
        )

        def improve(carry: tuple) -> tuple:
            point, value, spent, _ = carry
            point, found, evaluations, *_ = phase(
                point, tables, structure, smoothing, jnp.minimum(_PHASE, steps + 1 - spent), None
            )
            return point, found, spent + evaluations, value - found > 1e-13 + 4e-16 * jnp.abs(found)

        # A root of 0 would never move.
        lifted = jnp.where(
            is_root, jnp.maximum(jnp.abs(parameters), np.sqrt(0.05 * self.weight_floor)), parameters
        )
        start = lifted * self.unit, jnp.array(jnp.inf), jnp.int32(0), jnp.array(True)
        return lax.while_loop(lambda carry: carry[3] & (carry[2] < steps), improve, start)[0] / self.unit

    def evaluate(self, parameters: Array, potentials: Array) -> tuple[Array, Array, Array]:
        """A member's own belief is sensitive where its spare weight is small, so its beliefs are averaged."""
        point, (tables, structure, smoothing) = parameters * self.unit, self._arguments(potentials)
        evaluate = jax.value_and_grad(decomposition.bound, (0, 1), has_aux=True)
        (value, _), (mismatch, beliefs) = evaluate(point, tables, structure, smoothing)
        spare, free = decomposition.weights(point, structure, smoothing.weight_floor)
        marginals = self.assembly.marginals(beliefs[self.slot], mismatch, spare, free, jnp, times)
        return value, jax.ops.segment_sum(beliefs, self.entry_forms, len(potentials)), marginals * self.copies

    def curvature(
        self, parameters: Array, inputs: tuple[Array, Array], tangents: tuple[Array, Array]
    ) -> tuple:
        if self.side == "exact":
            return curvature_at_minimum(
                lambda _, *inputs: self.objective(parameters, *inputs), None, 0, inputs, tangents
            )
        point, (tables, structure, smoothing) = parameters * self.unit, self._arguments(inputs[0])
        model = decomposition.convex_model(point, tables, structure, smoothing)
        step = decomposition.preconditioner(point, structure, smoothing)
        return curvature_at_minimum(
            lambda s, *inputs: model(s, self._arguments(*inputs)[0]), step, len(point), inputs, tangents
        )
