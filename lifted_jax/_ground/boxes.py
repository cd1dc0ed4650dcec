"""Box propagation (Mooij and Kappen 2008): messages that are intervals.

A *box* bounds the log probability of each of a variable's states from both sides. A factor turns its other
variables' boxes into an upper bound on the log ratio between any two states of one variable.

A zero in a table is read as the limit of a small number. So wherever the limit is not determined, as in 0/0,
the bound is the one that holds for any distribution. Every result is moved outwards by its rounding.
"""

import numpy as np

from lifted_jax._arrays import Floats, Ints
from lifted_jax._numerics import INPUT_ROUNDINGS, ROUNDING

_ROUNDINGS = INPUT_ROUNDINGS + 16


def _size(values: Floats) -> Floats:
    return np.where(np.isfinite(values), np.abs(values), 0.0)


def _with_nothing(logs: Floats) -> Floats:
    """The running totals along the first axis, from that of no entry."""
    totals = np.full((len(logs) + 1, *logs.shape[1:]), -np.inf)
    totals[1] = logs[0]
    for entry in range(1, len(logs)):
        np.logaddexp(totals[entry], logs[entry], out=totals[entry + 1])
    return totals


def ratio_bounds(tables: Floats, table: Ints, low: Floats, high: Floats, terms: Ints) -> Floats:
    """The most that log E f(a, y) - log E f(b, y) can be, by states a and b and by factor.

    Args:
        tables: The distinct log tables f, by y, by the variable's state and by table.
        table: Of each factor.
        low, high: The box on y, by its joint state and by factor.
        terms: How many such bounds each will be added to.
    """
    entries, states, _ = tables.shape
    a, b = np.nonzero(~np.eye(states, dtype=bool))
    tops = np.nan_to_num(tables.max((0, 1)), neginf=0.0)
    above, below = tables[:, a] - tops, tables[:, b] - tops
    rounding = ROUNDING * (_ROUNDINGS + 2 * entries + terms)
    with np.errstate(invalid="ignore"):
        ratios = above - below
        undetermined = np.isnan(ratios)
        ratios[undetermined] = 0.0
        # The best corner of the box is high where the ratio is above some threshold, and low elsewhere.
        order = np.argsort(-ratios, 0)
        ratios, undetermined, above, below = (
            np.take_along_axis(part, order, 0)[..., table] for part in (ratios, undetermined, above, below)
        )
        low, high = (side[order[..., table], np.arange(len(table))] for side in (low, high))
        top, bottom = (
            np.logaddexp(_with_nothing(high + part), _with_nothing((low + part)[::-1])[::-1])
            for part in (above, below)
        )
        corners = (top - bottom + rounding * (_size(top) + _size(bottom))).max(0)
    ratios = ratios + rounding * (_size(above) + _size(below))
    possible = high > -np.inf
    possible |= (possible & undetermined).any(0)
    bounds = np.zeros((states, states, len(table)))
    bounds[a, b] = np.fmin(corners, np.where(possible, ratios, -np.inf).max(0))
    bounds[a, b] += rounding * (1 + 2 * np.abs(tops)[table])
    return bounds


def box(unary: Floats, ratios: Floats) -> tuple[Floats, Floats]:
    """Lower and upper bounds on each log marginal, by state and variable.

    They come from the unary tables and the sums of the factors' `ratio_bounds`.
    """
    forbidden = unary == -np.inf
    sizes = _size(unary)
    rounding = _ROUNDINGS * ROUNDING
    with np.errstate(invalid="ignore"):
        ratios = ratios + (unary[:, None] - unary) + rounding * (sizes[:, None] + sizes)
    ratios[np.isnan(ratios)] = np.inf
    ratios[np.diag_indices(len(unary))] = 0.0
    # A state that its own table forbids is no part of the limit.
    low = -np.logaddexp.reduce(np.where(forbidden[:, None], -np.inf, ratios), 0)
    high = -np.logaddexp.reduce(np.where(forbidden, -np.inf, -ratios), 1)
    low, high = (np.where(forbidden, -np.inf, side) for side in (low, high))
    rounding *= len(unary)
    return low - rounding * (1 + _size(low)), np.minimum(high + rounding * (1 + _size(high)), 0.0)
