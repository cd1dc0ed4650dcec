"""A result as text for a person."""

import itertools
import math
from collections.abc import Iterator

import click
import numpy as np

from lifted_jax._formats.mln.dialects import TOOLS
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import Model, has_constraints
from lifted_jax._models.queried import too_large
from lifted_jax._solve.marginals import Listing
from lifted_jax._solve.result import Result

_SHOWN = 12  # answers, so that the summary fits on a screen
_MOST_SOUGHT = 500_000  # atoms of a predicate that is too large to list, so that the summary stays quick
_VALUES = {"sum": "ln Z", "map": "MAP value", "mmap": "marginal MAP value"}
_STOPS = {
    "gap": "the interval is within the gap",
    "settled": "the marginals have settled",
    "converged": "nothing more can improve",
    "not_converged": "the messages did not converge",
    "interrupted": "it was interrupted",
    "out_of_memory": "the memory ran out; a lower --max-entries lets it go on",
    "bounds_crossed": "two bounds crossed, so one of them is false",
    "time_limit": "the time limit was reached",
}


def note(message: object) -> None:
    click.echo(f"lifted-jax: {message}", err=True)


def summary(result: Result) -> str:
    value = _VALUES[result.task]
    model = result._run.problem.model
    lower, upper = result.lower, result.upper
    if result.estimate is not None and not result._run.method.gives_bounds:
        lines = [f"{value} is about {result.estimate:.6f} (an estimate, not a bound)"]
    elif result.exact:
        lines = [f"{value} = {upper:.6f} (exact)"]
    else:
        lines = [f"{value} is in [{lower:.6f}, {upper:.6f}], width {upper - lower:.6g}"]
    if not result.exact and (result.upper_from or result.lower_from):
        upper_from, lower_from = result.upper_from or "nothing", result.lower_from or "nothing"
        lines.append(f"Upper bound from {upper_from}, lower bound from {lower_from}")
        lines += _guesses(result)
    stopped = f"{result.method} on {result.device} stopped after {result.seconds['total']:.1f} s"
    lines.append(f"{stopped}: {_STOPS[result.stop or '']}")
    if result._run.portfolio.unsettled and result.stop == "time_limit":
        lines.append("The messages had not converged.")
    lines += dialect_lines(model)
    if isinstance(model, MLN) and model.closed:
        lines.append(f"Closed predicates: {', '.join(model.closed)}")
    return "\n".join([*lines, *_why_not_exact(result), *_missing(result), *_listing(result)])


def dialect_lines(model: Model) -> list[str]:
    """The line that names a model's dialect and what chose it, if it has one."""
    if not isinstance(model, MLN) or not (theory := model._theory).dialect:
        return []
    how = "is one feature" if theory.semantics == "formula" else "shares its weight among its clauses"
    return [f"Dialect: {TOOLS[theory.dialect]}, chosen by {theory.dialect_from}; a formula {how}"]


def _guesses(result: Result) -> Iterator[str]:
    if result.estimate is not None:
        error = result.estimate_error
        quality = "; nothing has tested it" if error is None else f", with a standard error of {error:.2g}"
        yield f"The estimate from {result.estimate_from} is {result.estimate:.6f}{quality}"
    if result.confidence_interval not in (None, [result.lower, result.upper]):
        yield "With probability 0.99 it is in [{:.6f}, {:.6f}]".format(*result.confidence_interval or ())


def _why_not_exact(result: Result) -> Iterator[str]:
    """The one reason that a user can act on. The JSON has the others."""
    if not result.exact and "exact" in result.passed_over:
        yield f"No exact method ran: {result.passed_over['exact']}"


def _listing(result: Result) -> Iterator[str]:
    """The first few marginals, or the start of the assignment."""
    answers = result.marginals if result.task == "sum" else result.assignment
    if answers is None:
        return
    atoms = result._run.work.atoms
    if atoms is not None and too_large(atoms):
        listing = answers._listing(_MOST_SOUGHT)
        yield from left_out(listing, result.task)
        count, first = len(listing.values), listing.items()
    else:
        count, first = len(answers), answers.items()
    title = f"Marginals from {result.marginals_from}" if result.task == "sum" else "Assignment"
    title += f" (error about {result.marginals_error:.2g})" if result.marginals_error else ""
    more = f", the first {_SHOWN} of {count:,} (--json or -r writes all)" if count > _SHOWN else ""
    if count:
        yield f"{title}{more}:"
    for name, answer in itertools.islice(first, _SHOWN):
        shown = [f"{p:.4f}" if isinstance(p, float) else str(p) for p in np.ravel(answer).tolist()]
        yield f"  {name} " + " ".join([*shown[:_SHOWN], "..."] if len(shown) > _SHOWN else shown)


def left_out(listing: Listing, task: str) -> Iterator[str]:
    """What is listed of each predicate that has too many atoms."""
    for name, level in listing.above.items():
        kept = f"those above {level:g}" if task == "sum" else "the true ones"
        yield f"{name} has too many atoms to list, so " + (f"only {kept} are" if level < 1 else "none is")


def _missing(result: Result) -> Iterator[str]:
    """Why a side has no bound, or a task no answers."""
    if result.task == "sum" and result.marginals is None:
        yield "No marginals were found in time."
    if math.isfinite(result.upper - result.lower) or not result._run.method.gives_bounds:
        if result.task != "sum" and result.assignment is None:
            yield "No assignment was found in time."
        return
    spent = [f"{name} {seconds:.1f} s" for name, seconds in result.seconds.items() if name != "total"]
    side = "lower" if result.upper < math.inf else "upper"
    yield f"There is no {side} bound yet. The time went to: {', '.join(spent)}."
    if side == "lower" and has_constraints(result._run.work.model):
        yield "No assignment that satisfies the hard constraints was found."
