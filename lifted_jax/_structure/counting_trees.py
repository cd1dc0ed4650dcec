"""Cardinality factors as counting partitions (thesis section 6.3.5.1).

Factors whose scopes are nested or apart form a *family*, which is one binary tree over its
variables. A tree node's groups of states are the counts of ones beneath it.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .._arrays import Bools, Floats, Ints, join, runs, starts
from .._clock import Clock


@dataclass
class CountingTree:
    """Nodes come after their children. A leaf has the children (-1, variable)."""

    children: list[tuple[int, int]] = field(default_factory=list)
    factors: dict[int, list[int]] = field(default_factory=dict)  # by node
    roots: list[int] = field(default_factory=list)

    @property
    def variables(self) -> list[int]:
        return [variable for left, variable in self.children if left < 0]

    @property
    def cost(self) -> int:
        sizes, cost = [], 0
        for left, right in self.children:
            sizes.append(1 if left < 0 else sizes[left] + sizes[right])
            cost += 2 if left < 0 else (sizes[left] + 1) * (sizes[right] + 1)
        return cost


def counting_trees(scopes: list[Ints], clock: Clock | None = None) -> list[CountingTree]:
    """Each factor, smallest first, joins the first family that it is nested with."""
    clock = clock or Clock(math.inf)
    families: list[tuple[CountingTree, dict[int, int], dict[int, int]]] = []
    for factor in sorted(range(len(scopes)), key=lambda factor: len(scopes[factor])):
        scope = scopes[factor].tolist()

        def nests(top: dict[int, int], size: dict[int, int], scope: list[int] = scope) -> bool:
            clock.check()
            met = [top[variable] for variable in scope if variable in top]
            return sum(size[node] for node in set(met)) == len(met)

        if not any(nests(*family[1:]) for family in families):
            families.append((CountingTree(), {}, {}))
        tree, top, size = next(family for family in families if nests(*family[1:]))
        tops = list(dict.fromkeys(top[variable] for variable in scope if variable in top))
        leaves = [(-1, variable) for variable in scope if variable not in top]
        tops += range(len(tree.children), len(tree.children) + len(leaves))
        tree.children += leaves
        while len(tops) > 1:
            clock.check()
            pairs, first = list(zip(tops[::2], tops[1::2], strict=False)), len(tree.children)
            tree.children += pairs
            tops = [*range(first, len(tree.children)), *tops[2 * len(pairs) :]]
        tree.factors.setdefault(tops[0], []).append(factor)
        top.update(dict.fromkeys(scope, tops[0]))
        size[tops[0]] = len(scope)
    for tree, top, _ in families:
        tree.roots = sorted(set(top.values()))
    return [tree for tree, *_ in families]


class Counter:
    """Sums or maximises over a tree, given a field for each variable. Values must be finite."""

    def __init__(self, tree: CountingTree, log_values: list[Floats], fields: Floats, summing: bool) -> None:
        self.tree, self.fields, self.combine = tree, fields, np.logaddexp if summing else np.maximum
        self.own = {
            node: sum(log_values[factor] for factor in factors) for node, factors in tree.factors.items()
        }
        self.inside: list[Floats] = []
        for node in range(len(tree.children)):
            self.inside.append(self._inside(node))

    def _inside(self, node: int) -> Floats:
        left, right = self.tree.children[node]
        if left < 0:
            return self.fields[right] + self.own.get(node, 0.0)
        short, long = sorted((self.inside[left], self.inside[right]), key=len)
        windows = sliding_window_view(np.pad(long, len(short) - 1, constant_values=-np.inf), len(short))
        return self.combine.reduce(windows + short[::-1], 1) + self.own.get(node, 0.0)

    @property
    def value(self) -> float:
        return float(sum(self.combine.reduce(self.inside[root]) for root in self.tree.roots))

    def visit(self, at_leaf: Callable[[int, Floats], None]) -> None:
        """Shows each variable its marginal. The caller may change its field, and later marginals reflect that."""
        stack = [(root, np.zeros(len(self.inside[root])), 0) for root in self.tree.roots]
        while stack:
            node, outside, turn = stack.pop()
            pair = self.tree.children[node]
            if pair[0] < 0:
                at_leaf(pair[1], outside + self.inside[node])
            if pair[0] < 0 or turn == 2:
                self.inside[node] = self._inside(node)
                continue
            sibling = self.inside[pair[1 - turn]]
            windows = sliding_window_view(outside + self.own.get(node, 0.0), len(sibling))
            stack += [(node, outside, turn + 1), (pair[turn], self.combine.reduce(windows + sibling, 1), 0)]

    def best_states(self) -> dict[int, int]:
        states, stack = {}, [(root, int(self.inside[root].argmax())) for root in self.tree.roots]
        while stack:
            node, count = stack.pop()
            left, right = self.tree.children[node]
            if left < 0:
                states[right] = count
                continue
            options = np.arange(
                max(0, count - len(self.inside[right]) + 1), min(count + 1, len(self.inside[left]))
            )
            taken = int(options[(self.inside[left][options] + self.inside[right][count - options]).argmax()])
            stack += [(left, taken), (right, count - taken)]
        return states


def adder_table(inputs: int) -> Bools:
    """Which states of the inputs, the sum and the carry agree."""
    *given, total, carry = np.indices((2,) * (inputs + 2))
    return np.asarray(sum(given) == total + 2 * carry)


def _circuit(tree: CountingTree, first: int, clock: Clock) -> tuple[Ints, dict[int, list[int]]]:
    """A ripple-carry adder at each node. Returns the adders' scopes, with -1 for an input that one lacks."""
    sizes: list[int] = []
    for left, right in tree.children:
        sizes.append(1 if left < 0 else sizes[left] + sizes[right])
    clock.check()
    left, right = np.fromiter(itertools.chain.from_iterable(tree.children), np.int64).reshape(-1, 2).T
    inner, length = left >= 0, np.frexp(np.array(sizes))[1]
    stages = np.zeros(len(sizes), np.int64)
    stages[inner] = np.maximum(length[left[inner]], length[right[inner]])
    lowest = np.where(inner, first + 2 * starts(stages)[:-1], right)

    def bit(node: Ints | int, place: Ints) -> Ints:
        """Of a node's count: the sum of a stage, or else the last carry."""
        clock.check()
        variable = lowest[node] + 2 * place - (inner[node] & (place == stages[node]))
        return np.where(place < length[node], variable, -1)

    node, place = runs(0, stages)
    total = bit(node, place)
    inputs = bit(left[node], place), bit(right[node], place), np.where(place > 0, total - 1, -1)
    counts = {
        factor: bit(top, np.arange(length[top])[::-1]).tolist()
        for top in sorted(tree.factors)
        for factor in tree.factors[top]
    }
    return np.column_stack([*inputs, total, total + 1]), counts


def adders(scopes: list[Ints], first: int, clock: Clock) -> tuple[dict[int, Ints], dict[int, list[int]], int]:
    """Cardinality factors as circuits of binary adders on new variables numbered from `first`.

    Returns the adders' scopes by number of inputs (the inputs, the sum and the carry), each factor's
    count as bits, highest first, and the end of the new variables.
    """
    circuits, counts = [], {}
    for tree in counting_trees(scopes, clock):
        circuit, own = _circuit(tree, first, clock)
        circuits.append(circuit)
        counts.update(own)
        first += 2 * len(circuit)
    circuit = join(circuits).reshape(-1, 5)
    full = (circuit >= 0).all(1)
    half = circuit[~full]
    return {2: half[half >= 0].reshape(-1, 4), 3: circuit[full]}, counts, first
