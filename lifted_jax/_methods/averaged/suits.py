"""Whether a model is dense enough for its tables to be averaged. This reads only the degrees of its variables."""

import numpy as np

from lifted_jax._arrays import Floats
from lifted_jax._buckets.simplified import Simplified
from lifted_jax._errors import Refusal, within_limits
from lifted_jax._ground.graph import Graph
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.problem import Workspace


def _is_dense(degrees: np.ndarray, states: int) -> bool:
    count = len(degrees)
    is_within_reach = 0 < count * (states - 1) <= tuning.AVERAGED_COORDINATES
    return is_within_reach and degrees.mean() >= max(tuning.LEAST_GROUP, count / tuning.AVERAGED_CLASSES - 1)


def _is_uniform(graph: Graph) -> bool:
    """Whether the graph is dense, and all its tables are square and of one shape."""
    shapes = {block.shape for block in graph.blocks}
    states = next(iter(shapes))[0] if shapes else 0
    return states > 1 and shapes == {(states, states)} and _is_dense(graph.degrees[graph.degrees > 0], states)


def dense_graph(work: Workspace, clock: Clock) -> tuple[Graph, Floats, Simplified | None] | None:
    """The ground graph and its potentials if that is dense, or else its core if the rest hangs on a dense part."""
    if not work.groundable(clock) or isinstance(graph := within_limits(work.graph, clock), Refusal):
        return None
    hubs = graph.degrees[graph.degrees > tuning.HANGING_DEGREE]
    if any(block.wide for block in graph.blocks) or not _is_dense(hubs, 2):
        return None
    if len(hubs) < np.count_nonzero(graph.degrees):
        core = within_limits(work.simplified, clock)
        if not isinstance(core, Refusal) and _is_uniform(core.graph):
            return core.graph, core.potentials, core
    return (graph, work.potentials(graph), None) if _is_uniform(graph) else None


def is_dense(work: Workspace, clock: Clock) -> bool:
    return dense_graph(work, clock) is not None
