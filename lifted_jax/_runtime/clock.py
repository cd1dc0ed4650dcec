"""Deadlines, and where the time went."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# The package imports this module first, so the command line can count its imports.
IMPORTED = time.monotonic()
INTERRUPTED = threading.Event()  # while it is set, no clock has time left


class OutOfTime(Exception):
    """The deadline passed while a structure was being built."""


class Overdue(OutOfTime):
    """One piece of work has had all the time that it was allowed, though the run has more."""


class Clock:
    """A time limit in seconds, counted from `start`.

    Attributes:
        seconds: Spent on each activity.
        paces: Measured seconds for a unit of each kind of work.
        device: The platform that compiled work has run on. Until some has, it is the host's.
        compiling_is_over: Whether a compilation has been refused for lack of time.
        is_strict: Whether a compilation is left at the deadline. Otherwise it is awaited a little longer.
    """

    def __init__(
        self, limit: float, start: float | None = None, now: Callable[[], float] = time.monotonic
    ) -> None:
        self.limit = limit
        self.now = now
        self.start = now() if start is None else start
        self.seconds: dict[str, float] = dict.fromkeys(("read", "structure", "compile", "optimise"), 0.0)
        self.paces: dict[str, float] = {}
        self.device = "cpu"
        self.compilations = 0
        self.longest_compilation = 0.0
        self.compiling_is_over = False
        self.is_strict = False
        self._due = math.inf
        self._counted = 0.0  # by `timing`, imports included

    @property
    def busy(self) -> float:
        """The time elapsed, but for compiling and importing."""
        importing = self._counted - sum(self.seconds.values())
        return self.elapsed - self.seconds["compile"] - importing

    @property
    def elapsed(self) -> float:
        return self.now() - self.start

    @property
    def remaining(self) -> float:
        return 0.0 if INTERRUPTED.is_set() else self.limit - self.elapsed

    def part(self, share: float) -> "Clock":
        """A clock with this share of the time that is left, which shares the measured paces."""
        part = Clock(share * max(self.remaining, 0), now=self.now)
        part.paces = self.paces
        return part

    def check(self) -> None:
        if self.remaining <= 0:
            raise OutOfTime
        if self._due < math.inf and self.elapsed > self._due:
            raise Overdue

    @contextmanager
    def allowing(self, seconds: float) -> Iterator[None]:
        """Makes `check` raise `Overdue` once this long has passed. The time that `remaining` gives is not changed."""
        before, self._due = self._due, min(self._due, self.elapsed + seconds)
        try:
            yield
        finally:
            self._due = before

    @contextmanager
    def strictly(self, is_strict: bool = True) -> Iterator[None]:
        """Makes the clock strict for a while, where an answer does not hang on what is compiled."""
        before, self.is_strict = self.is_strict, self.is_strict or is_strict
        try:
            yield
        finally:
            self.is_strict = before

    @contextmanager
    def timing(self, activity: str | None) -> Iterator[None]:
        """Counts the time that no inner `timing` does. None is for imports."""
        begin = self.now()
        counted_before = self._counted
        try:
            yield
        finally:
            seconds = self.now() - begin - (self._counted - counted_before)
            self._counted += seconds
            if activity:
                self.seconds[activity] += seconds
