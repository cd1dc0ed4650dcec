"""The clusters of interchangeable constants in a plan, and which atoms on them are maximised."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lifted_jax._lift.counting.slots import Slot, Variable, orbit, rename
from lifted_jax._lift.counting.tape import Axis, Known, Tape


@dataclass(frozen=True)
class Cluster:
    """Interchangeable constants. Its size may depend on histograms."""

    size: Known
    most: int
    base: int  # the cluster that it was part of before any split
    single: bool = False  # whether it is always one constant, so that its variable is no logical variable


class Split(NamedTuple):
    cluster: int
    parts: list[int]
    counted: Slot | None  # the atom whose states the parts have, or None if the cluster was grounded
    states: list[int]


class Clusters:
    """Every cluster so far, by its number. One that is split stays, and its parts follow."""

    def __init__(self, tape: Tape, sizes: list[int]) -> None:
        self._tape = tape
        self._all = [Cluster(Known((), float(n)), n, base, n == 1) for base, n in enumerate(sizes)]
        self._maximised: set[Axis] = set()  # histograms, and orbits on the base clusters
        self._answers: dict[Slot, bool] = {}
        self.splits: list[Split] = []

    def __getitem__(self, number: int) -> Cluster:
        return self._all[number]

    def __len__(self) -> int:
        return len(self._all)

    def split(self, cluster: int, parts: list[Cluster], counted: Slot | None, states: list[int]) -> list[int]:
        """Returns the numbers of the parts."""
        numbers = list(range(len(self), len(self) + len(parts)))
        self._all += parts
        self.splits.append(Split(cluster, numbers, counted, states))
        return numbers

    def variables(self, *axes: Axis) -> set[Variable]:
        """The logical variables of these axes."""
        slots = (axis for axis in axes if isinstance(axis, Slot))
        return {v for slot in slots for v in slot.arguments if not self._all[v[0]].single}

    def groundings(self, variables: set[Variable], given: set[Variable]) -> Known:
        """The number of ways to choose distinct constants for the variables, after those given."""
        count = Known((), 1.0)
        chosen = [cluster for cluster, _ in given]
        for cluster, _ in sorted(variables - given):
            taken = Known((), chosen.count(cluster))
            size = self._all[cluster].size
            count = self._tape.compute(
                lambda n, size, taken: n * np.maximum(size - taken, 0), count, size, taken
            )
            chosen.append(cluster)
        return count

    def maximise(self, axis: Axis) -> None:
        """Marks a histogram, or an orbit on the base clusters. Whatever is not marked is summed."""
        self._maximised.add(orbit(axis))

    def is_maximised(self, axis: Axis) -> bool:
        if not (isinstance(axis, Slot) and self._maximised):
            return axis in self._maximised
        if axis not in self._answers:
            on_base = {v: (self._all[v[0]].base, i) for i, v in enumerate(axis.arguments)}
            self._answers[axis] = orbit(rename(axis, on_base)) in self._maximised
        return self._answers[axis]

    def may_eliminate(self, axis: Axis, beside: Iterable[Axis]) -> bool:
        """Whether an axis may be eliminated now.

        A sum may be taken at any time, but a maximum only where nothing beside it is still to be summed.
        """
        return not self.is_maximised(axis) or all(map(self.is_maximised, beside))
