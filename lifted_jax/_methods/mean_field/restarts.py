"""Mean field from several starts. For MAP it is cooled to an assignment, and for marginal MAP the query is."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from lifted_jax._arrays import Bools, Floats, runs
from lifted_jax._errors import unsatisfiable
from lifted_jax._methods.mean_field.family import VariationalFamily
from lifted_jax._methods.mean_field.feasibility import Infeasible
from lifted_jax._methods.search.conditioning import conditioned_value, cutset_value
from lifted_jax._methods.search.cooling import reheated
from lifted_jax._methods.search.gibbs import sampler_of
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import Beliefs
from lifted_jax._solve.bounds import Bounds, merge
from lifted_jax._solve.optima import Optima
from lifted_jax._solve.problem import Workspace

_FIXED_STARTS = 3  # from the unary tables, from every first state, and from every last one
_FRUITLESS = {"sum": 6, "map": 12}  # rounds of annealing in a row, after which it stops
_COOLING = 1.0, 0.2, 1e-3

Point = tuple[Floats, Bools]  # logits, and the support that they are confined to


@dataclass(frozen=True, eq=False)
class Restarts:
    """The best that one family has given.

    Attributes:
        best: For `sum` it gives `factorised`, the best mean-field bound, and else the assignment.
        starts: How many were tried, not counting hints.
        optima: For `sum`, those that the marginals mix.
    """

    family: VariationalFamily
    steps: int = 0
    starts: int = 0
    fruitless: int = 0
    finished: bool = False
    bounds: Bounds = field(default_factory=Bounds)
    best: Point | None = None
    factorised: float = -math.inf
    optima: Optima = field(default_factory=Optima)


def restart(state: Restarts, hint: Beliefs | None, work: Workspace, clock: Clock) -> Restarts:
    """Ascends from the hint, or else from the next fixed start. Once those are used up it also anneals."""
    family = state.family
    before = state.bounds.lower
    hint = hint if hint and hint.layout.names is family.named else None
    # The first interval comes as soon as it can.
    budget = int(np.clip(3e7 / family.ascent.work, 20, 300)) if state.steps else 1
    fresh = hint is None and state.starts < _FIXED_STARTS
    start = _feasible_start(state, hint, budget, work, clock) if hint or fresh else state.best
    if start:
        state = _ascend(state, start, _COOLING if fresh else _COOLING[-1:], budget, work, clock)
    state = replace(state, starts=state.starts + (hint is None and state.steps > 0), steps=state.steps + 1)

    sampler = None
    if state.starts > _FIXED_STARTS and state.best and not family.tied and work.task != "mmap":
        states = family.states(family.rounded(*state.best))
        if work.task == "sum":
            cutset = Bounds.below(*cutset_value(work, states, clock), "cutset")
            state = replace(state, bounds=merge(state.bounds, cutset))
        if sampler := sampler_of(work.graph(clock), work, clock):
            round = state.starts - _FIXED_STARTS - 1
            worlds = list(reheated(sampler, states, round, work.rng(round), clock).T)
            state = _from_best_world(state, worlds, budget, work, clock)

    lower = state.bounds.lower
    improved = lower > before + 1e-7 + 1e-12 * abs(lower)
    fruitless = 0 if improved else state.fruitless + (sampler is not None)
    exhausted = sampler is None or fruitless >= _FRUITLESS[work.task]
    finished = state.starts > _FIXED_STARTS and not improved and exhausted
    return replace(state, fruitless=fruitless, finished=finished)


def _feasible_start(
    state: Restarts, hint: Beliefs | None, budget: int, work: Workspace, clock: Clock
) -> Point | None:
    """The hint or the next fixed start, on a support that breaks no hard constraint."""
    family = state.family
    node, local_state = runs(0, family.monomials.sizes)
    if hint:
        logits = np.log(family.pool(hint.by_state(family.named.graph)) + 1e-9)
    elif state.starts == 0:
        logits = family.logits
    else:
        logits = 20.0 * (local_state == (0 if state.starts == 1 else family.monomials.sizes[node] - 1))
    # Noise breaks the symmetry that holds mean field at a saddle.
    logits = logits + 1e-2 * work.rng(state.steps).standard_normal(len(node))
    if family.ascent.search and hint is None:
        logits = family.ascent.run(logits, None, 1.0, budget, clock).log_q
    try:
        support = family.ascent.support_near(logits, clock)
    except Infeasible:
        if family.tied:  # the ties may be what rules out every world
            return None
        raise unsatisfiable() from None
    return None if support is None else (logits, support)


def _ascend(
    state: Restarts, start: Point, cooling: tuple, budget: int, work: Workspace, clock: Clock
) -> Restarts:
    """Ascends from the start, cooling the maximised variables, and keeps the result if it is the best."""
    family, ascent = state.family, state.family.ascent
    logits, support = start
    if work.task == "sum":
        log_q, value, rounding = ascent.run(logits, support, 1.0, budget, clock)
        if not value > -math.inf:
            return state
        marginals, bounds = family.marginals(log_q, value), state.bounds
        optima = state.optima.with_optimum(marginals, np.exp(log_q))
        if value > state.factorised:
            bounds = merge(bounds, Bounds.below(value, rounding, "mean-field", marginals))
            state = replace(state, best=(log_q, support), factorised=value)
        return replace(state, bounds=replace(bounds, marginals=optima.marginals), optima=optima)

    cold = family.maximised
    for temperature in cooling:
        logits = ascent.run(logits, support, np.where(cold, temperature, 1.0), budget, clock).log_q
    chosen = family.rounded(logits, support)
    values = [family.score(chosen)]
    if not cold.all():
        values.append(ascent.run(logits, np.where(cold, chosen, support), 1.0, budget, clock)[1:])
        if not family.tied:
            values.append(conditioned_value(work, family.states(chosen), clock))
    return _keep_if_best(state, max(values, key=lambda pair: pair[0] - pair[1]), chosen, (logits, support))


def _keep_if_best(state: Restarts, score: tuple[float, float], chosen: Bools, point: Point) -> Restarts:
    bounds = Bounds.below(*score, "search", state.family.assignment(chosen))
    return replace(state, bounds=bounds, best=point) if bounds.lower > state.bounds.lower else state


def _from_best_world(state: Restarts, worlds: list, budget: int, work: Workspace, clock: Clock) -> Restarts:
    family = state.family
    node, local_state = runs(0, family.monomials.sizes)
    candidates = [local_state == world[node] for world in worlds]
    score, chosen = max(((family.score(chosen), chosen) for chosen in candidates), key=lambda pair: pair[0])
    if work.task == "map":
        return _keep_if_best(state, score, chosen, (40.0 * chosen, chosen))
    support = family.ascent.support_near(10.0 * chosen, clock) if score[0] > -math.inf else None
    return state if support is None else _ascend(state, (10.0 * chosen, support), (), budget, work, clock)
