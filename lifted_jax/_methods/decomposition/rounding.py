"""The rounding allowance of a decomposition bound."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lifted_jax._arrays import Floats, Ints, groups
from lifted_jax._methods.decomposition.assembly import Assembly
from lifted_jax._numerics import ROUNDING, allowance


@dataclass(frozen=True, eq=False)
class Magnitudes:
    """How large the numbers in a bound are, as a function of its potentials and shifts.

    Attributes:
        tables: Groups of the model's tables, a row of forms each, and how many times each is scored.
        cancelled: For each form, how many times a message adds it in one place and takes it out in another.
        roundings: The most operations on any path through it.
        states: Of all the ground variables.
    """

    tables: list[tuple[Ints, Floats]]
    cancelled: Floats
    shift_multiplicity: Floats
    roundings: int
    states: float

    @staticmethod
    def of(assembly: Assembly) -> "Magnitudes":
        lifted = assembly.lifted
        sizes = lifted.sizes[lifted.member_node]
        tables = [(np.array([[lifted.constant]]), np.ones(1))]
        for alike in groups(sizes):
            states = lifted.first_state[alike, None] + np.arange(int(sizes[alike[0]]))
            tables.append((lifted.unary[states], lifted.member_copies[alike]))
        for regions in (*lifted.regions, *(lifted.tree.factors if lifted.tree else ())):
            tables.append((regions.tables.reshape(len(regions.tables), -1), regions.multiplicity))
        roundings, cancelled = assembly.program.rounding(lifted.forms.shape[0])
        ground_states = float(lifted.member_copies @ sizes)
        return Magnitudes(tables, cancelled, assembly.program.shift_multiplicity, roundings, ground_states)

    def gains(self, potentials: Any, xp: Any = np) -> Any:
        """The sum, over the ground tables, of the largest entry where that is positive. `xp` is NumPy or jax.numpy."""
        return sum(counts @ xp.maximum(potentials[forms].max(1), 0.0) for forms, counts in self.tables)

    def allowance(self, gains: Any, potentials: Any, shifts: Any, value: Any, xp: Any = np) -> Any:
        """The most that rounding has moved a value of the bound."""
        gains += self.shift_multiplicity @ xp.abs(shifts)
        forms = np.flatnonzero(self.cancelled)
        cancelled = self.cancelled[forms] @ (xp.abs(xp.nan_to_num(potentials[forms], neginf=0.0)) + 1)
        in_messages = 2 * self.roundings * ROUNDING * cancelled
        return allowance(self.roundings, gains, value, self.states) + in_messages
