"""The marks that show a file to be one tool's, and the choice of a dialect from those and from what the user said."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lifted_jax._errors import InputError, argument
from lifted_jax._formats.lexicon import NOTE, NUMBER, unquoted
from lifted_jax._formats.mln.dialects import NONE, TOOLS
from lifted_jax._formats.mln.includes import Statement
from lifted_jax._formats.options import Choice, Options


class _Mark(NamedTuple):
    dialect: str
    name: str
    needle: str  # in every statement that has the mark, and quicker to look for
    pattern: str


# What `write` has ever put in a file that pracmln or LoMRF could read is no mark: #fixweight, count, =/= and =<.
_MARKS = (
    _Mark("pracmln", "a ?x variable", "?", r"[(,]\s*\+?\?\w"),
    _Mark("pracmln", "#unique", "#", r"^#\s*unique\s*\{"),
    _Mark("pracmln", "#group", "#", r"^#\s*group\b(?!\s*[\[,])"),
    _Mark("pracmln", "a $name for a weight", "$", r"^\$\w+\s*="),
    _Mark("alchemy", "a weight that ends in a full stop", ".", r"^[-+]?\d*\.\d+\.\s"),
    _Mark("lomrf", "a :- rule with a weight", ":-", rf"^{NUMBER}\s.*(?<!\w):-"),
    _Mark("tuffy", "a weight from the evidence", ":", r"^@?[a-z]\w*\s*:(?![-=])"),
    _Mark("tuffy", "a comma between premises", "=>", r"^[^()]*+\([^()]*+\)\s*,.*=>"),
    _Mark("tuffy", "a [condition]", "[", r"\)\s*,\s*\[|\[[^\[\]]*(?:<>|&&|\|\||\s(?:AND|OR)\s)"),
    _Mark("tuffy", "a := rule", ":=", r":="),
    _Mark("tuffy", "a ** declaration", "**", r"^\+?\*\*"),
    _Mark("tuffy", "a weight with @", "@", rf"^@\s*{NUMBER}"),
    _Mark("tuffy", "a [Label]", "Label", r"^\[\+?Label\+?\]"),
    _Mark("tuffy", "a functional dependency", "->", r"^(?:FD|FUNCTIONAL DEPENDENCY)\s*:"),
    _Mark("tuffy", "a cardinality formula", "|", r"^\|[\w\s,]+\|"),
)
# Every mark has one of these signs. A fact has none, and a file can hold millions.
_SIGN = re.compile(r"[:=#@|\[?*]|\.\s")
_OURS = r"^(?:real|listed)\s+\w+\s*[(=]|#\w+(?:\s*,\s*\w+)*\s*\["
# A file with syntax that a tool cannot read was written for this reader, whatever it borrows from that tool.
_FOREIGN = {
    "pracmln": rf"{_OURS}|\)\s*:[-=]",
    "alchemy": rf"{_OURS}|:-",
    "tuffy": rf"{_OURS}|^\w+\s*=\s*\{{|<=>|^[^\[]*\^|\bFORALL\s",
    "lomrf": rf"{_OURS}|^\*|\w!\s*[,)]|^[!?]?\w+\((?:\s*[A-Z\d]\w*\s*,?)++\)$",
}


def _marks(statements: Sequence[Statement]) -> Iterator[Choice]:
    """Yields the first mark of each tool that could read these statements."""
    signed = [(source, line, unquoted(text)) for source, line, text in statements if _SIGN.search(text)]
    for dialect, foreign in _FOREIGN.items():
        found = (
            Choice(dialect, f"{mark.name} at {source.place(line)}")
            for mark in _MARKS
            if mark.dialect == dialect
            for source, line, text in signed
            if mark.needle in text and not text.startswith(NOTE) and re.search(mark.pattern, text)
        )
        search = re.compile(foreign).search
        if (first := next(found, None)) and not any(search(unquoted(text)) for *_, text in statements):
            yield first


def chosen(options: Options, recorded: Choice | None, statements: Sequence[Statement]) -> Choice | None:
    """The dialect that the caller names, or else a file, or else the one that the flags and marks agree on."""
    if options.dialect is not None:
        return Choice(options.dialect, argument("dialect", options.dialect))
    if recorded:
        return recorded
    found = [*filter(None, [options.flagged]), *_marks(statements)]
    for first, other in itertools.pairwise(found):
        if other.dialect != first.dialect:
            cause = (
                f"{first.cause} is {TOOLS[first.dialect]}'s, but {other.cause} is {TOOLS[other.dialect]}'s"
            )
            one, two, neither = (argument("dialect", name) for name in (first.dialect, other.dialect, NONE))
            raise InputError(f"{cause}, and they read a model differently; pass {one}, {two} or {neither}")
    return found[0] if found else None
