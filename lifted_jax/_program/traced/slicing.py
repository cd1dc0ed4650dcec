"""A contraction's value in JAX, in float64."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lifted_jax._arrays import grid, starts
from lifted_jax._program.loops import Rolled, rolled
from lifted_jax._program.semirings import FLOOR
from lifted_jax._program.slicing import Contraction
from lifted_jax._program.traced.arrays import entries, log_sum
from lifted_jax._program.traced.run import Trace
from lifted_jax._program.traced.semirings import TracedProbabilities


def trace_slice(contraction: Contraction, own: Array, floor: Array) -> Trace:
    """The heavy program on one slice's entries."""
    heavy, sizes = contraction.heavy, np.array([math.prod(each.shape) for each in contraction.heavy.inputs])
    # The inputs are many, so they are scaled all at once.
    owner = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    tops = jax.ops.segment_max(lax.stop_gradient(own), owner, len(sizes), indices_are_sorted=True)
    parts = jnp.split(jnp.exp(own - tops[owner]) + floor, starts(sizes)[1:-1].tolist())
    inputs = [part.reshape(1, *each.shape) for part, each in zip(parts, heavy.inputs, strict=True)]
    run = Trace(rolled(heavy, windows=False), inputs, jnp.zeros_like(floor), TracedProbabilities(floor))
    is_scalar = [not each.shape for each in heavy.inputs]
    run.tops.append(
        (np.arange(len(sizes)), jnp.where(np.array(is_scalar), entries(own, starts(sizes)[:-1]), tops))
    )
    return run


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
