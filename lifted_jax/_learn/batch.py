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
from lifted_jax._methods.decomposition.circuit.program import Capacity
from lifted_jax._methods.decomposition.method import GDD, WMB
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
_PROBES = 160


def _counted(plans: Sequence[tuple], weights: Array) -> Array:
    total = jnp.zeros(())
    for plan, problem, repeats in plans:
        potentials = times(plan.forms, jnp.append(weights, problem.values[len(weights) :]))
        total += repeats * plan.objective(plan.start, potentials, jnp.zeros(len(plan.copies)))
    return total


_NOTHING_COUNTED = partial(_counted, ())


class Batch:
    def __init__(self, models: list[MLN], method: Method, seed: int) -> None:
        """Equal models are bounded once."""
        keys = [
            (model._theory.fingerprint, *(np.asarray(p).tobytes() for p in model._parts()))
            for model in models
        ]
        self.repeats, distinct = (
            np.array(list(Counter(keys).values()), float),
            dict(zip(keys, models, strict=True)),
        )
        self.problems = [Workspace(Problem(model, "sum", None, seed)) for model in distinct.values()]
        self.method, self.budget, self.relaxations = method, _FIRST_ENTRIES // _GROWTH, {}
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
            state, work = upper.init(within, clock), within
        except LimitError:
            state = upper.init(work, clock)
        for _ in range(_MOST_PHASES):
            step = upper.step(state, work, Progress(), clock)
            state = step.state
            if step.done or clock.elapsed > until:
                break
        return upper.relaxation(state, work)

    def refine(self, weights: Floats, clock: Clock, seconds: float) -> None:
        self.budget, begin = self.budget * _GROWTH, clock.elapsed
        for i, problem in enumerate(self.problems):
            clock.check()
            if i not in self.relaxations or self.relaxations[i].side != "exact":
                until = begin + seconds * (i + 1) / len(self.problems)
                self.relaxations[i] = self._fit(problem, weights, clock, until)
        self._pack(len(weights), host_pace(clock))

    def _pack(self, count: int, pace: float) -> None:
        every = list(zip(self.relaxations.values(), self.problems, self.repeats, strict=True))
        self.size = max(sum(repeats * part.copies.sum() / 2 for part, _, repeats in every), 1.0)
        if plans := [item for item in every if isinstance(item[0], Counted)]:
            self.counted = partial(_counted, plans)
        bounded = [item for item in every if isinstance(item[0], Decomposed)]
        self.terms, self.parameters, self.seconds = None, np.zeros(0), pace * (self.cost / 4 + 25)
        if not (relaxations := [item[0] for item in bounded]):
            return
        programs = [relaxation.assembly.program for relaxation in relaxations]
        width = max(program.tight_capacity().width for program in programs)
        capacity = Capacity(*np.max([program.needs(width) for program in programs], 0).clip(1).tolist())
        matrices = [relaxation.forms[:, :count].tocoo() for relaxation in relaxations]
        forms, links = max(m.shape[0] for m in matrices), padded_length(max(m.nnz for m in matrices), 16)
        terms, points = [], []
        for (relaxation, problem, repeats), matrix in zip(bounded, matrices, strict=True):
            program, weight_floor = relaxation.assembly.program, relaxation.weight_floor
            structure, entry_form, _ = program.pack(capacity, ragged=not all(p.paired for p in programs))
            fixed = pad(relaxation.forms[:, count:] @ problem.values[count:], forms, np.float64)
            sparse = pad(matrix.row, links), pad(matrix.col, links), pad(matrix.data, links, np.float64)
            terms.append(
                Term(
                    structure,
                    Smoothing(np.ones(capacity.spares), weight_floor),
                    entry_form,
                    fixed,
                    *sparse,
                    repeats,
                )
            )
            points.append(relaxation.parameters.pack(program, capacity, weight_floor))
        self.terms = engine.upload(jax.tree.map(lambda *arrays: np.stack(arrays), *terms))
        self.parameters, self.seconds = np.stack(points), 2 * pace * len(terms) * capacity.entries

    def descend(
        self, weights: Floats, counts: Floats, precision: float, basis: Floats, budget: int, clock: Clock
    ) -> tuple[Floats, float, Floats]:
        """The weights after some evaluations, their loss, and the last gradient."""
        if (affordable := clock.remaining / self.seconds) < 1:
            raise OutOfTime
        data, budget = Loss(self.terms, counts, np.float64(precision)), int(min(budget, affordable))
        spent = clock.seconds["optimise"]
        found = engine.run(
            clock,
            likelihood.descend,
            weights,
            self.parameters,
            data,
            basis,
            np.int32(budget),
            exact=self.counted,
        )
        weights, self.parameters, value, gradient = found
        if budget == 1:
            self.seconds = 1.2 * (clock.seconds["optimise"] - spent)
        return weights, float(value), gradient

    def no_basis(self, count: int) -> Floats:
        """Holds the weights still."""
        return np.zeros((count, count) if count <= _PROBES else count)

    def gradient(self, weights: Floats, clock: Clock, budget: int = 1) -> tuple[float, Floats]:
        """The bound on the total ln Z, and the expected counts."""
        arguments = weights, 0 * weights, 0.0, self.no_basis(len(weights))
        if budget > 1 and not self.exact:
            self.descend(*arguments, budget, clock)
        return self.descend(*arguments, 1, clock)[1:]

    def basis(self, weights: Floats, precision: float, movable: Bools, clock: Clock) -> Floats:
        """Directions for the weights along which the curvature is 1. With many weights, only its diagonal is used."""
        count, step, here = len(weights), 1e-6, self.gradient(weights, clock)[1]
        probe = np.arange(count) % _PROBES
        columns = [
            self.gradient(weights + step * (probe == i), clock)[1] - here for i in range(min(count, _PROBES))
        ]
        hessian, floor = np.array(columns) / step, precision + 1e-2
        if count > _PROBES:
            return movable * (np.abs(hessian[probe, np.arange(count)]) + floor) ** -0.5
        curvatures, directions = np.linalg.eigh((hessian + hessian.T) / 2 * np.outer(movable, movable))
        return movable[:, None] * directions / np.sqrt(np.abs(curvatures) + floor)
