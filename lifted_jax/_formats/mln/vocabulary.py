"""The types, constants and predicates met so far while reading."""

import functools
import itertools
import re
from collections import defaultdict

import numpy as np

from lifted_jax import _limits
from lifted_jax._arrays import Ints
from lifted_jax._errors import InputError, LimitError
from lifted_jax._formats.lexicon import NAME, ODD_WORD, WORD, plural, shorten, words
from lifted_jax._models.names import QUOTED, bare
from lifted_jax._models.theory import Formula, Predicate, Rule, Theory

DOMAIN = re.compile(rf"({NAME})\s*=\s*\{{(.*)\}}")
_RANGE = re.compile(r"\s*(-?\d{1,18})\s*,?\s*(?:\.{2,3}|…)\s*,?\s*(-?\d{1,18})\s*")


class Vocabulary:
    """Each type's constants, in order of first appearance, and the declared predicates."""

    def __init__(self) -> None:
        self.constants: dict[str, list[str]] = {}
        self.predicates: dict[str, Predicate] = {}
        self.odd = False  # whether a declared constant may hold signs, as in pracmln
        self.bare: set[str] = set()  # constants that were put in quotes only to tell them from variables
        self.schemas: dict[tuple, Formula | None] = {}  # by a formula's text round its constants
        self.instances: dict[Rule, Formula] = {}  # of schemas, from when the rules were checked
        self._positions: dict[str, dict[str, int]] = {}  # by bare name
        self._quoted: dict[str, set[str]] = defaultdict(set)  # the bare names of those named in quotes
        self._ranged = 0  # how many constants came from ranges

    @staticmethod
    def of(theory: Theory, constants: bool = True) -> "Vocabulary":
        vocabulary = Vocabulary()
        for kind, names in theory.domains.items():
            vocabulary.constants[kind] = list(names) if constants else []
            vocabulary._positions[kind] = dict(theory.positions[kind]) if constants else {}
            vocabulary._quoted[kind] = {bare(name) for name in vocabulary.constants[kind] if name[:1] == '"'}
        vocabulary.predicates = dict(theory.predicates)
        return vocabulary

    def domains(self) -> dict[str, tuple[str, ...]]:
        return {kind: tuple(names) for kind, names in self.constants.items()}

    def is_real(self, name: str) -> bool:
        return name in self.predicates and self.predicates[name].real

    def add_type(self, kind: str) -> None:
        self.constants.setdefault(kind, [])
        self._positions.setdefault(kind, {})

    def add_domain(self, kind: str, listed: str, place: str) -> None:
        """Takes what stands between the braces of `kind = {...}`."""
        self.add_type(kind)
        if ends := _RANGE.fullmatch(listed):
            numbers = range(int(ends[1]), int(ends[2]) + 1)
            self._ranged += len(numbers)
            if not numbers:
                raise InputError(f"the range of {kind} is empty; put the smaller number first", place)
            if self._ranged > _limits.CONSTANTS:
                limit = f"the limit of {_limits.CONSTANTS:,} constants"
                raise LimitError(f"the range of {kind} takes the model past {limit}", place)
            constants = list(map(str, numbers))
        else:
            word = rf"(?:{QUOTED}|{ODD_WORD})" if self.odd else WORD
            if '"' in listed and not re.fullmatch(rf"\s*{word}(?:\s*,\s*{word})*\s*", listed):
                raise InputError(f"syntax error: the constants of {kind} need commas between them", place)
            constants = words(listed.strip().removesuffix(",")) if listed.strip() else []
            wrong = next(itertools.filterfalse(re.compile(word).fullmatch, constants), None)
            if wrong is not None:
                advice = "; a range is {first,...,last}, of integers" if ".." in wrong else ""
                raise InputError(f"syntax error: {shorten(wrong)} in {kind} is not a constant{advice}", place)
        if self.constants[kind] or '"' in listed:
            for constant in constants:
                self.position(kind, constant)
        else:
            self.constants[kind] = names = list(dict.fromkeys(constants))
            self._positions[kind] = dict(zip(names, range(len(names)), strict=True))

    def position(self, kind: str, constant: str) -> int:
        """A constant's position in its domain, which it joins if it is new. It is named without quotes if it can be."""
        names, key = self.constants[kind], bare(constant)
        position = self._positions[kind].setdefault(key, len(names))
        if position == len(names):
            names.append(key if key in self.bare else constant)
            if names[-1] != key:
                self._quoted[kind].add(key)
        elif constant[:1] != '"' and names[position][:1] == '"':
            names[position] = constant
            self._quoted[kind].discard(key)
        return position

    def positions(self, types: tuple[str, ...], constants: list[str]) -> Ints:
        """The `position` of each constant, for many atoms whose arguments have these types."""
        known = itertools.cycle([self._positions[kind] for kind in types])
        found = np.array(list(map(dict.get, known, constants, itertools.repeat(-1))))
        # A constant that is known by a quoted name takes the bare one.
        if any(self._quoted[kind] and self._quoted[kind].intersection(constants) for kind in types):
            found[:] = -1
        unknown = np.flatnonzero(found < 0)
        position = functools.cache(self.position)
        found[unknown] = [position(types[new % len(types)], constants[new]) for new in unknown.tolist()]
        return found

    def predicate(
        self, name: str, arity: int, place: str, function: bool = False, real: bool = False
    ) -> Predicate:
        """The declared predicate that an atom uses, or the relation that holds a function's values."""
        noun = "function" if function else "predicate"
        if name not in self.predicates:
            similar = [known for known in self.predicates if known.lower() == name.lower()]
            example = f"{name}({', '.join(['type'] * arity)})" if arity else name
            example = f"type {example}" if function else example
            advice = f"did you mean {similar[0]}?" if similar else f"declare it in the model, as in {example}"
            raise InputError(f"undeclared {noun} {name}; {advice}", place)
        predicate = self.predicates[name]
        if predicate.real and not real:
            uses = f"it can multiply a whole formula, as in Spam(x) * {name}(...), and {name}(...) 3.2 gives a value"
            raise InputError(f"{name} is real, so its atoms are neither true nor false; {uses}", place)
        if real and not predicate.real:
            raise InputError(
                f"{name} takes no number here, since it is not declared as real {name}(...)", place
            )
        if predicate.function != function:
            cause = f"{name} is used as a {noun} here, but is not declared as one at {predicate.place}"
            raise InputError(cause, place)
        types = predicate.types[:-1] if function else predicate.types
        if arity != len(types):
            takes = f"{len(types)} {plural('argument', len(types))} ({', '.join(types)})"
            raise InputError(f"wrong arity: {name} takes {takes}, not {arity}", place)
        return predicate
