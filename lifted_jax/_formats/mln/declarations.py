"""Declarations of types, predicates and functions, and the constraints that they imply."""

import re
from dataclasses import replace

from lifted_jax._errors import InputError
from lifted_jax._formats.lexicon import NAME, shorten, words
from lifted_jax._formats.mln.vocabulary import DOMAIN, Vocabulary
from lifted_jax._formats.source import Source
from lifted_jax._models.logic import Atom
from lifted_jax._models.theory import TRUE, Derivation, Formula, Predicate, Rule

# Tuffy can give an argument a name after its type. pracmln can put a colon before it.
_ARGUMENT = rf":?(?:{NAME}\s+)?{NAME}\s*[!?]?"
# Of Tuffy's marks, only the stars in front bear on the model.
_PREDICATE = re.compile(
    rf"\+?\s*(\**)\s*@?({NAME})\*?\s*(?:\(\s*({_ARGUMENT}(?:\s*,\s*{_ARGUMENT})*)?\s*\))?"
)
_FUNCTION = re.compile(rf"({NAME})\s+({NAME})\s*\(\s*({NAME}(?:\s*,\s*{NAME})*)?\s*\)")
_REAL = re.compile(rf"real\s+({NAME})\s*(?:\(\s*({_ARGUMENT}(?:\s*,\s*{_ARGUMENT})*)?\s*\))?")
_NUMERICAL = re.compile(rf"\*?\s*({NAME})\s*\(\s*({NAME}(?:\s*,\s*{NAME})*)\s*\)\s*:=\s*\[(.*)\]")
_LISTED = re.compile(rf"listed\s+({NAME})\s*=\s*({NAME})")
_DEPENDENCIES = re.compile(r"(?:FD|FUNCTIONAL DEPENDENCY)\s*:(.*->.*)")


def _at_most_one(predicate: Predicate, keys: list[int], values: list[int], place: str) -> Rule:
    """The arguments at `keys` determine those at `values`."""
    one = [f"a{i}" if i in keys else f"b{i}" for i in range(len(predicate.types))]
    other = [word.replace("b", "c") for word in one]
    same = " ^ ".join(f"b{i} = c{i}" for i in values)
    atoms = (f"{predicate.name}({', '.join(terms)})" for terms in (one, other))
    return Rule(f"{' ^ '.join(atoms)} => {same}", True, 0.0, place)


def _exactly_one(predicate: Predicate, values: tuple[int, ...], place: str) -> Rule:
    terms = [f"a{i}" for i in range(len(predicate.types))]
    counted = ", ".join(terms[i] for i in values)
    return Rule(f"#{counted}[{predicate.name}({', '.join(terms)})] = 1", True, 0.0, place)


