"""Minimising one decomposition bound, a phase at a time."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from lifted_jax._arrays import Floats
from lifted_jax._methods.decomposition.circuit.assembly import Assembly
from lifted_jax._methods.decomposition.circuit.program import Capacity, Packed, Program
from lifted_jax._methods.decomposition.circuit.warm_start import Parameters
from lifted_jax._objectives import decomposition
from lifted_jax._objectives.decomposition import Decomposition, Smoothing
from lifted_jax._objectives.phase import Optimizer, minimise
from lifted_jax._runtime import engine, pace, sharding
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.padding import pad
from lifted_jax._solve.problem import Workspace

# Each device has part of the circuit, and all of the rest.
_SPECS = Decomposition(sharding.SPLIT, *[sharding.WHOLE] * 5)  # pyright: ignore


def phase(
    parameters: Array,
    tables: Array,
    structure: Decomposition,
    smoothing: Smoothing,
    budget: Array,
    optimizer: Optimizer,
    axis: str | None = None,
) -> tuple:
    """The best parameters, their bound and weights, and the last evaluation's gradients and odds.

    Along a mesh's `axis`, each device has part of the circuit and all the parameters.
    """
    step = decomposition.preconditioner(parameters, structure, smoothing)

    def objective(point: Array) -> tuple[Array, Array, Any]:
        def bound(parameters: Array, tables: Array, weight_floor: Array) -> tuple[Array, Array]:
            return decomposition.bound(
                parameters, tables, structure, smoothing._replace(weight_floor=weight_floor)
            )

        evaluate = jax.value_and_grad(bound, (0, 1, 2), has_aux=True)
        (value, odds), (gradient, beliefs, slope) = evaluate(
            parameters + step(point), tables, smoothing.weight_floor
        )
        if axis:
            value, gradient, slope = lax.psum((value, gradient, slope), axis)
        return value, jax.linear_transpose(step, point)(gradient)[0], (gradient, slope, beliefs, odds)

    odds = tables if structure.circuit.has_second is None else structure.circuit.multiplicity
    zeros = jax.tree.map(jnp.zeros_like, (parameters, smoothing.weight_floor, tables, odds))
    outcome = minimise(objective, zeros[0], zeros, budget, optimizer)
    best = parameters + step(outcome.best)
    weights = decomposition.weights(best, structure, smoothing.weight_floor)
    by_entry = lax.all_gather(outcome.extras[2:], axis, tiled=True) if axis else outcome.extras[2:]
    return best, outcome.value, outcome.evaluations, weights, (*outcome.extras[:2], *by_entry)


def sharded_phase(*arguments: Any, optimizer: Optimizer, mesh: Mesh) -> tuple:
    inner = lambda *arguments: phase(*arguments, optimizer=optimizer, axis=sharding.AXIS)  # noqa: E731
    specs = sharding.WHOLE, sharding.SPLIT, _SPECS, sharding.WHOLE, sharding.WHOLE
    return jax.shard_map(inner, mesh=mesh, in_specs=specs, out_specs=sharding.WHOLE, check_vma=False)(
        *arguments
    )


@dataclass(frozen=True, eq=False)
class Descent:
    """A program on the device and a point in it. The fields from `value` on are at that point."""

    program: Program
    capacity: Capacity
    packed: Packed  # its structure is on the device
    tables: Array
    optimizer: Optimizer
    mesh: Mesh | None
    parameters: Parameters
    work: float  # of one evaluation
    value: float = np.inf
    floor_cost: float = 0.0  # about what the bound would gain from a weight_floor of 0
    mismatch: Floats = None  # pyright: ignore
    beliefs: Floats = None  # pyright: ignore
    odds: Floats = None  # pyright: ignore

    @staticmethod
    def at(
        work: Workspace,
        assembly: Assembly,
        parameters: Parameters,
        optimizer: Optimizer,
        previous: Capacity | None,
        growth: float,
    ) -> Descent:
        """Packed at the previous capacity if that serves, and else with room for some of the growth to come."""
        mesh = work.problem.mesh
        program = replace(assembly.program, shards=mesh.size) if mesh else assembly.program
        capacity = program.capacity(previous, max(growth, 1.0))
        structure, forms, slot = program.pack(capacity)
        tables = work.potentials(assembly.lifted)[forms]
        structure, tables = sharding.place((structure, tables), (_SPECS, sharding.SPLIT), mesh)
        effort = program.work(capacity.width) + (capacity.shifts + capacity.weights) / 2
        return Descent(
            program, capacity, Packed(structure, forms, slot), tables, optimizer, mesh, parameters, effort
        )

    @cached_property
    def log_conditional(self) -> Floats:
        return self.packed.log_conditional(self.odds, self.program.shards)

    def improve(self, budget: int, temperature: Floats | float, weight_floor: float, clock: Clock) -> Descent:
        """After up to `budget` evaluations, or as many as there is time for. One leaves the point as it is."""
        capacity, program = self.capacity, self.program
        temperature = np.broadcast_to(temperature, len(program.weighting.regular))
        smoothing = Smoothing(pad(temperature, capacity.spares, np.float64, 1), np.float64(weight_floor))  # pyright: ignore

        structure = self.packed.structure
        if program.joined and self.beliefs is not None and budget > 1:
            # Most entries of a large table are unlikely, and their horizontal shifts need long steps.
            masses = pad(program.masses(self.beliefs), capacity.shifts, np.float64)
            structure = structure._replace(shift_mass=sharding.place(masses, sharding.WHOLE, self.mesh))

        def run(point: Floats, budget: int) -> tuple:
            arguments = point, self.tables, structure, smoothing, np.int32(budget)
            if self.mesh:
                return engine.run(clock, sharded_phase, *arguments, optimizer=self.optimizer, mesh=self.mesh)
            return engine.run(clock, phase, *arguments, optimizer=self.optimizer)

        point = self.parameters.pack(program, capacity, weight_floor)
        spent, evaluations = clock.seconds["optimise"], 0
        if (budget := int(pace.affordable(clock, "descent", self.work, budget))) > 1:
            point, _, evaluations, *_ = run(point, budget)
        point, value, _, (spare, free), (gradient, slope, beliefs, odds) = run(point, 1)
        pace.note_pace(clock, "descent", self.work * (evaluations + 1), clock.seconds["optimise"] - spent)
        shifts, weights = len(program.shift_weight), len(program.weighting.even)
        return replace(
            self,
            parameters=Parameters(point[:shifts], spare[: len(program.weighting.spare_node)], free[:weights]),
            value=float(value),
            floor_cost=float(slope * weight_floor),
            mismatch=gradient[:shifts],
            beliefs=beliefs[self.packed.slot],
            odds=odds,
        )
