"""A network whose one unknown predicate is an equivalence relation, as scores for the pairs in a partition."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Bools, Floats, Ints, classes, find, summed, totals, unique, unravel
from lifted_jax._errors import Refusal, unsatisfiable, within_limits
from lifted_jax._lift.selection import Selection
from lifted_jax._methods.partitions.equivalence import Diagonal, diagonal_of, is_axiom
from lifted_jax._methods.partitions.tallies import EVERY_PAIR, NO_PAIR, Tally, tally
from lifted_jax._models.theory import TRUE
from lifted_jax._numerics import INPUT_ROUNDINGS, ROUNDING, potentials_of
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import Beliefs, unlisted_assignment
from lifted_jax._solve.problem import Workspace


@dataclass(frozen=True, eq=False)
class PartitionModel:
    """A partition scores the `constant`, each pair of items that share a cluster, and each item that is `alone`.

    An *item* is a constant, or several that the evidence and the hard rules force together.

    Attributes:
        name, first_key: The predicate, and the key of its first atom.
        items: The item of each constant.
        weights: The number of constants in each item.
        pairs: Distinct pairs i < j of items, sorted.
        scores: The score of each, or -inf for one that must be apart.
        default: The score of a pair of constants that is not listed. It may be -inf.
        alone: What an item gains by being a cluster of its own. It is 0 unless the rules leave out reflexivity.
        diagonal: For each constant x, the log-odds of P(x, x) if its item shares a cluster and if it is alone.
        allowance: The most that rounding in making this record can have moved a partition's score.
    """

    name: str
    first_key: int
    items: Ints
    weights: Ints
    pairs: Ints
    scores: Floats
    default: float
    alone: Floats
    diagonal: Floats
    constant: float
    allowance: float

    @property
    def size(self) -> int:
        return len(self.weights)

    @property
    def is_dense(self) -> bool:
        """Whether most pairs may share a cluster, so that no order of elimination can beat the sum over subsets."""
        every = self.size * (self.size - 1) // 2
        allowed = (self.scores > -np.inf).sum() + (self.default > -np.inf) * (every - len(self.pairs))
        return bool(2 * allowed > every)

    @cached_property
    def flat(self) -> Ints:
        """The sorted positions of the pairs in a square of items."""
        return self.pairs[:, 0] * self.size + self.pairs[:, 1]

    def place(self, first: Ints, second: Ints) -> Ints:
        """The position of each of these pairs of items among those that are listed, or -1."""
        return find(self.flat, np.minimum(first, second) * self.size + np.maximum(first, second))

    def dense(self, members: Ints) -> Floats:
        """The symmetric scores among the items along the last axis, with a diagonal of zeros."""
        first, second = members[..., :, None], members[..., None, :]
        place, unlisted = (
            self.place(first, second),
            self.default * (self.weights[first] * self.weights[second]),
        )
        listed = self.scores[place] if len(self.scores) else 0.0
        return np.where(first == second, 0.0, np.where(place < 0, unlisted, listed))

    def score(self, labels: Ints) -> float:
        """The score of the partition in which items with one label, which is not negative, share a cluster."""
        inside = labels[self.pairs[:, 0]] == labels[self.pairs[:, 1]]
        within = (np.bincount(labels, self.weights).astype(np.int64) ** 2).sum() - (self.weights**2).sum()
        unlisted = int(within // 2 - self.weights[self.pairs[inside]].prod(1).sum())
        rest = self.alone[np.bincount(labels)[labels] == 1].sum() + (unlisted and unlisted * self.default)
        return float(self.constant + self.scores[inside].sum() + rest)

    def contracted(self, labels: Ints) -> "PartitionModel":
        """The model of the partitions that keep together the items of each label, from 0 on with none left out."""
        members = np.bincount(labels)
        if np.array_equal(labels, np.arange(self.size)):
            return self
        weights = np.bincount(labels, self.weights).astype(np.int64)
        ends, covered = np.sort(labels[self.pairs], axis=1), self.weights[self.pairs].prod(1)
        inside = ends[:, 0] == ends[:, 1]
        unlisted = int(((weights**2).sum() - (self.weights**2).sum()) // 2 - covered[inside].sum())
        within = [*self.scores[inside].tolist(), unlisted and unlisted * self.default]
        ends = ends[~inside]
        first, pair = classes(ends[:, 0] * len(weights) + ends[:, 1])
        missing = weights[ends[first]].prod(1) - totals(pair, covered[~inside], len(first))
        rest = np.where(missing > 0, self.default, 0.0) * missing
        terms = np.concatenate([self.scores, rest, within[-1:], [self.constant]])
        rounding = (np.bincount(pair).max(initial=0) + 2) * ROUNDING * np.abs(terms[terms > -np.inf]).sum()
        is_single = members[labels[self.items]] == 1
        return replace(
            self,
            items=labels[self.items],
            weights=weights,
            pairs=ends[first],
            scores=totals(pair, self.scores[~inside], len(first)) + rest,
            alone=totals(labels, self.alone, len(members)) * (members == 1),
            diagonal=np.where(is_single[:, None], self.diagonal, self.diagonal[:, :1]),
            constant=math.fsum([self.constant, *within]),
            allowance=self.allowance + float(rounding),
        )

    def among(self, is_kept: Bools) -> "PartitionModel":
        """The model of some items by themselves, as if the domain had no other constants."""
        number, has_pair, own = np.cumsum(is_kept) - 1, is_kept[self.pairs].all(1), is_kept[self.items]
        return replace(
            self,
            items=number[self.items[own]],
            weights=self.weights[is_kept],
            pairs=number[self.pairs[has_pair]],
            scores=self.scores[has_pair],
            alone=self.alone[is_kept],
            diagonal=self.diagonal[own],
        )

    def constants(self, keys: Ints) -> tuple[Ints, Ints]:
        """The two constants of each of the predicate's atoms."""
        return np.divmod(keys - self.first_key, len(self.items))

    def world(self, labels: Ints, source: str) -> Beliefs:
        """The assignment of a partition, which is worked out only where it is read."""
        states = _States(self, labels)
        return unlisted_assignment(states, 2, source, states.true_atoms)


