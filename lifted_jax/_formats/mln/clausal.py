"""Alchemy's semantics: a soft formula's weight is shared equally among the clauses of its CNF.

As in Alchemy, the unit clauses together count as one, each clause is grounded over its own variables,
FORALL only frees its variables, and a formula in square brackets or with a multiplier stays whole.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lifted_jax import _limits
from lifted_jax._errors import LimitError, Refusal, argument, within_limits
from lifted_jax._formats.lexicon import as_constant
from lifted_jax._formats.mln.elaboration import elaborate
from lifted_jax._formats.mln.formula import Parsed
from lifted_jax._formats.mln.printing import plain_name, text_of
from lifted_jax._formats.mln.terms import Call
from lifted_jax._formats.mln.vocabulary import Vocabulary
from lifted_jax._models import logic
from lifted_jax._models.logic import Atom, Count, Exists, Iff, Not, Or, Tree
from lifted_jax._models.mln import MLN
from lifted_jax._models.theory import Formula, Rule

Clauses = list[tuple[Tree, ...]]


def features(formula: Formula, vocabulary: Vocabulary) -> list[Formula]:
    """The formulas that share this one's weight."""
    literals = formula.tree.parts if isinstance(formula.tree, Or) else [formula.tree]
    plain = all(isinstance(tree.body if isinstance(tree, Not) else tree, Atom) for tree in literals)
    if formula.hard or plain or (formula.text.startswith("[") and formula.text.endswith("]")):
        return [formula]
    parsed = Parsed(formula.text, vocabulary, formula.place)
    if parsed.multipliers:
        return [formula]
    tree = parsed.tree
    clauses = _Converter(formula, vocabulary).clauses(tree, True, False)
    units = [clause[0] for clause in clauses if len(clause) == 1 and not isinstance(clause[0], Exists)]
    trees = [logic.disjoin(*clause) for clause in clauses if not (len(clause) == 1 and clause[0] in units)]
    if units:
        trees.append(logic.conjoin(*units))
    rule = Rule("", False, 0.0, formula.place, fixed=formula.fixed)
    hints = {plain_name(name): kind for name, kind in formula.types.items()}
    split = [elaborate(tree, text_of(tree), rule, vocabulary, hints) for tree in trees]
    whole = len(split) == 1 and split[0].free == formula.free
    return [formula] if whole or not split else split


def first_to_differ(model: MLN, learning: bool = False) -> Formula | None:
    """A formula that scores differently under the two semantics."""
    theory = model._theory
    soft = [formula for formula in theory.written if not formula.hard]
    # Only a quantifier needs the constants, which can be many.
    vocabulary = Vocabulary.of(theory, constants=any(logic.quantified(f.tree) for f in theory.written))
    for formula, weight in zip(soft, np.asarray(model.weights).tolist(), strict=True):
        split = within_limits(features, formula, vocabulary) if weight or learning else [formula]
        if isinstance(split, Refusal) or split[0] is not formula:
            return formula
    return None


def as_clauses(model: MLN) -> MLN:
    """The same distribution with a weight for each clause, which is what Alchemy learns."""
    theory = model._theory
    weights, shares = iter(model._parts()[0].tolist()), iter(theory.shares)
    clauses = iter(theory.formulas)
    formulas, rules, expansions = [], [], []
    for rule, count in zip(theory.rules, theory.expansions, strict=True):
        if rule.hard:  # it is not split, so it can still follow the constants
            formulas += itertools.islice(clauses, count)
            rules.append(rule)
            expansions.append(count)
            continue
        for clause in itertools.islice(clauses, sum(itertools.islice(shares, count))):
            weight = next(weights)
            if any(atom.predicate in theory.predicates for atom in logic.atoms(clause.tree)):
                formulas.append(clause)
                rules.append(Rule(clause.text, False, weight, clause.place, clause.fixed))
                expansions.append(1)
    theory = replace(theory, formulas=tuple(formulas), rules=tuple(rules), expansions=tuple(expansions))
    theory = replace(theory, semantics="formula", unsplit=(), shares=())
    return MLN(np.array([rule.weight for rule in rules if not rule.hard]), model._log_odds, theory)


class _Converter:
    """Puts one formula in conjunctive normal form."""

    def __init__(self, formula: Formula, vocabulary: Vocabulary) -> None:
        self.formula = formula
        self.vocabulary = vocabulary
        self.clauses = functools.cache(self._clauses)  # <=> needs each side twice

    def check(self, count: int) -> None:
        if count > _limits.CLAUSES:
            cause = f"the CNF of this formula has over {_limits.CLAUSES:,} clauses, which is the limit"
            advice = (
                f"put it in [square brackets] to keep it whole, or use {argument('semantics', 'formula')}"
            )
            raise LimitError(f"{cause}; {advice}", self.formula.place)

    def both(self, conjuncts: Iterable[Clauses]) -> Clauses:
        distinct: dict[frozenset[Tree], tuple[Tree, ...]] = {}
        for clauses in conjuncts:
            for clause in clauses:
                distinct.setdefault(frozenset(clause), clause)
            self.check(len(distinct))
        return list(distinct.values())

    def either(self, disjuncts: Iterable[Clauses]) -> Clauses:
        product: Clauses = [()]
        for clauses in disjuncts:
            self.check(len(product) * len(clauses))
            merged = (dict.fromkeys(one + other) for one in product for other in clauses)
            falsifiable = [tuple(c) for c in merged if not any(logic.negate(literal) in c for literal in c)]
            product = self.both([falsifiable])
        return product

    def _clauses(self, tree: Tree, sign: bool, inside: bool) -> Clauses:
        """The CNF of a tree or its negation, which may be `inside` an existential."""
        match tree:
            case Not(body):
                return self.clauses(body, not sign, inside)
            case Or(parts):
                combine = self.either if sign else self.both
                return combine(self.clauses(part, sign, inside) for part in parts)
            case Iff(left, right):
                return self.both(
                    self.either([self.clauses(left, side, inside), self.clauses(right, side != sign, inside)])
                    for side in (False, True)
                )
            case Exists(bound, body) if not isinstance(tree, Count):
                if not sign and not inside:
                    return self.clauses(
                        _renamed(body, {name: plain_name(name) for name in bound}), False, False
                    )
                bound = [name for name in bound if name in self.formula.types]
                domains = [self.vocabulary.constants[self.formula.types[name]] for name in bound]
                if sign and all(domains) and len(self.clauses(body, True, True)) > 1:
                    self.check(2 ** min(math.prod(map(len, domains)), 64))
                    rows = (map(as_constant, row) for row in itertools.product(*domains))
                    cases = (dict(zip(bound, row, strict=True)) for row in rows)
                    return self.either(self.clauses(_renamed(body, case), True, True) for case in cases)
        return [(tree if sign else logic.negate(tree),)]


def _renamed(tree: Tree, words: Mapping[str, str]) -> Tree:
    def change(term: Any) -> Any:
        if isinstance(term, Call):
            return Call(term.function, tuple(map(change, term.terms)))
        return words.get(term, term)

    return logic.map_atoms(tree, lambda atom: Atom(atom.predicate, tuple(map(change, atom.terms))))
