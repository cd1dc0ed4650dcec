"""A contraction is two programs: a light one that is run once, and a heavy one that is run for each *slice*.

A slice fixes the states of a few variables, so that the heavy tables fit the memory. The heavy steps are matrix
products of probabilities, and the slices' values are summed.
"""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Floats, Ints, groups, join, starts, unravel
from lifted_jax._numerics import ROUNDING
from lifted_jax._program.host import Pass, Pick, Place
from lifted_jax._program.logs import log_sum, softmax
from lifted_jax._program.rounding import Value
from lifted_jax._program.semirings import LOGS, PROBABILITIES
from lifted_jax._program.steps import Program, Shape
from lifted_jax._runtime.clock import Clock, OutOfTime

_ROUNDINGS = 4  # in adding a slice to those before it
_TELLING_SHARE = 0.15  # of the time left, over which the pace of the slices is measured before it is trusted
_HOPELESS = 1.25  # times the time left, or more, is not expected to be made up


@dataclass(frozen=True, eq=False)
class Contraction:
    """A contraction as a light program, run once, and a heavy one, run for each slice.

    The heavy program has an input for each table of the light one's *frontier*, without its sliced axes.

    Attributes:
        sliced: The number of states of each sliced variable.
        axes: For each table of the frontier and each of its axes, the sliced variable that it is, or None.
    """

    light: Program
    heavy: Program
    frontier: list[Place]
    sliced: Shape
    axes: list[tuple[int | None, ...]]
    maximised: bool = False

    @property
    def slices(self) -> int:
        return math.prod(self.sliced)

    @cached_property
    def shapes(self) -> list[Shape]:
        return [self.light.shapes[source] for source, _ in self.frontier]

    @cached_property
    def positions(self) -> tuple[Ints, Ints]:
        """The first slice's positions among the frontier's entries, and their strides in each sliced variable."""
        first, strides, end = [], [], 0
        for shape, axes in zip(self.shapes, self.axes, strict=True):
            own = np.arange(end, end := end + math.prod(shape)).reshape(shape)
            first.append(own[tuple(slice(None) if axis is None else 0 for axis in axes)].ravel())
            by_variable = dict(zip(axes, np.array(own.strides) // own.itemsize, strict=True))
            strides.append([by_variable.get(variable, 0) for variable in range(len(self.sliced))])
        return join(first), np.repeat(np.array(strides, np.int64), list(map(len, first)), 0)

    def maximising(self) -> "Contraction":
        """The same steps, with a maximum for every sum. No matrix product does that, so it is far slower."""
        return replace(self, light=self.light.maximising(), heavy=self.heavy.maximising(), maximised=True)

    def run_slice(self, entries: Floats, clock: Clock) -> Pass:
        return Pass(self.heavy, self.inputs(entries), clock, LOGS if self.maximised else PROBABILITIES)

    def slice(self, number: int) -> Ints:
        """The positions of a slice's inputs among the frontier's entries."""
        first, strides = self.positions
        return first + strides @ unravel(np.array([number]), self.sliced)[0]

    def inputs(self, entries: Floats) -> list[Floats]:
        """The heavy program's inputs, from one slice's entries."""
        shapes = [own.shape for own in self.heavy.inputs]
        ends = itertools.pairwise(starts(np.array(list(map(math.prod, shapes)))).tolist())
        return [
            entries[begin:end].reshape(1, *shape) for (begin, end), shape in zip(ends, shapes, strict=True)
        ]


class Slice(NamedTuple):
    """A slice's value, the beliefs in its entries, and the most that floors gave of its Z, as a share."""

    value: Value
    beliefs: Floats
    loss: float


# Runs the heavy program on each slice's entries.
Slices = Callable[[Contraction, Iterable[Floats], Clock], Iterable[Slice]]


def on_host(contraction: Contraction, slices: Iterable[Floats], clock: Clock) -> Iterator[Slice]:
    for entries in slices:
        run = contraction.run_slice(entries, clock)
        if contraction.maximised:
            yield Slice(run.value, np.zeros(len(entries)), 0.0)
        else:
            beliefs, loss = run.backward(range(len(contraction.frontier)), clock)
            yield Slice(run.value, join(beliefs, float), loss)


def _in_time(slices: Iterable[Slice], count: int, clock: Clock) -> Iterator[Slice]:
    """The slices as they come. They end in `OutOfTime` as soon as their pace shows that they would."""
    begin = 0.0
    for done, found in enumerate(slices):
        begin = begin if done else clock.busy  # the first slice also warms the memory and the device
        spent, left = clock.busy - begin, clock.remaining
        if (
            done
            and spent > _TELLING_SHARE * left > 0
            and spent / done * (count - 1 - done) > _HOPELESS * left
        ):
            raise OutOfTime
        yield found


class SlicedPass:
    """A sliced pass answers as a `Pass` does. No slice is kept, so each is also run backward at once."""

    def __init__(
        self, contraction: Contraction, inputs: list[Floats], clock: Clock, run: Slices = on_host
    ) -> None:
        self._contraction, self._light = contraction, Pass(contraction.light, inputs, clock)
        self._entries = join((self._light.logs(*place) for place in contraction.frontier), float)
        self._values, self._beliefs, self._loss = [], np.zeros(len(self._entries)), 0.0
        numbers = range(contraction.slices)
        slices = run(contraction, (self._entries[contraction.slice(number)] for number in numbers), clock)
        total, rounding, accurate = -math.inf, 0.0, self._light.value.accurate
        for number, (own, beliefs, loss) in zip(numbers, _in_time(slices, len(numbers), clock), strict=True):
            self._values.append(own.value)
            if own.value > -math.inf:
                both = np.array([total, own.value])
                total, (before, share) = float(log_sum(both)), softmax(both)
                self._beliefs *= before
                self._beliefs[contraction.slice(number)] += share * beliefs
                self._loss = before * self._loss + share * loss
                rounding, accurate = max(rounding, own.allowance), accurate and own.accurate
        total = top = max(self._values)
        if top > -math.inf and not contraction.maximised:
            total = top + math.log(math.fsum(math.exp(value - top) for value in self._values))
            rounding += _ROUNDINGS * ROUNDING * (abs(total) + 2 * math.log(contraction.slices) + 1)
        self.value = Value(total, rounding + self._light.value.allowance, accurate).plus(
            self._light.value.value
        )

    def backward(self, wanted: Collection[int], clock: Clock) -> tuple[list[Floats], float]:
        shapes = self._contraction.shapes
        parts = np.split(self._beliefs, np.cumsum(list(map(math.prod, shapes)))[:-1])
        given = dict(zip(self._contraction.frontier, map(np.reshape, parts, shapes), strict=True))
        return self._light.backward(wanted, clock, given)[0], self._loss

    def decode(self, wanted: Collection[int], worlds: Ints, pick: Pick, clock: Clock) -> list[Ints]:
        """Decodes some worlds. Each slice that one of them falls in is run again."""
        contraction, steps = self._contraction, len(self._contraction.light.steps)
        chosen = pick(steps + len(contraction.heavy.steps), worlds, np.array(self._values)[None])
        chosen = np.broadcast_to(chosen, worlds.shape)
        entries = [np.zeros((len(shape), len(worlds)), np.int64) for shape in contraction.shapes]
        for own in groups(chosen):
            run = contraction.run_slice(self._entries[contraction.slice(int(chosen[own[0]]))], clock)
            found = run.decode(
                range(len(entries)), worlds[own], lambda at, *rest: pick(steps + at, *rest), clock
            )
            fixed = unravel(chosen[own[:1]], contraction.sliced)[0]
            for entry, axes, free in zip(entries, contraction.axes, map(iter, found), strict=True):
                for axis, variable in enumerate(axes):
                    entry[axis, own] = next(free)[0] if variable is None else fixed[variable]
        return self._light.decode(
            wanted, worlds, pick, clock, dict(zip(contraction.frontier, entries, strict=True))
        )
