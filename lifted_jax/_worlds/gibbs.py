"""Samples from chains on the ground graph: as they are if they mix, and otherwise after tempering."""

import contextlib
from collections.abc import Callable

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, runs
from lifted_jax._errors import LimitError, argument, warn, within_limits
from lifted_jax._ground.graph import Graph
from lifted_jax._methods.search.sampler import Sampler, has_time_to_compile
from lifted_jax._program.logs import drawn, softmax
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._solve import tuning
from lifted_jax._solve.beliefs import Beliefs
from lifted_jax._solve.problem import Problem, Workspace
from lifted_jax._worlds.chains import Draws, Trial, at_most, thinned, tried
from lifted_jax._worlds.ground_chains import GroundChains, batch_width, first_states, swept_graph
from lifted_jax._worlds.reading import state_type
from lifted_jax._worlds.tempered import tempered_states
from lifted_jax._worlds.ties import Tied

_SURELY_MOVED = 20  # samples that should have had another state


def _by_state(work: Workspace, marginals: Beliefs, clock: Clock) -> Floats:
    """Lays out the marginals of any run by state of the ground graph. They are even for a variable with no name."""
    graph = work.graph(clock)
    found = np.repeat(1 / graph.sizes, graph.sizes)
    end = work.atoms.end_key if work.atoms else len(work.model.domain_sizes)  # pyright: ignore
    for kind, name in enumerate(work.atoms.families if work.atoms else [None]):
        own = np.flatnonzero((graph.kinds == kind) & (graph.keys < end))
        if len(own):
            places = runs(marginals.layout.first_state(name, graph.keys[own]), graph.sizes[own])[1]
            found[runs(graph.first_state[own], graph.sizes[own])[1]] = marginals.probabilities[places]
    return np.nan_to_num(found).clip(0)


def refreshed(work: Workspace, samples: Ints, clock: Clock) -> Ints:
    """Gives each sample some sweeps of its own, as far as time allows. That parts those with a common past."""
    if not Sampler.suits(graph := swept_graph(work, clock)):
        return samples
    with contextlib.suppress(OutOfTime):
        chains = GroundChains(
            Sampler(graph, work.potentials(graph), clock, has_time_to_compile(clock)), samples, work.rng(1)
        )
        samples = chains.states  # which change in place
        chains.add_leaps(clock)
        chains.advance(at_most(2 * tuning.FIRST_SPACING, clock.remaining / chains.seconds(clock) / 2), clock)
    return samples


def gibbs_samples(
    work: Workspace, count: int, marginals: Callable[[], Beliefs | None] | None, clock: Clock
) -> tuple[Draws, str] | None:
    """Samples by variable of the ground graph, and their source.

    Chains that neither mix nor can be tempered start from the `marginals`, or without those there are no samples.
    From a random start, a large model's chain may stay in a phase of no weight, so that start is a last resort.
    """
    graph = swept_graph(work, clock)
    tied = Tied.of(graph, work.potentials(graph))

    def guess() -> Floats | None:
        if marginals is None or (beliefs := marginals()) is None:
            return None
        found = _by_state(work, beliefs, clock)
        return tied.of_leaders(found) if tied else found

    own = Workspace(Problem(tied.model, seed=work.problem.seed, ties="identity")) if tied else work
    if (found := _drawn(own, count, marginals and guess, clock)) is None or tied is None:
        return found
    return Draws(tied.spread(found[0].states), found[0].effective), found[1]


def _drawn(
    work: Workspace, count: int, guess: Callable[[], Floats | None] | None, clock: Clock
) -> tuple[Draws, str] | None:
    graph, rng = swept_graph(work, clock), work.rng(1)
    potentials = work.potentials(graph)
    if not graph.blocks:  # the ties were all that joined the variables
        unary = np.full((graph.sizes.max(), len(graph.sizes)), -np.inf)
        unary[runs(0, graph.sizes)[::-1]] = potentials[graph.unary]
        shares = softmax(unary)
        states = np.column_stack([drawn(shares, rng).astype(state_type(graph.sizes)) for _ in range(count)])
        return Draws(states, count), "gibbs"
    if not Sampler.suits(graph):
        raise LimitError(
            "Gibbs sampling cannot take a wide clause, or very unequal tables, with variables of many states"
        )
    sampler = Sampler(graph, potentials, clock, has_time_to_compile(clock))
    width = batch_width(sampler, max(tuning.TRIAL_CHAINS, count // (4 * tuning.TRIAL_ROUNDS)))
    # Any states show the pace, but only possible ones can be tried.
    seconds = GroundChains(sampler, np.zeros((len(graph.sizes), width), np.int64), rng).seconds(clock)
    brief, first = clock.part(tuning.TRIAL_SHARE), None
    if 3 * tuning.TRIAL_ROUNDS * tuning.FIRST_SPACING * seconds < brief.remaining:
        with contextlib.suppress(OutOfTime):
            first = within_limits(first_states, work, None, width, brief)
    if isinstance(first, np.ndarray):
        chains = GroundChains(sampler, first, rng)
        if (trial := tried(chains, brief)).mixes:
            return thinned(chains, count, trial, clock), "gibbs"
    if found := tempered_states(sampler, count, seconds / width, rng, clock):
        chains = GroundChains(sampler, found[0], rng, found[1])
        chains.add_leaps(clock)
        return thinned(chains, count, Trial(), clock), "tempered"
    if guess is None:
        return None
    marginals = guess()
    chains = GroundChains(sampler, first_states(work, marginals, width, clock), rng)
    first, draws = (
        chains.states.copy(),
        thinned(chains, count, tried(chains, clock.part(tuning.TRIAL_SHARE)), clock),
    )
    if marginals is None:
        cause = "there was no time to find where the chains should start, so they may not weigh the modes"
        warn(f"{cause}; raise {argument('time_limit')}", "the samples")
    elif not np.isfinite(potentials).all():
        moved = (draws.states != first[:, np.arange(count) % width]).any(1)
        _warn_if_stuck(graph, moved, marginals[: len(graph.unary)], count)
    return draws, "gibbs"


def _warn_if_stuck(graph: Graph, moved: Bools, marginals: Floats, count: int) -> None:
    elsewhere = 1 - np.maximum.reduceat(marginals, graph.first_state[:-1])
    if stuck := int((~moved & (elsewhere * count > _SURELY_MOVED)).sum()):
        cause = f"hard constraints kept Gibbs sampling from changing {stuck:,} variables"
        warn(f"{cause}; a beam may move them, if you raise {argument('time_limit')}", "the samples")
