"""Reads a frame as atoms with a number for each."""

import itertools
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from lifted_jax._errors import InputError, shown
from lifted_jax._formats.frames.frame import Frame, Layout, Listed
from lifted_jax._formats.tables import Cells
from lifted_jax._models.names import has_numbers


def read_numbers(frame: Frame, probabilities: bool = False) -> Listed:
    """Atoms with a number for each."""
    layout = frame.trivial_layout() or _layout(frame)
    numbers = [frame.numbers(cells, layout) for cells in layout.values]
    for cells, own in zip(layout.values, numbers, strict=True):
        frame.check(((own >= 0) & (own <= 1)) | (not probabilities), cells, "from 0 to 1", layout)
    return frame.listed(layout, numbers or [np.zeros(0)])


def _layout(frame: Frame) -> Layout:
    table, arity, width = frame.table, frame.arity, frame.width
    columns, levels = table.columns, len(table.index)
    if not (table.header or table.is_series):
        return _rows(frame, columns) if width == arity + 1 else frame.refuse_unlabelled()
    if width == 1 and levels == arity:
        return Layout(table.index, columns)
    if table.is_series:
        needed = f"a Series with an index level for each argument ({', '.join(frame.types)})"
        raise InputError(f"{frame.what} must be {needed}, or a frame with the last argument across")
    if (named := frame.named_after_types()) and len(named) == arity + 1:
        return Layout(named[:-1], named[-1:])
    rows = columns if width == arity + 1 else None
    if not rows and table.has_labels and levels + width == arity + 1:
        rows = [*table.index, *columns]
    if not named and frame.has_leading_labels() and _has_numbers_after_labels(frame):
        return frame.across_after_labels()
    if not named and frame.fits_across() and _is_across(frame, could_be_rows=bool(rows)):
        _refuse_if_ids(frame)
        return Layout(table.index, columns, table.header, frame.read_as_across())
    if named or not rows:
        wide = ", or only numbers with the last argument across" if frame.fits_across() else ""
        frame.refuse_shape(f" and one for the numbers{wide}")
    return _rows(frame, rows)


def _is_across(frame: Frame, could_be_rows: bool) -> bool:
    """Whether a frame of numbers has an argument across. In one of rows, ids have a dtype of their own."""
    table, kinds = frame.table, [cells.kind for cells in frame.table.columns]
    if frame.are_constants(table.columns):
        return True
    if "text" in kinds:
        return False
    integer_ids = set(kinds[: frame.arity if frame.width > frame.arity else -1]) == {"integer"}
    if len(set(kinds)) == 1:
        if integer_ids and could_be_rows and table.has_default_index:
            _refuse_both(frame)
        return True
    if integer_ids and could_be_rows and table.has_labels:
        _refuse_both(frame)
    return table.has_labels or not (integer_ids or (kinds[0] == "integer" and table.has_default_index))


def _rows(frame: Frame, parts: list[Cells]) -> Layout:
    *down, numbers = parts
    if frame.arity > 1 and frame.table.header and down[-1].kind == "real" and numbers.kind != "text":
        own = frame.numbers(down[-1], Layout([], []))
        if ((own >= 0) & (own <= 1)).all():
            _refuse_both(frame)
    return Layout(down, [numbers], reading=f"the last of {frame.shown_columns()} was read as the numbers")


def _has_numbers_after_labels(frame: Frame) -> bool:
    leading, rest = frame.table.columns[: frame.arity - 1], frame.table.columns[frame.arity - 1 :]
    if frame.are_constants(rest):
        return True
    named = frame.leads_with_types()
    unindexed = frame.table.has_default_index or leading[0].kind == "text"
    return all(cells.kind == "real" for cells in rest) and (named or (unindexed and len(rest) > 2))


def _refuse_both(frame: Frame) -> NoReturn:
    cause = f"{frame.what}, with {frame.shown_columns()}, could be rows or have {frame.types[-1]} across"
    advice = "if constants are in columns, put them in the index or name those after their types"
    raise InputError(f"{cause}; {advice}, and make the other columns float")


def _refuse_if_ids(frame: Frame) -> None:
    """Refuses a frame whose dtypes put an argument across, though pandas may have turned its ids into floats."""
    table = frame.table
    if frame.are_constants(table.columns) or table.header[0].name is not None:
        return
    if not (ids := _possible_ids(frame)):
        return
    if frame.theory.predicates[frame.name].exclusive == (frame.arity - 1,):
        total = sum(frame.numbers(cells, Layout([], [])) for cells in table.columns)
        if np.allclose(total, 1):
            return
    noun = "float ids" if any(cells.kind == "real" for cells in ids) else "ids"
    cause = f"{frame.what} could have {noun} under {' and '.join(shown(cells.name) for cells in ids)}"
    across = (
        f"if all columns are of type {frame.types[-1]}, say so with rename_axis(columns={frame.types[-1]!r})"
    )
    raise InputError(f"{cause}; if so, put them in the index or give a list of rows, and {across}")


def _possible_ids(frame: Frame) -> list[Cells]:
    """The first columns, if their whole numbers could be the constants of rows, or stand for an index."""
    table, columns, arity = frame.table, frame.table.columns, frame.arity
    types = frame.types[len(table.index) :] if table.has_labels else frame.types

    def could_be(cells: Cells, kind: str) -> bool:
        known = frame.theory.positions[kind]
        return (not known or has_numbers(known)) and _are_whole(cells)

    ids = columns[: sum(itertools.takewhile(bool, map(could_be, columns[:-1], types)))]
    if table.has_labels:
        # A row for each label, with nothing but whole numbers, is an ordinary matrix.
        is_matrix = table.index[0].kind != "real" and _are_whole(columns[-1]) and _are_distinct(table.index)
        return ids if len(ids) == len(types) == frame.width - 1 and not is_matrix else []
    if len(ids) == arity == frame.width - 1:
        return ids
    if frame.width <= arity or all(map(_are_whole, columns)):
        return []
    return ids if len(ids) == arity or (len(ids) == arity - 1 and _are_distinct(ids)) else []


def _are_whole(cells: Cells) -> bool:
    numbers = cells.values[~cells.missing].astype(np.float64)
    return bool((numbers == np.round(numbers)).all())


def _are_distinct(levels: Sequence[Cells]) -> bool:
    return len(set(zip(*(cells.values.tolist() for cells in levels), strict=True))) == len(levels[0].values)
