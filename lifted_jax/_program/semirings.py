"""The semirings in which the host runs a program. Each says how a step is taken forward and backward.

Every table is kept with a largest entry of one, and the log of what was taken out is its *top*. So no rounding grows
with the value, however long a chain is.
"""

import abc
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from lifted_jax._arrays import Floats
from lifted_jax._program.logs import added, log_sum, normalised, softmax, summed_over
from lifted_jax._program.steps import NO_ENTRY, Kernel, Shape, View

Read = Callable[[], Sequence[Floats]]  # gathers a step's operands, which the backward pass may not need

FLOOR = 1e-150  # under a probability. Its square is still a float
TOLERATED_LOSS = 1e-9  # of Z. If floors may have given more, the value is only an upper bound
_KEPT_TERMS = 2**12  # of a step. Fewer take less time to keep than to work out again
_SMALL_PRODUCT = 64  # multiply-adds, up to which a call of BLAS for each matrix costs more than it saves
_THREADED_PRODUCT = 2**28  # multiply-adds, which take longer than a busy machine keeps a thread waiting
_NO_TOPS = np.zeros((0, 1))


class Scaled(NamedTuple):
    """Tables with their tops by item and batch.

    Attributes:
        depths: By item, how far the least finite log is below 0, which the error of an addition follows.
        terms: Of the sums that gave them, if those are few enough to keep for the backward pass.
    """

    tables: Floats
    tops: Floats
    depths: Floats
    terms: Floats | None = None


def _scaled_logs(tables: Floats) -> Scaled:
    flat, tops, depths = normalised(tables.reshape(-1, *tables.shape[-2:]))
    return Scaled(flat.reshape(tables.shape), tops, depths)


class Semiring(abc.ABC):
    """The arithmetic in which NumPy runs a program.

    A *slope* is the derivative of the program's value in a table's entry, as the semiring keeps that entry.
    """

    @abc.abstractmethod
    def from_logs(self, tables: Floats) -> Scaled: ...

    @abc.abstractmethod
    def to_logs(self, entries: Floats) -> Floats: ...

    @abc.abstractmethod
    def forward(self, kernel: Kernel, operands: Sequence[Floats], count: int) -> Scaled: ...

    @abc.abstractmethod
    def backward(
        self, kernel: Kernel, read: Read, result: Scaled, slope: Floats, wanted: Sequence[Shape | None]
    ) -> list[Floats | None]:
        """The operands' slopes, from that of the result. `wanted` has the shape of each whose slope is needed."""

    @abc.abstractmethod
    def beliefs(self, tables: Floats, slopes: Floats) -> Floats:
        """The probability of each entry, which is the derivative in its log."""

    def loss(self, slopes: Floats) -> float:
        """The most that raising these entries to a floor can have added to Z, as a share of it."""
        return 0.0


class Logs(Semiring):
    """The semiring of logs, which are added, and eliminated by their log-sum or their maximum.

    Zeros are exact, and nothing underflows.
    """

    kept_terms: float = _KEPT_TERMS

    def from_logs(self, tables: Floats) -> Scaled:
        return _scaled_logs(tables)

    def to_logs(self, entries: Floats) -> Floats:
        return entries

    def beliefs(self, tables: Floats, slopes: Floats) -> Floats:
        return slopes

    def _joined(self, kernel: Kernel, operands: Sequence[Floats], count: int) -> Floats:
        """The joined table, with the eliminated axes as one."""
        aligned = [view.aligned(_read(view, own)) for view, own in zip(kernel.views, operands, strict=True)]
        shape = (*kernel.shape, count, max([own.shape[-1] for own in operands]))
        joined = added(aligned, shape)
        joined = joined if joined.shape == shape else np.broadcast_to(joined, shape)
        return joined.reshape(kernel.terms, *shape[kernel.eliminated :])

    def forward(self, kernel: Kernel, operands: Sequence[Floats], count: int) -> Scaled:
        joined = self._joined(kernel, operands, count)
        if kernel.terms == 1:
            return self.from_logs(joined[0])
        tables, tops, depths, _ = self.from_logs(joined.max(0) if kernel.maximised else log_sum(joined))
        return Scaled(tables, tops, depths, joined if joined.size <= self.kept_terms else None)

    def backward(
        self, kernel: Kernel, read: Read, result: Scaled, slope: Floats, wanted: Sequence[Shape | None]
    ) -> list[Floats | None]:
        belief = slope
        if kernel.terms > 1:
            belief = softmax(
                self._joined(kernel, read(), len(result.tops)) if result.terms is None else result.terms
            )
            belief *= slope
        belief = belief.reshape(kernel.shape + belief.shape[-2:])
        return [
            None if shape is None else _marginal(belief, view, shape)
            for view, shape in zip(kernel.views, wanted, strict=True)
        ]


class Scores(Logs):
    """Scores are logs that are never normalised, so their rounding has no bound. A search needs none."""

    kept_terms = math.inf

    def from_logs(self, tables: Floats) -> Scaled:
        return Scaled(tables, tables if tables.ndim == 2 else _NO_TOPS, _NO_TOPS)


def _read(view: View, operand: Floats) -> Floats:
    if view.index is None:
        return operand
    flat = operand.reshape(-1, *operand.shape[-2:])
    return np.concatenate([flat, np.full_like(flat[:1], -np.inf)])[view.index]


