"""Predicates of any arity as binary relations and as conditions, which is what the search takes."""

import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from lifted_jax._arrays import Ints, groups
from lifted_jax._models.theory import Predicate

Axes = tuple[int, ...]
Sort = tuple[str, ...]  # the types of the arguments that act as one end of a relation; there may be none


class View(NamedTuple):
    """A predicate as a relation between two groups of its arguments.

    Attributes:
        constants: Arguments that are fixed, each with a constant's position. Any other is under `EXIST`.
    """

    predicate: Predicate
    ends: tuple[Axes, Axes]
    constants: tuple[tuple[int, int], ...] = ()

    def sort(self, end: int) -> Sort:
        return tuple(self.predicate.types[axis] for axis in self.ends[end])

    @property
    def is_class(self) -> bool:
        """Whether the first end has exactly one partner."""
        return bool(self.ends[1]) and set(self.predicate.exclusive) == set(self.ends[1])

    @property
    def fixed(self) -> Axes:
        return tuple(axis for axis, _ in self.constants)


def _fixed(predicate: Predicate, named: Collection[int], sizes: Mapping[str, int], left: int) -> Axes:
    """The `named` arguments that take constants, which are those with the fewest, so that `left` others remain."""
    ordered = sorted(named, key=lambda axis: sizes[predicate.types[axis]])
    return tuple(sorted(ordered[: max(len(predicate.types) - left, 0)]))


def _split(predicate: Predicate, fixed: Axes, last: Axes) -> tuple[Axes, Axes]:
    """Sets some arguments against the rest. Those of one end go by type, so that other predicates' meet them."""
    first = (axis for axis in range(len(predicate.types)) if axis not in fixed + last)
    key = predicate.types.__getitem__
    return tuple(sorted(first, key=key)), tuple(sorted(last, key=key))


def instances(
    predicate: Predicate, ends: tuple[Axes, Axes], fixed: Axes, atoms: Ints
) -> Iterator[tuple[View, Ints]]:
    """A view for each choice of the fixed arguments that occurs, with the positions of its atoms."""
    for rows in groups(atoms[:, list(fixed) or [0]] * bool(fixed)):
        yield View(predicate, ends, tuple((axis, int(atoms[rows[0], axis])) for axis in fixed)), rows


def head_shape(
    predicate: Predicate, per: Collection[str], sizes: Mapping[str, int]
) -> tuple[tuple[Axes, Axes], Axes]:
    """The ends and the fixed arguments of a predicted predicate. A `!` argument that is not fixed is the last end."""
    named = [axis for axis, kind in enumerate(predicate.types) if kind in per]
    fixed = _fixed(predicate, named, sizes, 2)
    free = [axis for axis in range(len(predicate.types)) if axis not in fixed]
    if classes := tuple(axis for axis in predicate.exclusive if axis in free):
        return _split(predicate, fixed, classes), fixed
    if len(free) == 2 and len(spare := [axis for axis in free if axis in named]) == 1:
        fixed, free = tuple(sorted((*fixed, *spare))), [axis for axis in free if axis not in spare]
    return _split(predicate, fixed, tuple(free[1:])), fixed


def body_shapes(
    predicate: Predicate, per: Collection[str], sizes: Mapping[str, int]
) -> Iterator[tuple[tuple[Axes, Axes], Axes]]:
    """The ends and the fixed arguments of each way to read a given predicate.

    With three or more arguments, those are each argument against all the others, and each pair of arguments.
    """
    fixed = _fixed(predicate, [axis for axis, kind in enumerate(predicate.types) if kind in per], sizes, 2)
    free = [axis for axis in range(len(predicate.types)) if axis not in fixed]
    if len(free) <= 2:
        yield _split(predicate, fixed, tuple(free[1:])), fixed
        return
    yield from ((_split(predicate, fixed, (axis,)), fixed) for axis in free)
    yield from ((((one,), (other,)), fixed) for one, other in itertools.combinations(free, 2))


def attributes(view: View, per: Collection[str], atoms: Ints) -> Iterator[tuple[View, Ints]]:
    """The views with one end that come of giving the other end a constant, each with the positions of its atoms."""
    for kept, other in (view.ends, view.ends[::-1]):
        if len(kept) == len(other) == 1 and view.predicate.types[other[0]] in per:
            yield from instances(view.predicate, (kept, ()), tuple(sorted(view.fixed + other)), atoms)
