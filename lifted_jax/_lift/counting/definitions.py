"""Quantifiers and counting terms as new predicates, defined by hard formulas.

A counting term gets an atom that equals its body, which the planner tallies. `EXIST y φ` is a count of
at least 1, or else it is Skolemised (Van den Broeck, Meert and Darwiche 2014): it becomes an atom Z, a
second atom N forces φ to be false for every y, and one of the two holds. A world with both counts as -1,
which cancels those where Z is true though φ never is. That lifts more models, but can lose all precision.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from lifted_jax._arrays import Bools
from lifted_jax._errors import LimitError
from lifted_jax._lift.counting.sums import summands
from lifted_jax._models import logic
from lifted_jax._models.logic import Atom, Count, Exists, Or, Tree
from lifted_jax._models.theory import Formula, Predicate, Theory

_MOST_COMPARED = 10  # atoms of a body
_FEW_SPANS = 3
_MOST_SUMMED = 1_000_000


Span = tuple[float, float]  # the least and the highest of some counts


class Range(NamedTuple):
    """A predicate that holds when a count is in one of some spans."""

    name: str
    spans: list[Span]

    def holds(self, counts: Any) -> Bools:
        return np.any([(low <= counts) & (counts <= high) for low, high in self.spans], 0)

    def edges(self) -> list[float]:
        """The counts at which one of the spans begins or has ended."""
        return [edge for low, high in self.spans for edge in (low, high + 1) if 0 < edge < math.inf]


@dataclass
class CountedBody:
    """A predicate that equals the body of some counting terms. Its first `counted` arguments are bound.

    Attributes:
        most: The highest count that it can have.
        needed: A sum that it is in needs its very count, up to this one.
    """

    name: str
    counted: int
    most: int
    ranges: list[Range] = field(default_factory=list)
    needed: int = 0

    def edges(self) -> np.ndarray:
        """The counts that must be told from the one below."""
        return np.union1d(
            [edge for own in self.ranges for edge in own.edges()], np.arange(1, self.needed + 1)
        )

    def period(self) -> int:
        """The modulus, if the ranges only ask for remainders and that spares many counts. Otherwise it is 0."""
        if self.needed or not self.ranges or any(len(own.spans) < _FEW_SPANS for own in self.ranges):
            return 0
        period = math.lcm(*(int(own.spans[1][0] - own.spans[0][0]) for own in self.ranges))
        if not 0 < 2 * period <= self.most <= _MOST_SUMMED:
            return 0
        counts = np.arange(self.most + 1)
        return period * all((own.holds(counts) == own.holds(counts % period)).all() for own in self.ranges)


class Sum(NamedTuple):
    """A range on the sum of several counts, each times a coefficient."""

    range: Range
    coefficients: dict[str, int]  # by the names of the bodies


class Definitions:
    """A `theory` with defined predicates in place of quantifiers. The original formulas come first, in their order.

    `depends` has the predicates that each new one is defined by. One that it names comes earlier.
    """

    def __init__(self, original: Theory, skolemise: bool) -> None:
        self._domains = original.domains
        self._skolemise = skolemise
        self._predicates: dict[str, Predicate] = {}
        self._formulas: list[Formula] = []
        self.negative: list[Formula] = []  # each true grounding counts as -1
        self.bodies: dict[tuple, CountedBody] = {}
        self.sums: list[Sum] = []
        self.depends: dict[str, set[str]] = {}
        rewritten = [self._rewrite(formula) for formula in original.formulas]
        predicates = {**original.predicates, **self._predicates}
        self.theory = replace(original, predicates=predicates, formulas=(*rewritten, *self._formulas))

    def _rewrite(self, formula: Formula) -> Formula:
        # Only the names of bound variables have a space.
        free = {variable: kind for variable, kind in formula.types.items() if " " not in variable}
        return replace(formula, tree=self._define(formula.tree, formula), types=free)

    def _define(self, tree: Tree, source: Formula) -> Tree:
        """The tree with a new atom for each quantifier, from the inside out."""
        if isinstance(tree, Or):
            alike = defaultdict(list)
            for part in tree.parts:
                key = logic.counted(part, source.types) if isinstance(part, Count) else len(alike)
                alike[key].append(part)
            return logic.disjoin(*(self._define_any(parts, source) for parts in alike.values()))
        return self._define_any([tree], source)

    def _define_any(self, trees: list[Any], source: Formula) -> Tree:
        """One tree, or the disjunction of terms that count the same thing."""
        tree = logic.rebuild(trees[0], lambda child: self._define(child, source))
        if not isinstance(tree, Exists):
            return tree
        limits = [(term.low, term.high) if isinstance(term, Count) else (1, math.inf) for term in trees]
        if not (most := self._most(tree, source)):
            return any(low <= 0 <= high for low, high in limits)
        # A span that reaches the highest count needs no upper edge.
        spans = [(low, math.inf if high >= most else high) for low, high in limits]
        free = logic.free_variables(tree)
        holds = self._new_atom(free, tree, source)
        if self._skolemise and not isinstance(tree, Count):
            never = self._new_atom(free, tree, source)
            excluded = logic.negate(logic.conjoin(never, tree.body))
            self._formulas.append(_formula(logic.disjoin(holds, never), free, source))
            self._formulas.append(_formula(excluded, [*tree.bound, *free], source))
            self.negative.append(_formula(logic.conjoin(holds, never), free, source, hard=False))
        elif isinstance(tree, Count) and (terms := summands(tree, self._sizes(source))):
            self._add_sum(Range(holds.predicate, spans), terms, source)
        else:
            self._body(tree, free, source).ranges.append(Range(holds.predicate, spans))
        return holds

    def _sizes(self, source: Formula) -> dict[str, int]:
        return {variable: len(self._domains[kind]) for variable, kind in source.types.items()}

    def _most(self, tree: Exists, source: Formula) -> int:
        return math.prod(map(self._sizes(source).__getitem__, tree.bound))

    def _add_sum(self, total: Range, terms: Counter[Exists], source: Formula) -> None:
        coefficients: Counter[str] = Counter()
        for term, coefficient in terms.items():
            body = self._body(term, [], source)
            enough = math.ceil(max(total.edges(), default=0) / coefficient)
            body.needed = max(body.needed, min(enough, body.most))
            if body.needed > _MOST_SUMMED:
                raise LimitError(f"counting adds up counts of at most {_MOST_SUMMED:,}", source.place)
            coefficients[body.name] += coefficient
        self.sums.append(Sum(total, coefficients))

    def _body(self, tree: Exists, free: list[str], source: Formula) -> CountedBody:
        """A term's counted body.

        Terms share one if their bodies are equivalent but for the names of their variables.
        """
        variables = [*tree.bound, *free]
        shape = logic.substitute(tree.body, {variable: str(i) for i, variable in enumerate(variables)})
        key = _meaning(shape), len(free), *(source.types[variable] for variable in variables)
        if key not in self.bodies:
            atom = self._new_atom(variables, tree, source)
            self._formulas.append(_formula(logic.equate(atom, tree.body), variables, source))
            self.bodies[key] = CountedBody(atom.predicate, len(tree.bound), self._most(tree, source))
        return self.bodies[key]

    def _new_atom(self, variables: list[str], tree: Exists, source: Formula) -> Atom:
        name = f"{len(self._predicates)} for {source.place}"
        types = tuple(source.types[variable] for variable in variables)
        self._predicates[name] = Predicate(name, types, place=source.place)
        self.depends[name] = {atom.predicate for atom in logic.atoms(tree)}
        return Atom(name, tuple(variables))


def _meaning(tree: Tree) -> Hashable:
    """The truth table of a tree without quantifiers, unless that is large."""
    atoms = sorted(logic.atoms(tree), key=repr)
    return (*atoms, logic.truth_table(tree, atoms).tobytes()) if len(atoms) <= _MOST_COMPARED else tree


def _formula(tree: Tree, variables: list[str], source: Formula, hard: bool = True) -> Formula:
    """A new formula, which errors report by the text and place of its source."""
    types = {variable: source.types[variable] for variable in variables}
    return replace(source, tree=tree, types=types, hard=hard)
