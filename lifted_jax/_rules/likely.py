"""The likely groundings of a conjunction, by a depth-first join over the likely atoms with branch and bound."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Floats, Ints, classes, find, ravel, runs, starts, unravel
from lifted_jax._models.bindings import Bindings
from lifted_jax._models.logic import Term
from lifted_jax._rules.model import RuleModel
from lifted_jax._rules.tying import Numbers, Tying
from lifted_jax._runtime.clock import Clock

_CHUNK = 2**17  # rows of a join that are made at once
_MOST_LISTED = 2**22  # atoms of tied cells that are listed
_DEEPEST = 60.0  # nats of surprise, beyond which a list's order does not matter


def as_numbers(tying: Tying, vector: Floats) -> Numbers[Floats]:
    """Splits a vector of the cells' numbers and then the listed atoms'."""
    cells = math.prod(tying.cells)
    return Numbers(vector[:cells].reshape(tying.cells), vector[cells:])


def numbers_at(tying: Tying, numbers: Numbers[Floats], atoms: Ints) -> Floats:
    """The number of each of these atoms."""
    found = numbers.tied.ravel()[tying.cell_of(atoms)]
    if len(tying.listed):
        place = find(tying.listed, ravel(atoms, tying.shape))
        found = np.where(place < 0, found, numbers.listed[place])
    return found


@dataclass(frozen=True, eq=False)
class Chances:
    """The chance that each atom of a predicate has one truth value. Those up to `least` count as 0."""

    tying: Tying
    numbers: Numbers[Floats]
    least: float

    @staticmethod
    def known(model: RuleModel, name: str, truth: bool) -> "Chances":
        relation = model.relations[name]
        tying = Tying(
            relation.shape, tuple(np.zeros(size, np.int64) for size in relation.shape), relation.flat
        )
        tied = np.full(tying.cells, float(relation.default == int(truth)))
        return Chances(tying, Numbers(tied, (relation.status == int(truth)).astype(float)), 0.0)

    @cached_property
    def _shared(self) -> Floats:
        """How many atoms have each cell's number, where that counts."""
        counts = np.ones(()) if self.tying.is_dense else self.tying.unlisted()
        return counts * (self.numbers.tied > self.least)

    @cached_property
    def total(self) -> float:
        return float((self._shared * self.numbers.tied).sum() + self.numbers.listed.sum())

    @cached_property
    def most(self) -> float:
        return float(
            max(self.numbers.tied.max(where=self._shared > 0, initial=0), self.numbers.listed.max(initial=0))
        )

    @cached_property
    def likely(self) -> tuple[Ints, Floats, bool] | None:
        """The atoms that count, their chances, and whether those are all. It is None if too many are likely."""
        tying, (tied, listed) = self.tying, self.numbers
        cells, is_whole = np.flatnonzero(self._shared), True
        if not tying.is_dense and self._shared.sum() > _MOST_LISTED:
            cells = cells[np.argsort(-tied.ravel()[cells])]
            fitting = int(np.searchsorted(np.cumsum(self._shared.ravel()[cells]), _MOST_LISTED))
            if 2 * tied.ravel()[cells[fitting]] > self.most:
                return None
            cells, is_whole = cells[:fitting], False
        atoms, chances = unravel(cells, tying.cells), tied.ravel()[cells]
        for axis, labels in enumerate(tying.classes):
            if labels is not None:
                sizes = np.bincount(labels, minlength=tying.cells[axis])
                row, place = runs(starts(sizes)[atoms[:, axis]], sizes[atoms[:, axis]])
                atoms, chances = atoms[row], chances[row]
                atoms[:, axis] = np.argsort(labels, kind="stable")[place]
        if len(tying.listed):
            shared, own = find(tying.listed, ravel(atoms, tying.shape)) < 0, listed > self.least
            atoms, chances = (
                np.concatenate([atoms[shared], tying.rows[own]]),
                np.append(chances[shared], listed[own]),
            )
        return atoms, chances, is_whole


class Factor(NamedTuple):
    """One of a conjunction's literals, or the rows of its rule's weights."""

    terms: tuple[Term, ...]
    chances: Chances

    @property
    def names(self) -> set[str]:
        return {term for term in self.terms if isinstance(term, str)}


