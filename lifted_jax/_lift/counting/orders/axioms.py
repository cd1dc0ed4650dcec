"""Recognising the hard formulas that make a predicate a linear order, and those that define its predecessors."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from lifted_jax._models import logic
from lifted_jax._models.logic import EQUALS, Atom, Count, Exists, Iff, Tree, conjoin, disjoin, negate
from lifted_jax._models.theory import Formula, Theory


class Gap(NamedTuple):
    """How an earlier constant lies to a later one, as far as any predicate tells."""

    steps: int  # or 0, if no predicate has this many
    wraps: bool  # whether they are the first and the last, and a predicate is circular


FAR = Gap(0, False)


class Order(NamedTuple):
    """A reflexive linear order, and the rest of the theory, which lacks the axioms that have three variables.

    Attributes:
        steps: For each predecessor predicate, how many places its second argument is after its first.
        circular: Those that also lead from the last constant to the first.
    """

    name: str
    steps: Mapping[str, int]
    circular: frozenset[str]
    rest: Theory

    def gap(self, earlier: int, later: int, size: int) -> Gap:
        steps = later - earlier
        return Gap(steps * (steps in self.steps.values()), bool(self.circular) and steps == size - 1)

    def truths(self, gap: Gap) -> dict[str, tuple[bool, bool]]:
        """Each predicate's truth from the earlier constant to the later one, and back."""
        near = {
            name: (own == gap.steps, gap.wraps and name in self.circular) for name, own in self.steps.items()
        }
        return {self.name: (True, False), **near}


def find_order(theory: Theory) -> Order | None:
    hard = [formula for formula in theory.formulas if formula.hard]
    for formula in (own for own in hard if len(own.types) == 3):
        atoms = logic.atoms(formula.tree)
        is_chain = len(atoms) == 3 and _numbered(formula.tree) == _numbered(_transitive(atoms[0].predicate))
        if is_chain and (order := _order(theory, hard, atoms[0].predicate)):
            return order
    return None


def _order(theory: Theory, hard: list[Formula], name: str) -> Order | None:
    def leq(*terms: str) -> Atom:
        return Atom(name, terms)

    if name not in theory.predicates:
        return None
    trees = [_numbered(formula.tree) for formula in hard]
    same = Atom(EQUALS + theory.predicates[name].types[0], ("x", "y"))
    required = leq("x", "x"), disjoin(same, Iff(leq("x", "y"), negate(leq("y", "x"))))
    if not all(_numbered(tree) in trees for tree in required):
        return None

    def apart(steps: int) -> Tree:
        return Count(("z",), conjoin(leq("x", "z"), leq("z", "y")), steps + 1, steps + 1)

    wraps = conjoin(negate(same), negate(Exists(("w",), negate(conjoin(leq("y", "w"), leq("w", "x"))))))
    steps, circular, axioms = {}, set(), set()
    for formula, tree in zip(hard, trees, strict=True):
        if tree == _numbered(_transitive(name)):
            axioms.add(id(formula))
        elif isinstance(tree, Iff) and isinstance(tree.left, Atom):
            head = Atom(tree.left.predicate, ("x", "y"))
            is_plain = isinstance(tree.right, Count) and 2 <= tree.right.low < 2**31
            own = int(tree.right.low) - 1 if is_plain else 1  # pyright: ignore
            is_new = head.predicate in theory.predicates.keys() - {name, *steps}
            if is_new and tree == _numbered(Iff(head, apart(own) if is_plain else disjoin(apart(1), wraps))):
                steps[head.predicate] = own
                circular |= set() if is_plain else {head.predicate}
                axioms.add(id(formula))
    rest = replace(theory, formulas=tuple(own for own in theory.formulas if id(own) not in axioms))
    return Order(name, steps, frozenset(circular), rest)


def _transitive(name: str) -> Tree:
    first, second, whole = (Atom(name, tuple(terms)) for terms in ("xy", "yz", "xz"))
    return disjoin(negate(first), negate(second), whole)


def _numbered(tree: Tree) -> Tree:
    """The tree with its variables named by the order in which they appear."""
    variables = dict.fromkeys(
        term for atom in logic.atoms(tree) for term in atom.terms if isinstance(term, str)
    )
    names = {variable: str(number) for number, variable in enumerate(variables)}

    def rebound(tree: Tree) -> Tree:
        tree = logic.rebuild(tree, rebound)
        return (
            replace(tree, bound=tuple(names.get(v, v) for v in tree.bound))
            if isinstance(tree, Exists)
            else tree
        )

    return rebound(logic.substitute(tree, names))
