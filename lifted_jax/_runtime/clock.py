"""Deadlines, and where the time went."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# The package imports this module first, so the command line can count its imports.
IMPORTED = time.monotonic()


class OutOfTime(Exception):
    """The deadline passed while a structure was being built."""


class Clock:
    def __init__(
        self, limit: float, start: float | None = None, now: Callable[[], float] = time.monotonic
    ) -> None:
        self.limit, self.now = limit, now
        self.start = now() if start is None else start
        self.seconds: dict[str, float] = dict.fromkeys(("read", "structure", "compile", "optimise"), 0.0)
        self._counted = 0.0
        self.paces: dict[str, float] = {}  # measured seconds for a unit of each kind of work
        self.compilations, self.longest_compilation = 0, 0.0

    @property
    def busy(self) -> float:
        """The time elapsed, but for compiling and importing."""
        return self.elapsed - self.seconds["compile"] - (self._counted - sum(self.seconds.values()))

    @property
    def elapsed(self) -> float:
        return self.now() - self.start

    @property
    def remaining(self) -> float:
        return self.limit - self.elapsed

    def check(self) -> None:
        if self.remaining <= 0:
            raise OutOfTime

    @contextmanager
    def timing(self, activity: str | None) -> Iterator[None]:
        """Counts the time that no inner `timing` does. None is for imports."""
        begin, counted = self.now(), self._counted
        try:
            yield
        finally:
            own = self.now() - begin - (self._counted - counted)
            self._counted += own
            if activity:
                self.seconds[activity] += own
