"""The ground model that the methods work on.

It holds no real numbers of the model. A table is an array of *forms*, and a form is a row of a
sparse matrix that is multiplied by `model_values`. Entries with one form are equal whatever the
weights, so ties between them stay valid. Form 0 is zero.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Floats, Ints, Sparse, join, starts


@dataclass(frozen=True, eq=False)
class Block:
    """Factors of one shape, on two or more distinct variables.

    Axes of a template with the same role can be swapped, and roles never decrease along the axes.
    A `wide` factor is a conjunction: its one form is scored when every variable equals its role.
    """

    templates: Ints
    roles: Ints
    template: Ints
    scopes: Ints
    multiplicity: Floats
    wide: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.templates.shape[1:]

    @property
    def entries(self) -> int:
        """The cost of one factor."""
        return 4 * self.scopes.shape[1] if self.wide else int(np.prod(self.shape))


@dataclass(frozen=True, eq=False)
class Graph:
    forms: Sparse
    constant: int
    keys: Ints  # sorted; they lead back to the model's atoms or variable numbers
    sizes: Ints
    copies: Floats  # one variable can stand for many that are alike
    kinds: Ints  # variables of different kinds are never tied
    unary: Ints  # a form for each state of each variable
    blocks: tuple[Block, ...]

    @cached_property
    def first_state(self) -> Ints:
        return starts(self.sizes)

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
    def cost(self) -> int:
        return int(self.sizes.sum()) + sum(len(block.scopes) * block.entries for block in self.blocks)
