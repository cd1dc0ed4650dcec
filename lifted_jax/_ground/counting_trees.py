"""Cardinality factors as counting partitions (thesis section 6.3.5.1).

Factors whose scopes are nested or apart form a *family*, which is one binary tree over its
variables. A tree node's groups of states are the counts of ones beneath it.
"""

import itertools
import math
from dataclasses import dataclass, field

import numpy as np

from lifted_jax._arrays import Bools, Ints, join, runs, starts
from lifted_jax._runtime.clock import Clock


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
