"""Tuffy's rules on the evidence: datalog adds facts, and a scope lists a predicate's unknown atoms."""

import math
from collections.abc import Collection
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from lifted_jax import _limits
from lifted_jax._arrays import Bools, Floats, Ints, classes, find_rows, totals
from lifted_jax._errors import InputError, LimitError
from lifted_jax._models import logic
from lifted_jax._models.bindings import UNBOUND, Bindings, Join
from lifted_jax._models.definitions import defined_given, heads, is_recursive, strata, with_definitions
from lifted_jax._models.guesses import left_open, with_probabilities
from lifted_jax._models.logic import EQUALS, Atom
from lifted_jax._models.mln import MLN
from lifted_jax._models.observing import dropped, facts_of, observed
from lifted_jax._models.theory import FALSE, TRUE, UNKNOWN, Derivation, Facts, Guesses, Theory
from lifted_jax._models.values import is_traced


def stated(model: MLN) -> MLN:
    """The model with its data alone: without the facts and the priors that its derivations added."""
    theory = model._theory
    if not theory.derived and not theory.presumed:
        return model
    for name, (atoms, log_odds) in theory.presumed.items():
        model = (
            shifted(model, name, atoms, -log_odds, keep_zeros=False) if name in theory.soft_atoms else model
        )
    theory = model._theory
    for name, atoms in theory.derived.items():
        theory = dropped(theory, name, find_rows(atoms, facts_of(theory, name).atoms) >= 0)
    return model._with(_theory=replace(theory, derived={}, presumed={}))


def settled(model: MLN) -> MLN:
    """The model `derived`, in which no atom with a probability is false because its predicate is closed."""
    model = derived(model)
    theory = model._theory
    for name in theory.closed:
        theory = left_open(theory, name) if name in theory.guesses else theory
    return model._with(_theory=theory)


def derived(model: MLN) -> MLN:
    """The model with its rules applied to its data: those with unknown atoms in their bodies are definitions."""
    derivations = model._theory.derivations
    if not any(rule.clause for rule in derivations):
        return with_derived(model, ())
    model = stated(model)
    model = model._with(_theory=with_definitions(model._theory, ()))
    # What datalog derives can close a predicate, so it goes first.
    known = defined_given(model._theory, ())
    found = with_derived(model, known)
    defined = defined_given(
        model._theory, [name for name in model._theory.predicates if _is_open(found._theory, name)]
    )
    found = found if defined == known else with_derived(model, defined)
    return found._with(_theory=with_definitions(found._theory, defined))


def _is_open(theory: Theory, name: str) -> bool:
    """Whether a predicate has an unknown atom."""
    status, predicate = facts_of(theory, name).status, theory.predicates[name]
    if (status == UNKNOWN).any():
        return True
    rivals = math.prod(theory.shape(name)[axis] for axis in predicate.exclusive)
    return name not in theory.closed and max(len(status), rivals * int((status == TRUE).sum())) < theory.size(
        name
    )


def with_derived(model: MLN, defined: Collection[str]) -> MLN:
    """Adds to the data what each derivation gives, afresh and in turn. An atom that is listed stays as it is.

    The rules of the `defined` predicates add no facts. Recursive ones are repeated until they add nothing.
    """
    if not model._theory.derivations:
        return model
    model = stated(model)
    data = model._theory
    for name in data.guesses:  # as a database does, a probability lists its atom
        data = left_open(data, name)
    model = model._with(_theory=data)
    scopes = (rule.body.tree for rule in data.derivations if rule.status != TRUE)
    is_read = any(atom.predicate in defined for tree in scopes for atom in logic.atoms(tree))
    rules = []
    for rule in data.derivations:
        if not (rule.clause and rule.head.predicate in defined):
            rules.append(rule)
        elif is_read and not logic.quantified(rule.body.tree):  # a scope takes in whatever may be true
            rules.append(replace(rule, status=UNKNOWN))
    cycles = [heads(own) for own in strata(rule.clause for rule in rules if rule.clause) if is_recursive(own)]
    repeated = [[rule for rule in rules if rule.clause and rule.head.predicate in names] for names in cycles]
    for derivation in rules:
        model = _applied(model, derivation)
        for cycle in (own for own in repeated if own[-1] is derivation):
            model = _saturated(model, cycle)
    theory, added = model._theory, {}
    for name in dict.fromkeys(derivation.head.predicate for derivation in data.derivations):
        atoms = facts_of(theory, name).atoms
        added[name] = atoms[find_rows(facts_of(data, name).atoms, atoms) < 0]
    return model._with(_theory=replace(theory, derived=added))


def _saturated(model: MLN, rules: list[Derivation]) -> MLN:
    before = -1
    while before < (count := sum(len(facts.status) for facts in model._theory.facts.values())):
        model, before = reduce(_applied, rules, model), count
    return model


def _with_listing(theory: Theory, name: str, source: str) -> Theory:
    """Gives a `listed` predicate the true atoms of its source."""
    if name in theory.facts:
        cause = f"{name} follows the facts that are listed for {source}, so it takes no evidence of its own"
        raise InputError(f"{cause}; change those of {source}")
    facts = facts_of(theory, source)
    if not (true := facts.status == TRUE).any():
        return theory
    return replace(theory, facts={**theory.facts, name: Facts(facts.atoms[true], facts.status[true])})


