"""Finds ways to sweep across a graph that is roughly a surface, from its edges alone.

The levels of a breadth-first search are the boundaries, so a factor lies within two levels in a row. Scaling the
distances from a few landmarks lays the graph out in a plane, which says where to start and orders each level.
An irregular mesh has a few edges that are long in that plane, and would bend the levels. Those may cross several.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from lifted_jax._arrays import Bools, Floats, Ints, Sparse, groups, runs, starts
from lifted_jax._ground.graph import Graph
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning

_LANDMARKS = 12  # Fewer fold the corners of a mesh over.
_SMOOTHINGS = 4  # Distances are whole numbers, and averaging over neighbours breaks their ties.
_DIRECTIONS = 8  # These take in a lattice's rows, columns and diagonals to within 11 degrees.
_UNTANGLINGS = 16  # Later ones seldom help.
_TIDY = 2  # A sweep that carries this many times a variable's states has little to gain.
_KNOTTED = 3  # With a cheapest sweep that carries a variable's states to this power, long edges are sought.
_RELAXINGS = 20  # Rounds of smoothing, after which the ends of an edge are apart only if it is a short cut.
_LONG = 1.5  # Times the median edge, for each level that an edge may cross.
_HOPELESS = 3e7  # Carried states, which no untangling brings within reach.
_THIN = 3  # The order within a level of this many variables hardly matters.


@dataclass(frozen=True, eq=False)
class Sweep:
    """Each variable's level, and its place in one order that runs along all the levels.

    Attributes:
        carried: The mean number of joint states of the variables that wait for a factor, during a pass.
    """

    level: Ints
    place: Ints
    carried: float


class Copies:
    """A chain of copies for each variable that shares a factor with one past the next level. They are numbered last.

    Attributes:
        level, place, original: Of the variables and the copies.
        links: Each copy, after the one that it follows.
    """

    def __init__(self, level: Ints, place: Ints, farthest: Ints) -> None:
        counts = np.maximum(farthest - level - 1, 0)
        owner, rank = runs(0, counts)
        self._first = len(level) + starts(counts)
        self.original = np.r_[np.arange(len(level)), owner]
        self.level = np.r_[level, level[owner] + rank + 1]
        self.place = np.argsort(np.argsort(place[self.original], kind="stable"))
        numbers = len(level) + np.arange(len(owner))
        self.links = np.c_[np.where(rank, numbers - 1, owner), numbers]

    def before(self, variables: Ints, level: Ints) -> Ints:
        """What stands for each variable in a factor that ends at this level."""
        gaps = level - self.level[variables] - 2
        return np.where(gaps < 0, variables, self._first[variables] + gaps)


def _distances(lengths: Sparse, sources: Ints) -> Ints:
    return csgraph.dijkstra(lengths, indices=sources, min_only=True).astype(np.int64)


def _owners(adjacency: Sparse) -> Ints:
    return runs(0, np.diff(adjacency.indptr))[0]


def _smoothed(adjacency: Sparse, values: Floats, rounds: int = 1) -> Floats:
    for _ in range(rounds * _SMOOTHINGS):
        values = ((adjacency @ values).T / np.diff(adjacency.indptr)).T
    return values


def _plane(adjacency: Sparse, lengths: Sparse, clock: Clock) -> Floats:
    """Two coordinates for each variable of a connected graph, by landmark multidimensional scaling."""
    nearest, rows, landmarks = _distances(lengths, np.zeros(1, np.int64)), [], []
    for _ in range(_LANDMARKS):
        clock.check()
        landmarks.append(nearest.argmax())
        rows.append(_distances(lengths, np.array(landmarks[-1:])))
        nearest = np.min(rows, 0)
    squares = np.array(rows, float) ** 2
    squares -= squares.mean(0)
    squares -= squares[:, landmarks].mean(1, keepdims=True)
    values, vectors = np.linalg.eigh(-squares[:, landmarks] / 2)
    points = squares.T @ vectors[:, -2:] / (2 * np.sqrt(np.maximum(values[-2:], 1e-9)))
    return _smoothed(adjacency, points)


def _stretched(adjacency: Sparse, points: Floats) -> Sparse:
    """The edges with their lengths in the plane, as whole numbers of levels."""
    points, lengths = _smoothed(adjacency, points, _RELAXINGS), adjacency.copy()
    apart = np.linalg.norm(points[_owners(adjacency)] - points[adjacency.indices], axis=1)
    lengths.data = np.ceil(apart / (_LONG * np.median(apart) + 1e-9)).clip(1, math.sqrt(len(points)))
    return lengths


def _measured(adjacency: Sparse, sizes: Ints, level: Ints, along: Floats) -> Sweep:
    """The sweep with these levels, which are ordered `along` a coordinate."""
    place = np.argsort(np.argsort(along, kind="stable"))
    copies = Copies(level, place, np.maximum.reduceat(level[adjacency.indices], adjacency.indptr[:-1]))
    if len(copies.links):
        edges = np.c_[_owners(adjacency), adjacency.indices]
        edges = copies.before(edges, level[edges].max(1, keepdims=True))
        edges = np.r_[edges, copies.links, copies.links[:, ::-1]]
        adjacency = sparse.csr_array((np.ones(len(edges)), tuple(edges.T)))
    return Sweep(level, place, _carried(adjacency, sizes[copies.original], copies.level, copies.place))


def _carried(adjacency: Sparse, sizes: Ints, level: Ints, place: Ints) -> float:
    """The mean number of joint states that a pass carries.

    A variable waits from its own place until its last neighbour's. One of the new level also waits for those before it.
    """
    count, rise = len(sizes), level[adjacency.indices] - level[_owners(adjacency)]
    in_turn, bits, carried = np.argsort(level * count + place), np.tile(np.log2(sizes), 2), []

    def last(is_in_pass: Bools) -> Ints:
        reached = np.maximum.reduceat(place[adjacency.indices] * is_in_pass, adjacency.indptr[:-1])
        return np.maximum(reached, place)

    # Pass k lies between levels k - 1 and k, and a factor within one level belongs to the pass before it.
    begins = np.r_[level, level + 1] * count + np.tile(place, 2)
    before, after = level * count + last(rise <= 0), (level + 1) * count + last(rise > 0)
    for new in range(2):
        ends = [before.copy(), after.copy()]
        ends[new][in_turn] = np.maximum.accumulate(ends[new][in_turn])
        times = np.concatenate([begins, *ends])
        order = np.argsort(times, kind="stable")
        waiting = np.cumsum(np.r_[bits, -bits][order])
        carried.append(waiting[np.searchsorted(times[order], begins, "right") - 1])
    return float(np.sum(2 ** np.minimum(carried, 100)) / (4 * count))


def _untangled(adjacency: Sparse, sizes: Ints, sweep: Sweep, clock: Clock) -> Sweep:
    """The sweep with each level ordered by its neighbours' mean ranks, as in drawing a graph in layers."""
    level, along, best = sweep.level, sweep.place, sweep
    widths = np.bincount(level)
    for turn in range(1, _UNTANGLINGS + 1):
        if best.carried <= _TIDY * sizes.mean():
            break
        clock.check()
        rank = np.argsort(np.lexsort((along, level))) - starts(widths)[level]
        along = _smoothed(adjacency, (rank + 0.5) / widths[level])
        if turn % 4 == 0:
            best = min(best, _measured(adjacency, sizes, level, along), key=lambda each: each.carried)
    return best


