"""A lifted binary pairwise model, rewritten as spins."""

import numpy as np

from lifted_jax._arrays import Floats, groups, join, summed, totals
from lifted_jax._errors import Refusal, argument
from lifted_jax._lift.lifting import Lifted, lift
from lifted_jax._methods.spectral.spins import Spins
from lifted_jax._numerics import floored
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import Workspace

MOST_NODES = 1500  # for Newton's method and the triangles, whose dense factorisations are cubic in them


def not_spins(cause: str) -> Refusal:
    """The refusal of a model that cannot be written as spins, for this cause."""
    advice = f"use {argument('method', 'wmb')}"
    return Refusal(f"the spectral bound needs a binary pairwise model, but {cause}; {advice}")


def as_spins(lifted: Lifted, potentials: Floats, summing: bool) -> Spins | Refusal:
    """The model as spins, once the variables with one factor or none have been eliminated."""
    combine = np.logaddexp if summing else np.maximum
    unary = potentials[lifted.unary]
    node, copies, first = lifted.member_node, lifted.member_copies, lifted.first_state[:-1]
    degree = totals(lifted.separator_node, lifted.common, len(lifted.sizes))
    kept = (degree > 1) | ((degree == 1) & (lifted.members > 1))
    if lifted.counts.nnz or any(regions.wide for regions in lifted.regions):
        return not_spins("this one has wide clauses or irregular evidence")
    if (lifted.sizes[kept] != 2).any():
        return not_spins("it has larger domains")
    if (unary == -np.inf).any():
        return not_spins("it has a zero")

    number = np.cumsum(kept) - 1
    node_start = first[np.searchsorted(node, np.arange(len(kept)))]
    isolated = combine.reduceat(unary, first)[degree[node] == 0] if len(first) else first
    constant = potentials[lifted.constant] + (copies[degree[node] == 0] * isolated).sum()
    magnitude = abs(potentials[lifted.constant]) + np.repeat(copies, lifted.sizes[node]) @ (np.abs(unary) + 1)
    fields, pairs, strengths = np.zeros(kept.sum()), [], []
    for regions in lifted.regions:
        scopes = lifted.separator_node[regions.separators]
        for rows in groups(1 * kept[scopes]):
            tables, multiplicity = potentials[regions.tables[rows]], regions.multiplicity[rows]
            finite = np.nan_to_num(tables, neginf=0.0).reshape(len(rows), -1)
            magnitude += multiplicity @ np.abs(finite).max(1)
            is_spin = kept[scopes[rows[0]]]
            for axis in np.flatnonzero(~is_spin)[::-1]:
                tables = np.moveaxis(tables, axis + 1, -1)
                leaf = unary[node_start[scopes[rows, axis], None] + np.arange(tables.shape[-1])]
                tables = combine.reduce(tables + np.expand_dims(leaf, tuple(range(1, tables.ndim - 1))), -1)
            if is_spin.sum() > 2 or not np.isfinite(tables).all():
                return not_spins("it has a larger factor or a zero")
            ends = number[scopes[rows][:, is_spin]]
            signs = np.indices(tables.shape[1:]).reshape(is_spin.sum(), tables[0].size) * 2 - 1
            flat = tables.reshape(len(rows), -1) * multiplicity[:, None] / tables[0].size
            constant += flat.sum()
            np.add.at(fields, ends, flat @ signs.T)
            if is_spin.sum() == 2:
                pairs.append(ends)
                strengths.append(flat @ signs.prod(0))

    sizes = totals(node, copies, len(kept))[kept]
    rows, columns = join(pairs).reshape(-1, 2).T
    one_way = summed(rows, columns, join(strengths, float), (len(sizes), len(sizes)))
    coupling = (one_way + one_way.T).tocoo()
    coupling.data /= np.maximum(
        sizes[coupling.row] * (sizes[coupling.col] - (coupling.row == coupling.col)), 1
    )
    members = kept[node]
    node, copies, first = number[node[members]], copies[members], first[members]
    down, up = unary[first], unary[first + 1]
    field = (up - down) / 2 + (fields / sizes)[node]
    constant += (copies * (down + up)).sum() / 2
    most_regions = np.bincount(lifted.separator_node, minlength=1).max()
    roundings = 64 + 2 * len(sizes) + int(most_regions + lifted.sizes.max(initial=0))
    return Spins(
        float(constant), sizes, coupling.tocsr(), node, copies, field, kept, float(magnitude), roundings
    )


def ground_spins(work: Workspace, clock: Clock, floor: bool) -> Spins | Refusal:
    """The ground model as spins, none of them tied. Its zeros are refused, unless they are to have a `floor`."""
    graph = work.graph(clock)
    if (graph.sizes[graph.degrees > 1] != 2).any():  # known before a table is copied for each factor
        return not_spins("it has larger domains")
    potentials = floored(work.potentials(graph), 1) if floor else work.potentials(graph)
    return as_spins(lift(graph, np.arange(len(graph.sizes)))[0], potentials, work.task == "sum")
