"""Exact inference on a large pairwise forest, with no Python loop over its variables."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lifted_jax._buckets.plans import by_contracting
from lifted_jax._methods.exact.ground import GroundEngine, GroundPlan
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import Workspace

_LEAST_VARIABLES = 500  # fewer are as quick one bucket at a time
_MOST_STATES = 16  # a level's entries are the cube of this, and a bucket's only the square
_DEFAULT_ENTRIES = 100_000_000  # in all levels, unless the user gives a limit


def is_large_forest(work: Workspace, clock: Clock) -> bool:
    """Whether the model is a pairwise forest that is quicker to contract in rounds than bucket by bucket."""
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
class TreeContraction(GroundEngine):
    """Tree contraction, for a model that `is_large_forest`."""

    def init(self, work: Workspace, clock: Clock) -> GroundPlan:
        graph = work.graph(clock)
        return GroundPlan(by_contracting(graph, work.task == "map", clock), graph, work.layout(graph, clock))
