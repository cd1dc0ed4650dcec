"""A circuit as unpadded NumPy arrays, and its packing at a capacity."""

from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
from scipy import sparse

from lifted_jax._arrays import Floats, Ints, Sparse, runs, totals
from lifted_jax._methods.decomposition.circuit.sizes import cancelled
from lifted_jax._methods.decomposition.circuit.wiring import SortedRows
from lifted_jax._methods.decomposition.program import Capacity, DecompositionProgram, Packed
from lifted_jax._objectives.circuit import Circuit
from lifted_jax._runtime.padding import pad, padded_length

_LEAST_MASS = 0.2
_WIDTHS = (256, 1024, 4096, 16384)  # only a few, so that models share compiled programs
_ROUNDINGS_A_LEVEL = 4  # in a power sum, beside those of adding up its entries


# Every small model fits this, and so shares one program.
_FLOOR = Capacity(256, 1024, 8192, 4096, 8192, 1024, 1024, 1024, 2048)
# For one that will stay tiny, and for one that is to grow far past the floor.
_TINY = Capacity(256, 256, 2048, 1024, 2048, 128, 128, 128, 256)
_ROOMY = Capacity(256, 1024, 16384, 16384, 65536, 2048, 2048, 1024, 2048)
_SPARE_LINKS = 2**21  # at most: they cost memory and no time
_FAR = 16


@dataclass(frozen=True, eq=False, kw_only=True)
class CircuitProgram(DecompositionProgram):
    """A decomposition whose regions are a circuit.

    A row's weight i is univariate weight i, and -1 - i is region weight i.
    """

    sorted_rows: SortedRows

    @property
    def joined(self) -> bool:
        """Whether it has horizontal separators."""
        return bool((self.shift_state < 0).any())

    @cached_property
    def _shift_links(self) -> Sparse:
        sorted_rows = self.sorted_rows
        shifted = sorted_rows.source < 0
        ends = -1 - sorted_rows.source[shifted], sorted_rows.target[shifted]
        shape = len(self.shift_weight), len(sorted_rows.forms)
        return sparse.csr_array((np.abs(sorted_rows.gain[shifted]), ends), shape)

    def masses(self, beliefs: Floats) -> Floats:
        """The curvature of each shift, as a share of what it is at a belief of one half."""
        both = np.clip(self._shift_links @ beliefs / self.shift_multiplicity, 0, 2)
        return both * (2 - both) + _LEAST_MASS * self.shift_mass

    @cached_property
    def _parts(self) -> list[SortedRows]:
        return self.sorted_rows.shards(self.shards)

    @property
    def paired(self) -> bool:
        return self.sorted_rows.lengths.max() <= 2

    def work(self, width: int, growth: float = 1.0) -> float:
        return max(part.work(width, growth) for part in self._parts)

    def needs(self, width: int) -> Capacity:
        lengths = [
            (len(part.windows(width)), *(len(a) + width for a in (part.forms, part.lengths, part.gain)))
            for part in self._parts
        ]
        return Capacity(width, *np.max(lengths, 0).tolist(), *self.parameter_counts)

    def rounding(self, forms: int) -> tuple[int, Floats]:
        sorted_rows = self.sorted_rows
        fan_in = np.bincount(sorted_rows.target, minlength=len(sorted_rows.forms))
        by_level = np.maximum.reduceat(fan_in, sorted_rows.row_start[sorted_rows.level_start[:-1]])
        return int((by_level + _ROUNDINGS_A_LEVEL).sum()), totals(
            sorted_rows.forms, cancelled(sorted_rows), forms
        )

    def tight_capacity(self) -> Capacity:
        widths = 16, 64, *_WIDTHS, padded_length(self.sorted_rows.lengths.max(), _WIDTHS[-1])
        return Capacity(*(max(length, 1) for length in self.needs(min(widths, key=self.work))))

    def _first_capacity(self, final_entries: float) -> Capacity:
        if final_entries <= _TINY.entries / 4 and all(np.less_equal(self.needs(_TINY.width), _TINY)):
            return _TINY
        return _ROOMY if final_entries > _FAR * _FLOOR.entries else _FLOOR

    def capacity(self, previous: Capacity | None = None, growth: float = 1.0) -> Capacity:
        entries = len(self.sorted_rows.forms)
        old = previous or self._first_capacity(entries * growth)
        widths = *_WIDTHS, padded_length(self.sorted_rows.lengths.max(), _WIDTHS[-1])
        fast = self.work(old.width) <= max(2 * min(map(self.work, widths)), 30_000)
        if fast and all(np.less_equal(self.needs(old.width), old)):
            return old
        room = min(growth, 6 if entries < 2**15 else 3 if entries < 2**19 else 1.5)
        width = min(widths, key=lambda width: self.work(width, room))
        # Lengths that are cheap to pad must not be what forces the next compilation.
        floor = np.maximum(_FLOOR, room * entries * np.array([0, 0, 0, 0, 0, 1, 1, 0.25, 0.5]) / 10)
        lengths = np.maximum(room * np.array(self.needs(width)), floor)
        capacity = Capacity(width, *map(padded_length, lengths[1:], _FLOOR[1:]))
        return capacity._replace(links=max(capacity.links, min(8 * capacity.entries, _SPARE_LINKS)))

    def pack(self, capacity: Capacity, ragged: bool = False) -> Packed:
        """Pads the shards' circuits and puts them end to end. They are paired if they can be, unless `ragged`."""
        paired = self.paired and not ragged
        circuits, slots = zip(*(_circuit(part, capacity, paired) for part in self._parts), strict=True)
        size = 2 * capacity.rows if paired else capacity.entries
        slot = np.empty(len(self.sorted_rows.forms), np.int32)
        for shard, part in enumerate(self._parts):
            slot[part.place] = shard * size + slots[shard]
        forms = np.zeros(self.shards * size, np.int32)
        forms[slot] = self.sorted_rows.forms
        circuit = jax.tree.map(lambda *parts: np.hstack(parts), *circuits) if self.shards > 1 else circuits[0]
        return Packed(self.around(circuit, capacity), forms, slot)


