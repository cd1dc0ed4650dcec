"""Driving one solver by hand, and looking at one within a result."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lifted_jax._errors import accepted
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import Problem, Workspace
from lifted_jax._solve.solver import Method, Progress, Solver

CLOCK = Clock(np.inf)


@dataclass(frozen=True)
class Only(Method):
    """One solver, after the first interval."""

    name: ClassVar[str] = "only"
    solver: Solver

    def stages(self):
        return [lambda *_: [self.solver]]


def workspace(model, task="sum", seed=0):
    return Workspace(Problem(model, task, None, seed))


def steps(solver, work, count, state=None, **progress):
    found = []
    state = state or accepted(solver.init(work, CLOCK))
    for _ in range(count):
        found.append(accepted(solver.step(state, work, Progress(**progress), CLOCK)))
        state = found[-1].state
    return found


def own_upper(result, name):
    """The best upper bound of one solver."""
    return min(m.history[-1][1] for m in result._run.portfolio.members if m.solver.name == name and m.history)
