"""Finds where the field differs within a cell: on the atoms, and the whole lines, that joins of likely atoms push on.

This only chooses a tying, so nothing that it misses or misjudges can make a bound false.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Floats, Ints, classes, find, join, ravel, totals, unravel
from lifted_jax._models.bindings import Bindings
from lifted_jax._models.logic import Term
from lifted_jax._rules.listings import Listing, Named
from lifted_jax._rules.model import Literal
from lifted_jax._rules.products import Product
from lifted_jax._rules.tying import Tying
from lifted_jax._runtime.clock import Clock

_RARE = 0.05  # A literal that holds for a smaller share of the atoms is joined. Any other is looked up.
_LIKELY = 0.01  # A rare literal is joined only where it has this probability.
_JOINED = 3_000_000  # rows of one join. Past that, the hubs are left out.
_ROW = "#row"


class Pushes(NamedTuple):
    """What the joint terms add to a predicate's log-odds, besides what they add everywhere.

    Attributes:
        flat: Some unlisted atoms, each with its own `amount`.
        lines: By tied axis, the mean amount on the atoms of each constant. A key goes on to the untied axes' constants.
    """

    flat: Ints
    amounts: Floats
    lines: dict[int, tuple[Ints, Floats]]


class _Factor(NamedTuple):
    """The rows at which a factor of a product is not negligible, with its value as their count."""

    rows: Bindings
    named: Named


class PushFinder:
    """Joins the other factors of a product, to see how they push on the atoms of one literal.

    It is given each predicate's probabilities as a vector, of the cells' and then the listed atoms'.
    """

    def __init__(self, tyings: Mapping[str, Tying], chances: Mapping[str, Floats]) -> None:
        self.tyings, self.chances = tyings, chances
        self.shares = {
            name: float(chances[name] @ np.append(own.unlisted(), np.ones(len(own.listed))))
            / max(math.prod(own.shape), 1)
            for name, own in tyings.items()
        }
        self.factors: dict[Literal, _Factor] = {}

    def on(self, name: str, terms: Sequence[tuple[Product, Floats]], clock: Clock) -> Pushes:
        """The pushes of some products, each with the weights of its rule's rows."""
        tying, found = self.tyings[name], defaultdict(list)
        tied = [axis for axis, own in enumerate(tying.classes) if own is not None]
        untied = [axis for axis in range(len(tying.shape)) if axis not in tied]
        for product, weights in terms:
            for at in (at for at, each in enumerate(product.literals) if each.predicate == name):
                clock.check()
                hole = product.literals[at].terms
                for rows in self._rows(product, weights, at):
                    bound = [axis for axis in tied if _is_bound(hole[axis], rows)]
                    if bound == tied:
                        found[None].append(_summed([(ravel(rows.table(hole), tying.shape), rows.count)]))
                        continue
                    for axis in bound:
                        axes = [axis, *untied]
                        keys = ravel(rows.table(hole[i] for i in axes), [tying.shape[i] for i in axes])
                        others = math.prod(tying.shape[i] for i in bound if i != axis)
                        found[axis].append(_summed([(keys, rows.count / others)]))
        flat, amounts = _summed(found.pop(None, []))
        is_new = find(tying.listed, flat) < 0
        return Pushes(flat[is_new], amounts[is_new], {axis: _summed(own) for axis, own in found.items()})

    def _rows(self, product: Product, weights: Floats, at: int) -> Iterator[Bindings]:
        """Bindings of some of a literal's variables, with the push on each of its atoms that fit as their count."""
        hole, others, sizes = product.literals[at], list(product.literals), product.sizes
        del others[at]
        weights = product.coefficient * (1 if hole.truth else -1) * weights
        rare = [each for each in others if self._share(each) < _RARE]
        common = [each for each in others if each not in rare]
        factors = [_factor(product.weight, product.rule.rows, weights, sizes)]
        factors += [self._likely(each, sizes) for each in rare]
        rows, free = _joined(factors), _variables(hole)
        variants = [(rows, common)]
        if missing := free - set(rows.values):
            # A literal that nearly always holds still tells apart the atoms at which it fails.
            for place, each in enumerate(common):
                if free <= _variables(each) and self._share(each) > 1 - _RARE and len(free) > 1:
                    failing = self._likely(each._replace(truth=not each.truth), sizes)
                    variants.append((-_joined([*factors, failing]), common[:place] + common[place + 1 :]))
            for name in sorted(missing) if missing == free else ():
                if any(_variables(each) == {name} for each in common) and len(rows) * sizes[name] <= _JOINED:
                    variants.append((rows.expanded([name], sizes), common))
        pairs = zip(hole.terms, self.tyings[hole.predicate].classes, strict=True)
        needed = sorted(
            {str(t) for t, own in pairs if t in free and (own is None or hole.terms.count(t) > 1)}
        )
        for rows, looked_up in variants:
            if 0 < len(rows) * math.prod(sizes[n] for n in needed if n not in rows.values) <= _JOINED:
                rows = rows.expanded(needed, sizes)
                summed = math.prod(n for name, n in sizes.items() if name not in {*rows.values, *free})
                amounts = rows.count * float(summed)
                for each in looked_up:
                    amounts = amounts * self._chance(each, rows)
                yield Bindings(rows.values, amounts)

    def _share(self, literal: Literal) -> float:
        return self.shares[literal.predicate] if literal.truth else 1 - self.shares[literal.predicate]

    def _chance(self, literal: Literal, rows: Bindings) -> Floats | float:
        name, terms, truth = literal
        if not _variables(literal) <= set(rows.values):
            return self._share(literal)
        chance = self.chances[name][self.tyings[name].place_of(rows.table(terms))]
        return chance if truth else 1 - chance

    def _likely(self, literal: Literal, sizes: Mapping[str, int]) -> _Factor:
        if literal not in self.factors:
            tying, own = self.tyings[literal.predicate], self.chances[literal.predicate]
            own = (own if literal.truth else 1 - own)[0 if tying.is_dense else math.prod(tying.cells) :]
            kept = np.flatnonzero(own > _LIKELY)
            rows = unravel(kept, tying.shape) if tying.is_dense else tying.rows[kept]
            self.factors[literal] = _factor(literal.terms, rows, own[kept], sizes)
        return self.factors[literal]


