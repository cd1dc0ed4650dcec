"""A ground graph in classes of variables that share no factor, so that a class can be updated at once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lifted_jax._arrays import Floats, Ints, join, runs, starts
from lifted_jax._ground.graph import Block, Graph
from lifted_jax._objectives.sweeps import Classes, Stars
from lifted_jax._runtime.clock import Clock


def _colour(graph: Graph, clock: Clock) -> Ints:
    neighbours, first = graph.adjacency.indices, graph.adjacency.indptr.tolist()
    colour = np.full(len(graph.sizes), -1)
    for variable in np.argsort(-graph.degrees, kind="stable").tolist():
        clock.check()
        taken, free = set(colour.take(neighbours[first[variable] : first[variable + 1]]).tolist()), 0
        while free in taken:
            free += 1
        colour[variable] = free
    return colour


def _size(block: Block) -> int:
    return block.scopes.shape[1] + 1 if block.wide else block.entries


def _rectangle(row: Ints, rows: int, *columns: tuple[np.ndarray, float]) -> list[np.ndarray]:
    """Each item's place in its row, and each column of items laid out in rows, padded with its fill."""
    place = np.empty(len(row), np.int64)
    place[np.argsort(row, kind="stable")] = runs(0, np.bincount(row, minlength=rows))[1]
    found: list[np.ndarray] = [place]
    for values, fill in columns:
        found.append(
            np.full((rows, place.max(initial=0) + 1), fill, np.int32 if values.dtype.kind == "i" else float)
        )
        found[-1][row, place] = values
    return found


@dataclass(frozen=True, eq=False)
class Sweep:
    """Padding refers to a last variable, factor and entry that mean nothing.

    A wide factor, on binary variables, is a table over how many of them differ from their roles. It has no stars.
    """

    graph: Graph
    step: Ints  # the class of each variable

    @staticmethod
    def of(graph: Graph, clock: Clock) -> "Sweep":
        """Large colours are cut up, so that padding the small ones wastes little."""
        colour, work = _colour(graph, clock), graph.degrees + 1
        order, count = np.argsort(colour, kind="stable"), colour.max(initial=0) + 1
        before = np.cumsum(work[order]) - work[order]
        before -= before[np.searchsorted(colour[order], colour[order])]
        piece = before // max(
            work.max(initial=1), 1.2 * work.sum() / count if count <= 2 else work.sum() / count / 2, 64
        )
        step = np.empty_like(colour)
        step[order] = np.cumsum((np.diff(piece, prepend=0) != 0) | (np.diff(colour[order], prepend=0) != 0))
        return Sweep(graph, step)

    @cached_property
    def _factors(self) -> tuple[Ints, Ints, Ints]:
        """Each factor's first template entry and size, and each axis's stride."""
        offset, firsts, sizes, strides = 0, [], [], []
        for block in self.graph.blocks:
            size = _size(block)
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
        (factor, variable, _), count, steps = (
            self.graph.incidence,
            len(self.step),
            self.step.max(initial=0) + 1,
        )
        place, variables = _rectangle(self.step, steps, (np.arange(count), count))
        columns = (place[variable], 0), (factor, len(self._factors[0])), (self._factors[2], 0)
        edge, owner, factors, strides = _rectangle(self.step[variable], steps, *columns)
        return Classes(variables, owner, factors, strides), edge

    @property
    def classes(self) -> Classes:
        return self._layout[0]

    @property
    def work(self) -> int:
        """Of one sweep by one chain."""
        steps, edges = self.classes.owner.shape
        return steps * (
            100 + (edges + 4 * self.classes.variables.shape[1]) * int(self.graph.sizes.max(initial=1))
        )

    def templates(self, potentials: Floats) -> Floats:
        found = []
        for block in self.graph.blocks:
            tables = potentials[block.templates].reshape(len(block.templates), -1)
            found.append(np.pad(tables, ((0, 0), (0, _size(block) - tables.shape[1]))).ravel())
        return np.concatenate([*found, [0.0]])

    def unary(self, potentials: Floats) -> Floats:
        """A row for each variable, with -inf past its states."""
        graph = self.graph
        table = np.full((len(graph.sizes) + 1, graph.sizes.max(initial=1)), -np.inf)
        table[runs(0, graph.sizes)], table[-1, 0] = potentials[graph.unary], 0.0
        return table

    def positions(self, states: Ints) -> Ints:
        """Each factor's entry among the templates, under an assignment."""
        (factor, variable, _), (first, _, stride) = self.graph.incidence, self._factors
        offset = np.bincount(factor, stride * states[variable], len(first)).astype(np.int64)
        end = sum(len(block.templates) * _size(block) for block in self.graph.blocks)
        return np.append(first + offset, end).astype(np.int32)

    def stars(self, potentials: Floats) -> tuple[Stars, Floats]:
        """The stars round the variables, and every factor's own table."""
        (factor, variable, _), (first, size, stride), edge = (
            self.graph.incidence,
            self._factors,
            self._layout[1],
        )
        step, steps, width = self.step[variable], len(self.classes.owner), self.graph.sizes.max(initial=1)
        axis, offset = runs(0, size[factor])
        slot = edge[axis] * width + offset // stride[axis] % self.graph.sizes[variable[axis]]
        columns = (
            (starts(size)[factor[axis]] + offset, size.sum()),
            (slot, self.classes.owner.shape[1] * width),
        )
        _, entries, slots = _rectangle(step[axis], steps, *columns)
        # A variable hands its belief on to the factors that the sweep has yet to finish.
        onward = []
        for extreme in (np.maximum, np.minimum):
            onward.append(extreme.reduceat(step, starts(np.bincount(factor))[:-1])[factor] != step)
        most = np.maximum(*(np.bincount(variable, ahead, len(self.step)) for ahead in onward))[variable]
        shares = [_rectangle(step, steps, (ahead / np.maximum(most, 1), 0.0))[1] for ahead in onward]
        owner, entry = runs(first, size)
        stars = Stars(entries, slots, np.stack(shares), np.append(owner, len(size)).astype(np.int32))
        return stars, self.templates(potentials)[np.append(entry, -1)]
