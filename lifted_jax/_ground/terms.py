"""Terms are raw groundings. They become a graph as repeated variables collapse and factors on one scope add up."""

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
    accurately_summed,
    classes,
    find,
    groups,
    row_classes,
    starts,
)
from lifted_jax._errors import LimitError
from lifted_jax._ground.graph import Block, Graph, Kind, canonical_blocks, stack_tables
from lifted_jax._models.atoms import OWN_STATE
from lifted_jax._runtime.clock import Clock

NOTHING = -1  # in place of a position in the model's values: the entry scores 0
OBSERVED = -1  # in place of a key: the slot is fixed at its state


@dataclass(frozen=True)
class Terms:
    """Multiples of tables of positions in the model's values, with a variable in each slot.

    A slot whose state is OWN_STATE is indexed by its variable. Any other has two entries, and is
    indexed by whether the variable is in that state. Terms of another `kind` have the templates of
    such a `Block` for tables, and are on distinct variables.
    """

    tables: Ints
    table: Ints
    count: Floats
    keys: Ints
    states: Ints
    sizes: tuple[int, ...]
    kind: Kind = Kind.TABLE

    @staticmethod
    def plain(tables: Ints, table: Ints, count: Floats, keys: Ints, kind: Kind = Kind.TABLE) -> "Terms":
        """Terms whose slots are all indexed by their variables."""
        return Terms(tables, table, count, keys, np.full(keys.shape, OWN_STATE), tables.shape[1:], kind)

    @staticmethod
    def constants(positions: Ints, count: Floats) -> "Terms":
        return Terms.plain(positions, np.arange(len(count)), count, np.zeros((len(count), 0), np.int64))


@dataclass(frozen=True)
class Conjunctions:
    """Multiples of one value, each scored when distinct Boolean variables have the given truths."""

    position: int
    count: Floats
    keys: Ints
    truths: Ints


def count_terms(tables: Ints, table: Ints, count: Floats, keys: Ints) -> Iterator[Terms]:
    """Terms that score the number of ones among each row of distinct keys. A table that is constant joins none."""
    constant = (tables == tables[:, :1]).all(1)[table]
    if constant.any():
        yield Terms.constants(tables[table[constant], 0], count[constant])
    if not constant.all():
        kind = Kind.COUNT if keys.shape[1] > 1 else Kind.TABLE
        yield Terms.plain(tables, table[~constant], count[~constant], np.sort(keys[~constant]), kind)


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
        along: tuple = np.indices(shape, sparse=True)
        index: list = [terms.table[first].reshape(lead)]
        for axis, state in zip(axes, terms.states[first].T, strict=True):
            if axis == OBSERVED:
                index.append(state.reshape(lead))
            elif state[0] == OWN_STATE:
                index.append(along[axis])
            else:
                index.append((along[axis] == state.reshape(lead)).astype(int))
        tables = np.broadcast_to(terms.tables[tuple(index)], (len(first), *shape))
        yield Terms.plain(tables, table, terms.count[rows], terms.keys[rows][:, slots])


@dataclass(frozen=True)
class _Sums:
    """Distinct scopes, each with one of the tables whose entries are the rows of `entries`."""

    scopes: Ints
    table: Ints
    entries: Sparse
    shape: tuple[int, ...]
    kind: Kind
    truths: Ints | None = None  # only for conjunctions


def add_up(parts: list[Terms], value_count: int, clock: Clock) -> _Sums:
    """The sum of plain terms of one shape on each of their scopes."""
    clock.check()
    tables, table = stack_tables([part.tables for part in parts], [part.table for part in parts])
    tables = tables.reshape(len(tables), -1)
    if len(parts) > 1:  # or equal sums would look different, and each get a table of its own
        first, label = classes(tables)
        tables, table = tables[first], label[table]
    keys = np.concatenate([part.keys for part in parts])
    first, scope = classes(keys)
    mixtures = accurately_summed(
        scope, table, np.concatenate([p.count for p in parts]), (len(first), len(tables))
    )
    clock.check()
    examples, mixture = row_classes(mixtures)
    used, size = mixtures[examples].tocoo(), tables.shape[1]
    check_entries(used.nnz * size)
    clock.check()
    positions = tables[used.col]
    scored = positions != NOTHING
    rows = used.row[:, None].astype(np.int64) * size + np.arange(size)
    counts = np.repeat(used.data, scored.sum(1))
    entries = accurately_summed(rows[scored], positions[scored], counts, (len(examples) * size, value_count))
    return _Sums(keys[first], mixture, entries, parts[0].sizes, parts[0].kind)


