"""The possible states of no constant, of one and of a pair along a linear order, and what each does to the counts.

A *cell* is a cluster with a state for each of a constant's atoms that bear on its pairs. A *move* is a set of
options, each of which is a product of table entries. No table is joined densely: only possible rows are listed.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lifted_jax._arrays import Ints, grid, ravel, starts
from lifted_jax._errors import LimitError
from lifted_jax._lift.counting.orders.axioms import Gap, Order
from lifted_jax._lift.counting.slots import Renaming, Slot, Variable, orbit, rename, renamed
from lifted_jax._lift.counting.support import Support
from lifted_jax._lift.counting.tables import ONE, ZERO
from lifted_jax._lift.counting.tally import Tally
from lifted_jax._lift.counting.tape import Known, Tape, Tensor
from lifted_jax._numerics import LOG_ZERO

UNBOUNDED = 2**40  # stands for a count with no upper end
_EARLIER, _LATER = (-1, 0), (-1, 1)  # the variables of a pair; a lone constant is the earlier
_MOST_ROWS = 300_000  # of all tables; each is handled in Python
MOVE, _ENTRY, _COLUMN, _OPTION, _ROW = "move", "entry", "column", "option", "row"

Counts = tuple[int, ...]  # one for each tally
Needs = tuple[tuple[int, int], ...]  # the least and the most that each tally may still gain, or its remainder


class Start(NamedTuple):
    """A choice of the atoms with no argument. `context` has those that bear on any constant."""

    context: tuple[int, ...]
    needs: Needs
    gains: Counts
    move: int


class Birth(NamedTuple):
    """A choice of one constant's own atoms. The gains are to its own tallies and to the whole domain's."""

    cell: int
    needs: Needs
    gains: Counts
    shared: Counts
    move: int


class Outcome(NamedTuple):
    """A choice of a pair's atoms, with its gains to each constant's tallies and to the whole domain's."""

    earlier: Counts
    later: Counts
    shared: Counts
    move: int


class _Rows(NamedTuple):
    states: dict[Slot, Ints]
    entries: Ints  # a column for each factor


