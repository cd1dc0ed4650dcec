"""The orders in which a diagram may assign the variables of one connected part of a network."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Floats, Ints, Sparse, join, starts
from lifted_jax._program.diagram_factors import Factor, Pattern
from lifted_jax._program.network import Network


def incidence(scopes: Sequence[Sequence[int]], count: int) -> Sparse:
    """The graph that joins each of `count` variables to its scopes, which are numbered after the variables."""
    owner = count + np.repeat(np.arange(len(scopes)), [len(scope) for scope in scopes]).astype(np.int64)
    members = np.fromiter((v for scope in scopes for v in scope), np.int64)
    ends = join([members, owner]), join([owner, members])
    return sparse.csr_array((np.ones(len(ends[0]), bool), ends), (count + len(scopes),) * 2)


def cuts_along(order: Ints, scopes: Sequence[Sequence[int]]) -> Ints:
    """Before each level, how many variables share a scope across it, on whichever side has fewer."""
    count, ranks = len(order), np.argsort(order)
    earliest, latest = np.arange(count), np.arange(count)
    if scopes:
        lengths = np.array([len(scope) for scope in scopes])
        members = np.fromiter((v for scope in scopes for v in scope), np.int64)
        levels, first = ranks[np.searchsorted(order[ranks], members)], starts(lengths)[:-1]
        np.minimum.at(earliest, levels, np.minimum.reduceat(levels, first).repeat(lengths))
        np.maximum.at(latest, levels, np.maximum.reduceat(levels, first).repeat(lengths))
    reached, finished = (np.bincount(own, minlength=count).cumsum() for own in (earliest, latest))
    assigned = 1 + np.arange(count)
    return np.append(0, np.minimum(reached - assigned, assigned - finished)[:-1])


def _holders(scopes: Sequence[Sequence[int]]) -> dict[int, list[int]]:
    found = defaultdict(list)
    for number, scope in enumerate(scopes):
        for variable in scope:
            found[variable].append(number)
    return found


def _closing(scopes: list[list[int]], count: int, opening: float) -> list[int]:
    """A greedy order, which prefers the variables that bring begun factors nearest to their end.

    A variable is held back by `opening` for each factor that it would begin.
    """
    holders, left = _holders(scopes), [len(scope) for scope in scopes]
    cost = [opening * len(holders[variable]) for variable in range(count)]
    # Only the neighbours of assigned variables wait in the queue, so that the order stays connected.
    queue, order, is_done = [min(zip(cost, range(count), strict=True))], [], [False] * count
    while queue:
        own, variable = heapq.heappop(queue)
        if is_done[variable] or own != cost[variable]:
            continue
        is_done[variable] = True
        order.append(variable)
        for number in holders[variable]:
            was, left[number] = left[number], left[number] - 1
            if was > 1:
                gain = 1 / (was - 1) + (opening if was == len(scopes[number]) else -1 / was)
                for other in (other for other in scopes[number] if not is_done[other]):
                    cost[other] -= gain
                    heapq.heappush(queue, (cost[other], other))
    return order + [variable for variable in range(count) if not is_done[variable]]


def _eagerly(order: list[int], rules: list[list[int]]) -> list[int]:
    """The order with each rule's last variable, which the others fix, moved up to follow them."""
    holders, left = _holders([rule[:-1] for rule in rules]), [len(rule) - 1 for rule in rules]
    found: dict[int, None] = {}
    stack = order[::-1]
    while stack:
        if (variable := stack.pop()) not in found:
            found[variable] = None
            for number in holders[variable][::-1]:
                left[number] -= 1
                stack += rules[number][-1:] * (left[number] == 0)
    return list(found)


def chained_ranks(network: Network) -> Floats:
    """Where each variable first comes in the functions, if some feed others as an automaton's steps do, or else inf."""
    scopes = [own.scopes for own in network.functions]
    ranks = np.full(len(network.sizes), np.inf)
    if np.isin(join(own[:, -1] for own in scopes), join(own[:, :-1].ravel() for own in scopes)).any():
        listed = join(own.ravel() for own in scopes)
        np.minimum.at(ranks, listed, np.arange(len(listed)))
    return ranks


def candidate_orders(variables: Ints, factors: Sequence[Factor], chained: Floats) -> Iterator[Ints]:
    """Orders of these sorted variables. The first is the model's own, which often follows its structure.

    Args:
        chained: The `chained_ranks` of these variables.
    """
    count, local = len(variables), {variable: k for k, variable in enumerate(variables.tolist())}
    scopes, rules = [], []
    fixed: dict[Pattern, list[int]] = {}
    for factor in factors:
        if factor.automaton is not None:
            scopes += [[local[v] for v in pair] for pair in np.asarray(factor.automaton.links).tolist()]
        elif factor.pattern and len(factor.scope) > 1:
            scopes.append(own := [local[v] for v in factor.scope])
            if factor.pattern not in fixed:
                fixed[factor.pattern] = factor.pattern.fixed_axes()
            rules += [[*own[:axis], *own[axis + 1 :], own[axis]] for axis in fixed[factor.pattern]]
    yield variables[_eagerly(list(range(count)), rules)]
    if np.isfinite(chained).any():
        yield variables[_eagerly(np.argsort(chained, kind="stable").tolist(), rules)]
    if count > 2 and scopes:
        for opening in (0.0, 0.5):
            yield variables[_eagerly(_closing(scopes, count, opening), rules)]
        banded = sparse.csgraph.reverse_cuthill_mckee(incidence(scopes, count), True)
        yield variables[_eagerly(banded[banded < count].tolist(), rules)]
