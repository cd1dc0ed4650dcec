"""Worlds of a model whose whole interaction is nested groups: each count is shared between its two parts.

It runs on NumPy arrays, for `sample` and the best few worlds, and on traced ones, for a layer.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lifted_jax._arrays import Ints, find, join
from lifted_jax._objectives.counts.levels import Forest
from lifted_jax._objectives.counts.network import CountNetwork

# It chooses an option for each item and world. Its scores are by item, by world or for all alike, and by option.
Pick = Callable[[Any], Any]


class UpwardTables(NamedTuple):
    """What the upward pass leaves for decoding.

    Attributes:
        fields: Each variable's scores, with the factors that hang from it summed out.
        joined: For each level, the tables of its short parts, of its long ones and of its roots.
    """

    potentials: Any
    fields: Any
    joined: list[Any]


def decode(
    network: CountNetwork, forest: Forest, tables: UpwardTables, pick: Pick, worlds: int, xp: Any
) -> Any:
    """The state of each variable in each of so many worlds. `xp` is NumPy or jax.numpy."""
    potentials, fields, joined = tables
    levels = (*forest.direct, *forest.tilted)
    counts, of_groups = xp.zeros((levels[-1].roots, worlds), int), []
    for level, (short, long, roots) in zip(reversed(levels), reversed(joined), strict=True):
        counts = _put(counts, slice(level.roots), pick(roots.T[:, None]))
        of_groups.append(counts[: level.complete])
        # The padding stands for the counts that the long part cannot have.
        padded = xp.pad(long.T, ((0, 0), (len(short), len(short))), constant_values=-np.inf)
        rest = len(short) + counts[..., None] - xp.arange(len(short))
        taken = pick(short.T[:, None] + padded[xp.arange(len(counts))[:, None, None], rest])
        # A root of the level before is neither part, and gets its count next.
        is_long, item = level.target[:, None] >= len(counts), level.target % len(counts)
        counts = xp.where(is_long, counts[item] - taken[item], taken[item])

    states = _put(xp.zeros((network.variables, worlds), int), forest.leaves, counts)
    alone = np.setdiff1d(np.flatnonzero(network.copies), forest.leaves)
    states = _put(states, alone, pick(fields.T[alone, None]))

    # A gate has a row for each count of its group.
    first = np.flatnonzero(network.entry_count[network.gate_entry] == 0)
    first_entries: Ints = join(level.first_entry for level in reversed(levels))
    order = np.argsort(first_entries)
    group = order[find(first_entries[order], np.asarray(network.gate_entry)[first])]
    gates, rows = network.gate_variable[first], first[:, None] + xp.vstack(of_groups)[group]
    states = _put(states, gates, pick(fields.T[gates, None] + potentials[network.gates.T][rows]))

    for factors in reversed(network.dangling):
        scopes, scores = factors.scopes, potentials[factors.forms]
        for axis in range(1, len(scopes)):
            scores = scores + factors.along(fields[:, scopes[axis]], axis)
        scores = scores.reshape(2, -1, scores.shape[-1]).transpose(2, 0, 1)
        joint = pick(scores[xp.arange(len(scores))[:, None], states[scopes[0]]])
        states = _put(states, scopes[1:], xp.stack(xp.unravel_index(joint, (2,) * (len(scopes) - 1))))
    return states


def _put(array: Any, index: Any, values: Any) -> Any:
    if not isinstance(array, np.ndarray):
        return array.at[index].set(values)
    array[index] = values
    return array
