"""How the counts of true groundings change when one variable does, by joins over an observed world.

A grounding is met through the first of its atoms that lies on the variable. That atom's arguments then name the
variable, and equalities say which other atoms lie on it too. So no grounding is listed.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lifted_jax import _limits
from lifted_jax._arrays import Ints, Sparse, find, join, ravel, summed, unique, unravel
from lifted_jax._errors import LimitError
from lifted_jax._ground.clauses import Grounder
from lifted_jax._learn.templates import HARD, Template, relation_of
from lifted_jax._models import logic
from lifted_jax._models.atoms import Atoms, Family, Relation
from lifted_jax._models.logic import EQUALS, Atom, Term, Tree
from lifted_jax._models.theory import UNKNOWN, Formula, Theory
from lifted_jax._runtime.clock import Clock

_BATCH_STATES = 1_000_000  # at a time, which bounds the memory
_WANTED = "#wanted"  # the relation that picks a batch of variables
Mirror = tuple[int, int] | None  # the two axes of a predicate that may be swapped


class PredictedVariables(NamedTuple):
    """Some of a predicate's variables, by their sorted numbers: those whose `axes` are in the relation `guard`."""

    keys: Ints
    axes: list[int]
    guard: Relation


def _equal(atom: Atom, terms: dict[int, Term], family: Family) -> Tree:
    """Whether the atom has these terms, by axis."""

    def test(axis: int, term: Term) -> Tree:
        own = atom.terms[axis]
        if own == term or (isinstance(own, int) and isinstance(term, int)):
            return own == term
        return Atom(EQUALS + family.predicate.types[axis], (own, term))

    return logic.conjoin(*(test(axis, term) for axis, term in terms.items()))


def _images(key: dict[int, Term], mirror: Mirror) -> list[dict[int, Term]]:
    """The terms by which a variable's atoms go. In a symmetric relation those are an atom's and its mirror image's."""
    return [key, key | {mirror[0]: key[mirror[1]], mirror[1]: key[mirror[0]]}] if mirror else [key]


def mirror_of(templates: list[Template], family: Family) -> Mirror:
    """The two arguments in which a hard formula says that a predicate is symmetric, if one does."""
    plain = (own.formula for own in templates if own.formula.hard and len(own.positions) == 1)
    for tree in () if family.predicate.exclusive else (formula.tree for formula in plain):
        guards = [atom for atom in logic.atoms(tree) if atom.predicate.startswith(EQUALS)]
        own = [atom for atom in logic.atoms(tree) if atom not in guards]
        if logic.quantified(tree) or [atom.predicate for atom in own] != [family.predicate.name] * 2:
            continue
        first, second = (atom.terms for atom in own)
        axes = [axis for axis in range(len(first)) if first[axis] != second[axis]]
        is_general = len({term for term in first if isinstance(term, str)}) == len(first)
        if not is_general or len(axes) != 2 or [first[i] for i in axes] != [second[i] for i in axes[::-1]]:
            continue
        apart = dict.fromkeys(guards, False)
        cases = (logic.assign(tree, apart | {own[0]: truth, own[1]: not truth}) for truth in (False, True))
        if all(set(guard.terms) == {first[i] for i in axes} for guard in guards) and False in cases:
            return axes[0], axes[1]
    return None


def _with_variable(
    tree: Tree, family: Family, keys: list[dict[int, Term]], state: dict[int, Term] | None
) -> Tree:
    """The tree when the variable is in a state, or when all its atoms are false."""

    def changed(atom: Atom) -> Tree:
        if atom.predicate != family.predicate.name:
            return atom
        is_on_it = logic.disjoin(*(_equal(atom, key, family) for key in keys))
        truth = state is not None and _equal(atom, state, family)
        return logic.disjoin(logic.conjoin(is_on_it, truth), logic.conjoin(logic.negate(is_on_it), atom))

    return logic.map_atoms(tree, changed)


def _ways(formula: Formula, family: Family, mirror: Mirror) -> Iterator[tuple[dict[int, Term], Tree]]:
    """The terms that name the variable, each with a condition under which no earlier way names it."""
    own = [atom for atom in logic.atoms(formula.tree) if atom.predicate == family.predicate.name]
    keys = [{axis: atom.terms[axis] for axis in family.axes} for atom in own]
    if any(" " in str(term) for key in keys for term in key.values()):
        # A quantifier's variable means nothing outside it.
        yield {axis: f"#at{axis}" for axis in family.axes}, True
        return
    ways = [image for key in keys for image in _images(key, mirror)]
    for number, key in enumerate(ways):
        earlier = (Atom(family.predicate.name, _filled(own[0], way)) for way in ways[:number])
        yield key, logic.conjoin(*(logic.negate(_equal(atom, key, family)) for atom in earlier))


