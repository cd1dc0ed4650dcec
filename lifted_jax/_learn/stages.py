"""Which objectives are maximised, and in what order."""

import contextlib
from collections.abc import Generator, Iterator
from functools import partial

import numpy as np

from lifted_jax._arrays import Floats
from lifted_jax._errors import LimitError, Refusal, within_limits
from lifted_jax._learn.agreement import Counts, apart, deviations
from lifted_jax._learn.bethe import BetheLikelihood
from lifted_jax._learn.bound import BoundedLikelihood
from lifted_jax._learn.mean_field import MeanFieldLikelihood
from lifted_jax._learn.partly_labelled import partly_labelled_fits
from lifted_jax._learn.problem import Fit, Training
from lifted_jax._learn.pseudo import PseudoLikelihood
from lifted_jax._learn.questions import has_rules, is_completion
from lifted_jax._objectives.phase import Optimizer
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._solve.solver import Method

# Past this share of the predicted variables, hard formulas leave pseudo-likelihood too little to go on.
_MOST_FROZEN = 0.5
# With standard errors below this, the data are so many that a more efficient estimator is not worth a long wait.
_PRECISE = 0.05
_MOST_ENTRIES = 20_000_000  # of dense formulas, which take gigabytes to ground
_MANY_ENTRIES = (
    5_000_000  # for which Bethe's fit takes many times as long, and gains little on plentiful links
)
_MOST_UNSETTLED = 3  # steps in a row, after which Bethe's estimate is given up


def _pseudo_likelihood(training: Training) -> PseudoLikelihood | Refusal:
    if any(example.hidden for example in training.examples):
        return Refusal(
            "pseudo-likelihood cannot sum out hidden atoms; use the objective auto, bethe or bound"
        )
    return within_limits(PseudoLikelihood, training)


def _checked(training: Training, fit: Fit, counts: Counts) -> Fit:
    """The fit of pseudo-likelihood with these counts. It has converged only if they agree."""
    assert fit.curvature is not None
    spread = deviations(fit.curvature())
    # A count of rare events is about as large as its variance.
    agrees = not (apart(counts, training.penalty(fit.weights)[1], spread, spread**2) & training.movable).any()
    return fit._replace(converged=fit.converged and agrees, counts=lambda: counts, agrees=agrees)


def _trusted_bethe(
    training: Training, start: Fit | None, share: float, most: int = _MOST_ENTRIES
) -> Generator[Fit, None, Fit | None]:
    """The fits whose messages have settled. The first must come within this share of the time that is left.

    Returns the one that should stand. Without any, that is the start with its counts checked, if that can be done.
    """
    own, unsettled, first, kept = Clock(share * training.clock.remaining), 0, None, None
    with contextlib.suppress(OutOfTime):
        # The first database stands for all, since the search for an exact structure has already sized it.
        population = training.free[0][0].population(own)
        if population and population.cost(None) * len(training.free) > most:
            return None
        bethe = within_limits(BetheLikelihood, training, own)
        if isinstance(bethe, Refusal):
            return None
        for step, fit in enumerate(bethe.fits(start)):
            if bethe.is_false:
                return None
            first, unsettled = first or fit, 0 if bethe.has_settled else unsettled + 1
            if not step and bethe.has_settled and start and fit.counts:
                kept = _checked(training, start, fit.counts())
            if unsettled >= _MOST_UNSETTLED:
                break
            if not (step and bethe.has_settled):
                continue
            own.limit = own.elapsed + training.clock.remaining
            # Other data shift a phase transition, so a step to its edge would predict from the wrong phase there.
            if not bethe.is_near_edge or bethe.has_margin(first, fit):
                yield (kept := fit)
                if fit.converged:
                    break
    return kept


def _independent_counts(pseudo: PseudoLikelihood, weights: Floats) -> Counts:
    """The counts where pseudo-likelihood is the likelihood, so that its gradient is their difference."""
    training = pseudo.training
    data, excess = training.score[0], pseudo.loss(weights)[1] - training.penalty(weights)[1]
    return Counts(data, np.where(training.movable, data + excess, np.nan))


def _bounded(training: Training, bound: BoundedLikelihood, start: Fit | None) -> Iterator[Fit]:
    """The fits of a bound, with their counts where it is exact."""

    def counts(weights: Floats) -> Counts:
        hidden = bound.hidden.gradient(weights, training.clock)[1] if bound.hidden else 0.0
        return Counts(training.score[0] + hidden, bound.free.gradient(weights, training.clock)[1])

    for fit in bound.fits(start):
        yield fit._replace(counts=partial(counts, fit.weights)) if fit.exact else fit


def _by_mean_field(training: Training, start: Fit) -> Iterator[Fit]:
    """The start once mean field has checked it and, if its counts are far from the data's, the fits that go on."""
    with contextlib.suppress(LimitError):
        likelihood = MeanFieldLikelihood(training, start)
        yield (checked := likelihood.checked())
        if checked.agrees is False:
            yield from likelihood.fits()


def fits(training: Training, objective: str, method: Method, optimizer: Optimizer) -> Iterator[Fit]:
    """Yields successive fits of the weights, each of which stands in for those before it."""
    if objective == "bound":
        yield from _bounded(training, BoundedLikelihood(training, method, optimizer), None)
        return
    if objective == "auto" and (yield from partly_labelled_fits(training, method)):
        return
    start, pseudo = None, _pseudo_likelihood(training)
    if isinstance(pseudo, Refusal):
        if objective == "pseudo":
            raise pseudo.error()
        pseudo = None
    for start in pseudo.fits() if pseudo else ():
        counts = partial(_independent_counts, pseudo, start.weights) if pseudo and pseudo.exact else None
        yield start._replace(converged=start.converged and objective != "bethe", counts=counts)
    if objective == "bethe":
        yield from BetheLikelihood(training, training.clock).fits(start)
    if objective != "auto" or (pseudo and pseudo.exact):
        return
    bound = BoundedLikelihood(training, method, optimizer)
    if bound.take_exact():
        yield from _bounded(training, bound, start)
    elif start and pseudo and pseudo.frozen <= _MOST_FROZEN:
        is_contracted = has_rules(training)
        share = 0.15 if pseudo.least_errors(start.weights).max() < _PRECISE else 0.5 if is_contracted else 1.0
        kept = None
        if not (is_contracted and is_completion(training)):
            most = _MANY_ENTRIES if pseudo.is_sparse and pseudo.is_plentiful(start.weights) else _MOST_ENTRIES
            kept = yield from _trusted_bethe(training, start, share, most)
        yield kept or start
        if is_contracted and not (kept and kept.objective == "bethe"):
            yield from _by_mean_field(training, start)
    elif not (kept := (yield from _trusted_bethe(training, start, 0.5))) or kept.objective != "bethe":
        yield from _bounded(training, bound, None)
