"""Maximising a bound on the likelihood in rounds, with the structures refined between them."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
import optax

from lifted_jax._arrays import Floats
from lifted_jax._errors import InputError
from lifted_jax._learn.batch import Batch
from lifted_jax._learn.curvature import whitening, whole_hessian
from lifted_jax._learn.errors import fisher_errors
from lifted_jax._learn.problem import Fit, Training
from lifted_jax._objectives import likelihood
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.solver import Method

_PHASE = 200  # evaluations
_DIFFERENCE = 1e-6  # in a weight, for the standard errors
_USER_STEPS = 50  # between looks at the progress


class BoundedLikelihood:
    """The likelihood with a bound in place of ln Z.

    With hidden atoms, the data's counts are expectations, renewed each phase as in EM.
    """

    def __init__(self, training: Training, method: Method, optimizer: Any) -> None:
        self.optimizer = optimizer and optax.with_extra_args_support(optimizer)
        self.clock, self.movable, self.precision = training.clock, training.movable, training.precision
        self.state = None  # of the optimizer
        (counts, offset), pull = training.score, training.precision * training.centre
        # The prior's centre pulls on the weights as counts do.
        self.counts, self.offset = pull + counts, offset - pull @ training.centre / 2
        self.free = Batch(training.free, method)
        self.hidden = Batch(training.hidden, method) if training.hidden else None
        # Without hidden atoms the loss is convex, and 0 is the start that coarse structures fit best.
        self.weights = np.asarray(training.model.weights, np.float64) if self.hidden else training.start

    def take_exact(self) -> bool:
        """Whether the likelihood itself is cheap. If it is, it is what `fits` maximises."""
        return all(batch.take_exact(self.clock) for batch in (self.free, self.hidden) if batch)

    def _phase(self) -> float:
        """Improves the weights, and returns their log-likelihood."""
        free, clock = self.free, self.clock
        counts = self.counts
        offset = self.offset
        if self.hidden:
            value, expected = self.hidden.gradient(self.weights, clock, _PHASE)
            counts = counts + expected
            offset = offset + value - expected @ self.weights
        if self.optimizer is None:
            basis = whitening(free.curvature(self.weights, self.precision, clock), self.movable)
            self.weights, loss, _ = free.descend(self.weights, counts, self.precision, basis, _PHASE, clock)
            return float(offset - loss)
        if self.state is None:
            with jax.enable_x64(True):
                self.state = jax.tree.map(np.asarray, self.optimizer.init(jax.numpy.asarray(self.weights)))
        data = likelihood.Loss(free.terms, counts, np.float64(self.precision))
        loss = np.inf
        for _ in range(_USER_STEPS):
            weights = self.weights
            value, expected = free.gradient(weights, clock, 10)
            loss = value + weights @ (self.precision * weights / 2 - counts)
            gradient = self.movable * (expected + self.precision * weights - counts)
            slope = np.float64(loss), gradient, np.float64(free.atoms)
            arguments = weights, self.state, free.parameters, data, slope
            weights, self.state = engine.run(
                clock, likelihood.update, *arguments, optimizer=self.optimizer, exact=free.counted
            )
            if not np.isfinite(weights).all():
                raise InputError("the optimizer diverged; lower its learning rate")
            self.weights = np.where(self.movable, weights, self.weights)
        return float(offset - loss)

    def fits(self, start: Fit | None) -> Iterator[Fit]:
        """Refines the structures and optimises on them, until that gains nothing."""
        clock = self.clock
        if start:
            self.weights = start.weights
        batches = [batch for batch in (self.free, self.hidden) if batch]
        last_round = -np.inf
        while True:
            cost = self.free.cost
            for batch in batches:
                seconds = min(0.25 * clock.remaining, 0.12 * clock.limit) / len(batches)
                batch.refine(self.weights, clock, seconds)
            exact = all(batch.exact for batch in batches)
            value, first_gain = -np.inf, np.inf
            while True:
                last_phase, value = value, self._phase()
                gain = value - last_phase
                first_gain = gain if first_gain == np.inf else first_gain
                # A loose bound's curvature says nothing of the likelihood's.
                errors = partial(self._errors, self.weights) if exact else None
                fit = Fit("bound", exact, self.weights, value, self.free.evaluations, errors)
                yield fit
                # A finer structure is only worth starting if there is time to optimise on it.
                refinable = not exact and clock.remaining > max(0.3 * clock.limit, 2500 * self.free.seconds)
                slowing = gain < max(0.1 * first_gain, 1e-2) < np.inf
                if abs(gain) <= 1e-7 + 1e-12 * abs(value) or (refinable and slowing):
                    break
            if not refinable or (self.free.cost == cost and value - last_round < 1e-3):
                yield fit._replace(converged=abs(gain) < 1e-3 and not self.free.was_cut_short)
                return
            last_round = value

    def _errors(self, weights: Floats, clock: Clock) -> Floats:
        """Standard errors from the observed information, which is less by what the hidden atoms would have told."""

        def gradient(there: Floats) -> Floats:
            missing = self.hidden.gradient(there, clock)[1] if self.hidden else 0.0
            return self.free.gradient(there, clock)[1] - missing + self.precision * there

        hessian = whole_hessian(gradient, weights, self.movable, _DIFFERENCE, clock)
        return fisher_errors(hessian, self.movable, clock)
