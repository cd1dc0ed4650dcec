"""Recognises a Markov logic network whose one unknown predicate is a matching, without grounding its exclusions.

A *side* is a set of the predicate's arguments. It groups the atoms that agree on all the others, and at most one of a
group may be true. A matching has two sides, each from a `!`, from rules on two atoms, or from a count.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from lifted_jax import _limits
from lifted_jax._arrays import Bools, Floats, Ints, grid, ravel, unravel
from lifted_jax._errors import unsatisfiable
from lifted_jax._ground.grounding import weight_positions
from lifted_jax._lift.selection import Selection
from lifted_jax._methods.exclusion.matching import NO_KEY, Matching, bipartite
from lifted_jax._models import logic
from lifted_jax._models.atoms import Atoms, Family, Relation
from lifted_jax._models.logic import Atom, Count, Exists, Tree
from lifted_jax._models.theory import TRUE, Formula
from lifted_jax._numerics import INPUT_ROUNDINGS, ROUNDING
from lifted_jax._rules.model import RuleModel, without_universals
from lifted_jax._rules.unary import SUM_ROUNDINGS, Unary, unary_part
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import Workspace

Side = frozenset[int]
_MOST_ARGUMENTS = 5  # Each has three orders to try.


class _Degrees(NamedTuple):
    """A formula on how many atoms of a group are true: whether it holds with none and with one, by group."""

    side: Side
    holds: Bools
    excludes: bool  # whether it fails in every group with two or more
    position: int  # of its weight


@dataclass(frozen=True, eq=False)
class _Unconstrained(RuleModel):
    """The rules without their `!` arguments, so that a sparse relation has numbers only for its listed atoms."""

    def exclusive(self, name: str) -> tuple[int, ...]:
        return ()


def network_matching(work: Workspace, clock: Clock) -> Matching | None:
    """The network as a matching, if all of it is one."""
    atoms = work.atoms
    assert atoms is not None
    unknown = [name for name in atoms.families if atoms.unknown_count(name)]
    if len(unknown) != 1 or atoms.theory.is_multiplied:
        return None
    family = atoms.families[unknown[0]]
    if not 2 <= len(family.shape) <= _MOST_ARGUMENTS:
        return None
    if (found := _constraints(atoms, family, len(work.values) - 1, clock)) is None:
        return None
    sides, degrees, stated = found
    model = work.rules(clock)
    if not isinstance(model, RuleModel) or any(id(formula) not in stated for formula, _ in model.others):
        return None
    free = _Unconstrained(**{each.name: getattr(model, each.name) for each in fields(model)})
    unary = unary_part(free, work.values, clock)
    for rule in set(model.rules) - unary.rules:
        literals = {each[:2] for cases in rule.cases.values() for case in cases for each in case}
        if sum(name == unknown[0] for name, _ in literals) < 2:  # its joins were too large
            return None
    return _weighed(family, sides, degrees, unary, work.values)


def _constraints(
    atoms: Atoms, family: Family, hard: int, clock: Clock
) -> tuple[list[Side], list[_Degrees], set[int]] | None:
    """The two sides, the formulas on their counts, and the identities of all the formulas that these stand for."""
    theory, name, exclusive = atoms.theory, family.predicate.name, frozenset(family.predicate.exclusive)
    orders, degrees, stated = set(), [], set()
    for formula, position in zip(theory.formulas, weight_positions(theory, hard), strict=True):
        clock.check()
        if not logic.quantified(formula.tree) and len(_own(formula.tree, name)) < 2:
            continue
        if not all(theory.domains[kind] for kind in formula.types.values()):
            return None
        stated.add(id(formula))
        for part in _hard_parts(formula.tree) if formula.hard else [formula.tree]:
            if counted := _degrees(part, formula, position, atoms, family):
                degrees.append(counted)
            elif formula.hard and (own := _excluded(without_universals(part, True), atoms, family)):
                orders |= own
            else:
                return None
    every = [signs for signs in itertools.product((-1, 0, 1), repeat=len(family.shape)) if any(signs)]
    given = [exclusive, *(each.side for each in degrees if each.excludes and each.position == hard)]
    orders |= {signs for signs in every if any(_differing(signs) <= side for side in given)}
    spans = {_differing(signs) for signs in orders}
    # The groups of a `!` are the variables, and they come first.
    sides = sorted(
        (s for s in spans if not any(s < t for t in spans)), key=lambda s: (s != exclusive, sorted(s))
    )
    if len(sides) != 2 or sides[0] & sides[1] or (exclusive and exclusive != sides[0]):
        return None
    is_whole = orders == {signs for signs in every if any(_differing(signs) <= side for side in sides)}
    return (sides, degrees, stated) if is_whole and all(each.side in sides for each in degrees) else None


def _differing(signs: tuple[int, ...]) -> Side:
    return frozenset(axis for axis, sign in enumerate(signs) if sign)


def _own(tree: Tree, name: str) -> list[Atom]:
    return [atom for atom in logic.atoms(tree) if atom.predicate == name]


def _has_distinct_variables(atom: Atom) -> bool:
    return len({term for term in atom.terms if isinstance(term, str)}) == len(atom.terms)


def _hard_parts(tree: Tree) -> Iterator[Tree]:
    """The conjuncts of a hard formula, each without its leading FORALL."""
    for part in logic.conjuncts(tree):
        inner = logic.negate(part)
        if isinstance(inner, Exists) and not isinstance(inner, Count):
            yield from _hard_parts(logic.negate(inner.body))
        else:
            yield part


def _excluded(tree: Tree, atoms: Atoms, family: Family) -> set[tuple[int, ...]] | None:
    """The pairs of atoms that a hard formula keeps from both being true, if it says no more.

    A pair is known by the order of its two constants in each argument, as a sign.
    """
    own = _own(tree, family.predicate.name)
    if logic.quantified(tree) or len(own) != 2 or not all(map(_has_distinct_variables, own)):
        return None
    pairs: list[tuple[logic.Term, ...]] = list(zip(own[0].terms, own[1].terms, strict=True))
    if len({term for pair in pairs for term in pair}) != sum(len(set(pair)) for pair in pairs):
        return None
    comparisons = {}
    for atom in set(logic.atoms(tree)) - set(own):
        way = 1 if atom.terms in pairs else -1
        if atom.terms[::way] not in pairs or not (by_sign := _by_order(atoms.relations[atom.predicate])):
            return None
        comparisons[atom] = pairs.index(atom.terms[::way]), way, by_sign
    excluded = set()
    for signs in itertools.product(*((0,) if first == second else (-1, 0, 1) for first, second in pairs)):
        known = {atom: by_sign[way * signs[axis]] for atom, (axis, way, by_sign) in comparisons.items()}
        holds = logic.truth_table(logic.assign(tree, known), own)
        if not holds[0, 0] or not (holds[0, 1] and holds[1, 0] if any(signs) else holds[1, 1]):
            return None
        if not holds[1, 1]:
            excluded |= {signs, tuple(-sign for sign in signs)}
    return excluded


def _by_order(relation: Relation) -> dict[int, bool] | None:
    """The truth of a known relation by the sign of its constants' difference, if that decides it, as for = and <."""
    size, signs = relation.shape[0], np.sign(np.subtract(*relation.exceptions.T))
    truths = {}
    for sign in -1, 0, 1:
        listed = np.count_nonzero(signs == sign)
        if listed not in (0, size * (size - 1) // 2 if sign else size):
            return None
        truths[sign] = (relation.default == TRUE) != bool(listed)
    return truths


def _leaves(tree: Tree) -> list[Atom | Exists]:
    if isinstance(tree, Atom | Exists):
        return [tree]
    return [leaf for child in logic.children(tree) for leaf in _leaves(child)]


def _degrees(tree: Tree, formula: Formula, position: int, atoms: Atoms, family: Family) -> _Degrees | None:
    """The formula as one on the count of each group of a side, and on evidence about that group."""
    name, leaves = family.predicate.name, _leaves(tree)
    terms = [leaf for leaf in leaves if isinstance(leaf, Exists)]
    shapes = set()  # the free variables of each counted atom, by argument
    for term in terms:
        atom = term.body
        if not isinstance(atom, Atom) or atom.predicate != name or not _has_distinct_variables(atom):
            return None
        if not set(term.bound) <= set(atom.terms):
            return None
        shapes.add(tuple(None if each in term.bound else each for each in atom.terms))
    if len(shapes) != 1:
        return None
    (shape,) = shapes
    sizes = {each: size for each, size in zip(shape, family.shape, strict=True) if each is not None}
    evidence = [leaf for leaf in leaves if isinstance(leaf, Atom)]
    free = {term for atom in evidence for term in atom.terms if isinstance(term, str)}
    if any(atom.predicate == name for atom in evidence) or math.prod(sizes.values()) > _limits.VARIABLES:
        return None
    if not (free if formula.hard else formula.free) <= sizes.keys():
        return None
    groups = grid(list(sizes.values()))
    values = dict(zip(sizes, groups.T, strict=True))
    known = {}
    for atom in evidence:
        own = [values[t] if isinstance(t, str) else np.full(len(groups), t) for t in atom.terms]
        rows = np.array(own, np.int64).reshape(len(own), len(groups)).T
        known[atom] = atoms.relations[atom.predicate].lookup(rows) == TRUE

    def limits(term: Exists) -> tuple[float, float]:
        return (term.low, term.high) if isinstance(term, Count) else (1, math.inf)

    def with_count(part: Tree, count: int) -> Tree:
        if isinstance(part, Exists):
            return bool(limits(part)[0] <= count <= limits(part)[1])
        return logic.rebuild(part, lambda child: with_count(child, count))

    def holds(count: int) -> Bools:
        return np.broadcast_to(logic.truths(with_count(tree, count), known.__getitem__), len(groups))

    # The truth changes only at a limit.
    ends = {
        math.floor(end) + step for t in terms for end in limits(t) if math.isfinite(end) for step in (0, 1)
    }
    excludes = not any(holds(count).any() for count in {2, *ends} if count >= 2)
    side = frozenset(axis for axis, each in enumerate(shape) if each is None)
    return _Degrees(side, np.array([holds(0), holds(1)]), excludes, position)


def _possible_atoms(unary: Unary, name: str) -> tuple[Ints, Floats] | None:
    """The atoms that may be true and their log-odds, unless they are too many."""
    tying, odds = unary.tyings[name], unary.log_odds[name]
    if tying.is_dense:
        flat = np.flatnonzero(odds.tied > -np.inf)
        return unravel(flat, tying.shape), odds.tied.ravel()[flat]
    classes = tuple(
        np.arange(n) if own is None else own for n, own in zip(tying.shape, tying.classes, strict=True)
    )
    cells = np.argwhere((odds.tied > -np.inf) & (tying.unlisted() > 0))
    selection = Selection.of_cells(tying.listed, classes, cells)
    if selection.size > _limits.LISTED_ATOMS:
        return None
    tied = selection.of_classes()
    tied = tied[tying.place_of(tied) < odds.tied.size]
    listed = odds.listed > -np.inf
    scores = np.append(odds.tied.ravel()[tying.cell_of(tied)], odds.listed[listed])
    return np.concatenate([tied, tying.rows[listed]]), scores


def _weighed(
    family: Family, sides: list[Side], degrees: list[_Degrees], unary: Unary, values: Floats
) -> Matching | None:
    """The matching at the problem's weights."""
    name, exclusive = family.predicate.name, bool(family.predicate.exclusive)
    if unary.constant == -math.inf:
        raise unsatisfiable()
    kept_axes = [[axis for axis in range(len(family.shape)) if axis not in side] for side in sides]
    shapes = [[family.shape[axis] for axis in axes] for axes in kept_axes]
    if max(map(math.prod, shapes)) > _limits.VARIABLES or (possible := _possible_atoms(unary, name)) is None:
        return None
    edges, score = possible
    is_true = score == np.inf  # Their weights are in the constant.
    score, kept = np.where(is_true, 0.0, score), np.ones(len(score), bool)
    constants, ends, optional, magnitude = [unary.constant], [], [], 0.0
    for side, axes, shape in zip(sides, kept_axes, shapes, strict=True):
        group = ravel(edges[:, axes], shape)
        decided = np.bincount(group[is_true], minlength=math.prod(shape))
        allowed = np.ones((2, len(decided)), bool)
        allowed[0] = (decided == 0) & (side != set(family.predicate.exclusive))
        for each in (each for each in degrees if each.side == side):
            if (weight := values[each.position]) == -np.inf:
                allowed &= each.holds
                continue
            constants.append(weight * np.count_nonzero(each.holds[0]))
            score = score + weight * np.subtract(*each.holds[::-1], dtype=float)[group]
            magnitude += abs(weight) * len(decided)
        if (decided > 1).any():
            raise unsatisfiable()
        kept &= allowed[1, group] & (is_true | (decided[group] == 0))
        ends.append(group)
        optional.append(allowed[0])
    graph, origin = bipartite(ends[0][kept], ends[1][kept], score[kept], *optional, may_turn=not exclusive)
    keys, states = family.locate(edges[kept])
    constant = math.fsum(constants)
    rounding = min(unary.allowance, unary.constant_allowance + graph.rows * unary.drifts[name])

    rounding += ROUNDING * ((SUM_ROUNDINGS + 2 * len(degrees)) * magnitude + INPUT_ROUNDINGS * abs(constant))
    rounding *= 1 + len(degrees)
    keys, states = np.append(keys, NO_KEY)[origin], states[origin] if exclusive else None
    return Matching(graph, keys, states, family, family.states, constant, rounding)