class _Level:
    """A step of the join. It binds more variables from a list, and then applies the factors that become ground.

    The list is sorted by the variables that are bound already and then by chance, so each row takes a prefix of a run.
    """

    def __init__(
        self,
        rows: Bindings,
        chances: Floats,
        bound: set[str],
        sizes: Mapping[str, int],
        rng: np.random.Generator,
    ) -> None:
        self.shared = [name for name in rows.values if name in bound]
        self.shape = [sizes[name] for name in self.shared]
        keys = ravel(rows.table(self.shared), self.shape)
        first, label = classes(keys)
        # Ties are broken at random, so that a search which is cut short does not dwell on the first constants.
        surprise = np.minimum(-np.log(chances), _DEEPEST).clip(0) + 1e-7 * rng.random(len(keys))
        ranks = label * (_DEEPEST + 2) + surprise
        order = np.argsort(ranks)
        self.keys, self.ranks, self.chances = keys[first], ranks[order], chances[order]
        self.first = starts(np.bincount(label, minlength=len(first)))
        self.added = {name: column[order] for name, column in rows.values.items() if name not in bound}
        self.filters: list[Factor] = []
        self.rest = 1.0  # the most that the factors after the list can give

    def prefixes(self, rows: Bindings, needed: Floats) -> tuple[Ints, Ints]:
        """Where each row's partners begin, and how many of them have about the chance that it needs, or more."""
        label = find(self.keys, ravel(rows.table(self.shared), self.shape))
        surprise = -np.log(np.maximum(needed, math.exp(-_DEEPEST))) + 1e-5
        first = self.first[label]
        last = np.searchsorted(self.ranks, label * (_DEEPEST + 2) + surprise, "right")
        return first, np.where(label < 0, 0, np.maximum(last - first, 0))


class Search:
    """A search for the groundings of one conjunction whose mass is above `floor`, which its user may raise.

    The mass is the product of the literals' chances or, if it is `linear`, Łukasiewicz's 1 − Σ (1 − chance).

    Attributes:
        effort: The rows of joins that it may still make.
        is_complete: Whether it has passed over nothing above the floor.
    """

    def __init__(
        self, factors: Sequence[Factor], sizes: Mapping[str, int], linear: bool, floor: float, effort: int
    ) -> None:
        self.factors, self.sizes, self.linear = factors, sizes, linear
        self.floor, self.effort, self.is_complete = floor, effort, True

    def chunks(self, rng: np.random.Generator, clock: Clock) -> Iterator[tuple[Bindings, Floats]]:
        """The groundings and their masses, roughly from the heaviest on."""
        if self._best(self.factors) > self.floor:
            ground = [each for each in self.factors if not each.names]
            rows, mass = self._filtered(Bindings({}, np.ones(1, np.int8)), np.ones(1), ground)
            yield from self._extended(rows, mass, list(self._levels(rng)), clock)

    def _both(self, left: Floats | float, right: Floats | float) -> Floats:
        return np.maximum(left + (right - 1), 0) if self.linear else np.multiply(left, right)

    def _best(self, factors: Sequence[Factor]) -> float:
        most = [each.chances.most for each in factors]
        return max(1 + sum(own - 1 for own in most), 0.0) if self.linear else math.prod(most)

    def _levels(self, rng: np.random.Generator) -> Iterator[_Level]:
        """Each level takes the factor that gives a row the least mass of partners."""
        waiting, bound = [each for each in self.factors if each.names], set()

        def partners(factor: Factor) -> float:
            pairs = zip(factor.terms, factor.chances.tying.shape, strict=True)
            return factor.chances.total / math.prod(
                n for term, n in pairs if term not in factor.names - bound
            )

        while waiting:
            factor = min(waiting, key=partners)
            if likely := factor.chances.likely:
                rows, kept = Bindings.matching(factor.terms, likely[0])
                chances, waiting = likely[1][kept], [each for each in waiting if each is not factor]
                self.is_complete &= likely[2]
            else:
                name = min(factor.names - bound)
                chances = np.ones(self.sizes[name])
                rows = Bindings({name: np.arange(len(chances))}, chances)
            level = _Level(rows, chances, bound, self.sizes, rng)
            bound |= set(rows.values)
            level.rest, level.filters = self._best(waiting), [each for each in waiting if each.names <= bound]
            waiting = [each for each in waiting if not each.names <= bound]
            yield level

    def _filtered(self, rows: Bindings, mass: Floats, filters: Sequence[Factor]) -> tuple[Bindings, Floats]:
        for terms, chances in filters:
            mass = self._both(mass, numbers_at(chances.tying, chances.numbers, rows.table(terms)))
        kept = np.flatnonzero(mass > self.floor)
        return rows.take(kept), mass[kept]

    def _extended(
        self, rows: Bindings, mass: Floats, levels: list[_Level], clock: Clock
    ) -> Iterator[tuple[Bindings, Floats]]:
        if not levels:
            yield rows, mass
            return
        level, taken = levels[0], np.zeros(len(mass), np.int64)
        floor, first, ends = -1.0, taken, taken
        while len(rows):
            if self.floor > floor:
                floor, best = self.floor, self._both(mass, level.rest)
                needed = floor + 1 - best if self.linear else floor / np.maximum(best, 1e-300)
                first, ends = level.prefixes(rows, np.minimum(needed, 2.0))
                ends = ends * (best > floor)
            left = np.maximum(ends - taken, 0)
            lengths = np.diff(np.minimum(starts(left), _CHUNK))
            if not lengths.any():
                return
            if self.effort <= 0:
                self.is_complete = False
                return
            clock.check()
            row, place = runs(first + taken, lengths)
            taken, self.effort = taken + lengths, self.effort - len(row)
            joined = rows.take(row, {name: column[place] for name, column in level.added.items()})
            found = self._filtered(joined, self._both(mass[row], level.chances[place]), level.filters)
            yield from self._extended(*found, levels[1:], clock)
