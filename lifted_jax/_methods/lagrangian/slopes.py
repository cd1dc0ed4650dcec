"""A line for each count, and worlds that keep the counts. Both are heuristics: any line and any world give a bound."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy
from scipy import sparse

from lifted_jax._arrays import Floats, Ints, Sparse, join, runs, starts, totals
from lifted_jax._errors import unsatisfiable
from lifted_jax._ground.graph import Block, Graph, Kind
from lifted_jax._ground.scoring import ground_terms, total
from lifted_jax._numerics import floored
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import one_hot

SWEEPS = 20  # over the tables. A slope that is off by d costs about d² / 2 times the count's variance
MOST_COUNTS = 2000  # a repair is a Python loop over them
_HALVINGS = 30  # of a bisection, which then has the slope to nine digits of its range
_COLDEST = 10.0  # the inverse temperature that stands for a maximum, in units of the typical field
_REPAIRS = 5  # passes over the counts


@dataclass(frozen=True, eq=False)
class TablesAndCounts:
    """A model split into a graph of tables, and blocks of counts on its variables."""

    tables: Graph
    counts: list[Block]
    potentials: Floats

    @staticmethod
    def of(graph: Graph, potentials: Floats) -> "TablesAndCounts":
        tables = replace(graph, blocks=tuple(block for block in graph.blocks if block.kind is not Kind.COUNT))
        return TablesAndCounts(
            tables, [block for block in graph.blocks if block.kind is Kind.COUNT], potentials
        )

    def score(self, world: Ints) -> tuple[float, float]:
        """A world's score, and its rounding allowance."""
        whole = replace(self.tables, blocks=(*self.tables.blocks, *self.counts))
        return total(ground_terms(whole, self.potentials, world))

    @cached_property
    def members(self) -> Sparse:
        """Which variables each count has."""
        widths = join(np.full(len(block.scopes), block.scopes.shape[1]) for block in self.counts)
        variables = join(block.scopes for block in self.counts)
        shape = len(widths), len(self.tables.sizes)
        return sparse.csr_array((np.ones(len(variables)), variables, starts(widths)), shape)

    @cached_property
    def values(self) -> list[Floats]:
        """The tables of each block of counts, with a row for each factor."""
        tables = [self.potentials[block.templates][block.template] for block in self.counts]
        if any((own == -np.inf).all(1).any() for own in tables):
            raise unsatisfiable()
        return tables

    @cached_property
    def finite(self) -> Floats:
        return floored(self.potentials, 1)

    def fields(self, beliefs: Floats) -> Floats:
        """The mean score of a variable's tables in each of its states, if the other variables are independent."""
        graph, fields = self.tables, self.finite[self.tables.unary]
        for block in graph.blocks:
            places = [
                graph.first_state[own, None] + np.arange(n)
                for own, n in zip(block.scopes.T, block.shape, strict=True)
            ]
            tables = self.finite[block.templates]
            tables = tables if len(tables) == 1 else tables[block.template]
            for axis, own in enumerate(places):
                others = [x for i, at in enumerate(places) if i != axis for x in (beliefs[at], [..., i])]
                operands: list[Any] = [tables, [..., *range(len(places))], *others, [..., axis]]
                mean = np.einsum(*operands)
                fields += totals(own.ravel(), mean.ravel(), len(fields))
        return fields

    def log_odds(self, fields: Floats) -> Floats:
        """The field of each binary variable's state 1 less that of its state 0."""
        first = self.tables.first_state
        return fields[first[1:] - 1] - fields[first[:-1]]


def _best_slopes(values: Floats, log_odds: Floats, beta: float) -> Floats:
    """The slope, for each count of independent variables, at which the mean count is where its line touches it."""
    counts = np.arange(values.shape[1])
    reach = np.abs(log_odds).max() + np.ptp(values[np.isfinite(values)]) + _HALVINGS / beta
    slopes, step = np.zeros((len(values), 1)), reach / 2
    for _ in range(_HALVINGS):
        excess = scipy.special.expit(beta * (log_odds + slopes)).sum(1) - (values - slopes * counts).argmax(1)
        slopes, step = slopes - step * np.sign(excess)[:, None], step / 2
    return slopes[:, 0]


