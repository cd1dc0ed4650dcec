"""The iterations that scale a matching's weights to be doubly stochastic. No bound needs them to have converged."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Floats, Ints, totals
from lifted_jax._methods.exclusion.matching import Bipartite
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning

_LEAST_LOG = -600.0  # of a probability, so that none underflows
_GREATEST_LOG = (
    -1e-4
)  # of a probability at which the entropy bound is linearised, since its slope cancels at 1
_LONGEST_STEP = 30.0  # of a price


class Scaled(NamedTuple):
    """A log-probability for each edge, a price for each column, and a row's mean distance from convergence."""

    logs: Floats
    prices: Floats
    residual: float


def converged(steps: Iterator[Scaled], until: float, clock: Clock) -> Scaled:
    """The first step that has settled, or the one at which the clock passes `until`."""
    for number, scaled in enumerate(steps):
        clock.check()
        if (
            scaled.residual < tuning.SCALING_RESIDUAL
            or number >= tuning.SCALING_STEPS
            or clock.elapsed > until
        ):
            return scaled
    raise AssertionError("the steps have no end")


def _normalised(graph: Bipartite, logits: Floats) -> tuple[Floats, Floats]:
    """The softmax of each row: its logs, and itself."""
    logs = (logits - graph.row_maxima(logits)[graph.row]).clip(_LEAST_LOG)
    chances = np.exp(logs)
    sums = graph.row_sums(chances)
    return logs - np.log(sums)[graph.row], chances / sums[graph.row]


def sinkhorn_steps(graph: Bipartite, prices: Floats) -> Iterator[Scaled]:
    """Sinkhorn's scaling, in which an optional column's price is never negative."""
    floor = np.where(graph.optional, 0.0, -np.inf)
    while True:
        logs, chances = _normalised(graph, graph.score - prices[graph.column])
        mass = graph.column_sums(chances)
        old, prices = prices, np.maximum(prices + np.log(mass).clip(-_LONGEST_STEP), floor)
        yield Scaled(logs, prices, float(np.abs(prices - old).sum()) / graph.rows)


def entropy_slopes(logs: Floats) -> tuple[Floats, Floats, Floats]:
    """A log-probability ln x near each of these, and the two terms of the slope of -x ln x / (1 - x) there."""
    logs = logs.clip(_LEAST_LOG, _GREATEST_LOG)
    inverse = -1 / np.expm1(logs)
    return logs, -logs * inverse**2, -inverse


def sharpening(logs: Floats) -> Floats:
    """What the entropy bound's slope has beyond that of -x ln x. It rises from 0 to 1.5."""
    logs, first, second = entropy_slopes(logs)
    return first + second + logs + 1


def entropy_steps(graph: Bipartite, prices: Floats) -> Iterator[Scaled]:
    """Ascends the entropy bound: each step scales the weights once, with its convex part linearised."""
    extra = np.zeros(len(graph.row))
    while True:
        logs, chances = _normalised(graph, graph.score + extra - prices[graph.column])
        idle = np.exp(np.where(graph.optional, -1 - prices, -np.inf).clip(None, -_LEAST_LOG))
        step = np.log(graph.column_sums(chances) + idle).clip(-_LONGEST_STEP, _LONGEST_STEP)
        old, extra = extra, sharpening(logs)
        yield Scaled(logs, prices, float(np.abs(step).sum() + chances @ np.abs(extra - old)) / graph.rows)
        prices = prices + step


def shares(label: Ints, logits: Floats, count: int) -> tuple[Floats, Floats, Floats]:
    """A softmax x over each label, which has two entries or more: ln x, ln (1 - x), and each label's log-sum.

    Neither log loses precision where x is near 1. A share under e^-600 is raised to that.
    """
    top = np.full(count, -np.inf)
    np.maximum.at(top, label, logits)
    logs = (logits - top[label]).clip(_LEAST_LOG)
    is_top = logs == 0
    lesser = np.where(is_top, 0.0, np.exp(logs))
    rest = totals(label, lesser, count) + (np.bincount(label[is_top], minlength=count) - 1)
    sums = np.log1p(rest)
    others = np.log(rest[label] + (~is_top - lesser))
    return logs - sums[label], others - sums[label], top + sums


def bethe_steps(graph: Bipartite, prices: Floats) -> Iterator[Scaled]:
    """Belief propagation, whose fixed point maximises Bethe's free energy, which is concave here (Vontobel 2013)."""
    spare, edges = np.flatnonzero(graph.optional), len(graph.row)
    label, offers = np.append(graph.column, spare), -prices[graph.column]
    while True:
        logs, others, _ = shares(graph.row, graph.score + offers, graph.rows)
        bids = logs - others - offers
        by_column, rivals, sums = shares(label, np.append(bids, np.zeros(len(spare))), graph.columns)
        yield Scaled(
            logs, sums - 1, float(np.abs(np.exp(logs) - np.exp(by_column[:edges])).sum()) / graph.rows
        )
        offers = offers + tuning.MATCHING_STEP * (-rivals[:edges] - sums[graph.column] - offers)
