"""Maximising a bound on the likelihood in rounds, with the structures refined between them."""

import numbers
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import optax

from lifted_jax._errors import InputError, check_number
from lifted_jax._formats.query import items
from lifted_jax._ground.grounding import ground
from lifted_jax._learn.batch import Batch
from lifted_jax._learn.training_set import Example, training_set
from lifted_jax._methods.catalogue import check_method
from lifted_jax._methods.options import check_optimizer
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import Model
from lifted_jax._models.theory import Theory
from lifted_jax._objectives import likelihood
from lifted_jax._objectives.phase import Optimizer
from lifted_jax._progress import progress_bar
from lifted_jax._public.models import as_module
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._solve.solver import Method

_PHASE = 200  # evaluations
_USER_STEPS = 50  # between looks at the progress


@dataclass(frozen=True)
class Fit:
    """The learned model at one stage of training."""

    model: MLN
    log_likelihood: float  # with the prior; a lower bound unless `exact`, or an estimate with hidden atoms
    exact: bool
    converged: bool


def learn(
    model: MLN,
    databases: Any,
    *,
    query: str | Iterable[str] | None = None,
    generative: bool = False,
    prior: float | None = None,
    unit_clauses: bool = True,
    method: Any = None,
    optimizer: Optimizer = None,
    time_limit: float = 60.0,
    seed: int = 0,
    progress: bool = False,
) -> MLN:
    """The model with the weights that maximise a bound on the likelihood of the databases.

    Args:
        model: Its formulas need no weights. `+` ranges over the constants of all the databases.
        databases: Separate worlds. Each is a path, a list of paths to merge, a mapping from
            predicates to their true atoms, or an `MLN` with evidence. Unlisted atoms are false,
            unless the model was read with their predicate `open`, which makes them hidden.
        query: The predicates to predict from the others.
        generative: Models all predicates that are not declared closed. This needs no query.
        prior: The standard deviation of a Gaussian prior round 0 on each weight, or infinity for
            none. By default 2, or 100 if generative, as in Alchemy.
        unit_clauses: Whether to add a formula for the base rate of each predicted predicate.
        method: What bounds ln Z.
        optimizer: Any Optax transformation, for the loss per ground atom. By default, L-BFGS moves
            the weights and the variational parameters together.
        time_limit: Seconds from this call.
        progress: Whether to show a progress bar.
    """
    clock = Clock(time_limit)
    stages = fits(model, databases, query, generative, prior, unit_clauses, method, optimizer, seed, clock)
    return as_module(follow(stages, clock, progress).model)


def follow(stages: Iterator[Fit], clock: Clock, shown: bool | None) -> Fit:
    """The last fit, with a progress bar on the way to it."""
    with progress_bar(clock, shown) as show:
        for fit in stages:
            show(f"log-likelihood {fit.log_likelihood:.3f}")
        return fit  # pyright: ignore[reportPossiblyUnboundVariable]


def fits(
    model: Model,
    databases: Any,
    query: str | Iterable[str] | None,
    generative: bool,
    prior: float | None,
    unit_clauses: bool,
    method: Any,
    optimizer: Optimizer,
    seed: int,
    clock: Clock,
) -> Iterator[Fit]:
    """Checks the arguments of `learn`, and gives a fit after each phase. There is at least one."""
    if not isinstance(model, MLN):
        raise InputError(
            "only a Markov logic network can be learned; train a factor graph through log_partition"
        )
    if prior is None:
        prior = 100.0 if generative else 2.0
    check_number("the time limit", clock.limit, 0)
    check_number("the seed", seed, 0, numbers.Integral)
    check_number("the prior's standard deviation", prior, 1e-9)
    check_optimizer(optimizer)
    method = check_method(method, "sum")
    learned = _predicted(model._theory, query, generative)
    databases = [databases] if isinstance(databases, str | os.PathLike | Mapping | MLN) else list(databases)
    if not databases:
        raise InputError("there is no database to learn from (-t)")
    with clock.timing("read"):
        model, examples = training_set(model, databases, learned, unit_clauses)
    if not len(model.weights):
        raise InputError("the model has no soft formula to learn a weight for")
    optimizer = optimizer and optax.with_extra_args_support(optimizer)
    return _Learner(model, examples, method, optimizer, prior**-2.0, seed, clock).fits()


