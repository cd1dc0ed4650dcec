"""The numbers of a UAI file, and the three ways in which it can spell its tables.

Each reader takes the tables' shapes. It returns the logs of all entries in one array, and where each table begins.
"""

import itertools
import math
import re
from typing import NoReturn

import numpy as np

from lifted_jax._arrays import Floats, Ints, starts
from lifted_jax._errors import InputError
from lifted_jax._formats.graphs import allowed, as_logs, real
from lifted_jax._formats.lexicon import shorten
from lifted_jax._formats.source import Source

Shapes = list[tuple[int, ...]]

_COMMENT = re.compile(r"(?:#|//|%|^[ \t]*c(?!\S))[^\n]*", re.MULTILINE)
_RUN = re.compile(r"\(\s*+([^\s():]++)\s*+:\s*+(\d{1,18})\s*+\)")


class UaiNumbers:
    """The white-space-separated tokens of a file. A token's line is found only for an error."""

    def __init__(self, source: Source, skip: int = 0) -> None:
        text = source.text
        if any(mark in text for mark in "#/%c"):
            text = _COMMENT.sub("", text)
        if "(" in text:  # a run is one token, however it is spaced
            text = _RUN.sub(lambda run: f" ({run[1]}:{run[2]}) " + "\n" * run[0].count("\n"), text)
        self.source = Source(source.name, text)
        self.tokens = text.split()
        self.cursor = skip

    def place(self, index: int | None = None) -> str:
        position = max(min(self.cursor if index is None else index, len(self.tokens) - 1), 0)
        token = next(itertools.islice(re.finditer(r"\S+", self.source.text), position, None), None)
        return self.source.place(self.source.line_at(token.start() if token else 0))

    def fail(self, cause: str, index: int | None = None) -> NoReturn:
        raise InputError(cause, self.place(index))

    def take(self, what: str) -> int:
        """Steps past a token, and returns its index."""
        if self.cursor >= len(self.tokens):
            self.fail(f"the file ends where {what} should be; is it cut short?")
        self.cursor += 1
        return self.cursor - 1

    def integer(self, what: str, low: int = 0, high: float = math.inf) -> int:
        index = self.take(what)
        token = self.tokens[index]
        if not token.isdecimal() or len(token) > 18:
            self.fail(f"syntax error: expected {what}, found {shorten(token)}", index)
        value = int(token)
        if not low <= value <= high:
            bounds = f"from {low} to {high}" if high < math.inf else f"at least {low}"
            self.fail(f"{what} must be {bounds}, not {token}", index)
        return value

    def table_size(self, factor: int, size: int) -> None:
        stated = self.integer(f"the size of the table of factor {factor}")
        if stated != size:
            cause = f"the table of factor {factor} states {stated} entries, but its scope needs {size}"
            self.fail(cause, self.cursor - 1)

    def entries(self, indices: list[int] | range, log: bool) -> Floats:
        """The logs of the tokens at these indices."""
        tokens = [self.tokens[index] for index in indices]
        logs = as_logs(tokens, log)
        if not (good := allowed(logs)).all():
            bad = int(good.argmin())
            needed = "or -inf" if log else "0 or more"
            cause = f"a table entry must be a finite number, {needed}, not {shorten(tokens[bad])}"
            if not log and real(tokens[bad]) < 0:
                cause += "; if the tables hold logs, end the name in .LG"
            self.fail(cause, indices[bad])
        return logs

    def starts_line(self, index: int) -> bool:
        return index in itertools.accumulate(len(line.split()) for line in self.source.text.split("\n"))


def full_tables(numbers: UaiNumbers, shapes: Shapes, log: bool) -> tuple[Floats, Ints]:
    """Reads tables that are each written as a size and then every entry."""
    begin, sizes = numbers.cursor, list(map(math.prod, shapes))
    heads = starts(np.array(sizes, np.int64) + 1)
    tokens = numbers.tokens[begin : begin + heads[-1]]
    entries = as_logs(tokens, log)
    wrong = np.append(np.flatnonzero(~allowed(entries)), len(tokens))[0]
    first = heads.tolist()
    for factor, (size, (head, end)) in enumerate(zip(sizes, itertools.pairwise(first), strict=True)):
        if end > wrong or tokens[head] != str(size):
            numbers.cursor = begin + head
            _check_full_table(numbers, factor, size, begin + first[factor - 1] if factor else None, log)
    numbers.cursor = begin + len(tokens)
    return entries, heads[:-1] + 1


def _check_full_table(numbers: UaiNumbers, factor: int, size: int, previous: int | None, log: bool) -> None:
    """Fails if the next table has a wrong size or entry. `previous` is where the one before began."""
    start = numbers.cursor
    misplaced = numbers.tokens[start : start + 1] != [str(size)] and not numbers.starts_line(start)
    if misplaced and previous is not None:
        cause = f"the table of factor {factor - 1} is too short or too long for its stated size"
        numbers.fail(cause, previous)
    numbers.table_size(factor, size)
    if (left := len(numbers.tokens) - numbers.cursor) < size:
        numbers.fail(f"short table: factor {factor} needs {size} entries, but the file ends after {left}")
    numbers.entries(range(numbers.cursor, numbers.cursor + size), log)


def tables_of_runs(numbers: UaiNumbers, shapes: Shapes, log: bool) -> tuple[Floats, Ints]:
    """Reads tables as `full_tables` does, where `(value:count)` stands for that many equal entries."""
    sizes = list(map(math.prod, shapes))
    indices, counts = [], []
    for factor, left in enumerate(sizes):
        numbers.table_size(factor, left)
        what = f"an entry of factor {factor}"
        while left:
            index, count = numbers.take(what), 1
            if run := _RUN.fullmatch(numbers.tokens[index]):
                numbers.tokens[index], count = run[1], int(run[2])
            elif numbers.tokens[index][0] == "(":
                found = shorten(numbers.tokens[index])
                numbers.fail(f"syntax error: expected a run such as (0.5:3), found {found}", index)
            if count > left:
                numbers.fail(f"a run of {count} overfills factor {factor}, which has room for {left}", index)
            indices.append(index)
            counts.append(count)
            left -= count
    return np.repeat(numbers.entries(indices, log), counts), starts(np.array(sizes, np.int64))[:-1]


def tables_of_exceptions(numbers: UaiNumbers, shapes: Shapes, log: bool) -> tuple[Floats, Ints]:
    """Reads tables that are each a default entry, a count, and that many rows of states with their own entry."""
    sizes = np.array(list(map(math.prod, shapes)), np.int64)
    first = starts(sizes)[:-1]
    defaults, exceptions = [], {}
    for factor, (shape, begin) in enumerate(zip(shapes, first.tolist(), strict=True)):
        defaults.append(numbers.take(f"the default entry of factor {factor}"))
        state, entry = f"a state in factor {factor}", f"an entry of factor {factor}"
        for _ in range(numbers.integer(f"the number of rows of factor {factor}", 0, math.prod(shape))):
            offset = 0
            for size in shape:
                offset = offset * size + numbers.integer(state, 0, size - 1)
            if begin + offset in exceptions:
                numbers.fail(f"factor {factor} lists these states twice", numbers.cursor - 1)
            exceptions[begin + offset] = numbers.take(entry)
    entries = np.repeat(numbers.entries(defaults, log), sizes)
    entries[list(exceptions)] = numbers.entries(list(exceptions.values()), log)
    return entries, first
