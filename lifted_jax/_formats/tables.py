"""One form for a user's rows, dicts, and pandas, polars and Arrow tables. None of those libraries is needed."""

import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal

import numpy as np

from lifted_jax._arrays import Bools, classes
from lifted_jax._errors import InputError
from lifted_jax._models.labels import Column
from lifted_jax._models.names import tidy

Kind = Literal["boolean", "integer", "real", "text"]

_KINDS: dict[str, Kind] = {"b": "boolean", "i": "integer", "u": "integer", "f": "real"}
_MISSING = ("nan", "NaN", "None", "NaT", "<NA>")  # as Python, NumPy and pandas print them
_COLLECTIONS = (list, tuple, set, frozenset, dict, np.ndarray)


@dataclass(frozen=True, eq=False)
class Cells:
    """A column, or a level of an index. Categorical, nullable and Arrow dtypes have given way to plain ones."""

    name: Any
    values: np.ndarray
    factored: Column | None = None  # the distinct values, where the table's own library has found them

    @staticmethod
    def of(name: Any, items: Collection[Any]) -> "Cells":
        if any(hasattr(own, "__array__") for own in set(map(type, items))):
            items = [_plain(item) for item in items]
        return Cells(name, np.fromiter(items, object, len(items)))

    @cached_property
    def _types(self) -> set[type]:
        return set(map(type, self.factored.labels if self.factored else self.values))

    @cached_property
    def missing(self) -> Bools:
        if self.values.dtype != object:
            return self.values != self.values
        if self._types <= {str, int, bool}:
            return np.zeros(len(self.values), bool)
        return np.array([not isinstance(item, str) and str(item) in _MISSING for item in self.values], bool)

    @cached_property
    def kind(self) -> Kind:
        """The kind of these cells, from the dtype or, for objects, from the types of those that are not missing."""
        if self.values.dtype != object:
            return _KINDS.get(self.values.dtype.kind, "text")
        types = set(map(type, self.values[~self.missing])) if self.missing.any() else self._types
        if types <= {bool}:
            return "boolean"
        return "integer" if types <= {int} else "real" if types <= {bool, int, float, Decimal} else "text"

    @property
    def is_default(self) -> bool:
        """Whether these labels are the 0, 1, 2, ... that a table has when it was given none."""
        return self.kind == "integer" and np.array_equal(self.values, np.arange(len(self.values)))

    @property
    def has_collections(self) -> bool:
        return self.values.dtype == object and any(issubclass(own, _COLLECTIONS) for own in self._types)

    @cached_property
    def column(self) -> Column:
        if self.factored:
            return self.factored
        if self.values.dtype == object:
            return Column.of(self.values.tolist())
        first, codes = classes(self.values)
        order = np.argsort(first)
        labels = self.values[first[order]]
        if labels.dtype in (np.float16, np.float32):
            labels = labels.astype(str).astype(float)  # so that 0.1 stays 0.1
        return Column(labels.tolist(), np.argsort(order)[codes])


@dataclass(frozen=True, eq=False)
class DataTable:
    """Columns, with the levels of the labels down its side and across its top.

    A Series or a dict has no `header`. Plain rows have none either, and are not `is_series`.
    """

    columns: list[Cells]
    index: list[Cells]
    header: list[Cells]
    is_series: bool = False
    is_keyed: bool = False  # a dict, whose keys are always meant

    def __len__(self) -> int:
        return len(self.index[0].values)

    @property
    def has_default_index(self) -> bool:
        return not self.has_labels and self.index[0].is_default

    @property
    def has_labels(self) -> bool:
        """Whether the index surely holds constants. Unnamed integers may be what is left of row numbers."""
        first = self.index[0]
        return self.is_keyed or len(self.index) > 1 or first.name is not None or first.kind != "integer"

    @property
    def has_titles(self) -> bool:
        """Whether someone named the columns."""
        return bool(self.header) and not (len(self.header) == 1 and self.header[0].is_default)

    def row(self, position: int) -> str:
        """A row, for a message."""
        label = tuple(_plain(level.values[position]) for level in self.index)
        if len(label) == 1 and self.index[0].is_default:
            return f"row {position}"
        return f"row {label[0] if len(label) == 1 else label!r} (position {position})"


def _is_pandas(given: Any) -> bool:
    pandas = sys.modules.get("pandas")  # without it there are no frames
    return pandas is not None and isinstance(given, pandas.Series | pandas.DataFrame)


def is_frame(given: Any) -> bool:
    """Whether it has labels: a pandas Series, or a frame of any library."""
    return _is_pandas(given) or (hasattr(type(given), "schema") and hasattr(type(given), "select"))


def as_table(given: Any, what: str) -> DataTable:
    if _is_pandas(given):
        return _of_pandas(given)
    if isinstance(given, Mapping):
        return _of_mapping(given, what)
    if is_frame(given):
        return _of_frame(given)
    if hasattr(given, "to_frame") and hasattr(given, "nlevels"):  # a pandas Index
        return _of_pandas(given.to_frame(index=False))
    if hasattr(given, "to_pylist"):  # NumPy would turn the integers of an Arrow array with a null into floats
        given = given.to_pylist()
    if hasattr(given, "__array__"):
        return _of_array(np.asarray(given), what)
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InputError(f"{what} must be a frame, a Series or rows, not {type(given).__name__}")
    # A set has no order, and the order of a domain must not differ between runs.
    return _of_rows(sorted(given, key=str) if isinstance(given, set | frozenset) else list(given), what)


