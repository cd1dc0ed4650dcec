"""The Bethe likelihood, in which belief propagation estimates each ln Z. Its messages are kept from step to step."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from scipy import sparse

from lifted_jax._arrays import Floats, join, totals
from lifted_jax._learn.curvature import by_differences, whitening, whole_hessian
from lifted_jax._learn.errors import fisher_errors
from lifted_jax._learn.problem import Fit, Training
from lifted_jax._methods.belief_propagation.method import Propagation
from lifted_jax._methods.belief_propagation.relaxation import side_by_side
from lifted_jax._numerics import potentials_of
from lifted_jax._objectives import bethe
from lifted_jax._runtime import engine, pace
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._solve.problem import Workspace

_RATE, _SWEEPS = 0.6, 60  # of the messages, in one evaluation
_SETTLED = 1e-4  # the most that a sweep may still move a message
_TOLERANCE, _FOR_DIFFERENCES = 1e-5, 1e-12  # at which the sweeps stop early
_MOST_STEPS, _HALVINGS = 300, 8
# For the standard errors: the finite difference, the residual that it needs, and the evaluations to reach that.
_DIFFERENCE, _STILL, _PATIENCE = 1e-4, 1e-10, 20
_LONGEST = 1.0  # the most that a step moves any weight
_LBFGS = optax.scale_by_lbfgs(20)
_SMALL_GAIN = 1e-3  # nats, which is a twentieth of a standard error


class _Loss(NamedTuple):
    """At some weights, with the messages that the sweeps reached there."""

    weights: Floats
    value: float
    gradient: Floats
    messages: Floats
    settled: bool


class _Directions:
    """Of L-BFGS. The first is the slope itself, so that step waits for no compilation."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.first: tuple[Floats, Floats] | None = None
        self.memory: Any = None

    def ascent(self, slope: Floats, point: Floats) -> Floats:
        if self.first is None:
            self.first, self.memory = (slope, point), None
            return slope
        if self.memory is None:
            with jax.enable_x64(True):
                empty = jax.tree.map(np.asarray, _LBFGS.init(jax.numpy.asarray(point)))
            self.memory = engine.run(self.clock, _LBFGS.update, self.first[0], empty, self.first[1])[1]
        ascent, self.memory = engine.run(self.clock, _LBFGS.update, slope, self.memory, point)
        if slope @ ascent > 0:
            return ascent
        self.first = None  # the estimate is not convex here, so start afresh
        return self.ascent(slope, point)


class _Estimate:
    """Of the total ln Z of some models, each with its repeats. They share one network, and so one program."""

    def __init__(self, models: list[tuple[Workspace, float]], clock: Clock) -> None:
        self.parts = []
        for work, repeats in models:
            clock.check()
            self.parts.append((Propagation().init(work, clock).relaxation, work.values, repeats))
        self.network = engine.upload(side_by_side([(own.network, n) for own, _, n in self.parts]))
        self.fresh = join((own.start for own, _, _ in self.parts), float)

    def _settle(
        self, messages: Floats, unary: Floats, tables: Floats, tolerance: float, clock: Clock
    ) -> tuple:
        """In several calls if one might pass the deadline."""
        left, links = _SWEEPS, len(self.network.link_entry) + 1000
        while True:
            clock.check()
            budget = pace.affordable(clock, "bp", links, left)
            given = messages, unary, tables, self.network, np.float64(_RATE), budget, np.float64(tolerance)
            messages, residual, value, slopes = engine.run(clock, bethe.slopes, *given)
            left -= int(budget)
            if not (left and residual > tolerance):
                return messages, residual, value, slopes

    def at(
        self, weights: Floats, messages: Floats, tolerance: float, clock: Clock
    ) -> tuple[float, Floats, Floats, float]:
        """The estimate, the expected counts, the new messages and their residual."""
        constant, counts, arguments = 0.0, np.zeros(len(weights)), []
        for own, values, repeats in self.parts:
            potentials = potentials_of(own.forms, np.append(weights, values[len(weights) :]))
            constant += repeats * potentials[own.lifted.constant]
            arguments.append(own.arguments(potentials, xp=np)[:2])
        unary, tables = zip(*arguments, strict=True)
        messages, residual, value, slopes = self._settle(
            messages, join(unary, float), join(tables, float), tolerance, clock
        )
        by_state, by_entry = map(_split_like, slopes, (unary, tables))
        for (own, _, repeats), *slope in zip(self.parts, by_state, by_entry, strict=True):
            forms = np.append(own.entry_forms, own.lifted.constant)
            by_form = totals(forms, np.append(join(slope, float), repeats), own.forms.shape[0])
            counts += (own.forms.T @ by_form)[: len(weights)]
        return float(value + constant), counts, messages, residual


