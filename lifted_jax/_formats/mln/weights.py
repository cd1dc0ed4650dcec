"""The weight before a formula: a number, or arithmetic such as log(0.7/0.3). It is parsed, never run as code."""

import math
import re
from collections.abc import Callable, Container

from lifted_jax import _limits
from lifted_jax._errors import InputError
from lifted_jax._formats.lexicon import NUMBER, shorten

_FUNCTIONS: dict[str, Callable[[float], float]] = {
    "log": math.log,
    "ln": math.log,
    "log2": math.log2,
    "log10": math.log10,
    "logx": lambda x: math.log(x) if x else -100.0,
    "exp": math.exp,
    "sqrt": math.sqrt,
}
_NUMBER = re.compile(rf"{NUMBER}(?![\d.])")
_OPENING = re.compile(r"([-+]?)(\w*)\(")
_NOT_FINITE = re.compile(r"[-+]?(?:nan|inf|infinity)\s(?!\s*[v^=<])", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d")
_HARD = "end a hard formula with a period instead"


def split_weight(text: str, predicates: Container[str], place: str) -> tuple[float | None, str]:
    """The weight, if the statement begins with one, and the rest."""
    if _DECIMAL_COMMA.match(text):
        raise InputError(
            f"syntax error in {shorten(text)}: write the number with a point, not a comma", place
        )
    try:
        found = (math.nan, 0) if _NOT_FINITE.match(text) else _Reader(text, predicates).sum(0, 0)
    except (ValueError, ArithmeticError):
        found = math.nan, 0
    if found is None:
        return None, text
    if not abs(found[0]) <= 1e50:
        raise InputError(f"a weight must be a finite number, at most 1e50 in size; {_HARD}", place)
    return found[0], text[found[1] :].strip()


class _Reader:
    """Each method gives a value and where it ends, or None. Outside brackets, a space ends the weight."""

    def __init__(self, text: str, predicates: Container[str]) -> None:
        self.text, self.predicates = text, predicates

    def skip(self, at: int, depth: int) -> int:
        while depth and self.text[at : at + 1].isspace():
            at += 1
        return at

    def sum(self, at: int, depth: int, signs: str = "+-") -> tuple[float, int] | None:
        def part(at: int) -> tuple[float, int] | None:
            return self.sum(at, depth, "*/") if signs == "+-" else self.factor(self.skip(at, depth), depth)

        if not (found := part(at)):
            return None
        value, at = found[0], self.skip(found[1], depth)
        while (sign := self.text[at : at + 1]) and sign in signs and (found := part(at + 1)):
            other, at = found[0], self.skip(found[1], depth)
            value = (
                value / other
                if sign == "/"
                else value * other
                if sign == "*"
                else value + float(f"{sign}1") * other
            )
        return value, at

    def factor(self, at: int, depth: int) -> tuple[float, int] | None:
        if number := _NUMBER.match(self.text, at):
            return float(number[0]), number.end()
        opening = _OPENING.match(self.text, at)
        if (
            not opening
            or depth > _limits.NESTING
            or opening[2] in self.predicates
            or opening[2] not in {"", *_FUNCTIONS}
        ):
            return None
        inner = self.sum(opening.end(), depth + 1)
        if not inner or self.text[inner[1] : inner[1] + 1] != ")":
            return None
        return float(f"{opening[1]}1") * _FUNCTIONS.get(opening[2], float)(inner[0]), inner[1] + 1
