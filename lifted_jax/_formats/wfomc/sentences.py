"""WFOMC's formulas. From tightest to loosest: quantifiers and ~, then & | -> <->, which group to the left."""

import itertools
import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from lifted_jax import _limits
from lifted_jax._errors import LimitError
from lifted_jax._formats.translation import Translation, atom, variable
from lifted_jax._formats.wfomc.counts import holds
from lifted_jax._formats.wfomc.tokens import COMPARATORS, INTEGER, NAME, Tokens
from lifted_jax._models.names import nearest

_CONNECTIVES = (("<->", "<=>"), ("->", "=>"), ("|", "v"), ("&", "^"))
_VARIABLE = re.compile("[A-Z]")


@dataclass(frozen=True)
class Sentence:
    """A formula as Markov logic spells it. As a hard formula, it says the same as its `parts`, if it has any."""

    text: str
    free: frozenset[str]
    line: int
    tight: bool = False  # whether it is an operand without brackets
    parts: tuple["Sentence", ...] = ()

    @property
    def operand(self) -> str:
        return self.text if self.tight else f"({self.text})"

    @property
    def conjuncts(self) -> tuple["Sentence", ...]:
        return self.parts or (self,)


def _joined(connective: str, operands: list[Sentence]) -> Sentence:
    if len(operands) == 1:
        return operands[0]
    text = f" {connective} ".join(operand.operand for operand in operands)
    free = frozenset().union(*(operand.free for operand in operands))
    parts = (part for operand in operands for part in operand.conjuncts) if connective == "^" else ()
    return Sentence(text, free, operands[0].line, parts=tuple(parts))


def _negated(sentence: Sentence) -> Sentence:
    return Sentence(f"!{sentence.operand}", sentence.free, sentence.line, tight=True)


