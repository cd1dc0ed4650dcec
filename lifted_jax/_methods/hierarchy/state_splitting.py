"""Choosing finer groups of states (thesis section 6.5.2.2).

A group's entry in a region is the maximum of its states' rows, so merging costs nothing just where
the rows agree near the table's top. `objective` therefore clusters the rows of exp(table / temperature),
where the temperature is a fraction of the median distance of an entry from the top.
"""

import numpy as np

from lifted_jax._arrays import Floats, Ints
from lifted_jax._lift.splitting import best_cuts, project
from lifted_jax._methods.hierarchy.levels import RegionLevel

_FEATURES = 24  # of a random projection, which keeps the distances between states
_DEEPEST = 1e15  # keeps float32 from overflowing


def _features(level: RegionLevel, rng: np.random.Generator) -> Floats:
    """Each state's rows, projected at random."""
    features = np.zeros((level.region_graph.nodes, level.states, _FEATURES), np.float32)
    for scope, table in zip(level.region_graph.scopes, level.regions, strict=True):
        below = np.maximum(table - table.max(), -_DEEPEST).astype(np.float32)
        sample = below.ravel()[:: 1 + below.size // 500 * 2]
        median = np.median(np.append(sample[sample > level.floor / 1000], np.float64(0)))
        temperature = np.float32(1e-9 - 0.3 * median)
        soft = temperature * np.exp(np.maximum(below / temperature, -30))
        for axis, node in enumerate(scope):
            rows = np.moveaxis(soft, axis, 0).reshape(level.states, -1)
            rows = rows[:, :: 1 + rows.shape[1] // 1024]
            features[node] += rows @ (rng.random((rows.shape[1], _FEATURES), np.float32) - 0.5)
    return features


def finer_groups(level: RegionLevel, width: int, rule: str, rng: np.random.Generator) -> Ints:
    """Cuts each node's groups in two, the most promising first, until it has `width` or all are single."""
    if width >= level.real.sum(1).max():
        return np.cumsum(level.real, 1) - 1
    nodes = level.region_graph.nodes
    node, state = np.nonzero(level.real)
    group = level.group[node, state]
    if rule == "objective":
        features = _features(level, rng)[node, state].astype(np.float64)
        features[:, 0] += 1e-6 * rng.random(len(node))
    else:
        features = rng.random((len(node), 1))
    ones = np.ones(len(node))
    count = np.zeros(nodes, np.int64)
    np.maximum.at(count, node, group + 1)
    while True:
        owner = node * width + group
        side, gain = best_cuts(owner, ones, project(owner, ones, features, nodes * width), nodes * width)
        gain = gain.reshape(nodes, width)
        if rule == "random":
            gain = (gain > 0) * rng.random((nodes, width))
        active = (count < width) & (gain.max(1) > 0)
        if not active.any():
            finer = level.group.copy()
            finer[node, state] = group
            return finer
        leaving = side & active[node] & (group == gain.argmax(1)[node])
        group = np.where(leaving, count[node], group)
        count += active
