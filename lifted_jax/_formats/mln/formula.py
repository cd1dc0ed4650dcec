"""The grammar of one formula. From tightest to loosest: ! ^ v => <=>, then the quantifiers, then a multiplier.

The tree's terms are as they were written: words, and `Call`s of functions and arithmetic.
"""

import itertools
from collections import defaultdict
from typing import NoReturn

from lifted_jax import _limits
from lifted_jax._errors import InputError, LimitError
from lifted_jax._formats.lexicon import is_variable, shorten
from lifted_jax._formats.mln.terms import (
    AFTER_A_TERM,
    BUILT_IN,
    END,
    RELATIONS,
    UNEQUAL,
    Grammar,
    Span,
    TermParser,
)
from lifted_jax._formats.mln.vocabulary import Vocabulary
from lifted_jax._models import logic
from lifted_jax._models.computed import TESTS
from lifted_jax._models.logic import Atom, Count, Exists, Tree

_PREDICATES = {"lessThan": "<", "lessThanEq": "<=", "greaterThan": ">", "greaterThanEq": ">=", "equals": "="}

_TIMES = "* real"  # the token for a `*` before a real predicate, which is neither arithmetic nor a template

# What a formula can have that grammars read differently.
CHAIN, LEVEL, REACH, MIXED = "chain", "level", "reach", "mixed"


