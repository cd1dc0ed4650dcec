"""A recorded computation on log tensors with named axes, which runs on NumPy or on JAX."""

import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lifted_jax._errors import LimitError
from lifted_jax._lift.counting import operations
from lifted_jax._lift.counting.operations import Backend, Operation, Take, Tracked
from lifted_jax._lift.counting.trellis import PathSum, Trellis
from lifted_jax._numerics import ROUNDING
from lifted_jax._runtime.clock import Clock

Axis = Hashable
Sizes = dict[Axis, int]
_MOST_STEPS = 4000  # each is traced and compiled
_VECTOR = -1  # in place of a step: the vector that the tape is run on


@dataclass(frozen=True)
class Tensor:
    """The result of a step."""

    step: int
    axes: tuple[Axis, ...]
    shape: tuple[int, ...]

    def renamed(self, rename: Callable[[Any], Axis]) -> "Tensor":
        return Tensor(self.step, tuple(map(rename, self.axes)), self.shape)

    def length(self, axis: Axis) -> int:
        return self.shape[self.axes.index(axis)]


@dataclass(frozen=True)
class Known:
    """A tensor that does not depend on the weights, such as the size of a cluster."""

    axes: tuple[Axis, ...]
    values: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.values)


def _sizes(part: Tensor | Known) -> Sizes:
    return dict(zip(part.axes, part.shape, strict=True))


def _joint_sizes(parts: Sequence[Tensor | Known]) -> Sizes:
    """The axes of all the parts. Long ones go last, where they vectorise."""
    sizes = {axis: size for part in parts for axis, size in _sizes(part).items()}
    return dict(sorted(sizes.items(), key=lambda item: item[1]))


def entries(parts: Sequence[Tensor | Known]) -> int:
    """The size of the table that joins these parts."""
    return math.prod(_joint_sizes(parts).values())


class _Alignment(NamedTuple):
    """Transposes and reshapes an array so that it broadcasts against a joint table."""

    order: list[int]
    shape: list[int]

    @staticmethod
    def of(axes: tuple[Axis, ...], joint: Sizes) -> "_Alignment":
        order = [axes.index(axis) for axis in joint if axis in axes]
        return _Alignment(order, [size if axis in axes else 1 for axis, size in joint.items()])

    def __call__(self, array: Any) -> Any:
        return array.transpose(self.order).reshape(self.shape)

    def undone(self, slope: Any, shape: tuple[int, ...]) -> Any:
        """The slope in an array of this shape, from that in its aligned and broadcast form."""
        summed = slope.sum(tuple(axis for axis, size in enumerate(self.shape) if size == 1))
        return summed.reshape([shape[axis] for axis in self.order]).transpose(np.argsort(self.order))


class _Step(NamedTuple):
    operation: Operation | PathSum
    operands: list[int]
    alignments: list[_Alignment] | None = None


class _Constant(NamedTuple):
    number: int
    roundings: int  # its relative error, in units of ROUNDING
    operands: tuple[()] = ()


