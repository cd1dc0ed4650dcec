"""Counts as circuits of binary adders, for the methods that work only on small tables."""

import itertools

import numpy as np

from lifted_jax._arrays import Bools, Ints, join, runs, starts
from lifted_jax._ground.counting_trees import CountingTree, counting_trees
from lifted_jax._runtime.clock import Clock


def adder_table(inputs: int) -> Bools:
    """Which states of the inputs, the sum and the carry agree."""
    *given, total, carry = np.indices((2,) * (inputs + 2))
    return np.asarray(sum(given) == total + 2 * carry)


def _circuit(tree: CountingTree, first: int, clock: Clock) -> tuple[Ints, dict[int, list[int]]]:
    """A ripple-carry adder at each node. Returns the adders' scopes, with -1 for an input that one lacks."""
    sizes = tree.sizes
    clock.check()
    left, right = np.fromiter(itertools.chain.from_iterable(tree.children), np.int64).reshape(-1, 2).T
    inner, length = left >= 0, np.frexp(np.array(sizes))[1]
    stages = np.zeros(len(sizes), np.int64)
    stages[inner] = np.maximum(length[left[inner]], length[right[inner]])
    lowest = np.where(inner, first + 2 * starts(stages)[:-1], right)

    def bit(node: Ints | int, place: Ints) -> Ints:
        """A bit of a node's count, which is the sum of a stage or else the last carry."""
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
    """Counts on these scopes as circuits of binary adders on new variables numbered from `first`.

    Returns the adders' scopes by number of inputs (the inputs, the sum and the carry), each factor's
    count as bits, highest first, and the end of the new variables.
    """
    circuits, counts = [], {}
    for tree in counting_trees(scopes, clock):
        circuit, circuit_counts = _circuit(tree, first, clock)
        circuits.append(circuit)
        counts.update(circuit_counts)
        first += 2 * len(circuit)
    circuit = join(circuits).reshape(-1, 5)
    full = (circuit >= 0).all(1)
    half = circuit[~full]
    return {2: half[half >= 0].reshape(-1, 4), 3: circuit[full]}, counts, first
