"""The way from a lifted model to its program, and back from the program's gradients to marginals."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lifted_jax._arrays import Ints, Sparse, summed
from lifted_jax._lift.lifting import Lifted
from lifted_jax._methods.decomposition.program import DecompositionProgram


@dataclass(frozen=True, eq=False)
class Assembly:
    """A program, and where a lifted model's members and separators are in it."""

    lifted: Lifted
    program: DecompositionProgram
    weight: Ints  # of each separator, or -1 if it is not shifted
    first_shift: Ints
    member_univariate: Ints
    belief_entries: Ints  # for the members' states, then for the states of nodes with several
    node_state: Ints  # where each member's state has its node's, in that list, or -1
    reception: Sparse  # how many times each of those states receives each shift
    tree_entries: Ints  # each mini-bucket's first, as numbered while wiring

    @property
    def member_entries(self) -> Ints:
        return self.belief_entries[: len(self.node_state)]

    def marginals(
        self, beliefs: Any, mismatch: Any, weights: tuple, xp: Any = np, times: Callable = operator.matmul
    ) -> Any:
        """Each member's beliefs in all its terms, averaged by weight. They agree at the optimum.

        `xp` is NumPy or jax.numpy, and `times` multiplies a sparse matrix by one of its vectors.
        """
        lifted = self.lifted
        univariate, region = weights
        shifts, states = self.first_shift[-1], len(self.node_state)
        member = np.repeat(np.arange(len(lifted.member_node)), np.diff(lifted.first_state))
        by_member = summed(member, np.arange(states), np.ones(states), (len(lifted.member_node), states))

        def normalise(mass: Any) -> Any:
            mass = xp.maximum(mass, 0.0) + 1e-300
            return mass / times(by_member, mass)[member]

        def reaching(by_shift: Any) -> Any:
            total = xp.append(times(self.reception, by_shift), 0.0)
            return total[:states] + total[self.node_state]

        weight = region[self.program.shift_weight[:shifts]]
        in_regions = times(self.reception.T, beliefs[self.belief_entries]) - mismatch[:shifts]
        received = reaching(weight * (in_regions / self.program.shift_multiplicity[:shifts]))
        # Only the second of two states has a shift.
        first = (lifted.sizes[lifted.member_node] == 2)[member] & (np.diff(member, prepend=-1) != 0)
        received = xp.where(first, xp.roll(reaching(weight) - received, -1), received)
        in_univariate = normalise(beliefs[self.member_entries])
        return normalise(in_univariate * univariate[self.member_univariate[member]] + received)
