"""Branch and bound on all of a program's components at once: the open nodes are the blocks of one larger program."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from lifted_jax._arrays import Bools, Floats, Ints, classes, runs, starts, totals
from lifted_jax._errors import unsatisfiable
from lifted_jax._methods.rules.flips import searched
from lifted_jax._methods.rules.programs import (
    Box,
    Certificate,
    Point,
    Program,
    dual_terms,
    improved,
    summed_bound,
)
from lifted_jax._numerics import ROUNDING, precision
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._solve import tuning

_FRACTIONAL = 0.01  # A value nearer than this to 0 or 1 is taken to be on its way there.


class _Parts(NamedTuple):
    """A program's atoms or cuts in the order of their components, with the number in each."""

    order: Ints
    counts: Ints

    @staticmethod
    def of(label: Ints, components: int) -> "_Parts":
        return _Parts(np.argsort(label, kind="stable"), np.bincount(label, minlength=components))

    def copied(self, component: Ints) -> tuple[Ints, Ints]:
        """Copies these components' items for their search nodes, and gives each copy's node and original item."""
        node, place = runs(starts(self.counts)[component], self.counts[component])
        return node, self.order[place]

    def taken(self, component: Ints, nodes: Ints) -> Ints:
        """The places, among those copies, of some nodes' own."""
        counts = self.counts[component]
        return runs(starts(counts)[nodes], counts[nodes])[1]


@dataclass(frozen=True, eq=False)
class _Nodes:
    """Copies of components, side by side in one program.

    Attributes:
        component: Of each node.
        atoms: The original of each atom.
        of_atom, of_cut: The node of each.
    """

    program: Program
    component: Ints
    atoms: Ints
    of_atom: Ints
    of_cut: Ints

    @staticmethod
    def of(whole: Program, atoms: _Parts, cuts: _Parts, component: Ints) -> "_Nodes":
        (of_atom, atom), (of_cut, cut) = atoms.copied(component), cuts.copied(component)
        rows, shift = whole.cuts[cut], starts(atoms.counts[component])[:-1] - starts(atoms.counts)[component]
        columns = np.argsort(atoms.order)[rows.indices] + np.repeat(shift[of_cut], np.diff(rows.indptr))
        matrix = sparse.csr_array((rows.data, columns, rows.indptr), (len(cut), len(atom)))
        variable = classes(of_atom * whole.variables + whole.variable[atom])[1]
        program = Program(whole.gains[atom], variable, whole.exclusive[atom], matrix, whole.penalties[cut])
        return _Nodes(program, component, atom, of_atom, of_cut)

    def scores(self, world: Floats) -> Floats:
        return _scores(self.program, world, self.of_atom, self.of_cut, len(self.component))

    def bounds(self, point: Point, box: Box) -> Floats:
        """An upper bound on each node's best score, with its rounding allowance added."""
        count, terms = len(self.component), dual_terms(self.program, point, box)
        node = np.append(self.program.by_variable(self.of_atom).astype(np.int64), self.of_cut)
        sizes = totals(node, np.abs(np.nan_to_num(terms, neginf=0.0)), count)
        bounds = totals(node, terms, count) + 2 * np.bincount(node) * ROUNDING * sizes
        if not (unit := self.program.unit):
            return bounds
        # All scores are near multiples of the unit.
        errors = totals(np.append(self.of_atom, self.of_cut), self.program.distances(unit), count)
        errors += 4 * ROUNDING * sizes
        return np.minimum(bounds, unit * np.floor((bounds + errors) / unit) + errors)


