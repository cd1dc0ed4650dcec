"""A pairwise forest as a program of few steps, with no Python loop over its variables (Miller and Reif 1985).

Each round eliminates, all at once, variables that have at most two neighbours and are not neighbours themselves.
What is left is a forest again, and even a chain is gone after O(log n) rounds.
"""

import numpy as np

from lifted_jax._arrays import Ints, groups
from lifted_jax._program.builder import kernel_of, pieces_of
from lifted_jax._program.network import Network
from lifted_jax._program.steps import Input, Kernel, Program, ProgramStep
from lifted_jax._runtime.clock import Clock

_STEP_ENTRIES = 2**22  # at most, so that the joined tables stay small and the clock is looked at between them


class _Steps:
    """A writer of steps, a whole batch at a time. A table is known by its number in one sequence."""

    def __init__(self, inputs: list[Input]) -> None:
        self.steps: list[ProgramStep] = []
        self.first = np.cumsum([0, *(len(own.rows) for own in inputs), 1]).tolist()

    def add(self, kernel: Kernel, *operands: Ints) -> Ints:
        """The numbers of the results."""
        begin, first, length = self.first[-1], np.array(self.first), _STEP_ENTRIES // kernel.entries + 1
        for start in range(0, len(operands[0]), length):
            numbers = [own[start : start + length] for own in operands]
            sources = [np.searchsorted(first, own, "right") - 1 for own in numbers]
            pieces = (
                pieces_of(source, own - first[source]) for source, own in zip(sources, numbers, strict=True)
            )
            self.steps.append(ProgramStep(kernel, len(numbers[0]), tuple(pieces)))
            self.first.append(self.first[-1] + len(numbers[0]))
        return np.arange(begin, self.first[-1])

    def products(self, kernel: Kernel, owners: Ints, tables: Ints) -> tuple[Ints, Ints]:
        """Each distinct owner, and the product of its tables, which are taken in pairs."""
        order = np.argsort(owners, kind="stable")
        owners, tables, done = owners[order], tables[order], []
        while len(owners):
            is_first = np.diff(owners, prepend=-1) != 0
            is_last = np.roll(is_first, -1)
            done.append((owners[is_first & is_last], tables[is_first & is_last]))
            position = np.arange(len(owners))
            is_left = (position - np.maximum.accumulate(position * is_first)) % 2 == 0
            paired = np.flatnonzero(is_left & ~is_last)
            tables[paired] = self.add(kernel, tables[paired], tables[paired + 1])
            going = is_left & ~(is_first & is_last)
            owners, tables = owners[going], tables[going]
        return np.concatenate([own for own, _ in done]), np.concatenate([own for _, own in done])


def _next_round(
    alive: Ints, live: Ints, ends: Ints, count: int, rng: np.random.Generator
) -> tuple[Ints, Ints, Ints]:
    """Variables to eliminate together, their two edges or -1, and which end of each they are."""
    first, second = pairs = ends[:, live]
    degree = np.bincount(pairs.ravel(), minlength=count)
    priority = np.zeros(count, np.int64)
    priority[alive] = rng.permutation(len(alive)) - degree[alive].clip(None, 3) * count
    eligible = degree <= 2
    eligible[np.where(priority[first] < priority[second], first, second)] = False
    variables = alive[eligible[alive]]
    # Each end of each edge is numbered, and an eligible variable has at most a least and a greatest one.
    slots = np.array([np.full(count, 2 * ends.shape[1]), np.full(count, -1)])
    numbers = (2 * live + np.arange(2)[:, None]).ravel()
    np.minimum.at(slots[0], pairs.ravel(), numbers)
    np.maximum.at(slots[1], pairs.ravel(), numbers)
    chosen = np.where(degree[variables] > np.arange(2)[:, None], slots[:, variables], -2)
    return variables, *np.divmod(chosen, 2)


def contract_forest(network: Network, maximised: bool, clock: Clock) -> Program:
    """A program for a forest with variables of one size. Its first groups are those, in order, and the edges."""
    count, states, ends = len(network.sizes), int(network.sizes[0]), network.groups[1].scopes.T.copy()
    inputs = network.inputs()
    steps, rng = _Steps(inputs), np.random.default_rng(0)
    alive, live = np.arange(count), np.arange(ends.shape[1])
    unary, edge_tables = alive.copy(), count + live
    product = kernel_of((states,), 0, False, (0,), (0,))
    while len(alive):
        clock.check()
        variables, edges, turned = _next_round(alive, live, ends, count, rng)
        degree, neighbours = (edges >= 0).sum(0), ends[1 - turned, edges]
        messages = np.zeros(len(variables), np.int64)
        for alike in groups(4 * degree + 2 * turned[0] + turned[1]):
            sides = range(degree[alike[0]])
            axes = [(1 + side, 0) if turned[side, alike[0]] else (0, 1 + side) for side in sides]
            kernel = kernel_of((states,) * (1 + len(axes)), 1, maximised, (0,), *axes)
            tables = (edge_tables[edges[side, alike]] for side in sides)
            messages[alike] = steps.add(kernel, unary[variables[alike]], *tables)

        leaf, between = degree == 1, degree == 2
        if leaf.any():
            parents, sent = steps.products(product, neighbours[0, leaf], messages[leaf])
            unary[parents] = steps.add(product, unary[parents], sent)
        edge_tables[edges[0, between]], ends[:, edges[0, between]] = messages[between], neighbours[:, between]
        alive = alive[np.isin(alive, variables, invert=True, kind="table")]
        live = live[np.isin(live, np.append(edges[0, leaf], edges[1, between]), invert=True, kind="table")]
    return Program(inputs, steps.steps)
