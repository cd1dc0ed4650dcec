"""How long work takes here. Every figure is measured during the run, on the machine and device at hand."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from lifted_jax._runtime.clock import Clock, OutOfTime

_PROBE_ENTRIES = 2**16  # enough to hide NumPy's overhead, and few enough to take a millisecond
_PASSES = 12  # bucket elimination with marginals costs this many passes of the probe for each entry
_ENTRIES_A_TABLE = 2000  # take as long as the Python that handles one table
_FEW_ENTRIES = 1e7  # are never long in passing
_TELLING_SECONDS = 0.02  # a shorter call is mostly overhead


def host_pace(clock: Clock) -> float:
    """Seconds for each table entry of bucket elimination, from a probe that takes a millisecond."""
    if "host" not in clock.paces:
        table = np.linspace(-9.0, 0.0, _PROBE_ENTRIES)
        out = (
            table.copy()
        )  # fresh memory would time page faults, which come and go with the allocator's state
        times = []
        for _ in range(3):
            begin = clock.now()
            np.log1p(np.exp(table, out=out), out=out)
            times.append(clock.now() - begin)
        clock.paces["host"] = _PASSES * max(min(times), 1e-6) / _PROBE_ENTRIES
    return clock.paces["host"]


def table_seconds(clock: Clock) -> float:
    """The seconds of Python that one table or one bucket takes, however small it is."""
    return _ENTRIES_A_TABLE * host_pace(clock)


def has_time_for(entries: float, clock: Clock) -> bool:
    """Whether a step on the host that cannot be interrupted, and is worth this many entries, would end in time."""
    return entries < _FEW_ENTRIES or entries * host_pace(clock) < clock.remaining + 0.05 * clock.limit + 1


def check_time_for(entries: float, clock: Clock) -> None:
    """Ends the run now, if such a step would end it late."""
    if not has_time_for(entries, clock):
        raise OutOfTime


def device_pace(clock: Clock, kernel: str) -> float:
    """Seconds for a unit of a compiled kernel's work. Until it has been timed, a unit counts as a host entry."""
    return clock.paces.get(kernel) or host_pace(clock)


def affordable(clock: Clock, kernel: str, work: float, wanted: float) -> np.int32:
    """How many of the wanted iterations, each of this much work, surely fit in the time left. At least one."""
    return np.int32(max(1, min(wanted, clock.remaining / (2 * work * device_pace(clock, kernel)))))


@contextmanager
def measuring(clock: Clock, kernel: str, work: float) -> Iterator[None]:
    """Notes the pace of calls that do at most this much work in all."""
    before = clock.seconds["optimise"]
    yield
    note_pace(clock, kernel, work, clock.seconds["optimise"] - before)


def note_pace(clock: Clock, kernel: str, work: float, seconds: float) -> None:
    if seconds > _TELLING_SECONDS:
        clock.paces[kernel] = seconds / work
