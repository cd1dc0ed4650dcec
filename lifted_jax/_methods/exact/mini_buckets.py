"""Bounds that need no compiling: single passes of mini-bucket elimination, with ever larger tables."""

import math
from dataclasses import dataclass
from typing import ClassVar

from lifted_jax._buckets.tree import eliminate
from lifted_jax._errors import LimitError, unsatisfiable
from lifted_jax._ground.scoring import ground_terms, total
from lifted_jax._methods.exact import elimination
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.pace import host_pace
from lifted_jax._solve.beliefs import Beliefs, one_hot
from lifted_jax._solve.bounds import Bounds, merge
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step

_MOST_FACTORS = 10_000  # a pass is a Python loop over them
_FIRST_TABLE = 2**13
_GROWTH = 16
_SECONDS = 1.5  # for one pass, at most: about what loading and starting a compiled method takes


@dataclass(frozen=True)
class Passes:
    largest: int  # entries in a table of the next pass
    seconds: float  # that a pass may take


@dataclass(frozen=True, kw_only=True)
class MiniBucketPasses(Solver[Passes]):
    """For a small factor graph, unless exact elimination is quick. A cap on entries is left to other solvers."""

    role: ClassVar[Role] = Role.ALONE
    name: str = "mini-bucket"

    def init(self, work: Workspace, clock: Clock) -> Passes:
        if work.atoms or work.problem.max_entries:
            raise LimitError("single passes are for factor graphs with no cap on entries")
        graph = work.graph(clock)
        factors = len(graph.sizes) + sum(len(block.scopes) for block in graph.blocks)
        if factors > _MOST_FACTORS or graph.cost > elimination.ORDERED_ENTRIES:
            raise LimitError("a pass would be slow")
        seconds = min(_SECONDS, 0.05 * clock.limit)
        if elimination.fits(work, clock, seconds=clock.remaining / 2):
            seconds = min(seconds, elimination.seconds_needed(work, clock) / 10)
        if seconds < 0.05:
            raise LimitError("a pass would gain no time")
        return Passes(_FIRST_TABLE, seconds)

    def step(self, state: Passes, work: Workspace, progress: Progress, clock: Clock) -> Step[Passes]:
        graph = work.folded(clock)[0]
        potentials = work.potentials(graph)
        rank = work.order(clock, greedy=True).rank
        with clock.timing("optimise"):
            tree = eliminate(graph, potentials, rank, work.maximised(graph), clock, largest=state.largest)
            if tree.value == -math.inf:
                raise unsatisfiable()
            world = tree.decode(tree.maximised | True, clock)
        shown = world if work.task == "sum" else (world + 1) * work.maximised(graph) - 1
        witness = Beliefs(elimination.folded_layout(work, clock), one_hot(graph.sizes, shown), self.name)
        below = Bounds.below(*total(ground_terms(graph, potentials, world)), self.name, witness)
        bounds = merge(Bounds.above(tree.value, tree.allowance, self.name), below)
        slow = _GROWTH * tree.entries * host_pace(clock) / 2 > state.seconds
        done = slow or tree.exact or bounds.upper >= progress.bounds.upper
        return Step(Passes(_GROWTH * state.largest, state.seconds), bounds, "join", tree.entries, done)