class Declarations:
    """Adds to a vocabulary.

    Attributes:
        rules: The hard formulas that they imply.
        listings: The rule that fills each `listed` predicate.
        numerical: RockIt's predicates that an expression defines, with its parameters.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.rules: list[Rule] = []
        self.listings: list[Derivation] = []
        self.numerical: dict[str, tuple[list[str], str]] = {}
        self._last: tuple[Predicate, list[str]] | None = None  # with the names of its arguments

    def take(self, source: Source, line: int, text: str) -> bool:
        """Whether the statement is one."""
        if text[0] in "0123456789-.!?":
            return False
        name, _, rest = text.partition("(")
        if name in self.vocabulary.predicates and not ("!" in rest or "?" in rest or "=" in rest):
            return False  # the quick way out for a fact, of which there can be millions
        place = source.place(line)
        if match := DOMAIN.fullmatch(text):
            self.vocabulary.add_domain(match[1], match[2], place)
        elif match := _PREDICATE.fullmatch(text.removesuffix(".") if "!" in text else text):
            return self._predicate(match, place)
        # In a model that has a type of that name, `real` begins a function.
        elif "real" not in self.vocabulary.constants and (match := _REAL.fullmatch(text)):
            return self._real(match, place)
        elif match := _FUNCTION.fullmatch(text):
            types = (*(words(match[3]) if match[3] else ()), match[1])
            return self._add(Predicate(match[2], types, (), True, place, function=True))
        elif match := _NUMERICAL.fullmatch(text):
            self.numerical[match[1]] = words(match[2]), match[3]
        elif match := _LISTED.fullmatch(text):
            self.listed(match[1], match[2], place)
        elif match := _DEPENDENCIES.fullmatch(text):
            for dependency in match[1].split(";"):
                self._dependency(dependency, place)
        return bool(match)

    def _add(self, predicate: Predicate) -> bool:
        if self.vocabulary.predicates.setdefault(predicate.name, predicate) != predicate:
            return False  # the same words, once the predicate is known, are a formula
        for kind in predicate.types:
            self.vocabulary.add_type(kind)
        return True

    def _predicate(self, match: re.Match[str], place: str) -> bool:
        arguments = words(match[3]) if match[3] else []
        parts = [argument.strip(":!? ").split() for argument in arguments]
        exclusive, optional = ([i for i, a in enumerate(arguments) if a.endswith(mark)] for mark in "!?")
        predicate = Predicate(
            match[2], tuple(part[0] for part in parts), tuple(exclusive), bool(match[1]), place
        )
        if exclusive and optional:
            raise InputError(f"{predicate.name} has both ! and ? arguments; use one kind", place)
        if not self._add(predicate):
            return bool(exclusive) and self._exclusive_after_all(predicate, place)
        self._last = predicate, [part[-1] for part in parts]
        if optional:
            keys = [axis for axis in range(len(parts)) if axis not in optional]
            self.rules.append(_at_most_one(predicate, keys, optional, place))
        return True

    def listed(self, name: str, source: str, place: str) -> None:
        """`listed Name = Source`: a closed predicate that is true where the evidence lists the source as true."""
        text, known = f"listed {name} = {source}", self.vocabulary.predicates.get(source)
        if known is None or not known.is_logical:
            raise InputError(f"`{text}` needs the predicate {source} to be declared before it", place)
        predicate = Predicate(name, known.types, (), True, place, lists=source)
        if self.vocabulary.predicates.get(name) == predicate:
            return
        if not self._add(predicate):
            raise InputError(f"`{text}` declares {name}, which is already declared", place)
        types = {f"a{axis}": kind for axis, kind in enumerate(known.types)}
        body = Formula(Atom(source, tuple(types)), types, False, text, place)
        self.listings.append(Derivation(Atom(name, tuple(types)), body, TRUE, None, frozenset(), text))

    def _real(self, match: re.Match[str], place: str) -> bool:
        if "!" in match[0] or "?" in match[0]:
            raise InputError(f"{match[1]} is real, so it takes no ! or ? argument", place)
        types = tuple(word.strip(": ").split()[0] for word in words(match[2])) if match[2] else ()
        if not self._add(Predicate(match[1], types, (), True, place, real=True)):
            earlier = self.vocabulary.predicates[match[1]].place
            raise InputError(f"{match[1]} is declared in another way at {earlier}", place)
        return True

    def _exclusive_after_all(self, marked: Predicate, place: str) -> bool:
        """Alchemy's `P(s!, t)`, on a line after the declaration."""
        known = self.vocabulary.predicate(marked.name, len(marked.types), place)
        if not known.exclusive:
            self.vocabulary.predicates[known.name] = replace(known, exclusive=marked.exclusive)
        elif known.exclusive != marked.exclusive:
            self.rules.append(_exactly_one(known, marked.exclusive, place))
        return True

    def _dependency(self, text: str, place: str) -> None:
        """Tuffy's `a, b -> c`, on the arguments of the predicate before it."""
        keys, _, value = map(words, text.partition("->"))
        if self._last is None or not {*keys, *value} <= {*self._last[1]}:
            cause = f"the dependency {shorten(text.strip())} must name arguments of the predicate before it"
            raise InputError(cause, place)
        predicate, names = self._last
        of_keys, of_value = ([*map(names.index, part)] for part in (keys, value))
        self.rules.append(_at_most_one(predicate, of_keys, of_value, place))
