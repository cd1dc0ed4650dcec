"""MAP on a large pairwise model: star updates over independent sets (thesis Algorithm 6), and expansion moves."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from lifted_jax._arrays import Floats, Ints, groups, join
from lifted_jax._ground.pairwise import Pairwise, independent_sets
from lifted_jax._ground.scoring import total
from lifted_jax._methods.messages import cuts, tables
from lifted_jax._numerics import allowance
from lifted_jax._objectives import messages
from lifted_jax._runtime import engine, pace
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.bounds import Bounds, merge
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step

_MOST_SETS = 8  # each adds to the time of compiling
_SWEEPS = 60  # in a later phase, at least
_MOST_PHASES = 20
_FEW_STATES = 16  # with more, an entry of a full table takes as long as one on the host
_DOUBT = 0.5  # of an edge's range: a label whose max-marginal is this near the best is tried in moves
_ROUNDINGS = 64


@dataclass(frozen=True, eq=False)
class Labelling:
    """Shifts on a model with no zeros, whose independent `sets` list its variables in this `order`."""

    model: Pairwise
    order: Ints
    sets: Any
    shifts: Floats
    states: Ints | None = None  # the best so far
    phases: int = 0
    upper: float = math.inf


def _sets(model: Pairwise, colour: Ints) -> tuple[Ints, tuple[messages.Stars, ...]]:
    """The variables by colour, and the edges into each colour, sorted by their target."""
    count = len(model.template)
    members = list(groups(colour))
    order = join(members)
    place = np.argsort(order)
    target = place[model.ends[::-1].ravel()]
    directed = np.argsort(target, kind="stable")
    opposite = np.argsort(directed)[(directed + count) % (2 * count)].astype(np.int32)
    sets = []
    for variables in members:
        first = place[variables[0]]
        own = slice(*np.searchsorted(target[directed], [first, first + len(variables)]))
        turned, edges = np.divmod(directed[own], count)
        local = (target[directed[own]] - first).astype(np.int32)
        fields: Any = opposite[own], local, tables.kernel_tables(model, edges, turned == 1)
        share: Any = 1 / np.maximum(model.degrees[variables], 1)
        unary: Any = model.copies[variables] * model.unary[:, variables]
        sets.append(messages.Stars(messages.Edges(*fields), unary, share))
    return order, tuple(sets)


def _score(model: Pairwise, states: Ints) -> float:
    return total(model.terms(states))[0]


def _improved(model: Pairwise, states: Ints, regret: Floats, doubt: float, clock: Clock) -> Ints:
    """After expansion moves among the labels with at most this `regret`, until none gains or time is short."""
    score = _score(model, states)
    candidate = regret <= doubt
    stale = np.ones(model.states, bool)  # labels whose move may gain
    while stale.any():
        for label in np.flatnonzero(stale).tolist():
            stale[label] = False
            free = candidate[label] & (states != label)
            if clock.remaining <= 0:
                return states
            moved = cuts.expansion(model, states, label, free, clock) if free.any() else states
            if (found := _score(model, moved)) > score + 1e-9 * abs(score) + 1e-9:
                stale[np.arange(model.states) != label] = True
                states = moved
                score = found
    return states


@dataclass(frozen=True, kw_only=True)
class DenseStars(Solver[Labelling]):
    """Each phase descends on the dual, and then improves the labelling that its max-marginals suggest."""

    role: ClassVar[Role] = Role.ALONE
    name: str = "stars"

    def init(self, work: Workspace, clock: Clock) -> Labelling:
        model = tables.for_kernels(work, clock)
        colour = independent_sets(model.variables, model.ends, _MOST_SETS, work.rng(0), clock)
        order, sets = _sets(model, colour)
        shifts = np.zeros((model.states, model.ends.size), tables.message_type(model))
        return Labelling(model, order, engine.upload(sets), shifts)

    def step(self, state: Labelling, work: Workspace, progress: Progress, clock: Clock) -> Step[Labelling]:
        model = state.model
        least = _SWEEPS if state.phases else np.clip(3e8 / model.cost, 2, _SWEEPS)  # the first shows the pace
        effort = model.cost / 8 if model.is_potts or model.states <= _FEW_STATES else model.cost
        sweeps = pace.affordable(clock, "dense stars", effort, np.clip(5e7 / model.cost, least, 300))
        with pace.measuring(clock, "dense stars", effort * float(sweeps)):
            shifts = engine.run(clock, messages.star_sweeps, state.shifts, state.sets, sweeps)
        marginals, by_variable, by_edge, size = engine.run(clock, messages.star_terms, shifts, state.sets)
        value = tables.kernel_constant(model) + float(by_variable.sum() + by_edge.sum() / 2)
        rounding = allowance(_ROUNDINGS + model.degrees.max(), model.magnitude + float(size), value, 0.0)

        regret = (marginals.max(0) - marginals)[:, np.argsort(state.order)]
        doubt = _DOUBT * np.median(np.ptp(model.templates, (0, 1))[model.template])
        with clock.timing("optimise"):
            states = _improved(model, regret.argmin(0), regret, doubt, clock)
        if state.states is not None and _score(model, state.states) > _score(model, states):
            states = state.states
        score = total(tables.pairwise_of(work, clock).terms(states))
        # A state that a variable lacks scores -inf, and then there is no assignment to show.
        witness = work.assignment(states, "search", clock) if score[0] > -math.inf else None
        bounds = merge(Bounds.above(value, rounding, self.name), Bounds.below(*score, "search", witness))

        stalled = state.upper - value < 0.02 * min(bounds.width, abs(value))
        state = replace(
            state, shifts=shifts, states=states, phases=state.phases + 1, upper=min(state.upper, value)
        )
        return Step(state, bounds, "stars", model.cost, done=stalled or state.phases >= _MOST_PHASES)
