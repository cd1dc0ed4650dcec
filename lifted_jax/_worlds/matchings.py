"""Worlds of a bipartite matching, drawn by weight from sequential importance samples."""

from functools import partial

import numpy as np

from lifted_jax._methods.exclusion.sequential import Proposal, effective_size, is_futile
from lifted_jax._methods.exclusion.stage import Parts, guide
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning
from lifted_jax._solve.problem import Workspace
from lifted_jax._worlds.reading import Worlds, check_size


def matched_worlds(work: Workspace, count: int, clock: Clock) -> tuple[Worlds, float] | None:
    """Samples and their effective count, unless a few draws hold all the weight.

    Each sample is a reservoir of one, so the draws need not be kept.
    """
    model, best, core = Parts.of(work, clock)
    check_size(count, model.graph.rows)
    chosen = np.tile(best.chosen.astype(np.int32), (count, 1))
    if not core.graph.rows:
        return partial(model.read, chosen), float(count)
    proposal, rng = Proposal.of(core.graph, guide(work, clock)), work.rng()
    rows, until = model.graph.row[core.edges[core.best.chosen]], clock.elapsed + clock.remaining / 2
    log_weights, total, effective = np.zeros(0), -np.inf, 0.0
    while effective < tuning.MATCHINGS_PER_SAMPLE * count and clock.elapsed < until:
        draws = proposal.draws(proposal.batch, rng, clock)
        log_weights, own = np.append(log_weights, draws.log_weights), np.logaddexp.reduce(draws.log_weights)
        if own > -np.inf:
            total, weights = np.logaddexp(total, own), np.exp(draws.log_weights - draws.log_weights.max())
            replaced = np.flatnonzero(rng.random(count) < np.exp(own - total))
            picked = rng.choice(len(weights), len(replaced), p=weights / weights.sum())
            chosen[replaced[:, None], rows] = core.edges[draws.chosen[picked]]
        if is_futile(effective := effective_size(log_weights), len(log_weights)):
            return None
    return (partial(model.read, chosen), 1 / (1 / count + 1 / effective)) if effective else None
