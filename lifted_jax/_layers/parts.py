"""A layer's variables under the user's names, and what one example says of them."""

import abc
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from lifted_jax._arrays import Ints, groups
from lifted_jax._errors import InputError
from lifted_jax._models.atoms import Atoms, Family
from lifted_jax._models.factor_graph import FactorGraph
from lifted_jax._models.theory import TRUE
from lifted_jax._models.values import is_traced

UNOBSERVED = -1  # the label of a variable that is left free
Name = str | int  # of a part
ByState = Float[Array, "variables states"]
States = Int[Array, " variables"]


class Example(NamedTuple):
    """An example is all that a layer traces. Its real numbers have one type.

    Attributes:
        weights: A network's weights, or a graph's tables.
        inputs, labels: By part. A label past the last state allows none.
        structure: The states of the closed inputs, or the scopes of a graph's groups by their numbers.
    """

    weights: Any
    inputs: dict[Name, ByState]
    labels: dict[Name, States]
    present: Bool[Array, " variables"] | None
    structure: dict[Name, Array] | None = None

    @property
    def dtype(self) -> Any:
        return jnp.result_type(float, *jax.tree.leaves((self.weights, self.inputs)))

    @property
    def zero(self) -> Float[Array, ""]:
        """A zero, batched and sharded as the example is, which JAX needs of a loop's start and a scatter's target."""
        firsts = (leaf.ravel()[:1].astype(bool).any() for leaf in jax.tree.leaves(self))
        return sum((jnp.where(first, 0, 0).astype(self.dtype) for first in firsts), jnp.zeros((), self.dtype))

    def given(self, labels: Mapping[Name, States], parts: "Parts") -> "Example":
        merged = dict(self.labels)
        for name, new in labels.items():
            if (old := merged.get(name)) is not None:
                agreed = jnp.where((old < 0) | (old == new), new, parts.states[name])
                new = jnp.where(new < 0, old, agreed)
            merged[name] = new
        return self._replace(labels=merged)


def check_shape(array: Any, shape: tuple[int, ...], what: str) -> None:
    if array.shape != shape:
        is_batch = array.ndim > len(shape) and array.shape[array.ndim - len(shape) :] == shape
        advice = "; a layer takes one example, and jax.vmap makes a batch" * is_batch
        raise InputError(f"{what} must have shape {shape}, not {array.shape}{advice}")


def _checked_labels(labels: Any, shape: tuple[int, ...], states: Any, what: str) -> States:
    labels = jnp.asarray(labels) if is_traced(labels) else np.asarray(labels)
    if labels.dtype.kind not in "iub":
        raise InputError(f"{what} must be integers, not {labels.dtype}")
    check_shape(labels, shape, what)
    if not is_traced(labels) and (wrong := labels >= states).any():
        most = np.broadcast_to(states, shape)[wrong][0] - 1
        raise InputError(
            f"{what} must be from 0 to {most}, or negative for unobserved, not {labels[wrong][0]}"
        )
    return jnp.asarray(labels.clip(UNOBSERVED) if labels.dtype.kind == "i" else labels, jnp.int32).ravel()


class Parts(abc.ABC):
    """A *part* is some variables with one number of states: a predicate's, or all such of a factor graph.

    Attributes:
        counts, states: By part.
    """

    counts: dict[Name, int]
    states: dict[Name, int]

    @abc.abstractmethod
    def evidence(self) -> dict[Name, States]:
        """The model's own evidence, as labels."""

    @abc.abstractmethod
    def labels(self, vector: Any, named: Mapping[str, Any]) -> dict[Name, States]:
        """The labels that the arguments of `given` state, once they are checked."""

    @abc.abstractmethod
    def marginals(self, found: Mapping[Name, ByState]) -> Any:
        """The marginals in the form that the user gets."""

    @abc.abstractmethod
    def world(self, found: Mapping[Name, States]) -> Any:
        """A world in the form that the user gets."""


