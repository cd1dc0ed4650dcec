"""The best world under some of a model's penalties, as a linear program whose duals bound it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Bools, Floats, Ints, Sparse, totals
from lifted_jax._numerics import INPUT_ROUNDINGS, ROUNDING, precision
from lifted_jax._runtime.clock import Clock

_SUMMING = 64  # roundings in NumPy's pairwise sums
_PULLS = np.geomspace(0.005, 1.0, 12)  # in a dive, as shares of what is at stake on a fractional atom
_DIVE_ITERATIONS = 40  # for each of those
_DIVE_NOISE = 0.3  # It decides between atoms at a half, and makes dives differ.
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

    @cached_property
    def unit(self) -> float:
        """A number of which all the gains and soft penalties are multiples, but for rounding, or else 0."""
        return next((unit for unit in _UNITS if self.distances(unit).max(initial=0) < precision(0.0)), 0.0)

    def distances(self, unit: float) -> Floats:
        """The most that each gain, and then each penalty, is from a multiple of the unit."""
        weights = np.append(self.gains, np.nan_to_num(self.penalties, posinf=0.0))
        return np.abs(weights - unit * np.round(weights / unit)) + 4 * ROUNDING * np.abs(weights)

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

    def take(self, atoms: Ints, cuts: Ints) -> "Point":
        return Point(self.values[atoms], self.duals[cuts], self.prices[atoms], self.balance)


class Box(NamedTuple):
    """The least and the greatest value of each atom. Where a state must be true, its rivals must be false."""

    least: Floats
    most: Floats


_WHOLE = Box(np.zeros(()), np.ones(()))


def improved(program: Program, point: Point, iterations: int, clock: Clock, box: Box = _WHOLE) -> Point:
    """The point after a run of reflected Halpern iterations of the primal-dual hybrid gradient, scaled diagonally."""
    states = np.flatnonzero(program.exclusive)
    _, first, row = np.unique(program.variable[states], return_index=True, return_inverse=True)
    choices = sparse.csr_array((np.ones(len(states)), (row, states)), (len(first), len(program.gains)))
    matrix = sparse.csr_array(sparse.vstack([program.cuts, choices], "csr"))
    limits, free = np.append(program.limits, np.ones(len(first))), np.full(len(first), np.inf)
    least, most = np.append(np.zeros(len(program.penalties)), -free), np.append(program.penalties, free)
    lengths = np.diff(matrix.indptr).clip(1)
    degrees = np.bincount(matrix.indices, minlength=len(program.gains)).clip(1)
    primal_step, dual_step = 1 / (point.balance * degrees), point.balance / lengths
    forward, backward = matrix.multiply(dual_step[:, None]).tocsr(), matrix.T
    limits = limits * dual_step
    x_start, y_start = point.values, np.append(point.duals, point.prices[states[first]])
    x, y = x_next, y_next = x_start, y_start
    for count in range(2, iterations + 2):
        if clock.remaining <= 0:
            break
        x_next = (x + primal_step * (program.gains - backward @ y)).clip(*box)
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


def certified(program: Program, point: Point) -> Certificate:
    """The Lagrangian bound of the point's duals."""
    return Certificate(*summed_bound(program, dual_terms(program, point)), point.values)


def dual_terms(program: Program, point: Point, box: Box = _WHOLE) -> Floats:
    """The terms of the Lagrangian bound on the worlds in a box, by variable and then by cut, rounded upwards.

    A cut's penalty is never less than its dual times its excess, so the bound holds for any duals up to the penalties.
    """
    cuts, duals = program.cuts, point.duals
    degrees = np.bincount(cuts.indices, minlength=len(program.gains))
    errors = (degrees + INPUT_ROUNDINGS) * ROUNDING * (np.abs(program.gains) + abs(cuts).T @ duals)
    reduced = program.gains - cuts.T @ duals + errors
    of_state, of_truth = (
        np.where(box.most > 0, reduced, -np.inf),
        np.maximum(reduced * box.least, reduced * box.most),
    )
    return np.append(
        program.by_variable(np.where(program.exclusive, of_state, of_truth)), duals * program.limits
    )


def summed_bound(program: Program, terms: Floats) -> tuple[float, float]:
    """The sum of a bound's terms and its allowance. It is lowered to a multiple of the program's unit, if any."""
    value, allowance = float(terms.sum()), _SUMMING * ROUNDING * float(np.abs(terms).sum())
    if (unit := program.unit) and math.isfinite(value):
        error = float(program.distances(unit).sum()) + 4 * ROUNDING * abs(value)
        floor = unit * math.floor((value + allowance + error) / unit)
        if floor + error < value + allowance:
            return floor, error
    return value, allowance


def dived(program: Program, point: Point, rng: np.random.Generator, clock: Clock) -> Floats:
    """The values near a vertex: the program is solved again as its atoms are pulled ever harder to 0 or 1."""
    stakes = np.abs(program.gains) + abs(program.cuts).T @ point.duals
    noise = rng.uniform(-_DIVE_NOISE, _DIVE_NOISE, len(stakes))
    for pull in _PULLS if stakes.any() else ():
        is_fractional = np.abs(point.values - 0.5) < 0.49
        if not is_fractional.any():
            break
        lean = 2 * point.values - 1 + noise
        gains = program.gains + pull * (stakes[is_fractional].mean() or stakes.mean()) * lean
        point = improved(replace(program, gains=gains), point, _DIVE_ITERATIONS, clock)
    return point.values
