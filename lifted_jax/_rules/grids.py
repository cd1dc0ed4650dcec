"""Arrays on two axes that are a background plus a few entries, with their sums and products."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from lifted_jax import _limits
from lifted_jax._arrays import Floats, Ints, Sparse, classes, find, runs, totals


class TooWide(Exception):
    """Products of sparse matrices cannot give this count."""


def _check(entries: float) -> None:
    if entries > _limits.RULE_ENTRIES:
        raise TooWide


@dataclass(frozen=True, eq=False)
class Grid:
    """An array that is `base`, plus `values` at the sorted positions `flat`.

    Attributes:
        base: A matrix with one row or one column, which is broadcast.
        is_diagonal: Whether the entries are known to be a multiple of the identity.
    """

    shape: tuple[int, int]
    base: Floats
    flat: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    values: Floats = field(default_factory=lambda: np.zeros(0))
    is_diagonal: bool = False

    @staticmethod
    def of(shape: tuple[int, int], flat: Ints, values: Floats, base: Floats | float = 0.0) -> Grid:
        """The grid without the entries that are 0."""
        if not values.all():
            flat, values = flat[values != 0], values[values != 0]
        return Grid(shape, np.atleast_2d(base), flat, values)

    @staticmethod
    def vector(values: Floats) -> Grid:
        """A grid of one column, which is all background."""
        return Grid((len(values), 1), values[:, None])

    @cached_property
    def has_base(self) -> bool:
        return bool(self.base.any())

    @property
    def is_zero(self) -> bool:
        return not (len(self.flat) or self.has_base)

    @property
    def size(self) -> int:
        """The numbers that it holds."""
        return self.base.size + 2 * len(self.flat)

    @property
    def matrix(self) -> Sparse:
        rows, width = self.shape
        first = np.searchsorted(self.flat, np.arange(rows + 1) * width)
        return sparse.csr_array((self.values, self.flat % width, first), self.shape)

    def base_at(self, flat: Ints) -> Floats:
        if self.base.size == 1:
            return self.base[0]
        return (
            self.base[0][flat % self.shape[1]] if len(self.base) == 1 else self.base[flat // self.shape[1], 0]
        )

    def at(self, flat: Ints) -> Floats:
        """The numbers at some positions."""
        if not len(self.flat):
            return self.base_at(flat)
        place = find(self.flat, flat)
        return self.base_at(flat) + self.values[place] * (place >= 0)


def transposed(grid: Grid) -> Grid:
    rows, columns = np.divmod(grid.flat, grid.shape[1])
    flat = columns * grid.shape[0] + rows
    order = np.argsort(flat)
    return Grid(
        (grid.shape[1], grid.shape[0]), grid.base.T, flat[order], grid.values[order], grid.is_diagonal
    )


def complement(grid: Grid) -> Grid:
    return Grid(grid.shape, 1 - grid.base, grid.flat, -grid.values, grid.is_diagonal)


def entries(grid: Grid) -> Grid:
    """The grid without its background."""
    return Grid(grid.shape, np.zeros((1, 1)), grid.flat, grid.values, grid.is_diagonal)


def background(grid: Grid) -> Grid:
    """The background, as one column along the axis on which it varies."""
    return Grid.vector(grid.base.ravel())


def diagonal(grid: Grid) -> Grid:
    size = grid.shape[0]
    return Grid.vector(np.broadcast_to(grid.at(np.arange(size) * (size + 1)), size))


def row_sums(grid: Grid) -> Grid:
    """Of a grid with no background."""
    return Grid.vector(totals(grid.flat // grid.shape[1], grid.values, grid.shape[0]))


def spread(vector: Grid, shape: tuple[int, int], axis: int) -> Grid:
    """The grid that varies along this axis as a vector does."""
    return Grid(shape, vector.base.T if axis else vector.base)


def within(grid: Grid, low: float, high: float) -> Grid:
    """1 where the number is in a range, and 0 elsewhere."""
    counts = grid.base_at(grid.flat) + grid.values
    base = Grid(grid.shape, 1.0 * ((low <= grid.base) & (grid.base <= high)))
    changes = ((low <= counts) & (counts <= high)) - base.base_at(grid.flat)
    return Grid.of(grid.shape, grid.flat, changes, base.base)


def rows_of(grid: Grid, rows: Ints) -> Grid:
    """These rows of a grid whose background is one number."""
    width = grid.shape[1]
    first = np.searchsorted(grid.flat, rows * width)
    row, place = runs(first, np.searchsorted(grid.flat, (rows + 1) * width) - first)
    return Grid((len(rows), width), grid.base, row * width + grid.flat[place] % width, grid.values[place])


def _are_crossed(left: Grid, right: Grid) -> bool:
    """Whether the backgrounds vary along different axes."""
    return min(left.base.size, right.base.size) > 1 and left.base.shape != right.base.shape


def _listed(grid: Grid) -> Grid:
    """The same numbers with no background."""
    base = grid.base
    rows, columns = (
        np.flatnonzero(base) if base.shape[axis] > 1 else np.arange(size)
        for axis, size in enumerate(grid.shape)
    )
    _check(len(rows) * len(columns))
    flat = (rows[:, None] * grid.shape[1] + columns).ravel()
    return plus(Grid.of(grid.shape, flat, np.broadcast_to(grid.base_at(flat), len(flat))), entries(grid))


def _pointwise(operation: Callable[[Floats, Floats], Floats], left: Grid, right: Grid) -> Grid:
    """The operation on two grids whose backgrounds are not crossed."""
    flat = left.flat if len(left.flat) else right.flat
    if len(left.flat) and len(right.flat):
        flat = np.concatenate([left.flat, right.flat])
        flat = flat[classes(flat)[0]]
    base = Grid(left.shape, operation(left.base, right.base))
    values = operation(left.at(flat), right.at(flat)) - base.base_at(flat)
    return Grid.of(left.shape, flat, np.broadcast_to(values, len(flat)), base.base)


def plus(left: Grid, right: Grid) -> Grid:
    if left.is_zero or right.is_zero:
        return right if left.is_zero else left
    return _pointwise(np.add, _listed(left) if _are_crossed(left, right) else left, right)


def times(left: Grid, right: Grid) -> Grid:
    """The product, entry by entry."""
    if (left.has_base, len(left.flat)) > (right.has_base, len(right.flat)):
        left, right = right, left
    if left.has_base and not _are_crossed(left, right):
        return _pointwise(np.multiply, left, right)
    if left.has_base:  # the background of fewer rows is the one to list
        left, right = (_listed(left), right) if len(left.base) > 1 else (_listed(right), left)
    return Grid.of(left.shape, left.flat, left.values * right.at(left.flat))


def product(left: Grid, right: Grid, matrix: Sparse) -> Grid:
    """The matrix product of two grids with no background. `matrix` is the right one's."""
    shape, (rows, inner) = (left.shape[0], right.shape[1]), np.divmod(left.flat, left.shape[1])
    first = matrix.indptr[inner]
    lengths = matrix.indptr[inner + 1] - first
    paths = int(lengths.sum())
    _check(min(paths, shape[0] * shape[1]))
    if paths < shape[1] // 4:  # SciPy's setup takes longer than listing so few
        owner, place = runs(first, lengths)
        flat = rows[owner] * shape[1] + matrix.indices[place]
        distinct, label = classes(flat)
        return Grid.of(
            shape, flat[distinct], totals(label, left.values[owner] * right.values[place], len(distinct))
        )
    found = (left.matrix @ matrix).tocsc().tocsr()  # which sorts each row in linear time
    flat = np.repeat(np.arange(shape[0]) * shape[1], np.diff(found.indptr)) + found.indices
    return Grid.of(shape, flat, found.data)
