"""The variables that no formula singles out, in classes that are counted and never listed.

The changes in the counts are a sum of *pieces*, each a sparse table on some of a variable's arguments. A base rate
needs none of them, and a rule on a degree needs one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lifted_jax import _limits
from lifted_jax._arrays import (
    Floats,
    Ints,
    Sparse,
    classes,
    find,
    ravel,
    row_classes,
    runs,
    scramble,
    starts,
    summed,
    unravel,
)
from lifted_jax._errors import LimitError
from lifted_jax._models.bindings import Bindings, Join


@dataclass(frozen=True, eq=False)
class Piece:
    """A row of `counts` for each of some sorted tuples of the arguments `axes`, and last an empty one for the rest."""

    axes: list[int]
    shape: list[int]
    flat: Ints
    counts: Sparse

    @staticmethod
    def of(
        axes: list[int], shape: list[int], flat: Ints, columns: Ints, counts: Floats, width: int
    ) -> "Piece":
        """Adds up these entries."""
        first, row = classes(flat)
        matrix = summed(row, columns, counts, (len(first) + 1, width))
        kept = np.flatnonzero(np.diff(matrix.indptr))
        layout = matrix.data, matrix.indices, np.append(matrix.indptr[kept], [matrix.nnz] * 2)
        return Piece(axes, shape, flat[first[kept]], sparse.csr_array(layout, shape=(len(kept) + 1, width)))

    @cached_property
    def kinds(self) -> Ints:
        """A number for each row, which equal rows share."""
        return row_classes(self.counts)[1]

    def rows(self, arguments: Ints) -> Ints:
        """The row of each variable. An argument of -1 is a constant that the piece does not list."""
        own = arguments[:, self.axes]
        place = find(self.flat, ravel(own, self.shape))
        return np.where((place < 0) | (own < 0).any(1), len(self.flat), place)


class _Split(NamedTuple):
    """How one argument splits the classes. Those with one `context` are split alike, into parts from `first` on.

    The sorted pairs of a context and a constant in `flat` each have their `part`, and the others are part 0.
    """

    axis: int
    size: int
    context: Ints
    first: Ints
    flat: Ints
    part: Ints


def _check(size: int) -> None:
    if size > _limits.GROUNDINGS:
        cause = f"the formulas tell {size:.3g} kinds of atom apart, and the limit is {_limits.GROUNDINGS:,}"
        raise LimitError(f"{cause}; give the predicted predicate a scope (:=), or use smaller databases")


class Classes:
    """A box of variables, split by one argument after another until each piece is constant on each class.

    Attributes:
        examples: The arguments of a variable in each class.
        copies: How many it has, which may be none.
    """

    def __init__(self, pieces: Sequence[Piece], shape: Sequence[int], box: Sequence[range]) -> None:
        self.examples, self.copies = np.full((1, len(shape)), -1), np.ones(1)
        self._splits: list[_Split] = []
        for axis in np.argsort(shape, kind="stable").tolist():
            self._split([piece for piece in pieces if axis in piece.axes], axis, shape[axis], len(box[axis]))

    def _split(self, pieces: list[Piece], axis: int, size: int, length: int) -> None:
        """Two constants stay together if every piece lists the same for both, as a sum of 64-bit hashes shows."""
        done = [split.axis for split in self._splits]
        read = [own for own in done if any(own in piece.axes for piece in pieces)]
        first, context = classes(self.examples[:, read])
        values = {str(own): self.examples[first, own] for own in read} | {"context": np.arange(len(first))}
        contexts, nothing = Bindings(values, np.ones(len(first), np.int64)), np.zeros(0, np.int64)
        names = ["context", str(axis)]
        parts = [Bindings(dict.fromkeys(names, nothing), nothing)]
        for number, piece in enumerate(pieces):
            table = unravel(piece.flat, piece.shape)
            later = [i for i, own in enumerate(piece.axes) if own != axis and own not in done]
            hashes = scramble(piece.kinds[:-1] * len(pieces) + number).view(np.int64)
            hashes = scramble(hashes + ravel(table[:, later], [piece.shape[i] for i in later])).view(np.int64)
            join = Join(contexts, Bindings(dict(zip(map(str, piece.axes), table.T, strict=True)), hashes))
            _check(join.size)
            parts.append(join.listed()[0])
        listed = Bindings.total(parts, names)
        flat = ravel(listed.table(names), (len(first), size))
        listed, flat = listed.take(np.argsort(flat)), np.sort(flat)
        # Each context has a first part for the constants that are not listed.
        owner = np.append(np.arange(len(first)), listed.values["context"])
        hashes = classes(np.append(np.zeros(len(first), np.int64), listed.count))[1] + 1
        hashes[: len(first)] = 0
        example, kind = classes(owner * (len(owner) + 1) + hashes)
        begins, copies = starts(np.bincount(owner[example])), np.bincount(kind)
        copies[begins[:-1]] = length + 1 - np.bincount(owner)
        constants = np.append(np.full(len(first), -1), listed.values[str(axis)])[example]
        lengths = np.diff(begins)[context]
        _check(lengths.sum())
        parent, own = runs(begins[context], lengths)
        self.examples, self.copies = self.examples[parent], self.copies[parent] * copies[own]
        self.examples[:, axis] = constants[own]
        part = (kind - begins[owner])[len(first) :]
        self._splits.append(_Split(axis, size, context, starts(lengths), flat, part))

    def of(self, arguments: Ints) -> Ints:
        """The class of each of these variables."""
        label = np.zeros(len(arguments), np.int64)
        for axis, size, context, first, flat, part in self._splits:
            label = first[label] + np.append(part, 0)[find(flat, context[label] * size + arguments[:, axis])]
        return label
