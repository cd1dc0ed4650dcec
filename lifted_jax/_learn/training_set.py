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
from lifted_jax._formats.source import load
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
        if database._theory.predicates != model._theory.predicates:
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
    sources = load(database)
    if len(sources) == 1:
        return [with_databases(model, [section]) for section in sections(sources[0])]
    return [with_databases(model, sources)]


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
        signs = ["+" if i in predicate.exclusive else "" for i in range(len(predicate.types))]
        terms = ", ".join(f"{sign}a{i}" for i, sign in enumerate(signs, 1))
        rules.append(Rule(f"{name}({terms})" if terms else name, False, 0.0, predicate.place))
    return rules


def _example(model: MLN, observed: MLN, learned: set[str]) -> Example:
    """The model under all of a database's evidence, and under that on the predicates that are not learned."""
    theory, evidence = model._theory, observed._theory
    vocabulary = Vocabulary.of(theory)
    positions = {
        kind: np.array([vocabulary.position(kind, constant) for constant in constants], np.int64)
        for kind, constants in evidence.domains.items()
    }

    def renumber(name: str, rows: np.ndarray) -> np.ndarray:
        rows = rows.copy()
        for axis, kind in enumerate(theory.predicates[name].types):
            rows[:, axis] = positions[kind][rows[:, axis]]
        return rows

    facts = {name: Facts(renumber(name, known.atoms), known.status) for name, known in evidence.facts.items()}
    soft = {name: renumber(name, rows) for name, rows in evidence.soft_atoms.items()}
    closed = frozenset(theory.predicates) - theory.declared_open
    common = replace(theory, domains=vocabulary.domains(), soft_atoms=soft, soft_offsets={}, query=None)
    clamped = replace(common, facts=facts, declared_closed=closed)
    given = {name: known for name, known in facts.items() if name not in learned}
    opened = theory.declared_open | learned
    free = replace(common, facts=given, declared_open=opened, declared_closed=closed - learned)
    return Example(*(MLN(model.weights, observed._log_odds, side) for side in (free, clamped)))


def training_set(
    model: MLN, databases: list[Any], learned: list[str], unit_clauses: bool
) -> tuple[MLN, list[Example]]:
    """The model with the formulas to learn, and its examples. Templates range over all databases' constants."""
    theory = model._theory
    worlds = [world for database in databases for world in _observe(model, database)]
    rules = [*theory.rules, *(_unit_rules(theory, learned) if unit_clauses else ())]
    vocabulary = Vocabulary.of(theory)
    kinds = (kind for rule in rules if "+" in rule.text for kind in plus_types(rule, vocabulary).values())
    for kind in dict.fromkeys(kinds):
        for constant in (constant for world in worlds for constant in world._theory.domains[kind]):
            vocabulary.position(kind, constant)
    model = with_rules(model, rules, vocabulary)
    model = as_clauses(model) if theory.semantics == "alchemy" else model
    return model, [_example(model, world, set(learned)) for world in worlds]
