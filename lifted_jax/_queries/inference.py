"""The run that a user's arguments ask for: a new one, or one carried on from a result or a checkpoint."""

import numbers
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from lifted_jax._errors import InputError, argument, check_number, shown
from lifted_jax._files import PathLike
from lifted_jax._methods.catalogue import check_method, make_method
from lifted_jax._models.model import Model, check_model
from lifted_jax._queries.audit import believed
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import controller
from lifted_jax._solve.checkpoint import Checkpoints, load
from lifted_jax._solve.problem import GOALS, Problem
from lifted_jax._solve.result import Result
from lifted_jax._solve.run import Run

if TYPE_CHECKING:
    from jax.sharding import Mesh


def results(
    model: Model,
    method: Any,
    clock: Clock,
    *,
    task: str | None = None,
    until: str = "gap",
    gap: float = 1e-6,
    max_entries: int | None = None,
    seed: int = 0,
    resume: Result | PathLike | None = None,
    start: Result | None = None,
    checkpoint: PathLike | None = None,
    mesh: "Mesh | None" = None,
) -> Iterator[Result]:
    """Checks the arguments at once, and runs when iterated. They are those of `infer`."""
    check_model(model)
    check_number("the time limit", clock.limit, 0)
    check_number("the gap", gap, 0)
    check_number("the seed", seed, 0, numbers.Integral)
    if max_entries is not None:
        check_number("max_entries", max_entries, 1)
    _check_start(start, resume)
    past = _past(resume, model, task, clock)
    from_file = isinstance(resume, str | os.PathLike)
    if past:
        method = past.method if method is None else method
        task = past.problem.task
        max_entries = max_entries or (past.problem.max_entries if from_file else None)
    task = task or "sum"
    method = check_method(method, task)
    _check_goal(until, task)
    problem = Problem(model, task, max_entries and int(max_entries), seed, mesh=mesh, until=until)
    if past is None or method != past.method:
        run = controller.start(problem, method, past, saved={}, like=start and start._run, clock=clock)
    elif past.is_unpickled:
        run = controller.start(problem, method, past, past.portfolio.save(), clock=clock)
    elif (
        not from_file
        and until == past.problem.until
        and max_entries in (None, past.problem.max_entries)
        and mesh in (None, past.problem.mesh)
    ):
        run = past
    else:
        run = controller.start(problem, method, past, past.portfolio.saved, clock=clock)
    keep = (lambda _: None) if checkpoint is None else Checkpoints(checkpoint, model).write
    return controller.results(run, clock, gap, keep)


def _check_goal(until: Any, task: str) -> None:
    if not isinstance(until, str) or until not in GOALS:
        raise InputError(f"{argument('until')} takes {' or '.join(map(repr, GOALS))}, not {shown(until)}")
    if until == "marginals" and task != "sum":
        raise InputError(f"{argument('until', until)} is for the task sum, and {task} has no marginals")


def _check_start(start: Any, resume: Any) -> None:
    if start is not None and not isinstance(start, Result):
        raise InputError(f"start= takes a result of infer, not {type(start).__name__}")
    if start is not None and resume is not None:
        raise InputError("give resume= to carry on with the same model, or start= for another, but not both")


def _past(resume: Result | PathLike | None, model: Model, task: str | None, clock: Clock) -> Run | None:
    if resume is None:
        return None
    if isinstance(resume, str | os.PathLike):
        past = believed(load(resume, model, make_method), clock)
    elif isinstance(resume, Result) and model == resume._run.problem.model:
        past = resume._run
    else:
        raise InputError(
            "only a result for the same model, weights and evidence can be resumed; start= takes any other"
        )
    if task not in (None, past.problem.task):
        raise InputError(f"the result to resume is for the task {past.problem.task}, not {task}")
    return past
