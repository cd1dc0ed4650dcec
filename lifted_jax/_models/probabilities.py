"""Probabilities as they were given, so that their soft evidence is the same by every route.

Those of a `!` argument depend on its domain, since the unlisted values share what is left over.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, classes, find_rows, totals
from lifted_jax._models.derivations import shifted, stated
from lifted_jax._models.guesses import distinct, overwritten, with_probabilities
from lifted_jax._models.mln import MLN
from lifted_jax._models.observing import are_rivals, closed_as, dropped, facts_of
from lifted_jax._models.theory import UNKNOWN, GivenProbabilities, Guesses, Theory


def given_probabilities(theory: Theory) -> dict[str, GivenProbabilities]:
    """The given probabilities whose soft evidence still stands."""
    return {name: own for name, own in theory.probabilities.items() if name in theory.guesses}


def guessed(model: MLN, name: str, atoms: Ints, values: Floats) -> MLN:
    """Gives atoms these probabilities, in place of any earlier ones of the same variables."""
    atoms, values = distinct(model._theory, name, atoms, values)
    new = GivenProbabilities(atoms, values, np.zeros(len(atoms), bool))
    return with_probabilities(_noted(model, name, new), name, atoms, values)


def from_database(model: MLN, name: str, atoms: Ints, values: Floats) -> MLN:
    """Does as `guessed`, for a model that lists these atoms as a database does: each alone, with its own log-odds."""
    exclusive = model._theory.predicates[name].exclusive
    is_soft = (values > 0) & (values < 1)
    kept = are_rivals(atoms, atoms[is_soft], exclusive)
    new = GivenProbabilities(atoms[kept], values[kept], np.ones(kept.sum(), bool))
    model = _noted(model, name, new)
    model = _marked(model, name, atoms[is_soft], _log_odds(values[is_soft]), np.full(is_soft.sum(), UNKNOWN))
    return _shared_out(model, name, new) if exclusive else model


def as_in_database(model: MLN, names: Collection[str]) -> MLN:
    """Undoes `from_database` for the predicates that training predicts, where such a number is a label."""
    for name, own in given_probabilities(model._theory).items():
        if name in names and own.in_database.any():
            own = _some(own, own.in_database & (own.values > 0) & (own.values < 1))
            model = shifted(_withdrawn(model, name, own.atoms), name, own.atoms, _log_odds(own.values), True)
    return model._with(_theory=replace(model._theory, probabilities={}))


def restored(model: MLN, before: Theory, name: str, given: GivenProbabilities) -> MLN:
    """Records the probabilities in a model whose evidence already has what they gave on the domains `before`."""
    blank = replace(before, facts={}, soft_atoms={}, guesses={}, probabilities={})
    alone = _shared_out(MLN(model.weights, {}, blank), name, given)
    atoms, status = alone._theory.soft_atoms[name], alone._theory.guesses[name].status
    return _marked(_noted(model, name, given), name, atoms, alone._log_odds[name], status)


def regrown(model: MLN, before: Theory) -> MLN:
    """Lets the new values of each `!` argument share what its probabilities leave over."""
    for name, own in given_probabilities(model._theory).items():
        theory = model._theory
        exclusive = theory.predicates[name].exclusive
        if all(theory.shape(name)[axis] == before.shape(name)[axis] for axis in exclusive):
            continue
        model = stated(model)
        # A variable stays as it is if a fact that its probabilities gave has since been changed.
        status, rows = model._theory.guesses[name].status, model._theory.soft_atoms[name]
        overruled = (status >= 0) & (status != UNKNOWN) & (status != _statuses(model._theory, name, rows))
        own = _some(own, ~are_rivals(own.atoms, rows[overruled], exclusive))
        model = _shared_out(_withdrawn(model, name, own.atoms), name, own)
    return model


def _log_odds(values: Floats) -> Floats:
    return np.log(values) - np.log1p(-values)


def _some(given: GivenProbabilities, which: Bools) -> GivenProbabilities:
    return GivenProbabilities(*(array[which] for array in given))


def _statuses(theory: Theory, name: str, atoms: Ints) -> Ints:
    """Each atom's status among the facts, or -1."""
    facts = facts_of(theory, name)
    return np.append(facts.status, -1)[find_rows(facts.atoms, atoms)]


def _noted(model: MLN, name: str, new: GivenProbabilities) -> MLN:
    theory = model._theory
    if earlier := given_probabilities(theory).get(name):
        earlier = _some(earlier, ~are_rivals(earlier.atoms, new.atoms, theory.predicates[name].exclusive))
        new = GivenProbabilities(*map(np.concatenate, zip(earlier, new, strict=True)))
    return model._with(_theory=replace(theory, probabilities={**theory.probabilities, name: new}))


def _shared_out(model: MLN, name: str, given: GivenProbabilities) -> MLN:
    """Adds these probabilities' soft evidence. If those of one variable add up to over 1, they leave nothing over."""
    keys = np.delete(given.atoms, model._theory.predicates[name].exclusive, 1)
    first, variable = classes(keys)
    total = totals(variable, given.values, len(first))[variable]
    return with_probabilities(model, name, given.atoms, given.values / np.maximum(total, 1))


def _marked(model: MLN, name: str, atoms: Ints, log_odds: Floats, status: Ints) -> MLN:
    """Puts this part of the atoms' soft evidence down to probabilities, so that later ones replace it."""
    model = shifted(model, name, atoms, np.zeros(len(atoms)), keep_zeros=True)
    theory = model._theory
    rows = find_rows(theory.soft_atoms[name], atoms)
    own = theory.guesses.get(name) or Guesses(
        model._log_odds[name], np.full(len(theory.soft_atoms[name]), -1)
    )
    own = Guesses(own.others.copy(), own.status.copy())
    own.others[rows] -= log_odds
    own.status[rows] = status
    return model._with(_theory=replace(theory, guesses={**theory.guesses, name: own}))


def _withdrawn(model: MLN, name: str, atoms: Ints) -> MLN:
    """Removes the facts and the soft evidence that probabilities gave these atoms' variables."""
    theory = model._theory
    own, rows, facts = theory.guesses[name], theory.soft_atoms[name], facts_of(theory, name)
    gone = (own.status >= 0) & are_rivals(rows, atoms, theory.predicates[name].exclusive)
    # The atoms that were themselves given stay listed, as they are by a database.
    made = gone & (own.status == _statuses(theory, name, rows))
    made &= find_rows(theory.probabilities[name].atoms, rows) < 0
    made |= gone & (own.status != UNKNOWN) & (find_rows(atoms, rows) >= 0)
    rest = closed_as(theory, dropped(theory, name, find_rows(rows[made], facts.atoms) >= 0))
    guesses = {**theory.guesses, name: Guesses(own.others, np.where(gone, -1, own.status))}
    log_odds = {**model._log_odds, name: overwritten(model._log_odds[name], gone, own.others)}
    model = model._with(_log_odds=log_odds, _theory=replace(rest, guesses=guesses))
    return shifted(model, name, rows[gone], np.zeros(gone.sum()), keep_zeros=False)
