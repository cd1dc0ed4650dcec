"""How a diagram is laid out for JAX, so that its compiled size does not follow the diagram's.

Its levels are cut into a few *stretches*. Those of a stretch are padded to one shape, and are the data of one scan.
Each arc has a *label*, and each label a score, which is a sum of table entries and is worked out before the scan.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Ints, classes, join
from lifted_jax._program.diagram import Diagram, Level
from lifted_jax._program.network import Network
from lifted_jax._program.steps import NO_ENTRY

# Each stretch takes half a second to compile with its gradient, so only a diagram of many arcs gets more than a few.
_FEW_STRETCHES, _MOST_STRETCHES, _MANY_ARCS = 3, 7, 100_000
_LEAST_GAIN = 0.08, 500  # from one more stretch, as a share of the arcs and in arcs
_LEVEL_ARCS = 30  # take as long as one turn of a scan, in a batch of the usual size
_LABEL_COST = 2  # an arc takes this many times as long if its label is not its state


class _Labelled(NamedTuple):
    """A level whose arcs have labels.

    Attributes:
        children, labels: By node and state. With no `labels`, each arc's is its state.
        terms: For each factor that is read, its group, its row, and the entry that each label reads.
    """

    children: Ints
    labels: Ints | None
    terms: list[tuple[int, int, Ints]]


class Stretch(NamedTuple):
    """Some levels in a row, padded to one shape. The last node of each is a dead end.

    Attributes:
        children, labels: By level, state and node. With no `labels`, each arc's is its state.
        nodes: How many nodes of the first level are real.
        first, length: Where the scores of its labels begin among all, and how many each level has.
    """

    children: Ints
    labels: Ints | None
    nodes: int
    first: int
    length: int


@dataclass(frozen=True, eq=False)
class Scans:
    """A diagram as a few scans.

    Attributes:
        stretches: From the root down.
        terms: By group, the flat positions in its tables that are read, and the label that each is added to.
        uses: By group, how many factors read each row.
    """

    diagram: Diagram
    stretches: list[Stretch]
    terms: dict[int, tuple[Ints, Ints]]
    uses: dict[int, Ints]

    @property
    def cost(self) -> float:
        """The time of a run in arcs, padding included."""
        arcs = sum(own.children.size * (1 if own.labels is None else _LABEL_COST) for own in self.stretches)
        levels = sum(len(own.children) for own in self.stretches)
        return arcs + _LEVEL_ARCS * levels + sum(len(read) for read, _ in self.terms.values())


def _labelled(level: Level, network: Network) -> _Labelled:
    """The level with one label for the arcs that read the same entries."""
    states = np.arange(level.children.shape[1])
    factors = [(read.group, int(network.groups[read.group].rows[read.item])) for read in level.reads]
    if all(read.entries is None for read in level.reads):
        return _Labelled(level.children, None, [(*factor, states) for factor in factors])
    each = (states if read.entries is None else read.entries for read in level.reads)
    entries = np.stack([np.broadcast_to(own, level.children.shape).ravel() for own in each], 1)
    first, labels = classes(entries)
    terms = [(*factor, own) for factor, own in zip(factors, entries[first].T, strict=True)]
    return _Labelled(level.children, labels.reshape(level.children.shape), terms)


def _absorbed(upper: _Labelled, lower: _Labelled) -> Ints | None:
    """The children of two levels as one, if the upper one's label fixes the lower one's.

    That is so for an atom that mirrors another. The lower one's terms then join the upper one's.
    """
    is_arc, is_live = lower.children != NO_ENTRY, upper.children != NO_ENTRY
    if not is_live.any() or (is_arc.sum(1) != 1).any():
        return None
    nodes, states = np.arange(len(is_arc)), is_arc.argmax(1)
    reached = (states if lower.labels is None else lower.labels[nodes, states])[upper.children[is_live]]
    labels = np.nonzero(is_live)[1] if upper.labels is None else upper.labels[is_live]
    implied = np.zeros(_label_count(upper), np.int64)
    implied[labels] = reached
    if (implied[labels] != reached).any():
        return None
    upper.terms.extend((group, row, entries[implied]) for group, row, entries in lower.terms)
    return np.where(is_live, lower.children[nodes, states][upper.children], NO_ENTRY)


def _label_count(level: _Labelled) -> int:
    return level.children.shape[1] if level.labels is None else int(level.labels.max(initial=0)) + 1


def _cuts(shapes: Ints) -> list[int]:
    """The ends of the stretches. Each cut is the one that saves the most padding, given those before it."""

    def costs(own: Ints) -> Ints:
        return np.maximum.accumulate(own).prod(1) * np.arange(1, len(own) + 1)

    def best_cut(begin: int, end: int) -> tuple[int, int]:
        heads, tails = costs(shapes[begin:end]), costs(shapes[begin:end][::-1])[::-1]
        gains = heads[-1] - heads - np.append(tails[1:], 0)
        return int(gains.max()), begin + int(gains.argmax()) + 1

    cuts, total = [0, len(shapes)], int(costs(shapes)[-1])
    while len(cuts) <= (_MOST_STRETCHES if total > _MANY_ARCS else _FEW_STRETCHES):
        gain, cut = max(map(best_cut, cuts, cuts[1:]))
        if gain < max(_LEAST_GAIN[0] * total, _LEAST_GAIN[1]):
            break
        cuts, total = sorted([*cuts, cut]), total - gain
    return cuts


def _stretch(levels: list[_Labelled], width: int, first: int) -> Stretch:
    states = max(level.children.shape[1] for level in levels)
    children = np.full((len(levels), states, width), width - 1, np.int32)
    labels = np.zeros_like(children) if any(level.labels is not None for level in levels) else None
    for number, level in enumerate(levels):
        nodes, own = level.children.shape
        children[number, :own, :nodes] = level.children.T % width
        if labels is not None:
            labels[number, :own, :nodes] = np.c_[:own] if level.labels is None else level.labels.T
    return Stretch(children, labels, len(levels[0].children), first, max(map(_label_count, levels)))


def scans_of(diagram: Diagram) -> Scans:
    """The layout of a diagram of one level or more."""
    network, levels = diagram.network, []
    for level in (_labelled(own, network) for own in diagram.levels):
        if levels and (children := _absorbed(levels[-1], level)) is not None:
            levels[-1] = levels[-1]._replace(children=children)
        else:
            levels.append(level)
    nodes, states = np.array([level.children.shape for level in levels]).T
    widths = np.maximum(nodes, np.append(nodes[1:], 1)) + 1  # a scan carries the level below too
    costs = [1 if level.labels is None else _LABEL_COST for level in levels]
    cuts = _cuts(np.column_stack([widths, states, costs]))
    stretches, first = [], 0
    read: dict[int, list[tuple[int, Ints, Ints]]] = {}
    for begin, end in pairwise(cuts):
        stretches.append(_stretch(levels[begin:end], int(widths[begin:end].max()), first))
        for level in levels[begin:end]:
            for group, row, entries in level.terms:
                read.setdefault(group, []).append((row, entries, first + np.arange(len(entries))))
            first += stretches[-1].length
    terms, uses = {}, {}
    for group, own in read.items():
        size = math.prod(network.shape(network.groups[group]))
        terms[group] = join(row * size + entries for row, entries, _ in own), join(each[2] for each in own)
        uses[group] = np.bincount([row for row, *_ in own])
    return Scans(diagram, stretches, terms, uses)
