"""The dialects, which settle a text that the tools read differently. docs/formats.md has the table.

A formula is kept as text in the syntax that no dialect changes, so that it means the same wherever it is written.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from lifted_jax._errors import InputError, argument, shown, speaks_of_flags, warn
from lifted_jax._formats.lexicon import NAME, ODD_WORD, WORD, is_variable, shorten, unquoted
from lifted_jax._formats.mln.formula import CHAIN, LEVEL, MIXED, REACH, Parsed
from lifted_jax._formats.mln.terms import Grammar, edited
from lifted_jax._formats.mln.vocabulary import Vocabulary
from lifted_jax._models.names import QUOTED, quoted

_GRAMMARS = {
    "alchemy": Grammar(groups_left=True),
    "tuffy": Grammar(real_division=True, loose_remainder=True),
    "lomrf": Grammar(groups_left=True, one_level=True),
    "pracmln": Grammar(near_quantifiers=True, or_first=True),
}
TOOLS = {"alchemy": "Alchemy", "tuffy": "Tuffy", "lomrf": "LoMRF", "pracmln": "pracmln"}
NONE = "none"  # asks for no dialect, whatever the flags and marks
DIALECTS = (*TOOLS, NONE)
_MARKED = re.compile(r"[(,]\s*\+?\?(\w+)")
_MAY_DIFFER = re.compile(r"(?i:exist|forall)|=>.*=>|^(?=.*\^).*\bv\b")
_DIVIDES = re.compile(r"[/%]|divide")
_ATOM = re.compile(rf'{QUOTED}|({NAME})\(((?:{QUOTED}|[^()"])*)\)')
_ODD_ARGUMENT = re.compile(rf"{QUOTED}|(?:^|(?<=[,=]))\s*({ODD_WORD})(?=\s*(?:,|$))")
_ODD_OPERAND = re.compile(rf"{QUOTED}|(?<==)\s*(?!/=)({ODD_WORD})")

# What the other tools do, and the dialect that follows them.
_FORMULAS = {
    CHAIN: ("Alchemy and LoMRF group a chain of => to the left, and here it groups to the right", "alchemy"),
    LEVEL: ("LoMRF reads <=> and => from left to right, and here => binds tighter", "lomrf"),
    REACH: ("pracmln ends a quantifier at its bracket, and here it reaches to the end", "pracmln"),
    MIXED: ("pracmln's standard grammar binds v tighter than ^, and here ^ binds tighter", "pracmln"),
}


def semantics_of(dialect: str | None) -> str:
    """Alchemy and LoMRF share a formula's weight among its clauses."""
    return "alchemy" if dialect in ("alchemy", "lomrf") else "formula"


def marked_variables(texts: Iterable[str]) -> set[str]:
    """The x of each `?x`."""
    return {name for text in texts if "?" in text for name in _MARKED.findall(unquoted(text))}


def unmarked(text: str) -> str:
    """Rewrites each `?x` as a plain variable."""

    def plain(match: re.Match[str]) -> str:
        return match[0] if not match[1] else match[1] if is_variable(match[1]) else f"_{match[1]}"

    return re.sub(rf"{QUOTED}|\?(\w+)", plain, text)


class _Ambiguity(NamedTuple):
    message: str
    place: str
    likely: bool  # whether the file seems to be another tool's


@dataclass
class Dialect:
    """The tool that was chosen, if any, and the first of each kind of thing that others would read differently."""

    name: str | None
    prac_grammar: bool = False  # whether the model has `?x` variables
    ambiguities: dict[str, _Ambiguity] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.name not in (None, *DIALECTS):
            raise InputError(f"unknown dialect {shown(self.name)}; choose one of {', '.join(DIALECTS)}")

    @property
    def tool(self) -> str | None:
        return None if self.name == NONE else self.name

    def note_ambiguity(self, kind: str, difference: str, dialect: str, place: str, likely: bool) -> None:
        earlier = self.ambiguities.get(kind)
        if self.name is None and (earlier is None or likely > earlier.likely):
            message = f"{difference}; {argument('dialect', dialect)} follows that"
            self.ambiguities[kind] = _Ambiguity(message, place, likely)

    def report(self) -> None:
        """Warns, in one line, of what the tools read differently.

        Python's users hear only of what is likely to be a mistake, since most write for this reader.
        """
        ambiguities = sorted(self.ambiguities.values(), key=lambda ambiguity: not ambiguity.likely)
        if ambiguities and (ambiguities[0].likely or speaks_of_flags()):
            first, *rest = ambiguities
            messages = [
                first.message,
                *(f"Also at {ambiguity.place}, {ambiguity.message}" for ambiguity in rest),
            ]
            warn(f"the tools disagree on this file: {'. '.join(messages)}", first.place)

    def translated(self, text: str, vocabulary: Vocabulary, place: str, marked: set[str]) -> str:
        """Rewrites a formula in the syntax that no dialect changes.

        The `marked` variables are those that its file writes as `?x`, which every dialect reads.
        """
        grammar = _GRAMMARS.get(self.name or "", Grammar())
        divides = grammar.real_division and _DIVIDES.search(text)
        if not (marked or divides or self.name == "pracmln" or _MAY_DIFFER.search(text)):
            return text
        if marked or self.prac_grammar:
            grammar = replace(grammar, or_first=False)
        if marked:
            grammar = replace(grammar, marked=True, near_quantifiers=self.tool in (None, "pracmln"))
            text = _with_odd_constants_quoted(text, vocabulary)
        parsed = Parsed(text, vocabulary, place, grammar)
        if constants := marked & {new.strip('"') for _, new in parsed.edits if new[0] == '"'}:
            word = min(constants)
            cause = f"{word} is a constant here, since this file writes variables as ?{word}"
            raise InputError(f"{cause}; add the ?, or quotes", place)
        for kind in sorted(parsed.differences - ({REACH, MIXED} if marked else set())):
            difference, dialect = _FORMULAS[kind]
            self.note_ambiguity(
                kind, f"in {shorten(text)}, {difference}", dialect, place, likely=kind != MIXED
            )
        return edited(text, parsed.edits)


def _with_odd_constants_quoted(text: str, vocabulary: Vocabulary) -> str:
    """Quotes the constants that hold signs such as `!` and `:`, as they can in a file with `?x` variables."""

    def in_quotes(match: re.Match[str]) -> str:
        word = match[1]
        if not word or re.fullmatch(WORD, word):
            return match[0]
        vocabulary.bare.add(word)
        return match[0].replace(word, quoted(word))

    def atom(match: re.Match[str]) -> str:
        if match[1] not in vocabulary.predicates:
            return match[0]
        return f"{match[1]}({_ODD_ARGUMENT.sub(in_quotes, match[2])})"

    return _ODD_OPERAND.sub(in_quotes, _ATOM.sub(atom, text))