def _filled(atom: Atom, terms: dict[int, Term]) -> tuple[Term, ...]:
    return tuple(terms.get(axis, term) for axis, term in enumerate(atom.terms))


def batches(free: Atoms, name: str) -> Iterator[PredictedVariables]:
    """The variables of a predicted predicate, a few at a time so that the clock is heard between them."""
    family, relation = free.families[name], free.relations[name]
    most, shape = max(_BATCH_STATES // max(family.states, 1), 1), family.key_shape
    if relation.default != UNKNOWN:
        keys = unique(family.locate(free.unknown(name))[0]) - family.first_key
        for begin in range(0, len(keys), most):
            own = keys[begin : begin + most]
            yield PredictedVariables(own, family.axes, relation_of(shape, unravel(own, shape)))
        return
    if family.count * family.states > 2 * _limits.LISTED_ATOMS:
        cause = f"pseudo-likelihood lists the atoms of {name}, and the limit is {_limits.LISTED_ATOMS:,}"
        raise LimitError(f"{cause}; give {name} a scope (:=), or use smaller databases")
    if family.count <= most:
        yield PredictedVariables(np.arange(family.count), [], relation_of((), np.zeros((1, 0), np.int64)))
        return
    longest, every = int(np.argmax(shape)), np.arange(family.count).reshape(shape)
    width = max(most * shape[longest] // family.count, 1)
    for begin in range(0, shape[longest], width):
        own = np.arange(begin, min(begin + width, shape[longest]))
        guard = relation_of((shape[longest],), own[:, None])
        yield PredictedVariables(every.take(own, longest).ravel(), [family.axes[longest]], guard)


def count_changes(
    templates: list[Template],
    atoms: Atoms,
    name: str,
    variables: PredictedVariables,
    count: int,
    clock: Clock,
    mirror: Mirror = None,
) -> Sparse:
    """Counts true groundings by state of each variable: for each of `count` soft formulas, and last for all hard ones.

    They are counted from when all the variable's atoms are false. The evidence must decide every atom.
    In a symmetric relation, an atom and its mirror image change together.
    """
    family, grounder = atoms.families[name], Grounder(atoms, HARD, clock)
    grounder.relations[_WANTED], types = variables.guard, family.predicate.types
    state: dict[int, Term] = {axis: f"#at{axis}" for axis in family.predicate.exclusive}
    rows, columns, counts = [], [], []
    for template in templates:
        formula = template.formula
        for key, is_first in _ways(formula, family, mirror):
            added = {str(term): types[axis] for axis, term in (key | state).items() if term == f"#at{axis}"}
            names = [term for term in dict.fromkeys((key | state).values()) if isinstance(term, str)]
            is_wanted = Atom(_WANTED, tuple(key[axis] for axis in variables.axes))
            images = _images(key, mirror)
            before, after = (_with_variable(formula.tree, family, images, own) for own in (None, state))
            for sign, true, false in ((1, after, before), (-1, before, after)):
                tree = logic.conjoin(is_wanted, is_first, true, logic.negate(false))
                found, member = template.where_true(grounder, tree, names, added)
                variable = find(variables.keys, ravel(found.table(key.values()), family.key_shape))
                states = ravel(found.table(state.values()), family.state_shape) if state else 1
                rows.append(variable * family.states + states)
                columns.append(np.where(formula.hard, count, template.positions[member]))
                counts.append(sign * found.count.astype(float))
    clock.check()
    shape = len(variables.keys) * family.states, count + 1
    return summed(join(rows), join(columns), join(counts, float), shape)


def links(formula: Formula, theory: Theory, learned: list[str]) -> bool:
    """Whether a grounding of the formula can hold two variables of these predicates."""
    variables = set()
    for atom in (atom for atom in logic.atoms(formula.tree) if atom.predicate in learned):
        exclusive = theory.predicates[atom.predicate].exclusive
        variables.add((atom.predicate, *(t for axis, t in enumerate(atom.terms) if axis not in exclusive)))
    return len(variables) > 1 or any(" " in str(term) for variable in variables for term in variable)
