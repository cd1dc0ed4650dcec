"""Partitions of the constants into clusters of interchangeable ones (thesis section 5.2)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lifted_jax._arrays import Floats, Ints, classes, matches, ravel, runs, starts, unravel
from lifted_jax._models.atoms import Atoms


class Constants:
    """One numbering of the constants of all types, and the keys of the atoms on them."""

    def __init__(self, atoms: Atoms) -> None:
        domains = atoms.theory.domains
        self.families, self.types = atoms.families, list(domains)
        sizes = np.array([len(names) for names in domains.values()], np.int64)
        self.first = dict(zip(domains, starts(sizes).tolist(), strict=False))
        self.type = np.repeat(np.arange(len(sizes)), sizes)

    def key_types(self, name: str) -> list[str]:
        """The types of a predicate's arguments, other than its `!` ones."""
        family = self.families[name]
        return [family.predicate.types[axis] for axis in family.axes]

    def local(self, name: str, constants: Ints) -> Ints:
        """The arguments of a predicate's atoms, each numbered within its type."""
        return constants - self.offsets(self.key_types(name))

    def offsets(self, types: Sequence[str]) -> Ints:
        return np.array([self.first[kind] for kind in types], np.int64)

    def examples(self, name: str, base: "Partition") -> Ints:
        """An atom of each of a predicate's orbits, under a partition whose parents are the types."""
        types = self.key_types(name)
        return np.concatenate([self.block_tuples(types, p, base)[:, p] for p in equality_patterns(types)])

    def block_tuples(self, types: Sequence[str], pattern: list[int], base: "Partition") -> Ints:
        """Distinct constants for the blocks of an equality pattern, in each tuple of base clusters."""
        block_types = dict(zip(pattern, map(self.types.index, types), strict=True))
        return base.tuples(np.array([list(block_types.values())], np.int64))[1]

    def of_keys(self, name: str, keys: Ints) -> Ints:
        family = self.families[name]
        return unravel(keys - family.first_key, family.key_shape) + self.offsets(self.key_types(name))

    def keys(self, name: str, constants: Ints) -> Ints:
        family = self.families[name]
        return family.first_key + ravel(self.local(name, constants), family.key_shape)


@dataclass(frozen=True, eq=False)
class Partition:
    """A partition into clusters.

    Each lies in a *parent*, a cluster of a coarser partition, and they are sorted by it.
    """

    cluster: Ints
    parent: Ints

    @staticmethod
    def within(coarse: Ints, *labels: Ints) -> "Partition":
        first, cluster = classes(np.column_stack([coarse, *labels]))
        return Partition(cluster, coarse[first])

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.cluster, minlength=len(self.parent))

    @cached_property
    def members(self) -> Ints:
        """The constants, cluster by cluster."""
        return np.argsort(self.cluster, kind="stable")

    def ranks(self, order: Floats | None = None) -> Ints:
        """Each constant's place in its cluster."""
        members = self.members if order is None else np.lexsort((order, self.cluster))
        return np.argsort(members) - starts(self.sizes)[self.cluster]

    def children(self, parents: Ints) -> Ints:
        """How many clusters each of these parents has."""
        return matches(self.parent, parents)[1]

    def tuples(self, parents: Ints) -> tuple[Ints, Ints]:
        """Every tuple of clusters within each row of parents: the row, and distinct constants in them."""
        row, constants = np.arange(len(parents)), np.zeros((len(parents), 0), np.int64)
        for column in parents.T:
            owner, cluster = runs(*matches(self.parent, column[row]))
            taken = (self.cluster[constants[owner]] == cluster[:, None]).sum(1)
            kept = taken < self.sizes[cluster]
            chosen = self.members[starts(self.sizes)[cluster[kept]] + taken[kept]]
            row, constants = row[owner[kept]], np.column_stack([constants[owner[kept]], chosen])
        return row, constants

    def count(self, constants: Ints, given: Sequence[int] = ()) -> Floats:
        """How many tuples of distinct constants have each row's clusters, once `given` columns are chosen."""
        clusters, count, chosen = self.cluster[constants], np.ones(len(constants)), list(given)
        for column in sorted(set(range(constants.shape[1])) - set(given)):
            count *= self.sizes[clusters[:, column]] - (clusters[:, chosen] == clusters[:, [column]]).sum(1)
            chosen.append(column)
        return count

    def orbits(self, constants: Ints) -> Ints:
        """Rows that are equal just when a permutation within clusters maps one tuple to the other."""
        same = constants[:, :, None] == constants[:, None, :]
        return np.column_stack([self.cluster[constants], same.argmax(2) if same.shape[1] else constants])


def equality_patterns(types: Sequence[str]) -> Iterator[list[int]]:
    """Each way for items of these types to coincide, as a block number for each item."""
    if not types:
        yield []
        return
    for pattern in equality_patterns(types[:-1]):
        alike = {block for block, kind in zip(pattern, types, strict=False) if kind == types[-1]}
        for block in (*sorted(alike), len(set(pattern))):
            yield [*pattern, block]


def distinct(constants: Ints) -> Ints:
    """The rows in which no constant repeats."""
    return np.flatnonzero((np.diff(np.sort(constants, axis=1), axis=1) != 0).all(1))
