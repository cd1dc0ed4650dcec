"""A first world that breaks no hard constraint, for searches that have met only dead ends."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lifted_jax._arrays import Floats, Ints
from lifted_jax._errors import Refusal, unsatisfiable
from lifted_jax._ground.graph import Graph
from lifted_jax._methods.mean_field.feasibility import Infeasible, SatSearch
from lifted_jax._methods.mean_field.monomials import ground_monomials
from lifted_jax._methods.search.surroundings import surrounded
from lifted_jax._methods.search.worlds import attained, core_of
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._solve import tuning
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.first_interval import FIRST_MOVES
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step

_SHARE = 0.15  # of the time left
_FIRST_SHARE, _FIRST_SECONDS = 0.1, 1.0  # likewise and at most, before the exact engines that take long


def _satisfying(graph: Graph, potentials: Floats, clock: Clock) -> Ints | None:
    """A world of a narrow graph that meets no zero, if one is found in time."""
    monomials = ground_monomials(graph, potentials)
    search = SatSearch(monomials.select(potentials[monomials.form] == -np.inf))
    try:
        chosen = search.near(potentials[graph.unary], clock)
    except Infeasible:
        raise unsatisfiable() from None
    except OutOfTime:
        return None
    return None if chosen is None else np.flatnonzero(chosen) - graph.first_state[:-1]


@dataclass(frozen=True, kw_only=True)
class Satisfying(Solver[None]):
    """One call of a SAT solver, whose propagation and learning see dead ends that a beam does not."""

    role: ClassVar[Role] = Role.SEARCH
    name: str = "sat"

    def step(self, state: None, work: Workspace, progress: Progress, clock: Clock) -> Step[None] | Refusal:
        if progress.bounds.lower > -math.inf:
            return Refusal("a world that keeps the hard constraints is known")
        return Step(None, self._found(work, clock), "satisfy", done=True)

    def _found(self, work: Workspace, clock: Clock) -> Bounds:
        simplified = core_of(work, clock)
        world = _satisfying(simplified.graph, simplified.potentials, clock.part(_SHARE))
        return Bounds() if world is None else attained(work, world, self.name, clock)


@dataclass(frozen=True, kw_only=True)
class FirstSatisfying(Satisfying):
    """A short call on the model as it is, where local moves have not mended the constraints."""

    role: ClassVar[Role] = Role.ALONE
    name: str = FIRST_MOVES

    def _found(self, work: Workspace, clock: Clock) -> Bounds:
        graph, own = (
            work.narrow(clock),
            Clock(min(_FIRST_SHARE * clock.remaining, _FIRST_SECONDS), now=clock.now),
        )
        is_quick = graph.cost <= tuning.ORDERED_ENTRIES
        world = _satisfying(graph, work.potentials(graph), own) if is_quick else None
        return Bounds() if world is None else surrounded(work, graph, world, self.name, clock)
