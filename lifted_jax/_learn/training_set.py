"""The training set: the examples whose likelihood is maximised, made from a model and its databases."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit

from lifted_jax._arrays import Floats, join
from lifted_jax._errors import InputError, argument, warn
from lifted_jax._formats.mln.clausal import as_clauses
from lifted_jax._formats.mln.rules import with_rules
from lifted_jax._formats.mln.templates import plus_types
from lifted_jax._formats.mln.vocabulary import Vocabulary
from lifted_jax._ground.graph import CLAUSAL
from lifted_jax._ground.grounding import ground
from lifted_jax._ground.narrowing import narrow
from lifted_jax._learn.databases import Database, Read, prepared, read, soft_evidence
from lifted_jax._learn.shares import Shares, drawn, mean_counts, opened, shares_of
from lifted_jax._learn.stacking import Formulas, stacked
from lifted_jax._learn.templates import check_constraints, true_counts
from lifted_jax._models import logic
from lifted_jax._models.atoms import Atoms
from lifted_jax._models.definitions import defined_given, with_definitions
from lifted_jax._models.logic import Atom
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import model_values
from lifted_jax._models.theory import TRUE, Rule, Theory
from lifted_jax._runtime.clock import Clock

_DRAWS = 8  # worlds that stand for soft labels, where their mean cannot be worked out
_STACKED_ATOMS = 200_000  # facts and predicted atoms, at which a stack of databases is full


@dataclass(frozen=True, eq=False)
class TrainingExample:
    """A database, or a stack of them, with its labels. Its log-likelihood is its score less ln Z without those.

    Attributes:
        worlds: All the evidence. With soft labels there are several, drawn from the `shares`.
        hidden: Whether they leave some atoms unknown. Then their mean ln Z is the score.
    """

    database: Database
    worlds: list[MLN]
    shares: dict[str, Shares]
    hidden: bool

    def score(self, formulas: Formulas, clock: Clock) -> tuple[Floats, float]:
        """The counts and the offset that make its score `counts @ weights + offset`, if nothing is hidden."""
        world, size = self.database.world, len(formulas.model.weights)
        if self.shares:
            unlabelled = formulas.on(opened(world, formulas.atoms(world), self.shares))
            pinned = Atoms(unlabelled._theory)
            pinned.pinned = np.sort(join(own.keys for own in self.shares.values()))
            graph = narrow(ground(unlabelled, pinned, clock), CLAUSAL, clock)
            if (counts := mean_counts(graph, self.shares)) is not None:
                return counts[:size], float(counts[size:-1] @ model_values(unlabelled)[size:-1])
        counts, offset = np.zeros(size), 0.0
        for atoms in map(formulas.atoms, self.worlds):
            counts += true_counts(formulas.templates(world), atoms, size, clock)
            for name, (rows, log_odds) in soft_evidence(world, atoms.families).items():
                offset += float(log_odds[atoms.relations[name].lookup(rows) == TRUE].sum(dtype=float))
        return counts / len(self.worlds), offset / len(self.worlds)


def _example(database: Database, formulas: Formulas, seed: int, clock: Clock) -> TrainingExample:
    clock.check()
    world, atoms = database.world, formulas.atoms(database.world)
    shares = {
        name: shares_of(world, atoms.families[name], rows, expit(log_odds))
        for name, (rows, log_odds) in soft_evidence(database.labels, atoms.families).items()
    }
    worlds = drawn(world, atoms, shares, _DRAWS, seed) if shares else [world]
    if shares:
        check_constraints(formulas.templates(world), atoms, clock)
        atoms = formulas.atoms(worlds[0])
    # Only grounding checks a world against a recursive definition, and a hidden example is grounded.
    hidden = any(map(atoms.unknown_count, world._theory.predicates)) or bool(formulas.model._theory.recursive)
    if not hidden and not shares:
        check_constraints(formulas.templates(world), atoms, clock)
    return TrainingExample(database, worlds, shares, hidden)


def _stacks(databases: list[Database], formulas: Formulas, learned: list[str]) -> Iterator[list[Database]]:
    """Databases of one shape, as many at a time as are quick to join."""
    alike, sizes = defaultdict(list), defaultdict(int)
    for database in databases:
        key, free = formulas.shape(database.world), database.free._theory
        facts = [*database.world._theory.facts.values(), *free.facts.values()]
        size = sum(len(known.status) for known in facts)
        size += sum(free.size(name) for name in learned if name in free.declared_open)
        if alike[key] and sizes[key] + size > _STACKED_ATOMS:
            yield alike.pop(key)
            del sizes[key]
        alike[key].append(database)
        sizes[key] += size
    yield from alike.values()


def _examples(
    alike: list[Database], formulas: Formulas, seed: int, clock: Clock
) -> Iterator[TrainingExample]:
    """Yields one example for a stack of the databases if that will do, and else one for each."""
    if len(alike) > 1:
        try:
            example = _example(Database(*map(stacked, zip(*alike, strict=True))), formulas, seed, clock)
        except InputError:
            pass  # the database at fault says so below, by the names of its own constants
        else:
            if not example.hidden:
                yield example
                return
    yield from (_example(database, formulas, seed, clock) for database in alike)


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


def _expanded(model: MLN, rules: list[Rule], databases: list[Read], clock: Clock) -> MLN:
    """The model with these rules, whose templates range over the constants of all the databases."""
    theory = model._theory
    vocabulary, labels = Vocabulary.of(theory), {kind: dict(own) for kind, own in theory.labels.items()}
    kinds = (kind for rule in rules if "+" in rule.text for kind in plus_types(rule, vocabulary).values())
    for kind in dict.fromkeys(kinds):
        known = theory.domains[kind]
        for own in (database.data._theory for database in databases):
            clock.check()
            names = own.domains.get(kind, ())
            for constant in names[len(known) :] if names[: len(known)] == known else names:
                vocabulary.position(kind, constant)
            if kind in own.labels:
                labels.setdefault(kind, {}).update(own.labels[kind])
    model = with_rules(model._with(_theory=replace(theory, labels=labels)), rules, vocabulary, clock)
    return as_clauses(model) if theory.semantics == "alchemy" else model


def training_set(
    model: MLN, databases: list[Any], learned: list[str], unit_clauses: bool, seed: int, clock: Clock
) -> tuple[Formulas, list[Database], list[TrainingExample]]:
    """The formulas to learn, each database, and the examples that those make."""
    theory = model._theory
    if theory.first_fact:
        text, place = theory.first_fact
        lomrf = "" if theory.dialect == "lomrf" else f" or use {argument('dialect', 'lomrf')}"
        advice = f"to learn a weight for it, put it in brackets{lomrf}"
        warn(f"{text} has no weight, so it was read as a fact of every database; {advice}", place)
    given = list(read(model, databases, learned, clock))
    rules = [*theory.rules, *_unit_rules(theory, learned if unit_clauses else ())]
    model = _expanded(model, rules, given, clock)
    defined = defined_given(model._theory, theory.declared_open.union(learned))
    model = model._with(_theory=with_definitions(model._theory, defined))
    formulas, ready = Formulas(model, clock), []
    for own in given:
        clock.check()
        ready.append(prepared(model._theory, own, learned))
    stacks = _stacks(ready, formulas, learned)
    return formulas, ready, [example for own in stacks for example in _examples(own, formulas, seed, clock)]
