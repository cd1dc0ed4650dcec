"""Equivalent theories, in which constraints that were written in other ways are counting terms."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lifted_jax._models import logic
from lifted_jax._models.logic import EQUALS, Atom, Count, Exists, Not, Or, Tree
from lifted_jax._models.theory import Formula, Predicate, Theory

_MOST_ATOMS = 12  # in a truth table
_FEW_STATES = 8  # a `!` argument with no more is at first left as one variable


def rewritings(theory: Theory) -> Iterator[Theory]:
    """The theory, and then each different rewriting of it, from the slightest."""
    yield theory
    parts = (part for formula in theory.formulas for part in _conjuncts(formula))
    formulas = tuple(map(_at_most_one, parts))
    quantified = any(logic.quantified(formula.tree) for formula in formulas)
    exclusive = [p for p in theory.predicates.values() if p.exclusive and not p.function]
    # Without a quantifier, only a map from a domain to itself gains by being a relation.
    candidates = [p for p in exclusive if quantified or _maps_to_own_domain(p)]
    wide = [p for p in candidates if _maps_to_own_domain(p) or _states(p, theory) > _FEW_STATES]
    if wide or formulas != theory.formulas:
        yield _with_relations(replace(theory, formulas=formulas), wide)
    if candidates != wide:
        yield _with_relations(replace(theory, formulas=formulas), candidates)


def _conjuncts(formula: Formula) -> Iterator[Formula]:
    """A hard formula as several, with no conjunction or universal quantifier at the top."""
    tree = formula.tree
    if not (formula.hard and isinstance(tree, Not) and logic.quantified(tree)):
        yield formula
    elif isinstance(tree.body, Or):
        for part in tree.body.parts:
            yield from _conjuncts(replace(formula, tree=logic.negate(part)))
    elif type(tree.body) is Exists:
        freed = {variable: variable.replace(" ", "#") for variable in tree.body.bound}
        types = {freed.get(variable, variable): kind for variable, kind in formula.types.items()}
        body = logic.substitute(tree.body.body, freed)
        yield from _conjuncts(replace(formula, tree=logic.negate(body), types=types))
    else:
        yield formula


def _at_most_one(formula: Formula) -> Formula:
    """Rewrites a hard formula that says `φ(y) ^ φ(z) => y = z` as `#y[φ(y)] <= 1`."""
    atoms = logic.atoms(formula.tree)
    if not formula.hard or logic.quantified(formula.tree) or len(atoms) > _MOST_ATOMS // 2:
        return formula
    for equality in (atom for atom in atoms if atom.predicate.startswith(EQUALS)):
        y, z = equality.terms
        if not (isinstance(y, str) and isinstance(z, str)) or y == z:
            continue
        equalities = equality, Atom(equality.predicate, (z, y))
        if_equal = logic.substitute(logic.assign(formula.tree, dict.fromkeys(equalities, True)), {z: y})
        broken = logic.negate(logic.assign(formula.tree, dict.fromkeys(equalities, False)))
        both = logic.conjoin(logic.substitute(broken, {z: y}), logic.substitute(broken, {y: z}))
        if _is_valid(if_equal) and _is_valid(logic.equate(broken, both)):
            bound = f"{y} counted"
            types = {name: kind for name, kind in formula.types.items() if name not in (y, z)}
            tree = Count((bound,), logic.substitute(broken, {y: bound, z: bound}), 0, 1)
            return replace(formula, tree=tree, types=types | {bound: formula.types[y]})
    return formula


def _is_valid(tree: Tree) -> bool:
    atoms = logic.atoms(tree)
    return len(atoms) <= _MOST_ATOMS and bool(logic.truth_table(tree, atoms).all())


def _maps_to_own_domain(predicate: Predicate) -> bool:
    keys = {kind for axis, kind in enumerate(predicate.types) if axis not in predicate.exclusive}
    return any(predicate.types[axis] in keys for axis in predicate.exclusive)


def _states(predicate: Predicate, theory: Theory) -> float:
    return float(np.prod([1.0 * len(theory.domains[predicate.types[axis]]) for axis in predicate.exclusive]))


def _with_relations(theory: Theory, exclusive: list[Predicate]) -> Theory:
    """Replaces these predicates' `!` by a hard formula that counts one value for each choice of the other arguments.

    The values are then interchangeable constants, where each was a state of its own.
    """
    predicates = dict(theory.predicates)
    formulas = list(theory.formulas)
    for predicate in exclusive:
        names = [f"x {i}" if i in predicate.exclusive else f"x{i}" for i in range(len(predicate.types))]
        tree = Count(tuple(names[i] for i in predicate.exclusive), Atom(predicate.name, tuple(names)), 1, 1)
        types = dict(zip(names, predicate.types, strict=True))
        formulas.append(Formula(tree, types, True, f"the `!` of {predicate.name}", predicate.place))
        predicates[predicate.name] = replace(predicate, exclusive=())
    return replace(theory, predicates=predicates, formulas=tuple(formulas))
