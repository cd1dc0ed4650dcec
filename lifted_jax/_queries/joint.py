"""The joint distribution of a few atoms or variables."""

import contextlib
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from lifted_jax import _limits
from lifted_jax._arrays import Floats, grid, ravel
from lifted_jax._errors import Contradiction, InputError, LimitError, Refusal, unsatisfiable
from lifted_jax._formats.mln.query import as_text, items, parse_atom
from lifted_jax._methods import planner
from lifted_jax._methods.exact.engine import Need, Request
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.factor_graph import FactorGraph
from lifted_jax._models.logic import Atom, Not
from lifted_jax._models.model import Model
from lifted_jax._models.queried import instances
from lifted_jax._program.logs import softmax
from lifted_jax._queries.components import split
from lifted_jax._queries.estimates import marginals_of, sample_count, standard_error
from lifted_jax._queries.events import conditioned, event_of, has_state, known_truths
from lifted_jax._queries.neighbourhood import focused, located
from lifted_jax._queries.probability import check_satisfiable, given_model
from lifted_jax._queries.runs import Runs, in_time, without_masks
from lifted_jax._queries.samples import drawn
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._solve.beliefs import Trust
from lifted_jax._solve.marginals import Marginals

Axis = list[Atom | Not]  # a literal for each state. Just one of them holds

_FEW_RUNS = 8  # that are made however long each takes


class Joint(np.ndarray):
    """An array of joint probabilities. Arithmetic on it gives plain arrays and numbers.

    Attributes:
        exact: Whether an exact method gave every entry.
        source: `exact`; `rounded`, where elimination lost its precision; `samples`, whose states were counted;
            or the method whose marginals the chain rule took.
        error: The largest standard error of an entry that was counted in samples, from their effective count.
    """

    exact: bool
    source: str
    error: float | None

    @staticmethod
    def of(table: Floats, source: str, exact: bool = False, error: float | None = None) -> "Joint":
        marked = np.asarray(table).view(Joint)
        marked.source, marked.exact, marked.error = source, exact, error
        return marked

    def __array_finalize__(self, parent: Any) -> None:
        vars(self).update(getattr(parent, "__dict__", {}))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]

    def __reduce__(self) -> tuple:
        return Joint.of, (np.asarray(self), self.source, self.exact, self.error)


def joint(
    model: Model,
    atoms: Any,
    given: Any = None,
    *,
    method: Any = None,
    time_limit: float = 60.0,
    seed: int = 0,
) -> Joint:
    """The joint distribution, with an axis for each atom or variable. Its `exact` and `source` say what gave it.

    Args:
        atoms: Ground atoms, whose axes are false and true. With a variable for its `!` argument, as in
            `"Topic(P1, t)"`, an atom's axis is that argument's domain. For a factor graph, variables.
        given: As for `probability`, and so are the other options.

    Raises:
        InputError: If no method has an estimate in time.
    """
    runs = Runs.of(model, method, time_limit, seed)
    if isinstance(atoms, str):
        atoms = [atoms] if isinstance(model, FactorGraph) else items(atoms)
    if not isinstance(atoms, Iterable) or not (axes := [_axis(model, key) for key in atoms]):
        raise InputError("joint needs a list of atoms or variables")
    if (size := math.prod(map(len, axes))) > _limits.JOINT_ENTRIES:
        raise LimitError(f"that table has {size:,} entries, and the limit is {_limits.JOINT_ENTRIES:,}")
    with given_model(model, given) as case, in_time("no joint table was ready in time;"):
        own, rest = split(case, [atom for axis in axes for atom in _atoms(axis)])
        check_satisfiable(rest, runs)
        return without_masks(own, runs.clock, lambda hardened: _table(hardened, axes, runs))


def _axis(model: Model, key: Any) -> Axis:
    if isinstance(model, FactorGraph):
        variable = model._variable(key)
        return [has_state(variable, state) for state in range(model.domain_sizes[variable])]
    atom = parse_atom(as_text(key), model._theory)
    free = tuple(axis for axis, term in enumerate(atom.terms) if isinstance(term, str))
    if not free:
        return [Not(atom), atom]
    if free != model._theory.predicates[atom.predicate].exclusive:
        raise InputError(f"{key} must be a ground atom, or have variables just for its `!` arguments")
    return [Atom(atom.predicate, tuple(row)) for row in instances(Atoms(model._theory), atom).tolist()]


