"""Dead-end elimination (Goldstein 1994): a maximised variable loses a state that another beats in every world."""

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints
from lifted_jax._ground.graph import Graph
from lifted_jax._numerics import ROUNDING
from lifted_jax._runtime.clock import Clock

_MOST_ROUNDS = 30  # at most, since each round reads every table
_MOST_ENTRIES = 2e7  # read in all rounds
_TELLING = 0.005  # of the states left, that a round must remove
_PATIENCE = 3  # rounds that remove less


def _margins(graph: Graph, potentials: Floats, alive: Bools, rivals: Ints, clock: Clock) -> Floats:
    """The least that each state's rival, a state of the same variable, gains over it, whatever rounding has done."""
    first, unary = graph.first_state[:-1], potentials[graph.unary]
    gains = np.repeat(unary[first + rivals], graph.sizes) - unary
    sizes = np.abs(gains)
    for block in graph.blocks:
        clock.check()
        tables, axes = potentials[block.templates][block.template], range(1, 1 + len(block.shape))
        states = [
            first[scope, None] + np.arange(n) for scope, n in zip(block.scopes.T, block.shape, strict=True)
        ]
        for axis, own in zip(axes, states, strict=True):
            tables += np.expand_dims(np.where(alive[own], 0.0, -np.inf), tuple(set(axes) - {axis}))
        for axis, own, scope in zip(axes, states, block.scopes.T, strict=True):
            others = tuple(set(axes) - {axis})
            changes = np.take_along_axis(tables, np.expand_dims(rivals[scope], tuple(axes)), axis) - tables
            # Where both are forbidden the change is NaN, which `fmin` passes over.
            least = np.fmin.reduce(changes, others, initial=np.inf).ravel()
            gains += np.bincount(own.ravel(), least, len(gains))
            sizes += np.bincount(own.ravel(), np.abs(least), len(gains))
    return gains - ROUNDING * np.repeat(graph.degrees + 2, graph.sizes) * sizes


def undominated(graph: Graph, potentials: Floats, maximised: Bools, clock: Clock) -> Bools:
    """Whether each state survives dead-end elimination. Some best assignment has only states that do.

    In each round every variable tries one rival: its best state, by its own table, that has had fewest turns.
    """
    first, unary = graph.first_state[:-1], potentials[graph.unary]
    alive, turns = unary > -np.inf, np.zeros(len(unary))
    owners, fruitless = np.repeat(np.arange(len(first)), graph.sizes), 0
    entries = sum(block.scopes.size * block.templates[0].size for block in graph.blocks)
    for _ in range(min(_MOST_ROUNDS, int(_MOST_ENTRIES / max(entries, 1))) if maximised.any() else 0):
        rivals = np.lexsort((-unary, turns, ~alive, owners))[first]
        turns[rivals] += 1
        with np.errstate(invalid="ignore"):
            beaten = (
                alive & maximised[owners] & (_margins(graph, potentials, alive, rivals - first, clock) >= 0)
            )
        beaten[rivals] = False
        alive &= ~beaten
        fruitless = 0 if beaten.sum() > _TELLING * alive.sum() else fruitless + 1
        if fruitless >= _PATIENCE:
            break
    return alive
