"""Exact elimination that keeps counts whole, in place of their adders.

Nested counts that meet no other factor are convolutions. Any other count is a chain of running totals.
"""

from dataclasses import dataclass, replace

import numpy as np

from lifted_jax._arrays import join
from lifted_jax._buckets.networks import PROGRAM_KINDS, GraphNetwork
from lifted_jax._buckets.ordering import greedy_order
from lifted_jax._buckets.plans import Plan, by_buckets
from lifted_jax._errors import Refusal, within_limits
from lifted_jax._ground.graph import Graph, Kind
from lifted_jax._methods.exact.elimination import DEFAULT_ENTRIES
from lifted_jax._methods.exact.ground import GroundEngine, GroundPlan
from lifted_jax._models import logic
from lifted_jax._models.factor_graph import Cardinality, FactorGraph
from lifted_jax._program.convolutions import are_counts_apart
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.pace import host_pace, table_seconds
from lifted_jax._solve.beliefs import Layout
from lifted_jax._solve.problem import GroundModel, Workspace

_LINKED_ENTRIES = 0.1  # of the limit, since the looked-up tables of running totals each need an index as well
# The share of the time limit for a pass over the variables of a model that may well be too wide.
_ORDERING_SHARE = 0.05


def _has_counting_term(tree: logic.Tree) -> bool:
    return isinstance(tree, logic.Count) or any(map(_has_counting_term, logic.children(tree)))


def states_counts(work: Workspace, clock: Clock) -> bool:
    """Whether the ground graph has count blocks. A model that cannot have any is not grounded to find out."""

    def decide() -> bool:
        model = work.model
        if isinstance(model, FactorGraph):
            may_have = any(isinstance(group, Cardinality) for group in model.factors)
        else:
            may_have = any(_has_counting_term(formula.tree) for formula in model._theory.formulas)
        graph = within_limits(work.stated, clock) if may_have and work.groundable(clock) else None
        return isinstance(graph, Graph) and graph.has({Kind.COUNT})

    return work.once("states counts", decide, shared=False)


def has_wide_counts(work: Workspace, clock: Clock) -> bool:
    """Whether the ground graph has counts that are too large to be tables."""
    graph = within_limits(work.graph, clock, PROGRAM_KINDS) if states_counts(work, clock) else None
    return isinstance(graph, Graph) and graph.has({Kind.COUNT})


def own_layout(graph: Graph, work: Workspace) -> Layout:
    """The layout of a vector over the states of a graph that keeps its counts, for which no adders are built."""
    return Layout(GroundModel(graph, work.atoms), graph.first_state)


def _plan(work: Workspace, seconds: float, most: float, clock: Clock) -> Plan | None:
    graph = work.graph(clock, PROGRAM_KINDS)
    most = min(most, work.problem.max_entries or DEFAULT_ENTRIES, seconds / host_pace(clock))
    # A structure must hold for other numbers too, unless it is tied by value.
    factors = GraphNetwork.of(
        graph, work.potentials(graph) == -np.inf if work.problem.ties == "value" else None
    )
    network, maximised = factors.network, work.maximised(graph)
    steps = len(graph.sizes) + sum(group.scopes.size for group in network.groups if group.counts)
    if network.entries / 8 > most or steps * table_seconds(clock) > seconds:
        return None
    counted = maximised[join(group.scopes for group in network.groups if group.counts)]
    if not (counted.all() or not counted.any()) or not are_counts_apart(network, clock):
        most *= _LINKED_ENTRIES
        if network.entries > most or steps * table_seconds(clock) > _ORDERING_SHARE * clock.limit:
            return None
        network = network.with_counters()
        maximised = np.append(maximised, np.full(len(network.sizes) - len(maximised), counted.all()))
    # The output of a function goes before its inputs, where it is looked up and makes no table.
    inputs = {scope[-1]: scope[:-1] for own in network.functions for scope in own.scopes.tolist()}
    followers = inputs if work.task != "mmap" else None
    ties = np.linspace(0, 1, len(maximised))
    generous = most * network.sizes.max()  # the order counts a lookup as a table
    order = np.fromiter(
        greedy_order(network.adjacency, network.sizes, maximised, True, ties, clock, followers, generous), int
    )
    if len(order) < len(maximised):
        return None
    return by_buckets(replace(factors, network=network), order, maximised, clock, most)


@dataclass(frozen=True, kw_only=True)
class CountElimination(GroundEngine):
    """Bucket elimination with counts as they are."""

    def init(self, work: Workspace, clock: Clock) -> GroundPlan | Refusal:
        graph = work.graph(clock, PROGRAM_KINDS)
        if plan := _plan(work, self.seconds(clock), self.most_entries, clock):
            return GroundPlan(plan, graph, own_layout(graph, work))
        return Refusal("the counts are too large or too entangled to eliminate")
