"""The ways in which a layer on an exact structure gets its best world, or a random one."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from lifted_jax import _limits
from lifted_jax._arrays import Ints
from lifted_jax._autodiff.derivatives import accurate_potentials
from lifted_jax._autodiff.precision import sealed
from lifted_jax._errors import Refusal, within_limits
from lifted_jax._layers.elimination import LayerElimination
from lifted_jax._layers.ground import Ground
from lifted_jax._layers.hosted import counting_plan
from lifted_jax._layers.parts import Example, Name, Parts, States
from lifted_jax._layers.sources import TableSource
from lifted_jax._methods.exact.counted_worlds import counted_world, needed_steps
from lifted_jax._methods.exact.traced_plans import traced_plan
from lifted_jax._models.mln import MLN
from lifted_jax._objectives.choosing import TracedChooser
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


def by_counting(model: MLN, names: list[Any], is_random: bool) -> Decoder | Refusal:
    """A lifted plan of its own, since a structure's neither maximises nor keeps every count apart."""
    program = counting_plan(model, "sample" if is_random else "map")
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
    if isinstance(plan := traced_plan(grounded.network, tuning.LAYER_EXACT_ENTRIES), Refusal):
        return plan
    engine = Ground(parts, grounded, LayerElimination(plan))

    def world(example: Example, values: Array, key: Array | None) -> dict[Name, States]:
        example = example._replace(labels=engine.evidence).given(example.labels, parts)
        return {name: own.argmax(1) for name, own in engine.choices(example, key).items()}

    return world