def branched(
    program: Program, point: Point, world: Floats, rng: np.random.Generator, clock: Clock
) -> Certificate:
    """A bound no worse than that of the point's duals, and a world no worse than this one, by the clock's deadline."""
    count, terms = program.variables, dual_terms(program, point)
    links = np.ones(program.cuts.nnz), (program.variable[program.cuts.indices], count + program.owner)
    components, label = connected_components(sparse.coo_array(links, (len(terms),) * 2), directed=False)
    of_atom, of_cut = label[program.variable], label[count:]
    atoms, cuts = _Parts.of(of_atom, components), _Parts.of(of_cut, components)
    literals = totals(of_cut, np.diff(program.cuts.indptr), components) + atoms.counts
    world, best = world.copy(), _scores(program, world, of_atom, of_cut, components)
    slack = precision(0.0) / (4 * components + 1)
    # No possible world scores under the first of these, so a node that is bounded by the second has none.
    worst = totals(of_atom, program.gains.clip(None, 0), components)
    worst -= totals(of_cut, np.nan_to_num(program.penalties, posinf=0.0), components)
    impossible = (1 + 1e-6) * worst - 1
    is_open = (totals(label, terms, components) > best + slack) & (atoms.counts > 0)
    best = np.maximum(best, impossible)
    component = np.flatnonzero(is_open)

    atom, cut = atoms.copied(component)[1], cuts.copied(component)[1]
    point, box = point.take(atom, cut), Box(np.zeros(len(atom)), np.ones(len(atom)))
    bounds = _Nodes.of(program, atoms, cuts, component).bounds(point, box)
    # The balance that suited the last steps of the root's solution says nothing of a child's first ones.
    balance = 2 * float(np.sqrt(point.duals @ point.duals / max(len(cut), 1))) or point.balance
    closed = np.full(components, -np.inf)  # the greatest bound of a node that was given up
    while len(component) and clock.remaining > 0:
        nodes = _Nodes.of(program, atoms, cuts, component)
        point = improved(nodes.program, point._replace(balance=balance), tuning.NODE_ITERATIONS, clock, box)
        bounds = np.minimum(bounds, nodes.bounds(point, box))
        try:
            found = searched(nodes.program, nodes.program.rounded(point.values), rng, clock)
        except OutOfTime:
            break
        scores = nodes.scores(found)
        winners = _greatest(component, scores)
        winners = winners[scores[winners] > best[component[winners]]]
        own = atoms.taken(component, winners)
        world[nodes.atoms[own]], best[component[winners]] = found[own], scores[winners]

        is_kept = bounds > best[component] + slack
        is_kept &= _affordable(np.bincount(component[is_kept], minlength=components) * literals)[component]
        np.maximum.at(closed, component[~is_kept], bounds[~is_kept])
        kept, point, box = _children(nodes, np.flatnonzero(is_kept), point, box, atoms, cuts)
        component, bounds = component[kept], bounds[kept]
    np.maximum.at(closed, component, bounds)
    if (closed <= impossible + slack)[is_open].any():
        raise unsatisfiable()
    return Certificate(*summed_bound(program, np.append(terms[~is_open[label]], closed[is_open])), world)


def _scores(program: Program, world: Floats, of_atom: Ints, of_cut: Ints, count: int) -> Floats:
    paid = np.where(program.excess(world) > 0, program.penalties, 0.0)
    return totals(of_atom, program.gains * world, count) - totals(of_cut, paid, count)


def _greatest(label: Ints, numbers: Floats) -> Ints:
    """The place of the greatest number under each label that occurs, in the order of the labels."""
    order = np.lexsort((-numbers, label))
    return order[np.unique(label[order], return_index=True)[1]]


def _affordable(literals: Floats) -> Bools:
    """Which components' nodes fit together, from those with the fewest literals on."""
    order, fits = np.argsort(literals), np.zeros(len(literals), bool)
    fits[order] = np.cumsum(literals[order]) <= tuning.NODE_LITERALS
    return fits


def _children(
    nodes: _Nodes, kept: Ints, point: Point, box: Box, atoms: _Parts, cuts: _Parts
) -> tuple[Ints, Point, Box]:
    """Splits each kept node on the fractional atom with most at stake, if it has one. It gives the parents too."""
    program, doubt = nodes.program, np.minimum(point.values, 1 - point.values)
    stakes = np.abs(program.gains) + abs(program.cuts).T @ point.duals + precision(0.0)
    chosen = _greatest(nodes.of_atom, np.where(doubt > _FRACTIONAL, doubt * stakes, -1.0))
    is_split = doubt[chosen[kept]] > _FRACTIONAL
    whole, split = kept[~is_split], kept[is_split]
    is_chosen = np.zeros(len(doubt), bool)
    is_chosen[chosen[split]] = True
    is_rival = ~is_chosen & (program.by_variable(is_chosen)[program.variable] > 0)
    false, true = atoms.taken(nodes.component, np.append(whole, split)), atoms.taken(nodes.component, split)
    least = np.append(box.least[false], np.maximum(box.least, is_chosen)[true])
    most = np.append((box.most * ~is_chosen)[false], (box.most * ~is_rival)[true])
    parents = np.concatenate([whole, split, split])
    return parents, point.take(np.append(false, true), cuts.taken(nodes.component, parents)), Box(least, most)
