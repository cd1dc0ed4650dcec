"""The operations of a tape, on log tensors whose axes are already aligned.

Each gives its *value*, and two bounds on what rounding has done to that value:

- The *error* e of a log value a says that the true number is within |exp a| (exp e - 1) of exp a. Where no
  term is negative, the true log is also within e of a.
- The *marginal error* is about how far a marginal probability within the entry may have moved.

Logs are complex in a signed plan, where the imaginary part counts factors of -1.
"""

import abc
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lifted_jax._numerics import LOG_ZERO, ROUNDING

FUNCTION_ROUNDING = 8 * ROUNDING  # of exp, log and the like: four units in the last place
_RARE = -100.0  # log odds below which a second true atom is lost to rounding, even among 1e25


class Backend(NamedTuple):
    xp: Any  # NumPy or jax.numpy
    stop_gradient: Callable[[Any], Any]
    path_sums: Callable[..., Any] | None = None  # in place of the host's sweep over a trellis


NUMPY = Backend(np, lambda array: array)


class Tracked(NamedTuple):
    """An array, with its error and its marginal error where those are being tracked."""

    value: Any
    error: Any = None
    marginal_error: Any = None

    def map(self, function: Callable[[Any], Any]) -> "Tracked":
        return Tracked(*(None if array is None else function(array) for array in self))


class Operation(abc.ABC):
    def apply(self, backend: Backend, *operands: Tracked) -> Tracked:
        result = Tracked(self.value(backend, *(operand.value for operand in operands)))
        if operands[0].error is not None:
            result = result._replace(error=self.error(backend.xp, result, *operands))
        if operands[0].marginal_error is not None:
            result = result._replace(marginal_error=self.marginal_error(result, *operands))
        return result

    @abc.abstractmethod
    def value(self, backend: Backend, /, *arrays: Any, **_: Any) -> Any: ...

    @abc.abstractmethod
    def error(self, xp: Any, result: Tracked, /, *operands: Any, **_: Any) -> Any: ...

    def marginal_error(self, result: Tracked, /, *operands: Any, **_: Any) -> Any:
        """How far rounding can have moved the marginals. Only the host asks for this, and never when maximising."""
        raise NotImplementedError

    def slopes(self, slope: Any, result: Any, /, *arrays: Any, **_: Any) -> Sequence[Any]:
        """The host's backward pass of a sum: from the slope in the result, those in the operands that are not known.

        They may still have the axes along which an operand was broadcast.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class Take(Operation):
    """Indexes one axis by the second operand, or by a fixed index if there is none."""

    axis: int
    index: Any = None

    def value(self, backend: Backend, array: Any, index: Any = None) -> Any:
        return array[(slice(None),) * self.axis + (self.index if index is None else index,)]

    def error(self, xp: Any, result: Tracked, table: Tracked, index: Tracked | None = None) -> Any:
        return self.value(NUMPY, table.error, index and index.value)

    def marginal_error(self, result: Tracked, table: Tracked, index: Tracked | None = None) -> Any:
        return self.value(NUMPY, table.marginal_error, index and index.value)

    def slopes(self, slope: Any, result: Any, array: Any, index: Any = None) -> Sequence[Any]:
        places = self.value(NUMPY, np.arange(array.size).reshape(array.shape), index)
        return [np.bincount(places.ravel(), slope.ravel(), array.size).reshape(array.shape)]


@dataclass(frozen=True)
class Concatenate(Operation):
    """A matrix with the entries of each table in turn as rows. The tables' last axes make its columns."""

    shared: tuple[int, ...]

    def value(self, backend: Backend, *arrays: Any) -> Any:
        xp = backend.xp
        full = (xp.broadcast_to(a, a.shape[: a.ndim - len(self.shared)] + self.shared) for a in arrays)
        return xp.concatenate([array.reshape(-1, math.prod(self.shared)) for array in full])

    def error(self, xp: Any, result: Tracked, *tables: Tracked) -> Any:
        return self.value(NUMPY, *(table.error for table in tables))

    def marginal_error(self, result: Tracked, *tables: Tracked) -> Any:
        return self.value(NUMPY, *(table.marginal_error for table in tables))

    def slopes(self, slope: Any, result: Any, *arrays: Any) -> Sequence[Any]:
        own = [array.shape[: array.ndim - len(self.shared)] for array in arrays]
        parts = np.split(slope, np.cumsum([math.prod(shape) for shape in own])[:-1])
        return [part.reshape(shape + self.shared) for part, shape in zip(parts, own, strict=True)]


def _pairwise(combine: Callable[[Any, Any], Any], parts: Sequence[Any], leaf: Callable[[Any], Any]) -> Any:
    """Combines by halves, so that each of k parts is rounded only log k times."""
    if len(parts) == 1:
        return leaf(parts[0])
    half = len(parts) // 2
    return combine(_pairwise(combine, parts[:half], leaf), _pairwise(combine, parts[half:], leaf))


