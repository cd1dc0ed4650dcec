"""The best world under some of a model's penalties, as a linear program whose duals bound it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from lifted_jax._arrays import Bools, Floats, Ints, Sparse, groups, starts, totals
from lifted_jax._numerics import INPUT_ROUNDINGS, ROUNDING, precision
from lifted_jax._runtime.clock import Clock

_SUMMING = 64  # roundings in NumPy's pairwise sums
_MOST_ENTRIES = 2**20  # worlds times cuts, of a component that is enumerated
_MOST_ATOMS = 62  # of such a component, whose worlds are the bits of an integer
_UNITS = 1.0, 0.5, 0.1, 0.01  # of which weights are often multiples


@dataclass(frozen=True, eq=False)
class Program:
    """A score over atoms: the gains of the true ones, less the penalty of each cut whose literals all hold.

    Attributes:
        variable: Each atom's variable, numbered from 0.
        exclusive: Whether the atom is one of its variable's states, of which just one is true.
        cuts: A row for each, with 1 for a true literal and -1 for a false one. Two atoms of a variable are both false.
        penalties: They are positive, and infinite for a hard rule.
    """

    gains: Floats
    variable: Ints
    exclusive: Bools
    cuts: Sparse
    penalties: Floats

    @cached_property
    def variables(self) -> int:
        return int(self.variable.max(initial=-1)) + 1

    @cached_property
    def owner(self) -> Ints:
        """The cut of each literal."""
        return np.repeat(np.arange(len(self.penalties)), np.diff(self.cuts.indptr))

    @cached_property
    def limits(self) -> Floats:
        """The most that each row comes to in a world that does not break it."""
        return totals(self.owner, self.cuts.data > 0, len(self.penalties)) - 1

    def excess(self, values: Floats) -> Floats:
        """How far each row is past its limit. In a world this is 1 for a broken cut, and else at most 0."""
        return self.cuts @ values - self.limits

    def keeping(self, cuts: Bools) -> "Program":
        return replace(self, cuts=self.cuts[cuts], penalties=self.penalties[cuts])

    def by_variable(self, numbers: Floats) -> Floats:
        """The greatest of each variable's numbers."""
        found = np.full(self.variables, -np.inf)
        np.maximum.at(found, self.variable, numbers)
        return found

    def rounded(self, values: Floats, threshold: float = 0.5) -> Floats:
        """The world that has the atoms above the threshold, and the likeliest state of each `!` argument."""
        world = np.where(self.exclusive, 0.0, values > threshold)
        likeliest = np.flatnonzero(self.exclusive & (values == self.by_variable(values)[self.variable]))
        world[likeliest[np.unique(self.variable[likeliest], return_index=True)[1]]] = 1.0
        return world


class Point(NamedTuple):
    """A relaxed truth for each atom, and a dual for each cut.

    Attributes:
        prices: For each atom of a `!` argument, the dual of the row that makes its variable's states add up to 1.
        balance: The size of the duals' steps over that of the primal ones.
    """

    values: Floats
    duals: Floats
    prices: Floats
    balance: float


def improved(program: Program, point: Point, iterations: int, clock: Clock) -> Point:
    """The point after a run of reflected Halpern iterations of the primal-dual hybrid gradient, scaled diagonally."""
    states = np.flatnonzero(program.exclusive)
    _, first, row = np.unique(program.variable[states], return_index=True, return_inverse=True)
    choices = sparse.csr_array((np.ones(len(states)), (row, states)), (len(first), len(program.gains)))
    matrix = sparse.vstack([program.cuts, choices], "csr")
    limits, free = np.append(program.limits, np.ones(len(first))), np.full(len(first), np.inf)
    least, most = np.append(np.zeros(len(program.penalties)), -free), np.append(program.penalties, free)
    lengths = np.diff(matrix.indptr).clip(1)
    degrees = np.bincount(matrix.indices, minlength=matrix.shape[1]).clip(1)
    primal_step, dual_step = 1 / (point.balance * degrees), point.balance / lengths
    forward, backward = matrix.multiply(dual_step[:, None]).tocsr(), matrix.T
    limits = limits * dual_step
    x_start, y_start = point.values, np.append(point.duals, point.prices[states[first]])
    x, y = x_next, y_next = x_start, y_start
    for count in range(2, iterations + 2):
        if clock.remaining <= 0:
            break
        x_next = (x + primal_step * (program.gains - backward @ y)).clip(0, 1)
        x = 2 * x_next - x
        y_next = forward @ x
        y_next += y
        y_next -= limits
        np.minimum(np.maximum(y_next, least, out=y_next), most, out=y_next)
        y = y_next - y
        y += y_next
        x += (x_start - x) / count
        y *= 1 - 1 / count
        y += y_start / count
    moved = (
        math.sqrt((degrees * (x_next - x_start) ** 2).sum()),
        math.sqrt((lengths * (y_next - y_start) ** 2).sum()),
    )
    change = math.sqrt(moved[1] / moved[0] / point.balance) if min(moved) > 1e-9 else 1.0
    duals, own = np.split(y_next, [len(program.penalties)])
    prices = np.zeros(len(x))
    prices[states] = own[row]
    return Point(x_next, duals, prices, point.balance * min(max(change, 0.5), 2.0))


