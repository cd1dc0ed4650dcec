"""Whether numerical work runs as a compiled program on JAX's default device, or in NumPy on the host.

This module loads no JAX.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from lifted_jax._errors import InputError, shown
from lifted_jax._runtime.clock import Clock

_VARIABLE = "LIFTED_JAX_COMPILE"


def always_compiles() -> bool:
    """Whether the user has asked for compiled programs wherever there are any, however quick the host would be."""
    setting = os.environ.get(_VARIABLE) or "auto"
    if setting not in ("auto", "always"):
        raise InputError(f"{_VARIABLE} must be auto or always, not {shown(setting)}")
    return setting == "always"


def prefers_compiled() -> bool:
    """Whether work that repeats should be compiled: because the user asks, or JAX is loaded and has an accelerator."""
    return always_compiles() or ("jax" in sys.modules and has_accelerator())


def has_accelerator() -> bool:
    """Whether JAX's default device is no CPU. JAX is loaded only if it has a plugin for one."""
    if "jax" not in sys.modules and not any(map(find_spec, ("jax_plugins", "libtpu"))):
        return False
    from lifted_jax._runtime import engine

    return engine.platform() != "cpu"


@contextmanager
def quicker_side(clock: Clock, kernel: str, work: float) -> Iterator[bool]:
    """Whether one of many like pieces of work should be compiled. Both sides are timed, and the quicker wins."""
    on_host, on_device = (clock.paces.get(f"{kernel} {side}", 0.0) for side in (False, True))
    is_open = prefers_compiled() and not clock.compiling_is_over
    compiled, begin = is_open and (always_compiles() or on_device < on_host), clock.busy
    yield compiled
    clock.paces[f"{kernel} {compiled}"] = (clock.busy - begin) / max(work, 1.0)
