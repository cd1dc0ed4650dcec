"""Parameters for a finer structure at which the bound is no higher than its parent's."""

from dataclasses import dataclass

import numpy as np

from lifted_jax._arrays import Floats, Ints, find, runs, totals
from lifted_jax._methods.decomposition.circuit.assembly import Assembly
from lifted_jax._methods.decomposition.circuit.program import Capacity, Program, pad


@dataclass(frozen=True, eq=False)
class Parameters:
    shifts: Floats
    spare: Floats  # the nodes' come first
    free: Floats

    def pack(self, program: Program, capacity: Capacity, weight_floor: float) -> Floats:
        """As the objective takes them. A weight at its floor is lifted, since a root of 0 never moves."""
        nodes, floor = len(program.weighting.regular), weight_floor * np.asarray(program.weighting.even)
        parts = [
            pad(self.shifts, capacity.shifts, np.float64),
            pad(
                np.sqrt(np.maximum(self.spare[:nodes] - weight_floor, 0.05 * weight_floor)),
                capacity.spares,
                np.float64,
            ),
            pad(np.sqrt(np.maximum(self.free - floor, 0.05 * floor)), capacity.weights, np.float64),
        ]
        return np.concatenate(parts)


def _with_spare(program: Program, shifts: Floats, free: Floats) -> Parameters:
    weighting = program.weighting
    load = totals(np.asarray(weighting.weight_node), weighting.common * free, len(weighting.regular))
    return Parameters(shifts, 1 - load, free)


def even_start(program: Program) -> Parameters:
    return _with_spare(
        program, np.zeros(len(program.shift_weight)), 0.95 * np.asarray(program.weighting.even)
    )


def inherit(new: Assembly, parent: Ints, old: Assembly, parameters: Parameters) -> Parameters:
    """Copies each separator's shift and weight from its parent. `parent` maps new nodes to old ones.

    A separator that has become a message or been absorbed drops them, which only tightens the bound.
    """
    names = old.lifted.separator_names(np.arange(len(old.lifted.sizes)))
    known = np.flatnonzero(old.weight >= 0)
    known = known[np.argsort(names[known])]
    source = np.append(known, -1)[find(names[known], new.lifted.separator_names(parent))]
    source[(source >= 0) & (np.diff(old.first_shift, append=0)[source] != np.diff(new.first_shift))] = -1
    heirs = np.flatnonzero((source >= 0) & (new.weight >= 0))
    heir, offset = runs(0, np.diff(new.first_shift)[heirs])
    shifts, free = np.zeros(new.first_shift[-1]), np.array(new.program.weighting.even)
    shifts[new.first_shift[heirs[heir]] + offset] = parameters.shifts[
        old.first_shift[source[heirs[heir]]] + offset
    ]
    free[new.weight[heirs]] = parameters.free[old.weight[source[heirs]]]
    return _with_spare(new.program, shifts, free)
