"""The tokens of a formula, and its terms: variables, constants, arithmetic and calls."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

from lifted_jax import _limits
from lifted_jax._errors import InputError, LimitError
from lifted_jax._formats.lexicon import WORD, is_variable, shorten
from lifted_jax._formats.mln.vocabulary import Vocabulary
from lifted_jax._models.computed import FUNCTIONS

ARITHMETIC = ("+", "-", "*", "/", "%")
RELATIONS = ("=", "<", "<=", ">", ">=")
UNEQUAL = ("!=", "=/=")
AFTER_A_TERM = frozenset((*ARITHMETIC, *RELATIONS, *UNEQUAL, "++", "--"))
_FUNCTIONS = {"plus": "+", "minus": "-", "times": "*", "dividedBy": "/", "mod": "%"}
_FUNCTIONS |= {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_STEPS = {"succ": "+", "prec": "-"}
BUILT_IN = {*_FUNCTIONS, *_STEPS, *(name for name, _ in FUNCTIONS)}
# The other tools' spellings. Those that are words are connectives only where a constant could not stand.
_SIGNS = {"<>": "!=", "=<": "<=", "==": "=", "&&": "^", "||": "v"}
_CONNECTIVES = {"AND": "^", "OR": "v", "NOT": "!"}
_TOKEN = re.compile(rf"<=>|=>|=/=|!=|<=|>=|<>|=<|==|&&|\|\||\+\+|--|\??{WORD}|\S")
_WORD = re.compile(rf"\??{WORD}")
END = ""

Span = tuple[int, int]


@dataclass(frozen=True)
class Grammar:
    """How a tool's grammar differs from this one.

    Attributes:
        groups_left: `a => b => c` is `(a => b) => c`.
        one_level: `a <=> b => c` is `(a <=> b) => c`.
        near_quantifiers: A quantifier takes only the next operand.
        or_first: `v` binds tighter than `^`.
        marked: Only `?x` is a variable.
        real_division: A quotient of integers is not rounded.
        loose_remainder: `%` binds as `+` does.
    """

    groups_left: bool = False
    one_level: bool = False
    near_quantifiers: bool = False
    or_first: bool = False
    marked: bool = False
    real_division: bool = False
    loose_remainder: bool = False


@dataclass(frozen=True)
class Call:
    function: str
    terms: tuple[Any, ...]


def leaves(term: Any) -> set[str]:
    """The variables and constants in a term."""
    return set().union(*map(leaves, term.terms)) if isinstance(term, Call) else {term}


def edited(text: str, edits: Iterable[tuple[Span, str]]) -> str:
    """The text with each span replaced."""
    parts = []
    done = 0
    for (start, end), new in sorted(edits, key=lambda edit: edit[0]):
        parts += text[done:start], new
        done = end
    return "".join(parts) + text[done:]


class TermParser:
    """A cursor over the tokens."""

    def __init__(self, text: str, vocabulary: Vocabulary, place: str, grammar: Grammar) -> None:
        self.text = text
        self.vocabulary = vocabulary
        self.place = place
        self.grammar = grammar
        self.spans = [*self._spans(), *[(len(text), len(text))] * 2]
        self.tokens = [_SIGNS.get(text[start:end], text[start:end]) for start, end in self.spans]
        self.cursor = self.depth = 0
        self.bound: dict[str, str] = {}  # a quantified variable's name in the tree
        self.free: dict[str, list[Span]] = defaultdict(list)
        self.plus: dict[str, None] = {}  # the variables with a `+`, in order
        self.edits: list[tuple[Span, str]] = []

    def _spans(self) -> Iterator[Span]:
        """Yields each token's place in the text. Names can have hyphens, but `t-1` and `t -1` are subtractions."""
        matches = list(_TOKEN.finditer(self.text))
        known = {match[0] for match in matches}
        last = "("
        for match in matches:
            word, start = match[0], match.start()
            head, *rest = word.split("-")
            if rest and all(rest) and word not in self.vocabulary.predicates and not self.grammar.marked:
                left = is_variable(head) if head else last == ")" or (is_variable(last) and last != "v")
                right = all(part.isdecimal() or (is_variable(part) and part in known) for part in rest)
                if left and right:
                    yield from ((start + m.start(), start + m.end()) for m in re.finditer("-|[^-]+", word))
                    last = rest[-1]
                    continue
            yield match.span()
            last = word

    @property
    def token(self) -> str:
        return self.tokens[self.cursor]

    def fail(self, expected: str) -> NoReturn:
        found = "the end of the line" if self.token == END else shorten(self.token)
        cause = f"syntax error in {shorten(self.text)}: expected {expected}, found {found}"
        raise InputError(cause, self.place)

    def accept(self, *tokens: str) -> str:
        """Takes the next token if it is one of these, and otherwise gives ""."""
        if self.tokens[self.cursor] not in tokens:
            return ""
        self.cursor += 1
        return self.tokens[self.cursor - 1]

    def connective(self, sign: str) -> bool:
        """Takes the next token if it is this sign, or Tuffy's word for it."""
        is_word = _CONNECTIVES.get(self.token) == sign and self.token not in self.vocabulary.predicates
        return bool(
            self.accept(self.token if is_word and self.tokens[self.cursor + 1] not in AFTER_A_TERM else sign)
        )

    def expect(self, token: str, expected: str) -> None:
        if not self.accept(token):
            self.fail(expected)

    def word(self, expected: str) -> str:
        return self.accept(self.token) if _WORD.fullmatch(self.token) else self.fail(expected)

    def descend(self) -> None:
        self.depth += 1
        if self.depth > _limits.NESTING:
            raise LimitError(f"the formula is nested more than {_limits.NESTING} deep; split it", self.place)

    def bracket(self, first: int) -> None:
        """Adds the edits that put brackets round the tokens read since `first`."""
        start, end = self.spans[first][0], self.spans[self.cursor - 1][1]
        self.edits += ((start, start), "("), ((end, end), ")")

    def after_brackets(self, ahead: int = 0) -> str:
        """The token after the bracket that closes the one here, or so many tokens ahead."""
        depth = 0
        for token, following in itertools.pairwise(self.tokens[self.cursor + ahead :]):
            depth += (token == "(") - (token == ")")
            if not depth:
                return following
        return END

    def name(self, expected: str) -> str:
        """A variable or a constant, as it is spelled without `marked`."""
        word = standard = self.word(expected)
        if word[0] == "?":
            standard = word[1:] if is_variable(word[1:]) else f"_{word[1:]}"
        elif self.grammar.marked and is_variable(word):
            standard = f'"{word}"'
            self.vocabulary.bare.add(word)
        if standard != word:
            self.edits.append((self.spans[self.cursor - 1], standard))
        return standard

    def arguments(self) -> tuple[Any, ...]:
        terms = []
        if self.accept("(") and not self.accept(")"):
            while not terms or self.accept(","):
                terms.append(self.term())
            self.expect(")", "',' or ')'")
        return tuple(terms)

    def term(self) -> Any:
        """A sum of products."""
        depth, first = self.depth, self.cursor
        term, last = self.factors(), ""
        while (sign := self.token) in ("+", "-") or (sign == "%" and self.grammar.loose_remainder):
            if sign == "%" and last in ("+", "-"):
                self.bracket(first)
            self.cursor += 1
            second = self.cursor
            term, last = Call(sign, (term, self.factors())), sign
            if sign == "%" and self.cursor > second + 1:
                self.bracket(second)
            self.descend()
        self.depth = depth
        return term

    def factors(self) -> Any:
        """A product of primaries."""
        depth, term = self.depth, self.primary()
        while sign := self.accept("*", "/", *(() if self.grammar.loose_remainder else ("%",))):
            if sign == "/" and self.grammar.real_division:
                self.edits.append((self.spans[self.cursor - 1], "* 1.0 /"))
            term = Call(sign, (term, self.primary()))
            self.descend()
        self.depth = depth
        return term

    def primary(self) -> Any:
        start = self.spans[self.cursor][0]
        if opening := self.accept("(", "["):
            self.descend()
            term = self.term()
            self.expect(*((")", "')'") if opening == "(" else ("]", "']'")))
        elif self.tokens[self.cursor + 1] == "(" and self.token != "+":
            self.descend()
            name = self.word("a function")
            inside, terms = self.spans[self.cursor][1], self.arguments()
            signs = {2: _FUNCTIONS, 1: _STEPS}.get(len(terms), {})
            if name not in self.vocabulary.predicates and name in signs:
                term = Call(signs[name], (*terms, "1")[:2])
                if term.function == "/" and self.grammar.real_division:
                    self.edits.append(((inside, inside), "1.0 * "))
            elif name not in self.vocabulary.predicates and (name, len(terms)) in FUNCTIONS:
                term = Call(name, terms)
            else:
                self.vocabulary.predicate(name, len(terms), self.place, function=True)
                term = Call(name, terms)
        else:
            plus = self.accept("+")
            word = self.name("a variable or a constant")
            term = self.bound.get(word, word)
            if term == word and is_variable(word):
                self.free[word].append((start, self.spans[self.cursor - 1][1]))
                if plus:
                    self.plus[word] = None
            elif plus:
                cause = f"a + goes before a variable that no quantifier binds, and {word} is not one"
                raise InputError(cause, self.place)
        while step := self.accept("++", "--"):
            self.descend()
            term = Call(step[0], (term, "1"))
        return term
