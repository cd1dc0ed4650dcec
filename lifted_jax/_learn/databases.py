"""Training databases, from files, mappings or models, on one model's predicates and constants."""

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lifted_jax._arrays import Floats, Ints, find_rows, join
from lifted_jax._errors import InputError
from lifted_jax._formats.data import with_database
from lifted_jax._formats.mln.database import sections, with_databases
from lifted_jax._formats.source import load
from lifted_jax._models.definitions import premises
from lifted_jax._models.derivations import stated, with_derived
from lifted_jax._models.guesses import guessed_atoms, left_open
from lifted_jax._models.mln import MLN
from lifted_jax._models.names import bare
from lifted_jax._models.observing import dropped, facts_of, observed
from lifted_jax._models.probabilities import as_in_database
from lifted_jax._models.reals import with_numbers
from lifted_jax._models.theory import FALSE, TRUE, UNKNOWN, Facts, Theory
from lifted_jax._runtime.clock import Clock

Soft = dict[str, tuple[Ints, Floats]]  # by predicate, atoms and their log-odds

_CERTAIN = 30.0  # the log-odds that stand for a probability of 1


class Read(NamedTuple):
    """A database as it was given. `labels` has the predicted atoms that have a share, and the log-odds of that."""

    data: MLN
    labels: Soft


class Database(NamedTuple):
    """A database after the model's datalog rules and scopes. None of its models has formulas.

    Attributes:
        world: All its evidence, with unlisted atoms false.
        labels: As soft evidence, the shares of the predicted atoms.
        free: What is known when the predicted atoms are to be inferred.
    """

    world: MLN
    labels: MLN
    free: MLN


def scoped(theory: Theory) -> set[str]:
    """The closed predicates for which a rule lists the unknown atoms."""
    heads = {rule.head.predicate for rule in theory.derivations if rule.status == UNKNOWN}
    return {name for name in heads if theory.predicates[name].starred} - theory.declared_open


def soft_evidence(model: MLN, names: Collection[str]) -> Soft:
    """The soft evidence on some predicates."""
    atoms = model._theory.soft_atoms
    return {name: (rows, np.asarray(model._log_odds[name])) for name, rows in atoms.items() if name in names}


def _with_soft(theory: Theory, soft: Soft) -> MLN:
    theory = replace(theory, soft_atoms={name: rows for name, (rows, _) in soft.items()})
    return MLN(np.zeros(0), {name: log_odds for name, (_, log_odds) in soft.items()}, theory)


def data_of(model: MLN, learned: list[str]) -> MLN:
    """A model's constants and evidence, without its formulas and rules.

    The probabilities from `with_data` are never labels. On a given predicate, they leave their atoms hidden.
    """
    model = as_in_database(model, learned)
    theory, log_odds = model._theory, dict(model._log_odds)
    for name, guesses in theory.guesses.items():
        if name not in learned:
            theory = left_open(theory, name)
            continue
        known = facts_of(theory, name)
        guessed = find_rows(guessed_atoms(theory, name), known.atoms) >= 0
        theory = dropped(theory, name, guessed & (known.status == UNKNOWN))
        # 0 and 1 became facts, which the model loses when it predicts them.
        log_odds[name] = log_odds[name] + _CERTAIN * (
            1 * (guesses.status == TRUE) - (guesses.status == FALSE)
        )
    theory = replace(theory, formulas=(), rules=(), expansions=(), unsplit=(), shares=(), derivations=())
    theory = replace(theory, derived={}, presumed={}, guesses={}, query=None, soft_offsets={})
    return MLN(np.zeros(0), log_odds, theory)


def _signatures(theory: Theory) -> dict[str, tuple]:
    return {
        name: (own.types, own.exclusive, own.function, own.real) for name, own in theory.predicates.items()
    }


