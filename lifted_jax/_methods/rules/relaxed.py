"""A model with only some groundings of its penalties: factor graphs, and variables that are on their own."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import expit, logsumexp, softmax

from lifted_jax._arrays import (
    Bools,
    Floats,
    Ints,
    classes,
    find,
    grid,
    groups,
    join,
    ravel,
    runs,
    starts,
    summed,
    totals,
    unique,
)
from lifted_jax._errors import LimitError, unsatisfiable
from lifted_jax._models.atoms import Family
from lifted_jax._models.factor_graph import FactorGraph, Factors
from lifted_jax._numerics import ROUNDING, allowance
from lifted_jax._rules.likely import as_numbers, numbers_at
from lifted_jax._rules.model import RuleModel
from lifted_jax._rules.penalties import Groundings, Penalties
from lifted_jax._rules.unary import SUM_ROUNDINGS, Unary
from lifted_jax._solve import tuning
from lifted_jax._solve.bounds import Bounds
from lifted_jax._solve.solver import TiedChances

_LARGEST = 1e50  # of a factor graph's entries
_PROPAGATIONS = 30  # at most. The pieces' solvers find what longer chains decide.


class _States(NamedTuple):
    """The variables of some groundings. The states of one that no literal names are merged, as its first.

    Attributes:
        first: Where each variable's states begin, before merging.
        merged: The position of each of those among the merged states.
        sizes: After merging.
    """

    keys: Ints
    first: Ints
    merged: Ints
    sizes: Ints

    @staticmethod
    def of(model: RuleModel, groundings: Groundings) -> "_States":
        is_stated, families = groundings.variables >= 0, model.atoms.families.values()
        keys, variables = np.unique(groundings.variables[is_stated], return_inverse=True)
        family = np.searchsorted([each.first_key for each in families], keys, "right") - 1
        whole = np.array([each.states for each in families], np.int64)[family]
        first, owner = starts(whole), runs(0, whole)[0]
        is_named = np.zeros(first[-1], bool)
        is_named[first[variables] + groundings.states[is_stated]] = True
        counts = np.bincount(owner[is_named], minlength=len(keys))
        sizes = counts + (counts < whole)
        named = np.cumsum(is_named) - 1 + np.cumsum(counts < whole)[owner]
        return _States(keys, first, np.where(is_named, named, starts(sizes)[owner]), sizes)

    def renamed(self, groundings: Groundings) -> Groundings:
        """The groundings by their variables' positions, and by merged states."""
        variables, states = find(self.keys, groundings.variables), groundings.states.copy()
        own = variables[variables >= 0]
        states[variables >= 0] = (
            self.merged[self.first[own] + states[variables >= 0]] - starts(self.sizes)[own]
        )
        return groundings._replace(variables=variables, states=states)


class Piece(NamedTuple):
    """A piece is some connected components, as a factor graph on these of the relaxed model's `variables`."""

    graph: FactorGraph
    variables: Ints
    has_small_components: bool


