"""The best matching, with a price for each column that proves it, and the edges that any matching can use."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Bools, Floats, Ints, starts
from lifted_jax._errors import unsatisfiable
from lifted_jax._methods.exclusion.matching import Bipartite
from lifted_jax._numerics import INPUT_ROUNDINGS, ROUNDING
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning

_TIE = 8 * ROUNDING  # Scores within this share of their size are taken as equal. It decides no bound.


class Assignment(NamedTuple):
    """The edge that each row takes, and the dual variable of each column."""

    chosen: Ints
    prices: Floats


def summed(*terms: Floats) -> tuple[float, float]:
    """The sum of some arrays, whose entries are each accurate to a few roundings, and its allowance."""
    size = sum(float(np.abs(each).sum()) for each in terms)
    roundings = (
        INPUT_ROUNDINGS + 32 + max(np.size(each) for each in terms).bit_length()
    )  # NumPy sums pairwise.
    return math.fsum(float(np.sum(each)) for each in terms), roundings * ROUNDING * size


def raised(*terms: Floats) -> Floats:
    """The elementwise sum of terms that are each accurate to a few roundings, rounded upwards."""
    return sum(each + INPUT_ROUNDINGS * ROUNDING * np.abs(each) for each in terms)  # pyright: ignore


def dual_bound(graph: Bipartite, prices: Floats) -> tuple[float, float]:
    """An upper bound on every matching's score, for any prices, and its allowance."""
    prices = np.where(graph.optional, prices.clip(0), prices)
    return summed(graph.row_maxima(raised(graph.score, -prices[graph.column])), prices)


def best_assignment(graph: Bipartite, clock: Clock) -> Assignment:
    """The matching of greatest score.

    Raises:
        Contradiction: If there is no matching.
    """
    if graph.rows > graph.columns or np.count_nonzero(~graph.optional) > graph.rows:
        raise unsatisfiable()
    is_uniform = graph.optional.all() or graph.rows == graph.columns
    entries, (least, most) = graph.rows * graph.columns, tuning.DENSE_ASSIGNMENT
    if is_uniform and least < entries <= min(tuning.DENSE_ASSIGNMENT_FILL * len(graph.row), most):
        return _of_dense(graph, clock)
    if graph.rows == graph.columns:
        chosen, _, prices = _hungarian(graph, clock)
        return Assignment(chosen, prices)
    # A mirror image makes it square. An unused column is matched with its own image, so both halves are best.
    rows, columns, spare = graph.rows, graph.columns, np.flatnonzero(graph.optional)
    row = np.concatenate([graph.row, rows + graph.column, rows + spare])
    column = np.concatenate([graph.column, columns + graph.row, spare])
    score, order = np.concatenate([graph.score, graph.score, 0.0 * spare]), np.argsort(row, kind="stable")
    square = Bipartite(
        row[order], column[order], score[order], rows + columns, np.zeros(rows + columns, bool)
    )
    chosen, profits, prices = _hungarian(square, clock)
    return Assignment(chosen[:rows], (prices[:columns] + profits[rows:]) / 2)


def _of_dense(graph: Bipartite, clock: Clock) -> Assignment:
    """SciPy's assignment, and the least prices at which no row prefers another column, by Bellman and Ford."""
    with clock.timing(None):
        from scipy.optimize import linear_sum_assignment  # slow to import

    scores = np.full((graph.rows, graph.columns), -np.inf)
    scores[graph.row, graph.column] = graph.score
    try:
        active, taken = linear_sum_assignment(scores, maximize=True)
    except ValueError:  # It finds no augmenting path among the finite entries.
        raise unsatisfiable() from None
    own, prices = scores[active, taken], np.zeros(graph.columns)
    for _ in range(graph.rows + 1):
        clock.check()
        profits = own[active] - prices[taken[active]]
        offers = (scores[active] - profits[:, None]).max(0)
        rises = offers > prices + _TIE * (prices + np.abs(profits).max())
        prices = np.where(rises, offers, prices)
        if not len(active := np.flatnonzero(rises[taken])):
            break
    return Assignment(np.flatnonzero(graph.column == taken[graph.row]), prices)


