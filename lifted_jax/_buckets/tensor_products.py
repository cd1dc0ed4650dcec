"""ln Z by contracting a tree of tensors with matrix products, and marginals by the backward pass.

Each tensor is scaled to a largest entry of 1, and then raised to a floor whose square is still a float. So
nothing underflows, and the value can only rise. Z is linear in each tensor, so the backward pass shows how much.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lifted_jax._arrays import Floats, join
from lifted_jax._buckets.tables import Scope, log_sum, softmax
from lifted_jax._buckets.tensor_trees import TensorTree, scopes_of
from lifted_jax._ground.graph import Graph
from lifted_jax._numerics import ROUNDING
from lifted_jax._runtime.clock import Clock

_FLOOR = 1e-150
_SMALL_PRODUCT = 64  # multiply-adds, up to which a call of BLAS for each matrix costs more than it saves
_ROUNDINGS = 4  # in a step, beside one for each term of its sums


class Tensor(NamedTuple):
    axes: Scope
    values: Any  # a NumPy or a JAX array

    def grouped(self, *groups: Sequence[int]) -> Any:
        """With one axis for each group of variables."""
        sizes = dict(zip(self.axes, self.values.shape, strict=True))
        turned = self.values.transpose([self.axes.index(v) for group in groups for v in group])
        return turned.reshape([math.prod(sizes[v] for v in group) for group in groups])

    def matrices(self, batch: Scope, rows: Scope, columns: Scope) -> Any:
        """BLAS takes either layout, so the innermost axis stays innermost where it can."""
        if self.axes and self.axes[-1] in rows:
            return self.grouped(batch, columns, rows).swapaxes(1, 2)
        return self.grouped(batch, rows, columns)

    def at(self, states: dict[int, int]) -> "Tensor":
        index = tuple(states.get(variable, slice(None)) for variable in self.axes)
        return Tensor(tuple(v for v in self.axes if v not in states), self.values[index])


def multiply(first: Tensor, second: Tensor, kept: Iterable[int]) -> Tensor:
    """Their product, summed over the variables that they share and that are not kept."""
    if first.values.size < second.values.size:
        first, second = second, first
    sizes = dict(zip(first.axes + second.axes, first.values.shape + second.values.shape, strict=True))
    batch = tuple(v for v in first.axes if v in second.axes and v in kept)
    inner = tuple(v for v in first.axes if v in second.axes and v not in kept)
    rows = tuple(v for v in first.axes if v not in second.axes)
    columns = tuple(v for v in second.axes if v not in first.axes)
    xp = first.values.__array_namespace__()
    if math.prod(sizes[v] for v in rows + inner + columns) <= _SMALL_PRODUCT:
        axes = columns + rows + batch
        values = xp.einsum(
            "rib,cib->crb", first.grouped(rows, inner, batch), second.grouped(columns, inner, batch)
        )
    else:
        axes = batch + columns + rows
        left, right = second.matrices(batch, columns, inner), first.matrices(batch, inner, rows)
        values = left @ right if inner else left * right
    return Tensor(axes, values.reshape([sizes[v] for v in axes]))


class _Passes:
    """Some steps of a tree, taken forward and then backward."""

    def __init__(self, tree: TensorTree, steps: list[int], tensors: dict[int, Tensor], clock: Clock) -> None:
        self.tree, self.steps, self.tensors, self.clock = tree, steps, tensors, clock
        self.scales: dict[int, Any] = {}
        for made in steps:
            clock.check()
            left, right = tree.pairs[made - tree.leaves]
            axes, values = multiply(tensors[left], tensors[right], tree.scopes[made])
            self.scales[made] = values.max()
            values /= self.scales[made]
            in_place = {"out": values} if isinstance(values, np.ndarray) else {}
            tensors[made] = Tensor(axes, values.clip(_FLOOR, **in_place))

    def backward(self, slopes: dict[int, Tensor]) -> Any:
        """Turns the slopes of ln Z in the last tensors into those in the first. Returns the total of the others'."""
        total = 0.0
        for made in reversed(self.steps):
            self.clock.check()
            del self.tensors[made]
            slope, pair = slopes.pop(made), self.tree.pairs[made - self.tree.leaves]
            total += slope.values.sum()
            for own, other in (pair, pair[::-1]):
                axes, values = multiply(slope, self.tensors[other], self.tensors[own].axes)
                values /= self.scales[made]
                slopes[own] = Tensor(axes, values)
        return total


@dataclass(frozen=True, eq=False)
class Contracted:
    """ln Z is at most `value`, and the floors gave at most a share `loss` of it. The marginals are by state."""

    value: float
    loss: float
    allowance: float
    marginals: Floats