@dataclass(frozen=True, eq=False)
class RelaxedModel:
    """A relaxed model's ln Z is the sum of its pieces' and its `offset`, and is at least that of the whole model.

    Attributes:
        shares: The probability of each of the model's states, given the merged one.
        alone: That of each merged state under the unary tables, which is its marginal if it is in no piece.
        apart: The part of the offset that the variables in no piece give.
        allowance: The most that rounding has moved the offset, and the scores that the unary part gives.
        gains: The sum of the tables' largest entries.
        roundings: The most that an entry of a table has met.
    """

    model: RuleModel
    unary: Unary
    states: _States
    shares: Floats
    alone: Floats
    pieces: tuple[Piece, ...]
    offset: float
    apart: float
    allowance: float
    gains: float
    roundings: int

    @staticmethod
    def of(unary: Unary, penalties: Penalties, kept: Groundings) -> "RelaxedModel":
        """The model with these groundings alone.

        Raises:
            Contradiction: If the unit clauses, or groundings that the evidence decides, leave no world.
        """
        model, states = penalties.model, _States.of(penalties.model, kept)
        keys, sizes, first = states.keys, states.sizes, starts(states.sizes)
        stated = join((_fields(model, unary, name, keys) for name in model.unknown), np.float64)
        fields, shares = _normalised(stated, states.merged, first[-1])
        gains = np.maximum.reduceat(fields, first[:-1]).clip(0).sum()
        kept = states.renamed(kept)
        kept, fields = _propagated(kept, first, fields)
        constants = np.array([unary.constant, penalties.best, -kept.costs[kept.variables.max(1) < 0].sum()])
        joint, roundings = [], 0
        for scopes, tables, count in _penalty_tables(kept, sizes):
            roundings = max(roundings, count)
            if scopes.shape[1] == 1:
                fields[first[scopes] + np.arange(tables.shape[1])] += tables
            else:
                joint.append((scopes, tables))
        alone, chances = _normalised(fields, runs(0, sizes)[0], len(sizes))
        if -math.inf in constants or -math.inf in alone:
            raise unsatisfiable()
        if any((np.abs(own[own > -math.inf]) > _LARGEST).any() for own in (fields, *(t for _, t in joint))):
            raise LimitError("the weights of its groundings add up to more than a table may hold")
        pieces = tuple(_pieces(sizes, fields, joint))
        apart = np.delete(alone, join(piece.variables for piece in pieces))
        terms = [constants, apart, *(_free_variables(model, unary, name, keys) for name in model.unknown)]
        size = sum(np.abs(own).sum() for own in terms)
        return RelaxedModel(
            *(model, unary, states, shares, chances, pieces),
            offset=math.fsum(own.sum() for own in terms),
            apart=apart.sum(),
            allowance=unary.allowance + penalties.allowance + 2 * SUM_ROUNDINGS * ROUNDING * size,
            gains=gains,
            roundings=roundings + 2 * int(np.diff(states.first).max(initial=0)),
        )

    def upper(self, found: Sequence[Bounds], source: str) -> Bounds:
        """The upper bound on ln Z that those on the pieces give."""
        uppers = [own.upper for own in found]
        tables = abs(self.apart) + np.abs(uppers).sum()
        rounding = allowance(self.roundings, self.gains, tables, np.log(np.diff(self.states.first)).sum())
        rounding += self.allowance + sum(own.upper_allowance for own in found)
        return Bounds.above(math.fsum([self.offset, *uppers]), rounding, source)

    def chances(self, found: Sequence[Bounds]) -> TiedChances:
        """The chance of each atom: by its piece's marginals, if there are any, or else by the unary tables."""
        by_state, tyings, chances = self.alone.copy(), {}, {}
        for piece, own in zip(self.pieces, found, strict=True):
            if own.marginals:
                sizes = piece.graph.domain_sizes
                theirs = runs(own.marginals.layout.first_state(None, np.arange(len(sizes))), sizes)[1]
                by_state[runs(starts(self.states.sizes)[piece.variables], sizes)[1]] = (
                    own.marginals.probabilities[theirs]
                )
        by_state, (keys, first, merged, _) = np.where(self.alone > 0, by_state, 0), self.states
        by_state = by_state[merged] * self.shares
        for name in self.model.unknown:
            family = self.model.atoms.families[name]
            tying, odds = self.unary.tyings[name], self.unary.log_odds[name]
            exclusive, own = family.predicate.exclusive, _variables(family, keys)
            states = np.arange(family.states) if exclusive else 1
            atoms, true = _atoms(family, keys[own]), by_state[first[own, None] + states].ravel()
            if name in self.model.symmetric:
                atoms, true = np.concatenate([atoms, atoms[:, ::-1]]), np.tile(true, 2)
            finer = tying
            if not tying.is_dense:
                finer = replace(tying, listed=unique(np.append(tying.listed, ravel(atoms, tying.shape))))
            tied = softmax(odds.tied, exclusive) if exclusive else expit(odds.tied)
            vector = join([tied, expit(numbers_at(tying, odds, finer.rows))], np.float64)
            vector[finer.place_of(atoms)] = true
            tyings[name], chances[name] = finer, as_numbers(finer, vector.clip(0, 1))
        return TiedChances(tyings, chances)


def table_entries(model: RuleModel, groundings: Groundings) -> Floats:
    """The size of each grounding's table, in a relaxed model that keeps them all."""
    states = _States.of(model, groundings)
    sizes = np.append(states.sizes, 1.0)[find(states.keys, groundings.variables)]
    return sizes.prod(1, where=_is_first(groundings))


def _normalised(logs: Floats, label: Ints, count: int) -> tuple[Floats, Floats]:
    """The log of the sum of each class of exponentials, and each one's share of its class."""
    tops = np.full(count, -math.inf)
    np.maximum.at(tops, label, logs)
    masses = np.exp(logs - np.where(tops > -math.inf, tops, 0)[label])
    sums = np.maximum(totals(label, masses, count), 1)
    return tops + np.log(sums), masses / sums[label]


def _is_first(groundings: Groundings) -> Bools:
    """Which literals are the first of their variable in their row."""
    return (np.diff(groundings.variables, prepend=-1) != 0) & (groundings.variables >= 0)


def _variables(family: Family, keys: Ints) -> Ints:
    """The positions of a predicate's among sorted keys."""
    return np.arange(*np.searchsorted(keys, [family.first_key, family.first_key + family.count]))


def _atoms(family: Family, keys: Ints) -> Ints:
    """The atom of each Boolean variable, or those of all its states for one with a `!`."""
    variable, state = grid((len(keys), math.prod(family.state_shape))).T
    return family.atoms(keys[variable], state)


def _fields(model: RuleModel, unary: Unary, name: str, keys: Ints) -> Floats:
    """The unary tables of a predicate's variables among the keys, end to end."""
    family = model.atoms.families[name]
    odds = unary.of(name, _atoms(family, keys[_variables(family, keys)]))
    if family.predicate.exclusive:
        return odds
    return np.where(
        odds[:, None] == math.inf, [-math.inf, 0], np.column_stack([np.zeros(len(odds)), odds])
    ).ravel()


