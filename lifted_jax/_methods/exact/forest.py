"""Exact inference on a large pairwise forest, with no Python loop over its variables."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import sparse

from lifted_jax._buckets.plans import Plan, by_contracting
from lifted_jax._methods.exact.elimination import answers
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step

_LEAST_VARIABLES = 500  # fewer are as quick one bucket at a time
_MOST_STATES = 16  # a level's entries are the cube of this, and a bucket's only the square
_DEFAULT_ENTRIES = 100_000_000


def is_large_forest(work: Workspace, clock: Clock) -> bool:
    model = work.pairwise(clock) if work.task != "mmap" else None
    if model is None or not _LEAST_VARIABLES <= len(model.template) < model.variables:
        return False
    entries = model.variables * model.states**3
    if model.states > _MOST_STATES or entries > (work.problem.max_entries or _DEFAULT_ENTRIES):
        return False
    links = sparse.coo_array((np.ones(len(model.template), bool), tuple(model.ends)), (model.variables,) * 2)
    return sparse.csgraph.connected_components(links, directed=False)[0] == model.variables - len(
        model.template
    )


@dataclass(frozen=True, kw_only=True)
class Forest(Solver[Plan]):
    """Tree contraction, for a model that `is_large_forest`."""

    role: ClassVar[Role] = Role.ALONE
    name: str = "exact"

    def init(self, work: Workspace, clock: Clock) -> Plan:
        return by_contracting(work.graph(clock), work.task == "map", clock)

    def step(self, state: Plan, work: Workspace, progress: Progress, clock: Clock) -> Step[Plan]:
        graph = work.graph(clock)
        with clock.timing("optimise"):
            solution = state.solve(work.potentials(graph), clock)
        maximised = None if work.task == "sum" else work.maximised(graph)
        bounds = answers(solution, work.layout(graph, clock), maximised, self.name, clock)
        return Step(state, bounds, "eliminate", int(state.entries), done=True)
