"""The steps of a contraction of rules. They are plain values, so that a compiled program can be found by them."""

from collections import defaultdict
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


def indices_of(step: RuleStep) -> tuple[int, ...]:
    """The numbers of a step's index arrays, with the target's last."""
    return (*step.entries, step.target) if isinstance(step, Scatter) else ()


def operands_of(step: RuleStep) -> tuple[int, ...]:
    return () if isinstance(step, Read) else (step.operand,) if isinstance(step, Index) else step.operands


def levels(steps: Steps) -> list[list[int]]:
    """The steps that the outputs need, in groups that each read only from earlier ones."""
    needed = {each.step for each in steps.outputs}
    for number, step in reversed(list(enumerate(steps.steps))):
        needed.update(operands_of(step) if number in needed else ())
    depths, levels = {}, defaultdict(list)
    for number in sorted(needed):
        depths[number] = 1 + max((depths[each] for each in operands_of(steps.steps[number])), default=0)
        levels[depths[number]].append(number)
    return [levels[depth] for depth in sorted(levels)]
