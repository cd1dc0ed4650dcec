"""Cutting classes in two (thesis section 4.3).

An untied shift's gradient is the variable's belief minus its region's, so clustering the gradients
of a node's variables is clustering their beliefs. Beliefs saturate as univariate weights shrink, so they
are compared in nats, as *fields*: univariate weight × log belief.
"""

import math
from dataclasses import dataclass

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, groups, starts, totals
from lifted_jax._lift.lifting import Lifted


def _means(owner: Ints, mass: Floats, rows: Floats, count: int) -> Floats:
    total = np.maximum(totals(owner, mass, count), 1e-300)
    return np.column_stack([totals(owner, mass * column, count) for column in rows.T]) / total[:, None]


def project(owner: Ints, mass: Floats, features: Floats, count: int) -> Floats:
    """Each row's coordinate along the direction in which its class varies most."""
    centred = features - _means(owner, mass, features, count)[owner]
    if features.shape[1] == 1:
        return centred[:, 0]
    position = centred @ np.cos(1.0 + np.arange(features.shape[1]) ** 2)  # any generic direction
    for _ in range(6):  # power iteration
        direction = _means(owner, mass, centred * position[:, None], count)
        direction /= np.maximum(np.linalg.norm(direction, axis=1, keepdims=True), 1e-150)
        position = (centred * direction[owner]).sum(1)
    return position


def best_cuts(owner: Ints, mass: Floats, position: Floats, count: int) -> tuple[Bools, Floats]:
    """The optimal 2-means cut of each class along a centred line, and the squared error it removes."""
    order = np.lexsort((position, owner))
    owner, mass, position = owner[order], mass[order], position[order]
    first = starts(np.bincount(owner, minlength=count))[:-1]
    total = totals(owner, mass, count)[owner]
    # Shares keep a small class from being lost in the running sums over large ones.
    share, moment = (np.cumsum(amounts / total) for amounts in (mass, mass * position))
    share, moment = (running - np.append(0.0, running)[first][owner] for running in (share, moment))
    can_cut = np.append((owner[1:] == owner[:-1]) & (position[1:] - position[:-1] > 1e-9), False)
    gain = np.where(can_cut, total * moment**2 / np.maximum(share * (1 - share), 1e-12), 0.0)
    best, cut = np.zeros(count), np.full(count, len(owner))
    np.maximum.at(best, owner, gain)
    winners = np.flatnonzero(can_cut & (gain == best[owner]))
    cut[owner[winners]] = winners
    side = np.empty(len(owner), bool)
    side[order] = np.arange(len(owner)) > cut[owner]
    return side, best


@dataclass(frozen=True, eq=False)
class Regrets:
    """How far each member is from its node's mean, and the nats that untying it could gain.

    A member pays for a field that disagrees with its node's mean belief, and for a univariate weight that
    only the tie keeps it from handing to its regions.
    """

    field: Floats  # a position on a line
    weight: Floats  # likewise
    field_gain: Floats
    weight_gain: Floats

    @staticmethod
    def of(lifted: Lifted, log_beliefs: Floats, weights: Floats) -> "Regrets":
        """The regrets at these beliefs, and at each member's univariate weight times its temperature."""
        regrets = Regrets(*np.zeros((4, len(weights))))
        sizes = lifted.sizes[lifted.member_node]
        for members in groups(sizes):
            logs = log_beliefs[lifted.first_state[members, None] + np.arange(int(sizes[members[0]]))]
            nodes, owner = np.unique(lifted.member_node[members], return_inverse=True)
            copies, weight = lifted.member_copies[members], weights[members]
            least = np.full(len(nodes), np.inf)
            np.minimum.at(least, owner, weight)
            fields = weight[:, None] * logs
            forbidden = fields < -1e30
            fields[forbidden] = 2 * fields[~forbidden].min(initial=-10.0)
            mean = _means(owner, copies, np.exp(logs), len(nodes))[owner]
            entropy = -(mean * np.log(np.where(mean > 0, mean, 1.0))).sum(1)
            regrets.field_gain[members] = copies * np.maximum(-(mean * fields).sum(1) - weight * entropy, 0.0)
            regrets.weight_gain[members] = copies * (weight - least[owner]) * entropy
            # States that no member believes in would only add noise to the direction.
            fields = (fields - (mean * fields).sum(1, keepdims=True)) * np.sqrt(mean + 1e-6)
            fields = fields[:, 1:] - fields[:, :1] if fields.shape[1] == 2 else fields
            regrets.field[members] = project(owner, copies, fields, len(nodes))
            regrets.weight[members] = project(owner, copies, weight[:, None], len(nodes))
        return regrets


def choose(scores: Floats, share: float) -> Bools:
    """The best `share` of the classes with a positive score, leaving out those far behind the best."""
    ranked = np.argsort(-scores, kind="stable")[: max(1, math.ceil(share * (scores > 0).sum()))]
    chosen = np.zeros(len(scores), bool)
    chosen[ranked] = scores[ranked] > 1e-3 * scores.max(initial=0.0)
    return chosen


def split_members(
    lifted: Lifted, regrets: Regrets, rule: str, share: float, rng: np.random.Generator
) -> Bools:
    """Which members leave their node. `size` and `random`, the thesis's baselines, cut at random."""
    node, copies, nodes = lifted.member_node, lifted.member_copies, len(lifted.sizes)
    if rule == "objective":
        by_field = totals(node, regrets.field_gain, nodes)
        by_weight = totals(node, regrets.weight_gain, nodes)
        position = np.where((by_field >= by_weight)[node], regrets.field, regrets.weight)
        side, spread = best_cuts(node, copies, position, nodes)
        gain = (by_field + by_weight) * (spread > 0)
        if gain.max() > 1e-9:
            return side & choose(gain, share)[node]
    # Where fields are all equal they say nothing, though the members still differ.
    rank = np.empty(len(node), np.int64)
    rank[np.lexsort((rng.random(len(node)), node))] = np.arange(len(node))
    side = rank - starts(lifted.members)[node] >= (lifted.members[node] + 1) // 2
    scores = 1 + rng.random(nodes) if rule == "random" else totals(node, copies, nodes)
    return side & choose(scores * (lifted.members > 1), share)[node]
