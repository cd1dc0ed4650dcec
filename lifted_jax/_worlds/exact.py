"""The exact methods as decoders, and the choice among them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lifted_jax._arrays import Floats, Ints
from lifted_jax._buckets.networks import GraphNetwork
from lifted_jax._buckets.plans import Plan, Solution, by_buckets, by_contracting
from lifted_jax._buckets.simplified import Simplified
from lifted_jax._choosers import Chooser, Deviating, Random
from lifted_jax._errors import LimitError, accepted, all_refused, unsatisfiable
from lifted_jax._lift.counting.decoding import World
from lifted_jax._lift.counting.evaluation import evaluate
from lifted_jax._lift.counting.plans import plan
from lifted_jax._lift.counting.program import Program
from lifted_jax._methods.costs import grounds_first, is_slow_to_order
from lifted_jax._methods.counts.choosing import has_nested_counts
from lifted_jax._methods.exact.elimination import fits, worth_ordering
from lifted_jax._methods.exact.forest import is_large_forest
from lifted_jax._methods.exact.tensors import plan_of
from lifted_jax._numerics import SHARP
from lifted_jax._program.semirings import TOLERATED_LOSS
from lifted_jax._program.steps import Program as Steps
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.pace import host_pace, table_seconds
from lifted_jax._solve.problem import Workspace
from lifted_jax._worlds.reading import BATCH_ENTRIES, Decoder, GroundDecoder, Worlds, check_size


@dataclass(frozen=True, eq=False)
class _Planned(GroundDecoder):
    solution: Solution

    def states(self, chooser: Chooser, worlds: Ints) -> Ints:
        return self.solution.states(chooser, worlds, Clock(math.inf))


@dataclass(frozen=True, eq=False)
class _Core(_Planned):
    """The solution is of a simplified model, whose other variables are drawn given its own."""

    simplified: Simplified

    def states(self, chooser: Chooser, worlds: Ints) -> Ints:
        assert isinstance(chooser, Random)
        rng = np.random.default_rng([*chooser.seed, int(worlds[0])])
        return self.simplified.extend(super().states(chooser, worlds), None, rng, Clock(math.inf))[0]


@dataclass(frozen=True, eq=False)
class _Lifted(Decoder):
    program: Program
    tables: dict[Any, Floats]

    def worlds(self, chooser: Chooser, count: int) -> Worlds:
        assert isinstance(chooser, Random)

        def worlds(name: str | None, keys: Ints) -> Ints:
            # A world holds a place for every constant, so each is made again when it is read.
            each = (World(self.program, self.tables, chooser.branch(world)) for world in range(count))
            return np.stack([world.states(name, keys).astype(np.int32) for world in each])

        return worlds

    def surveyed(self, chooser: Deviating) -> Worlds:
        world = World(self.program, self.tables, chooser)
        world.survey(chooser.most)
        return lambda name, keys: world.states(name, keys)[None]


def can_eliminate(work: Workspace, clock: Clock) -> bool:
    """Whether the ground model fits in half the time left, though each of its like components is eliminated."""
    if not worth_ordering(work, clock) or is_slow_to_order(work, clock):
        return False
    seconds = clock.remaining / 2
    return work.narrow(clock).tables * table_seconds(clock) <= seconds and fits(work, clock, seconds=seconds)


def _decoder(plan: Plan, potentials: Floats, work: Workspace, clock: Clock) -> Decoder:
    solution = plan.on_host(potentials, clock)
    value, _, sharp = solution.value
    return _Planned(value, sharp, work.ground(clock), _batch(plan), solution)


def _batch(plan: Plan) -> int:
    """The worlds whose choices in any one step fit the memory together."""
    programs = [plan.program] if isinstance(plan.program, Steps) else [plan.program.light, plan.program.heavy]
    widest = max((step.count * step.kernel.terms for own in programs for step in own.steps), default=1)
    return BATCH_ENTRIES // widest + 1


def _by_buckets(work: Workspace, count: int, clock: Clock) -> Decoder:
    if not can_eliminate(work, clock):
        raise LimitError("exact elimination would take too long")
    graph = work.narrow(clock)
    check_size(count, len(graph.sizes))
    # Like components follow the order of the one that was kept.
    order = np.argsort(work.order(clock).rank[work.folded(clock)[1]], kind="stable")
    plan = by_buckets(GraphNetwork.of(graph), order, work.maximised(graph), clock)
    assert plan is not None
    return _decoder(plan, work.potentials(graph), work, clock)


def _by_contraction(work: Workspace, count: int, clock: Clock) -> Decoder:
    if not (work.groundable(clock) and is_large_forest(work, clock)):
        return _by_buckets(work, count, clock)
    graph = work.graph(clock)
    check_size(count, len(graph.sizes))
    return _decoder(by_contracting(graph, work.task == "map", clock), work.potentials(graph), work, clock)


def _by_tensors(work: Workspace, count: int, clock: Clock) -> Decoder:
    """Every slice is run twice: for its weight, and for the worlds that fall in it."""
    if work.task != "sum" or not worth_ordering(work, clock) or is_slow_to_order(work, clock):
        raise LimitError("contraction would take too long")
    simplified = work.simplified(clock)
    check_size(count, len(simplified.source.sizes))
    if not (plan := plan_of(simplified.graph, clock.remaining / 3, work, clock, host=True)):
        raise LimitError("contraction would take too long")
    solution = plan.on_host(simplified.potentials, clock)
    value, rounding, _ = solution.value
    if solution.marginals(clock)[1] > TOLERATED_LOSS:
        raise LimitError("some probabilities are too small to multiply")
    sharp = rounding + simplified.allowance(value) < SHARP
    return _Core(value, sharp, work.ground(clock), _batch(plan), solution, simplified)


def _by_counting(work: Workspace, count: int, clock: Clock) -> Decoder:
    assert work.atoms is not None
    patience = clock.remaining / 2 / host_pace(clock)
    given = work.atoms.theory, len(work.values), work.task, None, clock
    program = accepted(plan(*given, signed=False, patience=patience, exhaustive=True))
    if program.cost > patience:
        raise LimitError("counting would take too long")
    found = evaluate(program, work.values, clock)
    return _Lifted(found.value, found.sharp or program.maximising, program, found.tables or {})


def _by_groups(work: Workspace, count: int, clock: Clock) -> Decoder:
    if not has_nested_counts(work, clock):
        raise LimitError("nested groups are not all that joins the variables")
    from lifted_jax._worlds.groups import Groups  # needs JAX

    return Groups.of(work, count, clock)


def exact_decoder(work: Workspace, count: int, clock: Clock) -> Decoder:
    """For `count` worlds at once, by the first exact method that fits. If none does, it raises a LimitError."""
    ways: list[Callable[..., Decoder]] = [_by_counting] * bool(work.atoms) + [_by_groups]
    ways.insert(0 if grounds_first(work, clock) else len(ways), _by_contraction)
    ways.append(_by_tensors)
    refusals = []
    for way in ways:
        try:
            decoder = way(work, count, clock)
        except LimitError as refusal:
            refusals.append(refusal.with_traceback(None))
            continue
        if decoder.value == -math.inf:
            raise unsatisfiable()
        return decoder
    raise all_refused(refusals)
