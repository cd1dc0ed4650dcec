"""The planner's plans as decoders of worlds."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lifted_jax._arrays import Floats, Ints
from lifted_jax._buckets.plans import Plan, Solution
from lifted_jax._buckets.simplified import Simplified
from lifted_jax._choosers import Chooser, Deviating, Random
from lifted_jax._errors import Refusal, unsatisfiable, within_limits
from lifted_jax._lift.counting.decoding import World
from lifted_jax._lift.counting.evaluation import evaluate
from lifted_jax._lift.counting.program import CountingProgram
from lifted_jax._methods import planner
from lifted_jax._methods.exact.counting import LiftedPlan
from lifted_jax._methods.exact.engine import Need, Request
from lifted_jax._methods.exact.ground import GroundPlan
from lifted_jax._methods.exact.tensors import Core
from lifted_jax._methods.partitions.engine import BlockPlan
from lifted_jax._methods.partitions.model import partition_model
from lifted_jax._methods.rules import stage as rules
from lifted_jax._numerics import MARGINAL_TOLERANCE
from lifted_jax._program.semirings import TOLERATED_LOSS
from lifted_jax._program.steps import Program as Steps
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import GroundModel, Workspace
from lifted_jax._worlds.partitions import PartitionDecoder
from lifted_jax._worlds.reading import BATCH_ENTRIES, Decoder, GroundDecoder, Worlds, check_size


@dataclass(frozen=True, eq=False)
class _Planned(GroundDecoder):
    solution: Solution

    def states(self, chooser: Chooser, worlds: Ints) -> Ints:
        return self.solution.states(chooser, worlds, Clock(math.inf))


@dataclass(frozen=True, eq=False)
class _Core(_Planned):
    """A decoder of a simplified model's solution. The other variables are drawn given its own."""

    simplified: Simplified

    def states(self, chooser: Chooser, worlds: Ints) -> Ints:
        assert isinstance(chooser, Random)
        rng = np.random.default_rng([*chooser.seed, int(worlds[0])])
        return self.simplified.extend(super().states(chooser, worlds), None, rng, Clock(math.inf))[0]


@dataclass(frozen=True, eq=False)
class _Lifted(Decoder):
    program: CountingProgram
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


def _batch(plan: Plan) -> int:
    """The worlds whose choices in any one step fit the memory together."""
    programs = [plan.program] if isinstance(plan.program, Steps) else [plan.program.light, plan.program.heavy]
    widest = max((step.count * step.kernel.terms for own in programs for step in own.steps), default=1)
    return BATCH_ENTRIES // widest + 1


def _of_core(core: Core, work: Workspace, clock: Clock) -> Decoder | Refusal:
    """The decoder of a contracted core.

    Every slice is run twice: for its weight, and for the worlds that fall in it.
    """
    simplified = core.simplified
    solution = core.plan.on_host(simplified.potentials, clock)
    value, rounding, _ = solution.value
    if solution.marginals(clock)[1] > TOLERATED_LOSS:
        return Refusal("some probabilities are too small to multiply")
    accurate = rounding + simplified.allowance(value) < MARGINAL_TOLERANCE
    return _Core(value, accurate, work.ground(clock), _batch(core.plan), solution, simplified)


def decoder_of(plan: Any, work: Workspace, count: int, clock: Clock) -> Decoder | Refusal:
    """The tables of an engine's plan, from which `count` worlds will be read at once."""
    if isinstance(plan, LiftedPlan):
        found = evaluate(plan.program, work.values, clock)
        return _Lifted(
            found.value, found.accurate or plan.program.maximising, plan.program, found.tables or {}
        )
    if isinstance(plan, GroundPlan):
        check_size(count, len(plan.graph.sizes))
        solution = plan.plan.on_host(work.potentials(plan.graph), clock)
        ground = GroundModel(plan.graph, work.atoms)
        return _Planned(solution.value.value, solution.value.accurate, ground, _batch(plan.plan), solution)
    if isinstance(plan, BlockPlan):
        return PartitionDecoder.of(plan, work, count, clock)
    if isinstance(plan, Core):
        check_size(count, len(plan.simplified.source.sizes))
        return _of_core(plan, work, clock)
    from lifted_jax._worlds.groups import GroupDecoder  # needs JAX

    return within_limits(GroupDecoder.of, work, count, clock)


def exact_decoder(
    work: Workspace, count: int, clock: Clock, turns: Sequence[planner.Turn] = tuple(planner.Turn)
) -> Decoder | Refusal:
    """A decoder for `count` worlds at once, from the first of the planner's plans that keeps its precision."""
    plans = planner.plans(work, Request(need=Need.WORLDS, time_limited=True), clock, turns)
    if (partitions := partition_model(work, clock)) and (partitions.is_dense or rules.suits(work, clock)):
        plans = itertools.islice(plans, 1)  # the engines after that of partitions would list the triples
    found = planner.first(
        each if isinstance(each, Refusal) else decoder_of(each.state, work, count, clock) for each in plans
    )
    if isinstance(found, Decoder) and found.value == -math.inf:
        raise unsatisfiable()
    return found
