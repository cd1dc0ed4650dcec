"""A solver that bounds ln Z by elimination over cliques: with mini-buckets above, and a cutset below."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lifted_jax._arrays import Ints
from lifted_jax._buckets.networks import GraphNetwork
from lifted_jax._buckets.plans import by_buckets
from lifted_jax._buckets.tree import eliminate
from lifted_jax._errors import Refusal
from lifted_jax._ground.pairwise import Pairwise
from lifted_jax._methods.exclusion.merging import Merged, cliques
from lifted_jax._methods.search.conditioning import cutset
from lifted_jax._numerics import MARGINAL_TOLERANCE, allowance
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.pace import host_pace
from lifted_jax._solve.beliefs import Beliefs, Trust
from lifted_jax._solve.bounds import Bounds, merge
from lifted_jax._solve.problem import Problem, Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step

_MOST_FACTORS = 10_000  # a pass is a Python loop over them
_MOST_ENTRIES = 20_000_000  # in a pass
_TIME_SHARE = 0.05  # for a pass
_ROUNDINGS = 64  # outside the sums over a variable's edges, with some to spare


@dataclass(frozen=True, eq=False)
class Cliques:
    model: Pairwise
    merged: Merged


def _marginals(
    merged: Merged, restricted: Workspace, rank: Ints, trust: Trust, work: Workspace, clock: Clock
) -> Beliefs:
    graph = restricted.graph(clock)
    plan = by_buckets(GraphNetwork.of(graph), np.argsort(rank), None, clock)
    assert plan is not None
    found = plan.solve(restricted.potentials(graph), clock).marginals(clock)[0]
    one = found[graph.first_state[merged.clique] + merged.state]
    return work.beliefs(np.array([1 - one, one]), "cliques", clock, trust)


@dataclass(frozen=True, kw_only=True)
class Exclusion(Solver[Cliques]):
    """Bounds ln Z over cliques of exclusive variables.

    It is exact if the exclusions are hard and their graph is narrow.
    """

    role: ClassVar[Role] = Role.ALONE
    name: str = "cliques"

    def init(self, work: Workspace, clock: Clock) -> Cliques | Refusal:
        model = work.pairwise(clock) if work.task == "sum" else None
        clique = cliques(model) if model else None
        if model is None or clique is None:
            return Refusal("few variables exclude one another")
        merged = Merged.of(model, clique)
        if sum(len(scopes) for scopes, _ in merged.factors) > _MOST_FACTORS:
            return Refusal("the cliques have too many factors between them")
        return Cliques(model, merged)

    def step(self, state: Cliques, work: Workspace, progress: Progress, clock: Clock) -> Step[Cliques]:
        model, merged = state.model, state.merged
        entries = min(work.problem.max_entries or _MOST_ENTRIES, _TIME_SHARE * clock.limit / host_pace(clock))
        relaxed, restricted = (
            Workspace(Problem(graph, seed=work.problem.seed))
            for graph in (merged.relaxed(), merged.restricted())
        )
        with clock.timing("structure"):
            order = relaxed.order(clock, greedy=True)
            held, held_order = cutset(restricted, entries, clock)
        with clock.timing("optimise"):
            graph, stand_in = relaxed.folded(clock)
            largest = np.inf if order.entries <= entries else entries / max(20, len(order.rank) / 10)
            summed = relaxed.maximised(graph)
            above = eliminate(graph, relaxed.potentials(graph), order.rank, summed, clock, largest=largest)
            states = above.decode(~summed, clock)[stand_in] % merged.sizes  # *several* becomes *none*
            graph = restricted.graph(clock)
            given = np.where(held, states, -1)
            below = eliminate(graph, restricted.potentials(graph), held_order.rank, held, clock, given=given)
            # The change of tables subtracts, and a field adds up all its variable's edges.
            roundings = _ROUNDINGS + 4 * model.degrees.max()
            rounding = allowance(
                roundings, 4 * (model.magnitude - abs(model.constant)), 0.0, model.copies.sum()
            )
            exact = merged.several.max() == -np.inf and below.accurate and rounding < MARGINAL_TOLERANCE
            trust = Trust.EXACT if exact else Trust.ESTIMATE
            marginals = (
                None if held.any() else _marginals(merged, restricted, held_order.rank, trust, work, clock)
            )
        rounding += allowance(0, 0.0, abs(merged.constant) + abs(below.value), 0.0)
        upper = Bounds.above(merged.constant + above.value, above.allowance + rounding, self.name, marginals)
        lower = Bounds.below(merged.constant + below.value, below.allowance + rounding, self.name)
        return Step(state, merge(upper, lower), "eliminate", above.entries, done=True)
