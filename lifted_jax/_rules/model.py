"""A Markov logic network as rules that are never grounded."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Ints, columns, ravel, unique, unravel
from lifted_jax._errors import Refusal
from lifted_jax._ground.grounding import soft_positions, weight_positions
from lifted_jax._ground.schemas import MEMBER, Schema, schemas
from lifted_jax._models import logic
from lifted_jax._models.atoms import Atoms, Relation
from lifted_jax._models.logic import Atom, Term, Tree
from lifted_jax._models.theory import FALSE, TRUE, UNKNOWN, Formula
from lifted_jax._runtime.clock import Clock

_MOST_LEAVES = 512  # of a formula's decision tree. Each leaf that is used is a contraction to compile.


class Literal(NamedTuple):
    """A literal is an atom with logical variables, and the truth that it must have."""

    predicate: str
    terms: tuple[Term, ...]
    truth: bool

    def substituted(self, terms: Mapping[str, Term]) -> "Literal":
        return self._replace(terms=substituted(self.terms, terms))


Conjunction = tuple[Literal, ...]


def substituted(terms: tuple[Term, ...], by: Mapping[str, Term]) -> tuple[Term, ...]:
    return tuple(by.get(term, term) if isinstance(term, str) else term for term in terms)


@dataclass(frozen=True, eq=False)
class Rule:
    """A rule is a formula without quantifiers, whose weight is a table over some of its variables.

    So formulas that differ only in their constants are one rule, and so is a predicate's soft evidence.

    Attributes:
        cases: By truth value, the conjunctions that give the formula that value. No two hold at once.
        sizes: The number of constants of each variable.
        indexed: The variables that pick the weight. Where they are none of the `rows`, there is no grounding.
        positions: The position of each row's weight among the model's values. Equal rows add up.
    """

    cases: Mapping[bool, tuple[Conjunction, ...]]
    sizes: Mapping[str, int]
    hard: bool
    indexed: tuple[str, ...]
    rows: Ints
    positions: Ints
    text: str = field(repr=False)


@dataclass(frozen=True, eq=False)
class RuleModel:
    """A model's rules, and what is known of its atoms.

    Attributes:
        others: The formulas that are no rules, each with its weight's position: those with quantifiers or many cases.
        symmetric: The predicates for which a hard rule makes P(x, y) and P(y, x) one variable. That rule is left out.
        relations: The status of each predicate's atoms, with the evidence on a symmetric one mirrored.
        offset: The position of the model's constant among its values.
    """

    atoms: Atoms
    rules: tuple[Rule, ...]
    others: tuple[tuple[Formula, int], ...]
    symmetric: frozenset[str]
    relations: Mapping[str, Relation]
    offset: int

    @cached_property
    def unknown(self) -> tuple[str, ...]:
        """The predicates that have an unknown atom."""
        return tuple(name for name in self.atoms.families if _has_unknown(self.relations[name]))

    @property
    def is_stiff(self) -> bool:
        """Whether hard rules on several atoms, or `!` arguments, make a wrong change slow to undo."""
        cases = (case for rule in self.rules if rule.hard for case in rule.cases[False])
        ties = any(sum(each.predicate in self.unknown for each in case) > 1 for case in cases)
        return ties or any(map(self.exclusive, self.unknown))

    def exclusive(self, name: str) -> tuple[int, ...]:
        return self.atoms.families[name].predicate.exclusive


def rule_model(
    atoms: Atoms, value_count: int, clock: Clock, masks: Ints | None = None
) -> RuleModel | Refusal:
    """The rules of a theory with this many values. Soft evidence is -inf at the positions of the `masks`."""
    if atoms.theory.recursive:
        return Refusal("a recursive definition cannot be contracted")
    if atoms.theory.is_multiplied:
        return Refusal("a formula that is multiplied by a real predicate cannot be contracted")
    theory, rules, others = atoms.theory, list(_soft_evidence(atoms, masks, value_count - 1)), []
    weighted = zip(theory.formulas, weight_positions(theory, value_count - 1), strict=True)
    for schema in schemas(weighted, clock):
        if rule := _rule_of(schema, atoms):
            rules.append(rule)
        else:
            others += zip(schema.members, schema.positions.tolist(), strict=True)
    mirrors = {rule: name for rule in rules if (name := _made_symmetric(rule, atoms))}
    relations = dict(atoms.relations)
    for name in set(mirrors.values()):
        if (mirrored := _mirrored(relations[name])) is None:
            return Refusal(f"the evidence on {name} is not symmetric, as a hard rule says that it is")
        relations[name] = mirrored
    kept = tuple(rule for rule in rules if rule not in mirrors)
    return RuleModel(atoms, kept, tuple(others), frozenset(mirrors.values()), relations, value_count - 2)


def _has_unknown(relation: Relation) -> bool:
    return 0 not in relation.shape and (
        relation.default == UNKNOWN or bool((relation.status == UNKNOWN).any())
    )


def _cases(tree: Tree) -> dict[bool, tuple[Conjunction, ...]] | None:
    """The leaves of the formula's decision tree, unless they are too many."""
    leaves: dict[bool, list[Conjunction]] = {False: [], True: []}
    waiting: list[tuple[Tree, Conjunction]] = [(tree, ())]
    while waiting:
        rest, path = waiting.pop()
        if isinstance(rest, bool):
            leaves[rest].append(path)
        elif len(leaves[False]) + len(leaves[True]) > _MOST_LEAVES:
            return None
        else:
            atom = logic.atoms(rest)[0]
            for truth in (False, True):
                waiting.append(
                    (logic.assign(rest, {atom: truth}), (*path, Literal(atom.predicate, atom.terms, truth)))
                )
    return {truth: tuple(own) for truth, own in leaves.items()}


