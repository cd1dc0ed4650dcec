"""Hard `:-` rules that define their heads: the true atoms are the least set that the rules derive.

A definition without recursion is its completion, which is ordinary hard formulas. The rules of a recursive one
are formulas that are marked `recursive`, and only grounding knows what those mean.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from graphlib import TopologicalSorter

import numpy as np
from scipy import sparse

from lifted_jax._errors import InputError, argument
from lifted_jax._models import logic
from lifted_jax._models.logic import EQUALS, Atom, Count, Exists, Not, Or, Term, Tree
from lifted_jax._models.theory import Formula, Theory


def head_and_body(clause: Formula) -> tuple[Atom, Tree]:
    """The two sides of a rule, whose head is the last of its disjuncts."""
    *others, head = clause.tree.parts if isinstance(clause.tree, Or) else [clause.tree]
    assert isinstance(head, Atom)
    return head, logic.negate(logic.disjoin(*others))


def premises(clause: Formula) -> set[str]:
    """The predicates in a rule's body."""
    return {atom.predicate for atom in logic.atoms(head_and_body(clause)[1])}


def strata(clauses: Iterable[Formula]) -> list[list[Formula]]:
    """The rules in groups whose heads depend on each other. A group comes after those that it depends on."""
    clauses = list(clauses)
    number = {name: i for i, name in enumerate(dict.fromkeys(clause.defines for clause in clauses))}
    arcs = [(number[own.defines], number[name]) for own in clauses for name in premises(own) & number.keys()]
    ends = np.array(sorted(arcs), np.int64).reshape(-1, 2).T
    links = sparse.csr_array((np.ones(len(arcs)), tuple(ends)), (len(number) + 1,) * 2)
    label = sparse.csgraph.connected_components(links, connection="strong")[1]
    members, order = defaultdict(list), TopologicalSorter()
    for clause in clauses:
        members[own := label[number[clause.defines]]].append(clause)
        order.add(own, *sorted(set(label[ends[1, label[ends[0]] == own]]) - {own}))
    return [members[own] for own in order.static_order()]


def heads(clauses: Iterable[Formula]) -> set[str]:
    return {clause.defines for clause in clauses if clause.defines}


def is_recursive(stratum: list[Formula]) -> bool:
    return bool(heads(stratum) & set().union(*map(premises, stratum)))


def alternatives(clause: Formula, recursive: Collection[str]) -> list[Tree]:
    """A rule's body as a disjunction of conjunctions, in which each atom of these predicates is a conjunct.

    The variables of an existential over such an atom become free.
    """

    def cases(tree: Tree, truth: bool) -> list[Tree]:
        names = [atom.predicate for atom in logic.atoms(tree) if atom.predicate in recursive]
        if not names or (isinstance(tree, Atom) and truth):
            return [tree if truth else logic.negate(tree)]
        if isinstance(tree, Not):
            return cases(tree.body, not truth)
        if isinstance(tree, Or):
            parts = [cases(part, truth) for part in tree.parts]
            if truth:
                return list(itertools.chain(*parts))
            return [logic.conjoin(*own) for own in itertools.product(*parts)]
        if isinstance(tree, Exists) and not isinstance(tree, Count):
            found = cases(tree.body, truth)
            if truth:
                return found
        way = "FORALL or a count, which is not supported" if isinstance(tree, Exists) else "negation"
        cause = f"{clause.defines} depends on itself, by way of {names[0]}, through {way}"
        advice = f"state it with <=>, or take the rules' completion with {argument('dialect', 'lomrf')}"
        raise InputError(f"{cause}; recursion must be positive, so {advice}", clause.place)

    return cases(head_and_body(clause)[1], True)


def check_recursion(clauses: Iterable[Formula]) -> None:
    """Refuses rules that need not have a least fixed point."""
    for stratum in strata(clauses):
        for clause in stratum:
            alternatives(clause, heads(stratum))


