"""Conversions between a world of the simplified model and a lower bound with its assignment."""

import math

import numpy as np

from lifted_jax._arrays import Ints
from lifted_jax._buckets.beam import search
from lifted_jax._buckets.levels import levels_of
from lifted_jax._buckets.ordering import Order, best_orders
from lifted_jax._buckets.simplified import Simplified
from lifted_jax._buckets.tree import eliminate
from lifted_jax._errors import LimitError
from lifted_jax._ground.scoring import ground_terms, total
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import Beliefs, one_hot
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.problem import Workspace

_SUMMED_ENTRIES = 1e8  # in an exact sum given the maximised variables
_GUIDE_ENTRIES, _WIDTH = 2**14, 1000  # of the beam that stands in for a larger one


def core_of(work: Workspace, clock: Clock) -> Simplified:
    """The simplified model, if it keeps to the limit on entries."""
    simplified = work.simplified(clock)
    if simplified.graph.cost > (limit := work.problem.max_entries or math.inf):
        raise LimitError(f"search needs {simplified.graph.cost:,} table entries, and the limit is {limit:,}")
    return simplified


def summing_order(work: Workspace, clock: Clock) -> Order:
    """An elimination order for the core, given its maximised variables."""
    simplified = work.simplified(clock)
    given = (
        simplified.graph,
        simplified.core_maximised,
        work.problem.seed,
        min(0.02 * clock.limit, 1.0),
        clock,
    )
    return work.once("summing order", lambda: best_orders(*given, given=True)[0], shared=False)


def _summed(work: Workspace, world: Ints, clock: Clock) -> tuple[float, float]:
    """A lower bound on ln Z given the world's maximised variables, and its allowance."""
    simplified, order = work.simplified(clock), summing_order(work, clock)
    held = simplified.core_maximised
    limit = work.problem.max_entries or _SUMMED_ENTRIES
    largest = math.inf if order.entries <= limit else min(_GUIDE_ENTRIES, limit / len(held))
    given = np.where(held, world, -1)
    tree = eliminate(
        simplified.graph, simplified.potentials, order.rank, held, clock, given=given, largest=largest
    )
    if tree.value == -math.inf:
        return tree.value, 0.0
    found = search(tree, levels_of(tree, False), _WIDTH, 1, work.rng(), clock)
    return found.lower, found.allowance + simplified.allowance(found.lower)


def attained(work: Workspace, world: Ints, source: str, clock: Clock) -> Bounds:
    """The lower bound that a world of the core gives."""
    simplified = work.simplified(clock)
    graph = simplified.source
    states = simplified.extend(world[:, None], None, None, clock)[0][:, 0].astype(np.int64)
    values = [total(ground_terms(graph, work.potentials(graph), states))]
    if work.task == "mmap":
        values.append(_summed(work, world, clock))
        states = np.where(simplified.maximised, states, -1)
    witness = Beliefs(work.layout(graph, clock), one_hot(graph.sizes, states), source)
    return Bounds.below(*max(values, key=lambda pair: pair[0] - pair[1]), source, witness)


def core_world(work: Workspace, witness: Beliefs | None, fallback: Ints, clock: Clock) -> Ints:
    """Converts any solver's assignment to a world of the core. The `fallback` fills in what it leaves open."""
    if witness is None or witness.layout.names is not work.ground(clock):
        return fallback
    simplified = work.simplified(clock)
    covers = len(witness.layout.first) >= len(simplified.source.sizes)
    graph = simplified.source if covers else work.graph(clock)
    chosen = np.flatnonzero(witness.by_state(graph) > 0.5)
    variables = np.searchsorted(graph.first_state, chosen, "right") - 1
    states = np.full(len(simplified.source.sizes), -1)
    states[variables] = chosen - graph.first_state[variables]
    return np.where(states[simplified.graph.keys] < 0, fallback, simplified.core_world(states))
