"""Refines the tyings of a model's rules where mean field has most to gain: it lists atoms, and splits classes.

An atom with the field f adds ln(1 + e^f) to the bound. Atoms that share a number lose the gap in Jensen's inequality.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, logit, softmax

from lifted_jax._arrays import Floats, Ints, classes, join, ravel, totals, unique, unravel
from lifted_jax._methods.rules.pushes import Pushes, PushFinder
from lifted_jax._models.theory import TRUE
from lifted_jax._rules.model import RuleModel
from lifted_jax._rules.products import Product, products
from lifted_jax._rules.tying import Numbers, Tying, tying_by
from lifted_jax._rules.unary import unary_part
from lifted_jax._runtime.clock import Clock

_ATOM_GAIN = 1e-7  # nats, for which an atom is listed. It is small, so that unlikely atoms are still ranked.
_SPLIT_GAIN = 0.05  # nats, for which a class is halved
_NEW_CLASSES = 7  # of one argument in one refinement, at most
_MOST_CELLS = 2**20  # of one predicate
_SHORT_AXIS = (
    1024  # constants, up to which an argument that the formulas name, such as a relation, is not tied
)
_LINE_ENTRIES = 4_000_000  # in the table of the fields of one argument's lines
_HARD_WEIGHTS = 4.0  # A hard rule pushes as hard as this many of the largest weight.
_FARTHEST = 80.0  # log-odds


@dataclass(frozen=True, eq=False)
class Guess:
    """A product distribution on a model's rules, as a start for an ascent.

    Attributes:
        terms: The products with several unknown literals, each with the weights of its rule's rows.
        chances: For each predicate, known ones too, those of the cells and then of the listed atoms.
        is_ascended: Whether a cell's number already has the mean of the pushes on its atoms.
        gain: The nats that the last refinement is expected to gain.
        implied: How many of the atoms that it listed are likelier than not.
    """

    model: RuleModel
    terms: Sequence[tuple[Product, Floats]]
    tyings: Mapping[str, Tying]
    chances: Mapping[str, Floats]
    is_ascended: bool = False
    gain: float = 0.0
    implied: int = 0

    @staticmethod
    def first(model: RuleModel, values: Floats, clock: Clock) -> "Guess":
        """The distribution of the unit clauses alone, on the coarsest tyings that hold it."""
        unary, hard = unary_part(model, values, clock), -_HARD_WEIGHTS * np.abs(values[:-2]).max(initial=5.0)
        terms = [
            (each, np.full(len(rule.rows), hard) if rule.hard else values[rule.positions])
            for rule in model.rules
            if rule not in unary.rules and all(rule.sizes.values())
            for each in products(rule, model)
        ]
        tyings, chances = {}, {}
        for name in model.atoms.families:
            if name not in model.unknown:
                tyings[name] = tying_by(model, name, {})
                chances[name] = 1.0 * (tyings[name].status(model.relations[name]) == TRUE)
                continue
            coarse, (tied, listed) = unary.tyings[name], unary.log_odds[name]
            own = softmax(tied, model.exclusive(name)) if model.exclusive(name) else expit(tied)
            tyings[name] = _untied_where_named(coarse, name, [each for each, _ in terms])
            chances[name] = np.append(own, expit(listed))[tyings[name].places_in(coarse)]
        return Guess(model, terms, tyings, chances)

    @property
    def listed(self) -> int:
        return sum(len(self.tyings[name].listed) for name in self.model.unknown)

    def log_odds(self) -> dict[str, Numbers[Any]]:
        found = {}
        for name in self.model.unknown:
            chance, cells = self.chances[name], self.tyings[name].cells
            own = np.log(chance.clip(math.exp(-_FARTHEST))) if self.model.exclusive(name) else _logit(chance)
            found[name] = Numbers(own[: math.prod(cells)].reshape(cells), own[math.prod(cells) :])
        return found

    def ascended(self, chances: Mapping[str, Numbers[Floats]]) -> "Guess":
        found = {name: join(own, np.float64) for name, own in chances.items()}
        return replace(self, chances={**self.chances, **found}, is_ascended=True)

    def refined(self, most: int, clock: Clock, splits: bool = True) -> "Guess":
        """A finer guess, which lists at most `most` more atoms and their mirror images."""
        finder, pushes, gains = PushFinder(self.tyings, self.chances), {}, {}
        for name in (name for name in self.model.unknown if not self.tyings[name].is_dense):
            pushes[name] = own = finder.on(name, self.terms, clock)
            base = self._base(name, own.flat)
            gains[name] = _softplus(base + own.amounts) - _softplus(base) - expit(base) * own.amounts
        every = join(gains.values(), np.float64)
        is_chosen = every > _ATOM_GAIN
        is_chosen[np.argsort(-every, kind="stable")[most:]] = False
        chosen = np.split(is_chosen, np.cumsum([len(own) for own in gains.values()]))
        tyings, chances, gain, implied = dict(self.tyings), dict(self.chances), every[is_chosen].sum(), 0
        for (name, own), kept in zip(pushes.items(), chosen, strict=False):
            coarse, flat = self.tyings[name], own.flat[kept]
            guessed, rows = expit(self._base(name, flat) + own.amounts[kept]), unravel(flat, coarse.shape)
            implied += int(((guessed > 0.5) & (own.amounts[kept] > 0)).sum())
            if name in self.model.symmetric:
                rows, guessed = np.concatenate([rows, rows[:, ::-1]]), np.tile(guessed, 2)
            labels, gained = self._split(name, own, clock) if splits else (coarse.classes, 0.0)
            tyings[name] = Tying(
                coarse.shape, labels, unique(np.append(coarse.listed, ravel(rows, coarse.shape)))
            )
            chances[name] = chances[name][tyings[name].places_in(coarse)]
            chances[name][tyings[name].place_of(rows)] = guessed
            gain += gained
        return replace(self, tyings=tyings, chances=chances, gain=float(gain), implied=implied)

    def _base(self, name: str, flat: Ints) -> Floats:
        tying = self.tyings[name]
        return _logit(self.chances[name][tying.cell_of(unravel(flat, tying.shape))])

    def _split(self, name: str, pushes: Pushes, clock: Clock) -> tuple[tuple[Ints | None, ...], float]:
        """Finer classes for each argument of a predicate, and the nats that they are expected to gain."""
        tying, lines, gain = self.tyings[name], pushes.lines, 0.0
        labels, counts = list(tying.classes), list(tying.cells)
        is_symmetric = name in self.model.symmetric
        if is_symmetric and lines:
            keys, amounts = zip(*lines.values(), strict=True)
            lines = {0: (join(keys), join(amounts, np.float64))}
        for axis, (keys, amounts) in lines.items():
            fields, atoms = self._line_fields(name, axis, keys, amounts)
            room = _MOST_CELLS / math.prod(counts)
            most = min(counts[axis] + _NEW_CLASSES, int(counts[axis] * math.sqrt(room)))
            own = labels[axis]
            assert own is not None
            labels[axis], gained = _halved(own, fields, atoms, most, clock)
            counts[axis], gain = int(labels[axis].max()) + 1, gain + gained  # pyright: ignore
        return (labels[0], labels[0]) if is_symmetric else tuple(labels), gain

    def _line_fields(self, name: str, axis: int, keys: Ints, amounts: Floats) -> tuple[Floats, float]:
        """The field of each constant's line, by the untied constants that are pushed on; and a line's atoms."""
        tying = self.tyings[name]
        labels, size = tying.classes[axis], tying.shape[axis]
        assert labels is not None
        others = tuple(i for i, own in enumerate(tying.classes) if own is not None and i != axis)
        shared = tying.unlisted()
        cells = self.chances[name][: shared.size].reshape(shared.shape)
        means = (cells * shared).sum(others, keepdims=True) / shared.sum(others, keepdims=True).clip(1)
        means = np.moveaxis(means, axis, 0).reshape(tying.cells[axis], -1)
        constant, untied = np.divmod(keys, means.shape[1])
        first, column = classes(untied)
        width = min(len(first), max(_LINE_ENTRIES // size, 1))
        kept = column < width
        table = totals((constant * width + column)[kept], amounts[kept], size * width).reshape(size, width)
        base = _logit(means[:, untied[first[:width]]])
        atoms = math.prod(float(tying.shape[i]) for i in others)
        if self.is_ascended:
            sums, members = np.zeros(base.shape), np.bincount(labels).clip(1)[:, None]
            np.add.at(sums, labels, table)
            # An ascent leaves the log-odds of a cell that is all but certain short of its mean field.
            base -= (members * atoms * expit(-np.abs(base)) > _SPLIT_GAIN) * sums / members
        return table + base[labels], atoms


def _logit(chances: Floats) -> Floats:
    return logit(chances).clip(-_FARTHEST, _FARTHEST)


def _softplus(log_odds: Floats) -> Floats:
    return np.logaddexp(0, log_odds)


def _untied_where_named(tying: Tying, name: str, terms: Sequence[Product]) -> Tying:
    """The tying with a class for each constant of a short argument that some formula names."""
    named = {
        axis
        for product in terms
        for each in product.literals
        for axis, term in enumerate(each.terms)
        if each.predicate == name and (not isinstance(term, str) or term in product.weight)
    }
    for axis in sorted(named):
        finer = replace(tying, classes=(*tying.classes[:axis], None, *tying.classes[axis + 1 :]))
        if tying.shape[axis] <= _SHORT_AXIS and math.prod(finer.cells) <= _MOST_CELLS and not finer.is_dense:
            tying = finer
    return tying


def _halved(labels: Ints, fields: Floats, atoms: float, most: int, clock: Clock) -> tuple[Ints, float]:
    """Splits classes greedily, each at the best threshold of the column whose tying loses the most."""

    def best_cut(members: Ints) -> tuple[float, Ints, Ints]:
        own = fields[members]
        if len(members) < 2 or not own.size:
            return 0.0, members, members
        column = own[:, (_softplus(own).mean(0) - _softplus(own.mean(0))).argmax()]
        order = np.argsort(column, kind="stable")
        sums, low = np.cumsum(column[order]), np.arange(1, len(order))
        high = len(order) - low
        values = low * _softplus(sums[:-1] / low) + high * _softplus((sums[-1] - sums[:-1]) / high)
        # Constants with equal fields stay together.
        cut = int(np.where(np.diff(column[order]) > 0, values, -np.inf).argmax())
        gain = atoms * (values[cut] - len(order) * _softplus(column.mean()))
        return float(gain), members[order[: cut + 1]], members[order[cut + 1 :]]

    count, gained = int(labels.max()) + 1, 0.0
    cuts = [best_cut(np.flatnonzero(labels == label)) for label in range(count)] if count < most else []
    while cuts and len(cuts) < most:
        clock.check()
        best = int(np.argmax([gain for gain, _, _ in cuts]))
        gain, low, high = cuts[best]
        if gain < _SPLIT_GAIN:
            break
        labels, gained = labels.copy(), gained + gain
        labels[high], cuts[best] = len(cuts), best_cut(low)
        cuts.append(best_cut(high))
    return labels, gained
