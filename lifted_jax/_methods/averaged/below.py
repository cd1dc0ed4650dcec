"""What the averaged model shows of ln Z from within: Jensen's lower bound, and an estimate from its exact samples."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax

from lifted_jax._arrays import Floats, Ints, find
from lifted_jax._buckets.tallies import Tally
from lifted_jax._choosers import Random
from lifted_jax._methods.averaged.model import Averaged, Solved, Value
from lifted_jax._numerics import allowance, precision
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning

_FAINT = 1e-7  # Running totals that are less likely are left out, which only lowers Z.
_LEAST_MASS = (
    0.25  # A count that keeps a smaller share of its weight is left out too, since it is divided by that.
)
_LEAST_EFFECTIVE = 100  # samples, with which importance weights are trusted


class _Given(NamedTuple):
    """For some `states` of a class's variable: the `mass` that is kept, and the class's means of u and ½ uᵀRu."""

    states: Ints
    mass: Floats
    means: Floats
    within: Floats


def _coordinates(model: Averaged, tally: Tally) -> Ints:
    digits = model.form.states - 1
    return (tally.members[:, None] * digits + np.arange(digits)).ravel()


def _given_counts(model: Averaged, centre: Floats, tally: Tally, of_counts: Floats, clock: Clock) -> _Given:
    """Carries the moments forward along the likely running totals. Each step takes a mean of the one before."""
    likely = [np.flatnonzero(joint.sum(0) > _FAINT) for joint in tally.backwards(of_counts, clock)][::-1]
    own, digits = _coordinates(model, tally), model.form.states - 1
    remainder = model.remainder[np.ix_(own, own)]
    totals, mass, within, means = np.zeros(1, np.int64), np.ones(1), np.zeros(1), np.zeros((1, 0))
    for position, (variable, reached) in enumerate(zip(tally.members, likely, strict=True)):
        clock.check()
        source = find(totals, reached[:, None] - tally.steps)
        share = np.where(source < 0, 0.0, tally.share(position, reached).T)
        apart, done = model.form.corners - centre[variable], position * digits
        fields = means @ remainder[done : done + digits, :done].T @ apart.T
        within = (share * (within[source] + fields[source, np.arange(len(apart))])).sum(1)
        weighed = share * mass[source]
        rows = np.arange(0, share.size + 1, len(apart))
        step = sparse.csr_array((share.ravel(), source.clip(0).ravel(), rows), (len(reached), len(totals)))
        totals, mass, means = reached, weighed.sum(1), np.hstack([step @ means, weighed @ apart])
    kept = mass > _LEAST_MASS
    states = find(tally.counts @ tally.steps, totals[kept])
    return _Given(states, mass[kept], means[kept] / mass[kept, None], within[kept] / mass[kept])


def jensen(model: Averaged, centre: Floats, solved: Solved, clock: Clock) -> Value:
    """A lower bound on ln Z, which adds the mean of ½ uᵀRu given the counts to each count's score.

    `solved` is the averaged model about the centre. Given the counts, classes are independent.
    """
    twins, graph = solved.twins, solved.twins.graph
    worst = Value(solved.value.value - model.remainder_size, solved.value.allowance)
    # The most that rounding has moved the probabilities of a class's states, in all.
    drift = allowance(
        8 * model.form.unary.size, 0.0, np.abs(model.about(centre)[1]).sum(), model.form.unary.size
    )
    if drift > 1e-3 or model.remainder_size < precision(0.0) / 4:
        return worst
    of_counts = twins.by_class(solved.solution.marginals(clock)[0])
    given = [
        _given_counts(model, centre, *each, clock) for each in zip(twins.tallies, of_counts, strict=True)
    ]
    forms, added = twins.by_class(graph.unary), np.zeros(len(twins.potentials))
    tables = {
        tuple(scope): block.templates[row]
        for block in graph.blocks
        for row, scope in enumerate(block.scopes.tolist())
    }
    added[graph.unary] = -np.inf
    for first, (tally, own) in enumerate(zip(twins.tallies, given, strict=True)):
        added[forms[first][own.states]] = np.log(own.mass) + own.within
        for second in range(first + 1, len(given)):
            between = model.remainder[
                np.ix_(_coordinates(model, tally), _coordinates(model, twins.tallies[second]))
            ]
            means = own.means @ between @ given[second].means.T
            if (first, second) in tables:
                added[tables[first, second][np.ix_(own.states, given[second].states)]] = means
            else:  # a new table would make the elimination dearer
                added[forms[first][own.states]] += means.min(1, initial=0.0)
    value, rounding, _ = solved.plan.on_host(twins.potentials + added, clock).value
    rounding += twins.allowance + 2 * drift * (1 + model.remainder_size) / _LEAST_MASS
    return Value(value, rounding) if value - rounding > worst.value else worst


class Sampled(NamedTuple):
    """An estimate of ln Z and the marginals, each with its standard error."""

    value: float
    error: float
    marginals: Floats
    marginals_error: float


def sampled(
    model: Averaged, centre: Floats, solved: Solved, rng: np.random.Generator, clock: Clock
) -> Sampled:
    """Corrects the averaged model's ln Z and marginals by the remainders of its samples."""
    count = int(np.clip(tuning.AVERAGED_PRODUCTS // model.remainder.size, *tuning.AVERAGED_SAMPLES))
    counts = solved.solution.states(Random((int(rng.integers(2**31)),)), np.arange(count), clock)
    worlds = solved.twins.worlds(counts, rng, clock)
    rest = model.remainders(worlds, centre)
    weights, value = softmax(rest), float(np.logaddexp.reduce(rest)) - math.log(count)
    excess = weights - 1 / count
    # A state that is too rare to be drawn can still move a result by about this.
    unseen = 4 * float(np.abs(model.remainder).max()) / count
    error = math.hypot(np.linalg.norm(excess), unseen)
    if weights @ weights > 1 / _LEAST_EFFECTIVE:
        # The weights now fall short, and two cumulants do not, but nothing measures the later ones.
        second = float(rest.mean() + rest.var() / 2)
        value, error = second, math.hypot(error, second - value, rest.var() / math.sqrt(2 * count))

    marginals = solved.marginals(clock)
    shift, noise = np.zeros_like(marginals), 0.0
    for state, own in enumerate(marginals.T):
        apart = (worlds == state) - own[:, None]
        shift[:, state] = apart @ excess
        noise += float((np.square(apart) @ np.square(excess)).sum()) / shift.size
    # James and Stein's factor keeps as much of the shift as is not noise.
    marginals = (marginals + shift * max(1 - noise / max(np.square(shift).mean(), 1e-300), 0.0)).clip(0)
    marginals /= marginals.sum(1, keepdims=True)
    return Sampled(solved.value.value + value, error, marginals, math.hypot(math.sqrt(noise), unseen))
