"""How large the numbers that pass through a circuit can be, for its rounding allowance."""

import itertools

import numpy as np

from lifted_jax._arrays import Floats
from lifted_jax._methods.decomposition.circuit.wiring import SortedRows


def largest_entry(sorted_rows: SortedRows, potentials: Floats) -> float:
    """The most that any entry of a circuit with no shifts can amount to, before multiplicities.

    The marginals are conditionals of these, so they can be accurate where a huge total is not.
    """
    sizes = np.abs(np.nan_to_num(potentials[sorted_rows.forms], neginf=0.0))
    row = sorted_rows.entry_row
    by_row = np.zeros(len(sorted_rows.lengths))
    ends = np.searchsorted(row[sorted_rows.target], sorted_rows.level_start)
    for level, (first, last) in enumerate(itertools.pairwise(sorted_rows.level_start)):
        links = slice(ends[level], ends[level + 1])
        received = np.abs(sorted_rows.gain[links]) * by_row[sorted_rows.source[links]]
        np.add.at(sizes, sorted_rows.target[links], received)
        entries = slice(sorted_rows.row_start[first], sorted_rows.row_start[last])
        np.maximum.at(by_row, row[entries], sizes[entries] + np.log(sorted_rows.lengths[row[entries]]))
    return float(by_row.max(initial=0.0))


def cancelled(sorted_rows: SortedRows) -> Floats:
    """How many times each entry reaches the value through a message with a negative count."""
    inner = sorted_rows.source >= 0
    source, target, gain = sorted_rows.source[inner], sorted_rows.target[inner], sorted_rows.gain[inner]
    row = sorted_rows.entry_row
    every_way = sorted_rows.multiplicity.copy()
    negated = np.zeros(len(every_way))
    ends = np.searchsorted(row[target], sorted_rows.level_start) if (gain < 0).any() else []
    for level in reversed(range(len(ends) - 1)):
        links = slice(ends[level], ends[level + 1])
        reader = row[target[links]]
        np.add.at(every_way, source[links], np.abs(gain[links]) * every_way[reader])
        through = np.where(gain[links] < 0, every_way[reader], negated[reader])
        np.add.at(negated, source[links], np.abs(gain[links]) * through)
    return negated[row]
