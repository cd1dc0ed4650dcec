"""The graph whose tables are averaged, if a model has one that is dense. The tests read only scopes and degrees."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Floats, Ints, join
from lifted_jax._errors import Refusal, within_limits
from lifted_jax._ground.graph import Graph
from lifted_jax._methods.averaged.leaves import Leaves, listed_block
from lifted_jax._models.factor_graph import FactorGraph, Factors
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.beliefs import Layout
from lifted_jax._solve.problem import GroundModel, Workspace


class Source(NamedTuple):
    """A dense graph. If the model's own has `leaves`, they have been summed out, to within the `allowance`."""

    graph: Graph
    potentials: Floats
    layout: Layout
    leaves: Leaves | None = None
    allowance: float = 0.0


def _is_dense(degrees: Ints, states: int) -> bool:
    count = len(degrees)
    is_within_reach = 0 < count * (states - 1) <= tuning.AVERAGED_COORDINATES
    return is_within_reach and degrees.mean() >= max(tuning.LEAST_GROUP, count / tuning.AVERAGED_CLASSES - 1)


def _is_uniform(graph: Graph) -> bool:
    """Whether the graph is dense, and all its tables are square and of one shape."""
    shapes = {block.shape for block in graph.blocks}
    states = next(iter(shapes))[0] if shapes else 0
    return states > 1 and shapes == {(states, states)} and _is_dense(graph.degrees[graph.degrees > 0], states)


def _factors(model: FactorGraph, arity: int) -> list[Factors]:
    return [each for each in model.factors if isinstance(each, Factors) and each.scopes.shape[1] == arity]


def is_long_listing(work: Workspace, clock: Clock) -> bool:
    """Whether the model lists so many tables on pairs that grounding them would take longer than averaging them."""
    model = work.model
    if not isinstance(model, FactorGraph) or (model._observed.array >= 0).any():
        return False
    pairs, singles, sizes = _factors(model, 2), _factors(model, 1), model.domain_sizes
    if sum(len(each._rows) for each in pairs) < tuning.LONG_LISTING or len(pairs + singles) < len(
        model.factors
    ):
        return False
    return (
        sizes.min() == sizes.max() > 1
        and _is_dense(np.bincount(join(each.scopes for each in pairs)), sizes[0])
        and all((each.scopes[:, 0] != each.scopes[:, 1]).all() for each in pairs)
        # A sum of two numbers is accurate to its own size, however they cancel.
        and np.bincount(join(each.scopes for each in singles)).max(initial=0) <= 2
    )


def _as_listed(model: FactorGraph) -> Source:
    """A long listing as a graph in which no two entries share a form."""
    sizes = model.domain_sizes
    unary, keys = np.zeros((len(sizes), sizes[0])), np.arange(len(sizes))
    for each in _factors(model, 1):
        np.add.at(unary, each.scopes[:, 0], each._rows)
    parts = [np.zeros(1), unary]
    blocks = [
        listed_block(each._rows.reshape(-1, *each._shape), each.scopes, parts) for each in _factors(model, 2)
    ]
    bare = Graph(
        sparse.csr_array((1, 1)), 0, keys, sizes, np.ones(len(keys)), 0 * keys, 1 + np.arange(unary.size), ()
    )
    layout = Layout(GroundModel(bare, None), bare.first_state)
    return Source(replace(bare, blocks=tuple(blocks)), join(parts, float), layout)


def _neighbours(work: Workspace, clock: Clock) -> float:
    """The mean number of neighbours in the ground graph without its leaves, or 0 unless that is dense and pairwise."""

    def count() -> float:
        if not work.groundable(clock) or isinstance(graph := within_limits(work.stated, clock), Refusal):
            return 0.0
        is_hub = graph.degrees > 1
        if not _is_dense(graph.degrees[is_hub], 2) or any(block.wide for block in graph.blocks):
            return 0.0
        hubs = join(is_hub[block.scopes].sum(1) for block in graph.blocks)
        degrees = np.full(is_hub.sum(), 2 * (hubs == 2).sum() / is_hub.sum())
        return float(degrees[0]) if hubs.max() <= 2 and _is_dense(degrees, 2) else 0.0

    return work.once("dense neighbours", count, shared=False)


def goes_before_exact(work: Workspace, clock: Clock) -> bool:
    """Whether the model is so wide, and has so many distinct numbers, that no ground engine is likely to be exact."""
    if is_long_listing(work, clock):
        return True
    if _neighbours(work, clock) < tuning.DENSE_WIDTH:
        return False
    graph = work.stated(clock)
    return graph.forms.shape[0] > 4 * graph.sizes[graph.degrees > 1].sum()


def goes_after_exact(work: Workspace, clock: Clock) -> bool:
    return not goes_before_exact(work, clock) and _neighbours(work, clock) > 0


def dense_source(work: Workspace, clock: Clock) -> Source | None:
    if isinstance(work.model, FactorGraph) and is_long_listing(work, clock):
        return _as_listed(work.model)
    if not _neighbours(work, clock):
        return None
    graph = work.graph(clock)
    found = Source(graph, work.potentials(graph), work.layout(graph, clock))
    if (graph.degrees == 1).any():
        leaves = Leaves(graph, found.potentials)
        bare, potentials, allowance = leaves.removed(work.task == "map")
        found = Source(bare, potentials, found.layout, leaves, allowance)
    return found if _is_uniform(found.graph) else None
