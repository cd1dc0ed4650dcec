"""From raw groundings to a graph: repeated variables collapse, and factors on one scope add up."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lifted_jax import _limits
from lifted_jax._arrays import (
    Floats,
    Ints,
    Sparse,
    classes,
    find,
    groups,
    row_classes,
    scramble,
    starts,
    summed,
)
from lifted_jax._errors import LimitError
from lifted_jax._ground.graph import Block, Graph
from lifted_jax._models.atoms import OWN_STATE
from lifted_jax._runtime.clock import Clock

NOTHING = -1  # in place of a position in the model's values: the entry scores 0
OBSERVED = -1  # in place of a key: the slot is fixed at its state


@dataclass(frozen=True)
class Terms:
    """Multiples of tables of positions in the model's values, with a variable in each slot.

    A slot whose state is OWN_STATE is indexed by its variable. Any other has two entries, and is
    indexed by whether the variable is in that state.
    """

    tables: Ints
    table: Ints
    count: Floats
    keys: Ints
    states: Ints
    sizes: tuple[int, ...]

    @staticmethod
    def plain(tables: Ints, table: Ints, count: Floats, keys: Ints) -> "Terms":
        return Terms(tables, table, count, keys, np.full(keys.shape, OWN_STATE), tables.shape[1:])


@dataclass(frozen=True)
class Conjunctions:
    """Multiples of one value, each scored when distinct Boolean variables have the given truths."""

    position: int
    count: Floats
    keys: Ints
    truths: Ints


def check_entries(entries: float, place: str | None = None) -> None:
    if entries > _limits.TABLE_ENTRIES:
        raise LimitError(
            f"the ground tables need {entries:.3g} entries, and the limit is {_limits.TABLE_ENTRIES:,}; "
            "use smaller domains or more evidence",
            place,
        )


def collapse(terms: Terms, place: str | None = None, clock: Clock | None = None) -> Iterator[Terms]:
    """The same terms as plain ones on sorted, distinct variables."""
    clock = clock or Clock(math.inf)
    order = np.argsort(terms.keys, axis=1)
    clock.check()
    ordered = np.take_along_axis(terms.keys, order, 1)
    axis_of = np.empty_like(order)
    np.put_along_axis(axis_of, order, np.cumsum(np.diff(ordered, prepend=OBSERVED) != 0, axis=1) - 1, 1)
    clock.check()
    for rows in groups(axis_of):
        clock.check()
        axes = axis_of[rows[0]].tolist()
        slots = [axes.index(axis) for axis in range(max(axes, default=-1) + 1)]
        shape = tuple(terms.sizes[slot] for slot in slots)
        first, table = classes(np.column_stack([terms.table[rows], terms.states[rows]]))
        check_entries(len(first) * math.prod(shape), place)
        first, lead = rows[first], (-1, *[1] * len(shape))
        own: tuple = np.indices(shape, sparse=True)
        index: list = [terms.table[first].reshape(lead)]
        for axis, state in zip(axes, terms.states[first].T, strict=True):
            if axis == OBSERVED:
                index.append(state.reshape(lead))
            else:
                index.append(
                    own[axis] if state[0] == OWN_STATE else (own[axis] == state.reshape(lead)).astype(int)
                )
        tables = np.broadcast_to(terms.tables[tuple(index)], (len(first), *shape))
        yield Terms.plain(tables, table, terms.count[rows], terms.keys[rows][:, slots])


@dataclass(frozen=True)
class _Sums:
    """Distinct scopes, each with one of the tables whose entries are the rows of `entries`."""

    scopes: Ints
    table: Ints
    entries: Sparse
    shape: tuple[int, ...]
    truths: Ints | None = None


def add_up(parts: list[Terms], value_count: int, clock: Clock) -> _Sums:
    clock.check()
    shape, offsets = parts[0].sizes, starts(np.array([len(part.tables) for part in parts]))
    tables = np.concatenate([part.tables for part in parts]).reshape(offsets[-1], -1)
    table = np.concatenate([part.table + offset for part, offset in zip(parts, offsets, strict=False)])
    keys = np.concatenate([part.keys for part in parts])
    first, scope = classes(keys)
    mixtures = summed(scope, table, np.concatenate([p.count for p in parts]), (len(first), len(tables)))
    clock.check()
    examples, mixture = row_classes(mixtures)
    used, size = mixtures[examples].tocoo(), tables.shape[1]
    check_entries(used.nnz * size)
    clock.check()
    positions = tables[used.col]
    scored = positions != NOTHING
    rows = used.row[:, None].astype(np.int64) * size + np.arange(size)
    counts = np.repeat(used.data, scored.sum(1))
    entries = summed(rows[scored], positions[scored], counts, (len(examples) * size, value_count))
    return _Sums(keys[first], mixture, entries, shape)


def _add_up_conjunctions(parts: list[Conjunctions], value_count: int) -> _Sums:
    literals = np.concatenate([2 * part.keys + part.truths for part in parts])
    first, scope = classes(literals)
    positions = np.concatenate([np.full(len(part.count), part.position) for part in parts])
    entries = summed(scope, positions, np.concatenate([p.count for p in parts]), (len(first), value_count))
    return _Sums(literals[first] // 2, np.arange(len(first)), entries, (), literals[first] % 2)


def intern(matrices: list[Sparse], value_count: int) -> tuple[Sparse, list[Ints]]:
    """The distinct rows of the matrices, the empty one first, and the number of each row."""
    stacked = sparse.vstack([sparse.csr_array((1, value_count)), *matrices], format="csr")
    first, label = row_classes(stacked)
    ends = np.cumsum([1, *(matrix.shape[0] for matrix in matrices)])
    return stacked[first], np.split(label, ends)[1:-1]  # pyright: ignore


def _axis_hashes(tables: Ints) -> Ints:
    """A hash for each axis of each table that does not depend on the order of the other axes."""
    hashed, axes = scramble(tables), range(1, tables.ndim)
    slices = [hashed.sum(tuple(other for other in axes if other != axis)) for axis in axes]
    return np.column_stack([scramble(s + scramble(np.arange(s.shape[1]))).sum(1) for s in slices])


def canonical_blocks(parts: Iterable[tuple[Ints, Ints, Ints, Floats]]) -> list[Block]:
    """Blocks from (tables, table, scopes, multiplicity), so that transposed tables are one template."""
    by_shape = defaultdict(list)
    for tables, table, scopes, multiplicity in parts:
        sizes = np.broadcast_to(tables.shape[1:], (len(tables), tables.ndim - 1))
        orders = np.lexsort((_axis_hashes(tables), sizes))
        for rows in groups(classes(orders)[1][table]):
            first, local = classes(table[rows])
            used = table[rows[first]]
            order = orders[used[0]]
            turned = tables[used].transpose(0, *(order + 1))
            by_shape[turned.shape[1:]].append((turned, local, scopes[rows][:, order], multiplicity[rows]))
    blocks = []
    for shape, found in by_shape.items():
        tables, local, scopes, multiplicity = zip(*found, strict=True)
        offsets = starts(np.array([len(part) for part in tables]))
        tables = np.concatenate(tables)
        first, label = classes(tables.reshape(len(tables), -1))
        templates, roles = tables[first], np.zeros((len(first), len(shape)), np.int64)
        for axis in range(1, len(shape)):
            roles[:, axis] = roles[:, axis - 1] + 1
            if shape[axis] == shape[axis - 1]:
                roles[:, axis] -= (
                    (templates == templates.swapaxes(axis, axis + 1)).reshape(len(first), -1).all(1)
                )
        template = label[
            np.concatenate([part + offset for part, offset in zip(local, offsets, strict=False)])
        ]
        blocks.append(Block(templates, roles, template, np.concatenate(scopes), np.concatenate(multiplicity)))
    return blocks


def _wide_block(forms: Ints, scopes: Ints, truths: Ints) -> Block:
    order = np.argsort(truths, axis=1, kind="stable")
    scopes, truths = (np.take_along_axis(array, order, 1) for array in (scopes, truths))
    first, template = classes(np.column_stack([forms, truths.sum(1)]))
    return Block(forms[first], truths[first], template, scopes, np.ones(len(scopes)), wide=True)


def merge(
    terms: Iterable[Terms | Conjunctions],
    keys: Ints,
    sizes: Ints,
    copies: Floats,
    kinds: Ints,
    value_count: int,
    clock: Clock,
) -> Graph:
    """The graph of collapsed terms on the listed variables."""
    tabular, wide = defaultdict(list), defaultdict(list)
    for part in terms:
        (tabular[part.sizes] if isinstance(part, Terms) else wide[part.keys.shape[1]]).append(part)
    sums = [add_up(parts, value_count, clock) for parts in tabular.values()]
    sums += [_add_up_conjunctions(parts, value_count) for parts in wide.values()]
    clock.check()
    forms, labels = intern([part.entries for part in sums], value_count)
    check_entries(float(sizes.sum()))
    constant, first_state, unary = 0, starts(sizes), np.zeros(sizes.sum(), np.int64)
    dense, blocks = [], []
    for part, label in zip(sums, labels, strict=True):
        clock.check()
        tables, scopes = label.reshape(-1, *part.shape), find(keys, part.scopes)
        if part.truths is not None:
            blocks.append(_wide_block(tables, scopes, part.truths))
        elif not part.shape:
            constant = int(tables[0])
        elif len(part.shape) == 1:
            unary[first_state[scopes] + np.arange(part.shape[0])] = tables[part.table]
        else:
            dense.append((tables, part.table, scopes, np.ones(len(scopes))))
    clock.check()
    return Graph(forms, constant, keys, sizes, copies, kinds, unary, (*canonical_blocks(dense), *blocks))
