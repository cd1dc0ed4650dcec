"""A distribution for each variable, and the way from the model's names to its place in a vector."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol, cast

import numpy as np

from lifted_jax._arrays import Floats, Ints, runs
from lifted_jax._ground.graph import Graph
from lifted_jax._lift.selection import Selection, Wanted


class Names(Protocol):
    """The way from the model's names to the variables of some structure."""

    def variables(self, name: str | None, keys: Ints) -> Ints:
        """The variable of each unknown key of a predicate. A factor graph has no predicates."""
        ...


class NamedGraph(Names, Protocol):
    """A graph, with the way to its variables from the model's names."""

    @property
    def graph(self) -> Graph: ...


class Vector(Protocol):
    """An array, or something that works out only the entries that are asked for."""

    def __getitem__(self, places: Ints, /) -> Floats: ...


@dataclass(frozen=True, eq=False)
class Layout:
    """The positions at which each variable's states begin in a vector."""

    names: Names
    first: Ints

    def first_state(self, predicate: str | None, keys: Ints) -> Ints:
        return self.first[self.names.variables(predicate, keys)]


class Trust(IntEnum):
    """Kinds of marginals, from the least accurate. The benchmark `auto.marginals` prints their errors."""

    GUESS = 0  # a start for a solver, or an assignment: never a result's marginals
    UPPER_BOUND = 1
    MEAN_FIELD = 2
    ESTIMATE = 3  # settled belief propagation, or sampling
    EXACT = 4


@dataclass(frozen=True, eq=False)
class Beliefs:
    """A distribution for each variable. Those of an assignment are one-hot, or NaN where summed."""

    layout: Layout
    probabilities: Vector
    source: str
    trust: Trust = Trust.GUESS
    merit: float = 0.0  # ranks marginals of equal trust, by how tight their bound is
    error: float = 0.0  # the root mean square, if they were sampled and it was measured
    weighs_modes: bool = False  # whether they are a mixture of belief propagation's fixed points
    worth_pooling: bool = True  # whether averaging them over alike variables may repay finding those

    @property
    def measured_error(self) -> float | None:
        return 0.0 if self.trust == Trust.EXACT else float(self.error) or None

    def by_state(self, graph: Graph) -> Floats:
        """The probabilities of each variable of the graph that the layout is on, end to end.

        They are even for the last variables, which stand for counts, if the layout kept those whole.
        """
        first = self.layout.first[: len(graph.sizes)]
        # A vector that is worked out as it is read has no length, and covers all the variables of its layout.
        length = len(self.probabilities) if isinstance(self.probabilities, np.ndarray) else np.inf
        known = np.count_nonzero(first < length)
        found = self.probabilities[runs(first[:known], graph.sizes[:known])[1]]
        return np.append(found, 1 / graph.sizes[known:].repeat(graph.sizes[known:]))


def more_accurate(new: Beliefs, old: Beliefs) -> Beliefs:
    """The more accurate of two sets of marginals, or the new of equals.

    Samples with a measured error are a yardstick for any other marginals on their graph.
    """
    sampled, other = (new, old) if new.error else (old, new)
    comparable = sampled.layout.names is other.layout.names and Trust.GUESS < other.trust < Trust.EXACT
    # A sampler's own first rounds, which have no error yet, are no independent estimate.
    if not (sampled.error and comparable) or other.error or other.source == sampled.source:
        return max(new, old, key=lambda beliefs: (beliefs.trust, beliefs.weighs_modes, beliefs.merit))
    # A graph that keeps its counts whole lacks the last variables of one that does not.
    common = min(len(sampled.layout.first), len(other.layout.first)) - 1
    sizes = cast(NamedGraph, sampled.layout.names).graph.sizes[:common]
    ours, theirs = (
        one.probabilities[runs(one.layout.first[: len(sizes)], sizes)[1]] for one in (sampled, other)
    )
    # The errors are independent, so their squares add up to this.
    apart = np.mean((ours - theirs) ** 2)
    return other if apart < 2 * sampled.error**2 else sampled


def one_hot(sizes: Ints, states: Ints) -> Floats:
    """An assignment as probabilities. A state of -1 marks a variable that is summed out."""
    variable, state = runs(0, sizes)
    return np.where(states[variable] < 0, np.nan, states[variable] == state)


# The state of each unknown key of a predicate, or of some variables of a factor graph. It is -1 where summed out.
States = Callable[[str | None, Ints], Ints]
# All the true atoms of a Boolean predicate, and perhaps others; or None if each atom must be read.
TrueAtoms = Callable[[str], Selection | None]


@dataclass(frozen=True, eq=False)
class _Windows:
    """Gives each variable a window on one short vector: one that holds its 1, or else one on its NaNs."""

    states: States
    widest: int
    true_atoms: TrueAtoms | None

    def select(self, name: str, is_wanted: Wanted) -> Selection | None:
        return self.true_atoms(name) if self.true_atoms else None

    def variables(self, name: str | None, keys: Ints) -> Ints:
        states = self.states(name, keys)
        return np.where(states < 0, 2 * self.widest + 1, self.widest - states)


def unlisted_assignment(
    states: States, widest: int, source: str, true_atoms: TrueAtoms | None = None
) -> Beliefs:
    """An assignment that is worked out only where it is read. No variable has more than `widest` states."""
    vector = np.repeat([0.0, 1.0, 0.0, np.nan], [widest, 1, widest, widest])
    return Beliefs(Layout(_Windows(states, widest, true_atoms), np.arange(len(vector))), vector, source)
