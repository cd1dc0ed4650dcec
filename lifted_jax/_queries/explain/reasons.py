"""What `explain` returns, and how the scores of a variable's states become pushes on one of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, overload

import numpy as np
import scipy

from lifted_jax._arrays import Bools, Floats, Ints, join, starts, totals
from lifted_jax._errors import Contradiction, require
from lifted_jax._tables import table

_PRINTED = 20  # reasons
_ROUNDING = 1e-14  # of the scores whose difference is a push
SOFT_EVIDENCE, RIVALS = "soft evidence", "exactly one state"  # in place of a formula
BEST_WORLD = "map"  # in place of a source of marginals


class Reason(NamedTuple):
    """One grounding of a formula, and what it adds to an atom's log-odds."""

    nats: float
    formula: str
    grounding: str


class Texts(NamedTuple):
    """The groundings of one formula, as a format string and a column of words for each of its fields."""

    formula: str
    template: str
    words: Sequence[Any] = ()

    def grounding(self, row: int) -> str:
        return self.template.format(*(column[row] for column in self.words))


def escaped(text: Any) -> str:
    """The text as a format string with no field."""
    return str(text).replace("{", "{{").replace("}", "}}")


class Scores(NamedTuple):
    """What some groundings score in each state of one variable: `value` at a `row` and a `state`, and else `rest`."""

    texts: Texts
    rest: Floats
    row: Ints
    state: Ints
    value: Floats


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Sequence[Reason]):
    """The reasons for and against an atom, with the largest push in either direction first.

    Attributes:
        atom: What is explained.
        observed: Its truth in the evidence, which the reasons leave aside, or None.
        marginals_from: What gave the marginals of the other atoms, or None if the evidence decides all that matter.
    """

    atom: str
    observed: bool | None
    marginals_from: str | None
    _texts: Sequence[Texts]
    _nats: Floats
    _places: Ints  # each reason's texts, and its row in them

    @property
    def total(self) -> float:
        """The sum of the nats. If `marginals_from` is None, it is the atom's log-odds given the other evidence."""
        return float(self._nats.sum())

    def __len__(self) -> int:
        return len(self._nats)

    @overload
    def __getitem__(self, index: int) -> Reason: ...
    @overload
    def __getitem__(self, index: slice) -> list[Reason]: ...
    def __getitem__(self, index: int | slice) -> Reason | list[Reason]:
        if isinstance(index, slice):
            return [self[own] for own in range(len(self))[index]]
        number, row = self._places[index]
        texts = self._texts[number]
        return Reason(float(self._nats[index]), texts.formula, texts.grounding(row))

    def to_pandas(self) -> Any:
        """A frame with a row for each reason, and the columns `nats`, `formula` and `grounding`."""
        return require("pandas", "plot").DataFrame(self[:], columns=Reason._fields).astype({"nats": float})

    def _caption(self) -> str:
        text = f"{self.atom}: {round(self.total, 12) + 0:+.4g} nats from {len(self):,} reason{'s' * (len(self) != 1)}"
        if self.marginals_from == BEST_WORLD:
            text += ", in the best world"
        elif self.marginals_from:
            text += f", at the others' marginals ({self.marginals_from})"
        if self.observed is not None:
            text += f", apart from the evidence that it is {str(self.observed).lower()}"
        return text

    def __repr__(self) -> str:
        lines = [f"{reason.nats:+10.4g}  {_shown(reason)}" for reason in self[:_PRINTED]]
        if len(rest := self._nats[_PRINTED:]):
            lines.append(f"{rest.sum():+10.4g}  from {len(rest):,} more")
        return "\n".join([self._caption(), *lines])

    def _repr_html_(self) -> str:
        return table(self._caption(), ((f"{own.nats:+.4g}", _shown(own)) for own in self), len(self))


def _shown(reason: Reason) -> str:
    """A grounding shows its own formula, but for the reasons that have none."""
    is_plain = reason.formula not in (SOFT_EVIDENCE, RIVALS)
    return reason.grounding if is_plain else f"{reason.formula}: {reason.grounding}"


class Pushes:
    """The scores of all the groundings on one variable, each as a finite part and whether it is broken."""

    def __init__(self, scores: Sequence[Scores], allowed: Bools) -> None:
        self._texts, self._allowed = [own.texts for own in scores], allowed
        self._first = starts(np.array([len(own.rest) for own in scores], np.int64))
        self._row = join(own.row + first for own, first in zip(scores, self._first, strict=False))
        self._state = join(own.state for own in scores)
        rest, value = (join((getattr(own, name) for own in scores), float) for name in ("rest", "value"))
        self._rest_breaks = rest == -np.inf
        self._breaks = 1.0 * (value == -np.inf) - self._rest_breaks[self._row]
        self._change = np.nan_to_num(value, neginf=0) - np.nan_to_num(rest, neginf=0)[self._row]
        self._size = totals(self._row, np.abs(np.nan_to_num(value, neginf=0)), len(rest))
        broken = totals(self._state, self._breaks, len(allowed)) + self._rest_breaks.sum()
        by_state = totals(self._state, self._change, len(allowed))
        self.by_state = np.where(allowed & (broken == 0), by_state, -np.inf)

    def _mean(self, values: Floats, shares: Floats) -> Floats:
        return totals(self._row, values * shares[self._state], len(self._rest_breaks))

    def _broken_in(self, states: Bools) -> Floats:
        """In how many of these states each grounding is broken."""
        return self._mean(self._breaks, states) + self._rest_breaks * states.sum()

    def explanation(self, state: int, atom: str, observed: bool | None, source: str | None) -> Explanation:
        """The pushes on one state, against its rivals in proportion to their odds.

        The log of the rivals' total is their mean score plus their entropy, so that is one more reason.
        """
        is_own = np.arange(len(self._allowed)) == state
        rivals = self._allowed & ~is_own
        possible = rivals & (self.by_state > -np.inf)
        shares = rivals / max(rivals.sum(), 1)
        if possible.any():
            shares = scipy.special.softmax(np.where(possible, self.by_state, -np.inf))
        nats = self._mean(self._change, is_own - shares)
        nats[np.abs(nats) <= _ROUNDING * self._size] = 0
        if not possible.any():
            nats[self._broken_in(rivals) > 0] = np.inf
        nats[self._broken_in(is_own) > 0] = -np.inf
        count = int(possible.sum())
        share = -scipy.special.entr(shares).sum() if count else 0 if rivals.any() else np.inf
        nats = np.append(nats, share)
        texts = [*self._texts, Texts(RIVALS, f"{escaped(atom)} has {count or 'no'} possible rivals")]
        order = np.argsort(-np.abs(nats), kind="stable")[: np.count_nonzero(nats)]
        number = np.searchsorted(self._first, order, "right") - 1
        places = np.column_stack([number, order - self._first[number]])
        found = Explanation(atom, observed, source, texts, nats[order], places)
        if not (self.by_state > -np.inf).any():
            hard = (repr(own.grounding) for own in found[:4] if np.isinf(own.nats))
            cause = f"{atom} can be neither true nor false, under {' and '.join(hard)}"
            raise Contradiction(f"contradictory evidence: {cause}")
        return found