class Add(Operation):
    """The product of factors."""

    def value(self, backend: Backend, *arrays: Any) -> Any:
        return _pairwise(backend.xp.add, arrays, lambda array: array)

    def error(self, xp: Any, result: Tracked, *parts: Tracked) -> Any:
        rounding = math.ceil(math.log2(len(parts))) * ROUNDING
        return _pairwise(xp.add, parts, lambda part: rounding * abs(part.value) + part.error)

    def marginal_error(self, result: Tracked, *parts: Tracked) -> Any:
        return _pairwise(np.maximum, parts, lambda part: part.marginal_error)

    def slopes(self, slope: Any, result: Any, *arrays: Any) -> Sequence[Any]:
        return [slope] * len(arrays)


class Scale(Operation):
    """A factor to the power of a number of groundings, which is a product of at most seven sizes."""

    def value(self, backend: Backend, array: Any, power: Any) -> Any:
        return array * power

    def error(self, xp: Any, result: Tracked, factor: Tracked, power: Tracked) -> Any:
        return (8 * ROUNDING * abs(factor.value) + factor.error) * power.value

    def marginal_error(self, result: Tracked, factor: Tracked, power: Tracked) -> Any:
        return factor.marginal_error * (power.value > 0)

    def slopes(self, slope: Any, result: Any, array: Any, power: Any) -> Sequence[Any]:
        return [slope * power]


@dataclass(frozen=True)
class Max(Operation):
    axes: tuple[int, ...]

    def value(self, backend: Backend, array: Any) -> Any:
        return array.max(self.axes)

    def error(self, xp: Any, result: Tracked, table: Tracked) -> Any:
        shifted = table.value - xp.expand_dims(result.value, self.axes)
        return ((1 - 4 * ROUNDING) * shifted + table.error).max(self.axes)


@dataclass(frozen=True)
class LogSum(Operation):
    """The log of a sum of exponentials.

    It is taken as the largest entry plus log1p of the rest, so that a result near 0 is accurate to its size.
    """

    axes: tuple[int, ...]

    def value(self, backend: Backend, array: Any) -> Any:
        xp = backend.xp
        if [array.shape[axis] for axis in self.axes] == [2] and not xp.iscomplexobj(array):
            # A Boolean atom needs no reductions, which are slow to compile.
            return sum(_larger_and_excess(xp, *xp.moveaxis(array, self.axes[0], 0)))
        top = backend.stop_gradient(array.real).max(self.axes, keepdims=True)
        shifted = array.real - top
        tied = xp.where(shifted == 0, 1.0, 0.0)
        # A largest entry leaves exactly 0 here, but keeps its derivatives.
        terms = xp.exp(shifted) - tied
        top = top.squeeze(self.axes)
        if not xp.iscomplexobj(array):
            return top + xp.log1p(terms.sum(self.axes) + (tied.sum(self.axes) - 1))
        signs = signs_of(xp, backend.stop_gradient(array))
        rest = (signs * terms).sum(self.axes) + ((signs * tied).sum(self.axes) - 1)
        # A sum that cancels to nothing is given the size of its rounding, which keeps its log finite.
        total = 1 + rest + xp.where(rest == -1, ROUNDING, 0.0)
        near_one = rest > -0.5
        log_total = xp.where(near_one, xp.log1p(xp.where(near_one, rest, 0.0)), xp.log(abs(total)))
        return top + log_total + xp.where(total < 0, 1j, 0j)

    def error(self, xp: Any, result: Tracked, table: Tracked) -> Any:
        """A bound on the result's error.

        The terms' absolute errors add up, so one that is negligible even at its largest costs nothing.
        """
        top = table.value.real.max(self.axes, keepdims=True)
        shifted = table.value.real - top
        top = top.squeeze(self.axes)
        tied = shifted == 0
        count = math.prod(shifted.shape[axis] for axis in self.axes)
        summing = (count + 2) * ROUNDING
        errors = table.error - 2 * ROUNDING * shifted + ~tied * (FUNCTION_ROUNDING + summing)
        signs = 1.0
        if xp.iscomplexobj(table.value):
            signs = signs_of(xp, table.value)
            errors = xp.where(errors < 0.25, errors, errors + math.log(3))  # the sign itself may be wrong
        highest = shifted + errors
        peak = highest.max(self.axes, keepdims=True)
        # exp(a + e) min(e, 1) is at least exp(a + e) - exp(a).
        radius = (xp.exp(highest - peak) * xp.minimum(errors, 1)).sum(self.axes)
        peak = peak.squeeze(self.axes)
        radius += summing * abs((signs * tied).sum(self.axes) - 1) * xp.exp(-peak)
        # Adding the top rounded the log of the total, by no more than this.
        last = 2 * ROUNDING * abs(result.value.real)
        log_total = result.value.real - top
        least_total = log_total - last if xp.iscomplexobj(table.value) else xp.maximum(log_total - last, 0)
        relative = xp.logaddexp(0, peak + xp.log(radius + 1e-300) - least_total)
        return relative + FUNCTION_ROUNDING * abs(log_total) + last

    def marginal_error(self, result: Tracked, table: Tracked) -> Any:
        """A bound on the marginals' error. Error moves no probability unless a second term could rival the largest."""
        logs = table.value.real
        shifted = logs - logs.max(self.axes, keepdims=True)
        top_error = np.where(shifted == 0, table.error, 0).max(self.axes, keepdims=True)
        rivals = np.exp(np.minimum(shifted + table.error + top_error, 0)).sum(self.axes) - 1
        shares = np.exp(np.minimum(logs - np.expand_dims(result.value.real, self.axes), 40))
        marginal_error = np.minimum(result.error, rivals) + (shares * table.marginal_error).sum(self.axes)
        return np.minimum(marginal_error, 1e20)

    def slopes(self, slope: Any, result: Any, array: Any) -> Sequence[Any]:
        terms = signs_of(np, array) * np.exp(array.real - array.real.max(self.axes, keepdims=True))
        totals = terms.sum(self.axes)
        return [terms * np.expand_dims(slope / np.where(totals == 0, ROUNDING, totals), self.axes)]


