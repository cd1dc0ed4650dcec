"""Bounds on the expected score of formulas with quantifiers, under independent atoms with a number each.

Each subformula has an upper bound on the probability of either truth. Parts that share no atom multiply, which is
exact. Otherwise a conjunction is no likelier than any part, and a disjunction no likelier than their sum.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lifted_jax import _limits
from lifted_jax._arrays import Bools, columns, grid
from lifted_jax._errors import LimitError
from lifted_jax._models import logic
from lifted_jax._models.logic import Atom, Count, Exists, Iff, Not, Or, Tree
from lifted_jax._models.theory import TRUE, Formula
from lifted_jax._rules.contraction import Reader
from lifted_jax._rules.model import RuleModel
from lifted_jax._rules.steps import Read

_MOST_FORMULAS = 64  # Each is compiled apart.
_ARRAYS = 4  # The backward pass keeps about this many of a formula's largest.
_ENTRY_COST = 100  # An entry takes as long as this many multiplications in a matrix product.
Chances = dict[bool, Array]  # no less than the probability of each truth, with an axis for each variable


class _Formula(NamedTuple):
    """A formula as the static part of a program.

    Attributes:
        known: The atoms of the predicates that the evidence decides.
        independent: The subformulas whose parts, or whose body's groundings, share no variable of the model.
    """

    tree: Tree
    names: tuple[str, ...]
    sizes: tuple[int, ...]
    free: frozenset[str]
    hard: bool
    position: int
    known: tuple[Atom, ...]
    independent: frozenset[Tree]

    def shape(self, names: Sequence[object] | frozenset[str]) -> tuple[int, ...]:
        return tuple(size if name in names else 1 for name, size in zip(self.names, self.sizes, strict=True))


class QuantifiedSum(eqx.Module):
    """No more than the expected score of some soft formulas, or else a penalty that is 0 only if hard ones hold."""

    formulas: tuple[_Formula, ...] = eqx.field(static=True, default=())
    truths: tuple[tuple[Bools, ...], ...] = ()

    @staticmethod
    def of(model: RuleModel, hard: bool) -> "QuantifiedSum":
        """The sum of the hard or of the soft formulas that are no rules.

        Raises:
            LimitError: If they are too many, or one has too many groundings.
        """
        chosen = [(formula, position) for formula, position in model.others if formula.hard == hard]
        if len(chosen) > _MOST_FORMULAS:
            raise LimitError(f"{len(chosen):,} formulas have quantifiers, and the limit is {_MOST_FORMULAS}")
        formulas = tuple(_planned(*each, model) for each in chosen)
        truths = tuple(tuple(_truths(atom, own, model) for atom in own.known) for own in formulas)
        return QuantifiedSum(formulas, truths)

    @property
    def cost(self) -> float:
        return _ENTRY_COST * sum(math.prod(own.sizes) for own in self.formulas)

    def __call__(self, read: Reader) -> Array:
        values = read(Read())
        total = jnp.zeros((), values.dtype)
        for own, truths in zip(self.formulas, self.truths, strict=True):
            found = _Walk(own, dict(zip(own.known, truths, strict=True)), read).chances(own.tree)
            false, true = (jnp.broadcast_to(found[truth], own.shape(own.free)) for truth in (False, True))
            if own.hard:
                total += false.sum()
            else:
                weight = values[own.position]
                total += weight * jnp.where(weight > 0, 1 - false, true).sum()
        return total

    def rounding(self, values: Array, before: float) -> Array:
        """The most that rounding moves the sum, in rounding units, if each input has met `before` roundings.

        Every number lies between 0 and 1, and no step magnifies the error of one.
        """
        total = jnp.zeros(())
        for own in self.formulas:
            groundings = float(math.prod(own.shape(own.free)))
            each = (before + 8) * _entries(own.tree, own) + groundings + len(self.formulas)
            total += jnp.abs(values[own.position]) * groundings * each
        return total


def _planned(formula: Formula, position: int, model: RuleModel) -> _Formula:
    theory, names = model.atoms.theory, tuple(sorted(formula.types))
    if (count := theory.assignments(formula)) > (most := _limits.RULE_ENTRIES // _ARRAYS):
        raise LimitError(
            f"this quantified formula has {count:.3g} terms, and the limit is {most:,}", formula.place
        )
    return _Formula(
        formula.tree,
        names,
        tuple(len(theory.domains[formula.types[name]]) for name in names),
        frozenset(formula.free),
        formula.hard,
        position,
        tuple(atom for atom in logic.atoms(formula.tree) if atom.predicate not in model.unknown),
        frozenset(each for each in _subformulas(formula.tree) if _is_independent(each, formula, model)),
    )


def _subformulas(tree: Tree) -> list[Tree]:
    return [tree, *(each for child in logic.children(tree) for each in _subformulas(child))]


def _entries(tree: Tree, formula: _Formula) -> float:
    """How many numbers go into the bounds of one grounding."""
    copies = math.prod(formula.shape(tree.bound)) if isinstance(tree, Exists) else 1
    uses = 2 if isinstance(tree, Iff | Count) else 1
    return 1.0 + uses * copies * sum(_entries(child, formula) for child in logic.children(tree))


def _is_independent(tree: Tree, formula: Formula, model: RuleModel) -> bool:
    parts = logic.children(tree)
    unknown = [[atom for atom in logic.atoms(part) if atom.predicate in model.unknown] for part in parts]
    if not isinstance(tree, Exists):
        names = [name for own in unknown for name in {atom.predicate for atom in own}]
        return len(names) == len(set(names))

    def differs_by_grounding(atom: Atom) -> bool:
        exclusive = model.exclusive(atom.predicate)
        key = {term for axis, term in enumerate(atom.terms) if axis not in exclusive}
        bound = {term for term in key if isinstance(term, str)} - formula.free
        return key >= set(tree.bound) and (atom.predicate not in model.symmetric or len(bound) == 1)

    atoms = unknown[0]
    return len({atom.predicate for atom in atoms}) == len(atoms) and all(map(differs_by_grounding, atoms))


def _truths(atom: Atom, formula: _Formula, model: RuleModel) -> Bools:
    shape = formula.shape(atom.terms)
    values = dict(zip(formula.names, grid(shape).T, strict=True))
    count = math.prod(shape)
    rows = [values[term] if isinstance(term, str) else np.full(count, term) for term in atom.terms]
    return (model.relations[atom.predicate].lookup(columns(rows, count)) == TRUE).reshape(shape)


@dataclass(frozen=True)
class _Walk:
    """Works out the bounds of a formula's parts."""

    formula: _Formula
    known: Mapping[Atom, Bools]
    read: Reader

    def chances(self, tree: Tree) -> Chances:
        is_independent = tree in self.formula.independent
        match tree:
            case Atom():
                return {truth: self._literal(tree, truth) for truth in (False, True)}
            case Not(body):
                return {not truth: own for truth, own in self.chances(body).items()}
            case Or(parts):
                return reduce(lambda a, b: self._either(a, b, is_independent), map(self.chances, parts))
            case Iff(left, right):
                ours, theirs = self.chances(left), self.chances(right)
                return {
                    truth: self._capped(
                        self._both(ours[True], theirs[truth], is_independent)
                        + self._both(ours[False], theirs[not truth], is_independent)
                    )
                    for truth in (False, True)
                }
            case Exists():
                return self._quantified(tree, is_independent)
        return {truth: self._filled(tree == truth, self.formula.shape(())) for truth in (False, True)}

    def _filled(self, value: bool | Bools, shape: tuple[int, ...]) -> Array:
        return jnp.full(shape, value, self.read(Read()).dtype)

    def _literal(self, atom: Atom, truth: bool) -> Array:
        shape = self.formula.shape(atom.terms)
        if atom in self.known:
            return self._filled(self.known[atom] == truth, shape)
        fixed = tuple(slice(None) if isinstance(term, str) else term for term in atom.terms)
        axes = [self.formula.names.index(term) for term in atom.terms if isinstance(term, str)]
        return jnp.einsum(self.read(Read(atom.predicate, truth))[fixed], axes, sorted(set(axes))).reshape(
            shape
        )

    def _capped(self, chance: Array) -> Array:
        """At most 1. A hard formula's penalty keeps its slope, which shows the literals that are to blame."""
        if self.formula.hard:
            return chance / lax.stop_gradient(jnp.maximum(chance, 1))
        return jnp.minimum(chance, 1)

    def _both(self, left: Array, right: Array, is_independent: bool) -> Array:
        return left * right if is_independent or self.formula.hard else jnp.minimum(left, right)

    def _either(self, left: Chances, right: Chances, is_independent: bool) -> Chances:
        overlap = left[True] * right[True] if is_independent and not self.formula.hard else 0
        true = self._capped(left[True] + right[True] - overlap)
        return {True: true, False: self._both(left[False], right[False], is_independent)}

    def _quantified(self, tree: Exists, is_independent: bool) -> Chances:
        axes = [self.formula.names.index(name) for name in tree.bound]
        shape = self.formula.shape(tree.bound)
        count, last = math.prod(shape), range(-len(axes), 0)

        def lined_up(own: Array) -> Array:
            """The groundings of the bound variables on one last axis."""
            own = jnp.broadcast_to(own, np.broadcast_shapes(own.shape, shape))
            outer = [1 if axis in axes else size for axis, size in enumerate(own.shape)]
            return jnp.moveaxis(own, axes, last).reshape(*outer, count)

        body = {truth: lined_up(own) for truth, own in self.chances(tree.body).items()}
        low, high = (int(tree.low), int(min(tree.high, count))) if isinstance(tree, Count) else (1, count)
        if (low, high) == (1, count) and is_independent and not self.formula.hard:
            return {True: 1 - (1 - body[True]).prod(-1), False: body[False].prod(-1)}

        def at_least(number: int, truth: bool) -> Array:
            """If so many groundings have this truth, then so has one among any count − number + 1 of them."""
            if 0 < number <= count:
                return self._capped(_sum_of_least(body[truth], count - number + 1))
            return self._filled(number <= 0, body[truth].shape[:-1])

        true = self._both(at_least(low, True), at_least(count - high, False), False)
        return {True: true, False: self._capped(at_least(count - low + 1, False) + at_least(high + 1, True))}


def _sum_of_least(chances: Array, number: int) -> Array:
    """The sum of the least entries on the last axis. Entries that tie for the last place share its slope."""
    count = chances.shape[-1]
    if number in (1, count):
        return chances.min(-1) if number == 1 else chances.sum(-1)
    fixed = lax.stop_gradient(chances)
    is_few = number <= count / 2
    last = lax.top_k(-fixed if is_few else fixed, number if is_few else count - number + 1)[0][..., -1:]
    last = -last if is_few else last
    below, tied = fixed < last, fixed == last
    share = (number - below.sum(-1, keepdims=True)).astype(chances.dtype) / tied.sum(-1, keepdims=True)
    return (chances * (below + tied * share)).sum(-1)
