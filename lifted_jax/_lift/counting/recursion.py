"""Domain recursion: eliminating entangled tallies by removing one constant at a time.

The constant's pairs with all the others are decided, which adds to their counts, and then it is forgotten. The
rest of the sum depends only on how many constants have each type, so there are polynomially many subproblems.
Every term is positive. Which subproblems arise depends on no weight, so they are laid out once, as a trellis.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from lifted_jax._arrays import Floats, Ints, ravel, starts
from lifted_jax._choosers import Chooser
from lifted_jax._errors import LimitError
from lifted_jax._lift.counting.cells import CellModel
from lifted_jax._lift.counting.clusters import Clusters
from lifted_jax._lift.counting.histograms import MULTINOMIAL_ROUNDINGS, log_multinomial
from lifted_jax._lift.counting.moves import NO_TYPE, NONE, Move, Moves
from lifted_jax._lift.counting.support import Support
from lifted_jax._lift.counting.tables import ZERO, CellTables
from lifted_jax._lift.counting.tape import Axis, Known, Tape, Tensor
from lifted_jax._lift.counting.trellis import DEAD, PathSum, Trellis
from lifted_jax._lift.counting.unrolling import Unrolling

UNDECIDED = -1  # in place of a state
_MOST_CONSTANTS = 5000  # a world has a state for each pair
_ARC_ENTRIES = 7  # making and keeping an arc costs as much as this many table entries
_LEVEL_ENTRIES = 4000  # a level's own overhead costs as much as this many table entries
_ENTRY, _CONTEXT, _MOVE, _OPTION, _LABEL = "entry", "context", "move", "option", "label"


class TooLong(LimitError):
    """The error that a domain recursion applies, but has too many subproblems."""


class _Budget:
    """What unrolling has cost, in table entries. Each arc will be swept for so many columns of context."""

    def __init__(self, tape: Tape, limit: float, population: int, columns: int) -> None:
        self._tape = tape
        self._room = min(limit, tape.total_limit - tape.cost)
        self._columns = columns
        self._left = population
        self._current = 0  # the cost of removing this constant, so far
        self._previous = math.inf

    def charge(self, arcs: int, width: int, left: int) -> None:
        """Refuses as soon as the constants so far show that the others will cost too much."""
        self._tape.clock.check()
        foreseen = 0
        if left < self._left:
            # The last constants have few pairs, so on average they cost a part of what this one did.
            foreseen = self._current * left // (2 if self._current > self._previous else 4)
            self._previous = self._current
            self._current = 0
            self._left = left
        cost = _LEVEL_ENTRIES + arcs * (_ARC_ENTRIES + width // 8 + self._columns)
        self._current += cost
        self._room -= cost
        if foreseen > self._room or arcs * width > 4 * self._tape.table_limit:
            raise TooLong("counting these quantifiers together needs too many table entries")


class Recursion:
    """Records the elimination of a cell model's local atoms, with at most `limit` entries.

    `beside` has the other factors, whose hard constraints spare it the histograms that they rule out.

    Attributes:
        factor: The result, on the context and on the histograms that give the cells their sizes.
        options, values: The weight of each entry of each move, and that of each node's paths.
    """

    def __init__(
        self,
        model: CellModel,
        beside: list[Tensor],
        clusters: Clusters,
        tape: Tape,
        support: Support,
        limit: float,
    ) -> None:
        self.model = model
        self._tape = tape
        self.context = {a: f.length(a) for f in model.factors for a in f.axes if a not in model.local}
        self._columns = math.prod(self.context.values())
        tape.check(self._columns)
        self.cells = cells = sorted({cell for cells in model.tables for cell in cells})
        sizes = [clusters[cell].size for cell in cells]
        counts = [tape.compute(lambda *parts: sum(parts), *tally.settled) for tally in model.tallies.values()]
        possible = _possible(sizes + counts, beside, tape, support)
        given = np.column_stack([_where(possible, known, tape) for known in sizes + counts]).astype(np.int64)
        population = int(given[:, : len(cells)].sum(1).max(initial=0))
        if population > _MOST_CONSTANTS:
            raise TooLong(f"quantifiers that share their atoms take at most {_MOST_CONSTANTS:,} individuals")

        self._tables = CellTables(model, tape, support)
        singles = np.array([clusters[cell].single for cell in cells])
        self.moves = Moves(model, self._tables, cells, singles, population)
        budget = _Budget(tape, limit, population, self._columns)
        unrolled = Unrolling(self.moves, given[:, : len(cells)], given[:, len(cells) :], budget.charge)
        self.trellis, nodes, self.labels = Trellis.of(unrolled.levels)
        initial = np.full(possible.shape, DEAD)
        initial[possible.values] = nodes[unrolled.initial]
        self.initial = Known(possible.axes, initial)

        self.options, self._weights = self._label_weights()
        node_count = max(int(self.trellis.source.max()), DEAD) + 1
        width = int(self.trellis.windows[:, 1].max(initial=1))
        self.paths = PathSum(node_count, width, len(unrolled.levels), model.maximising)
        self.values = values = tape.path_sums(self.paths, self._weights, self.trellis, (_LABEL, _CONTEXT))
        tape.decisive.add(values.step)
        column = Known(tuple(self.context), np.arange(self._columns).reshape(tuple(self.context.values())))
        place = tape.compute(lambda node, column: node * self._columns + column, self.initial, column)
        self.factor = tape.take(values, values.axes[0], place)

    def _label_weights(self) -> tuple[Tensor, Tensor]:
        """The weight of each entry of each move, and that of each label."""
        tape, moves = self._tape, self.moves.all
        options = np.full((len(moves), max(len(move.rows) for move in moves)), ZERO)
        for number, move in enumerate(moves):
            options[number, : len(move.rows)] = move.table.entries[move.rows]
        entries = tape.concatenate(self._tables.tensors, self.context, (_ENTRY, _CONTEXT))
        by_option = tape.take(entries, _ENTRY, Known((_MOVE, _OPTION), options))
        by_move = tape.eliminate(by_option, [_OPTION], self.model.maximising)
        move, rest, among, chosen = self.labels.T
        parts = [
            tape.scale(tape.take(by_move, _MOVE, Known((_LABEL,), made)), Known((_LABEL,), 1.0 * times))
            for made, times in ((move, chosen), (rest, among - chosen))
        ]
        if not self.model.maximising:
            ways = log_multinomial(1.0 * chosen, 1.0 * (among - chosen))
            parts.append(tape.constant(Known((_LABEL,), ways), MULTINOMIAL_ROUNDINGS + 2))
        weights = tape.add(parts)
        tape.decisive.add(weights.step)
        return by_option, weights

    def in_context(self, tables: Mapping[int, Any], column: Any) -> tuple[Any, Any, Any]:
        """The weights of the labels, of the moves' entries and of the nodes, in one column of the context."""
        weights = tables[self._weights.step].take(column, self._weights.axes.index(_CONTEXT))
        values = tables[self.values.step].reshape(-1, self._columns)[:, column]
        return weights, tables[self.options.step][:, :, column], values

    def states(
        self,
        tables: dict[Any, Floats],
        node: int,
        context: dict[Axis, Any],
        sizes: list[int],
        chooser: Chooser,
    ) -> dict[str, Ints]:
        """The local atoms of a world from a node, by predicate. Constants are numbered cell by cell."""
        column = ravel(
            np.array([[context[axis] for axis in self.context]], np.int64), [*self.context.values()]
        )[0]
        stream = self._weights.step
        weights, options, values = self.in_context(tables, column)
        made_so_far = 0

        def numbers(count: int) -> Ints:
            nonlocal made_so_far
            made_so_far += count
            return np.arange(made_so_far - count, made_so_far)

        def pick(scores: Floats, times: int) -> Ints:
            return chooser.pick(stream, numbers(times), np.broadcast_to(scores, (times, len(scores))))

        count = sum(sizes)
        slots: list[Any] = list(self.model.local)
        arities = {slot.name: len(slot.arguments) for slot in slots}
        states = {name: np.full((count,) * arity, UNDECIDED, np.int16) for name, arity in arities.items()}
        queues: list[list[int]] = [[] for _ in self.moves.group]
        for first, begin, size in zip(self.moves.first, starts(np.array(sizes)), sizes, strict=False):
            queues[first] = list(range(begin, begin + size))

        own = None
        for label in self.trellis.path(weights, values, node, lambda arcs: pick(arcs, 1)[0]):
            made, rest, among, chosen = self.labels[label].tolist()
            if 0 < chosen < among:
                queue = queues[self.moves.all[made].source]
                queue[:among] = chooser.taken_first(
                    stream, numbers(1)[0], np.array(queue[:among]), chosen
                ).tolist()
            for number, times in ((made, chosen), (rest, among - chosen)):
                if number == NONE or not times:
                    continue
                move: Move = self.moves.all[number]
                if own is None and move.own:
                    own = queues[self.moves.next_type(np.array([len(queue) for queue in queues]))].pop()
                others = []
                if move.source != NO_TYPE:
                    others = queues[move.source][:times]
                    del queues[move.source][:times]
                    queues[move.target] += others
                rows = np.take(move.rows, pick(options[number], times) if len(move.rows) > 1 else [0] * times)
                for slot, state in zip(move.table.slots, move.table.states[rows].T, strict=True):
                    index = tuple([own] * times if v == move.own else others for v in slot.arguments)
                    states[slot.name][index] = state.squeeze()
                if move.source == NO_TYPE:
                    if own is not None and move.target != NO_TYPE:
                        queues[move.target].append(own)
                    own = None
        return states


def _possible(knowns: list[Known], factors: list[Tensor], tape: Tape, support: Support) -> Known:
    """Which states of these tensors' histograms the factors on them alone allow."""
    axes = {axis for known in knowns for axis in known.axes}
    possible = tape.compute(lambda *_: True, *knowns)
    for factor in factors:
        if factor.axes and set(factor.axes) <= axes:
            possible = tape.compute(np.logical_and, possible, Known(factor.axes, support.of(factor)))
    return possible


def _where(mask: Known, known: Known, tape: Tape) -> Floats:
    """The values at which the mask holds."""
    return tape.compute(lambda _, values: values, mask, known).values[mask.values]