def _split_like(joined: Floats, parts: Sequence[Floats]) -> list[Floats]:
    return np.split(joined, np.cumsum([len(part) for part in parts[:-1]], dtype=int))


class BetheLikelihood:
    """Of some training data.

    Attributes:
        has_settled: Whether the latest fit's messages had.
        is_false: Whether they settled on a likelihood above 1, which shows that they miss where the mass is.
    """

    def __init__(self, training: Training, clock: Clock) -> None:
        self.training, self.clock, self.steps = training, clock, 0
        self.has_settled = self.is_false = False
        self.estimate = _Estimate(training.free + [(work, -n) for work, n in training.hidden], clock)
        self.counts, self.offset = training.score

    def _loss(self, weights: Floats, messages: Floats, tolerance: float = _TOLERANCE) -> _Loss:
        """The sweeps start from these messages."""
        self.steps += 1
        penalty, pull = self.training.penalty(weights)
        estimate, expected, messages, residual = self.estimate.at(weights, messages, tolerance, self.clock)
        value = penalty + estimate - self.offset - self.counts @ weights
        gradient = (pull + expected - self.counts) * self.training.movable
        return _Loss(weights, float(value), gradient, messages, bool(residual < _SETTLED))

    def _confirmed(self, loss: _Loss) -> _Loss:
        """After more sweeps, if the messages still move: they may be on their way to a far higher loss."""
        return loss if loss.settled else self._loss(loss.weights, loss.messages)

    def _beginning(self, start: Fit | None) -> tuple[_Loss, Floats]:
        """The first loss, and the curvature there."""
        if start and start.curvature:
            return self._loss(start.weights, self.estimate.fresh), start.curvature()
        weights = np.asarray(self.training.model.weights, np.float64)
        messages = self._loss(weights, self.estimate.fresh, _FOR_DIFFERENCES).messages
        curvature = by_differences(
            lambda there: self._loss(there, messages, _FOR_DIFFERENCES).gradient, weights
        )
        return self._loss(weights, messages), curvature

    def _errors(self, here: _Loss, clock: Clock) -> Floats:
        """From Bethe's own curvature, which is the covariance of the counts by linear response."""

        def settled(weights: Floats, messages: Floats) -> tuple[Floats, Floats]:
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
        here = self._confirmed(here)
        trusted = here.value  # the start's loss, or the latest whose messages settled
        basis = whitening(curvature, self.training.movable)
        basis = basis if basis.ndim == 2 else sparse.diags_array(basis)
        point, directions, has_jumped = np.zeros(len(here.weights)), _Directions(self.clock), False

        def fit(converged: bool) -> Fit:
            errors = partial(self._errors, here)
            return Fit("bethe", False, here.weights, -here.value, self.steps, errors, converged)

        for _ in range(_MOST_STEPS):
            trusted = here.value if here.settled else trusted
            self.has_settled = here.settled
            self.is_false = here.settled and here.value < self.training.penalty(here.weights)[0] - _SMALL_GAIN
            yield fit(converged=False)
            slope = basis.T @ here.gradient
            move = -directions.ascent(slope, point)
            if -(slope @ move) < _SMALL_GAIN:
                yield fit(converged=here.settled and not self.is_false)
                return
            move *= min(1.0, _LONGEST / np.abs(basis @ move).max())
            for _ in range(_HALVINGS):
                # Among several fixed points, kept messages would follow one that inference does not reach.
                messages = self.estimate.fresh if has_jumped else here.messages
                tried = self._loss(here.weights + basis @ move, messages)
                if tried.value < here.value:
                    tried = self._confirmed(tried)
                    if tried.value < trusted:
                        break
                    has_jumped = True
                move /= 4
            else:
                return
            point, here = point + move, tried
