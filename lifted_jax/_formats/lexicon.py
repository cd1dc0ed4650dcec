"""The words and lines of Markov logic files."""

import re
from collections.abc import Iterator

from lifted_jax._errors import InputError
from lifted_jax._formats.source import Source
from lifted_jax._models.names import QUOTED, bare, quoted

NAME = r"[^\W\d][\w']*(?:-[\w']+)*"
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
WORD = rf"(?:{QUOTED}|-?\w[\w']*(?:[-.][\w']+)*)"  # a variable or a constant
ODD_WORD = r"[\w'.:;$~\\!/+-]++"  # a constant of pracmln's, or a number with any sign
WORDS = rf"{WORD}(?:\s*,\s*{WORD})*"
NOTE = "// lifted-jax:"  # begins a comment that says what Alchemy's syntax cannot

_WORD = re.compile(WORD)
_ITEM = re.compile(rf"{QUOTED}|{ODD_WORD}")
_COMMENT = re.compile(rf"({QUOTED})|//[^\n]*|/\*.*?(\*/|\Z)", re.DOTALL)
_QUOTED = re.compile(QUOTED)
_ESCAPED = re.compile(r'"(?:[^"\\\n]|\\.)*"')
_LINE_WITH_ESCAPE = re.compile(r'^.*\\".*$', re.MULTILINE)
_STRAY_QUOTE = re.compile(r'"|\0[\w\\]|\w\0')
_JOINS = ("^", "=>", ",", "=", ":-")
# Beside a sign that compares or calculates, `v` is the name of a type or a variable, and no connective.
_TRAILING_OR = re.compile(r"(?:^|\)|[^\s=<>+*/%-]\s)\s*v$")
_PLAIN_ATOM = re.compile(r'(?:[-+.\de]++ )?[!?]?\w++\((?:[\w, ]++|"\w++")*+\)')
_LEADING_JOIN = re.compile(r"\^|=>|<=>|:[-=]|\{|v(?:$|(?=[\s!])(?!\s*(?:!=|[=<>/%]|[-+*]\s)))")


def words(text: str) -> list[str]:
    """The items of a comma-separated list. A comma in quotes does not split."""
    return _ITEM.findall(text) if '"' in text else [word.strip() for word in text.split(",")]


def is_variable(word: str) -> bool:
    return word[0].islower() or word[0] == "_"


def as_word(name: str) -> str:
    """A constant as a declaration or a database must spell it."""
    if len(f"{name}.".splitlines()) > 1:
        raise InputError(f"the constant {shorten(name)} has a line break, so no file or formula can hold it")
    return name if _WORD.fullmatch(name) else quoted(name)


def unquoted(text: str) -> str:
    """The text without its quoted constants, in which any sign may stand."""
    return _QUOTED.sub("", text) if '"' in text else text


def as_constant(name: str) -> str:
    """A constant as a formula must spell it. Databases allow lower-case ones."""
    word = as_word(name)
    return quoted(word) if is_variable(word) else word


def respelled(formula: str) -> str:
    """A formula with quotes only round the constants that need them, so that it has one spelling."""
    return _QUOTED.sub(lambda word: as_constant(bare(word[0])), formula) if '"' in formula else formula


def _unescaped(line: re.Match[str]) -> str:
    """Turns each `\\"` in a string into a doubled quote, unless the line reads with a backslash ending the string."""
    if not _STRAY_QUOTE.search(_QUOTED.sub("\0", line[0])):
        return line[0]
    return _ESCAPED.sub(
        lambda string: re.sub(r"\\.", lambda pair: pair[0].replace('\\"', '""'), string[0]), line[0]
    )


def lines(source: Source, notes: bool = False) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, numbered, with comments removed: all, or all but the `notes`."""

    def blank(match: re.Match[str]) -> str:
        if match[2] == "":
            place = source.place(source.line_at(match.start()))
            raise InputError("this /* comment is never closed with */", place)
        if notes and match[0].startswith(NOTE):
            before = match.string[match.string.rfind("\n", 0, match.start()) + 1 : match.start()]
            if not before.strip():
                return f"{NOTE} {_COMMENT.sub(lambda inner: inner[1] or ' ', match[0].removeprefix(NOTE))}"
        return match[1] or " " + "\n" * match[0].count("\n")

    text = _LINE_WITH_ESCAPE.sub(_unescaped, source.text) if '\\"' in source.text else source.text
    text = _COMMENT.sub(blank, text) if "/" in text else text
    for number, line in enumerate(text.split("\n"), 1):
        if line := line.strip():
            yield number, line


def _is_unfinished(line: str) -> bool:
    return line.endswith(_JOINS) or (line.endswith("v") and _TRAILING_OR.search(line) is not None)


def statements(source: Source) -> Iterator[tuple[int, str]]:
    """Lines, joined where a bracket is open or a connective stands at the break."""
    parts: list[str] = []
    first = depth = 0
    was_atom = False
    for number, line in lines(source, notes=True):
        # A file can hold millions of facts, and one that follows another needs no further look.
        follows_atom, was_atom = was_atom, _PLAIN_ATOM.fullmatch(line)
        if was_atom and follows_atom and depth == 0 and len(parts) == 1:
            yield first, parts[0]
            first, parts[0] = number, line
            continue
        is_apart = parts and (line.startswith(NOTE) or parts[0].startswith(NOTE))
        if (
            parts
            and depth <= 0
            and (is_apart or not (_is_unfinished(parts[-1]) or _LEADING_JOIN.match(line)))
        ):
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
