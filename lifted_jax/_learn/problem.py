"""What every objective is given, and what it gives back."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Bools, Floats
from lifted_jax._learn.agreement import Counts
from lifted_jax._learn.databases import Database
from lifted_jax._learn.stacking import Formulas
from lifted_jax._learn.training_set import TrainingExample
from lifted_jax._models.mln import MLN
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import Problem, Workspace

MOST_CURVED = 2000  # weights, past which no Hessian is made
# Lifting takes milliseconds for each formula, so past this many it is slower than listing this many groundings.
_MOST_LIFTED, _QUICK_TO_GROUND = 1000, 2_000_000


@dataclass(frozen=True, eq=False)
class Report:
    """How a fit went.

    Attributes:
        objective: `pseudo`, `bethe`, `bound`, `mean-field` or `held-out`.
        exact: Whether that objective was the likelihood itself.
        value: Its log, with the prior's. For `held-out`, it is minus Brier's score of the held-out labels.
        converged: Whether the weights have settled, and the two counts agree wherever they were compared.
        steps: How often it was evaluated.
        standard_errors: For each weight, or NaN where none could be worked out. A fixed weight has 0.
        counts: Each formula's true groundings in the data.
        expected_counts: Their expectation under the fitted model. Both are NaN where they were not compared.
        agrees: Whether inference was found to agree with the data, or None if that was not checked.
    """

    objective: str
    exact: bool
    value: float
    converged: bool
    steps: int
    seconds: float
    standard_errors: Floats = field(repr=False)
    counts: Floats = field(repr=False)
    expected_counts: Floats = field(repr=False)
    agrees: bool | None = field(repr=False)


class Fit(NamedTuple):
    """The weights at one stage of training.

    Attributes:
        errors: Works out the standard errors within a clock's time, if the objective has any.
        curvature: Gives the loss's Hessian, or its diagonal, to the stage that starts from this fit.
        counts: Works out the data's counts and the expected ones, if it can, within the training's time.
        agrees: Whether those were found to agree, or None if they were not checked.
    """

    objective: str
    exact: bool
    weights: Floats
    value: float
    steps: int
    errors: Callable[[Clock], Floats | None] | None
    converged: bool = False
    curvature: Callable[[], Floats] | None = None
    counts: Callable[[], Counts] | None = None
    agrees: bool | None = None


@dataclass(frozen=True, eq=False)
class Training:
    """A learning problem: a model, its databases, and a Gaussian prior round `centre`."""

    model: MLN
    formulas: Formulas
    databases: list[Database]
    examples: list[TrainingExample]
    learned: list[str]
    centre: Floats
    precision: float
    seed: int
    clock: Clock

    @cached_property
    def movable(self) -> Bools:
        return np.array([not formula.fixed for formula in self.model._theory.formulas if not formula.hard])

    @property
    def start(self) -> Floats:
        return np.where(self.movable, self.centre, np.asarray(self.model.weights, np.float64))

    def _workspace(self, model: MLN) -> Workspace:
        work, theory = Workspace(Problem(model, seed=self.seed, stacked=True)), model._theory
        if (
            len(theory.formulas) > _MOST_LIFTED
            and sum(map(theory.assignments, theory.formulas)) <= _QUICK_TO_GROUND
        ):
            work.once("population", lambda: None)
        return work

    def workspaces(self, databases: Iterable[tuple[MLN, float]]) -> list[tuple[Workspace, float]]:
        """Few models whose ln Z add up as those of these databases do, each with how many times."""
        models = self.formulas.models(databases)
        return [(self._workspace(model), times) for model, times in models]

    @cached_property
    def free(self) -> list[tuple[Workspace, float]]:
        """The models whose ln Z is taken from the log-likelihood, each with how many times."""
        return self.workspaces((database.free, 1) for database in self.databases)

    @cached_property
    def hidden(self) -> list[tuple[Workspace, float]]:
        """The workspaces whose ln Z is added to the likelihood, because the data leave some of their atoms unknown."""
        examples = (example for example in self.examples if example.hidden)
        return self.workspaces((own, 1 / len(e.worlds)) for e in examples for own in e.worlds)

    @cached_property
    def score(self) -> tuple[Floats, float]:
        """The counts and the offset by which the rest of the log-likelihood is `counts @ weights + offset`."""
        counts, offset = np.zeros(len(self.centre)), 0.0
        for example in (example for example in self.examples if not example.hidden):
            own = example.score(self.formulas, self.clock)
            counts, offset = counts + own[0], offset + own[1]
        return counts, offset

    def penalty(self, weights: Floats) -> tuple[float, Floats]:
        """The prior's part of the loss, and its gradient."""
        away = weights - self.centre
        return float(self.precision * (away @ away) / 2), self.precision * away
