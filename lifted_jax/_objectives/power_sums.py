"""The kernel: w·log Σ exp(t/w) for a window of rows, and its gradients, in two layouts.

`reduce` gives the rows' values and *odds*, from which `condition` gives the entries' beliefs and
the rows' entropies, each times its row's mass.
"""

import functools
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from lifted_jax._runtime.indexing import IN_BOUNDS, add, get

ByEntry = Float[Array, " entries"]
ByRow = Float[Array, " rows"]
Odds = Float[Array, " odds"]  # by entry or by row, as the layout has them

# exp underflows to exactly 0 here, and 0 times this is 0 where 0 times -inf is not.
UNDERFLOW = -1e150


class RaggedRows(eqx.Module):
    """Rows of any lengths, end to end. The odds are each entry's log probability within its row."""

    used: Bool[Array, " entries"]
    row: Int[Array, " entries"]

    def reduce(self, entries: ByEntry, weight: ByRow) -> tuple[ByRow, Odds]:
        candidates = jnp.where(self.used, lax.stop_gradient(entries), -jnp.inf)
        top = jnp.full_like(weight, -jnp.inf).at[self.row].max(candidates, mode=IN_BOUNDS)
        top = jnp.where(top == -jnp.inf, 0.0, top)
        scaled = jnp.where(self.used, entries - get(top, self.row), -1.0) / get(weight, self.row)
        scaled = jnp.where(self.used & ~(scaled < UNDERFLOW), scaled, UNDERFLOW)
        total = add(jnp.zeros_like(weight), self.row, jnp.exp(scaled))
        log_total = jnp.log(jnp.where(total == 0, 1.0, total))
        return top + weight * log_total, scaled - get(log_total, self.row)

    def condition(self, odds: Odds, mass: ByRow) -> tuple[ByEntry, ByRow]:
        belief = jnp.where(self.used, get(mass, self.row) * jnp.exp(odds), 0.0)
        return belief, add(jnp.zeros_like(mass), self.row, -belief * odds)


def _small_log1p(x: Array) -> Array:
    """The series of 2 artanh z, which is exact in float64 for x from 0 to 1. A CPU takes logs one at a time."""
    z = x / (2 + x)
    return z * functools.reduce(lambda tail, k: tail * (z * z) + 2 / k, range(31, 0, -2), 2 / 33)


def log_odds(first: Array, second: Array, weight: Array) -> Odds:
    """The log-odds of the second of two entries, in a power sum with this weight."""
    return jnp.clip((second - first) / weight, UNDERFLOW, -UNDERFLOW)


class Bernoulli(NamedTuple):
    """Distributions on two states, which take one exponential each and no logarithm.

    Choosing by the sign of the odds, unlike abs and max, keeps the right derivatives at a tie.
    """

    odds: Odds
    ratio: Array  # of the smaller probability to the larger
    log_total: Array  # log(1 + ratio)

    @staticmethod
    def of(odds: Odds) -> "Bernoulli":
        ratio = jnp.exp(jnp.where(odds > 0, -odds, odds))
        return Bernoulli(odds, ratio, _small_log1p(ratio))

    def power_sum(self, first: Array, second: Array, weight: Array) -> Array:
        """The power sum of the entries that gave these odds."""
        return jnp.where(self.odds > 0, second, first) + weight * self.log_total

    def log_probabilities(self) -> Float[Array, "2 ..."]:
        odds = self.odds
        return jnp.stack([jnp.where(odds > 0, -odds, 0.0), jnp.where(odds > 0, 0.0, odds)]) - self.log_total

    def scaled(self, mass: Array) -> tuple[Array, Array, Array]:
        """The first state's probability, the second's and the entropy, each times the mass."""
        odds = self.odds
        likely = mass / (1 + self.ratio)
        other = likely * self.ratio
        entropy = mass * self.log_total - other * jnp.where(odds > 0, -odds, odds)
        return jnp.where(odds > 0, other, likely), jnp.where(odds > 0, likely, other), entropy


class Paired(eqx.Module):
    """Rows of one or two entries: all the first ones, then the second. The odds are each row's log-odds."""

    used: Bool[Array, " rows"]
    has_second: Bool[Array, " rows"]

    def reduce(self, entries: ByEntry, weight: ByRow) -> tuple[ByRow, Odds]:
        first, second = jnp.split(entries, 2)
        odds = log_odds(first, jnp.where(self.has_second, second, first), weight)
        odds = jnp.where(self.has_second, odds, UNDERFLOW)
        return Bernoulli.of(odds).power_sum(first, second, weight), odds

    def condition(self, odds: Odds, mass: ByRow) -> tuple[ByEntry, ByRow]:
        *beliefs, entropy = Bernoulli.of(odds).scaled(jnp.where(self.used, mass, 0.0))
        return jnp.concatenate(beliefs), entropy
