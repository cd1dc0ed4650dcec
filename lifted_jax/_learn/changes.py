"""How the counts of true groundings change when one variable does, by joins over an observed world.

A grounding is met through the first of its atoms that lies on the variable. That atom's arguments then name the
variable, and equalities say which other atoms lie on it too. So no grounding is listed. Nor is a variable that
no formula singles out.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Bools, Floats, Ints, Sparse, classes, find, grid, join, ravel, unique, unravel
from lifted_jax._errors import LimitError
from lifted_jax._learn.decided import WorldGrounder, inside
from lifted_jax._learn.templates import HARD, Template, relation_of
from lifted_jax._learn.untouched import Classes, Piece
from lifted_jax._models import logic
from lifted_jax._models.atoms import Atoms, Family, Relation
from lifted_jax._models.bindings import Bindings
from lifted_jax._models.logic import EQUALS, Atom, Term, Tree
from lifted_jax._models.theory import UNKNOWN, Formula, Theory
from lifted_jax._runtime.clock import Clock

_BATCH_STATES = 1_000_000  # of listed variables at a time, which bounds the memory
_ENTRIES_A_STATE = 20  # times that are the changes at a time
_PARTS = 4  # into which a batch is cut if it has more
_WANTED = "#wanted"  # the relation that holds a predicate's scope
_GAINS = Atom("#gains", ())  # is left unknown, so that one walk tells the groundings gained from those lost
Mirror = tuple[int, int] | None  # the two axes of a predicate that may be swapped


class Changes(NamedTuple):
    """The changes in the counts for a batch of a predicate's variables.

    Attributes:
        keys: The variables that are listed, by their sorted numbers.
        copies: The sizes of the classes that the others fall in.
        counts: A row for each state of each listed variable, and then of each class. It has the true groundings that
            the state gains over none: of each soft formula, and last of all the hard ones.
        members: Lists the batch's variables, or at least those among some numbers, with the key or class of each.
    """

    keys: Ints
    copies: Floats
    counts: Sparse
    members: Callable[[Ints | None], tuple[Ints, Ints]]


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


def with_variable(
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


def ways_to(formula: Formula, family: Family, mirror: Mirror) -> Iterator[tuple[dict[int, Term], Tree]]:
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


def _in_box(arguments: Ints, box: list[range]) -> Bools:
    return reduce(np.logical_and, map(inside, arguments.T, box), np.ones(len(arguments), bool))


@dataclass(frozen=True, eq=False)
class Flips:
    """The changes in the counts of `count` soft formulas that the variables of one predicate make.

    The evidence in `atoms` must decide every atom. With a `mirror`, an atom and its image change together.

    Attributes:
        listed: The variables that must not be put in a class, by their sorted numbers.
        is_scope: Whether they are the only ones.
    """

    templates: list[Template]
    atoms: Atoms
    family: Family
    listed: Ints
    is_scope: bool
    mirror: Mirror
    count: int
    clock: Clock

    def batches(self) -> Iterator[Changes]:
        """The changes, for a range of the longest argument at a time. A range that takes too much memory is cut up."""
        shape = self.family.key_shape
        axis, arguments = int(np.argmax(shape or [0])), unravel(self.listed, shape)

        def cut(box: list[range], parts: int) -> list[list[range]]:
            if not box:
                return [box]
            ends = unique(np.linspace(box[axis].start, box[axis].stop, parts + 1).astype(np.int64)).tolist()
            return [[*box[:axis], range(*own), *box[axis + 1 :]] for own in itertools.pairwise(ends)]

        boxes = cut(list(map(range, shape)), len(self.listed) * self.family.states // _BATCH_STATES + 1)
        while boxes:
            box = boxes.pop()
            can_cut = bool(box) and len(box[axis]) > 1
            try:
                pieces = self._pieces(box, _ENTRIES_A_STATE * _BATCH_STATES if can_cut else math.inf)
                listed = self.listed[_in_box(arguments, box)]
                changes = self._changes(pieces, box, listed)
            except LimitError:
                if not can_cut:
                    raise
                boxes += cut(box, _PARTS)
            else:
                del pieces
                yield changes

    @property
    def _width(self) -> int:
        """The columns of a piece, which has the states side by side."""
        return self.family.states * (self.count + 1)

    def _pieces(self, box: list[range], most: float) -> list[Piece]:
        """The changes within a box as pieces, of which the first is on all the arguments."""
        shape, grounder = self.family.key_shape, WorldGrounder(self.atoms, HARD, self.clock)
        grounder.relations[_GAINS.predicate] = Relation((), UNKNOWN, *np.zeros((2, 0), np.int64))
        if self.is_scope:
            grounder.relations[_WANTED] = relation_of(shape, unravel(self.listed, shape))
        alike, size = defaultdict(list, {tuple(range(len(shape))): []}), 0
        for template in self.templates:
            for axes, *entries in self._entries(template, grounder, box):
                alike[axes].append(entries)
                if (size := size + len(entries[0])) > most:
                    raise LimitError("the changes in the counts do not fit in one batch")
        pieces = []
        for axes in list(alike):
            self.clock.check()
            own = alike.pop(axes)
            flat, columns, counts = (join((e[i] for e in own), t) for i, t in enumerate((int, int, float)))
            pieces.append(Piece.of(list(axes), [shape[i] for i in axes], flat, columns, counts, self._width))
        return pieces

    def _entries(
        self, template: Template, grounder: WorldGrounder, box: list[range]
    ) -> Iterator[tuple[tuple[int, ...], Ints, Ints, Floats]]:
        """A template's changes: the arguments that they depend on, with tuples of those, columns and counts."""
        family, formula, shape = self.family, template.formula, self.family.key_shape
        state: dict[int, Term] = {axis: f"#at{axis}" for axis in family.predicate.exclusive}
        for key, is_first in ways_to(formula, family, self.mirror):
            terms, types = list(key.values()), family.predicate.types
            added = {str(term): types[axis] for axis, term in (key | state).items() if term == f"#at{axis}"}
            names = [term for term in dict.fromkeys((key | state).values()) if isinstance(term, str)]
            images = _images(key, self.mirror)
            before, after = (with_variable(formula.tree, family, images, own) for own in (None, state))
            gained, lost = (
                logic.conjoin(after, logic.negate(before)),
                logic.conjoin(before, logic.negate(after)),
            )
            tree = logic.disjoin(logic.conjoin(gained, _GAINS), logic.conjoin(lost, logic.negate(_GAINS)))
            tree = logic.conjoin(not self.is_scope or Atom(_WANTED, tuple(terms)), is_first, tree)
            ranges = {term: span for term, span, n in zip(terms, box, shape, strict=True) if len(span) < n}
            residuals = template.residuals(grounder, grounder.within(tree, ranges), names, added)
            alike: dict[tuple[int, ...], list[Bindings]] = defaultdict(list)
            for residual, parts in residuals.items():
                for part in parts:
                    is_gain = logic.assign(residual, {_GAINS: True})
                    bound = [*part.values, *template.gaps, *template.scaling(grounder)]
                    alike[self._axes(terms, bound)].append(part if is_gain else -part)
            for axes, parts in alike.items():
                kept = [
                    term for term in (*(terms[i] for i in axes), *state.values()) if isinstance(term, str)
                ]
                found, member = template.by_member(grounder, parts, kept)
                table = found.table(terms[i] for i in axes)
                is_inside = _in_box(table, [box[i] for i in axes])
                states = ravel(found.table(state.values()), family.state_shape) if state else 1
                columns = np.where(formula.hard, self.count, template.positions[member])
                flat, columns = ravel(table, [shape[i] for i in axes]), states * (self.count + 1) + columns
                yield axes, flat[is_inside], columns[is_inside], found.count[is_inside].astype(float)

    def _axes(self, terms: list[Term], bound: list[str]) -> tuple[int, ...]:
        """The arguments that some changes depend on. With the two longest, classes would save nothing."""
        axes = [i for i, t in enumerate(terms) if isinstance(t, int) or t in bound or terms.count(t) > 1]
        longest = np.argsort(self.family.key_shape, kind="stable")[-2:].tolist()
        return tuple(range(len(terms)) if set(longest) <= set(axes) else axes)

    def _changes(self, pieces: list[Piece], box: list[range], listed: Ints) -> Changes:
        """Adds up the pieces for each listed variable, and for one of each class of the others."""
        shape, (whole, *partial) = self.family.key_shape, pieces
        arguments, copies = unravel(listed, shape), np.zeros(0)
        rows = whole.rows(arguments)

        def members(keys: Ints | None) -> tuple[Ints, Ints]:
            if self.is_scope:
                return listed, np.arange(len(listed))
            if keys is None:
                keys = ravel(grid(list(map(len, box))) + np.array([span.start for span in box], int), shape)
            table = unravel(keys, shape)
            is_inside = _in_box(table, box)
            keys, table = keys[is_inside], table[is_inside]
            place = len(listed) + len(first) + np.searchsorted(left, background.of(table))
            for own, places in (touched, len(listed) + kind), (listed, np.arange(len(listed))):
                found = find(own, keys)
                place[found >= 0] = places[found[found >= 0]]
            return keys, place

        if not self.is_scope:
            background, others = Classes(partial, shape, box), np.flatnonzero(find(listed, whole.flat) < 0)
            touched = whole.flat[others]
            label = background.of(unravel(touched, shape))
            self.clock.check()
            first, kind = classes(np.column_stack([whole.kinds[others], label]))
            rest = background.copies - np.bincount(
                np.append(label, background.of(arguments)), minlength=len(background.copies)
            )
            left = np.flatnonzero(rest > 0)
            copies = np.append(np.bincount(kind), rest[left])
            arguments = np.vstack([arguments, background.examples[np.append(label[first], left)]])
            rows = join([rows, others[first], np.full(len(left), len(whole.flat))])
        self.clock.check()
        wide: Sparse = sum((piece.counts[piece.rows(arguments)] for piece in partial), whole.counts[rows])
        counts = sparse.csr_array(wide.reshape((len(rows) * self.family.states, self.count + 1)))
        return Changes(listed, copies, counts, members)


def links(formula: Formula, theory: Theory, learned: list[str]) -> bool:
    """Whether a grounding of the formula can hold two variables of these predicates."""
    variables = set()
    for atom in (atom for atom in logic.atoms(formula.tree) if atom.predicate in learned):
        exclusive = theory.predicates[atom.predicate].exclusive
        variables.add((atom.predicate, *(t for axis, t in enumerate(atom.terms) if axis not in exclusive)))
    return len(variables) > 1 or any(" " in str(term) for variable in variables for term in variable)
