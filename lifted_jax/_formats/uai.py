"""UAI models, evidence and queries. BAYES tables are taken as written."""

import decimal
import functools
import itertools
import math
import os
import re
from collections import defaultdict
from typing import NoReturn

import numpy as np

from lifted_jax import _limits
from lifted_jax._arrays import Bools, Floats, Ints, starts
from lifted_jax._errors import InputError, LimitError, warn
from lifted_jax._files import PathLike
from lifted_jax._formats.lexicon import shorten
from lifted_jax._formats.options import Options
from lifted_jax._formats.query import items
from lifted_jax._formats.source import Source
from lifted_jax._models.factor_graph import FactorGraph, Factors

_COMMENT = re.compile(r"(?:#|//|%|^[ \t]*c(?!\S))[^\n]*", re.MULTILINE)
_HEADER = re.compile(
    r"(?:\s|(?:#|//|%|c(?!\S))[^\n]*+)*+(MARKOV|BAYES|LG)(?:\s|(?:#|//|%|c(?!\S))[^\n]*+)++[-+]?\d",
    re.IGNORECASE,
)


def is_log(path: PathLike) -> bool:
    """Whether the name says that the tables hold natural logs, which the content cannot show."""
    return os.fspath(path).lower().endswith((".lg", ".lg.gz"))


def is_uai(source: Source) -> bool:
    return bool(_HEADER.match(source.text))


class _Numbers:
    """The white-space-separated tokens of a file. A token's line is found only for an error."""

    def __init__(self, source: Source, skip: int = 0) -> None:
        if any(mark in source.text for mark in "#/%c"):
            source = Source(source.name, _COMMENT.sub("", source.text))
        self.source, self.tokens, self.at = source, source.text.split(), skip

    def place(self, at: int | None = None) -> str:
        index = min(self.at if at is None else at, len(self.tokens) - 1)
        token = next(itertools.islice(re.finditer(r"\S+", self.source.text), max(index, 0), None), None)
        return self.source.place(self.source.line_at(token.start() if token else 0))

    def fail(self, cause: str, at: int | None = None) -> NoReturn:
        raise InputError(cause, self.place(at))

    def integer(self, what: str, low: int = 0, high: float = math.inf) -> int:
        if self.at >= len(self.tokens):
            self.fail(f"the file ends where {what} should be; is it cut short?")
        token = self.tokens[self.at]
        if not token.isdecimal() or len(token) > 18:
            self.fail(f"syntax error: expected {what}, found {shorten(token)}")
        if not low <= (value := int(token)) <= high:
            self.fail(
                f"{what} must be {f'from {low} to {high}' if high < math.inf else f'at least {low}'}, not {token}"
            )
        self.at += 1
        return value

    def tables(self, sizes: list[int], log: bool) -> tuple[Floats, Ints]:
        """The logs of all tables' entries in one array, and where each table begins in it."""
        begin, heads = self.at, starts(np.array(sizes, np.int64) + 1)
        tokens = self.tokens[begin : begin + heads[-1]]
        entries = _logs(tokens, log)
        wrong = np.append(np.flatnonzero(~_allowed(entries)), len(tokens))[0]
        first = heads.tolist()
        for factor, (size, (head, end)) in enumerate(zip(sizes, itertools.pairwise(first), strict=True)):
            if end > wrong or tokens[head] != str(size):
                self.at = begin + head
                self.check_table(factor, size, begin + first[factor - 1] if factor else None, log)
        self.at = begin + len(tokens)
        return entries, heads[:-1] + 1

    def check_table(self, factor: int, size: int, previous: int | None, log: bool) -> None:
        """Fails if the next table has a wrong size or entry. `previous` is where the one before began."""
        start = self.at
        if (
            self.tokens[start : start + 1] != [str(size)]
            and previous is not None
            and not self.starts_line(start)
        ):
            self.fail(
                f"the table of factor {factor - 1} is too short or too long for its stated size", previous
            )
        if (stated := self.integer(f"the size of the table of factor {factor}")) != size:
            self.fail(
                f"the table of factor {factor} states {stated} entries, but its scope needs {size}", start
            )
        tokens = self.tokens[self.at : self.at + size]
        if len(tokens) < size:
            self.fail(
                f"short table: factor {factor} needs {size} entries, but the file ends after {len(tokens)}"
            )
        for bad in np.flatnonzero(~_allowed(_logs(tokens, log)))[:1]:
            needed = "or -inf" if log else "0 or more"
            advice = "; if the tables hold logs, end the name in .LG" * (not log and _real(tokens[bad]) < 0)
            self.fail(
                f"a table entry must be a finite number, {needed}, not {shorten(tokens[bad])}{advice}",
                self.at + int(bad),
            )

    def starts_line(self, at: int) -> bool:
        return at in itertools.accumulate(len(line.split()) for line in self.source.text.split("\n"))


def _logs(tokens: list[str], log: bool) -> Floats:
    """With `log`, the tokens are logs already. One that is no number gives NaN."""
    try:
        entries = np.array(tokens, np.float64)
    except ValueError:
        entries = np.array([_real(token) for token in tokens])
    if not log:
        with np.errstate(divide="ignore", invalid="ignore"):
            entries = np.log(entries)
        extreme = np.flatnonzero(np.abs(entries) > 708).tolist()  # a float cannot hold these in full
        wide = [at for at in extreme if "e" in tokens[at].lower()]
        entries[wide] = [_wide_log(tokens[at]) for at in wide]
    return entries


