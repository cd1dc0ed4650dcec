"""The run behind `learn`, which takes databases to a model with its report."""

import contextlib
import numbers
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from lifted_jax._arrays import Floats
from lifted_jax._errors import InputError, LimitError, Refusal, argument, check_number, within_limits
from lifted_jax._formats.mln.query import items
from lifted_jax._formats.tables import is_frame
from lifted_jax._learn.agreement import Counts
from lifted_jax._learn.databases import scoped
from lifted_jax._learn.problem import MOST_CURVED, Fit, Report, Training
from lifted_jax._learn.stages import fits
from lifted_jax._learn.training_set import training_set
from lifted_jax._methods.catalogue import check_method
from lifted_jax._methods.options import OBJECTIVES, check_optimizer
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import Model
from lifted_jax._models.theory import Theory
from lifted_jax._objectives.phase import Optimizer
from lifted_jax._progress import progress_bar
from lifted_jax._public.models import as_module
from lifted_jax._runtime.clock import Clock, OutOfTime

T = TypeVar("T")
_FOR_ERRORS = 10.0  # seconds that the counts and the standard errors may take, however quick the fit was


def learn(
    model: MLN,
    databases: Any,
    *,
    query: str | Iterable[str] | None = None,
    generative: bool = False,
    prior: float | None = None,
    unit_clauses: bool = True,
    method: Any = None,
    optimizer: Optimizer = None,
    time_limit: float = 60.0,
    seed: int = 0,
    progress: bool = False,
    objective: str = "auto",
    return_report: bool = False,
) -> Any:
    """The model with the weights that make the databases most likely. It warns if they have not converged.

    Args:
        model: Its formulas need no weights. `+` ranges over the constants of all the databases.
        databases: Separate worlds. Each is a path, a list of paths to merge, a mapping from
            predicates to their facts, or an `MLN` with evidence, as from `with_data`. A mapping is read as
            `with_data` reads its facts. Unlisted atoms are false, unless the model was read with their
            predicate `open`, which makes them hidden.
        query: The predicates to predict from the others. The fitted model keeps them as its query, and the
            others stay closed.
        generative: Models all predicates that are not declared closed. This needs no query.
        prior: The standard deviation of a Gaussian prior on each weight, or infinity for none. By default
            2, or 100 if generative. It is centred on 0 or, in the dialect `alchemy`, on the model's weight.
        unit_clauses: Whether to add a formula for the base rate of each predicted predicate.
        method: What bounds ln Z. With one, or with an `optimizer`, the objective is `bound`.
        optimizer: Any Optax transformation, for the loss per ground atom. By default, L-BFGS moves
            the weights and the variational parameters together.
        time_limit: Seconds from this call.
        progress: Whether to show a progress bar.
        objective: `pseudo` for pseudo-likelihood, `bethe` for belief propagation's estimate of the likelihood, or
            `bound` for a lower bound on it. `auto` starts from pseudo-likelihood, and goes on to the exact
            likelihood where that is cheap, or else to Bethe's. If rules over relations leave the expected counts far
            from the data's, it goes on with mean field until they agree. On a partly labelled network, it takes
            the steps that predict held-out labels better, one of which is to tighten the prior on templates.
        return_report: Whether to return the model and a record of `objective`, `exact`, `value`, `converged`,
            `steps`, `seconds`, `standard_errors`, and each formula's `counts` in the data and `expected_counts`.
            The last three are NaN where they could not be worked out.
    """
    clock = Clock(time_limit)
    training = prepare(model, databases, query, generative, prior, unit_clauses, seed, clock)
    fitted, report = train(training, objective, method, optimizer, progress, return_report)
    if not report.converged:
        warnings.warn(unconverged(report, clock), RuntimeWarning, stacklevel=2)
    return (as_module(fitted), report) if return_report else as_module(fitted)


def unconverged(report: Report, clock: Clock) -> str:
    advice = (
        "raise the time limit"
        if clock.remaining < 0.3 * clock.limit
        else "try another objective, or a tighter prior"
    )
    if report.agrees is False:
        return f"the model's expected counts are far from the data's after the objective {report.objective}; {advice}"
    return f"the weights have not converged after {report.steps} steps on the objective {report.objective}; {advice}"


def _too_late() -> InputError:
    return InputError(f"the time ran out before the first step; raise {argument('time_limit')}")


def prepare(
    model: Model,
    databases: Any,
    query: str | Iterable[str] | None,
    generative: bool,
    prior: float | None,
    unit_clauses: bool,
    seed: int,
    clock: Clock,
) -> Training:
    """Checks these arguments of `learn`, and reads the databases."""
    if not isinstance(model, MLN):
        raise InputError(
            "only a Markov logic network can be learned; train a factor graph through log_partition"
        )
    if prior is None:
        prior = 100.0 if generative else 2.0
    check_number("the time limit", clock.limit, 0)
    check_number("the seed", seed, 0, numbers.Integral)
    check_number("the prior's standard deviation", prior, 1e-9)
    query = None if query is None else list(items(query))
    learned = predicted(model._theory, query, generative)
    databases = listed_databases(databases, "databases")
    try:
        with _own_advice():
            formulas, databases, examples = training_set(model, databases, learned, unit_clauses, seed, clock)
    except OutOfTime:
        raise _too_late() from None
    model = asking(formulas.model, learned, query)
    if not len(model.weights):
        raise InputError("the model has no soft formula to learn a weight for")
    centre = np.asarray(model.weights, np.float64) * (model._theory.dialect == "alchemy")
    return Training(model, formulas, databases, examples, learned, centre, prior**-2.0, seed, clock)


