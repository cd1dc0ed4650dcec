"""Parameters for a finer structure at which the bound is no higher than its parent's."""

from dataclasses import dataclass

import numpy as np

from lifted_jax._arrays import Floats, Ints, find, runs, totals
from lifted_jax._methods.decomposition.assembly import Assembly
from lifted_jax._methods.decomposition.program import Capacity, DecompositionProgram
from lifted_jax._runtime.padding import pad


@dataclass(frozen=True, eq=False)
class ShiftsAndWeights:
    """A bound's shifts and weights, with no padding, so that they serve at any capacity."""

    shifts: Floats
    univariate: Floats  # the nodes' come first
    region: Floats

    @property
    def weights(self) -> tuple[Floats, Floats]:
        return self.univariate, self.region

    def pack(self, program: DecompositionProgram, capacity: Capacity, weight_floor: float) -> Floats:
        """The point that the objective takes. A weight at its floor is raised, since a root of 0 never moves."""
        by_node = _roots(self.univariate[: len(program.weighting.regular)], weight_floor)
        parts = self.shifts, by_node, _roots(self.region, weight_floor * program.weighting.even)
        lengths = capacity.shifts, capacity.univariates, capacity.weights
        return np.concatenate([pad(*pair, dtype=np.float64) for pair in zip(parts, lengths, strict=True)])


def _roots(weights: Floats, floor: Floats | float) -> Floats:
    return np.sqrt(np.maximum(weights - floor, 0.05 * floor))


def _with_univariate(program: DecompositionProgram, shifts: Floats, region: Floats) -> ShiftsAndWeights:
    weighting = program.weighting
    load = totals(weighting.weight_node, weighting.common * region, len(weighting.regular))
    return ShiftsAndWeights(shifts, 1 - load, region)


def even_start(program: DecompositionProgram) -> ShiftsAndWeights:
    return _with_univariate(program, np.zeros(len(program.shift_weight)), 0.95 * program.weighting.even)


def inherit(new: Assembly, parent: Ints, old: Assembly, parameters: ShiftsAndWeights) -> ShiftsAndWeights:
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
    shifts = np.zeros(new.first_shift[-1])
    inherited = parameters.shifts[old.first_shift[source[heirs[heir]]] + offset]
    shifts[new.first_shift[heirs[heir]] + offset] = inherited
    region = new.program.weighting.even.copy()
    region[new.weight[heirs]] = parameters.region[old.weight[source[heirs]]]
    return _with_univariate(new.program, shifts, region)
