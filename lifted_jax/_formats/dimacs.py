"""DIMACS CNF, with the literal weights of the model counting competition. Z is the weighted model count."""

import math
import re
from typing import NoReturn

import numpy as np

from lifted_jax import _limits
from lifted_jax._arrays import Floats, Ints, groups, runs, starts
from lifted_jax._errors import InputError, LimitError, warn
from lifted_jax._formats.graphs import allowed, as_logs, only_source
from lifted_jax._formats.lexicon import shorten
from lifted_jax._formats.options import Options
from lifted_jax._formats.source import Source
from lifted_jax._formats.uai import parse_evidence, parse_query
from lifted_jax._models.factor_graph import FactorGraph, Factors

_NARROW, _WIDE = 4, 16  # literals, up to which a clause is always a table, and past which it never is
_ENTRIES = 2**20  # in the tables of all the clauses between those widths

_BEGINNING = re.compile(r"(?:\s|c[^\n]*+)*+p[ \t]++cnf(?![^ \t\n])")
_HEADER = re.compile(r"^[ \t]*p[ \t]+cnf(?:[ \t]+([0-9]{1,18})[ \t]+([0-9]{1,18})[ \t]*$)?", re.MULTILINE)
_COMMENT = re.compile(r"^[ \t]*+c[^\n]*+|(?<=[ \t])c(?!\S)[^\n]*+", re.MULTILINE)
_DIRECTIVE = re.compile(
    r"^[ \t]*+c[ \t]++(p[ \t]++(?:weight|show)|(?:ind|weights)(?=[ \t]++\.?\d))(?!\S)([^\n]*+)", re.MULTILINE
)
_END = re.compile(r"^[ \t]*+%[\s0]*+\Z", re.MULTILINE)  # SATLIB's files end so
_LITERAL = r"[-+]?[0-9]{1,18}"
_LITERALS = re.compile(rf"(?:\s*+{_LITERAL}(?!\S))*+\s*+")
_EXTENSIONS = {
    "w": "Cachet's weights are not read; write them as `c p weight LITERAL WEIGHT 0`",
    "x": "XOR clauses are not read; write them as plain clauses",
    **dict.fromkeys("ae", "quantified formulas are not read"),
}


def is_dimacs(source: Source) -> bool:
    return bool(_BEGINNING.match(source.text))


def read_dimacs(sources: list[Source], databases: list[Source], options: Options) -> FactorGraph:
    source = only_source(sources, options, "DIMACS")
    count, literals = _parse_clauses(source)
    weights = _parse_weights(source, count)
    factors, added = _clause_factors(literals, count)
    if weights is not None:
        factors.insert(0, Factors(np.arange(count)[:, None], weights))
    query = parse_query(options, count)
    return FactorGraph(
        np.full(count + added, 2),
        factors,
        evidence=parse_evidence(databases, np.full(count, 2)),
        query=range(count) if added and query is None else query,
    )


def _fail(source: Source, offset: int, cause: str) -> NoReturn:
    raise InputError(cause, source.place(source.line_at(offset)))


def _parse_clauses(source: Source) -> tuple[int, Ints]:
    """The number of variables, and the literals with a 0 after each clause."""
    source = Source(source.name, _END.sub("", _COMMENT.sub("", source.text)).rstrip())
    text = source.text
    header = _HEADER.search(text)
    if header is None or header[1] is None:
        _fail(source, text.find("p"), "syntax error: expected `p cnf VARIABLES CLAUSES`")
    count, stated, begin = int(header[1]), int(header[2]), header.end()
    if count > _limits.VARIABLES:
        cause = f"the formula has {count:,} variables, and the limit is {_limits.VARIABLES:,}"
        raise LimitError(cause, source.place(source.line_at(begin)))
    valid = _LITERALS.match(text, begin)
    if valid and valid.end() < len(text):
        token = text[valid.end() :].split(maxsplit=1)[0]
        cause = f"syntax error: expected a literal, found {shorten(token)}"
        _fail(source, valid.end(), _EXTENSIONS.get(token.rstrip("-0123456789"), cause))
    literals = np.fromstring(re.sub(r"[^\x00-\x7f]|\x1f", " ", text[begin:]), np.int64, sep=" ")
    if len(literals) > _limits.GROUNDINGS:
        cause = f"the clauses have over {_limits.GROUNDINGS:,} literals, which is the limit"
        raise LimitError(cause, source.name)
    if len(beyond := literals[np.abs(literals) > count]):
        found = re.compile(rf"(?<!\S)[-+]?0*{abs(beyond[0])}(?!\S)").search(text, begin)
        cause = f"the literal {beyond[0]} is past the {count} variables that the header states"
        _fail(source, found.start() if found else begin, cause)
    is_open = bool(literals[-1:].any())
    listed = int((literals == 0).sum()) + is_open
    if listed == stated + 1 and not literals[-2:].any():  # a 0 that ends the file, and no empty clause
        return count, literals[:-1]
    if listed < stated:
        _fail(source, len(text), f"the file ends after {listed} of its {stated} clauses; is it cut short?")
    if listed > stated:
        _fail(source, begin, f"the header states {stated} clauses, but the file has {listed}")
    if is_open:
        warn(
            "the last clause has no 0 after it, and is taken as whole",
            source.place(source.line_at(len(text))),
        )
    return count, np.append(literals, 0) if is_open else literals


