"""Each predicted variable's distribution given all the others, as rows of a logistic regression."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import log_softmax

from lifted_jax._arrays import (
    Floats,
    Ints,
    Sparse,
    classes,
    find,
    grid,
    join,
    row_classes,
    totals,
    unique,
    unravel,
)
from lifted_jax._learn.changes import Changes, Mirror
from lifted_jax._learn.shares import Shares
from lifted_jax._models.atoms import OWN_STATE, Atoms
from lifted_jax._models.mln import MLN
from lifted_jax._models.theory import FALSE, TRUE, UNKNOWN


@dataclass(frozen=True, eq=False)
class Conditionals:
    """Some variables with one number of states. `features` has a row for each state of each.

    Attributes:
        offsets: The soft evidence, or -inf where a hard formula rules the state out.
        targets: How often each state was seen.
    """

    features: Sparse
    offsets: Floats
    targets: Floats

    def logs(self, weights: Floats) -> Floats:
        scores = (self.features @ weights).reshape(self.offsets.shape) + self.offsets
        if scores.shape[1] != 2:
            return log_softmax(scores, 1)
        # A class of a billion false atoms would magnify the rounding of ln(1 + p).
        odds = scores[:, 1] - scores[:, 0]
        return np.minimum(odds[:, None] * [-1, 1], 0) - np.log1p(np.exp(-np.abs(odds)))[:, None]

    def loss(self, weights: Floats) -> tuple[float, Floats]:
        logs = self.logs(weights)
        excess = self.targets.sum(1, keepdims=True) * np.exp(logs) - self.targets
        return -(self.targets * np.where(self.targets > 0, logs, 0)).sum(), self.features.T @ excess.ravel()

    def _means(self, shares: Floats) -> Sparse:
        """Each variable's mean features: the sum of its states' features times their shares."""
        count, states = self.offsets.shape
        layout = shares.ravel(), np.arange(shares.size), states * np.arange(count + 1)
        return sparse.csr_array(layout, shape=(count, shares.size)) @ self.features

    @cached_property
    def _differences(self) -> Sparse:
        return self.features[1::2] - self.features[::2]

    def roots(self, weights: Floats) -> tuple[Sparse, Sparse]:
        """The matrices A and B for which the Hessian is AᵀA - BᵀB."""
        p, mass = np.exp(self.logs(weights)), self.targets.sum(1, keepdims=True)
        if p.shape[1] == 2:
            root = sparse.diags_array(np.sqrt(mass[:, 0] * p[:, 0] * p[:, 1])) @ self._differences
            return root, sparse.csr_array((0, len(weights)))
        return sparse.diags_array(np.sqrt(mass * p).ravel()) @ self.features, self._means(np.sqrt(mass) * p)

    def hessian(self, weights: Floats) -> tuple[Callable[[Floats], Floats], Floats]:
        """The Hessian's product with a vector, and about its diagonal, with no matrix made.

        That diagonal is exact if no formula has a part in two of a variable's states.
        """
        p, mass = np.exp(self.logs(weights)), self.targets.sum(1, keepdims=True)
        if p.shape[1] == 2:
            features, variances = self._differences, mass[:, 0] * p[:, 0] * p[:, 1]
            return lambda step: features.T @ (variances * (features @ step)), self._squares.T @ variances

        def product(step: Floats) -> Floats:
            moved = (self.features @ step).reshape(p.shape)
            return self.features.T @ (mass * p * (moved - (p * moved).sum(1, keepdims=True))).ravel()

        return product, self._squares.T @ (mass * p * (1 - p)).ravel()

    @cached_property
    def _squares(self) -> Sparse:
        return (self._differences if self.offsets.shape[1] == 2 else self.features).power(2)

    def scores(self, weights: Floats, rows: Ints) -> Sparse:
        """The gradient of the log-probability of each of these states."""
        return self.features[rows] - self._means(np.exp(self.logs(weights)))[rows // self.offsets.shape[1]]

    def merged(self) -> tuple["Conditionals", Ints]:
        """Merges variables with equal features, as most of a sparse relation's have, and says which each became."""
        count, states = self.offsets.shape
        labels = row_classes(self.features)[1].reshape(count, states)
        first, label = classes(np.hstack([labels, self.offsets.view(np.int64)]))
        targets = np.column_stack([totals(label, column, len(first)) for column in self.targets.T])
        rows = (first[:, None] * states + np.arange(states)).ravel()
        return Conditionals(self.features[rows], self.offsets[first], targets), label

    @staticmethod
    def joined(parts: list["Conditionals"]) -> "Conditionals":
        features = sparse.vstack([part.features for part in parts], format="csr")
        return Conditionals(
            features, np.vstack([p.offsets for p in parts]), np.vstack([p.targets for p in parts])
        )