def _atoms(axis: Axis) -> list[Atom]:
    return [literal for literal in axis if isinstance(literal, Atom)]


def _by_state(axis: Axis, of_atoms: Floats) -> Floats:
    """Turns the probabilities or truths of an axis's atoms into those of its states, along the last axis."""
    return np.concatenate([1 - of_atoms, of_atoms], -1) if isinstance(axis[0], Not) else of_atoms


def _table(model: Model, axes: list[Axis], runs: Runs) -> Joint:
    if runs.method.name in ("auto", "exact"):
        with contextlib.suppress(OutOfTime):
            if isinstance(table := _by_elimination(model, axes, runs.part(0.7).clock), Joint):
                return table
    first = runs.part(1 / min(_runs_needed(axes), _FEW_RUNS))
    marginals = first.marginals(model)
    if _runs_needed(axes) > max(_FEW_RUNS, runs.clock.remaining / max(first.clock.elapsed, 1e-9)):
        return _by_samples(model, axes, runs)
    return _by_chain_rule(model, axes, marginals, runs)


def _by_elimination(model: Model, axes: list[Axis], clock: Clock) -> Joint | Refusal:
    """The joint table by exact elimination. Its variables are not eliminated, so the last step holds it."""
    truths = known_truths(model, [atom for axis in axes for atom in _atoms(axis)])
    work = focused(model, [atom for atom, truth in truths.items() if isinstance(truth, Atom)])
    found = planner.plan(work, Request(need=Need.JOINT, time_limited=True), clock)
    if isinstance(found, Refusal):
        return found
    plan, graph, kept = found.state.plan, found.state.graph, found.state.kept.tolist()
    run = plan.on_host(work.potentials(graph), clock).run
    value, _, accurate = run.value
    if value == -math.inf:
        raise unsatisfiable()
    scores = run.logs(len(plan.program.counts) - 1, 0).ravel() if kept else np.zeros(1)
    states = grid(graph.sizes[kept].tolist())

    def holds(atom: Atom) -> Floats:
        if isinstance(truths[atom], bool):
            return np.full(len(states), truths[atom])
        variable, state = located(work, atom, clock)
        return states[:, kept.index(variable)] == state

    return Joint.of(_histogram(axes, holds, softmax(scores)), "exact" if accurate else "rounded", accurate)


def _histogram(axes: list[Axis], holds: Callable[[Atom], Floats], weights: Floats) -> Floats:
    """The histogram of some weighted worlds, given each atom's truth in each."""
    states = [_by_state(axis, np.stack(list(map(holds, _atoms(axis))), 1) * 1).argmax(1) for axis in axes]
    shape = list(map(len, axes))
    return np.bincount(ravel(np.stack(states, 1), shape), weights, math.prod(shape)).reshape(shape)


def _by_samples(model: Model, axes: list[Axis], runs: Runs) -> Joint:
    samples = drawn(model, 5 * sample_count(model), runs)
    table = _histogram(axes, samples._holds, np.full(len(samples), 1 / len(samples)))
    error = standard_error((table * (1 - table)).max(), samples.effective_count)
    return Joint.of(table, "samples", error=None if samples.source == "marginals" else error)


def _runs_needed(axes: list[Axis]) -> int:
    return sum(math.prod(map(len, axes[:before])) for before in range(len(axes)))


def _by_chain_rule(model: Model, axes: list[Axis], marginals: Marginals, runs: Runs) -> Joint:
    """The first axis from the model's marginals, and the others from a run given each of its states."""
    axis, *others = axes
    first = _by_state(axis, marginals_of(marginals, _atoms(axis))).clip(0)
    source, exact = marginals._beliefs.source, marginals._beliefs.trust == Trust.EXACT
    if not others:
        return Joint.of(first / first.sum(), source, exact)
    table = np.zeros(list(map(len, axes)))
    possible = np.flatnonzero(first).tolist()
    for done, state in enumerate(possible):
        own = runs.part(1 / (len(possible) - done))
        # An estimate may give a little to a state that cannot be.
        with contextlib.suppress(Contradiction):
            case = conditioned(model, event_of(axis[state]))
            given = own.part(1 / _runs_needed(others)).marginals(case)
            rest = _by_chain_rule(case, others, given, own)
            table[state] = first[state] * rest
            if exact and not rest.exact:
                source, exact = rest.source, False
    if not table.any():
        raise unsatisfiable()
    return Joint.of(table / table.sum(), source, exact)