class Slice(NamedTuple):
    """The heavy steps' scales, whose product is its value; the total of their slopes; and the inputs' slopes."""

    scales: list[Any]
    total: Any
    slopes: dict[int, Tensor]


def _leaves(graph: Graph, potentials: Floats) -> tuple[dict[int, Tensor], list[float]]:
    def scaled(table: Floats) -> tuple[Floats, float]:
        top = float(table.max())
        return np.exp(table - top).clip(_FLOOR), top

    leaves = list(map(scaled, np.split(potentials[graph.unary], graph.first_state[1:-1])))
    for block in graph.blocks:
        templates = list(map(scaled, potentials[block.templates]))
        leaves += [templates[template] for template in block.template.tolist()]
    tables, tops = zip(*leaves, strict=True)
    return dict(enumerate(map(Tensor, scopes_of(graph), tables))), list(tops)


def contract_slice(tree: TensorTree, inputs: dict[int, Tensor], clock: Clock) -> Slice:
    """The heavy steps, forward and backward. JAX can trace it."""
    last = len(tree.scopes) - 1
    passes = _Passes(tree, tree.heavy, dict(inputs), clock)
    slopes = {last: passes.tensors[last]}  # which is 1
    return Slice(list(passes.scales.values()), passes.backward(slopes), slopes)


Spread = Callable[[TensorTree, Iterable[dict[int, Tensor]], Clock], Iterable[Slice]]


def on_host(tree: TensorTree, inputs: Iterable[dict[int, Tensor]], clock: Clock) -> Iterable[Slice]:
    return (contract_slice(tree, each, clock) for each in inputs)


def contract(
    graph: Graph, potentials: Floats, tree: TensorTree, clock: Clock, spread: Spread = on_host
) -> Contracted:
    """For a graph with no copies, in which each variable has a factor and no table is all zeros."""
    if not len(graph.sizes):
        return Contracted(float(potentials[graph.constant]), 0.0, 0.0, np.zeros(0))
    tensors, tops = _leaves(graph, potentials)
    heavy = set(tree.heavy)
    light = _Passes(
        tree, [made for made in range(tree.leaves, len(tree.scopes)) if made not in heavy], tensors, clock
    )
    used = {tensor for made in heavy for tensor in tree.pairs[made - tree.leaves]}
    inputs = sorted(used - heavy) or [len(tree.scopes) - 1]
    choices = itertools.product(*(range(tree.sizes[variable]) for variable in tree.sliced))
    fixed = (dict(zip(tree.sliced, states, strict=True)) for states in choices)
    slopes = {
        number: Tensor(tensors[number].axes, np.zeros(tensors[number].values.shape)) for number in inputs
    }

    value, loss, size = -math.inf, 0.0, 0.0
    ahead, rescaled = itertools.tee(
        (states, {number: _rescaled(tensors[number].at(states)) for number in inputs}) for states in fixed
    )
    parts = spread(tree, ({number: pair[0] for number, pair in each.items()} for _, each in ahead), clock)
    for (states, each), part in zip(rescaled, parts, strict=True):
        logs = [math.log(scale) for scale in (*part.scales, *(scale for _, scale in each.values()))]
        values = np.array([value, math.fsum(logs)])
        value, (before, share) = float(log_sum(values)), softmax(values)
        loss, size = before * loss + share * _FLOOR * float(part.total), max(size, sum(map(abs, logs)))
        for number, (axes, total) in slopes.items():
            total *= before
            view = total[(*(states.get(v, slice(None)) for v in axes), ...)]
            found = part.slopes[number]
            order = [found.axes.index(v) for v in axes if v not in states]
            view += found.values.transpose(order) * (share / each[number][1])

    loss += _FLOOR * (light.backward(slopes) + sum(float(slope.values.sum()) for slope in slopes.values()))
    marginals = join((slopes[v].values * tensors[v].values for v in range(len(graph.sizes))), float)
    logs = [value, float(potentials[graph.constant]), *tops, *map(math.log, light.scales.values())]
    terms = sum(tree.terms(made) + _ROUNDINGS for made in range(tree.leaves, len(tree.scopes)))
    # An entry's exponential is only as accurate as its log, which is at most the floor's.
    roundings = terms - tree.leaves * math.log(_FLOOR) + 2 * sum(map(abs, logs))
    roundings += _ROUNDINGS * tree.slices * (1 + size)
    return Contracted(math.fsum(logs), loss, ROUNDING * roundings, marginals)


def _rescaled(tensor: Tensor) -> tuple[Tensor, float]:
    scale = float(tensor.values.max())
    return Tensor(tensor.axes, tensor.values / scale), scale
