"""Queries, and lists of predicates to open or close."""

import re
import unicodedata
from collections.abc import Iterable

from lifted_jax._errors import InputError
from lifted_jax._formats import lexicon
from lifted_jax._formats.lexicon import NAME, QUOTED, WORDS, is_variable, other_spelling, shorten, words
from lifted_jax._formats.source import Source
from lifted_jax._models.logic import Atom, Term
from lifted_jax._models.theory import Theory

_ITEM = re.compile(rf"(?:\((?:{QUOTED}|[^()\"])*\)|[^,])+")
_ATOM = re.compile(rf"({NAME})\s*(?:\(\s*({WORDS})?\s*\))?")


def items(given: str | Iterable[str]) -> list[str]:
    """Comma-separated text, or a list of it, as items. Commas in parentheses do not split."""
    texts = [given] if isinstance(given, str) else map(str, given)
    return [item.strip() for text in texts for item in _ITEM.findall(text) if item.strip()]


def parse_atom(text: str, theory: Theory, place: str | None = None) -> Atom:
    """A predicate or an atom, as a pattern. A lower-case argument that is no constant matches all."""
    if not (match := _ATOM.fullmatch(unicodedata.normalize("NFC", text.strip()))):
        raise InputError(f"{shorten(text)} is neither a predicate nor an atom such as Smokes(Anna)", place)
    name = match[1]
    if name not in theory.predicates:
        raise InputError(f"undeclared predicate {name}; the model has {', '.join(theory.predicates)}", place)
    if not match[2] or theory.predicates[name].function:
        return theory.whole(name)
    types = theory.predicates[name].types
    arguments = words(match[2])
    if len(arguments) != len(types):
        raise InputError(f"wrong arity in {shorten(text)}: {name} takes ({', '.join(types)})", place)
    terms: list[Term] = []
    for kind, argument in zip(types, arguments, strict=True):
        positions = theory.positions[kind]
        if argument not in positions and other_spelling(argument) in positions:
            argument = other_spelling(argument)
        if argument not in positions and not is_variable(argument):
            cause = f"{argument} in {shorten(text)} is no {kind} of the model or its evidence"
            raise InputError(cause, place)
        terms.append(positions.get(argument, argument))
    return Atom(name, tuple(terms))


def parse_query(query: str | Iterable[str], theory: Theory) -> tuple[Atom, ...]:
    """The distinct patterns of a query. `@FILE` stands for those in a file."""
    patterns = []
    for item in items(query):
        if item.startswith("@"):
            source = Source.load(item[1:])
            for line, text in lexicon.lines(source):
                patterns += [parse_atom(t.lstrip("!?"), theory, source.place(line)) for t in items(text)]
        else:
            patterns.append(parse_atom(item, theory, "the query"))
    if not patterns:
        raise InputError("the query is empty; name a predicate or an atom, or give no query")
    return tuple(dict.fromkeys(patterns))