def _marginal(belief: Floats, view: View, shape: Shape) -> Floats:
    """The belief in each entry of an operand's table, from that in the joined table."""
    rest = belief.shape[-2:]
    belief = summed_over(belief, [axis for axis in range(len(view.shape)) if axis not in view.axes])
    belief = belief.transpose(view.unorder)
    if view.index is None:
        return belief
    width, size = math.prod(rest), math.prod(shape)
    places = np.where(view.index == NO_ENTRY, size, view.index)[..., None] * width + np.arange(width)
    return np.bincount(places.ravel(), belief.ravel(), (size + 1) * width)[:-width].reshape(shape + rest)


class Probabilities(Semiring):
    """The semiring of probabilities, summed by matrix products, which suits one item of two large operands.

    Each entry is raised to a floor, so nothing underflows and the value can only rise. Z is linear in each table,
    so the backward pass shows by how much.
    """

    def from_logs(self, tables: Floats) -> Scaled:
        logs, tops, depths, _ = _scaled_logs(tables)
        return Scaled(np.exp(logs).clip(FLOOR), tops, depths.clip(None, -math.log(FLOOR)))

    def to_logs(self, entries: Floats) -> Floats:
        return np.log(entries)

    def beliefs(self, tables: Floats, slopes: Floats) -> Floats:
        return tables * slopes

    def loss(self, slopes: Floats) -> float:
        return FLOOR * float(slopes.sum())

    def forward(self, kernel: Kernel, operands: Sequence[Floats], count: int) -> Scaled:
        (first, second), kept = kernel.views, tuple(range(kernel.eliminated, len(kernel.shape)))
        table = _contracted(operands[0], first.axes, operands[1], second.axes, kept)
        scale = table.max()
        table /= scale
        return Scaled(table.clip(FLOOR, out=table), np.log([[scale]]), np.zeros(1))

    def backward(
        self, kernel: Kernel, read: Read, result: Scaled, slope: Floats, wanted: Sequence[Shape | None]
    ) -> list[Floats | None]:
        operands, kept, found = read(), tuple(range(kernel.eliminated, len(kernel.shape))), []
        for own, other in ((0, 1), (1, 0)):
            found.append(
                _contracted(slope, kept, operands[other], kernel.views[other].axes, kernel.views[own].axes)
            )
            found[-1] *= math.exp(-result.tops[0, 0])
        return found


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController  # few runs need it, and the command must start quickly

    return ThreadpoolController().select(user_api="blas")


def _product(left: Floats, right: Floats) -> Floats:
    """A batch of matrix products. BLAS's threads meet after each matrix, so only large matrices get several."""
    if math.prod(left.shape[1:]) * right.shape[2] >= _THREADED_PRODUCT:
        return left @ right
    with _blas().limit(limits=1):
        return left @ right


def _contracted(first: Floats, first_axes: Shape, second: Floats, second_axes: Shape, kept: Shape) -> Floats:
    """The product of two tables, summed over the axes that they share and that are not kept.

    Axes are grouped in the order in which they lie in memory, and the result is a view, so few entries are moved.
    """
    if first.size < second.size:
        first, first_axes, second, second_axes = second, second_axes, first, first_axes
    first_axes, second_axes, kept = (*first_axes, -2, -1), (*second_axes, -2, -1), (*kept, -2, -1)
    sizes = dict(zip(first_axes + second_axes, first.shape + second.shape, strict=True))

    def in_memory(table: Floats, axes: Shape) -> list[int]:
        return [
            axis for _, axis in sorted(zip(table.strides, axes, strict=True), reverse=True) if sizes[axis] > 1
        ]

    def grouped(table: Floats, axes: Shape, *parts: list[int]) -> Floats:
        order = [axes.index(axis) for part in parts for axis in part]
        turned = table.transpose(order + [i for i, axis in enumerate(axes) if sizes[axis] == 1])
        return turned.reshape([math.prod(map(sizes.__getitem__, part)) for part in parts])

    def matrices(table: Floats, axes: Shape, last: list[int], rows: list[int], columns: list[int]) -> Floats:
        """Views a table as a batch of matrices.

        BLAS takes either layout, so the innermost axis stays innermost where it can.
        """
        if last and last[0] in rows:
            return grouped(table, axes, batch, columns, rows).swapaxes(1, 2)
        return grouped(table, axes, batch, rows, columns)

    left, right = in_memory(first, first_axes), in_memory(second, second_axes)
    batch = [axis for axis in left if axis in second_axes and axis in kept]
    inner = [axis for axis in left if axis in second_axes and axis not in kept]
    rows = [axis for axis in left if axis not in second_axes]
    columns = [axis for axis in right if axis not in first_axes]
    if math.prod(map(sizes.__getitem__, rows + inner + columns)) <= _SMALL_PRODUCT:
        axes = columns + rows + batch
        pair = (
            grouped(first, first_axes, rows, inner, batch),
            grouped(second, second_axes, columns, inner, batch),
        )
        values = np.einsum("rib,cib->crb", *pair)
    else:
        axes = batch + columns + rows
        pair = (
            matrices(second, second_axes, right[-1:], columns, inner),
            matrices(first, first_axes, left[-1:], inner, rows),
        )
        values = _product(*pair) if inner else np.multiply(*pair)
    axes += [axis for axis in kept if sizes[axis] == 1]
    return values.reshape([sizes[axis] for axis in axes]).transpose([axes.index(axis) for axis in kept])


LOGS, SCORES, PROBABILITIES = Logs(), Scores(), Probabilities()
