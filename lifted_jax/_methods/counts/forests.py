"""Which groups are nested or apart, and the levels in which a forest of them adds up their counts."""

from dataclasses import dataclass, replace

import numpy as np

from lifted_jax._arrays import Bools, Ints, Sparse, starts
from lifted_jax._errors import LimitError
from lifted_jax._objectives.counts.levels import CountLevel, Forest
from lifted_jax._runtime.clock import Clock

ROOT = -1
_MOST_LEVELS = 40  # each is compiled
_LEAST_DIRECT = 5  # levels. Before that an FFT saves nothing


@dataclass(frozen=True, eq=False)
class Nesting:
    """Groups that are nested or apart. `parent` and `home` are positions among the `groups`, or ROOT."""

    groups: Ints
    parent: Ints
    home: Ints  # the smallest group around each variable


def nestings(members: Sparse, groups: Ints, most: int, clock: Clock) -> list[Nesting]:
    """Each group, largest first, joins the first of at most this many forests that it fits. Some may fit none."""
    sizes = np.diff(members.indptr)
    forests: list[tuple[list[int], list[int], Ints]] = []
    for group in groups[np.argsort(-sizes[groups], kind="stable")].tolist():
        clock.check()
        variables = members.indices[members.indptr[group] : members.indptr[group + 1]]
        for index in range(most):
            if index == len(forests):
                forests.append(([], [], np.full(members.shape[1], ROOT)))
            planted, parent, home = forests[index]
            around = home[variables]
            if (around == around[:1]).all():
                parent.append(around[0] if len(around) else ROOT)
                home[variables] = len(planted)
                planted.append(group)
                break
    return [Nesting(np.array(planted), np.array(parent), home) for planted, parent, home in forests]


@dataclass(frozen=True, eq=False)
class ForestSchedule:
    """A nesting's levels. They number groups by their positions in it, with one more for none."""

    leaves: Ints
    levels: list[CountLevel]
    groups: int

    @staticmethod
    def of(nesting: Nesting, first_entry: Ints) -> "ForestSchedule":
        count = len(nesting.groups)
        parent = np.where(nesting.parent == ROOT, count, nesting.parent)
        leaves = np.flatnonzero(nesting.home != ROOT)
        owner, sizes = nesting.home[leaves], np.ones(len(leaves), np.int64)
        unfinished, levels = np.ones(count, bool), []
        while unfinished.any():
            if len(levels) == _MOST_LEVELS:
                raise LimitError(f"the groups are nested too deeply, for over {_MOST_LEVELS} levels")
            ready = unfinished & (np.bincount(parent[unfinished], minlength=count + 1)[:count] == 0)
            short, long, group = _paired(owner, sizes, ready)
            complete = ready[group] & (np.bincount(group)[group] == 1)
            root = complete & (parent[group] == count)
            order = np.argsort(2 - 1 * complete - root, kind="stable")
            short, long, group = short[order], long[order], group[order]
            done = group[: complete.sum()]
            source = np.append(short, long)
            target = np.full(len(sizes) + 1, len(source))
            target[source] = np.arange(len(source))
            parts = np.append(sizes, 0)[[short, long]]
            sizes = parts.sum(0)
            lengths = (*(parts.max(1) + 1).tolist(), int(sizes.max()) + 1)
            entry = first_entry[nesting.groups[done]]
            levels.append(
                CountLevel(source, target[:-1], sizes, group, parent[done], entry, int(root.sum()), lengths)
            )
            unfinished[done] = False
            owner = np.append(parent[done], group[len(done) :])
        return ForestSchedule(leaves, levels, count)

    @property
    def costs(self) -> Ints:
        """The terms of each level, were it direct."""
        return np.array([len(level.sizes) * level.lengths[0] * level.lengths[1] for level in self.levels])

    def direct_levels(self, terms: float) -> int:
        """How many to sum directly within about this many terms. It pays only as far as a complete group."""
        fits = np.cumsum(self.costs) <= terms
        completing = [i + 1 for i, level in enumerate(self.levels) if level.complete and fits[i]]
        return max([min(_LEAST_DIRECT, len(self.levels)), *completing])

    def cost(self, direct: int) -> int:
        """The table entries."""
        tilted = sum(len(level.sizes) * level.lengths[2] for level in self.levels[direct:])
        return int(self.costs[:direct].sum()) + tilted

    def forest(self, direct: int) -> Forest:
        tilted = self.levels[direct:]
        large = np.concatenate([[], *(level.group[: level.complete] for level in tilted)]).astype(np.int64)
        number = np.full(self.groups + 1, len(large))
        number[large] = np.arange(len(large))
        last = self.levels[direct - 1]
        owners = number[np.append(last.parent, last.group[last.complete :])]
        tilted = [replace(level, group=number[level.group], parent=number[level.parent]) for level in tilted]
        return Forest(self.leaves, tuple(self.levels[:direct]), tuple(tilted), owners, len(large))


def _paired(owner: Ints, sizes: Ints, ready: Bools) -> tuple[Ints, Ints, Ints]:
    """Pairs each group's items, smallest first. Returns the pairs' parts, and their groups."""
    count, empty = len(ready), len(owner)
    items = np.flatnonzero(owner < count)
    items = items[np.lexsort((sizes[items], owner[items]))]
    lengths = np.bincount(owner[items], minlength=count)
    rank = np.arange(len(items)) - starts(lengths)[owner[items]]
    first = np.flatnonzero(rank % 2 == 0)
    group = owner[items[first]]
    alone = rank[first] + 1 == lengths[group]
    short = np.where(alone, empty, items[first])
    long = items[first + ~alone]
    # A group with no variable is given an empty item, to complete it.
    bare = np.flatnonzero(ready & (lengths == 0))
    nothing = np.full(len(bare), empty)
    return np.append(short, nothing), np.append(long, nothing), np.append(group, bare)
