"""Hard rules that fix one `!` argument from others, as index maps in place of a factor for each grounding.

Such a rule is `A(x, a) ^ B(x, b) => C(x, a + b)`. A long expression is taken in parts, each with a variable for its
value, so that a sum of many numbers is a chain of convolutions.
"""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, columns, find
from lifted_jax._ground.graph import ANY_STATE, NO_STATE, Block, Kind
from lifted_jax._ground.terms import NOTHING, OBSERVED, Terms, check_entries, collapse
from lifted_jax._models import logic
from lifted_jax._models.atoms import OWN_STATE, Atoms
from lifted_jax._models.computed import Computed, Expression, integer, is_integral
from lifted_jax._models.logic import Atom, Not, Or, Tree
from lifted_jax._models.theory import FALSE, TRUE, Formula

NO_VALUE = NO_STATE
_WHOLE = 256  # cases, up to which an expression is not taken in parts
_MOST_SELECTORS = 6  # atoms, each of which may multiply a function's cases


@dataclass(frozen=True, eq=False)
class Function:
    """A block of constraints, by which the last variable in each row of `scopes` is a function of the others.

    Attributes:
        values: Its state, by theirs. It has `size` states.
        free: Where it has `NO_VALUE`, whether every state is allowed. Otherwise none is.
    """

    scopes: Ints
    values: Ints
    size: int
    free: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.values.shape, self.size

    def allows(self, *states: Ints) -> Bools:
        """Whether the function allows these states of its variables, which are broadcast together."""
        values = self.values[states[:-1]]
        return (values == states[-1]) | (self.free & (values == NO_VALUE))

    def table(self) -> Bools:
        check_entries(math.prod(self.shape))
        return self.allows(*np.indices(self.shape, sparse=True))

    @staticmethod
    def of(block: Block, sizes: Ints) -> "Function":
        """The function that a block of that kind holds, given the sizes of the graph's variables."""
        (values,), size = block.templates, int(sizes[block.scopes[0, -1]])
        return Function(block.scopes, np.maximum(values, NO_VALUE), size, bool((values == ANY_STATE).any()))

    def terms(self, observed: Ints, hard: int) -> Iterator[Terms]:
        """Yields the block's rows as terms, which are tables where a variable is observed or repeats.

        `observed` has the shape of `scopes`, and a state or `OWN_STATE` for each variable.
        """
        whole = (observed == OWN_STATE).all(1) & np.diff(np.sort(self.scopes)).all(1)
        if whole.any():
            table = np.where(self.free & (self.values == NO_VALUE), ANY_STATE, self.values)
            yield _terms(table, self.scopes[whole], observed[whole], self.shape, Kind.FUNCTION)
        if not whole.all():
            yield from constraint_terms(self.table(), self.scopes[~whole], observed[~whole], hard)


def _terms(table: Ints, scopes: Ints, observed: Ints, shape: tuple[int, ...], kind: Kind) -> Terms:
    ones, keys = np.ones(len(scopes), np.int64), np.where(observed == OWN_STATE, scopes, OBSERVED)
    return Terms(table[None], 0 * ones, 1.0 * ones, keys, observed, shape, kind)


def constraint_terms(allowed: Bools, scopes: Ints, observed: Ints, hard: int) -> Iterator[Terms]:
    """The terms by which each scope keeps to the allowed states."""
    table = np.where(allowed, np.int32(NOTHING), np.int32(hard))
    return collapse(_terms(table, scopes, observed, allowed.shape, Kind.TABLE))


@dataclass(frozen=True, eq=False)
class FunctionRule:
    """A formula that says: unless `otherwise` holds, the `relation` fixes the last of the `choices`.

    Attributes:
        choices: Atoms with one `!` argument, by the logical variable there.
        value: The expression for the last choice, in the relation's arguments. A closed predicate has none.
        unless: Where the rule says nothing, by its inputs and its `selectors`. It is False if there is no such case.
        selectors: The atoms of that tree which the evidence may leave open.
    """

    choices: dict[str, Atom]
    relation: Atom
    value: Expression
    free: bool
    otherwise: Tree
    place: str
    unless: Tree
    selectors: list[Atom]


def _chosen(atom: Tree, atoms: Atoms) -> str | None:
    """The logical variable in an atom's one `!` argument."""
    family = atoms.families.get(atom.predicate) if isinstance(atom, Atom) else None
    if not isinstance(atom, Atom) or not family or len(family.predicate.exclusive) != 1:
        return None
    term = atom.terms[family.predicate.exclusive[0]]
    return term if isinstance(term, str) else None


