"""Structures, and the differentiable functions on them."""

import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from lifted_jax._autodiff.derivatives import RelaxedSolution, Solved
from lifted_jax._autodiff.precision import split_values
from lifted_jax._errors import InputError, Refusal, check_number
from lifted_jax._methods.catalogue import check_method, finest, make_method
from lifted_jax._models.model import Model, check_model, shape_of
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.marginals import Index
from lifted_jax._solve.problem import Problem, Workspace
from lifted_jax._solve.run import Run
from lifted_jax._solve.solver import Progress, Solver

_REFIT_PHASES = 30  # at most, since the run that is repeated may have been long
_DEFAULT_STEPS = 3000  # of a fit, unless the user gives a number
_DEFAULT_ENTRIES = 100_000  # in a structure, which is evaluated many times


# It is static as a whole, so that a user's transformations give back the same object, with its compiled programs.
@jax.tree_util.register_static
class Structure:
    """Which parameters are tied and which regions are joined. It is a pytree with no leaves.

    Attributes:
        side: What `log_partition` gives on it: `upper`, `lower`, `exact` or `estimate`.
        cost: Its table entries.
    """

    def __init__(self, work: Workspace, solver: Solver, state: Any) -> None:
        relaxation = solver.relaxation(state, work)
        assert relaxation is not None
        self.side = relaxation.side
        self.cost = relaxation.cost
        self._shape = shape_of(work.model)
        self._solved = Solved(relaxation)
        self._index = Index(work.model, work.atoms, relaxation.layout)

    @property
    def parameters(self) -> Array:
        """A start for `objective`, and the default `state` of `log_partition`."""
        return jnp.asarray(self._solved.relaxation.start)

    def __deepcopy__(self, memo: dict) -> "Structure":
        return self

    def __repr__(self) -> str:
        return f"Structure({self.side}, {self.cost:,} entries)"


def structure(
    model: Model, method: Any = None, *, max_entries: int | None = None, seed: int = 0
) -> Structure:
    """A structure that is good for any weights, soft evidence or tables, since it ignores the model's.

    It is as fine as `max_entries` allows. By default that is 100,000, or what the coarsest needs.
    """
    check_model(model, weighted=False)
    check_number("the seed", seed, 0, numbers.Integral)
    if max_entries is not None:
        check_number("max_entries", max_entries, 1)
    work = Workspace(Problem(model, "sum", max_entries and int(max_entries), seed, ties="none"))
    budget = int(max_entries or _DEFAULT_ENTRIES)
    return Structure(work, *finest(check_method(method, "sum"), work, budget, Clock(np.inf)))


def fitted_structure(run: Run) -> Structure:
    """The structure that a run ended on or, if that would not serve other values, one of its size."""
    problem = run.problem
    if problem.task != "sum" or not run.trace:
        raise InputError("only a result of the task sum, with at least one phase, has a structure")
    # A factor graph's run tied equal numbers, and a hardened one has turned numbers into constraints.
    reusable = run.work.atoms is not None and run.hardened is None
    for name in run.method.structure_from if reusable else ():
        for solver, state in run.portfolio.states:
            if solver.name == name and type(solver).relaxation is not Solver.relaxation:
                return Structure(run.work, solver, state)

    clock = Clock(np.inf)
    work = Workspace(Problem(problem.model, "sum", None, problem.seed, ties="identity"))
    ground_cost = min(work.graph(clock).cost, work.limit) if work.atoms is None else _DEFAULT_ENTRIES
    budget = problem.max_entries or int(1.1 * max(ground_cost, *(phase.cost for phase in run.trace)))
    method = make_method("exact") if reusable and run.bounds.upper_from == "exact" else run.method
    solver, state = finest(method, work, budget, clock)
    for _ in range(min(len(run.trace), _REFIT_PHASES) if work.atoms is None and not run.hardened else 0):
        step = solver.step(state, work, Progress(upper_done=True), clock)
        if isinstance(step, Refusal):
            break
        state = step.state
        if step.done:
            break
    return Structure(work, solver, state)


