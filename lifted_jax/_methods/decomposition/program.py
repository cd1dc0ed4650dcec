"""A decomposition bound as unpadded NumPy arrays, and its packing at a capacity."""

import abc
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Floats, Ints
from lifted_jax._objectives.circuit import Circuit
from lifted_jax._objectives.decomposition import Decomposition, Weighting
from lifted_jax._objectives.slabs import Slabs
from lifted_jax._runtime.padding import pad


class Capacity(NamedTuple):
    """The array lengths of one compiled program."""

    width: int
    windows: int
    entries: int
    rows: int
    links: int
    shifts: int
    weights: int  # of regions
    univariates: int
    loads: int


class Packed(NamedTuple):
    """A program padded to a capacity."""

    structure: Decomposition
    forms: Ints  # of each table entry
    slot: Ints  # where each of the program's entries is among those

    def log_conditional(self, odds: Floats, shards: int) -> Floats:
        """Each of the program's entries' log probability within its row."""
        if isinstance(self.structure.circuit, Slabs):
            return odds
        if self.structure.circuit.has_second is None:
            return odds[self.slot]
        against = np.stack([odds.reshape(shards, -1), -odds.reshape(shards, -1)], 1).ravel()[self.slot]
        return -np.logaddexp(0, against)


@dataclass(frozen=True, eq=False)
class DecompositionProgram(abc.ABC):
    """A `Decomposition` before padding, whose regions are a circuit or slabs."""

    weighting: Weighting
    shift_weight: Ints
    shift_multiplicity: Floats
    shift_state: Ints
    shift_mass: Floats
    shards: int = field(default=1, kw_only=True)  # the devices that share the regions

    @property
    def parameter_counts(self) -> tuple[int, ...]:
        """The last four lengths of a `Capacity`."""
        weighting = self.weighting
        return tuple(
            map(len, (self.shift_weight, weighting.even, weighting.univariate_node, weighting.load_count))
        )

    @abc.abstractmethod
    def work(self, width: int, growth: float = 1.0) -> float:
        """The cost of one evaluation, in entries of a circuit."""

    @abc.abstractmethod
    def rounding(self, forms: int) -> tuple[int, Floats]:
        """The `roundings` and the `cancelled` of its `Magnitudes`, for this many forms."""

    @abc.abstractmethod
    def tight_capacity(self) -> Capacity:
        """The least capacity, for a program that is compiled for this structure alone."""

    @abc.abstractmethod
    def capacity(self, previous: Capacity | None = None, growth: float = 1.0) -> Capacity:
        """The previous capacity if it serves, and else one with room for some of the growth to come."""

    @abc.abstractmethod
    def pack(self, capacity: Capacity) -> Packed: ...

    def around(self, regions: Circuit | Slabs, capacity: Capacity) -> Decomposition:
        """The padded parameters of these regions."""
        return Decomposition(
            regions,
            _padded(self.weighting, capacity),
            shift_weight=pad(self.shift_weight, capacity.shifts),
            shift_multiplicity=pad(self.shift_multiplicity, capacity.shifts, np.float64),
            shift_state=pad(self.shift_state, capacity.shifts),
            shift_mass=pad(self.shift_mass, capacity.shifts, np.float64),
        )


def _padded(weighting: Weighting, capacity: Capacity) -> Weighting:
    return Weighting(
        univariate_node=pad(weighting.univariate_node, capacity.univariates),
        regular=pad(weighting.regular, capacity.univariates, np.bool_),
        copies=pad(weighting.copies, capacity.univariates, np.float64),
        even_load=pad(weighting.even_load, capacity.univariates, np.float64),
        weight_node=pad(weighting.weight_node, capacity.weights),
        common=pad(weighting.common, capacity.weights, np.float64),
        even=pad(weighting.even, capacity.weights, np.float64, fill=1),
        multiplicity=pad(weighting.multiplicity, capacity.weights, np.float64),
        load_univariate=pad(weighting.load_univariate, capacity.loads),
        load_weight=pad(weighting.load_weight, capacity.loads),
        load_count=pad(weighting.load_count, capacity.loads, np.float64),
    )
