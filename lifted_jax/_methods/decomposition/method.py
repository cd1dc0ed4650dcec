"""The methods `gdd` (thesis chapter 4) and `wmb` (chapter 5)."""

import math
import numbers
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from lifted_jax._errors import InputError, accepted, check_number, shown
from lifted_jax._methods.decomposition.coarse_to_fine import CoarseToFine
from lifted_jax._methods.decomposition.split_or_join import SplitOrJoin
from lifted_jax._methods.decomposition.splitters import VariableSplitter
from lifted_jax._methods.decomposition.stars import StarDescent
from lifted_jax._methods.decomposition.unrelaxed import EliminationCircuit
from lifted_jax._methods.exact import elimination
from lifted_jax._methods.lagrangian.stage import with_lines
from lifted_jax._methods.mean_field.solver import MeanFieldSolver
from lifted_jax._methods.messages.labelling import DenseStars
from lifted_jax._methods.messages.tables import is_large
from lifted_jax._methods.options import SCHEDULES, check_optimizer, check_rule
from lifted_jax._objectives.phase import Optimizer
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Method, Solver, Stage


def _stars(name: str, work: Workspace, clock: Clock) -> list[Solver]:
    if work.task != "map":
        return []
    return [DenseStars(name=name) if is_large(work, clock) else StarDescent(name=name)]


@dataclass(frozen=True)
class GDD(Method):
    """Generalised dual decomposition, on classes of variables that are split as it runs."""

    name: ClassVar[str] = "gdd"
    split: str = "objective"
    optimizer: Optimizer = None

    def __post_init__(self) -> None:
        check_rule(self.split)
        check_optimizer(self.optimizer)

    def upper(self) -> CoarseToFine:
        return CoarseToFine(name=self.name, splitter=VariableSplitter(self.split, self.optimizer))

    def stages(self) -> list[Stage]:
        def solvers(work: Workspace, clock: Clock) -> list[Solver]:
            return [*_stars(self.name, work, clock), self.upper(), MeanFieldSolver()]

        return with_lines(solvers)

    def finest(self, work: Workspace, budget: int, clock: Clock) -> tuple[Solver, Any]:
        solver = replace(self, split="size").upper()
        return solver, solver.splitter.finest(solver.init(work, clock), work, budget, clock)


@dataclass(frozen=True)
class WMB(Method):
    """Weighted mini-bucket, which both splits classes and joins regions."""

    name: ClassVar[str] = "wmb"
    ibound: int | None = None
    split: str = "objective"
    schedule: str = "gain"
    optimizer: Optimizer = None

    def __post_init__(self) -> None:
        check_rule(self.split)
        check_optimizer(self.optimizer)
        if self.ibound is not None:
            check_number("the i-bound", self.ibound, 1, numbers.Integral)
        if self.schedule not in SCHEDULES:
            raise InputError(f"unknown schedule {shown(self.schedule)}; choose one of {', '.join(SCHEDULES)}")

    def upper(self) -> SplitOrJoin:
        thesis = self.schedule == "thesis"
        return SplitOrJoin(
            name=self.name, ibound=self.ibound, rule=self.split, thesis=thesis, optimizer=self.optimizer
        )

    def uppers(self, work: Workspace, clock: Clock) -> list[Solver]:
        return [*([] if work.atoms else _stars(self.name, work, clock)), self.upper()]

    def stages(self) -> list[Stage]:
        return with_lines(lambda work, clock: [*self.uppers(work, clock), MeanFieldSolver()])

    def finest(self, work: Workspace, budget: int, clock: Clock) -> tuple[Solver, Any]:
        """The ground model with the highest i-bound that the budget allows, or else the finest split."""
        solver = self.upper()
        state = solver.init(work, clock)
        splitter, coarse = state.splitter, state.coarse
        if splitter and coarse and coarse.exact:
            return CoarseToFine(name=self.name, splitter=splitter), coarse
        population = work.population(clock)
        if not coarse or (population.cost(None) if population else work.graph(clock).cost) <= budget:
            if elimination.fits(work.varied(max_entries=budget), clock, width=self.ibound):
                return EliminationCircuit(), accepted(EliminationCircuit().init(work, clock))
            ibound = min(self.ibound or math.inf, work.order(clock).width, math.log2(budget))
            state, _ = solver.join(replace(state, on_ground=True), int(max(ibound, 1)), work, clock, budget)
        if state.joined:
            return CoarseToFine(name=self.name, splitter=VariableSplitter()), state.joined
        if not (splitter and coarse):
            return GDD().finest(work, budget, clock)
        splitter = replace(splitter, rule="size")
        return CoarseToFine(name=self.name, splitter=splitter), splitter.finest(coarse, work, budget, clock)