class Parsed(TermParser):
    """A formula's tree, with the places in its text that templates fill.

    Under another `grammar`, `edits` rewrite the text so that it means the same under this one. `differences` has
    what in it some grammar would read otherwise.
    """

    def __init__(self, text: str, vocabulary: Vocabulary, place: str, grammar: Grammar | None = None) -> None:
        super().__init__(text, vocabulary, place, grammar or Grammar())
        self.atoms = self.quantifiers = 0
        self.choices: dict[Span, list[str]] = {}  # for `*P` and for `P|Q`
        self.whole: set[str] = set()  # the predicates with a `+` before them
        self.differences: set[str] = set()
        for place_of, pair in enumerate(itertools.pairwise(self.tokens) if "*" in text else ()):
            if pair[0] == "*" and vocabulary.is_real(pair[1]):
                self.tokens[place_of] = _TIMES
        self.multipliers: list[Atom] = []
        self.quantified: set[str] = set()  # the names of the bound variables
        self.tree = self.product()
        if self.token == "*" and self.tokens[self.cursor + 1] != END:
            self.cursor += 1
            if self.tokens[self.cursor + 1] == "(":
                vocabulary.predicate(self.token, 0, place, real=True)
            self.fail("an atom of a real predicate")
        if self.token != END:
            self.fail("one of ^ v => <=> or the end of the formula")

    def fail(self, expected: str) -> NoReturn:
        if self.token == _TIMES or (self.multipliers and self.token in ("^", "v", "=>", "<=>")):
            cause = f"in {shorten(self.text)}, a real predicate can only multiply the whole formula"
            raise InputError(f"{cause}; put it last, as in (A(x) ^ B(x)) * Size(x)", self.place)
        super().fail(expected)

    def product(self) -> Tree:
        """The whole formula, as the conjunction of its body and the real atoms that multiply it on either side."""
        while self.vocabulary.is_real(self.token) and self.after_atom() in ("*", _TIMES):
            self.multiplier()
            self.cursor += 1
        body = self.equivalence()
        plain = set(self.free)
        while self.accept(_TIMES):
            self.multiplier()
        names = logic.free_variables(logic.conjoin(*self.multipliers))
        if unbound := self.quantified.intersection(names) - plain:
            cause = (
                f"in {shorten(self.text)}, the multiplier is outside the quantifier that binds {min(unbound)}"
            )
            raise InputError(f"{cause}; drop the quantifier to score every {min(unbound)}", self.place)
        return logic.conjoin(*self.multipliers, body) if self.multipliers else body

    def after_atom(self) -> str:
        following = self.tokens[self.cursor + 1]
        return self.after_brackets(1) if following == "(" else following

    def multiplier(self) -> None:
        name, terms = self.word("a real predicate"), self.arguments()
        self.vocabulary.predicate(name, len(terms), self.place, real=True)
        self.multipliers.append(Atom(name, terms))

    def equivalence(self) -> Tree:
        depth, first = self.depth, self.cursor
        tree = self.implication()
        while self.accept("<=>"):
            self.descend()
            if self.grammar.one_level:
                tree = self.chained(logic.equate(tree, self.disjunction()), first)
            else:
                tree = logic.equate(tree, self.implication(after_equivalence=True))
        self.depth = depth
        return tree

    def chained(self, tree: Tree, first: int) -> Tree:
        """The tree that was read since `first`, as the premise of any implications that follow, from left to right."""
        depth = self.depth
        while self.token == "=>":
            self.descend()
            self.bracket(first)
            self.cursor += 1
            tree = logic.disjoin(logic.negate(tree), self.disjunction())
        self.depth = depth
        return tree

    def implication(self, after_equivalence: bool = False) -> Tree:
        first = self.cursor
        premises = [self.disjunction()]
        while self.accept(","):
            premises.append(self.disjunction())
        if len(premises) > 1 and self.token != "=>":
            self.fail("'=>' after premises with commas between them")
        parts = [logic.conjoin(*premises)]
        while not (self.grammar.groups_left and len(parts) == 2) and self.accept("=>"):
            parts.append(self.disjunction())
        if len(parts) > 2:
            self.differences.add(CHAIN)
        elif len(parts) == 2 and after_equivalence:
            self.differences.add(LEVEL)
        return self.chained(logic.disjoin(*map(logic.negate, parts[:-1]), parts[-1]), first)

    def disjunction(self) -> Tree:
        """Operands with ^ and v between them."""
        or_first = self.grammar.or_first
        levels = (logic.conjoin, "^"), (logic.disjoin, "v")
        (inner, tight), (outer, loose) = reversed(levels) if or_first else levels
        groups = []
        while not groups or self.connective(loose):
            first = self.cursor
            parts = [self.operand()]
            while self.connective(tight):
                parts.append(self.operand())
            if len(parts) > 1 and (groups or self.token == loose):
                self.differences.add(MIXED)
                if or_first:
                    self.bracket(first)
            groups.append(inner(*parts))
        return outer(*groups)

    def operand(self) -> Tree:
        self.descend()
        token = self.token
        if self.connective("!"):
            tree = logic.negate(self.operand())
        elif token == "+" and self.tokens[self.cursor + 1] in self.vocabulary.predicates:
            self.cursor += 1  # Tuffy's mark means something only in a rule on the evidence
            self.whole.add(self.token)
            tree = self.atom()
        elif (
            token == "count"
            and token not in self.vocabulary.predicates
            and self.tokens[self.cursor + 1] == "("
        ):
            tree = self.count_of_atom()
        elif self.accept("*"):
            self.choices[self.spans[self.cursor - 1]] = ["", "!"]
            tree = self.atom()
        elif token == "[" or (token == "(" and self.after_brackets() not in AFTER_A_TERM):
            self.cursor += 1
            tree = self.equivalence()
            closing = ")" if token == "(" else "]"
            self.expect(closing, f"a connective or '{closing}'")
        elif self.accept("#"):
            tree = self.count()
        elif token.lower() in ("exist", "exists", "forall") and token not in self.vocabulary.predicates:
            tree = self.quantifier(universal=token.lower() == "forall")
        else:
            tree = self.atom()
        self.depth -= 1
        return tree

    def bind(self) -> tuple[str, ...]:
        """Reads a list of variables, and gives them names of their own."""
        names = []
        while not names or self.accept(","):
            names.append(self.name("a variable"))
            if not is_variable(names[-1]):
                self.cursor -= 1
                self.fail(f"a variable, which starts {'with ?' if self.grammar.marked else 'in lower case'}")
        self.quantifiers += 1
        self.quantified.update(names)
        fresh = {name: f"{name} {self.quantifiers}" for name in names}
        self.bound = self.bound | fresh
        return tuple(fresh.values())

    def quantifier(self, universal: bool) -> Tree:
        first = self.cursor
        outer = self.bound
        self.cursor += 1
        variables = self.bind()
        if self.token == "(" and self.after_brackets() in ("=>", "<=>"):
            self.differences.add(REACH)
        body = self.operand() if self.grammar.near_quantifiers else self.equivalence()
        self.bound = outer
        if self.grammar.near_quantifiers:
            self.bracket(first)
        return logic.negate(Exists(variables, logic.negate(body))) if universal else Exists(variables, body)

    def count(self) -> Tree:
        outer = self.bound
        variables = self.bind()
        self.expect("[", "'[', as in #x[Attends(x)] > 10")
        body = self.equivalence()
        self.bound = outer
        self.expect("]", "a connective or ']'")
        return self.compared(variables, body)

    def count_of_atom(self) -> Tree:
        """ProbCog's `count(P(x, y) | x) = 2`, which counts over the variables that are not after the bar."""
        self.cursor += 2
        first, free_before = self.cursor, {name: list(spans) for name, spans in self.free.items()}
        self.atom()
        counted = dict.fromkeys(name for name, spans in self.free.items() if spans != free_before.get(name))
        while self.accept("|", ","):
            counted.pop(self.name("a variable"), None)
        self.expect(")", "'|' or ')'")
        # The atom is read again, now that its bound variables are known.
        end, outer, edits = self.cursor, self.bound, list(self.edits)
        self.quantifiers += 1
        fresh = {name: f"{name} {self.quantifiers}" for name in counted}
        self.cursor, self.bound, self.free = first, outer | fresh, defaultdict(list, free_before)
        body = self.atom()
        self.cursor, self.bound, self.edits = end, outer, edits
        return self.compared(tuple(fresh.values()), body)

    def compared(self, variables: tuple[str, ...], body: Tree) -> Tree:
        relation = self.accept(*RELATIONS, *UNEQUAL)
        if not relation or not self.token.isdecimal() or len(self.token) > 15:
            self.fail("one of = != < <= > >= and then a whole number")
        number = int(self.word("a number"))
        low = {"<": 0, "<=": 0, ">": number + 1}.get(relation, number)
        high = {"<": number - 1, ">": 2**53, ">=": 2**53}.get(relation, number)
        tree = Count(variables, body, low, high)
        return logic.negate(tree) if relation in UNEQUAL else tree

    def atom(self) -> Tree:
        self.atoms += 1
        if self.atoms > _limits.ATOMS_PER_FORMULA:
            cause = f"the formula has over {_limits.ATOMS_PER_FORMULA} atoms; use a quantifier"
            raise LimitError(cause, self.place)
        token = self.token
        declared = self.vocabulary.predicates
        function = (
            declared[token].function
            if token in declared
            else token in BUILT_IN and self.after_brackets(1) in AFTER_A_TERM
        )
        if function or token in ("(", "+") or self.tokens[self.cursor + 1] in AFTER_A_TERM:
            left = self.term()
            relation = self.accept(*RELATIONS, *UNEQUAL) or self.fail("one of = != < <= > >=")
            atom = Atom("=" if relation in UNEQUAL else relation, (left, self.term()))
            return logic.negate(atom) if relation in UNEQUAL else atom
        start = self.spans[self.cursor][0]
        names = [self.word("an atom")]
        while self.tokens[self.cursor + 1] in declared and self.accept("|"):
            names.append(self.word("a predicate"))
        if len(names) > 1:
            self.choices[start, self.spans[self.cursor - 1][1]] = names
        terms = self.arguments()
        if token in _PREDICATES and token not in declared and len(terms) == 2:
            return Atom(_PREDICATES[token], terms)
        if (token, len(terms)) in TESTS and token not in declared:
            return Atom(token, terms)
        return Atom(self.vocabulary.predicate(token, len(terms), self.place).name, terms)
