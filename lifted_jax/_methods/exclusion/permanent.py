"""Bounds on the log of a permanent, or of a sum over partial matchings. docs/guarantees.md has the arguments.

Each takes the `Core` of a graph, holds at any point that it is given, and comes with its allowance.
"""

import math

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Bools, Floats, Ints, groups, scramble
from lifted_jax._methods.exclusion.assignment import raised, summed
from lifted_jax._methods.exclusion.matching import Bipartite
from lifted_jax._methods.exclusion.scaling import Scaled, entropy_slopes, shares
from lifted_jax._numerics import INPUT_ROUNDINGS, ROUNDING

_FLOW_BITS = 30  # SciPy's flows are 32-bit integers.
_THIN_DEGREE = 32  # edges of each row, which can carry a dense graph's corrections


def _degree(graph: Bipartite) -> int:
    return int(np.diff(graph.first).max())


def sinkhorn_bound(graph: Bipartite, prices: Floats) -> tuple[float, float]:
    """The upper bound in which the rows choose independently, and pay for their columns."""
    prices = np.where(graph.optional, prices.clip(0), prices)
    logits = raised(graph.score, -prices[graph.column])
    tops = graph.row_maxima(logits)
    value, rounding = summed(tops, np.log(graph.row_sums(np.exp(logits - tops[graph.row]))), prices)
    return value, rounding + 2 * INPUT_ROUNDINGS * ROUNDING * len(logits)


def soules_bound(graph: Bipartite, prices: Floats) -> tuple[float, float]:
    """Bregman's upper bound, as Soules extended it to weights. Rows of ones take the spare columns."""
    counts = np.arange(1, graph.columns + 1)
    steps = np.diff(np.exp(np.cumsum(np.log(counts)) / counts), prepend=0.0)

    def by_row(logits: Floats) -> list[Floats]:
        ordered = -np.sort(-logits, axis=1)
        return [ordered[:, 0], np.log(np.exp(ordered - ordered[:, :1]) @ steps[: logits.shape[1]])]

    logits, degrees, terms = raised(graph.score, -prices[graph.column]), np.diff(graph.first), [prices]
    for rows in groups(degrees):
        terms += by_row(logits[graph.first[rows, None] + np.arange(int(degrees[rows[0]]))])
    if spare := graph.columns - graph.rows:
        terms += [spare * each for each in by_row(-prices[None, graph.optional])]
        terms.append(np.array(-math.lgamma(spare + 1)))
    value, rounding = summed(*terms)
    # Summed by parts, a row's error is at most the relative one of (k!)^(1/k), which has k ln k roundings.
    longest = len(logits) + spare * np.count_nonzero(graph.optional)
    return value, rounding + 4 * INPUT_ROUNDINGS * ROUNDING * longest


def _tangent_bound(
    graph: Bipartite, prices: Floats, slopes: Floats, *intercepts: Floats
) -> tuple[float, float]:
    """The greatest value, by duality, of a linear function of the edges plus the entropy of the spare columns."""
    idle, spare = np.exp((-1 - prices[graph.optional]).clip(None, 600.0)), graph.columns - graph.rows
    if (prices[graph.optional] < -601).any():
        return math.inf, 0.0
    # What the rows of ones that take the spare columns can add to that entropy, less the log of their orders.
    padding = [spare**2 * math.log(spare) / (spare - 1), -spare, -math.lgamma(spare + 1)] if spare > 1 else []
    gains = graph.row_maxima(slopes + raised(graph.score, -prices[graph.column]))
    return summed(gains, prices, idle * (1 + 1024 * ROUNDING), np.array(padding), *intercepts)


def entropy_bound(graph: Bipartite, scaled: Scaled) -> tuple[float, float]:
    """The upper bound in which a row's entropy is at most -1 - Σ x ln x / (1 - x), by that function's tangent."""
    logs, first, second = entropy_slopes(scaled.logs)
    chances = np.exp(logs)
    intercepts = -(chances**2) * first, -chances * second, np.array(-float(graph.rows))
    return _tangent_bound(graph, scaled.prices, raised(first, second), *intercepts)


