"""The bounds of several models that share their weights, refined together."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from lifted_jax._arrays import Floats
from lifted_jax._errors import InputError, Refusal, accepted, within_limits
from lifted_jax._learn.curvature import PROBES, by_differences
from lifted_jax._methods import planner
from lifted_jax._methods.catalogue import finest
from lifted_jax._methods.decomposition.method import GDD, WMB
from lifted_jax._methods.decomposition.program import Capacity
from lifted_jax._methods.decomposition.relaxation import Decomposed
from lifted_jax._methods.exact.engine import Need, Request
from lifted_jax._models.mln import MLN
from lifted_jax._objectives import likelihood
from lifted_jax._objectives.decomposition import Smoothing
from lifted_jax._objectives.likelihood import Loss, Term
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._runtime.pace import host_pace
from lifted_jax._runtime.padding import pad, padded_length
from lifted_jax._solve import tuning
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.relaxation import Relaxation, times
from lifted_jax._solve.solver import Method, Progress

_FIRST_ENTRIES, _GROWTH = 10_000, 4  # in a structure at first, and the factor by which that grows
_PROBING = 0.1  # the share of the time left that may go to scaling the steps of many weights
_MOST_PHASES = 40  # in fitting one structure


def _counted(plans: Sequence[tuple], weights: Array) -> Array:
    """The total ln Z of the models whose exact plans are programs of their own, and so cannot be stacked."""
    total = jnp.zeros(())
    for plan, problem, repeats in plans:
        potentials = times(plan.forms, jnp.append(weights, problem.values[len(weights) :]))
        total += repeats * plan.objective(plan.start, potentials, jnp.zeros(len(plan.copies)))
    return total


_NOTHING_COUNTED = partial(_counted, ())


def _exact(work: Workspace, entries: float, clock: Clock) -> tuple[Relaxation, float] | None:
    """The model's ln Z as a function, with its cost, if the planner has one within these entries."""
    found = planner.plan(work, Request(need=Need.FUNCTION, most_entries=entries, signed=False), clock)
    if isinstance(found, Refusal):
        return None
    relaxation = found.solver.relaxation(found.state, work)
    assert relaxation is not None
    return relaxation, found.cost


