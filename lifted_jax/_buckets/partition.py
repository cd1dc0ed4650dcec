"""Splitting a bucket into mini-buckets (thesis Algorithm 4), on ground and lifted models alike."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Floats, Ints, join
from lifted_jax._program.builder import Scope
from lifted_jax._runtime.clock import Clock

_USED = 0.05  # of a pair's coupling is left once a mini-bucket has closed a cycle through it
_MOST_NEIGHBOURS = 2000  # whose couplings are looked up


class Couplings:
    """How strongly each pair of variables interacts. `partition` uses it up, so that the pairs it picks vary."""

    def __init__(self, count: int, firsts: Ints, seconds: Ints, amounts: Floats) -> None:
        pairs = sparse.csr_array((amounts, (firsts, seconds)), shape=(count, count))
        self.amounts = np.append(0.0, pairs.data)
        self._place = sparse.csr_array(
            (1 + np.arange(pairs.nnz), pairs.indices, pairs.indptr), shape=pairs.shape
        )

    def places(self, variables: Ints) -> Ints:
        """The position in `amounts` of each pair of these variables."""
        places = self._place[variables][:, variables].toarray()
        return places + places.T


def partition(
    scopes: Sequence[Scope],
    strengths: Sequence[float],
    widths: Floats,
    room: float,
    clock: Clock,
    couplings: Couplings | None = None,
) -> list[list[int]]:
    """Grows each mini-bucket by the table that closes the strongest cycles for the variables that it adds.

    Args:
        scopes: Of the bucket's tables. Each begins with the bucket's own variable.
        strengths: How far each table is from a sum of unary ones.
        widths: By variable: 1 under an i-bound, or the log of its size under a limit on entries.
        room: For the total width of a mini-bucket's other variables.
    """
    neighbours, local = np.unique(join(np.array(scope[1:]) for scope in scopes), return_inverse=True)
    width = widths[neighbours]
    lengths = np.array([len(scope) - 1 for scope in scopes])
    strength = np.array(strengths)
    order = np.lexsort((-strength, -lengths))
    if width.sum() <= room:
        return [order.tolist()]
    owner = np.repeat(np.arange(len(scopes)), lengths)
    members = np.split(local, np.cumsum(lengths)[:-1])
    pair = couplings.places(neighbours) if couplings and len(neighbours) <= _MOST_NEIGHBOURS else None
    left = np.ones(len(scopes), bool)
    parts = []
    for chosen in order.tolist():
        if not left[chosen]:
            continue
        missing = np.ones(len(neighbours), bool)
        pull = np.zeros(len(neighbours))  # each variable's coupling to those that the mini-bucket has
        while True:
            clock.check()
            new = members[chosen][missing[members[chosen]]]
            missing[new] = False
            if couplings and pair is not None:
                pull += couplings.amounts[pair[new]].sum(0)
            extra, extra_width, pulled = (
                np.bincount(owner, (missing * by)[local], len(left)) for by in (1, width, pull)
            )
            fits = order[(left & (extra > 0) & (extra_width <= room - width @ ~missing))[order]]
            if not len(fits):
                break
            gain = np.minimum(pulled[fits], (~missing).sum() * strength[fits])
            gain += strength[fits] * (lengths[fits] - extra[fits] + 1e-3)
            chosen = fits[np.argmax(gain / extra[fits])]
        inside = order[(left & (extra == 0))[order]]
        left[inside] = False
        parts.append(inside.tolist())
        if couplings and pair is not None:
            couplings.amounts[pair[np.ix_(~missing, ~missing)]] *= _USED
    return parts
