"""The likelihood with mean field's ln Z on contracted rules. It checks pseudo-likelihood's weights, and mends them.

Pseudo-likelihood sees only the worlds next to the data, so its weights can favour a distant, dense phase. Here each
step follows the phase near the data. Now and then the starts of `infer` look for a dense one, and each that is found
adds a cutting plane: a penalty on the weights that would let it outscore that one.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Bools, Floats
from lifted_jax._learn.agreement import Counts, apart, deviations
from lifted_jax._learn.changes import links
from lifted_jax._learn.curvature import whitening
from lifted_jax._learn.problem import Fit, Training
from lifted_jax._learn.questions import FOLDS, Question, is_completion, questions, true_facts
from lifted_jax._models import logic
from lifted_jax._solve.minimising import LBFGS, descend

_STARTS = 0, 2, 3  # of those of `infer`: the plain one, the empty world and the full one
_DENSE, _FEW = 3.0, 20.0  # A dense phase has this many times a predicate's true atoms, and so many more.
_MARGIN = 0.1  # nats for each further atom, by which a dense phase should lose
_STIFFNESS = 10.0  # of a plane's penalty, for each fact that is predicted
_FOLD_WORK = 5e7  # multiplications in a step, within which more folds are held out
_SHRINKING = 1.0, 0.5, 0.25, 0.0  # the shares of pseudo-likelihood's weights that are tried as a start
_GAIN = 0.02  # nats for each weight, which is a fifth of a standard error
_LIKELIHOOD = 0.05  # of squared error, that a nat is worth in choosing a step
_BETWEEN_CHECKS = 3.0  # times as long as a check takes
_LONGEST, _MEMORY, _TRIALS, _MOST_STEPS, _MOST_ROUNDS = 1.0, 20, 8, 200, 20


class _Loss(NamedTuple):
    """The loss at some weights. The `likelihood` has the prior, but not the planes."""

    weights: Floats
    value: float
    gradient: Floats
    likelihood: float
    counts: Counts
    answers: list[Question]


class MeanFieldLikelihood:
    """The check of a fit by mean field, and the fit that goes on from it.

    Attributes:
        asked: What `infer` will be asked: the predicted atoms from the given ones or, in `completion`, the unlisted
            facts from the listed ones.
        planes: For each dense phase, its lead over the near one for each further atom, as a slope and a constant.
    """

    def __init__(self, training: Training, start: Fit) -> None:
        assert start.curvature is not None
        self.training, self.clock, self.start, self.steps = training, training.clock, start, start.steps
        self.completion, (self.data, self.offset) = is_completion(training), training.score
        self.asked = questions(training, self.completion)
        self.true = np.array(
            [sum(len(true_facts(own, name)) for own in training.databases) for name in training.learned]
        )
        self.share = 1 / FOLDS if self.completion else 1.0  # of the facts, that are predicted
        self.curvature = start.curvature()
        self.planes: list[tuple[Floats, float]] = []

    def _expected(self, answers: list[Question], is_empty: bool = False) -> Floats:
        return np.sum([own.counts(len(self.data), self.clock, is_empty) for own in answers], 0)

    def _atoms(self, answers: list[Question]) -> Floats:
        return np.array([sum(own.true_atoms(name) for own in answers) for name in self.training.learned])

    def _is_dense(self, answers: list[Question]) -> bool:
        return bool((self._atoms(answers) > _DENSE * self.true + _FEW).any())

    def _phases(self, asked: list[Question], weights: Floats) -> list[list[Question]]:
        """The answers from each start, after the best answer to each question."""
        found = [[own.begun(weights, start, self.clock) for own in asked] for start in _STARTS]
        return [[max(own, key=lambda each: each.value) for own in zip(*found, strict=True)], *found]

    def _agree(self, weights: Floats, counts: Counts, answers: list[Question]) -> bool:
        pull, empty = self.training.penalty(weights)[1], self._expected(answers, True)
        # An implication holds in nearly all its groundings, so sizes are measured from the empty world's counts.
        size = np.abs(np.array(counts) - empty).max(0)
        return not (apart(counts, pull, deviations(self.curvature), size) & self.training.movable).any()

    def checked(self) -> Fit:
        """The start with its counts. It has converged only if they agree."""
        weights = self.start.weights
        best = self._phases(self._trained, weights)[0]
        if not np.isfinite(_total(best)):
            return self.start  # no product of marginals keeps the hard rules
        counts = Counts(self.data, self._expected(best))
        agree = self._agree(weights, counts, best) and not self._is_dense(best)
        agree = agree and not (self.completion and self._is_dense(self._phases(self.asked, weights)[0]))
        return self.start._replace(
            converged=self.start.converged and agree, counts=lambda: counts, agrees=agree
        )

    @cached_property
    def _trained(self) -> list[Question]:
        """The questions whose answers the data hold."""
        if not self.completion:
            return self.asked
        folds = int(np.clip(_FOLD_WORK / sum(own.ascent.work for own in self.asked), 1, FOLDS))
        return [own for fold in range(folds) for own in questions(self.training, True, fold, 1 / folds)]

    def _loss(self, weights: Floats, answers: list[Question]) -> _Loss:
        self.steps += 1
        (penalty, pull), counts = self.training.penalty(weights), Counts(self.data, self._expected(answers))
        total = _total(answers) if np.isfinite(_total(answers)) else np.inf
        plain = value = penalty + total - self.offset - self.data @ weights
        gradient, stiffness = (
            pull + counts.expected - self.data,
            _STIFFNESS * self.share * max(self.true.sum(), 1),
        )
        for slope, constant in self.planes:
            lead = max(slope @ weights + constant + _MARGIN, 0.0)
            value, gradient = value + stiffness * lead**2, gradient + 2 * stiffness * lead * slope
        return _Loss(weights, float(value), gradient * self.training.movable, float(-plain), counts, answers)

    def _beginning(self, shares: tuple[float, ...]) -> _Loss:
        """The best of these shares of the way from independent atoms to the start, with fewer atoms true than there."""
        training, best = self.training, None
        alone, lower = training.start.copy(), np.zeros(len(self.data))
        for i, name, sign in _base_rates(training):
            atoms = sum(own.free._theory.size(name) for own in training.databases)
            odds = (self.share * self.true[training.learned.index(name)] + 0.5) / (atoms + 1)
            alone[i], lower[i] = sign * np.log(odds), sign * np.log(self.share / 2)
        for share in shares:
            weights = share * (self.start.weights + lower) + (1 - share) * alone
            tried = self._loss(weights, [own.begun(weights, _STARTS[1], self.clock) for own in self._trained])
            if best and tried.value > best.value and not self._is_dense(best.answers):
                break
            best = tried if best is None or tried.value < best.value else best
        assert best is not None
        if not any(shares):
            theory = training.model._theory
            linking = np.array(
                [links(own, theory, training.learned) for own in theory.formulas if not own.hard]
            )
            *_, (best, _) = self._descent(best, training.movable & ~linking)
        return best

    def _confirmed(self, here: _Loss) -> _Loss | None:
        """The loss with the answers that `infer` would find. If a dense phase may win, there are new planes instead."""
        weights, before = here.weights, len(self.planes)
        best, *phases = self._phases(self.asked, weights)
        dense = [own for own in phases if self._is_dense(own)]
        near = max((own for own in phases if own not in dense), key=_total, default=None)
        # Where no start stays near the data, a dense phase must lose to the data's own world.
        value = _total(near) if near else min(self.offset + self.data @ weights, _total(best))
        for answers in dense:
            further, lead = (self._atoms(answers) - self.true).clip(0).sum(), _total(answers) - value
            if lead > -_MARGIN / 2 * further:
                slope = self._expected(answers) - (self._expected(near) if near else self.data)
                self.planes.append((slope / further, (lead - slope @ weights) / further))
        return None if len(self.planes) > before else here if self.completion else self._loss(weights, best)

    def _descent(self, first: _Loss, movable: Bools) -> Iterator[tuple[_Loss, bool]]:
        """The steps of L-BFGS, along directions in which the start's curvature is 1, and whether each is the last."""
        basis = whitening(self.share * self.curvature, movable)
        basis, here = basis if basis.ndim == 2 else sparse.diags_array(basis), first

        def objective(point: Floats) -> tuple[float, Floats, _Loss]:
            tried, weights = first, first.weights + basis @ point
            if point.any():
                tried = self._loss(weights, [own.followed(weights, self.clock) for own in here.answers])
            return tried.value, basis.T @ tried.gradient, tried

        iterates = descend(
            objective,
            np.zeros(len(first.weights)),
            LBFGS(self.clock, _MEMORY),
            tolerance=_GAIN * movable.sum(),
            length=lambda move: np.abs(basis @ move).max() / _LONGEST,
            backtracking=True,
            trials=_TRIALS,
        )
        for iterate, converged in islice(iterates, 1, _MOST_STEPS):
            if converged:
                break
            here = iterate.outcome.extras
            # A likelihood above 1 shows that mean field misses the data's own world, and then it rises without end.
            if here.likelihood + self.training.penalty(here.weights)[0] > 0:
                break
            yield here, False
        yield here, True

    def _error(self, here: _Loss) -> float:
        """The squared error of the marginals (Brier's score), or infinity for weights that a plane rules out."""
        if any(slope @ here.weights + constant > -_MARGIN / 2 for slope, constant in self.planes):
            return np.inf
        # Of two steps that predict alike, the likelier is better.
        error = sum(own.error(name) for own in here.answers for name in self.training.learned)
        return error - _LIKELIHOOD * here.likelihood

    def _confirmed_steps(self, first: _Loss) -> Iterator[_Loss]:
        """Now and then, the step with the best marginals since the last, if `infer` finds no dense phase there."""
        clock, due = self.clock, 0.0
        for _ in range(_MOST_ROUNDS):
            best = first if self._error(first) < np.inf and not due else None
            for step, is_last in self._descent(first, self.training.movable):
                best = min(step, best or step, key=self._error)
                if not (is_last or clock.elapsed >= due):
                    continue
                begin = clock.elapsed
                confirmed, seconds = self._confirmed(best), clock.elapsed - begin
                # The last check must end in time, or the steps before it are lost.
                due = clock.elapsed + min(_BETWEEN_CHECKS * seconds, clock.remaining - 1.5 * seconds)
                if confirmed:
                    yield confirmed
                if not confirmed or confirmed.value > best.value + _FEW:
                    first = confirmed or self._loss(best.weights, best.answers)
                    break
                best = None
            else:
                return

    def fits(self) -> Iterator[Fit]:
        """The confirmed steps with the best marginals so far. If the counts still differ, it starts again."""
        kept, least = None, np.inf
        # With no facts to hold it, mean field finds the data's phase only if the rules come in gradually.
        for shares in (_SHRINKING, (0.0,))[:: 1 if self.completion else -1]:
            for step in self._confirmed_steps(self._beginning(shares)):
                if (error := self._error(step)) < least:
                    kept, least = step, error
                    yield self._fit(kept, False)
            if kept:
                yield (fit := self._fit(kept, True))
                if fit.converged:
                    return

    def _fit(self, here: _Loss, is_last: bool) -> Fit:
        agree = self._agree(here.weights, here.counts, here.answers)
        pull, spread = self.training.penalty(here.weights)[1], deviations(self.curvature)
        converged = agree and (is_last or not apart(here.counts, pull, spread).any())
        fit = Fit("mean-field", False, here.weights, here.likelihood, self.steps, None, converged)
        return fit._replace(counts=lambda: here.counts, agrees=agree)


def _total(answers: list[Question]) -> float:
    return sum(own.value for own in answers)


def _base_rates(training: Training) -> Iterator[tuple[int, str, int]]:
    """Yields the weight's position, the predicate and the sign of each formula that is a predicted base rate."""
    theory, left = training.model._theory, set(training.learned)
    for i, formula in enumerate(own for own in theory.formulas if not own.hard):
        atom, sign = (formula.tree.body, -1) if isinstance(formula.tree, logic.Not) else (formula.tree, 1)
        if not isinstance(atom, logic.Atom) or formula.fixed:
            continue
        if atom.predicate in left and len(logic.free_variables(atom)) == len(atom.terms):
            left.remove(atom.predicate)
            yield i, atom.predicate, sign