def without_universals(tree: Tree, truth: bool) -> Tree:
    """The tree without the quantifiers that are universal where it must have this truth. No domain may be empty."""
    match tree:
        case logic.Not(body):
            return logic.negate(without_universals(body, not truth))
        case logic.Or():
            return logic.rebuild(tree, lambda part: without_universals(part, truth))
        case logic.Exists(_, body) if not truth and not isinstance(tree, logic.Count):
            return without_universals(body, truth)
    return tree


def _rule_of(schema: Schema, atoms: Atoms) -> Rule | None:
    formula, members = schema.formula, len(schema.members)
    tree, domains = formula.tree, atoms.theory.domains
    sizes = {name: len(domains[formula.types[name]]) for name in sorted(formula.free)}
    if formula.hard and all(domains[kind] for kind in formula.types.values()):
        tree = without_universals(tree, True)
        freed = [name for name in logic.free_variables(tree) if name in formula.types.keys() - formula.free]
        # The names with a space are kept for the columns of joins.
        renamed = {name: name.replace(" ", "'") for name in freed}
        sizes |= {renamed[name]: len(domains[formula.types[name]]) for name in freed}
        tree = logic.substitute(tree, renamed)
    if logic.quantified(tree):
        return None
    varying = {name: column for name, column in schema.rows.values.items() if name != MEMBER}
    for atom in logic.atoms(formula.tree):
        shape = atoms.relations[atom.predicate].shape
        sizes |= {str(term): size for term, size in zip(atom.terms, shape, strict=True) if term in varying}
    # The table of weights needs no axis for a constant that all the formulas share, or that repeats another.
    same: dict[str, Term] = {}
    firsts: dict[tuple[int, bytes], str] = {}
    for name, column in varying.items():
        is_shared = (column == column[0]).all()
        same[name] = int(column[0]) if is_shared else firsts.setdefault((sizes[name], column.tobytes()), name)
    indexed = tuple(firsts.values())
    sizes = {name: size for name, size in sizes.items() if name in indexed or name not in varying}
    cases, rows = (
        _cases(logic.substitute(tree, same)),
        columns([varying[v] for v in indexed], members),
    )
    return Rule(cases, sizes, formula.hard, indexed, rows, schema.positions, formula.text) if cases else None


def _soft_evidence(atoms: Atoms, masks: Ints | None, hard: int) -> Iterator[Rule]:
    theory = atoms.theory
    for name, positions in soft_positions(theory).items():
        rows, shape = theory.soft_atoms[name], theory.shape(name)
        indexed = tuple(f"#{axis}" for axis in range(len(shape)))
        sizes, atom = dict(zip(indexed, shape, strict=True)), Atom(name, indexed)
        negated = theory.soft_negated.get(name, np.zeros(len(rows), bool))
        masked = np.isin(positions, () if masks is None else masks)
        for tree, own in (atom, ~negated), (logic.negate(atom), negated):
            if (chosen := own & ~masked).any() and (cases := _cases(tree)):
                yield Rule(cases, sizes, False, indexed, rows[chosen], positions[chosen], name)
            if (chosen := own & masked).any() and (cases := _cases(logic.negate(tree))):
                yield Rule(cases, sizes, True, indexed, rows[chosen], np.full(chosen.sum(), hard), name)


def _made_symmetric(rule: Rule, atoms: Atoms) -> str | None:
    """The predicate that a rule makes symmetric, if it says that and no more."""
    names = set()
    for case in rule.cases[False] if rule.hard and not rule.indexed and all(rule.sizes.values()) else ():
        # A guard x != y changes nothing, since the diagonal mirrors itself.
        stated = [each for each in case if not each.predicate.startswith(logic.EQUALS) or each.truth]
        if len(stated) != 2 or {term for each in case for term in each.terms} != set(stated[0].terms):
            return None
        first, second = stated
        is_pair = len({term for term in first.terms if isinstance(term, str)}) == len(first.terms) == 2
        if not is_pair or second != Literal(first.predicate, first.terms[::-1], not first.truth):
            return None
        names.add(first.predicate)
    name = names.pop() if len(names) == 1 else ""
    suits = name in atoms.families and not atoms.families[name].predicate.exclusive
    return name if suits and _has_unknown(atoms.relations[name]) else None


def _mirrored(relation: Relation) -> Relation | None:
    """The relation with what is known of each atom known of its mirror image too, unless they disagree."""
    flat = unique(np.append(relation.flat, ravel(relation.exceptions[:, ::-1], relation.shape)))
    rows = unravel(flat, relation.shape)
    own, image = relation.lookup(rows), relation.lookup(rows[:, ::-1])
    if ((own == TRUE) & (image == FALSE)).any():
        return None
    return Relation.of(relation.shape, relation.default, flat, np.minimum(own, image))
