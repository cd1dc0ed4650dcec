"""A graph of levels whose arcs have labels, and the sum or maximum over its paths from each node."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lifted_jax._arrays import Floats, Ints, classes, join, starts
from lifted_jax._lift.counting.operations import FUNCTION_ROUNDING, Backend, Tracked
from lifted_jax._numerics import LOG_ZERO, ROUNDING

END, DEAD = 0, 1  # the node where every path ends, and one that has no path
_WINDOW_ARCS = 64, 16_384  # least and most, but for those of a window's last node

# A path adds thousands of terms. Where the platform has a wider float, their roundings cost almost nothing.
_WIDE = np.longdouble
_WIDE_ROUNDING = float(np.finfo(_WIDE).eps)


class Section(NamedTuple):
    """A section has the arcs from the states of one level to those of the next, in the order of their sources.

    `label` has each arc's row of `labels`.
    """

    states: int
    source: Ints
    target: Ints
    label: Ints
    labels: Ints


class Trellis(NamedTuple):
    """Arcs in the order of their sources, each of which comes after its targets.

    A row of `windows` is the first arc and the number of arcs of some whole nodes of one level. The arrays go
    on past the last arc, so that each window can be read at the width of the widest.
    """

    source: Ints
    target: Ints
    label: Ints
    windows: Ints

    @staticmethod
    def of(levels: Sequence[Section]) -> tuple["Trellis", Ints, Ints]:
        """Keeps the states that lead to the end. Also gives the first level's nodes, and the distinct labels."""
        nodes = np.array([END], np.int32)
        count = DEAD + 1
        sources, targets, labels, rows = [], [], [], []
        label_count = 0
        for level in reversed(levels):
            kept = np.flatnonzero(nodes[level.target] != DEAD)
            targets.append(nodes[level.target[kept]])
            alive = np.bincount(level.source[kept], minlength=level.states) > 0
            nodes = np.where(alive, count + np.cumsum(alive) - 1, DEAD).astype(np.int32)
            sources.append(nodes[level.source[kept]])
            labels.append(label_count + level.label[kept])
            rows.append(level.labels)
            count += int(alive.sum())
            label_count += len(level.labels)
        # The first row keeps the labels from being empty.
        every = np.concatenate([np.zeros((1, rows[0].shape[1]), np.int64), *rows])
        distinct, label = classes(every)
        label = label[1:].astype(np.int32)
        return Trellis.of_arcs(sources, targets, [label[part] for part in labels]), nodes, every[distinct]

    @staticmethod
    def of_arcs(sources: list[Ints], targets: list[Ints], labels: list[Ints]) -> "Trellis":
        """From arcs that are in order already. `sources` has an array for each level."""
        windows = _windows(sources)
        padding = np.zeros(windows[:, 1].max(initial=1), np.int32)
        source, target, label = (join([*parts, padding], np.int32) for parts in (sources, targets, labels))
        return Trellis(source, target, label, windows)

    def path(
        self, weights: Floats, values: Floats, node: int, pick: Callable[[Floats], int]
    ) -> Iterator[int]:
        """The labels along a path from a node. `pick` chooses among its arcs, from the value of each."""
        source = self.source[: self.windows[:, 1].sum()]
        while node != END:
            arcs = slice(*np.searchsorted(source, np.array([node, node + 1], source.dtype)))
            label, target = self.label[arcs], self.target[arcs]
            arc = pick(weights[label] + values[target]) if len(label) > 1 else 0
            yield int(label[arc])
            node = int(target[arc])


def _windows(sources: list[Ints]) -> Ints:
    """Cuts levels into about as many arcs as the average one has, so that padding at most doubles the work."""
    lengths = np.array([len(source) for source in sources])
    stride = int(np.clip(lengths.mean(), *_WINDOW_ARCS))
    cuts = [
        first + np.unique(np.searchsorted(source, source[::stride]))
        for first, source in zip(starts(lengths), sources, strict=False)
    ]
    edges = np.append(join(cuts), lengths.sum())
    return np.column_stack([edges[:-1], np.diff(edges)]).astype(np.int32)


