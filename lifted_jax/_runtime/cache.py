"""Settings for a process that is ours alone, made before JAX loads. Importing the package changes none."""

import _thread
import atexit
import gc
import os
import sys
import threading
from pathlib import Path
from typing import Any


def _repeat_interrupt(lost: Any) -> None:
    """Python drops an exception in a finaliser, or in JAX's callback from the garbage collector."""
    if lost.exc_type is KeyboardInterrupt:
        threading.Timer(0.01, _thread.interrupt_main).start()
    else:
        sys.__unraisablehook__(lost)


def prepare_process() -> None:
    sys.unraisablehook = _repeat_interrupt
    # Importing and tracing make many objects and little garbage, and at the end none is worth collecting.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "lifted_jax")
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError:
            return  # a run only takes longer without it
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
