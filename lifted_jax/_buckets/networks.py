"""The one way from a ground graph to the network that a program is planned from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, groups, join, starts
from lifted_jax._ground.functions import Function
from lifted_jax._ground.graph import Block, Graph, Kind
from lifted_jax._program.network import Group, Network

NEVER = -1  # in place of a form, it is log 0
PROGRAM_KINDS = frozenset({Kind.TABLE, Kind.COUNT, Kind.FUNCTION})  # of the blocks that a network can hold
_CONSTANT = Group(np.zeros((1, 0), np.int64), np.zeros(1, np.int64))


def _group(graph: Graph, scopes: Ints, rows: Ints, counts: int = 0) -> Group:
    copies = graph.copies[scopes[:, 0]]
    return Group(scopes, rows, None if (copies == 1).all() else copies, counts)


def _allowed_counts(block: Block, graph: Graph, forbidden: Bools | None) -> int:
    """The length of a count's tables once the forbidden entries at their end are cut off."""
    never: Bools = graph.forms[:, [-1]].toarray()[:, 0] != 0 if forbidden is None else forbidden
    return int(np.flatnonzero(~never[block.templates].all(0)).max(initial=1)) + 1


@dataclass(frozen=True, eq=False)
class GraphNetwork:
    """A graph's network, with the forms of each group's tables.

    The first `unary` groups cover the variables, and the last is the constant.

    Attributes:
        sizes: The variables' own. The network's may be padded.
    """

    network: Network
    forms: list[Ints]
    unary: int
    sizes: Ints

    @staticmethod
    def of(graph: Graph, forbidden: Bools | None = None) -> "GraphNetwork":
        """The network of a graph whose blocks are of the `PROGRAM_KINDS`.

        Args:
            forbidden: Which forms are log 0 wherever the network is used. By default, those of hard rules.
        """
        members, functions = list(groups(graph.sizes)), []
        own = [_group(graph, each[:, None], np.arange(len(each))) for each in members]
        forms = [graph.unary_of(each).reshape(len(each), -1) for each in members]
        for block in (block for block in graph.blocks if len(block.scopes)):
            if block.kind is Kind.FUNCTION:
                functions.append(Function.of(block, graph.sizes))
            elif block.kind is Kind.COUNT:
                length = _allowed_counts(block, graph, forbidden)
                own.append(_group(graph, block.scopes, block.template, length))
                forms.append(block.templates[:, :length])
            else:
                own.append(_group(graph, block.scopes, block.template))
                forms.append(block.templates)
        network = Network(graph.sizes, [*own, _CONSTANT], functions)
        return GraphNetwork(network, [*forms, np.array([graph.constant])], len(members), graph.sizes)

    @staticmethod
    def padded(graph: Graph) -> "GraphNetwork":
        """The network of a pairwise graph, with one group of edges. Its variables are padded to the most states."""
        states, count = int(graph.sizes.max()), len(graph.sizes)
        unary = np.full((count, states), NEVER)
        unary[np.arange(states) < graph.sizes[:, None]] = graph.unary
        tables = [
            np.pad(own.templates, [(0, 0), *((0, states - size) for size in own.shape)])
            for own in graph.blocks
        ]
        rows = join(
            map(np.add, (block.template for block in graph.blocks), starts(np.array(list(map(len, tables)))))
        )
        edges = Group(np.concatenate([block.scopes for block in graph.blocks]), rows)
        network = Network(
            np.full(count, states), [_group(graph, np.c_[:count], np.arange(count)), edges, _CONSTANT]
        )
        return GraphNetwork(
            network, [unary, np.concatenate(tables), np.array([graph.constant])], 1, graph.sizes
        )

    def inputs(self, potentials: Floats) -> list[Floats]:
        padded = np.append(potentials, -np.inf)
        return [padded[forms] for forms in self.forms]

    @cached_property
    def states(self) -> list[Ints]:
        """The place of each entry of the unary groups in a vector by state. Padding has the place after the last."""
        first, found = starts(self.sizes), []
        for group, forms in zip(self.network.groups[: self.unary], self.forms, strict=False):
            states = np.arange(forms.shape[1])
            found.append(np.where(states < self.sizes[group.scopes], first[group.scopes] + states, first[-1]))
        return found
