"""Finds ways to sweep across a graph that is roughly a surface, from its edges alone.

The levels of a breadth-first search are the boundaries, so a factor lies within two levels in a row. Scaling the
distances from a few landmarks lays the graph out in a plane, which says where to start and orders each level.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csgraph

from lifted_jax._arrays import Bools, Floats, Ints, Sparse, groups, starts
from lifted_jax._ground.graph import Graph
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning

_LANDMARKS = 12  # Fewer fold the corners of a mesh over.
_SMOOTHINGS = 4  # Distances are whole numbers, and averaging over neighbours breaks their ties.
_DIRECTIONS = 8  # These take in a lattice's rows, columns and diagonals to within 11 degrees.
_UNTANGLINGS = 16  # Later ones seldom help.
_TIDY = 2  # A sweep that carries this many times a variable's states has little to gain.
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


def _distances(adjacency: Sparse, sources: Ints) -> Ints:
    return csgraph.dijkstra(adjacency, indices=sources, unweighted=True, min_only=True).astype(np.int64)


def _smoothed(adjacency: Sparse, values: Floats) -> Floats:
    for _ in range(_SMOOTHINGS):
        values = ((adjacency @ values).T / np.diff(adjacency.indptr)).T
    return values


def _plane(adjacency: Sparse, clock: Clock) -> Floats:
    """Two coordinates for each variable of a connected graph, by landmark multidimensional scaling."""
    nearest, rows, landmarks = _distances(adjacency, np.zeros(1, np.int64)), [], []
    for _ in range(_LANDMARKS):
        clock.check()
        landmarks.append(nearest.argmax())
        rows.append(_distances(adjacency, np.array(landmarks[-1:])))
        nearest = np.min(rows, 0)
    squares = np.array(rows, float) ** 2
    squares -= squares.mean(0)
    squares -= squares[:, landmarks].mean(1, keepdims=True)
    values, vectors = np.linalg.eigh(-squares[:, landmarks] / 2)
    points = squares.T @ vectors[:, -2:] / (2 * np.sqrt(np.maximum(values[-2:], 1e-9)))
    return _smoothed(adjacency, points)


def _measured(adjacency: Sparse, sizes: Ints, level: Ints, along: Floats) -> Sweep:
    """The sweep with these levels, which are ordered `along` a coordinate.

    In a pass, a variable waits from its own place until its last neighbour's. One of the new level also waits for
    those before it.
    """
    place, count = np.argsort(np.argsort(along, kind="stable")), len(sizes)
    rise = level[adjacency.indices] - level.repeat(np.diff(adjacency.indptr))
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
    return Sweep(level, place, float(np.mean(2 ** np.minimum(carried, 100))))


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


def _crossing_sweeps(adjacency: Sparse, sizes: Ints, clock: Clock) -> list[Sweep]:
    """The cheapest sweep of a connected graph, and the cheapest at a wide angle to it."""
    points, found = _plane(adjacency, clock), []
    for angle in np.arange(_DIRECTIONS) * np.pi / _DIRECTIONS:
        clock.check()
        ahead, along = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) @ points.T
        level = _distances(adjacency, ahead.argmin(keepdims=True))
        found.append(_measured(adjacency, sizes, level, along))
    if min(sweep.carried for sweep in found) < tuning.COMPRESSED_CARRIED**3:
        found = [_untangled(adjacency, sizes, sweep, clock) for sweep in found]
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
            return None
        whole = np.full((2, len(graph.sizes)), -1)
        whole[:, linked] = sweep.level, sweep.place
        found.append(Sweep(whole[0], whole[1], sweep.carried))
    return found[0], found[1]
