"""Minimum cuts: the MAP value of an attractive binary model, and expansion moves (Boykov, Veksler and Zabih)."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, totals
from lifted_jax._errors import Refusal
from lifted_jax._ground.pairwise import Pairwise, attractive_flips
from lifted_jax._ground.scoring import total
from lifted_jax._methods.exact.forest import is_large_forest
from lifted_jax._methods.messages import tables
from lifted_jax._methods.messages.flows import FlowNetwork
from lifted_jax._numerics import allowance
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.pace import host_pace
from lifted_jax._solve.bounds import Bounds, merge
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step

_LEVELS = 2**61  # in all the capacities together, so that no sum of them overflows
_ENTRIES_AN_EDGE = 300  # take about as long to eliminate as an edge of a large cut
_ROUNDINGS = 64  # outside the sums over a variable's edges, with some to spare


@dataclass(frozen=True, eq=False)
class Cut:
    """A score Σ field × x - Σ penalty × |x - x'| over binary variables, with no negative penalty."""

    field: Floats
    ends: Ints
    penalty: Floats

    @staticmethod
    def of(field: Floats, ends: Ints, edge_tables: Floats) -> "Cut":
        """A cut problem that equals these tables but for a constant.

        A table that is not supermodular loses its coupling.
        """
        (neither, second), (first, both) = edge_tables
        penalty = np.maximum((neither + both - first - second) / 2, 0.0)
        for end, own, other in ((0, first, second), (1, second, first)):
            field = field + totals(ends[end], (both - neither + own - other) / 2, len(field))
        return Cut(field, ends, penalty)

    def surplus(self, flow: Floats) -> Floats:
        """What a flow from first ends to second ends leaves of each field. Its positive parts bound the score."""
        count = len(self.field)
        return self.field - totals(self.ends[0], flow, count) + totals(self.ends[1], flow, count)

    def augmented(self, flow: Floats, clock: Clock, most: float = np.inf) -> tuple[Floats, Bools]:
        """A flow that adds at most `most` to any arc, and its cut. Given time, no flow in integers is greater."""
        surplus = self.surplus(flow).clip(-most, most)
        supply = min(most, surplus.clip(0).sum())
        residual = np.array([self.penalty - flow, self.penalty + flow]).clip(0, 2 * supply)
        scale = _LEVELS / max(residual.sum() + np.abs(surplus).sum(), 1e-200)
        capacities = (residual * scale).astype(np.int64)
        network = FlowNetwork(self.ends, capacities, (surplus * scale).astype(np.int64))
        chosen = network.saturate(clock)
        return (flow + (capacities[0] - network.room) / scale).clip(-self.penalty, self.penalty), chosen


def expansion(model: Pairwise, states: Ints, label: int, free: Bools, clock: Clock) -> Ints:
    """The best way for some of the `free` variables to take one label. The model has no zeros."""
    variables = np.flatnonzero(free)
    local = np.cumsum(free) - 1
    edges = np.flatnonzero(free[model.ends[0]] | free[model.ends[1]])
    ends = model.ends[:, edges]
    first, second = np.stack([states[ends], np.where(free[ends], label, states[ends])], 1)
    edge_tables = model.templates[first[:, None], second, model.template[edges]]
    field = model.unary[label, variables] - model.unary[states[variables], variables]
    inner = free[ends].all(0)
    for end in (0, 1):
        outer = free[ends[end]] & ~inner
        field += totals(
            local[ends[end, outer]], edge_tables[1, 1, outer] - edge_tables[0, 0, outer], len(field)
        )
    cut = Cut.of(field, local[ends[:, inner]], edge_tables[..., inner])
    moved = states.copy()
    moved[variables[cut.augmented(0 * cut.penalty, clock)[1]]] = label
    return moved


def _is_affordable(edges: int, clock: Clock) -> bool:
    """Whether a cut is likely to end in time. One that does not is worth less than messages."""
    return _ENTRIES_AN_EDGE * edges * host_pace(clock) < clock.remaining + 0.1 * clock.limit


@dataclass(frozen=True, eq=False)
class Flow:
    cut: Cut
    flips: Bools
    constant: float  # the score when every variable of the cut is 0
    magnitude: float
    flow: Floats
    slack: float = np.inf  # between the flow's bound and its cut


@dataclass(frozen=True, kw_only=True)
class MinimumCut(Solver[Flow]):
    """MAP by a minimum cut.

    The bound is worked out from the flow in float64. A second step removes what the integers left of it.
    """

    role: ClassVar[Role] = Role.ALONE
    name: str = "cut"

    def init(self, work: Workspace, clock: Clock) -> Flow | Refusal:
        if is_large_forest(work, clock):
            return Refusal("a forest is quicker to contract than to cut")
        model = tables.with_floor(tables.pairwise_of(work, clock))
        flips = attractive_flips(model)
        if flips is None:
            return Refusal("the model is not binary and attractive")
        if not _is_affordable(len(model.template), clock):
            return Refusal("a cut would take too long")
        state = np.array([flips, ~flips], np.int64)
        first, second = state[:, model.ends].swapaxes(0, 1)
        field = model.copies * np.diff(np.take_along_axis(model.unary, state, 0), axis=0)[0]
        cut = Cut.of(field, model.ends, model.templates[first[:, None], second, model.template])
        return Flow(cut, flips, total(model.terms(state[0]))[0], model.magnitude, 0 * cut.penalty)

    def step(self, state: Flow, work: Workspace, progress: Progress, clock: Clock) -> Step[Flow]:
        model = tables.pairwise_of(work, clock)
        with clock.timing("optimise"):
            flow, chosen = state.cut.augmented(state.flow, clock, 2 * state.slack)
        value = state.constant + float(state.cut.surplus(flow).clip(0).sum())
        rounding = allowance(_ROUNDINGS + 4 * model.degrees.max(), 2 * state.magnitude, value, 0.0)
        states = (chosen ^ state.flips).astype(np.int64)
        below = Bounds.below(
            *total(model.terms(states)), self.name, work.assignment(states, self.name, clock)
        )
        bounds = merge(Bounds.above(value, rounding, self.name), below)
        done = state.slack < np.inf or not bounds.width < np.inf or not _is_affordable(len(flow), clock)
        following = replace(state, flow=flow, slack=bounds.width)
        return Step(following, bounds, "cut", model.cost, done)
