"""Statements of Tuffy, RockIt and pracmln that stand for ordinary formulas."""

import re
from collections.abc import Mapping

from lifted_jax._errors import InputError
from lifted_jax._formats.lexicon import NAME, shorten, words
from lifted_jax._formats.mln.formula import Parsed
from lifted_jax._formats.mln.printing import text_of
from lifted_jax._formats.mln.vocabulary import Vocabulary
from lifted_jax._models import logic
from lifted_jax._models.logic import Atom, Not, Or
from lifted_jax._models.names import QUOTED

_LABEL = re.compile(rf"\[\+?Label\+?\]\s*{QUOTED}\s*")
_CARDINALITY = re.compile(rf"\|\s*({NAME}(?:\s*,\s*{NAME})*)\s*\|(.*)(<=|>=)\s*(\d+)")
_CALL = re.compile(rf'{QUOTED}|({NAME})\s*\(((?:{QUOTED}|[^()"])*)\)')
_VARIABLE = re.compile(rf"{QUOTED}|\$(\w+)")
_REQUIREMENT = re.compile(r"(P|R|SE)\(.*\)\s*=\s*[\d.e-]+")


def unlabelled(text: str) -> str:
    """Removes Tuffy's `[Label] "name"` from a line."""
    return _LABEL.sub("", text, 1) if _LABEL.match(text) else text


def refuse_requirement(text: str, vocabulary: Vocabulary, place: str) -> None:
    if (match := _REQUIREMENT.fullmatch(text)) and match[1] not in vocabulary.predicates:
        cause = f"ProbCog's probability constraint {shorten(text)} is not read"
        raise InputError(f"{cause}; give an atom's probability in a database", place)


def with_variables(text: str, values: Mapping[str, str]) -> str:
    """Replaces each of pracmln's `$name`, in a weight, by the text that was given to it."""
    return _VARIABLE.sub(lambda match: values.get(match[1], match[0]), text) if values else text


def with_definitions(text: str, numerical: Mapping[str, tuple[list[str], str]], place: str) -> str:
    """Replaces each atom of one of RockIt's numerical predicates by its expression."""

    def defined(match: re.Match[str]) -> str:
        if match[1] not in numerical:
            return match[0]
        (parameters, expression), arguments = numerical[match[1]], words(match[2])
        if len(arguments) != len(parameters):
            raise InputError(f"wrong arity: {match[1]} takes ({', '.join(parameters)})", place)
        given = dict(zip(parameters, arguments, strict=True))
        return "(" + re.sub(r"\w+", lambda word: given.get(word[0], word[0]), expression) + ")"

    return _CALL.sub(defined, text) if numerical else text


def cardinality(text: str, vocabulary: Vocabulary, place: str) -> str | None:
    """Rewrites RockIt's cardinality constraint as a counting formula.

    `|y| !Given(x, y) v Hidden(x, y) <= 1` counts the hidden literal where the others are false.
    """
    if not (match := _CARDINALITY.fullmatch(text)):
        return None
    tree = Parsed(match[2], vocabulary, place).tree
    given, hidden = [], []
    for part in tree.parts if isinstance(tree, Or) else [tree]:
        atom = part.body if isinstance(part, Not) else part
        predicate = vocabulary.predicates.get(atom.predicate) if isinstance(atom, Atom) else None
        (hidden if predicate and not predicate.starred else given).append(part)
    if len(hidden) != 1:
        raise InputError("a RockIt cardinality formula is read only with one hidden atom; use #x[...]", place)
    holds = logic.conjoin(*map(logic.negate, given))
    count = f"#{match[1]}[{text_of(logic.conjoin(holds, hidden[0]))}] {match[3]} {match[4]}"
    return f"(EXIST {match[1]} {text_of(holds)}) => {count}" if given and match[3] == ">=" else count
