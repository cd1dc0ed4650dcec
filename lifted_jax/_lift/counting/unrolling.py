"""The states that a domain recursion can reach, level by level.

A state is a row: how many of the remaining constants have each type, and then the progress of the one that is
being removed. It decides its pairs with one type at a time, and for each move how many of that type make it.
"""

from collections.abc import Callable

import numpy as np

from lifted_jax._arrays import Ints, classes, runs, starts
from lifted_jax._lift.counting.moves import NO_TYPE, NONE, Moves
from lifted_jax._lift.counting.trellis import Section

_OWN, _UNDECIDED = -2, -1  # the last columns: the removed constant's type, and the pairs left of a type


class Unrolling:
    """The trellis of a domain recursion, built level by level.

    `charge` is told each level's arcs and columns before they are made, and how many constants are left.

    A label is (move, rest, among, chosen): so many of some constants make the move and, if `rest` is a move,
    the others make that one.

    Attributes:
        initial: The state of each of the given histograms, in the first level.
    """

    def __init__(
        self, moves: Moves, sizes: Ints, counts: Ints, charge: Callable[[int, int, int], None]
    ) -> None:
        self._moves = moves
        self._charge = charge
        types = len(moves.group)
        self._histogram = slice(types)
        self._counts = slice(types, _OWN)
        rows = np.zeros((len(sizes), types + counts.shape[1] + 2), np.int32)
        rows[:, moves.first[: sizes.shape[1]]] = sizes
        rows[:, self._counts] = np.minimum(counts, moves.caps[0])
        distinct, self.initial = classes(rows)
        self._rows = rows[distinct]
        self._population = int(sizes.sum(1).max(initial=0))
        self._left = self._population  # constants that have yet to take their turn
        self.levels: list[Section] = []
        while self._left and len(self._rows):
            self._remove_one()
            self._left -= 1
        self._close()

    def _remove_one(self) -> None:
        moves, rows = self._moves, self._rows
        # A state with fewer constants waits for the others, so that equal states meet.
        due = np.flatnonzero(rows[:, np.flatnonzero(moves.pending)].sum(1) == self._left)
        own = moves.next_type(rows[due, self._histogram])
        rows[:, _OWN] = NO_TYPE
        rows[due, _OWN] = own
        rows[due, own] -= 1
        rows[due, self._counts] += moves.counts[own]
        # A move never lowers a type's number, so from the last down no constant is met twice.
        for other in np.flatnonzero(rows[:, self._histogram].any(0))[::-1].tolist():
            self._meet(other)
        self._leave()

    def _own_types(self) -> list[int]:
        return np.flatnonzero(np.bincount(self._rows[:, _OWN] + 1)[1:]).tolist()

    def _meet(self, other: int) -> None:
        """Decides the pairs with the constants of one type."""
        moves, rows = self._moves, self._rows
        owns = self._own_types()
        if not any(moves.are_related(own, other) for own in owns):
            return
        options = self._padded({own: moves.between(own, other) for own in owns}, least=2)
        rows[:, _UNDECIDED] = rows[:, other] * (rows[:, _OWN] != NO_TYPE)
        rows[:, other] -= rows[:, _UNDECIDED]
        for column in range(options.shape[1] - 2):
            self._choose(options[:, column], None)
        self._choose(options[:, -2], options[:, -1])

    def _padded(self, options: dict[int, list[int]], least: int) -> Ints:
        """A row for each type, and a last one for no type. NONE fills each from the left."""
        width = max(least, *map(len, options.values()), 0)
        padded = np.full((len(self._moves.group) + 1, width), NONE)
        for own, listed in options.items():
            padded[own, width - len(listed) :] = listed
        return padded

    def _choose(self, move: Ints, rest: Ints | None) -> None:
        """Branches on how many of the undecided make each type's move. With `rest`, the others make that."""
        rows = self._rows
        own, among = rows[:, _OWN], rows[:, _UNDECIDED]
        most = np.minimum(among, self._room(rows, move))
        source, chosen = self._branches(most + 1)
        after = rows[source]
        self._make(after, move, chosen)
        kept = slice(None)
        if rest is not None:
            kept = after[:, _UNDECIDED] <= self._room(after, rest)
            after = after[kept]
            self._make(after, rest, after[:, _UNDECIDED].copy())
            group = self._moves.group[after[:, _OWN]]
            advanced = self._moves.type_of(group, after[:, self._counts])
            after[:, _OWN] = np.where(after[:, _OWN] == NO_TYPE, NO_TYPE, advanced)

        example, alike = classes((own + 1).astype(np.int64) * self._population + among)
        lengths = np.zeros(len(example), np.int64)
        np.maximum.at(lengths, alike, most + 1)
        owner, count = runs(0, lengths)
        types = own[example][owner]
        rests = np.full(len(types), NONE) if rest is None else rest[types]
        labels = np.column_stack([move[types], rests, among[example][owner], count])
        self._advance(after, source[kept], (starts(lengths)[alike[source]] + chosen)[kept], labels)

    def _leave(self) -> None:
        """Branches on the removed constant's own atoms, and forgets its counts."""
        moves, rows = self._moves, self._rows
        options = self._padded({own: moves.last(own) for own in self._own_types()}, least=1)
        source, column = self._branches(np.full(len(rows), options.shape[1]))
        own = rows[source, _OWN]
        made = options[own, column]
        counts = (
            rows[source, self._counts] + self._gains(options.ravel()).reshape(*options.shape, -1)[own, column]
        ) * moves.whole
        waits = (own == NO_TYPE) & (column == 0)
        kept = waits | ((made != NONE) & ((counts <= moves.highest[0]) | ~moves.whole).all(1))
        after = rows[source[kept]]
        after[:, self._counts] = np.minimum(counts[kept], moves.caps[0])
        targets = self._targets(options.ravel()).reshape(options.shape)[own, column][kept]
        after[np.arange(len(after)), targets] += targets != NO_TYPE
        for full in np.flatnonzero(moves.wrapped != np.arange(len(moves.wrapped))):
            after[:, moves.wrapped[full]] += after[:, full]
            after[:, full] = 0
        after[:, _OWN] = NO_TYPE
        self._advance_once(after, source[kept], made[kept])

    def _close(self) -> None:
        """Leads each state whose counts are allowed to one last state."""
        counts = self._rows[:, self._counts]
        example, group = classes(counts)
        made = np.array([self._moves.closing(row) for row in counts[example]], np.int64)[group]
        source = np.flatnonzero((made != NONE) & ~self._rows[:, np.flatnonzero(~self._moves.settled)].any(1))
        self._advance_once(np.zeros((len(source), 1), np.int32), source, made[source])

    def _branches(self, lengths: Ints) -> tuple[Ints, Ints]:
        self._charge(int(lengths.sum()), self._rows.shape[1], self._left)
        return runs(0, lengths)

    def _gains(self, move: Ints) -> Ints:
        return np.array([self._moves.all[number].gain for number in move.tolist()], np.int32)

    def _targets(self, move: Ints) -> Ints:
        return np.array([self._moves.all[number].target for number in move.tolist()])

    def _room(self, rows: Ints, move: Ints) -> Ints:
        """How often the removed constant can make its type's move, within the highest counts."""
        own = rows[:, _OWN]
        gains = self._gains(move)
        room = np.where(move == NONE, 0, self._population)[own]
        for k in np.flatnonzero(gains.any(0)):
            slack = self._moves.highest[self._moves.group, k][own] - rows[:, self._counts][:, k]
            room = np.where(gains[own, k] > 0, np.minimum(room, slack // np.maximum(gains[own, k], 1)), room)
        return room

    def _make(self, rows: Ints, move: Ints, times: Ints) -> None:
        """Makes each row's move so many times, in place."""
        own = rows[:, _OWN]
        gains = self._gains(move)
        counts = rows[:, self._counts]
        for k in np.flatnonzero(gains.any(0)):
            caps = self._moves.caps[self._moves.group, k]
            total, period = counts[:, k] + gains[own, k] * times, self._moves.periods[k]
            counts[:, k] = np.minimum(total % period if period else total, caps[own])
        rows[np.arange(len(rows)), self._targets(move)[own]] += times
        rows[:, _UNDECIDED] -= times

    def _advance_once(self, after: Ints, source: Ints, made: Ints) -> None:
        """Ends a level whose arcs each make one move."""
        example, label = classes(made)
        once = made[example] != NONE
        labels = np.column_stack([made[example], np.full(len(example), NONE), once, once])
        self._advance(after, source, label, labels)

    def _advance(self, after: Ints, source: Ints, label: Ints, labels: Ints) -> None:
        distinct, target = classes(after)
        source, target, label = (array.astype(np.int32) for array in (source, target, label))
        self.levels.append(Section(len(self._rows), source, target, label, labels))
        self._rows = after[distinct]
