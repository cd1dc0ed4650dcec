"""Relations that arithmetic on the constants decides, or their spelling."""

import math
import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lifted_jax import _limits
from lifted_jax._arrays import Bools, Floats, Ints, find
from lifted_jax._errors import InputError, LimitError
from lifted_jax._models.names import bare

# An integer, ("argument", axis), ("word", any other constant), or an operation's name and its operands.
Expression = Any
_Argument = tuple[Sequence[str], Any]  # a domain, and an index into it

_INTEGER = re.compile(r"-?\d{1,15}")
_REAL = re.compile(r"[-+]?(?:\d*\.\d+|\d+\.\d*|\d+(?=[eE]))(?:[eE][-+]?\d+)?")
ON_INTEGERS = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": lambda a, b: (a - np.fmod(a, b)) / b,  # rounds towards 0; by 0 it is NaN, which equals nothing
    "%": np.fmod,
    "=": np.equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}
# The other tools' built-in functions, by name and arity.
_WHOLE = {("abs", 1): np.abs, ("sign", 1): np.sign, ("ceil", 1): np.ceil, ("floor", 1): np.floor}
_WHOLE |= {
    ("ceiling", 1): np.ceil,
    ("trunc", 1): np.trunc,
    ("round", 1): lambda x: np.trunc(x + np.sign(x) / 2),
}
_REALS = {(name, 1): getattr(np, name) for name in ("exp", "sqrt", "sin", "cos", "tan")}
_REALS |= {
    ("ln", 1): np.log,
    ("lg", 1): np.log10,
    ("pow", 2): np.power,
    ("log", 2): lambda b, x: np.log(x) / np.log(b),
}
_MEASURES = {
    ("len", 1): len,
    ("length", 1): len,
    ("strlen", 1): len,
    ("strpos", 2): lambda a, b: a.find(b) + 1,
}
_SPELLINGS = {
    ("upper", 1): str.upper,
    ("lower", 1): str.lower,
    ("trim", 1): str.strip,
    ("initcap", 1): str.title,
}
_SPELLINGS |= {("concat", 2): operator.add, ("replace", 3): str.replace}
_SPELLINGS["substr", 3] = lambda text, first, count: text[
    max(int(first) - 1, 0) : max(int(first) + int(count) - 1, 0)
]
TESTS = {("contains", 2): operator.contains, ("startsWith", 2): str.startswith, ("endsWith", 2): str.endswith}
TESTS["substr", 2] = lambda part, whole: part in whole
FUNCTIONS = {**_WHOLE, **_REALS, **_MEASURES, **_SPELLINGS}


def integer(constant: str, place: str) -> int:
    if not _INTEGER.fullmatch(bare(constant)):
        raise InputError(f"arithmetic and comparison need integers, and {constant} is not one", place)
    return int(bare(constant))


def literal(constant: str) -> Expression:
    return int(constant) if _INTEGER.fullmatch(constant) else ("word", bare(constant))


def is_integral(expression: Expression) -> bool:
    """Whether it has nothing but the arithmetic of integers."""
    if isinstance(expression, int) or expression[0] == "argument":
        return True
    return expression[0] in ON_INTEGERS and all(map(is_integral, expression[1:]))


def _is_text(expression: Expression) -> bool:
    if isinstance(expression, int):
        return False
    name, *parts = expression
    return not _REAL.fullmatch(parts[0]) if name == "word" else (name, len(parts)) in _SPELLINGS


