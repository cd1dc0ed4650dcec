"""What reading facts and reading numbers share: the tests of a layout, the cells, and the messages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from lifted_jax._arrays import Bools, Floats
from lifted_jax._errors import InputError, shown
from lifted_jax._formats.lexicon import plural
from lifted_jax._formats.tables import Cells, DataTable, title
from lifted_jax._models.labels import Column, name_of
from lifted_jax._models.names import as_number, as_truth, bare, tidy
from lifted_jax._models.theory import Theory

_INITIALS = {"f": 0, "n": 0, "t": 1, "y": 1}
_MOST_SHOWN = 8  # columns in a message


@dataclass(frozen=True, eq=False)
class Listed:
    """Atoms of one predicate, with a number for each."""

    arguments: list[Column]
    numbers: Floats


@dataclass(frozen=True, eq=False)
class Layout:
    """Which cells hold constants, and which hold numbers or truths.

    With `across`, which holds further constants, each of its labels has one of the `values`. Otherwise there is
    at most one. `reading` ends the message about a wrong value, whose cause may be the layout.
    """

    down: Sequence[Cells]
    values: Sequence[Cells]
    across: Sequence[Cells] = ()
    reading: str = ""


class Frame:
    """A table that is read as atoms of one predicate. `what` names the table in messages."""

    def __init__(self, table: DataTable, theory: Theory, name: str, what: str) -> None:
        self.table, self.theory, self.name, self.what = table, theory, name, what
        self.types = theory.predicates[name].types
        self.arity, self.width = len(self.types), len(table.columns)

    # Layouts

    def trivial_layout(self) -> Layout | None:
        """The layout of a table with no rows, or of the one value of a predicate with no arguments; otherwise None."""
        if not len(self.table) or (self.table.header and not self.width):
            return Layout([Cells.of(None, [])] * self.arity, [])
        if not self.arity and (len(self.table) > 1 or self.width > 1):
            raise InputError(f"{self.what} must be one value, since {self.name} has no arguments")
        return None if self.arity else Layout([], self.table.columns)

    def named_after_types(self) -> list[Cells]:
        """The columns or index levels that are named after the types, if all are, and then the other columns."""
        parts = {title(cells.name): cells for cells in [*self.table.index, *self.table.columns]}
        titles = list(map(title, self.types))
        if len(set(titles)) < self.arity or not all(own in parts for own in titles):
            return []
        arguments = [parts[own] for own in titles]
        return arguments + [cells for cells in self.table.columns if cells not in arguments]

    def fits_across(self) -> bool:
        return bool(self.table.header) and len(self.table.index) + len(self.table.header) == self.arity

    def are_constants(self, columns: list[Cells]) -> bool:
        """Whether columns are named after constants that the last argument already has."""
        known = self.theory.positions[self.types[-1]]
        return self.table.has_titles and all(bare(name_of(cells.name, known)) in known for cells in columns)

    def has_leading_labels(self) -> bool:
        """Whether the first columns could stand for an index, as they must in polars and Arrow, which have none."""
        table, leading = self.table, self.table.columns[: self.arity - 1]
        if not (leading and table.has_titles and len(table.header) == 1 and self.width > self.arity):
            return False
        ids = self.leads_with_types() or all(cells.kind in ("text", "integer") for cells in leading)
        return ids and not table.has_labels and not self.are_constants(table.columns)

    def leads_with_types(self) -> bool:
        leading = self.table.columns[: self.arity - 1]
        return [title(cells.name) for cells in leading] == list(map(title, self.types[:-1]))

    def across_after_labels(self) -> Layout:
        leading, rest = self.table.columns[: self.arity - 1], self.table.columns[self.arity - 1 :]
        across = Cells.of(self.table.header[0].name, [cells.name for cells in rest])
        return Layout(leading, rest, [across], self.read_as_across())

    # Cells

    def listed(self, layout: Layout, numbers: list[Floats]) -> Listed:
        arguments = [self.column(cells) for cells in layout.down]
        if layout.across:
            arguments = [replace(own, codes=np.repeat(own.codes, len(numbers))) for own in arguments]
            for level in layout.across:
                if level.missing.any():
                    raise InputError(f"column {level.missing.argmax()} of {self.what} has no label")
                arguments.append(replace(level.column, codes=np.tile(level.column.codes, len(self.table))))
        # Those that are named after the arguments' types go by name, and any others in turn.
        names, titles = (
            [title(cells.name) for cells in (*layout.down, *layout.across)],
            list(map(title, self.types)),
        )
        if len(set(names)) == len(names) and set(names) == set(titles):
            arguments = [arguments[names.index(own)] for own in titles]
        return Listed(arguments, np.column_stack(numbers).ravel())

    def column(self, cells: Cells) -> Column:
        if cells.has_collections:
            raise InputError(f"{self.what} have a list or another collection where a constant is needed")
        if cells.missing.any():
            place = self.table.row(int(cells.missing.argmax())) + self.under(cells)
            raise InputError(f"a value is missing from {self.what} in {place}")
        return cells.column

    def truths(self, cells: Cells, layout: Layout) -> Floats:
        column = self.column(cells)
        truths = np.array([truth_of(label) for label in column.labels], np.float64)[column.codes]
        self.check(~np.isnan(truths), cells, "true or false", layout)
        return truths

    def numbers(self, cells: Cells, layout: Layout) -> Floats:
        if cells.kind != "text" and not cells.missing.any():
            return cells.values.astype(np.float64)
        column = self.column(cells)
        numbers = np.array([_number(label) for label in column.labels], np.float64)[column.codes]
        self.check(~np.isnan(numbers), cells, "numbers", layout)
        return numbers

    # Messages

    def check(self, right: Bools, cells: Cells, needed: str, layout: Layout) -> None:
        if not right.all():
            row = int(right.argmin())
            cause = f"{self.what} must be {needed}, but {self.table.row(row)} has {shown(cells.values[row])}"
            raise InputError(cause + self.under(cells) + (layout.reading and f"; {layout.reading}"))

    def under(self, cells: Cells) -> str:
        return "" if cells.name is None else f", under {shown(cells.name)}"

    def shown_columns(self) -> str:
        names = [shown(cells.name) for cells in self.table.columns[:_MOST_SHOWN]] + ["..."] * (
            self.width > _MOST_SHOWN
        )
        count = f"{self.width} {plural('column', self.width)}"
        return f"{count} ({', '.join(names)})" if self.table.has_titles else count

    def read_as_across(self) -> str:
        advice = "if it has a column for each argument, put them in the index or give a list of rows"
        return f"the frame was read with {self.types[-1]} across; {advice}"

    def refuse_shape(self, more: str) -> NoReturn:
        needed = f"a column for each argument ({', '.join(self.types)}){more}"
        advice = "; drop the extra ones" if self.width > self.arity + 1 else ""
        raise InputError(f"{self.what} have {self.shown_columns()}, but need {needed}{advice}")

    def refuse_unlabelled(self) -> NoReturn:
        advice = "arrays go by position, in with_evidence and with_soft_evidence"
        raise InputError(f"{self.what} have no labels, so give a Series or a frame; {advice}")


def truth_of(label: Any) -> float:
    if (truth := as_truth(label)) is not None:
        return truth
    if (number := as_number(label)) in (0, 1):
        return number == 1
    return _INITIALS.get(tidy(str(label)).lower(), np.nan)


def _number(label: Any) -> float:
    try:
        return float(label)
    except (TypeError, ValueError):
        return np.nan
