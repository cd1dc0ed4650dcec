"""Elimination along a counting tree, whose messages are over the number of ones beneath a node."""

import math
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lifted_jax._arrays import Floats, Ints
from lifted_jax._ground.counting_trees import CountingTree
from lifted_jax._program.logs import log_sum
from lifted_jax._runtime.clock import Clock


class CountMessages:
    """Sums or maximises over a tree, given a log table of `fields` for each variable. Zeros stay -inf."""

    def __init__(
        self, tree: CountingTree, log_values: list[Floats], fields: Floats, summing: bool, clock: Clock
    ) -> None:
        self.tree = tree
        self.fields = fields
        self.clock = clock
        self._reduce = log_sum if summing else lambda terms: terms.max(0)
        self._factors = {node: sum(log_values[f] for f in factors) for node, factors in tree.factors.items()}
        self._inside: list[Floats] = []
        for node in range(len(tree.children)):
            self._inside.append(self._upward(node))

    def _upward(self, node: int) -> Floats:
        self.clock.check()
        left, right = self.tree.children[node]
        if left < 0:
            return self.fields[right] + self._factors.get(node, 0.0)
        short, long = sorted((self._inside[left], self._inside[right]), key=len)
        padding = np.full(len(short) - 1, -np.inf)
        windows = sliding_window_view(np.concatenate([padding, long, padding]), len(short))
        return self._reduce((windows + short[::-1]).T) + self._factors.get(node, 0.0)

    @property
    def value(self) -> float:
        return math.fsum(self._reduce(self._inside[root]) for root in self.tree.roots)

    def visit(self, at_leaf: Callable[[int, Floats], None]) -> None:
        """Shows each variable its log marginal. The caller may change its field, and later marginals reflect that."""
        stack = [(root, np.zeros(len(self._inside[root])), 0) for root in self.tree.roots]
        while stack:
            node, outside, visited = stack.pop()
            children = self.tree.children[node]
            if children[0] < 0:
                at_leaf(children[1], outside + self._inside[node])
            if children[0] < 0 or visited == 2:
                self._inside[node] = self._upward(node)
                continue
            sibling = self._inside[children[1 - visited]]
            windows = sliding_window_view(outside + self._factors.get(node, 0.0), len(sibling))
            stack.append((node, outside, visited + 1))
            stack.append((children[visited], self._reduce((windows + sibling).T), 0))

    def decode(self, states: Ints) -> Ints:
        """The states with the tree's variables at their best."""
        states = states.copy()
        stack = [(root, int(self._inside[root].argmax())) for root in self.tree.roots]
        while stack:
            node, count = stack.pop()
            left, right = self.tree.children[node]
            if left < 0:
                states[right] = count
                continue
            on_left, on_right = self._inside[left], self._inside[right]
            options = np.arange(max(0, count - len(on_right) + 1), min(count + 1, len(on_left)))
            taken = int(options[(on_left[options] + on_right[count - options]).argmax()])
            stack += [(left, taken), (right, count - taken)]
        return states
