"""The graph whose tables are averaged, if a model has one that is dense. The tests read only scopes and degrees."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Floats, Ints, join
from lifted_jax._buckets.simplified import Simplified
from lifted_jax._errors import Refusal, within_limits
from lifted_jax._ground.graph import Block, Graph
from lifted_jax._methods import costs
from lifted_jax._models.factor_graph import FactorGraph, Factors
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.beliefs import Layout
from lifted_jax._solve.problem import GroundModel, Workspace


class Source(NamedTuple):
    """A dense graph. It is the model's `core` if that is given, and the `layout` is then that of the whole."""

    graph: Graph
    potentials: Floats
    core: Simplified | None
    layout: Layout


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
    sizes, blocks = model.domain_sizes, []
    unary, keys = np.zeros((len(sizes), sizes[0])), np.arange(len(sizes))
    for each in _factors(model, 1):
        np.add.at(unary, each.scopes[:, 0], each._rows)
    parts = [np.zeros(1), unary]
    for each in _factors(model, 2):
        rows, count = each._rows, len(each.scopes)
        forms = (sum(part.size for part in parts) + np.arange(rows.size)).reshape(-1, *each._shape)
        roles = np.broadcast_to(np.arange(2), (len(rows), 2))
        blocks.append(Block(forms, roles, np.arange(count) % max(len(rows), 1), each.scopes, np.ones(count)))
        parts.append(rows)
    bare = Graph(
        sparse.csr_array((1, 1)), 0, keys, sizes, np.ones(len(keys)), 0 * keys, 1 + np.arange(unary.size), ()
    )
    layout = Layout(GroundModel(bare, None), bare.first_state)
    return Source(replace(bare, blocks=tuple(blocks)), join(parts, float), None, layout)


def _ground(work: Workspace, clock: Clock) -> Source | None:
    """The ground graph if that is dense, or else its core if the rest hangs on single hubs or pairs of them."""
    if not work.groundable(clock) or isinstance(graph := within_limits(work.graph, clock), Refusal):
        return None
    is_hub = graph.degrees > tuning.HANGING_DEGREE
    if not _is_dense(graph.degrees[is_hub], 2) or any(block.wide for block in graph.blocks):
        return None
    hubs = join(is_hub[block.scopes].sum(1) for block in graph.blocks)
    if hubs.max() > 2 or not _is_dense(np.full(is_hub.sum(), 2 * (hubs == 2).sum() / is_hub.sum()), 2):
        return None
    if graph.degrees[~is_hub].any() and costs.is_quick_to_search(work, clock):
        core = within_limits(work.simplified, clock)
        if not isinstance(core, Refusal) and _is_uniform(core.graph):
            return Source(core.graph, core.potentials, core, work.layout(core.source, clock))
    return (
        Source(graph, work.potentials(graph), None, work.layout(graph, clock)) if _is_uniform(graph) else None
    )


def is_dense_when_ground(work: Workspace, clock: Clock) -> bool:
    return not is_long_listing(work, clock) and _ground(work, clock) is not None


def dense_source(work: Workspace, clock: Clock) -> Source | None:
    if isinstance(work.model, FactorGraph) and is_long_listing(work, clock):
        return _as_listed(work.model)
    return _ground(work, clock)
