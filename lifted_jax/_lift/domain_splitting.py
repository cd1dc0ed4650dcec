"""Cutting clusters of constants in two (thesis sections 5.3.2 and 5.3.3).

A constant's features are its atoms' fields, summed by node and argument. As in the thesis, each
argument of a self-relation is clustered with the other held still.
"""

import numpy as np

from lifted_jax._arrays import Bools, Floats, join, summed, totals
from lifted_jax._lift.orbits import Orbits
from lifted_jax._lift.splitting import Regrets, best_cuts, choose


def _positions(orbits: Orbits, regrets: Regrets) -> Floats:
    """Each constant on the line along which its cluster varies most, in units of root nats."""
    lifted, member = orbits.lifted
    cluster, sizes = orbits.partition.cluster, orbits.partition.sizes
    node, nodes = lifted.member_node, len(lifted.sizes)
    arguments, unlisted = orbits.population.arguments, slice(orbits.listed, None)
    variable, axis = np.nonzero(arguments >= 0)
    constant, atom_node = arguments[variable, axis], orbits.node[variable]
    atoms_each = totals(orbits.node, orbits.graph.copies, nodes)[atom_node] / sizes[cluster[constant]]
    values = []
    for position, gain in ((regrets.field, regrets.field_gain), (regrets.weight, regrets.weight_gain)):
        variance = totals(node, lifted.member_copies * position**2, nodes)
        position = position * np.sqrt(totals(node, gain, nodes) / np.maximum(variance, 1e-30))[node]
        rest = totals(orbits.node[unlisted], position[member[unlisted]], nodes)
        values.append((position[member[variable]] - rest[atom_node]) / np.sqrt(np.maximum(atoms_each, 1)))
    feature = 2 * (axis * nodes + atom_node)
    shape = len(cluster), 2 * nodes * arguments.shape[1]
    features = summed(np.tile(constant, 2), join([feature, feature + 1]), join(values, np.float64), shape)

    def along(direction: Floats) -> Floats:
        position = features @ direction
        return position - (totals(cluster, position, len(sizes)) / sizes)[cluster]

    owner = np.zeros(shape[1], np.int64)  # a feature belongs to one cluster
    owner[feature] = owner[feature + 1] = cluster[constant]
    direction = np.cos(1.0 + np.arange(shape[1]) ** 2)
    for _ in range(8):  # power iteration
        direction = features.T @ along(direction)
        direction /= np.sqrt(totals(owner, direction**2, len(sizes)) + 1e-300)[owner]
    return along(direction)


def split_constants(
    orbits: Orbits, regrets: Regrets, rule: str, share: float, rng: np.random.Generator
) -> Bools:
    """Which constants leave their cluster. The rule `even` halves the largest along their features."""
    cluster, sizes = orbits.partition.cluster, orbits.partition.sizes
    position = _positions(orbits, regrets) if rule in ("objective", "even") else rng.random(len(cluster))
    if rule == "objective":
        side, gain = best_cuts(cluster, np.ones(len(cluster)), position, len(sizes))
        if gain.max() > 1e-6:
            return side & choose(gain, share)[cluster]
    used = np.zeros(len(cluster) + 1, bool)
    used[join([orbits.population.arguments, *orbits.examples.values()])] = True
    useful = (sizes > 1) & (np.bincount(cluster, used[:-1], len(sizes)) > 0)
    large = 2 * sizes > sizes[useful].max(initial=0)
    scores = 1 + rng.random(len(sizes)) if rule == "random" else np.where(large, sizes, 0.0)
    return (2 * orbits.partition.ranks(position) >= sizes[cluster]) & choose(scores * useful, share)[cluster]
