"""Cardinality constraints, as counting terms.

A sum over several predicates is one count, with a further variable `t` whose value picks the term. A term has
as many values of `t` as its coefficient. One that is subtracted counts false atoms, and raises the bound.
"""

import itertools
import math
import operator
from collections.abc import Mapping
from fractions import Fraction

from lifted_jax._formats.translation import atom, positional

SELECTOR = "int"  # the type of a variable that is in no atom

_COMPARE = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def holds(count: int, comparator: str, bound: int | Fraction) -> bool:
    return _COMPARE[comparator](count, bound)


class Constraint:
    """A comparison of a sum of cardinalities with a bound. The coefficients are made whole and coprime.

    Attributes:
        selectors: How many values of `t` it needs.
    """

    def __init__(self, terms: Mapping[str, Fraction], comparator: str, bound: Fraction) -> None:
        scale = math.lcm(*(coefficient.denominator for coefficient in terms.values()))
        unit = Fraction(math.gcd(*(int(coefficient * scale) for coefficient in terms.values())), scale)
        self.terms = {name: int(coefficient / unit) for name, coefficient in terms.items() if coefficient}
        self.comparator = comparator
        self.bound = bound / unit
        self.selectors = sum(map(abs, self.terms.values()))

    def is_plain(self, arities: Mapping[str, int]) -> bool:
        """Whether it counts one predicate's atoms, and needs no `t`."""
        return self.selectors == 1 and all(arities[name] for name in self.terms)

    def formula(self, arities: Mapping[str, int], size: int, constant: str) -> str:
        """States the constraint as a counting formula, given the domain's size and any one of its constants."""
        variables = positional(max(arities[name] for name in self.terms))
        literals = {
            name: "!" * (coefficient < 0) + atom(name, variables[: arities[name]])
            for name, coefficient in self.terms.items()
        }
        atoms = {name: coefficient * size ** arities[name] for name, coefficient in self.terms.items()}
        bound = self.bound - sum(min(count, 0) for count in atoms.values())
        comparison = _whole(self.comparator, min(bound, Fraction(sum(map(abs, atoms.values())) + 1)))
        if self.is_plain(arities):
            return f"#{', '.join(variables)}[{''.join(literals.values())}] {comparison}"
        cases = []
        values = itertools.count(1)
        for name, coefficient in self.terms.items():
            picked = " v ".join(f"t = {next(values)}" for _ in range(abs(coefficient)))
            # A variable that the predicate lacks is held to one value.
            held = variables[0] if arities[name] else f'"{constant}"'
            spare = [f"{other} = {held}" for other in variables[arities[name] :]]
            parts = [f"({picked})" if abs(coefficient) > 1 else picked, *spare, literals[name]]
            cases.append(f"({' ^ '.join(parts)})")
        return f"#{', '.join(['t', *variables])}[{' v '.join(cases)}] {comparison}"


def _whole(comparator: str, bound: Fraction) -> str:
    """The same test of a count, against a whole number."""
    if bound.denominator == 1:
        return f"{comparator} {bound}"
    if comparator in ("=", "!="):
        return "< 0" if comparator == "=" else ">= 0"
    return f"{'<=' if '<' in comparator else '>'} {math.floor(bound)}"
