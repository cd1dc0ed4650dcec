"""The ground model that the methods work on.

It holds no real numbers of the model. A table is an array of *forms*, and a form is a row of a
sparse matrix that is multiplied by `model_values`. Entries with one form are equal whatever the
weights, so ties between them stay valid. Form 0 is zero.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Floats, Ints, Sparse, classes, groups, join, runs, scramble, starts

NO_STATE, ANY_STATE = -1, -2  # where a function has no value, it allows one of these


class Kind(Enum):
    """The kind of a block says how to read its templates. `narrow` turns any kind into tables."""

    TABLE = auto()  # a form for each joint state
    CONJUNCTION = auto()  # one form, scored when every variable equals its role
    COUNT = auto()  # a form for each number of ones among binary variables
    GATED_COUNT = (
        auto()
    )  # a form for each number of ones among all but the last variable, and each state of that
    FUNCTION = (
        auto()
    )  # no forms, but the state that the last variable must have for each joint state of the others


COUNTS = frozenset({Kind.COUNT, Kind.GATED_COUNT})
CLAUSAL = frozenset({Kind.TABLE, Kind.CONJUNCTION})


@dataclass(frozen=True, eq=False)
class Block:
    """A block holds factors of one kind and shape, each on two or more distinct variables.

    Axes of a template with the same role can be swapped, and roles never decrease along the axes.
    """

    templates: Ints  # the distinct tables
    roles: Ints  # of each template's axes
    template: Ints  # of each factor
    scopes: Ints
    multiplicity: Floats
    kind: Kind = Kind.TABLE

    @property
    def wide(self) -> bool:
        """Whether its factors are kept as something smaller than their tables."""
        return self.kind is not Kind.TABLE

    @property
    def counted(self) -> Ints:
        """The variables whose ones each factor of a block of counts adds up."""
        return self.scopes[:, : self.shape[0] - 1]

    def take(self, rows: Ints) -> "Block":
        """The block of some of its factors."""
        return replace(
            self, template=self.template[rows], scopes=self.scopes[rows], multiplicity=self.multiplicity[rows]
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.templates.shape[1:]

    @property
    def entries(self) -> int:
        """The number of entries that a pass of messages works on, for one factor."""
        arity = self.scopes.shape[1]
        if self.kind is Kind.CONJUNCTION:
            return 4 * arity
        return math.prod(self.shape) * (arity if self.kind in COUNTS else 1)


@dataclass(frozen=True, eq=False)
class Graph:
    """A factor graph: a constant, a unary table for each variable, and blocks of larger factors."""

    forms: Sparse
    constant: int  # a form
    keys: Ints  # sorted; they lead back to the model's atoms or variable numbers
    sizes: Ints
    copies: Floats  # one variable can stand for many that are alike
    kinds: Ints  # variables of different kinds are never tied
    unary: Ints  # a form for each state of each variable
    blocks: tuple[Block, ...]

    @cached_property
    def first_state(self) -> Ints:
        return starts(self.sizes)

    def has(self, kinds: Collection[Kind]) -> bool:
        """Whether it has a block of one of these kinds."""
        return any(block.kind in kinds for block in self.blocks)

    def unary_of(self, variables: Ints) -> Ints:
        """The unary tables of these variables, end to end."""
        return self.unary[runs(self.first_state[variables], self.sizes[variables])[1]]

    @cached_property
    def incidence(self) -> tuple[Ints, Ints, Ints]:
        """The factor, variable and role of every axis, factor by factor."""
        arity = join(np.full(len(block.scopes), block.scopes.shape[1]) for block in self.blocks)
        roles = join(block.roles[block.template] for block in self.blocks)
        return np.repeat(np.arange(len(arity)), arity), join(block.scopes for block in self.blocks), roles

    @cached_property
    def adjacency(self) -> Sparse:
        """Which variables share a factor. Each one with a factor is its own neighbour."""
        factor, variable, _ = self.incidence
        shape = len(self.sizes), int(factor.max(initial=-1)) + 1
        touches = sparse.csr_array((np.ones(len(factor), bool), (variable, factor)), shape=shape)
        return (touches @ touches.T).tocsr()

    @cached_property
    def degrees(self) -> Ints:
        return np.bincount(join(block.scopes for block in self.blocks), minlength=len(self.sizes))

    @property
    def tables(self) -> int:
        return len(self.sizes) + sum(len(block.scopes) for block in self.blocks)

    @property
    def cost(self) -> int:
        return int(self.sizes.sum()) + sum(len(block.scopes) * block.entries for block in self.blocks)


def stack_tables(tables: Sequence[Ints], choices: Sequence[Ints]) -> tuple[Ints, Ints]:
    """Several arrays of tables as one, and their indices renumbered to match."""
    offsets = starts(np.array([len(array) for array in tables]))
    return np.concatenate(tables), join(map(np.add, choices, offsets))


def _axis_hashes(tables: Ints) -> Ints:
    """A hash for each axis of each table that does not depend on the order of the other axes."""
    hashed, axes = scramble(tables), range(1, tables.ndim)
    slices = [hashed.sum(tuple(other for other in axes if other != axis)) for axis in axes]
    return np.column_stack([scramble(s + scramble(np.arange(s.shape[1]))).sum(1) for s in slices])


def canonical_blocks(parts: Iterable[tuple[Ints, Ints, Ints, Floats]]) -> list[Block]:
    """Blocks from (tables, table, scopes, multiplicity), so that transposed tables are one template."""
    by_shape = defaultdict(list)
    for tables, table, scopes, multiplicity in parts:
        sizes = np.broadcast_to(tables.shape[1:], (len(tables), tables.ndim - 1))
        orders = np.lexsort((_axis_hashes(tables), sizes))
        for rows in groups(classes(orders)[1][table]):
            first, local = classes(table[rows])
            used = table[rows[first]]
            order = orders[used[0]]
            turned = tables[used].transpose(0, *(order + 1))
            by_shape[turned.shape[1:]].append((turned, local, scopes[rows][:, order], multiplicity[rows]))
    blocks = []
    for shape, pieces in by_shape.items():
        tables, local, scopes, multiplicity = zip(*pieces, strict=True)
        tables, table = stack_tables(tables, local)
        first, label = classes(tables.reshape(len(tables), -1))
        templates, template = tables[first], label[table]
        roles = np.zeros((len(first), len(shape)), np.int64)
        for axis in range(1, len(shape)):
            roles[:, axis] = roles[:, axis - 1] + 1
            if shape[axis] == shape[axis - 1]:
                symmetric = templates == templates.swapaxes(axis, axis + 1)
                roles[:, axis] -= symmetric.reshape(len(first), -1).all(1)
        blocks.append(Block(templates, roles, template, np.concatenate(scopes), np.concatenate(multiplicity)))
    return blocks
