"""The weight before a formula: a number, or arithmetic such as log(0.7/0.3). It is parsed, never run as code."""

import math
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass

from lifted_jax import _limits
from lifted_jax._errors import InputError
from lifted_jax._formats.lexicon import NAME, NUMBER, shorten
from lifted_jax._formats.mln.vocabulary import Vocabulary

LARGEST_WEIGHT = 1e50  # so that no score comes near the stand-in for the log of 0
DOMAIN_SIZE = "domSize"

# pracmln and ProbCog evaluate a weight as Python, with the names of its math module.
_MATH = "log log2 log10 log1p exp expm1 sqrt pow fabs floor ceil trunc fmod hypot gamma lgamma erf erfc"
_TRIGONOMETRY = "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh degrees radians"
_FUNCTIONS = {name: getattr(math, name) for name in f"{_MATH} {_TRIGONOMETRY}".split()}
_FUNCTIONS |= {"ln": math.log, "logx": lambda x: math.log(x) if x else -100.0, "": float, "float": float}
_FUNCTIONS |= {"abs": abs, "min": min, "max": max, "factorial": lambda x: math.gamma(x + 1)}
_CONSTANTS = {"pi": math.pi, "e": math.e, "tau": math.tau}
_OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_NUMBER = re.compile(rf"{NUMBER}(?![\d.])")
_OPENING = re.compile(r"(\w*)\(")
_SIZE = re.compile(rf"{DOMAIN_SIZE}\(\s*({NAME})\s*\)")
_CONSTANT = re.compile(r"(\w+)(?![\w'(])(?!\s*[=<>]|\s*!=)")  # and not a variable in a comparison
_NOT_FINITE = re.compile(r"[-+]?(?:nan|inf|infinity)\s(?!\s*[v^=<])", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d")

Parsed = tuple[float, int] | None  # a value, and where it ends


def split_weight(text: str, vocabulary: Vocabulary, place: str) -> tuple[float | None, str]:
    """The weight, if the statement begins with one, and the rest. The weight is NaN if it has no value."""
    if _DECIMAL_COMMA.match(text):
        cause = f"syntax error in {shorten(text)}: write the number with a point, not a comma"
        raise InputError(cause, place)
    parsed = (math.nan, 0) if _NOT_FINITE.match(text) else _WeightParser(text, vocabulary, place).sum(0, 0)
    return (None, text) if parsed is None else (parsed[0], text[parsed[1] :].strip())


def sized_weight(text: str, vocabulary: Vocabulary, place: str) -> float | None:
    """The value of a weight that has `domSize`. It may have none yet, while one of its domains is empty."""
    weight = split_weight(text, vocabulary, place)[0]
    assert weight is not None
    if not math.isfinite(weight) and not all(vocabulary.constants[kind] for kind in _SIZE.findall(text)):
        return None
    check_weight(weight, place)
    return weight


def check_weight(weight: float | None, place: str) -> None:
    if weight is not None and not abs(weight) <= LARGEST_WEIGHT:
        advice = "end a hard formula with a period instead"
        raise InputError(f"a weight must be a finite number, at most 1e50 in size; {advice}", place)


def _applied(function: Callable[..., float], *operands: float) -> float:
    try:
        return float(function(*operands))
    except (ValueError, TypeError, ArithmeticError):
        return math.nan


@dataclass
class _WeightParser:
    """A parser of a weight that is written as arithmetic. Outside brackets, a space ends the weight."""

    text: str
    vocabulary: Vocabulary
    place: str

    def skip(self, start: int, depth: int) -> int:
        while depth and self.text[start : start + 1].isspace():
            start += 1
        return start

    def sum(self, start: int, depth: int, signs: str = "+-") -> Parsed:
        def operand(start: int) -> Parsed:
            return self.sum(start, depth, "*/") if signs == "+-" else self.power(start, depth, depth)

        if not (left := operand(start)):
            return None
        value, end = left[0], self.skip(left[1], depth)
        while self.text.startswith(tuple(signs), end) and (right := operand(end + 1)):
            value = _applied(_OPERATIONS[self.text[end]], value, right[0])
            end = self.skip(right[1], depth)
        return value, end

    def power(self, start: int, depth: int, nesting: int) -> Parsed:
        """Parses a power with its sign, which binds less tightly."""
        start = self.skip(start, depth)
        sign = self.text[start : start + 1]
        base = self.factor(self.skip(start + (sign in ("+", "-")), depth), depth)
        if not base or nesting > _limits.NESTING:
            return None
        value, end = base[0], self.skip(base[1], depth)
        if self.text.startswith("**", end) and (exponent := self.power(end + 2, depth, nesting + 1)):
            value, end = _applied(math.pow, value, exponent[0]), exponent[1]
        return -value if sign == "-" else value, end

    def factor(self, start: int, depth: int) -> Parsed:
        text, predicates = self.text, self.vocabulary.predicates
        if number := _NUMBER.match(text, start):
            return float(number[0]), number.end()
        if (name := _CONSTANT.match(text, start)) and name[1] in _CONSTANTS and name[1] not in predicates:
            return _CONSTANTS[name[1]], name.end()
        if (size := _SIZE.match(text, start)) and DOMAIN_SIZE not in predicates:
            if size[1] not in self.vocabulary.constants:
                raise InputError(f"{size[0]} names no type of the model", self.place)
            return len(self.vocabulary.constants[size[1]]), size.end()
        opening = _OPENING.match(text, start)
        if not opening or depth > _limits.NESTING or opening[1] in predicates or opening[1] not in _FUNCTIONS:
            return None
        operands, end = [], opening.end() - 1
        while not operands or text.startswith(",", end):
            if not (inner := self.sum(end + 1, depth + 1)):
                return None
            operands.append(inner[0])
            end = inner[1]
        return (_applied(_FUNCTIONS[opening[1]], *operands), end + 1) if text.startswith(")", end) else None
