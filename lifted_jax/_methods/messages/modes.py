"""Belief propagation's other fixed points, and their mixture.

A fixed point describes one mode, and its Bethe value estimates that mode's share of Z. So the marginals are
the mean of the distinct fixed points' beliefs, weighed by those values. Where the fixed points differ in
regions that do not touch, each region is weighed alone, and a few runs stand for all their combinations.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import logsumexp

from lifted_jax._arrays import Bools, Floats, Ints, classes, runs, totals
from lifted_jax._ground.graph import Graph
from lifted_jax._methods.messages.passing import CONVERGED, NEARLY, Passing
from lifted_jax._methods.messages.propagator import Propagator
from lifted_jax._methods.messages.seeds import ordered_worlds
from lifted_jax._objectives.propagation import RATE
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import Beliefs, Trust
from lifted_jax._solve.bounds import Bounds, Estimate
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.relaxation import Relaxation
from lifted_jax._solve.solver import Progress, Role, Solver, Step

_DISTINCT = 0.05  # in some probability, between two modes
_MOVED = 1e-3  # in some probability, of a variable that belongs to the region in which they differ
_STILL = 1e-4  # the residual at which a Bethe value is good enough to weigh a mode by
_SWEEPS = 10, 10, 20, 40, 80, 160, 320  # in the rounds of one run
_STALLED = 0.8  # of the last round's residual
_NEGLIGIBLE = 1e-4  # a mode's weight
_TELLING = 0.05  # of the variables in which a mode differs, are those where it must have weight
_LOCAL = 0.1  # of the variables: a run that differs in fewer has found no mode of the whole
_FEWEST = 10  # variables, in a mode of a part that is worth a long run
_FRUITLESS = 2  # runs, after which the worse starts are left
_SHARE = 0.4  # of the time left, in a run that has bounds to find too
_QUICK_LINKS = (
    5e5  # in a sweep. Past this a search takes about half a second, and lets an upper bound go first
)


class Point(NamedTuple):
    """Messages, and what they give on the ground graph.

    Attributes:
        beliefs: By state.
        terms: Of the Bethe value, by variable. Each depends only on the messages of its variable's factors.
    """

    messages: Any
    residual: float
    beliefs: Floats
    terms: Floats


def _point(passing: Passing) -> Point:
    """What estimated messages give on the ground graph."""
    wiring, (_, terms, probabilities) = passing.wiring, passing.estimate
    ground, copies = wiring.ground, np.asarray(wiring.graph.copies)
    beliefs = probabilities[runs(wiring.first_state, ground.sizes)[1]]
    by_node = totals(wiring.homes, terms, len(copies))[wiring.node]
    return Point(passing.messages, passing.residual, beliefs, ground.copies * by_node / copies[wiring.node])


def _toward(world: Ints, passing: Passing) -> Any:
    """Messages that favour a world. Variables that share their messages follow the first of them."""
    wiring = passing.wiring
    first = classes(wiring.node)[0]
    shunned = np.full(len(wiring.graph.unary), -2.0 - math.log(wiring.ground.sizes.max()))
    shunned[wiring.first_state[first] + world[first]] = 0.0
    return [
        [
            shunned[np.asarray(port.first) + port.offsets].astype(old.dtype)
            for port, old in zip(block.ports, own, strict=True)
        ]
        for block, own in zip(wiring.graph.blocks, passing.messages, strict=True)
    ]


class Mixture(NamedTuple):
    """Fixed points, weighed.

    Attributes:
        value: The estimate of ln Z, less the constant.
        weights: By point and by variable. A point has none where it repeats an earlier one.
    """

    beliefs: Floats
    value: float
    weights: Floats


def _distances(graph: Graph, one: Point, other: Point) -> Floats:
    """The most that each variable's probabilities differ between two points."""
    return np.maximum.reduceat(np.abs(one.beliefs - other.beliefs), graph.first_state[:-1])