def _log_weight(token: str) -> float:
    """The log of a decimal or a fraction, or NaN."""
    top, *bottom = as_logs(token.split("/", 1)).tolist()
    value = top - sum(bottom)
    return value if allowed(np.array(value)) else math.nan


def _parse_weights(source: Source, count: int) -> Floats | None:
    """Each variable's log weights for false and true, if the file has any."""
    given: dict[int, tuple[float, int]] = {}  # by literal, with its place in the text
    shown, projection = set(), None
    for line in _DIRECTIVE.finditer(source.text):
        kind, words, at = line[1].split()[-1], line[2].split(), line.start()
        if kind == "weights":
            _fail(source, at, _EXTENSIONS["w"].replace("Cachet", "miniC2D"))
        if kind != "weight":
            shown, projection = shown.union(words), line
            continue
        if len(words) < 2 or words[2:] not in ([], ["0"]) or not re.fullmatch(_LITERAL, words[0]):
            _fail(source, at, "syntax error: expected `c p weight LITERAL WEIGHT 0`")
        literal, weight = int(words[0]), _log_weight(words[1])
        if not 0 < abs(literal) <= count:
            _fail(source, at, f"the literal {literal} is not of the {count} variables that the header states")
        if math.isnan(weight):
            _fail(source, at, f"a weight must be a finite number, 0 or more, not {shorten(words[1])}")
        if given.setdefault(literal, (weight, at))[0] != weight:
            _fail(source, at, f"the literal {literal} has two weights")
    if projection and not all(str(variable + 1) in shown for variable in range(count)):
        cause = f"projected counting (`c {projection[1]}`) is not supported"
        _fail(source, projection.start(), f"{cause}; without such lines, every variable is summed over")
    if not given:
        return None
    tables = np.zeros((count, 2))
    for literal, (weight, at) in given.items():
        tables[abs(literal) - 1, int(literal > 0)] = weight
        if -literal not in given:
            if weight > 0:
                _fail(source, at, f"the weight of {literal} is over 1, so {-literal} needs one of its own")
            tables[abs(literal) - 1, int(literal < 0)] = (
                math.log(-math.expm1(weight)) if weight else -math.inf
            )
    return tables


def _clause_factors(literals: Ints, count: int) -> tuple[list[Factors], int]:
    """The clauses as tables, and the number of variables that the wide ones add.

    A clause's negative literals come first, so that all with as many of each sign share one table.
    """
    ends = literals == 0
    clause, literals = np.cumsum(ends)[~ends], literals[~ends]
    keys = np.unique((clause * count + np.abs(literals) - 1) * 2 + (literals > 0))
    (clause, variable), is_positive = np.divmod(keys // 2, max(count, 1)), keys % 2
    can_fail = np.ones(ends.sum(), bool)
    can_fail[clause[1:][np.diff(keys // 2) == 0]] = False  # it has a literal and its negation
    variable = variable[np.lexsort((is_positive, clause))]
    widths = np.bincount(clause, minlength=len(can_fail))
    negatives = np.bincount(clause[is_positive == 0], minlength=len(can_fail))
    first, widths, negatives = starts(widths)[:-1][can_fail], widths[can_fail], negatives[can_fail]

    between = np.arange(_NARROW + 1, _WIDE + 1)
    entries = np.cumsum(np.bincount(widths, minlength=_WIDE + 1)[between] * 2**between)
    is_table = widths <= _NARROW + (entries <= _ENTRIES).sum()
    factors, tabled = [], np.flatnonzero(is_table)
    for alike in groups(np.column_stack([widths, negatives])[tabled]) if len(tabled) else ():
        width, negative = int(widths[tabled[alike[0]]]), int(negatives[tabled[alike[0]]])
        table = np.zeros((2,) * width)
        table[(1,) * negative + (0,) * (width - negative)] = -np.inf
        factors.append(Factors(variable[first[tabled[alike], None] + np.arange(width)], table))
    owner, place = runs(0, widths[~is_table])
    falsity = place < negatives[~is_table][owner]
    chains, added = _chains(variable[first[~is_table][owner] + place], falsity.astype(np.int64), place, count)
    return factors + chains, added


def _chains(variable: Ints, falsity: Ints, place: Ints, count: int) -> tuple[list[Factors], int]:
    """Wide clauses as chains, and the number of their new variables, which are numbered from `count`.

    Each literal has its variable, the state that makes it false, and its place in its clause. A new variable says
    whether any literal so far holds. It is a function of the others, so Z does not change.
    """
    is_first = place == 0
    is_last = np.roll(is_first, -1)
    is_inner = ~is_first & ~is_last
    so_far = np.where(is_inner, count + np.cumsum(is_inner) - 1, variable)
    before, before_falsity = np.roll(so_far, 1), np.roll(np.where(is_first, falsity, 0), 1)
    factors, (left, right) = [], np.indices((2, 2))
    for one, other in np.ndindex(2, 2):
        holds, signed = (left != one) | (right != other), (before_falsity == one) & (falsity == other)
        for rows, columns, allows in (
            (signed & is_inner, (before, variable, so_far), np.stack([~holds, holds], -1)),
            (signed & is_last, (before, variable), holds),
        ):
            if rows.any():
                factors.append(Factors(np.column_stack(columns)[rows], np.where(allows, 0.0, -np.inf)))
    return factors, int(is_inner.sum())
