"""The ways in which a layer on an exact structure gets its best world, or a random one."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from lifted_jax import _limits
from lifted_jax._arrays import Ints
from lifted_jax._autodiff.derivatives import accurate_potentials
from lifted_jax._autodiff.precision import sealed
from lifted_jax._choosers import Chooser, Random
from lifted_jax._errors import Contradiction, Refusal, accepted, within_limits
from lifted_jax._layers.elimination import elimination_of
from lifted_jax._layers.ground import Ground
from lifted_jax._layers.parts import Example, Name, Parts, Predicates, States
from lifted_jax._layers.sources import TableSource
from lifted_jax._lift.counting.decoding import World
from lifted_jax._lift.counting.evaluation import evaluate
from lifted_jax._lift.counting.plans import plan
from lifted_jax._lift.counting.program import CountingProgram
from lifted_jax._methods.exact.counted_worlds import counted_world, needed_steps
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import value_count
from lifted_jax._models.observing import observed
from lifted_jax._models.theory import TRUE
from lifted_jax._objectives.choosing import TracedChooser
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.relaxation import Relaxation

# From an example, its values for the structure and any key, to each part's states. Those of evidence may be any.
Decoder = Callable[[Example, Array, Array | None], Mapping[Name, States]]


def _in_float64(function: Callable[..., dict[Name, Array]]) -> Decoder:
    """A decoder from a function of the values and the key. Under `vmap`, many keys share one upward pass."""

    def narrow(values: Array, key: Array | None = None) -> dict[Name, Array]:
        return {name: own.astype(jnp.int32) for name, own in function(values, key).items()}

    call = sealed(narrow, in_turn=False)
    return lambda _, values, key: call(values) if key is None else call(values, key)


def by_relaxation(relaxation: Relaxation, variables: Mapping[Name, Ints], parts: Parts) -> Decoder:
    """The structure's own decoding. `variables` has the layout's variable for each of a part's."""
    copies = relaxation.copies[relaxation.layout.first[:-1]]

    def world(values: Array, key: Array | None) -> dict[Name, Array]:
        states = relaxation.world(accurate_potentials(relaxation.forms, values), key)
        found = {name: states[own] for name, own in variables.items()}
        chooser = TracedChooser.of(None if key is None else jax.random.fold_in(key, 1))
        for name, own in variables.items():
            if (is_shared := copies[own] > 1).any():
                even = chooser.pick(jnp.zeros((len(own), parts.states[name])))
                found[name] = jnp.where(is_shared, even, found[name])
        return found

    return _in_float64(world)


def _plan(model: MLN, is_random: bool) -> CountingProgram | Refusal:
    given = model._theory, value_count(model), "sum" if is_random else "map", None, Clock(math.inf)
    return plan(*given, signed=False, exhaustive=is_random)


def by_counting(model: MLN, names: list[Any], is_random: bool) -> Decoder | Refusal:
    """A lifted plan of its own, since a structure's neither maximises nor keeps every count apart."""
    program = _plan(model, is_random)
    if isinstance(program, Refusal):
        return program
    families = program.atoms.families
    for name in families.keys() & needed_steps(program, names)[1]:
        if families[name].count > _limits.LISTED_ATOMS:
            return Refusal(f"a world needs {families[name].count:,} atoms of {name}")
    return _in_float64(
        lambda values, key: counted_world(program, names, accurate_potentials(program.forms, values), key)  # pyright: ignore
    )


def by_elimination(parts: Parts, source: Callable[[], TableSource]) -> Decoder | Refusal:
    """Elimination of the ground model, as a layer of its own would run it."""
    grounded = within_limits(source)
    if isinstance(grounded, Refusal):
        return grounded
    if not (elimination := elimination_of(grounded.network, tuning.LAYER_EXACT_ENTRIES)):
        return Refusal(f"elimination needs over {tuning.LAYER_EXACT_ENTRIES:,} entries")
    engine = Ground(parts, grounded, elimination)

    def world(example: Example, values: Array, key: Array | None) -> dict[Name, States]:
        example = example._replace(labels=engine.evidence).given(example.labels, parts)
        return {name: own.argmax(1) for name, own in engine.choices(example, key).items()}

    return world


def by_counting_on_host(
    model: MLN, parts: Predicates, names: list[Any], values_of: Callable[[Example], Array], is_random: bool
) -> Decoder | Refusal:
    """Counting with the labels as evidence. They decide the clusters and so every shape, which no trace allows.

    `values_of` gives the model's values for an example with no labels.
    """
    if isinstance(refusal := _plan(model, is_random), Refusal):
        return refusal

    @lru_cache(1)  # for a batch of keys
    def solved(values: bytes, labels: tuple[tuple[str, bytes], ...]) -> tuple[CountingProgram, dict | None]:
        known = _with_labels(model, parts, {name: np.frombuffer(own, np.int32) for name, own in labels})
        program = accepted(_plan(known, is_random))
        return program, evaluate(program, np.append(np.frombuffer(values), -np.inf), Clock(math.inf)).tables

    def on_host(values: Any, labels: dict[str, Any], seed: Any) -> dict[Name, np.ndarray]:
        labels = {name: np.asarray(own, np.int32) for name, own in labels.items()}
        found = {name: labels.get(name, parts.observed(name)).copy() for name in names}
        try:
            listed = tuple((name, own.tobytes()) for name, own in labels.items())
            program, tables = solved(np.asarray(values, np.float64).tobytes(), listed)
        except Contradiction:  # there is no world, so any states will do
            return found
        if tables is not None:
            world = World(
                program, tables, Random(tuple(np.asarray(seed).tolist())) if is_random else Chooser()
            )
            for name, states in found.items():
                unknown = np.flatnonzero((states < 0) & (parts.observed(name) < 0))
                states[unknown] = world.states(name, parts.families[name].first_key + unknown)
        return found

    def world(example: Example, values: Array, key: Array | None) -> dict[Name, States]:
        seed = None if key is None else jax.random.bits(key, (4,), jnp.uint32)
        shapes = {name: jax.ShapeDtypeStruct((parts.counts[name],), jnp.int32) for name in names}
        return jax.pure_callback(
            on_host,
            shapes,
            values_of(example._replace(labels={})),
            example.labels,
            seed,
            vmap_method="sequential",
        )

    return world


def _with_labels(model: MLN, parts: Predicates, labels: Mapping[str, Ints]) -> MLN:
    theory = model._theory
    for name, own in labels.items():
        family, known = parts.families[name], np.flatnonzero((own >= 0) & (own < parts.states[name]))
        is_exclusive = bool(family.predicate.exclusive)
        atoms = family.atoms(family.first_key + known, own[known] * is_exclusive)
        theory = observed(theory, name, atoms, np.where(is_exclusive, TRUE, own[known]))
    # Evidence on a predicate would otherwise close it.
    return model._with(
        _theory=replace(theory, declared_open=frozenset(theory.predicates) - {*model._theory.closed})
    )
