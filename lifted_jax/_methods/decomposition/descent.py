"""Minimising one decomposition bound, a phase at a time."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from lifted_jax._arrays import Floats
from lifted_jax._methods.decomposition.assembly import Assembly
from lifted_jax._methods.decomposition.circuit.program import CircuitProgram
from lifted_jax._methods.decomposition.program import Capacity, DecompositionProgram, Packed
from lifted_jax._methods.decomposition.warm_start import ShiftsAndWeights
from lifted_jax._objectives import decomposition
from lifted_jax._objectives.circuit import Scalar, Tables
from lifted_jax._objectives.decomposition import Decomposition, Point, Smoothing
from lifted_jax._objectives.phase import Optimizer, minimise
from lifted_jax._objectives.slabs import Slabs
from lifted_jax._runtime import engine, pace, sharding
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.padding import pad
from lifted_jax._solve.problem import Workspace

# Each device has part of the circuit, and all of the rest.
_SPECS = Decomposition(sharding.SPLIT, *[sharding.WHOLE] * 5)  # pyright: ignore


@engine.slow_to_compile
def phase(
    parameters: Point,
    tables: Tables,
    structure: Decomposition,
    smoothing: Smoothing,
    budget: Array,
    tolerance: Array | float,
    optimizer: Optimizer,
    axis: str | None = None,
) -> tuple:
    """One phase of the minimiser on the bound.

    It gives the best parameters, their bound, the number of evaluations with whether the residual came within the
    tolerance, the weights, and the last evaluation's gradients and odds.
    Along a mesh's `axis`, each device has part of the circuit and all the parameters.
    """
    floor = smoothing.weight_floor
    believed = structure.circuit.univariate_entries if isinstance(structure.circuit, Slabs) else None
    step = decomposition.preconditioner(parameters, structure, smoothing)

    def bound(parameters: Point, tables: Tables, floor: Scalar) -> tuple[Scalar, Array]:
        return decomposition.bound(parameters, tables, structure, replace(smoothing, weight_floor=floor))

    def objective(point: Point) -> tuple[Scalar, Point, Any]:
        evaluate = jax.value_and_grad(bound, (0, 1, 2), has_aux=True)
        (value, odds), (gradient, beliefs, slope) = evaluate(parameters + step(point), tables, floor)
        descent = value, jax.linear_transpose(step, point)(gradient)[0]
        # A GPU's scatters add in any order. The sum comes after them all, so that every device sees the same
        # numbers and leaves the minimiser's loops at the same step.
        return *(lax.psum(descent, axis) if axis else descent), (gradient, slope, beliefs[:believed], odds)

    odds = jnp.zeros(structure.circuit.odds_length)
    zeros = jax.tree.map(jnp.zeros_like, (parameters, floor, tables[:believed], odds))
    outcome = minimise(objective, zeros[0], zeros, budget, optimizer, tolerance)
    best = parameters + step(outcome.best)
    weights = decomposition.weights(best, structure, floor)
    slopes, by_entry = outcome.extras[:2], outcome.extras[2:]
    if axis:
        best, weights = lax.pmax((best, weights), axis)  # every host must go on from the same last bits
        slopes, by_entry = lax.psum(slopes, axis), lax.all_gather(by_entry, axis, tiled=True)
    return (
        best,
        outcome.value,
        (outcome.evaluations, outcome.is_within(tolerance)),
        weights,
        (*slopes, *by_entry),
    )


def sharded_phase(*arguments: Any, optimizer: Optimizer, mesh: Mesh) -> tuple:
    """Runs `phase` with the circuit spread over a mesh."""
    on_shard = partial(phase, optimizer=optimizer, axis=sharding.AXIS)
    specs = sharding.WHOLE, sharding.SPLIT, _SPECS, *[sharding.WHOLE] * 3
    sharded = jax.shard_map(on_shard, mesh=mesh, in_specs=specs, out_specs=sharding.WHOLE, check_vma=False)
    return sharded(*arguments)


@dataclass(frozen=True, eq=False)
class Descent:
    """A program on the device and a point in it. The fields from `value` on are at that point."""

    program: DecompositionProgram
    capacity: Capacity
    packed: Packed  # its structure is on the device
    tables: Array
    optimizer: Optimizer
    mesh: Mesh | None
    parameters: ShiftsAndWeights
    work: float  # of one evaluation
    value: float = np.inf
    floor_cost: float = 0.0  # about what the bound would gain from a weight floor of 0
    converged: bool = False  # whether the last phase met its tolerance
    mismatch: Floats = None  # pyright: ignore
    beliefs: Floats = None  # pyright: ignore
    odds: Floats = None  # pyright: ignore

    @staticmethod
    def at(
        work: Workspace,
        assembly: Assembly,
        parameters: ShiftsAndWeights,
        optimizer: Optimizer,
        previous: Capacity | None,
        growth: float,
    ) -> Descent:
        """Packs a bound at the previous capacity if that serves, and else with room for some growth."""
        mesh = work.problem.mesh
        program = replace(assembly.program, shards=mesh.size) if mesh else assembly.program
        capacity = program.capacity(previous, max(growth, 1.0))
        structure, forms, slot = program.pack(capacity)
        if isinstance(structure.circuit, Slabs):
            structure = replace(structure, circuit=replace(structure.circuit, fixed=True))
        tables = work.potentials(assembly.lifted)[forms]
        structure, tables = sharding.place((structure, tables), (_SPECS, sharding.SPLIT), mesh)
        effort = program.work(capacity.width) + (capacity.shifts + capacity.weights) / 2
        packed = Packed(structure, forms, slot)
        return Descent(program, capacity, packed, tables, optimizer, mesh, parameters, effort)

    @cached_property
    def log_conditional(self) -> Floats:
        return self.packed.log_conditional(self.odds, self.program.shards)

    def improve(
        self,
        budget: int,
        temperature: Floats | float,
        weight_floor: float,
        clock: Clock,
        tolerance: float = 0.0,
    ) -> Descent:
        """Makes up to `budget` evaluations, or as many as there is time for. One leaves the point as it is."""
        capacity, program = self.capacity, self.program
        temperature = np.broadcast_to(temperature, len(program.weighting.regular))
        smoothing = Smoothing(pad(temperature, capacity.univariates, np.float64, 1), np.float64(weight_floor))

        structure = self.packed.structure
        if isinstance(program, CircuitProgram) and program.joined and self.beliefs is not None and budget > 1:
            # Most entries of a large table are unlikely, and their horizontal shifts need long steps.
            masses = pad(program.masses(self.beliefs), capacity.shifts, np.float64)
            structure = replace(structure, shift_mass=sharding.place(masses, sharding.WHOLE, self.mesh))

        def run(point: Floats, budget: int) -> tuple:
            arguments = point, self.tables, structure, smoothing, np.int32(budget), np.float64(tolerance)
            if self.mesh:
                return engine.run(clock, sharded_phase, *arguments, optimizer=self.optimizer, mesh=self.mesh)
            return engine.run(clock, phase, *arguments, optimizer=self.optimizer)

        point = self.parameters.pack(program, capacity, weight_floor)
        spent = clock.seconds["optimise"]
        budget = int(pace.affordable(clock, "descent", self.work, budget))
        evaluations, converged = 0, False
        if budget > 1:
            point, _, (evaluations, converged), *_ = run(point, budget)
        point, value, _, (univariate, region), (gradient, slope, beliefs, odds) = run(point, 1)
        pace.note_pace(clock, "descent", self.work * (evaluations + 1), clock.seconds["optimise"] - spent)
        shifts = len(program.shift_weight)
        univariate = univariate[: len(program.weighting.univariate_node)]
        return replace(
            self,
            parameters=ShiftsAndWeights(point[:shifts], univariate, region[: len(program.weighting.even)]),
            value=float(value),
            floor_cost=float(slope * weight_floor),
            converged=bool(converged) and self.optimizer is None,
            mismatch=gradient[:shifts],
            beliefs=beliefs[self.packed.slot],
            odds=odds,
        )
