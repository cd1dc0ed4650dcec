"""A decomposition bound as unpadded NumPy arrays, and its packing at a capacity."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
from scipy import sparse

from lifted_jax._arrays import Floats, Ints, Sparse, runs
from lifted_jax._methods.decomposition.circuit.wiring import Schedule
from lifted_jax._objectives.circuit import Circuit
from lifted_jax._objectives.decomposition import Decomposition, Weighting
from lifted_jax._runtime.padding import pad, padded_length

_LEAST_MASS = 0.2
_WIDTHS = (256, 1024, 4096, 16384)


class Capacity(NamedTuple):
    """The array lengths of one compiled program."""

    width: int
    windows: int
    entries: int
    rows: int
    links: int
    shifts: int
    weights: int
    spares: int
    loads: int


# Every small model fits this, and so shares one program.
_FLOOR = Capacity(256, 1024, 8192, 4096, 8192, 1024, 1024, 1024, 2048)


class Packed(NamedTuple):
    structure: Decomposition
    forms: Ints  # of each table entry
    slot: Ints  # where each of the schedule's entries is among those

    def log_conditional(self, odds: Floats, shards: int) -> Floats:
        """Each of the schedule's entries' log probability within its row."""
        if self.structure.circuit.has_second is None:
            return odds[self.slot]
        against = np.stack([odds.reshape(shards, -1), -odds.reshape(shards, -1)], 1).ravel()[self.slot]
        return -np.logaddexp(0, against)


@dataclass(frozen=True, eq=False)
class Program:
    """In the schedule, a row's weight i is spare weight i, and -1 - i is free weight i."""

    schedule: Schedule
    weighting: Weighting
    shift_weight: Ints
    shift_multiplicity: Floats
    shift_state: Ints
    shift_mass: Floats
    shards: int = 1  # the devices that share the rows

    @property
    def joined(self) -> bool:
        return bool((self.shift_state < 0).any())

    @cached_property
    def _shift_links(self) -> Sparse:
        schedule, shifted = self.schedule, self.schedule.source < 0
        shape = len(self.shift_weight), len(schedule.forms)
        return sparse.csr_array(
            (np.abs(schedule.gain[shifted]), (-1 - schedule.source[shifted], schedule.target[shifted])), shape
        )

    def masses(self, beliefs: Floats) -> Floats:
        """The curvature of each shift, as a share of what it is at a belief of one half."""
        both = np.clip(self._shift_links @ beliefs / self.shift_multiplicity, 0, 2)
        return both * (2 - both) + _LEAST_MASS * self.shift_mass

    @cached_property
    def _parts(self) -> list[Schedule]:
        return self.schedule.shards(self.shards)

    @property
    def paired(self) -> bool:
        return self.schedule.lengths.max() <= 2

    def work(self, width: int, growth: float = 1.0) -> float:
        return max(part.work(width, growth) for part in self._parts)

    def needs(self, width: int) -> Capacity:
        lengths = [
            (len(part.windows(width)), *(len(a) + width for a in (part.forms, part.lengths, part.gain)))
            for part in self._parts
        ]
        counts = self.shift_weight, self.weighting.even, self.weighting.spare_node, self.weighting.load_count
        return Capacity(width, *np.max(lengths, 0).tolist(), *map(len, counts))

    def tight_capacity(self) -> Capacity:
        """For a program that is compiled for this structure alone."""
        widths = 16, 64, *_WIDTHS, padded_length(self.schedule.lengths.max(), _WIDTHS[-1])
        return Capacity(*(max(length, 1) for length in self.needs(min(widths, key=self.work))))

    def capacity(self, previous: Capacity | None = None, growth: float = 1.0) -> Capacity:
        """The previous capacity if it serves, and else one with room for some of the growth to come."""
        schedule, old = self.schedule, previous or _FLOOR
        widths = *_WIDTHS, padded_length(schedule.lengths.max(), _WIDTHS[-1])
        fast = self.work(old.width) <= max(2 * min(map(self.work, widths)), 30_000)
        if fast and all(np.less_equal(self.needs(old.width), old)):
            return old
        room = min(growth, 6 if len(schedule.forms) < 2**15 else 3 if len(schedule.forms) < 2**19 else 1.5)
        width = min(widths, key=lambda width: self.work(width, room))
        # Lengths that are cheap to pad must not be what forces the next compilation.
        floor = np.maximum(
            _FLOOR, room * len(schedule.forms) * np.array([0, 0, 0, 0, 0, 1, 1, 0.25, 0.5]) / 10
        )
        lengths = np.maximum(room * np.array(self.needs(width)), floor)
        return Capacity(width, *(padded_length(n, f) for n, f in zip(lengths[1:], _FLOOR[1:], strict=True)))

    def pack(self, capacity: Capacity, ragged: bool = False) -> Packed:
        """The shards' circuits go end to end. They are paired if they can be, unless `ragged`."""
        weighting, c, paired = self.weighting, capacity, self.paired and not ragged
        size, circuits = 2 * c.rows if paired else c.entries, []
        forms, slot = np.zeros(self.shards * size, np.int32), np.empty(len(self.schedule.forms), np.int32)
        for shard, part in enumerate(self._parts):
            circuit, own = _circuit(part, c, paired)
            slot[part.place] = shard * size + own
            circuits.append(circuit)
        forms[slot] = self.schedule.forms
        circuit = jax.tree.map(lambda *parts: np.hstack(parts), *circuits) if circuits[1:] else circuits[0]
        lengths = [c.spares] * 3 + [c.weights] * 4 + [c.loads] * 3
        types = (
            [np.int32, np.bool_, np.float64, np.int32] + [np.float64] * 3 + [np.int32, np.int32, np.float64]
        )
        padded = Weighting(*map(pad, weighting, lengths, types))
        structure = Decomposition(
            circuit,
            padded._replace(even=pad(weighting.even, c.weights, np.float64, 1)),
            pad(self.shift_weight, c.shifts),
            pad(self.shift_multiplicity, c.shifts, np.float64),
            pad(self.shift_state, c.shifts),
            pad(self.shift_mass, c.shifts, np.float64),
        )
        return Packed(structure, forms, slot)


def _circuit(schedule: Schedule, c: Capacity, paired: bool) -> tuple[Circuit, Ints]:
    """The padded circuit, and where it keeps each entry."""
    row_start = schedule.windows(c.width)
    entry_start = schedule.row_start[row_start]
    link_start = np.searchsorted(schedule.target, entry_start)
    row, state = runs(0, schedule.lengths)
    local_row = (np.arange(row_start[-1]) - np.repeat(row_start[:-1], np.diff(row_start)))[row]
    if paired:
        slot, lane = state * c.rows + row, state * (c.width // 2) + local_row
    else:
        slot, lane = np.arange(len(row)), runs(0, np.diff(entry_start))[1]
    weight, source = schedule.row_weight, schedule.source
    circuit = Circuit(
        np.arange(c.width, dtype=np.int32),
        np.int32(len(row_start) - 1),
        pad(row_start if paired else entry_start, c.windows),
        pad(row_start, c.windows),
        pad(link_start, c.windows),
        None if paired else pad(local_row, c.entries),
        pad(schedule.lengths == 2, c.rows, np.bool_) if paired else None,
        pad(np.where(weight < 0, c.spares - 1 - weight, weight), c.rows),
        pad(schedule.multiplicity, c.rows, np.float64),
        pad(np.where(source < 0, c.rows - 1 - source, source), c.links),
        pad(lane[schedule.target], c.links),
        pad(schedule.gain, c.links, np.float64),
    )
    return circuit, slot
