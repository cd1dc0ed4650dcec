"""The links of a mini-bucket tree. A mini-bucket's entries have its first node's state last."""

import math
from collections import defaultdict

import numpy as np

from lifted_jax._arrays import Floats, Ints, join, runs, starts
from lifted_jax._lift.lifting import Scope, Tree
from lifted_jax._methods.decomposition.circuit.wiring import CircuitWiring


def _spread(shape: tuple[int, ...], axes: tuple[int, ...]) -> Ints:
    """The position of each entry of a mini-bucket in a table on some of its axes."""
    table = np.arange(math.prod(shape[axis] for axis in axes), dtype=np.int32)
    table = table.reshape([size if axis in axes else 1 for axis, size in enumerate(shape)])
    return np.moveaxis(np.broadcast_to(table, shape), 0, -1).ravel()


def wire_tree(
    wiring: CircuitWiring, tree: Tree, sizes: list[int], first_row: Ints, first_entry: Ints, first_shift: int
) -> tuple[Ints, Floats, Ints]:
    """Adds factors, messages and horizontal separators (thesis Algorithm 4).

    Returns the mini-bucket, multiplicity and table size of each shift on a horizontal separator.
    """
    tables = [factors.tables.reshape(len(factors.tables), -1, 1) for factors in tree.factors]
    sources = [*(wiring.rows(table, 0)[0][:, 0] for table in tables), first_row[tree.senders]]
    amounts = [*(factors.multiplicity for factors in tree.factors), tree.multiplicity[tree.senders]]
    ends = np.array([separator[:2] for separator in tree.horizontal], np.int64).reshape(-1, 2)
    shared = [scope for _, _, scope in tree.horizontal]
    lengths = np.array([math.prod(sizes[v] for v in scope) for scope in shared], np.int64)
    shifts = -1 - first_shift - starts(lengths)[:-1]
    multiplicity = tree.multiplicity[ends].min(1)
    target, source = join([tree.home, *ends.T]), join([*sources, shifts, shifts])
    gain = join([*amounts, multiplicity, -multiplicity], np.float64) / tree.multiplicity[target]
    shapes = [tuple(sizes[v] for v in scope) for scope in tree.scopes]
    alike: dict[tuple[Scope, Scope], list[int]] = defaultdict(list)
    for number, (home, scope) in enumerate(zip(target.tolist(), tree.items + 2 * shared, strict=True)):
        alike[shapes[home], tuple(map(tree.scopes[home].index, scope))].append(number)
    for (shape, axes), numbers in alike.items():
        position = _spread(shape, axes)
        first = source[numbers, None]
        entries = first_entry[target[numbers], None] + np.arange(len(position))
        wiring.link(entries, first + np.where(first < 0, -1, 1) * position, gain[numbers, None])
    separator = runs(0, lengths)[0]
    return ends[separator, 0], multiplicity[separator], lengths[separator]
