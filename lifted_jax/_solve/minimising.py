"""The minimiser driven from the host, for an objective that cannot be traced."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

from lifted_jax._arrays import Floats
from lifted_jax._objectives.minimiser import Iterate, Objective, begin, dot, heading, search
from lifted_jax._objectives.phase import MEMORY, lbfgs_direction, lbfgs_memory
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.padding import pad, padded_length

_RESOLUTION = 1e-13  # of a value: a smaller gain would be lost in rounding
_LEAST_LENGTH = 2**12  # to which points are padded, so that all small problems share one program


class LBFGS:
    """The directions of L-BFGS at one point after another. The first waits for no compilation."""

    def __init__(self, clock: Clock, steps: int = MEMORY) -> None:
        self.clock, self.steps = clock, steps
        self.first: tuple[Floats, Floats] | None = None
        self.memory: Any = None

    def __call__(self, point: Floats, gradient: Floats) -> Floats:
        if self.first is None:
            self.first, self.memory = (point, gradient), None
            return -gradient
        if self.memory is None:
            self._remember(*self.first)
        direction = self._remember(point, gradient)
        if dot(gradient, direction) < 0:
            return direction
        self.first = None  # the objective is not convex here, so start afresh
        return self(point, gradient)

    def _remember(self, point: Floats, gradient: Floats) -> Floats:
        length = padded_length(len(point), _LEAST_LENGTH)
        at, slope = pad(point, length, np.float64), pad(gradient, length, np.float64)
        if self.memory is None:
            with engine.full_precision():
                shapes = jax.eval_shape(partial(lbfgs_memory, steps=self.steps), at)
            self.memory = tuple(np.zeros(leaf.shape, leaf.dtype) for leaf in shapes)
        direction, self.memory = engine.run(self.clock, lbfgs_direction, slope, self.memory, at)
        return direction[: len(point)]


def descend(
    objective: Objective,
    start: Floats,
    towards: Callable[[Floats, Floats], Floats],
    budget: float = math.inf,
    *,
    tolerance: float = 0.0,
    length: Callable[[Floats], float] = lambda _: 1.0,
    floor: Floats | None = None,
    **options: Any,
) -> Iterator[tuple[Iterate, bool]]:
    """The start and each accepted point, with whether it has converged. One that has comes twice, and is the last.

    Args:
        towards: The direction to search along, given a point and the gradient there.
        budget: The most evaluations.
        tolerance: The residual at which it has converged.
        length: Measures a direction. One that is longer than 1 is cut down to that.
        floor: The least value of each coordinate.
        options: Those of `search`.
    """
    iterate, direction = begin(start, None), np.zeros_like(start)
    while (iterate := search(objective, iterate, direction, budget, floor=floor, **options)).accepted:
        yield iterate, False
        if iterate.outcome.evaluations >= budget:
            return
        # A coordinate that the gradient presses against the floor takes no part in the step.
        free = True if floor is None else (iterate.point > floor) | (iterate.gradient < 0)
        direction = free * towards(iterate.point, free * iterate.gradient)
        iterate = heading(iterate, direction)
        if iterate.outcome.residual <= tolerance + _RESOLUTION * abs(iterate.value):
            yield iterate, True
            return
        direction = direction / max(length(direction), 1.0)
