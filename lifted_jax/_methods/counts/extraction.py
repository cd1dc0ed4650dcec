"""Sorts a model into what it says about counts, and a sparse remainder that is grounded as usual."""

import math
from dataclasses import dataclass

import numpy as np

from lifted_jax._arrays import Floats, Ints, join, runs, starts, totals
from lifted_jax._errors import Refusal
from lifted_jax._ground.conditioning import Conditioner
from lifted_jax._ground.grounding import weight_positions
from lifted_jax._methods.counts.blocks import DENSE
from lifted_jax._methods.counts.counting_terms import CountingFormula
from lifted_jax._methods.counts.joins import Joiner
from lifted_jax._methods.counts.monomials import MOST_ATOMS, Monomial, expand, is_observed, unified
from lifted_jax._methods.counts.sides import bilinear, has_many_states
from lifted_jax._methods.counts.statement import Counts, Likings, Statement, TallyFactors
from lifted_jax._models import logic
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.factor_graph import Cardinality, FactorGraph
from lifted_jax._models.theory import Formula
from lifted_jax._runtime.clock import Clock

_MOST_FORMULAS = 5000  # each is looked at in a Python loop
_MOST_UNGUARDED = 2_000_000  # groundings of a formula in the remainder, beyond one for each atom
_EXACT_INTEGERS = 2**53  # float64 holds every count below this


def of_factor_graph(model: FactorGraph) -> Statement:
    """States a factor graph's cardinality factors, all as one tally."""
    observed = model._observed.array
    counting = [i for i, factor in enumerate(model.factors) if isinstance(factor, Cardinality)]
    if not counting:
        return Statement()
    first = starts(np.array([table.size for table in model.tables]))[counting]
    scopes = [factor.scope for factor in model.factors if isinstance(factor, Cardinality)]
    row, variable = runs(0, np.array([len(scope) for scope in scopes]))[0], join(scopes)
    free = observed[variable] < 0
    offsets = totals(row, observed[variable] == 1, len(scopes))
    counts = Counts(offsets, row[free], variable[free], np.ones(free.sum()))

    def scored(factor: Ints, count: Floats, state: int) -> Ints:
        return first[factor] + count.astype(np.int64)

    return Statement(tallies=[TallyFactors(counts, np.arange(len(scopes)), np.full(len(scopes), -1), scored)])


def many_state_predicates(atoms: Atoms) -> list[str]:
    families = atoms.families
    return [name for name in families if has_many_states(families[name]) and atoms.unknown_count(name)]