def _arguments(model: Model, structure: Structure, parameters: Any) -> tuple[Array, Array, Array]:
    if not isinstance(structure, Structure):
        raise InputError("the structure must come from lifted_jax.structure or from a result's .structure")
    check_model(model)
    if shape_of(model) != structure._shape:
        raise InputError(
            "the structure was built for a model of another shape. Only weights, tables and the values of soft "
            "evidence may change, so call with_evidence and with_soft_evidence before building it"
        )
    values, low = split_values(model)
    start = structure.parameters
    parameters = jnp.asarray(start if parameters is None else parameters, values.dtype)
    if parameters.shape != start.shape:
        raise InputError(f"this structure's parameters have shape {start.shape}, not {parameters.shape}")
    return values, low, parameters


def _solve(
    model: Model, structure: Structure, steps: int | None, state: Any, order: int
) -> tuple[Array, Array]:
    """The solved bound for order 0, or its gradient for order 1, and the parameters."""
    solution = solve_values(structure, *_arguments(model, structure, state), steps, order)
    return solution.answer, solution.parameters


def solve_values(
    structure: Structure, values: Array, low: Array, start: Array, steps: int | None, order: int
) -> RelaxedSolution:
    """The solution for a model's values, and what their type rounded away."""
    steps = _DEFAULT_STEPS if steps is None else steps
    check_number("steps", steps, 0, numbers.Integral)
    probes = jnp.zeros(len(structure._solved.relaxation.copies), values.dtype)
    return structure._solved.solver(min(int(steps), 2**30))(jnp.append(values, probes), low, start, order)


def log_partition(
    model: Model,
    structure: Structure,
    *,
    steps: int | None = None,
    state: Any = None,
    return_state: bool = False,
) -> Any:
    """ln Z, or the bound on it that `structure.side` names, optimised for this model's values.

    The gradient is the pseudo-marginals. It is exact once the optimiser has converged.

    Args:
        steps: The most evaluations. By default it runs until it converges, or for 3,000.
        state: Where to start, from an earlier call.
        return_state: Whether to return the value and the next `state`.
    """
    value, state = _solve(model, structure, steps, state, 0)
    return (value, state) if return_state else value


def marginals(
    model: Model,
    structure: Structure,
    *,
    steps: int | None = None,
    state: Any = None,
    return_state: bool = False,
) -> Any:
    """Probabilities by name, as in a result, but differentiable. The options are those of `log_partition`."""
    gradient, state = _solve(model, structure, steps, state, 1)
    found = TracedMarginals.of(structure, gradient)
    return (found, state) if return_state else found


def objective(model: Model, structure: Structure, parameters: Any) -> Array:
    """The bound at given variational parameters, such as `structure.parameters`. Any values give a bound."""
    arguments = _arguments(model, structure, parameters)  # first, since it checks the structure
    return structure._solved.objective(*arguments)


class TracedMarginals(Mapping, eqx.Module):
    """Probabilities by name, whose one leaf is the vector of them."""

    _structure: Structure
    _beliefs: Float[Array, "*batch states"]

    @staticmethod
    def of(structure: Structure, gradient: Array) -> "TracedMarginals":
        copies = structure._solved.relaxation.copies
        beliefs = gradient[len(gradient) - len(copies) :] / jnp.asarray(np.maximum(copies, 1), gradient.dtype)
        return TracedMarginals(structure, beliefs)

    def __getitem__(self, key: Any) -> Array:
        return self._at(self._structure._index[key])

    def _at(self, places: np.ndarray) -> Array:
        beliefs = self._beliefs
        observed = jnp.broadcast_to(jnp.arange(2, dtype=beliefs.dtype), (*beliefs.shape[:-1], 2))
        return jnp.concatenate([beliefs, observed], -1)[..., places.astype(np.int32)]

    def __iter__(self) -> Iterator[Any]:
        return self._structure._index.names()

    def __len__(self) -> int:
        return len(self._structure._index)
