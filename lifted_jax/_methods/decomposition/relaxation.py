"""The decomposition bound as differentiable functions."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lifted_jax._methods.decomposition.assembly import Assembly
from lifted_jax._methods.decomposition.descent import phase
from lifted_jax._methods.decomposition.rounding import Magnitudes
from lifted_jax._methods.decomposition.warm_start import ShiftsAndWeights
from lifted_jax._objectives import decomposition, slabs
from lifted_jax._objectives.decomposition import Smoothing
from lifted_jax._objectives.implicit import curvature_at_minimum
from lifted_jax._solve.beliefs import Layout
from lifted_jax._solve.relaxation import Relaxation, times

_PHASE = 100  # evaluations between renewals of the preconditioner


@dataclass(eq=False, repr=False)
class Decomposed(Relaxation):
    """A bound on a fixed structure. Its unit is the root of an even weight, so one learning rate suits most."""

    assembly: Assembly
    magnitudes: Magnitudes
    layout: Layout
    parameters: ShiftsAndWeights
    weight_floor: float

    def __post_init__(self) -> None:
        program, lifted = self.assembly.program, self.assembly.lifted
        self.side = "upper" if len(program.shift_weight) else "exact"
        self.cost = lifted.cost
        self.forms = lifted.forms
        self.copies = np.repeat(lifted.member_copies, np.diff(lifted.first_state))
        capacity = program.tight_capacity()
        self.structure, self.entry_forms, self.slot = program.pack(capacity)
        ones = np.ones(capacity.univariates)
        self.smoothing = Smoothing(temperature=ones, weight_floor=np.float64(self.weight_floor))
        even = self.structure.weighting.even
        self.unit = np.sqrt(np.concatenate([even[self.structure.shift_weight], ones, even]))
        self.start = self.parameters.pack(program, capacity, self.weight_floor) / self.unit

    def _tables(self, potentials: Array) -> Array:
        return potentials[self.entry_forms]

    def _gains(self, potentials: Array) -> Array:
        return self.magnitudes.gains(potentials, jnp)

    def _arguments(self, potentials: Array, probes: Array | None = None) -> tuple[Array, Any, Any]:
        tables = self._tables(potentials)
        if probes is not None:
            tables = tables.at[self.slot[self.assembly.member_entries]].add(probes)
        # XLA would take seconds to fold the constants of a large structure.
        return tables, *lax.optimization_barrier(jax.tree.map(jnp.asarray, (self.structure, self.smoothing)))

    def objective(self, parameters: Array, potentials: Array, probes: Array | None) -> Array:
        return decomposition.bound(parameters * self.unit, *self._arguments(potentials, probes))[0]

    def unprobed(self, parameters: Array, potentials: Array) -> Array:
        return self.objective(parameters, potentials, None)

    def allowance(self, parameters: Array, potentials: Array, value: Array) -> Array:
        shifts = (parameters * self.unit)[: len(self.parameters.shifts)]
        return self.magnitudes.allowance(self._gains(potentials), potentials, shifts, value, jnp)

    def solve(self, parameters: Array, potentials: Array, steps: int) -> Array:
        if self.side == "exact" or not steps:
            return parameters
        arguments = self._arguments(potentials)

        def improve(carry: tuple) -> tuple:
            point, before, spent, _ = carry
            budget = jnp.minimum(_PHASE, steps + 1 - spent)
            point, value, (evaluations, _), *_ = phase(point, *arguments, budget, 0.0, None)
            return point, value, spent + evaluations, before - value > 1e-13 + 4e-16 * jnp.abs(value)

        # A root of 0 would never move.
        is_root = np.arange(len(self.unit)) >= len(self.structure.shift_weight)
        raised = jnp.maximum(jnp.abs(parameters), np.sqrt(0.05 * self.weight_floor))
        point = jnp.where(is_root, raised, parameters) * self.unit
        start = point, jnp.array(jnp.inf), jnp.int32(0), jnp.array(True)
        return lax.while_loop(lambda carry: carry[3] & (carry[2] < steps), improve, start)[0] / self.unit

    def evaluate(self, parameters: Array, potentials: Array) -> tuple[Array, Array, Array]:
        """The bound, its gradient in the potentials, and the marginals.

        The belief in a member's univariate term is sensitive at a small weight, so all its terms are averaged.
        """
        point = parameters * self.unit
        tables, structure, smoothing = self._arguments(potentials)
        evaluate = jax.value_and_grad(decomposition.bound, (0, 1), has_aux=True)
        (value, _), (mismatch, beliefs) = evaluate(point, tables, structure, smoothing)
        weights = decomposition.weights(point, structure, smoothing.weight_floor)
        marginals = self.assembly.marginals(beliefs[self.slot], mismatch, weights, jnp, times)
        return value, jax.linear_transpose(self._tables, potentials)(beliefs)[0], marginals * self.copies

    def curvature(self, parameters: Array, inputs: tuple, tangents: tuple) -> tuple:
        if self.side == "exact":
            gradient = jax.grad(lambda inputs: self.objective(parameters, *inputs))
            return jax.jvp(gradient, (inputs,), (tangents,))[1]
        point = parameters * self.unit
        tables, structure, smoothing = self._arguments(inputs[0])
        model = decomposition.convex_model(point, tables, structure, smoothing)
        step = decomposition.preconditioner(point, structure, smoothing)
        return curvature_at_minimum(
            lambda change, *x: model(change, self._arguments(*x)[0]), step, len(point), inputs, tangents
        )


class DenselyDecomposed(Decomposed):
    """The bound on slabs, where each entry has a form of its own, so the values are gathered only once."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.forms = self.forms[self.entry_forms]

    def _tables(self, potentials: Array) -> Array:
        return potentials

    def _gains(self, potentials: Array) -> Array:
        assert isinstance(self.structure.circuit, slabs.Slabs)
        return slabs.gains(self.structure.circuit, potentials)
