"""The best partition, or correlation clustering: a search and a linear program take turns until they meet.

Splitting a cluster where no attracting pair crosses loses nothing. So each component of the attracting pairs is a
problem apart, with bounds of its own, and gets no more work once they meet.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, classes, groups, starts, totals, unravel
from lifted_jax._errors import Refusal
from lifted_jax._methods.partitions.engine import BlockPlan
from lifted_jax._methods.partitions.model import PartitionModel, components, partition_model
from lifted_jax._methods.partitions.moves import Affinities, descended, fused
from lifted_jax._methods.partitions.reheating import reheated
from lifted_jax._methods.partitions.subsets import MOST_ITEMS, Subsets, terms
from lifted_jax._methods.partitions.triangles import Polytope, sums_above
from lifted_jax._numerics import ROUNDING, allowance, precision
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.bounds import Bounds, merge
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Saved, Solver, Step

_UNITS = 1.0, 0.1, 0.01, 0.001  # of which scores are often whole multiples
_CLOSING_PASSES = 3  # A round that is cut short takes about as long to end as this many starts.
_SUMMING = 64  # roundings in NumPy's pairwise sums


@dataclass(frozen=True, eq=False)
class Clustering:
    """The best partition so far, and an upper bound on each component's score.

    Attributes:
        component: Of each item.
        unit, off_unit: The best partition of each component scores within `off_unit` of a multiple of any unit.
    """

    graph: Affinities
    component: Ints
    unit: float | None
    off_unit: Floats
    labels: Ints
    uppers: Floats
    polytope: Polytope

    @staticmethod
    def of(graph: Affinities) -> "Clustering":
        """Each component as a cluster, if that is better than each item alone."""
        attracts = graph.scores > 0
        component = components(graph.size, np.column_stack([graph.first, graph.second])[attracts])
        graph = graph.keeping((component[graph.first] == component[graph.second]) & (graph.excess != 0))
        labels, polytope = fused(graph, np.arange(graph.size), component), Polytope.of(graph)
        return Clustering(
            graph, component, *_unit(graph, component), labels, polytope.bounds(component), polytope
        )

    @cached_property
    def lowers(self) -> Floats:
        return np.bincount(self.component, self.graph.by_item(self.labels))

    @cached_property
    def unproved(self) -> Bools:
        """Whether each item's component has a gap. Those that have none leave less than the precision in all."""
        gaps = self.uppers - self.lowers
        order = np.argsort(gaps)
        is_open = np.zeros(len(gaps), bool)
        is_open[order] = np.cumsum(gaps[order].clip(0)) > precision(self.uppers.sum()) / 2
        return is_open[self.component]

    @cached_property
    def open_graph(self) -> Affinities:
        return self.graph.keeping(self.unproved[self.graph.first])

    def offered(self, labels: Ints, clock: Clock) -> "Clustering":
        """The same with what is better in these labels, once they have been improved by moves."""
        labels = classes(labels * len(self.uppers) + self.component)[1]
        labels = descended(self.open_graph, labels, clock)
        labels = np.where(self.unproved, labels, self.graph.size + self.labels)
        return replace(self, labels=fused(self.graph, self.labels, classes(labels)[1]))

    def searched(self, earlier: int, rng: np.random.Generator, clock: Clock) -> "Clustering":
        """The same after rounding the linear program's solution, and annealing, the longer for `earlier` rounds."""
        sweeps = min(tuning.FIRST_SWEEPS * 2**earlier, tuning.MOST_SWEEPS)
        together = self.polytope.keys[self.polytope.values > rng.uniform(0.5, 0.9)]
        found = self.offered(components(self.graph.size, unravel(together, (self.graph.size,) * 2)), clock)
        if not found.unproved.any():
            return found
        return found.offered(
            reheated(found.open_graph, found.labels, found.unproved, sweeps, rng, clock), clock
        )

    def bounded(self, earlier: int, rng: np.random.Generator, clock: Clock) -> "Clustering":
        """The same after a round of cutting planes, which is more thorough the more `earlier` ones there were."""
        iterations = min(tuning.PARTITION_ITERATIONS * (1 + earlier), tuning.MOST_PARTITION_ITERATIONS)
        leaves = int(rng.choice(tuning.STAR_LEAVES[: 1 + earlier // tuning.ROUNDS_PER_LEAF]))
        polytope = self.polytope.tightened(self.graph, self.unproved, leaves, rng, clock).solved(
            iterations, clock
        )
        uppers = polytope.bounds(self.component)
        if self.unit:
            multiples = np.floor((uppers + self.off_unit) / self.unit * (1 + 8 * ROUNDING))
            uppers = np.minimum(uppers, (multiples * self.unit + self.off_unit) * (1 + 4 * ROUNDING))
        # The polytope has only the pairs of these components.
        is_held = np.bincount(self.component, self.unproved) > 0
        return replace(
            self, polytope=polytope, uppers=np.where(is_held, np.fmin(uppers, self.uppers), self.uppers)
        )

    def enumerated(self, most_terms: float, clock: Clock) -> "Clustering":
        """The same with the smallest open components solved exactly, by subsets, in about so many steps."""
        sizes, order = np.bincount(self.component), np.argsort(self.component, kind="stable")
        chosen = np.flatnonzero((np.bincount(self.component, self.unproved) > 0) & (sizes <= MOST_ITEMS))
        chosen = chosen[np.argsort(sizes[chosen])]
        chosen = chosen[np.cumsum(3.0 ** sizes[chosen] / 2) <= most_terms]
        if not len(chosen):
            return self
        labels, uppers = self.labels.copy(), self.uppers.copy()
        for own in (chosen[batch] for batch in groups(sizes[chosen])):
            size = int(sizes[own[0]])
            items = order[starts(sizes)[own, None] + np.arange(size)]
            one, other = items[:, :, None], items[:, None, :]
            scores = self.graph.at(np.minimum(one, other) * self.graph.size + np.maximum(one, other)) * (
                one != other
            )
            tables = Subsets.of(scores, np.zeros(items.shape), True, clock)
            labels[items] = self.graph.size + np.take_along_axis(items, tables.best(), 1)
            error = allowance(3 * size, scores.clip(0).sum((1, 2)) / 2, tables.values[-1], 0.0)
            uppers[own] = np.minimum(uppers[own], tables.values[-1] + error)
        return replace(self, labels=classes(labels)[1], uppers=uppers)


def _unit(graph: Affinities, component: Ints) -> tuple[float | None, Floats]:
    """The greatest number of which all scores are multiples but for rounding, and each component's total rounding."""
    scores, masses = np.append(graph.scores, graph.default), np.bincount(component, graph.weights)
    for unit in _UNITS if np.abs(scores).max() < 1e12 else ():
        multiples = np.round(scores / unit)
        errors = np.abs(scores - unit * multiples) + 4 * ROUNDING * np.abs(scores)
        if multiples.any() and (errors <= 1e-12 * (1 + np.abs(scores))).all():
            listed = totals(component[graph.first], errors[:-1], len(masses))
            return unit * int(np.gcd.reduce(multiples.astype(np.int64))), 2 * listed + errors[-1] * masses**2
    return None, np.zeros(len(masses))


def affinities(model: PartitionModel) -> Affinities:
    """Finite scores whose best partition scores the same as the model's, but for its constant.

    An item that gains by being alone gets a twin, which brings that gain and repels all that attracts the item.
    """
    (first, second), scores, default = model.pairs.T, model.scores, model.default
    if default > 0:
        first, second = np.triu_indices(model.size, 1)
        scores, default = model.dense(np.arange(model.size))[first, second], 0.0
    weights, loners = model.weights.astype(float), np.flatnonzero(model.alone > 0)
    if len(loners):
        twin = np.full(model.size, -1)
        twin[loners] = model.size + np.arange(len(loners))
        ends = np.column_stack([first, second])[scores > 0]
        near, far = ends.ravel(), twin[ends[:, ::-1].ravel()]
        first = np.concatenate([first, loners, near[far >= 0]])
        second = np.concatenate([second, twin[loners], far[far >= 0]])
        scores = np.concatenate([scores, model.alone[loners], np.full((far >= 0).sum(), -np.inf)])
        order, weights = np.lexsort([second, first]), np.append(weights, np.ones(len(loners)))
        first, second, scores = first[order], second[order], scores[order]
    # An item would rather be alone than with one that costs more than all its attractions, so any such cost will do.
    pulls = sum(totals(end, scores.clip(0), len(weights)) for end in (first, second))
    floor = -2.0 * math.ceil(np.max(pulls) + 1)
    return Affinities(first, second, scores.clip(floor), max(default, floor), weights)


@dataclass(frozen=True, eq=False)
class _State:
    """A clustering, with the rounds and seconds that the bound and the search have had, and when each last gained."""

    model: PartitionModel
    found: Clustering
    pass_seconds: float  # that the start took
    steps: int = 0
    rounds: tuple[int, ...] = (0, 0)
    idle_rounds: tuple[int, ...] = (0, 0)
    seconds: tuple[float, ...] = (0.0, 0.0)


@dataclass(frozen=True, kw_only=True)
class BestPartition(Solver[_State]):
    """Bounds on the best world of an equivalence relation, which is never grounded."""

    role: ClassVar[Role] = Role.ALONE
    name: str = "partitions"

    def init(self, work: Workspace, clock: Clock) -> _State | Refusal:
        if (model := partition_model(work, clock)) is None:
            return Refusal("the model is not an equivalence relation with scores on its pairs")
        if model.default > 0 and model.size**2 > tuning.DENSE_ATOMS:
            return Refusal("all pairs attract by default, and they are too many to list")
        begin = clock.elapsed
        return _State(model, Clustering.of(affinities(model)), clock.elapsed - begin)

    def step(self, state: _State, work: Workspace, progress: Progress, clock: Clock) -> Step[_State]:
        if state.steps < 2:
            found = (
                state.found.offered(np.arange(state.found.graph.size), clock) if state.steps else state.found
            )
            state, event = replace(state, found=found), "search" if state.steps else "start"
        else:
            own = Clock(clock.limit - _CLOSING_PASSES * state.pass_seconds, clock.start, clock.now)
            own.check()
            state, event = _after_round(state, work.rng(state.steps), own)
        is_stuck = min(state.idle_rounds) >= tuning.IDLE_PARTITION_ROUNDS
        # The general methods can go on to prove a small model. A large one has only the search left.
        is_small = state.model.size**3 < tuning.RULE_GROUNDINGS
        done = not state.found.unproved.any() or (is_stuck and (is_small or math.isinf(clock.limit)))
        cost = state.found.polytope.cuts.nnz
        return Step(replace(state, steps=state.steps + 1), self._bounds(state), event, cost, done)

    def save(self, state: _State) -> Saved:
        return {"labels": state.found.labels}

    def restore(self, state: _State, saved: Saved, work: Workspace, clock: Clock) -> _State:
        labels = np.asarray(saved.get("labels", ()), np.int64)
        fits = labels.shape == state.found.labels.shape
        return replace(state, found=state.found.offered(classes(labels)[1], clock)) if fits else state

    def _bounds(self, state: _State) -> Bounds:
        model, found = state.model, state.found
        labels, loners = found.labels[: model.size].copy(), np.flatnonzero(model.alone > 0)
        loners = loners[labels[loners] == found.labels[model.size :]]
        labels[loners] = found.graph.size + loners
        gains = float(sums_above(np.zeros(len(found.uppers), np.int64), found.uppers, 1)[0])
        upper, lower = gains + model.constant, model.score(labels)
        # What a partition's terms come to in size is at most twice the attractions, less its score.
        size = 2 * float(found.graph.scores.clip(0).sum()) + abs(model.constant) + abs(lower - model.constant)
        above = Bounds.above(upper, model.allowance + 2 * ROUNDING * (gains + abs(upper)), self.name)
        error = model.allowance + _SUMMING * ROUNDING * size
        return merge(above, Bounds.below(lower, error, self.name, model.world(labels, self.name)))


def _after_round(state: _State, rng: np.random.Generator, clock: Clock) -> tuple[_State, str]:
    """The state after a round of the bound or of the search. The one that has gained more lately gets more time."""
    rounds, idle, seconds = list(state.rounds), list(state.idle_rounds), list(state.seconds)
    before, begin = state.found, clock.elapsed
    turn = int(seconds[1] * (1 + idle[1]) < seconds[0] * (1 + idle[0]))
    if turn:
        found = before.searched(rounds[1], rng, clock)
    else:
        found = before.bounded(rounds[0], rng, clock)
        if rounds[0] > 1:
            found = found.enumerated(tuning.SUBSET_TERMS * (1 + idle[0] ** 2), clock)
    was, gap = (float((each.uppers - each.lowers).sum()) for each in (before, found))
    idle[turn] = 0 if gap < (1 - tuning.TELLING_GAIN) * was else idle[turn] + 1
    rounds[turn] += 1
    seconds[turn] += clock.elapsed - begin
    state = replace(state, found=found, rounds=tuple(rounds), idle_rounds=tuple(idle), seconds=tuple(seconds))
    return state, "search" if turn else "join"


def best_partition(is_early: bool, work: Workspace, clock: Clock) -> list[Solver]:
    """The stage for the best world of an equivalence relation. It is early if the exact engine would be slow."""
    if work.task != "map" or (model := partition_model(work, clock)) is None:
        return []
    sizes = work.once(
        "best blocks", lambda: np.bincount(BlockPlan.of(model, True, True).labels), shared=False
    )
    return [BestPartition()] if is_early == (terms(sizes) > tuning.QUICK_SUBSET_TERMS) else []
