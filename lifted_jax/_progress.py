"""A progress bar over the time limit."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lifted_jax._runtime.clock import Clock

_DELAY = 1.5  # seconds before a bar that nobody asked for
_TICK = 0.25  # seconds between drawings of the bar
_LAYOUT = "{percentage:3.0f}%|{bar}| {n:.0f} s{postfix}"


def _is_watched() -> bool:
    """Whether stderr is a terminal or a notebook's cell."""
    return sys.stderr is not None and (
        sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
    )


@contextmanager
def progress_bar(clock: Clock, shown: bool | None) -> Iterator[Callable[[str], None]]:
    """Gives a function that sets the status. With `shown` None, a bar appears once a watched run turns out slow.

    A thread draws it, so that it moves during a long phase too.
    """
    if not (_is_watched() if shown is None else shown):
        yield lambda _: None
        return
    status, over = "", threading.Event()

    def show(text: str) -> None:
        nonlocal status
        status = text

    def draw() -> None:
        if not shown and over.wait(_DELAY):
            return
        from tqdm import tqdm  # slower to import than many whole runs

        total = min(clock.limit, 1e9)
        with tqdm(total=total, initial=min(clock.elapsed, total), leave=False, bar_format=_LAYOUT) as bar:
            is_last = False
            while not is_last:
                is_last = over.wait(_TICK)
                bar.n = min(clock.elapsed, total)
                bar.set_postfix_str(status)

    (thread := threading.Thread(target=draw, daemon=True)).start()
    try:
        yield show
    finally:
        over.set()
        thread.join()
