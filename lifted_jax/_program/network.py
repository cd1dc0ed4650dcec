"""A network is what a program is planned from: the scopes of a ground model, with none of its numbers."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Floats, Ints, Sparse, join, unique
from lifted_jax._ground.functions import NO_VALUE, Function
from lifted_jax._ground.terms import check_entries
from lifted_jax._program.steps import Input


@dataclass(frozen=True, eq=False)
class Group:
    """A group is factors of one shape on distinct variables. Each takes one row of an array of tables.

    Attributes:
        copies: How many like factors each stands for, if that is not 1.
        counts: If it is not 0, the variables are binary, and a table has this many entries, for 0, 1, ... ones
            among them. A larger count is forbidden.
    """

    scopes: Ints
    rows: Ints
    copies: Floats | None = None
    counts: int = 0

    @cached_property
    def is_shared(self) -> bool:
        return len(unique(self.rows)) == 1


@dataclass(frozen=True, eq=False)
class Network:
    """The structure of a ground model: its variables, groups of factors, and functions.

    Each variable is the output of at most one function, and none depends on itself.
    """

    sizes: Ints
    groups: list[Group]
    functions: list[Function] = field(default_factory=list)

    def shape(self, group: Group) -> tuple[int, ...]:
        """The shape of each of a group's tables."""
        if group.counts:
            return (group.counts,)
        return tuple(self.sizes[group.scopes[0]].tolist())

    def inputs(self, absent: Collection[int] = ()) -> list[Input]:
        """The groups as a program's inputs. The `absent` ones have no items."""
        return [
            Input(self.shape(group), group.rows[:0])
            if number in absent
            else Input(self.shape(group), group.rows, group.copies)
            for number, group in enumerate(self.groups)
        ]

    @property
    def _tables(self) -> list[Ints]:
        """The scopes of the functions, and of the groups that are no counts."""
        return [group.scopes for group in self.groups if not group.counts] + [
            f.scopes for f in self.functions
        ]

    @property
    def entries(self) -> float:
        """The entries of all the factors, with each function as a table and each count as a chain of sums."""
        counted = sum(2 * group.scopes.size * group.counts for group in self.groups)
        tables = sum(len(g.scopes) * math.prod(self.shape(g)) for g in self.groups if not g.counts)
        functions = (len(f.scopes) * math.prod(self.sizes[f.scopes[0]].tolist()) for f in self.functions)
        return counted + tables + sum(functions)

    @cached_property
    def adjacency(self) -> Sparse:
        """Which variables share a table or a function. Counts are left out."""
        pairs = [(one, other) for own in self._tables for one in own.T for other in own.T]
        ends = join(one for one, _ in pairs), join(other for _, other in pairs)
        return sparse.csr_array((np.ones(len(ends[0]), bool), ends), (len(self.sizes),) * 2)

    def with_counters(self) -> "Network":
        """The network with each count as a chain of new variables, which count the ones in more and more of it."""
        sizes, groups, functions = self.sizes, list(self.groups), list(self.functions)
        # A count follows any chain of functions that reads its variables, so that both are eliminated in one pass.
        reader = np.full(len(sizes), len(sizes))
        for function in self.functions:
            np.minimum.at(reader, function.scopes[:, :-1], function.scopes[:, -1:])
        for number, group in enumerate(self.groups):
            if not group.counts:
                continue
            order = np.argsort(reader[group.scopes], kind="stable")
            group = replace(group, scopes=np.take_along_axis(group.scopes, order, 1))
            check_entries(2.0 * group.counts**2)
            counters = len(sizes) + np.arange(group.scopes.size).reshape(group.scopes.shape)
            sizes = np.append(sizes, np.full(counters.size, group.counts))
            sums = np.add.outer(np.arange(group.counts), np.arange(2))
            sums[sums >= group.counts] = NO_VALUE
            first = np.column_stack([group.scopes[:, 0], counters[:, 0]])
            later = np.stack([counters[:, :-1], group.scopes[:, 1:], counters[:, 1:]], -1).reshape(-1, 3)
            functions += [Function(first, sums[0], group.counts)]
            functions += [Function(later, sums, group.counts)] * bool(len(later))
            groups[number] = replace(group, scopes=counters[:, -1:], counts=0)
        return Network(sizes, groups, functions)
