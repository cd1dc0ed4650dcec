"""A file of another first-order language, restated line by line as Markov logic."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal

from lifted_jax import _limits
from lifted_jax._errors import InputError, LimitError, argument
from lifted_jax._formats.lexicon import plural, shorten
from lifted_jax._formats.mln.dialects import NONE
from lifted_jax._formats.mln.query import items
from lifted_jax._formats.mln.reader import check_sizes, read_mln
from lifted_jax._formats.options import Options
from lifted_jax._formats.source import Source
from lifted_jax._models.mln import MLN

# Longer exponents and numbers are beyond any use, and slow to convert.
UNSIGNED = r"(?:\d{1,400}+(?:\.\d{0,400}+)?|\.\d{1,400}+)(?:[eE][-+]?\d{1,4})?(?!\d)"

_OPENING = 100_000  # characters
_NO_CODE = re.compile(r'"[^"\n]*"|(?://|#).*|/\*(?s:.*?)(?:\*/|\Z)')


def opening(source: Source) -> str:
    """How a file begins, without strings or any first-order language's comments."""
    return _NO_CODE.sub(" ", source.text[:_OPENING]).strip()


def variable(name: str) -> str:
    """How Markov logic spells a variable that begins with a capital. Its `v` is a connective."""
    return "v_" if name == "V" else name[0].lower() + name[1:]


def atom(name: str, terms: Iterable[str]) -> str:
    listed = ", ".join(terms)
    return f"{name}({listed})" if listed or name == "v" else name


class Translation:
    """Statements in Markov logic, each with the line of `source` that it came from. Domains have fixed sizes."""

    def __init__(self, tool: str, sources: list[Source], options: Options) -> None:
        if len(sources) > 1:
            raise InputError(f"a {tool} model is one file; give evidence apart from it", sources[1].name)
        self.source = sources[0]
        for name in ("semantics", "dialect"):
            if (value := getattr(options, name)) not in (None, "formula", NONE):
                raise InputError(
                    f"{argument(name, value)} does not apply to a {tool} model", self.source.name
                )
        self.options = options
        self.sizes: dict[str, int] = {}
        self.predicates: dict[str, tuple[str, ...]] = {}  # with their types
        self._declarations: list[tuple[int, str]] = []
        self._rules: list[tuple[int, str]] = []
        self._facts: list[tuple[int, str]] = []

    def error(self, cause: str, line: int) -> InputError:
        return InputError(cause, self.source.place(line))

    def reserve(self, kind: str, size: int, line: int) -> None:
        """Fixes the size of a domain, before its constants are made."""
        self.sizes[kind] = size
        if sum(self.sizes.values()) > _limits.CONSTANTS:
            cause = f"the domain {kind} takes the model past the limit of {_limits.CONSTANTS:,} constants"
            raise LimitError(cause, self.source.place(line))

    def domain(self, kind: str, constants: Iterable[str], line: int) -> None:
        self._declarations.append((line, f"{kind}={{{','.join(constants)}}}"))

    def predicate(self, name: str, types: tuple[str, ...], line: int) -> None:
        """Declares it, if it is new."""
        if name not in self.predicates:
            self.predicates[name] = types
            self._declarations.append((line, f"{name}({', '.join(types)})"))
        self.check_arity(name, len(types), line)

    def check_arity(self, name: str, arity: int, line: int) -> None:
        if arity != (known := len(self.predicates[name])):
            raise self.error(
                f"wrong arity: {name} takes {known} {plural('argument', known)}, not {arity}", line
            )

    def hard(self, formula: str, line: int) -> None:
        self._rules.append((line, f"{formula}."))

    def soft(self, weight: float, formula: str, line: int) -> None:
        # Without brackets, a weighted ground literal would be soft evidence.
        self._rules.append((line, f"{weight!r} ({formula})" if '"' in formula else f"{weight!r} {formula}"))

    def factor(self, value: Decimal, formula: str, line: int) -> None:
        """Multiplies a world's weight by the value, for each true grounding."""
        if not value:
            self.hard(f"!({formula})", line)
        elif value != 1:
            self.soft(float(value.ln()), formula, line)

    def weight(self, text: str, line: int) -> Decimal:
        """A factor's value, which may be beyond the range of floats."""
        if (value := Decimal(text)) < 0:
            cause = f"the weight {text} is negative, so the model has no probabilities"
            raise self.error(f"{cause}; if it encodes a quantifier, write the quantifier", line)
        return value

    def log_weight(self, text: str, line: int) -> float:
        if not math.isfinite(value := float(text)):
            raise self.error(f"the weight {shorten(text)} is too large; make the formula hard", line)
        return value

    def literal_weights(self, name: str, true: Decimal, false: Decimal, line: int) -> None:
        whole = atom(name, positional(len(self.predicates[name])))
        self.factor(true, whole, line)
        self.factor(false, f"!{whole}", line)

    def fact(self, literal: str, line: int) -> None:
        self._facts.append((line, literal))

    def model(self, databases: list[Source]) -> MLN:
        """Builds the MLN. Evidence closes no predicate, unless the options do."""
        if not self.predicates:
            raise InputError("the model has no predicate", self.source.name)
        asked = set(items(self.options.open))
        opened = asked | (self.predicates.keys() - set(items(self.options.closed)))
        model = read_mln(
            [self.source.part([*self._declarations, *self._rules])],
            [self.source.part(self._facts), *databases],
            replace(self.options, open=sorted(opened), dialect=NONE),
        )
        theory = model._theory
        check_sizes(theory.domains, self.sizes, self.source.name)
        # The others are open anyway, and in training data their unlisted atoms should be false.
        needed = theory.declared_open & (asked | theory.facts.keys())
        theory = replace(theory, dialect_from="the file's format")
        return model._with(_theory=replace(theory, declared_open=frozenset(needed), fixed_domains=True))


def positional(arity: int) -> list[str]:
    """A variable for each argument."""
    return list("xyz"[:arity]) if arity <= 3 else [f"x{axis}" for axis in range(arity)]
