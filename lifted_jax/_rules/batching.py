"""Runs the like steps of a long contraction as one, so that the time to compile does not follow the number of rules."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from lifted_jax._rules.steps import Read, RuleStep, Scatter, Steps, indices_of, levels, operands_of

_MOST_ENTRIES = 2**22  # of the operands of one batch, which are copied
_FEWEST = 3  # steps in a batch

Apply = Callable[[RuleStep, Sequence[Array], Sequence[Any]], Array]


class _Result(NamedTuple):
    """A step's result: the array itself or, with a `row`, that row of it."""

    array: Array
    row: int | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape[self.row is not None :]

    def alone(self) -> Array:
        return self.array if self.row is None else self.array[self.row]


def batched_outputs(
    steps: Steps, indices: Sequence[Any], read: Callable[[Read], Array], apply: Apply
) -> Array:
    """The entry of each output. `apply` runs one step on its operands and its index arrays."""
    found: dict[int, _Result] = {}
    for level in levels(steps):
        alike: dict[Hashable, list[int]] = defaultdict(list)
        for number in level:
            if isinstance(step := steps.steps[number], Read):
                found[number] = _Result(read(step))
            else:
                shapes = tuple(found[each].shape for each in operands_of(step))
                lengths = tuple(indices[at].shape for at in indices_of(step))
                alike[_form(step), shapes, lengths].append(number)
        for numbers in alike.values():
            operands = [[found[each] for each in operands_of(steps.steps[own])] for own in numbers]
            arrays = [[indices[at] for at in indices_of(steps.steps[own])] for own in numbers]
            found.update(
                zip(numbers, _run(partial(apply, steps.steps[numbers[0]]), operands, arrays), strict=True)
            )
    ends = [(found[each.step], each.place) for each in steps.outputs]
    return _gathered([_Result(own.alone()[place]) if own.shape else own for own, place in ends])


def _form(step: Any) -> Hashable:
    """What a step does, whatever it reads."""
    if isinstance(step, Scatter):
        return Scatter, step.shape
    return type(step), step[1:]


def _run(apply: Callable[..., Array], operands: list[list[_Result]], arrays: list[list]) -> Iterator[_Result]:
    """The results of like steps, each with its operands and its index arrays."""
    is_shared = [all(own is side[0] for own in side) for side in zip(*operands, strict=True)]
    sizes = (math.prod(own.shape) for own, shared in zip(operands[0], is_shared, strict=True) if not shared)
    length = max(_MOST_ENTRIES // (1 + sum(sizes) + sum(own.size for own in arrays[0])), 1)
    for first in range(0, len(operands), length):
        some, their = operands[first : first + length], arrays[first : first + length]
        if len(some) < _FEWEST:
            for own, at in zip(some, their, strict=True):
                yield _Result(apply([each.alone() for each in own], at))
            continue
        sides = zip(zip(*some, strict=True), is_shared, strict=True)
        stacks = [side[0].alone() if shared else _gathered(side) for side, shared in sides]
        axes = [None if shared else 0 for shared in is_shared]
        places = [jnp.stack(side) for side in zip(*their, strict=True)]
        batch = jax.vmap(apply, (axes, 0), axis_size=len(some))(stacks, places)
        yield from (_Result(batch, row) for row in range(len(some)))


def _gathered(results: Sequence[_Result]) -> Array:
    """Some results of one shape, along a new first axis."""
    firsts, parts, count = {}, [], 0
    for own in results:
        if id(own.array) not in firsts:
            firsts[id(own.array)] = count
            parts.append(own.array[None] if own.row is None else own.array)
            count += len(parts[-1])
    rows, pool = np.array([firsts[id(own.array)] + (own.row or 0) for own in results]), jnp.concatenate(parts)
    return pool if np.array_equal(rows, np.arange(count)) else pool[rows]
