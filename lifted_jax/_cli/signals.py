"""Ctrl-C and SIGTERM end the search, and not the writing of its result."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lifted_jax._runtime.clock import INTERRUPTED


def interrupt(*_: Any) -> None:
    """Handles a signal by stopping the run.

    Python drops an exception that is raised in a finaliser or a collector's callback, so clocks stop too.
    """
    INTERRUPTED.set()
    raise KeyboardInterrupt


@contextmanager
def handling(handler: Any) -> Iterator[None]:
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = [signal.signal(number, handler) for number in numbers]
    INTERRUPTED.clear()  # an earlier signal must not stop the pooling of marginals as they are written
    try:
        yield
    finally:
        INTERRUPTED.clear()
        for number, old in zip(numbers, before, strict=True):
            signal.signal(number, old)
