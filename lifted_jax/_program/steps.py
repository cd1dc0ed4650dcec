"""A program is a list of steps, each of which joins a few tables and eliminates some axes of the result.

    result[kept] = ⊕ over the eliminated axes of (first[...] ⊗ second[...] ⊗ ...)

A semiring says what ⊕ and ⊗ are. A step does this for a whole batch of like *items* at once. Every table is read by at
most one item, so a program is a forest, and its value is the product of its scalars. Marginals are its backward
pass, and a world is the backward pass that follows one term of each sum.

The *sources* of tables are the inputs, then the unit (the scalar 1, which any item may read), and then the steps.
Each is one array. Its axes are the table's, then the items, and last a batch of sets of inputs that run together.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lifted_jax._arrays import Floats, Ints, starts

Shape = tuple[int, ...]
NO_ENTRY = -1  # in an index, it stands for the semiring's zero
# A bucket with more tables is joined as a tree, so that rounding grows with the log of their number.
MOST_OPERANDS = 4


class View:
    """A view lines one operand up with the joined table.

    Attributes:
        axes: The joined table's axis for each of the operand's.
        index: If it is not None, the operand is this array of flat positions in its table. That is how a function
            is looked up, and how two counts are convolved.
        order, shape: The transposition and the reshaping after which the operand broadcasts.
        unorder: The inverse of that transposition.
    """

    def __init__(self, joined: Shape, axes: Shape, index: Ints | None = None) -> None:
        self.axes, self.index = axes, index
        self.order = (*sorted(range(len(axes)), key=axes.__getitem__), len(axes), len(axes) + 1)
        self.unorder = tuple(sorted(range(len(self.order)), key=self.order.__getitem__))
        self.shape = tuple(size if axis in axes else 1 for axis, size in enumerate(joined))

    def aligned(self, operand: Any) -> Any:
        """The operand, once any index has been applied, with an axis for each of the joined table's."""
        return operand.transpose(self.order).reshape(self.shape + operand.shape[-2:])

    def entries(self) -> Ints:
        """The flat position in the operand's table that each entry of the joined table reads."""
        own = [self.shape[axis] for axis in self.axes]
        index = np.arange(math.prod(own)).reshape(own) if self.index is None else self.index
        return self.aligned(index[..., None, None])[..., 0, 0]


class Kernel:
    """A kernel is all that the items of a step have in common. Equal ones in a program are one object.

    Attributes:
        shape: Of the joined table, whose first axes are the `eliminated` ones.
        maximised: Whether those are maximised, where they would otherwise be summed.
        terms: How many terms each sum has.
    """

    def __init__(self, shape: Shape, eliminated: int, maximised: bool, views: tuple[View, ...]) -> None:
        self.shape, self.eliminated, self.maximised, self.views = shape, eliminated, maximised, views
        self.result = shape[eliminated:]
        self.terms = math.prod(shape[:eliminated])
        self.entries = math.prod(shape)

    @cached_property
    def term_states(self) -> Ints:
        """The state of each eliminated axis in each term of a sum."""
        return np.indices(self.shape[: self.eliminated]).reshape(self.eliminated, self.terms)


class Piece(NamedTuple):
    """A piece is the tables that one operand of a step takes from one source.

    Attributes:
        items: Their numbers in the source.
        places: The step's items that read them, or None for all in order.
    """

    source: int
    items: Ints | slice
    places: Ints | None = None


class ProgramStep(NamedTuple):
    kernel: Kernel
    count: int  # pyright: ignore
    operands: tuple[list[Piece], ...]


class Input(NamedTuple):
    """A batch of a program's input tables.

    It has an item for each factor, which is one of the `rows` of the array that the program is run on.
    """

    shape: Shape
    rows: Ints
    copies: Floats | None = None


@dataclass(frozen=True, eq=False)
class Program:
    """A program is its inputs, and its steps in an order in which each comes after its sources."""

    inputs: list[Input]
    steps: list[ProgramStep]

    @property
    def unit(self) -> int:
        """The source that is the unit. The steps follow it."""
        return len(self.inputs)

    @cached_property
    def shapes(self) -> list[Shape]:
        """The shape of each source's tables."""
        return [*(own.shape for own in self.inputs), (), *(step.kernel.result for step in self.steps)]

    @cached_property
    def counts(self) -> list[int]:
        """The number of each source's items."""
        return [*(len(own.rows) for own in self.inputs), 1, *(step.count for step in self.steps)]

    @cached_property
    def entries(self) -> int:
        """The entries of all the joined tables, which is the program's cost."""
        return sum(step.count * step.kernel.entries for step in self.steps)

    @cached_property
    def first(self) -> Ints:
        """The number of each source's first table, when all the tables are numbered in one sequence."""
        return starts(np.array(self.counts))

    def maximising(self) -> "Program":
        """The same steps, with a maximum for every sum."""
        kernels = {
            k: Kernel(k.shape, k.eliminated, True, k.views) for k in {step.kernel for step in self.steps}
        }
        return Program(self.inputs, [step._replace(kernel=kernels[step.kernel]) for step in self.steps])

    def numbers(self, step: ProgramStep, operand: int) -> Ints:
        """The number of the table that each of a step's items reads as this operand."""
        found = np.empty(step.count, np.int64)
        for source, items, places in step.operands[operand]:
            own = np.arange(items.start, items.stop) if isinstance(items, slice) else items
            found[slice(None) if places is None else places] = self.first[source] + own
        return found

    @cached_property
    def copies(self) -> Floats | None:
        """How many like tables each stands for, by number, or None if that is always 1."""
        if all(own.copies is None for own in self.inputs):
            return None
        found, first = np.ones(self.first[-1]), self.first.tolist()
        for source, own in enumerate(self.inputs):
            found[first[source] : first[source + 1]] = 1.0 if own.copies is None else own.copies
        for source, step in enumerate(self.steps, self.unit + 1):
            # A table that is made of the unit alone has no copies of its own.
            read = [found[self.numbers(step, operand)] for operand in range(len(step.operands))]
            found[first[source] : first[source + 1]] = np.max(read, 0)
        return found