def _given_as_model(rules: Theory, database: MLN, learned: list[str]) -> Read:
    """A probability in its file left the atom listed as unknown, with soft evidence."""
    listings = {
        name for own in (rules, database._theory) for name in own.predicates if own.predicates[name].lists
    }
    ours, theirs = (
        {k: v for k, v in _signatures(own).items() if k not in listings} for own in (rules, database._theory)
    )
    if ours != theirs:
        raise InputError("a database given as an MLN must declare the same predicates as the model")
    # The model's own rules derive afresh, and they must not take the atoms in a scope for hidden ones.
    data = data_of(stated(database) if rules.derivations or listings else database, learned)
    theory = data._theory
    soft, labels = soft_evidence(data, theory.predicates), {}
    for name in soft.keys() & learned & theory.facts.keys():
        (rows, log_odds), facts = soft[name], theory.facts[name]
        if (is_label := find_rows(facts.atoms[facts.status == UNKNOWN], rows) >= 0).any():
            labels[name] = rows[is_label], log_odds[is_label]
            soft[name] = rows[~is_label], log_odds[~is_label]
    return Read(_with_soft(theory, soft), labels)


def read(model: MLN, databases: list[Any], learned: list[str], clock: Clock) -> Iterator[Read]:
    """Each of the databases, of which one file can hold several. A file or a mapping adds to the model's own data."""
    base = data_of(stated(model), learned)
    others = base._theory.predicates.keys() - learned
    exclusive = {name for name in others if base._theory.predicates[name].exclusive}
    unlabelled = _with_soft(_without_unused_constants(base._theory, exclusive), soft_evidence(base, others))
    for database in databases:
        clock.check()
        if isinstance(database, MLN):
            yield _given_as_model(model._theory, database, learned)
        elif isinstance(database, Mapping):
            yield Read(with_database(base, database), {})
        elif _are_paths(database if isinstance(database, list | tuple) else [database]):
            sources = load(database)
            for own in [[section] for section in sections(sources[0])] if len(sources) == 1 else [sources]:
                clock.check()
                data = data_of(with_databases(unlabelled, own, exclusive), learned)
                soft = soft_evidence(data, others) | soft_evidence(base, learned)
                yield Read(_with_soft(data._theory, soft), soft_evidence(data, learned))
        else:
            kind = "a list of other things" if isinstance(database, list | tuple) else type(database).__name__
            raise InputError(f"a database is a path, a list of paths, a mapping or an MLN, not {kind}")


def _are_paths(items: Collection[Any]) -> bool:
    return all(isinstance(item, str | os.PathLike) for item in items)


def _without_unused_constants(theory: Theory, exclusive: Collection[str]) -> Theory:
    """A theory without the constants that its evidence does not need.

    A file names its constants, so reading one need not cost a copy of a large vocabulary.

    The values of some predicates' `!` arguments stay, since they share what a file's probabilities leave over.
    """
    used = {
        kind
        for name in (*theory.facts, *theory.soft_atoms, *theory.reals)
        for kind in theory.predicates[name].types
    }
    used |= {
        own.types[axis] for own in map(theory.predicates.__getitem__, exclusive) for axis in own.exclusive
    }
    domains = {
        kind: names if kind in used or theory.fixed_domains else () for kind, names in theory.domains.items()
    }
    return replace(theory, domains=domains, labels={})


def _numbering(theory: Theory, kind: str, own: tuple[str, ...]) -> tuple[tuple[str, ...], Ints | None]:
    """The model's constants and then a database's new ones, and the place of each of its own if any has moved."""
    names, known = theory.domains[kind], theory.positions[kind]
    if own[: len(names)] == names:
        return own, None
    positions = np.array([known.get(bare(constant), -1) for constant in own], np.int64)
    new = np.flatnonzero(positions < 0)
    positions[new] = len(names) + np.arange(len(new))
    return names + tuple(own[i] for i in new), positions


