"""UAI models, evidence and queries."""

import math
import os
import re
from collections import defaultdict

import numpy as np

from lifted_jax import _limits
from lifted_jax._arrays import Ints
from lifted_jax._errors import InputError, LimitError, warn
from lifted_jax._files import PathLike
from lifted_jax._formats.graphs import MOST_AXES, only_source
from lifted_jax._formats.lexicon import plural, shorten
from lifted_jax._formats.mln.query import items
from lifted_jax._formats.options import Options
from lifted_jax._formats.source import Source
from lifted_jax._formats.uai_orders import conditionals, field_scopes
from lifted_jax._formats.uai_tables import UaiNumbers, full_tables, tables_of_exceptions, tables_of_runs
from lifted_jax._models.factor_graph import FactorGraph, Factors

_TABLES = {
    "MARKOV": full_tables,
    "BAYES": full_tables,
    "LG": full_tables,
    "SPARSE": tables_of_runs,
    "SPARSEMARKOV": tables_of_exceptions,
    "SPARSEBAYES": tables_of_exceptions,
}
_GAP = r"(?:\s|(?:#|//|%|c(?!\S))[^\n]*+)"  # white space or a comment
# In Markov logic, a predicate of such a name may be followed by a weight, but then by a formula.
_HEADER = re.compile(rf"{_GAP}*+(?ai:{'|'.join(_TABLES)}){_GAP}++[-+]?\d\S*+(?![ \t]+[!(]*(?!c\s)[^\W\d])")


def is_log(path: PathLike) -> bool:
    """Whether the name says that the tables hold natural logs, which the content cannot show."""
    return os.fspath(path).lower().endswith((".lg", ".lg.gz"))


def is_uai(source: Source) -> bool:
    return bool(_HEADER.match(source.text))


def read_uai(sources: list[Source], databases: list[Source], options: Options) -> FactorGraph:
    sizes, factors = _parse_tables(only_source(sources, options, "UAI"))
    variables = parse_query(options, len(sizes))
    return FactorGraph(sizes, factors, evidence=parse_evidence(databases, sizes), query=variables)


def _parse_tables(source: Source) -> tuple[Ints, list[Factors]]:
    """The domain sizes, and the factors grouped by shape in order of first appearance."""
    numbers = UaiNumbers(source, skip=1)
    kind = numbers.tokens[0].upper()
    count = numbers.integer("the number of variables")
    limit = _limits.TABLE_ENTRIES
    sizes = [numbers.integer(f"the number of states of variable {v}", 1, limit) for v in range(count)]
    entries = sum(sizes)
    if entries > limit:
        cause = f"the variables have over {limit:,} states in all, which is the limit"
        raise LimitError(cause, numbers.place(1))
    scopes, shapes = [], []
    for factor in range(numbers.integer("the number of factors")):
        arity = numbers.integer(f"the arity of factor {factor}", 0, MOST_AXES)
        what = f"a variable of factor {factor}"
        scopes.append([numbers.integer(what, 0, count - 1) for _ in range(arity)])
        shape = tuple([sizes[variable] for variable in scopes[-1]])
        shapes.append(shape)
        entries += math.prod(shape)
        if entries > limit:
            cause = f"factor {factor} takes the model past the limit of {limit:,} table entries"
            raise LimitError(cause, numbers.place(numbers.cursor - 1))
    logs, first = _TABLES[kind](numbers, shapes, is_log(source.name) or kind == "LG")
    if extra := numbers.tokens[numbers.cursor :]:
        amount = f"{len(extra)} {plural('token', len(extra))}"
        warn(f"ignored {amount} after the tables, from {shorten(extra[0])}", numbers.place())
    if kind == "MARKOV":
        scopes = field_scopes(source, scopes)
    by_shape: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for factor, scope in enumerate(scopes):
        by_shape[tuple([sizes[variable] for variable in scope])].append(factor)
    tables = [
        logs[first[members, None] + np.arange(math.prod(shape))].reshape(len(members), *shape)
        for shape, members in by_shape.items()
    ]
    if kind == "BAYES":
        tables = conditionals(source, sizes, scopes, list(by_shape.values()), tables)
    return np.array(sizes, np.int64), [
        Factors([scopes[factor] for factor in members], stack)
        for members, stack in zip(by_shape.values(), tables, strict=True)
    ]


def parse_evidence(sources: list[Source], sizes: Ints) -> dict[int, int]:
    """Merged files, each a count and that many pairs, with or without a sample count of 1 before it."""
    evidence: dict[int, int] = {}
    for source in sources:
        numbers = UaiNumbers(source)
        if not numbers.tokens:
            continue
        count = numbers.integer("the number of observed variables")
        if count == 1 and len(numbers.tokens) % 2 == 0:
            count = numbers.integer("the number of observed variables")
        listed = len(numbers.tokens) - numbers.cursor
        if listed != 2 * count:
            cause = f"{count} observed variables need {2 * count} numbers, not {listed}"
            numbers.fail(f"{cause}; a file holds one sample", numbers.cursor - 1)
        for _ in range(count):
            variable = numbers.integer("an observed variable", 0, len(sizes) - 1)
            state = numbers.integer(f"the state of variable {variable}", 0, int(sizes[variable]) - 1)
            if evidence.setdefault(variable, state) != state:
                cause = f"variable {variable} is observed as both {evidence[variable]} and {state}"
                numbers.fail(f"contradictory evidence: {cause}; remove one", numbers.cursor - 1)
    return evidence


def parse_query(options: Options, count: int) -> list[int] | None:
    """Variable numbers, and `@FILE` for a .query file: a count and that many variables."""
    if options.query is None:
        return None
    variables = []
    for item in items(options.query):
        if item.startswith("@"):
            numbers = UaiNumbers(Source.load(item[1:]))
            stated = numbers.integer("the number of query variables")
            listed = len(numbers.tokens) - 1
            if stated != listed:
                numbers.fail(f"the file states {stated} query variables but lists {listed}", 0)
            variables += [numbers.integer("a query variable", 0, count - 1) for _ in range(stated)]
        elif item.isdecimal() and len(item) < 19:
            variables.append(int(item))
        else:
            raise InputError(f"a query on a UAI model lists variable numbers, not {shorten(item)}")
    return variables
