"""Pseudo-likelihood (Besag 1975): the product of each predicted variable's probability, given all the others.

It is a logistic regression on the changes in the counts. That is sparse and convex, so Newton's method on the host is
done before a program could be compiled.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse
from scipy.special import log_softmax

from lifted_jax._arrays import Floats, Ints, Sparse, classes, find, join, row_classes, totals, unravel
from lifted_jax._learn.changes import Mirror, PredictedVariables, batches, count_changes, links, mirror_of
from lifted_jax._learn.dependence import dependence
from lifted_jax._learn.errors import fisher_errors, godambe_errors
from lifted_jax._learn.problem import MOST_CURVED, Fit, Training
from lifted_jax._learn.shares import Shares
from lifted_jax._models.atoms import OWN_STATE, Atoms
from lifted_jax._models.mln import MLN
from lifted_jax._models.theory import FALSE, TRUE, UNKNOWN
from lifted_jax._objectives.minimiser import dot
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.minimising import descend

_PRODUCTS = 100_000_000  # that go into a Hessian between looks at the clock
_MOST_SCORED = 5_000_000  # linked variables, past which there are no standard errors
_MOST_STEPS = 200  # Newton's method needs far fewer, unless the optimum is at infinity
_CONVERGED = 1e-9  # nats that a Newton step promises
_MOST_ITERATIONS, _RESIDUAL = 500, 1e-4  # of conjugate gradients, for one step


@dataclass(frozen=True, eq=False)
class _Conditionals:
    """Some variables with one number of states. `features` has a row for each state of each.

    Attributes:
        offsets: The soft evidence, or -inf where a hard formula rules the state out.
        targets: How often each state was seen.
    """

    features: Sparse
    offsets: Floats
    targets: Floats

    def logs(self, weights: Floats) -> Floats:
        return log_softmax((self.features @ weights).reshape(self.offsets.shape) + self.offsets, 1)

    def loss(self, weights: Floats) -> tuple[float, Floats]:
        logs = self.logs(weights)
        excess = self.targets.sum(1, keepdims=True) * np.exp(logs) - self.targets
        return -(self.targets * np.where(self.targets > 0, logs, 0)).sum(), self.features.T @ excess.ravel()

    def _means(self, shares: Floats) -> Sparse:
        """Each variable's mean features: the sum of its states' features times their shares."""
        count, states = self.offsets.shape
        layout = shares.ravel(), np.arange(shares.size), states * np.arange(count + 1)
        return sparse.csr_array(layout, shape=(count, shares.size)) @ self.features

    def roots(self, weights: Floats) -> tuple[Sparse, Sparse]:
        """The matrices A and B for which the Hessian is AᵀA - BᵀB."""
        p, mass = np.exp(self.logs(weights)), self.targets.sum(1, keepdims=True)
        return sparse.diags_array(np.sqrt(mass * p).ravel()) @ self.features, self._means(np.sqrt(mass) * p)

    def scores(self, weights: Floats, rows: Ints) -> Sparse:
        """The gradient of the log-probability of each of these states."""
        return self.features[rows] - self._means(np.exp(self.logs(weights)))[rows // self.offsets.shape[1]]

    def merged(self) -> tuple["_Conditionals", Ints]:
        """Merges variables with equal features, as most of a sparse relation's have, and says which each became."""
        count, states = self.offsets.shape
        labels = row_classes(self.features)[1].reshape(count, states)
        first, label = classes(np.hstack([labels, self.offsets.view(np.int64)]))
        targets = np.column_stack([totals(label, column, len(first)) for column in self.targets.T])
        rows = (first[:, None] * states + np.arange(states)).ravel()
        return _Conditionals(self.features[rows], self.offsets[first], targets), label

    @staticmethod
    def joined(parts: list["_Conditionals"]) -> "_Conditionals":
        features = sparse.vstack([part.features for part in parts], format="csr")
        return _Conditionals(
            features, np.vstack([p.offsets for p in parts]), np.vstack([p.targets for p in parts])
        )