class Cells:
    """Lists the choices. `observed` has the state of each orbit of the order's predicates that is evidence."""

    def __init__(
        self,
        order: Order,
        factors: list[Tensor],
        tallies: Mapping[str, Tally],
        observed: Mapping[Slot, int],
        tape: Tape,
        support: Support,
    ) -> None:
        self._order, self._observed, self._tape = order, observed, tape
        self._rows_left = _MOST_ROWS
        self._moves: dict[tuple[tuple[int, ...], ...], int] = {}
        self.clusters: list[int] = []  # of each cell
        self._states: list[tuple[int, ...]] = []

        tensors = [tape.constant(Known((_ENTRY,), np.array([0.0, LOG_ZERO]))), *factors]
        self._entries = tape.take(tape.concatenate(tensors, {}, (_ENTRY, _COLUMN)), _COLUMN, 0)
        # Entries that read one potential get one number, so that cells which act alike are seen to.
        begins = starts(np.array([math.prod(tensor.shape) for tensor in tensors]))
        read = -1 - np.arange(begins[-1])
        for tensor, begin in zip(tensors, begins, strict=False):
            if (index := tape.index_of(tensor)) is not None:
                read[begin : begin + index.size] = index.ravel()
        _, first, alike = np.unique(read, return_index=True, return_inverse=True)
        self._numbers = np.where(support.of(self._entries), first[alike], ZERO)

        self._factors: dict[tuple[int, ...], list[tuple[Tensor, int]]] = defaultdict(
            list
        )  # by their clusters
        for factor, begin in zip(factors, begins[1:].tolist(), strict=False):
            variables = _variables(factor.axes)
            for each in itertools.permutations(variables):
                names = dict(zip(each, (_EARLIER, _LATER), strict=False))
                self._factors[tuple(cluster for cluster, _ in each)].append((renamed(factor, names), begin))
        slots: list[Any] = [axis for factor in factors for axis in factor.axes]
        arities = {slot.name: len(slot.arguments) for slot in slots}
        self._own = {name: own for name, own in tallies.items() if own.counted < arities.get(name, 0)}
        self._shared = {name: own for name, own in tallies.items() if name not in self._own}
        self.own_periods = [tally.period for tally in self._own.values()]
        self.shared_periods = [tally.period for tally in self._shared.values()]
        self._context = self._slots([own for own in self._factors if own], ())
        self._interface = {
            own[0]: self._slots(
                [pair for pair in self._factors if len(pair) == 2 and pair[0] == own[0]], (_EARLIER,)
            )
            for own in self._factors
            if len(own) == 1
        }

    def _slots(self, clusters: Iterable[tuple[int, ...]], variables: tuple[Variable, ...]) -> list[Slot]:
        """The atoms on just these variables, in the factors on any of these clusters."""
        axes: Any = (axis for own in clusters for factor, _ in self._factors[own] for axis in factor.axes)
        return sorted({axis for axis in axes if _variables([axis]) == list(variables)})

    def starts(self) -> list[Start]:
        rows = self._join((), {}, 1)
        results = [Slot(tally.result, ()) for tally in self._shared.values()]
        parts = _columns(rows, self._context), _columns(rows, results), self._gains(rows, self._shared, ())
        return [
            Start(context, _needs(self._shared, own), gains, move)
            for (context, own, gains), move in self._grouped(rows, parts)
        ]

    def births(self, context: tuple[int, ...]) -> list[Birth]:
        """The choices of every cluster in this context. Their cells are new ones."""
        births = []
        given = dict(zip(self._context, context, strict=True))
        given |= {Slot(name, (_EARLIER, _EARLIER)): 0 for name in self._order.steps}
        given[Slot(self._order.name, (_EARLIER, _EARLIER))] = 1
        results = [Slot(tally.result, (_EARLIER,)) for tally in self._own.values()]
        for cluster, interface in self._interface.items():
            if not self._agrees(given, {_EARLIER: (cluster, 0)}):
                continue
            rows = self._join((cluster,), {slot: np.array([state]) for slot, state in given.items()}, 1)
            gains = self._gains(rows, self._own, (_EARLIER,)), self._gains(rows, self._shared, (_EARLIER,))
            cells: dict[tuple[int, ...], int] = {}
            parts = _columns(rows, interface), _columns(rows, results), *gains
            for (states, own, gained, shared), move in self._grouped(rows, parts):
                if cells.setdefault(states, len(self.clusters)) == len(self.clusters):
                    self.clusters.append(cluster)
                    self._states.append(states)
                births.append(Birth(cells[states], _needs(self._own, own), gained, shared, move))
        return births

    def outcomes(
        self, context: tuple[int, ...], cells: Sequence[int], gap: Gap, sizes: Sequence[int]
    ) -> dict[tuple[int, int], list[Outcome]]:
        """The choices of each earlier and later cell. A pair of cells that is impossible has none."""
        found: dict[tuple[int, int], list[Outcome]] = defaultdict(list)
        given = dict(zip(self._context, context, strict=True))
        for name, (forth, back) in self._order.truths(gap).items():
            given |= {Slot(name, (_EARLIER, _LATER)): int(forth), Slot(name, (_LATER, _EARLIER)): int(back)}
        members = {c: [cell for cell in cells if self.clusters[cell] == c] for c in self._interface}
        for first, second in itertools.product((c for c in members if members[c]), repeat=2):
            names = {_EARLIER: (first, 0), _LATER: (second, int(first == second))}
            if (first == second and sizes[first] < 2) or not self._agrees(given, names):
                continue
            self._charge(len(members[first]) * len(members[second]), 0)
            picks = grid((len(members[first]), len(members[second])))
            states = {slot: np.full(len(picks), state) for slot, state in given.items()}
            for variable, cluster, pick in zip((_EARLIER, _LATER), (first, second), picks.T, strict=True):
                states[Slot("", (variable,))] = np.array(members[cluster])[pick]
                table = np.array([self._states[cell] for cell in members[cluster]], np.int64)
                for slot, column in zip(self._interface[cluster], table[pick].T, strict=True):
                    states[Slot(slot.name, (variable,) * len(slot.arguments))] = column
            rows = self._join((first, second), states, len(picks))
            both = _EARLIER, _LATER
            gains = [self._gains(rows, self._own, both, variable) for variable in both]
            parts = (
                _columns(rows, [Slot("", (v,)) for v in both]),
                *gains,
                self._gains(rows, self._shared, both),
            )
            for (pair, earlier, later, shared), move in self._grouped(rows, parts):
                found[pair].append(Outcome(earlier, later, shared, move))
        return found

    def weights(self) -> Tensor:
        """The weight of each move."""
        tape, moves = self._tape, list(self._moves) or [((ZERO,),)]
        rows = [(ZERO,), *(row for move in moves for row in move)]
        entries = np.array(list(itertools.zip_longest(*rows, fillvalue=ONE)))
        by_row = tape.add([tape.take(self._entries, _ENTRY, Known((_ROW,), column)) for column in entries])
        lengths = np.array([len(move) for move in moves])
        tape.check(len(moves) * int(lengths.max()))
        option = np.arange(lengths.max())
        places = np.where(option < lengths[:, None], 1 + starts(lengths)[:-1, None] + option, 0)
        return tape.eliminate(tape.take(by_row, _ROW, Known((MOVE, _OPTION), places)), [_OPTION], False)

    def _agrees(self, given: Mapping[Slot, int], names: Renaming) -> bool:
        """Whether the evidence on the order's own predicates allows these states."""
        atoms: Any = ((orbit(rename(slot, names)), state) for slot, state in given.items())
        return all(self._observed.get(atom, state) == state for atom, state in atoms)

    def _charge(self, rows: int, kept: int) -> None:
        self._tape.clock.check()
        self._rows_left -= kept
        if rows > self._rows_left:
            raise LimitError(f"counting along an order lists at most {_MOST_ROWS:,} states of pairs")

    def _join(self, clusters: tuple[int, ...], states: dict[Slot, Ints], count: int) -> _Rows:
        """Extends some rows by every possible state of the other atoms in the factors on these clusters."""
        waiting = list(self._factors.get(clusters, ()))
        entries = np.zeros((count, 0), np.int64)

        def novelty(item: tuple[Tensor, int]) -> tuple[int, int]:
            new = sum(axis not in states for axis in item[0].axes)
            # A lone probe rules nothing out, so it waits for a factor that may.
            return (new if new < len(item[0].axes) or not new else 1 + new + 99 * (new == 1)), -len(
                item[0].axes
            )

        while waiting:
            factor, begin = waiting.pop(min(range(len(waiting)), key=lambda i: novelty(waiting[i])))
            axes: Any = factor.axes
            new = [axis for axis in axes if axis not in states]
            lengths = [factor.length(axis) for axis in new]
            self._charge(len(entries) * math.prod(lengths) // 8, 0)
            choices = grid((len(entries), *lengths))
            row = choices[:, 0]
            chosen = dict(zip(new, choices.T[1:], strict=True))
            index = [chosen[axis] if axis in chosen else states[axis][row] for axis in axes]
            flat = ravel(np.column_stack(index), factor.shape) if index else np.zeros(len(row), np.int64)
            numbers = self._numbers[begin + flat]
            kept = numbers != ZERO
            states = {slot: column[row[kept]] for slot, column in states.items()}
            states |= {slot: column[kept] for slot, column in chosen.items()}
            entries = np.column_stack([entries[row[kept]], numbers[kept]])
        self._charge(0, len(entries))
        return _Rows(states, entries)

    def _gains(
        self,
        rows: _Rows,
        tallies: Mapping[str, Tally],
        variables: tuple[Variable, ...],
        owner: Any = _EARLIER,
    ) -> Ints:
        """The true counted atoms on just these variables. A tally with a free argument counts the owner's."""
        gains = np.zeros((len(rows.entries), len(tallies)), np.int64)
        for k, (name, tally) in enumerate(tallies.items()):
            for slot, states in rows.states.items():
                if slot.name == name and _variables([slot]) == list(variables):
                    gains[:, k] += states * (slot.arguments[tally.counted :] in ((), (owner,)))
        return gains

    def _grouped(self, rows: _Rows, parts: Sequence[Ints]) -> list[tuple[tuple, int]]:
        """Each distinct row of the parts, with the move whose options are the rows that have it."""
        groups = defaultdict(list)
        for entries, *key in zip(rows.entries.tolist(), *(part.tolist() for part in parts), strict=True):
            groups[tuple(map(tuple, key))].append(tuple(sorted(entries)))
        moves = self._moves
        return [(key, moves.setdefault(tuple(sorted(own)), len(moves))) for key, own in groups.items()]


def _variables(axes: Iterable[Any]) -> list[Variable]:
    return sorted({variable for axis in axes for variable in axis.arguments})


def _columns(rows: _Rows, slots: Sequence[Slot]) -> Ints:
    return np.array([rows.states[slot] for slot in slots], np.int64).reshape(len(slots), len(rows.entries)).T


def _needs(tallies: Mapping[str, Tally], results: Sequence[int]) -> Needs:
    """The counts that give these results."""
    edges = (
        [0, *(min(math.ceil(edge), UNBOUNDED) for edge in own.edges), UNBOUNDED + 1]
        for own in tallies.values()
    )
    return tuple(
        (own[result], UNBOUNDED if tally.period else own[result + 1] - 1)
        for own, tally, result in zip(edges, tallies.values(), results, strict=True)
    )