@dataclass(frozen=True, eq=False)
class _States:
    model: PartitionModel
    labels: Ints

    def __call__(self, name: str | None, keys: Ints) -> Ints:
        labels, (first, second) = self.labels[self.model.items], self.model.constants(keys)
        states = (labels[first] == labels[second]).astype(np.int64)
        own = first[first == second]
        is_alone = np.bincount(self.labels)[labels[own]] == 1
        states[first == second] = self.model.diagonal[own, is_alone.astype(np.int64)] >= 0
        return states

    def true_atoms(self, name: str) -> Selection:
        return within_clusters(self.labels[self.model.items])


def within_clusters(labels: Ints) -> Selection:
    """The pairs that share a label."""
    return Selection.of_cells(np.zeros(0, np.int64), (labels, labels), unique(labels)[:, None].repeat(2, 1))


def partition_model(work: Workspace, clock: Clock) -> PartitionModel | None:
    """The problem as one of partitions, if all of it is one."""

    def build() -> PartitionModel | None:
        found = work.once("partition rules", lambda: within_limits(_recognised, work, clock))
        return None if found is None or isinstance(found, Refusal) else _weighed(work, *found)

    is_plain = work.task != "mmap" and work.problem.ties != "none"
    return work.once("partitions", build, shared=False) if is_plain else None


def _recognised(work: Workspace, clock: Clock) -> tuple[str, Diagonal, Tally] | None:
    if (atoms := work.atoms) is None:
        return None
    unknown = [name for name in atoms.families if atoms.unknown_count(name)]
    if len(unknown) != 1 or not any(each.hard and len(each.types) > 2 for each in atoms.theory.formulas):
        return None
    (name,) = unknown
    family = atoms.families[name]
    types = family.predicate.types
    if len(types) != 2 or types[0] != types[1] or family.predicate.exclusive or family.shape[0] < 3:
        return None
    model = work.rules(clock)
    if isinstance(model, Refusal) or model.others:
        return None
    size = family.shape[0]
    axioms = [rule for rule in model.rules if is_axiom(rule, name, types[0]) and len(rule.sizes) <= size]
    reflexive = (model.relations[name].lookup(np.arange(size)[:, None].repeat(2, 1)) == TRUE).all()
    if (diagonal := diagonal_of(axioms, name, name in model.symmetric, bool(reflexive))) is None:
        return None
    return name, diagonal, tally(model, [rule for rule in model.rules if rule not in axioms], name, clock)