def fit_slopes(split: TablesAndCounts, is_maximum: bool, clock: Clock) -> tuple[Floats, Ints]:
    """A slope for each count that makes the relaxed bound small under mean field, and mean field's likeliest world."""
    graph, members = split.tables, split.members
    variable, first = runs(0, graph.sizes)[0], graph.first_state[:-1]
    beliefs, slopes = 1 / graph.sizes[variable], np.zeros(members.shape[0])
    degree = members.sum(0)
    rate = 1 / np.maximum.reduceat(
        degree[members.indices], members.indptr[:-1]
    )  # overlapping counts share a move
    parts = np.cumsum([len(values) for values in split.values])[:-1]
    typical = np.median(np.abs(split.log_odds(split.fields(beliefs))[degree > 0])) or 1.0
    for beta in np.geomspace(0.5, _COLDEST, SWEEPS) / typical if is_maximum else np.ones(SWEEPS):
        clock.check()
        fields = split.fields(beliefs)
        log_odds = split.log_odds(fields) + slopes @ members
        each = zip(split.counts, split.values, np.split(slopes, parts), strict=True)
        best = join((_best_slopes(v, log_odds[b.scopes] - own[:, None], beta) for b, v, own in each), float)
        slopes = slopes + rate * (best - slopes)
        fields[graph.first_state[1:] - 1] += slopes @ members
        weights = np.exp(beta * (fields - np.maximum.reduceat(fields, first)[variable]))
        beliefs = (beliefs + weights / np.add.reduceat(weights, first)[variable]) / 2
    return slopes, np.lexsort((-beliefs, variable))[first] - first


def _graded(values: Floats, step: float) -> Floats:
    """A count's table with its forbidden entries lower by a `step` for each one that they are from an allowed count."""
    allowed, counts = np.flatnonzero(values > -np.inf), np.arange(len(values))
    after = np.searchsorted(allowed, counts).clip(None, len(allowed) - 1)
    distance = np.minimum(abs(allowed[after] - counts), abs(allowed[(after - 1).clip(0)] - counts))
    return np.where(distance, values[allowed].min() - step * distance, values)


def repaired(split: TablesAndCounts, world: Ints, clock: Clock) -> Ints:
    """The best world on a walk in which each count in turn takes its best value, from its keenest variables."""
    graph, members, by_variable = split.tables, split.members, split.members.T.tocsr()
    rows = [row for values in split.values for row in values]
    step = 2 * np.ptp(split.finite) * (1 + graph.degrees.max())
    tables = [np.pad(_graded(row, step), 1, "edge") for row in rows]
    flat, first = join(tables, float), starts(np.array(list(map(len, tables))))[:-1] + 1

    def score(states: Ints) -> float:
        counted = flat[first + (members @ states).astype(np.int64)]
        return counted.sum() + sum(terms.sum() for terms in ground_terms(graph, split.finite, states))

    walk = [world]
    for number in range(_REPAIRS):
        states = walk[-1].copy()
        log_odds, at = (
            split.log_odds(split.fields(one_hot(graph.sizes, states))),
            first + (members @ states).astype(np.int64),
        )
        for count, row in enumerate(rows):
            clock.check()
            scope = members.indices[members.indptr[count] : members.indptr[count + 1]]
            up, down, others = flat[at + 1] - flat[at], flat[at] - flat[at - 1], by_variable[scope]
            up[count] = down[count] = 0
            gains = log_odds[scope] + np.where(states[scope], others @ down, others @ up)
            # Neighbours that flip together can undo each other's gain, so later passes are less ready to flip.
            gains += (2 * states[scope] - 1) * number * np.median(np.abs(log_odds[scope])) / _REPAIRS
            order = np.argsort(-gains, kind="stable")
            chosen = np.argsort(order) < np.argmax(np.append(0, np.cumsum(gains[order])) + row)
            at += ((chosen - states[scope]) @ others).astype(np.int64)
            states[scope] = chosen
        walk.append(states)
    return max(walk, key=score)
