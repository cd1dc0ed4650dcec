"""What `-r` writes: the files that other tools' users expect."""

import math
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from lifted_jax._cli.report import left_out, note
from lifted_jax._models.factor_graph import FactorGraph
from lifted_jax._models.names import quoted
from lifted_jax._solve.result import Result

# The sections of a UAI result, with their tasks. A file that is named after one holds it alone.
_TASKS = {"PR": "sum", "MAR": "sum", "MPE": "map", "MAP": "map", "MMAP": "mmap"}
_USUAL = {"sum": ("PR", "MAR"), "map": ("MAP",), "mmap": ("MMAP",)}


def result_lines(result: Result, path: str, true_only: bool) -> Iterator[str]:
    """The lines of a result file. `true_only` lists an assignment's true atoms without numbers."""
    model = result._run.problem.model
    if result.marginals is None and result.assignment is None and not path.upper().endswith(".PR"):
        note(f"{path} has no {'marginals' if result.task == 'sum' else 'assignment'}, as the run found none")
    if not isinstance(model, FactorGraph):
        return _atom_lines(result, true_only)
    suffix = os.path.splitext(path)[1][1:].upper()
    if _TASKS.get(suffix) == result.task:
        return _uai_lines(result, model, (suffix,))
    if suffix in _TASKS:
        note(f"{path} holds the result of the task {result.task}; for {suffix}, pass --task {_TASKS[suffix]}")
    if model._names.variables is not None:
        return _named_lines(result, model)
    return _uai_lines(result, model, _USUAL[result.task])


def _answers(result: Result) -> Iterable[tuple[Any, Any]]:
    answers = result.marginals if result.task == "sum" else result.assignment
    if answers is None:
        return ()
    listing = answers._listing()
    for line in left_out(listing, result.task):
        note(f"in the result file, {line}")
    return listing.items()


def _atom_lines(result: Result, true_only: bool) -> Iterator[str]:
    if true_only and result.task != "sum":
        return (f"{atom}\n" for atom, truth in _answers(result) if truth)
    return (f"{atom} {number:.6g}\n" for atom, number in _answers(result))


def _named_lines(result: Result, graph: FactorGraph) -> Iterator[str]:
    """Yields lines of `NAME=STATE`, with probabilities if the task is a sum. An assignment reads back as evidence."""
    for name, answer in _answers(result):
        if result.task == "sum":
            variable = graph._variable(name)
            for state, probability in enumerate(answer):
                yield f"{_word(name)}={_word(graph._names.state_label(variable, state))} {probability:.6g}\n"
        else:
            yield f"{_word(name)}={_word(answer)}\n"


def _word(name: str) -> str:
    plain = name.split() == [name] and not any(sign in name for sign in ("=", '"', "#", "//"))
    return name if plain else quoted(name)


def _uai_lines(result: Result, graph: FactorGraph, sections: tuple[str, ...]) -> Iterator[str]:
    """A section that the run has no answer for is left out."""
    variables = range(len(graph.domain_sizes))
    for section in sections:
        if section == "PR":
            value = result.upper if result.estimate is None else result.estimate
            if result.estimate is None and not result._run.bounds.meet:
                note("the run has no estimate, so PR is its upper bound")
            yield f"PR\n{value / math.log(10):.12g}\n"
        elif section == "MAR" and result.marginals is not None:
            yield f"MAR\n{len(variables)}"
            for v in variables:
                marginal = result.marginals[graph._names.variable_label(v)]
                yield f" {graph.domain_sizes[v]} " + " ".join(f"{p:.8g}" for p in marginal)
            yield "\n"
        elif result.assignment is not None:
            states = np.asarray(result.assignment).tolist()
            if section == "MMAP":
                states = [
                    f"{v} {states[v]}" for v in (variables if graph._query is None else graph._query.array)
                ]
            yield f"{section}\n{len(states)}" + "".join(f" {state}" for state in states) + "\n"
