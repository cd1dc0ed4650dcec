"""What is kept of a checkpoint that proves nothing: its interval is worked out again."""

from dataclasses import replace

import numpy as np

from lifted_jax._errors import Contradiction, Refusal, within_limits
from lifted_jax._ground.scoring import graph_terms, network_terms, total
from lifted_jax._methods.catalogue import make_method
from lifted_jax._models.factor_graph import FactorGraph
from lifted_jax._numerics import precision
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._solve import controller
from lifted_jax._solve.beliefs import Trust
from lifted_jax._solve.bounds import Bounds, merge
from lifted_jax._solve.checkpoint import Stored
from lifted_jax._solve.marginals import Assignment, MissingKey
from lifted_jax._solve.portfolio import Portfolio
from lifted_jax._solve.result import Result
from lifted_jax._solve.run import Run

_LEAST_SECONDS = 1.0  # for the exact method, even with no time limit to speak of
_SHARE = 0.1  # of the time that is left
_SAME_PROBABILITY = 1e-6  # two that differ by less count as equal


def believed(stored: Stored, clock: Clock) -> Run:
    """The stored run with its whole trace, and only bounds that are known to hold for this model."""
    run = stored.run
    claims_nothing = run.bounds.upper_from is None and run.bounds.lower_from is None
    if stored.is_of_model and (stored.is_sound or claims_nothing):
        return run
    if not stored.is_of_model:
        run = replace(run, portfolio=Portfolio(()))
    seconds = max(_LEAST_SECONDS, _SHARE * clock.remaining)
    truth = _solved(run, Clock(seconds))
    if truth is None:
        # Old answers must not end a new run, so they are shown only if there is to be none.
        kept = Bounds() if clock.remaining > 0 else _answers_alone(run.bounds)
        return replace(run, bounds=merge(kept, _scored(run, Clock(seconds))))
    claimed = controller.result_of(run, clock, None)
    slack = precision(truth.upper)
    holds = claimed.lower <= truth.lower + slack and claimed.upper >= truth.upper - slack
    if holds and ((stored.is_of_model and not claimed.exact) or _same_answers(claimed, truth)):
        return run
    return replace(run, bounds=truth._run.bounds, trace=truth._run.trace)


def _solved(run: Run, clock: Clock) -> Result | None:
    """The exact result, if there is time for it. Its trace follows on from the run's."""
    problem, past = replace(run.problem, max_entries=None), replace(run, bounds=Bounds())
    fresh = controller.start(problem, make_method("exact"), past, saved={})
    result = within_limits(controller.last, controller.results(fresh, clock, 0.0, lambda _: None))
    return result if isinstance(result, Result) and result.exact else None


def _scored(run: Run, clock: Clock) -> Bounds:
    """The lower bound that a stored MAP assignment gives on this model, if it covers every variable."""
    model, atoms, witness = run.problem.model, run.work.atoms, run.bounds.witness
    if run.problem.task != "map" or witness is None:
        return Bounds()
    world = Assignment(model, atoms, witness)
    try:
        if isinstance(model, FactorGraph):
            terms = graph_terms(model, np.asarray(world))
        else:
            assert atoms is not None
            true_atoms = {
                name: np.argwhere(world[name]) for name in atoms.families if atoms.unknown_count(name)
            }
            if isinstance(own := within_limits(network_terms, model, true_atoms, clock), Refusal):
                return Bounds()
            terms = [own]
    except (MissingKey, Contradiction, OutOfTime):
        return Bounds()
    return Bounds.below(*total(map(np.ravel, terms)), witness.source, witness)


def _answers_alone(bounds: Bounds) -> Bounds:
    marginals = bounds.marginals
    marginals = marginals and replace(marginals, trust=min(marginals.trust, Trust.UPPER_BOUND))
    return Bounds(marginals=marginals, witness=bounds.witness, estimate=bounds.estimate)


def _same_answers(claimed: Result, truth: Result) -> bool:
    ours, true = (each.marginals if each.task == "sum" else each.assignment for each in (claimed, truth))
    if ours is None or true is None:
        return ours is None
    listed, right = within_limits(ours.to_dict), within_limits(true.to_dict)
    if isinstance(listed, Refusal) or isinstance(right, Refusal):
        return False
    if claimed.task != "sum":
        return listed == right
    values = (np.hstack([[], *each.values()]) for each in (listed, right))
    return np.allclose(*values, rtol=0, atol=_SAME_PROBABILITY)
