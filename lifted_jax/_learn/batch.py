"""The bounds of several models that share their weights, refined together."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from lifted_jax._arrays import Bools, Floats
from lifted_jax._errors import InputError, LimitError
from lifted_jax._methods.catalogue import finest
from lifted_jax._methods.decomposition.method import GDD, WMB
from lifted_jax._methods.decomposition.program import Capacity
from lifted_jax._methods.decomposition.relaxation import Decomposed
from lifted_jax._methods.exact.counted import Counted
from lifted_jax._models.mln import MLN
from lifted_jax._objectives import likelihood
from lifted_jax._objectives.decomposition import Smoothing
from lifted_jax._objectives.likelihood import Loss, Term
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._runtime.pace import host_pace
from lifted_jax._runtime.padding import pad, padded_length
from lifted_jax._solve.problem import Problem, Workspace
from lifted_jax._solve.relaxation import times
from lifted_jax._solve.solver import Method, Progress

_FIRST_ENTRIES, _GROWTH = 10_000, 4
_MOST_PHASES = 40  # in fitting one structure
_PROBES, _STEP = 160, 1e-6  # the most finite differences taken for a Hessian, and their length


def _counted(plans: Sequence[tuple], weights: Array) -> Array:
    """The total ln Z of the models that lifted counting solves."""
    total = jnp.zeros(())
    for plan, problem, repeats in plans:
        potentials = times(plan.forms, jnp.append(weights, problem.values[len(weights) :]))
        total += repeats * plan.objective(plan.start, potentials, jnp.zeros(len(plan.copies)))
    return total


_NOTHING_COUNTED = partial(_counted, ())


class Batch:
    """A bound on the total ln Z of some models, as a function of their weights. Equal ones are bounded once."""

    def __init__(self, models: list[MLN], method: Method, seed: int) -> None:
        keys = [(m._theory.fingerprint, *(np.asarray(p).tobytes() for p in m._parts())) for m in models]
        distinct = dict(zip(keys, models, strict=True))
        self.repeats = np.array(list(Counter(keys).values()), float)
        self.problems = [
            Workspace(Problem(model, "sum", None, seed, stacked=True)) for model in distinct.values()
        ]
        self.method = method
        self.budget = _FIRST_ENTRIES // _GROWTH
        self.relaxations = {}
        self.counted = _NOTHING_COUNTED
        self.seconds = 0.0  # for one evaluation

    @property
    def exact(self) -> bool:
        return all(relaxation.side == "exact" for relaxation in self.relaxations.values())

    @property
    def cost(self) -> int:
        return sum(relaxation.cost for relaxation in self.relaxations.values())

    def _fit(self, work: Workspace, weights: Floats, clock: Clock, until: float) -> Decomposed | Counted:
        """An exact structure if one is in the budget, and else one that is fitted to these weights."""
        assert isinstance(work.model, MLN)
        work = work.varied(model=work.model.with_weights(weights))
        solver, state = finest(self.method, work, self.budget, clock)
        relaxation = solver.relaxation(state, work)
        if not isinstance(relaxation, Decomposed | Counted):
            raise InputError(f"the method {self.method.name} cannot learn; use auto, wmb, gdd or exact")
        if relaxation.side == "exact":
            return relaxation
        upper: Any = (self.method if isinstance(self.method, GDD | WMB) else WMB()).upper()
        try:
            within = work.varied(max_entries=max(self.budget, relaxation.cost))
            state = upper.init(within, clock)
            work = within
        except LimitError:
            state = upper.init(work, clock)
        for _ in range(_MOST_PHASES):
            step = upper.step(state, work, Progress(), clock)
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
        if plans := [item for item in every if isinstance(item[0], Counted)]:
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
        weights, self.parameters, value, gradient = results
        if evaluations == 1:
            self.seconds = 1.2 * (clock.seconds["optimise"] - spent)
        return weights, float(value), gradient

    def gradient(self, weights: Floats, clock: Clock, budget: int = 1) -> tuple[float, Floats]:
        """The bound on the total ln Z, and the expected counts."""
        count = len(weights)
        still = np.zeros((count, count) if count <= _PROBES else count)  # a basis along which no weight moves
        arguments = weights, 0 * weights, 0.0, still
        if budget > 1 and not self.exact:
            self.descend(*arguments, budget, clock)
        return self.descend(*arguments, 1, clock)[1:]

    def basis(self, weights: Floats, precision: float, movable: Bools, clock: Clock) -> Floats:
        """Directions for the weights along which the curvature is 1. With many weights, only its diagonal is used."""
        count = len(weights)
        probe = np.arange(count) % _PROBES
        here = self.gradient(weights, clock)[1]
        probed = (weights + _STEP * (probe == i) for i in range(min(count, _PROBES)))
        hessian = np.array([self.gradient(there, clock)[1] - here for there in probed]) / _STEP
        floor = precision + 1e-2
        if count > _PROBES:
            return movable * (np.abs(hessian[probe, np.arange(count)]) + floor) ** -0.5
        curvatures, directions = np.linalg.eigh((hessian + hessian.T) / 2 * np.outer(movable, movable))
        return movable[:, None] * directions / np.sqrt(np.abs(curvatures) + floor)
