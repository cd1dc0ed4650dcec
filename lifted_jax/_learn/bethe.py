"""The Bethe likelihood, in which belief propagation estimates each ln Z. Its messages are kept from step to step."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from scipy import sparse

from lifted_jax._arrays import Floats, join, starts, totals
from lifted_jax._learn.agreement import Counts
from lifted_jax._learn.curvature import by_differences, whitening, whole_hessian
from lifted_jax._learn.errors import fisher_errors
from lifted_jax._learn.problem import Fit, Training
from lifted_jax._methods.messages.lifted import WiringPlan, stably_lifted
from lifted_jax._methods.messages.passing import damped, propagated
from lifted_jax._numerics import potentials_of
from lifted_jax._objectives import propagation
from lifted_jax._objectives.propagation import RATE, MessageGraph, Messages
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._solve.minimising import LBFGS, descend
from lifted_jax._solve.problem import Workspace

_SWEEPS, _PHASE = 60, 20  # in one evaluation, and between changes of the damping
_SETTLED = 4e-4  # a residual, which on two even states is a change of 1e-4 in a probability
_TOLERANCE, _FOR_DIFFERENCES = 4e-5, 1e-12  # at which the sweeps stop early
_MOST_STEPS, _TRIALS = 300, 10
# For the standard errors: the finite difference, the residual that it needs, and the evaluations to reach that.
_DIFFERENCE, _STILL, _PATIENCE = 1e-4, 1e-10, 20
_LONGEST = 1.0  # the most that a step moves any weight
_BEYOND = 0.25  # of the way from the start, which is the margin that a fit keeps from a phase transition
_MEMORY = 20  # steps of L-BFGS
_SMALL_GAIN = 1e-3  # nats, which is a twentieth of a standard error


class _Loss(NamedTuple):
    """The loss at some weights, with the messages that the sweeps reached there."""

    weights: Floats
    value: float
    gradient: Floats
    messages: Any
    settled: bool
    expected: Floats


def _slopes(messages: Messages, forms: MessageGraph, potentials: Array) -> tuple[Array, Array]:
    """The Bethe estimate, and its gradient in the potentials."""
    return jax.value_and_grad(lambda at: propagation.bethe(messages, forms.filled(at))[0])(potentials)


class _Estimate:
    """The total ln Z of some models, each with its repeats. They share one graph, and so one program."""

    def __init__(self, models: list[tuple[Workspace, float]], clock: Clock) -> None:
        lifted = [(stably_lifted(work, clock)[1], repeats) for work, repeats in models]
        self.values = [work.values for work, _ in models]
        # Only a hard constraint forbids a count, whatever the weights.
        allowed = join(
            (own.forms @ values > -np.inf for (own, _), values in zip(lifted, self.values, strict=True)), bool
        )
        self.plan = WiringPlan.of(lifted, allowed)
        self.forms, self.graph = [own.forms for own, _ in lifted], engine.upload(self.plan.graph)
        self.firsts = starts(np.array([forms.shape[0] for forms in self.forms]))
        self.constants = self.firsts[:-1] + np.array([own.constant for own, _ in lifted], int)
        self.repeats = np.array([repeats for _, repeats in models], float)
        self.fresh = self.plan.graph.uniform_messages()

    def _settle(self, messages: Any, potentials: Floats, tolerance: float, clock: Clock) -> tuple[Any, float]:
        """The messages after the sweeps of one evaluation, and their residual."""
        plan, graph = self.plan, engine.upload(self.plan.graph.filled(potentials))
        left, rate, before = _SWEEPS, RATE, math.inf
        while True:
            clock.check()
            sweeps = min(left, _PHASE)
            messages, residual, made = propagated(messages, graph, plan.links, rate, sweeps, tolerance, clock)
            left, rate, before = left - made, damped(rate, before, residual, plan.degree), residual
            if not (left and residual > tolerance):
                return messages, residual

    def at(
        self, weights: Floats, messages: Any, tolerance: float, clock: Clock
    ) -> tuple[float, Floats, Any, float]:
        """The estimate, the expected counts, the new messages and their residual."""
        values = (np.append(weights, own[len(weights) :]) for own in self.values)
        exact = join(map(potentials_of, self.forms, values), float)
        potentials = self.plan.floored(exact)
        messages, residual = self._settle(messages, potentials, tolerance, clock)
        value, slopes = engine.run(clock, _slopes, messages, self.graph, potentials)
        by_model = np.split(slopes + totals(self.constants, self.repeats, len(slopes)), self.firsts[1:-1])
        counts = ((forms.T @ own)[: len(weights)] for forms, own in zip(self.forms, by_model, strict=True))
        return (
            float(value + self.repeats @ exact[self.constants]),
            sum(counts, np.zeros(len(weights))),
            messages,
            residual,
        )


class BetheLikelihood:
    """The Bethe likelihood of some training data, and its maximisation.

    Attributes:
        has_settled: Whether the latest fit's messages had.
        is_false: Whether they settled on a likelihood above 1, which shows that they miss where the mass is.
        is_near_edge: Whether some step has met a jump, or messages that do not settle.
    """

    def __init__(self, training: Training, clock: Clock) -> None:
        self.training, self.clock, self.steps = training, clock, 0
        self.has_settled = self.is_false = self.is_near_edge = False
        self.estimate = _Estimate(training.free + [(work, -n) for work, n in training.hidden], clock)
        self.counts, self.offset = training.score

    def _loss(self, weights: Floats, messages: Any, tolerance: float = _TOLERANCE) -> _Loss:
        """The sweeps start from these messages."""
        self.steps += 1
        penalty, pull = self.training.penalty(weights)
        estimate, expected, messages, residual = self.estimate.at(weights, messages, tolerance, self.clock)
        value = penalty + estimate - self.offset - self.counts @ weights
        gradient = (pull + expected - self.counts) * self.training.movable
        return _Loss(weights, float(value), gradient, messages, bool(residual < _SETTLED), expected)

    def _confirmed(self, loss: _Loss) -> _Loss:
        """The loss after more sweeps, if the messages still move: they may be on their way to a far higher one."""
        return loss if loss.settled else self._loss(loss.weights, loss.messages)

    def has_margin(self, first: Fit, fit: Fit) -> bool:
        """Whether inference afresh stays in a fit's phase, even at weights somewhat further from the first fit's."""
        beyond = self._loss(fit.weights + _BEYOND * (fit.weights - first.weights), self.estimate.fresh)
        # Past the top of a parabola, the loss would be only the square of that share of the gain.
        return bool(self._confirmed(beyond).value + fit.value <= _BEYOND * (fit.value - first.value) + 1)

    def _beginning(self, start: Fit | None) -> tuple[_Loss, Floats]:
        """The first loss, and the curvature there."""
        if start and start.curvature:
            return self._loss(start.weights, self.estimate.fresh), start.curvature()
        weights = start.weights if start else np.asarray(self.training.model.weights, np.float64)
        messages = self._loss(weights, self.estimate.fresh, _FOR_DIFFERENCES).messages
        curvature = by_differences(
            lambda there: self._loss(there, messages, _FOR_DIFFERENCES).gradient, weights
        )
        return self._loss(weights, messages), curvature

    def _errors(self, here: _Loss, clock: Clock) -> Floats:
        """Standard errors from Bethe's own curvature, which is the covariance of the counts by linear response."""

        def settled(weights: Floats, messages: Any) -> tuple[Floats, Any]:
            for _ in range(_PATIENCE):
                _, expected, messages, residual = self.estimate.at(weights, messages, _STILL, clock)
                if residual <= _STILL:
                    return expected + self.training.precision * weights, messages
            raise OutOfTime

        messages, movable = settled(here.weights, here.messages)[1], self.training.movable
        hessian = whole_hessian(
            lambda at: settled(at, messages)[0], here.weights, movable, _DIFFERENCE, clock
        )
        return fisher_errors(hessian, movable, clock)

    def fits(self, start: Fit | None) -> Iterator[Fit]:
        """L-BFGS, along directions in which the start's curvature is 1."""
        here, curvature = self._beginning(start)
        first = here = self._confirmed(here)
        trusted, has_jumped = here.value, False  # the start's loss, or the latest whose messages settled
        basis = whitening(curvature, self.training.movable)
        basis = basis if basis.ndim == 2 else sparse.diags_array(basis)

        def objective(point: Floats) -> tuple[float, Floats, _Loss]:
            nonlocal has_jumped
            # Among several fixed points, kept messages would follow one that inference does not reach.
            messages = self.estimate.fresh if has_jumped else here.messages
            tried = self._loss(first.weights + basis @ point, messages) if point.any() else first
            if tried.value < here.value and (tried := self._confirmed(tried)).value >= trusted:
                has_jumped = self.is_near_edge = True
                return np.inf, basis.T @ tried.gradient, tried
            return tried.value, basis.T @ tried.gradient, tried

        iterates = descend(
            objective,
            np.zeros(len(first.weights)),
            LBFGS(self.clock, _MEMORY),
            tolerance=_SMALL_GAIN,
            length=lambda move: np.abs(basis @ move).max() / _LONGEST,
            backtracking=True,
            trials=_TRIALS,
        )
        for iterate, converged in islice(iterates, _MOST_STEPS):
            here = iterate.outcome.extras
            trusted = here.value if here.settled else trusted
            self.has_settled, self.is_near_edge = here.settled, self.is_near_edge or not here.settled
            self.is_false = here.settled and here.value < self.training.penalty(here.weights)[0] - _SMALL_GAIN
            converged = converged and here.settled and not self.is_false
            errors = partial(self._errors, here)
            # With hidden atoms, the estimate has only the difference of the two counts.
            counts = None if self.training.hidden else partial(Counts, self.counts, here.expected)
            yield Fit("bethe", False, here.weights, -here.value, self.steps, errors, converged, counts=counts)
