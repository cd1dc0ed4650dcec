"""Atoms with logical variables, which name the axes of parfactors."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from lifted_jax._lift.counting.tape import Axis, Tensor

Variable = tuple[int, int]  # a cluster, and which of its distinct constants
Renaming = dict[Variable, Variable]


class Slot(NamedTuple):
    """An atom of a parfactor."""

    name: str
    arguments: tuple[Variable, ...]


def canonical_names(variables: Iterable[Variable]) -> Renaming:
    """Numbers each cluster's variables in order of appearance."""
    names: Renaming = {}
    for variable in variables:
        cluster = variable[0]
        names.setdefault(variable, (cluster, sum(named[0] == cluster for named in names)))
    return names


def rename(axis: Axis, names: Renaming) -> Any:
    if not isinstance(axis, Slot):
        return axis
    return Slot(axis.name, tuple(names.get(variable, variable) for variable in axis.arguments))


def renamed(tensor: Tensor, names: Renaming) -> Tensor:
    return tensor.renamed(lambda axis: rename(axis, names))


def orbit(axis: Axis) -> Axis:
    """One name for all the slots that stand for the same set of ground atoms."""
    return rename(axis, canonical_names(axis.arguments)) if isinstance(axis, Slot) else axis


def slots_of(name: str, tensor: Tensor) -> list[Slot]:
    """The tensor's atoms of one predicate."""
    return [axis for axis in tensor.axes if isinstance(axis, Slot) and axis.name == name]