def _conditionals(
    changes: Sparse,
    world: MLN,
    free: Atoms,
    name: str,
    variables: PredictedVariables,
    shares: Shares | None,
    mirror: Mirror,
) -> _Conditionals:
    """The conditionals, from the changes in the counts. A variable that is evidence even in `free` has no target."""
    family, theory, shape = (
        free.families[name],
        world._theory,
        (len(variables.keys), free.families[name].states),
    )

    def put(table: Floats, rows: Ints, values: Floats) -> Floats:
        keys, states = family.locate(rows)
        variable = find(variables.keys, keys - family.first_key)
        table[variable[variable >= 0], np.where(states == OWN_STATE, 1, states)[variable >= 0]] = values[
            variable >= 0
        ]
        return table

    relation = free.relations[name]
    status = put(np.full(shape, relation.default, np.int8), relation.exceptions, relation.status)
    is_counted = np.ones(shape[0], bool)
    if mirror:  # An atom and its mirror image are one variable, which is counted at the first of them.
        rows = unravel(variables.keys, family.shape)
        image, is_counted = relation.lookup(_swapped(rows, mirror)), rows[:, mirror[0]] <= rows[:, mirror[1]]
        status[:, 1] = np.where(image == UNKNOWN, status[:, 1], image)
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
    targets *= (offsets > -np.inf) & ((status == UNKNOWN).sum(1, keepdims=True) > 1) & is_counted[:, None]
    return _Conditionals(changes[:, :-1], offsets, targets)


def _swapped(rows: Ints, axes: tuple[int, int]) -> Ints:
    order = np.arange(rows.shape[1])
    order[list(axes)] = axes[::-1]
    return rows[:, order]


@dataclass(frozen=True, eq=False)
class _Seen:
    """Some variables of an example, by key, and the state of each as a row of the part with so many `states`."""

    example: int
    keys: Ints
    states: int
    rows: Ints