def _regions(graph: Graph, moved: Bools) -> tuple[int, Ints]:
    """The components that the factors of the moved variables make. Any other variable is alone."""
    factor, variable, _ = graph.incidence
    count, touched = len(moved), np.bincount(factor, moved[variable]) > 0
    kept = touched[factor]
    links = np.ones(kept.sum(), bool), (variable[kept], count + factor[kept])
    joined = sparse.csr_array(links, shape=(count + len(touched),) * 2)
    labels, region = np.unique(
        sparse.csgraph.connected_components(joined, directed=False)[1][:count], return_inverse=True
    )
    return len(labels), region


def mixture(graph: Graph, points: list[Point]) -> Mixture:
    """Mixes two or more points, region by region."""
    moved = np.any([_distances(graph, points[0], other) > _MOVED for other in points[1:]], 0)
    count, region = _regions(graph, moved)
    values = np.array([totals(region, point.terms, count) for point in points])
    for later, point in enumerate(points):
        for earlier in range(later):
            apart = totals(region, _distances(graph, points[earlier], point) > _DISTINCT, count)
            values[later, apart == 0] = -np.inf
    by_region = np.asarray(logsumexp(values, 0))
    weights = np.exp(values - by_region)[:, region]
    beliefs = sum(
        np.repeat(own, graph.sizes) * point.beliefs for own, point in zip(weights, points, strict=True)
    )
    return Mixture(np.asarray(beliefs), float(by_region.sum()), weights)


@dataclass(frozen=True, eq=False)
class _Search:
    """A search for other fixed points than the `known` one, to which `passing` has come from uniform messages.

    It ends when the clock has only `reserve` seconds left.
    """

    graph: Graph
    passing: Passing
    known: Point
    clock: Clock
    reserve: float

    def _advanced(self, point: Point, rate: float, sweeps: int) -> Point:
        # A small network can afford the many updates that a low rate needs.
        sweeps *= np.clip(1e5 / (self.passing.wiring.links + 1000), 1, 20)
        passing = replace(self.passing, messages=point.messages, rate=rate)
        return _point(passing.advanced(sweeps, self.clock).estimated(self.clock))

    @property
    def is_late(self) -> bool:
        return self.clock.remaining <= self.reserve

    def settled(self, point: Point, tolerance: float, known: Point | None = None) -> Point | None:
        """The point at which the messages settle or stall, or None if that is the `known` one."""
        rate, least = RATE, self.passing.rate
        for sweeps in _SWEEPS:
            if point.residual <= tolerance or self.is_late:
                break
            before, point = point, self._advanced(point, rate, sweeps)
            is_long = sweeps > 2 * _SWEEPS[0]  # before that, a start is still being forgotten
            if known and self._is_melting(before, point, known, is_long):
                return None
            if is_long and point.residual > _STALLED * before.residual:
                if rate <= least:
                    break
                rate = max(rate / 8, least)
        return point

    def _is_melting(self, before: Point, point: Point, known: Point, is_long: bool) -> bool:
        """Whether a run has reached the known point, or differs only in specks and in patches that still move."""
        differs = _distances(self.graph, point, known) > _DISTINCT
        if not (is_long and point.residual > _STILL and 0 < differs.mean() < _LOCAL):
            return not differs.any()
        count, region = _regions(self.graph, differs)
        moving = totals(region, _distances(self.graph, point, before) > _MOVED, count) > 0
        return not (totals(region, differs, count)[~moving] >= _FEWEST).any()

    def others(self, potentials: Floats) -> tuple[list[Point], bool]:
        """The fixed points, other than the known one, that have weight somewhere; and whether a run led to it."""
        graph, known = self.graph, self.known
        found, fruitless, is_met = [], 0, False
        for world in ordered_worlds(graph, potentials):
            start = known._replace(messages=_toward(world, self.passing), residual=math.inf)
            point, is_telling = self.settled(start, _STILL, known), False
            if point and point.residual < NEARLY:
                differs = _distances(graph, point, known) > _DISTINCT
                counts = mixture(graph, [known, point]).weights[1, differs] > _NEGLIGIBLE
                found += [point] * bool(counts.any())
                is_telling = counts.sum() > _TELLING * len(counts)
            is_met = is_met or point is None
            fruitless += not is_telling
            is_frustrated = point is not None and min(point.residual, known.residual) >= NEARLY
            if fruitless >= _FRUITLESS or is_frustrated or self.is_late:
                break
        return found, is_met

    def weighed(self, potentials: Floats, tolerance: float) -> Mixture | None:
        """The mixture of the modes that can be found.

        It is None if there is no other mode, or if messages that do not settle cannot be ruled out.
        """
        (others, is_met), known = self.others(potentials), self.known
        if not others:
            return None
        points = [self.settled(point, tolerance) or point for point in others]
        # The uniform start often ends on a saddle, or in domains whose walls creep for ever.
        if not is_met and (found := mixture(self.graph, [*points, known])).weights[-1].max() < _NEGLIGIBLE:
            return found
        points.append(self.settled(known, tolerance) or known)
        found = mixture(self.graph, points)
        return found if points[-1].residual < NEARLY or found.weights[-1].max() < _NEGLIGIBLE else None