def _predicted(theory: Theory, query: str | Iterable[str] | None, generative: bool) -> list[str]:
    """The predicates to predict, in the order of their declarations."""
    if query is None:
        names = {atom.predicate for atom in theory.query or ()}
    else:
        names = {theory.predicate(name).name for name in items(query)}
    if generative:
        starred = {name for name, predicate in theory.predicates.items() if predicate.starred}
        names |= set(theory.predicates) - (starred - theory.declared_open) - theory.declared_closed
    if not names:
        raise InputError("name the predicates to predict (-q), or learn all of them (--generative)")
    if both := names & theory.declared_closed:
        raise InputError(f"{min(both)} cannot be both predicted and closed")
    return [name for name in theory.predicates if name in names]


@dataclass(eq=False)
class _Learner:
    """A training run. With hidden atoms, the data's counts are expectations, renewed each phase as in EM."""

    model: MLN
    examples: list[Example]
    method: Method
    optimizer: Any
    precision: float  # of the prior
    seed: int
    clock: Clock
    state: Any = None  # of the optimizer

    def _prepare(self) -> None:
        """Counts the fully observed examples, and makes batches of the models that need inference."""
        count = len(self.model.weights)
        hidden = []
        self.counts, self.offset = np.zeros(count), 0.0
        for example in self.examples:
            graph = ground(example.clamped, None, self.clock)
            if len(graph.sizes):
                hidden.append(example.clamped)
                continue
            form = graph.forms[[graph.constant]].toarray()[0]
            self.counts += form[:count]
            self.offset += form[count:-1] @ np.concatenate([*map(np.ravel, example.clamped._parts()[1:])])
        self.free = Batch([example.free for example in self.examples], self.method, self.seed)
        self.hidden = Batch(hidden, self.method, self.seed) if hidden else None
        self.movable = np.array([not each.fixed for each in self.model._theory.formulas if not each.hard])
        # Without hidden atoms the loss is convex, and 0 is the start that coarse structures fit best.
        self.weights = np.asarray(self.model.weights, np.float64) * (bool(hidden) | ~self.movable)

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
            basis = free.basis(self.weights, self.precision, self.movable, clock)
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

    def _rounds(self) -> Iterator[Fit]:
        """Refines the structures and optimises on them, until that gains nothing."""
        clock = self.clock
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
                model = self.model.with_weights(self.weights)
                yield Fit(model, value, exact, converged=False)
                # A finer structure is only worth starting if there is time to optimise on it.
                refinable = not exact and clock.remaining > max(0.3 * clock.limit, 2500 * self.free.seconds)
                slowing = gain < max(0.1 * first_gain, 1e-2) < np.inf
                if abs(gain) <= 1e-7 + 1e-12 * abs(value) or (refinable and slowing):
                    break
            if not refinable or (self.free.cost == cost and value - last_round < 1e-3):
                yield Fit(model, value, exact, converged=True)
                return
            last_round = value

    def fits(self) -> Iterator[Fit]:
        """The fits of all the rounds. Out of time or interrupted, it ends with the latest weights."""
        fit = None
        try:
            self._prepare()
            for fit in self._rounds():
                yield fit
        except (OutOfTime, KeyboardInterrupt) as stop:
            if fit is None and isinstance(stop, KeyboardInterrupt):
                raise
            if fit is None:
                raise InputError("the time ran out before the first step; raise --time-limit") from None
            yield Fit(self.model.with_weights(self.weights), fit.log_likelihood, fit.exact, converged=False)