def _renumbered(theory: Theory, given: Read) -> Read:
    """The database on the model's predicates and on its constants, which come first."""
    evidence = given.data._theory
    numberings = {kind: _numbering(theory, kind, evidence.domains.get(kind, ())) for kind in theory.domains}

    def renumber(name: str, rows: Ints) -> Ints:
        rows = rows.copy()
        for axis, kind in enumerate(theory.predicates[name].types):
            if (positions := numberings[kind][1]) is not None:
                rows[:, axis] = positions[rows[:, axis]]
        return rows

    own = Theory(
        {kind: names for kind, (names, _) in numberings.items()},
        theory.predicates,
        (),
        {name: Facts(renumber(name, known.atoms), known.status) for name, known in evidence.facts.items()},
        declared_open=theory.declared_open,
        declared_closed=frozenset(theory.predicates) - theory.declared_open,
    )
    for name, reals in evidence.reals.items():
        if any(numberings[kind][1] is not None for kind in theory.predicates[name].types):
            own = with_numbers(own, name, renumber(name, reals.atoms), reals.values)
        else:
            own = replace(own, reals={**own.reals, name: reals})
    for name, known in theory.text_facts.items():
        if name not in evidence.text_facts:  # it is a model that was not read from the same file
            own = observed(own, name, known.atoms, known.status)
    soft, labels = (
        {name: (renumber(name, rows), log_odds) for name, (rows, log_odds) in atoms.items()}
        for atoms in (soft_evidence(given.data, theory.predicates), given.labels)
    )
    return Read(_with_soft(own, soft), labels)


def _ruled(theory: Theory, data: MLN, without: str | None = None) -> MLN:
    """The data with what the model's rules derive from it, or from all but one predicate's facts."""
    facts = {name: known for name, known in data._theory.facts.items() if name != without}
    data = data._with(_theory=replace(data._theory, facts=facts, derivations=theory.derivations))
    return with_derived(data, theory.defined)


def _split(labels: Facts, ruled: Facts, is_scoped: bool) -> tuple[Facts, Facts]:
    """A predicted predicate's facts in training and at inference, from its labels and what the rules list.

    An atom in scope is a variable, and is false if it has no label. One that a rule decides is evidence,
    and so is a label that is out of scope.
    """

    def both(first: Facts, these: Any, second: Facts, those: Any) -> Facts:
        atoms = np.concatenate([first.atoms[these], second.atoms[those]])
        return Facts(atoms, join([first.status[these], second.status[those]]))

    label = find_rows(labels.atoms, ruled.atoms)
    is_decided = ruled.status != UNKNOWN
    is_evidence = np.full(len(labels.status), is_scoped)
    is_evidence[label[label >= 0]] = is_decided[label >= 0]
    world = both(labels, slice(None), ruled, is_decided & (label < 0))
    return world, both(labels, is_evidence, ruled, ~is_decided | (label < 0))


def prepared(theory: Theory, given: Read, learned: list[str]) -> Database:
    """The database for the model with this theory."""
    data, labels = _renumbered(theory, given)
    own, in_scope = data._theory, scoped(theory)
    whole = _ruled(theory, data) if theory.derivations else data
    facts, soft = dict(whole._theory.facts), soft_evidence(whole, own.predicates)
    known = {name: listed for name, listed in facts.items() if name not in learned}
    for name in {rule.head.predicate for rule in theory.derivations}.intersection(learned) - theory.defined:
        ruled = _ruled(theory, data, name)
        facts[name], known[name] = _split(
            facts_of(own, name), facts_of(ruled._theory, name), name in in_scope
        )
        soft |= soft_evidence(ruled, [name])
    opened = own.declared_open | (set(learned) - in_scope) | theory.defined
    free = replace(own, facts=known, declared_open=opened, declared_closed=own.declared_closed - opened)
    # The unlisted atoms of a defined predicate follow from its rules, unless they are false labels.
    is_hidden = any(own.declared_open & premises(rule.clause) for rule in theory.derivations if rule.clause)
    implied = {name for name in theory.defined if name not in learned or not (is_hidden or name in facts)}
    world = replace(
        own,
        facts=facts,
        declared_open=own.declared_open | implied,
        declared_closed=own.declared_closed - implied,
    )
    return Database(_with_soft(world, soft), _with_soft(world, labels), _with_soft(free, soft))
