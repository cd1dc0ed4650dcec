"""The policy for log 0 and for rounding, which every method follows. docs/guarantees.md gives the reasons.

Log 0 is -inf wherever a lower bound or an exact value is worked out on the host. It has two stand-ins.
`LOG_ZERO` is for code that only adds: it is so low that its exponential is exactly 0. `floored` is for
code that also subtracts: it changes the model, so it serves upper bounds and estimates alone.
"""

import math
from typing import Any

import numpy as np

from lifted_jax._arrays import Floats, Sparse

ROUNDING = 2.0**-53  # the largest relative error of one float64 operation

# A model's numbers are at most 1e50 and its counts under 1e25, so no possible world scores near this.
LOG_ZERO = -1e100
_LEAST_SCORE = 1e-20 * LOG_ZERO

_FLOOR_DEPTH = 100.0  # nats, at least
_FEW_TERMS = 100_000  # are added exactly in Python

# Operations that a table entry has passed through before a method sees it, with some to spare.
INPUT_ROUNDINGS = 16
# Marginals count as exact while the allowance on the scores that compete is under this.
MARGINAL_TOLERANCE = 1e-2


def precision(value: float) -> float:
    """How far a bound on this value may miss it, and how close two bounds are when they meet."""
    return 1e-6 + 1e-13 * abs(value) if math.isfinite(value) else 0.0


def is_log_zero(value: Any) -> Any:
    """Whether a value that was computed with `LOG_ZERO` stands for -inf."""
    return value < _LEAST_SCORE


def floored(potentials: Any, terms: float, xp: Any = np) -> Any:
    """The potentials with each -inf raised to a finite floor, which can only raise ln Z and the MAP value.

    The floor is meant to outweigh what that many `terms` can gain, but stays shallow enough to be subtracted.
    `xp` is NumPy or jax.numpy.
    """
    finite = xp.where(potentials == -np.inf, 0.0, potentials)
    least = finite.min(initial=0.0)
    spread = finite.max(initial=0.0) - least
    depth = _FLOOR_DEPTH + xp.minimum(terms * spread, xp.maximum(1e6, 4 * spread))
    return xp.where(potentials == -np.inf, least - depth, potentials)


def allowance(roundings: Any, gains: Any, value: Any, log_worlds: Any) -> Any:
    """The most that rounding can move a log-sum or a maximum of scores, each a sum of table entries.

    A world's entries have a total size of at most 2 × gains - score, and the worlds that count score at
    least value - log_worlds. So a very negative entry costs nothing unless it is part of the answer.

    Args:
        roundings: The most operations that any entry passes through.
        gains: The sum over tables of the largest entry, where that is positive.
        value: The computed result.
        log_worlds: At least the log of the number of worlds.
    """
    return (roundings + INPUT_ROUNDINGS) * ROUNDING * (2 * gains + abs(value) + log_worlds)


def potentials_of(forms: Sparse, values: Floats) -> Floats:
    """Computes `forms @ values`, each entry accurate to its own size, however large the terms that cancel in it."""
    potentials = forms @ values
    finite_values = np.where(np.isfinite(values), values, 0.0)
    lengths = np.diff(forms.indptr)
    if lengths.max(initial=0) <= 1:
        return potentials
    sizes = abs(forms) @ np.abs(finite_values)
    cancelling = (lengths > 1) & (lengths * sizes > 8 * np.abs(potentials))
    rows = np.flatnonzero(cancelling & np.isfinite(potentials))
    if lengths[rows].sum() > _FEW_TERMS:
        potentials[rows] = _compensated(forms[rows], finite_values, sizes[rows])
        rows = rows[16 * ROUNDING * lengths[rows].astype(float) ** 2 * sizes[rows] > np.abs(potentials[rows])]
    chosen = forms[rows]
    parts = _exact_products(chosen.data, finite_values[chosen.indices]).ravel().tolist()
    ends = (4 * chosen.indptr).tolist()
    potentials[rows] = [math.fsum(parts[ends[i] : ends[i + 1]]) for i in range(len(rows))]
    return potentials


def _compensated(forms: Sparse, values: Floats, sizes: Floats) -> Floats:
    """Products with rows that are not empty, as if in twice the precision. `sizes` bound each row's terms in all.

    The terms' leading bits add up exactly. The rest, with what rounding took from each product, is under 16 roundings
    of the size for each term, and is added plainly.
    """
    right = values[forms.indices]
    products, parts = forms.data * right, _exact_products(forms.data, right).reshape(-1, 4).T
    lost = parts[0] - products + parts[1] + parts[2] + parts[3]  # exact, in this order (Dekker)
    shift = np.repeat(np.ldexp(4.0, np.frexp(sizes)[1]), np.diff(forms.indptr))
    leading = (products + shift) - shift
    first = forms.indptr[:-1]
    return np.add.reduceat(leading, first) + np.add.reduceat(products - leading + lost, first)


def _exact_products(left: Floats, right: Floats) -> Floats:
    """Four floats for each pair, which add up to its product with no rounding (Veltkamp's splitting)."""

    def halves(numbers: Floats) -> Floats:
        scaled = numbers * (2.0**27 + 1)
        high = scaled - (scaled - numbers)
        return np.column_stack([high, numbers - high])

    return halves(left)[:, :, None] * halves(right)[:, None, :]
