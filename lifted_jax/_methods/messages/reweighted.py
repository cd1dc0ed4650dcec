"""Tree-reweighted belief propagation (Wainwright, Jaakkola and Willsky) as an optimiser of the decomposition bound.

Each edge points at its later end in a peeling order, and a variable shares its Hölder weight among the edges that
point away from it. That is weighted mini-bucket with i-bound 1.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from lifted_jax._arrays import Floats, Ints, totals
from lifted_jax._ground.pairwise import Pairwise, peeling_order
from lifted_jax._methods.messages import tables
from lifted_jax._numerics import ROUNDING, allowance
from lifted_jax._objectives import messages
from lifted_jax._program.logs import log_sum, softmax
from lifted_jax._runtime import engine, pace
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.padding import pad_last, snug_length
from lifted_jax._solve.beliefs import Trust
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step

_SETTLED = 1e-4  # the most that a sweep moves a message, near what float32 resolves
_SWEEPS = 15  # in a phase, at least
_MOST_PHASES = 40
_LEAST_DOUBT = 0.2
_RATE = 0.7  # at most
_ECHO = 0.5  # the most that a variable's rate times its echoes may be
_ROUNDINGS = 64  # beside adding up a variable's messages


@dataclass(frozen=True, eq=False)
class Propagated:
    """A pairwise model on the device, and messages on it.

    The device's arrays are padded, so that other evidence seldom needs another program. The added edges are
    loops on the last added variable, whose messages never move.

    Attributes:
        model: With no zeros.
        ends: The source and the target of each edge.
        arguments: The kernels' unary tables, edges and weights.
        rate: At which each variable's messages move.
        moved: The most that the last sweep changed a message.
    """

    model: Pairwise
    ends: Ints
    arguments: Any
    rate: Floats
    messages: tuple[Floats, Floats]
    moved: float = math.inf
    phases: int = 0
    upper: float = math.inf
    first_gain: float = 0.0

    def by_variable(self, array: np.ndarray) -> np.ndarray:
        """Padded for the device."""
        return pad_last(array, self.arguments[0].shape[-1])

    @property
    def residual(self) -> float:
        """What `moved` would be at the full rate, so that damping does not pass for convergence."""
        return self.moved * _RATE / float(self.rate.max())


def start(work: Workspace, clock: Clock, precise: bool = False) -> Propagated:
    """At messages of 0, with a weight of 1 on every edge. If `precise`, they are in float64."""

    def place() -> tuple:
        model = tables.for_kernels(work, clock)
        rank = peeling_order(model.variables, model.ends)
        turned = rank[model.ends[0]] > rank[model.ends[1]]
        ends = np.where(turned, model.ends[::-1], model.ends)
        variables, length = snug_length(model.variables + 1), snug_length(len(turned))
        kernel = tables.kernel_tables(model, slice(None), turned)
        kernel = kernel if kernel.shape[-1] == 1 else pad_last(kernel, length, 1.0)
        edges = messages.Edges(*pad_last(ends, length, variables - 1), kernel)  # pyright: ignore
        return model, ends, engine.upload((pad_last(model.unary, variables), edges))

    model, ends, placed = work.once("messages", place, shared=False)
    length = len(placed[1].source)
    zeros = np.zeros((model.states, length), np.float64 if precise else tables.message_type(model))
    return Propagated(
        model,
        ends,
        (*placed, engine.upload(np.ones(length))),
        np.full(model.variables, _RATE),
        (zeros, zeros),
    )


def _reweighted(state: Propagated, probabilities: Floats) -> Propagated:
    """With the weights that are best to second order: an edge between doubtful variables needs the most."""
    model = state.model
    source = state.ends[0]
    doubt = np.sqrt(np.maximum(1 - (probabilities**2).sum(0), 0.0)) + _LEAST_DOUBT
    coupling = tables.couplings(model)
    strength = coupling * doubt[state.ends].prod(0)
    claim = strength + 1e-3 * strength.mean() + 1e-30
    share = claim / totals(source, claim, model.variables)[source]
    # The sum is a little over 1, so that rounding cannot take it under.
    weight = share * (1 + 4 * ROUNDING * model.degrees[source])
    # Under a weight below 1, part of a message comes back negated. At a hub those echoes add up, and would ring.
    echo = np.tanh(coupling / weight) ** 2 * weight * (1 - share)
    rate = _ECHO / (totals(state.ends.ravel(), np.tile(echo, 2), model.variables) + 1e-9)
    placed = engine.upload(pad_last(weight, len(state.arguments[2]), 1.0))
    return replace(state, arguments=(*state.arguments[:2], placed), rate=rate.clip(0, _RATE))


def propagate(state: Propagated, clock: Clock) -> Propagated:
    """After one phase of sweeps."""
    cost = state.model.cost
    sweeps = pace.affordable(clock, "messages", cost, np.clip(2e7 / cost, _SWEEPS, 100))
    with pace.measuring(clock, "messages", cost * float(sweeps)):
        found, moved = engine.run(
            clock,
            messages.reweighted,
            state.messages,
            *state.arguments,
            state.by_variable(state.rate),
            sweeps,
        )
    if not np.isfinite(moved):
        raise FloatingPointError("the messages overflowed")
    return replace(state, messages=found, moved=float(moved), phases=state.phases + 1)


def terms(state: Propagated, clock: Clock) -> tuple[Floats, ...]:
    """Those of `messages.reweighted_terms`, without the padding."""
    beliefs, *by_edge = engine.run(clock, messages.reweighted_terms, state.messages, *state.arguments)
    return beliefs[:, : state.model.variables], *(each[: state.ends.shape[1]] for each in by_edge)


@dataclass(frozen=True, kw_only=True)
class Reweighted(Solver[Propagated]):
    role: ClassVar[Role] = Role.ALONE
    name: str = "trw"

    def init(self, work: Workspace, clock: Clock) -> Propagated:
        state = start(work, clock)
        return _reweighted(state, softmax(state.model.unary))

    def step(self, state: Propagated, work: Workspace, progress: Progress, clock: Clock) -> Step[Propagated]:
        state = propagate(state, clock)
        model = state.model
        beliefs, by_edge, _, sizes = terms(state, clock)
        # A variable with edges that point away from it has handed them all its beliefs, but for rounding.
        is_root = np.bincount(state.ends[0], minlength=model.variables) == 0
        by_variable = model.copies * is_root * log_sum(beliefs)
        value = tables.kernel_constant(model) + float(by_edge.sum() + by_variable.sum())
        size = model.magnitude + sizes.sum() + np.abs(beliefs).max(0).sum()
        rounding = allowance(
            _ROUNDINGS + 5 * model.degrees.max(), size, value, model.states * model.copies.sum()
        )

        gain = state.upper - value
        first_gain = gain if state.phases == 2 else state.first_gain
        state = replace(state, upper=min(state.upper, value), first_gain=first_gain)
        stalled = state.phases > 2 and gain < max(1e-2 * first_gain, 1e-3)
        probabilities = softmax(beliefs)
        marginals = work.beliefs(probabilities, self.name, clock, Trust.UPPER_BOUND, -state.upper)
        done = stalled or (state.phases > 1 and state.moved < _SETTLED) or state.phases >= _MOST_PHASES
        if state.phases == 1:
            state = _reweighted(state, probabilities)
        return Step(state, Bounds.above(value, rounding, self.name, marginals), "messages", model.cost, done)
