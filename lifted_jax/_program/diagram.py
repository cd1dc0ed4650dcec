"""A decision diagram of the states that a network's constraints let be reached, with its soft factors on the arcs.

Each level assigns one variable. A node stands for all the ways to assign the earlier ones that leave the same model
on the later ones, so

    below[node] = ⊕ over the state of (the level's factors ⊗ next_below[children[node, state]])

Its size follows the number of such nodes, where elimination's follows the number of joint states of a separator.
"""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from lifted_jax._arrays import Bools, Ints
from lifted_jax._program.builder import Builder, Table
from lifted_jax._program.elimination import HOST_BATCHED
from lifted_jax._program.network import Network
from lifted_jax._program.steps import NO_ENTRY, Program, Shape

Transition = Callable[[Hashable, int, int], Hashable | None]


class Automaton(Protocol):
    """An automaton is a hard constraint of any kind, which reads its variables in the diagram's order.

    Attributes:
        links: Pairs of its variables that should be near each other in that order.
    """

    @property
    def scope(self) -> Ints: ...

    @property
    def links(self) -> Ints: ...

    def along(self, order: list[int]) -> tuple[Hashable, Transition]:
        """The first state, and the way from a state, a place in this order of the scope and a value to the next.

        The next state is None once the constraint is broken. After the last place, any other is accepted.
        """
        ...


class Read(NamedTuple):
    """A factor that is scored on a level's arcs, known by its group and its item there.

    Attributes:
        entries: The flat position in its table, by node and state. A unary table has None, and is read at the state.
    """

    group: int
    item: int
    entries: Ints | None


class Level(NamedTuple):
    """The nodes that assign one variable.

    Attributes:
        children: By node and state, a node of the next level or `NO_ENTRY`.
    """

    variable: int
    children: Ints
    reads: tuple[Read, ...]


@dataclass(frozen=True, eq=False)
class Diagram:
    """A level for each variable, from the root. Independent parts follow one another, and meet in one node.

    Every unary factor is read once. So is a wider one, unless it is a pure constraint, which is in the arcs.
    """

    network: Network
    levels: list[Level]

    @cached_property
    def arcs(self) -> int:
        return sum(level.children.size for level in self.levels)

    @cached_property
    def width(self) -> int:
        """The most nodes in a level."""
        return max((len(level.children) for level in self.levels), default=1)

    @cached_property
    def entries(self) -> int:
        """The cost of a pass, which is each arc once, and once more for each wide factor that it reads."""
        return sum(
            level.children.size * (1 + sum(read.entries is not None for read in level.reads))
            for level in self.levels
        )

    @property
    def is_satisfiable(self) -> bool:
        return all((level.children != NO_ENTRY).any() for level in self.levels)

    def program(self, maximised: Bools | None = None, absent: Collection[int] = ()) -> Program:
        """A program whose inputs are the network's groups, of which the `absent` ones have tables of 0."""
        builder = Builder(self.network.inputs(absent), [], HOST_BATCHED)
        shared: dict[Hashable, Ints] = {}  # equal indices must be one object, for their items to share a step

        def one(index: Ints, read: Shape) -> Ints:
            is_small = index.size <= HOST_BATCHED
            return shared.setdefault((read, index.shape, index.tobytes()), index) if is_small else index

        below = None
        for variable, children, reads in reversed(self.levels):
            # The state is the first axis of each joined table, and the node is the second.
            scope = len(builder.sizes), len(builder.sizes) + 1
            builder.sizes += children.shape[::-1]
            if len(children) == 1:
                scope, children = scope[:1], children[0]
            index = one(
                np.ascontiguousarray(children.T), () if below is None else (builder.size(below.scope),)
            )
            tables = [
                builder.unit(index, scope) if below is None else below._replace(scope=scope, index=index)
            ]
            for group, item, entries in (read for read in reads if read.group not in absent):
                if entries is None:
                    tables.append(Table(scope[:1], 0, group, item))
                else:
                    own = np.ascontiguousarray(entries.T).reshape(index.shape)
                    tables.append(Table(scope, 0, group, item, one(own, builder.inputs[group].shape)))
            below = builder.join(tables, scope[:1], maximised is not None and bool(maximised[variable]))
            if not below.scope:
                below = None  # a scalar is a factor of the program's value
        return builder.program()
