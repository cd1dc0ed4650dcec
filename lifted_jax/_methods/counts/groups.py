"""A statement's counts as distinct groups of units, with a quadratic form on the groups' counts."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Bools, Floats, Ints, Sparse, classes, join, row_classes, summed, totals
from lifted_jax._errors import LimitError
from lifted_jax._ground.terms import check_entries
from lifted_jax._methods.counts.blocks import in_blocks
from lifted_jax._methods.counts.statement import Statement, TallyFactors
from lifted_jax._methods.counts.units import Units
from lifted_jax._runtime.clock import Clock

ONE = -1  # in place of a group: a count that is always 1


@dataclass(frozen=True, eq=False)
class Tabled:
    """A tally, each of whose counts is an offset plus a multiple of one group's count."""

    tally: TallyFactors
    group: Ints
    multiple: Floats


@dataclass(frozen=True, eq=False)
class Groups:
    """The groups of units that a model counts.

    Each row of `pairs` is two groups, the greater first, whose counts' product scores that row of `forms`.
    """

    units: Units
    members: Sparse
    pairs: Ints
    forms: Sparse
    tabled: list[Tabled]

    @cached_property
    def variables(self) -> Sparse:
        """Which binary variables and cells each group counts."""
        listed = self.members.tocoo()
        shape = listed.shape[0], len(self.units.population)
        return summed(listed.row, self.units.owner[listed.col], listed.data, shape).sign()

    @cached_property
    def sizes(self) -> Floats:
        """The greatest count of each group."""
        return self.variables @ self.units.population

    @cached_property
    def binary(self) -> Bools:
        return np.diff(self.members[:, len(self.units.keys) :].indptr) == 0

    @cached_property
    def single(self) -> Bools:
        """The groups of one binary variable, and last False for ONE."""
        return np.append(self.binary & (self.sizes == 1), False)

    @property
    def largest(self) -> float:
        """The size of the largest group that has a table, or is multiplied by one as large."""
        sizes = np.append(self.sizes, 0.0)
        tabled = join(part.group for part in self.tabled)
        return max(sizes[self.pairs].min(1).max(initial=0.0), sizes[tabled].max(initial=0.0))

    def merged(self) -> "Groups":
        """Merges equal groups, and equal pairs. The square of a single variable is that variable."""
        first, label = row_classes(self.members)
        label = np.append(label, ONE)
        distinct = replace(self, members=self.members[first])
        pairs = np.sort(label[self.pairs], 1)[:, ::-1]
        pairs[(pairs[:, 0] == pairs[:, 1]) & distinct.single[pairs[:, 0]], 1] = ONE
        example, pair = classes(pairs)
        listed = self.forms.tocoo()
        forms = summed(pair[listed.row], listed.col, listed.data, (len(example), listed.shape[1]))
        scored = np.diff(forms.indptr) > 0
        tabled = [replace(part, group=label[part.group]) for part in self.tabled]
        return replace(distinct, pairs=pairs[example[scored]], forms=forms[scored], tabled=tabled)

    def with_unions(self) -> "Groups":
        """Rewrites disjoint groups that all multiply each other alike as the square of their union less their own."""
        left, right = self.pairs.T
        plural = np.append(self.sizes > 1, False)
        rows = np.flatnonzero((left != right) & plural[left] & plural[right])
        if not len(rows):
            return self
        count = len(self.sizes)
        graph = summed(left[rows], right[rows], np.ones(len(rows)), (count, count))
        cliques, clique = sparse.csgraph.connected_components(graph, directed=False)
        of_row, sizes = clique[left[rows]], np.bincount(clique)
        gathering = summed(clique, np.arange(count), np.ones(count), (cliques, count))
        unions = sparse.csr_array(gathering @ self.members)
        unions.sort_indices()
        kinds, _ = classes(np.column_stack([of_row, row_classes(self.forms[rows])[1]]))
        complete = (2 * np.bincount(of_row, minlength=cliques) == sizes * (sizes - 1)) & (
            np.bincount(of_row[kinds], minlength=cliques) == 1
        )
        complete &= unions.sum(1) == np.diff(unions.indptr)
        complete &= np.isin(totals(clique, self.binary, cliques) / sizes, (0, 1))
        example = np.zeros(cliques, np.int64)
        example[of_row] = rows
        parts, whole = np.flatnonzero(complete[clique]), np.flatnonzero(complete)
        kept = np.setdiff1d(np.arange(len(left)), rows[complete[of_row]])
        squared = np.append(parts, count + np.arange(len(whole)))
        forms = [self.forms[kept], -self.forms[example[clique[parts]]] / 2, self.forms[example[whole]] / 2]
        return replace(
            self,
            members=sparse.vstack([self.members, unions[whole]], format="csr"),
            pairs=np.vstack([self.pairs[kept], np.column_stack([squared, squared])]),
            forms=sparse.vstack(forms, format="csr"),
        ).merged()


