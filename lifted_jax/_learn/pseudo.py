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

from lifted_jax._arrays import Floats, Ints, Sparse, join, starts, unique
from lifted_jax._learn.changes import Changes, Flips, Mirror, links, mirror_of
from lifted_jax._learn.conditionals import Conditionals, conditionals, listed_variables
from lifted_jax._learn.dependence import dependence, linked_pairs
from lifted_jax._learn.errors import fisher_errors, godambe_errors
from lifted_jax._learn.problem import MOST_CURVED, Fit, Training
from lifted_jax._models.atoms import Family
from lifted_jax._objectives.minimiser import dot
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.minimising import descend

_PRODUCTS = 100_000_000  # that go into a Hessian between looks at the clock
_MOST_SCORED = (
    5_000_000  # variables, past which there are no standard errors unless their links can be listed
)
_MOST_STEPS = 200  # Newton's method needs far fewer, unless the optimum is at infinity
_CONVERGED = 1e-9  # nats that a Newton step promises
_MOST_ITERATIONS = 500  # of conjugate gradients, for one step
_RESIDUALS = 1e-3, 0.05  # the share of the gradient that they leave, near the optimum and far from it
# The share of the data's curvature in the preconditioner. All of it would spread the many directions that only the
# prior holds.
_DIAGONAL = 0.01
_SPARSE = 0.01  # the share of a sparse target's atoms that are true, at most
_PRECISE = 0.25  # a standard error, which fixes an odds ratio within about a quarter


@dataclass(frozen=True, eq=False)
class _Seen:
    """A batch of an example's variables, which are of this `family`.

    Attributes:
        rows: The state of each listed one and class, as a row of the part with so many states; or -1 for evidence.
    """

    example: int
    family: Family
    members: Callable[[Ints | None], tuple[Ints, Ints]]
    rows: Ints

    def listed(self, among: Ints | None) -> tuple[Ints, Ints]:
        """The keys of the variables that are not evidence, or at least of those among some; and the row of each."""
        first = self.family.first_key
        if among is not None:
            among = among[(first <= among) & (among < first + self.family.count)] - first
        keys, place = self.members(among)
        rows = self.rows[place]
        return first + keys[rows >= 0], rows[rows >= 0]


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
    curved: Callable[[Floats], Floats], target: Floats, diagonal: Floats, share: float, clock: Clock
) -> Floats:
    """Solves `curved(step) = target`. Every iterate descends, so it ends early rather than use half the time left."""
    step, residual, direction = np.zeros(len(target)), target, target / diagonal
    size, until = dot(residual, direction), clock.remaining / 2
    for _ in range(_MOST_ITERATIONS):
        image = curved(direction)
        if (curvature := dot(direction, image)) <= 0:
            break
        step, residual = step + size / curvature * direction, residual - size / curvature * image
        if dot(residual, residual) <= share**2 * dot(target, target) or clock.remaining < until:
            break
        last, size = size, dot(residual, residual / diagonal)
        direction = residual / diagonal + size / last * direction
    return step


