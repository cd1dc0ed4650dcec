"""Builds a circuit from rows and links given in any order, and schedules it in windows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Floats, Ints, join, runs, starts, unique

# Starting a window costs about as much as this many of its positions.
_WINDOW_OVERHEAD = 250


@dataclass(frozen=True, eq=False)
class SortedRows:
    """Rows sorted by depth, with their entries and links in the same order."""

    level_start: Ints
    lengths: Ints
    row_weight: Ints
    multiplicity: Floats
    forms: Ints
    source: Ints  # a row, or -1 - a shift
    target: Ints
    gain: Floats
    place: Ints  # of each entry as it was numbered while wiring

    @cached_property
    def row_start(self) -> Ints:
        return starts(self.lengths)

    @property
    def entry_row(self) -> Ints:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def _first_position(self) -> Ints:
        # A window has half as many rows as positions, so a row takes at least two.
        return starts(np.maximum(self.lengths, 2))

    def work(self, width: int, growth: float = 1.0) -> float:
        """The cost of one evaluation, in positions, once every level has grown by a factor."""
        if width < self.lengths.max(initial=0):
            return np.inf
        links = np.diff(np.searchsorted(self.target, self.row_start[self.level_start]))
        positions = np.diff(self._first_position[self.level_start])
        steps = np.ceil(growth * positions / width) + np.ceil(growth * links / width) / 4
        return float(steps.sum()) * (width + _WINDOW_OVERHEAD)

    def windows(self, width: int) -> Ints:
        """The first row of each window, and the end of the last."""
        position = self._first_position
        first, row = [0], 0
        for end in self.level_start[1:].tolist():
            while row < end:
                row = min(end, int(np.searchsorted(position, position[row] + width, "right")) - 1)
                first.append(row)
        return np.array(first)

    def shards(self, count: int) -> "list[SortedRows]":
        """Parts of about equal size that no link crosses. A part's `place` gives its entries here."""
        if count == 1:
            return [replace(self, place=np.arange(len(self.forms), dtype=np.int32))]
        entry_row = self.entry_row
        inner = self.source >= 0
        ends = self.source[inner], entry_row[self.target[inner]]
        links = sparse.csr_array((np.ones(inner.sum(), bool), ends), shape=(len(self.lengths),) * 2)
        component = sparse.csgraph.connected_components(links, directed=False)[1]
        # From the largest down, the components are dealt out forwards and backwards in turn.
        turn = np.argsort(np.argsort(-np.bincount(component, self.lengths), kind="stable")) % (2 * count)
        owner = np.minimum(turn, 2 * count - 1 - turn)[component]
        parts = []
        for owned in owner == np.arange(count)[:, None]:
            row_place = starts(owned)
            kept = owned[entry_row]
            source, target, gain = (a[kept[self.target]] for a in (self.source, self.target, self.gain))
            by_row = self.lengths[owned], self.row_weight[owned], self.multiplicity[owned]
            by_link = np.where(source < 0, source, row_place[source.clip(0)]), starts(kept)[target], gain
            levels = np.unique(row_place[self.level_start])
            parts.append(SortedRows(levels, *by_row, self.forms[kept], *by_link, np.flatnonzero(kept)))
        return parts


class CircuitWiring:
    """A circuit under construction."""

    def __init__(self) -> None:
        self.row_count = self.entry_count = 0
        self._rows: list[tuple[Ints, Ints, Floats]] = []
        self._forms: list[Ints] = []
        self._links: list[tuple[Ints, Ints, Floats]] = []

    def ragged(self, forms: Ints, lengths: Ints, weight: Ints, multiplicity: Floats) -> tuple[Ints, Ints]:
        """Adds a row for each run of forms. Returns the numbers of the rows and of the entries."""
        rows = self.row_count + np.arange(len(lengths))
        entries = self.entry_count + np.arange(forms.size)
        self._rows.append((lengths, weight, multiplicity))
        self._forms.append(forms)
        self.row_count += len(rows)
        self.entry_count += len(entries)
        return rows, entries

    def rows(self, forms: Ints, weight: Ints | int, multiplicity: Floats | float = 0.0) -> tuple[Ints, Ints]:
        """Adds rows that sum the last axis. A weight or multiplicity goes by the leading axes."""
        shape = forms.shape[:-1]
        by_row = [np.broadcast_to(np.transpose(a), shape[::-1]).T.ravel() for a in (weight, multiplicity)]
        rows, entries = self.ragged(forms, np.full(len(by_row[0]), forms.shape[-1]), *by_row)
        return rows.reshape(shape), entries.reshape(forms.shape)

    def link(self, entries: Ints, sources: Ints, gain: Floats | float = 1.0) -> None:
        """Adds multiples of rows to entries. A source of -1 - i is shift i."""
        self._links.append(tuple(np.broadcast_arrays(entries, sources, gain)))  # pyright: ignore

    def sorted_rows(self) -> SortedRows:
        lengths, weight = (join(rows[i] for rows in self._rows) for i in range(2))
        multiplicity = join((rows[2] for rows in self._rows), np.float64)
        target, source = (join((links[i] for links in self._links), np.int32) for i in range(2))
        gain = join((links[2] for links in self._links), np.float64)
        inner = source >= 0
        entry_row = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
        levels = _levels(source[inner], entry_row[target[inner]], len(lengths))
        order = join(levels)
        entries = runs(starts(lengths)[order], lengths[order])[1]
        row_place, place = np.empty(len(order), np.int32), np.empty(len(entries), np.int32)
        row_place[order], place[entries] = np.arange(len(order)), np.arange(len(entries))
        source[inner] = row_place[source[inner]]
        target = place[target]
        links = np.argsort(target, kind="stable")
        level_start = starts(np.array([len(level) for level in levels]))
        by_row = lengths[order], weight[order], multiplicity[order]
        by_link = source[links], target[links], gain[links]
        return SortedRows(level_start, *by_row, join(self._forms)[entries], *by_link, place)


def _levels(source: Ints, target: Ints, count: int) -> list[Ints]:
    """The rows in rounds, each of which reads only earlier ones."""
    readers = sparse.csr_array((np.ones(len(source), bool), (source, target)), shape=(count, count))
    fan_out = np.diff(readers.indptr)
    waiting = np.bincount(readers.indices, minlength=count)
    levels = []
    ready = np.flatnonzero(waiting == 0)
    while len(ready):
        levels.append(ready)
        reached = readers.indices[runs(readers.indptr[ready], fan_out[ready])[1]]
        np.subtract.at(waiting, reached, 1)
        ready = unique(reached[waiting[reached] == 0])
    assert sum(map(len, levels)) == count, "the circuit has a cycle"
    return levels
