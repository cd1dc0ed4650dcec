"""Writing tables as a UAI file, with all their digits."""

import math
from collections.abc import Iterator

import numpy as np

from lifted_jax._arrays import Floats, Ints
from lifted_jax._errors import LimitError
from lifted_jax._formats.graphs import LOG_OF_ZERO

_LARGEST_LOG = 700  # whose exp is still a float
_MOST_PARTS = 100_000  # of one table, so that a huge entry cannot fill the disk


def uai_lines(sizes: Ints, groups: list[tuple[Ints, Floats]], log: bool) -> Iterator[str]:
    """Yields the lines of a UAI file.

    `groups` has scopes with a log table for each. A table too large for a float goes in equal parts.
    """
    factors = []
    for scopes, tables in groups:
        for scope, table in zip(scopes.tolist(), tables, strict=True):
            largest = 0 if log else np.abs(table[np.isfinite(table)]).max(initial=0)
            parts = max(1, math.ceil(largest / _LARGEST_LOG))
            if parts > _MOST_PARTS:
                limit = _LARGEST_LOG * _MOST_PARTS
                raise LimitError(f"a UAI file cannot hold a score past {limit:.0e} in one table; name it .LG")
            factors += [(scope, table.ravel() / parts)] * parts
    yield f"MARKOV\n{len(sizes)}\n{' '.join(map(str, sizes))}\n{len(factors)}\n"
    yield from (" ".join(map(str, [len(scope), *scope])) + "\n" for scope, _ in factors)
    for _, table in factors:
        entries = np.maximum(table, LOG_OF_ZERO) if log else np.exp(table)
        yield f"\n{table.size}\n{' '.join(map(repr, entries.tolist()))}\n"
