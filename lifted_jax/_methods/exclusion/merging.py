"""A binary pairwise model, rewritten over its cliques of variables that exclude one another.

A Markov logic network often gives each paper one topic by a heavy penalty on having two. Such a clique of k
becomes one variable, whose states are *none*, each one alone, and *several*. The last has the weight of all
the clique's other states, and no penalty on any edge. So with it ln Z can only rise, and without it only fall.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Floats, Ints, classes, groups, runs, totals
from lifted_jax._ground.pairwise import Pairwise
from lifted_jax._models.factor_graph import FactorGraph, Factors

_LEAST_PENALTY = 8.0  # on two variables that exclude one another
_SIZES = range(3, 65)  # of a clique
_MOST_ENTRIES = 10_000_000
_LARGEST = 1e40  # so that the merged tables are within the limit on a model's numbers


def _couplings(model: Pairwise) -> Floats:
    """What each edge scores, beyond its unary parts, when both its ends are 1."""
    tables = model.templates
    return ((tables[1, 1] - tables[1, 0]) - (tables[0, 1] - tables[0, 0]))[model.template]


def cliques(model: Pairwise) -> Ints | None:
    """A number for each variable's clique, if most variables are in one. Any other is alone in its own."""
    if model.states != 2 or not np.isfinite([*model.templates[0], model.templates[1, 0]]).all():
        return None
    ends = model.ends[:, _couplings(model) <= -_LEAST_PENALTY]
    links = sparse.coo_array((np.ones(ends.shape[1], bool), tuple(np.sort(ends, 0))), (model.variables,) * 2)
    links.sum_duplicates()
    count, label = sparse.csgraph.connected_components(links, directed=False)
    size = np.bincount(label)
    is_clique = np.isin(size, _SIZES) & (
        np.bincount(label[links.row], minlength=count) == size * (size - 1) // 2
    )
    if 2 * is_clique[label].sum() <= model.variables:
        return None
    clique = classes(np.where(is_clique[label], label, count + np.arange(model.variables)))[1]
    outer = np.not_equal(*clique[model.ends])
    entries = len(classes(np.sort(clique[model.ends[:, outer]], 0).T)[0]) * (size[is_clique].max() + 2) ** 2
    # A zero on an edge between cliques has no form as a penalty.
    is_finite = np.isfinite(_couplings(model)[outer]).all() and np.isfinite(model.unary[0]).all()
    return clique if is_finite and entries <= _MOST_ENTRIES and model.magnitude < _LARGEST else None


def _several(fields: Floats, coupling: Floats) -> Floats:
    """The log weight of the states with two or more ones, under an even coupling, for each row of fields."""
    size = fields.shape[1]
    by_count = np.full((len(fields), size + 1), -np.inf)
    by_count[:, 0] = 0.0
    for field in fields.T:
        by_count[:, 1:] = np.logaddexp(by_count[:, 1:], by_count[:, :-1] + field[:, None])
    counts = np.arange(2, size + 1)
    weights = by_count[:, 2:] + coupling[:, None] * (counts * (counts - 1) // 2)
    return np.logaddexp.reduce(weights, 1, initial=-np.inf)


@dataclass(frozen=True, eq=False)
class Merged:
    """The model over cliques, but for a `constant`. Its tables leave out the state *several*.

    Attributes:
        clique, state: Of each variable; and the state of that clique in which it alone is 1.
        several: By clique, the log weight of that state.
    """

    clique: Ints
    state: Ints
    constant: float
    sizes: Ints
    factors: list[tuple[Ints, Floats]]
    several: Floats

    @staticmethod
    def of(model: Pairwise, clique: Ints) -> "Merged":
        count = np.bincount(clique)
        state = np.empty(model.variables, np.int64)
        state[np.argsort(clique, kind="stable")] = runs(1, count)[1]
        (neither, second), (first, _) = model.templates[..., model.template]
        coupling = _couplings(model)
        outer = np.not_equal(*clique[model.ends])
        # A reward for agreeing becomes a penalty for differing, so that no edge scores above 0.
        differing = np.where(outer, np.maximum(coupling, 0.0) / 2, 0.0)
        gains = np.append(first - neither + differing, second - neither + differing)
        field = model.unary[1] - model.unary[0] + totals(model.ends.ravel(), gains, model.variables)
        # A variable that stands for several has no edges.
        further = (model.copies - 1) @ np.logaddexp(*model.unary)
        constant = model.constant + float(model.unary[0].sum() + neither.sum() + further)

        unary = np.zeros((len(count), count.max() + 1))
        unary[clique, state] = field
        # Two variables may share several edges.
        first_edge, pair = classes(np.sort(model.ends[:, ~outer], 0).T)
        weakest = np.full(len(count), -np.inf)
        inner = totals(pair, coupling[~outer], len(first_edge))
        np.maximum.at(weakest, clique[model.ends[0, ~outer][first_edge]], inner)
        several = np.empty(len(count))
        factors = []
        for alike in groups(count):
            tables = unary[alike, : count[alike[0]] + 1]
            several[alike] = _several(tables[:, 1:], weakest[alike])
            factors.append((alike[:, None], tables))
        ends = model.ends[:, outer]
        factors += _edge_factors(clique[ends], state[ends], coupling[outer], count + 1)
        return Merged(clique, state, constant, count + 1, factors, several)

    def restricted(self) -> FactorGraph:
        """The worlds with at most one 1 in each clique."""
        return FactorGraph(self.sizes, [Factors(*factor) for factor in self.factors])

    def relaxed(self) -> FactorGraph:
        """The graph of cliques with the state *several*, last, in each clique that can have it."""
        extra = self.several > -np.inf
        factors = []
        for scopes, tables in self.factors:
            for alike in groups(1 * extra[scopes]):
                padded = np.pad(
                    tables[alike], [(0, 0), *((0, int(more)) for more in extra[scopes[alike[0]]])]
                )
                if padded.shape[1:] == (tables.shape[1] + 1,):
                    padded[:, -1] = self.several[scopes[alike, 0]]
                factors.append(Factors(scopes[alike], padded))
        return FactorGraph(self.sizes + extra, factors)


def _edge_factors(ends: Ints, states: Ints, coupling: Floats, sizes: Ints) -> list[tuple[Ints, Floats]]:
    """A table of penalties for each pair of cliques, from edges with these cliques and states at their `ends`."""
    turned = ends[0] > ends[1]
    ends, states = (np.where(turned, array[::-1], array) for array in (ends, states))
    factors = []
    for alike in groups(sizes[ends].T):
        first, pair = classes(ends[:, alike].T)
        row, column = states[:, alike]
        tables = np.zeros((len(first), *sizes[ends[:, alike[0]]]))
        differing = np.maximum(coupling[alike], 0.0) / 2
        np.subtract.at(tables, (pair, row), differing[:, None])
        np.subtract.at(tables.swapaxes(1, 2), (pair, column), differing[:, None])
        np.add.at(tables, (pair, row, column), coupling[alike])
        factors.append((ends[:, alike[first]].T, tables))
    return factors
