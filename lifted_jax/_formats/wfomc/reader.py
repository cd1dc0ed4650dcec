"""A WFOMC file: a sentence or weighted rules, the domain, and then weights, cardinalities and evidence."""

import re
from collections import defaultdict
from fractions import Fraction

from lifted_jax import _limits
from lifted_jax._errors import InputError
from lifted_jax._formats.options import Options
from lifted_jax._formats.source import Source
from lifted_jax._formats.translation import UNSIGNED, Translation, opening
from lifted_jax._formats.wfomc.counts import SELECTOR, Constraint
from lifted_jax._formats.wfomc.orders import add_order
from lifted_jax._formats.wfomc.sentences import Sentences
from lifted_jax._formats.wfomc.tokens import COMPARATORS, END, INTEGER, NAME, NUMBER, Tokens
from lifted_jax._models.mln import MLN
from lifted_jax._models.names import nearest

_QUANTIFIER = re.compile(r"(?<![\w\\])\\(?:forall|exists)\s*+(?:_|\w\s*+:)|\A[\s(~]*+ExactlyOne\s*+\[")
# A file of Alchemy's begins with a declaration, and one of WFOMC's with a formula.
_FORMULA_FIRST = re.compile(
    rf"[-+]?{UNSIGNED}\s*+[\s(~]*+[^\W\d]|[(~]|\w++\s*+(?:\([\w\s,]*+\))?\s*+(?:[&|.]|<?->)"
)
_ALCHEMY = re.compile(r"=>|\^|!(?!=)|\sv\s|&&")
_WFOMC = re.compile(r"->|&|~\s*+\w*+\s*+\(|\w\s*+=\s*+\d++[^\S\n]*+$", re.MULTILINE)
_VARIABLE = re.compile(r"\(\s*+[A-Z]\s*+[,)]")
_NAMED_DOMAIN = re.compile(r"=\s*+\{\s*+[a-z]")


def is_wfomc(source: Source) -> bool:
    text = opening(source)
    if _QUANTIFIER.search(text):
        return True
    if not _FORMULA_FIRST.match(text) or _ALCHEMY.search(text):
        return False
    return bool(_WFOMC.search(text) or (_VARIABLE.search(text) and _NAMED_DOMAIN.search(text)))


def read_wfomc(sources: list[Source], databases: list[Source], options: Options) -> MLN:
    translation = Translation("WFOMC", sources, options)
    _WfomcReader(translation).read()
    return translation.model(databases)


