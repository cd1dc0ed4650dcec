"""Learning on a partly labelled network, by steps that must predict held-out labels better.

The likelihood of a few labels is a poor guide: the hidden variables can explain them in many ways, and its estimates
fail near a phase transition. So this starts from the pseudo-likelihood of the labelled part, and tries three steps:

- A tighter prior on the weights of large templates.
- *Calibration*, which fits the links, and a scale for the other weights, to labels that those were not fitted to.
- *Self-training*, which fits the weights that link nothing to the beliefs of all the variables.

Each *fold* hides some labels, takes the step on the rest, and infers the hidden ones by belief propagation. The folds'
mean weights are the fit.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from lifted_jax._arrays import Bools, Floats, Ints, Sparse, join, starts
from lifted_jax._learn.network import HARD, Conditionals, Inferred, Network
from lifted_jax._learn.problem import Fit, Training
from lifted_jax._solve import tuning

_TEMPERATURES = 2.0 ** np.arange(-2, 5, 0.25)
_PRECISE = 1e-9  # the gain at which the labelled part's own fit ends
_NOTHING = np.zeros(0, np.int64)


def _summed(by_state: Floats, first: Ints) -> Floats:
    """Gives each state the sum over all the states of its variable, which begin at `first`."""
    return np.add.reduceat(by_state, first).repeat(np.diff(first, append=len(by_state)))


def _log_softmax(scores: Floats, first: Ints) -> Floats:
    sizes = np.diff(first, append=len(scores))
    scores = scores - np.maximum.reduceat(scores, first).repeat(sizes)
    return scores - np.log(np.add.reduceat(np.exp(scores), first)).repeat(sizes)


def _is_clearly_positive(differences: Floats) -> bool:
    """Whether their mean is over its standard error."""
    return bool(differences.mean() > differences.std() / math.sqrt(len(differences)))


class _Regression(NamedTuple):
    """Some variables whose states score `features @ weights + offsets`."""

    features: Sparse
    offsets: Floats
    first: Ints
    targets: Floats

    def loss(self, weights: Floats) -> tuple[float, Floats]:
        logs = _log_softmax(self.features @ weights + self.offsets, self.first)
        return -float((self.targets * logs).sum()), self.features.T @ (np.exp(logs) - self.targets)


@dataclass(frozen=True, eq=False)
class _Candidate:
    """The weights of each fold."""

    stage: "HeldOut"
    weights: list[Floats]

    @cached_property
    def inferred(self) -> list[Inferred]:
        network, clock = self.stage.network, self.stage.training.clock
        return [
            network.infer(own, held, clock) for own, held in zip(self.weights, self.stage.folds, strict=True)
        ]

    @cached_property
    def errors(self) -> Floats:
        """Brier's score of each held-out label, at the temperature that makes their mean least.

        Belief propagation is overconfident on a loopy network. At a fixed temperature, a step could gain by caution
        alone, while it gets fewer labels right.
        """
        network, folds = self.stage.network, self.stage.folds
        logs = join(
            (own.log_beliefs[network.states(held)] for own, held in zip(self.inferred, folds, strict=True)),
            float,
        )
        truth, first = network.allowed[network.states(join(folds))], starts(network.sizes[join(folds)])[:-1]
        found = (np.exp(_log_softmax(logs / temperature, first)) for temperature in _TEMPERATURES)
        return min((np.add.reduceat((own - truth) ** 2, first) for own in found), key=np.sum)

    @cached_property
    def mistakes(self) -> Floats:
        """Marks each held-out label with 1 if some other state is likelier, and otherwise with 0."""
        network, wrong = self.stage.network, []
        for found, held in zip(self.inferred, self.stage.folds, strict=True):
            own = np.add.reduceat(found.probabilities * network.allowed, network.first)
            wrong.append((own < np.maximum.reduceat(found.probabilities, network.first))[held])
        return join(wrong, float)

    @property
    def error(self) -> float:
        return float(self.errors.mean())


class HeldOut:
    """The steps on a network, and the folds that judge them."""

    def __init__(self, training: Training, network: Network) -> None:
        self.training, self.network, self.steps = training, network, 0
        self.labelled = np.flatnonzero(network.labelled)
        count = min(math.ceil(tuning.HELD_OUT_SPARE / len(self.labelled)), tuning.HELD_OUT_FOLDS)
        size = min(math.ceil(len(self.labelled) / tuning.HELD_OUT_FOLDS), tuning.HELD_OUT_LABELS // count)
        affordable = tuning.HELD_OUT_WORK // max(network.entries, 1)
        count = min(count, max(affordable, math.ceil(tuning.HELD_OUT_ENOUGH / size), 2))
        order = np.random.default_rng(training.seed).permutation(self.labelled)
        self.folds = [np.sort(own) for own in np.array_split(order[: count * size], count)]
        self.members = np.ones(len(training.centre), int)  # of each weight's template
        for template in (own for own in training.formulas.plain if not own.formula.hard):
            self.members[template.positions] = len(template.positions)
        self.best: _Candidate | None = None
        self.whole = self._alone(self.labelled, _NOTHING)

    @property
    def frozen(self) -> float:
        """The share of the labels that hard formulas and the other labels leave no choice."""
        offsets, first = self.whole.offsets, self.whole.first
        best = np.maximum.reduceat(offsets, first).repeat(np.diff(first, append=len(offsets)))
        return float(np.mean(np.add.reduceat(offsets > best + 0.9 * HARD, first, dtype=int) < 2))

    def _alone(self, variables: Ints, held: Ints) -> _Regression:
        """The pseudo-likelihood of these labelled variables, without the factors on hidden and `held` ones."""
        network, own = self.network, Conditionals(self.network, variables, held, None)
        offsets, forms = own.at(network.fixed)
        return _Regression(
            forms.tocsr() @ network.forms, offsets, own.first, 1.0 * network.allowed[own.states]
        )

    def _minimised(
        self,
        loss: Callable[[Floats], tuple[float, Floats]],
        start: Floats,
        gain: float,
        bounds: list[tuple[float, float]] | None = None,
    ) -> Floats:
        """The point at which a step of L-BFGS gains less than this share of the loss."""

        def counted(point: Floats) -> tuple[float, Floats]:
            self.training.clock.check()
            self.steps += 1
            return loss(point)

        options = {"ftol": gain, "maxfun": tuning.HELD_OUT_EVALUATIONS}
        return minimize(counted, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x

    def _regressed(
        self,
        data: _Regression,
        start: Floats,
        movable: Bools,
        precision: Floats,
        gain: float = tuning.HELD_OUT_GAIN,
    ) -> Floats:
        # A rough curvature puts a base rate and a rare word on one scale.
        states = len(data.offsets) / len(data.first)
        scale = movable / np.sqrt(data.features.power(2).sum(0) / (4 * states) + precision + 1e-2)

        def loss(point: Floats) -> tuple[float, Floats]:
            weights = start + scale * point
            (value, gradient), away = data.loss(weights), weights - self.training.centre
            return value + (precision * away**2).sum() / 2, scale * (gradient + precision * away)

        return start + scale * self._minimised(loss, 0 * start, gain)

    def _priors(self) -> Iterator[Floats]:
        """The precision of each weight under the given prior, and under ever tighter ones on the templates' weights."""
        precision = np.full(len(self.members), self.training.precision)
        is_tightened = (self.members > 1) & ~self.network.is_link & self.training.movable
        for _ in range(tuning.HELD_OUT_PRIORS if is_tightened.any() and self.is_scarce else 1):
            yield precision
            precision = np.where(is_tightened, np.maximum(4 * precision, 1.0), precision)

    @cached_property
    def is_scarce(self) -> bool:
        """Whether the labels are too few for the weights that link nothing."""
        count = (self.training.movable & ~self.network.is_link).sum()
        return count * tuning.HELD_OUT_PER_WEIGHT > len(self.labelled)

    @property
    def _most_free(self) -> int:
        """How many weights can be fitted to the held-out labels and then be judged by them."""
        return max(sum(map(len, self.folds)) // tuning.HELD_OUT_PER_WEIGHT, 1)

    @cached_property
    def _free(self) -> Bools:
        """The weights that calibration fits one by one."""
        movable, is_link, is_single = self.training.movable, self.network.is_link, self.members == 1
        most = self._most_free if len(self.folds) == 1 else sum(map(len, self.folds))
        choices = is_link | is_single, is_single, is_link & is_single
        return next((own & movable for own in choices if (own & movable).sum() <= most), movable & False)

    def _calibrated(self, start: _Candidate) -> _Candidate:
        """The free weights are fitted, with a scale for the other links and one for the rest."""
        others, is_link = self.training.movable & ~self._free, self.network.is_link
        return self._rescaled(
            start, np.flatnonzero(self._free), [others & is_link, others & ~is_link], math.inf
        )

    def _cooled(self, start: _Candidate) -> _Candidate:
        """Self-training counts the links twice, so all the weights shrink together.

        With a scale of their own the links would go to 0, since the other weights have learned this network's beliefs.
        """
        return self._rescaled(start, _NOTHING, [self.training.movable], 1.0)

    def _rescaled(self, start: _Candidate, free: Ints, scaled: list[Bools], most: float) -> _Candidate:
        """Minimises Brier's score of the held-out labels, with their neighbours' offers as they stand."""
        network, training, ones = self.network, self.training, np.ones(len(scaled))
        chosen = sparse.csc_array(sparse.eye_array(len(training.centre)))[:, free]
        folds = []
        for weights, held, inferred in zip(start.weights, self.folds, start.inferred, strict=True):
            basis = sparse.hstack(
                [chosen, sparse.csc_array(np.transpose(scaled) * weights[:, None])], format="csr"
            )
            base = np.where(training.movable, 0.0, weights)
            linear = network.forms @ basis, network.forms @ base + network.fixed
            folds.append((Conditionals(network, held, held, inferred), *linear, basis, base))
        centre = np.append(training.centre[free], ones)
        precision = np.append(np.full(len(free), training.precision), ones)

        def loss(folds: list[tuple], point: Floats) -> tuple[float, Floats]:
            value, gradient = precision @ (point - centre) ** 2 / 2, precision * (point - centre)
            for own, forms, fixed, *_ in folds:
                scores, slopes = own.at(forms @ point + fixed)
                found = np.exp(_log_softmax(scores, own.first))
                errors = found - network.allowed[own.states]
                excess = 2 * found * (errors - _summed(found * errors, own.first))
                value, gradient = value + (errors**2).sum(), gradient + forms.T @ (slopes.T @ excess)
            return float(value), gradient

        point = np.append(np.mean(start.weights, 0)[free], ones)
        # A fold's base rates lean away from its own labels, which a negative scale would exploit.
        bounds = [(-math.inf, math.inf)] * len(free) + [(0.0, most)] * len(scaled)
        if len(free) <= self._most_free:
            points = [self._minimised(partial(loss, folds), point, tuning.HELD_OUT_GAIN, bounds)] * len(folds)
        else:  # So many would fit the noise in the labels that judge them, so each fold takes the others' fit.
            others = (folds[:k] + folds[k + 1 :] for k in range(len(folds)))
            points = [
                self._minimised(partial(loss, own), point, tuning.HELD_OUT_GAIN, bounds) for own in others
            ]
        return _Candidate(
            self, [base + basis @ own for (*_, basis, base), own in zip(folds, points, strict=True)]
        )

    def _taught(self, inferred: Inferred, variables: Ints) -> _Regression:
        """The beliefs of these variables as targets. The links are left out: they would explain what they made."""
        network = self.network
        states, first = network.states(variables), starts(network.sizes[variables])[:-1]
        forms, targets = network.unary[states], inferred.probabilities[states]
        return _Regression(self._local[forms], network.fixed[forms], first, targets / _summed(targets, first))

    @cached_property
    def _local(self) -> Sparse:
        return (self.network.forms @ sparse.diags_array(1.0 * ~self.network.is_link)).tocsr()

    def _pupils_prior(self, start: _Candidate) -> Floats:
        """The prior that follows the one under which a fit to some variables' beliefs best predicts the others'.

        That one is too wide, since it lets the weights learn their teacher's mistakes.
        """
        order = np.random.default_rng(self.training.seed).permutation(len(self.network.sizes))
        parts = np.split(order, [len(order) // tuning.HELD_OUT_FOLDS])
        tested, fitted = (self._taught(start.inferred[0], own) for own in parts)
        movable, weights, least = self.training.movable & ~self.network.is_link, start.weights[0], math.inf
        *priors, tightest = self._priors()
        for precision in priors:
            weights = self._regressed(fitted, weights, movable, precision)
            if (loss := tested.loss(weights)[0]) >= least:
                return precision
            least = loss
        return tightest

    def _self_trained(self, start: _Candidate, precision: Floats) -> _Candidate:
        every, movable = np.arange(len(self.network.sizes)), self.training.movable & ~self.network.is_link
        pairs = zip(start.weights, start.inferred, strict=True)
        return _Candidate(
            self,
            [self._regressed(self._taught(found, every), own, movable, precision) for own, found in pairs],
        )

    def _candidates(self) -> Iterator[_Candidate]:
        """The labelled part's fit, and then what each step makes of an earlier candidate."""
        parts = [self._alone(np.setdiff1d(self.labelled, held), held) for held in self.folds]
        weights, best = [self.training.start] * len(parts), None
        for precision in self._priors():
            pairs = zip(parts, weights, strict=True)
            weights = [self._regressed(*own, self.training.movable, precision) for own in pairs]
            yield (tried := _Candidate(self, weights))
            if best and tried.error >= best.error:
                break
            best = tried
        assert best
        if len(self.labelled) < tuning.HELD_OUT_ENOUGH:
            # The few links between labels may give a weight the wrong sign, and beliefs that agree with it.
            is_link = self.network.is_link & self.training.movable
            yield (tried := self._calibrated(_Candidate(self, [own * ~is_link for own in best.weights])))
            best = min(best, tried, key=lambda own: own.error)
        for _ in range(tuning.HELD_OUT_ROUNDS):
            yield (tried := self._calibrated(best))
            before, best = best, min(best, tried, key=lambda own: own.error)
            if best.error > (1 - tuning.HELD_OUT_PROGRESS) * before.error:
                break
        if not self.is_scarce:
            return
        precision = self._pupils_prior(best)
        for _ in range(tuning.HELD_OUT_ROUNDS):
            yield (taught := self._self_trained(best, precision))
            yield (tried := self._cooled(taught))
            before, best = best, min(taught, tried, key=lambda own: own.error)
            if best.error > (1 - tuning.HELD_OUT_PROGRESS) * before.error:
                break

    def fits(self) -> Iterator[Fit]:
        """The labelled part's fit, and each later one that predicts the held-out labels better than all before it."""
        training, is_exact = self.training, not self.network.links
        precision = np.full(len(training.centre), training.precision)
        weights = self._regressed(self.whole, training.start, training.movable, precision, _PRECISE)
        value = -self.whole.loss(weights)[0] - training.penalty(weights)[0]
        yield (fit := Fit("pseudo", is_exact, weights, value, self.steps, None))
        if not is_exact:
            candidates = self._candidates()
            first = self.best = next(candidates)
            for tried in candidates:
                if tried.error < self.best.error and not _is_clearly_positive(
                    tried.mistakes - first.mistakes
                ):
                    self.best, weights = (
                        tried,
                        np.where(training.movable, np.mean(tried.weights, 0), training.start),
                    )
                    yield (fit := Fit("held-out", False, weights, -tried.error, self.steps, None))
        yield fit._replace(steps=self.steps, converged=True)

    def is_as_good(self, weights: Floats) -> bool:
        """Whether these weights predict the held-out labels about as well as the best fit. They must be few."""
        assert self.best
        tried = _Candidate(self, [weights] * len(self.folds))
        return not _is_clearly_positive(tried.errors - self.best.errors)
