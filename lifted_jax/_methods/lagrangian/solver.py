"""Bounds on a model with a few counts, from a run on its tables alone.

Any count f(k) lies between two parallel lines, s k + least and s k + most. The slope s is a field on its
variables, so the value is that of the tables with those fields, plus something from `least` to `most`. Where the lower
line is far below, as under a hard quota, a second run holds the counted variables at a world that keeps the counts.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, groups, runs
from lifted_jax._errors import Contradiction, Refusal
from lifted_jax._ground.graph import Kind
from lifted_jax._ground.pairwise import Pairwise
from lifted_jax._methods.exact.cardinality import own_layout
from lifted_jax._methods.lagrangian.slopes import MOST_COUNTS, SWEEPS, TablesAndCounts, fit_slopes, repaired
from lifted_jax._models.factor_graph import FactorGraph, Factors
from lifted_jax._numerics import allowance, precision
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.pace import has_time_for
from lifted_jax._solve.beliefs import Beliefs, Layout, Trust, one_hot
from lifted_jax._solve.bounds import Bounds, merge
from lifted_jax._solve.first_interval import FIRST_ANSWERS, opening
from lifted_jax._solve.portfolio import Portfolio, advance
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Stage, Step

_MANY_EDGES = 3000  # from which a pairwise model has methods of its own
_FEW_TEMPLATES = 16  # of a block, up to which they are not copied for each factor
_NEGLIGIBLE = 1.0  # nats between the lines, up to which the tables' estimates stand for the model's
_PATIENCE = 0.4  # of the time limit, after which the run on the tables must be what holds the interval up
_LONGEST_PATIENCE = 30.0  # seconds
_ROUNDINGS = 4  # in a count's distance from its line


@dataclass(frozen=True, eq=False)
class _Run:
    """A run on tables alone. The model's value is at least its value plus `least`, and at most that plus `most`.

    Attributes:
        magnitude: The total size of what was added up for those two.
    """

    work: Workspace
    portfolio: Portfolio
    least: float
    most: float
    magnitude: float

    @property
    def found(self) -> Bounds:
        return self.portfolio.progress.bounds

    @property
    def finished(self) -> bool:
        return self.portfolio.finished or self.found.exact

    def advanced(self, clock: Clock) -> tuple["_Run", str]:
        portfolio, event = advance(self.portfolio, self.work, clock)
        return replace(self, portfolio=portfolio), event or "optimise"

    def bounds(self, witness: Beliefs | None = None) -> Bounds:
        found = self.found
        upper, lower = found.upper + self.most, found.lower + self.least
        above, below = (allowance(_ROUNDINGS, self.magnitude, side, 0.0) for side in (upper, lower))
        return merge(
            Bounds.above(upper, found.upper_allowance + above, found.upper_from),
            Bounds.below(lower, found.lower_allowance + below, found.lower_from, witness),
        )

    def states(self, world: Ints, wanted: Bools) -> Ints:
        """The world with the `wanted` variables that are not held as the run's witness has them."""
        model, witness = self.work.model, self.found.witness
        assert isinstance(model, FactorGraph) and witness is not None
        free = np.flatnonzero(wanted & (model._observed.array < 0))
        first = witness.layout.first_state(None, free)
        owner, places = runs(first, model.domain_sizes[free])
        chosen, world = witness.probabilities[places] > 0.5, world.copy()
        world[free[owner[chosen]]] = (places - first[owner])[chosen]
        return world


@dataclass(frozen=True, eq=False)
class Relaxed:
    """The state is the run with a line for each count, and any run that holds the counted variables at the `world`."""

    split: TablesAndCounts
    world: Ints
    linear: _Run
    held: _Run | None = None
    steps: int = 0
    seconds: float = 0.0