def _candidates(adjacency: Sparse, lengths: Sparse, points: Floats, sizes: Ints, clock: Clock) -> list[Sweep]:
    """A sweep for each direction in the plane."""
    found = []
    for angle in np.arange(_DIRECTIONS) * np.pi / _DIRECTIONS:
        clock.check()
        ahead, along = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) @ points.T
        level = np.unique(_distances(lengths, ahead.argmin(keepdims=True)), return_inverse=True)[1]
        found.append(_measured(adjacency, sizes, level, along))
    if _least(found) > _HOPELESS or _least(found) <= _TIDY * sizes.mean():
        return found
    return [_untangled(adjacency, sizes, sweep, clock) for sweep in found]


def _least(sweeps: list[Sweep]) -> float:
    return min(sweep.carried for sweep in sweeps)


def _crossing_sweeps(adjacency: Sparse, sizes: Ints, clock: Clock) -> list[Sweep]:
    """The cheapest sweep of a connected graph, and the cheapest at a wide angle to it."""
    lengths, points = adjacency, _plane(adjacency, adjacency, clock)
    found = _candidates(adjacency, lengths, points, sizes, clock)
    if sizes.mean() ** _KNOTTED < _least(found) <= _HOPELESS:
        for _ in range(2):  # the first plane is bent by the short cuts themselves
            lengths = _stretched(adjacency, points)
            points = _plane(adjacency, lengths, clock)
        found = min(found, _candidates(adjacency, lengths, points, sizes, clock), key=_least)
    costs = np.array([sweep.carried for sweep in found])
    best = int(costs.argmin())
    across = (best + _DIRECTIONS // 2 + np.array([0, -1, 1])) % _DIRECTIONS
    other = across[costs[across].argmin()]
    return [found[best], found[other if costs[other] <= tuning.COMPRESSED_DETOUR * costs[best] else best]]


def find_sweeps(graph: Graph, clock: Clock) -> tuple[Sweep, Sweep] | None:
    """Two sweeps that cross, or None if the graph is not flat. A variable with no factor is on level -1."""
    linked = np.flatnonzero(graph.degrees)
    pairs = sum(block.scopes.size * (block.scopes.shape[1] - 1) for block in graph.blocks)
    if not 0 < pairs <= tuning.COMPRESSED_NEIGHBOURS * len(linked):
        return None
    adjacency, sizes = graph.adjacency[linked][:, linked].astype(float), graph.sizes[linked]
    part = csgraph.connected_components(adjacency, directed=False)[1]
    level = _distances(adjacency, np.unique(part, return_index=True)[1])
    depths = np.zeros(part.max() + 1, np.int64)
    np.maximum.at(depths, part, level + 1)
    stacked = starts(depths)[part] + level
    widths = np.bincount(stacked)[stacked]
    if (widths > tuning.COMPRESSED_WIDTH * np.sqrt(np.bincount(part))[part]).any():
        return None
    levels, along = np.array([level, level]), np.tile(np.arange(len(linked)), (2, 1))
    wide = np.flatnonzero(np.isin(part, part[widths > _THIN]))
    for members in (wide[rows] for rows in groups(part[wide])):
        for row, sweep in enumerate(_crossing_sweeps(adjacency[members][:, members], sizes[members], clock)):
            levels[row, members], along[row, members] = sweep.level, sweep.place
    found = []
    for level, places in zip(levels, along, strict=True):
        np.maximum.at(depths, part, level + 1)
        stacked = np.unique(starts(depths)[part] + level, return_inverse=True)[1]
        sweep = _measured(adjacency, sizes, stacked, places)
        if sweep.carried > tuning.COMPRESSED_CARRIED:
            return (found[0], found[0]) if found else None
        whole = np.full((2, len(graph.sizes)), -1)
        whole[:, linked] = sweep.level, sweep.place
        found.append(Sweep(whole[0], whole[1], sweep.carried))
    return found[0], found[1]
