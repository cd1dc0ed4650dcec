"""Reads a frame as atoms that are true or false."""

from dataclasses import replace

import numpy as np

from lifted_jax._errors import InputError, shown
from lifted_jax._formats.frames.frame import Frame, Layout, Listed, truth_of
from lifted_jax._formats.lexicon import plural
from lifted_jax._formats.tables import Cells, title
from lifted_jax._models.names import as_number, as_truth

_ROW_NUMBERS = ("unnamed: 0", "", "index")  # as pandas and polars name them


def read_facts(frame: Frame) -> Listed:
    """Atoms with their truths."""
    layout = frame.trivial_layout() or _layout(frame)
    truths = [frame.truths(cells, layout) for cells in layout.values]
    return frame.listed(
        layout, truths or [np.ones(len(layout.down[0].values) if layout.down else len(frame.table))]
    )


def with_words_as_truths(frame: Frame) -> Frame:
    """The frame with Booleans in place of a Series of words, or of each column whose words are all truths."""

    def converted(cells: Cells) -> Cells:
        if cells.kind != "text":
            return cells
        if frame.table.is_series or all(as_truth(label) is not None for label in frame.column(cells).labels):
            return Cells(cells.name, frame.truths(cells, Layout([], [])) == 1)
        return cells

    table = replace(frame.table, columns=list(map(converted, frame.table.columns)))
    return Frame(table, frame.theory, frame.name, frame.what)


def _layout(frame: Frame) -> Layout:
    table, arity, width = frame.table, frame.arity, frame.width
    columns, levels = table.columns, len(table.index)
    boolean = all(cells.kind == "boolean" for cells in columns)
    if not (table.header or table.is_series):
        if boolean and columns:
            frame.refuse_unlabelled()
        return _rows(frame, columns)
    if width == 1 and levels == arity and (boolean or (table.is_series and table.has_labels)):
        reading = "its labels were read as the constants; if its values are, give those as a list"
        return Layout(table.index, columns, reading=reading)
    if table.is_series:
        if arity == 1 and (len(table) > 2 or not table.has_default_index or columns[0].kind == "text"):
            _refuse_if_truths(frame)
        return _rows(frame, columns if arity == 1 else [*table.index, *columns])
    if named := frame.named_after_types():
        return _rows(frame, named)
    if frame.fits_across() and (boolean or (table.has_labels and frame.are_constants(columns))):
        return Layout(table.index, columns, table.header)
    if frame.has_leading_labels():
        rest = columns[arity - 1 :]
        if all(cells.kind == "boolean" for cells in rest) or frame.are_constants(rest):
            return frame.across_after_labels()
        _refuse_if_words(frame, rest)
    indexed = table.has_labels and levels + width in (arity, arity + 1)
    if indexed and (width < arity or columns[-1].kind == "boolean"):
        return _rows(frame, [*table.index, *columns])
    if table.has_labels and (indexed or frame.fits_across()):
        _refuse_if_truths(frame)
    return _rows(frame, columns)


def _rows(frame: Frame, parts: list[Cells]) -> Layout:
    """A part for each argument, and perhaps one of truths: the only Boolean one, or else the last."""
    if len(parts) == frame.arity:
        # Booleans can be constants, but not of a type that has other ones. Then a column is missing.
        named = {kind for kind, cells in zip(frame.types, parts, strict=True) if cells.kind == "text"}
        if parts[-1].kind == "boolean" and frame.types[-1] in named:
            frame.refuse_shape(", besides that of truths")
        return Layout(parts, [])
    if len(parts) != frame.arity + 1:
        is_wide = frame.fits_across() and all(cells.kind != "text" for cells in parts)
        wide = " (with the last argument across, they must be Boolean)" if is_wide else ""
        frame.refuse_shape(f", and at most one more for truths{wide}")
    boolean = [cells for cells in parts if cells.kind == "boolean"]
    truths = boolean[0] if len(boolean) == 1 else parts[-1]
    # to_csv saves the row numbers, and they come back as a column. Ids of 0 and 1 could then pass for truths.
    if title(parts[0].name) in _ROW_NUMBERS and parts[0].is_default and truths.kind != "boolean":
        cause = f"{frame.what} have the extra column {shown(parts[0].name)}, with row numbers"
        raise InputError(f"{cause}; drop it or, if they are constants, rename it")
    arguments = [cells for cells in parts if cells is not truths]
    own = frame.column(truths).labels
    if wrong := [label for label in own if np.isnan(truth_of(label))]:
        arity = f"{frame.arity} {plural('argument', frame.arity)}"
        cause = f"{frame.what} have {frame.shown_columns()}, and {frame.name} has {arity}"
        row = frame.table.row(int((truths.column.codes == own.index(wrong[0])).argmax()))
        found = f"{row} has {shown(wrong[0])}{frame.under(truths)}"
        raise InputError(f"{cause}, so drop the extra one; it could only hold true or false, but {found}")
    return Layout(arguments, [truths])


def _refuse_if_words(frame: Frame, columns: list[Cells]) -> None:
    """Refuses columns of yes and no, of which the first would be constants, though each could be one of truths."""
    known = frame.theory.positions[frame.types[-1]]
    if any(as_truth(name) is not None for name in known) or columns[0].kind != "text":
        return
    if all(as_truth(label) is not None for cells in columns for label in frame.column(cells).labels):
        cause = f"{frame.what} could have constants or truths under {shown(columns[0].name)}"
        advice = f"for truths make the columns Boolean, and for constants declare them as {frame.types[-1]}"
        raise InputError(f"{cause}; {advice}")


def _refuse_if_truths(frame: Frame) -> None:
    """Refuses a table whose cells would be constants, though its labels could have these truths."""
    for cells in frame.table.columns:
        labels = frame.column(cells).labels
        if any(as_truth(label) is None and as_number(label) not in (0, 1) for label in labels):
            return
    # astype(bool) would make every word true.
    has_words = any(cells.kind == "text" for cells in frame.table.columns)
    means = "as eq('yes') does" if has_words else "as astype(bool) does"
    advice = f"for truths make them Boolean, {means}, and for constants give a list of rows"
    raise InputError(f"{frame.what} could be constants or truths by label; {advice}")
