"""Lists of rows that are joined many times, so each is sorted once, and whose joins come in pieces of bounded size."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Ints, matches, ravel, runs, starts
from lifted_jax._errors import LimitError
from lifted_jax._models.bindings import Bindings

_PIECE = 2**20  # rows of a join that are held at once, before the other lists have thinned them


class Listing:
    """Distinct rows of constants, with an index for each set of columns that has been searched."""

    def __init__(self, rows: Ints, shape: Sequence[int]) -> None:
        if math.prod(shape) >= 2**63:
            raise LimitError("a rule's join has too many variables at once")
        self.rows, self.shape = rows, tuple(shape)
        self._indices: dict[tuple[int, ...], tuple[Ints, Ints]] = {}

    def runs_of(self, columns: tuple[int, ...], sought: Ints) -> tuple[Ints, Ints, Ints]:
        """An order of the rows, and the start and length in it of those with each sought value of these columns."""
        shape = [self.shape[column] for column in columns]
        places = math.prod(shape)
        has_table = places <= 16 * len(self.rows)
        if columns not in self._indices:
            keys = ravel(self.rows[:, columns], shape)
            order = np.argsort(keys, kind="stable")
            index = starts(np.bincount(keys, minlength=places)) if has_table else keys[order]
            self._indices[columns] = order, index
        (order, index), keys = self._indices[columns], ravel(sought, shape)
        return (
            (order, index[keys], index[keys + 1] - index[keys])
            if has_table
            else (order, *matches(index, keys))
        )


class Named(NamedTuple):
    """A listing with a variable for each column. A join gives each row's position in it as the column `place`."""

    listing: Listing
    axes: tuple[str, ...]
    place: str | None = None

    def runs_of(self, rows: Bindings) -> tuple[Ints, Ints, Ints]:
        columns = tuple(column for column, name in enumerate(self.axes) if name in rows.values)
        return self.listing.runs_of(columns, rows.table(self.axes[column] for column in columns))

    def joined(self, rows: Bindings, order: Ints, first: Ints, lengths: Ints) -> Bindings:
        owner, at = runs(first, lengths)
        position = order[at]
        new = [(column, name) for column, name in enumerate(self.axes) if name not in rows.values]
        added = {name: self.listing.rows[position, column] for column, name in new}
        return rows.take(owner, added | ({self.place: position} if self.place else {}))


def narrowed(rows: Bindings, lists: Sequence[Named]) -> Bindings:
    """The rows that are in all these lists, which have no other variables."""
    for each in lists:
        rows = each.joined(rows, *each.runs_of(rows))
    return rows


def pieces(rows: Bindings, lists: Sequence[Named]) -> Iterator[Bindings]:
    """The join of some rows with lists, of which the first has every variable that the rows lack.

    Each row is extended by whichever list has all those and the fewest matches for it. So a hub is never multiplied
    out against another, and the triangles of m edges take m^1.5 steps, as in a worst-case optimal join.
    """
    new = set(lists[0].axes) - set(rows.values)
    guides = [each for each in lists if new <= set(each.axes)] if new else lists[:1]
    found = [each.runs_of(rows) for each in guides]
    best = np.argmin([lengths for _, _, lengths in found], 0)
    for number, (guide, (order, first, lengths)) in enumerate(zip(guides, found, strict=True)):
        own, others = np.flatnonzero(best == number), [each for each in lists if each is not guide]
        for part in np.split(own, np.flatnonzero(np.diff(np.cumsum(lengths[own]) // _PIECE)) + 1):
            yield narrowed(guide.joined(rows.take(part), order, first[part], lengths[part]), others)
