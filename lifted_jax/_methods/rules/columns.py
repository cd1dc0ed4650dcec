"""The way between a model's groundings and a program over the few atoms that they touch."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import (
    Floats,
    Ints,
    classes,
    find,
    join,
    ravel,
    row_classes,
    runs,
    starts,
    summed,
    totals,
    unique,
)
from lifted_jax._methods.rules.programs import Program
from lifted_jax._models.atoms import Family
from lifted_jax._numerics import INPUT_ROUNDINGS, ROUNDING
from lifted_jax._rules.likely import as_numbers, numbers_at
from lifted_jax._rules.model import RuleModel
from lifted_jax._rules.penalties import Groundings
from lifted_jax._rules.tying import Numbers, Tying
from lifted_jax._rules.unary import Unary


class Ground(NamedTuple):
    """A program, with the sorted numbers of its atoms and each grounding's cut. Equal groundings share one.

    Attributes:
        start: Each atom's truth in the world that the unary part prefers.
    """

    program: Program
    atoms: Ints
    start: Floats
    cut: Ints

    def carried(self, numbers: Floats, earlier: "Ground", default: Floats | float) -> Floats:
        """The numbers of an earlier program's atoms, for this one's."""
        place = find(earlier.atoms, self.atoms)
        return np.where(place < 0, default, np.append(numbers, 0.0)[place])


@dataclass(frozen=True, eq=False)
class Columns:
    """Numbers a model's unknown atoms, variable by variable. One that no program has is as the unary part prefers."""

    model: RuleModel
    unary: Unary

    @cached_property
    def _families(self) -> list[Family]:
        return [self.model.atoms.families[name] for name in self.model.unknown]

    @cached_property
    def _table(self) -> tuple[Ints, Ints, Ints]:
        """Each predicate's first key, the atoms of one of its variables, and the number of its first atom."""
        widths = np.array([own.states if own.predicate.exclusive else 1 for own in self._families])
        first = starts(widths * [own.count for own in self._families])
        return np.array([own.first_key for own in self._families]), widths, first

    @cached_property
    def preferred(self) -> dict[str, Numbers[Floats]]:
        """The best world of the unary part."""
        found = {}
        for name, (tied, listed) in self.unary.log_odds.items():
            truths = tied > 0
            if exclusive := self.model.exclusive(name):
                family = self.model.atoms.families[name]
                odds = tied.transpose(*family.axes, *exclusive).reshape(family.count, family.states)
                truths = np.zeros(tied.shape, bool)
                truths[*family.atoms(family.first_key + np.arange(family.count), odds.argmax(1)).T] = True
            found[name] = Numbers(np.asarray(truths, float), np.asarray(listed > 0, float))
        return found

    @cached_property
    def gains(self) -> Floats:
        """What the true atoms of that world add to the unary part's constant."""
        parts = (
            (self.preferred[name], own, self.unary.copies[name]) for name, own in self.unary.log_odds.items()
        )
        terms = (own for part in parts for own in zip(*part, strict=True))
        return join(
            (
                (np.where(odds < math.inf, odds, 0)[true > 0] * copies[true > 0])
                for true, odds, copies in terms
            ),
            float,
        )

    def allowance(self, ground: Ground) -> float:
        """The most that rounding in the unary part has moved the score of a world in which a program's atoms vary.

        It also holds for the best score, since no other atom whose log-odds are clearly negative is then true.
        """
        unary = self.unary
        drift = max(unary.drifts.values()) * (len(ground.atoms) + self._doubtful)
        repeats = np.bincount(ground.cut) + INPUT_ROUNDINGS
        penalties = ROUNDING * float(repeats @ np.nan_to_num(ground.program.penalties, posinf=0.0))
        return min(unary.allowance, unary.constant_allowance + drift) + penalties

    @cached_property
    def _doubtful(self) -> float:
        """The number of variables that the unary part does not clearly make false."""
        count = 0.0
        for name, own in self.unary.log_odds.items():
            least = -math.inf if self.model.exclusive(name) else -self.unary.drifts[name]
            count += sum(
                copies[odds >= least].sum() for odds, copies in zip(own, self.unary.copies[name], strict=True)
            )
        return count

    def _by_predicate(self, atoms: Ints) -> Iterator[tuple[str, slice, Ints]]:
        """Each predicate's stretch of these sorted numbers, and their constants."""
        _, widths, first = self._table
        ends = np.searchsorted(atoms, first)
        for place, family in enumerate(self._families):
            own = slice(ends[place], ends[place + 1])
            keys, states = np.divmod(atoms[own] - first[place], widths[place])
            yield family.predicate.name, own, family.atoms(family.first_key + keys, states)

    def ground(self, groundings: Groundings) -> Ground:
        """The program of these groundings, none of which may have a literal that the unary part rules out."""
        first_key, widths, first = self._table
        row, place = np.nonzero(groundings.variables >= 0)
        keys = groundings.variables[row, place]
        example, variable = classes(keys)
        keys = keys[example]
        family = np.searchsorted(first_key, keys, "right") - 1
        owner, atoms = runs(first[family] + (keys - first_key[family]) * widths[family], widths[family])
        exclusive = np.array([bool(own.predicate.exclusive) for own in self._families])[family]
        column = starts(widths[family])[variable] + groundings.states[row, place] * exclusive[variable]
        gains, start = np.zeros((2, len(atoms)))
        for name, own, constants in self._by_predicate(atoms):
            gains[own] = self.unary.of(name, constants)
            start[own] = numbers_at(self.unary.tyings[name], self.preferred[name], constants)
        # Of the states that no cut has, only a variable's best can matter.
        is_wanted = (np.bincount(column, minlength=len(atoms)) > 0) | (start > 0)
        spare = np.where(is_wanted, -math.inf, gains)
        best = np.flatnonzero(spare == np.maximum.reduceat(spare, starts(widths[family])[:-1])[owner])
        is_wanted[best[classes(owner[best])[0]]] = True
        free = np.flatnonzero(is_wanted & np.isfinite(gains))
        signs = np.where(groundings.truths[row, place], 1.0, -1.0)
        cuts = summed(row, column, signs, (groundings.size, len(atoms)))[:, free]
        example, cut = row_classes(cuts)
        penalties = totals(cut, groundings.costs, len(example))
        program = Program(
            gains[free], classes(owner[free])[1], exclusive[owner[free]], cuts[example], penalties
        )
        return Ground(program, atoms[free], start[free], cut)

    def chances(self, ground: Ground, values: Floats) -> tuple[dict[str, Tying], dict[str, Numbers[Floats]]]:
        """A tying and numbers for each unknown predicate, in which a program's atoms have these values."""
        changed = np.flatnonzero(values != ground.start)
        tyings, found = dict(self.unary.tyings), {}
        for name, own, atoms in self._by_predicate(ground.atoms[changed]):
            tying, numbers, new = tyings[name], self.preferred[name], values[changed[own]]
            if name in self.model.symmetric:
                atoms, new = np.concatenate([atoms, atoms[:, ::-1]]), np.tile(new, 2)
            if not tying.is_dense:
                tyings[name] = replace(
                    tying, listed=unique(np.append(tying.listed, ravel(atoms, tying.shape)))
                )
                numbers = numbers._replace(listed=numbers_at(tying, numbers, tyings[name].rows))
            vector = join(numbers, float)
            vector[tyings[name].place_of(atoms)] = new
            found[name] = as_numbers(tyings[name], vector)
        return tyings, found
