"""Sequential importance sampling of matchings: the rows choose in turn among the columns that are left."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Floats, Ints
from lifted_jax._methods.exclusion.matching import Bipartite
from lifted_jax._methods.exclusion.scaling import Scaled, sharpening
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning

_LEAST_LOG = -200.0  # of a probability in the guide
_LAST_CHANCE = math.exp(-400.0)  # stands for what later rows can give a column that they cannot take


class Draws(NamedTuple):
    """The edge of each row in each draw, and log weights whose exponentials have the mean Z."""

    chosen: Ints
    log_weights: Floats


def effective_size(log_weights: Floats) -> float:
    """How many independent draws some weighted ones are worth."""
    if (top := log_weights.max(initial=-np.inf)) == -np.inf:
        return 0.0
    weights = np.exp(log_weights - top)
    return float(weights.sum() ** 2 / (weights @ weights))


def is_futile(effective: float, count: int) -> bool:
    """Whether so few of `count` draws hold the weight that more would not help."""
    return effective < tuning.LEAST_EFFECTIVE_SHARE * count or (
        count >= tuning.TRIAL_MATCHINGS and effective < 1.5
    )


@dataclass(frozen=True, eq=False)
class Proposal:
    """A row takes a free column in proportion to the `odds` of their edge.

    Those are its scaled weight, over the probability that the column has left for later rows or for none.
    """

    graph: Bipartite
    odds: Floats

    @staticmethod
    def of(graph: Bipartite, scaled: Scaled) -> "Proposal":
        logs = scaled.logs.clip(_LEAST_LOG)
        chances, odds = np.exp(logs), np.exp(logs - sharpening(logs))
        left = np.where(graph.optional, np.exp((-1 - scaled.prices).clip(_LEAST_LOG, 0.0)), _LAST_CHANCE)
        for start, end in zip(graph.first[-2::-1].tolist(), graph.first[:0:-1].tolist(), strict=True):
            odds[start:end] /= left[graph.column[start:end]]
            left[graph.column[start:end]] += chances[start:end]
        return Proposal(graph, odds)

    @property
    def batch(self) -> int:
        """The draws that are made at once."""
        return int(np.clip(tuning.MATCHING_BATCH_ENTRIES // len(self.odds), *tuning.MATCHING_BATCH))

    def draws(self, count: int, rng: np.random.Generator, clock: Clock) -> Draws:
        graph, every = self.graph, np.arange(count)
        is_free, chosen = np.ones((count, graph.columns), bool), np.empty((graph.rows, count), np.int32)
        gains, log_weights = graph.score - np.log(self.odds), np.zeros(count)
        for row, (start, end) in enumerate(
            zip(graph.first[:-1].tolist(), graph.first[1:].tolist(), strict=True)
        ):
            clock.check()
            running = (is_free.take(graph.column[start:end], axis=1) * self.odds[start:end]).cumsum(1)
            total = running[:, -1]
            edge = chosen[row] = start + (running > (rng.random(count) * total)[:, None]).argmax(1)
            is_free[every, graph.column[edge]] = False
            with np.errstate(divide="ignore"):  # A row with no free column ends its draw.
                log_weights += gains[edge] + np.log(total)
            if log_weights.max() == -np.inf:
                return Draws(np.zeros((count, graph.rows), np.int32), log_weights)
        log_weights[(is_free & ~graph.optional).any(1)] = -np.inf
        return Draws(chosen.T, log_weights)
