"""MAP on a large pairwise model: star updates over independent sets (thesis Algorithm 6), and expansion moves."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from lifted_jax._arrays import Floats, Ints, groups, join, starts
from lifted_jax._ground.pairwise import Pairwise, independent_sets
from lifted_jax._ground.scoring import total
from lifted_jax._methods.messages import cuts, tables
from lifted_jax._methods.messages.pairwise import edge_tables
from lifted_jax._numerics import allowance
from lifted_jax._objectives.stars import Spokes, Stars, descend, star_bound
from lifted_jax._runtime import engine, pace
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.bounds import Bounds, merge
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step

_MOST_SETS = 8  # each adds to the time of compiling
_SWEEPS = 60  # in a later phase, at least
_MOST_PHASES = 20
_FEW_STATES = 16  # with more, an entry of a full table takes as long as one on the host
_NEAR = 0.5  # of an edge's range: a label whose max-marginal is this near the best is tried in moves


@dataclass(frozen=True, eq=False)
class Labelling:
    """The offers on a model with no zeros, whose independent `sets` list its variables in this `order`."""

    model: Pairwise
    order: Ints
    sets: Any
    offers: Floats
    states: Ints | None = None  # the best so far
    phases: int = 0
    upper: float = math.inf


def _sets(model: Pairwise, colour: Ints) -> tuple[Ints, tuple[Stars, ...]]:
    """The variables by colour, and the edges into each colour, sorted by their target within each block."""
    count = len(model.template)
    members = list(groups(colour))
    order = join(members)
    target = np.argsort(order)[model.ends[::-1].ravel()]
    directed = np.argsort(target, kind="stable")
    firsts = starts(np.array([len(variables) for variables in members]))
    by_set = []
    for own in np.split(directed, np.searchsorted(target[directed], firsts[1:-1])):
        blocks = edge_tables(model, model.template[own % count], own >= count)
        by_set.append([(own[rows], table) for rows, table in blocks if len(rows)])
    place = np.argsort(join(edges for blocks in by_set for edges, _ in blocks)).astype(np.int32)
    sets = []
    for variables, first, blocks in zip(members, firsts, by_set, strict=False):
        spokes = []
        for edges, table in blocks:
            opposite, local = place[(edges + count) % (2 * count)], (target[edges] - first).astype(np.int32)
            spokes.append(Spokes(int(place[edges[0]]), table, opposite, local))
        unary = model.copies[variables] * model.unary[:, variables]
        sets.append(Stars(unary, 1 / np.maximum(model.degrees[variables], 1), tuple(spokes)))
    return order, tuple(sets)


def _score(model: Pairwise, states: Ints) -> float:
    return total(model.terms(states))[0]


def _improved(model: Pairwise, states: Ints, regret: Floats, margin: float, clock: Clock) -> Ints:
    """Makes expansion moves among the labels with at most this `regret`, until none gains or time is short."""
    score = _score(model, states)
    candidate = regret <= margin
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
    """MAP on a pairwise model's dense tables, by star updates.

    Each phase descends on the dual, and then improves the labelling that its max-marginals suggest.
    """

    role: ClassVar[Role] = Role.ALONE
    name: str = "stars"

    def init(self, work: Workspace, clock: Clock) -> Labelling:
        model = tables.for_kernels(work, clock)
        colour = independent_sets(model.variables, model.ends, _MOST_SETS, work.rng(0), clock)
        order, sets = _sets(model, colour)
        offers = np.zeros((model.states, model.ends.size), tables.message_type(model))
        return Labelling(model, order, engine.upload(sets), offers)

    def step(self, state: Labelling, work: Workspace, progress: Progress, clock: Clock) -> Step[Labelling]:
        model = state.model
        least = _SWEEPS if state.phases else np.clip(3e8 / model.cost, 2, _SWEEPS)  # the first shows the pace
        effort = model.cost / 8 if model.is_potts or model.states <= _FEW_STATES else model.cost
        sweeps = pace.affordable(clock, "dense stars", effort, np.clip(5e7 / model.cost, least, 300))
        engine.prepare(star_bound, state.offers, state.sets)
        with pace.measuring(clock, "dense stars", effort * float(sweeps)):
            offers, residual = engine.run(clock, descend, state.offers, state.sets, sweeps)
        value, size, regret = engine.run(clock, star_bound, offers, state.sets)
        value = tables.kernel_constant(model) + float(value)
        rounding = allowance(
            tables.ROUNDINGS + model.degrees.max(), model.magnitude + float(size), value, 0.0
        )

        regret = regret[:, np.argsort(state.order)]
        margin = _NEAR * np.median(np.ptp(model.templates, (0, 1))[model.template])
        with clock.timing("optimise"):
            states = _improved(model, regret.argmin(0), regret, margin, clock)
        if state.states is not None and _score(model, state.states) > _score(model, states):
            states = state.states
        score = total(tables.pairwise_of(work, clock).terms(states))
        # A state that a variable lacks scores -inf, and then there is no assignment to show.
        witness = work.assignment(states, "search", clock) if score[0] > -math.inf else None
        bounds = merge(Bounds.above(value, rounding, self.name), Bounds.below(*score, "search", witness))

        stalled = residual == 0 or state.upper - value < 0.02 * min(bounds.width, abs(value))
        state = replace(
            state, offers=offers, states=states, phases=state.phases + 1, upper=min(state.upper, value)
        )
        return Step(state, bounds, "stars", model.cost, done=stalled or state.phases >= _MOST_PHASES)
