"""The least fixed point of linear rules as an automaton, by frontier-based search.

It reads the atoms and the rules' conditions in turn. Its state says which of the atoms still in use are true, and
which of those derive which. A true atom may be forgotten once it is derived, or would be by another that is still
in use, since that one has to be derived in its turn.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Ints, classes
from lifted_jax._ground.graph import NO_STATE
from lifted_jax._ground.horn import NO, YES
from lifted_jax._runtime.clock import Clock

# A state has a mask for each atom in use: 0 if it is false, this bit if it is derived, and else a bit for each
# true atom that would derive it, itself included.
_SLOTS = 15
_DERIVED = np.uint16(1 << _SLOTS)


class Transition(NamedTuple):
    """The next state, by the state and by the truth of one variable. It is `NO_STATE` where the rules are broken."""

    key: int
    values: Ints


def _frontiers(place: Ints, tails: Ints, heads: Ints) -> Ints:
    """How many atoms are in use at each place of an order."""
    last = place.copy()
    for ends in (tails, heads):
        np.maximum.at(last, ends, np.maximum(place[tails], place[heads]))
    return np.arange(1, len(place) + 1) - np.cumsum(np.bincount(last + 1, minlength=len(place)))[: len(place)]


def _places(count: int, tails: Ints, heads: Ints) -> Ints:
    """The atoms' own order or a breadth-first one, whichever keeps fewer in use."""
    links = sparse.csr_array((np.ones(len(tails)), (tails, heads)), (count, count))
    swept = np.argsort(sparse.csgraph.reverse_cuthill_mckee(links + links.T, True))
    orders = np.arange(count), swept, count - 1 - swept
    return min(orders, key=lambda place: (4.0 ** _frontiers(place, tails, heads).clip(0, 99)).sum())


class _Search:
    """The states that can be reached. Each row of `masks` is the outcome of one entry of the last transition."""

    def __init__(self, width: int) -> None:
        self.masks, self.alive = np.zeros((1, width), np.uint16), np.ones(1, bool)
        self.truth = np.ones(1, bool)  # of the variable that was read last
        self.keys: list[int] = []
        self.values: list[Ints] = []
        self.entries = 0

    def read(self, key: int) -> None:
        first, label = classes(self.masks[self.alive].astype(np.int64))
        values = np.full(len(self.alive), NO_STATE)
        values[self.alive] = label
        self.keys.append(key)
        self.values.append(values)
        self.masks = np.repeat(self.masks[self.alive][first], 2, 0)
        self.alive, self.truth = np.ones(len(self.masks), bool), np.tile([False, True], len(first))
        self.entries += len(self.masks)

    def holds(self, literal: int) -> np.ndarray:
        if literal < 0:
            return np.full(len(self.alive), literal == YES)
        return self.truth == literal % 2

    def apply(self, literal: int, tail: int | None, head: int) -> None:
        """Applies a rule between two slots, or with no atom in its body."""
        source = self.holds(literal) * (_DERIVED if tail is None else self.masks[:, tail])
        self.alive &= (source == 0) | (self.masks[:, head] != 0)
        self.masks |= (self.masks >> head & 1) * source[:, None]
        np.minimum(self.masks, _DERIVED, out=self.masks)

    def forget(self, slot: int) -> None:
        self.alive &= self.masks[:, slot] != 1 << slot
        self.masks[:, slot] = 0
        self.masks &= ~np.uint16(1 << slot)

    def reduced(self) -> list[Transition] | None:
        """The transitions once the states with equal futures are one, or None if nothing is accepted."""
        found, label = [], np.zeros(1, np.int64)
        for key, values in zip(
            self.keys[::-1], [np.where(self.alive, 0, NO_STATE), *self.values[:0:-1]], strict=True
        ):
            rows = np.append(label, NO_STATE)[values].reshape(-1, 2)
            if not (is_open := (rows != NO_STATE).any(1)).any():
                return None
            label = np.full(len(rows), NO_STATE)
            first, label[is_open] = classes(rows[is_open] + 1)
            found.append(Transition(key, rows[is_open][first]))
        return found[::-1]


def automaton(
    literals: Ints, tails: Ints, heads: Ints, conditions: Ints, most: float, clock: Clock
) -> list[Transition] | None:
    """The transitions that accept just the least fixed points, or None if they would have over `most` entries.

    The list is empty if there is no such fixed point.

    Args:
        literals: Of the atoms, none of which is `NO`. At least one of these or of the conditions is no constant.
        tails: The one atom in each rule's body, or `YES`.
        conditions: The one other literal in each rule's body.
    """
    assert NO not in literals
    others = np.where(tails == YES, heads, tails)
    place = _places(len(literals), others, heads)
    widths = _frontiers(place, others, heads)
    if widths.max() > _SLOTS:
        return None
    # Rules with one condition are applied together. Those of the oldest atom go first, so that it can be forgotten.
    due: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for rule in np.argsort(np.minimum(place[others], place[heads]), kind="stable").tolist():
        due[int(max(place[others[rule]], place[heads[rule]]))][int(conditions[rule]) // 2].append(rule)
    left = np.bincount(np.append(others, heads), minlength=len(literals))
    reads = int((literals >= 0).sum()) + sum(key >= 0 for own in due.values() for key in own)
    search, slots = _Search(int(widths.max())), {}
    for here, atom in enumerate(np.argsort(place).tolist()):
        slots[atom] = min(set(range(_SLOTS)) - set(slots.values()))
        if literals[atom] >= 0:
            search.read(int(literals[atom]) // 2)
        search.masks[search.holds(int(literals[atom])), slots[atom]] = 1 << slots[atom]
        for key, rules in due[here].items():
            clock.check()
            if key >= 0:
                search.read(key)
            # The levels that are left are seldom a third as wide as this one, on average.
            if search.entries + len(search.masks) * (reads - len(search.keys)) / 3 > most:
                return None
            for rule in rules:
                search.apply(conditions[rule], slots.get(tails[rule]), slots[heads[rule]])
                for own in others[rule], heads[rule]:
                    left[own] -= 1
                    if not left[own]:
                        search.forget(slots.pop(own))
            if not search.alive.any():
                return []
    return search.reduced() or []
