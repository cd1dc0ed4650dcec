"""The words and lines of Markov logic files."""

import re
from collections.abc import Iterator

from lifted_jax._errors import InputError
from lifted_jax._formats.source import Source

NAME = r"[^\W\d][\w']*(?:-[\w']+)*"
QUOTED = r'"[^"\n]*"'
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
WORD = rf"(?:{QUOTED}|-?\w[\w']*(?:[-.][\w']+)*)"  # a variable or a constant
WORDS = rf"{WORD}(?:\s*,\s*{WORD})*"

_WORD = re.compile(WORD)
_COMMENT = re.compile(rf"({QUOTED})|//[^\n]*|/\*.*?(\*/|\Z)", re.DOTALL)
_QUOTED = re.compile(QUOTED)
_JOINS = ("^", "=>", ",", " v", "\tv", ")v", "=")
_LEADING_JOIN = re.compile(r"\^|=>|<=>|v\s|v!|\{")


def words(text: str) -> list[str]:
    """The items of a comma-separated list. A comma in quotes does not split."""
    return _WORD.findall(text) if '"' in text else [word.strip() for word in text.split(",")]


def is_variable(word: str) -> bool:
    return word[0].islower() or word[0] == "_"


def check_constant(name: str) -> str:
    if not _WORD.fullmatch(name):
        cause = f"the constant {shorten(name)} cannot be written in a file; use a word, or text in quotes"
        raise InputError(cause)
    return name


def other_spelling(constant: str) -> str:
    """A constant is the same one with and without quotes."""
    return constant[1:-1] if constant[0] == '"' else f'"{constant}"'


def unquoted(text: str) -> str:
    """The text without its quoted constants, in which any sign may stand."""
    return _QUOTED.sub("", text) if '"' in text else text


def as_constant(name: str) -> str:
    """A constant as a formula must spell it. Databases allow lower-case ones."""
    return f'"{name}"' if is_variable(check_constant(name)) else name


def lines(source: Source) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, numbered, with comments removed."""

    def blank(match: re.Match[str]) -> str:
        if match[2] == "":
            place = source.place(source.line_at(match.start()))
            raise InputError("this /* comment is never closed with */", place)
        return match[1] or " " + "\n" * match[0].count("\n")

    text = _COMMENT.sub(blank, source.text) if "/" in source.text else source.text
    for number, line in enumerate(text.split("\n"), 1):
        if line := line.strip():
            yield number, line


def statements(source: Source) -> Iterator[tuple[int, str]]:
    """Lines, joined where a bracket is open or a connective stands at the break."""
    parts: list[str] = []
    first = depth = 0
    for number, line in lines(source):
        if parts and depth <= 0 and not parts[-1].endswith(_JOINS) and not _LEADING_JOIN.match(line):
            yield first, " ".join(parts)
            parts = []
            depth = 0
        if not parts:
            first = number
        parts.append(line)
        count = unquoted(line).count
        depth += count("(") + count("{") + count("[") - count(")") - count("}") - count("]")
    if depth > 0:
        cause = f"syntax error: a bracket is never closed in {shorten(parts[0])}"
        raise InputError(cause, source.place(first))
    if parts:
        yield first, " ".join(parts)


def shorten(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def plural(noun: str, count: int) -> str:
    return noun if count == 1 else f"{noun}s"
