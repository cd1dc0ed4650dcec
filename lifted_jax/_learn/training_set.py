"""From a model and databases to the two models whose log partitions make a likelihood."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lifted_jax._errors import InputError
from lifted_jax._formats.mln.clausal import as_clauses
from lifted_jax._formats.mln.database import sections, with_databases
from lifted_jax._formats.mln.reader import with_rules
from lifted_jax._formats.mln.templates import plus_types
from lifted_jax._formats.mln.vocabulary import Vocabulary
from lifted_jax._formats.source import Source, load
from lifted_jax._models import logic
from lifted_jax._models.logic import Atom
from lifted_jax._models.mln import MLN
from lifted_jax._models.theory import Facts, Rule, Theory


@dataclass(frozen=True)
class Example:
    """The log-likelihood of a database is ln Z of `clamped` minus ln Z of `free`."""

    free: MLN
    clamped: MLN


def _observe(model: MLN, database: Any) -> list[MLN]:
    """The model with a database as its evidence, or with each of those in one file."""
    if isinstance(database, MLN):
        theory = database._theory
        if theory.predicates != model._theory.predicates:
            raise InputError("a database given as an MLN must declare the same predicates as the model")
        return [database]
    if isinstance(database, Mapping):
        for name, true in database.items():
            model = model.with_evidence(name, true=true)
        return [model]
    if not isinstance(database, str | os.PathLike | list | tuple):
        raise InputError(
            f"a database is a path, a list of paths, a mapping or an MLN, not {type(database).__name__}"
        )
    sources: list[Source] = load(database)
    return [
        with_databases(model, own)
        for own in ([[part] for part in sections(sources[0])] if len(sources) == 1 else [sources])
    ]


def _unit_rules(theory: Theory, predicates: Iterable[str]) -> list[Rule]:
    """A formula for each predicate's base rate, where the model has none."""
    present = set()
    for formula in theory.formulas:
        atom = formula.tree.body if isinstance(formula.tree, logic.Not) else formula.tree
        if isinstance(atom, Atom) and not formula.hard:
            family = theory.predicates.get(atom.predicate)
            if family and len(logic.free_variables(atom)) == len(atom.terms) - len(family.exclusive):
                present.add(atom.predicate)
    rules = []
    for name in (name for name in predicates if name not in present):
        predicate = theory.predicates[name]
        terms = ", ".join("+" * (i in predicate.exclusive) + f"a{i + 1}" for i in range(len(predicate.types)))
        rules.append(Rule(f"{name}({terms})" if terms else name, False, 0.0, predicate.place))
    return rules


def training_set(
    model: MLN, databases: list[Any], learned: list[str], unit_clauses: bool
) -> tuple[MLN, list[Example]]:
    """The model with the formulas to learn, and its examples. Templates range over all databases' constants."""
    observed, theory = [one for database in databases for one in _observe(model, database)], model._theory
    rules = [*theory.rules, *(_unit_rules(theory, learned) if unit_clauses else ())]
    vocabulary = Vocabulary.of(theory)
    for kind in dict.fromkeys(
        kind for rule in rules if "+" in rule.text for kind in plus_types(rule, vocabulary).values()
    ):
        for constant in (constant for one in observed for constant in one._theory.domains[kind]):
            vocabulary.position(kind, constant)
    model, examples = with_rules(model, rules, vocabulary), []
    model = as_clauses(model) if theory.semantics == "alchemy" else model
    theory = model._theory
    for one in observed:
        own = Vocabulary.of(theory)
        moved = {
            k: np.array([own.position(k, c) for c in names], np.int64)
            for k, names in one._theory.domains.items()
        }

        def renumber(name: str, rows: np.ndarray, moved: dict = moved) -> np.ndarray:
            rows = rows.copy()
            for axis, kind in enumerate(theory.predicates[name].types):
                rows[:, axis] = moved[kind][rows[:, axis]]
            return rows

        facts = {name: Facts(renumber(name, f.atoms), f.status) for name, f in one._theory.facts.items()}
        soft = {name: renumber(name, rows) for name, rows in one._theory.soft_atoms.items()}
        hidden = theory.declared_open - set(learned)
        closed = frozenset(theory.predicates) - hidden
        clamped = replace(
            theory, domains=own.domains(), facts=facts, soft_atoms=soft, soft_offsets={}, query=None
        )
        clamped = replace(
            clamped, declared_open=theory.declared_open, declared_closed=closed - theory.declared_open
        )
        given = {name: known for name, known in facts.items() if name not in learned}
        free = replace(
            clamped, facts=given, declared_open=hidden | set(learned), declared_closed=closed - set(learned)
        )
        examples.append(Example(*(MLN(model.weights, one._log_odds, part) for part in (free, clamped))))
    return model, examples