def listed_databases(databases: Any, name: str) -> list[Any]:
    """The databases that the argument of this name gives, which may be a single one."""
    if is_frame(databases):
        raise InputError('a frame needs its predicate, as in {"Cites": frame}')
    if isinstance(databases, str | Mapping) or not isinstance(databases, Iterable):
        databases = [databases]
    databases = list(databases)
    if not databases:
        raise InputError(f"there is no database to learn from ({argument(name, flag='-t')})")
    return databases


def predicted(theory: Theory, query: list[str] | None, generative: bool) -> list[str]:
    """The predicates to predict, in the order of their declarations."""
    if query is None:
        names = {atom.predicate for atom in theory.query or ()}
    else:
        names = {theory.predicate(name).name for name in query}
    # Alchemy's generative learner models only the named predicates, if there are any.
    if generative and not (names and theory.dialect == "alchemy"):
        starred = {name for name, predicate in theory.predicates.items() if predicate.starred}
        names |= set(theory.predicates) - (starred - theory.declared_open) - theory.declared_closed
        names |= scoped(theory) - theory.declared_closed
    if not names:
        some, every = argument("query", flag="-q"), argument("generative", True)
        raise InputError(f"name the predicates to predict ({some}), or learn all of them ({every})")
    if both := names & theory.declared_closed:
        raise InputError(f"{min(both)} cannot be both predicted and closed")
    return [name for name in theory.predicates if name in names]


def asking(model: MLN, learned: list[str], query: list[str] | None) -> MLN:
    """The model that infers what training predicts, from what training is given."""
    theory = model._theory
    if query:
        theory = replace(theory, query=tuple(map(theory.whole, dict.fromkeys(query))))
    opened = set(learned) - scoped(theory)
    predicates = {
        name: replace(own, starred=False) if name in opened else own
        for name, own in theory.predicates.items()
    }
    given = frozenset(name for name, own in predicates.items() if not (own.function or own.starred))
    given -= theory.declared_open.union(learned)
    return model._with(_theory=replace(theory, predicates=predicates, given=given))


@contextlib.contextmanager
def _own_advice() -> Iterator[None]:
    """The engine's refusals advise arguments of `infer`, which may be in use here or may not exist."""
    try:
        yield
    except LimitError as error:
        cause, _, advice = str(error).partition("; ")
        if not any(argument(name) in advice for name in ("method", "max_entries", "closed")):
            raise
        raise LimitError(
            f"{cause}; use smaller databases, or give a predicted predicate a scope (:=)"
        ) from None


def train(
    training: Training,
    objective: str,
    method: Any,
    optimizer: Optimizer,
    shown: bool | None,
    with_errors: bool,
) -> tuple[MLN, Report]:
    """Fits the weights. If it runs out of time or is interrupted, it ends with the latest that can be trusted."""
    if objective not in OBJECTIVES:
        raise InputError(f"unknown objective {objective!r}; choose one of {', '.join(OBJECTIVES)}")
    check_optimizer(optimizer)
    method, clock, fit = check_method(method, "sum"), training.clock, None
    if method.name != "auto" or optimizer is not None:
        if objective not in ("auto", "bound"):
            raise InputError(f"a method and an optimizer are for the objective bound, not {objective}")
        objective = "bound"
    try:
        with _own_advice(), progress_bar(clock, shown) as show:
            for fit in fits(training, objective, method, optimizer):
                show(f"{fit.objective} {fit.value:.3f}")
    except (OutOfTime, KeyboardInterrupt) as stop:
        if fit is None:
            raise (_too_late() if isinstance(stop, OutOfTime) else stop) from None
    assert fit is not None
    counts = errors = None
    if with_errors:
        # A fit that stands may have been followed by a stage that used up the time.
        limit = clock.limit
        clock.limit = clock.elapsed + min(max(clock.remaining, 1.0), max(clock.elapsed, _FOR_ERRORS))
        counts, errors = fit.counts and _if_in_time(fit.counts), _errors(fit, clock)
        clock.limit = limit
    counts = counts or Counts(*np.full((2, len(fit.weights)), np.nan))
    errors = np.where(training.movable, np.nan if errors is None else errors, 0.0)
    report = Report(
        fit.objective,
        fit.exact,
        float(fit.value),
        bool(fit.converged),
        fit.steps,
        clock.elapsed,
        errors,
        *counts,
        fit.agrees,
    )
    return _centred(training.model).with_weights(fit.weights), report


def _errors(fit: Fit, clock: Clock) -> Floats | None:
    """The standard errors of a fit. Weights that have not converged are no estimate, and so have none."""
    if fit.converged and fit.errors and len(fit.weights) <= MOST_CURVED:
        return _if_in_time(fit.errors, clock)
    return None


def _if_in_time(work_out: Callable[..., T], *arguments: Any) -> T | None:
    with contextlib.suppress(OutOfTime, KeyboardInterrupt):
        found = within_limits(work_out, *arguments)
        return None if isinstance(found, Refusal) else found
    return None


def _centred(model: MLN) -> MLN:
    """A constant that a `+` meets only after learning gets the centre of the prior, not the starting weight."""
    theory = model._theory
    if theory.dialect == "alchemy":
        return model
    rules = tuple(
        replace(rule, weight=0.0, sized=None) if "+" in rule.text else rule for rule in theory.rules
    )
    return model._with(_theory=replace(theory, rules=rules))
