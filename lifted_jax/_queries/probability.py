"""The probability of an event: a guaranteed interval, and an estimate inside it."""

import contextlib
import sys
from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from lifted_jax._errors import (
    Contradiction,
    InputError,
    Refusal,
    check_number,
    shown,
    within_limits,
)
from lifted_jax._ground.graph import Graph
from lifted_jax._methods.catalogue import make_method
from lifted_jax._models import logic
from lifted_jax._models.model import Model, has_constraints
from lifted_jax._models.theory import Formula
from lifted_jax._queries.answer import Answer, narrowed
from lifted_jax._queries.cases import Interval, questions
from lifted_jax._queries.components import split
from lifted_jax._queries.estimates import chained_estimate, sampled_count
from lifted_jax._queries.events import conditioned, decided, detached, parse_event
from lifted_jax._queries.neighbourhood import focused, neighbourhood_bounds
from lifted_jax._queries.ratio import ratio_bounds
from lifted_jax._queries.runs import Runs
from lifted_jax._runtime.clock import OutOfTime
from lifted_jax._solve.problem import Workspace

_GAP = 1e-6  # at which the bounds on a probability are close enough
_MANY_TABLES = 5000  # from which a neighbourhood is tried before the whole model
_NARROW, _RELATIVELY_NARROW = 1e-6, 1e-3  # the width of an interval that is itself the answer
_ROUNDING = 2e-9  # each of two bounds may miss by half of this
_BOUNDING_SHARE = 0.7  # of the time, so that some is left for an estimate
_ANY = 0.0, 1.0  # the bounds that hold for every probability


def probability(
    model: Model,
    event: Any,
    given: Any = None,
    *,
    method: Any = None,
    time_limit: float = 60.0,
    seed: int = 0,
) -> Answer:
    """The probability of an event: `lower` and `upper`, which are guaranteed, and an `estimate` or None.

    Args:
        event: A formula with no free variable, such as `"Smokes(Ann) ^ !Cancer(Bo)"` or `"#x[Smokes(x)] >= 3"`.
            For a factor graph, a mapping from variables to states, or to lists of states.
        given: Another event, to condition on.
        time_limit: Seconds for all the runs together. The other options are those of `infer`.

    Raises:
        InputError: If what is `given` proves to be impossible.
    """
    runs = Runs.of(model, method, time_limit, seed)
    formula = parse_event(model, event)
    with given_model(model, given) as case:
        return answer(case, formula, runs)


@contextlib.contextmanager
def given_model(model: Model, given: Any) -> Any:
    """The `detached` model given a user's condition, which takes the blame for any contradiction that is found."""
    condition = None if given is None else parse_event(model, given, "the condition")
    try:
        yield conditioned(detached(model), condition) if condition else detached(model)
    except Contradiction:
        if condition is None:
            raise
        raise InputError(
            f"no world has {shown(given)} and keeps the hard constraints and the evidence"
        ) from None


def answer(model: Model, event: Formula, runs: Runs) -> Answer:
    """The probability of an event in a `detached` model, with its bounds."""
    own, event = _own_part(model, event, runs)
    low, high = _bounds(own, event, _GAP, runs.part(_BOUNDING_SHARE))
    if high - low <= min(_NARROW, _RELATIVELY_NARROW * high):
        return Answer.within((low + high) / 2, low, high)
    estimate = None
    with contextlib.suppress(OutOfTime):
        if questions(event.tree):
            estimate = within_limits(chained_estimate, own, event.tree, runs)
        elif not isinstance(counted := within_limits(sampled_count, own, event, runs), Refusal):
            return Answer.within(counted.mean, low, high, counted.error)
    return Answer.within(None if isinstance(estimate, Refusal) else estimate, low, high)


def probability_bounds(
    model: Model,
    event: Any,
    method: Any = None,
    *,
    time_limit: float = 60.0,
    gap: float = 1e-6,
    seed: int = 0,
) -> tuple[float, float]:
    """The interval of `probability`, with no time spent on an estimate.

    Args:
        event: As for `probability`, or a factor graph's `(variable, state)`.
        time_limit: Seconds for all the runs together. The other options are those of `infer`.
    """
    runs = Runs.of(model, method, time_limit, seed)
    check_number("the gap", gap, 0)
    return _bounds(*_own_part(detached(model), parse_event(model, event), runs), gap, runs)


def _own_part(model: Model, event: Formula, runs: Runs) -> tuple[Model, Formula]:
    """The part of the model that the event depends on, and what the evidence leaves of the event."""
    event = decided(model, event)
    own, rest = split(model, logic.atoms(event.tree))
    check_satisfiable(rest, runs)
    return own, event


def check_satisfiable(model: Model, runs: Runs) -> None:
    """Looks for one possible world for a while, and raises a Contradiction if there proves to be none."""
    if has_constraints(model):
        with contextlib.suppress(OutOfTime):
            within_limits(replace(runs.part(0.1), method=make_method("auto")).best, model, sys.float_info.max)


def _is_large_and_sparse(work: Workspace, runs: Runs) -> bool:
    try:
        graph = None if work.population(runs.clock) else within_limits(work.graph, runs.clock)
    except OutOfTime:
        return False
    return isinstance(graph, Graph) and graph.tables > _MANY_TABLES


def _bounds(model: Model, event: Formula, gap: float, runs: Runs) -> Interval:
    """What the event's neighbourhood and the ratio of two Z both allow."""
    if isinstance(event.tree, bool):
        return float(event.tree), float(event.tree)

    def by_ratio(known: Interval, share: float, unless_hopeless: bool = False) -> Interval:
        found = ratio_bounds(model, event, gap, runs.part(share), unless_hopeless)
        return narrowed(known, found, "the ratio of two Z", _ROUNDING)

    if not questions(event.tree):
        return by_ratio(_ANY, 1.0)
    work = focused(model, logic.atoms(event.tree))

    def nearby(known: Interval, share: float) -> Interval:
        try:
            found = neighbourhood_bounds(work, event.tree, 1e-4 * gap, runs.part(share).clock)
        except OutOfTime:
            return known
        return narrowed(known, found, "the neighbourhood", _ROUNDING)

    def is_enough(low: float, high: float) -> bool:
        ends = np.clip([low, high], sys.float_info.min, 1 - 1e-12)
        return np.ptp(scipy.special.logit(ends)) <= 2 * gap or high - low <= 1e-4 * gap

    if _is_large_and_sparse(work, runs):
        first = nearby(_ANY, 0.9)
        return first if is_enough(*first) else by_ratio(first, 1.0, unless_hopeless=first != _ANY)
    first = by_ratio(_ANY, 0.85)
    return first if is_enough(*first) else nearby(first, 1.0)
