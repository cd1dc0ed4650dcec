"""A ground graph in classes of variables that share no factor, so that a class can be updated at once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Floats, Ints, classes, join, runs, starts
from lifted_jax._ground.graph import Block, Graph
from lifted_jax._ground.pairwise import independent_sets
from lifted_jax._objectives.sweeps import Classes, Stars
from lifted_jax._runtime.clock import Clock

_FEW_VARIABLES = 20_000


def _colour(graph: Graph, clock: Clock) -> Ints:
    """A colouring in which neighbours differ: greedy, from the highest degree down, or Luby's on a large graph."""
    if len(graph.sizes) > _FEW_VARIABLES:
        ends = np.array(sparse.triu(graph.adjacency, 1).nonzero())
        colour = independent_sets(len(graph.sizes), ends, len(graph.sizes), np.random.default_rng(0), clock)
        return classes(colour)[1]
    neighbours = graph.adjacency.indices
    first = graph.adjacency.indptr.tolist()
    colour = np.full(len(graph.sizes), -1)
    for variable in np.argsort(-graph.degrees, kind="stable").tolist():
        clock.check()
        taken = set(colour.take(neighbours[first[variable] : first[variable + 1]]).tolist())
        free = 0
        while free in taken:
            free += 1
        colour[variable] = free
    return colour


def _table_size(block: Block) -> int:
    return block.scopes.shape[1] + 1 if block.wide else block.entries


def _rectangle(row: Ints, rows: int, *columns: tuple[np.ndarray, float]) -> list[np.ndarray]:
    """Each item's place in its row, and each column of items laid out in rows, padded with its fill."""
    place = np.empty(len(row), np.int64)
    place[np.argsort(row, kind="stable")] = runs(0, np.bincount(row, minlength=rows))[1]
    tables = []
    for values, fill in columns:
        dtype = np.int32 if values.dtype.kind == "i" else float
        table = np.full((rows, place.max(initial=0) + 1), fill, dtype)
        table[row, place] = values
        tables.append(table)
    return [place, *tables]


@dataclass(frozen=True, eq=False)
class Sweep:
    """A graph laid out for updates by class. Padding refers to a last variable, factor and entry.

    A wide factor, on binary variables, is a table over how many of them differ from their roles. It has no stars.
    """

    graph: Graph
    step: Ints  # the class of each variable

    @staticmethod
    def of(graph: Graph, clock: Clock) -> "Sweep":
        """Large colours are cut up, so that padding the small ones wastes little."""
        colour = _colour(graph, clock)
        count = colour.max(initial=0) + 1
        order = np.argsort(colour, kind="stable")
        work = graph.degrees + 1
        before = np.cumsum(work[order]) - work[order]
        before -= before[np.searchsorted(colour[order], colour[order])]
        piece_work = 1.2 * work.sum() / count if count <= 2 else work.sum() / count / 2
        piece = before // max(work.max(initial=1), piece_work, 64)
        step = np.empty_like(colour)
        step[order] = np.cumsum((np.diff(piece, prepend=0) != 0) | (np.diff(colour[order], prepend=0) != 0))
        return Sweep(graph, step)

    @cached_property
    def _factors(self) -> tuple[Ints, Ints, Ints]:
        """Each factor's first template entry and size, and each axis's stride."""
        offset = 0
        firsts, sizes, strides = [], [], []
        for block in self.graph.blocks:
            size = _table_size(block)
            if block.wide:
                roles = block.roles[block.template]
                start, stride = roles.sum(1), 1 - 2 * roles
            else:
                start, stride = 0, np.tile(size // np.cumprod(block.shape), len(block.scopes))
            firsts.append(offset + block.template * size + start)
            sizes.append(np.full(len(block.scopes), size))
            strides.append(stride)
            offset += len(block.templates) * size
        return join(firsts), join(sizes), join(strides)

    @cached_property
    def _layout(self) -> tuple[Classes, Ints]:
        """The classes, and the place of each of the graph's edges in its class."""
        factor, variable, _ = self.graph.incidence
        first, _, stride = self._factors
        steps = self.step.max(initial=0) + 1
        place, variables = _rectangle(self.step, steps, (np.arange(len(self.step)), len(self.step)))
        columns = (place[variable], 0), (factor, len(first)), (stride, 0)
        edge, owner, factors, strides = _rectangle(self.step[variable], steps, *columns)
        return Classes(variables=variables, owner=owner, factor=factors, stride=strides), edge

    @property
    def classes(self) -> Classes:
        return self._layout[0]

    def templates(self, potentials: Floats) -> Floats:
        """The distinct tables, end to end."""
        flat = []
        for block in self.graph.blocks:
            tables = potentials[block.templates].reshape(len(block.templates), -1)
            flat.append(np.pad(tables, ((0, 0), (0, _table_size(block) - tables.shape[1]))))
        return join([*flat, np.zeros(1)], np.float64)

    def unary(self, potentials: Floats) -> Floats:
        """A row for each variable, with -inf past its states."""
        graph = self.graph
        table = np.full((len(graph.sizes) + 1, graph.sizes.max(initial=1)), -np.inf)
        table[runs(0, graph.sizes)] = potentials[graph.unary]
        table[-1, 0] = 0.0
        return table

    def stars(self, potentials: Floats) -> tuple[Stars, Floats]:
        """The stars round the variables, and every factor's own table."""
        factor, variable, _ = self.graph.incidence
        first, size, stride = self._factors
        steps, edges = self.classes.owner.shape
        step = self.step[variable]
        width = self.graph.sizes.max(initial=1)
        axis, offset = runs(0, size[factor])
        slot = self._layout[1][axis] * width + offset // stride[axis] % self.graph.sizes[variable[axis]]
        entry = starts(size)[factor[axis]] + offset
        _, entries, slots = _rectangle(step[axis], steps, (entry, size.sum()), (slot, edges * width))
        # A variable hands its belief on to the factors that the sweep has yet to finish.
        first_axis = starts(np.bincount(factor))[:-1]
        onward = [extreme.reduceat(step, first_axis)[factor] != step for extreme in (np.maximum, np.minimum)]
        most = np.maximum(*(np.bincount(variable, ahead, len(self.step)) for ahead in onward))[variable]
        shares = [_rectangle(step, steps, (ahead / np.maximum(most, 1), 0.0))[1] for ahead in onward]
        entry_factor, template_entry = runs(first, size)
        entry_factor = np.append(entry_factor, len(size)).astype(np.int32)
        stars = Stars(entry=entries, slot=slots, share=np.stack(shares), entry_factor=entry_factor)
        return stars, self.templates(potentials)[np.append(template_entry, -1)]
