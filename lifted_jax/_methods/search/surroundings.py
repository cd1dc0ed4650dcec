"""A lower bound on ln Z from one world: variables that share no factor are summed out, given all the others."""

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, runs
from lifted_jax._ground.graph import Graph
from lifted_jax._ground.scoring import ground_terms, total
from lifted_jax._numerics import INPUT_ROUNDINGS, ROUNDING
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import Beliefs, one_hot
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.problem import Workspace

_ROUNDS = 6  # of Luby's algorithm, after which few variables are left that could join
_FAINT = -40.0  # A state that loses more adds nothing, and its entries' size would only widen the allowance.
_ROUNDINGS = 64  # in a log-sum over states, and in NumPy's pairwise sum over variables


def _changes(graph: Graph, potentials: Floats, world: Ints) -> tuple[Floats, Floats]:
    """For each state, what moving its variable there adds to the score, and the size of the entries in that."""
    first, count = graph.first_state[:-1], len(graph.unary)
    unary = potentials[graph.unary]
    held = unary[first + world].repeat(graph.sizes)
    changes, sizes = unary - held, np.abs(unary) + np.abs(held)
    for block in graph.blocks:
        if block.wide:
            changes[runs(first[block.scopes.ravel()], graph.sizes[block.scopes.ravel()])[1]] = -np.inf
            continue
        index = world[block.scopes].T[:, :, None]
        held = potentials[block.templates[(block.template[:, None], *index)]]
        for axis, size in enumerate(block.shape):
            line = (*index[:axis], np.arange(size), *index[axis + 1 :])
            moved = potentials[block.templates[(block.template[:, None], *line)]]
            states = (first[block.scopes[:, [axis]]] + np.arange(size)).ravel()
            changes += np.bincount(states, (moved - held).ravel(), count)
            sizes += np.bincount(states, (np.abs(moved) + np.abs(held)).ravel(), count)
    changes[first + world] = sizes[first + world] = 0.0
    return changes, sizes


def _apart(graph: Graph, merits: Floats) -> Bools:
    """Variables with some merit, the best first, of which no two share a factor."""
    factor, variable, _ = graph.incidence
    rank = np.zeros(len(merits), np.int64)
    # Ties go by chance, since in the variables' order each round would take only the end of a chain.
    rank[np.argsort(merits * np.random.default_rng(0).uniform(1.0, 1.2, len(merits)))] = 1 + np.arange(
        len(rank)
    )
    rank[merits <= 0], chosen = 0, np.zeros(len(merits), bool)
    for _ in range(_ROUNDS):
        factor, variable = factor[rank[variable] > 0], variable[rank[variable] > 0]
        best = np.zeros(graph.tables, np.int64)
        np.maximum.at(best, factor, rank[variable])
        wins = rank > 0
        wins[variable[best[factor] > rank[variable]]] = False
        taken = np.bincount(factor, wins[variable], graph.tables) > 0
        rank[variable[taken[factor]]] = rank[wins] = 0
        chosen |= wins
    return chosen


def _around(graph: Graph, potentials: Floats, world: Ints, summed: Bools) -> tuple[float, float]:
    """The log of the mass of some worlds that differ from this one only in `summed` variables, and its allowance."""
    score, rounding = total(ground_terms(graph, potentials, world))
    if score == -np.inf or not summed.any():
        return score, rounding
    changes, sizes = _changes(graph, potentials, world)
    first, is_kept = graph.first_state[:-1], changes > _FAINT
    gains = np.logaddexp.reduceat(np.where(is_kept, changes, -np.inf), first)
    chosen = _apart(graph, summed * gains / np.sqrt(1 + graph.degrees))
    sizes = np.maximum.reduceat(np.where(is_kept, sizes, 0.0), first) + gains + 1
    roundings = graph.degrees + graph.sizes + _ROUNDINGS + INPUT_ROUNDINGS
    value = score + float((graph.copies * gains)[chosen].sum())
    return value, rounding + ROUNDING * (float((graph.copies * roundings * sizes)[chosen].sum()) + abs(value))


def surrounded(work: Workspace, graph: Graph, world: Ints, source: str, clock: Clock) -> Bounds:
    """The task's lower bound from a world of the ground graph, or of the narrow one, with its assignment."""
    maximised = work.maximised(graph)
    witness = Beliefs(work.layout(graph, clock), one_hot(graph.sizes, np.where(maximised, world, -1)), source)
    value = _around(graph, work.potentials(graph), world, ~maximised)
    return Bounds.below(*value, source, None if work.task == "sum" else witness)
