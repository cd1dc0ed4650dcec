"""A network's factors as the diagram's compiler reads them: one variable at a time, in any order.

What is known of a table for good is a *form* for each entry. `NEVER` is forbidden, 0 is zero, and entries of one table
with the same form are always equal. Only that is used, so a diagram serves whatever numbers the other entries have.
"""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Bools, Ints, classes
from lifted_jax._program.diagram import Automaton
from lifted_jax._program.network import Network

NEVER = -1


class Pattern:
    """A pattern is the forms of a table, or of a count, which many factors may share.

    Attributes:
        forbids: Whether some entry is forbidden.
        scores: Whether some entry that is allowed may be other than 0.
    """

    def __init__(self, forms: Ints, is_count: bool = False) -> None:
        self.forms, self.is_count = forms, is_count
        self.forbidden: Bools = forms == NEVER
        self.forbids, self.scores = bool(self.forbidden.any()), bool((forms > 0).any())
        self._moves: dict[Hashable, list[Ints]] = {}

    def _entries(self) -> Ints:
        """For each entry, the flat position of the first with its form.

        A count's forbidden entries have `NEVER`. A table's are never reached, so they pass for an allowed one.
        """
        first, label = classes(self.forms.ravel().astype(np.int64))
        filler = NEVER if self.is_count else self.forbidden.argmin()
        return np.where(self.forbidden, filler, first[label].reshape(self.forms.shape))

    def moves(self, axes: tuple[int, ...], hard: bool = False) -> list[Ints]:
        """The least automaton that reads the axes in this order, as the next state by place, state and value.

        It starts in state 0, and is in `NEVER` once every entry that is left is forbidden. It ends in an entry's flat
        position or, if only what is `hard` is asked for, in 0.
        """
        key = len(axes) if self.is_count else axes, hard
        if key not in self._moves:
            labels = -self.forbidden.astype(np.int64) if hard else self._entries()
            labels = np.append(labels, NEVER) if self.is_count else labels.transpose(axes)
            found = []
            for place in reversed(range(len(axes))):
                if self.is_count:  # no more ones than places can have been read
                    rows = np.column_stack([labels[:-1], labels[1:]])[: place + 1]
                else:
                    rows = labels.reshape(-1, self.forms.shape[axes[place]])
                is_live = (rows != NEVER).any(1) | (place == 0)
                first, label = classes(rows[is_live])
                labels = np.full(len(rows) + self.is_count, NEVER)
                labels[: len(rows)][is_live] = label
                found.append(rows[is_live][first].astype(np.int32))
            self._moves[key] = found[::-1]
        return self._moves[key]

    def fixed_axes(self) -> list[int]:
        """The axes on which the other axes leave at most one state."""
        if self.is_count or not self.forbids:
            return []
        return [axis for axis in range(self.forms.ndim) if (~self.forbidden).sum(axis).max() <= 1]


class Factor(NamedTuple):
    """A factor on one variable or more. A function has no group, and an automaton has no pattern either."""

    scope: list[int]
    pattern: Pattern | None
    group: int = -1
    item: int = -1
    automaton: Automaton | None = None

    @property
    def is_unary(self) -> bool:
        return len(self.scope) == 1 and self.pattern is not None and not self.pattern.is_count


def table_entries(network: Network) -> float:
    """The entries of the distinct tables, each of which the compiler goes through."""
    own = sum(
        (g.rows.max(initial=0) + 1.0) * math.prod(network.shape(g)) for g in network.groups if len(g.rows)
    )
    counted = sum(group.scopes.shape[1] * group.counts for group in network.groups)
    return own + counted + sum(math.prod(function.shape) for function in network.functions)


def factors_of(network: Network, forms: Sequence[Ints | None], automata: Sequence[Automaton]) -> list[Factor]:
    """The factors that the diagram depends on. A group with None for its forms has entries that are all free."""
    found = []
    for number, (group, known) in enumerate(zip(network.groups, forms, strict=True)):
        if not group.scopes.size:
            continue
        shape, is_count = network.shape(group), bool(group.counts)
        if known is None:
            patterns = [Pattern(1 + np.arange(math.prod(shape)).reshape(shape), is_count)]
            label = np.zeros(len(group.rows), np.int64)
        else:
            flat = known.reshape(len(known), -1)
            first, label = classes(flat.clip(None, 0) if len(shape) == 1 and not is_count else flat)
            patterns, label = [Pattern(known[row], is_count) for row in first.tolist()], label[group.rows]
        for item, (scope, own) in enumerate(zip(group.scopes.tolist(), label.tolist(), strict=True)):
            pattern = patterns[own]
            if len(scope) == 1 or is_count or pattern.forbids or pattern.scores:
                found.append(Factor(scope, pattern, number, item))
    for function in network.functions:
        pattern = Pattern(-(~function.table()).astype(np.int8))
        found += [Factor(scope, pattern) for scope in function.scopes.tolist()]
    return found + [Factor(np.asarray(own.scope).tolist(), None, automaton=own) for own in automata]
