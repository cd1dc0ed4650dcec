"""Soft evidence as pracmln and ProbCog mean it: each probability is its atom's marginal (Jeffrey's rule)."""

import contextlib
import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy

from lifted_jax._arrays import Floats, find_rows
from lifted_jax._errors import InputError, warn, within_limits
from lifted_jax._methods.catalogue import make_method
from lifted_jax._models.mln import MLN
from lifted_jax._queries.estimates import marginals_of
from lifted_jax._queries.runs import Runs
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._solve.beliefs import Trust

_RUNS, _BRACKETING_RUNS = 300, 200
_RUN_SHARE = 0.1  # of the time left
_CLOSE, _NEAR = 1e-8, 1e-3  # in log odds, and in probability
_SURE, _SATURATED = 1e-15, 30.0  # in probability, and in log odds


def _unsaturated(misses: Callable[[Floats], Floats], wanted: Floats) -> Floats:
    """Shifts at which no marginal rounds to 0 or 1, where it has no slope. Steps grow until they overshoot (Rprop)."""
    shifts, steps = np.zeros(len(wanted)), np.zeros(len(wanted))
    for _ in range(_BRACKETING_RUNS):
        logits = misses(shifts) + scipy.special.logit(wanted)
        signs = -np.sign(logits) * (np.abs(logits) > _SATURATED)
        if not signs.any():
            break
        sizes = np.abs(steps) * np.where(signs * steps > 0, 1.5, 0.5)
        steps = signs * np.maximum(sizes, _SATURATED)
        shifts = shifts + steps
    return shifts


def with_posteriors(model: Any, seconds: float = 60.0) -> Any:
    """A model that was just read, with the log-odds fitted that give its `posteriors`. Most models have none."""
    if not (isinstance(model, MLN) and model._theory.posteriors):
        return model
    theory = model._theory
    posteriors = sorted(theory.posteriors, key=lambda pair: pair[0].predicate)
    atoms = {
        name: [atom for atom, _ in own]
        for name, own in itertools.groupby(posteriors, lambda p: p[0].predicate)
    }
    wanted = np.array([p for _, p in posteriors])
    model = model._with(_theory=replace(theory, posteriors=()))
    runs = Runs(make_method("auto"), 0, Clock(seconds))
    best = math.inf, model, False  # the least miss, its model, and whether its marginals were exact

    def misses(shifts: Floats) -> Floats:
        nonlocal best
        runs.clock.check()
        log_odds, first = dict(model._log_odds), 0
        for name, own in atoms.items():
            rows = find_rows(theory.soft_atoms[name], np.array([atom.terms for atom in own], np.int64))
            log_odds[name] = log_odds[name] + np.bincount(
                rows, shifts[first : first + len(own)], len(log_odds[name])
            )
            first += len(own)
        shifted = model._with(_log_odds=log_odds)
        marginals = runs.part(_RUN_SHARE).marginals(shifted)
        found = np.concatenate([marginals_of(marginals, own) for own in atoms.values()])
        if (miss := np.abs(found - wanted).max()) < best[0]:
            best = miss, shifted, marginals._beliefs.trust == Trust.EXACT
        if best[0] < _NEAR / 10 and not best[2]:
            raise OutOfTime  # an estimate can show no more
        return scipy.special.logit(found.clip(_SURE, 1 - _SURE)) - scipy.special.logit(wanted)

    # Its first step is that of iterative proportional fitting, which is right for atoms that are independent.
    with contextlib.suppress(OutOfTime), np.errstate(divide="ignore", invalid="ignore"):
        options = {"ftol": 0.0, "fatol": _CLOSE, "maxfev": _RUNS}
        solve = partial(scipy.optimize.root, misses, method="df-sane", options=options)
        within_limits(lambda: solve(_unsaturated(misses, wanted)))  # after a refusal, the best fit stands
    miss, fitted, is_exact = best
    if miss > _NEAR and is_exact and runs.clock.remaining > 0:
        cause = f"the probabilities in the database cannot all be met; the best fit is {miss:.2g} from one"
        raise InputError(f"{cause}, so check them against the hard formulas and the facts")
    if miss > _NEAR:
        warn(
            f"in the time, the marginals came only within {min(miss, 1):.2g} of them",
            "the database's probabilities",
        )
    return fitted
