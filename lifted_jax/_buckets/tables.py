"""The log tables of a mini-bucket tree."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from lifted_jax._arrays import Floats
from lifted_jax._program.builder import Scope
from lifted_jax._program.logs import CHAINED, added, normalised


class BucketTable(NamedTuple):
    """A log table with a largest entry of 0. Its scope is places in the elimination order, ascending."""

    scope: Scope
    values: Floats
    spread: float  # how far its least finite entry is below 0
    sender: int | None = None  # the place whose bucket sent it, if it is a message


def less_tops(values: Floats) -> tuple[Floats, Floats, Floats]:
    """Tables along the first axis, each less its largest entry; those entries; and the tables' spreads."""
    flat = values.reshape(len(values), math.prod(values.shape[1:]))
    by_entry, tops, spreads = normalised(flat.T[..., None])
    return by_entry.T.reshape(values.shape), tops.ravel(), spreads


def additions(count: int) -> float:
    """The most additions that an entry passes through when `product` joins this many tables."""
    return min(count, CHAINED) + math.log2(count)


def product(tables: Sequence[BucketTable], sizes: Sequence[int]) -> tuple[Scope, Floats]:
    """The sum of log tables, on all their places."""
    scope = tuple(sorted({place for table in tables for place in table.scope}))
    aligned = [
        table.values.reshape([sizes[place] if place in table.scope else 1 for place in scope])
        for table in sorted(tables, key=lambda table: table.values.size)
    ]
    return scope, added(aligned, [sizes[place] for place in scope])