def _larger_and_excess(xp: Any, left: Any, right: Any) -> tuple[Any, Any]:
    """Two terms that add up to log(e^left + e^right), with the right derivatives at a tie."""
    odds = right - left
    return xp.where(odds > 0, right, left), xp.log1p(xp.exp(xp.where(odds > 0, -odds, odds)))


def signs_of(xp: Any, logs: Any) -> Any:
    """The signs of the numbers that have these complex logs."""
    return 1 - 2 * (xp.round(logs.imag) % 2)


class AtLeastOne(Operation):
    """The weight of n like atoms not all being false: log((e^false + e^true)^n - e^(n false))."""

    def _terms(self, xp: Any, false: Any, true: Any, n: Any) -> tuple[Any, Any, Any]:
        """Two terms for the weight of all assignments, and the log probability of a true atom among them."""
        odds = true - false
        larger, excess = _larger_and_excess(xp, false, true)
        # For rare atoms the log probability is linear in the log odds, and the rate would underflow.
        rare = odds < _RARE
        rate = xp.maximum(n, 1) * xp.logaddexp(0.0, xp.where(rare, _RARE, odds))
        # Each form of log(1 - e^-rate) gets a harmless argument where it is unused, or its gradient is NaN.
        low = rate < math.log(2)
        if_low = xp.log(-xp.expm1(-xp.where(low, rate, 1.0)))
        if_high = xp.log1p(-xp.exp(-xp.where(low, 1.0, rate)))
        witness = xp.where(low, if_low, if_high) + xp.where(rare, odds - _RARE, 0.0)
        return n * larger, n * excess, xp.where(n > 0, witness, LOG_ZERO)

    def value(self, backend: Backend, false: Any, true: Any, n: Any) -> Any:
        return sum(self._terms(backend.xp, false, true, n))

    def error(self, xp: Any, result: Tracked, false: Tracked, true: Tracked, n: Tracked) -> Any:
        """A bound on the result's error.

        The function is increasing and convex, so it errs most where both arguments are too high.
        """

        def rounding(terms: tuple[Any, Any, Any]) -> Any:
            # The witness term is rate / expm1(rate) times as sensitive as the rate, which is at most 750.
            sensitivity = xp.minimum(1, 750 * abs(terms[2]))
            return 3 * FUNCTION_ROUNDING * (sum(map(abs, terms)) + sensitivity)

        def raised(argument: Tracked, other: Tracked) -> Any:
            # Rounding the log odds is as if the smaller argument had moved.
            size = abs(argument.value) + xp.maximum(other.value - argument.value, 0)
            return argument.value + (argument.error + 4 * ROUNDING * size)

        computed = self._terms(xp, false.value, true.value, n.value)
        highest = self._terms(xp, raised(false, true), raised(true, false), n.value)
        return abs(sum(highest) - result.value) + 2 * rounding(computed) + rounding(highest)

    def marginal_error(self, result: Tracked, false: Tracked, true: Tracked, n: Tracked) -> Any:
        odds = true.value - false.value
        error = false.error + true.error
        rival = np.exp(np.minimum(error - abs(odds), 0))
        return (
            np.minimum(error, rival)
            + true.marginal_error
            + false.marginal_error * np.exp(np.minimum(-odds, 0))
        )

    def slopes(self, slope: Any, result: Any, false: Any, true: Any, n: Any) -> Sequence[Any]:
        """The slopes are the expected numbers of false and true atoms, given that one is true."""
        odds = np.maximum(true - false, _RARE)
        trues = n * np.exp(-np.logaddexp(0.0, -odds) - self._terms(np, 0.0, odds, np.maximum(n, 1))[2])
        return [slope * (n - trues), slope * trues]