def _split(work: Workspace, clock: Clock) -> TablesAndCounts:
    """Splits a model into tables and counts.

    Small counts stay as tables, unless they are all that keeps a large model from being pairwise.
    """
    stated = TablesAndCounts.of(work.stated(clock), work.potentials(work.stated(clock)))
    if Pairwise.suits(stated.tables) and stated.tables.tables - len(stated.tables.sizes) >= _MANY_EDGES:
        return stated
    graph = work.graph(clock, {Kind.COUNT})
    return TablesAndCounts.of(graph, work.potentials(graph))


def _factors(split: TablesAndCounts) -> Iterator[Factors]:
    graph, potentials = split.tables, split.potentials
    for alike in groups(graph.sizes):
        yield Factors(alike[:, None], potentials[graph.unary_of(alike)].reshape(len(alike), -1))
    for block in graph.blocks:
        tables = potentials[block.templates]
        if len(tables) > _FEW_TEMPLATES:
            yield Factors(block.scopes, tables[block.template])
        else:
            yield from (
                Factors(block.scopes[own], tables[block.template[own[0]]]) for own in groups(block.template)
            )


@dataclass(frozen=True, kw_only=True)
class Lagrangian(Solver[Relaxed]):
    """Lagrangian relaxation of a model's counts.

    It runs the `stages` on the tables, for as long as their own interval is the most of the model's.
    """

    role: ClassVar[Role] = Role.ALONE
    name: str = "lagrangian"
    stages: Sequence[Stage]

    def init(self, work: Workspace, clock: Clock) -> Relaxed | Refusal:
        split = _split(work, clock)
        if not split.counts:
            return Refusal("its counts are small enough to be tables")
        if split.members.shape[0] > MOST_COUNTS or split.members.nnz > split.tables.degrees.sum():
            return Refusal("its counts are more of the model than its tables are")
        if not has_time_for(SWEEPS * split.tables.cost, clock):
            return Refusal("there is no time to fit a line to each count")
        slopes, world = fit_slopes(split, work.task == "map", clock)
        return Relaxed(split, repaired(split, world, clock), self._run(split, slopes, None, work))

    def _run(self, split: TablesAndCounts, slopes: Floats, world: Ints | None, work: Workspace) -> _Run:
        """A run with these slopes or, with a `world`, with the counted variables held at that."""
        graph, members, maximised = split.tables, split.members, work.maximised(split.tables)
        counted, fields = np.unique(members.indices), np.repeat(slopes, np.diff(members.indptr))
        factors = [*_factors(split), Factors(members.indices[:, None], np.column_stack([0 * fields, fields]))]
        model = FactorGraph(
            graph.sizes, factors, query=np.flatnonzero(maximised) if work.task == "mmap" else None
        )
        rows = (row for values in split.values for row in values)
        offsets = [row - slope * np.arange(len(row)) for row, slope in zip(rows, slopes, strict=True)]
        if world is None:
            least, most = [own.min() for own in offsets], [own.max() for own in offsets]
        else:
            model = model._observing(counted.tolist(), world[counted])
            least, most = [own[int(k)] for own, k in zip(offsets, members @ world, strict=True)], [math.inf]
        # A variable that stands for several is in no factor.
        constants = [
            split.potentials[graph.constant],
            ((graph.copies - 1) * ~maximised) @ np.log(graph.sizes),
        ]
        terms = np.array([*least, *most, *constants, np.abs(fields).sum()])
        is_futile = world is not None and -math.inf in least  # the world breaks a count
        inner = Workspace(replace(work.problem, model=model))
        sides = math.fsum([*least, *constants]), math.fsum([*most, *constants])
        portfolio = Portfolio([] if is_futile else [opening, *self.stages])
        return _Run(inner, portfolio, *sides, np.abs(terms[np.isfinite(terms)]).sum())

    def step(self, state: Relaxed, work: Workspace, progress: Progress, clock: Clock) -> Step[Relaxed]:
        begin, before = clock.elapsed, state.linear.found
        held = state.held if state.held and not state.held.finished else None
        if held and (state.steps % 2 or state.linear.finished):
            try:
                held, event = held.advanced(clock)
            except Contradiction:  # the tables rule out this world's counted variables, and no more
                held, event = replace(held, portfolio=Portfolio([])), "optimise"
            state, bounds = replace(state, held=held), _lower(state, held, work)
        else:
            linear, event = state.linear.advanced(clock)
            state = replace(state, linear=linear)
            bounds = merge(
                _upper(state, work), _lower(state, linear, work) if work.task != "map" else Bounds()
            )
            if work.task == "map" and linear.found.witness is not before.witness:
                world = linear.states(state.world, np.ones(len(state.world), bool))
                bounds = merge(bounds, _attained(state.split, repaired(state.split, world, clock), work))
        if not state.steps:
            bounds = merge(bounds, _attained(state.split, state.world, work))
        state = replace(state, steps=state.steps + 1, seconds=state.seconds + clock.elapsed - begin)
        best, linear = merge(progress.bounds, bounds), state.linear
        if work.task != "map" and state.held is None and _is_worth_holding(state, best):
            flat = np.zeros(state.split.members.shape[0])
            state = replace(state, held=self._run(state.split, flat, state.world, work))
        is_spent = linear.finished and (state.held is None or state.held.finished)
        is_late = state.seconds > min(_PATIENCE * clock.limit, _LONGEST_PATIENCE)
        is_idle = is_late and not best.width / 2 < linear.found.width < 2 * best.width
        return Step(state, bounds, event, linear.portfolio.cost, done=is_spent or is_idle)


