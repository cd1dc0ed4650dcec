"""A model too hard to rank exactly, with all but a few of its variables held at a good world."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from lifted_jax import _limits
from lifted_jax._arrays import Floats, Ints, join, unique
from lifted_jax._errors import LimitError, Refusal, within_limits
from lifted_jax._ground.graph import Graph
from lifted_jax._models.factor_graph import FactorGraph
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import Model
from lifted_jax._models.theory import FALSE, TRUE, UNKNOWN, Facts
from lifted_jax._models.values import Frozen
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.marginals import Assignment
from lifted_jax._solve.problem import Problem, Workspace


def _losses(graph: Graph, potentials: Floats, states: Ints) -> Floats:
    """The least that changing each variable alone would lose. A factor with a state of -1 is passed over."""
    gains = potentials[graph.unary]
    for block in (block for block in graph.blocks if not block.wide):
        known = (states[block.scopes] >= 0).all(1)
        scopes, template = block.scopes[known], block.template[known]
        for axis, size in enumerate(block.shape):
            index = list(states[scopes].T[..., None])
            index[axis] = np.arange(size)
            entries = potentials[block.templates[(template[:, None], *index)]]
            np.add.at(gains, graph.first_state[scopes[:, axis], None] + np.arange(size), entries)
    own = graph.first_state[:-1] + states.clip(0)
    now = gains[own]
    gains[own] = -np.inf
    return np.where(
        states < 0,
        np.inf,
        np.nan_to_num(now, neginf=0.0) - np.maximum.reduceat(gains, graph.first_state[:-1]),
    )


def _unknown_keys(work: Workspace, name: str | None) -> Ints:
    if isinstance(work.model, FactorGraph):
        return np.flatnonzero(work.model._observed.array < 0)
    assert work.atoms and name
    if (count := work.atoms.unknown_count(name)) > _limits.LISTED_ATOMS:
        raise LimitError(f"{name} has {count:.3g} atoms, and at most {_limits.LISTED_ATOMS:,} can be listed")
    return (
        unique(work.atoms.families[name].locate(work.atoms.unknown(name))[0])
        if count
        else np.zeros(0, np.int64)
    )


def states_in(work: Workspace, world: Assignment, name: str | None, keys: Ints) -> Ints:
    """The states of some keys, in an assignment of the model or of one with more evidence."""
    if work.atoms is None or name is None:
        return np.asarray(world)[keys]
    family = work.atoms.families[name]
    states = np.arange(family.states if family.predicate.exclusive else 1)
    rows = family.atoms(np.repeat(keys, len(states)), np.tile(states, len(keys)))
    truths = world._read(world._index.of_atoms(name, rows)).reshape(len(keys), len(states))
    return truths.argmax(1) if family.predicate.exclusive else truths[:, 0].astype(np.int64)


def _groundable(work: Workspace, clock: Clock) -> Workspace:
    """The workspace or, if the model is too large to ground, one for its soft evidence alone."""
    if isinstance(work.model, MLN) and isinstance(within_limits(work.graph, clock), Refusal):
        theory = replace(work.model._theory, formulas=(), shares=())
        return Workspace(Problem(MLN(np.zeros(0), work.model._log_odds, theory)))
    return work


class Vicinity:
    """A world, and the variables that are worth freeing in it.

    Attributes:
        keys: Those that are cheapest to change, and then the others by their distance from those.
    """

    def __init__(self, work: Workspace, world: Assignment, most: int, clock: Clock) -> None:
        self._work = work
        self._world = world
        work = _groundable(work, clock)
        graph = work.graph(clock)
        keys, variables, states = [], [], np.full(len(graph.sizes), -1)
        for name in work.atoms.families if work.atoms else [None]:
            keys.append(_unknown_keys(work, name))
            variables.append(work.ground(clock).variables(name, keys[-1]))
            states[variables[-1]] = states_in(work, world, name, keys[-1])
        losses = _losses(graph, work.potentials(graph), states)
        seeds = np.argsort(losses, kind="stable")[:most]
        distance = sparse.csgraph.dijkstra(graph.adjacency, indices=seeds, unweighted=True, min_only=True)
        self.keys = join(keys)[np.lexsort((losses[join(variables)], distance[join(variables)]))]

    def freed(self, count: int) -> Model:
        """The model with the first keys unknown, and the world as its evidence on all the others."""
        model, atoms, free = self._work.model, self._work.atoms, self.keys[:count]
        if isinstance(model, FactorGraph):
            observed = np.asarray(self._world)
            observed[free] = -1
            return model._with(_observed=Frozen(observed))
        assert atoms is not None
        facts, closed = dict(model._theory.facts), set(model._theory.closed)
        for name in filter(atoms.unknown_count, atoms.families):
            rows = atoms.unknown(name)
            truths = self._world._read(self._world._index.of_atoms(name, rows)).astype(np.int64)
            status = np.where(np.isin(atoms.families[name].locate(rows)[0], free), UNKNOWN, truths)
            if known := facts.get(name):
                observed = known.status == TRUE
                rows, status = (
                    np.concatenate([known.atoms[observed], rows]),
                    np.append(known.status[observed], status),
                )
            # The false atoms are most of them, and closing the predicate lists none.
            facts[name] = Facts(rows[status != FALSE], status[status != FALSE])
            closed.add(name)
        return model._with(_theory=replace(model._theory, facts=facts, declared_closed=frozenset(closed)))
