"""One bound on several devices: each has some of the regions, and all of the parameters."""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from lifted_jax._errors import InputError, shown
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock

AXIS = "regions"
WHOLE = PartitionSpec()
SPLIT = PartitionSpec(AXIS)


def flat_mesh(mesh: Any) -> Mesh:
    """A mesh with all the devices of a user's mesh along one axis."""
    if not isinstance(mesh, Mesh) or mesh.empty:
        raise InputError(f"the mesh must be a jax.sharding.Mesh with devices, not {shown(mesh)}")
    if (
        mesh.is_multi_process
        and len({device.process_index for device in mesh.devices.flat}) < jax.process_count()
    ):
        raise InputError("a mesh must have devices of this process alone, or of every process")
    return Mesh(mesh.devices.ravel(), (AXIS,))


def place(tree: Any, specs: Any, mesh: Mesh | None) -> Any:
    if mesh is None:
        return engine.upload(tree)

    def spread(spec: PartitionSpec, part: Any) -> Any:
        sharding = NamedSharding(mesh, spec)
        return jax.tree.map(lambda a: jax.make_array_from_callback(a.shape, sharding, a.__getitem__), part)

    with jax.enable_x64(True):
        return jax.tree.map(spread, specs, jax.tree.map(np.atleast_1d, tree))


def split(array: jax.Array, mesh: Mesh) -> jax.Array:
    """A traced array, of which each device works out a part of the longest axis."""
    spec = PartitionSpec(*[None] * int(np.argmax(array.shape)), AXIS)
    return jax.lax.with_sharding_constraint(array, NamedSharding(mesh, spec))


def clock_and_mesh(limit: float, mesh: Any) -> tuple[Clock, Mesh | None]:
    if mesh is None:
        return Clock(limit), None
    mesh = flat_mesh(mesh)
    return Clock(limit, now=timer(mesh)), mesh


def timer(mesh: Mesh) -> Callable[[], float]:
    """The source of the time on a mesh.

    Processes that share a mesh must take the same decisions, so all read the first one's clock.
    """
    if not mesh.is_multi_process:
        return time.monotonic

    def now() -> float:
        with jax.enable_x64(True):
            return float(multihost_utils.broadcast_one_to_all(np.float64(time.monotonic())))

    return now
