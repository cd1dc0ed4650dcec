"""Elaboration turns a formula as it was written into one on typed variables and numbered constants.

A function's value becomes a new variable, with a *guard* atom that holds for the right one. So a
grounding counts once, and does not exist where the function has no value.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lifted_jax._errors import InputError
from lifted_jax._formats.lexicon import is_variable
from lifted_jax._formats.mln.terms import Call, leaves
from lifted_jax._formats.mln.vocabulary import Vocabulary
from lifted_jax._models import logic
from lifted_jax._models.computed import Computed, Expression, literal
from lifted_jax._models.logic import EQUALS, Atom, Count, Exists, Term, Tree
from lifted_jax._models.names import bare
from lifted_jax._models.theory import Formula, Rule


def elaborate(
    tree: Tree, text: str, rule: Rule, vocabulary: Vocabulary, hints: Mapping[str, str] | None = None
) -> Formula:
    """The typed formula of a parsed tree. `hints` has types for variables that no atom here gives one."""
    if rule.hard and (real := [a.predicate for a in logic.atoms(tree) if vocabulary.is_real(a.predicate)]):
        cause = f"a hard formula has no weight for {real[0]} to multiply"
        raise InputError(f"{cause}; remove the multiplier or the period", rule.place)
    typing = _Typing(vocabulary, rule.place)
    typing.infer(logic.atoms(tree), hints or {})
    tree = typing.convert(tree)
    guards = logic.conjoin(*(guard for guard, _ in typing.guards.values()))
    tree = logic.disjoin(logic.negate(guards), tree) if rule.hard else logic.conjoin(guards, tree)
    return Formula(tree, typing.types, rule.hard, text, rule.place, tuple(typing.computed), rule.fixed)


class _Typing:
    """The types of one formula's variables, and the variables and guards that stand for its calls."""

    def __init__(self, vocabulary: Vocabulary, place: str) -> None:
        self.vocabulary = vocabulary
        self.place = place
        self.types: dict[str, str] = {}
        self.values: dict[tuple[Call, str], str] = {}
        self.guards: dict[str, tuple[Atom, set[str]]] = {}  # with the words that each depends on
        self.computed: dict[Computed, None] = {}

    def is_built_in(self, term: Any) -> bool:
        return isinstance(term, Call) and term.function not in self.vocabulary.predicates

    def operands(self, term: Any) -> list[Any]:
        return (
            [own for part in term.terms for own in self.operands(part)] if self.is_built_in(term) else [term]
        )

    def infer(self, atoms: list[Atom], hints: Mapping[str, str]) -> None:
        """A variable that is no argument takes the type of what it is compared with, or of where its sum goes."""
        alike: list[tuple[list[Any], str | None]] = []

        def visit(term: Any, kind: str | None) -> None:
            if self.is_built_in(term):
                alike.append((self.operands(term), kind))
                for operand in alike[-1][0]:
                    visit(operand, None)
            elif isinstance(term, Call):
                types = self.vocabulary.predicates[term.function].types
                for argument, argument_type in zip(term.terms, types, strict=False):
                    visit(argument, argument_type)
            elif kind and is_variable(term):
                self.give_type(term, kind)

        for atom in atoms:
            compared = atom.predicate not in self.vocabulary.predicates
            if compared:
                alike.append(([operand for term in atom.terms for operand in self.operands(term)], None))
            kinds = (None, None) if compared else self.vocabulary.predicates[atom.predicate].types
            for term, kind in zip(atom.terms, kinds, strict=True):
                visit(term, kind)
        for turns_left in range(len(alike), -1, -1):
            default = "int" if not turns_left and "int" in self.vocabulary.constants else None
            for terms, kind in alike:
                kind = kind or next(filter(None, map(self.type_of, terms)), default)
                for term in terms:
                    if not isinstance(term, str) or not is_variable(term) or term in self.types:
                        continue
                    if inferred := hints.get(term) or kind:
                        self.types[term] = inferred
                    elif not turns_left:
                        cause = f"variable {term.split()[0]} is in no atom, so it has no type"
                        raise InputError(cause, self.place)

    def type_of(self, term: Any) -> str | None:
        if isinstance(term, Call):
            return self.vocabulary.predicates[term.function].types[-1]
        return self.types.get(term)

    def give_type(self, variable: str, kind: str) -> None:
        if self.types.setdefault(variable, kind) != kind:
            cause = f"variable {variable.split()[0]} is used as both a {self.types[variable]} and a {kind}"
            raise InputError(f"{cause}; rename one of them", self.place)

    def convert(self, tree: Tree) -> Tree:
        if isinstance(tree, Atom):
            if tree.predicate not in self.vocabulary.predicates:
                return self.comparison(tree)
            types = self.vocabulary.predicates[tree.predicate].types
            return Atom(tree.predicate, tuple(map(self.term, tree.terms, types)))
        if not isinstance(tree, Exists):
            return logic.rebuild(tree, self.convert)
        body = self.convert(tree.body)
        inner = [name for name, (_, words) in self.guards.items() if words & set(tree.bound)]
        body = logic.conjoin(*(self.guards.pop(name)[0] for name in inner), body)
        used = [variable for variable in tree.bound if variable in self.types]
        if isinstance(tree, Count) and (unused := set(tree.bound) - set(used)):
            raise InputError(f"the counted variable {unused.pop().split()[0]} is in no atom", self.place)
        # A variable that is never used has no type to range over.
        return replace(tree, bound=(*used, *inner), body=body) if used else body

    def term(self, term: Any, kind: str) -> Term:
        if not isinstance(term, Call):
            if not is_variable(term):
                return self.vocabulary.position(kind, term)
            self.give_type(term, kind)
            return term
        if (term, kind) not in self.values:
            words = leaves(term)
            # Like a quantified variable, one that depends on any has a space in its name.
            space = " " if any(" " in word and is_variable(word) for word in words) else ""
            self.values[term, kind] = name = f"@{len(self.values)}{space}"
            self.types[name] = kind
            if self.is_built_in(term):
                guard = self.arithmetic(term, name)
            else:
                *types, result = self.vocabulary.predicates[term.function].types
                if result != kind:
                    raise InputError(f"{term.function} gives a {result}, but a {kind} is needed", self.place)
                guard = Atom(term.function, (*map(self.term, term.terms, types), name))
            self.guards[name] = guard, words
        return self.values[term, kind]

    def comparison(self, atom: Atom) -> Tree:
        if atom.predicate != EQUALS or any(map(self.is_built_in, atom.terms)):
            return self.arithmetic(Call(atom.predicate, atom.terms))
        if not (kind := next(filter(None, map(self.type_of, atom.terms)), None)):
            return bare(str(atom.terms[0])) == bare(str(atom.terms[1]))
        return Atom(EQUALS + kind, tuple(self.term(term, kind) for term in atom.terms))

    def arithmetic(self, call: Call, result: str | None = None) -> Atom:
        """An atom that holds if the comparison does, or if the sum equals the variable `result`."""
        variables: dict[Any, int] = {}

        def expression(term: Any) -> Expression:
            if term is call or self.is_built_in(term):
                return (term.function, *map(expression, term.terms))
            if kind := self.type_of(term):
                return "argument", variables.setdefault(self.term(term, kind), len(variables))
            return literal(term)

        test = expression(call)
        terms = (*variables, result) if result else tuple(variables)
        computed = Computed(tuple(self.types[name] for name in terms), test, result is not None, self.place)
        self.computed[computed] = None
        return Atom(repr(computed), terms)
