"""Grounding a theory's formulas: each is rid of its quantifiers, conditioned on the evidence, and encoded."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from lifted_jax._arrays import Ints, grid, join, ravel
from lifted_jax._errors import Contradiction, argument
from lifted_jax._ground.cases import Case, cases_of, merged
from lifted_jax._ground.conditioning import Conditioner
from lifted_jax._ground.fixed_points import FixedPointEncoder
from lifted_jax._ground.functions import (
    FunctionRule,
    as_rule,
    constraint_terms,
    functions_of,
    observed_states,
)
from lifted_jax._ground.graph import ANY_STATE
from lifted_jax._ground.schemas import MEMBER, Schema, schemas
from lifted_jax._models import logic
from lifted_jax._models.atoms import OWN_STATE, Relation
from lifted_jax._models.bindings import Bindings
from lifted_jax._models.definitions import strata
from lifted_jax._models.logic import Atom, Count, Exists, Tree
from lifted_jax._models.theory import FALSE, TRUE, UNKNOWN, Formula

_UNROLLED_ATOMS = 6  # a quantifier this small is written out


def breaks(formula: Formula) -> Contradiction:
    return Contradiction(
        f"contradictory evidence: it breaks the hard formula {formula.text!r}; correct the evidence, open a "
        f"closed predicate ({argument('open')}), or give the formula a weight",
        formula.place,
    )


class Grounder(FixedPointEncoder):
    """Collects the terms of a theory's formulas, given its evidence."""

    groundings = 0  # so far

    def _turn_to(self, formula: Formula) -> None:
        sizes = {name: len(self.atoms.theory.domains[kind]) for name, kind in formula.types.items()}
        self.conditioner = Conditioner(self.relations, sizes, formula.place, self.clock)

    def condition(
        self, formula: Formula, start: Bindings | None = None, keep: Iterable[str] = ()
    ) -> dict[Tree, list[Bindings]]:
        """What the evidence leaves of the formula, as `Conditioner.residuals` gives it."""
        self._turn_to(formula)
        # Bound variables are named apart with a space. A free one counts even if it was simplified away.
        variables = [name for name in formula.types if " " not in name]
        return self.conditioner.residuals(self._unquantify(formula.tree), variables, [MEMBER, *keep], start)

    def size(self, residuals: dict[Tree, list[Bindings]]) -> int:
        """The groundings in what `condition` has just left."""
        size = self.conditioner.expanded_size
        return sum(size(parts, logic.free_variables(tree)) for tree, parts in residuals.items())

    def add_formulas(self, formulas: Iterable[tuple[Formula, int]]) -> None:
        """Adds formulas, each with its weight's position."""
        others, cases, recursive = [], [], []
        for formula, position in formulas:
            if formula.recursive:
                recursive.append(formula)
            elif rule := as_rule(formula, self.atoms):
                cases += self._add_rule(rule, formula)
            else:
                others.append((formula, position))
        for case in merged(cases):
            function, allowed = case.split()
            observed = observed_states(case.scopes, self.atoms)
            self.terms += function.terms(observed, self.hard)
            if allowed is not None:
                self.terms += constraint_terms(allowed, case.scopes[:, :-1], observed[:, :-1], self.hard)
        for schema in schemas(others, self.clock):
            for groundings in self.groundings_of(schema):
                self.add_tree(*groundings)
        for stratum in strata(recursive) if recursive else ():
            self.add_definition(stratum, self.horn(stratum, self.unquantified))

    def unquantified(self, formula: Formula, part: Tree) -> Tree:
        """Turns to a formula, and rids a part of it of quantifiers."""
        self._turn_to(formula)
        return self._unquantify(part)

    def _add_rule(self, rule: FunctionRule, formula: Formula) -> list[Case]:
        """Adds a rule as functions. Only the arguments that pick its variables are grounded.

        A rule with a condition is given back as cases, which those of other rules may complete.
        """
        self._turn_to(formula)
        names = sorted(formula.free - rule.choices.keys())
        picked = [*rule.choices.values(), *rule.selectors]
        picking = [name for name in names if any(name in atom.terms for atom in picked)]
        parts = self.conditioner.residuals(rule.otherwise, names, picking).get(False)
        if not parts or not len(rows := self.conditioner.expand(parts, picking)):
            return []
        self.groundings += len(rows)
        keys = {}
        for name, atom in rule.choices.items():
            constants = rows.table(0 if term == name else term for term in atom.terms)
            keys[name] = self.atoms.families[atom.predicate].locate(constants)[0]
        if rule.unless is False:
            functions, cases = functions_of(rule, keys, self.atoms, self.fresh_keys), []
        else:
            functions, cases = cases_of(rule, rows, keys, self.atoms, self.fresh_keys)
        for function in functions:
            observed = observed_states(function.scopes, self.atoms)
            if not function.allows(*observed[(observed != OWN_STATE).all(1)].T).all():
                raise breaks(formula)
            self.terms += function.terms(observed, self.hard)
        for case in cases:
            observed = observed_states(case.scopes, self.atoms)
            *inputs, output = observed[(observed != OWN_STATE).all(1)].T
            if ((values := case.values[tuple(inputs)]) != ANY_STATE).any(where=values != output):
                raise breaks(formula)
        return cases

    def groundings_of(self, schema: Schema) -> Iterator[tuple[Tree, Bindings, Ints]]:
        """Each tree that the evidence leaves of a schema, with its groundings and their weights' positions."""
        factors = self.atoms.theory.multipliers(schema.formula)
        scaling = logic.free_variables(logic.conjoin(*factors))
        residuals = self.condition(schema.formula, schema.rows, scaling)
        if factors:
            residuals.pop(False, None)  # which has all the groundings whose multiplier is 0
        self.conditioner.check(self.groundings + self.size(residuals))
        for tree, parts in residuals.items():
            self.clock.check()
            names = dict.fromkeys([MEMBER, *logic.free_variables(tree), *scaling])
            rows = self.multiplied(self.conditioner.expand(parts, list(names)), factors)
            if len(rows):
                if tree is False and schema.formula.hard:
                    raise breaks(schema.members[int(rows.values[MEMBER][0])])
                self.groundings += len(rows)
                yield tree, rows, schema.positions[rows.values[MEMBER]]

    def multiplied(self, rows: Bindings, factors: list[Atom]) -> Bindings:
        """The groundings, with each count times the numbers of these real atoms."""
        if not factors:
            return rows
        return Bindings(rows.values, rows.count.astype(np.float64) * self.atoms.multiplier(factors, rows))

    def _width(self, tree: Tree) -> int:
        """The number of atoms in the tree once its quantifiers are written out."""
        repeats = math.prod(self.conditioner.sizes[v] for v in tree.bound) if isinstance(tree, Exists) else 1
        return repeats * max(1, sum(map(self._width, logic.children(tree))))

    def _unquantify(self, tree: Tree) -> Tree:
        """Writes out small quantifiers, and makes each of the others an atom of a new predicate."""
        if not isinstance(tree, Exists):
            return logic.rebuild(tree, self._unquantify)
        if isinstance(tree, Count):
            return self.counting_atom(tree, self._unquantify)
        if self._width(tree) > _UNROLLED_ATOMS:
            return self._existential_atom(tree)
        constants = grid([self.conditioner.sizes[name] for name in tree.bound]).tolist()
        cases = (logic.substitute(tree.body, dict(zip(tree.bound, row, strict=True))) for row in constants)
        return self._unquantify(logic.disjoin(*cases))

    def _existential_atom(self, tree: Exists) -> Atom:
        """An atom of a new predicate, which is encoded as the disjunction of the body's groundings."""
        free, body = logic.free_variables(tree), self._unquantify(tree.body)
        shape = tuple(self.conditioner.sizes[name] for name in free)
        true, cases = np.zeros(0, np.int64), []
        for residual, parts in self.conditioner.residuals(body, [*free, *tree.bound], free).items():
            if residual is not False:
                rows = self._expand(residual, parts, free)
                flat = ravel(rows.table(free), shape)
                if residual is True:
                    true = flat
                else:
                    order = np.argsort(flat, kind="stable")
                    cases.append((residual, rows.take(order), flat[order]))
        unknown = np.setdiff1d(join(flat for *_, flat in cases), true)
        status = np.repeat([TRUE, UNKNOWN], [len(true), len(unknown)])
        name = f"exists {len(self.existentials)}"
        self.relations[name] = Relation.of(shape, FALSE, join([true, unknown]), status)
        self.existentials[name] = cases
        return Atom(name, tuple(free))
