"""Real predicates, which have a number for each atom, and the formulas that those numbers multiply.

A multiplied formula's tree is the conjunction of its multipliers and its body, and a real atom is true where its
number is not 0. So the joins that apply the evidence also find the groundings that score.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lifted_jax import _limits
from lifted_jax._arrays import Floats, Ints, classes, ravel, totals
from lifted_jax._errors import InputError, LimitError
from lifted_jax._models.bindings import Bindings
from lifted_jax._models.logic import Atom
from lifted_jax._models.theory import LARGEST_MULTIPLIER, Reals, Theory
from lifted_jax._numerics import ROUNDING


def check_numbers(
    theory: Theory, name: str, atoms: Ints, values: Floats, place: Callable[[int], str] | None = None
) -> None:
    """Refuses a number that is not finite, or is so large that a score could pass for the log of 0."""
    if (wrong := ~(np.abs(values) <= LARGEST_MULTIPLIER)).any():
        row = int(wrong.argmax())
        cause = f"a value must be a finite number, at most {LARGEST_MULTIPLIER:g} in size"
        raise InputError(
            f"{cause}, but {theory.label(name, atoms[row])} is given {values[row]:g}", place and place(row)
        )


def with_numbers(theory: Theory, name: str, atoms: Ints, values: Floats) -> Theory:
    """Gives some atoms of a real predicate these numbers, in place of any that they had."""
    if theory.size(name) > _limits.ATOM_KEYS:
        raise LimitError(f"{name} takes the model past 2^62 ground atoms", theory.predicates[name].place)
    if earlier := theory.reals.get(name):
        atoms, values = np.concatenate([atoms, earlier.atoms]), np.append(values, earlier.values)
    kept = classes(ravel(atoms, theory.shape(name)))[0]  # the first of each, in the order of the atoms
    kept = kept[values[kept] != 0]
    return replace(theory, reals={**theory.reals, name: Reals(atoms[kept], values[kept])})


def count_ranges(theory: Theory) -> tuple[Floats, Floats]:
    """Bounds how many times a world scores each soft formula's weight. A multiplier can make that negative."""
    soft = [formula for formula in theory.formulas if not formula.hard]
    low, high = np.zeros(len(soft)), np.array([float(theory.groundings(formula)) for formula in soft])
    alike = defaultdict(list)  # the formulas whose first multipliers differ only in their constants
    for number, formula in enumerate(soft if theory.real else ()):
        if factors := theory.multipliers(formula):
            terms = tuple(term if isinstance(term, str) else None for term in factors[0].terms)
            alike[factors[0].predicate, terms, *(atom.predicate for atom in factors[1:])].append(
                (number, factors[0])
            )
    for (name, terms, *others), members in alike.items():
        numbers = [number for number, _ in members]
        below, above = _means(theory, name, terms, [atom for _, atom in members])
        if others:
            largest = math.prod(np.abs(theory.numbers(own).values).max(initial=0.0) for own in others)
            below, above = (below - above) * largest, (above - below) * largest
        low[numbers], high[numbers] = high[numbers] * below, high[numbers] * above
    return low, high


def _means(theory: Theory, name: str, terms: tuple[str | None, ...], atoms: list[Atom]) -> list[Floats]:
    """The mean negative part and the mean positive part of each atom's numbers. A term of None is a constant."""
    reals, shape = theory.numbers(name), theory.shape(name)
    axes = [axis for axis, term in enumerate(terms) if term is None]
    named = tuple(axis if term is None else term for axis, term in enumerate(terms))
    rows, kept = Bindings.matching([f"#{term}" for term in named], reals.atoms)
    constants = np.array([[atom.terms[axis] for axis in axes] for atom in atoms], np.int64)
    both = np.concatenate([constants, rows.table(f"#{axis}" for axis in axes)])
    first, label = classes(ravel(both, [shape[axis] for axis in axes]))
    count = math.prod({term: size for term, size in zip(terms, shape, strict=True) if term}.values())
    parts = reals.values[kept].clip(None, 0), reals.values[kept].clip(0)
    # The factor covers the rounding of a long sum.
    scale = (1 + 2 * ROUNDING * (len(kept) + 8)) / max(count, 1)
    return [scale * totals(label[len(atoms) :], own, len(first))[label[: len(atoms)]] for own in parts]
