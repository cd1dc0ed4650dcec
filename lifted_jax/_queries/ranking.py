"""The best few worlds."""

import contextlib
import math
import numbers
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lifted_jax import _limits
from lifted_jax._arrays import classes
from lifted_jax._errors import (
    Contradiction,
    LimitError,
    Refusal,
    accepted,
    argument,
    check_number,
    within_limits,
)
from lifted_jax._ground.fields import at_its_weights
from lifted_jax._methods.exact.elimination import is_quick
from lifted_jax._methods.partitions.model import PartitionModel, components, partition_model
from lifted_jax._methods.partitions.neighbours import nearby_partitions
from lifted_jax._models.model import Model
from lifted_jax._numerics import precision
from lifted_jax._queries.runs import Runs
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._solve.marginals import Assignment
from lifted_jax._solve.problem import Problem, Workspace
from lifted_jax._worlds.exact import exact_decoder
from lifted_jax._worlds.ranking import ranked
from lifted_jax._worlds.reading import assignment_of
from lifted_jax._worlds.vicinity import Vicinity, states_in

_MOST_FREED = 1024
_SEARCH_SHARE = 0.6  # of the time, so that some is left for the worlds near the best


@dataclass(frozen=True, eq=False)
class RankedWorld:
    """One of the best worlds.

    Attributes:
        assignment: As a result's.
        exact: Whether it is proved that no world left out of the list scores more.
    """

    score: float
    assignment: Assignment = field(repr=False)
    exact: bool


def top_k(
    model: Model, k: int, *, method: Any = None, time_limit: float = 60.0, seed: int = 0
) -> list[RankedWorld]:
    """The k worlds with the highest scores, from the best down. There are fewer if the model has fewer.

    Where no exact method fits, they are the best that were found near the best world that `method` finds, and
    `exact` says so. `Exact()` refuses such a model. The options are those of `infer`.
    """
    runs = Runs.of(model, method, time_limit, seed, "map")
    check_number("k", k, 1, numbers.Integral)
    if k > _limits.RANKED_WORLDS:
        raise LimitError(f"k is {k:,}, and the limit is {_limits.RANKED_WORLDS:,}")
    work = Workspace(Problem(model, "map", seed=runs.seed))
    try:
        found = _exactly(work, int(k), runs.clock)
        if isinstance(found, Refusal) and runs.method.name != "exact":
            return _nearby(work, int(k), runs)
        return accepted(found)
    except OutOfTime:
        raise LimitError(
            f"the worlds were not ready in time; lower k, or raise {argument('time_limit')}"
        ) from None


def _exactly(work: Workspace, k: int, clock: Clock) -> list[RankedWorld] | Refusal:
    def best(own: Workspace, offset: float) -> list[RankedWorld] | Refusal:
        decoder = exact_decoder(own, 1, clock)
        if isinstance(decoder, Refusal):
            return decoder
        found = list(ranked(decoder, k, clock))
        if decoder.value - (found[-1][0] if len(found) == k else -math.inf) > decoder.horizon:
            return Refusal("so many worlds reach down to those that the exact tables leave out")
        return [
            RankedWorld(score + offset, assignment_of(work.model, work.atoms, world, "exact"), decoder.exact)
            for score, world in found
        ]

    # A world that meets a mask comes after all those that meet none.
    if hardened := at_its_weights(work.model, clock):
        with contextlib.suppress(Contradiction):
            found = best(Workspace(Problem(hardened.model, "map", seed=work.problem.seed)), hardened.offset)
            if isinstance(found, Refusal) or len(found) == k:
                return found
    return best(work, 0.0)


def _nearby(work: Workspace, k: int, runs: Runs) -> list[RankedWorld]:
    result = runs.part(_SEARCH_SHARE).best(work.model)
    if result.assignment is None:
        raise LimitError(
            f"no world that keeps the hard constraints was found; raise {argument('time_limit')}"
        )
    # The search may have overrun, and what follows is quick.
    clock = Clock(max(runs.clock.remaining, (1 - _SEARCH_SHARE) * runs.clock.limit))
    found = [(result.lower, result.assignment)]
    if k > 1 and (partitions := partition_model(work, clock)):
        found = _by_moves(work, partitions, result.assignment, k, clock)
    elif k > 1:
        vicinity = Vicinity(work, result.assignment, k, clock)
        freed = _widest(vicinity, clock)
        nearest = accepted(_exactly(freed, k, clock))
        found = [(world.score, _released(work, world.assignment)) for world in nearest]
    return [RankedWorld(score, world, score >= result.upper - precision(score)) for score, world in found]


def _by_moves(
    work: Workspace, model: PartitionModel, best: Assignment, k: int, clock: Clock
) -> list[tuple[float, Assignment]]:
    """The worlds near the best one of an equivalence relation, which a few freed atoms could not change."""
    # Unless unlisted pairs attract, nothing is lost by splitting a cluster that only they hold together.
    pairs = np.column_stack(np.triu_indices(model.size, 1)) if model.default > 0 else model.pairs
    keys = model.first_key + classes(model.items)[0][pairs] @ np.array([len(model.items), 1])
    start = components(model.size, pairs[states_in(work, best, model.name, keys) == 1])
    return [
        (score, Assignment(work.model, work.atoms, model.world(labels, "partitions")))
        for score, labels in nearby_partitions(model, start, k, clock)
    ]


def _widest(vicinity: Vicinity, clock: Clock) -> Workspace:
    """The model with as many variables freed as elimination takes quickly."""
    count, widest = 1, Workspace(Problem(vicinity.freed(1), "map"))
    while count < min(len(vicinity.keys), _MOST_FREED):
        count *= 2
        wider = Workspace(Problem(vicinity.freed(count), "map"))
        if isinstance(quick := within_limits(is_quick, wider, clock), Refusal) or not quick:
            break
        widest = wider
    return widest


def _released(work: Workspace, world: Assignment) -> Assignment:
    """An assignment of the model with more evidence, as one of the model itself."""
    return assignment_of(
        work.model, work.atoms, lambda *asked: states_in(work, world, *asked)[None], "vicinity"
    )