def _circuit(sorted_rows: SortedRows, capacity: Capacity, paired: bool) -> tuple[Circuit, Ints]:
    """The padded circuit, and where it keeps each entry."""
    row_start = sorted_rows.windows(capacity.width)
    entry_start = sorted_rows.row_start[row_start]
    row, state = runs(0, sorted_rows.lengths)
    local_row = (np.arange(row_start[-1]) - np.repeat(row_start[:-1], np.diff(row_start)))[row]
    slot = state * capacity.rows + row if paired else np.arange(len(row))
    position = state * (capacity.width // 2) + local_row if paired else runs(0, np.diff(entry_start))[1]
    weight, source = sorted_rows.row_weight, sorted_rows.source
    circuit = Circuit(
        positions=np.arange(capacity.width, dtype=np.int32),
        windows=np.int32(len(row_start) - 1),
        entry_start=pad(row_start if paired else entry_start, capacity.windows),
        row_start=pad(row_start, capacity.windows),
        link_start=pad(np.searchsorted(sorted_rows.target, entry_start), capacity.windows),
        entry_row=None if paired else pad(local_row, capacity.entries),
        has_second=pad(sorted_rows.lengths == 2, capacity.rows, np.bool_) if paired else None,
        row_weight=pad(np.where(weight < 0, capacity.univariates - 1 - weight, weight), capacity.rows),
        multiplicity=pad(sorted_rows.multiplicity, capacity.rows, np.float64),
        source=pad(np.where(source < 0, capacity.rows - 1 - source, source), capacity.links),
        target=pad(position[sorted_rows.target], capacity.links),
        gain=pad(sorted_rows.gain, capacity.links, np.float64),
    )
    return circuit, slot