@dataclass(frozen=True, eq=False)
class Weighed:
    """A propagator's state. Its last step is `held` back from ending anything until the modes are weighed."""

    own: Passing
    held: Step[Passing] | None = None
    searched: bool = False


@dataclass(frozen=True, kw_only=True)
class Weighing(Solver[Weighed]):
    """Belief propagation that, once it has an answer or gives up, spends one phase on other fixed points."""

    propagator: Propagator
    name: str = "bp"

    @property
    def role(self) -> Role:  # pyright: ignore
        return self.propagator.role

    def init(self, work: Workspace, clock: Clock) -> Weighed:
        return Weighed(self.propagator.init(work, clock))

    def step(self, state: Weighed, work: Workspace, progress: Progress, clock: Clock) -> Step[Weighed]:
        if state.held:
            return self._weigh(state.held, work, clock)
        known = progress.bounds.marginals
        if known and known.weighs_modes and known.source == self.name:  # from the other propagator
            return Step(state, Bounds(), "estimate", done=True)
        step: Step = self.propagator.step(state.own, work, progress, clock)
        is_due = step.done or (self.propagator.in_portfolio and step.bounds.estimate is not None)
        if state.searched or not is_due or not step.state.wiring.ground.blocks:
            return replace(step, state=replace(state, own=step.state))
        waits = work.problem.until == "gap" and step.state.wiring.links > _QUICK_LINKS
        held = Weighed(step.state, step)
        return replace(step, state=held, done=False, idle=waits, settled=False, unsettled=True)

    def relaxation(self, state: Weighed, work: Workspace) -> Relaxation | None:
        """The relaxation of the messages from a uniform start."""
        return self.propagator.relaxation(state.own, work)

    def _weigh(self, held: Step, work: Workspace, clock: Clock) -> Step[Weighed]:
        passing, propagator = held.state, self.propagator
        graph = passing.wiring.ground
        shares_time = propagator.in_portfolio and work.problem.until == "gap"
        reserve = (1 - _SHARE) * clock.remaining if shares_time else 0.0
        search = _Search(graph, passing, _point(passing), clock, reserve)
        found = search.weighed(work.potentials(graph), _STILL if propagator.in_portfolio else CONVERGED)
        state = Weighed(held.state, searched=True)
        if found is None:
            step = replace(held, state=state, bounds=Bounds(), event="modes")
        else:
            layout = replace(
                passing.wiring.layout, first=graph.first_state[: len(passing.wiring.layout.first)]
            )
            marginals = Beliefs(layout, found.beliefs, self.name, Trust.ESTIMATE, weighs_modes=True)
            estimate = Estimate(passing.wiring.constant + found.value, self.name)
            bounds = Bounds(marginals=marginals, estimate=estimate)
            step = Step(state, bounds, "modes", held.cost, done=True, settled=propagator.trusted)
        if search.is_late and not shares_time:  # it has settled nothing, and a resumed run searches again
            return replace(step, state=Weighed(held.state, held), done=False, settled=False)
        return step