class Predicates(Parts):
    """The parts of a network, which are its predicates that have an unknown atom."""

    def __init__(self, atoms: Atoms) -> None:
        self.atoms = atoms
        self.families: dict[Name, Family] = {
            name: atoms.families[name] for name in atoms.theory.predicates if atoms.unknown_count(name)
        }
        self.counts = {name: family.count for name, family in self.families.items()}
        self.states = {name: family.states for name, family in self.families.items()}

    def family(self, name: str) -> Family:
        if self.atoms.theory.predicate(name).name not in self.families:
            raise InputError(f"the evidence decides every atom of {name}; if it is closed, open it (open=)")
        return self.families[name]

    def by_state(self, name: Name, by_atom: Any, if_false: Any = 0) -> ByState:
        """Each variable's numbers by state, from an array with an axis for each argument."""
        family = self.families[name]
        if not family.predicate.exclusive:
            # A stack would need both parts to be sharded alike.
            true, false = (jnp.expand_dims(own, -1) for own in (by_atom, if_false))
            return jnp.where(np.arange(2).reshape(*[1] * by_atom.ndim, 2) == 1, true, false).reshape(-1, 2)
        return by_atom.transpose(*family.axes, *family.predicate.exclusive).reshape(-1, family.states)

    def by_atom(self, name: Name, by_state: ByState) -> Array:
        family = self.families[name]
        if not family.predicate.exclusive:
            return by_state[:, 1].reshape(family.shape)
        order = np.argsort([*family.axes, *family.predicate.exclusive])
        return by_state.reshape(family.key_shape + family.state_shape).transpose(*order)

    def observed(self, name: Name) -> Ints:
        """The state that the model's evidence gives each of a predicate's variables, as a label."""
        family, relation = self.families[name], self.atoms.relations[str(name)]
        status = np.full(math.prod(family.shape), relation.default)
        status[relation.flat] = relation.status
        if not family.predicate.exclusive:
            return np.where(status <= TRUE, status, UNOBSERVED).astype(np.int32)
        true = np.asarray(self.by_state(name, status.reshape(family.shape) == TRUE))
        return np.where(true.any(1), true.argmax(1), UNOBSERVED).astype(np.int32)

    def evidence(self) -> dict[Name, States]:
        return {
            name: self.observed(name)  # pyright: ignore
            for name, family in self.families.items()
            if self.atoms.unknown_count(str(name)) < math.prod(family.shape)
        }

    def labels(self, vector: Any, named: Mapping[str, Any]) -> dict[Name, States]:
        if vector is not None:
            raise InputError(f"give labels by predicate, as in {next(iter(self.families), 'P')}=labels")
        families = {name: self.family(name) for name in named}
        return {
            name: _checked_labels(named[name], family.key_shape, family.states, f"the labels of {name}")
            for name, family in families.items()
        }

    def marginals(self, found: Mapping[Name, ByState]) -> dict[Name, Array]:
        return {name: self.by_atom(name, own) for name, own in found.items()}

    def world(self, found: Mapping[Name, States]) -> dict[Name, Array]:
        return {name: own.reshape(self.families[name].key_shape) for name, own in found.items()}


@dataclass(eq=False)
class GraphVariables(Parts):
    """The parts of a factor graph. Each is named by its number of states."""

    graph: FactorGraph

    def __post_init__(self) -> None:
        sizes = self.graph.domain_sizes
        self.members: dict[Name, Ints] = {int(sizes[alike[0]]): alike for alike in groups(sizes)}
        self.counts = {name: len(members) for name, members in self.members.items()}
        self.states = {name: int(name) for name in self.members}

    def split(self, vector: Any) -> dict[Name, Any]:
        is_whole = len(self.members) == 1
        return {
            name: vector if is_whole else vector[own.astype(np.int32)] for name, own in self.members.items()
        }

    def evidence(self) -> dict[Name, States]:
        observed = self.graph._observed.array.astype(np.int32)
        return self.split(observed) if (observed >= 0).any() else {}

    def labels(self, vector: Any, named: Mapping[str, Any]) -> dict[Name, States]:
        if named or vector is None:
            raise InputError("a factor graph's labels are one vector, with a state for each variable")
        sizes = self.graph.domain_sizes
        return self.split(_checked_labels(vector, sizes.shape, sizes, "the labels"))

    def _joined(self, found: Mapping[Name, Array]) -> Array:
        whole = jnp.concatenate([found[name] for name in self.members])
        return (
            whole if len(self.members) == 1 else whole[np.argsort(np.concatenate([*self.members.values()]))]
        )

    def marginals(self, found: Mapping[Name, ByState]) -> Array:
        most = max(self.states.values())
        return self._joined({name: jnp.pad(p, ((0, 0), (0, most - p.shape[1]))) for name, p in found.items()})

    def world(self, found: Mapping[Name, States]) -> Array:
        return self._joined(found)
