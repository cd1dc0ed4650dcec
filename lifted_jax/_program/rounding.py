"""The value of a run, with a bound on what rounding has done to it."""

import math
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Floats
from lifted_jax._numerics import MARGINAL_TOLERANCE, ROUNDING, allowance
from lifted_jax._program.steps import MOST_OPERANDS, Program

# An entry is added to the other operands', taken from the largest term, exponentiated, and normalised.
_ROUNDINGS = MOST_OPERANDS + 8
_NEGLIGIBLE = 40  # nats under the value, past which all the worlds together are lost to rounding


class Value(NamedTuple):
    """A value is ln Z, or the best score.

    Attributes:
        allowance: The most that rounding has moved it.
        accurate: Whether rounding has left the marginals and the worlds accurate.
    """

    value: float
    allowance: float
    accurate: bool

    def plus(self, constant: float) -> "Value":
        value = self.value + constant
        added = allowance(0, max(constant, 0.0), value, 0.0) if value > -math.inf else 0.0
        return Value(value, self.allowance + added, self.accurate)


def value_of(program: Program, tops: Floats, depths: Floats | float) -> Value:
    """The sum of the tops of all the tables, by number, taken with no rounding.

    Each table's entries err in proportion to its depth, or to the depth that a world which counts can reach.
    """
    copies = np.ones(len(tops)) if program.copies is None else program.copies
    tops = copies * tops
    value = math.fsum(tops.tolist())
    if value == -math.inf:
        return Value(value, 0.0, True)
    made = slice(program.first[program.unit + 1], None)
    terms = np.repeat([step.kernel.terms for step in program.steps], program.counts[program.unit + 1 :])
    log_worlds = float(copies[made] @ np.log(terms))
    reach = _NEGLIGIBLE + 2 * log_worlds + np.abs(tops[made]).sum()
    local = _ROUNDINGS * ROUNDING * np.broadcast_to(np.minimum(depths, reach), tops.shape)
    local[made] += ROUNDING * (2 * terms + _ROUNDINGS)
    rounding = copies @ local + allowance(0, tops.clip(0).sum(), value, log_worlds)
    return Value(value, float(rounding), bool(local.sum() < MARGINAL_TOLERANCE))
