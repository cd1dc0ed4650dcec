"""Formulas that differ only in constants as one template, which meets a database in one join.

The tuples of constants are a relation like any other, so the join can begin with the facts. Its cost then
follows the data, and not the number of formulas.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from lifted_jax import _limits
from lifted_jax._arrays import Floats, Ints, classes, columns, find_rows, ravel, runs, starts
from lifted_jax._ground.clauses import Grounder, breaks
from lifted_jax._ground.grounding import weight_positions
from lifted_jax._ground.schemas import MEMBER, Schema, schemas
from lifted_jax._learn.decided import WorldGrounder
from lifted_jax._models import logic
from lifted_jax._models.atoms import Atoms, Relation
from lifted_jax._models.bindings import Bindings
from lifted_jax._models.logic import EQUALS, Atom, Tree
from lifted_jax._models.theory import FALSE, TRUE, Formula, Theory
from lifted_jax._runtime.clock import Clock

HARD = -1  # the position of a hard formula's weight
_MEMBERS = "#members"  # the relation that holds a template's tuples of constants


def relation_of(shape: tuple[int, ...], true: Ints) -> Relation:
    """The relation that holds just these distinct rows."""
    return Relation.of(shape, FALSE, ravel(true, shape), np.full(len(true), TRUE))


@dataclass(frozen=True, eq=False)
class Template:
    """A formula with *gaps*, which are variables that stand for constants.

    Attributes:
        gaps: The type of each.
        constants: The distinct rows that fill them.
        members, positions: The formulas and the positions of their weights, ordered by row.
        first: Where each row's members begin.
    """

    formula: Formula
    gaps: dict[str, str]
    constants: Ints
    members: list[Formula]
    positions: Ints
    first: Ints

    def residuals(
        self, grounder: Grounder, tree: Tree, keep: list[str], added: dict[str, str] | None = None
    ) -> dict[Tree, list[Bindings]]:
        """What the evidence leaves of a tree on the formula's variables and the `added` ones, for all members."""
        shape = tuple(len(grounder.atoms.theory.domains[kind]) for kind in self.gaps.values())
        types, start = {**self.formula.types, **(added or {})}, None
        if math.prod(shape) > _limits.ATOM_KEYS:  # too many for a relation to number
            ones = np.ones(len(self.constants), np.int64)
            start = Bindings(dict(zip(self.gaps, self.constants.T, strict=True)), ones)
        elif self.gaps:
            grounder.relations[_MEMBERS] = relation_of(shape, self.constants)
            tree, types = logic.conjoin(Atom(_MEMBERS, tuple(self.gaps)), tree), types | self.gaps
        keep = [*self.gaps, *keep, *self.scaling(grounder)]
        return grounder.condition(replace(self.formula, tree=tree, types=types), start, keep)

    def scaling(self, grounder: Grounder) -> list[str]:
        """The variables that the formula's multiplier depends on."""
        return logic.free_variables(logic.conjoin(*grounder.atoms.theory.multipliers(self.formula)))

    def where_true(
        self, grounder: Grounder, tree: Tree, keep: list[str], added: dict[str, str] | None = None
    ) -> tuple[Bindings, Ints]:
        """The tree's true groundings, counted by the variables to `keep` and by member, and each row's member."""
        return self.by_member(grounder, self.residuals(grounder, tree, keep, added).get(True, []), keep)

    def by_member(self, grounder: Grounder, parts: list[Bindings], keep: list[str]) -> tuple[Bindings, Ints]:
        """The sum of some parts of the latest residuals, by the variables to `keep` and by member.

        A grounding counts as the formula's multiplier, if it has one.
        """
        names = list(dict.fromkeys([*self.gaps, *keep]))
        if not parts:
            nothing = np.zeros(0, np.int64)
            return Bindings(dict.fromkeys(names, nothing), nothing), nothing
        summed = [name for name in self.scaling(grounder) if name not in names]
        found = grounder.conditioner.expand(parts, names + summed)
        found = grounder.multiplied(found, grounder.atoms.theory.multipliers(self.formula))
        found = Bindings.total([found], names) if summed else found
        row = find_rows(self.constants, found.table(self.gaps)) if self.gaps else np.zeros(len(found), int)
        # Rows that are no member's cancel, but only over all the parts.
        found, row = (
            (found, row) if (row >= 0).all() else (found.take(np.flatnonzero(row >= 0)), row[row >= 0])
        )
        owner, member = runs(self.first[row], self.first[row + 1] - self.first[row])
        return found.take(owner), member


def _template(schema: Schema, theory: Theory) -> Template:
    """A gap that has one constant in all members is filled, and gaps that always agree are one."""
    formula, kinds = schema.formula, {}
    for atom in logic.atoms(formula.tree):
        relation = theory.predicates.get(atom.predicate) or theory.computed.get(atom.predicate)
        types = relation.types if relation else [atom.predicate.removeprefix(EQUALS)] * 2
        kinds.update(zip(atom.terms, types, strict=True))
    terms, named = {}, {}
    for gap, column in schema.rows.values.items():
        if gap != MEMBER:
            varies = column.min() < column.max()
            terms[gap] = named.setdefault((kinds[gap], column.tobytes()), gap) if varies else int(column[0])
    gaps = {gap: kinds[gap] for gap in named.values()}
    table = columns([schema.rows.values[gap] for gap in gaps], len(schema.members))
    distinct, row = classes(table) if gaps else (np.zeros(1, int), np.zeros(len(table), int))
    order = np.argsort(row, kind="stable")
    formula = replace(formula, tree=logic.substitute(formula.tree, terms))
    members = [schema.members[i] for i in order]
    return Template(
        formula, gaps, table[distinct], members, schema.positions[order], starts(np.bincount(row))
    )


def templates_of(theory: Theory, clock: Clock) -> Iterator[Template]:
    """The templates of all of a theory's formulas."""
    for schema in schemas(
        zip(theory.formulas, weight_positions(theory, HARD, multiplied=True), strict=True), clock
    ):
        clock.check()
        yield _template(schema, theory)


def check_constraints(templates: list[Template], atoms: Atoms, clock: Clock) -> None:
    """Refuses a world that breaks a hard formula."""
    grounder = Grounder(atoms, HARD, clock)
    for template in (own for own in templates if own.formula.hard):
        if len(broken := template.where_true(grounder, logic.negate(template.formula.tree), [])[1]):
            raise breaks(template.members[broken[0]])


def true_counts(templates: list[Template], atoms: Atoms, count: int, clock: Clock) -> Floats:
    """The true groundings of each of `count` soft formulas, where the evidence decides every atom."""
    grounder, counts = WorldGrounder(atoms, HARD, clock), np.zeros(count)
    for template in (own for own in templates if not own.formula.hard):
        found, member = template.where_true(grounder, template.formula.tree, [])
        counts[template.positions[member]] = found.count
    return counts
