"""A result as text: for a person, and in the files that other tools' users expect."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from lifted_jax._errors import LimitError
from lifted_jax._models.factor_graph import FactorGraph
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import has_constraints
from lifted_jax._solve.result import Result

_SHOWN = 12
_VALUES = {"sum": "ln Z", "map": "MAP value", "mmap": "marginal MAP value"}
_STOPS = {
    "gap": "the interval is within the gap",
    "converged": "nothing more can improve",
    "not_converged": "the messages did not converge",
    "interrupted": "it was interrupted",
    "out_of_memory": "the memory ran out; a lower --max-entries lets it go on",
    "bounds_crossed": "two bounds crossed, so one of them is false",
    "time_limit": "the time limit was reached",
}


def summary(result: Result) -> str:
    value, model = _VALUES[result.task], result._run.problem.model
    lines = [
        f"{value} is in [{result.lower:.6f}, {result.upper:.6f}], width {result.upper - result.lower:.6g}"
    ]
    if result.exact:
        lines = [f"{value} = {result.upper:.6f} (exact)"]
    if result.estimate is not None:
        lines = [f"{value} is about {result.estimate:.6f} (an estimate, not a bound)"]
    if not result.exact and (result.upper_from or result.lower_from):
        lines.append(
            f"Upper bound from {result.upper_from or 'nothing'}, lower bound from {result.lower_from or 'nothing'}"
        )
    stopped = f"{result.method} on {result.device} stopped after {result.seconds['total']:.1f} s"
    lines.append(f"{stopped}: {_STOPS[result.stop or '']}")
    if result._run.portfolio.unsettled and result.stop == "time_limit":
        lines.append("The messages had not converged.")
    if isinstance(model, MLN) and model.closed:
        lines.append(f"Closed predicates: {', '.join(model.closed)}")
    lines += _missing(result)
    if (answers := result.marginals if result.task == "sum" else result.assignment) is not None:
        title = f"Marginals from {result.marginals_from}" if result.task == "sum" else "Assignment"
        try:
            count = len(answers)
        except LimitError as error:
            return "\n".join([*lines, f"Nothing is listed: {error}"])
        more = f", the first {_SHOWN} of {count:,} (--json or -r writes all)" if count > _SHOWN else ""
        lines += [f"{title}{more}:"] * (count > 0)
        for name in itertools.islice(answers, _SHOWN):
            shown = [f"{p:.4f}" if isinstance(p, float) else str(p) for p in np.ravel(answers[name]).tolist()]
            lines.append(f"  {name} " + " ".join(shown[:_SHOWN]) + " ..." * (len(shown) > _SHOWN))
    return "\n".join(lines)


def _missing(result: Result) -> list[str]:
    """Why a side has no bound, or a task no assignment."""
    run = result._run
    if math.isfinite(result.upper - result.lower) or not run.method.gives_bounds:
        return (
            []
            if result.task == "sum" or result.assignment is not None
            else ["No assignment was found in time."]
        )
    spent = ", ".join(
        f"{name} {seconds:.1f} s" for name, seconds in result.seconds.items() if name != "total"
    )
    lines = [
        f"There is no {'lower' if result.upper < math.inf else 'upper'} bound yet. The time went to: {spent}."
    ]
    if result.upper < math.inf and has_constraints(run.work.model):
        lines.append("No assignment that satisfies the hard constraints was found.")
    return lines


def result_lines(result: Result) -> Iterator[str]:
    """Alchemy's atoms with their numbers; or UAI's PR, in log10, and MAR, or its MAP or MMAP."""
    model, answers = (
        result._run.problem.model,
        result.marginals if result.task == "sum" else result.assignment,
    )
    if answers is None:
        return
    if not isinstance(model, FactorGraph):
        yield from (f"{atom} {number:.6g}\n" for atom, number in answers.to_dict().items())
        return
    variables = range(len(model.domain_sizes))
    if result.task == "sum":
        value = result.upper if result.estimate is None else result.estimate
        yield f"PR\n{value / math.log(10):.12g}\nMAR\n{len(variables)}"
        yield from (
            f" {model.domain_sizes[v]} " + " ".join(f"{p:.8g}" for p in answers[v]) for v in variables
        )
    elif result.task == "map":
        yield f"MAP\n{len(variables)}" + "".join(f" {answers[v]}" for v in variables)
    else:
        variables = variables if model._query is None else model._query.array
        yield f"MMAP\n{len(variables)}" + "".join(f" {v} {answers[v]}" for v in variables)
    yield "\n"