class PseudoLikelihood:
    """The pseudo-likelihood of examples with no hidden atoms.

    Attributes:
        exact: Whether the predicted variables are independent, which makes it the likelihood.
        frozen: The share of them that hard formulas leave only one state, so that they say nothing.
        is_sparse: Whether nearly all of them are false, as the links of a large network are.
    """

    def __init__(self, training: Training) -> None:
        self.training, self.steps = training, 0
        theory, learned = training.model._theory, training.learned
        self.exact = not any(links(own.formula, theory, learned) for own in training.formulas.plain)
        alike, lengths = defaultdict(list), defaultdict(int)
        # Soft labels are no sample of linked variables, so they have no scores to correlate.
        is_scored = not (self.exact or any(example.shares for example in training.examples))
        self._seen: list[_Seen] = []
        for example, family, changes, each, mirror in self._batches():
            (part, label), states = each.merged(), each.offsets.shape[1]
            # The links between variables are found by atom, which would miss those of a mirror image.
            if is_scored := is_scored and not mirror:
                rows = lengths[states] + label * states + each.targets.argmax(1)
                rows = np.where(each.targets.any(1), rows, -1)
                self._seen.append(_Seen(example, family, changes.members, rows))
            else:
                self._seen.clear()
            alike[states].append(part)
            lengths[states] += part.offsets.size
        self.parts = [Conditionals.joined(own) for own in alike.values()]
        frozen = sum(part.targets[(part.offsets > -np.inf).sum(1) < 2].sum() for part in self.parts)
        total = max(sum(part.targets.sum() for part in self.parts), 1.0)
        self.frozen = frozen / total
        self.is_sparse = bool(sum(part.targets[:, 1:].sum() for part in self.parts) < _SPARSE * total)

    def _batches(self) -> Iterator[tuple[int, Family, Changes, Conditionals, Mirror]]:
        """Yields the variables in batches: their example's number, family, changes, conditionals and mirror."""
        training, formulas, count = self.training, self.training.formulas, len(self.training.centre)
        for number, example in enumerate(training.examples):
            free, worlds = formulas.atoms(example.database.free), example.worlds[: 1 if self.exact else None]
            for world, name in ((world, name) for world in worlds for name in training.learned):
                atoms, templates = formulas.atoms(world), formulas.templates(world)
                family, shares = free.families[name], example.shares.get(name)
                mirror = mirror_of(templates, family)
                listed, is_scope = listed_variables(world, free, name, shares, mirror)
                flips = Flips(templates, atoms, family, listed, is_scope, mirror, count, training.clock)
                for changes in flips.batches() if (len(listed) if is_scope else family.count) else ():
                    own = conditionals(changes, world, free, name, shares, mirror)
                    own = replace(own, targets=own.targets / len(worlds))
                    yield number, family, changes, own, mirror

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

    def is_plentiful(self, weights: Floats) -> bool:
        """Whether the data fix most weights closely, each given the others."""
        diagonal = sum((part.hessian(weights)[1] for part in self.parts), np.zeros(len(weights)))
        return bool(2 * (diagonal > _PRECISE**-2).sum() > len(weights))

    def _errors(self, weights: Floats, clock: Clock) -> Floats | None:
        training = self.training
        if self.exact:
            return fisher_errors(self.curvature(weights, clock), training.movable, clock)
        if not self._seen:
            return None
        pairs = linked_pairs(training, clock)
        if pairs is None and sum(part.targets.sum() for part in self.parts) > _MOST_SCORED:
            return None
        # A variable that shares no grounding adds only its own square, so it need not be listed.
        among = [unique(own) for own in pairs] if pairs else [None] * len(training.examples)
        seen_rows = [np.flatnonzero(part.targets) for part in self.parts]
        alike, firsts = (
            list(zip(self.parts, seen_rows, strict=True)),
            starts(np.array([*map(len, seen_rows)])),
        )
        by_states = {part.offsets.shape[1]: (own, firsts[i]) for i, (part, own) in enumerate(alike)}
        keys, rows = [[] for _ in training.examples], []
        for seen in self._seen:
            clock.check()
            (own, states), (distinct, first) = seen.listed(among[seen.example]), by_states[seen.family.states]
            keys[seen.example].append(own)
            rows.append(first + np.searchsorted(distinct, states))
        scores = sparse.vstack([part.scores(weights, own) for part, own in alike], format="csr")
        copies = join((part.targets.ravel()[own] for part, own in alike), float)
        given = scores, copies, join(rows), dependence(training, list(map(join, keys)), pairs)
        return godambe_errors(self.curvature(weights, clock), training.movable, *given, clock)

    def _newton_step(self, weights: Floats, gradient: Floats) -> Floats:
        """Newton's step, which is rough while the gradient is large."""
        hessians, movable = [part.hessian(weights) for part in self.parts], self.training.movable
        # Where every probability is near 0 or 1 there is no curvature, and the damping keeps the step finite.
        ridge = self.training.precision + 1e-3 * np.abs(gradient) + 1e-12
        diagonal = sum((_DIAGONAL * own for _, own in hessians), ridge)

        def curved(step: Floats) -> Floats:
            return movable * sum((product(step) for product, _ in hessians), ridge * step)

        residual = np.clip(np.abs(gradient).max() ** 0.5, *_RESIDUALS)
        return _conjugate_gradients(curved, -gradient, diagonal, residual, self.training.clock)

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
