"""Exact elimination of a model with a recursive definition, whose automata and truth tables are looked up."""

from dataclasses import dataclass, replace

import numpy as np

from lifted_jax._buckets.networks import PROGRAM_KINDS, GraphNetwork
from lifted_jax._buckets.ordering import greedy_order
from lifted_jax._buckets.plans import by_buckets
from lifted_jax._errors import Refusal
from lifted_jax._ground.graph import Graph
from lifted_jax._ground.grounding import ground
from lifted_jax._ground.narrowing import narrow
from lifted_jax._methods.exact.cardinality import own_layout
from lifted_jax._methods.exact.elimination import DEFAULT_ENTRIES
from lifted_jax._methods.exact.ground import GroundEngine, GroundPlan
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.pace import host_pace, table_seconds
from lifted_jax._solve.problem import Workspace


def is_recursive(work: Workspace) -> bool:
    return bool(work.atoms and work.atoms.theory.recursive)


def lookup_graph(work: Workspace, clock: Clock) -> Graph:
    """The ground graph with functions that would be too large as tables."""
    return work.once(
        "lookups", lambda: narrow(ground(work.model, work.atoms, clock, lookups=True), PROGRAM_KINDS, clock)
    )


@dataclass(frozen=True, kw_only=True)
class RecursionElimination(GroundEngine):
    """Bucket elimination that takes each function's output before its inputs."""

    def init(self, work: Workspace, clock: Clock) -> GroundPlan | Refusal:
        graph, seconds = lookup_graph(work, clock), self.seconds(clock)
        most = min(self.most_entries, work.problem.max_entries or DEFAULT_ENTRIES, seconds / host_pace(clock))
        refusal = Refusal(f"eliminating the recursive rules needs over {most:,.0f} table entries")
        if len(graph.sizes) * table_seconds(clock) > seconds:
            return refusal
        factors, maximised = GraphNetwork.of(graph), work.maximised(graph)
        network = factors.network.with_counters()
        maximised = np.append(maximised, np.full(len(network.sizes) - len(maximised), work.task == "map"))
        # Under marginal MAP, a maximised output cannot go before a summed input, and its function is a table.
        inputs = {
            scope[-1]: scope[:-1]
            for own in network.functions
            for scope in own.scopes.tolist()
            if not maximised[scope[-1]] or maximised[scope].all()
        }
        late = maximised * len(maximised) * (work.task == "mmap")
        ties, generous = np.linspace(0, 1, len(late)), most * network.sizes.max(initial=1)
        greedy = greedy_order(network.adjacency, network.sizes, late, True, ties, clock, inputs, generous)
        if len(order := np.fromiter(greedy, int)) < len(late):
            return refusal
        plan = by_buckets(replace(factors, network=network), order, maximised, clock, most)
        return GroundPlan(plan, graph, own_layout(graph, work)) if plan else refusal
