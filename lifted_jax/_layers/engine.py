"""What answers a layer's questions, and how a label's probability is put together."""

import abc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero

from lifted_jax._layers.parts import ByState, Example, GraphVariables, Name, Parts, States


@contextmanager
def lenient() -> Iterator[None]:
    """A context with JAX's standard promotion rules, since a user's strict settings are for their own code."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


@custom_vmap
def in_every_example(flag: Array) -> Array:
    """Whether a flag holds in every example of a batch.

    Under `vmap` that is one flag, so a `cond` on it still runs only one branch.
    """
    return flag


@in_every_example.def_vmap
def _(size: int, mapped: list[bool], flag: Array) -> tuple[Array, bool]:
    return in_every_example(flag.all()), False


def along(slopes: Any, tangents: Any, value: Array) -> Array:
    """The tangent of a value, from its gradient."""
    products = jax.tree.map(lambda slope, step: (slope * step).sum(), slopes, tangents)
    return sum(jax.tree.leaves(products), jnp.zeros_like(value))


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def either(first: Callable, second: Callable, is_first: Array, argument: Any) -> Array:
    """A `cond` whose branches each work out their gradient. Otherwise one would fill in all that the other keeps."""
    return lax.cond(is_first, first, second, argument)


@partial(either.defjvp, symbolic_zeros=True)
@lenient()
def _(first: Callable, second: Callable, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    is_first, argument = primals
    is_moving = jax.tree.map(lambda tangent: not isinstance(tangent, SymbolicZero), tangents[1])
    moving, held = eqx.partition(argument, is_moving)
    # Devices may take different branches, so each keeps its own slopes. A sum over them in a branch would hang.
    moving = jax.tree.map(lambda own: own + jnp.where(is_first, 0, 0).astype(own.dtype), moving)
    branches = (jax.value_and_grad(lambda own, f=f: f(eqx.combine(own, held))) for f in (first, second))
    value, slopes = lax.cond(is_first, *branches, moving)
    return value, along(slopes, eqx.filter(tangents[1], is_moving), value)


class LayerEngine(abc.ABC):
    """An engine answers a layer's questions, each for one example.

    Attributes:
        evidence: The labels that every example starts with.
        sums_exactly: Whether its real answers are exact. Its `side` is `exact` only if its worlds are too.
        can_score: Whether `score` serves for a world that gives every part a state.
        keeps_constraints: Whether its worlds always keep them, though they are not exact.
        search: The `WorldSearch` that mends a world which breaks a hard constraint.
    """

    side: str
    sums_exactly: bool
    description: str
    can_score: bool
    keeps_constraints: bool = False
    search: Any = None

    def __init_subclass__(cls) -> None:
        # So a user's transformations give back the same object, with its compiled programs.
        jax.tree_util.register_static(cls)

    def __init__(self, parts: Parts, evidence: dict[Name, States]) -> None:
        self.parts, self.evidence = parts, evidence

    @partial(jax.jit, static_argnums=(0, 1))
    @lenient()
    def ask(self, question: str, *arguments: Any) -> Any:
        """Runs one of the methods below, compiled."""
        return self.answer(question, *arguments)

    def answer(self, question: str, example: Example, *arguments: Any) -> Any:
        return getattr(self, question)(example, *arguments)

    def for_call(self, given: Mapping, present: Array | None) -> "LayerEngine":
        """The engine for a call that gives these of a graph's tables, and says which variables are present."""
        return self

    def __deepcopy__(self, memo: dict) -> "LayerEngine":
        return self

    @abc.abstractmethod
    def log_partition(self, example: Example) -> Array: ...

    @abc.abstractmethod
    def entropy(self, example: Example) -> Array: ...

    @abc.abstractmethod
    def marginals(self, example: Example) -> dict[Name, ByState]: ...

    @abc.abstractmethod
    def choices(self, example: Example, key: Array | None) -> dict[Name, ByState]:
        """Scores whose largest are the best world or, with a key, a random one."""

    @abc.abstractmethod
    def score(self, example: Example, states: Mapping[Name, States]) -> Array:
        """The score of one world, whatever the labels."""

    def settled(self, example: Example) -> Array:
        """Whether more steps would leave the answers as they are."""
        return example.zero == 0

    def held(self, example: Example) -> dict[Name, States]:
        """The labels, with each absent variable held at its first state."""
        if example.present is None or not isinstance(self.parts, GraphVariables):
            return example.labels
        present = self.parts.split(example.present)
        return {name: jnp.where(own, example.labels.get(name, -1), 0) for name, own in present.items()}

    def _shown(self, example: Example, found: dict[Name, Array], blank: int) -> dict[Name, Array]:
        if example.present is None or not isinstance(self.parts, GraphVariables):
            return found
        present = self.parts.split(example.present)
        return {name: jnp.where(present[name], own.T, blank).T for name, own in found.items()}

    def named_marginals(self, example: Example) -> Any:
        return self.parts.marginals(self._shown(example, self.marginals(example), 0))

    def world(self, example: Example, key: Array | None) -> Any:
        choices = self.choices(lax.stop_gradient(example), key)
        states = {name: own.argmax(1) for name, own in choices.items()}
        if self.search and not (self.sums_exactly and self.decodes(key)):
            states = self.search.world(lax.stop_gradient(example), states, key)
        return self.parts.world(self._shown(example, states, -1))

    def decodes(self, key: Array | None) -> bool:
        """Whether an engine that sums exactly has an exact way to this kind of world."""
        return True

    def is_possible(self, example: Example) -> Array:
        example = lax.stop_gradient(example)
        found = self.search.finds(example) if self.search and not self.sums_exactly else None
        return self._labelled_excess(example, example.zero) > -jnp.inf if found is None else found

    def log_prob(self, example: Example, labelled: Example) -> Array:
        whole, remainder = self.rounded_log_partition(example)
        is_possible = whole > -jnp.inf
        level = lax.stop_gradient(jnp.where(is_possible, whole, 0))
        excess = self._labelled_excess(labelled, level)
        value = excess - (whole - level) - remainder
        if self.sums_exactly:  # only rounding could take it above 0
            value = value - lax.stop_gradient(jnp.maximum(value, 0))
        if self.side == "lower":  # where no bound was found for all the worlds, the labelled ones' serves
            value, is_possible = jnp.where(is_possible | (excess == -jnp.inf), value, 0), excess > -jnp.inf
        return jnp.where((is_possible & (value != -jnp.inf)) | jnp.isnan(whole), value, -jnp.inf)

    def rounded_log_partition(self, example: Example) -> tuple[Array, Array | float]:
        """ln Z and what rounding took from it, but for any constant that `score` leaves out too."""
        return self.log_partition(example), 0.0

    def _labelled_excess(self, example: Example, level: Array) -> Array:
        """How far ln Z is above a level. Complete labels leave one world, whose score needs no inference."""

        def inferred(pair: tuple[Example, Array]) -> Array:
            value, remainder = self.rounded_log_partition(pair[0])
            return (value - pair[1]) + remainder

        def scored(pair: tuple[Example, Array]) -> Array:
            return self._only_world(pair[0]) - pair[1]

        if (is_complete := self._is_complete(example)) is None:
            return inferred((example, level))
        return either(scored, inferred, in_every_example(is_complete), (example, level))

    def _is_complete(self, example: Example) -> Array | None:
        """Whether the labels leave one world that can be scored, or None if no labels on these parts would."""
        labels = self.held(example)
        if not (self.can_score and labels and labels.keys() == self.parts.states.keys()):
            return None
        return jnp.array([(own >= 0).all() for own in labels.values()]).all()

    def _only_world(self, example: Example) -> Array:
        labels, sizes = self.held(example), self.parts.states
        in_range = jnp.array([(own < sizes[name]).all() for name, own in labels.items()]).all()
        states = {name: own.clip(0, sizes[name] - 1) for name, own in labels.items()}
        return jnp.where(in_range, self.score(example, states), -jnp.inf)


class Delegating(LayerEngine):
    """An engine that passes every question on to another, through its `answer`."""

    def log_partition(self, example: Example) -> Array:
        return self.answer("log_partition", example)

    def entropy(self, example: Example) -> Array:
        return self.answer("entropy", example)

    def marginals(self, example: Example) -> dict[Name, ByState]:
        return self.answer("marginals", example)

    def choices(self, example: Example, key: Array | None) -> dict[Name, ByState]:
        return self.answer("choices", example, key)

    def score(self, example: Example, states: Mapping[Name, States]) -> Array:
        return self.answer("score", example, states)
