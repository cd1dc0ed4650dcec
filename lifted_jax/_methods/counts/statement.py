"""What a model says about counts, before equal groups are found."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from lifted_jax._arrays import Floats, Ints, Sparse


@dataclass(frozen=True, eq=False)
class Counts:
    """Linear functions of the variables: each is an offset, plus coefficients on some units.

    A unit is the key of a binary variable. If the counts are of a `predicate` with many states, it is
    cell × states + state instead, where `cells` has the cell of each of that predicate's variables.
    """

    offsets: Floats
    row: Ints
    unit: Ints
    coefficient: Floats
    predicate: str | None = None
    cells: Ints | None = None  # None if there is one cell

    @staticmethod
    def constant(offsets: Floats) -> "Counts":
        return Counts(offsets, np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))


@dataclass(frozen=True, eq=False)
class Bilinear:
    """A term that is bilinear in counts: the model's value at `position` is scored leftᵀ × weights × right times."""

    position: int
    left: Counts
    right: Counts
    weights: Sparse


@dataclass(frozen=True, eq=False)
class TallyFactors:
    """Factors that each look at one of the counts, and perhaps at one binary variable, their *gate*.

    Attributes:
        row: Each factor's count.
        gate: The key of each factor's gate, or -1.
        scored: From factors, their counts' values and a state of their gates, to a position among the
            model's values or NOTHING.
    """

    counts: Counts
    row: Ints
    gate: Ints
    scored: Callable[[Ints, Floats, int], Ints]


@dataclass(frozen=True, eq=False)
class Likings:
    """Multiples of one of the model's values, on single atoms of a predicate with many states."""

    predicate: str
    atoms: Ints
    position: int
    coefficient: Floats


@dataclass(eq=False)
class Statement:
    bilinear: list[Bilinear] = field(default_factory=list)
    tallies: list[TallyFactors] = field(default_factory=list)
    likings: list[Likings] = field(default_factory=list)

    @property
    def counts(self) -> list[Counts]:
        sides = [side for term in self.bilinear for side in (term.left, term.right)]
        return sides + [tally.counts for tally in self.tallies]
