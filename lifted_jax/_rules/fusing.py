"""Makes one gather and one scatter of all the small or listed steps of a contraction that have the same depth.

Multiplying out tied literals gives hundreds of steps. XLA would take longer to compile them than to run an ascent.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Ints, join, starts
from lifted_jax._rules.steps import (
    Axes,
    Contract,
    Index,
    Pool,
    Read,
    RuleStep,
    Scatter,
    Steps,
    levels,
    operands_of,
)

_MOST_TERMS = 2**16  # of a product of dense arrays. A larger one is quicker as a matrix product.


class _View(NamedTuple):
    """An array whose entries lie at these flat places of a new step's result."""

    step: int
    places: Ints


class _Terms(NamedTuple):
    """The products of a step: where each factor is read, and the flat place in the result that they are added to."""

    factors: list[_View]
    target: Ints
    shape: tuple[int, ...]


def fused(
    steps: Steps, indices: Sequence[Ints], shape_of: Callable[[Read], tuple[int, ...]]
) -> tuple[Steps, tuple[Ints, ...]]:
    """Steps with the same sum, and their index arrays. No entry meets more roundings than it did."""
    fuser = _Fuser(indices)
    for level in levels(steps):
        waiting: dict[int, _Terms] = {}
        for number in level:
            step = steps.steps[number]
            if isinstance(step, Read):
                fuser.views[number] = fuser.whole(step, shape_of(step))
            elif isinstance(found := fuser.taken(step), _View):
                fuser.views[number] = found
            else:
                waiting[number] = found
        if waiting:
            fuser.views.update(zip(waiting, fuser.scattered(list(waiting.values())), strict=True))
    views = (fuser.views[each.step] for each in steps.outputs)
    outputs = (
        each._replace(step=view.step, place=int(view.places))
        for each, view in zip(steps.outputs, views, strict=True)
    )
    return Steps(tuple(fuser.steps), tuple(outputs)), tuple(fuser.indices)


class _Fuser:
    """Gathers the new steps, with a view for each of the old ones."""

    def __init__(self, old_indices: Sequence[Ints]) -> None:
        self.old_indices = old_indices
        self.steps: list[RuleStep] = []
        self.shapes: list[tuple[int, ...]] = []
        self.indices: list[Ints] = []
        self.views: dict[int, _View] = {}

    def whole(self, step: RuleStep, shape: tuple[int, ...]) -> _View:
        self.steps.append(step)
        self.shapes.append(shape)
        return _View(len(self.steps) - 1, _places(shape))

    def taken(self, step: RuleStep) -> _View | _Terms:
        """An old step's result, or else its products, if they are to be fused."""
        views = [self.views[each] for each in operands_of(step)]
        if isinstance(step, Index):
            at = (slice(None) if each is None else each for each in step.at)
            return views[0]._replace(places=views[0].places[(*at, ...)])
        if isinstance(step, Scatter):
            pairs = zip(views, step.entries, strict=True)
            factors = [_View(view.step, view.places.ravel()[self.old_indices[at]]) for view, at in pairs]
            return _Terms(factors, self.old_indices[step.target], step.shape)
        assert isinstance(step, Contract)
        labelled = list(zip(views, step.axes, strict=True))
        sizes = {label: n for view, own in labelled for label, n in zip(own, view.places.shape, strict=True)}
        shape = tuple(sizes[label] for label in step.kept)
        if math.prod(sizes.values()) > _MOST_TERMS:
            return self.whole(step._replace(operands=tuple(map(self._array, views))), shape)
        factors = [_View(view.step, _spread(view.places, own, sizes)) for view, own in labelled]
        return _Terms(factors, _spread(_places(shape), step.kept, sizes), shape)

    def scattered(self, level: list[_Terms]) -> list[_View]:
        sources = sorted({view.step for each in level for view in each.factors})
        *firsts, one = starts(np.array([math.prod(self.shapes[each]) for each in sources], np.int64)).tolist()
        first = dict(zip(sources, firsts, strict=True))
        pool = self.whole(Pool(tuple(sources)), (one + 1,)).step

        def factor(terms: _Terms, side: int) -> Ints:
            if side >= len(terms.factors):
                return np.full(len(terms.target), one, np.int32)
            return terms.factors[side].places + first[terms.factors[side].step]

        sides = range(max(len(each.factors) for each in level))
        entries = tuple(self._index(join((factor(each, side) for each in level), np.int32)) for side in sides)
        *offsets, size = starts(np.array([math.prod(each.shape) for each in level])).tolist()
        placed = list(zip(level, offsets, strict=True))
        target = self._index(join((each.target + offset for each, offset in placed), np.int32))
        step = self.whole(Scatter((pool,) * len(entries), entries, target, (size,)), (size,)).step
        return [_View(step, _places(each.shape) + offset) for each, offset in placed]

    def _array(self, view: _View) -> int:
        """A step whose result is the view's array."""
        shape = view.places.shape
        if self.shapes[view.step] == shape:
            return view.step
        entries, target = self._index(view.places.ravel()), self._index(_places(shape).ravel())
        return self.whole(Scatter((view.step,), (entries,), target, shape), shape).step

    def _index(self, array: Ints) -> int:
        self.indices.append(array)
        return len(self.indices) - 1


def _places(shape: tuple[int, ...]) -> Ints:
    return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)


def _spread(places: Ints, axes: Axes, sizes: dict[int, int]) -> Ints:
    """An array's entry for each value of all the labels. Where a label repeats, that is on the diagonal."""
    own = [label for label in sizes if label in axes]
    shape = [size if label in axes else 1 for label, size in sizes.items()]
    return np.broadcast_to(np.einsum(places, list(axes), own).reshape(shape), list(sizes.values())).ravel()
