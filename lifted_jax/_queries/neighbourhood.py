"""Bounds on the probability of a few atoms, from the walks that start at them."""

from dataclasses import replace

import numpy as np

from lifted_jax._arrays import Bools, Ints
from lifted_jax._errors import Refusal, within_limits
from lifted_jax._ground.walks import Walks
from lifted_jax._models import logic
from lifted_jax._models.atoms import OWN_STATE
from lifted_jax._models.factor_graph import FactorGraph
from lifted_jax._models.logic import Atom, Tree
from lifted_jax._models.model import Model
from lifted_jax._models.values import Frozen
from lifted_jax._queries.cases import Interval, Path, by_chain_rule, questions
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._solve.problem import Problem, Workspace


def focused(model: Model, atoms: list[Atom]) -> Workspace:
    """A `detached` model's workspace, where each atom has a ground variable of its own, which is `maximised`."""
    if isinstance(model, FactorGraph):
        query = Frozen(np.unique([atom.terms[0] for atom in atoms]).astype(np.int64))
        return Workspace(Problem(model._with(_query=query), "mmap"))
    theory = model._theory

    def with_rivals(atom: Atom) -> Atom:
        exclusive = theory.predicates[atom.predicate].exclusive
        return Atom(atom.predicate, tuple(f"x{i}" if i in exclusive else t for i, t in enumerate(atom.terms)))

    return Workspace(
        Problem(model._with(_theory=replace(theory, query=tuple(map(with_rivals, atoms)))), "mmap")
    )


def located(work: Workspace, atom: Atom, clock: Clock) -> tuple[int, int]:
    """An unknown atom's variable in the ground graph, and the state in which the atom is true."""
    row: Ints = np.array([atom.terms], np.int64)
    keys, states = work.atoms.families[atom.predicate].locate(row) if work.atoms else row.T
    variable = work.ground(clock).variables(atom.predicate, keys)[0]
    return int(variable), 1 if states[0] == OWN_STATE else int(states[0])


def neighbourhood_bounds(work: Workspace, tree: Tree, gap: float, clock: Clock) -> Interval:
    """Bounds an event's probability from its neighbourhood.

    The workspace is `focused` on the tree's atoms, which are few. It gives (0, 1) if they cannot be grounded.
    """
    try:
        if not work.groundable(clock) or isinstance(graph := within_limits(work.narrow, clock), Refusal):
            return 0.0, 1.0
    except OutOfTime:
        return 0.0, 1.0
    walks = Walks(graph, work.potentials(graph))
    places = {atom: located(work, atom, clock) for atom in logic.atoms(tree)}
    left = questions(tree) or 1

    def states(atom: Atom) -> Bools:
        variable, state = places[atom]
        return np.arange(graph.sizes[variable]) == state

    def ask(atom: Atom, path: Path) -> Interval:
        nonlocal left
        allowed: dict[int, Bools] = {}
        for other, truth in path.items():
            variable = places[other][0]
            allowed[variable] = allowed.get(variable, True) & (states(other) == truth)
        own = Clock(clock.remaining / left, now=clock.now)
        left -= 1
        return walks.interval(places[atom][0], states(atom), allowed, gap, own)

    return by_chain_rule(tree, ask)
