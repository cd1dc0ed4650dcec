"""Counting with an example's labels as evidence, on the host.

The labels decide the clusters and so every shape of the plan, which no trace allows. So each answer is a callback,
and so is its derivative.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lifted_jax._arrays import Floats, Ints, join
from lifted_jax._choosers import Chooser, Random
from lifted_jax._errors import Contradiction, Refusal, accepted, warn
from lifted_jax._layers.parts import ByState, Example, Name, Predicates, States
from lifted_jax._lift.counting.decoding import World
from lifted_jax._lift.counting.evaluation import evaluate
from lifted_jax._lift.counting.plans import plan
from lifted_jax._lift.counting.probes import Probes
from lifted_jax._lift.counting.program import CountingProgram
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import value_count
from lifted_jax._models.observing import observed
from lifted_jax._models.theory import TRUE
from lifted_jax._numerics import potentials_of
from lifted_jax._runtime.clock import Clock

_STEP = 2e-4  # of a central difference, in units of about one over the deviation of the value's count
_KEPT_PLANS = (
    128  # Planning takes longer than running, and a batch's values and gradients need the same plans.
)
_SMALL_PLAN = 500_000  # entries. A larger plan pushes out those before it.

Purpose = Literal["sum", "map", "sample"]
Labels = tuple[tuple[str, bytes], ...]  # in a form that a cache can compare
OnHost = Callable[[Floats, Labels], Floats]  # of a model's values, which end in -inf


def counting_plan(model: MLN, purpose: Purpose) -> CountingProgram | Refusal:
    """A lifted plan. One that is decoded has no negative terms, and one for samples keeps every count apart."""
    given = model._theory, value_count(model), "map" if purpose == "map" else "sum", None, Clock(math.inf)
    return plan(*given, signed=purpose == "sum", exhaustive=purpose == "sample")


class HostCounting:
    """A network's answers under labels, for the predicates in `names`.

    `values_of` gives the model's values for an example with no labels. Each real answer comes after a flag, which says
    whether the labels could be counted. If they cannot, a caller who `insists` gets an error when the program is run.
    """

    def __init__(
        self, model: MLN, parts: Predicates, names: list[Any], values_of: Callable[[Example], Array]
    ) -> None:
        self._model, self._parts, self._names = model, parts, names
        self._values = lambda example: values_of(example._replace(labels={}))
        self._plan = lru_cache(_KEPT_PLANS)(self._new_plan)

    def value(self, example: Example, insists: bool) -> tuple[Array, tuple[Array, Array]]:
        """ln Z, and what the example's type rounded away."""
        dtype = example.dtype

        def rounded(values: Floats, labels: Labels) -> Floats:
            value = self._log_partition(values, labels, insists)
            if value is None:
                return np.zeros(3)
            narrow = float(np.asarray(value, dtype))
            return np.array([1, narrow, value - narrow if math.isfinite(narrow) else 0])

        def jacobian(values: Floats, labels: Labels) -> Floats:
            return np.outer([0, 1, 0], self._gradient(values, labels))

        flag, value, remainder = self._traced(rounded, (3,), jacobian)(self._values(example), example.labels)
        return flag > 0, (value, remainder)

    def mean_score(self, example: Example, insists: bool) -> tuple[Array, Array]:
        values = self._values(example)
        gradient = self._traced(self._gradient, values.shape)(values, example.labels)
        return self.value(example, insists)[0], gradient @ jnp.where(values == -jnp.inf, 0, values)

    def marginals(self, example: Example, insists: bool) -> tuple[Array, dict[Name, ByState]]:
        shapes = {name: (self._parts.counts[name], self._parts.states[name]) for name in self._names}
        ends = np.cumsum([0, *map(math.prod, shapes.values())])
        flat = self._traced(self._marginals, (int(ends[-1]),))(self._values(example), example.labels)
        parts = zip(shapes.items(), ends, ends[1:], strict=False)
        found = {name: flat[begin:end].reshape(shape) for (name, shape), begin, end in parts}
        return self.value(example, insists)[0], found

    def decoder(self, is_random: bool) -> Callable[..., Mapping[Name, States]] | Refusal:
        """A function from an example and any key to a world, if the model has one without labels."""
        purpose = "sample" if is_random else "map"
        if isinstance(refusal := counting_plan(self._model, purpose), Refusal):
            return refusal

        @lru_cache(1)  # for a batch of keys
        def tables_of(values: bytes, labels: Labels) -> dict | None:
            program = accepted(self._plan(labels, purpose))
            return program and evaluate(program, np.frombuffer(values), Clock(math.inf)).tables

        def on_host(values: Any, by_name: dict[str, Any], seed: Any) -> dict[Name, np.ndarray]:
            values, labels = _arguments(values, by_name)
            found = {name: self._known(name, labels) for name in self._names}
            if (tables := tables_of(values.tobytes(), labels)) is None:
                return found  # there is no world, so any states will do
            chooser = Random(tuple(np.asarray(seed).tolist())) if is_random else Chooser()
            world = World(self._plan(labels, purpose), tables, chooser)  # pyright: ignore
            for name, states in found.items():
                unknown = np.flatnonzero(states < 0)
                states[unknown] = world.states(name, self._parts.families[name].first_key + unknown)
            return found

        def world(example: Example, values: Array, key: Array | None) -> dict[Name, States]:
            seed = None if key is None else jax.random.bits(key, (4,), jnp.uint32)
            shapes = {n: jax.ShapeDtypeStruct((self._parts.counts[n],), jnp.int32) for n in self._names}
            arguments = _as_bytes(self._values(example)), example.labels, seed
            return jax.pure_callback(on_host, shapes, *arguments, vmap_method="sequential")

        return world

    def _known(self, name: Name, labels: Labels) -> Ints:
        """Each variable's state by the labels or the model's evidence, and else -1."""
        evidence, own = self._parts.observed(name), dict(labels).get(str(name))
        return np.where(evidence < 0, np.frombuffer(own, np.int32), evidence) if own else evidence

    def _new_plan(self, labels: Labels, purpose: Purpose) -> CountingProgram | Refusal | None:
        """The plan with the labels as evidence, or None if they contradict each other or the model."""
        theory = self._model._theory
        try:
            for name, packed in labels:
                family, own = self._parts.families[name], np.frombuffer(packed, np.int32)
                if (own >= family.states).any():
                    return None
                known, is_exclusive = np.flatnonzero(own >= 0), bool(family.predicate.exclusive)
                atoms = family.atoms(family.first_key + known, own[known] * is_exclusive)
                theory = observed(theory, name, atoms, np.where(is_exclusive, TRUE, own[known]))
            # Evidence on a predicate would otherwise close it.
            opened = frozenset(theory.predicates) - {*self._model._theory.closed}
            found = counting_plan(self._model._with(_theory=replace(theory, declared_open=opened)), purpose)
        except Contradiction:
            return None
        if isinstance(found, CountingProgram) and found.cost > _SMALL_PLAN:
            self._plan.cache_clear()
        return found

    def _log_partition(self, values: Floats, labels: Labels, insists: bool) -> float | None:
        program = self._plan(labels, "sum")
        if program is None:
            return -math.inf
        if isinstance(program, CountingProgram):
            found = evaluate(program, values, Clock(math.inf))
            if found.accurate or not program.signed or found.value == -math.inf:
                return found.value
            program = Refusal("its positive and negative terms cancel")
        if insists:
            raise program.error()
        warn(f"counting cannot take them ({program}), so a bound answers", "the layer's labels")
        return None

    def _slopes(self, program: CountingProgram, values: Floats) -> list[Floats]:
        """The gradient of ln Z in the potentials, and in the probes."""
        potentials = potentials_of(program.forms, values)
        vector = program.vector(np, potentials, np.zeros(len(program.copies)))
        return np.split(program.tape.slopes(vector, program.result.step), [len(potentials)])

    def _gradient(self, values: Floats, labels: Labels) -> Floats:
        if not isinstance(program := self._plan(labels, "sum"), CountingProgram):
            return np.zeros(len(values) - 1)
        return np.where(values == -np.inf, 0, program.forms.T @ self._slopes(program, values)[0])[:-1]

    def _marginals(self, values: Floats, labels: Labels) -> Floats:
        known = {name: self._known(name, labels) for name in self._names}
        found = {n: 1.0 * (own[:, None] == np.arange(self._parts.states[n])) for n, own in known.items()}
        if isinstance(program := self._plan(labels, "sum"), CountingProgram):
            probes = Probes(program)
            by_probe = probes.marginals(self._slopes(program, values)[1])
            for name, own in known.items():
                family, unknown = self._parts.families[name], np.flatnonzero(own < 0)
                first = probes.first[probes.variables(name, family.first_key + unknown)]
                found[name][unknown] = by_probe[first[:, None] + np.arange(family.states)]
        return join(found.values(), float)

    def _differenced(self, function: OnHost, values: Floats, labels: Labels) -> Floats:
        """A function's Jacobian by central differences. It serves second derivatives of ln Z, and never the first."""
        steps = _STEP / np.sqrt(1 + np.abs(self._gradient(values, labels)))
        moves = np.eye(len(steps), len(values)) * steps[:, None]
        changes = [function(values + move, labels) - function(values - move, labels) for move in moves]
        return np.stack(changes, -1) / (2 * steps)

    def _traced(self, function: OnHost, shape: tuple, jacobian: OnHost | None = None) -> Callable[..., Array]:
        """A host's function as a differentiable one of traced values and labels."""

        @jax.custom_jvp
        def call(values: Array, labels: dict[Name, States]) -> Array:
            dtype = values.dtype

            def on_host(*given: Any) -> np.ndarray:
                return np.ascontiguousarray(function(*_arguments(*given)), dtype).view(np.uint8)

            result = jax.ShapeDtypeStruct((*shape[:-1], shape[-1] * dtype.itemsize), np.uint8)
            found = jax.pure_callback(on_host, result, _as_bytes(values), labels, vmap_method="sequential")
            return lax.bitcast_convert_type(found.reshape(*shape, dtype.itemsize), dtype)

        @call.defjvp
        def _(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
            slopes = self._traced(jacobian or partial(self._differenced, function), shape + primals[0].shape)
            return call(*primals), slopes(*primals) @ tangents[0]

        return call


def _as_bytes(values: Array) -> Array:
    """A row of bytes for each number. A callback's thread may not have x64 enabled, and would round floats."""
    return lax.bitcast_convert_type(values, np.uint8)


def _arguments(values: Any, labels: Mapping[str, Any]) -> tuple[Floats, Labels]:
    packed = tuple((name, np.asarray(own, np.int32).tobytes()) for name, own in labels.items())
    floats = np.ascontiguousarray(values).view(f"f{values.shape[1]}")
    return np.append(floats.astype(np.float64), -np.inf), packed
