"""The default's stages on data in which some of the predicted atoms are hidden."""

from collections.abc import Generator, Iterator
from itertools import islice

from lifted_jax._errors import Refusal, within_limits
from lifted_jax._learn.bethe import BetheLikelihood
from lifted_jax._learn.bound import BoundedLikelihood
from lifted_jax._learn.curvature import PROBES
from lifted_jax._learn.held_out import HeldOut
from lifted_jax._learn.network import network_of
from lifted_jax._learn.problem import Fit, Training
from lifted_jax._solve import tuning
from lifted_jax._solve.solver import Method


def _bethe(stage: HeldOut, start: Fit) -> Iterator[Fit]:
    """The maximum of Bethe's likelihood, which has standard errors, if it is near and predicts as well."""
    work = len(start.weights) * stage.network.entries
    if stage.is_scarce or not 0 < work <= tuning.HELD_OUT_BETHE_WORK or len(start.weights) > PROBES:
        return
    if isinstance(bethe := within_limits(BetheLikelihood, stage.training, stage.training.clock), Refusal):
        return
    for fit in islice(bethe.fits(start), tuning.HELD_OUT_BETHE_STEPS):
        if bethe.is_false or not bethe.has_settled:
            return
        if fit.converged and stage.is_as_good(fit.weights):
            yield fit


def partly_labelled_fits(training: Training, method: Method) -> Generator[Fit, None, bool]:
    """Successive fits, if the data are a partly labelled network with no cheap exact likelihood. Returns whether so."""
    if not any(example.hidden for example in training.examples):
        return False
    # With more weights the exact likelihood has no Hessian to go by, and takes minutes.
    if len(training.centre) <= PROBES and BoundedLikelihood(training, method, None).take_exact():
        return False
    network = within_limits(network_of, training)
    if isinstance(network, Refusal) or network.labelled.sum() < tuning.HELD_OUT_FEWEST:
        return False
    stage, fit = HeldOut(training, network), None
    if stage.frozen > tuning.HELD_OUT_FROZEN:
        return False
    for fit in stage.fits():
        yield fit
    assert fit
    yield from _bethe(stage, fit)
    return True