@dataclass(frozen=True)
class PathSum:
    """The operation that gives the total or the best weight of each node's paths, for each column of label weights."""

    nodes: int
    width: int
    depth: int
    maximising: bool

    def apply(self, backend: Backend, weights: Tracked, *arrays: Tracked) -> Tracked:
        trellis = Trellis(*(array.value for array in arrays))
        if backend.path_sums:
            return Tracked(
                backend.path_sums(weights.value, trellis, self.nodes, self.width, self.maximising).ravel()
            )
        wide, errors = self._sweep(trellis, weights.value, weights.error)
        values = wide.astype(np.float64)
        if weights.error is None:
            return Tracked(values.ravel())
        errors += ROUNDING * abs(values)
        if weights.marginal_error is None:
            return Tracked(values.ravel(), errors.ravel())
        # The marginals come from a sweep in float64.
        marginal_errors = errors + 2 * self.depth * ROUNDING * abs(values) + weights.marginal_error.max(0)
        return Tracked(values.ravel(), errors.ravel(), np.minimum(marginal_errors, 1e20).ravel())

    def slopes(self, slope: Floats, result: Floats, weights: Floats, *arrays: Ints) -> list[Floats]:
        """The slope in each label's weight, which is the flow through its arcs."""
        trellis, values = Trellis(*arrays), result.reshape(self.nodes, -1)
        flows, found = slope.reshape(values.shape).copy(), np.zeros(weights.shape)
        for begin, length in trellis.windows.tolist()[::-1]:
            source, target, label = (array[begin : begin + length] for array in trellis[:3])
            by_arc = flows[source] * np.exp(np.minimum(weights[label] + values[target] - values[source], 0))
            np.add.at(flows, target, by_arc)
            np.add.at(found, label, by_arc)
        return [found]

    def _sweep(self, trellis: Trellis, weights: Floats, weight_errors: Any) -> tuple[Floats, Floats]:
        """The values in wide floats and, if the weights have errors, theirs.

        A node's value is increasing and convex in its terms, so it errs most where they are all too high.
        """
        values = np.zeros((self.nodes, weights.shape[1]), _WIDE)
        values[DEAD] = LOG_ZERO
        errors = np.zeros(values.shape)
        for begin, length in trellis.windows.tolist():
            source, target, label = (array[begin : begin + length] for array in trellis[:3])
            nodes = slice(source[0], source[-1] + 1)
            owner = source - source[0]
            first = np.flatnonzero(np.diff(owner, prepend=-1))
            terms = weights[label] + values[target]
            top = np.maximum.reduceat(terms, first)
            shifted = (terms - top[owner]).astype(np.float64)
            excess = self._reduce(shifted, first)
            values[nodes] = top + excess
            if weight_errors is None:
                continue
            rounding = _WIDE_ROUNDING * abs(terms.astype(np.float64)) - 4 * ROUNDING * shifted
            raised = shifted + (weight_errors[label] + errors[target] + rounding)
            peak = np.maximum.reduceat(raised, first)
            moved = peak + self._reduce(raised - peak[owner], first) - excess
            # Each of the two reductions errs by under a rounding for each term, and those of exp and log.
            fan = np.diff(first, append=length)[:, None]
            reducing = (
                0 if self.maximising else 3 * (2 * fan * ROUNDING + FUNCTION_ROUNDING * (2 + np.log(fan)))
            )
            errors[nodes] = abs(moved) * (1 + 8 * ROUNDING) + reducing + _WIDE_ROUNDING * abs(values[nodes])
        return values, errors

    def _reduce(self, shifted: Floats, first: Ints) -> Any:
        """What each node's terms add to their largest, which is 0."""
        return 0.0 if self.maximising else np.log(np.add.reduceat(np.exp(shifted), first))
