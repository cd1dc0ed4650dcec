"""Probabilities of atoms, such as a classifier's, as soft evidence."""

from dataclasses import replace

import numpy as np

from lifted_jax import _limits
from lifted_jax._arrays import Bools, Floats, Ints, classes, find_rows
from lifted_jax._errors import InputError, LimitError
from lifted_jax._models.atoms import Family
from lifted_jax._models.mln import MLN
from lifted_jax._models.observing import closed_as, facts_of, observed, with_rivals
from lifted_jax._models.theory import FALSE, TRUE, UNKNOWN, Guesses, Theory
from lifted_jax._models.values import Values, is_traced

_SLACK = 1e-3  # by which rounded probabilities may add up to over 1


def distinct(theory: Theory, name: str, atoms: Ints, numbers: Floats) -> tuple[Ints, Floats]:
    """Each atom once. Its repeats must have the same number."""
    first, label = classes(atoms)
    differs = ~np.isclose(numbers, numbers[first[label]], 1e-9, 0)
    if differs.any():
        row = int(differs.argmax())
        both = f"{numbers[first[label[row]]]:g} and {numbers[row]:g}"
        raise InputError(f"contradictory evidence: {theory.label(name, atoms[row])} is given both {both}")
    return atoms[first], numbers[first]


def with_probabilities(model: MLN, name: str, atoms: Ints, probabilities: Floats) -> MLN:
    """Adds soft evidence under which, but for the formulas, the atoms would have these probabilities.

    It replaces an atom's earlier probability, and adds to its other soft evidence. 0 and 1 are facts.
    """
    theory = model._theory
    atoms, p = distinct(theory, name, atoms, probabilities)
    if not len(atoms):
        return model
    if theory.predicates[name].exclusive:
        atoms, p, status = _completed(theory, name, atoms, p)
        log_odds = np.log(np.where(status == UNKNOWN, p, 1.0))
    else:
        status = np.where(p == 0, FALSE, np.where(p == 1, TRUE, UNKNOWN))
        p = np.where(status == UNKNOWN, p, 0.5)
        log_odds = np.log(p) - np.log1p(-p)
    if (certain := status != UNKNOWN).any():
        try:
            theory = closed_as(theory, observed(theory, name, atoms[certain], status[certain]))
        except InputError as error:
            cause = str(error).split("; ")[0]
            raise InputError(
                f"{cause}; a probability of 0 or 1 is a fact, so clip it to leave room"
            ) from None
    return _with_guesses(model._with(_theory=theory), name, atoms, log_odds, status)


def _completed(theory: Theory, name: str, atoms: Ints, p: Floats) -> tuple[Ints, Floats, Ints]:
    """Lists all states of the `!` variables, with their statuses. The unlisted ones share what is left over."""
    family = Family(theory.predicates[name], theory.shape(name), 0)
    keys, states = family.locate(atoms)
    first, variable = classes(keys)
    if len(first) * family.states > _limits.LISTED_ATOMS:
        cause = f"the probabilities of {name} cover {len(first) * family.states:,} atoms with their rivals"
        raise LimitError(f"{cause}, and the limit is {_limits.LISTED_ATOMS:,}")
    table = np.full((len(first), family.states), np.nan)
    table[variable, states] = p
    total, unlisted = np.nansum(table, 1), np.isnan(table).sum(1)
    if (wrong := np.where(unlisted > 0, total > 1 + _SLACK, total == 0)).any():
        atom = theory.label(name, atoms[first[wrong][0]])
        raise InputError(f"the probabilities of {atom} and its rivals add up to {total[wrong][0]:.4g}, not 1")
    table = np.where(np.isnan(table), ((1 - total).clip(0) / np.maximum(unlisted, 1))[:, None], table)
    alone = (table > 0).sum(1, keepdims=True) == 1
    status = np.where(table == 0, FALSE, np.where(alone, TRUE, UNKNOWN))
    return with_rivals(theory, name, atoms[first]), table.ravel(), status.ravel()


def overwritten(log_odds: Values, which: Bools, values: Floats) -> Values:
    """Replaces some log-odds by `values`. It does so by arithmetic, since they may be traced."""
    return log_odds * ~which + values * which


def _with_guesses(model: MLN, name: str, atoms: Ints, log_odds: Floats, status: Ints) -> MLN:
    theory = model._theory
    before = theory.soft_atoms.get(name, atoms[:0])
    both = np.concatenate([before, atoms])
    first, label = classes(both)
    old, new = np.split(label, [len(before)])
    values = model._log_odds[name] if len(before) else np.zeros(1)
    own = Guesses(np.zeros(len(first)), np.full(len(first), -1))
    if earlier := theory.guesses.get(name):
        own.others[old], own.status[old] = earlier.others, earlier.status
    elif is_traced(values):
        cause = f"the soft evidence on {name} is traced, so probabilities cannot be kept apart from it"
        raise InputError(f"{cause}; give them outside jit, or add their log-odds in with_soft_evidence")
    else:
        own.others[old] = values[: len(before)]
    given, is_given = np.zeros(len(first)), np.zeros(len(first), bool)
    given[new], is_given[new], own.status[new] = own.others[new] + log_odds, True, status
    values = overwritten(values[np.where(first < len(before), first, 0)], is_given, given)
    theory = replace(
        theory, soft_atoms={**theory.soft_atoms, name: both[first]}, guesses={**theory.guesses, name: own}
    )
    return model._with(_log_odds={**model._log_odds, name: values}, _theory=theory)


def guessed_atoms(theory: Theory, name: str) -> Ints:
    """The atoms that were given a probability between 0 and 1."""
    return theory.soft_atoms[name][theory.guesses[name].status == UNKNOWN]


def left_open(theory: Theory, name: str) -> Theory:
    """Lists the guessed atoms as unknown, so that closing their predicate does not make them false."""
    atoms = guessed_atoms(theory, name)
    atoms = atoms[find_rows(facts_of(theory, name).atoms, atoms) < 0]
    return observed(theory, name, atoms, np.full(len(atoms), UNKNOWN)) if len(atoms) else theory
