"""Splitting a bucket into mini-buckets (thesis Algorithm 4)."""

import math
from collections.abc import Sequence

from lifted_jax._buckets.tables import Scope
from lifted_jax._clock import Clock


def partition(scopes: Sequence[Scope], sizes: Sequence[int], largest: float, clock: Clock) -> list[list[int]]:
    """Widest first, each table goes where it adds least, if the result has at most `largest` entries."""
    covers: list[set[int]] = []
    parts: list[list[int]] = []
    for item in sorted(range(len(scopes)), key=lambda item: -math.prod(sizes[v] for v in scopes[item])):
        clock.check()
        unions = [cover.union(scopes[item]) for cover in covers]
        fitting = [i for i, union in enumerate(unions) if math.prod(sizes[v] for v in union) <= largest]
        if fitting:
            best = min(fitting, key=lambda i: len(unions[i]) - len(covers[i]))
            covers[best] = unions[best]
            parts[best].append(item)
        else:
            covers.append(set(scopes[item]))
            parts.append([item])
    return parts