def _plain(item: Any) -> Any:
    """An array's scalar as Python's."""
    if isinstance(item, np.floating):
        return float(str(item))
    return item.item() if getattr(item, "shape", None) == () else item


def _unindexed(columns: list[Cells], count: int, titled: bool) -> DataTable:
    header = [Cells.of(None, [column.name for column in columns])] if titled else []
    return DataTable(columns, [Cells(None, np.arange(count))], header)


def _of_pandas(table: Any) -> DataTable:
    def cells(part: Any) -> Cells:
        if part.dtype.kind in _KINDS and (values := part.to_numpy()).dtype.kind in _KINDS:
            return Cells(part.name, values)
        try:
            codes, distinct = part.factorize()  # so that each distinct label is converted once
        except (TypeError, NotImplementedError):
            return Cells.of(part.name, part.tolist())
        labels = Cells.of(None, [*distinct.tolist(), None]).values  # a missing value has the code -1
        factored = None if (codes < 0).any() else Column(labels[:-1].tolist(), codes.astype(np.int64))
        return Cells(part.name, labels[codes], factored)

    def levels(index: Any) -> list[Cells]:
        return [cells(index.get_level_values(level)) for level in range(index.nlevels)]

    if table.ndim == 1:
        return DataTable([cells(table)], levels(table.index), [], is_series=True)
    # A spare separator in a CSV file gives a column with no name and no values.
    spare = [str(name).startswith("Unnamed: ") and part.isna().all() for name, part in table.items()]
    table = table.loc[:, ~np.array(spare)] if any(spare) else table
    return DataTable([cells(part) for _, part in table.items()], levels(table.index), levels(table.columns))


def _of_frame(given: Any) -> DataTable:
    import narwhals

    def cells(part: Any) -> Cells:
        if (part.dtype.is_integer() or part.dtype.is_float()) and not part.null_count():
            return Cells(part.name, part.to_numpy())
        return Cells.of(part.name, part.to_list())

    if hasattr(given, "to_struct_array"):  # narwhals takes Arrow's tables, but not its batches
        given = sys.modules["pyarrow"].table(given)
    frame = narwhals.from_native(given)
    frame = frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame
    return _unindexed([cells(part) for part in frame.iter_columns()], len(frame), titled=True)


def _of_mapping(given: Mapping[Any, Any], what: str) -> DataTable:
    """Values by their keys, or columns by their names."""
    values = list(given.values())
    if not any(
        hasattr(value, "__len__") and np.ndim(value) for value in values if not isinstance(value, str)
    ):
        return DataTable(
            [Cells.of(None, values)],
            _of_rows(list(given), what).columns or [Cells.of(None, [])],
            [],
            True,
            True,
        )
    if any(map(_is_pandas, values)):
        return _of_pandas(sys.modules["pandas"].DataFrame(given))
    parts = [as_table(value, f"each column of {what}") for value in values]
    if len({len(part) for part in parts}) > 1 or any(len(part.columns) > 1 for part in parts):
        raise InputError(f"{what} must map keys to single values, or names to columns of one length")
    columns = [
        Cells(name, own.values) for name, part in zip(given, parts, strict=True) for own in part.columns
    ]
    return _unindexed(columns, len(parts[0]), titled=True)


def _of_array(array: np.ndarray, what: str) -> DataTable:
    if array.ndim not in (1, 2):
        raise InputError(f"{what} must be rows, not an array of shape {array.shape}")
    if array.dtype == object:
        return _of_rows(array.tolist(), what)
    if array.dtype == "datetime64[ns]":
        array = array.astype("datetime64[us]")  # or else they would come out as integers
    names = array.dtype.names
    parts = {name: array[name] for name in names} if names else dict(enumerate(np.atleast_2d(array.T)))
    columns = [
        Cells(name, part) if part.dtype.kind in _KINDS else Cells.of(name, part.tolist())
        for name, part in parts.items()
    ]
    return _unindexed(columns, len(array), titled=bool(names))


def _of_rows(rows: list[Any], what: str) -> DataTable:
    """Makes a table from rows, each of which is a sequence, a record, or one constant."""
    if rows and all(isinstance(row, Mapping) for row in rows):
        names = dict.fromkeys(name for row in rows for name in row)
        columns = [Cells.of(name, [row.get(name) for row in rows]) for name in names]
        return _unindexed(columns, len(rows), titled=True)
    if not set(map(type, rows)) <= {tuple, list}:
        rows = [_as_row(row) for row in rows]
    if len(set(map(len, rows))) > 1:
        odd = next(number for number, row in enumerate(rows) if len(row) != len(rows[0]))
        raise InputError(f"{what} have {len(rows[0])} values in row 0, but {len(rows[odd])} in row {odd}")
    fields = getattr(rows[0], "_fields", ()) if rows else ()
    names = fields or range(len(rows[0]) if rows else 0)
    columns = [Cells.of(name, [row[i] for row in rows]) for i, name in enumerate(names)]
    return _unindexed(columns, len(rows), titled=bool(fields))


def _as_row(row: Any) -> Sequence[Any]:
    if isinstance(row, tuple | list | range):
        return row
    return np.asarray(row).tolist() if getattr(row, "ndim", 0) else (row,)


def title(name: Any) -> str:
    """A column's name, as it is compared with a type's."""
    return tidy(str(name)).casefold()
