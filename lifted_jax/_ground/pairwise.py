"""A ground graph whose factors are all pairwise, as dense arrays with the edge or variable axis last."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Bools, Floats, Ints, join, runs, unique
from lifted_jax._ground.graph import Graph
from lifted_jax._runtime.clock import Clock

_PATIENT_ROUNDS = 4096


@dataclass(frozen=True, eq=False)
class Pairwise:
    """A pairwise model as dense arrays.

    Every variable is padded to the most states. Those it lacks have a unary entry of -inf, and 0 in its tables.

    Attributes:
        unary: By state and variable.
        ends: The first and the second variable of each edge.
        templates: The distinct tables, by the states of the two ends and then by template.
        template: Of each edge.
        copies: How many variables each stands for. One with an edge stands for itself alone.
    """

    constant: float
    unary: Floats
    ends: Ints
    templates: Floats
    template: Ints
    copies: Floats

    @staticmethod
    def suits(graph: Graph) -> bool:
        return bool(graph.blocks) and all(len(block.shape) == 2 and not block.wide for block in graph.blocks)

    @staticmethod
    def of(graph: Graph, potentials: Floats) -> "Pairwise":
        states = int(graph.sizes.max())
        variable, state = runs(0, graph.sizes)
        unary = np.full((states, len(graph.sizes)), -np.inf)
        unary[state, variable] = potentials[graph.unary]
        templates = np.zeros((states, states, sum(len(block.templates) for block in graph.blocks)))
        template = []
        first = 0
        for block in graph.blocks:
            count, rows, columns = block.templates.shape
            templates[:rows, :columns, first : first + count] = potentials[block.templates].transpose(1, 2, 0)
            template.append(first + block.template)
            first += count
        ends = np.concatenate([block.scopes for block in graph.blocks]).T.astype(np.int32, order="C")
        return Pairwise(
            float(potentials[graph.constant]), unary, ends, templates, join(template), graph.copies
        )

    @property
    def states(self) -> int:
        return len(self.unary)

    @property
    def variables(self) -> int:
        return self.unary.shape[1]

    @cached_property
    def degrees(self) -> Ints:
        return np.bincount(self.ends.ravel(), minlength=self.variables)

    @cached_property
    def is_potts(self) -> bool:
        """Whether each table has one entry on its diagonal and another, finite and no larger, off it."""
        if self.states < 3:
            return False
        same, different = self.templates[0, :2]
        expected = np.where(np.eye(self.states, dtype=bool)[..., None], same, different)
        return bool(
            np.isfinite(different).all() and (same >= different).all() and (self.templates == expected).all()
        )

    @property
    def cost(self) -> int:
        """The entries that a pass over the edges works on."""
        return self.unary.size + len(self.template) * (2 * self.states if self.is_potts else self.states**2)

    def terms(self, states: Ints) -> list[Floats]:
        """The terms whose sum is a world's score."""
        unary = self.copies * self.unary[states, np.arange(self.variables)]
        return [np.array(self.constant), unary, self.templates[(*states[self.ends], self.template)]]

    @cached_property
    def magnitude(self) -> float:
        """The most that the finite entries of one world can add up to, in size."""
        unary, tables = (np.abs(np.nan_to_num(part, neginf=0.0)) for part in (self.unary, self.templates))
        return abs(self.constant) + float(
            self.copies @ unary.max(0) + tables.max((0, 1))[self.template].sum()
        )


def two_sides(count: int, ends: Ints, crossing: Bools) -> Bools | None:
    """A side for each of `count` variables such that just the `crossing` edges join the two, if there is one."""
    first, second = ends.astype(np.int64)
    # In the double cover, a variable meets its own copy just when a cycle crosses an odd number of times.
    pairs = np.append(first, first + count), np.append(second + count * crossing, second + count * ~crossing)
    cover = sparse.coo_array((np.ones(len(pairs[0]), bool), pairs), shape=(2 * count, 2 * count))
    own, copy = sparse.csgraph.connected_components(cover, directed=False)[1].reshape(2, count)
    return None if (own == copy).any() else own > copy


def attractive_flips(model: Pairwise) -> Bools | None:
    """The variables of a binary model whose states must be swapped for every table to be supermodular, or None."""
    if model.states != 2:
        return None
    tables = model.templates
    agree, differ = tables[0, 0] + tables[1, 1], tables[0, 1] + tables[1, 0]
    coupled = (agree != differ)[model.template]
    repulsive = (agree < differ)[model.template]
    if not repulsive.any():
        return np.zeros(model.variables, bool)
    return two_sides(model.variables, model.ends[:, coupled], repulsive[coupled])


def peeling_order(count: int, ends: Ints) -> Ints:
    """A rank for each variable under which each has few later neighbours: about the graph's degeneracy."""
    pairs = ends.ravel(), ends[::-1].ravel()
    neighbours = sparse.csr_array((np.ones(ends.size, np.int32), pairs), shape=(count, count))
    lengths = np.diff(neighbours.indptr)
    degree = np.bincount(pairs[0], minlength=count)
    peeled = np.full(count, -1)  # in which round
    most = number = 0
    ready = np.zeros(0, np.int64)
    while True:
        # A long thin graph would take a round for every few variables.
        if not len(ready) or number > _PATIENT_ROUNDS:
            left = np.flatnonzero(peeled < 0)
            if not len(left):
                return np.argsort(np.argsort(peeled, kind="stable"))
            most = max(most + 1, degree[left].min())
            ready = left[degree[left] <= most]
        peeled[ready] = number
        number += 1
        places = runs(neighbours.indptr[ready], lengths[ready])[1]
        reached = neighbours.indices[places]
        np.subtract.at(degree, reached, neighbours.data[places])
        ready = unique(reached[(degree[reached] <= most) & (peeled[reached] < 0)])


def independent_sets(count: int, ends: Ints, most: int, rng: np.random.Generator, clock: Clock) -> Ints:
    """A colour for each variable. No edge joins two of one colour, unless that is the last of `most`."""
    sides = two_sides(count, ends, np.ones(ends.shape[1], bool))
    if sides is not None:
        return sides.astype(np.int64)
    priority = rng.permutation(count)
    lower, higher = np.where(priority[ends[0]] < priority[ends[1]], ends, ends[::-1])
    colour = np.full(count, most - 1)
    left = np.ones(count, bool)
    for number in range(most - 1):
        clock.check()
        if not left.any():
            break
        # Luby's algorithm: a candidate that outranks all its neighbours joins, and rules them out.
        candidate = left.copy()
        low, high = lower, higher
        while candidate.any():
            chosen = candidate.copy()
            chosen[low] = False
            colour[chosen] = number
            left &= ~chosen
            candidate &= ~chosen
            candidate[low[chosen[high]]] = False
            live = candidate[low] & candidate[high]
            low, high = low[live], high[live]
        live = left[lower] & left[higher]
        lower, higher = lower[live], higher[live]
    return colour
