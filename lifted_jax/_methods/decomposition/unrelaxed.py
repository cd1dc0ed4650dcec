"""Decomposition bounds in which nothing is relaxed, so that they are exact and differentiable."""

import math
from dataclasses import dataclass
from typing import ClassVar

from lifted_jax._buckets.joining import join_regions
from lifted_jax._errors import Refusal, argument
from lifted_jax._lift.colouring import forest_colouring
from lifted_jax._lift.lifting import lift
from lifted_jax._methods.decomposition.coarse_to_fine import CoarseToFine
from lifted_jax._methods.decomposition.lifted_bound import LiftedBound, begin
from lifted_jax._methods.decomposition.splitters import Splitter, VariableSplitter
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Role

_CIRCUIT_ENTRIES = 10_000_000  # an entry of a circuit takes far more memory than one of a bucket


@dataclass(frozen=True, kw_only=True)
class EliminationCircuit(CoarseToFine):
    """Bucket elimination, as a mini-bucket tree in which no bucket is split."""

    name: str = "exact"
    splitter: Splitter = VariableSplitter()  # noqa: RUF009

    def init(self, work: Workspace, clock: Clock) -> LiftedBound | Refusal:  # pyright: ignore
        order = work.order(clock)
        limit = work.problem.max_entries or _CIRCUIT_ENTRIES
        if order.entries > limit:
            needs = f"an exact structure needs {order.entries:,.0f} entries"
            return Refusal(f"{needs}, and the limit is {limit:,}; use {argument('method', 'wmb')}")
        graph = work.narrow(clock)
        lifted, member = lift(graph, order.rank[work.folded(clock)[1]], copied=True)
        joined = join_regions(lifted, work.potentials(graph), int(order.width) + 1, math.inf, clock)
        assert joined is not None
        return begin(work, work.ground(clock), joined, member)


@dataclass(frozen=True, kw_only=True)
class LiftedForest(EliminationCircuit):
    """Elimination on a lifted forest, where equal subtrees send equal messages."""

    role: ClassVar[Role] = Role.ALONE
    required: bool = False

    def init(self, work: Workspace, clock: Clock) -> LiftedBound | Refusal:  # pyright: ignore
        graph = work.graph(clock)
        node = forest_colouring(graph, clock)
        bound = None if node is None else begin(work, work.ground(clock), *lift(graph, node))
        if bound is None or not bound.exact or bound.cost > work.limit:
            return Refusal("the model is no forest with few kinds of subtree")
        return bound