class Batch:
    """A bound on the total ln Z of some models, each with its repeats, as a function of their weights."""

    def __init__(self, models: list[tuple[Workspace, float]], method: Method) -> None:
        self.repeats = np.array([repeats for _, repeats in models], float)
        self.problems = [work for work, _ in models]
        self.evaluations = 0
        self.method = method
        self.budget = _FIRST_ENTRIES // _GROWTH
        self.relaxations = {}
        self.counted = _NOTHING_COUNTED
        self.seconds = 0.0  # for one evaluation
        self.was_cut_short = False  # the latest descent, by the time limit

    @property
    def exact(self) -> bool:
        return all(relaxation.side == "exact" for relaxation in self.relaxations.values())

    @property
    def cost(self) -> int:
        return sum(relaxation.cost for relaxation in self.relaxations.values())

    def take_exact(self, clock: Clock) -> bool:
        """Gives every model an exact structure, if each has one that is cheap."""
        left, found = tuning.LEARNING_ENTRIES, {}
        for i, work in enumerate(self.problems):
            clock.check()
            if (exact := _exact(work, left, clock)) is None:
                return False
            found[i], left = exact[0], left - exact[1]
        self.relaxations = found
        return True

    def _fit(self, work: Workspace, weights: Floats, clock: Clock, until: float) -> Relaxation:
        """An exact structure if one is in the budget, and else one that is fitted to these weights."""
        assert isinstance(work.model, MLN)
        work = work.varied(model=work.model.with_weights(weights))
        solver, state = finest(self.method, work, self.budget, clock)
        relaxation = solver.relaxation(state, work)
        if relaxation is None or not (isinstance(relaxation, Decomposed) or relaxation.side == "exact"):
            others = " or ".join(name for name in ("wmb", "gdd") if name != self.method.name)
            raise InputError(f"the method {self.method.name} cannot learn this model; use {others}")
        if relaxation.side == "exact":
            return relaxation
        upper: Any = (self.method if isinstance(self.method, GDD | WMB) else WMB()).upper()
        within = work.varied(max_entries=max(self.budget, relaxation.cost))
        state = within_limits(upper.init, within, clock)
        work, state = (
            (work, accepted(upper.init(work, clock))) if isinstance(state, Refusal) else (within, state)
        )
        for _ in range(_MOST_PHASES):
            step = accepted(upper.step(state, work, Progress(), clock))
            state = step.state
            if step.done or clock.elapsed > until:
                break
        return upper.relaxation(state, work)

    def refine(self, weights: Floats, clock: Clock, seconds: float) -> None:
        """Fits larger structures to these weights, in about this many seconds."""
        self.budget *= _GROWTH
        begin = clock.elapsed
        for i, problem in enumerate(self.problems):
            clock.check()
            if i not in self.relaxations or self.relaxations[i].side != "exact":
                until = begin + seconds * (i + 1) / len(self.problems)
                self.relaxations[i] = self._fit(problem, weights, clock, until)
        self._pack(len(weights), host_pace(clock))

    def _pack(self, count: int, pace: float) -> None:
        """Stacks the bounds at one capacity, as functions of `count` weights."""
        every = list(zip(self.relaxations.values(), self.problems, self.repeats, strict=True))
        self.atoms = max(sum(repeats * relaxation.copies.sum() / 2 for relaxation, _, repeats in every), 1.0)
        if plans := [item for item in every if not isinstance(item[0], Decomposed)]:
            self.counted = partial(_counted, plans)
        bounded = [item for item in every if isinstance(item[0], Decomposed)]
        if not bounded:
            self.terms, self.parameters = None, np.zeros(0)
            self.seconds = pace * (self.cost / 4 + 25)
            return
        programs = [relaxation.assembly.program for relaxation, _, _ in bounded]
        matrices = [relaxation.forms[:, :count].tocoo() for relaxation, _, _ in bounded]
        width = max(program.tight_capacity().width for program in programs)
        capacity = Capacity(*np.max([program.needs(width) for program in programs], 0).clip(1).tolist())
        ragged = not all(program.paired for program in programs)
        forms = max(matrix.shape[0] for matrix in matrices)
        nonzeros = padded_length(max(matrix.nnz for matrix in matrices), 16)
        terms, points = [], []
        for (relaxation, problem, repeats), program, matrix in zip(bounded, programs, matrices, strict=True):
            structure, entry_form, _ = program.pack(capacity, ragged)
            smoothing = Smoothing(np.ones(capacity.univariates), relaxation.weight_floor)
            fixed = pad(relaxation.forms[:, count:] @ problem.values[count:], forms, np.float64)
            form, formula = pad(matrix.row, nonzeros), pad(matrix.col, nonzeros)
            coefficient = pad(matrix.data, nonzeros, np.float64)
            terms.append(Term(structure, smoothing, entry_form, fixed, form, formula, coefficient, repeats))
            points.append(relaxation.parameters.pack(program, capacity, relaxation.weight_floor))
        self.terms = engine.upload(jax.tree.map(lambda *arrays: np.stack(arrays), *terms))
        self.parameters = np.stack(points)
        self.seconds = 2 * pace * len(terms) * capacity.entries

    def descend(
        self, weights: Floats, counts: Floats, precision: float, basis: Floats, budget: int, clock: Clock
    ) -> tuple[Floats, float, Floats]:
        """The weights after some evaluations, their loss, and the last gradient."""
        affordable = clock.remaining / self.seconds
        if affordable < 1:
            raise OutOfTime
        evaluations = np.int32(min(budget, affordable))
        data = Loss(self.terms, counts, np.float64(precision))
        spent = clock.seconds["optimise"]
        arguments = weights, self.parameters, data, basis, evaluations
        results = engine.run(clock, likelihood.descend, *arguments, exact=self.counted)
        weights, self.parameters, value, gradient, used = results
        self.evaluations += int(used)
        self.was_cut_short = bool(evaluations <= used < budget)
        if evaluations == 1:
            self.seconds = 1.2 * (clock.seconds["optimise"] - spent)
        return weights, float(value), gradient

    def gradient(self, weights: Floats, clock: Clock, budget: int = 1) -> tuple[float, Floats]:
        """The bound on the total ln Z, and the expected counts."""
        count = len(weights)
        still = np.zeros((count, count) if count <= PROBES else count)  # a basis along which no weight moves
        arguments = weights, 0 * weights, 0.0, still
        if budget > 1 and not self.exact:
            self.descend(*arguments, budget, clock)
        return self.descend(*arguments, 1, clock)[1:]

    def curvature(self, weights: Floats, precision: float, clock: Clock) -> Floats:
        self.gradient(weights, clock)  # measures the seconds for one
        affordable = _PROBING * clock.remaining / self.seconds
        return by_differences(lambda at: self.gradient(at, clock)[1] + precision * at, weights, affordable)
