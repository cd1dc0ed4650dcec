"""Running a plan on the host, with a bound on what rounding has done to its value."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from lifted_jax._arrays import Floats, Sparse
from lifted_jax._lift.counting.operations import NUMPY, Tracked, signs_of
from lifted_jax._lift.counting.program import CountingProgram
from lifted_jax._numerics import MARGINAL_TOLERANCE, ROUNDING, is_log_zero, potentials_of
from lifted_jax._runtime.clock import Clock

_MARGIN = 1 + 1e-6  # for the rounding of the error itself, and for products of roundings


@dataclass(frozen=True)
class Evaluation:
    """ln Z, or the value of MAP or marginal MAP, which truly lies in [value - below, value + above].

    Attributes:
        value: -inf if no world is possible. A signed plan may be unable to tell, and then `below` is inf.
        accurate: Whether the plan's marginals can be trusted.
        tables: For decoding, if the plan maximises or is exhaustive, and any world is possible.
    """

    value: float
    above: float
    below: float
    accurate: bool
    tables: dict[Any, Floats] | None


def evaluate(program: CountingProgram, values: Floats, clock: Clock) -> Evaluation:
    """Runs the plan on a model's values."""
    tape = program.tape
    last = program.result.step
    potentials = potentials_of(program.forms, values)
    probes = np.zeros(len(program.copies))
    errors = np.append(_potential_errors(program.forms, values, potentials), probes)
    vector = Tracked(program.vector(np, potentials, probes), errors)
    decisive = tape.decisive if program.maximising or program.exhaustive else ()
    results = tape.run(NUMPY, vector, tape.constants, {last, *decisive}, clock)
    value = float(results[last].value.real)
    # The last term covers adding the error to the value.
    error = float(results[last].error) * _MARGIN + 2 * ROUNDING * abs(value)
    if is_log_zero(value + error):
        return Evaluation(-math.inf, 0.0, 0.0, False, None)
    tables = {step: results[step].value for step in decisive}
    if program.maximising:
        return Evaluation(value, error, error, False, tables)
    below = error
    if program.signed:
        positive = error < math.log(2) and signs_of(np, results[last].value) > 0
        below = -math.log1p(-math.expm1(error)) if positive else math.inf
    # JAX rounds each level of a trellis more coarsely than the host does.
    accurate = below * tape.depth < MARGINAL_TOLERANCE
    if not accurate and below < math.inf:
        # The error may lie in terms that do not compete, such as a large independent part of the model.
        tracked = vector._replace(marginal_error=np.zeros(len(errors)))
        accurate = bool(
            tape.run(NUMPY, tracked, tape.constants, {last}, clock)[last].marginal_error < MARGINAL_TOLERANCE
        )
    return Evaluation(value, error, below, accurate, tables if program.exhaustive else None)


def _potential_errors(forms: Sparse, values: Floats, potentials: Floats) -> Floats:
    """What `potentials_of` may lose, and what was lost in coefficients such as 1/3 or 1e18 - 1."""
    sizes = np.abs(np.where(np.isfinite(values), values, 0.0))
    potential_sizes = np.abs(np.where(np.isfinite(potentials), potentials, 0.0))
    summing = np.minimum(np.diff(forms.indptr) * (abs(forms) @ sizes), 9 * potential_sizes + 1e3)
    inexact = abs(forms)
    inexact.data = np.where((8 * inexact.data % 1 == 0) & (inexact.data < 2**44), 0.0, inexact.data)
    return ROUNDING * (summing + 32 * (inexact @ sizes))