def _variables(literal: Literal) -> set[str]:
    return {term for term in literal.terms if isinstance(term, str)}


def _is_bound(term: Term, rows: Bindings) -> bool:
    return not isinstance(term, str) or term in rows.values


def _summed(parts: Sequence[tuple[Ints, Floats]]) -> tuple[Ints, Floats]:
    keys = join(own for own, _ in parts)
    first, label = classes(keys)
    return keys[first], totals(label, join((own for _, own in parts), np.float64), len(first))


def _factor(terms: Sequence[Term], atoms: Ints, values: Floats, sizes: Mapping[str, int]) -> _Factor:
    rows, kept = Bindings.matching(terms, atoms)
    axes = tuple(rows.values)
    listing = Listing(rows.table(axes), [sizes[name] for name in axes])
    return _Factor(Bindings(rows.values, values[kept]), Named(listing, axes, _ROW))


def _joined(factors: Sequence[_Factor]) -> Bindings:
    """The join of some factors, the smallest first, with the product of their values as the count."""
    rows, waiting = factors[0].rows, list(factors[1:])
    while waiting:
        found = [each.named.runs_of(rows) for each in waiting]
        best = int(np.argmin([lengths.sum() for _, _, lengths in found]))
        factor, (order, first, lengths) = waiting.pop(best), found[best]
        if lengths.sum() > _JOINED and len(rows) > 1:
            by_length = np.argsort(lengths, kind="stable")
            lengths[by_length[np.cumsum(lengths[by_length]) > _JOINED]] = 0
        rows = factor.named.joined(rows, order, first, lengths)
        rows = Bindings(rows.values, rows.count * factor.rows.count[rows.values[_ROW]])
    return rows
