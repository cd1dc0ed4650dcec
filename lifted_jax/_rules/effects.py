"""What making an atom true does to the groundings of each formula, for every atom of some patterns.

A formula that can hold the atom in one place alone has a body that `Bodies` counts.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Floats, Ints, groups
from lifted_jax._errors import LimitError
from lifted_jax._models import logic
from lifted_jax._models.atoms import Atoms, Family
from lifted_jax._models.logic import EQUALS, Atom, Exists, Term, Tree
from lifted_jax._models.theory import Formula
from lifted_jax._rules.bodies import Bodies, Memo
from lifted_jax._rules.grids import Grid, TooWide

_COLUMN = "#column"


class Effects:
    """By pattern and constant: the score that an atom gains, and the hard groundings that it breaks and mends."""

    def __init__(self, shape: tuple[int, int], has_hard: bool) -> None:
        self.score = np.zeros(shape)
        self.broken, self.mended = (np.zeros(shape if has_hard else (shape[0], 1)) for _ in range(2))

    def of(self, is_hard: bool, sign: int) -> Floats:
        """Where the groundings go that a formula gains, or with a negative sign loses."""
        return self.score if not is_hard else self.mended if sign > 0 else self.broken


class _Body(NamedTuple):
    """The trees whose product, summed over some variables, counts the groundings that are gained or lost."""

    number: int  # of the formula
    sign: int
    parts: list[Tree]
    types: dict[str, str]
    summed: list[str]


def is_bound(atom: Atom, tree: Tree) -> bool:
    """Whether the atom stands within a quantifier."""
    if isinstance(tree, Exists):
        return atom in logic.atoms(tree)
    return any(is_bound(atom, child) for child in logic.children(tree))


def _are_apart(one: Atom, other: Atom, axes: list[int]) -> bool:
    """Whether two atoms differ in a constant, and so never lie on one variable."""
    pairs = ((one.terms[axis], other.terms[axis]) for axis in axes)
    return any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)


@dataclass(frozen=True, eq=False)
class World:
    """A world that its evidence decides, with the formulas to count in it.

    Attributes:
        positions: Those of the formulas' weights.
    """

    atoms: Atoms
    formulas: list[Formula]
    positions: Ints
    slices: Memo = field(default_factory=Memo)
    lasting: Memo = field(default_factory=Memo)


class BodyFlips:
    """The effects of one predicate's atoms, in patterns whose variable is on the axes `across`.

    Attributes:
        joined: The formulas that it leaves out, since they can hold the atom twice or within a quantifier.
    """

    def __init__(self, world: World, family: Family, across: tuple[int, ...]) -> None:
        self.world, self.family, self.across = world, family, across
        self.down = [axis for axis in range(len(family.shape)) if axis not in across]
        self.has_hard = False
        self.joined: list[int] = []
        # By the axes on which an atom has constants, and then by those.
        self._heads: dict[tuple[int, ...], dict[tuple, list[tuple[int, Atom]]]] = defaultdict(dict)
        self._bodies: dict[tuple[int, Atom], list[_Body]] = {}
        for number, formula in enumerate(world.formulas):
            heads = [atom for atom in logic.atoms(formula.tree) if atom.predicate == family.predicate.name]
            self.has_hard |= formula.hard and bool(heads)
            is_plain = all(_are_apart(*pair, family.axes) for pair in itertools.combinations(heads, 2))
            if not is_plain or any(is_bound(head, formula.tree) for head in heads):
                self.joined.append(number)
                continue
            for head in heads:
                axes = tuple(i for i, axis in enumerate(self.down) if isinstance(head.terms[axis], int))
                constants = tuple(head.terms[self.down[i]] for i in axes)
                self._heads[axes].setdefault(constants, []).append((number, head))

    def effects(self, given: Ints, weights: Floats) -> Effects:
        """For distinct patterns, of which each has a row of constants."""
        effects = Effects((len(given), self.family.shape[self.across[0]]), self.has_hard)
        for axes, alike in self._heads.items():
            for rows in groups(given[:, axes]) if axes else [np.arange(len(given))]:
                if heads := alike.get(tuple(given[rows[0], axes].tolist())):
                    self._by_products(heads, given, rows, weights, effects)
        return effects

    def _too_wide(self, number: int, head: Atom, given: Ints, weights: Floats, effects: Effects) -> None:
        """Adds the effects that come through a head whose body is too wide for matrices."""
        formula = self.world.formulas[number]
        raise LimitError(
            "sparse products cannot count this formula's body; `log_odds` can join it", formula.place
        )

    def _by_products(
        self, heads: list[tuple[int, Atom]], given: Ints, rows: Ints, weights: Floats, effects: Effects
    ) -> None:
        world, width = self.world, effects.score.shape[1]
        constants = {f"#{axis}": column for axis, column in zip(self.down, given[rows].T, strict=True)}
        counter = Bodies(world.atoms, world.slices, world.lasting, constants, len(rows))
        sums: dict[tuple[bool, int], _Sum] = defaultdict(lambda: _Sum(len(rows), width))
        for number, head in heads:
            if (number, head) not in self._bodies:
                self._bodies[number, head] = list(self._bodies_of(number, head))
            bodies, is_hard = self._bodies[number, head], world.formulas[number].hard
            try:
                counts = [counter.count(own.parts, own.types, _COLUMN, own.summed) for own in bodies]
            except TooWide:
                self._too_wide(number, head, given, weights, effects)
                continue
            for body, grid in zip(bodies, counts, strict=True):
                weight = 1 if is_hard else body.sign * float(weights[world.positions[number]])
                sums[is_hard, body.sign if is_hard else 1].add(weight, grid)
        for kind, own in sums.items():
            effects.of(*kind)[rows] += own.total()

    def _bodies_of(self, number: int, head: Atom) -> Iterator[_Body]:
        formula, kinds = self.world.formulas[number], self.family.predicate.types
        names: dict[str, Term] = {}
        types, guards = dict(formula.types), []
        for axis, term in enumerate(head.terms):
            name = _COLUMN if axis in self.across else f"#{axis}"
            types[name] = kinds[axis]
            if isinstance(term, str) and names.setdefault(term, name) != name:
                guards.append(Atom(EQUALS + kinds[axis], (names[term], name)))
            elif isinstance(term, int) and axis in self.across:
                guards.append(Atom(EQUALS + kinds[axis], (term, name)))
        multipliers = self.world.atoms.theory.multipliers(formula)
        tree = logic.assign(formula.tree, dict.fromkeys(multipliers, True)) if multipliers else formula.tree
        after, before = (logic.assign(tree, {head: truth}) for truth in (True, False))
        for sign, true, false in ((1, after, before), (-1, before, after)):
            if (changed := logic.conjoin(true, logic.negate(false))) is not False:
                parts = [logic.substitute(part, names) for part in (changed, *multipliers)]
                yield _Body(number, sign, [*parts, *guards], types, sorted(formula.free - names.keys()))


class _Sum:
    """A weighted sum of grids, whose backgrounds are broadcast only once."""

    def __init__(self, rows: int, width: int) -> None:
        self.entries, self.down, self.across = np.zeros((rows, width)), np.zeros((rows, 1)), np.zeros(width)

    def add(self, weight: float, grid: Grid) -> None:
        self.entries.reshape(-1)[grid.flat] += weight * grid.values
        if grid.has_base and grid.base.shape[1] == 1:
            self.down += weight * grid.base
        elif grid.has_base:
            self.across += weight * grid.base[0]

    def total(self) -> Floats:
        self.entries += self.down
        self.entries += self.across
        return self.entries
