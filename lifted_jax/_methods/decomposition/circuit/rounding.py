"""The rounding allowance of a decomposition bound."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from lifted_jax._arrays import Floats, Ints, groups, totals
from lifted_jax._methods.decomposition.circuit.assembly import Assembly
from lifted_jax._methods.decomposition.circuit.wiring import Schedule
from lifted_jax._numerics import ROUNDING, allowance

_ROUNDINGS_A_LEVEL = 4  # in a power sum, beside those of adding up its entries


@dataclass(frozen=True, eq=False)
class Magnitudes:
    """How large the numbers in a circuit are, as a function of its potentials and shifts.

    Attributes:
        tables: Groups of the model's tables, a row of forms each, and how many times each is scored.
        cancelled: For each form, how many times a message adds it in one place and takes it out in another.
        roundings: The most operations on any path through the circuit.
        states: Of all the ground variables.
    """

    tables: list[tuple[Ints, Floats]]
    cancelled: Floats
    shift_multiplicity: Floats
    roundings: int
    states: float

    @staticmethod
    def of(assembly: Assembly) -> "Magnitudes":
        lifted, schedule = assembly.lifted, assembly.program.schedule
        sizes = lifted.sizes[lifted.member_node]
        tables = [(np.array([[lifted.constant]]), np.ones(1))]
        for alike in groups(sizes):
            states = lifted.first_state[alike, None] + np.arange(int(sizes[alike[0]]))
            tables.append((lifted.unary[states], lifted.member_copies[alike]))
        for regions in (*lifted.regions, *(lifted.tree.factors if lifted.tree else ())):
            tables.append((regions.tables.reshape(len(regions.tables), -1), regions.multiplicity))
        fan_in = np.bincount(schedule.target, minlength=len(schedule.forms))
        by_level = np.maximum.reduceat(fan_in, schedule.row_start[schedule.level_start[:-1]])
        cancelled = totals(schedule.forms, _cancelled(schedule), lifted.forms.shape[0])
        roundings = int((by_level + _ROUNDINGS_A_LEVEL).sum())
        ground_states = float(lifted.member_copies @ sizes)
        return Magnitudes(tables, cancelled, assembly.program.shift_multiplicity, roundings, ground_states)

    def allowance(self, potentials: Any, shifts: Any, value: Any, xp: Any = np) -> Any:
        """The most that rounding has moved a value of the bound. `xp` is NumPy or jax.numpy."""
        gains = sum(counts @ xp.maximum(potentials[forms].max(1), 0.0) for forms, counts in self.tables)
        gains += self.shift_multiplicity @ xp.abs(shifts)
        forms = np.flatnonzero(self.cancelled)
        cancelled = self.cancelled[forms] @ (xp.abs(xp.nan_to_num(potentials[forms], neginf=0.0)) + 1)
        in_messages = 2 * self.roundings * ROUNDING * cancelled
        return allowance(self.roundings, gains, value, self.states) + in_messages


def largest_entry(schedule: Schedule, potentials: Floats) -> float:
    """The most that any entry of a circuit with no shifts can amount to, before multiplicities.

    The marginals are conditionals of these, so they can be accurate where a huge total is not.
    """
    sizes = np.abs(np.nan_to_num(potentials[schedule.forms], neginf=0.0))
    row = schedule.entry_row
    by_row = np.zeros(len(schedule.lengths))
    ends = np.searchsorted(row[schedule.target], schedule.level_start)
    for level, (first, last) in enumerate(itertools.pairwise(schedule.level_start)):
        links = slice(ends[level], ends[level + 1])
        received = np.abs(schedule.gain[links]) * by_row[schedule.source[links]]
        np.add.at(sizes, schedule.target[links], received)
        entries = slice(schedule.row_start[first], schedule.row_start[last])
        np.maximum.at(by_row, row[entries], sizes[entries] + np.log(schedule.lengths[row[entries]]))
    return float(by_row.max(initial=0.0))


def _cancelled(schedule: Schedule) -> Floats:
    """For each entry, how many times it reaches the value through a message with a negative count."""
    inner = schedule.source >= 0
    source, target, gain = schedule.source[inner], schedule.target[inner], schedule.gain[inner]
    row = schedule.entry_row
    every_way = schedule.multiplicity.copy()
    negated = np.zeros(len(every_way))
    ends = np.searchsorted(row[target], schedule.level_start) if (gain < 0).any() else []
    for level in reversed(range(len(ends) - 1)):
        links = slice(ends[level], ends[level + 1])
        reader = row[target[links]]
        np.add.at(every_way, source[links], np.abs(gain[links]) * every_way[reader])
        through = np.where(gain[links] < 0, every_way[reader], negated[reader])
        np.add.at(negated, source[links], np.abs(gain[links]) * through)
    return negated[row]