def _largest_matching(graph: Bipartite, usable: Bools) -> Ints:
    """The row of each column, or -1, in a largest matching of some edges."""
    first = starts(np.bincount(graph.row[usable], minlength=graph.rows))
    given = np.ones(first[-1], bool), graph.column[usable].astype(np.int32), first.astype(np.int32)
    return sparse.csgraph.maximum_bipartite_matching(sparse.csr_array(given, (graph.rows, graph.columns)))


def _hungarian(graph: Bipartite, clock: Clock) -> tuple[Ints, Floats, Floats]:
    """A square graph's best edges, and the duals of its rows and columns.

    Each round matches the tight edges, and makes the shortest paths from all the unmatched rows tight. SciPy's sparse
    solver gives no duals, and cannot be interrupted.
    """
    size, row, column = graph.rows, graph.row, graph.column
    if (_largest_matching(graph, np.ones(len(row), bool)) < 0).any():
        raise unsatisfiable()
    profits, prices = graph.row_maxima(graph.score), np.full(size, -np.inf)
    np.maximum.at(prices, column, graph.score - profits[row])
    first, kept = np.append(graph.first, np.full(size, len(row))).astype(np.int32), np.zeros(len(row), bool)
    while True:
        clock.check()
        slack = (profits[row] + prices[column] - graph.score).clip(0)
        owner = _largest_matching(
            graph, kept | (slack <= _TIE * (np.abs(profits)[row] + np.abs(prices)[column]))
        )
        is_taken = owner[column] == row
        if (owner >= 0).all():
            return np.flatnonzero(is_taken), profits, prices
        # A path goes on from a column's owner, and ends at a node for each column that has none.
        node = np.where(owner >= 0, owner, size + np.arange(size)).astype(np.int32)
        paths = sparse.csr_array((slack, node[column], first), (2 * size, 2 * size))
        free = np.flatnonzero(np.bincount(row[is_taken], minlength=size) == 0)
        distance, before, _ = sparse.csgraph.dijkstra(
            paths, indices=free, min_only=True, return_predecessors=True
        )
        # Going as far as the last free column would let one huge score into all the duals.
        reach = np.quantile(distance[node[owner < 0]], 0.75, method="lower")
        kept = is_taken | ((before[node][column] == row) & (distance[node] <= reach)[column])
        distance = np.minimum(distance, reach) - reach
        profits, prices = profits + distance[:size], prices - distance[node]


class Core(NamedTuple):
    """The part of a graph in which matchings differ. Each of its edges is in some and not in others.

    Attributes:
        edges: Its edges, by their numbers in the whole graph.
        best: The best matching, by its own numbers.
        fixed: The whole graph's edges that every matching takes.
    """

    graph: Bipartite
    edges: Ints
    best: Assignment
    fixed: Ints


def core_of(graph: Bipartite, best: Assignment) -> Core:
    """Keeps the edges on an alternating cycle (Dulmage and Mendelsohn). One node joins the spare columns."""
    taken, count = graph.column[best.chosen], graph.columns
    is_taken = np.bincount(taken, minlength=count) > 0
    spare, freed = np.flatnonzero(~is_taken), np.flatnonzero(is_taken & graph.optional)
    tails = np.concatenate([taken[graph.row], spare, np.full(len(freed), count)])
    heads = np.concatenate([graph.column, np.full(len(spare), count), freed])
    links = sparse.coo_array((np.ones(len(tails), bool), (tails, heads)), (count + 1, count + 1))
    label = sparse.csgraph.connected_components(links, connection="strong")[1]
    usable = label[taken][graph.row] == label[graph.column]
    rows = np.bincount(graph.row[usable], minlength=graph.rows) > 1
    edges = np.flatnonzero(usable & rows[graph.row])
    columns = np.bincount(graph.column[edges], minlength=count) > 0
    row, column = (np.cumsum(rows) - 1)[graph.row[edges]], (np.cumsum(columns) - 1)[graph.column[edges]]
    optional = (graph.optional & (label[:count] == label[count]))[columns]
    own = Assignment(np.searchsorted(edges, best.chosen[rows]), best.prices[columns])
    return Core(
        Bipartite(row, column, graph.score[edges], int(rows.sum()), optional), edges, own, best.chosen[~rows]
    )
