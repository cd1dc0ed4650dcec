"""Small steps as data, so that one compiled loop runs any number of them.

All their tables lie in one flat memory. A *row* works out one entry: it adds a few operands for each of a few terms,
and eliminates the terms. A longer sum becomes a tree of rows. The rows are sorted by level, and a *window* is as
many rows of one level as are taken at once.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Bools, Ints, join, runs, starts
from lifted_jax._program.steps import MOST_OPERANDS, NO_ENTRY, Program, ProgramStep
from lifted_jax._runtime.padding import pad_last, padded_length

ONE, ZERO = 0, 1  # the first slots of the memory. The inputs follow, and then the rows
_FAN_INS = 2, 4, 8  # only a few, so that programs share compiled loops
_WIDTHS = [2**power for power in range(3, 17)]
_WINDOW_TERMS = 300  # take as long as starting a window
_COMMON_WIDTH = 512  # of a window, where programs of about one size are to share a compiled loop


class Windows(NamedTuple):
    """Windows are the arrays that the loop reads. Those by row are longer by one window, so that it can overhang.

    Attributes:
        slots: By operand, term and row, where the operand is in the memory.
        tables: By operand and row, the number of its table, whose top is taken out as it is read.
        own: The number of the table that each row belongs to. Partial sums have one more than the last.
        maximised: By row, or None if every row sums.
        first, end: The rows of each window. Only `count` windows are real.
        lanes: The positions in a window.
        is_made: By number, whether a table is the result of rows. The others have a top of 0.
        is_scalar: By number, whether it is such a result and has no axes.
    """

    slots: Ints
    tables: Ints
    own: Ints
    maximised: Bools | None
    first: Ints
    end: Ints
    count: Ints  # pyright: ignore
    lanes: Ints
    is_made: Bools
    is_scalar: Bools


class Memory(NamedTuple):
    """The memory of some windows.

    Attributes:
        inputs: The numbers of the input tables that are copied in, for each source in turn.
        base: By number, the slot of a table's first entry.
        input_slots: How many slots the inputs take.
        followed: How many rows one world reads, which is one for each level of each table's sum.
    """

    windows: Windows
    inputs: list[Ints]
    base: Ints
    input_slots: int
    followed: int

    @property
    def terms(self) -> int:
        """The terms that a run works out, padding included."""
        return int(self.windows.count) * (
            len(self.windows.lanes) * self.windows.slots.shape[1] + _WINDOW_TERMS
        )


def _stages(terms: int, fan_in: int) -> list[int]:
    """The partial sums that are left of a sum after each level of its tree."""
    left = [-(-terms // fan_in)]
    while left[-1] > 1:
        left.append(-(-left[-1] // fan_in))
    return left


def _entries(step: ProgramStep) -> int:
    return step.count * step.kernel.entries // step.kernel.terms


def lay_out(program: Program, sources: Sequence[int], common: bool = False) -> Memory:
    """The memory for these steps, whose operands must be inputs or among them.

    If `common`, the arrays are padded to one of a few capacities, so that many programs share one compiled loop.
    """
    steps = {source: program.steps[source - program.unit - 1] for source in sources}
    fan_in = 2 if common else min(_FAN_INS, key=lambda k: _all_terms(list(steps.values()), k))
    operands = MOST_OPERANDS if common else max(len(step.operands) for step in steps.values())
    numbers = {s: [program.numbers(step, i) for i in range(len(step.operands))] for s, step in steps.items()}
    first, unit = program.first, int(program.first[program.unit])
    read = np.sort(join(own for each in numbers.values() for own in each))
    inputs = np.split(read[read < unit], np.searchsorted(read, first[1 : program.unit]))[: program.unit]

    parts, depth = [], {}  # for each level of each step's sums: its level, its source and its rows
    for source, step in steps.items():
        level = max([depth.get(piece.source, 0) for own in step.operands for piece in own])
        stages = _stages(step.kernel.terms, fan_in)
        parts += [(level + i, source, left * _entries(step)) for i, left in enumerate(stages)]
        depth[source] = level + len(stages)
    level, _, lengths = np.array(parts).T
    order = np.argsort(level, kind="stable")
    begins = starts(lengths[order])[np.argsort(order)].tolist()
    level_start = starts(np.bincount(level, lengths).astype(np.int64))
    width = _COMMON_WIDTH if common else min(_WIDTHS, key=lambda w: _window_terms(level_start, w, fan_in))
    window_level, place = runs(0, -(-np.diff(level_start) // width))
    window_first = level_start[window_level] + width * place

    sizes = np.repeat([math.prod(shape) for shape in program.shapes[: program.unit]], list(map(len, inputs)))
    lengths = int(sizes.sum()), int(level_start[-1]), len(window_first), int(first[-1])
    input_slots, rows, window_count, table_count = _capacity(*lengths) if common else lengths
    base = np.full(first[-1], ONE)
    base[join(inputs)] = 2 + starts(sizes)[:-1]

    slots = np.full((operands, fan_in, rows + width), ONE, np.int32)
    tables, own = (
        np.full((operands, rows + width), unit, np.int32),
        np.full(rows + width, table_count, np.int32),
    )
    maximised, (is_made, is_scalar) = np.zeros(rows + width, bool), np.zeros((2, table_count + 1), bool)
    places = iter(begins)
    for source, step in steps.items():
        entries, size = _entries(step), _entries(step) // step.count
        terms = [_term_slots(step, i, base[each]) for i, each in enumerate(numbers[source])]
        for stage, left in enumerate(_stages(step.kernel.terms, fan_in)):
            begin = next(places)
            here = slice(begin, begin + left * entries)
            for operand, each in enumerate(terms):
                padded = np.full((fan_in * left, entries), ONE if operand else ZERO)
                padded[: len(each)] = each
                slots[operand, :, here] = padded.reshape(fan_in, -1)
                if not stage:
                    tables[operand, here] = np.tile(np.repeat(numbers[source][operand], size), left)
            maximised[here] = step.kernel.maximised
            terms = [2 + input_slots + np.arange(here.start, here.stop).reshape(left, entries)]
        made = np.arange(first[source], first[source + 1])
        base[made], own[here], is_made[made] = terms[0][0, ::size], np.repeat(made, size), True  # pyright: ignore
        is_scalar[made] = not step.kernel.result

    begins, ends = (
        pad_last(own, window_count).astype(np.int32) for own in (window_first, level_start[window_level + 1])
    )
    flags = maximised if maximised.any() else None
    lanes = np.arange(width, dtype=np.int32)
    windows = Windows(
        slots,
        tables,
        own,
        flags,
        begins,
        ends,
        np.array(len(window_first), np.int32),
        lanes,
        is_made,
        is_scalar,
    )
    return Memory(windows, inputs, base, input_slots, sum(steps[source].count for _, source, _ in parts))


def _all_terms(steps: list[ProgramStep], fan_in: int) -> int:
    """The cost of some steps at a fan-in. Each row costs its terms, and about two more."""
    return sum((fan_in + 2) * _entries(step) * sum(_stages(step.kernel.terms, fan_in)) for step in steps)


def _window_terms(level_start: Ints, width: int, fan_in: int) -> int:
    return (-(-np.diff(level_start) // width)).sum() * (width * fan_in + _WINDOW_TERMS)


def _capacity(input_slots: int, rows: int, windows: int, tables: int) -> tuple[int, int, int, int]:
    """The four padded lengths. They grow together, so that no one of them alone forces another compilation."""
    length = padded_length(max(input_slots, rows, 16 * windows, 4 * tables), 2**16)
    return length, length, length // 16, length // 4


def _term_slots(step: ProgramStep, operand: int, bases: Ints) -> Ints:
    """The slot of one operand, by term and then by item and entry."""
    kernel = step.kernel
    entries = np.broadcast_to(kernel.views[operand].entries(), kernel.shape).reshape(kernel.terms, 1, -1)
    return np.where(entries == NO_ENTRY, ZERO, bases[:, None] + entries).reshape(kernel.terms, -1)
