"""The atoms that a query names."""

import math
from collections.abc import Iterable

import numpy as np

from lifted_jax import _limits
from lifted_jax._arrays import Bools, Ints, classes, columns, grid, join
from lifted_jax._errors import InputError, LimitError, argument
from lifted_jax._models import logic
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.logic import Atom
from lifted_jax._models.theory import UNKNOWN


def free_shape(atoms: Atoms, pattern: Atom) -> tuple[int, ...]:
    """The domain size of each of a pattern's variables."""
    return _free_shape(atoms.families[pattern.predicate].shape, pattern)


def _free_shape(shape: tuple[int, ...], pattern: Atom) -> tuple[int, ...]:
    return tuple(shape[pattern.terms.index(name)] for name in logic.free_variables(pattern))


def instances(atoms: Atoms, pattern: Atom) -> Ints:
    """The ground atoms that match a pattern, as a row of constants each."""
    return instances_within(atoms.families[pattern.predicate].shape, pattern)


def instances_within(shape: tuple[int, ...], pattern: Atom) -> Ints:
    """Lists a pattern's `instances`, given the shape of its predicate."""
    shape = _free_shape(shape, pattern)
    count = math.prod(shape)
    if count > _limits.LISTED_ATOMS:
        cause = f"has {count:.3g} atoms, and at most {_limits.LISTED_ATOMS:,} can be listed"
        advice = f"ask for other predicates or for single atoms ({argument('query', flag='-q')})"
        raise LimitError(f"{pattern.predicate} {cause}; {advice}")
    values = dict(zip(logic.free_variables(pattern), grid(shape).T, strict=True))
    return columns([values[t] if isinstance(t, str) else np.full(count, t) for t in pattern.terms], count)


def matching(pattern: Atom, rows: Ints) -> Bools:
    """Which of a predicate's atoms match a pattern."""
    found = np.ones(len(rows), bool)
    for axis, term in enumerate(pattern.terms):
        found &= rows[:, axis] == (rows[:, pattern.terms.index(term)] if isinstance(term, str) else term)
    return found


def queried_atoms(atoms: Atoms, patterns: Iterable[Atom] | None = None) -> dict[str, Ints]:
    """The atoms that are queried and are not evidence."""
    matches: dict[str, list[Ints]] = {}
    for pattern in atoms.theory.reported if patterns is None else patterns:
        relation = atoms.relations[pattern.predicate]
        if relation.default == UNKNOWN or not logic.free_variables(pattern):
            rows = instances(atoms, pattern)
            rows = rows[relation.lookup(rows) == UNKNOWN]
        else:
            rows = atoms.unknown(pattern.predicate)
            rows = rows[matching(pattern, rows)]
        matches.setdefault(pattern.predicate, []).append(rows)
    merged = {name: np.concatenate(parts) for name, parts in matches.items()}
    return {name: rows[classes(rows)[0]] for name, rows in merged.items()}


def too_large(atoms: Atoms) -> list[str]:
    """The queried predicates of which `queried_atoms` would refuse to list so many atoms."""
    return list(
        dict.fromkeys(
            pattern.predicate
            for pattern in atoms.theory.reported
            if atoms.relations[pattern.predicate].default == UNKNOWN
            and math.prod(free_shape(atoms, pattern)) > _limits.LISTED_ATOMS
        )
    )


def is_whole(pattern: Atom) -> bool:
    """Whether a pattern matches every atom of its predicate."""
    return len(logic.free_variables(pattern)) == len(pattern.terms)


def pin(atoms: Atoms, patterns: Iterable[Atom]) -> Atoms:
    """Makes every graph list these atoms' variables one by one, and keeps their constants in clusters alone."""
    atoms.pinned_patterns = tuple(patterns)
    for pattern in atoms.pinned_patterns:
        terms = [pattern.terms[axis] for axis in atoms.families[pattern.predicate].predicate.exclusive]
        if any(not isinstance(term, str) or pattern.terms.count(term) > 1 for term in terms):
            cause = f"marginal MAP needs all values of the `!` argument of {pattern.predicate}"
            raise InputError(f"{cause}; put a variable there")
    matches = queried_atoms(atoms, atoms.pinned_patterns)
    atoms.pinned = np.unique(join(atoms.families[name].locate(rows)[0] for name, rows in matches.items()))
    return atoms
