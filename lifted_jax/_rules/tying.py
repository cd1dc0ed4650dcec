"""Which atoms of a predicate share a number: those of one tuple of classes, but for a list of exceptions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from lifted_jax._arrays import Floats, Ints, columns, find, grid, ravel, totals, unique, unravel
from lifted_jax._models.atoms import Relation
from lifted_jax._rules.model import RuleModel

T = TypeVar("T")


class Numbers(NamedTuple, Generic[T]):
    """The numbers of one predicate: an array with an axis for each argument's classes, and one for the exceptions."""

    tied: T
    listed: T


@dataclass(frozen=True, eq=False)
class Tying:
    """A tying of a predicate's atoms. A *cell* is a tuple of classes, one for each argument.

    Attributes:
        classes: For each argument, the class of each constant, or None where each is its own.
        listed: The sorted flat positions of the atoms that have numbers of their own. They include all whose status
            is not the relation's default, unless the tying is dense.
    """

    shape: tuple[int, ...]
    classes: tuple[Ints | None, ...]
    listed: Ints

    @staticmethod
    def dense(shape: tuple[int, ...]) -> "Tying":
        """The tying in which each atom is a cell. A predicate with a `!` argument needs it."""
        return Tying(shape, (None,) * len(shape), np.zeros(0, np.int64))

    @property
    def is_dense(self) -> bool:
        return all(own is None for own in self.classes)

    @cached_property
    def cells(self) -> tuple[int, ...]:
        """The number of classes of each argument."""
        pairs = zip(self.shape, self.classes, strict=True)
        return tuple(size if own is None else int(own.max(initial=0)) + 1 for size, own in pairs)

    @cached_property
    def rows(self) -> Ints:
        """The constants of the listed atoms."""
        return unravel(self.listed, self.shape)

    def cell_of(self, atoms: Ints) -> Ints:
        """The flat position of each atom's cell."""
        pairs = zip(atoms.T, self.classes, strict=True)
        own = [column if labels is None else labels[column] for column, labels in pairs]
        return ravel(columns(own, len(atoms)), self.cells)

    def place_of(self, atoms: Ints) -> Ints:
        """The position of each atom's number, among the cells' and then the listed atoms'."""
        own = find(self.listed, ravel(atoms, self.shape))
        return np.where(own < 0, self.cell_of(atoms), math.prod(self.cells) + own)

    def unlisted(self) -> Floats:
        """How many atoms share each cell's number."""
        pairs = zip(self.cells, self.classes, strict=True)
        sizes = [np.ones(count) if own is None else np.bincount(own, minlength=count) for count, own in pairs]
        whole = reduce(np.multiply.outer, sizes, np.ones(()))
        return whole - totals(self.cell_of(self.rows), np.ones(len(self.listed)), whole.size).reshape(
            self.cells
        )

    def status(self, relation: Relation) -> Ints:
        """The status of the atoms of each number: the cells' and then the listed atoms'."""
        tied = np.full(math.prod(self.cells), relation.default, np.int8)
        if self.is_dense:
            tied[relation.flat] = relation.status
        return np.append(tied, relation.lookup(self.rows))

    def places_in(self, coarser: "Tying") -> Ints:
        """The position of each number among those of a tying that this one refines."""
        examples = [
            np.arange(size) if own is None else np.unique(own, return_index=True)[1]
            for size, own in zip(self.shape, self.classes, strict=True)
        ]
        cells = grid(self.cells)
        atoms = columns([own[column] for own, column in zip(examples, cells.T, strict=True)], len(cells))
        return np.append(coarser.cell_of(atoms), coarser.place_of(self.rows))


def dense_tyings(model: RuleModel) -> dict[str, Tying]:
    """A number for each atom of the unknown predicates. Of the others, only the exceptions are listed."""
    families = model.atoms.families
    return {
        name: Tying.dense(family.shape) if name in model.unknown else tying_by(model, name, {})
        for name, family in families.items()
    }


def tying_by(
    model: RuleModel, name: str, classes: Mapping[str, Ints | None], listed: Ints | None = None
) -> Tying:
    """A predicate's tying by the classes of each type, with its evidence and some more flat positions listed.

    A type that has no entry is one class.
    """
    family, relation = model.atoms.families[name], model.relations[name]
    pairs = zip(family.predicate.types, family.shape, strict=True)
    own = tuple(classes.get(kind, np.zeros(size, np.int64)) for kind, size in pairs)
    if all(each is None for each in own) or (model.exclusive(name) and name in model.unknown):
        return Tying.dense(family.shape)
    flat = relation.flat if listed is None else np.append(relation.flat, listed)
    if name in model.symmetric:
        flat = np.append(flat, ravel(unravel(flat, family.shape)[:, ::-1], family.shape))
    return Tying(family.shape, own, unique(flat))
