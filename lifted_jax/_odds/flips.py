"""The effects of atoms on the formulas that sparse products cannot count, by the joins of pseudo-likelihood."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lifted_jax._arrays import Floats, Ints, find_rows
from lifted_jax._errors import LimitError
from lifted_jax._learn.changes import ways_to, with_variable
from lifted_jax._learn.decided import WorldGrounder
from lifted_jax._learn.templates import HARD, Template, relation_of, templates_of
from lifted_jax._models import logic
from lifted_jax._models.atoms import Family
from lifted_jax._models.logic import Atom, Term
from lifted_jax._rules.effects import BodyFlips, Effects, World
from lifted_jax._runtime.clock import Clock

_WANTED = "#wanted"  # the relation that holds the patterns' constants


class JoinedFlips(BodyFlips):
    """The effects of one predicate's atoms on formulas of any form."""

    def __init__(self, world: World, family: Family, across: tuple[int, ...]) -> None:
        super().__init__(world, family, across)
        self._templates = self._templates_of(self.joined)

    def effects(self, given: Ints, weights: Floats) -> Effects:
        effects = super().effects(given, weights)
        for template in self._templates:
            self._by_joins(template, given, weights, effects)
        return effects

    def _too_wide(self, number: int, head: Atom, given: Ints, weights: Floats, effects: Effects) -> None:
        for template in self._templates_of([number]):
            self._by_joins(template, given, weights, effects, head)

    def _templates_of(self, numbers: list[int]) -> list[Template]:
        """The templates of some formulas, with the positions that their weights have in the model."""
        formulas, positions = [self.world.formulas[i] for i in numbers], self.world.positions[numbers]
        positions = np.append(positions[positions != HARD], HARD)
        templates = templates_of(replace(self.world.atoms.theory, formulas=tuple(formulas)), Clock(math.inf))
        return [replace(own, positions=positions[own.positions]) for own in templates]

    def _by_joins(
        self, template: Template, given: Ints, weights: Floats, effects: Effects, head: Atom | None = None
    ) -> None:
        """Adds a template's effects, or those that come through one `head` of its formula.

        Patterns whose joins are past the limit together are halved.
        """
        waiting = [np.arange(len(given))]
        while waiting:
            own = waiting.pop()
            try:
                changes = list(self._changes(template, given[own], weights, head))
            except LimitError:
                if len(own) == 1:
                    raise
                waiting += np.array_split(own, 2)
                continue
            for sign, rows, columns, counts in changes:
                np.add.at(effects.of(template.formula.hard, sign), (own[rows], columns), counts)

    def _changes(
        self, template: Template, given: Ints, weights: Floats, head: Atom | None
    ) -> Iterator[tuple[int, Ints, Ints, Floats]]:
        """The groundings that are gained and lost: a sign, and the patterns, constants and weighted counts."""
        family, formula, types = self.family, template.formula, self.family.predicate.types
        grounder = WorldGrounder(self.world.atoms, HARD, Clock(math.inf))
        shape = tuple(family.shape[axis] for axis in self.down)
        grounder.relations[_WANTED] = relation_of(shape, given)
        state: dict[int, Term] = {axis: f"#at{axis}" for axis in family.predicate.exclusive}
        for key, is_first in ways_to(formula, family, None):
            terms = key | state
            if head and any(head.terms[axis] != term for axis, term in key.items()):
                continue
            added = {str(term): types[axis] for axis, term in terms.items() if term == f"#at{axis}"}
            names = [term for term in dict.fromkeys(terms.values()) if isinstance(term, str)]
            is_wanted = Atom(_WANTED, tuple(terms[axis] for axis in self.down))
            before, after = (with_variable(formula.tree, family, [key], own) for own in (None, state))
            for sign, true, false in ((1, after, before), (-1, before, after)):
                tree = logic.conjoin(is_wanted, is_first, true, logic.negate(false))
                found, member = template.where_true(grounder, tree, names, added)
                if not len(found):
                    continue
                columns = found.table(terms[axis] for axis in self.across)
                rows = find_rows(given, found.table(is_wanted.terms)) if shape else np.zeros(len(found), int)
                scale = 1 if formula.hard else sign * weights[template.positions[member]]
                counts = scale * found.count.astype(float) * (columns == columns[:, :1]).all(1)
                yield sign, rows, columns[:, 0], counts
