"""Formulas that differ only in constants, as one formula. Their constants are the rows of a join."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Ints
from lifted_jax._models import logic
from lifted_jax._models.bindings import Bindings
from lifted_jax._models.logic import Atom, Exists, Tree
from lifted_jax._models.theory import Formula
from lifted_jax._runtime.clock import Clock

MEMBER = "#"  # the variable that says which formula a row belongs to


class Schema(NamedTuple):
    """Formulas that differ only in their constants, as one formula with variables in their place.

    `rows` has one for each of the `members`, whose weights are at these `positions`.
    """

    formula: Formula
    rows: Bindings
    members: tuple[Formula, ...]
    positions: Ints


def _key(tree: Tree, atoms: dict[tuple, int]) -> object:
    """A key that trees share if they differ only in constants. It numbers their predicates and terms in `atoms`."""
    if isinstance(tree, Atom):
        number = atoms.setdefault((tree.predicate, tree.terms), len(atoms))
        return number, tree.predicate, *[term if isinstance(term, str) else None for term in tree.terms]
    if isinstance(tree, Exists | bool):
        return object()  # equal to no other, since a quantifier is conditioned apart from its formula's rows
    return type(tree), *[_key(child, atoms) for child in logic.children(tree)]


def _generalise(tree: Tree) -> Tree:
    """The tree with the variables #0, #1, ... in place of its atoms' constants."""
    names = map("#{}".format, itertools.count())
    general = {}
    for atom in logic.atoms(tree):
        terms = tuple(term if isinstance(term, str) else next(names) for term in atom.terms)
        general[atom] = Atom(atom.predicate, terms)
    return logic.assign(tree, general)


def schemas(formulas: Iterable[tuple[Formula, int]], clock: Clock) -> Iterator[Schema]:
    """Gathers formulas, each given with its weight's position, into schemas."""
    alike = defaultdict(list)
    for formula, position in formulas:
        clock.check()
        atoms: dict[tuple, int] = {}
        key = _key(formula.tree, atoms), formula.hard, formula.recursive, *formula.types.items()
        constants = [term for _, terms in atoms for term in terms if not isinstance(term, str)]
        alike[key].append((formula, position, constants))
    for own in alike.values():
        members, positions, constants = zip(*own, strict=True)
        formula, values = members[0], {MEMBER: np.arange(len(members))}
        if len(members) > 1:
            formula = replace(formula, tree=_generalise(formula.tree))
            values |= {f"#{i}": column for i, column in enumerate(np.array(constants, np.int64).T)}
        yield Schema(formula, Bindings(values, np.ones(len(members), np.int64)), members, np.array(positions))
