"""A function that is defined by cases, as by a hard rule for each operator.

Such a rule is `A(a) ^ B(b) ^ Op(Plus) => C(a + b)`. Alone it fixes `C` only where its condition holds. The rules that
fix one variable are laid over one another, and so make one function of their inputs and of what selects among them.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Bools, Ints, columns, groups
from lifted_jax._ground.functions import Function, FunctionRule, functions_of, observed_states
from lifted_jax._ground.graph import ANY_STATE, NO_STATE
from lifted_jax._ground.terms import check_entries
from lifted_jax._models import logic
from lifted_jax._models.atoms import OWN_STATE, Atoms
from lifted_jax._models.bindings import Bindings
from lifted_jax._models.logic import Atom
from lifted_jax._models.theory import UNKNOWN

_MOST_CASES = 2**22  # of a function that is listed whole, which is what lets several rules be one


class Case(NamedTuple):
    """Groundings of one rule, or of several with one output.

    Attributes:
        scopes: The keys of each grounding's variables, with the output last.
        values: The output's state by the others', or `ANY_STATE`, or `NO_STATE`.
        size: The number of the output's states.
    """

    scopes: Ints
    values: Ints
    size: int

    def split(self) -> tuple[Function, Bools | None]:
        """A function, and the states of its inputs that are allowed, unless the function says that itself."""
        is_free, allowed = bool((self.values == ANY_STATE).any()), self.values != NO_STATE
        function = Function(self.scopes, np.maximum(self.values, NO_STATE), self.size, is_free)
        return function, allowed if is_free and not allowed.all() else None


def _selector(atom: Atom, atoms: Atoms) -> Atom:
    """The atom that stands for all those of one variable."""
    exclusive = atoms.families[atom.predicate].predicate.exclusive
    return Atom(atom.predicate, tuple(0 if i in exclusive else term for i, term in enumerate(atom.terms)))


def _excused(rule: FunctionRule, atoms: Atoms, states: dict[str | Atom, Ints]) -> Bools:
    """Where the rule says nothing, given the states of its choices and selectors, which broadcast together."""

    def truth(atom: Atom) -> Bools:
        if atom in rule.selectors:
            family = atoms.families[atom.predicate]
            own = family.locate(np.array([[0 if isinstance(t, str) else t for t in atom.terms]], np.int64))[
                1
            ][0]
            return states[_selector(atom, atoms)] == (1 if own == OWN_STATE else own)
        terms = np.broadcast_arrays(*(states[t] if isinstance(t, str) else t for t in atom.terms))
        found = atoms.relations[atom.predicate].lookup(np.stack(terms, -1).reshape(-1, len(terms)))
        return found.reshape(terms[0].shape) == 1

    return logic.truths(rule.unless, truth)


def cases_of(
    rule: FunctionRule, rows: Bindings, keys: dict[str, Ints], atoms: Atoms, fresh_keys: Callable[[int], Ints]
) -> tuple[list[Function], list[Case]]:
    """The functions for any parts of a rule's expression, and its groundings by what is observed of their selectors."""
    families = {name: atoms.families[atom.predicate] for name, atom in rule.choices.items()}
    variables: dict[str | Atom, tuple[Ints, int]] = {
        name: (keys[name], families[name].states)
        for name in logic.free_variables(rule.unless)
        if name in rule.choices
    }
    observed = {}
    for atom in dict.fromkeys(_selector(atom, atoms) for atom in rule.selectors):
        family, constants = atoms.families[atom.predicate], rows.table(atom.terms)
        variables[atom] = family.locate(constants)[0], family.states
        if family.predicate.exclusive:
            observed[atom] = observed_states(variables[atom][0], atoms)
        else:
            status = atoms.relations[atom.predicate].lookup(constants)
            observed[atom] = np.where(status == UNKNOWN, OWN_STATE, status)
    selections = math.prod(variables[atom][1] for atom in observed)
    *parts, last = functions_of(rule, keys, atoms, fresh_keys, _MOST_CASES / selections)
    values = np.where(last.free & (last.values == NO_STATE), ANY_STATE, last.values)
    cases = []
    for alike in groups(columns([np.zeros(len(rows), np.int64), *observed.values()], len(rows))):
        scopes, shape = list(last.scopes[alike, :-1].T), list(values.shape)
        known = {atom: own[alike[0]] for atom, own in observed.items() if own[alike[0]] != OWN_STATE}
        axes = {}
        for name, (own, size) in variables.items():
            if name not in known:
                same = (axis for axis, other in enumerate(scopes) if (other == own[alike]).all())
                axes[name] = next(same, len(scopes))
                if axes[name] == len(scopes):
                    scopes, shape = [*scopes, own[alike]], [*shape, size]
        check_entries(math.prod(shape), rule.place)
        along = np.indices(shape, sparse=True)
        excused = _excused(rule, atoms, known | {name: along[axis] for name, axis in axes.items()})
        if not excused.all():
            found = np.broadcast_to(np.where(excused, ANY_STATE, values[along[: values.ndim]]), shape)
            cases.append(Case(np.column_stack([*scopes, last.scopes[alike, -1]]), found, last.size))
    return parts, cases


def _overlaid(first: Ints, second: Ints) -> Ints:
    """The values that two rules allow together."""
    agreed = np.where((second == ANY_STATE) | (first == second), first, NO_STATE)
    return np.where(first == ANY_STATE, second, agreed)


def merged(cases: Sequence[Case]) -> Iterator[Case]:
    """The same constraints, with those on one output as one, as far as that can be listed."""
    by_output = defaultdict(list)
    for number, case in enumerate(cases):
        for *inputs, output in case.scopes.tolist():
            by_output[output].append((number, inputs))
    alike = defaultdict(list)  # the scopes, by their cases and the axes of each
    for output, own in by_output.items():
        sizes, members = {}, []
        for number, inputs in own:
            more = dict(zip(inputs, cases[number].values.shape, strict=True))
            if members and math.prod((sizes | more).values()) > _MOST_CASES:
                alike[tuple(members), tuple(sizes.values())].append([*sizes, output])
                sizes, members = {}, []
            sizes |= more
            members.append((number, tuple(map(list(sizes).index, inputs))))
        alike[tuple(members), tuple(sizes.values())].append([*sizes, output])
    for (members, shape), scopes in alike.items():
        values, along = np.full(shape, ANY_STATE), np.indices(shape, sparse=True)
        for number, axes in members:
            values = _overlaid(values, cases[number].values[tuple(along[axis] for axis in axes)])
        yield Case(np.array(scopes), values, cases[members[0][0]].size)
