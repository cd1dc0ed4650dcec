"""Programs that the host hands to JAX's default device, or to a mesh. They answer as the host's own passes do."""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from lifted_jax._arrays import Floats, Ints, join, unravel
from lifted_jax._numerics import is_log_zero
from lifted_jax._program.loops import Rolled
from lifted_jax._program.rounding import value_of
from lifted_jax._program.semirings import FLOOR
from lifted_jax._program.slicing import Contraction, Slice
from lifted_jax._program.steps import Program
from lifted_jax._program.traced.arrays import floored, take
from lifted_jax._program.traced.run import Trace
from lifted_jax._program.traced.slicing import trace_slice
from lifted_jax._program.traced.windows import fill
from lifted_jax._program.windows import Windows, lay_out
from lifted_jax._runtime import engine, sharding
from lifted_jax._runtime.clock import Clock

_PROBE_SIDE = 2**7  # its tensor has three such axes, and so is about the least that fills a GPU


def _with_tops(run: Trace) -> tuple[Array, Array]:
    """The value, and the top of every table by number."""
    numbers, tops = zip(*run.tops, (run.program.first[run.program.unit], run.zero[None]), strict=True)
    return run.value, take(jnp.concatenate(tops), np.argsort(join(numbers)))


def _true_zeros(tops: Floats) -> Floats:
    return np.where(is_log_zero(tops), -np.inf, tops)


def _both_passes(wanted: list[Array], others: list[Array], rolled: Rolled) -> tuple[list[Array], Array]:
    def value(wanted: list[Array]) -> tuple[Array, Array]:
        return _with_tops(Trace(rolled, list(map(floored, wanted + others)), jnp.zeros(())))

    return jax.grad(value, has_aux=True)(wanted)


class DevicePass:
    """A run of a program on the device.

    It goes forward and backward at once, for the first `count` inputs, which have a row for each item.
    """

    def __init__(self, rolled: Rolled, inputs: list[Floats], count: int, clock: Clock) -> None:
        self._beliefs, tops = engine.run(clock, _both_passes, inputs[:count], inputs[count:], rolled=rolled)
        self.value = value_of(rolled.program, _true_zeros(tops), math.inf)

    def backward(self, wanted: Collection[int], clock: Clock) -> tuple[list[Floats], float]:
        return [self._beliefs[source] for source in wanted], 0.0

    def decode(self, wanted: Collection[int], worlds: Ints, pick: Any, clock: Clock) -> list[Ints]:
        """The one best world, whatever is asked for."""
        beliefs = self.backward(wanted, clock)[0]
        return [unravel(own.reshape(len(own), -1).argmax(1), own.shape[1:]).T[..., None] for own in beliefs]


def _slices(entries: Array, contraction: Contraction) -> tuple:
    def value(own: Array, floor: Array) -> tuple[Array, Array]:
        return _with_tops(trace_slice(contraction, floored(own), floor))

    return jax.vmap(jax.grad(value, (0, 1), has_aux=True), (0, None))(entries, jnp.asarray(FLOOR))


def on_device(
    contraction: Contraction, slices: Iterable[Floats], clock: Clock, mesh: Mesh | None = None
) -> Iterator[Slice]:
    """Runs the slices on the default device or, one each at a time, on those of a mesh that this process has."""
    local = mesh and Mesh(np.array(mesh.local_devices), (sharding.AXIS,))
    slices, width = iter(slices), local.size if local else 1
    while batch := list(itertools.islice(slices, width)):
        clock.check()
        entries = sharding.place(np.resize(batch, (width, len(batch[0]))), sharding.SPLIT, local)
        (beliefs, by_floor), tops = engine.run(clock, _slices, entries, contraction=contraction)
        for own, slope, own_tops in zip(beliefs[: len(batch)], by_floor, tops, strict=False):
            value = value_of(contraction.heavy, _true_zeros(own_tops), -math.log(FLOOR))
            yield Slice(value, own, FLOOR * float(slope))


def _decode_windows(inputs: Array, windows: Windows) -> tuple[Array, Array]:
    """Decodes a best world as the gradient of its value.

    Every table that no step reads is a scalar, whose entry is its top.
    """

    def value(inputs: Array) -> tuple[Array, Array]:
        memory, tops = fill(False, windows, inputs, None)
        roots = jnp.where(windows.is_scalar[windows.own, None], memory[len(memory) - len(windows.own) :], 0)
        return roots.sum(), tops.sum(0, where=windows.is_made[:, None])

    return jax.grad(value, has_aux=True)(inputs)


def best_worlds(
    program: Program, inputs: list[Floats], count: int, clock: Clock
) -> tuple[list[Ints], Floats]:
    """The likeliest entry of the first `count` inputs, which are unary, and its value, for each of a finite batch.

    The program is data, so all of about one size share one compiled loop.
    """
    with clock.timing("structure"):
        memory = lay_out(program, range(program.unit + 1, len(program.counts)), common=True)
    batch = max(own.shape[-1] for own in inputs)
    flat, values, end = np.zeros((memory.input_slots, batch)), np.zeros(batch), 0
    for own, tables in zip(program.inputs, inputs, strict=True):
        tables = tables[own.rows].reshape(len(own.rows), -1, tables.shape[-1])
        values += (tops := tables.max(1, keepdims=True)).sum((0, 1))
        if own.shape:
            flat[end : (end := end + tables[..., 0].size)] = (tables - tops).reshape(-1, tables.shape[-1])
    beliefs, tops = engine.run(clock, _decode_windows, flat, memory.windows)
    slots = (memory.base[program.first[s] : program.first[s + 1], None] - 2 for s in range(count))
    states = [
        beliefs[own + np.arange(*shape)].argmax(1) for own, shape in zip(slots, program.shapes, strict=False)
    ]
    return states, values + tops


def _probe(tensor: Array, matrix: Array) -> Array:
    product = tensor.transpose(1, 2, 0) @ matrix
    return (product / product.max()).sum()


def device_seconds(clock: Clock) -> float:
    """The default device's time for each entry that a contraction moves, with its part in the backward pass."""
    if "contraction" not in clock.paces:
        arrays, times = engine.upload((np.ones((_PROBE_SIDE,) * 3), np.ones((_PROBE_SIDE,) * 2))), []
        for _ in range(3):
            begin = clock.now()
            engine.run(clock, _probe, *arrays)
            times.append(clock.now() - begin)
        clock.paces["contraction"] = min(times) / _PROBE_SIDE**3
    return clock.paces["contraction"]