def _add_up_conjunctions(parts: list[Conjunctions], value_count: int) -> _Sums:
    literals = np.concatenate([2 * part.keys + part.truths for part in parts])
    first, scope = classes(literals)
    positions = np.concatenate([np.full(len(part.count), part.position) for part in parts])
    entries = accurately_summed(
        scope, positions, np.concatenate([p.count for p in parts]), (len(first), value_count)
    )
    return _Sums(
        literals[first] // 2, np.arange(len(first)), entries, (), Kind.CONJUNCTION, literals[first] % 2
    )


def intern(matrices: list[Sparse], value_count: int) -> tuple[Sparse, list[Ints]]:
    """The distinct rows of the matrices, the empty one first, and the number of each row."""
    stacked = sparse.vstack([sparse.csr_array((1, value_count)), *matrices], format="csr")
    first, label = row_classes(stacked)
    ends = np.cumsum([1, *(matrix.shape[0] for matrix in matrices)])
    return stacked[first], np.split(label, ends)[1:-1]  # pyright: ignore


def _conjunction_block(forms: Ints, scopes: Ints, truths: Ints) -> Block:
    order = np.argsort(truths, axis=1, kind="stable")
    scopes, truths = (np.take_along_axis(array, order, 1) for array in (scopes, truths))
    first, template = classes(np.column_stack([forms, truths.sum(1)]))
    return Block(forms[first], truths[first], template, scopes, np.ones(len(scopes)), Kind.CONJUNCTION)


def _count_block(tables: Ints, table: Ints, scopes: Ints, kind: Kind) -> Block:
    first, template = classes(tables.reshape(len(tables), -1))
    is_gate = np.arange(scopes.shape[1]) >= tables.shape[1] - 1
    roles = np.broadcast_to(1 * is_gate, (len(first), len(is_gate)))
    return Block(tables[first], roles, template[table], scopes, np.ones(len(scopes)), kind)


def _function_block(terms: Terms, keys: Ints) -> Block:
    roles = np.arange(len(terms.sizes))[None]
    return Block(terms.tables, roles, terms.table, find(keys, terms.keys), terms.count, Kind.FUNCTION)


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
    tabular, wide, blocks = defaultdict(list), defaultdict(list), []
    for part in terms:
        if isinstance(part, Conjunctions):
            wide[part.keys.shape[1]].append(part)
        elif part.kind is Kind.FUNCTION:
            blocks.append(_function_block(part, keys))
        else:
            tabular[part.kind, part.sizes].append(part)
    sums = [add_up(parts, value_count, clock) for parts in tabular.values()]
    sums += [_add_up_conjunctions(parts, value_count) for parts in wide.values()]
    clock.check()
    forms, labels = intern([part.entries for part in sums], value_count)
    check_entries(float(sizes.sum()))
    first_state, unary = starts(sizes), np.zeros(sizes.sum(), np.int64)
    constant, dense = 0, []
    for part, label in zip(sums, labels, strict=True):
        clock.check()
        tables, scopes = label.reshape(-1, *part.shape), find(keys, part.scopes)
        if part.truths is not None:
            blocks.append(_conjunction_block(tables, scopes, part.truths))
        elif part.kind is not Kind.TABLE:
            blocks.append(_count_block(tables, part.table, scopes, part.kind))
        elif not part.shape:
            constant = int(tables[0])
        elif len(part.shape) == 1:
            unary[first_state[scopes] + np.arange(part.shape[0])] = tables[part.table]
        else:
            dense.append((tables, part.table, scopes, np.ones(len(scopes))))
    clock.check()
    return Graph(forms, constant, keys, sizes, copies, kinds, unary, (*canonical_blocks(dense), *blocks))
