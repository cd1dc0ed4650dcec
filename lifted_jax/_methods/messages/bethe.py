"""Belief propagation on a large pairwise model, and the lower bounds that its beliefs lead to.

Where a binary model is attractive, the Bethe free energy of any locally consistent beliefs is at most
ln Z (Ruozzi 2012). Elsewhere the beliefs are a start for mean field.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.special import entr

from lifted_jax._arrays import Floats, Ints, totals
from lifted_jax._ground.pairwise import Pairwise, attractive_flips
from lifted_jax._methods.messages import mean_field, reweighted, tables
from lifted_jax._methods.messages.modes import Passing, Point, Propagator, against
from lifted_jax._methods.messages.reweighted import Propagated
from lifted_jax._numerics import allowance
from lifted_jax._objectives import messages as kernels
from lifted_jax._program.logs import log_sum, softmax
from lifted_jax._runtime import engine, pace
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.padding import pad_last
from lifted_jax._solve.beliefs import Trust
from lifted_jax._solve.bounds import BETHE_ERROR, Bounds, Estimate, merge
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Step

_GRID = 2.0**-40  # probabilities are multiples of this, so that the beliefs agree with no rounding
_ROUNDINGS = 64
_NEARLY = 1e-2  # the most that a sweep moves messages whose beliefs are worth reporting
_SETTLED = 1e-3
_BRIEF_PHASES, _TRUSTED_PHASES = 6, 20
_MOST_PHASES = 60
_CONVERGED = 1e-8


def bethe_bound(model: Pairwise, probability: Floats) -> tuple[float, float]:
    """At these probabilities of state 1, and the best edge beliefs that agree with them; and the allowance.

    The model is binary and attractive, with no zero in an edge's table.
    """
    q = np.round(probability / _GRID) * _GRID
    q = np.where(model.unary[0] == -np.inf, 1.0, np.where(model.unary[1] == -np.inf, 0.0, q))
    first, second = q[model.ends]
    edge_tables = model.by_edge(model.templates)
    coupling = edge_tables[0, 0] + edge_tables[1, 1] - edge_tables[0, 1] - edge_tables[1, 0]
    # The best probability that both are 1 solves a quadratic (Welling and Teh 2001).
    gain = np.expm1(coupling.clip(-30, 30))
    linear = 1 + gain * (first + second)
    product = (1 + gain) * first * second
    root = np.sqrt(np.maximum(linear**2 - 4 * gain * product, 0.0))
    both = np.round(2 * product / np.maximum(linear + root, 1e-13) / _GRID) * _GRID
    both = both.clip(np.maximum(first + second - 1, 0.0), np.minimum(first, second))
    pairs = np.array([[1 - first - second + both, second - both], [first - both, both]])
    singles = np.array([1 - q, q])
    by_variable = singles * np.nan_to_num(model.unary, neginf=0.0) + (1 - model.degrees) * entr(singles)
    value = model.constant + float(
        (pairs * edge_tables + entr(pairs)).sum() + (model.copies * by_variable).sum()
    )
    return value, allowance(_ROUNDINGS, model.magnitude, value, 4 * len(both) + model.copies.sum())


class _DensePassing:
    """The `Passing` of messages on dense arrays."""

    def __init__(self, state: Propagated, work: Workspace, clock: Clock) -> None:
        self.state, self.clock = state, clock
        self.real = np.arange(state.model.states) < work.graph(clock).sizes[:, None]
        self.rates = float(reweighted.start(work, clock).rate.max()), float(state.rate.max())
        self.constant = tables.kernel_constant(state.model)
        self.point = self._point(state)

    def _point(self, state: Propagated) -> Point:
        beliefs, _, by_edge, _ = reweighted.terms(state, self.clock)
        own, model = log_sum(beliefs), state.model
        terms = model.copies * own + totals(state.ends[0], by_edge - own[state.ends].sum(0), model.variables)
        return Point(state.messages, state.residual, softmax(beliefs).T[self.real], terms)

    def toward(self, world: Ints) -> tuple[Floats, ...]:
        like, states = self.state.messages[0], self.state.model.states
        shunned = (np.arange(states)[:, None] != world[end] for end in self.state.ends[::-1])
        return tuple(pad_last(against(states) * each, like.shape[1]).astype(like.dtype) for each in shunned)

    def advance(self, messages: tuple[Floats, Floats], rate: float, sweeps: int) -> Point:
        state = replace(self.state, rate=np.full_like(self.state.rate, rate))
        count = pace.affordable(self.clock, "messages", state.model.cost, sweeps)
        arguments = messages, *state.arguments, state.by_variable(state.rate), count
        messages, moved = engine.run(self.clock, kernels.reweighted, *arguments)
        return self._point(replace(state, messages=messages, moved=float(moved)))


@dataclass(frozen=True, kw_only=True)
class DensePropagation(Propagator[Propagated]):
    """If it is `brief` it gives lower bounds too. If it is also `trusted`, it goes on while it is near to settling."""

    role: ClassVar[Role] = Role.ALONE

    def passing(self, state: Propagated, work: Workspace, clock: Clock) -> Passing:
        return _DensePassing(state, work, clock)

    def init(self, work: Workspace, clock: Clock) -> Propagated:
        return reweighted.start(work, clock, precise=not self.brief)

    def step(self, state: Propagated, work: Workspace, progress: Progress, clock: Clock) -> Step[Propagated]:
        before = state.moved
        state = reweighted.propagate(state, clock)
        if state.moved > 0.9 * before:
            state = replace(state, rate=state.rate / 2)
        model = state.model
        beliefs, _, by_edge, _ = reweighted.terms(state, clock)
        probabilities = softmax(beliefs)
        marginals = work.beliefs(probabilities, self.name, clock, Trust.ESTIMATE)
        unsettled = state.residual > _CONVERGED
        by_variable = model.copies * (1 - model.degrees) * log_sum(beliefs)
        value = tables.kernel_constant(model) + float(by_edge.sum() + by_variable.sum())
        bounds = Bounds(marginals=marginals, estimate=Estimate(value, self.name, BETHE_ERROR))
        if not self.brief:
            done = not unsettled or state.phases >= _MOST_PHASES
            return Step(state, bounds, "propagate", model.cost, done, unsettled=unsettled)

        done = state.moved < _NEARLY or state.phases >= _BRIEF_PHASES
        settled = self.trusted and state.residual < _SETTLED
        if self.trusted and state.residual < _NEARLY:
            done = settled or state.phases >= _TRUSTED_PHASES
        bounds = bounds if state.moved < _NEARLY else Bounds()
        exact_model = tables.pairwise_of(work, clock)
        if mean_field.suits(state, work, clock):
            if work.once("flips", lambda: attractive_flips(exact_model), shared=False) is not None:
                bounds = merge(bounds, Bounds.below(*bethe_bound(exact_model, probabilities[1]), "bethe"))
            elif done:
                bounds = merge(bounds, mean_field.ascend(state, beliefs, work, clock)[1])
        return Step(state, bounds, "propagate", model.cost, done, settled=settled)