class _Collector:
    """Splits counts into groups, which are sets of units that one count gives one coefficient."""

    def __init__(self) -> None:
        self.members: list[Sparse] = []
        self.count = 0

    def add(self, matrix: Sparse, offsets: Floats) -> tuple[Sparse, Ints]:
        """Each count as multiples of some groups' counts and last of ONE, and those groups."""
        listed = matrix.tocoo()
        values, level = np.unique(listed.data, return_inverse=True)
        first, group = classes(np.column_stack([listed.row, level]))
        self.members.append(summed(group, listed.col, np.ones(len(group)), (len(first), matrix.shape[1])))
        rows = np.arange(len(offsets))
        multiples = summed(
            np.append(listed.row[first], rows),
            np.append(np.arange(len(first)), np.full(len(rows), len(first))),
            np.append(values[level[first]], offsets),
            (len(rows), len(first) + 1),
        )
        self.count += len(first)
        return multiples, np.append(np.arange(self.count - len(first), self.count), ONE)

    def add_tally(self, tally: TallyFactors, matrix: Sparse) -> Tabled:
        listed = matrix.tocoo()
        multiple = np.zeros(matrix.shape[0])
        multiple[listed.row] = listed.data
        if (multiple[listed.row] != listed.data).any():
            raise LimitError("a counting term must count all its atoms alike")
        self.members.append(summed(listed.row, listed.col, np.ones(listed.nnz), matrix.shape))
        self.count += len(multiple)
        return Tabled(tally, np.arange(self.count - len(multiple), self.count), multiple)


def _factored(left: tuple, right: tuple, weights: Sparse, clock: Clock) -> list[tuple[tuple, tuple, Sparse]]:
    """A bilinear term on (matrix, offsets) as one on blocks and one on exceptions, where its weights allow."""
    square = (
        left[0].shape == right[0].shape and (left[0] != right[0]).nnz == 0 and (left[1] == right[1]).all()
    )
    blocks = in_blocks(weights, square, clock)
    if blocks is None:
        return [(left, right, weights)]
    of_left, between, of_right, exceptions = blocks
    coarse_left = of_left @ left[0], of_left @ left[1]
    coarse_right = of_right @ right[0], of_right @ right[1]
    return [(coarse_left, coarse_right, between), (left, right, exceptions)]


def groups_of(statement: Statement, units: Units, value_count: int, clock: Clock) -> Groups:
    collector = _Collector()
    pairs, positions, coefficients = [np.zeros((0, 2), np.int64)], [], []
    for term in statement.bilinear:
        sides = (units.matrix(term.left), term.left.offsets), (units.matrix(term.right), term.right.offsets)
        for left, right, weights in _factored(*sides, term.weights, clock):
            clock.check()
            (of_left, left_groups), (of_right, right_groups) = collector.add(*left), collector.add(*right)
            check_entries(np.diff(of_left.indptr) @ (weights != 0) @ np.diff(of_right.indptr))
            product = (of_left.T @ weights @ of_right).tocoo()
            pairs.append(np.column_stack([left_groups[product.row], right_groups[product.col]]))
            positions.append(np.full(product.nnz, term.position))
            coefficients.append(product.data)
    tabled = [collector.add_tally(tally, units.matrix(tally.counts)) for tally in statement.tallies]
    listed = np.concatenate(pairs)
    forms = summed(
        np.arange(len(listed)), join(positions), join(coefficients, np.float64), (len(listed), value_count)
    )
    members = sparse.vstack(collector.members, format="csr")
    return Groups(units, members, listed, forms, tabled).merged().with_unions()
