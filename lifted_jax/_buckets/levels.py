"""The places of a mini-bucket tree that a search must assign, in its order, with their tables laid out for it.

Below the last split bucket the tree's heuristic is exact, so those places are left out. A partial assignment
matters only through its *context*: the places that some later level still reads. Each has a column while it does.
"""

import heapq
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from lifted_jax._arrays import Floats
from lifted_jax._buckets.tables import BucketTable
from lifted_jax._buckets.tree import BucketTree

_WORD = 8  # columns are compared this many at a time


@dataclass(frozen=True, eq=False)
class SearchLevel:
    """A level assigns one place of the tree.

    Attributes:
        tables: Those of its bucket, by its state and then by the flat index of their other places.
        sent: Its messages, flat. They stand for the bucket until the place is assigned.
        strides: By column, and by table and then message.
        freed: The columns that no later level reads.
        column: Where its state goes.
    """

    place: int
    size: int
    tables: list[Floats]
    sent: list[Floats]
    offset: float
    strides: Floats
    freed: list[int]
    column: int

    def gains(self, contexts: np.ndarray) -> Floats:
        """How the heuristic changes, by state and by row of contexts."""
        # Floats hold these indices exactly, and one matrix product gives them all.
        indices = (self.strides.T @ contexts.astype(self.strides.dtype).T).astype(np.intp)
        before = np.full(len(contexts), self.offset)
        for message, index in zip(self.sent, indices[len(self.tables) :], strict=True):
            before += message.take(index)
        found = np.tile(-before, (self.size, 1))
        for table, index in zip(self.tables, indices, strict=False):
            found += table.take(index, 1) if table.shape[1] > 1 else table
        return found


def _depth_first(tree: BucketTree, only_maximised: bool) -> list[list[int]]:
    """The places to assign, for each component. Small branches go first, since their contexts soon merge."""
    later: dict[int, set[int]] = {place: set() for place in np.flatnonzero(tree.split).tolist()}
    children, weight = defaultdict(list), defaultdict(int)
    for place, bucket in enumerate(tree.buckets):
        if place not in later:
            continue
        above = later.pop(place).union(*(table.scope for table in bucket)) - {place}
        parent = min(above, default=-1)
        if above:
            later.setdefault(parent, set()).update(above)
        if tree.maximised[place] or not only_maximised:
            children[parent].append(place)
            weight[parent] += weight[place] + 1
    components = []
    for root in sorted(children[-1], key=weight.__getitem__):
        components.append([])
        stack = [root]
        while stack:
            components[-1].append(stack.pop())
            stack += sorted(children[components[-1][-1]], key=weight.__getitem__, reverse=True)
    return components


def _levels(tree: BucketTree, places: list[int], sent: dict[int, list[BucketTable]]) -> list[SearchLevel]:
    last_read = {other: place for place in places for table in tree.buckets[place] for other in table.scope}
    columns: dict[int, int] = {}
    spare: list[int] = []
    freed_at, held = defaultdict(list), 0
    for place, following in zip(places, [*places[1:], -1], strict=True):
        for column in freed_at[place]:
            heapq.heappush(spare, column)
        columns[place] = heapq.heappop(spare) if spare else held
        held = max(held, columns[place] + 1)
        freed_at[following if last_read[place] == place else last_read[place]].append(columns[place])

    levels = []
    for place in places:
        bucket, size = tree.buckets[place], tree.sizes[place]
        read = [table.scope[1:] for table in bucket] + [table.scope for table in sent[place]]
        largest = max(table.values.size for table in bucket + sent[place])
        strides = np.zeros((-(-held // _WORD) * _WORD, len(read)), np.float32 if largest <= 2**24 else float)
        for index, scope in enumerate(read):
            stride = 1
            for other in reversed(scope):
                strides[columns[other], index] = stride
                stride *= tree.sizes[other]
        tables = [table.values.reshape(size, -1) for table in bucket]
        messages = [table.values.ravel() for table in sent[place]]
        offset = float(tree.offsets[place])
        levels.append(
            SearchLevel(place, size, tables, messages, offset, strides, freed_at[place], columns[place])
        )
    return levels


def levels_of(tree: BucketTree, only_maximised: bool) -> list[list[SearchLevel]]:
    """The levels of each component that has a split bucket. The tree's graph must have no copies."""
    sent = defaultdict(list)
    for bucket in tree.buckets:
        for table in bucket:
            sent[table.sender].append(table)
    return [_levels(tree, places, sent) for places in _depth_first(tree, only_maximised)]
