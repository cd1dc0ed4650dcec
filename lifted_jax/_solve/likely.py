"""The atoms whose probability is above a level, found without listing the others."""

import math
from typing import Protocol, runtime_checkable

import numpy as np

from lifted_jax._arrays import Floats, Ints, join, ravel, unique, unravel
from lifted_jax._errors import LimitError
from lifted_jax._lift.selection import Selection, Wanted
from lifted_jax._models.atoms import OWN_STATE, Atoms
from lifted_jax._models.theory import TRUE, UNKNOWN
from lifted_jax._solve.beliefs import Beliefs

_CHUNK = 2**20  # atoms that are read at once
_READ_PER_ROW = 5  # Reading an atom is this much cheaper than listing it.


@runtime_checkable
class SelectingNames(Protocol):
    """`Names` that also know the way back, from variables to the atoms of a Boolean predicate."""

    def select(self, name: str, is_wanted: Wanted) -> Selection | None:
        """All the unknown atoms whose variables are wanted, and perhaps others; or None if each must be read."""
        ...


@runtime_checkable
class SelectingVector(Protocol):
    """A `Vector` that is worked out from other beliefs, and so knows best where it is large."""

    def candidates(self, name: str, level: float, most: int) -> Ints:
        """The sorted flat positions of all the unknown atoms above the level, and perhaps of others."""
        ...


def check_count(name: str, count: float, level: float, most: int) -> None:
    if count > most:
        cause = f"has about {count:.3g} atoms" + f" above {level:g}" * (level >= 0)
        raise LimitError(f"{name} {cause}, and at most {most:,} can be listed")


def unknown_above(atoms: Atoms, name: str, beliefs: Beliefs, level: float, most: int) -> tuple[Ints, Floats]:
    """The sorted flat positions of a predicate's unknown atoms above a level, and their probabilities.

    Raises:
        LimitError: If they are more than `most`, or many more would have to be read.
    """
    family, relation = atoms.families[name], atoms.relations[name]
    flat = _candidates(atoms, name, beliefs, level, most)
    count = math.prod(family.shape) if flat is None else len(flat)
    if count > _READ_PER_ROW * most:
        cause = f"{name} has {count:.3g} atoms, and {beliefs.source} gives them only one by one"
        raise LimitError(f"{cause}; at most {_READ_PER_ROW * most:,} can be read")
    places, values, found = [], [], 0
    for start in range(0, count, _CHUNK):
        own = np.arange(start, min(start + _CHUNK, count)) if flat is None else flat[start : start + _CHUNK]
        rows = unravel(own, family.shape)
        is_unknown = relation.lookup(rows) == UNKNOWN
        keys, states = family.locate(rows[is_unknown])
        read = beliefs.probabilities[
            beliefs.layout.first_state(name, keys) + np.where(states == OWN_STATE, 1, states)
        ]
        places.append(own[is_unknown][read > level])
        values.append(read[read > level])
        found += len(values[-1])
        if found > most:
            check_count(name, found * count / (start + len(own)), level, most)
    return join(places), join(values, np.float64)


def atoms_above(atoms: Atoms, name: str, beliefs: Beliefs, level: float, most: int) -> tuple[Ints, Floats]:
    """A predicate's atoms above a level, evidence included: a row of constants for each, and the probabilities."""
    relation, size = atoms.relations[name], math.prod(atoms.relations[name].shape)
    known = [status for status in (0, TRUE) if status > level]
    flat = relation.flat[np.isin(relation.status, known)]
    if relation.default in known:
        check_count(name, size - len(relation.flat), level, most)
        flat = np.append(flat, np.delete(np.arange(size), relation.flat))
    truths = relation.lookup(unravel(flat, relation.shape))
    unknown, values = unknown_above(atoms, name, beliefs, level, most)
    flat = np.append(flat, unknown)
    order = np.argsort(flat, kind="stable")
    return unravel(flat[order], relation.shape), np.append(truths, values)[order]


def _candidates(atoms: Atoms, name: str, beliefs: Beliefs, level: float, most: int) -> Ints | None:
    """The atoms that are worth reading, or None for all."""
    family, relation, layout = atoms.families[name], atoms.relations[name], beliefs.layout
    if relation.default != UNKNOWN or not math.prod(family.shape):
        return relation.flat[relation.status == UNKNOWN]
    if level < 0:
        check_count(name, atoms.unknown_count(name), level, most)
        return None
    if isinstance(beliefs.probabilities, SelectingVector):
        return beliefs.probabilities.candidates(name, level, most)
    # A domain is no larger than the input, so the atoms on one are simply read.
    if len(family.shape) < 2 or family.predicate.exclusive or not isinstance(layout.names, SelectingNames):
        return None
    chosen = layout.names.select(name, lambda own: beliefs.probabilities[layout.first[own] + 1] > level)
    if chosen is None:
        return None
    check_count(name, chosen.size - len(relation.flat), level, most)
    return unique(np.append(chosen.keys - family.first_key, ravel(chosen.of_classes(), family.shape)))
