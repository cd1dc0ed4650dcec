"""Counts, functions and wide conjunctions as small tables, for the methods that do not take them as they are.

The variables that this adds come after the others. Each is a function of those, so no world's score changes.
"""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np
from scipy import sparse

from lifted_jax import _limits
from lifted_jax._arrays import Floats, Ints, classes, grid, join, summed
from lifted_jax._ground.adders import adder_table, adders
from lifted_jax._ground.functions import Function
from lifted_jax._ground.graph import COUNTS, Block, Graph, Kind, canonical_blocks
from lifted_jax._runtime.clock import Clock

_SMALL_COUNT = 8  # variables, whose table has about as many entries as their adders
_TINY_COUNT = 4  # variables, whose table joins no more of them than an adder does
_SHARING_WORK = 3e7  # counts times their variables, up to which nested ones are sought, to share their adders
_FIRST_KEY = _limits.ATOM_KEYS + 2**60  # of an added variable, past those of any model
_ADDED_KIND = 2**20  # of an added variable, past the kinds of any model


class _AddedTables:
    """Collects the tables that stand for some of a graph's factors, and numbers the variables that they add."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.end = graph, len(graph.sizes)
        self.hard = graph.forms.shape[0]  # the form of a forbidden entry, which is added too
        self.parts: list[tuple[Ints, Ints, Ints, Floats]] = []

    def variables(self, rows: int, each: int) -> Ints:
        self.end += rows * each
        return np.arange(self.end - rows * each, self.end).reshape(rows, each)

    def constrain(self, allowed: Ints, scopes: Ints) -> None:
        if len(scopes):
            tables = np.where(allowed, np.int32(0), np.int32(self.hard))[None]
            self.parts.append((tables, np.zeros(len(scopes), np.int64), scopes, np.ones(len(scopes))))

    def add_small_counts(self, block: Block) -> None:
        tables = block.templates[:, np.indices((2,) * block.counted.shape[1]).sum(0)]
        self.parts.append((tables, block.template, block.scopes, block.multiplicity))

    def add_counts(self, blocks: list[Block], clock: Clock) -> None:
        """Adds each count as a circuit of adders, and a table on the bits of their sum."""
        if sum(len(b.scopes) for b in blocks) * sum(b.scopes.size for b in blocks) <= _SHARING_WORK:
            circuit, bits, self.end = adders([row for b in blocks for row in b.counted], self.end, clock)
            circuits, factors = [circuit], iter(range(len(bits)))
            sums = [np.array([bits[next(factors)] for _ in block.scopes]) for block in blocks]
        else:
            circuits, sums = [], []
            for rows, width, counted in ((*block.counted.shape, block.counted) for block in blocks):
                circuit, bits, end = adders([np.arange(width)], width, clock)
                wires = np.hstack([counted, self.variables(rows, end - width)])
                circuits.append({n: wires[:, scopes].reshape(-1, n + 2) for n, scopes in circuit.items()})
                sums.append(wires[:, bits[0]])
        for inputs in (2, 3):
            self.constrain(adder_table(inputs), np.concatenate([circuit[inputs] for circuit in circuits]))
        for block, bits in zip(blocks, sums, strict=True):
            tables = np.full((len(block.templates), 2 ** bits.shape[1], *block.shape[1:]), self.hard)
            tables[:, : block.shape[0]] = block.templates
            scopes = np.hstack([bits, block.scopes[:, block.shape[0] - 1 :]])
            self.parts.append(
                (tables.reshape(-1, *[2] * scopes.shape[1]), block.template, scopes, block.multiplicity)
            )

    def add_functions(self, block: Block) -> None:
        self.constrain(Function.of(block, self.graph.sizes).table(), block.scopes)

    def add_conjunctions(self, block: Block) -> None:
        """Adds each conjunction as a chain, in which a new variable says whether the literals so far all hold."""
        truths = grid((2, 2))
        both = (np.arange(2)[:, None] == truths[:, :1, None]) & (np.arange(2) == truths[:, 1:, None])
        defines = np.where(both[..., None] == (np.arange(2) == 1), 0, self.hard)
        (rows, width), roles = block.scopes.shape, block.roles[block.template]
        new = self.variables(rows, width - 2)
        before = np.column_stack([block.scopes[:, 0], new])
        signs = 2 * np.column_stack([roles[:, 0], np.ones_like(new)]) + roles[:, 1:]  # the row of `truths`
        scopes = np.stack([before[:, :-1], block.scopes[:, 1:-1], new], -1).reshape(-1, 3)
        self.parts.append((defines, signs[:, :-1].ravel(), scopes, np.ones(len(scopes))))
        scored = (block.templates[:, None, None, None] * both).reshape(-1, 2, 2)
        scopes = np.column_stack([before[:, -1], block.scopes[:, -1]])
        self.parts.append((scored, 4 * block.template + signs[:, -1], scopes, block.multiplicity))

    def beside(self, blocks: list[Block]) -> Graph:
        """The graph with these blocks and the collected tables."""
        graph = self.graph
        if not self.parts:
            return graph
        added, values = self.end - len(graph.sizes), graph.forms.shape[1]
        hard_form = summed(np.array([0]), np.array([values - 1]), np.ones(1), (1, values))
        return replace(
            graph,
            forms=sparse.vstack([graph.forms, hard_form], format="csr"),
            keys=join([graph.keys, max(graph.keys[-1] + 1, _FIRST_KEY) + np.arange(added)]),
            sizes=join([graph.sizes, np.full(added, 2)]),
            copies=np.append(graph.copies, np.ones(added)),
            kinds=join([graph.kinds, np.full(added, _ADDED_KIND)]),
            unary=join([graph.unary, np.zeros(2 * added)]),
            blocks=(*blocks, *canonical_blocks(self.parts)),
        )


def _small_counts_as_tables(tables: _AddedTables) -> list[Block]:
    """The blocks that are left. Overlapping tables make large cliques, so a count that meets others must be tiny."""
    graph = tables.graph
    counts = [block for block in graph.blocks if block.kind in COUNTS]
    left = [block for block in graph.blocks if block.kind not in COUNTS]
    degree = np.bincount(join(block.counted for block in counts), minlength=len(graph.sizes))
    in_larger = np.zeros(len(degree), bool)
    in_larger[join(block.counted for block in counts if block.counted.shape[1] > _TINY_COUNT)] = True
    for block in counts:
        apart = ~(in_larger & (degree > 1))[block.counted].any(1)
        small = apart & (block.counted.shape[1] <= _SMALL_COUNT)
        if small.any():
            tables.add_small_counts(block.take(small))
        if not small.all():
            left.append(block.take(~small))
    return left


def _tangled_functions_as_tables(tables: _AddedTables, blocks: list[Block]) -> list[Block]:
    """The blocks that are left, in which each variable is the output of one function at most, and not its own input."""
    functions, count = [block for block in blocks if block.kind is Kind.FUNCTION], len(tables.graph.sizes)
    left = [block for block in blocks if block.kind is not Kind.FUNCTION]
    if not functions:
        return left
    outputs = join(block.scopes[:, -1] for block in functions)
    is_first = np.isin(np.arange(len(outputs)), classes(outputs)[0])
    firsts = np.split(is_first, np.cumsum([len(block.scopes) for block in functions])[:-1])
    scopes = [block.scopes[first] for block, first in zip(functions, firsts, strict=True)]
    ends = (
        join(own[:, :-1] for own in scopes),
        join(np.repeat(own[:, -1], own.shape[1] - 1) for own in scopes),
    )
    arcs = sparse.csr_array((np.ones(len(ends[0])), ends), (count, count))
    component = sparse.csgraph.connected_components(arcs, connection="strong")[1]
    on_cycle = np.bincount(component)[component] > 1
    for block, first in zip(functions, firsts, strict=True):
        fits = first & ~on_cycle[block.scopes[:, -1]]
        if fits.any():
            left.append(block.take(fits))
        if not fits.all():
            tables.add_functions(block.take(~fits))
    return left


def narrow(graph: Graph, kept: Collection[Kind] = (), clock: Clock | None = None) -> Graph:
    """The graph with only tables and blocks of the `kept` kinds.

    Small counts become tables in any case, and so do functions that could not be evaluated one after another.
    Conjunctions come last, so the graph that keeps only those has the first variables of the one that keeps nothing.
    """
    if not any(block.wide for block in graph.blocks):
        return graph
    tables = _AddedTables(graph)
    blocks = _small_counts_as_tables(tables)
    if Kind.FUNCTION in kept:
        blocks = _tangled_functions_as_tables(tables, blocks)
    wide = [block for block in blocks if block.wide and block.kind not in kept]
    if counts := [block for block in wide if block.kind in COUNTS]:
        tables.add_counts(counts, clock or Clock(math.inf))
    for block in wide:
        if block.kind is Kind.FUNCTION:
            tables.add_functions(block)
        elif block.kind is Kind.CONJUNCTION:
            tables.add_conjunctions(block)
    return tables.beside([block for block in blocks if not block.wide or block.kind in kept])
