"""Bounds on a probability, as a ratio of bounds on Z."""

import math

import numpy as np
import scipy

from lifted_jax._errors import Contradiction, Refusal, unsatisfiable, within_limits
from lifted_jax._ground.fields import at_its_weights
from lifted_jax._models.model import Model
from lifted_jax._models.theory import Formula
from lifted_jax._numerics import ROUNDING
from lifted_jax._queries.cases import Interval, as_tree, leaves, questions
from lifted_jax._queries.events import conditioned, event_of, opposite
from lifted_jax._queries.runs import Runs

_IMPOSSIBLE = -math.inf, -math.inf
_UNKNOWN = -math.inf, math.inf
_FEW_QUESTIONS = 3  # in an event that is split into cases, each of which takes a run
_HOPELESS = 100.0  # nats of width, which leave a ratio anywhere between 0 and 1 unless the event is very rare


def _log_partition(model: Model, event: Formula | None, gap: float, runs: Runs) -> Interval:
    """A strict interval on ln Z given the event."""
    try:
        case = conditioned(model, event) if event else model
        return runs.log_partition(case, gap, _HOPELESS)._run.bounds.strict
    except Contradiction:
        return _IMPOSSIBLE


def _is_statable(model: Model, event: Formula) -> bool:
    try:
        return not isinstance(within_limits(conditioned, model, event), Refusal)
    except Contradiction:
        return True


def _cases(model: Model, event: Formula) -> tuple[list[Formula], list[Formula]]:
    """Splits the event, and its opposite, into cases. The opposite has none if it is too wide a factor.

    A few conjunctions of literals are better than one formula, since evidence never makes a model harder.
    """
    if questions(event.tree, _FEW_QUESTIONS):
        found = [(event_of(as_tree(path)), truth) for path, truth in leaves(event.tree)]
        return [case for case, truth in found if truth], [case for case, truth in found if not truth]
    return [event], [opposite(event)] if _is_statable(model, opposite(event)) else []


def _total(intervals: list[Interval]) -> Interval:
    low, high = np.logaddexp.reduce([_IMPOSSIBLE, *intervals]).tolist()
    # Each addition rounds the total.
    slack = [
        2 * (len(intervals) - 1) * ROUNDING * abs(side) if math.isfinite(side) else 0.0
        for side in (low, high)
    ]
    return low - slack[0], high + slack[1]


def ratio_bounds(model: Model, event: Formula, gap: float, runs: Runs, unless_hopeless: bool) -> Interval:
    """Bounds a probability by ln Z given the event, and given its opposite or else given nothing."""
    own, others = _cases(model, event)
    has_opposite = bool(others or questions(event.tree, _FEW_QUESTIONS))
    cases = [*own, *others] if has_opposite else [*own, None]

    def both(model: Model) -> tuple[Interval, Interval]:
        found = []
        for case in cases:
            found.append(_log_partition(model, case, gap, runs.part(1 / (len(cases) - len(found)))))
            if unless_hopeless and found[-1][1] - found[-1][0] > _HOPELESS:
                return _UNKNOWN, _UNKNOWN
        return _total(found[: len(own)]), _total(found[len(own) :])

    # What masks add to both Z is left out. That is sound only once a world is known to avoid them.
    hardened = at_its_weights(model, runs.clock)
    (low, high), (other_low, other_high) = both(hardened.model if hardened else model)
    if hardened and low == other_low == -math.inf:
        (low, high), (other_low, other_high) = both(model)
    if high == other_high == -math.inf:
        raise unsatisfiable()
    of_log_ratio = scipy.special.expit if has_opposite else lambda log: math.exp(min(log, 0.0))
    least = 1.0 if other_high == -math.inf else of_log_ratio(low - other_high)
    return float(least), 0.0 if high == -math.inf else float(of_log_ratio(high - other_low))
