"""What the search for rules is given, and what it gives back. A rule's head is target(x, z)."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Relation(NamedTuple):
    """The listed true pairs of a binary relation. Constants are numbered from 0 within their type."""

    types: tuple[int, int]
    pairs: np.ndarray  # of shape (facts, 2)
    readable: bool = True  # Whether the bodies of rules may use it.


class Condition(NamedTuple):
    """A set of constants of one type, such as those with some attribute, or a single constant."""

    type: int
    members: np.ndarray
    reads: int | None = None  # The relation that defines it, in whose rules it would give the answer away.


class Target(NamedTuple):
    """A relation to find rules for."""

    relation: int
    false: np.ndarray | None = None  # The pairs that are known to be false. By default, all unlisted ones.
    exclusive: int | None = None  # The end that has exactly one partner, whose other atoms no rule may read.
    rows: np.ndarray | None = None  # The first arguments whose atoms are known. By default, all.
    barred: frozenset[Step] = frozenset()  # Steps that would give the answer away if they led from x to z.


class Step(NamedTuple):
    """A relation, read from its first argument to its second, or the other way if it is inverse."""

    relation: int
    inverse: bool


class Paths(NamedTuple):
    """The paths from x to z along the steps on which all constants differ, the ends included."""

    steps: tuple[Step, ...]
    at_least: int  # The body holds if there are this many. With 0, each path adds the weight.


class Degree(NamedTuple):
    """Whether the step leads from one end to at least so many constants.

    If the step's relation is the target, then the other end is not counted.
    """

    end: int  # 0 for x, and 1 for z
    step: Step
    at_least: int


class Holds(NamedTuple):
    """Whether x meets the first condition and z the last. None is no condition."""

    first: int | None
    last: int | None


class Same(NamedTuple):
    """Whether x = z."""


Body = Paths | Degree | Holds | Same


class Rule(NamedTuple):
    """A term of the log-odds of target(x, z). The one with no body is the unit clause."""

    target: int
    body: Body | None
    weight: float


class Found(NamedTuple):
    """The rules so far, by target, with the unit clause and then the most telling rules first."""

    rules: list[Rule]
    searched: int  # The other targets have only their unit clause.
    penalty: float  # The nats that a rule must gain, as chosen on held-out facts.
    held_out: float  # The nats for each held-out fact that the rules gain over the unit clauses.
