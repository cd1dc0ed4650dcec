"""Exact inference where nested cardinality factors are all that joins the variables."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import scipy

from lifted_jax._arrays import Floats, Ints, runs
from lifted_jax._buckets.counts import CountMessages
from lifted_jax._buckets.tables import normalised
from lifted_jax._errors import LimitError, too_many_entries, unsatisfiable
from lifted_jax._ground.counting_trees import CountingTree, counting_trees
from lifted_jax._ground.scoring import ground_terms, total
from lifted_jax._models.factor_graph import Cardinality, FactorGraph
from lifted_jax._models.model import Model
from lifted_jax._numerics import SHARP, allowance
from lifted_jax._program.logs import log_sum
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import Beliefs, Trust, one_hot
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress, Role, Solver, Step

_DEFAULT_ENTRIES = 60_000_000


def has_cardinality(model: Model) -> bool:
    return isinstance(model, FactorGraph) and any(isinstance(group, Cardinality) for group in model.factors)


@dataclass(frozen=True, eq=False)
class Counts:
    """A factor graph as its tables alone, and its cardinality factors on their variables given the evidence."""

    tables: Workspace
    scopes: list[Ints]
    log_values: list[Floats]
    constant: float
    trees: list[CountingTree]

    @staticmethod
    def of(work: Workspace, clock: Clock) -> "Counts":
        return work.once("counts", lambda: Counts._build(work, clock))

    @staticmethod
    def _build(work: Workspace, clock: Clock) -> "Counts":
        model = work.model
        assert isinstance(model, FactorGraph)
        tabular = model._with(factors=tuple(f for f in model.factors if not isinstance(f, Cardinality)))
        tables = Workspace(replace(work.problem, model=tabular))
        observed = model._observed.array
        scopes, log_values, constants = [], [], []
        for factor in (factor for factor in model.factors if isinstance(factor, Cardinality)):
            free = factor.scope[observed[factor.scope] < 0]
            values = np.asarray(factor.log_values)[(observed[factor.scope] == 1).sum() :][: len(free) + 1]
            if len(free):
                scopes.append(np.searchsorted(tables.graph(clock).keys, free))
                log_values.append(values)
            else:
                constants.append(values[0])
        if -math.inf in constants:
            raise unsatisfiable()
        # The two halves under a tree's root alone make this many entries.
        least = max(map(len, scopes), default=0) ** 2 / 4
        limit = work.problem.max_entries or _DEFAULT_ENTRIES
        if least > limit:
            raise too_many_entries(least, limit)
        return Counts(tables, scopes, log_values, math.fsum(constants), counting_trees(scopes, clock))

    @property
    def cost(self) -> int:
        return sum(tree.cost for tree in self.trees)

    def scored(self, states: Ints, source: str, clock: Clock) -> Bounds:
        """The lower bound from one world."""
        graph = self.tables.graph(clock)
        counted = [
            values[states[scope].sum()] for scope, values in zip(self.scopes, self.log_values, strict=True)
        ]
        terms = [
            *ground_terms(graph, self.tables.potentials(graph), states),
            np.array([self.constant, *counted]),
        ]
        witness = Beliefs(self.tables.layout(graph, clock), one_hot(graph.sizes, states), source)
        return Bounds.below(*total(terms), source, witness)


@dataclass(frozen=True, kw_only=True)
class CountingTreeSolver(Solver[Counts]):
    role: ClassVar[Role] = Role.ALONE
    name: str = "exact"

    def init(self, work: Workspace, clock: Clock) -> Counts:
        counts = Counts.of(work, clock)
        if work.task == "mmap" or len(counts.trees) > 1 or counts.tables.graph(clock).blocks:
            raise LimitError("counting trees need nested cardinality factors and unary tables alone")
        limit = work.problem.max_entries or _DEFAULT_ENTRIES
        if counts.cost > limit:
            raise too_many_entries(counts.cost, limit)
        return counts

    def step(self, state: Counts, work: Workspace, progress: Progress, clock: Clock) -> Step[Counts]:
        graph = state.tables.graph(clock)
        summing = work.task == "sum"
        potentials = state.tables.potentials(graph)
        unary = np.full((len(graph.sizes), graph.sizes.max(initial=2)), -np.inf)
        unary[runs(0, graph.sizes)] = potentials[graph.unary]
        unary, tops, _ = normalised(unary)
        tree = state.trees[0] if state.trees else CountingTree()
        with clock.timing("optimise"):
            messages = CountMessages(tree, state.log_values, unary[:, :2], summing, clock)
        others = np.delete(unary, tree.variables, 0)
        constants = [potentials[graph.constant], state.constant, *tops]
        inner = messages.value + (float(log_sum(others.T).sum()) if summing else 0.0)
        value = math.fsum([*constants, inner])
        if value == -math.inf:
            raise unsatisfiable()

        # On the way to the root a term meets at most twice as many others as there are variables.
        gains = sum(max(values.max(), 0.0) for values in state.log_values)
        competing = allowance(2 * len(unary) + len(state.scopes), gains, inner, len(graph.unary))
        rounding = competing + allowance(0, float(np.clip(constants, 0, None).sum()), value, 0.0)
        layout = state.tables.layout(graph, clock)
        if summing:
            beliefs = scipy.special.softmax(unary, 1)
            with clock.timing("optimise"):
                messages.visit(
                    lambda variable, marginal: beliefs[variable].put([0, 1], scipy.special.softmax(marginal))
                )
            trust = Trust.EXACT if competing < SHARP else Trust.ESTIMATE
            answers = {"marginals": Beliefs(layout, beliefs[runs(0, graph.sizes)], "exact", trust)}
        else:
            answers = {
                "witness": Beliefs(layout, one_hot(graph.sizes, messages.decode(unary.argmax(1))), "exact")
            }
        return Step(
            state,
            Bounds.around(value, rounding, self.name, **answers),
            "count",
            state.cost + graph.cost,
            True,
        )