class _WfomcReader:
    """A parser of a WFOMC file. The domain is read first, since the meaning of a count depends on its size."""

    def __init__(self, translation: Translation) -> None:
        self.translation = translation
        self.tokens = tokens = Tokens(translation.source)
        words = tokens.words
        starts = (i - 1 for i, word in enumerate(words) if word == "=" and NAME.fullmatch(words[i - 1]))
        if (start := next(starts, None)) is None:
            cause = "this WFOMC model has no domain; after the formulas, add one such as domain = 10"
            raise InputError(cause, translation.source.name)
        self.domain_start = tokens.cursor = start
        self.sentences = Sentences(tokens, translation, *self.domain())
        self.weights: dict[str, tuple] = {}  # a later line replaces an earlier one
        self.selectors = 0

    def read(self) -> None:
        tokens = self.tokens
        after_domain, tokens.cursor = tokens.cursor, 0
        while tokens.cursor < self.domain_start:
            self.rule()
        add_order(self.translation, self.sentences.kind, tokens.lines[0])
        tokens.cursor = after_domain
        while tokens.peek() != END:
            if tokens.peek() in ("|", "(") or (tokens.at_number() and tokens.peek(1) == "|"):
                self.cardinality()
            elif tokens.at_number():
                self.weighting()
            else:
                self.evidence()
        for name, weights in self.weights.items():
            self.translation.literal_weights(name, *weights)
        if self.selectors:
            self.translation.domain(SELECTOR, map(str, range(1, self.selectors + 1)), tokens.line)

    def domain(self) -> tuple[str, dict[str, None]]:
        """The type, and its constants in order."""
        tokens, line = self.tokens, self.tokens.line
        name = tokens.take(NAME, "the domain's name")
        kind = f"{name}_" if name == SELECTOR else name
        tokens.expect("=")
        if tokens.accept("{"):
            constants = dict.fromkeys(tokens.listed(lambda: tokens.take(NAME, "a constant"), "}"))
            self.translation.reserve(kind, len(constants), line)
        else:
            size = int(tokens.take(INTEGER, "the domain's size, or its constants in braces"))
            self.translation.reserve(kind, size, line)
            constants = dict.fromkeys(f"{name}{number}" for number in range(size))
        if not constants:
            raise self.translation.error(f"the domain {name} needs at least one constant", line)
        self.translation.domain(kind, constants, line)
        return kind, constants

    def rule(self) -> None:
        tokens, line = self.tokens, self.tokens.line
        if tokens.at_number():
            weight = self.translation.log_weight(tokens.signed("a weight"), line)
            self.translation.soft(weight, self.sentences.formula().text, line)
            if tokens.peek() == ".":
                tokens.fail("a weight or the full stop of a hard formula, but not both")
            return
        first = tokens.cursor == 0
        sentence = self.sentences.formula()
        if not tokens.accept(".") and not (first and tokens.cursor == self.domain_start):
            tokens.fail(f"one of & | -> <->, {'the domain or ' * first}the full stop of a hard formula")
        for part in sentence.conjuncts:
            self.translation.hard(part.text, part.line)

    def known_predicate(self) -> str:
        line, predicates = self.tokens.line, self.translation.predicates
        if (name := self.sentences.predicate()) not in predicates:
            raise self.translation.error(f"{name} is in no formula" + nearest(name, predicates), line)
        return name

    def weighting(self) -> None:
        line = self.tokens.line
        texts = [self.tokens.signed("two weights and a predicate, as in 2.5 1 P") for _ in range(2)]
        self.weights[self.known_predicate()] = *(self.translation.weight(text, line) for text in texts), line

    def cardinality(self) -> None:
        tokens, line = self.tokens, self.tokens.line
        terms: dict[str, Fraction] = defaultdict(Fraction)
        unclosed = 0
        while tokens.accept("("):
            unclosed += 1
        sign = "+"
        while sign:
            coefficient = Fraction(sign + (tokens.take(NUMBER, "a number") if tokens.at_number() else "1"))
            tokens.expect("|", "a cardinality, such as |P|")
            terms[self.known_predicate()] += coefficient
            tokens.expect("|")
            while unclosed and tokens.accept(")"):
                unclosed -= 1
            sign = tokens.accept("+", "-")
        if unclosed:
            tokens.fail("')'")
        comparator = tokens.accept(*COMPARATORS) or tokens.fail(f"one of {' '.join(COMPARATORS)}")
        bound = Fraction(tokens.take(NUMBER, "a number, 0 or more"))
        if not any(terms.values()):
            raise self.translation.error("the terms of this constraint add up to nothing; remove it", line)
        self.constrain(Constraint(terms, comparator, bound), line)

    def constrain(self, constraint: Constraint, line: int) -> None:
        cause = "the coefficients of this constraint, as whole numbers, add up to over {}"
        self.sentences.check(constraint.selectors, _limits.COEFFICIENTS, cause, line)
        arities = {name: len(self.translation.predicates[name]) for name in constraint.terms}
        if not constraint.is_plain(arities):
            self.selectors = max(self.selectors, constraint.selectors)
        constants = self.sentences.constants
        self.translation.hard(constraint.formula(arities, len(constants), next(iter(constants))), line)

    def evidence(self) -> None:
        tokens = self.tokens
        while True:
            sign = "!" if tokens.accept("~") else ""
            if not NAME.fullmatch(tokens.peek()) or tokens.peek(1) != "(":
                tokens.fail("weights, a cardinality constraint or evidence after the one domain")
            atom = self.sentences.atom()
            if atom.free:
                cause = "evidence names constants, and this has a variable; formulas go before the domain"
                raise self.translation.error(cause, atom.line)
            self.translation.fact(sign + atom.text.replace('"', ""), atom.line)
            if not tokens.accept(","):
                return
