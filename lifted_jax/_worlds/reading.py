"""Worlds that are held by a solver's own variables, read under the model's names."""

import abc
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lifted_jax import _limits
from lifted_jax._arrays import Ints
from lifted_jax._choosers import Chooser, Deviating
from lifted_jax._errors import InputError
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.model import Model
from lifted_jax._models.theory import UNKNOWN
from lifted_jax._solve.beliefs import unlisted_assignment
from lifted_jax._solve.marginals import Assignment
from lifted_jax._solve.problem import GroundModel

# By world and then by key, the states of a predicate's unknown keys, or of a factor graph's variables.
Worlds = Callable[[str | None, Ints], Ints]

UNTOUCHED = 0  # the stream of the atoms that no factor has
BATCH_ENTRIES = 4_000_000  # of the scores that are chosen among at once


@dataclass(frozen=True, eq=False)
class Decoder(abc.ABC):
    """The tables of an exact method, from which a chooser makes worlds.

    Attributes:
        value: ln Z, or the best score.
        exact: Whether rounding has left the tables accurate.
    """

    value: float
    exact: bool

    @property
    def horizon(self) -> float:
        """The least by which a world that the tables leave out falls short of the best."""
        return math.inf

    @abc.abstractmethod
    def worlds(self, chooser: Chooser, count: int) -> Worlds:
        """Decodes `count` worlds. Only a random chooser makes different ones."""

    @abc.abstractmethod
    def surveyed(self, chooser: Deviating) -> Worlds:
        """One world, after the chooser has seen enough of its choices to know the cheapest deviations."""


@dataclass(frozen=True, eq=False)
class GroundDecoder(Decoder):
    """A decoder that lists a ground graph's variables. It takes a `batch` of worlds at a time."""

    ground: GroundModel
    batch: int

    @abc.abstractmethod
    def states(self, chooser: Chooser, worlds: Ints) -> Ints:
        """The state of each variable in each of these numbered worlds."""

    def worlds(self, chooser: Chooser, count: int) -> Worlds:
        batches = np.split(np.arange(count), range(self.batch, count, self.batch))
        kind = state_type(self.ground.graph.sizes)
        states = np.hstack([self.states(chooser, batch).astype(kind, copy=False) for batch in batches])
        return named(self.ground, states, chooser)

    def surveyed(self, chooser: Deviating) -> Worlds:
        worlds = self.worlds(chooser, 1)
        if atoms := self.ground.atoms:
            for name in atoms.families:
                worlds(name, _untouched(self.ground, atoms, name, chooser.most + 1))
        return worlds


def check_size(count: int, each: int) -> None:
    """Refuses samples with too many states.

    No method could hold them, so this is no LimitError, after which another would be tried.
    """
    if count * each > _limits.SAMPLED_STATES:
        cause = f"{count:,} samples of {each:,} variables pass the limit of {_limits.SAMPLED_STATES:,} states"
        raise InputError(f"{cause}; draw fewer at a time, with different seeds")


def state_type(sizes: Ints) -> np.dtype:
    return np.min_scalar_type(-int(sizes.max(initial=1)))


def _untouched(ground: GroundModel, atoms: Atoms, name: str, most: int) -> Ints:
    """The first of a predicate's unknown keys that no factor has."""
    family, relation = atoms.families[name], atoms.relations[name]
    if relation.default != UNKNOWN:
        return np.setdiff1d(family.locate(atoms.unknown(name))[0], ground.graph.keys)[:most]
    taken = np.append(ground.graph.keys, family.locate(relation.exceptions)[0])
    keys = family.first_key + np.arange(min(family.count, len(taken) + most))
    return keys[~np.isin(keys, taken)][:most]


def named(ground: GroundModel, states: Ints, chooser: Chooser) -> Worlds:
    """Makes worlds from states by variable and world. One variable stands for all of a predicate's atoms in no factor.

    It gives the first of them its state. Each of the others has a choice among states that score alike.
    """
    graph, atoms, count = ground.graph, ground.atoms, states.shape[1]

    def worlds(name: str | None, keys: Ints) -> Ints:
        variables = ground.variables(name, keys)
        found = states[variables].T
        others = graph.copies[variables] > 1
        if atoms and name and others.any():
            others &= keys != _untouched(ground, atoms, name, 1)[0]
            even = np.zeros((others.sum(), atoms.families[name].states))
            for world in range(count):
                found[world, others] = chooser.pick(UNTOUCHED, keys[others] * count + world, even)
        return found

    return worlds


def assignment_of(model: Model, atoms: Atoms | None, worlds: Worlds, source: str) -> Assignment:
    """The first of some worlds."""
    sizes = [family.states for family in atoms.families.values()] if atoms else model.domain_sizes  # pyright: ignore

    def states(name: str | None, keys: Ints) -> Ints:
        return worlds(name, keys)[0].astype(np.int64) if len(keys) else keys

    return Assignment(model, atoms, unlisted_assignment(states, int(np.max(sizes, initial=1)), source))
