"""Lower bounds from conditioning: some variables keep their states, and the rest are summed exactly."""

import math

import numpy as np

from lifted_jax._arrays import Bools, Ints
from lifted_jax._buckets.ordering import Order, best_orders
from lifted_jax._buckets.tree import eliminate
from lifted_jax._ground.graph import Graph
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import Workspace

_MOST_ENTRIES = 2e6  # in the elimination
_SPARSE_ENTRIES, _SPARSE_DEGREE = 30_000, 12  # of a graph in which a cutset is looked for
_NO_BOUND = -math.inf, 0.0


def _sum_rest(work: Workspace, graph: Graph, held: Bools, order: Order, states: Ints, clock: Clock) -> tuple:
    tree = eliminate(graph, work.potentials(graph), order.rank, held, clock, given=np.where(held, states, -1))
    return tree.value, tree.allowance


def cutset(work: Workspace, entries: float, clock: Clock) -> tuple[Bools, Order]:
    """Variables of the ground graph given which the rest take at most this many entries, and their order."""
    graph = work.graph(clock)
    held = np.zeros(len(graph.sizes), bool)
    while True:
        order = best_orders(graph, held, work.problem.seed, 0.0, clock, given=True)[0]
        if order.entries <= entries or held.all():
            return held, order
        last = np.argsort(-np.where(held, -1, order.rank))  # these are in the largest tables
        held[last[: 2 + int(held.sum()) // 3]] = True


def cutset_value(work: Workspace, states: Ints, clock: Clock) -> tuple[float, float]:
    """A lower bound on a sparse graph's ln Z, and its rounding allowance."""
    graph = work.graph(clock)
    dense = graph.cost > _SPARSE_ENTRIES or graph.degrees.sum() > _SPARSE_DEGREE * len(graph.sizes)
    if dense or any(block.wide for block in graph.blocks):
        return _NO_BOUND
    chosen = work.once("cutset", lambda: cutset(work, _MOST_ENTRIES / 4, clock))
    return _sum_rest(work, graph, *chosen, states, clock)


def conditioned_value(work: Workspace, states: Ints, clock: Clock) -> tuple[float, float]:
    """The exact ln Z given the maximised variables' states, where that is cheap, and its allowance."""
    graph = work.narrow(clock)
    if graph.cost > _MOST_ENTRIES / 4:
        return _NO_BOUND
    held = work.maximised(graph)
    seed = work.problem.seed
    order = work.once("conditioned", lambda: best_orders(graph, held, seed, 0.3, clock, given=True)[0])
    if order.entries > _MOST_ENTRIES:
        return _NO_BOUND
    return _sum_rest(work, graph, held, order, np.pad(states, (0, len(held) - len(states))), clock)
