"""The links of a mini-bucket tree. A mini-bucket's entries have its first node's state last."""

import math
from collections import defaultdict

import numpy as np

from lifted_jax._arrays import Floats, Ints, join, runs, starts
from lifted_jax._lift.lifting import Scope, Tree
from lifted_jax._methods.decomposition.circuit.wiring import Wiring


def _spread(shape: tuple[int, ...], axes: tuple[int, ...]) -> Ints:
    """For each entry of a mini-bucket, its position in a table on some of its axes."""
    own = np.arange(math.prod(shape[axis] for axis in axes), dtype=np.int32)
    own = own.reshape([size if axis in axes else 1 for axis, size in enumerate(shape)])
    return np.moveaxis(np.broadcast_to(own, shape), 0, -1).ravel()


def wire_tree(
    wiring: Wiring, tree: Tree, sizes: list[int], first_row: Ints, first_entry: Ints, first_shift: int
) -> tuple[Ints, Floats, Ints]:
    """Adds factors, messages and horizontal. Returns each bridge shift's mini-bucket, multiplicity and table size."""
    tables = [part.tables.reshape(len(part.tables), -1) for part in tree.factors]
    sources = join([*(wiring.rows(t[..., None], 0)[0][:, 0] for t in tables), first_row[tree.senders]])
    amount = join(
        [*(part.multiplicity for part in tree.factors), tree.multiplicity[tree.senders]], np.float64
    )
    ends = np.array([bridge[:2] for bridge in tree.horizontal], np.int64).reshape(-1, 2)
    lengths = np.array([math.prod(sizes[v] for v in bridge[2]) for bridge in tree.horizontal], np.int64)
    shifts, shared = -1 - first_shift - starts(lengths)[:-1], [bridge[2] for bridge in tree.horizontal]
    bridged = tree.multiplicity[ends].min(1)
    target, source = join([tree.home, *ends.T]), join([sources, shifts, shifts])
    gain = join([amount, bridged, -bridged], np.float64) / tree.multiplicity[target]
    shapes = [tuple(sizes[v] for v in scope) for scope in tree.scopes]
    alike: dict[tuple[Scope, Scope], list[int]] = defaultdict(list)
    for number, (home, scope) in enumerate(zip(target.tolist(), tree.items + 2 * shared, strict=True)):
        alike[shapes[home], tuple(map(tree.scopes[home].index, scope))].append(number)
    for (shape, axes), numbers in alike.items():
        position, first = _spread(shape, axes), source[numbers, None]
        entries = first_entry[target[numbers], None] + np.arange(len(position))
        wiring.link(entries, first + np.where(first < 0, -1, 1) * position, gain[numbers, None])
    bridge = runs(0, lengths)[0]
    return ends[bridge, 0], bridged[bridge], lengths[bridge]
