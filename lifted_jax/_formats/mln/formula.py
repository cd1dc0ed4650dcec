"""The grammar of one formula. From tightest to loosest: ! ^ v => <=>, then the quantifiers.

The tree's terms are as they were written: words, and `Call`s of functions and arithmetic.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

from lifted_jax import _limits
from lifted_jax._errors import InputError, LimitError
from lifted_jax._formats.lexicon import WORD, is_variable, shorten
from lifted_jax._formats.mln.vocabulary import Vocabulary
from lifted_jax._models import logic
from lifted_jax._models.logic import Atom, Count, Exists, Tree

ARITHMETIC = ("+", "-", "*", "/", "%")
RELATIONS = ("=", "<", "<=", ">", ">=")
_UNEQUAL = ("!=", "=/=")
_AFTER_A_TERM = frozenset((*ARITHMETIC, *RELATIONS, *_UNEQUAL, "++", "--"))
_FUNCTIONS = {"plus": "+", "minus": "-", "times": "*", "dividedBy": "/", "mod": "%", "succ": "+"}
_PREDICATES = {"lessThan": "<", "lessThanEq": "<=", "greaterThan": ">", "greaterThanEq": ">="}
_TOKEN = re.compile(rf"<=>|=>|=/=|!=|<=|>=|:-|\+\+|--|\??{WORD}|\S")
_WORD = re.compile(rf"\??{WORD}")
_END = ""

Span = tuple[int, int]


@dataclass(frozen=True)
class Call:
    function: str
    terms: tuple[Any, ...]


def leaves(term: Any) -> Iterator[str]:
    if isinstance(term, Call):
        for part in term.terms:
            yield from leaves(part)
    else:
        yield term


def edited(text: str, edits: Iterable[tuple[Span, str]]) -> str:
    parts, done = [], 0
    for (start, end), new in sorted(edits, key=lambda edit: edit[0]):
        parts += text[done:start], new
        done = end
    return "".join(parts) + text[done:]


class Parsed:
    """A formula's tree, with the places in its text that templates fill.

    With `pracmln`, quantifiers and `v` bind tighter than `^`. With `marked`, only `?x` is a variable.
    `edits` then rewrite the text so that it means the same without those options.
    """

    def __init__(
        self, text: str, vocabulary: Vocabulary, place: str, pracmln: bool = False, marked: bool = False
    ) -> None:
        self.text, self.vocabulary, self.place, self.pracmln, self.marked = (
            text,
            vocabulary,
            place,
            pracmln,
            marked,
        )
        self.spans = [*self._spans(), *[(len(text), len(text))] * 2]
        self.tokens = [text[start:end] for start, end in self.spans]
        self.at = self.depth = self.atoms = self.quantifiers = 0
        self.bound: dict[str, str] = {}  # a quantified variable's name in the tree
        self.free: dict[str, list[Span]] = defaultdict(list)
        self.plus: dict[str, None] = {}
        self.choices: list[tuple[Span, list[str]]] = []  # for `*P` and for `P|Q`
        self.edits: list[tuple[Span, str]] = []
        self.reaches_far = False  # whether a quantifier goes on past its brackets, over => or <=>
        self.tree = self.equivalence()
        if self.tokens[self.at] == ":-":
            raise InputError(
                "a rule with :- (LoMRF's definite clauses, Tuffy's datalog) is not read; write it with => or <=>",
                place,
            )
        if self.tokens[self.at] != _END:
            self.fail("one of ^ v => <=> or the end of the formula")

    def _spans(self) -> Iterator[Span]:
        """Names can have hyphens, but `t-1` and `t -1` are subtractions."""
        matches, last = list(_TOKEN.finditer(self.text)), "("
        known = {match[0] for match in matches}
        for match in matches:
            word, start = match[0], match.start()
            head, *rest = word.split("-")
            if rest and all(rest) and word not in self.vocabulary.predicates and not self.marked:
                operands = all(part.isdecimal() or (is_variable(part) and part in known) for part in rest)
                if operands and (
                    is_variable(head) if head else last == ")" or (is_variable(last) and last != "v")
                ):
                    yield from (
                        (start + part.start(), start + part.end()) for part in re.finditer("-|[^-]+", word)
                    )
                    last = rest[-1]
                    continue
            yield match.span()
            last = word

    def fail(self, expected: str) -> NoReturn:
        found = self.tokens[self.at]
        found = "the end of the line" if found == _END else shorten(found)
        raise InputError(
            f"syntax error in {shorten(self.text)}: expected {expected}, found {found}", self.place
        )

    def accept(self, *tokens: str) -> str:
        found = self.tokens[self.at] if self.tokens[self.at] in tokens else ""
        self.at += bool(found)
        return found

    def expect(self, token: str, expected: str) -> None:
        if not self.accept(token):
            self.fail(expected)

    def word(self, expected: str) -> str:
        if not _WORD.fullmatch(self.tokens[self.at]):
            self.fail(expected)
        self.at += 1
        return self.tokens[self.at - 1]

    def descend(self) -> None:
        self.depth += 1
        if self.depth > _limits.NESTING:
            raise LimitError(f"the formula is nested more than {_limits.NESTING} deep; split it", self.place)

    def bracket(self, first: int) -> None:
        start, end = self.spans[first][0], self.spans[self.at - 1][1]
        self.edits += ((start, start), "("), ((end, end), ")")

    def equivalence(self) -> Tree:
        depth, tree = self.depth, self.implication()
        while self.accept("<=>"):
            self.descend()
            tree = logic.equate(tree, self.implication())
        self.depth = depth
        return tree

    def implication(self) -> Tree:
        premises = [self.disjunction()]
        while self.accept(","):
            premises.append(self.disjunction())
        if len(premises) > 1 and self.tokens[self.at] != "=>":
            self.fail("'=>' after premises with commas between them")
        parts = [logic.conjoin(*premises)]
        while self.accept("=>"):
            parts.append(self.disjunction())
        return logic.disjoin(*map(logic.negate, parts[:-1]), parts[-1])

    def disjunction(self) -> Tree:
        """Operands with ^ and v between them."""
        (tight, inner), outer = (
            (("v", logic.disjoin), logic.conjoin) if self.pracmln else (("^", logic.conjoin), logic.disjoin)
        )
        groups, first, parts = [], self.at, [self.operand()]
        while True:
            if self.accept(tight):
                parts.append(self.operand())
                continue
            if self.pracmln and len(parts) > 1 and (groups or self.tokens[self.at] == "^"):
                self.bracket(first)
            groups.append(inner(*parts))
            if not self.accept("^", "v"):
                return outer(*groups)
            first, parts = self.at, [self.operand()]

    def after_brackets(self) -> str:
        """The token after the bracket that closes the one here."""
        depth = 0
        for at in range(self.at, len(self.tokens) - 1):
            depth += (self.tokens[at] == "(") - (self.tokens[at] == ")")
            if not depth:
                return self.tokens[at + 1]
        return _END

    def operand(self) -> Tree:
        self.descend()
        token = self.tokens[self.at]
        if self.accept("!"):
            tree = logic.negate(self.operand())
        elif self.accept("*"):
            self.choices.append((self.spans[self.at - 1], ["", "!"]))
            tree = self.atom()
        elif token == "[" or (token == "(" and self.after_brackets() not in _AFTER_A_TERM):
            self.at += 1
            tree, closing = self.equivalence(), ")" if token == "(" else "]"
            self.expect(closing, f"a connective or '{closing}'")
        elif self.accept("#"):
            tree = self.count()
        elif token.lower() in ("exist", "exists", "forall") and token not in self.vocabulary.predicates:
            tree = self.quantifier(universal=token.lower() == "forall")
        else:
            tree = self.atom()
        self.depth -= 1
        return tree

    def name(self, expected: str) -> str:
        """A variable or a constant, as it is spelled without `marked`."""
        word = standard = self.word(expected)
        if word[0] == "?":
            standard = word[1:] if is_variable(word[1:]) else f"_{word[1:]}"
        elif self.marked and is_variable(word):
            standard = f'"{word}"'
            self.vocabulary.bare.add(word)
        if standard != word:
            self.edits.append((self.spans[self.at - 1], standard))
        return standard

    def bind(self) -> tuple[str, ...]:
        """Reads a list of variables, and gives them names of their own."""
        names = []
        while not names or self.accept(","):
            names.append(self.name("a variable"))
            if not is_variable(names[-1]):
                self.at -= 1
                self.fail(f"a variable, which starts {'with ?' if self.marked else 'in lower case'}")
        self.quantifiers += 1
        fresh = {name: f"{name} {self.quantifiers}" for name in names}
        self.bound = self.bound | fresh
        return tuple(fresh.values())

    def quantifier(self, universal: bool) -> Tree:
        first, outer, self.at = self.at, self.bound, self.at + 1
        variables = self.bind()
        self.reaches_far |= self.tokens[self.at] == "(" and self.after_brackets() in ("=>", "<=>")
        body, self.bound = self.operand() if self.pracmln else self.equivalence(), outer
        if self.pracmln:
            self.bracket(first)
        return logic.negate(Exists(variables, logic.negate(body))) if universal else Exists(variables, body)

    def count(self) -> Tree:
        outer, variables = self.bound, self.bind()
        self.expect("[", "'[', as in #x[Attends(x)] > 10")
        body, self.bound = self.equivalence(), outer
        self.expect("]", "a connective or ']'")
        relation = self.accept(*RELATIONS, *_UNEQUAL)
        if not relation or not self.tokens[self.at].isdecimal() or len(self.tokens[self.at]) > 15:
            self.fail("one of = != < <= > >= and then a whole number")
        number = int(self.word("a number"))
        low = {"<": 0, "<=": 0, ">": number + 1}.get(relation, number)
        high = {"<": number - 1, ">": 2**53, ">=": 2**53}.get(relation, number)
        tree = Count(variables, body, low, high)
        return logic.negate(tree) if relation in _UNEQUAL else tree

    def arguments(self) -> tuple[Any, ...]:
        terms = []
        if self.accept("(") and not self.accept(")"):
            while not terms or self.accept(","):
                terms.append(self.term())
            self.expect(")", "',' or ')'")
        return tuple(terms)

    def term(self, signs: tuple[str, ...] = ("+", "-")) -> Any:
        depth, term, sign = self.depth, None, ""
        while term is None or (sign := self.accept(*signs)):
            part = self.term(("*", "/", "%")) if "+" in signs else self.primary()
            if sign:
                self.descend()
            term = Call(sign, (term, part)) if sign else part
        self.depth = depth
        return term

    def primary(self) -> Any:
        start, token = self.spans[self.at][0], self.tokens[self.at]
        if self.accept("("):
            self.descend()
            term = self.term()
            self.expect(")", "')'")
        elif self.tokens[self.at + 1] == "(" and token != "+":
            self.descend()
            name, terms = self.word("a function"), self.arguments()
            if (
                name in _FUNCTIONS
                and name not in self.vocabulary.predicates
                and len(terms) == 2 - (name == "succ")
            ):
                term = Call(_FUNCTIONS[name], (*terms, "1")[:2])
            else:
                term = Call(
                    self.vocabulary.predicate(name, len(terms), self.place, function=True).name, terms
                )
        else:
            plus, word = self.accept("+"), self.name("a variable or a constant")
            term = self.bound.get(word, word)
            if term == word and is_variable(word):
                self.free[word].append((start, self.spans[self.at - 1][1]))
                self.plus |= {word: None} if plus else {}
            elif plus:
                raise InputError(
                    f"a + goes before a variable that no quantifier binds, and {word} is not one", self.place
                )
        while step := self.accept("++", "--"):
            self.descend()
            term = Call(step[0], (term, "1"))
        return term

    def atom(self) -> Tree:
        self.atoms += 1
        if self.atoms > _limits.ATOMS_PER_FORMULA:
            raise LimitError(
                f"the formula has over {_limits.ATOMS_PER_FORMULA} atoms; use a quantifier", self.place
            )
        token, declared = self.tokens[self.at], self.vocabulary.predicates
        function = self.vocabulary.is_function(token) or (token in _FUNCTIONS and token not in declared)
        if function or token in ("(", "+") or self.tokens[self.at + 1] in _AFTER_A_TERM:
            left, relation = (
                self.term(),
                self.accept(*RELATIONS, *_UNEQUAL) or self.fail("one of = != < <= > >="),
            )
            atom = Atom("=" if relation in _UNEQUAL else relation, (left, self.term()))
            return logic.negate(atom) if relation in _UNEQUAL else atom
        start, names = self.spans[self.at][0], [self.word("an atom")]
        while self.tokens[self.at + 1] in declared and self.accept("|"):
            names.append(self.word("a predicate"))
        if len(names) > 1:
            self.choices.append(((start, self.spans[self.at - 1][1]), names))
        terms = self.arguments()
        if token in _PREDICATES and token not in declared and len(terms) == 2:
            return Atom(_PREDICATES[token], terms)
        return Atom(self.vocabulary.predicate(token, len(terms), self.place).name, terms)