@dataclass(frozen=True)
class Computed:
    """A relation that holds where `test` does or, for a `function`, where the last argument is its value."""

    types: tuple[str, ...]
    test: Expression
    function: bool
    place: str = field(repr=False, compare=False)

    def operate(self, sign: str, *operands: Floats) -> Floats:
        with np.errstate(invalid="ignore", divide="ignore"):
            value = ON_INTEGERS[sign](*operands)
        if (np.abs(value) >= 2.0**53).any():
            raise LimitError("this arithmetic goes past 2^53", self.place)
        return value

    def _numbers(self, words: Sequence[str]) -> tuple[Floats, bool]:
        """The constants' values, and whether any is written as a real number."""
        real = [word for word in words if not word.isdecimal() and _REAL.fullmatch(bare(word))]
        if not real:
            return np.array([integer(word, self.place) for word in words], float), False
        values = (bare(word) if _REAL.fullmatch(bare(word)) else integer(word, self.place) for word in words)
        return np.array(list(map(float, values))), True

    def _number(self, expression: Expression, arguments: Sequence[_Argument]) -> tuple[Floats, bool]:
        """The value, and whether it is real. Only a quotient of integers is rounded."""
        if isinstance(expression, int):
            return np.array(float(expression)), False
        name, *parts = expression
        if name in ("argument", "word"):
            words, index = arguments[parts[0]] if name == "argument" else (parts, 0)
            numbers, is_real = self._numbers(words)
            return numbers[index], is_real
        key = name, len(parts)
        if key in TESTS or key in _MEASURES or (name == "=" and any(map(_is_text, parts))):
            function = TESTS.get(key) or _MEASURES.get(key) or operator.eq
            return np.asarray(self._on_text(function, parts, arguments), float), False
        if key in _SPELLINGS:
            raise InputError(f"{name} gives text, but a number is needed", self.place)
        values, reals = zip(*(self._number(part, arguments) for part in parts), strict=True)
        if name in ON_INTEGERS and not any(reals):
            return self.operate(name, *values), False
        function = np.divide if name == "/" else FUNCTIONS.get(key) or ON_INTEGERS[name]
        with np.errstate(all="ignore"):
            return function(*values), any(reals) or key in _REALS

    def _text(self, expression: Expression, arguments: Sequence[_Argument]) -> Any:
        if isinstance(expression, int) or expression[0] == "word":
            return np.array(str(expression) if isinstance(expression, int) else expression[1], object)
        name, *parts = expression
        if name == "argument":
            words, index = arguments[parts[0]]
            return np.array(list(map(bare, words)), object)[index]
        if (name, len(parts)) in _SPELLINGS:
            return self._on_text(_SPELLINGS[name, len(parts)], parts, arguments)
        return np.frompyfunc("{:.15g}".format, 1, 1)(self._number(expression, arguments)[0])

    def _on_text(self, function: Any, parts: list[Expression], arguments: Sequence[_Argument]) -> Any:
        try:
            return np.frompyfunc(function, len(parts), 1)(*(self._text(part, arguments) for part in parts))
        except ValueError:
            raise InputError("a position in a text must be an integer", self.place) from None

    def _results(self, domains: Mapping[str, Sequence[str]], inputs: Sequence[Ints]) -> Ints:
        """A function's value (or -1 for none), or else the test's truth, for these constants of the other arguments."""
        arguments = [(domains[kind], index) for kind, index in zip(self.types, inputs, strict=False)]
        if not self.function:
            return self._number(self.test, arguments)[0] != 0
        outputs = domains[self.types[-1]]
        if _is_text(self.test):
            positions = {bare(word): i for i, word in enumerate(outputs)}
            return np.asarray(
                np.frompyfunc(positions.get, 2, 1)(self._text(self.test, arguments), -1), np.int64
            )
        numbers = self._numbers(outputs)[0]
        order = np.argsort(numbers)
        return np.append(order, -1)[find(numbers[order], self._number(self.test, arguments)[0])]

    def holds(self, domains: Mapping[str, Sequence[str]], atoms: Ints) -> Bools:
        results = self._results(domains, list(atoms.T))
        return np.broadcast_to(results == atoms[:, -1] if self.function else results, len(atoms))

    def true_atoms(self, domains: Mapping[str, Sequence[str]]) -> Ints:
        """The flat positions of the atoms that hold."""
        shape = tuple(len(domains[kind]) for kind in (self.types[:-1] if self.function else self.types))
        if math.prod(shape) > _limits.GROUNDINGS:
            cause = f"this arithmetic has {math.prod(shape):.3g} cases"
            raise LimitError(f"{cause}, and the limit is {_limits.GROUNDINGS:,}", self.place)
        results = np.broadcast_to(self._results(domains, np.indices(shape, sparse=True)), shape).ravel()
        if not self.function:
            return np.flatnonzero(results)
        return np.flatnonzero(results >= 0) * len(domains[self.types[-1]]) + results[results >= 0]