def _weighed(work: Workspace, name: str, diagonal: Diagonal, rows: Tally) -> PartitionModel | None:
    """The record at the problem's weights, unless pairs are together by default or an item has to be alone."""
    assert work.atoms is not None
    family = work.atoms.families[name]
    size, is_hard = family.shape[0], work.values == -np.inf
    values = np.where(is_hard, 0.0, work.values)

    # The places are those of every world and of every atom, then the diagonal, and then the listed pairs.
    atoms = unravel(rows.flat.clip(0), family.shape)
    low, high = np.minimum(*atoms.T), np.maximum(*atoms.T)
    is_pair = (rows.flat >= 0) & (low != high)
    flat = (low * size + high)[is_pair]
    first, label = classes(flat)
    place = np.select([rows.flat == NO_PAIR, rows.flat == EVERY_PAIR], [0, 1], 2 + low)
    place[is_pair] = 2 + size + label
    count = 2 + size + len(first)
    copies = np.repeat([0, 1, 2], [2, size, len(first)])  # of the default, in each place

    def banned(truth: int) -> Bools:
        own = totals(place, rows.count * (is_hard[rows.position] & (rows.truth == truth)), count)
        return own + copies * own[1] > 0

    needed, barred = banned(0), banned(1)
    if needed[0] or (needed & barred)[2:].any():
        raise unsatisfiable()
    signed = np.where(rows.truth, rows.count, -rows.count)
    gains = potentials_of(summed(place, rows.position, signed, (count, len(values))), values)
    magnitude = float(np.abs(gains[2:]).sum() + copies.sum() * abs(gains[1]))
    gains = np.where(barred, -np.inf, gains + copies * gains[1])
    when_false = rows.count * (rows.truth == 0) * np.where(place == 1, float(size) ** 2, 1.0)
    empty = summed(np.zeros_like(place), rows.position, when_false, (1, len(values)))
    base = float(potentials_of(empty, values)[0] + values[-2])

    own = np.column_stack([np.where(needed[2 : 2 + size], -np.inf, 0.0), gains[2 : 2 + size]])
    (joined, if_joined), (alone, if_alone) = (_on_diagonal(own, each, work.task) for each in diagonal)
    if needed[1] or (joined == -np.inf).any():
        return None

    pairs = unravel(flat[first], family.shape)
    magnitude += abs(base) + float(np.abs(joined).sum() + np.abs(alone).sum())
    model = PartitionModel(
        name=name,
        first_key=family.first_key,
        items=np.arange(size),
        weights=np.ones(size, np.int64),
        pairs=pairs,
        scores=gains[2 + size :],
        default=2 * float(gains[1]),
        alone=alone - joined,
        diagonal=np.column_stack([if_joined, if_alone]),
        constant=math.fsum([base, *joined.tolist()]),
        allowance=INPUT_ROUNDINGS * ROUNDING * magnitude,
    ).contracted(components(size, pairs[needed[2 + size :]]))
    if model.constant == -np.inf:
        raise unsatisfiable()
    return model


def components(size: int, pairs: Ints) -> Ints:
    """The connected component of each item."""
    links = sparse.coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(size, size))
    return sparse.csgraph.connected_components(links, directed=False)[1].astype(np.int64)


def _on_diagonal(scores: Floats, allowed: tuple[bool, ...], task: str) -> tuple[Floats, Floats]:
    """The value of each atom P(x, x) over its allowed truth values, and its log-odds."""
    false, true = np.where(np.isin([False, True], allowed), scores, -np.inf).T
    with np.errstate(invalid="ignore"):  # an atom with no value left makes the caller give up
        return (np.maximum if task == "map" else np.logaddexp)(false, true), true - false
