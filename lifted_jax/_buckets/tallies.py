"""Classes of twins as a graph with one variable for each class: how many of its members have each state.

A class's members are added one at a time to a *running total*, which has a digit for each state but the first.
Reading those totals backwards gives the members' marginals, samples and best states.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Floats, Ints, grid, groups, join, starts
from lifted_jax._ground.graph import Block, Graph
from lifted_jax._runtime.clock import Clock

MOST_TOTALS = 50_000_000  # entries in the running totals of all classes


@dataclass(frozen=True, eq=False)
class Tally:
    """The running totals of one class, whose members are taken to be independent.

    Attributes:
        steps: What a member adds to the total in each state.
        counts: For each state of the class's variable, how many members have each state.
        weights: The log weight of each of those.
        shares: For each member, the probability of each state but the first, given the total that includes it.
    """

    members: Ints
    steps: Ints
    counts: Ints
    weights: Floats
    shares: list[Floats]

    @staticmethod
    def of(members: Ints, unary: Floats, maximised: bool, clock: Clock) -> "Tally":
        size, states = len(members), unary.shape[1]
        steps = np.append(0, (size + 1) ** np.arange(states - 1))
        weights, shares, offsets = np.zeros(1), [], steps.tolist()
        for own in unary[members].tolist():
            clock.check()
            terms = np.full((states, len(weights) + offsets[-1]), -np.inf)
            for state, offset in enumerate(offsets):
                terms[state, offset : offset + len(weights)] = weights + own[state]
            if maximised:
                weights = terms.max(0)
                shares.append(np.arange(1, states)[:, None] == terms.argmax(0))
            else:
                weights = np.logaddexp.reduce(terms)
                shares.append(np.exp(terms[1:] - np.where(weights > -np.inf, weights, 0.0)))
        digits = grid((size + 1,) * (states - 1))[:, ::-1]
        counts = np.column_stack([size - digits.sum(1), digits])[digits.sum(1) <= size]
        return Tally(members, steps, counts, weights[counts @ steps], shares)

    def share(self, position: int, totals: Ints | slice = slice(None)) -> Floats:
        """The probability of each state of the member at this position, given each of these totals."""
        later = self.shares[position][:, totals]
        return np.concatenate([1.0 - later.sum(0, keepdims=True), later])

    def backwards(self, of_counts: Floats, clock: Clock) -> Iterator[Floats]:
        """Yields the joint probability of a member's state and the total that includes it, last member first."""
        total, offsets = np.zeros(self.shares[-1].shape[1]), self.steps.tolist()
        total[self.counts @ self.steps] = of_counts
        for position in reversed(range(len(self.members))):
            clock.check()
            yield (joint := self.share(position) * total)
            length = len(total) - offsets[-1]
            total = np.sum(
                [joint[state, offset : offset + length] for state, offset in enumerate(offsets)], 0
            )

    def draw(self, chosen: Ints, rng: np.random.Generator, clock: Clock) -> Ints:
        """The members' states, a row each, in worlds with these states of the class's variable."""
        totals = self.counts[chosen] @ self.steps
        found = np.zeros((len(self.members), len(chosen)), np.int8)
        for position in reversed(range(len(self.members))):
            clock.check()
            tails = self.shares[position][::-1, totals].cumsum(0)
            found[position] = (rng.random(len(totals)) < tails).sum(0)
            # Rounding can leave a sliver of probability for a state that the total rules out.
            totals = (totals - self.steps[found[position]]).clip(0, position * self.steps[-1])
        return found


@dataclass(frozen=True, eq=False)
class Twins:
    """A graph with a variable for each class of twins. It has its source's value, to within `allowance`."""

    graph: Graph
    potentials: Floats
    allowance: float
    tallies: list[Tally]

    def by_class(self, vector: Floats) -> list[Floats]:
        """A vector over the graph's states, as a part for each class."""
        return np.split(vector, self.graph.first_state[1:-1])

    def marginals(self, of_counts: Floats, clock: Clock) -> Floats:
        """The source's marginals by state."""
        found = np.zeros((sum(len(tally.members) for tally in self.tallies), len(self.tallies[0].steps)))
        for tally, own in zip(self.tallies, self.by_class(of_counts), strict=True):
            found[tally.members[::-1]] = [joint.sum(1) for joint in tally.backwards(own, clock)]
        return found.ravel().clip(0, 1)

    def worlds(self, chosen: Ints, rng: np.random.Generator, clock: Clock) -> Ints:
        """Worlds of the source, a column each, from those of the graph."""
        found = np.zeros((sum(len(tally.members) for tally in self.tallies), chosen.shape[1]), np.int8)
        for tally, own in zip(self.tallies, chosen, strict=True):
            found[tally.members] = tally.draw(own, rng, clock)
        return found


@dataclass(frozen=True, eq=False)
class Classes:
    """A pairwise model in which a table depends only on the classes of its two variables.

    Attributes:
        members: Each class's variables.
        pairs: The pairs of classes that are linked. A class that is linked to itself has a symmetric table.
        tables: Of each pair.
    """

    members: list[Ints]
    pairs: Ints
    tables: Floats

    def counted(
        self,
        constant: float,
        unary: Floats,
        allowance: float,
        clock: Clock,
        copies: Floats | None = None,
        maximised: bool = False,
    ) -> Twins:
        """The graph of counts, given a constant and a unary table for each variable."""
        tallies = [Tally.of(own, unary, maximised, clock) for own in self.members]
        weights = [tally.weights for tally in tallies]
        sizes, within = np.array(list(map(len, weights))), self.pairs[:, 0] == self.pairs[:, 1]
        for own, table in zip(self.pairs[within, 0].tolist(), self.tables[within], strict=True):
            counts = tallies[own].counts
            links = counts[:, :, None] * (counts[:, None, :] - np.eye(len(table)))
            weights[own] = weights[own] + (links * table).sum((1, 2)) / 2

        parts = [np.array([0.0, constant]), join(weights, float)]
        pairs, tables, blocks = self.pairs[~within], self.tables[~within], []
        for rows in groups(sizes[pairs]):
            first, second = (tallies[own].counts for own in pairs[rows[0]])
            values = first @ tables[rows] @ second.T
            forms = sum(part.size for part in parts) + np.arange(values.size).reshape(values.shape)
            roles = np.broadcast_to(np.arange(2), (len(rows), 2))
            blocks.append(Block(forms, roles, np.arange(len(rows)), pairs[rows], np.ones(len(rows))))
            parts.append(values)
        values, keys = join(parts, float), np.arange(len(sizes))
        copies = np.ones(len(keys)) if copies is None else copies[[own[0] for own in self.members]]
        forms, states = sparse.eye_array(len(values), format="csr"), 2 + np.arange(starts(sizes)[-1])
        return Twins(
            Graph(forms, 1, keys, sizes, copies, 0 * keys, states, tuple(blocks)), values, allowance, tallies
        )
