"""Which entries of a tensor the hard constraints allow, whatever the weights are."""

import numpy as np

from lifted_jax._arrays import Bools, Floats
from lifted_jax._lift.counting.operations import NUMPY, Tracked
from lifted_jax._lift.counting.tape import Tape, Tensor
from lifted_jax._numerics import is_log_zero


class Support:
    """Runs the tape so far with every weight at 0. A finite weight never makes a possible entry impossible."""

    def __init__(self, tape: Tape, potentials: Floats) -> None:
        self._tape = tape
        self._vector = potentials
        self._results: dict[int, Tracked] = {}

    def of(self, tensor: Tensor) -> Bools:
        tape = self._tape
        if tensor.step not in self._results:
            # The probes follow the potentials, and are 0 too.
            self._vector = np.pad(self._vector, (0, max(tape.vector_length - len(self._vector), 0)))
            vector = Tracked(self._vector)
            self._results |= tape.run(NUMPY, vector, tape.constants, [tensor.step], tape.clock, self._results)
        return ~is_log_zero(self._results[tensor.step].value)
