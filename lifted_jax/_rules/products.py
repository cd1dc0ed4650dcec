"""A rule's expected count under independent atoms, as a signed sum of products of literals.

The plain product of a conjunction's literals is wrong on the groundings where two of them are of one variable. A
*pattern* is a substitution that makes some of them so. Möbius inversion over the patterns gives the corrections.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from lifted_jax._errors import LimitError
from lifted_jax._models.logic import EQUALS, Term
from lifted_jax._rules.model import Conjunction, Literal, Rule, RuleModel, substituted

_MOST_PATTERNS = 256  # of one conjunction: all those of six variables
Pattern = tuple[tuple[str, Term], ...]  # each variable that is replaced, with the term that stands for it
Equations = Iterable[tuple[Term, Term]]


class Product(NamedTuple):
    """A product of literals and of the rule's weight at `weight`, to be summed over all values of its variables.

    A literal that repeats is multiplied as often.
    """

    coefficient: int
    literals: Conjunction
    rule: Rule
    weight: tuple[Term, ...]
    sizes: Mapping[str, int]


def products(rule: Rule, model: RuleModel) -> list[Product]:
    """The terms of a soft rule's expected score, or of the expected number of groundings that break a hard one.

    For a hard rule they are also right if each literal is 1 wherever it can hold. They then add up to 0 only if no
    grounding can be broken.
    """

    def effort(truth: bool) -> tuple[int, int]:
        """Few cases are quick, and true literals are sparse."""
        return len(rule.cases[truth]), -sum(each.truth for case in rule.cases[truth] for each in case)

    truth = not rule.hard and effort(True) <= effort(False)
    sign = 1 if truth or rule.hard else -1
    found: Counter[tuple[Pattern, Conjunction]] = Counter({((), ()): int(sign < 0)})
    for case in rule.cases[truth]:
        for inner, start, literals in _without_equalities(case):
            for pattern, terms in _corrections(literals, start, model, rule.hard).items():
                found.update({(pattern, own): sign * inner * count for own, count in terms.items()})
    return [
        Product(
            count,
            literals,
            rule,
            substituted(rule.indexed, dict(pattern)),
            {name: size for name, size in rule.sizes.items() if name not in dict(pattern)},
        )
        for (pattern, literals), count in found.items()
        if count
    ]


def unified(equations: Equations) -> Pattern | None:
    """The most general pattern that meets the equations, if any does."""
    found: dict[str, Term] = {}
    for pair in equations:
        kept, gone = sorted(substituted(pair, found), key=_constants_first)
        if kept == gone:
            continue
        if not isinstance(gone, str):
            return None
        found = {name: kept if term == gone else term for name, term in found.items()} | {gone: kept}
    return tuple(sorted(found.items()))


def _constants_first(term: Term) -> tuple[bool, Term]:
    return isinstance(term, str), term


def _without_equalities(case: Conjunction) -> Iterator[tuple[int, Pattern, Conjunction]]:
    """The conjunction's other literals under signed patterns, since [x ≠ y] = 1 − [x = y]."""
    equalities = [each for each in case if each.predicate.startswith(EQUALS)]
    rest = tuple(each for each in case if each not in equalities)
    signs = Counter({unified((each.terms[0], each.terms[1]) for each in equalities if each.truth): 1})
    for left, right in (each.terms for each in equalities if not each.truth):
        for pattern, sign in list(signs.items()):
            if pattern is not None:
                signs[unified([*pattern, (left, right)])] -= sign
        _check(len(signs))
    return ((sign, pattern, rest) for pattern, sign in signs.items() if sign and pattern is not None)


def _check(patterns: int) -> None:
    if patterns > _MOST_PATTERNS:
        raise LimitError(f"a formula's variables can coincide in over {_MOST_PATTERNS} ways")


def _key(literal: Literal, model: RuleModel) -> tuple[Term, ...]:
    """The terms that pick a literal's variable: all but its `!` arguments."""
    exclusive = model.exclusive(literal.predicate)
    return tuple(term for axis, term in enumerate(literal.terms) if axis not in exclusive)


def _collisions(literals: Conjunction, model: RuleModel) -> Iterator[list[tuple[Term, Term]]]:
    """The equations of each way for two literals to be of one variable."""
    for first, second in itertools.combinations(literals, 2):
        if first.predicate == second.predicate and first.predicate in model.unknown:
            yield list(zip(first.terms, second.terms, strict=True))
            yield list(zip(_key(first, model), _key(second, model), strict=True))
            if first.predicate in model.symmetric:
                yield list(zip(first.terms, second.terms[::-1], strict=True))


def _under(pattern: Pattern, literals: Iterable[Literal], model: RuleModel) -> Conjunction:
    """The literals after a substitution, in a form that equal products share."""
    found = [each.substituted(dict(pattern)) for each in literals]
    for place, each in enumerate(found):
        if each.predicate in model.symmetric:
            found[place] = each._replace(terms=tuple(sorted(each.terms, key=_constants_first)))
    return tuple(sorted(found, key=repr))


def _probability(literals: Conjunction, model: RuleModel, hard: bool) -> Counter[Conjunction]:
    """A conjunction's probability, where its literals are of one variable only if they are written alike."""
    variables: dict[tuple, list[Literal]] = {}
    for each in dict.fromkeys(literals):
        is_unknown = each.predicate in model.unknown
        variables.setdefault((each.predicate, _key(each, model)) if is_unknown else each, []).append(each)
    sums = []
    for own in variables.values():
        true = [each for each in own if each.truth]
        if len(true) > 1 or (true and true[0]._replace(truth=False) in own):
            return Counter()
        if true:
            sums.append([(1, true)])
        elif hard:  # this is no less than the probability that none of these rivals is true
            sums.append([(1, own)])
        else:
            sums.append([(1, own[:1]), *((-1, [each._replace(truth=True)]) for each in own[1:])])
    found: Counter[Conjunction] = Counter()
    for chosen in itertools.product(*sums):
        factors = _under((), (each for _, own in chosen for each in own), model)
        found[factors] += (-1) ** sum(sign < 0 for sign, _ in chosen)
    return found


def _corrections(
    literals: Conjunction, start: Pattern, model: RuleModel, hard: bool
) -> dict[Pattern, Counter[Conjunction]]:
    """For each pattern from `start` on, what its groundings lack once the more general patterns are counted."""
    collisions, patterns = list(_collisions(literals, model)), [start]
    for pattern in patterns:  # the list grows until it is closed
        joined = dict.fromkeys(unified([*pattern, *equations]) for equations in collisions)
        patterns += [each for each in joined if each is not None and each not in patterns]
        _check(len(patterns))
    found: dict[Pattern, Counter[Conjunction]] = {}
    for pattern in sorted(patterns, key=len):
        terms = _probability(_under(pattern, literals, model), model, hard)
        for general, counted in found.items():
            if unified([*pattern, *general]) == pattern:
                for factors, count in counted.items():
                    terms[_under(pattern, factors, model)] -= count
        found[pattern] = Counter({factors: count for factors, count in terms.items() if count})
    return found
