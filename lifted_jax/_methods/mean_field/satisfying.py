"""A first world that breaks no hard constraint, for searches that have met only dead ends."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lifted_jax._errors import Refusal, unsatisfiable
from lifted_jax._methods.mean_field.feasibility import Infeasible, SatSearch
from lifted_jax._methods.mean_field.monomials import ground_monomials
from lifted_jax._methods.search.worlds import attained, core_of
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step

_SHARE = 0.15  # of the time left


@dataclass(frozen=True, kw_only=True)
class Satisfying(Solver[None]):
    """One call of a SAT solver, whose propagation and learning see dead ends that a beam does not."""

    role: ClassVar[Role] = Role.SEARCH
    name: str = "sat"

    def step(self, state: None, work: Workspace, progress: Progress, clock: Clock) -> Step[None] | Refusal:
        simplified = core_of(work, clock)
        graph, potentials = simplified.graph, simplified.potentials
        if progress.bounds.lower > -math.inf:
            return Refusal("a world that keeps the hard constraints is known")
        monomials = ground_monomials(graph, potentials)
        search = SatSearch(monomials.select(potentials[monomials.form] == -np.inf))
        try:
            chosen = search.near(potentials[graph.unary], Clock(_SHARE * clock.remaining, now=clock.now))
        except Infeasible:
            raise unsatisfiable() from None
        except OutOfTime:
            chosen = None
        if chosen is None:
            return Step(None, Bounds(), "satisfy", done=True)
        world = np.flatnonzero(chosen) - graph.first_state[:-1]
        return Step(None, attained(work, world, self.name, clock), "satisfy", done=True)
