"""Grouping and indexing of integer arrays, so that no Python loop runs per ground atom."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

Ints = NDArray[Any]
Floats = NDArray[Any]
Bools = NDArray[Any]
Sparse = Any  # a scipy.sparse.csr_array, which has no usable type stubs

_SAMPLED = 8192  # entries of a matrix, to see whether many differ


def join(arrays: Iterable[NDArray], dtype: DTypeLike = np.int64) -> NDArray:
    """The flattened arrays end to end. There may be none."""
    return np.concatenate([np.zeros(0, dtype), *map(np.ravel, arrays)], dtype=dtype, casting="unsafe")


def columns(arrays: Sequence[Ints], rows: int) -> Ints:
    """The arrays side by side. There may be none."""
    return np.column_stack([np.zeros((rows, 0), np.int64), *arrays])


def starts(lengths: Ints) -> Ints:
    """The position at which each of consecutive runs begins, and at which the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def runs(first: Ints | int, lengths: Ints) -> tuple[Ints, Ints]:
    """The ranges of the given lengths from `first`, end to end: each item's range, and the item."""
    owner = np.repeat(np.arange(len(lengths)), lengths)
    return owner, np.arange(len(owner)) + (first - starts(lengths)[:-1])[owner]


def grid(shape: Sequence[int]) -> Ints:
    """Every index into an array of this shape, one a row, in C order."""
    return np.indices(shape).reshape(len(shape), math.prod(shape)).T


def ravel(indices: Ints, shape: Sequence[int]) -> Ints:
    """The flat position of each row of indices."""
    flat = np.zeros(len(indices), np.int64)
    for column, size in zip(indices.T, shape, strict=True):
        flat = flat * size + column
    return flat


def unravel(flat: Ints, shape: Sequence[int]) -> Ints:
    """The row of indices at each flat position."""
    indices = np.unravel_index(flat, shape) if len(shape) and len(flat) else [flat] * len(shape)
    return columns(indices, len(flat))


def unique(keys: NDArray) -> NDArray:
    """The distinct items, sorted. `np.unique` hashes integers, which is many times slower on millions."""
    ordered = np.sort(keys, axis=None)
    return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])


def _row_keys(rows: Ints) -> NDArray:
    """An item for each row, equal just when the rows are."""
    if rows.shape[1] == 1:
        return rows[:, 0]
    by_column = np.asfortranarray(rows) if rows.shape[1] < 16 else rows  # NumPy is slow across short rows
    low, high = by_column.min(0), by_column.max(0)
    varying = np.flatnonzero(low != high)
    spans = [int(high[column]) - int(low[column]) + 1 for column in varying[:63]]
    if math.prod(spans) < 2**63:
        return ravel(by_column[:, varying] - low[varying].astype(np.int64), spans)
    # Rows are slow to sort as bytes, and one column often tells them apart, in the same order.
    leading = rows[:, varying[0]].view(f"u{rows.itemsize}").byteswap()
    if len(unique(leading)) == len(rows):
        return leading
    return np.ascontiguousarray(rows).view(f"V{rows.itemsize * rows.shape[1]}")[:, 0]


def classes(keys: NDArray) -> tuple[Ints, Ints]:
    """Numbers equal items, or equal rows of integers: one index per class, and each one's class."""
    if len(keys) < 2:
        return np.zeros(len(keys), np.int64), np.zeros(len(keys), np.int64)
    if keys.ndim == 2:
        keys = _row_keys(keys)
    if keys.dtype.kind == "i" and keys.min() >= 0 and keys.max() < 4 * len(keys):
        # Small keys can index a table, so there is no need to sort.
        first = np.full(int(keys.max()) + 1, len(keys))
        np.minimum.at(first, keys, np.arange(len(keys)))
        used = first < len(keys)
        return first[used], (np.cumsum(used) - 1)[keys]
    order = np.argsort(keys)
    ordered = keys[order]
    new = np.concatenate([[True], ordered[1:] != ordered[:-1]])
    label = np.empty(len(keys), np.int64)
    label[order] = np.cumsum(new) - 1
    return np.minimum.reduceat(order, np.flatnonzero(new)), label


def groups(keys: NDArray) -> Iterator[Ints]:
    """The positions of each class of equal items or rows."""
    first, label = classes(keys)
    if len(label):
        order = np.argsort(label.astype(np.min_scalar_type(len(first))), kind="stable")  # short ones by radix
        yield from np.split(order, np.cumsum(np.bincount(label))[:-1])


