"""Samples from the paths of a beam, which keep the hard constraints however they are tied together."""

import contextlib

import numpy as np

from lifted_jax._buckets.beam import search
from lifted_jax._errors import Refusal, within_limits
from lifted_jax._methods.search.beams import Beam
from lifted_jax._methods.search.samples import Pool
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._solve.problem import Workspace
from lifted_jax._solve.solver import Progress
from lifted_jax._worlds.chains import Draws

_BEAM_SHARE = 0.25  # of the time limit
_BEAM_ROUNDS = 5


def beam_samples(work: Workspace, count: int, clock: Clock) -> tuple[Draws, bool] | None:
    """Draws a beam's samples, by variable of the ground graph.

    It also says whether they are exact, as they are if the beam dropped nothing.
    """
    beam, growing = Beam(), Clock(_BEAM_SHARE * clock.limit, clock.start, clock.now)
    state = within_limits(beam.init, work, clock)
    if isinstance(state, Refusal):
        return None
    with contextlib.suppress(OutOfTime):
        for round in range(_BEAM_ROUNDS):
            step = within_limits(beam.step, state, work, Progress(), growing if round else clock)
            if isinstance(step, Refusal):
                return None
            state = step.state
            if step.bounds.meet:
                break
    if state.guide is None:
        raise OutOfTime
    tree, rng = state.guide.tree, work.rng()
    found = search(tree, state.guide.components, state.width, count, rng, clock)
    if found.states is None:
        return None
    simplified = work.simplified(clock)
    states = simplified.extend(tree.complete(found.states, rng, clock)[0], None, rng, clock)[0]
    exact = tree.accurate and found.upper - found.lower + simplified.slack <= 1e-6
    effective = Pool().with_beam(found.estimate, found.variance, np.zeros(0), count).weight
    return Draws(states[: len(work.graph(clock).sizes)], count if exact else max(effective, 1.0)), exact
