"""A dense pairwise model as a quadratic form.

Each state is a *corner* φ of a regular simplex about the origin, which for two states is a spin of ±1. Then

    score(x) = constant + Σᵢ unaryᵢ(xᵢ) + ½ φ(x)ᵀ J φ(x)

in just one way, however the tables were written.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.special import softmax

from lifted_jax._arrays import Floats, Ints, groups, runs, totals
from lifted_jax._methods.averaged.suits import Source
from lifted_jax._numerics import allowance
from lifted_jax._runtime.clock import Clock


def corners(states: int) -> Floats:
    """A row for each state. Its columns are orthogonal, add up to 0, and have a mean square of 1."""
    return -math.sqrt(states) * linalg.helmert(states).T if states > 2 else np.array([[-1.0], [1.0]])


def blocks(matrix: Floats, count: int) -> Floats:
    """A view of a matrix over corners' coordinates, by variable and coordinate on each side."""
    return matrix.reshape(count, len(matrix) // count, count, -1)


def strengths(matrix: Floats, count: int) -> Floats:
    """The Frobenius norm of each pair of variables' block."""
    return np.abs(matrix) if len(matrix) == count else np.sqrt(np.square(blocks(matrix, count)).sum((1, 3)))


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The variables of a graph that are in some table, as a quadratic form. The others are in its constant.

    Attributes:
        variables: Their numbers in the graph.
        couplings: J, which is symmetric and is 0 within a variable.
        magnitude: The total size of the tables, which cancel in the change of basis.
    """

    source: Source
    variables: Ints
    constant: float
    unary: Floats
    couplings: Floats
    magnitude: float

    @staticmethod
    def of(source: Source, maximised: bool, clock: Clock) -> "Quadratic | None":
        """The form of a graph whose tables are square and of one shape, unless a linked variable has a zero."""
        graph, potentials = source.graph, source.potentials
        variables, alone = np.flatnonzero(graph.degrees), np.flatnonzero(graph.degrees == 0)
        count, states = len(variables), graph.blocks[0].shape[0]
        unary = potentials[graph.unary_of(variables)].reshape(count, states)
        constant = float(potentials[graph.constant])
        magnitude = abs(constant) + np.abs(unary).sum() + count * states
        for rows in groups(graph.sizes[alone]):
            own = potentials[graph.unary_of(alone[rows])].reshape(len(rows), -1)
            values = own.max(1) if maximised else np.logaddexp.reduce(own, 1)
            constant += (graph.copies[alone[rows]] * values).sum()
            magnitude += graph.copies[alone[rows]] @ (np.abs(values) + own.shape[1])

        number, points = np.cumsum(graph.degrees > 0) - 1, corners(states)
        couplings = np.zeros((count, states - 1, count, states - 1))
        for block in graph.blocks:
            clock.check()
            tables = potentials[block.templates].reshape(len(block.templates), -1)
            if not (np.isfinite(magnitude) and np.isfinite(tables).all()):
                return None
            uses = np.bincount(block.template, minlength=len(tables))
            magnitude += (uses @ np.abs(tables)).sum()
            constant -= (uses * tables.mean(1)).sum()
            first, second = number[block.scopes].T
            mean, pick = np.full(states, 1 / states), np.eye(states)
            for state in range(states):
                unary[:, state] += totals(first, (tables @ np.kron(pick[state], mean))[block.template], count)
                unary[:, state] += totals(
                    second, (tables @ np.kron(mean, pick[state]))[block.template], count
                )
            for row, column in np.ndindex(states - 1, states - 1):
                parts = (tables @ np.kron(points[:, row], points[:, column]))[block.template] / states**2
                couplings[:, row, :, column] += totals(first * count + second, parts, count**2).reshape(
                    count, -1
                )
        couplings = couplings.reshape(count * (states - 1), -1)
        return Quadratic(source, variables, constant, unary, couplings + couplings.T, float(magnitude))

    @property
    def count(self) -> int:
        return len(self.variables)

    @property
    def states(self) -> int:
        return self.unary.shape[1]

    @cached_property
    def corners(self) -> Floats:
        return corners(self.states)

    def allowance(self, size: float) -> float:
        """The rounding allowance of a value that adds terms of this total size to the model's own."""
        roundings = 8 * (int(self.source.graph.degrees.max()) + self.count * self.states + self.states**2)
        return float(allowance(roundings, 0.0, 4 * self.states**2 * (self.magnitude + size), 0.0))

    def marginals(self, own: Floats) -> Floats:
        """The graph's marginals by state, from a row for each of the form's variables."""
        graph, found = self.source.graph, np.zeros(len(self.source.graph.unary))
        for rows in groups(graph.sizes):
            places = runs(graph.first_state[rows], graph.sizes[rows])[1].reshape(len(rows), -1)
            found[places] = softmax(self.source.potentials[graph.unary[places]], 1)
        found[graph.first_state[self.variables, None] + np.arange(self.states)] = own
        return self.source.leaves.marginals(found) if self.source.leaves else found

    def world(self, own: Ints) -> Ints:
        """A world of the graph, in which the other variables have their best states."""
        graph, found = self.source.graph, np.zeros(len(self.source.graph.sizes), np.int64)
        for rows in groups(graph.sizes):
            found[rows] = self.source.potentials[graph.unary_of(rows)].reshape(len(rows), -1).argmax(1)
        found[self.variables] = own
        return self.source.leaves.world(found) if self.source.leaves else found
