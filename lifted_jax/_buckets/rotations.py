"""A search for cheap contraction trees, by annealing with local rotations (Kalachev, Panteleev and Yung 2021).

A tree starts from an elimination order. A set of variables is one integer, in which each has a run of bits as
long as the log of its size. So a union is an or, and counting bits gives a table's size.
"""

import math

import numpy as np

from lifted_jax._arrays import Ints, starts
from lifted_jax._buckets.tensor_trees import MOST_BITS, PRODUCTS_AN_ENTRY, TensorTree, scopes_of
from lifted_jax._ground.graph import Graph
from lifted_jax._runtime.clock import Clock

_BITS = 3  # for each doubling of a size
_COLDEST = 0.02  # the hottest temperature is 1
_NEGLIGIBLE = 1e-6  # of the whole cost. Most tensors cost less, and are left alone
_SWEEPS = 12  # between looks at the costs


class Annealing:
    """A tree while it is searched for. `masks` has each tensor's variables, and `cost` is the best tree's."""

    def __init__(self, graph: Graph, rank: Ints) -> None:
        self.graph = graph
        lengths = np.maximum(np.round(_BITS * np.log2(graph.sizes)), 1).astype(int)
        bits = [
            (2**length - 1) << at
            for length, at in zip(lengths.tolist(), starts(lengths).tolist(), strict=False)
        ]
        self.size = [2 ** min(count / _BITS, MOST_BITS) for count in range(int(lengths.sum()) + 1)]
        scopes = scopes_of(graph)
        self.leaves = len(scopes)
        self.masks = [sum(bits[variable] for variable in scope) for scope in scopes]
        self.children: list[tuple[int, int]] = [(-1, -1)] * len(scopes)
        buckets: list[list[int]] = [[] for _ in range(len(rank) + 1)]
        places = rank.tolist()
        later = [{places[variable] for variable in scope} for scope in scopes]
        for leaf, scope in enumerate(later):
            buckets[min(scope)].append(leaf)
        for place, (bucket, variable) in enumerate(zip(buckets, [*np.argsort(rank), None], strict=True)):
            made, *others = sorted(bucket, key=lambda tensor: self.masks[tensor].bit_count())
            for other in others:
                self.children.append((made, other))
                self.masks.append(self.masks[made] | self.masks[other])
                later.append(later[made] | later[other])
                made = len(later) - 1
            if variable is not None:
                self.masks[made] &= ~bits[variable]
                later[made].discard(place)
                buckets[min(later[made], default=len(rank))].append(made)
        self.cost, self._best = sum(self._costs()), list(self.children)

    def cool(self, seconds: float, rng: np.random.Generator, clock: Clock) -> None:
        """Anneals the tree from the hottest temperature to the coldest, over this many seconds."""
        begin, done = clock.elapsed, 0.0
        while done < 1:
            clock.check()
            done = (clock.elapsed - begin) / seconds
            costs = np.array(self._costs())
            if (total := math.fsum(costs)) < self.cost:
                self.cost, self._best = total, list(self.children)
            tops = (self.leaves + np.flatnonzero(costs > _NEGLIGIBLE * total)).tolist()
            for _ in range(_SWEEPS):
                self._sweep(tops, _COLDEST**done, rng)

    def _costs(self) -> list[float]:
        """The cost of making each tensor and reading it again."""
        size, masks = self.size, self.masks
        return [
            2 * size[mask.bit_count()] + size[(masks[left] | masks[right]).bit_count()] / PRODUCTS_AN_ENTRY
            for mask, (left, right) in zip(masks[self.leaves :], self.children[self.leaves :], strict=True)
        ]

    def _sweep(self, tops: list[int], temperature: float, rng: np.random.Generator) -> None:
        """Offers each tensor ((A, B), C) the shape ((A, C), B), by Metropolis's rule on the log of their cost."""
        size, masks, children, leaves = self.size, self.masks, self.children, self.leaves
        count = len(tops)
        allowed = np.exp(temperature * rng.standard_exponential(count)).tolist()
        for top, turn, ratio in zip(tops, rng.integers(4, size=count).tolist(), allowed, strict=True):
            inner, c = children[top]
            if inner < leaves or (turn & 1 and c >= leaves):
                inner, c = c, inner
                if inner < leaves:
                    continue
            a, b = children[inner]
            if turn & 2:
                a, b = b, a
            mask_a, mask_b, mask_c, old = masks[a], masks[b], masks[c], masks[inner]
            both = mask_a | mask_c
            new = both & (mask_b | masks[top])
            before = size[(mask_a | mask_b).bit_count()] + size[(old | mask_c).bit_count()]
            after = size[both.bit_count()] + size[(new | mask_b).bit_count()]
            weight = 2 * PRODUCTS_AN_ENTRY
            if after + weight * size[new.bit_count()] <= ratio * (before + weight * size[old.bit_count()]):
                children[inner], children[top], masks[inner] = (a, c), (inner, b), new

    def tree(self) -> TensorTree:
        """The best, with its steps in an order that makes each tensor before it is used."""
        children = self._best
        order, stack = [], [len(children) - 1]
        while stack:
            if (tensor := stack.pop()) >= self.leaves:
                order.append(tensor)
                stack += children[tensor]
        number = {tensor: made for made, tensor in enumerate([*range(self.leaves), *reversed(order)])}
        pairs = [children[tensor] for tensor in reversed(order)]
        return TensorTree.of(self.graph, [(number[a], number[b]) for a, b in pairs])