class Sentences:
    """Reads formulas over the one domain, and declares their predicates."""

    def __init__(
        self, tokens: Tokens, translation: Translation, kind: str, constants: Collection[str]
    ) -> None:
        self.tokens = tokens
        self.translation = translation
        self.kind = kind
        self.constants = constants
        self.depth = 0

    def check(self, size: int, limit: int, cause: str, line: int | None = None) -> None:
        if size > limit:
            raise LimitError(cause.format(limit), self.translation.source.place(line or self.tokens.line))

    def descend(self) -> None:
        self.depth += 1
        self.check(self.depth, _limits.NESTING, "the formula is nested more than {} deep; split it")

    def formula(self, level: int = 0) -> Sentence:
        if level == len(_CONNECTIVES):
            return self.operand()
        written, connective = _CONNECTIVES[level]
        depth = self.depth
        operands = [self.formula(level + 1)]
        while self.tokens.accept(written):
            operands.append(self.formula(level + 1))
            if connective.endswith("=>"):
                self.descend()
                operands = [_joined(connective, operands)]
        self.depth = depth
        return _joined(connective, operands)

    def operand(self) -> Sentence:
        tokens, line = self.tokens, self.tokens.line
        self.descend()
        if tokens.accept("~"):
            sentence = _negated(self.operand())
        elif tokens.accept("("):
            sentence = self.formula()
            tokens.expect(")", "a connective or ')'")
        elif tokens.accept("\\forall"):
            name, body = self.scope()
            sentence = replace(self.quantified("FORALL", name, body), parts=body.conjuncts)
        elif tokens.accept("\\exists"):
            sentence = self.quantified("EXIST", *self.scope())
        elif tokens.accept("\\exists_"):
            sentence = self.counted()
        elif tokens.peek(1) == "[" and tokens.accept("ExactlyOne"):
            sentence = self.exactly_one()
        else:
            sentence = self.atom()
        self.depth -= 1
        return replace(sentence, line=line)

    def scope(self) -> tuple[str, Sentence]:
        name = self.tokens.take(_VARIABLE, "a variable, which is one capital letter")
        self.tokens.expect(":")
        return variable(name), self.operand()

    def quantified(self, quantifier: str, name: str, body: Sentence) -> Sentence:
        if name not in body.free:
            return body
        return Sentence(f"{quantifier} {name} {body.operand}", body.free - {name}, body.line)

    def decided(self, body: Sentence, if_true: bool, if_false: bool) -> Sentence:
        """A formula on the body's variables that has these values. It never repeats the body, which may nest."""
        if if_true != if_false:
            return body if if_true else _negated(body)
        name, types = max(self.translation.predicates.items(), key=lambda item: len(item[1]))
        terms = sorted(body.free) or [f'"{next(iter(self.constants))}"']
        atoms = [
            Sentence(atom(name, [term] * len(types)), body.free, body.line, tight=True) for term in terms
        ]
        return _joined("v" if if_true else "^", [*atoms, _negated(atoms[0])])

    def counted(self) -> Sentence:
        tokens, size = self.tokens, len(self.constants)
        braced = tokens.accept("{")
        if comparator := tokens.accept(*COMPARATORS):
            counts = [min(int(tokens.take(INTEGER, "a whole number")), size + 1)]
        else:
            comparator, counts = "=", self.residues()
        if braced:
            tokens.expect("}")
        name, body = self.scope()
        if name not in body.free:
            return self.decided(
                body,
                *(n in counts if comparator == "=" else holds(n, comparator, counts[0]) for n in (size, 0)),
            )
        copies = len(counts) * body.text.count("(")
        cause = "counting by remainders repeats the formula for each count, which makes over {} atoms here"
        self.check(copies if counts[1:] else 0, _limits.ATOMS_PER_FORMULA, cause)
        text = " v ".join(f"#{name}[{body.text}] {comparator} {count}" for count in counts)
        return Sentence(text, body.free - {name}, body.line, tight=len(counts) == 1)

    def residues(self) -> range:
        """The counts that `r mod k` allows. There is at least one, which may be out of reach."""
        tokens, size = self.tokens, len(self.constants)
        remainder = int(tokens.take(INTEGER, "a count, such as {=2}, {<=3} or {1mod2}"))
        tokens.expect("mod")
        modulus = int(tokens.take(INTEGER, "a whole number"))
        if remainder >= modulus:
            cause = f"in {remainder} mod {modulus}, the remainder must be less than the modulus"
            raise self.translation.error(cause, tokens.line)
        return range(remainder, size + 1, modulus) or range(size + 1, size + 2)

    def exactly_one(self) -> Sentence:
        line = self.tokens.line
        self.tokens.expect("[")
        names = self.tokens.listed(self.predicate, "]")
        self.check(len(names), _limits.ATOMS_PER_FORMULA, "ExactlyOne takes at most {} predicates")
        for name in names:
            self.translation.predicate(name, (self.kind,), line)
        atoms = [Sentence(f"{name}(x)", frozenset("x"), line, tight=True) for name in names]
        exclusions = [_negated(_joined("^", list(pair))) for pair in itertools.combinations(atoms, 2)]
        # WFOMC leaves a single predicate free.
        body = (
            _joined("^", [_joined("v", atoms), *exclusions])
            if exclusions
            else self.decided(atoms[0], True, True)
        )
        return replace(self.quantified("FORALL", "x", body), parts=body.conjuncts)

    def predicate(self) -> str:
        return self.tokens.take(NAME, "a predicate")

    def atom(self) -> Sentence:
        tokens, line = self.tokens, self.tokens.line
        if not NAME.fullmatch(tokens.peek()) or tokens.peek(1) == "=":
            tokens.fail("a formula")
        name, terms = self.predicate(), []
        # After a predicate with no arguments, a bracket may begin the next rule.
        opens = tokens.peek() == "(" and (tokens.line == line or tokens.peek(2) in (",", ")"))
        if opens and tokens.accept("(") and not tokens.accept(")"):
            terms = tokens.listed(self.term, ")")
        self.translation.predicate(name, (self.kind,) * len(terms), line)
        return Sentence(
            atom(name, terms), frozenset(term for term in terms if term[0] != '"'), line, tight=True
        )

    def term(self) -> str:
        line = self.tokens.line
        word = self.tokens.take(NAME, "a variable or a constant")
        if _VARIABLE.fullmatch(word):
            return variable(word)
        if word not in self.constants:
            cause = (
                f"{word} is neither a variable, which is one capital letter, nor a constant of {self.kind}"
            )
            raise self.translation.error(cause + nearest(word, self.constants), line)
        return f'"{word}"'