def ragged_classes(start: Ints, items: Ints) -> tuple[Ints, Ints]:
    """Groups equal sequences `items[start[i]:start[i + 1]]`, as `classes` groups equal rows."""
    lengths = np.diff(start)
    label, examples, count = np.zeros(len(lengths), np.int64), [], 0
    for rows in groups(lengths):
        first, local = classes(items[start[rows, None] + np.arange(int(lengths[rows[0]]))])
        label[rows] = count + local
        examples.append(rows[first])
        count += len(first)
    return join(examples), label


def row_classes(matrix: Sparse) -> tuple[Ints, Ints]:
    """Groups the equal rows of a sparse matrix from `summed`, as `classes` does for a dense one."""
    if len(unique(matrix.data[:: matrix.nnz // _SAMPLED + 1])) > _SAMPLED // 8 and (
        found := _hashed_rows(matrix)
    ):
        return found
    distinct = unique(matrix.data)
    items = matrix.indices.astype(np.int64)
    if len(distinct) > 1:
        items = items * len(distinct) + np.searchsorted(distinct, matrix.data)
    return ragged_classes(matrix.indptr, items)


def _hashed_rows(matrix: Sparse) -> tuple[Ints, Ints] | None:
    """The same without sorting the entries, which is slow if many differ. It gives None if two hashes collide."""
    lengths = np.diff(matrix.indptr)
    running = np.append(
        np.uint64(0),
        scramble(
            scramble(matrix.indices) + matrix.data.astype(np.float64, copy=False).view(np.uint64)
        ).cumsum(),
    )
    # The empty row comes first.
    first, label = classes(np.diff(running[matrix.indptr]))
    repeats = np.flatnonzero(first[label] != np.arange(len(label)))
    if (lengths[repeats] != lengths[first[label[repeats]]]).any():
        return None
    return None if (matrix[repeats] != matrix[first[label[repeats]]]).nnz else (first, label)


def summed(rows: Ints, cols: Ints, values: Floats, shape: tuple[int, int]) -> Sparse:
    """A sparse matrix in which repeated positions are added and zeros are not stored."""
    matrix = sparse.csr_array((np.asarray(values, np.float64), (rows, cols)), shape=shape)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def accurately_summed(rows: Ints, cols: Ints, values: Floats, shape: tuple[int, int]) -> Sparse:
    """Adds the values into a sparse matrix, each entry accurate to its own size however its terms cancel.

    The values are cut into bands of bits that are narrow enough to add up exactly (Rump, Ogita and Oishi 2008).
    """
    total = summed(rows, cols, values, shape)
    if total.nnz == len(values):
        return total
    rest = np.asarray(values, np.float64)
    if np.abs(rest).sum() < 2**53 and (rest == np.rint(rest)).all():
        return total
    total = sparse.csr_array(shape)
    while len(rest):
        shift = 2.0 ** math.frexp(4 * float(np.abs(rest).sum()))[1]
        band = (rest + shift) - shift
        total, left = total + summed(rows, cols, band, shape), rest != band
        rows, cols, rest = rows[left], cols[left], (rest - band)[left]
    return total


def totals(label: Ints, values: Floats, count: int) -> Floats:
    """The sum of the values under each label."""
    return np.bincount(label, values, count).astype(np.float64, copy=False)


def find(ordered: Ints, keys: Ints) -> Ints:
    """Each key's position in a sorted array, or -1."""
    if not len(ordered):
        return np.full(np.shape(keys), -1)
    position = np.minimum(np.searchsorted(ordered, keys), len(ordered) - 1)
    return np.where(ordered[position] == keys, position, -1)


def matches(ordered: Ints, keys: Ints) -> tuple[Ints, Ints]:
    """The position at which each key's run begins in a sorted array, and its length."""
    first = np.searchsorted(ordered, keys)
    return first, np.searchsorted(ordered, keys, "right") - first


def find_rows(table: Ints, queries: Ints) -> Ints:
    """Each query's position among distinct rows, or -1."""
    first, label = classes(np.concatenate([table, queries]))
    position = first[label[len(table) :]]
    return np.where(position < len(table), position, -1)


def scramble(values: Ints) -> NDArray[np.uint64]:
    """Hashes that can be added up. They only choose ties, so a collision cannot falsify a bound."""
    bits = (values.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift in (32, 29):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(0xD6E8FEB86659FD93)
    return bits ^ (bits >> np.uint64(32))
