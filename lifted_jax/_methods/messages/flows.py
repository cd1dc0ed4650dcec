"""Maximum flows by push and relabel (Goldberg and Tarjan), with all the active nodes moving at once.

SciPy's algorithm cannot be interrupted, and it takes a pass over the network for each length of path.
"""

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Bools, Ints, runs, starts, unique
from lifted_jax._runtime.clock import Clock

_ARCS_A_ROUND = 1000  # take as long as the Python of one round
_RELABELLING = 0.5  # passes over the arcs, between two searches for the true heights
_LEAST_ROUNDS = 8  # likewise


class FlowNetwork:
    """Edges with an integer capacity each way, between nodes that have an excess or, if it is negative, a deficit."""

    def __init__(self, ends: Ints, capacities: Ints, excess: Ints) -> None:
        self.excess = excess.copy()
        self.count, edges = len(excess), ends.shape[1]
        order = np.argsort(ends.ravel(), kind="stable")
        self.arcs = np.empty_like(order)  # of each edge forwards, and then of each backwards
        self.arcs[order] = np.arange(2 * edges)
        self.head = ends[::-1].ravel()[order]
        self.reverse = np.roll(self.arcs, edges)[order]
        self.residual = capacities.ravel()[order]
        self.degree = np.bincount(ends.ravel(), minlength=self.count)
        self.first = starts(self.degree)

    @property
    def room(self) -> Ints:
        """What each edge can still carry forwards."""
        return self.residual[self.arcs[: len(self.arcs) // 2]]

    def saturate(self, clock: Clock) -> Bools:
        """Moves excess until none can reach a deficit, or time is up. Returns the nodes that can reach none."""
        while True:
            height = self._distances()
            active = np.flatnonzero((self.excess > 0) & (height < self.count))
            if not len(active) or clock.remaining <= 0:
                return height == self.count
            work = 0
            while len(active) and work <= _RELABELLING * len(self.head) + _LEAST_ROUNDS * _ARCS_A_ROUND:
                work += _ARCS_A_ROUND + self.degree[active].sum()
                active = self._discharge(active, height)

    def _distances(self) -> Ints:
        """Each node's distance to the nearest deficit, along arcs with room. Where there is no way, it is `count`."""
        root, has_room = self.count, self.residual[self.reverse] > 0
        heads = np.append(self.head[has_room], np.flatnonzero(self.excess < 0))
        first = np.append(starts(has_room)[self.first], len(heads))
        backwards = sparse.csr_array((np.ones(len(heads)), heads, first), shape=(root + 1,) * 2)
        above = sparse.csgraph.breadth_first_order(backwards, root)[1]
        reached = above >= 0
        above, depth = np.where(reached, above, root), reached.astype(np.int64)
        while (above != root).any():
            above, depth = above[above], depth + depth[above]
        return np.where(reached, depth - 1, root)[:-1]

    def _discharge(self, active: Ints, height: Ints) -> Ints:
        """Each active node fills its downhill arcs in turn, and rises if that is not enough. Returns the next."""
        owner, arcs = runs(self.first[active], self.degree[active])
        first, head, excess = starts(self.degree[active])[:-1], self.head[arcs], self.excess[active]
        beyond = height[head]
        room = self.residual[arcs] * (beyond < height[active][owner])
        before = np.cumsum(room) - room  # it may wrap round, which leaves the differences right
        pushed = np.minimum((excess + before[first])[owner] - before, room)
        moving = np.flatnonzero(pushed > 0)
        amount, reached = pushed[moving], head[moving]
        self.residual[arcs[moving]] -= amount
        self.residual[self.reverse[arcs[moving]]] += amount
        np.subtract.at(self.excess, active[owner[moving]], amount)
        stuck = self.excess[active] > 0
        np.add.at(self.excess, reached, amount)
        lowest = np.minimum.reduceat(np.where(self.residual[arcs] > 0, beyond, self.count), first)
        height[active[stuck]] = lowest[stuck] + 1
        touched = unique(np.append(active[stuck], reached))
        return touched[(self.excess[touched] > 0) & (height[touched] < self.count)]
