"""First-order formulas as trees, kept simplified: a constant appears only as a whole tree."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from lifted_jax._arrays import Bools

Term = str | int  # a logical variable's name, or a constant's position in its domain
EQUALS = "="  # followed by a type's name, it is the predicate of equality on that type


@dataclass(frozen=True)
class Atom:
    predicate: str
    terms: tuple[Term, ...]


@dataclass(frozen=True)
class Not:
    body: Tree


@dataclass(frozen=True)
class Or:
    parts: tuple[Tree, ...]


@dataclass(frozen=True)
class Iff:
    left: Tree
    right: Tree


@dataclass(frozen=True)
class Exists:
    bound: tuple[str, ...]  # named apart from every other variable of the formula
    body: Tree


@dataclass(frozen=True)
class Count(Exists):
    """Holds when the number of groundings of `bound` that satisfy the body is in a range."""

    low: float
    high: float


Tree = bool | Atom | Not | Or | Iff | Exists


def negate(tree: Tree) -> Tree:
    if isinstance(tree, bool):
        return not tree
    return tree.body if isinstance(tree, Not) else Not(tree)


def disjoin(*trees: Tree) -> Tree:
    if any(tree is True for tree in trees):
        return True
    parts = [p for tree in trees for p in (tree.parts if isinstance(tree, Or) else [tree]) if p is not False]
    return Or(tuple(parts)) if len(parts) > 1 else parts[0] if parts else False


def conjoin(*trees: Tree) -> Tree:
    return negate(disjoin(*map(negate, trees)))


def conjuncts(tree: Tree) -> list[Tree]:
    is_conjunction = isinstance(tree, Not) and isinstance(tree.body, Or)
    return list(map(negate, children(negate(tree)))) if is_conjunction else [tree]


def equate(left: Tree, right: Tree) -> Tree:
    if isinstance(left, bool):
        return right if left else negate(right)
    return equate(right, left) if isinstance(right, bool) else Iff(left, right)


def children(tree: Tree) -> tuple[Tree, ...]:
    if isinstance(tree, Or):
        return tree.parts
    if isinstance(tree, Iff):
        return tree.left, tree.right
    return (tree.body,) if isinstance(tree, (Not, Exists)) else ()


def rebuild(tree: Tree, change: Callable[[Tree], Tree]) -> Tree:
    """The tree with each of its children changed."""
    match tree:
        case Not(body):
            return negate(change(body))
        case Or(parts):
            return disjoin(*map(change, parts))
        case Iff(left, right):
            return equate(change(left), change(right))
        case Exists(_, body):
            return replace(tree, body=change(body))
    return tree


def map_atoms(tree: Tree, change: Callable[[Atom], Tree]) -> Tree:
    return change(tree) if isinstance(tree, Atom) else rebuild(tree, lambda child: map_atoms(child, change))


def assign(tree: Tree, truth: Mapping[Atom, Tree]) -> Tree:
    """The tree with some of its atoms replaced, as by their truth values."""
    return map_atoms(tree, lambda atom: truth.get(atom, atom))


def substitute(tree: Tree, terms: Mapping[str, Term]) -> Tree:
    """The tree with some of its variables replaced by terms."""
    if isinstance(tree, Atom):
        return Atom(tree.predicate, tuple([terms.get(t, t) if isinstance(t, str) else t for t in tree.terms]))
    if isinstance(tree, Not):
        return Not(substitute(tree.body, terms))
    if isinstance(tree, Or):
        return Or(tuple([substitute(part, terms) for part in tree.parts]))
    return rebuild(tree, lambda child: substitute(child, terms))


def counted(term: Exists, types: Mapping[str, str]) -> tuple:
    """A key that is equal for terms that differ only in their limits and the names of their bound variables."""
    body = substitute(term.body, {variable: f" {i}" for i, variable in enumerate(term.bound)})
    return body, *(types[variable] for variable in term.bound)


def atoms(tree: Tree) -> list[Atom]:
    """The distinct atoms, in order of appearance."""
    if isinstance(tree, Atom):
        return [tree]
    return list(dict.fromkeys(atom for child in children(tree) for atom in atoms(child)))


def free_variables(tree: Tree) -> list[str]:
    if isinstance(tree, Atom):
        return list(dict.fromkeys(term for term in tree.terms if isinstance(term, str)))
    bound = tree.bound if isinstance(tree, Exists) else ()
    return list(dict.fromkeys(v for child in children(tree) for v in free_variables(child) if v not in bound))


def quantified(tree: Tree) -> bool:
    return isinstance(tree, Exists) or any(map(quantified, children(tree)))


def truths(tree: Tree, of_atom: Callable[[Atom], Bools]) -> Bools:
    """The values of a tree without quantifiers, from an array for each atom."""
    match tree:
        case Atom():
            return of_atom(tree)
        case Not(body):
            return ~truths(body, of_atom)
        case Or(parts):
            return reduce(np.logical_or, (truths(part, of_atom) for part in parts))
        case Iff(left, right):
            return truths(left, of_atom) == truths(right, of_atom)
    return np.asarray(tree, bool)


def truth_table(tree: Tree, slots: list[Atom]) -> Bools:
    """The value of a tree without quantifiers, with an axis for each slot."""
    values = dict(zip(slots, np.indices((2,) * len(slots), sparse=True), strict=True))
    return np.broadcast_to(truths(tree, lambda atom: values[atom] == 1), (2,) * len(slots))
