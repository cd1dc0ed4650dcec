"""Ground Horn rules, and what they derive in many worlds at once.

A literal is twice its variable's key, plus its truth, so `^ 1` negates it. That goes for `YES` and `NO` too.
"""

from dataclasses import dataclass

import numpy as np

from lifted_jax._arrays import Bools, Ints, find
from lifted_jax._runtime.clock import Clock

NO, YES = -2, -1  # the constant literals


@dataclass(frozen=True, eq=False)
class Horn:
    """Rules on some atoms, ordered by head. A row of `inner` or `outer` is padded with `YES`.

    Attributes:
        keys: The atoms' variables, sorted.
        literals: What is true just when each atom is: its own literal, or a constant where there is evidence.
        head: Each rule's atom.
        inner: The atoms in its body.
        outer: The literals of other variables in its body.
    """

    keys: Ints
    literals: Ints
    head: Ints
    inner: Ints
    outer: Ints

    @property
    def conditions(self) -> Ints:
        """The variables of the outer literals, sorted."""
        return np.unique(self.outer[self.outer >= 0] // 2)

    def take(self, rules: Ints | Bools) -> "Horn":
        return Horn(self.keys, self.literals, self.head[rules], self.inner[rules], self.outer[rules])

    def closure(self, active: Ints, clock: Clock) -> Ints:
        """The least fixed point, given where each rule's outer literals hold. Each bit of a row is one world."""
        true = np.zeros((len(self.keys) + 1, active.shape[1]), active.dtype)
        true[YES] = ~true[YES]
        rules = np.flatnonzero(active.any(1))
        while len(rules):
            clock.check()
            fired = active[rules] & np.bitwise_and.reduce(true[self.inner[rules]], 1)
            first = np.flatnonzero(np.diff(self.head[rules], prepend=-1))
            atoms = self.head[rules[first]]
            gained = np.bitwise_or.reduceat(fired, first) & ~true[atoms]
            true[atoms] |= gained
            changed = np.zeros(len(true), bool)
            changed[atoms] = gained.any(1)
            rules = np.flatnonzero(changed[self.inner].any(1))
        return true[:-1]

    def derived(self, truths: Bools, clock: Clock) -> Bools:
        """The atoms' truths, in each column of truths of the `conditions`."""
        words = -(-truths.shape[1] // 64)
        packed = np.full((len(truths) + 1, 8 * words), 255, np.uint8)
        packed[:-1, : -(-truths.shape[1] // 8)] = np.packbits(truths, axis=1)
        active = ~np.zeros((len(self.head), words), np.uint64)
        for literals in self.outer.T:
            own = packed.view(np.uint64)[find(self.conditions, literals // 2)]
            active &= np.where(literals[:, None] % 2 == 1, own, ~own)
        return np.unpackbits(self.closure(active, clock).view(np.uint8), axis=1, count=truths.shape[1]) > 0
