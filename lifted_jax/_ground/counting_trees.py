"""Counts as counting partitions (thesis section 6.3.5.1).

Factors whose scopes are nested or apart form a *family*, which is one binary tree over its
variables. A tree node's groups of states are the counts of ones beneath it.
"""

import math
from dataclasses import dataclass, field

from lifted_jax._arrays import Ints
from lifted_jax._runtime.clock import Clock


@dataclass
class CountingTree:
    """One family's binary tree. Nodes come after their children, and a leaf has the children (-1, variable)."""

    children: list[tuple[int, int]] = field(default_factory=list)
    factors: dict[int, list[int]] = field(default_factory=dict)  # by node
    roots: list[int] = field(default_factory=list)

    @property
    def variables(self) -> list[int]:
        return [variable for left, variable in self.children if left < 0]

    @property
    def sizes(self) -> list[int]:
        """The number of variables beneath each node."""
        sizes = []
        for left, right in self.children:
            sizes.append(1 if left < 0 else sizes[left] + sizes[right])
        return sizes

    @property
    def cost(self) -> int:
        sizes = self.sizes
        return sum(2 if left < 0 else (sizes[left] + 1) * (sizes[right] + 1) for left, right in self.children)


def counting_trees(scopes: list[Ints], clock: Clock | None = None) -> list[CountingTree]:
    """The families of these factors. Each factor, smallest first, joins the first that it is nested with."""
    clock = clock or Clock(math.inf)
    # Each tree comes with the highest node above each variable so far, and those nodes' sizes.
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
