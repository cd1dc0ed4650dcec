"""Tables as lists of atoms.

The layout follows from a table's shape, labels and dtypes. Its values never choose between two layouts: at most
they show that it could be either, and then it is refused.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from lifted_jax._arrays import Bools, Floats
from lifted_jax._errors import InputError, shown
from lifted_jax._formats.lexicon import plural
from lifted_jax._formats.tables import Cells, DataTable, title
from lifted_jax._models.labels import Column, name_of
from lifted_jax._models.names import as_number, as_truth, bare, has_numbers, tidy
from lifted_jax._models.theory import Theory

_INITIALS = {"f": 0, "n": 0, "t": 1, "y": 1}
_ROW_NUMBERS = ("unnamed: 0", "", "index")  # as pandas and polars name them
_MOST_SHOWN = 8  # columns in a message


@dataclass(frozen=True, eq=False)
class Listed:
    """Atoms of one predicate, with a number for each."""

    arguments: list[Column]
    numbers: Floats


@dataclass(frozen=True, eq=False)
class _FrameLayout:
    """Which cells hold constants, and which hold numbers or truths.

    With `across`, which holds further constants, each of its labels has one of the `values`. Otherwise there is
    at most one. `reading` ends the message about a wrong value, whose cause may be the layout.
    """

    down: Sequence[Cells]
    values: Sequence[Cells]
    across: Sequence[Cells] = ()
    reading: str = ""


class Reader:
    """Reads one table as atoms of one predicate. `what` names the table in messages."""

    def __init__(self, table: DataTable, theory: Theory, name: str, what: str) -> None:
        self.table, self.theory, self.name, self.what = table, theory, name, what
        self.types = theory.predicates[name].types
        self.arity, self.width = len(self.types), len(table.columns)

    def facts(self) -> Listed:
        """Atoms with their truths."""
        layout = self._trivial() or self._layout_of_facts()
        truths = [self._truths(cells, layout) for cells in layout.values]
        return self._listed(
            layout, truths or [np.ones(len(layout.down[0].values) if layout.down else len(self.table))]
        )

    def numbers(self, probabilities: bool = False) -> Listed:
        """Atoms with a number for each."""
        layout = self._trivial() or self._layout_of_numbers()
        numbers = [self._numbers(cells, layout) for cells in layout.values]
        for cells, own in zip(layout.values, numbers, strict=True):
            self._check(((own >= 0) & (own <= 1)) | (not probabilities), cells, "from 0 to 1", layout)
        return self._listed(layout, numbers or [np.zeros(0)])

    def with_words_as_truths(self) -> "Reader":
        """A reader with Booleans in place of a Series of words, or of each column whose words are all truths."""

        def converted(cells: Cells) -> Cells:
            if cells.kind != "text":
                return cells
            if self.table.is_series or all(
                as_truth(label) is not None for label in self._column(cells).labels
            ):
                return Cells(cells.name, self._truths(cells, _FrameLayout([], [])) == 1)
            return cells

        table = replace(self.table, columns=list(map(converted, self.table.columns)))
        return Reader(table, self.theory, self.name, self.what)

    # Layouts

    def _trivial(self) -> _FrameLayout | None:
        """The layout of a table with no rows, or of the one value of a predicate with no arguments; otherwise None."""
        if not len(self.table) or (self.table.header and not self.width):
            return _FrameLayout([Cells.of(None, [])] * self.arity, [])
        if not self.arity and (len(self.table) > 1 or self.width > 1):
            raise InputError(f"{self.what} must be one value, since {self.name} has no arguments")
        return None if self.arity else _FrameLayout([], self.table.columns)

    def _layout_of_facts(self) -> _FrameLayout:
        table, arity, width = self.table, self.arity, self.width
        columns, levels = table.columns, len(table.index)
        boolean = all(cells.kind == "boolean" for cells in columns)
        if not (table.header or table.is_series):
            if boolean and columns:
                self._refuse_unlabelled()
            return self._rows(columns)
        if width == 1 and levels == arity and (boolean or (table.is_series and table.has_labels)):
            reading = "its labels were read as the constants; if its values are, give those as a list"
            return _FrameLayout(table.index, columns, reading=reading)
        if table.is_series:
            if arity == 1 and (len(table) > 2 or not table.has_default_index or columns[0].kind == "text"):
                self._refuse_if_truths()
            return self._rows(columns if arity == 1 else [*table.index, *columns])
        if named := self._named():
            return self._rows(named)
        if self._fits_across() and (boolean or (table.has_labels and self._are_constants(columns))):
            return _FrameLayout(table.index, columns, table.header)
        if self._has_leading_labels():
            rest = columns[arity - 1 :]
            if all(cells.kind == "boolean" for cells in rest) or self._are_constants(rest):
                return self._across_after_labels()
            self._refuse_if_words(rest)
        indexed = table.has_labels and levels + width in (arity, arity + 1)
        if indexed and (width < arity or columns[-1].kind == "boolean"):
            return self._rows([*table.index, *columns])
        if table.has_labels and (indexed or self._fits_across()):
            self._refuse_if_truths()
        return self._rows(columns)

    def _rows(self, parts: list[Cells]) -> _FrameLayout:
        """A part for each argument, and perhaps one of truths: the only Boolean one, or else the last."""
        if len(parts) == self.arity:
            # Booleans can be constants, but not of a type that has other ones. Then a column is missing.
            named = {kind for kind, cells in zip(self.types, parts, strict=True) if cells.kind == "text"}
            if parts[-1].kind == "boolean" and self.types[-1] in named:
                self._refuse_shape(", besides that of truths")
            return _FrameLayout(parts, [])
        if len(parts) != self.arity + 1:
            is_wide = self._fits_across() and all(cells.kind != "text" for cells in parts)
            wide = " (with the last argument across, they must be Boolean)" if is_wide else ""
            self._refuse_shape(f", and at most one more for truths{wide}")
        boolean = [cells for cells in parts if cells.kind == "boolean"]
        truths = boolean[0] if len(boolean) == 1 else parts[-1]
        # to_csv saves the row numbers, and they come back as a column. Ids of 0 and 1 could then pass for truths.
        if title(parts[0].name) in _ROW_NUMBERS and parts[0].is_default and truths.kind != "boolean":
            cause = f"{self.what} have the extra column {shown(parts[0].name)}, with row numbers"
            raise InputError(f"{cause}; drop it or, if they are constants, rename it")
        arguments = [cells for cells in parts if cells is not truths]
        own = self._column(truths).labels
        if wrong := [label for label in own if np.isnan(_truth(label))]:
            arity = f"{self.arity} {plural('argument', self.arity)}"
            cause = f"{self.what} have {self._columns()}, and {self.name} has {arity}"
            row = self.table.row(int((truths.column.codes == own.index(wrong[0])).argmax()))
            found = f"{row} has {shown(wrong[0])}{self._under(truths)}"
            raise InputError(f"{cause}, so drop the extra one; it could only hold true or false, but {found}")
        return _FrameLayout(arguments, [truths])

    def _layout_of_numbers(self) -> _FrameLayout:
        table, arity, width = self.table, self.arity, self.width
        columns, levels = table.columns, len(table.index)
        if not (table.header or table.is_series):
            return self._numbered_rows(columns) if width == arity + 1 else self._refuse_unlabelled()
        if width == 1 and levels == arity:
            return _FrameLayout(table.index, columns)
        if table.is_series:
            needed = f"a Series with an index level for each argument ({', '.join(self.types)})"
            raise InputError(f"{self.what} must be {needed}, or a frame with the last argument across")
        if (named := self._named()) and len(named) == arity + 1:
            return _FrameLayout(named[:-1], named[-1:])
        rows = columns if width == arity + 1 else None
        if not rows and table.has_labels and levels + width == arity + 1:
            rows = [*table.index, *columns]
        if not named and self._has_leading_labels() and self._has_numbers_after_labels():
            return self._across_after_labels()
        if not named and self._fits_across() and self._is_across(could_be_rows=bool(rows)):
            self._refuse_if_ids()
            return _FrameLayout(table.index, columns, table.header, self._as_across())
        if named or not rows:
            wide = ", or only numbers with the last argument across" if self._fits_across() else ""
            self._refuse_shape(f" and one for the numbers{wide}")
        return self._numbered_rows(rows)

    def _is_across(self, could_be_rows: bool) -> bool:
        """Whether a frame of numbers has an argument across. In one of rows, ids have a dtype of their own."""
        table, kinds = self.table, [cells.kind for cells in self.table.columns]
        if self._are_constants(table.columns):
            return True
        if "text" in kinds:
            return False
        integer_ids = set(kinds[: self.arity if self.width > self.arity else -1]) == {"integer"}
        if len(set(kinds)) == 1:
            if integer_ids and could_be_rows and table.has_default_index:
                self._refuse_both()
            return True
        if integer_ids and could_be_rows and table.has_labels:
            self._refuse_both()
        return table.has_labels or not (integer_ids or (kinds[0] == "integer" and table.has_default_index))

    def _numbered_rows(self, parts: list[Cells]) -> _FrameLayout:
        *down, numbers = parts
        if self.arity > 1 and self.table.header and down[-1].kind == "real" and numbers.kind != "text":
            own = self._numbers(down[-1], _FrameLayout([], []))
            if ((own >= 0) & (own <= 1)).all():
                self._refuse_both()
        return _FrameLayout(down, [numbers], reading=f"the last of {self._columns()} was read as the numbers")

    def _named(self) -> list[Cells]:
        """The columns or index levels that are named after the types, if all are, and then the other columns."""
        parts = {title(cells.name): cells for cells in [*self.table.index, *self.table.columns]}
        titles = list(map(title, self.types))
        if len(set(titles)) < self.arity or not all(own in parts for own in titles):
            return []
        arguments = [parts[own] for own in titles]
        return arguments + [cells for cells in self.table.columns if cells not in arguments]

    def _fits_across(self) -> bool:
        return bool(self.table.header) and len(self.table.index) + len(self.table.header) == self.arity

    def _are_constants(self, columns: list[Cells]) -> bool:
        """Whether columns are named after constants that the last argument already has."""
        known = self.theory.positions[self.types[-1]]
        return self.table.has_titles and all(bare(name_of(cells.name, known)) in known for cells in columns)

    def _has_leading_labels(self) -> bool:
        """Whether the first columns could stand for an index, as they must in polars and Arrow, which have none."""
        table, leading = self.table, self.table.columns[: self.arity - 1]
        if not (leading and table.has_titles and len(table.header) == 1 and self.width > self.arity):
            return False
        ids = self._leads_with_types() or all(cells.kind in ("text", "integer") for cells in leading)
        return ids and not table.has_labels and not self._are_constants(table.columns)

    def _leads_with_types(self) -> bool:
        leading = self.table.columns[: self.arity - 1]
        return [title(cells.name) for cells in leading] == list(map(title, self.types[:-1]))

    def _has_numbers_after_labels(self) -> bool:
        leading, rest = self.table.columns[: self.arity - 1], self.table.columns[self.arity - 1 :]
        if self._are_constants(rest):
            return True
        named = self._leads_with_types()
        unindexed = self.table.has_default_index or leading[0].kind == "text"
        return all(cells.kind == "real" for cells in rest) and (named or (unindexed and len(rest) > 2))

    def _across_after_labels(self) -> _FrameLayout:
        leading, rest = self.table.columns[: self.arity - 1], self.table.columns[self.arity - 1 :]
        across = Cells.of(self.table.header[0].name, [cells.name for cells in rest])
        return _FrameLayout(leading, rest, [across], self._as_across())

    # Cells

    def _listed(self, layout: _FrameLayout, numbers: list[Floats]) -> Listed:
        arguments = [self._column(cells) for cells in layout.down]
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

    def _column(self, cells: Cells) -> Column:
        if cells.has_collections:
            raise InputError(f"{self.what} have a list or another collection where a constant is needed")
        if cells.missing.any():
            place = self.table.row(int(cells.missing.argmax())) + self._under(cells)
            raise InputError(f"a value is missing from {self.what} in {place}")
        return cells.column

    def _truths(self, cells: Cells, layout: _FrameLayout) -> Floats:
        column = self._column(cells)
        truths = np.array([_truth(label) for label in column.labels], np.float64)[column.codes]
        self._check(~np.isnan(truths), cells, "true or false", layout)
        return truths

    def _numbers(self, cells: Cells, layout: _FrameLayout) -> Floats:
        if cells.kind != "text" and not cells.missing.any():
            return cells.values.astype(np.float64)
        column = self._column(cells)
        numbers = np.array([_number(label) for label in column.labels], np.float64)[column.codes]
        self._check(~np.isnan(numbers), cells, "numbers", layout)
        return numbers

    # Messages

    def _check(self, right: Bools, cells: Cells, needed: str, layout: _FrameLayout) -> None:
        if not right.all():
            row = int(right.argmin())
            cause = f"{self.what} must be {needed}, but {self.table.row(row)} has {shown(cells.values[row])}"
            raise InputError(cause + self._under(cells) + (layout.reading and f"; {layout.reading}"))

    def _under(self, cells: Cells) -> str:
        return "" if cells.name is None else f", under {shown(cells.name)}"

    def _columns(self) -> str:
        names = [shown(cells.name) for cells in self.table.columns[:_MOST_SHOWN]] + ["..."] * (
            self.width > _MOST_SHOWN
        )
        count = f"{self.width} {plural('column', self.width)}"
        return f"{count} ({', '.join(names)})" if self.table.has_titles else count

    def _as_across(self) -> str:
        advice = "if it has a column for each argument, put them in the index or give a list of rows"
        return f"the frame was read with {self.types[-1]} across; {advice}"

    def _refuse_shape(self, more: str) -> NoReturn:
        needed = f"a column for each argument ({', '.join(self.types)}){more}"
        advice = "; drop the extra ones" if self.width > self.arity + 1 else ""
        raise InputError(f"{self.what} have {self._columns()}, but need {needed}{advice}")

    def _refuse_unlabelled(self) -> NoReturn:
        advice = "arrays go by position, in with_evidence and with_soft_evidence"
        raise InputError(f"{self.what} have no labels, so give a Series or a frame; {advice}")

    def _refuse_both(self) -> NoReturn:
        cause = f"{self.what}, with {self._columns()}, could be rows or have {self.types[-1]} across"
        advice = "if constants are in columns, put them in the index or name those after their types"
        raise InputError(f"{cause}; {advice}, and make the other columns float")

    def _refuse_if_ids(self) -> None:
        """Refuses a frame whose dtypes put an argument across, though pandas may have turned its ids into floats."""
        table = self.table
        if self._are_constants(table.columns) or table.header[0].name is not None:
            return
        if not (ids := self._possible_ids()):
            return
        if self.theory.predicates[self.name].exclusive == (self.arity - 1,):
            total = sum(self._numbers(cells, _FrameLayout([], [])) for cells in table.columns)
            if np.allclose(total, 1):
                return
        noun = "float ids" if any(cells.kind == "real" for cells in ids) else "ids"
        cause = f"{self.what} could have {noun} under {' and '.join(shown(cells.name) for cells in ids)}"
        across = f"if all columns are of type {self.types[-1]}, say so with rename_axis(columns={self.types[-1]!r})"
        raise InputError(f"{cause}; if so, put them in the index or give a list of rows, and {across}")

    def _possible_ids(self) -> list[Cells]:
        """The first columns, if their whole numbers could be the constants of rows, or stand for an index."""
        table, columns, arity = self.table, self.table.columns, self.arity
        types = self.types[len(table.index) :] if table.has_labels else self.types

        def could_be(cells: Cells, kind: str) -> bool:
            known = self.theory.positions[kind]
            return (not known or has_numbers(known)) and _are_whole(cells)

        ids = columns[: sum(itertools.takewhile(bool, map(could_be, columns[:-1], types)))]
        if table.has_labels:
            # A row for each label, with nothing but whole numbers, is an ordinary matrix.
            is_matrix = (
                table.index[0].kind != "real" and _are_whole(columns[-1]) and _are_distinct(table.index)
            )
            return ids if len(ids) == len(types) == self.width - 1 and not is_matrix else []
        if len(ids) == arity == self.width - 1:
            return ids
        if self.width <= arity or all(map(_are_whole, columns)):
            return []
        return ids if len(ids) == arity or (len(ids) == arity - 1 and _are_distinct(ids)) else []

    def _refuse_if_words(self, columns: list[Cells]) -> None:
        """Refuses columns of yes and no, of which the first would be constants, though each could be one of truths."""
        known = self.theory.positions[self.types[-1]]
        if any(as_truth(name) is not None for name in known) or columns[0].kind != "text":
            return
        if all(as_truth(label) is not None for cells in columns for label in self._column(cells).labels):
            cause = f"{self.what} could have constants or truths under {shown(columns[0].name)}"
            advice = (
                f"for truths make the columns Boolean, and for constants declare them as {self.types[-1]}"
            )
            raise InputError(f"{cause}; {advice}")

    def _refuse_if_truths(self) -> None:
        """Refuses a table whose cells would be constants, though its labels could have these truths."""
        for cells in self.table.columns:
            labels = self._column(cells).labels
            if any(as_truth(label) is None and as_number(label) not in (0, 1) for label in labels):
                return
        # astype(bool) would make every word true.
        has_words = any(cells.kind == "text" for cells in self.table.columns)
        means = "as eq('yes') does" if has_words else "as astype(bool) does"
        advice = f"for truths make them Boolean, {means}, and for constants give a list of rows"
        raise InputError(f"{self.what} could be constants or truths by label; {advice}")


def _are_whole(cells: Cells) -> bool:
    numbers = cells.values[~cells.missing].astype(np.float64)
    return bool((numbers == np.round(numbers)).all())


def _are_distinct(levels: Sequence[Cells]) -> bool:
    return len(set(zip(*(cells.values.tolist() for cells in levels), strict=True))) == len(levels[0].values)


def _truth(label: Any) -> float:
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
