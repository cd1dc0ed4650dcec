"""Elimination orders for a ground graph (thesis section 2.3)."""

import contextlib
import heapq
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Bools, Floats, Ints, Sparse, find
from lifted_jax._ground.graph import Graph
from lifted_jax._runtime.clock import Clock, OutOfTime

_WIDEST = 48  # past this no table fits, so fill is not tracked
_MOST_NEIGHBOURS = 300_000  # in all, for a greedy order
_FIRST_SHARE = 0.15  # of the time limit, for the first greedy order, on which exact answers depend
_MANY_VARIABLES = 5000  # past which a narrow sweep is good enough, and no greedy order is sought
_PEELINGS = 50  # rounds at most, since a long chain would take one for each variable
_STILL_GOOD = 2.0  # times its old cost, at most, for an order that is carried over
_WORTH_A_SEARCH = 2e7  # entries, from which a better order may save more than finding it takes
_NARROW = 100  # entries a variable, which take less time to eliminate than a greedy order does to find


@dataclass(frozen=True, eq=False)
class Order:
    """An elimination order, and what exact elimination along it costs."""

    rank: Ints  # of each variable
    width: float  # induced: the most later neighbours of any variable
    entries: float  # in the tables of exact elimination
    largest: float  # of those tables


@dataclass(frozen=True, eq=False)
class KnownOrder:
    """The ranks of the variables with these sorted keys, and the entries that the order cost in their graph."""

    keys: Ints
    rank: Ints
    entries: float

    def carried_over(self, graph: Graph, late: Bools, clock: Clock) -> Order | None:
        """Adapts this order to a graph with other evidence, with new variables last.

        It gives None if a fresh order may be much better.
        """
        known = find(self.keys, graph.keys)
        if 2 * (known < 0).sum() > len(known):
            return None
        rank = np.append(self.rank, len(self.rank))[known]
        order = measured_order(graph.adjacency, graph.sizes, np.lexsort((rank, late)), clock)
        return order if order.entries <= min(_STILL_GOOD * self.entries, _WORTH_A_SEARCH) else None


def _neighbours(adjacency: Sparse, clock: Clock) -> Iterator[set[int]]:
    for variable, (first, end) in enumerate(itertools.pairwise(adjacency.indptr.tolist())):
        clock.check()
        yield set(adjacency.indices[first:end].tolist()) - {variable}


def measured_order(adjacency: Sparse, sizes: Ints, order: Ints, clock: Clock) -> Order:
    """Eliminates the variables' scopes alone, to find the cost of an order."""
    rank, bits = np.argsort(order), np.log2(sizes[order])
    edges = adjacency.tocoo()
    row, column = rank[edges.row], rank[edges.col]
    forward = row < column
    widths = np.bincount(row[forward], minlength=len(order))
    if widths.max(initial=0) > _WIDEST:
        return Order(rank, math.inf, math.inf, math.inf)
    table_bits = bits + np.bincount(row[forward], bits[column[forward]], len(order))
    if widths.max(initial=0) > 1:  # or else there is no fill
        later = sparse.csr_array((edges.data[forward], (row[forward], column[forward])), shape=edges.shape)
        bit_list, messages = bits.tolist(), {}
        for place, around in enumerate(_neighbours(later, clock)):
            if place in messages:
                around |= messages.pop(place) - {place}
                if len(around) > _WIDEST:
                    return Order(rank, math.inf, math.inf, math.inf)
                widths[place] = len(around)
                table_bits[place] = sum(bit_list[v] for v in (place, *around))
            if len(around) > 1:
                messages.setdefault(min(around), set()).update(around)
    tables = np.round(2 ** np.minimum(table_bits, 900))
    return Order(rank, int(widths.max(initial=0)), float(tables.sum()), float(tables.max(initial=0)))


