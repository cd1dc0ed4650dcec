"""A plan as a differentiable structure."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lifted_jax._arrays import Floats, join, runs
from lifted_jax._buckets.plans import Plan
from lifted_jax._choosers import Chooser, Random
from lifted_jax._ground.graph import Graph
from lifted_jax._program.semirings import FLOOR, TOLERATED_LOSS
from lifted_jax._program.slicing import Contraction
from lifted_jax._program.traced.arrays import entries, floored, never
from lifted_jax._program.traced.run import Trace
from lifted_jax._program.traced.semirings import TracedLogs
from lifted_jax._program.traced.slicing import contracted
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.placement import always_compiles, has_accelerator
from lifted_jax._solve.beliefs import Layout
from lifted_jax._solve.relaxation import ExactRelaxation

_MANY_STEPS = 40  # from which compiling takes far longer than a pass on the host
_RUNS = 30  # that a structure is expected to serve, over which an accelerator must repay its compilation


class Planned(ExactRelaxation):
    """An exact structure, with no parameters. A contraction gives NaN where its floors carry part of the value.

    A program that would be slow to compile calls back to the host for its value, its gradient and its worlds.
    """

    def __init__(self, plan: Plan, graph: Graph, layout: Layout) -> None:
        self.plan, self.factors = plan, plan.factors
        self.cost = int(plan.entries)
        self.forms, self.layout = graph.forms, layout
        self.copies = np.repeat(graph.copies, graph.sizes)
        self.decodes = bool(((graph.copies == 1) | (graph.degrees == 0)).all())
        self._stand_in = np.searchsorted(graph.first_state, layout.first[layout.first < len(self.copies)])
        is_repaid = has_accelerator() and plan.compiling_entries() < _RUNS * plan.entries
        self._calls_back = plan.compiled_steps > _MANY_STEPS and not (always_compiles() or is_repaid)

    def _inputs(self, potentials: Array, probes: Array) -> list[Any]:
        padded = jnp.append(floored(potentials), never(potentials.dtype))
        inputs = [entries(padded, forms % len(padded)) for forms in self.factors.forms]
        for source, states in enumerate(self.factors.states):
            inputs[source] += entries(jnp.append(probes, 0.0), states)
        return inputs

    def objective(self, parameters: Array, potentials: Array, probes: Array, floor: Any = FLOOR) -> Array:
        inputs = self._inputs(potentials, probes)
        if isinstance(self.plan.program, Contraction):
            return contracted(self.plan.program, self.plan.rolled, inputs, floor)
        return Trace(self.plan.rolled, inputs, jnp.zeros(())).value

    def evaluate(self, parameters: Array, potentials: Array) -> tuple[Array, Array, Array]:
        if self._calls_back:
            lengths = 1, 1, len(potentials), len(self.copies)
            found = _on_host(self._evaluated, sum(lengths), potentials)
            value, loss, *gradients = jnp.split(found, np.cumsum(lengths)[:-1].tolist())
            value, loss = value[0], loss[0]
        else:
            arguments = parameters, potentials, jnp.zeros(len(self.copies)), FLOOR
            value, (*gradients, by_floor) = jax.value_and_grad(self.objective, (1, 2, 3))(*arguments)
            loss = FLOOR * by_floor
        trust = jnp.where(loss < TOLERATED_LOSS, 1.0, jnp.nan)
        return value * trust, gradients[0] * trust, gradients[1] * trust

    def _evaluated(self, potentials: Floats) -> Floats:
        """The value, the floors' share of it, and its gradients in the potentials and the probes."""
        factors, clock = self.factors, Clock(math.inf)
        run = self.plan.on_host(potentials, clock).run
        beliefs, loss = run.backward(range(len(factors.forms)), clock)
        by_form, by_probe = np.zeros(len(potentials) + 1), np.zeros(len(self.copies) + 1)
        for source, (group, own) in enumerate(zip(factors.network.groups, beliefs, strict=True)):
            own = own if group.copies is None else (own.T * group.copies).T
            np.add.at(by_form, factors.forms[source][group.rows], own)
            if source < factors.unary:
                by_probe[factors.states[source]] = own
        return join([run.value.value, loss, by_form[:-1], by_probe[:-1]], float)

    def world(self, potentials: Array, key: Array | None) -> Array:
        return entries(self._states(potentials, key), self._stand_in)

    def _states(self, potentials: Array, key: Array | None) -> Array:
        count = len(self.factors.sizes)
        if self._calls_back or isinstance(self.plan.program, Contraction):
            seed = [] if key is None else [jax.random.bits(key, (2,), jnp.uint32).astype(float)]
            return _on_host(self._decoded, count, potentials, *seed).astype(jnp.int32)

        def value(probes: Array) -> Array:
            inputs = self._inputs(potentials, probes)
            return Trace(self.plan.rolled, inputs, jnp.zeros(()), TracedLogs(key is None), key=key).value

        variable, state = (own.astype(np.int32) for own in runs(0, self.factors.sizes))
        return jax.ops.segment_sum(state * (jax.grad(value)(jnp.zeros(len(state))) > 0.5), variable, count)

    def _decoded(self, potentials: Floats, seed: Floats | None = None) -> Floats:
        clock, plan = Clock(math.inf), self.plan if seed is not None else self.plan.maximising
        chooser = Chooser() if seed is None else Random(tuple(seed.astype(np.int64).tolist()))
        return plan.on_host(potentials, clock).states(chooser, np.arange(1), clock)[:, 0]


def _on_host(function: Callable[..., Floats], length: int, *vectors: Array) -> Array:
    """A NumPy function of float64 vectors. They travel as integers, which a callback does not narrow."""

    def call(*bits: Any) -> Any:
        found = function(*(np.ascontiguousarray(own).view(np.float64)[:, 0] for own in bits))
        return np.asarray(found, np.float64)[:, None].view(np.uint32)

    bits = (lax.bitcast_convert_type(vector, jnp.uint32) for vector in vectors)
    found = jax.pure_callback(
        call, jax.ShapeDtypeStruct((length, 2), jnp.uint32), *bits, vmap_method="sequential"
    )
    return lax.bitcast_convert_type(found, jnp.float64)