def _applied(model: MLN, derivation: Derivation) -> MLN:
    theory, name, prior = model._theory, derivation.head.predicate, derivation.prior
    if source := theory.predicates[name].lists:
        return model._with(_theory=_with_listing(theory, name, source))
    atoms = _satisfying(theory, derivation).table(derivation.head.terms)
    atoms = atoms[classes(atoms)[0]]
    atoms = atoms[find_rows(facts_of(theory, name).atoms, atoms) < 0]
    status = int(prior) if prior in (0, 1) else derivation.status
    theory = observed(theory, name, atoms, np.full(len(atoms), status))
    if prior is None or status != UNKNOWN or not len(atoms):
        return model._with(_theory=theory)
    alone = MLN(model.weights, {}, replace(theory, soft_atoms={}, guesses={}))
    alone = with_probabilities(alone, name, atoms, np.full(len(atoms), prior))
    atoms, log_odds = alone._theory.soft_atoms[name], alone._log_odds[name]
    presumed = {
        **theory.presumed,
        name: _summed(*theory.presumed.get(name, (atoms[:0], [])), atoms, log_odds)[:2],
    }
    theory = replace(theory, facts=alone._theory.facts, presumed=presumed)
    return shifted(model._with(_theory=theory), name, atoms, log_odds, keep_zeros=True)


def _summed(atoms: Ints, log_odds: Any, more: Ints, shifts: Floats) -> tuple[Ints, Any, Ints]:
    """The distinct atoms of two lists with their total log-odds, and where those of the first list went.

    The first list has each atom once, and its log-odds may be traced.
    """
    both = np.concatenate([atoms, more])
    first, label = classes(both)
    summed = totals(label[len(atoms) :], shifts, len(first))
    if len(atoms):
        is_old = first < len(atoms)
        summed = log_odds[first * is_old] * is_old + summed
    return both[first], summed, label[: len(atoms)]


def shifted(model: MLN, name: str, atoms: Ints, shifts: Floats, keep_zeros: bool) -> MLN:
    """Adds soft evidence on these atoms. Unless zeros are kept, one whose log-odds are then 0 has none."""
    theory = model._theory
    before = theory.soft_atoms.get(name, atoms[:0]), model._log_odds.get(name, [])
    rows, log_odds, old = _summed(*before, atoms, shifts)
    kept = np.ones(len(rows), bool)
    if not keep_zeros and not is_traced(log_odds):
        kept = np.asarray(log_odds != 0) | (find_rows(atoms, rows) < 0)
    guesses = dict(theory.guesses)
    if name in guesses:
        others, status = _summed(before[0], guesses[name].others, atoms, shifts)[1], np.full(len(rows), -1)
        status[old] = guesses[name].status
        kept |= status >= 0
        guesses[name] = Guesses(others[kept], status[kept])
    soft_atoms, values = {**theory.soft_atoms, name: rows[kept]}, {**model._log_odds, name: log_odds[kept]}
    if not kept.any() and name not in theory.soft_offsets:
        del soft_atoms[name], values[name]
        guesses.pop(name, None)
    return model._with(_log_odds=values, _theory=replace(theory, soft_atoms=soft_atoms, guesses=guesses))


def _listed(theory: Theory, derivation: Derivation, name: str, certain: bool = False) -> Ints:
    """The atoms that count as true: those listed as true or, unless they must be `certain`, as unknown.

    For a predicate with a `+`, all that are listed count.
    """
    facts = facts_of(theory, name)
    if name in derivation.whole:
        return facts.atoms
    return facts.atoms[facts.status == TRUE if certain else facts.status != FALSE]


def _check(count: int, place: str) -> None:
    if count > _limits.GROUNDINGS:
        raise LimitError(f"this rule joins {count:,} rows, and the limit is {_limits.GROUNDINGS:,}", place)


def _satisfying(theory: Theory, derivation: Derivation) -> Bindings:
    """The bindings under which a rule's body holds.

    Its positive atoms are joined, any variable left takes every constant, and the whole body then filters.
    """
    body = derivation.body
    waiting = [
        part
        for part in logic.conjuncts(body.tree)
        if isinstance(part, Atom) and part.predicate in theory.predicates
    ]
    rows = UNBOUND
    while waiting:
        atom = max(waiting, key=lambda atom: len(rows.values.keys() & {*atom.terms}))
        waiting.remove(atom)
        # A fact follows only from facts, while a scope takes in whatever may be true.
        table = _listed(theory, derivation, atom.predicate, certain=derivation.status == TRUE)
        join = Join(rows, Bindings.matching(atom.terms, table)[0])
        _check(join.size, body.place)
        rows = join.listed()[0]
    sizes = {name: len(theory.domains[body.types[name]]) for name in sorted(body.types.keys() - rows.values)}
    _check(len(rows) * math.prod(sizes.values()), body.place)
    rows = rows.expanded(sizes, sizes)
    computed = {repr(relation): relation for relation in body.computed}

    def holds(atom: Atom) -> Bools:
        constants = rows.table(atom.terms)
        if atom.predicate in computed:
            return computed[atom.predicate].holds(theory.domains, constants)
        if atom.predicate.startswith(EQUALS):
            return constants[:, 0] == constants[:, 1]
        return find_rows(_listed(theory, derivation, atom.predicate), constants) >= 0

    return rows.take(np.flatnonzero(np.broadcast_to(logic.truths(body.tree, holds), len(rows))))
