"""How large the numbers that pass through a circuit can be, for its rounding allowance."""

import itertools

import numpy as np

from lifted_jax._arrays import Floats
from lifted_jax._methods.decomposition.circuit.wiring import Schedule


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


def cancelled(schedule: Schedule) -> Floats:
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
