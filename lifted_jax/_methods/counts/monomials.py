"""A formula's truth as a sum of products of its atoms. Equivalent formulas have the same sum."""

import itertools
from dataclasses import dataclass

import numpy as np

from lifted_jax._models import logic
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.logic import EQUALS, Atom, Term, Tree
from lifted_jax._models.theory import TRUE

MOST_ATOMS = 10  # in a formula, whose expansion can have 2 to this power of monomials


@dataclass(frozen=True)
class Monomial:
    """A product of atoms. An `observed` one is 1 on its relation's exceptions, and 0 at its default."""

    coefficient: int
    observed: tuple[Atom, ...]
    unknown: tuple[Atom, ...]
    merged: frozenset[str] = frozenset()  # logical variables that an equality has replaced

    @property
    def variables(self) -> set[str]:
        return {name for atom in (*self.observed, *self.unknown) for name in logic.free_variables(atom)}


def is_observed(atom: Atom, atoms: Atoms) -> bool:
    return atoms.unknown_count(atom.predicate) == 0


def expand(tree: Tree, atoms: Atoms) -> list[Monomial]:
    """The monomials of a tree without quantifiers, by the Möbius transform of its truth table."""
    slots = logic.atoms(tree)
    observed = [is_observed(atom, atoms) for atom in slots]
    table = logic.truth_table(tree, slots).astype(np.int64)
    for axis, atom in enumerate(slots):
        if observed[axis] and atoms.relations[atom.predicate].default == TRUE:
            table = np.flip(table, axis)
        table = np.diff(table, axis=axis, prepend=0)
    found = []
    for index in np.argwhere(table):
        chosen = [(slots[axis], observed[axis]) for axis in np.flatnonzero(index)]
        seen, unknown = (tuple(atom for atom, known in chosen if known == wanted) for wanted in (True, False))
        found.append(Monomial(int(table[tuple(index)]), seen, unknown))
    return found


def _equal_terms(monomial: Monomial, atoms: Atoms) -> tuple[Term, Term] | None:
    """Two different terms that must be equal for the monomial to hold."""
    pairs = [atom.terms for atom in monomial.observed if atom.predicate.startswith(EQUALS)]
    for one, other in itertools.combinations(monomial.unknown, 2):
        family = atoms.families[one.predicate]
        # A variable with a `!` argument has one state.
        if one.predicate == other.predicate and all(one.terms[i] == other.terms[i] for i in family.axes):
            pairs += zip(one.terms, other.terms, strict=True)
    return next(((left, right) for left, right in pairs if left != right), None)


def unified(monomial: Monomial, atoms: Atoms) -> Monomial | None:
    """The monomial with its equalities substituted away, or None if it never holds."""
    while pair := _equal_terms(monomial, atoms):
        old, new = pair if isinstance(pair[0], str) else pair[::-1]
        if not isinstance(old, str):
            return None
        observed, unknown = (
            tuple(
                dict.fromkeys(
                    atom for part in parts for atom in logic.atoms(logic.substitute(part, {old: new}))
                )
            )
            for parts in (monomial.observed, monomial.unknown)
        )
        monomial = Monomial(monomial.coefficient, observed, unknown, monomial.merged | {old})
    observed = tuple(atom for atom in monomial.observed if not atom.predicate.startswith(EQUALS))
    return Monomial(monomial.coefficient, observed, monomial.unknown, monomial.merged)
