"""What the controller needs to know of JAX, which a run on the host alone never loads."""

import sys


def device_name() -> str:
    if "jax" not in sys.modules:
        return "cpu"
    from lifted_jax._runtime.engine import platform

    return platform()
