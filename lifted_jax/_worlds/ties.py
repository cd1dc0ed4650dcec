"""Binary variables that hard constraints make equal or opposite, as one. A change of one alone would be forbidden."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Bools, Floats, Ints, classes, groups, join, runs
from lifted_jax._errors import unsatisfiable
from lifted_jax._ground.graph import Graph
from lifted_jax._ground.pairwise import two_sides
from lifted_jax._models.factor_graph import FactorGraph, Factors


@dataclass(frozen=True, eq=False)
class Tied:
    """A ground graph as a `model` with a variable for each class of tied variables.

    Attributes:
        leaders: A variable of each class.
        label: The class of each variable.
        flipped: Which variables are the opposite of their class's leader.
    """

    graph: Graph
    model: FactorGraph
    leaders: Ints
    label: Ints
    flipped: Bools

    @staticmethod
    def of(graph: Graph, potentials: Floats) -> "Tied | None":
        """Ties a graph's variables, or returns None if no variables are tied, or if the graph has a wide factor."""
        ends, crossing = [np.zeros((0, 2), np.int64)], []
        for block in (block for block in graph.blocks if block.shape == (2, 2)):
            zeros = (potentials[block.templates] == -np.inf).reshape(-1, 4)[block.template]
            equal, opposite = zeros[:, 1] & zeros[:, 2], zeros[:, 0] & zeros[:, 3]
            ends.append(block.scopes[equal | opposite])
            crossing.append(opposite[equal | opposite])
        pairs, count = np.concatenate(ends).T, len(graph.sizes)
        if not pairs.size or any(block.wide for block in graph.blocks):
            return None
        sides = two_sides(count, pairs, join(crossing, bool))
        if sides is None:
            raise unsatisfiable()
        links = sparse.coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (count, count))
        leaders, label = classes(sparse.csgraph.connected_components(links, directed=False)[1])
        flipped = sides != sides[leaders[label]]
        parts = [(block.scopes, block.templates[block.template]) for block in graph.blocks]
        parts += [
            (alike[:, None], graph.unary_of(alike).reshape(len(alike), -1)) for alike in groups(graph.sizes)
        ]
        factors = [
            Factors(
                label[scopes[rows]],
                np.flip(
                    potentials[forms[rows]], tuple(map(int, 1 + np.flatnonzero(flipped[scopes[rows[0]]])))
                ),
            )
            for scopes, forms in parts
            for rows in groups(1 * flipped[scopes])
        ]
        return Tied(graph, FactorGraph(graph.sizes[leaders], factors), leaders, label, flipped)

    def of_leaders(self, by_state: Floats) -> Floats:
        return by_state[runs(self.graph.first_state[self.leaders], self.graph.sizes[self.leaders])[1]]

    def spread(self, states: Ints) -> Ints:
        """Gives each variable of the graph its state, from the states of the classes."""
        return states[self.label] ^ self.flipped[:, None]