def _free_variables(model: RuleModel, unary: Unary, name: str, keys: Ints) -> Floats:
    """The terms of the ln Z of a predicate's variables but for these, under the unary part alone."""
    family, tying, odds = model.atoms.families[name], unary.tyings[name], unary.log_odds[name]
    taken = keys[_variables(family, keys)]
    if exclusive := family.predicate.exclusive:
        return np.delete(np.ravel(logsumexp(odds.tied, exclusive)), taken - family.first_key)
    atoms, copies, odds = _atoms(family, taken), join(unary.copies[name], np.float64), join(odds, np.float64)
    images = [atoms, atoms[:, ::-1]] if name in model.symmetric else [atoms]
    places = join(map(tying.place_of, images))
    copies = copies - totals(places, np.full(len(places), 1 / len(images)), len(copies))
    return copies * np.logaddexp(0, np.where(odds == math.inf, -math.inf, odds))


def _propagated(kept: Groundings, first: Ints, fields: Floats) -> tuple[Groundings, Floats]:
    """The groundings and the unary tables after unit propagation, which leaves nothing of a closure to solve."""
    fields = fields.copy()
    for _ in range(_PROPAGATIONS):
        kept = _without_forced(kept, first, fields)
        row, place = np.nonzero(kept.variables >= 0)
        is_unit = (np.bincount(row)[row] == 1) & np.isinf(kept.costs[row])
        variable, state, truth = (
            own[row, place][is_unit] for own in (kept.variables, kept.states, kept.truths)
        )
        owner, entry = runs(first[variable], np.diff(first)[variable])
        harmful = entry[(entry == (first[variable] + state)[owner]) == truth[owner]]
        if np.isinf(fields[harmful]).all():
            break
        fields[harmful] = -math.inf
    return kept, fields


def _without_forced(kept: Groundings, first: Ints, fields: Floats) -> Groundings:
    """The groundings given the variables that have one possible state, which would else join components."""
    if not len(fields):
        return kept
    possible, variable = fields > -math.inf, kept.variables
    is_forced = (np.add.reduceat(possible, first[:-1], dtype=np.int64) == 1)[variable] & (variable >= 0)
    holds = possible[np.where(is_forced, first[variable] + kept.states, 0)] == kept.truths
    return kept._replace(variables=np.where(is_forced, -1, kept.variables)).take(
        holds.all(1, where=is_forced)
    )


def _pieces(sizes: Ints, fields: Floats, joint: list[tuple[Ints, Floats]]) -> Iterator[Piece]:
    """A piece with the small components, and one with the rest. A variable in no joint table is in neither."""
    count, first = len(sizes), starts(sizes)
    tails, heads = join(own[:, :-1] for own, _ in joint), join(own[:, 1:] for own, _ in joint)
    component = connected_components(summed(tails, heads, np.ones(len(heads)), (count, count)), False)[1]
    is_joined = np.bincount(component)[component] > 1
    is_small = totals(component, np.log2(sizes), count)[component] <= tuning.SMALL_COMPONENT_BITS
    for small in True, False:
        chosen = is_joined & (is_small == small)
        variables, number = np.flatnonzero(chosen), np.cumsum(chosen) - 1
        if len(variables):
            factors = [
                Factors(
                    own[:, None],
                    fields[first[variables[own], None] + np.arange(int(sizes[variables[own[0]]]))],
                )
                for own in groups(sizes[variables])
            ]
            inside = ((scopes, tables, chosen[scopes[:, 0]]) for scopes, tables in joint)
            factors += [
                Factors(number[scopes[own]], tables[own]) for scopes, tables, own in inside if own.any()
            ]
            yield Piece(FactorGraph(sizes[variables], factors), variables, small)


def _penalty_tables(kept: Groundings, sizes: Ints) -> Iterator[tuple[Ints, Floats, int]]:
    """Yields the penalties as factors of each shape: their scopes, their tables, and the most groundings in one."""
    kept = kept.take(kept.variables.max(1) >= 0)
    is_first = _is_first(kept)
    axis, order = np.cumsum(is_first, 1) - 1, np.argsort(~is_first, axis=1, kind="stable")
    scopes = np.take_along_axis(np.where(is_first, kept.variables, -1), order, 1)
    shapes = np.append(sizes, 0)[scopes]
    for rows in groups(shapes):
        shape, own = [size for size in shapes[rows[0]].tolist() if size], kept.take(rows)
        holds = np.ones((len(rows), 1), bool)
        for place, size in enumerate(shape):
            agrees = (own.states[..., None] == np.arange(size)) == own.truths[..., None]
            allowed = agrees.all(1, where=((axis[rows] == place) & (own.variables >= 0))[..., None])
            holds = (holds[:, :, None] & allowed[:, None]).reshape(len(rows), -1)
        first, label = classes(scopes[rows])
        row, entry = np.nonzero(holds)
        tables = totals(label[row] * holds.shape[1] + entry, -own.costs[row], len(first) * holds.shape[1])
        variables = scopes[rows[first], : len(shape)]
        yield variables, tables.reshape(-1, *shape), int(np.bincount(label).max())