class Tape:
    """A tape records steps, within limits on the entries of one table, and of all.

    Attributes:
        decisive: The steps whose results a sum or a maximum is taken over, which decoding a world needs.
    """

    def __init__(self, table_limit: int, total_limit: int, clock: Clock) -> None:
        self.table_limit = table_limit
        self.total_limit = total_limit
        self.clock = clock
        self.cost = 0
        self.depth = 1  # the most levels of a trellis
        self.vector_length = 0  # as far as it has been read
        self.steps: list[_Step | _Constant] = []
        self.constants: list[np.ndarray] = []
        self.decisive: set[int] = set()

    def check(self, size: int, tables: int = 1) -> None:
        """Refuses tables of this size before they are allocated, if they are too large or too late."""
        self.clock.check()
        if size > self.table_limit:
            # A count of histograms may be past the range of floats.
            needs = f"{size:.3g}" if size < 1e300 else "over 1e300"
            raise LimitError(
                f"counting needs a table of {needs} entries, and the limit is {self.table_limit:,}"
            )
        if self.cost + tables * size > self.total_limit:
            raise LimitError(f"counting needs over {self.total_limit:,} table entries in all")

    def _record(self, step: _Step | _Constant, sizes: Sizes) -> Tensor:
        size = math.prod(sizes.values())
        self.check(size)
        if len(self.steps) > _MOST_STEPS:
            raise LimitError(f"counting needs over {_MOST_STEPS:,} steps")
        self.steps.append(step)
        self.cost += size
        return Tensor(len(self.steps) - 1, tuple(sizes), tuple(sizes.values()))

    def _combine(self, operation: Operation, parts: Sequence[Tensor]) -> Tensor:
        joint = _joint_sizes(parts)
        alignments = [_Alignment.of(part.axes, joint) for part in parts]
        return self._record(_Step(operation, [part.step for part in parts], alignments), joint)

    def compute(self, function: Callable[..., Any], *parts: Known) -> Known:
        """Applies an elementwise function now, and records nothing."""
        joint = _joint_sizes(parts)
        self.check(entries(parts))
        values = function(*(_Alignment.of(part.axes, joint)(np.asarray(part.values)) for part in parts))
        return Known(tuple(joint), np.broadcast_to(values, tuple(joint.values())))

    def constant(self, known: Known, roundings: int = 0) -> Tensor:
        self.constants.append(np.asarray(known.values))
        return self._record(_Constant(len(self.constants) - 1, roundings), _sizes(known))

    def input(self, index: np.ndarray, axes: tuple[Axis, ...]) -> Tensor:
        """Entries of the vector that the tape is run on."""
        self.vector_length = max(self.vector_length, int(index.max(initial=0)) + 1)
        return self._record(_Step(Take(0, index), [_VECTOR]), _sizes(Known(axes, index)))

    def index_of(self, tensor: Tensor) -> np.ndarray | None:
        """The places in the vector that a tensor reads, if it is an input."""
        step = self.steps[tensor.step]
        is_input = isinstance(step, _Step) and step.operands == [_VECTOR]
        return np.asarray(step.operation.index) if is_input else None  # pyright: ignore

    def add(self, parts: Sequence[Tensor]) -> Tensor:
        if len(parts) == 1:
            return parts[0]
        # Small parts are added to each other before they are broadcast.
        return self._combine(operations.Add(), sorted(parts, key=lambda part: math.prod(part.shape)))

    def scale(self, tensor: Tensor, factor: Known) -> Tensor:
        return self._combine(operations.Scale(), [tensor, self.constant(factor)])

    def at_least_one(self, false: Tensor, true: Tensor, atoms: Known) -> Tensor:
        return self._combine(operations.AtLeastOne(), [false, true, self.constant(atoms)])

    def eliminate(self, tensor: Tensor, axes: Sequence[Axis], maximising: bool) -> Tensor:
        positions = tuple(tensor.axes.index(axis) for axis in axes)
        operation = operations.Max(positions) if maximising else operations.LogSum(positions)
        self.decisive.add(tensor.step)
        left = {axis: size for axis, size in _sizes(tensor).items() if axis not in axes}
        return self._record(_Step(operation, [tensor.step]), left)

    def take(self, tensor: Tensor, axis: Axis, index: Known | int) -> Tensor:
        """Replaces an axis by those of the index."""
        position = tensor.axes.index(axis)
        sizes = list(_sizes(tensor).items())
        if isinstance(index, Known):
            sizes[position : position + 1] = _sizes(index).items()
            step = _Step(Take(position), [tensor.step, self.constant(index).step])
        else:
            del sizes[position]
            step = _Step(Take(position, index), [tensor.step])
        return self._record(step, dict(sizes))

    def concatenate(self, tables: Sequence[Tensor], shared: Sizes, axes: tuple[Axis, Axis]) -> Tensor:
        """A matrix with these axes. Each table in turn has a row for each state of its axes that are not shared."""
        own = [{axis: size for axis, size in _sizes(table).items() if axis not in shared} for table in tables]
        alignments = [
            _Alignment.of(table.axes, sizes | shared) for table, sizes in zip(tables, own, strict=True)
        ]
        step = _Step(
            operations.Concatenate(tuple(shared.values())), [table.step for table in tables], alignments
        )
        shape = sum(math.prod(sizes.values()) for sizes in own), math.prod(shared.values())
        return self._record(step, dict(zip(axes, shape, strict=True)))

    def path_sums(self, paths: PathSum, weights: Tensor, trellis: Trellis, axes: tuple[Axis, Axis]) -> Tensor:
        """A vector with each node's columns in turn. The weights' `axes` are the labels and the columns."""
        arrays = [self.constant(Known(tuple(range(array.ndim)), array)) for array in trellis]
        joint = [{axis: weights.length(axis) for axis in axes}, *map(_sizes, arrays)]
        parts = [weights, *arrays]
        alignments = [_Alignment.of(part.axes, sizes) for part, sizes in zip(parts, joint, strict=True)]
        self.cost += len(trellis.source) * weights.length(axes[1])
        self.depth = max(self.depth, paths.depth)
        step = _Step(paths, [part.step for part in parts], alignments)
        return self._record(step, {"node": paths.nodes * weights.length(axes[1])})

    def run(
        self,
        backend: Backend,
        vector: Tracked,
        constants: Sequence[Any],
        wanted: Collection[int],
        clock: Clock | None = None,
        given: Mapping[int, Tracked] | None = None,
    ) -> dict[int, Tracked]:
        """The results of the wanted steps, with errors and marginal errors if the vector has them.

        Steps whose results are `given` are not run again.
        """
        results = {**(given or {}), _VECTOR: vector}
        needed = self._needed(wanted, results)
        last_use = {operand: number for number in needed for operand in self.steps[number].operands}
        for number in needed:
            step = self.steps[number]
            if clock:
                clock.check()
            if isinstance(step, _Constant):
                results[number] = _tracked_like(vector, constants[step.number], step.roundings)
                continue
            operands = [results[operand] for operand in step.operands]
            if step.alignments:
                operands = [part.map(align) for part, align in zip(operands, step.alignments, strict=True)]
            results[number] = step.operation.apply(backend, *operands)
            for operand in set(step.operands):
                if last_use[operand] == number and operand not in wanted:
                    del results[operand]
        return {number: results[number] for number in wanted}

    def slopes(self, vector: np.ndarray, last: int) -> np.ndarray:
        """The gradient of a sum's `last` step in the vector, on the host, where JAX cannot be called."""
        needed = self._needed([last], [_VECTOR])
        results = self.run(operations.NUMPY, Tracked(vector), self.constants, {_VECTOR, *needed})
        slopes = {last: np.ones(()), _VECTOR: np.zeros(len(vector))}
        for number in reversed(needed):
            step = self.steps[number]
            slope = slopes.pop(number, None)
            if isinstance(step, _Constant) or slope is None:
                continue
            arrays = [np.asarray(results[operand].value) for operand in step.operands]
            alignments = step.alignments or [_Alignment([*range(a.ndim)], [*a.shape]) for a in arrays]
            aligned = [align(array) for align, array in zip(alignments, arrays, strict=True)]
            found = step.operation.slopes(slope, results[number].value, *aligned)
            for operand, array, align, own in zip(step.operands, arrays, alignments, found, strict=False):
                slopes[operand] = slopes.get(operand, 0.0) + align.undone(own, array.shape)
        return slopes[_VECTOR]

    def _needed(self, wanted: Collection[int], given: Collection[int]) -> list[int]:
        """The steps to run, in order."""
        needed = set()
        waiting = list(wanted)
        while waiting:
            number = waiting.pop()
            if number not in needed and number not in given:
                needed.add(number)
                waiting += self.steps[number].operands
        return sorted(needed)


def _tracked_like(vector: Tracked, constant: Any, roundings: int) -> Tracked:
    if vector.error is None:
        return Tracked(constant)
    zeros = np.broadcast_to(0.0, constant.shape)
    error = roundings * ROUNDING * abs(constant) if roundings else zeros
    return Tracked(constant, error, None if vector.marginal_error is None else zeros)
