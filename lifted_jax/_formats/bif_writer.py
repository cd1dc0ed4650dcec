"""Writing a Bayesian network as BIF, and its evidence by name, so that `read` gives them back."""

import decimal
import itertools
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np

from lifted_jax._arrays import Floats
from lifted_jax._errors import InputError
from lifted_jax._formats.bif import AS_WRITTEN
from lifted_jax._formats.graphs import ROW_ROUNDING, ROW_TOLERANCE
from lifted_jax._models.factor_graph import FactorGraph, Factors
from lifted_jax._models.names import bare

_PLAIN = re.compile(r"\w[\w.-]*")  # needs no quotes
_SMALLEST_LOG = -700  # of a probability that a float holds in full


class _Table(NamedTuple):
    scope: list[int]
    logs: Floats


def bif_text(graph: FactorGraph) -> str:
    """The network without its hard evidence. Variables with no names are V0, V1, ..., and such states 0, 1, ..."""
    names, states = _spellings(graph)
    tables = _conditionals(graph)
    # Reading would otherwise normalise these rows, and so change the model.
    rounded = any(np.abs(np.exp(logs).sum(-1) - 1).max() > ROW_ROUNDING / 2 for _, logs in tables)
    lines = ["network unknown {\n", f'  property "{AS_WRITTEN}";\n' * rounded, "}\n"]
    for name, own in zip(names, states, strict=True):
        lines.append(f"variable {name} {{\n  type discrete [ {len(own)} ] {{ {', '.join(own)} }};\n}}\n")
    for (*parents, child), logs in tables:
        given = f" | {', '.join(names[parent] for parent in parents)}" if parents else ""
        lines.append(f"probability ( {names[child]}{given} ) {{\n")
        cases = itertools.product(*(states[parent] for parent in parents))
        for case, row in zip(cases, logs.reshape(-1, logs.shape[-1]).tolist(), strict=True):
            heading = f"({', '.join(case)})" if parents else "table"
            lines.append(f"  {heading} {', '.join(map(_probability, row))};\n")
        lines.append("}\n")
    return "".join(lines)


def bif_evidence_lines(graph: FactorGraph) -> list[str]:
    """A `NAME=STATE` for each observed variable."""
    names, states = _spellings(graph)
    observed = enumerate(graph._observed.array.tolist())
    return [f"{names[variable]}={states[variable][state]}\n" for variable, state in observed if state >= 0]


def _spellings(graph: FactorGraph) -> tuple[list[str], list[list[str]]]:
    sizes = graph.domain_sizes.tolist()
    if not sizes or "" in (graph.names or ()):
        raise InputError("a BIF file needs at least one variable, and a name for each that is not empty")
    names = _words(graph.names or (f"V{variable}" for variable in range(len(sizes))))
    return names, [_words(own) for own in graph.states or map(range, sizes)]


def _words(names: Iterable[Any]) -> list[str]:
    words: dict[str, str] = {}
    for name in map(str, names):
        if re.search(r"[\x00-\x08\n-\x1f\x85\u2028\u2029\ud800-\udfff]", name):
            raise InputError(f"a BIF file cannot hold the name {name!r}, with a line break or a control code")
        word = name if _PLAIN.fullmatch(name) else '"' + name.replace('"', '""') + '"'
        if words.setdefault(bare(word), word) != word:
            raise InputError(f"a BIF file cannot tell apart two spellings of the name {name!r}")
    return list(words.values())


def _tables(graph: FactorGraph) -> Iterator[_Table]:
    for group in graph.factors:
        if not isinstance(group, Factors):
            raise InputError("a BIF file cannot hold a cardinality factor")
        if group._is_evidence and np.any(group.log_tables):
            raise InputError("a BIF file cannot hold soft evidence; write the graph without it, or as .uai")
        tables = np.broadcast_to(np.asarray(group.log_tables, np.float64), (group._count, *group._shape))
        for scope, logs in zip(group.scopes.tolist(), tables, strict=True):
            if logs.any() or 1 in logs.shape:  # any other table of zeros says nothing
                yield _Table(scope, logs)


def _conditionals(graph: FactorGraph) -> list[_Table]:
    """Each variable's table, with that variable last.

    A leaf of a Bayesian network is in one table, which sums to 1 over it. Taking leaves away finds each
    table's child, on whichever axis it lies, and shows that there is no cycle.
    """
    tables, label = list(_tables(graph)), graph._names.variable_label
    holders: list[set[int]] = [set() for _ in graph.domain_sizes]
    for number, (scope, _) in enumerate(tables):
        if not scope or len(set(scope)) < len(scope):
            _refuse(f"a table is over the variables {list(map(label, scope))}")
        for variable in scope:
            holders[variable].add(number)
    found: dict[int, _Table] = {}
    sums: dict[int, float] = {}  # for each variable that could have been a leaf, its worst row's sum
    leaves = [variable for variable, own in enumerate(holders) if len(own) == 1]
    while leaves:
        if not holders[child := leaves.pop()]:
            continue
        (number,) = holders[child]
        scope, logs = tables[number]
        logs = np.moveaxis(logs, scope.index(child), -1)
        with np.errstate(over="ignore"):
            totals = np.exp(logs).sum(-1).ravel()
        if abs((worst := totals[np.abs(totals - 1).argmax()]) - 1) > ROW_TOLERANCE:
            sums[child] = worst
            continue
        found[child] = _Table([*(variable for variable in scope if variable != child), child], logs)
        for variable in scope:
            holders[variable].remove(number)
            leaves += [variable] * (len(holders[variable]) == 1)
    for variable, total in sums.items():
        if holders[variable]:
            _refuse(f"a row of the table of variable {label(variable)} sums to {total:.6g}, not 1")
    for variable, own in enumerate(holders):
        if own:
            _refuse(f"variable {label(variable)} is on or above a cycle, or a variable with two tables")
        if variable not in found:
            _refuse(f"variable {label(variable)} has no table of its own")
    return [found[variable] for variable in range(len(holders))]


def _refuse(cause: str) -> NoReturn:
    raise InputError(f"a BIF file holds a Bayesian network, but {cause}; a .uai file holds any tables")


def _probability(log: float) -> str:
    """A probability as text, in few digits where those give the same log, as they do for a table that was typed."""
    if -math.inf < log < _SMALLEST_LOG:
        tiny = decimal.Context(prec=20, Emin=decimal.MIN_EMIN, traps=[]).exp(decimal.Decimal(log))
        if not tiny:
            raise InputError(f"a BIF file cannot hold a probability whose log is {log:g}; make it -inf")
        return f"{tiny:e}"
    short = float(f"{math.exp(log):.13g}")
    return repr(short if short and np.log(short) == log else math.exp(log))