@dataclass(frozen=True, eq=False)
class Sorted:
    """A theory's formulas, each with the position of its weight."""

    atoms: Atoms
    quadratic: list[tuple[Formula, int, list[Monomial]]]
    counting: list[tuple[CountingFormula, int]]
    remainder: list[tuple[Formula, int]]

    @staticmethod
    def of(atoms: Atoms, hard: int, clock: Clock) -> "Sorted | Refusal":
        """Sorts a theory's formulas by kind. It looks at no fact, so a model with no counts is quickly refused."""
        theory = atoms.theory
        if theory.recursive:
            return Refusal("counts are not sought beside a recursive definition")
        if len(theory.formulas) > _MOST_FORMULAS:
            return Refusal(f"counts are sought in at most {_MOST_FORMULAS:,} formulas")
        found, many_states = Sorted(atoms, [], [], []), set(many_state_predicates(atoms))
        for formula, position in zip(
            theory.formulas, weight_positions(theory, hard, multiplied=True), strict=True
        ):
            clock.check()
            chooses = any(atom.predicate in many_states for atom in logic.atoms(formula.tree))
            if theory.multipliers(formula):  # only grounding applies them
                if chooses or _is_too_dense(formula, atoms):
                    return Refusal(f"the formula at {formula.place} is multiplied by a real predicate")
                found.remainder.append((formula, position))
                continue
            monomials = _monomials(formula, atoms)
            if logic.quantified(formula.tree) and (counting := CountingFormula(formula, atoms)).suits:
                found.counting.append((counting, position))
            elif monomials is not None and (chooses or any(_gathers(m, atoms) for m in monomials)):
                found.quadratic.append((formula, position, monomials))
            elif chooses or _is_too_dense(formula, atoms):
                return Refusal(f"the formula at {formula.place} is neither sparse nor a function of counts")
            else:
                found.remainder.append((formula, position))
        gathering = any(_gathers(m, atoms) for _, _, monomials in found.quadratic for m in monomials)
        if not gathering and not found.counting:
            return Refusal("no formula is a function of counts")
        return found

    def statement(self, clock: Clock) -> Statement:
        atoms, statement = self.atoms, Statement()

        def joiner(formula: Formula) -> Joiner:
            sizes = {name: len(atoms.theory.domains[kind]) for name, kind in formula.types.items()}
            return Joiner(Conditioner(atoms.relations, sizes, formula.place, clock))

        for counting, position in self.counting:
            statement.tallies.append(counting.tally(position, joiner(counting.formula)))
        for formula, position, monomials in self.quadratic:
            joins = joiner(formula)
            for monomial in monomials:
                unused = formula.free - monomial.variables - monomial.merged
                repeats = monomial.coefficient * math.prod(joins.sizes[name] for name in unused)
                if _is_liking(monomial, atoms):
                    (atom,) = monomial.unknown
                    tables = list(map(joins.exceptions, monomial.observed))
                    rows = joins.contracted(tables, logic.free_variables(atom))
                    liked = rows.table(atom.terms)
                    statement.likings.append(Likings(atom.predicate, liked, position, repeats * rows.count))
                else:
                    statement.bilinear.append(bilinear(monomial, position, repeats, atoms, joins))
        return statement


def _monomials(formula: Formula, atoms: Atoms) -> list[Monomial] | None:
    """The monomials of a soft formula, or None unless it is at most quadratic in the unknown atoms."""
    tree = formula.tree
    if formula.hard or logic.quantified(tree) or len(logic.atoms(tree)) > MOST_ATOMS:
        return None
    monomials = [found for monomial in expand(tree, atoms) if (found := unified(monomial, atoms))]
    quadratic = all(len(monomial.unknown) <= 2 for monomial in monomials)
    return monomials if quadratic and atoms.theory.groundings(formula) < _EXACT_INTEGERS else None


def _gathers(monomial: Monomial, atoms: Atoms) -> bool:
    """Whether it pairs an atom with many others: by no evidence, through groups, or by a dense relation."""
    if len(monomial.unknown) < 2:
        return False
    left, right = (set(logic.free_variables(atom)) for atom in monomial.unknown)
    for atom in monomial.observed:
        relation, names = atoms.relations[atom.predicate], set(logic.free_variables(atom))
        keys = [
            {unknown.terms[i] for i in atoms.families[unknown.predicate].axes} for unknown in monomial.unknown
        ]
        if names & (keys[0] - right) and names & (keys[1] - left):
            return len(relation.flat) >= DENSE * max(relation.shape)
    return left != right


def _is_liking(monomial: Monomial, atoms: Atoms) -> bool:
    """Whether one relation picks out the atoms, of a predicate with many states, that it scores."""
    if len(monomial.unknown) != 1 or not has_many_states(atoms.families[monomial.unknown[0].predicate]):
        return False
    names = set(logic.free_variables(monomial.unknown[0]))
    return not names or any(names <= set(logic.free_variables(atom)) for atom in monomial.observed)


def _is_too_dense(formula: Formula, atoms: Atoms) -> bool:
    """Whether no relation thins its groundings, and they far outnumber its atoms."""
    slots = logic.atoms(formula.tree)
    if any(
        len(atom.terms) > 1 and atom.predicate in atoms.families and is_observed(atom, atoms)
        for atom in slots
    ):
        return False
    ground_atoms = sum(
        math.prod(atoms.relations[atom.predicate].shape) for atom in slots if len(atom.terms) < 2
    )
    return atoms.theory.assignments(formula) > _MOST_UNGUARDED + ground_atoms
