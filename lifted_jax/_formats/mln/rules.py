"""A model's formulas from its rules, whose templates follow its constants."""

import itertools
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from lifted_jax import _limits
from lifted_jax._errors import InputError
from lifted_jax._formats.lexicon import respelled
from lifted_jax._formats.mln.clausal import features
from lifted_jax._formats.mln.templates import expand_rule, plus_types
from lifted_jax._formats.mln.vocabulary import Vocabulary
from lifted_jax._formats.mln.weights import sized_weight
from lifted_jax._models import logic
from lifted_jax._models.definitions import with_definitions
from lifted_jax._models.mln import MLN
from lifted_jax._models.theory import Rule, Theory
from lifted_jax._models.values import as_values
from lifted_jax._runtime.clock import Clock


def with_rules(model: MLN, rules: list[Rule], vocabulary: Vocabulary, clock: Clock | None = None) -> MLN:
    """The model with these rules expanded.

    A formula that it already has keeps its weight, unless that is the one that a domain's earlier size gave it.
    """
    known: dict[str, deque[int]] = defaultdict(deque)
    for index, text in enumerate(model.formulas):
        known[respelled(text)].append(index)
    current, expansions, formulas, soft = [], [], [], []
    for rule in rules:
        earlier = (rule.weight or 0.0) if rule.sized else np.nan
        rule = replace(rule, weight=sized_weight(rule.sized, vocabulary, rule.place)) if rule.sized else rule
        expanded = list(_in_time(expand_rule(rule, vocabulary), clock))
        current.append(rule)
        expansions.append(len(expanded))
        formulas += [formula for formula, _ in expanded]
        for formula, weight in () if rule.hard else expanded:
            same = known.get(respelled(formula.text))
            soft.append((weight, earlier, same.popleft() if same else -1))
    weights, earlier, source = np.reshape(soft, (-1, 3)).T
    if known:  # by arithmetic, since the model's weights may be traced
        own = model.weights[source.astype(np.int64)]
        is_kept = (source >= 0) & (own != earlier)
        weights = own * is_kept + ~is_kept * weights
    theory = replace(model._theory, domains=vocabulary.domains(), formulas=tuple(formulas))
    theory = replace(theory, rules=tuple(current), expansions=tuple(expansions))
    if theory.semantics == "alchemy":
        split = [features(formula, vocabulary) for formula in _in_time(formulas, clock)]
        shares = tuple(len(clauses) for clauses in split if not clauses[0].hard)
        clauses = tuple(itertools.chain(*split))
        theory = replace(theory, formulas=clauses, unsplit=theory.formulas, shares=shares)
    theory = with_definitions(theory, model._theory.defined)
    return model._with(weights=as_values(weights, "weights"), _theory=theory)


def _in_time(items: Iterable[Any], clock: Clock | None) -> Iterator[Any]:
    for item in items:
        if clock:
            clock.check()
        yield item


def with_domains(model: MLN, before: Theory) -> MLN:
    """The model with the formulas and weights of its own domains, in place of those of a theory `before` it."""
    theory = model._theory
    grown = {kind for kind, names in theory.domains.items() if len(names) > len(before.domains[kind])}
    if not grown:
        return model
    templates = [rule for rule in theory.rules if "+" in rule.text]
    # Under Alchemy's semantics, the clauses of a quantifier can name each constant too.
    stale = any(logic.quantified(formula.tree) for formula in theory.unsplit)
    stale = stale or any(rule.sized for rule in theory.rules)
    if not templates and not stale:
        return model
    vocabulary = Vocabulary.of(theory)
    if stale or any(grown.intersection(plus_types(rule, vocabulary).values()) for rule in templates):
        return with_rules(model, list(theory.rules), vocabulary)
    return model


def is_count(term: str) -> bool:
    """Whether a table's term is a counting term, and no formula."""
    return bool(re.fullmatch(r"\s*#.*\]\s*", term))


def with_table(model: MLN, terms: list[str], table: np.ndarray) -> MLN:
    """The model with a formula for each entry of a log table, whose axes are formulas or counts."""
    if table.ndim != len(terms) or not 0 < table.size <= _limits.TABLE_FORMULAS or not terms:
        cause = f"the table needs an axis for each term, and at most {_limits.TABLE_FORMULAS:,} entries"
        raise InputError(cause)
    cases = []
    for term, size in zip(terms, table.shape, strict=True):
        if is_count(term):
            cases.append([f"{term} {'=' if count < size - 1 else '>='} {count}" for count in range(size)])
        elif size == 2:
            cases.append([f"!({term})", f"({term})"])
        else:
            raise InputError(f"the axis for {term} needs 2 entries, for false and true, not {size}")
    rules = list(model._theory.rules)
    for case, entry in zip(map(" ^ ".join, itertools.product(*cases)), table.ravel().tolist(), strict=True):
        if entry == -np.inf:
            rules.append(Rule(f"!({case})", True, 0.0, "the table"))
        else:
            text = f"[{case}]" if model._theory.semantics == "alchemy" else case
            rules.append(Rule(text, False, entry, "the table"))
    changed = with_rules(model, rules, Vocabulary.of(model._theory))
    return changed.with_weights(np.append(model.weights, table[table > -np.inf]))
