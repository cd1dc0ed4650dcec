"""The steps of a contraction of rules. They are plain values, so that a compiled program can be found by them."""

from typing import NamedTuple

Axes = tuple[int, ...]  # a label for each axis


class Read(NamedTuple):
    """A step that reads an input: the model's values, or a literal's numbers.

    With `listed`, those are the listed atoms' excess over their cells.
    """

    predicate: str | None = None
    truth: bool = True
    listed: bool = False


class Index(NamedTuple):
    """A step that fixes some axes of an earlier step's array. An axis with None stays."""

    operand: int
    at: tuple[int | None, ...]


class Contract(NamedTuple):
    """A step that multiplies one or two arrays, and sums out all labels but the `kept` ones."""

    operands: tuple[int, ...]
    axes: tuple[Axes, ...]
    kept: Axes


class Scatter(NamedTuple):
    """A step that multiplies listed entries of its operands, and adds each product to a listed place.

    `entries` and `target` are the numbers of index arrays, whose positions are flat.
    """

    operands: tuple[int, ...]
    entries: tuple[int, ...]
    target: int
    shape: tuple[int, ...]


class Pool(NamedTuple):
    """A step that lays the entries of its operands end to end, with a 1 after them."""

    operands: tuple[int, ...]


RuleStep = Read | Index | Contract | Scatter | Pool


class Output(NamedTuple):
    """A term of the sum: a multiple of one entry of a step, and the most roundings that an input meets on its way."""

    step: int
    coefficient: float
    roundings: float
    place: int = 0


class Steps(NamedTuple):
    """A sum of contractions, which share the steps that they have in common."""

    steps: tuple[RuleStep, ...]
    outputs: tuple[Output, ...]
