"""A contraction's value in JAX, in float64."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lifted_jax._arrays import grid
from lifted_jax._program.loops import Rolled, rolled
from lifted_jax._program.semirings import FLOOR
from lifted_jax._program.slicing import Contraction
from lifted_jax._program.traced.arrays import entries, log_sum
from lifted_jax._program.traced.run import Trace
from lifted_jax._program.traced.semirings import Probabilities


def trace_slice(contraction: Contraction, own: Array, floor: Array) -> Trace:
    """The heavy program on one slice's entries."""
    inputs = contraction.inputs(own)  # pyright: ignore
    return Trace(rolled(contraction.heavy, windows=False), inputs, 0 * floor, Probabilities(floor))  # pyright: ignore


def contracted(
    contraction: Contraction, light: Rolled, inputs: list[Array], floor: Array | float = FLOOR
) -> Array:
    """ln Z, raised a little by the floor."""
    floor = jnp.asarray(floor, inputs[0].dtype)
    run = Trace(light, inputs, jnp.zeros_like(floor))
    numbers = (light.program.first[source] + np.array([item]) for source, item in contraction.frontier)
    frontier = jnp.concatenate([run.tables(number).ravel() for number in numbers])
    first, strides = (own.astype(np.int32) for own in contraction.positions)

    def value(states: Array) -> Array:
        return trace_slice(contraction, entries(frontier, first + (strides * states).sum(1)), floor).value

    states = jnp.asarray(grid(contraction.sliced), np.int32)
    if contraction.slices == 1:
        return run.value + value(states[0])
    return run.value + log_sum(lax.map(jax.checkpoint(value), states))
