"""A progress bar over the time limit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lifted_jax._runtime.clock import Clock


@contextmanager
def progress_bar(clock: Clock, shown: bool | None) -> Iterator[Callable[[str], None]]:
    """Gives a function that shows a status. With `shown` None, the bar appears only on a terminal."""
    from tqdm.auto import tqdm  # slow to import in a notebook

    layout = "{percentage:3.0f}%|{bar}| {n:.0f} s{postfix}"
    total = min(clock.limit, 1e9)
    hidden = None if shown is None else not shown
    with tqdm(total=total, disable=hidden, leave=False, bar_format=layout) as bar:

        def show(status: str) -> None:
            bar.set_postfix_str(status, refresh=False)
            bar.update(min(clock.elapsed, total) - bar.n)

        yield show
