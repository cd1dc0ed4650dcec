"""Guaranteed bounds on a probability, as a ratio of bounds on Z."""

import contextlib
import math
import sys
from typing import Any

import numpy as np
import scipy

from lifted_jax._errors import Contradiction, InputError, LimitError, check_number, unsatisfiable
from lifted_jax._formats.query import parse_atom
from lifted_jax._models import logic
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.factor_graph import FactorGraph
from lifted_jax._models.logic import Atom
from lifted_jax._models.masks import harden
from lifted_jax._models.model import Model, check_model, has_constraints
from lifted_jax._models.theory import UNKNOWN
from lifted_jax._queries.components import split_graph, split_network
from lifted_jax._queries.inference import results
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.controller import last

Event = Atom | tuple[int, int]
_IMPOSSIBLE = -math.inf, -math.inf


def probability_bounds(
    model: Model,
    event: Any,
    method: Any = None,
    *,
    time_limit: float = 60.0,
    gap: float = 1e-6,
    seed: int = 0,
) -> tuple[float, float]:
    """An interval that holds a probability, from those on ln Z given the event and given its opposite.

    Args:
        event: A ground atom such as `"Smokes(Anna)"`, or a factor graph's `(variable, state)`.
        time_limit: Seconds for all the runs together. The other options are those of `infer`.
    """
    check_model(model)
    check_number("the time limit", time_limit, 0)
    clock = Clock(time_limit)
    parsed = parse_event(model, event)
    if isinstance(parsed, bool):
        return float(parsed), float(parsed)
    if isinstance(parsed, Atom):
        own, rest = split_network(model, parsed.predicate)  # pyright: ignore
    else:
        own, rest = split_graph(model, parsed[0])  # pyright: ignore
    _check_satisfiable(rest, 0.1 * time_limit)

    # What masks add to both Z is left out too. That is sound only once a world is known to avoid them.
    hardened = harden(own)
    found = _log_partitions(_cases(hardened.model if hardened else own, parsed), method, gap, seed, clock)
    if hardened and (found[:, 0] == -math.inf).all():
        found = _log_partitions(_cases(own, parsed), method, gap, seed, clock)
    low, high = found[0].tolist()
    other_low, other_high = np.logaddexp.reduce([_IMPOSSIBLE, *found[1:]]).tolist()
    if high == other_high == -math.inf:
        raise unsatisfiable()
    # Adding the alternatives rounds their total, once for each.
    slack = len(found) * math.ulp(other_high) if len(found) > 2 and math.isfinite(other_high) else 0.0
    least = 1.0 if other_high == -math.inf else scipy.special.expit(low - other_high - slack)
    return float(least), 0.0 if high == -math.inf else float(scipy.special.expit(high - other_low + slack))


def parse_event(model: Model, event: Any) -> Event | bool:
    """The event, or its truth if it is observed."""
    if isinstance(model, FactorGraph):
        sizes = model.domain_sizes
        if (
            np.shape(event) != (2,)
            or event[0] not in range(len(sizes))
            or event[1] not in range(sizes[event[0]])
        ):
            raise InputError(f"the event must be a variable and one of its states, not {event!r}")
        observed = model._observed.array[event[0]]
        return bool(observed == event[1]) if observed >= 0 else (int(event[0]), int(event[1]))
    atom = parse_atom(str(event), model._theory)
    if logic.free_variables(atom):
        raise InputError(f"the event must be one ground atom, such as Smokes(Anna), not {event!r}")
    status = Atoms(model._theory).relations[atom.predicate].lookup(np.array([atom.terms], np.int64))[0]
    return atom if status == UNKNOWN else bool(status)


def _cases(model: Any, event: Event) -> list[Model]:
    """The model given the event, and then given each alternative."""
    if isinstance(event, Atom):
        row = np.array([event.terms], np.int64)
        return [
            model.with_evidence(event.predicate, true=row),
            model.with_evidence(event.predicate, false=row),
        ]
    variable, state = event
    others = [other for other in range(model.domain_sizes[variable]) if other != state]
    return [model.with_evidence({variable: chosen}) for chosen in (state, *others)]


def _log_partitions(cases: list[Model], method: Any, gap: float, seed: int, clock: Clock) -> np.ndarray:
    """A row for each case, with an interval on its ln Z that misses by nothing."""
    found = []
    for number, case in enumerate(cases):
        seconds = max(clock.remaining, 0) / (len(cases) - number)
        try:
            for result in results(case, method, Clock(seconds), gap=gap, seed=seed):
                if result._run.bounds.within(gap, needs_marginals=False) or result.stop:
                    found.append(result._run.bounds.strict)
                    clock.limit = 0 if result.stop == "interrupted" else clock.limit
                    break
        except Contradiction:
            found.append(_IMPOSSIBLE)
    return np.array(found)


def _check_satisfiable(model: Model, seconds: float) -> None:
    """Looks for one possible world for a while, and raises a Contradiction if there proves to be none."""
    if has_constraints(model):
        with contextlib.suppress(LimitError):
            last(results(model, None, Clock(seconds), task="map", gap=sys.float_info.max))