class Certificate(NamedTuple):
    """An upper bound on a program's best score, how far rounding may have lowered it, and the values behind it."""

    value: float
    allowance: float
    values: Floats


def certified(program: Program, point: Point, clock: Clock | None = None) -> Certificate:
    """The Lagrangian bound of the duals. Given a clock, small components are enumerated until it runs out.

    A cut's penalty is never less than its dual times its excess, so the bound holds for any duals up to the penalties.
    """
    cuts, duals, values = program.cuts, point.duals, point.values
    reduced = program.gains - cuts.T @ duals
    degrees = np.bincount(cuts.indices, minlength=len(values))
    errors = (degrees + INPUT_ROUNDINGS) * ROUNDING * (np.abs(program.gains) + abs(cuts).T @ duals)
    best, highest = (
        program.by_variable(np.where(program.exclusive, own, own.clip(0)))
        for own in (reduced, reduced + errors)
    )
    terms, allowance = np.append(best, duals * program.limits), float((highest - best).sum())
    if clock:
        terms, values, more = _enumerated(program, terms, values, clock)
        allowance += more
    value = float(terms.sum())
    allowance += _SUMMING * ROUNDING * float(np.abs(terms).sum())
    return Certificate(*_floored(program, value, allowance), values)


def _floored(program: Program, value: float, allowance: float) -> tuple[float, float]:
    """The bound lowered to a multiple of a unit, if all scores are such multiples."""
    weights = np.append(program.gains, program.penalties[np.isfinite(program.penalties)])
    for unit in _UNITS if math.isfinite(value) else ():
        distance = np.abs(weights - unit * np.round(weights / unit)) + 4 * ROUNDING * np.abs(weights)
        error = float(distance.sum()) + 4 * ROUNDING * abs(value)
        if error < precision(value) / 4:
            floor = unit * math.floor((value + allowance + error) / unit)
            return (floor, error) if floor + error < value + allowance else (value, allowance)
    return value, allowance


def _enumerated(
    program: Program, terms: Floats, values: Floats, clock: Clock
) -> tuple[Floats, Floats, float]:
    """The terms of a bound, by variable and then by cut, with those of small components replaced by their best scores.

    Returns:
        The terms, the values with those components' best worlds, and the rounding allowance of the new terms.
    """
    count, cuts = program.variables, program.cuts
    links = np.ones(cuts.nnz), (program.variable[cuts.indices], count + program.owner)
    components, label = connected_components(sparse.coo_array(links, (len(terms),) * 2), directed=False)
    of_atom, of_cut = label[program.variable], label[count:]
    states = np.bincount(program.variable).clip(2)
    atoms, rows = (np.bincount(own, minlength=components) for own in (of_atom, of_cut))
    bits = totals(label[:count], np.log2(states), components) + np.log2(rows.clip(1))
    # Where the duals already prove a world best, there is nothing to gain.
    world = program.rounded(values)
    paid = np.where(program.excess(world) > 0, program.penalties, 0.0)
    scores = totals(of_atom, program.gains * world, components) - totals(of_cut, paid, components)
    is_open = totals(label, terms, components) > scores + precision(0.0) / (4 * components + 1)
    chosen = np.flatnonzero(
        is_open & (rows > 0) & (atoms <= _MOST_ATOMS) & (bits <= math.log2(_MOST_ENTRIES))
    )

    atom_order, cut_order = np.argsort(of_atom, kind="stable"), np.argsort(of_cut, kind="stable")
    first_atom, first_cut = starts(atoms), starts(rows)
    bit = np.zeros(len(values), np.int64)
    bit[atom_order] = 1 << (np.arange(len(values)) - first_atom[of_atom[atom_order]]).clip(0, _MOST_ATOMS)
    masks, wanted = (own.astype(np.int64) @ bit for own in (abs(cuts), cuts > 0))
    values, found, allowance = values.copy(), {}, 0.0
    for component in chosen[np.argsort(bits[chosen])].tolist():
        if clock.remaining <= 0:
            break
        own = atom_order[first_atom[component] : first_atom[component + 1]]
        kept = cut_order[first_cut[component] : first_cut[component + 1]]
        worlds, gains = np.zeros(1, np.int64), np.zeros(1)
        for atom in (own[each] for each in groups(program.variable[own])):
            none = np.zeros(0 if program.exclusive[atom[0]] else 1, np.int64)
            worlds = np.add.outer(worlds, np.append(none, bit[atom])).ravel()
            gains = np.add.outer(gains, np.append(none, program.gains[atom])).ravel()
        paid = np.where(worlds[:, None] & masks[kept] == wanted[kept], program.penalties[kept], 0.0).sum(1)
        best = int(np.argmax(gains - paid))
        found[component], values[own] = gains[best] - paid[best], worlds[best] & bit[own] > 0
        size = 2 * np.abs(program.gains[own]).sum() + np.nan_to_num(paid[best], posinf=0.0)
        allowance += (len(own) + len(kept) + INPUT_ROUNDINGS) * ROUNDING * size
    return np.append(terms[~np.isin(label, list(found))], list(found.values())), values, allowance