def _gram(matrix: Sparse, clock: Clock) -> Floats:
    """AᵀA as a dense matrix, a few rows at a time."""
    total = np.zeros((matrix.shape[1],) * 2)
    products = np.cumsum(np.diff(matrix.indptr).astype(np.int64) ** 2)
    ends = [*np.flatnonzero(np.diff(products // _PRODUCTS)) + 1, matrix.shape[0]]
    for begin, end in itertools.pairwise([0, *ends]):
        clock.check()
        rows = matrix[begin:end]
        total += (rows.T @ rows).toarray()
    return total


def _conjugate_gradients(
    curved: Callable[[Floats], Floats], target: Floats, diagonal: Floats, clock: Clock
) -> Floats:
    """Solves `curved(step) = target`. Every iterate descends, so it ends early rather than use half the time left."""
    step, residual, direction = np.zeros(len(target)), target, target / diagonal
    size, until = dot(residual, direction), clock.remaining / 2
    for _ in range(_MOST_ITERATIONS):
        image = curved(direction)
        if (curvature := dot(direction, image)) <= 0:
            break
        step, residual = step + size / curvature * direction, residual - size / curvature * image
        if dot(residual, residual) <= _RESIDUAL**2 * dot(target, target) or clock.remaining < until:
            break
        last, size = size, dot(residual, residual / diagonal)
        direction = residual / diagonal + size / last * direction
    return step


class PseudoLikelihood:
    """The pseudo-likelihood of examples with no hidden atoms.

    Attributes:
        exact: Whether the predicted variables are independent, which makes it the likelihood.
        frozen: The share of them that hard formulas leave only one state, so that they say nothing.
    """

    def __init__(self, training: Training) -> None:
        self.training, self.steps = training, 0
        theory, learned = training.model._theory, training.learned
        self.exact = not any(links(own.formula, theory, learned) for own in training.formulas.plain)
        alike, lengths, variables = defaultdict(list), defaultdict(int), 0
        # Soft labels are no sample of linked variables, so they have no scores to correlate.
        is_scored = not (self.exact or any(example.shares for example in training.examples))
        self._seen: list[_Seen] = []
        for example, keys, each, mirror in self._batches():
            (part, label), states = each.merged(), each.offsets.shape[1]
            variables += len(keys)
            # The links between variables are found by atom, which would miss those of a mirror image.
            if is_scored := is_scored and variables <= _MOST_SCORED and not mirror:
                free = each.targets.any(1)
                rows = lengths[states] + label * states + each.targets.argmax(1)
                self._seen.append(_Seen(example, keys[free], states, rows[free]))
            else:
                self._seen.clear()
            alike[states].append(part)
            lengths[states] += part.offsets.size
        self.parts = [_Conditionals.joined(own) for own in alike.values()]
        frozen = sum(part.targets[(part.offsets > -np.inf).sum(1) < 2].sum() for part in self.parts)
        self.frozen = frozen / max(sum(part.targets.sum() for part in self.parts), 1.0)

    def _batches(self) -> Iterator[tuple[int, Ints, _Conditionals, Mirror]]:
        """Yields the predicted variables in batches: their example's number, keys, conditionals and mirror."""
        training, formulas, count = self.training, self.training.formulas, len(self.training.centre)
        for number, example in enumerate(training.examples):
            free, worlds = formulas.atoms(example.database.free), example.worlds[: 1 if self.exact else None]
            for world, name in ((world, name) for world in worlds for name in training.learned):
                atoms, templates = formulas.atoms(world), formulas.templates(world)
                mirror = mirror_of(templates, free.families[name])
                for variables in batches(free, name) if free.families[name].count else ():
                    changes = count_changes(templates, atoms, name, variables, count, training.clock, mirror)
                    own = _conditionals(
                        changes, world, free, name, variables, example.shares.get(name), mirror
                    )
                    keys = variables.keys + free.families[name].first_key
                    yield number, keys, replace(own, targets=own.targets / len(worlds)), mirror

    def loss(self, weights: Floats) -> tuple[float, Floats]:
        self.training.clock.check()
        self.steps += 1
        values, gradients = zip(
            self.training.penalty(weights), *(p.loss(weights) for p in self.parts), strict=True
        )
        return float(sum(values)), sum(gradients) * self.training.movable

    def _roots(self, weights: Floats) -> list[Sparse]:
        nothing = sparse.csr_array((0, len(weights)))
        roots = zip((nothing, nothing), *(part.roots(weights) for part in self.parts), strict=True)
        return [sparse.vstack(own, format="csr") for own in roots]

    def _diagonal(self, first: Sparse, second: Sparse) -> Floats:
        return (first.power(2).sum(0) - second.power(2).sum(0)).clip(0) + self.training.precision

    def curvature(self, weights: Floats, clock: Clock) -> Floats:
        """The loss's Hessian or, with many weights, its diagonal."""
        first, second = self._roots(weights)
        if len(weights) > MOST_CURVED:
            return self._diagonal(first, second)
        return _gram(first, clock) - _gram(second, clock) + self.training.precision * np.eye(len(weights))

    def least_errors(self, weights: Floats) -> Floats:
        """The standard errors if no variables were linked and, with many weights, no formulas were alike."""
        curvature, movable = self.curvature(weights, self.training.clock), self.training.movable
        return (
            fisher_errors(curvature, movable, self.training.clock)
            if curvature.ndim == 2
            else movable / np.sqrt(curvature + 1e-300)
        )

    def _errors(self, weights: Floats, clock: Clock) -> Floats | None:
        training = self.training
        if self.exact:
            return fisher_errors(self.curvature(weights, clock), training.movable, clock)
        if not self._seen:
            return None
        scores, rows, keys, first = [], {}, [[] for _ in training.examples], 0
        for part in self.parts:
            alike = [seen for seen in self._seen if seen.states == part.offsets.shape[1]]
            distinct, row = np.unique(join(seen.rows for seen in alike), return_inverse=True)
            rows.update(
                zip(alike, np.split(first + row, np.cumsum([len(s.rows) for s in alike])), strict=False)
            )
            scores.append(part.scores(weights, distinct))
            first += len(distinct)
        for seen in self._seen:
            keys[seen.example].append(seen.keys)
        linked = dependence(training, list(map(join, keys)), clock)
        given = sparse.vstack(scores, format="csr"), join(rows[seen] for seen in self._seen), linked
        return godambe_errors(self.curvature(weights, clock), training.movable, *given, clock)

    def _newton_step(self, weights: Floats, gradient: Floats) -> Floats:
        first, second = self._roots(weights)
        # Where every probability is near 0 or 1 there is no curvature, and the damping keeps the step finite.
        damping = 1e-3 * np.abs(gradient) + 1e-12
        diagonal, movable = self._diagonal(first, second) + damping, self.training.movable

        def curved(step: Floats) -> Floats:
            own = (self.training.precision + damping) * step
            return movable * (first.T @ (first @ step) - second.T @ (second @ step) + own)

        return _conjugate_gradients(curved, -gradient, diagonal, self.training.clock)

    def fits(self) -> Iterator[Fit]:
        """The weights after each of Newton's steps. The start is a fit only if no step gains."""
        iterates = descend(
            lambda weights: (*self.loss(weights), None),
            self.training.start,
            self._newton_step,
            tolerance=_CONVERGED,
            backtracking=True,
        )
        start = next(iterates)
        iterates = itertools.chain([next(iterates, start)], iterates)
        for (_, weights, value, *_), converged in itertools.islice(iterates, _MOST_STEPS):
            errors = partial(self._errors, weights)
            curvature = partial(self.curvature, weights, self.training.clock)
            yield Fit("pseudo", self.exact, weights, -value, self.steps, errors, converged, curvature)
