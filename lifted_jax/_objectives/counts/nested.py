"""ln Z where one forest holds every group, and nothing else joins the variables."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from lifted_jax._objectives.counts.convolution import log_total
from lifted_jax._objectives.counts.forest import ABOVE, BELOW, joined_levels, log_partition, total_of
from lifted_jax._objectives.counts.levels import Entries, Forest
from lifted_jax._objectives.counts.network import CountNetwork, CountNumbers
from lifted_jax._objectives.summation import accurate_sum

FROZEN = 1e30  # an inverse temperature at which no entropy is left, so that a sum of scores is their maximum


def _entries(network: CountNetwork, numbers: CountNumbers) -> Entries:
    count, group = network.entry_count, network.entry_group
    return numbers.entries + (numbers.squares[group] * count + numbers.slopes[group]) * count


def _rest(network: CountNetwork, forest: Forest, numbers: CountNumbers) -> Array:
    alone = (network.copies * log_total(numbers.fields)).at[forest.leaves].set(0.0)
    return numbers.constant + accurate_sum(alone)


def bounds(network: CountNetwork, forest: Forest, numbers: CountNumbers, sides: Sequence[int]) -> list[Array]:
    """A bound from each of the sides. They are equal, and exact, if the forest has no tilted level."""
    rest = _rest(network, forest, numbers)
    return [
        rest + value for value in log_partition(forest, numbers.fields, _entries(network, numbers), sides)
    ]


def tables(
    network: CountNetwork, forest: Forest, potentials: Array
) -> tuple[list[Array], Array, Array, list[tuple]]:
    """Computes both bounds and their magnitude, with the fields and tables of the lower one, for decoding worlds."""
    numbers = CountNumbers.of(network, potentials, jnp.zeros(2 * network.variables))
    sides = joined_levels(forest, numbers.fields, _entries(network, numbers), [BELOW, ABOVE])
    values = [_rest(network, forest, numbers) + total_of(levels) for levels in sides]
    return values, numbers.magnitude, numbers.fields, list(map(tuple, sides[0]))