def _choices(trees: list[Tree], atoms: Atoms) -> list[str | None]:
    """Each tree's variable, if it is a choice. An observed one must be related to one that is not."""
    names = [_chosen(tree, atoms) for tree in trees]
    is_open = [any(atoms.unknown_count(atom.predicate) for atom in logic.atoms(tree)) for tree in trees]
    unknown = {name for name, own in zip(names, is_open, strict=True) if own}
    variables = [set(logic.free_variables(tree)) for tree in trees]
    related = set().union(
        *(own for own, flag in zip(variables, is_open, strict=True) if own & unknown and not flag)
    )
    return [
        name if flag or (name in related and not own & unknown) else None
        for name, flag, own in zip(names, is_open, variables, strict=True)
    ]


def _arguments(expression: Expression) -> set[int]:
    if isinstance(expression, int):
        return set()
    sign, *parts = expression
    return {parts[0]} if sign == "argument" else set().union(*map(_arguments, parts))


def _solved(relation: Computed) -> Iterator[tuple[int, Expression]]:
    """Each argument that the relation gives as an expression in the others."""
    if not is_integral(relation.test):
        return
    if relation.function:
        yield len(relation.types) - 1, relation.test
    elif not isinstance(relation.test, int) and relation.test[0] == "=":
        for alone, other in (relation.test[1:], relation.test[:0:-1]):
            if not isinstance(alone, int) and alone[0] == "argument" and alone[1] not in _arguments(other):
                yield alone[1], other


def _is_single_valued(atom: Atom, axis: int, atoms: Atoms) -> bool:
    relation = atoms.relations[atom.predicate]
    others = np.delete(relation.exceptions, axis, 1)
    return relation.default == FALSE and len(np.unique(others, axis=0)) == len(others)


def _can_select(atom: Atom, chosen: Collection[str], atoms: Atoms) -> bool:
    """Whether an atom is one state of a variable that the rule's other arguments pick."""
    family = atoms.families[atom.predicate]
    is_fixed = not any(isinstance(atom.terms[axis], str) for axis in family.predicate.exclusive)
    return is_fixed and not set(atom.terms) & set(chosen)


def as_rule(formula: Formula, atoms: Atoms) -> FunctionRule | None:
    """A hard clause of `!` atoms, a relation that fixes one of their values, and conditions.

    A condition is on the evidence, on the other values, or on a few more atoms that select the rule.
    """
    if not formula.hard or not isinstance(formula.tree, Or) or logic.quantified(formula.tree):
        return None
    literals = [(part.body, False) if isinstance(part, Not) else (part, True) for part in formula.tree.parts]
    if not any(_chosen(tree, atoms) for tree, _ in literals):
        return None
    names = _choices([tree for tree, _ in literals], atoms)
    choices = [(name, *literal) for name, literal in zip(names, literals, strict=True) if name]
    chosen = {name: atom for name, atom, _ in choices if isinstance(atom, Atom)}
    rest = [part for name, part in zip(names, formula.tree.parts, strict=True) if not name]
    uses = sum(term in chosen for atom in chosen.values() for term in atom.terms)
    if len(chosen) < 2 or not len(choices) == uses == len(chosen):
        return None
    selectors = [atom for atom in logic.atoms(logic.disjoin(*rest)) if atoms.unknown_count(atom.predicate)]
    if len(selectors) > _MOST_SELECTORS or not all(_can_select(atom, chosen, atoms) for atom in selectors):
        return None

    def is_condition(atom: Atom) -> bool:
        return atom in selectors or {term for term in atom.terms if isinstance(term, str)} <= chosen.keys()

    related = [
        part
        for part in rest
        if chosen.keys() & logic.free_variables(part) or set(selectors) & set(logic.atoms(part))
    ]
    otherwise = logic.disjoin(*(part for part in rest if part not in related))
    heads = [name for name, _, sign in choices if sign]
    for part in related:
        relation, is_conclusion = (part.body, False) if isinstance(part, Not) else (part, True)
        unless = logic.disjoin(*(other for other in related if other is not part))
        if not isinstance(relation, Atom) or len(heads) + is_conclusion != 1 or len(relation.terms) < 2:
            continue
        if len(set(relation.terms) & chosen.keys()) != len(relation.terms):
            continue
        if unless is False and len(relation.terms) != len(chosen):
            continue
        # An equality under a condition is a small table, and one variable often has many.
        if unless is not False and relation.predicate.startswith(logic.EQUALS):
            continue
        if not all(map(is_condition, logic.atoms(unless))):
            continue
        if computed := atoms.theory.computed.get(relation.predicate):
            options = list(_solved(computed))
        else:
            options = [(i, None) for i in range(len(relation.terms)) if _is_single_valued(relation, i, atoms)]
        for axis, value in options:
            output = str(relation.terms[axis])
            if heads in ([], [output]) and output not in logic.free_variables(unless):
                chosen[output] = chosen.pop(output)
                return FunctionRule(
                    chosen, relation, value, bool(heads), otherwise, formula.place, unless, selectors
                )
    return None


class _Part(NamedTuple):
    """A part of an expression. Its numbers have an axis for each variable, which is a column of keys."""

    variables: tuple[int, ...]
    numbers: Floats

    def on(self, variables: tuple[int, ...]) -> Floats:
        return np.expand_dims(self.numbers, [i for i, v in enumerate(variables) if v not in self.variables])