def greedy_order(
    adjacency: Sparse,
    sizes: Ints,
    late: Bools,
    fill: bool,
    ties: Floats,
    clock: Clock,
    followers: Mapping[int, Sequence[int]] | None = None,
    most: float = math.inf,
) -> Iterator[int]:
    """A min-fill order, or else a min-weight one. The `late` variables come after all others.

    Args:
        ties: By variable, from 0 to 1. Of equals, the least goes first.
        followers: For some variables, neighbours that must come after them.
        most: The order ends early once its tables have more entries than this.
    """
    neighbours = list(_neighbours(adjacency, clock))
    noise, followers = ties.tolist(), followers or {}
    waiting = np.bincount(np.fromiter(itertools.chain(*followers.values()), int), minlength=len(late))
    stage, bits = (late + waiting).tolist(), np.log2(sizes).tolist()
    # Counted when first needed, and from then on kept up to date, which is far cheaper than counting again.
    triangles = [math.nan] * len(late)

    def key(variable: int) -> tuple:
        around = neighbours[variable]
        if len(around) > _WIDEST:
            return stage[variable], math.inf, len(around) + noise[variable], variable
        if fill and math.isnan(triangles[variable]):
            clock.check()
            triangles[variable] = sum(len(around & neighbours[other]) for other in around) // 2
        if fill:
            score = math.comb(len(around), 2) - triangles[variable]
        else:
            score = round(sum(bits[other] for other in around), 6)
        return stage[variable], score, noise[variable], variable

    def connect(one: int, other: int) -> set[int]:
        """Adds an edge, and returns the variables with which it makes a triangle."""
        common = neighbours[one] & neighbours[other] if fill else set()
        for third in common:
            triangles[third] += 1
        for end, far in ((one, other), (other, one)):
            triangles[end] += len(common)
            neighbours[end].add(far)
        return common

    queue = [key(variable) for variable in range(len(late))]
    keys: list[tuple | None] = list(queue)
    heapq.heapify(queue)
    while queue:
        top = heapq.heappop(queue)
        variable = top[-1]
        if keys[variable] != top:  # a newer key has replaced it
            continue
        clock.check()
        if (
            most < math.inf
            and (most := most - 2 ** min(sum(bits[v] for v in (variable, *neighbours[variable])), 900)) < 0
        ):
            return
        yield variable
        keys[variable] = None
        around = neighbours[variable]
        for other in around:
            neighbours[other].discard(variable)
            if not math.isnan(triangles[other]):
                triangles[other] -= len(around & neighbours[other])
        for other in followers.get(variable, ()):
            stage[other] -= 1
        stale = set(around)
        for other in around if len(around) <= _WIDEST else ():
            for new in around - neighbours[other] - {other}:
                stale |= connect(other, new)
        for other in stale:
            if (changed := key(other)) != keys[other]:
                keys[other] = changed
                heapq.heappush(queue, changed)


def _completed(greedy: Iterator[int], fallback: Ints) -> Ints:
    """Follows a greedy order for as long as there is time, and then takes the other variables as in `fallback`."""
    begun: list[int] = []
    with contextlib.suppress(OutOfTime):
        begun.extend(greedy)
    first = np.array(begun, np.int64)
    return np.append(first, fallback[~np.isin(fallback, first)])


def bandwidth(graph: Graph) -> int:
    """How far apart neighbours are in a sweep across the graph. The sweep's induced width is no more."""
    place = np.argsort(sparse.csgraph.reverse_cuthill_mckee(graph.adjacency, True))
    first, second = graph.adjacency.nonzero()
    return int(np.abs(place[first] - place[second]).max(initial=0))


def is_as_wide_as(graph: Graph, width: int) -> bool:
    """Whether some variables each have this many neighbours among themselves. Then no order is narrower."""
    linked = sparse.triu(graph.adjacency, 1).astype(bool).astype(float)
    core = np.ones(len(graph.sizes), bool)
    for _ in range(_PEELINGS):
        last, core = core, core & (linked @ core + linked.T @ core >= width)
        if (core == last).all():
            return bool(core.any())
    return False


def best_orders(
    graph: Graph,
    late: Bools,
    seed: int,
    seconds: float,
    clock: Clock,
    given: bool = False,
    most: float = math.inf,
) -> tuple[Order, Order]:
    """The cheapest order that seeded restarts find, and the cheapest greedy one, which suits mini-buckets better.

    Restarts end after `seconds`, or once they cost more than they could save. Only the first greedy order may
    take longer, up to a share of the time limit. With `given`, the late variables are observed. An order with
    over `most` entries is of no use, so a greedy one is then left early: its last steps are the slowest.
    """
    begin = clock.elapsed
    adjacency, sizes = graph.adjacency, graph.sizes
    if given:
        free = sparse.diags_array(1.0 * ~late)
        adjacency, sizes = (free @ adjacency @ free).tocsr(), np.where(late, 1, sizes)
        adjacency.eliminate_zeros()
    # On a grid, a front that sweeps across is narrower than any greedy order.
    front = sparse.csgraph.reverse_cuthill_mckee(adjacency, True) if len(sizes) else np.zeros(0, np.int64)
    front = front[np.argsort(late[front], kind="stable")]
    swept = measured_order(adjacency, sizes, front, clock)
    if len(sizes) > _MANY_VARIABLES and swept.entries <= _NARROW * len(sizes):
        return swept, swept
    if adjacency.nnz > _MOST_NEIGHBOURS + 20 * len(sizes):
        best = measured_order(adjacency, sizes, np.lexsort((np.diff(adjacency.indptr), late)), clock)
        return min(best, swept, key=lambda order: order.entries), best
    best = None
    for attempt in range(40):
        allowed = seconds if attempt else max(seconds, _FIRST_SHARE * clock.limit)
        budget = Clock(min(begin + allowed, clock.limit), clock.start, clock.now)
        ties = np.random.default_rng([seed, attempt]).random(len(late))
        order = _completed(
            greedy_order(adjacency, sizes, late, attempt % 4 != 1, ties, budget, most=most), front
        )
        candidate = measured_order(adjacency, sizes, order, clock)
        best = candidate if best is None or candidate.entries < best.entries else best
        cheap = best.entries < 1e4 * (attempt + 1) * len(late) ** 0.9
        hopeless = best.entries == math.inf or (attempt >= 7 and best.entries > min(3 * swept.entries, 1e12))
        if cheap or hopeless or clock.elapsed - begin > seconds:
            break
    assert best is not None
    return min(best, swept, key=lambda order: order.entries), best