def listed_variables(
    world: MLN, free: Atoms, name: str, shares: Shares | None, mirror: Mirror
) -> tuple[Ints, bool]:
    """The variables of which the data say more than that they are false, and whether there are no others."""
    family, relation, theory = free.families[name], free.relations[name], world._theory
    if relation.default != UNKNOWN:
        return unique(family.locate(free.unknown(name))[0]) - family.first_key, True
    if family.predicate.exclusive:
        return np.arange(family.count), False
    rows = [relation.exceptions, theory.soft_atoms.get(name, relation.exceptions[:0])]
    if facts := theory.facts.get(name):
        rows.append(facts.atoms[facts.status == TRUE])
    if mirror:
        diagonal = grid([1 if axis == mirror[1] else size for axis, size in enumerate(family.shape)])
        diagonal[:, mirror[1]] = diagonal[:, mirror[0]]
        rows += [diagonal, *(_swapped(own, mirror) for own in rows)]
    keys = [family.locate(own)[0] for own in rows] + ([shares.keys] if shares else [])
    return unique(join(keys)) - family.first_key, False


def conditionals(
    variables: Changes, world: MLN, free: Atoms, name: str, shares: Shares | None, mirror: Mirror
) -> Conditionals:
    """The conditionals, from the changes in the counts. A variable that is evidence even in `free` has no target."""
    family, theory, changes = free.families[name], world._theory, variables.counts
    copies = np.append(np.ones(len(variables.keys)), variables.copies)
    shape = len(copies), family.states

    def put(table: Floats, rows: Ints, values: Floats) -> Floats:
        keys, states = family.locate(rows)
        variable = find(variables.keys, keys - family.first_key)
        table[variable[variable >= 0], np.where(states == OWN_STATE, 1, states)[variable >= 0]] = values[
            variable >= 0
        ]
        return table

    relation = free.relations[name]
    status = put(np.full(shape, relation.default, np.int8), relation.exceptions, relation.status)
    if mirror:  # An atom and its mirror image are one variable, of which each counts half.
        rows, own = unravel(variables.keys, family.shape), status[: len(variables.keys), 1]
        image = relation.lookup(_swapped(rows, mirror))
        own[:] = np.where(image == UNKNOWN, own, image)
        copies /= 2
        copies[np.flatnonzero(rows[:, mirror[0]] == rows[:, mirror[1]])] = 1
    if not family.predicate.exclusive:
        status[:, 0] = np.where(status[:, 1] == UNKNOWN, UNKNOWN, 1 - status[:, 1])
    kept = np.where(status == FALSE, -np.inf, changes[:, [changes.shape[1] - 1]].toarray().reshape(shape))
    offsets, targets = np.where(kept < kept.max(1, keepdims=True), -np.inf, 0.0), np.zeros(shape)
    if name in theory.soft_atoms:
        rows, odds = theory.soft_atoms[name], np.asarray(world._log_odds[name])
        offsets += put(np.zeros(shape), rows, odds)
        if mirror:
            apart = rows[:, mirror[0]] != rows[:, mirror[1]]
            offsets += put(np.zeros(shape), _swapped(rows[apart], mirror), odds[apart])
    if facts := theory.facts.get(name):
        put(targets, facts.atoms, facts.status == TRUE)
    targets[:, 0] += 1 - targets.sum(1)
    if shares:
        variable = find(variables.keys, shares.keys - family.first_key)
        targets[variable[variable >= 0]] = shares.probabilities[variable >= 0]
    targets *= (offsets > -np.inf) & ((status == UNKNOWN).sum(1, keepdims=True) > 1)
    return Conditionals(changes[:, :-1], offsets, targets * copies[:, None])


def _swapped(rows: Ints, axes: tuple[int, int]) -> Ints:
    order = np.arange(rows.shape[1])
    order[list(axes)] = axes[::-1]
    return rows[:, order]