def _addends(expression: Expression, sign: str = "+") -> list[tuple[str, Expression]]:
    if isinstance(expression, int) or expression[0] not in ("+", "-"):
        return [(sign, expression)]
    operation, left, right = expression
    return _addends(left, sign) + _addends(right, "+" if sign == operation else "-")


class _Parts:
    """Takes an expression apart. `keys` gains a column, and `functions` an item, for each new variable."""

    def __init__(
        self, relation: Computed, keys: list[Ints], fresh_keys: Callable[[int], Ints], whole: float
    ) -> None:
        self.relation, self.keys, self.fresh_keys, self.whole = relation, keys, fresh_keys, whole
        self.functions: list[Function] = []

    def function(self, part: _Part, output: Ints, values: Ints, size: int, free: bool = False) -> None:
        scopes = columns([*(self.keys[variable] for variable in part.variables), output], len(output))
        self.functions.append(Function(scopes, values.reshape(part.numbers.shape), size, free))

    def named(self, part: _Part) -> _Part:
        """The part as a variable of its own, if it has fewer values than cases."""
        numbers, values = np.unique(part.numbers, return_inverse=True)
        if len(part.variables) < 2 or len(numbers) == part.numbers.size:
            return part
        self.keys.append(self.fresh_keys(len(self.keys[0])))
        self.function(part, self.keys[-1], values, len(numbers))
        return _Part((len(self.keys) - 1,), numbers)

    def combined(self, sign: str, left: _Part, right: _Part) -> _Part:
        if left.variables and right.variables and left.numbers.size * right.numbers.size > self.whole:
            left, right = self.named(left), self.named(right)
        variables = tuple(sorted({*left.variables, *right.variables}))
        return _Part(variables, self.relation.operate(sign, left.on(variables), right.on(variables)))

    def part(self, expression: Expression, numbers: list[Floats]) -> _Part:
        if isinstance(expression, int):
            return _Part((), np.array(float(expression)))
        sign, *parts = expression
        if sign == "argument":
            return _Part((parts[0],), numbers[parts[0]])
        if sign not in ("+", "-"):
            return self.combined(sign, self.part(parts[0], numbers), self.part(parts[1], numbers))
        addends = [(own, self.part(addend, numbers)) for own, addend in _addends(expression)]
        total = self.part(0, numbers)
        # With the narrowest first, the running total has the fewest values.
        for own, addend in sorted(addends, key=lambda pair: np.ptp(np.nan_to_num(pair[1].numbers))):
            total = self.combined(own, total, addend)
        return total


def functions_of(
    rule: FunctionRule,
    keys: dict[str, Ints],
    atoms: Atoms,
    fresh_keys: Callable[[int], Ints],
    cases: float = _WHOLE,
) -> list[Function]:
    """The groundings of the rule's relation, whose variables have these keys for each choice.

    An expression with more than so many `cases` is taken in parts. The last function gives the output.
    """
    terms, shape = rule.relation.terms, atoms.relations[rule.relation.predicate].shape
    *inputs, output = names = [name for name in rule.choices if name in terms]
    size = shape[terms.index(output)]
    if rule.value is None:
        relation, axes = atoms.relations[rule.relation.predicate], [terms.index(name) for name in inputs]
        true = relation.exceptions[relation.status == TRUE]
        check_entries(math.prod(shape) / size, rule.place)
        values = np.full([shape[axis] for axis in axes], NO_VALUE)
        values[tuple(true[:, axes].T)] = true[:, terms.index(output)]
        return [Function(np.column_stack([keys[name] for name in names]), values, size, rule.free)]
    computed = atoms.theory.computed[rule.relation.predicate]
    domains = (atoms.theory.domains[kind] for kind in computed.types)
    numbers = [np.array([integer(constant, rule.place) for constant in domain], float) for domain in domains]
    parts = _Parts(
        computed,
        [keys[str(term)] for term in terms],
        fresh_keys,
        cases if math.prod(shape) / size <= cases else _WHOLE,
    )
    whole, outputs = parts.part(rule.value, numbers), numbers[terms.index(output)]
    order = np.argsort(outputs)
    values = np.append(order, NO_VALUE)[find(outputs[order], whole.numbers.ravel())]
    parts.function(whole, keys[output], values, size, rule.free)
    return parts.functions


def observed_states(keys: Ints, atoms: Atoms) -> Ints:
    """The state that the evidence gives each of these variables of `!` atoms, or `OWN_STATE`."""
    states = np.full(keys.shape, OWN_STATE)
    for name, facts in atoms.theory.facts.items():
        if atoms.families[name].predicate.exclusive:
            known, state = atoms.families[name].locate(facts.atoms[facts.status == TRUE])
            order = np.argsort(known)
            states = np.maximum(states, np.append(state[order], OWN_STATE)[find(known[order], keys)])
    return states