def _is_worth_holding(state: Relaxed, best: Bounds) -> bool:
    """Whether a held run should beat the best lower bound. Holding a variable at a likely state costs its entropy."""
    found, counted = state.linear.found, len(np.unique(state.split.members.indices))
    return (
        found.lower_from not in FIRST_ANSWERS
        and found.lower + state.linear.most - counted * math.log(2) > best.lower
    )


def _witness(split: TablesAndCounts, world: Ints, work: Workspace) -> Beliefs | None:
    graph = split.tables
    shown = np.where(work.maximised(graph), world, -1)
    return (
        None
        if work.task == "sum"
        else Beliefs(own_layout(graph, work), one_hot(graph.sizes, shown), "search")
    )


def _attained(split: TablesAndCounts, world: Ints, work: Workspace) -> Bounds:
    """The lower bound from one world."""
    return Bounds.below(*split.score(world), "search", _witness(split, world, work))


def _lower(state: Relaxed, run: _Run, work: Workspace) -> Bounds:
    if work.task == "sum":
        return replace(run.bounds(), upper=math.inf, upper_from=None)
    if run.found.witness is None:
        return Bounds()
    world = run.states(state.world, work.maximised(state.split.tables))
    return replace(run.bounds(_witness(state.split, world, work)), upper=math.inf, upper_from=None)


def _upper(state: Relaxed, work: Workspace) -> Bounds:
    """The upper bound of the lines, with the marginals, and any estimate that holds for the model too."""
    run, graph = state.linear, state.split.tables
    found, spread = run.found, run.most - run.least
    bounds = replace(run.bounds(), lower=-math.inf, lower_from=None)
    if found.marginals is None:
        return bounds
    first = found.marginals.layout.first_state(None, np.arange(len(graph.sizes)))
    marginals = replace(found.marginals, layout=Layout(own_layout(graph, work).names, first), error=0.0)
    if spread > _NEGLIGIBLE:
        return replace(bounds, marginals=replace(marginals, trust=Trust.UPPER_BOUND, merit=-bounds.upper))
    trust = marginals.trust if spread < precision(0.0) / 10 else min(marginals.trust, Trust.ESTIMATE)
    guess = found.best_guess
    estimate = guess and guess._replace(
        value=guess.value + run.most - spread / 2, error=guess.error + spread / 2
    )
    return replace(bounds, marginals=replace(marginals, trust=trust), estimate=estimate)
