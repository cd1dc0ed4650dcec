"""Changing a model's data. Each route extends the domains, changes the facts, and derives the rest afresh."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lifted_jax._arrays import Floats, Ints
from lifted_jax._errors import InputError, shown, warn
from lifted_jax._formats.lexicon import is_variable, shorten
from lifted_jax._formats.mln.query import as_text, items, parse_atom, split_atom
from lifted_jax._formats.mln.rules import is_count, with_domains, with_table
from lifted_jax._formats.mln.templates import plus_types
from lifted_jax._formats.mln.vocabulary import Vocabulary
from lifted_jax._models import logic
from lifted_jax._models.derivations import settled, stated
from lifted_jax._models.labels import Column, Domains
from lifted_jax._models.mln import MLN
from lifted_jax._models.names import bare, nearest
from lifted_jax._models.observing import changed, dropped, facts_of, observed, retracted
from lifted_jax._models.probabilities import guessed, regrown
from lifted_jax._models.theory import UNKNOWN, Rule, Theory


def added(
    model: MLN,
    grown: Theory,
    facts: Mapping[str, tuple[Ints, Ints]] | None = None,
    probabilities: Mapping[str, tuple[Ints, Floats]] | None = None,
) -> MLN:
    """The model with more data, which must agree with its earlier data.

    Args:
        grown: The model's theory with any new constants.
        facts: For each predicate, atoms as rows of positions, and the status of each.
        probabilities: For each predicate, such atoms and the probability of each.
    """
    edited = stated(_extended(model, grown))
    for name, (atoms, status) in (facts or {}).items():
        edited = edited._with(_theory=observed(edited._theory, name, atoms, status))
    for name, (atoms, numbers) in (probabilities or {}).items():
        edited = guessed(edited, name, atoms, numbers)
    return settled(edited)


def _extended(model: MLN, grown: Theory) -> MLN:
    """The model on larger domains, with the formulas, weights and shares of probability that follow from them."""
    return with_domains(regrown(model._with(_theory=grown), model._theory), model._theory)


def with_parfactor(model: MLN, terms: Any, table: Floats) -> MLN:
    """Implements `MLN.with_table`. The constants that its terms name join their domains first, as those of data do."""
    listed: list[Any] = list(terms) if isinstance(terms, Iterable) and not isinstance(terms, str) else [None]
    if not all(isinstance(term, str) for term in listed):
        raise InputError(f"the terms must be a list of formulas, such as ['Smokes(x)'], not {shown(terms)}")
    theory = model._theory
    vocabulary = Vocabulary.of(theory)
    for term in listed:
        plus_types(Rule(f"{term} >= 0" if is_count(term) else term, False, 0.0, "the table"), vocabulary)
    if (domains := vocabulary.domains()) != theory.domains:
        for kind, names in domains.items() if theory.fixed_domains else ():
            for new in names[len(theory.domains[kind]) :]:
                cause = f"{new!r} in the table's terms is no {kind} of the model"
                raise InputError(cause + nearest(bare(new), theory.positions[kind]))
        model = added(model, replace(theory, domains=domains))
    return with_table(model, listed, table)


def with_atoms(model: MLN, truths: Mapping[str, Any]) -> MLN:
    """The model in which these ground atoms have these truths, whatever they had before."""
    theory = model._theory
    listed = defaultdict(list)
    for text, truth in truths.items():
        name, arguments = _ground_atom(as_text(text), theory)
        if np.ndim(truth) or np.asarray(truth).dtype.kind not in "biuf" or truth not in (0, 1):
            advice = "with_data takes probabilities, and without_evidence makes an atom unknown"
            raise InputError(f"{text} must be True or False, not {shown(truth)}; {advice}")
        listed[name].append((*arguments, int(truth)))
    domains, facts = Domains(theory), {}
    for name, rows in listed.items():
        *arguments, status = zip(*rows, strict=True)
        facts[name] = domains.rows(name, list(map(Column.of, arguments)), len(rows)), np.array(status)
    model = _extended(model, domains.theory())
    theory = model._theory
    for name, (atoms, status) in facts.items():
        theory = changed(theory, name, atoms, status)
    return settled(model._with(_theory=theory))


def _ground_atom(text: str, theory: Theory) -> tuple[str, list[str]]:
    name, arguments = split_atom(text, theory)
    types = theory.predicate(name).types
    if types and not arguments:
        raise InputError(f"{name} is a predicate, and a ground atom is needed; with_data takes many atoms")
    for kind, word in zip(types, arguments, strict=True):
        if is_variable(word) and bare(word) not in theory.positions[kind]:
            cause = f"{word} in {shorten(text)} is no {kind}, and a new one in lower case needs quotes"
            raise InputError(cause + nearest(word, theory.positions[kind]))
    return name, arguments


def without_atoms(model: MLN, given: Iterable[str | Iterable[str]]) -> MLN:
    """The model without its hard evidence on these atoms, patterns and predicates."""
    theory = before = model._theory
    patterns, suspects = defaultdict(list), {}
    for text in dict.fromkeys(text for own in given for text in items(own)):
        pattern = parse_atom(text, before)
        name, types = pattern.predicate, before.predicates[pattern.predicate].types
        if types and text == name:
            theory = dropped(theory, name, facts_of(theory, name).status != UNKNOWN)
            continue
        patterns[name].append(pattern)
        for variable in logic.free_variables(pattern):
            kind = types[pattern.terms.index(variable)]
            if len(variable) > 2 and variable != kind:
                suspects.setdefault(kind, (variable, text))
    for kind, (variable, text) in suspects.items():
        cause = f"{variable} is no {kind}, so it stands for all of them"
        warn(cause + nearest(variable, before.positions[kind]), text)
    for name, own in patterns.items():
        theory = retracted(theory, name, own)
    return settled(model._with(_theory=theory))
