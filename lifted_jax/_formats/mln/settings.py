"""The options of `read` that a model file records, each in a comment that begins `// lifted-jax:`."""

from collections import defaultdict

from lifted_jax._errors import InputError
from lifted_jax._formats.lexicon import NOTE, shorten, words
from lifted_jax._formats.mln.dialects import DIALECTS, NONE
from lifted_jax._formats.mln.query import items, parse_atom, predicates_in
from lifted_jax._formats.options import Choice
from lifted_jax._formats.source import Source
from lifted_jax._models.logic import Atom
from lifted_jax._models.theory import SEMANTICS, Theory

_CHOICES = {"semantics": SEMANTICS, "dialect": DIALECTS, "domains": ("fixed",), "grammar": ("prac",)}
_LISTS = ("query", "open", "closed", "given", "growing")
PROBABILITY_NOTES = ("probability", "share")  # for one from Python, and one from a database


def split_note(text: str) -> tuple[str, str]:
    """The first word of such a comment and the rest, or nothing for any other statement."""
    if not text.startswith(NOTE):
        return "", ""
    key, rest = [*text.removeprefix(NOTE).split(maxsplit=1), "", ""][:2]
    return key, rest


class Settings:
    """Gathers them from a model's files.

    Attributes:
        standard: The files that name their dialect. Their formulas are in the syntax that no dialect changes.
    """

    def __init__(self) -> None:
        self.choices: dict[str, str] = {}
        self.dialect: Choice | None = None
        self.standard: set[str] = set()
        self._lists: dict[str, list[tuple[str, str]]] = defaultdict(list)  # with their places

    def take(self, source: Source, line: int, text: str) -> bool:
        """Whether the statement is one."""
        key, value = split_note(text)
        if key in _LISTS:
            self._lists[key].append((value, source.place(line)))
        elif key in _CHOICES:
            if value not in _CHOICES[key]:
                cause = f"unknown {key} {shorten(value)}; choose one of {', '.join(_CHOICES[key])}"
                raise InputError(cause, source.place(line))
            if key == "dialect":
                self.standard.add(source.name)
                if self.dialect is None or self.dialect.dialect == NONE:
                    self.dialect = Choice(value, f"the note at {source.place(line)}")
            # A file with no dialect can be read beside one that names a tool.
            if value != NONE and (earlier := self.choices.setdefault(key, value)) != value:
                raise InputError(
                    f"this sets {key} to {value}, after {earlier}; remove one", source.place(line)
                )
        return key in _LISTS or key in _CHOICES

    def growing(self) -> set[str]:
        """The types whose constants came from data, so that a new one is no sign of a misspelling."""
        return {kind for text, _ in self._lists["growing"] for kind in words(text)}

    def predicates(self, key: str, theory: Theory) -> frozenset[str]:
        return frozenset().union(*(predicates_in(text, theory, place) for text, place in self._lists[key]))

    def query(self, theory: Theory) -> tuple[Atom, ...] | None:
        asked = (
            parse_atom(item, theory, place) for text, place in self._lists["query"] for item in items(text)
        )
        return tuple(dict.fromkeys(asked)) or None
