"""The weight before a formula: a number, or arithmetic such as log(0.7/0.3). It is parsed, never run as code."""

import math
import operator
import re
from collections.abc import Container
from dataclasses import dataclass

from lifted_jax import _limits
from lifted_jax._errors import InputError
from lifted_jax._formats.lexicon import NUMBER, shorten

LARGEST_WEIGHT = 1e50
_FUNCTIONS = {name: getattr(math, name) for name in ("log", "log2", "log10", "exp", "sqrt")}
_FUNCTIONS |= {"ln": math.log, "logx": lambda x: math.log(x) if x else -100.0}
_OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_NUMBER = re.compile(rf"{NUMBER}(?![\d.])")
_OPENING = re.compile(r"([-+]?)(\w*)\(")
_NOT_FINITE = re.compile(r"[-+]?(?:nan|inf|infinity)\s(?!\s*[v^=<])", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d")


def split_weight(text: str, predicates: Container[str], place: str) -> tuple[float | None, str]:
    """The weight, if the statement begins with one, and the rest."""
    if _DECIMAL_COMMA.match(text):
        cause = f"syntax error in {shorten(text)}: write the number with a point, not a comma"
        raise InputError(cause, place)
    try:
        parsed = (math.nan, 0) if _NOT_FINITE.match(text) else _Reader(text, predicates).sum(0, 0)
    except (ValueError, ArithmeticError):
        parsed = math.nan, 0
    if parsed is None:
        return None, text
    weight, end = parsed
    if not abs(weight) <= LARGEST_WEIGHT:
        advice = "end a hard formula with a period instead"
        raise InputError(f"a weight must be a finite number, at most 1e50 in size; {advice}", place)
    return weight, text[end:].strip()


@dataclass
class _Reader:
    """`sum` and `factor` give a value and where it ends, or None. Outside brackets, a space ends the weight."""

    text: str
    predicates: Container[str]

    def skip(self, start: int, depth: int) -> int:
        while depth and self.text[start : start + 1].isspace():
            start += 1
        return start

    def sum(self, start: int, depth: int, signs: str = "+-") -> tuple[float, int] | None:
        def operand(start: int) -> tuple[float, int] | None:
            if signs == "+-":
                return self.sum(start, depth, "*/")
            return self.factor(self.skip(start, depth), depth)

        if not (left := operand(start)):
            return None
        value = left[0]
        end = self.skip(left[1], depth)
        while self.text.startswith(tuple(signs), end) and (right := operand(end + 1)):
            value = _OPERATIONS[self.text[end]](value, right[0])
            end = self.skip(right[1], depth)
        return value, end

    def factor(self, start: int, depth: int) -> tuple[float, int] | None:
        if number := _NUMBER.match(self.text, start):
            return float(number[0]), number.end()
        opening = _OPENING.match(self.text, start)
        if not opening or depth > _limits.NESTING:
            return None
        sign, function = opening.groups()
        if function in self.predicates or function not in {"", *_FUNCTIONS}:
            return None
        inner = self.sum(opening.end(), depth + 1)
        if not inner or not self.text.startswith(")", inner[1]):
            return None
        value = _FUNCTIONS.get(function, float)(inner[0])
        return -value if sign == "-" else value, inner[1] + 1