def bethe_upper_bound(graph: Bipartite, scaled: Scaled) -> tuple[float, float]:
    """Anari and Rezaei's bound of ln(2) / 2 a row above Bethe's maximum, which is bounded by its tangent."""
    logs, others, _ = shares(graph.row, scaled.logs, graph.rows)
    slopes, excess = raised(-logs, -others), np.array(graph.rows * math.log(2) / 2)
    value, rounding = _tangent_bound(graph, scaled.prices, slopes, others, excess)
    return value, rounding + 4 * (_degree(graph) + 1024) * ROUNDING * (len(logs) + 2 * graph.rows)


def bethe_lower_bound(graph: Bipartite, chances: Floats) -> tuple[float, float]:
    """Bethe's free energy of exactly `consistent` probabilities is a lower bound (Gurvits 2011; Lelarge 2017)."""

    def entropies(values: Floats) -> Floats:
        return -values * np.log(np.where(values > 0, values, 1.0))

    idle = 1 - graph.column_sums(chances)
    return summed(chances * graph.score, entropies(chances), -entropies(1 - chances), entropies(idle))


def consistent(graph: Bipartite, chances: Floats, matched: Ints) -> Floats:
    """Probabilities near these whose sums meet the constraints with no rounding, given the edges of any matching.

    They are multiples of a power of two, and a flow in whole numbers moves what is left over.
    """
    mass = graph.column_sums(chances)
    excess = np.where(graph.optional, (mass - 1).clip(0), np.abs(mass - 1)).sum()
    unit = 2 ** max(_FLOW_BITS - max(math.ceil(math.log2(2 * excess + 1e-300)), 0), 0)
    amounts = np.rint(chances * unit).astype(np.int64)
    # The matching itself is a solution on these edges.
    usable = amounts > 0
    usable[matched] = True
    stride = len(amounts) // (_THIN_DEGREE * graph.rows)
    thinned = [usable & (scramble(np.arange(len(amounts))) % np.uint64(stride) == 0)] if stride > 1 else []
    for edges in *thinned, usable:
        moved = _balanced(graph, amounts, edges, unit)
        rows, columns = graph.row_sums(moved), graph.column_sums(moved)
        is_met = np.where(graph.optional, columns <= unit, columns == unit).all() and (rows == unit).all()
        if is_met and (moved >= 0).all():
            return moved / unit
    return np.bincount(matched, minlength=len(chances)).astype(np.float64)


def _balanced(graph: Bipartite, amounts: Ints, usable: Bools, unit: int) -> Ints:
    """The amounts after a largest flow from the vertices with too much to those with too little."""
    rows, spare = graph.rows, np.flatnonzero(graph.optional)
    drain = rows + graph.columns  # takes what reaches the optional columns
    source, sink = drain + 1, drain + 2
    arriving = graph.column_sums(amounts).astype(np.int64)
    leaving = np.where(graph.optional, np.minimum(arriving, unit), unit)
    excess = np.concatenate(
        [unit - graph.row_sums(amounts), arriving - leaving, [leaving.sum() - unit * rows]]
    )
    if not excess.any():
        return amounts
    tails = np.append(graph.row[usable], rows + spare)
    heads = np.append(rows + graph.column[usable], np.full(len(spare), drain))
    flows, vertices = np.append(amounts[usable], leaving[spare]), np.arange(len(excess))
    capacities = np.concatenate([unit - flows, flows, np.abs(excess)]).clip(0, 2**31 - 1).astype(np.int32)
    ends = (
        np.concatenate([tails, heads, np.where(excess > 0, source, vertices)], dtype=np.int32),
        np.concatenate([heads, tails, np.where(excess > 0, vertices, sink)], dtype=np.int32),
    )
    network = sparse.csr_array((capacities, ends), (sink + 1, sink + 1))
    flow, count = sparse.csgraph.maximum_flow(network, source, sink).flow, np.count_nonzero(usable)
    moved = amounts.copy()
    if count:
        moved[usable] += np.asarray(flow[tails[:count], heads[:count]]).ravel()
    return moved