def _bodyless(theory: Theory) -> Iterator[Formula]:
    """Yields the hard formulas that are written as one atom. Any other disjuncts are the guards of functions."""
    formulas = iter(theory.written)
    for rule, count in zip(theory.rules, theory.expansions, strict=False):
        for formula in list(itertools.islice(formulas, count)):
            *guards, head = formula.tree.parts if isinstance(formula.tree, Or) else [formula.tree]
            if not (rule.hard and isinstance(head, Atom) and rule.text.startswith(head.predicate)):
                continue
            if all(str(atom.terms[-1:]).startswith("('@") for own in guards for atom in logic.atoms(own)):
                yield replace(formula, defines=head.predicate)


def _clauses(theory: Theory) -> list[Formula]:
    return [rule.clause for rule in theory.derivations if rule.clause]


def defined_given(theory: Theory, unknown: Collection[str]) -> set[str]:
    """The predicates that their rules define, if these have unknown atoms. The rules of any other are datalog."""
    defined = heads(rule.clause for rule in theory.derivations if rule.clause and rule.always_defines)
    for stratum in strata(_clauses(theory)):
        own, body = heads(stratum), set().union(*map(premises, stratum))
        is_seeded = is_recursive(stratum) and own & heads(_bodyless(theory))
        if is_seeded or own & defined or body & {*defined, *unknown}:
            defined |= own
    return defined


def _renamed(tree: Tree, names: dict[str, Term]) -> Tree:
    if isinstance(tree, Atom):
        return logic.substitute(tree, names)
    if isinstance(tree, Exists):
        tree = replace(tree, bound=tuple(names[name] for name in tree.bound))
    return logic.rebuild(tree, lambda child: _renamed(child, names))


def _support(name: str, clauses: list[Formula], theory: Theory) -> Formula:
    """The formula by which an atom is true only if the body of one of its rules is."""
    kinds = theory.predicates[name].types
    arguments = tuple(f"a{i}" for i in range(len(kinds)))
    types, cases = dict(zip(arguments, kinds, strict=True)), []
    for number, clause in enumerate(clauses):
        head, body = head_and_body(clause)
        names: dict[str, Term] = {own: f"{own} {number}" for own in clause.types}
        names |= {own: arguments[head.terms.index(own)] for own in head.terms if isinstance(own, str)}
        pairs = zip(arguments, logic.substitute(head, names).terms, kinds, strict=True)  # pyright: ignore
        equal = [Atom(EQUALS + kind, (own, term)) for own, term, kind in pairs if own != term]
        case = logic.conjoin(*equal, _renamed(body, names))
        bound = tuple(own for own in logic.free_variables(case) if own not in arguments)
        cases.append(Exists(bound, case) if bound else case)
        types |= {str(names[own]): kind for own, kind in clause.types.items()}
    tree = logic.disjoin(Not(Atom(name, arguments)), *cases)
    text = f"{name} is true only where a rule derives it"
    computed = tuple(dict.fromkeys(own for clause in clauses for own in clause.computed))
    return Formula(tree, types, True, text, clauses[0].place, computed, defines=name, is_support=True)


def with_definitions(theory: Theory, defined: Collection[str]) -> Theory:
    """The theory in which just these predicates are defined. Their formulas follow those of its rules."""
    if not defined and not theory.defined:
        return theory
    added = []
    for stratum in strata(own for own in [*_clauses(theory), *_bodyless(theory)] if own.defines in defined):
        names = sorted(heads(stratum))
        if not is_recursive(stratum):
            added += [*stratum, _support(names[0], stratum, theory)]
        elif exclusive := [name for name in names if theory.predicates[name].exclusive]:
            cause = f"{exclusive[0]} is defined by recursion, so it can have no `!` argument"
            raise InputError(f"{cause}; state that with a count", stratum[0].place)
        else:
            added += [replace(clause, recursive=True) for clause in stratum]

    def renewed(formulas: tuple[Formula, ...]) -> tuple[Formula, ...]:
        return (*(formula for formula in formulas if not formula.defines), *added)

    return replace(
        theory, formulas=renewed(theory.formulas), unsplit=theory.unsplit and renewed(theory.unsplit)
    )