def _allowed(logs: Floats) -> Bools:
    return (np.abs(logs) <= 1e50) | (logs == -np.inf)


def _real(token: str) -> float:
    try:
        return float(token)
    except ValueError:
        return math.nan


@functools.lru_cache(256)
def _wide_log(token: str) -> float:
    return float(
        decimal.Context(traps=[], Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)
        .create_decimal(token)
        .ln(decimal.Context(traps=[]))
    )


def read_uai(sources: list[Source], databases: list[Source], options: Options) -> FactorGraph:
    if len(sources) > 1:
        raise InputError("a UAI model is one file; give evidence separately (-e)", sources[1].name)
    if items(options.open) or items(options.closed):
        raise InputError("a UAI model has no predicates to open or close", sources[0].name)
    sizes, factors = _parse_tables(sources[0])
    variables = None if options.query is None else _parse_variables(items(options.query), len(sizes))
    return FactorGraph(sizes, factors, evidence=_parse_evidence(databases, sizes), query=variables)


def _parse_tables(source: Source) -> tuple[Ints, list[Factors]]:
    """The domain sizes, and the factors grouped by shape in order of first appearance."""
    numbers = _Numbers(source, skip=1)
    log = is_log(source.name) or numbers.tokens[0].upper() == "LG"
    count = numbers.integer("the number of variables")
    sizes = [
        numbers.integer(f"the number of states of variable {v}", 1, _limits.TABLE_ENTRIES)
        for v in range(count)
    ]
    scopes, shapes, entries = [], [], sum(sizes)
    if entries > _limits.TABLE_ENTRIES:
        raise LimitError(
            f"the variables have over {_limits.TABLE_ENTRIES:,} states in all, which is the limit",
            numbers.place(1),
        )
    for factor in range(numbers.integer("the number of factors")):
        arity = numbers.integer(f"the arity of factor {factor}", 0, 60)
        what = f"a variable of factor {factor}"
        scopes.append([numbers.integer(what, 0, count - 1) for _ in range(arity)])
        shapes.append(tuple([sizes[variable] for variable in scopes[-1]]))
        if (entries := entries + math.prod(shapes[-1])) > _limits.TABLE_ENTRIES:
            raise LimitError(
                f"factor {factor} takes the model past the limit of {_limits.TABLE_ENTRIES:,} table entries",
                numbers.place(numbers.at - 1),
            )
    logs, first = numbers.tables(list(map(math.prod, shapes)), log)
    by_shape: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for factor, shape in enumerate(shapes):
        by_shape[shape].append(factor)
    if numbers.at < len(numbers.tokens):
        extra = len(numbers.tokens) - numbers.at
        warn(
            f"ignored {extra} token{'s' * (extra > 1)} after the tables, from {shorten(numbers.tokens[numbers.at])}",
            numbers.place(),
        )
    factors = [
        Factors(
            [scopes[factor] for factor in found],
            logs[first[found, None] + np.arange(math.prod(shape))].reshape(len(found), *shape),
        )
        for shape, found in by_shape.items()
    ]
    return np.array(sizes, np.int64), factors


def _parse_evidence(sources: list[Source], sizes: Ints) -> dict[int, int]:
    """Merged files, each a count and that many pairs, with or without a sample count of 1 before it."""
    evidence: dict[int, int] = {}
    for source in sources:
        numbers = _Numbers(source)
        if not numbers.tokens:
            continue
        count = numbers.integer("the number of observed variables")
        if count == 1 and len(numbers.tokens) % 2 == 0:
            count = numbers.integer("the number of observed variables")
        if (found := len(numbers.tokens) - numbers.at) != 2 * count:
            numbers.fail(
                f"{count} observed variables need {2 * count} numbers, not {found}; a file holds one sample",
                numbers.at - 1,
            )
        for _ in range(count):
            variable = numbers.integer("an observed variable", 0, len(sizes) - 1)
            state = numbers.integer(f"the state of variable {variable}", 0, int(sizes[variable]) - 1)
            if evidence.setdefault(variable, state) != state:
                numbers.fail(
                    f"contradictory evidence: variable {variable} is observed as both {evidence[variable]} "
                    f"and {state}; remove one",
                    numbers.at - 1,
                )
    return evidence


def _parse_variables(query: list[str], count: int) -> list[int]:
    """Variable numbers, and `@FILE` for a .query file: a count and that many variables."""
    variables = []
    for item in query:
        if item.startswith("@"):
            numbers = _Numbers(Source.load(item[1:]))
            stated = numbers.integer("the number of query variables")
            if stated != len(numbers.tokens) - 1:
                numbers.fail(
                    f"the file states {stated} query variables but lists {len(numbers.tokens) - 1}", 0
                )
            variables += [numbers.integer("a query variable", 0, count - 1) for _ in range(stated)]
        elif item.isdecimal() and len(item) < 19:
            variables.append(int(item))
        else:
            raise InputError(f"a query on a UAI model lists variable numbers, not {shorten(item)}")
    return variables
