"""A graph after simplification, and the way back to the variables that it lost."""

from dataclasses import dataclass

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, join
from lifted_jax._ground.graph import Graph
from lifted_jax._numerics import allowance
from lifted_jax._program.builder import Scope
from lifted_jax._program.logs import drawn, softmax
from lifted_jax._runtime.clock import Clock


@dataclass(frozen=True, eq=False)
class Removed:
    """A variable's log conditional, up to a term in the others. It is the first of the scope."""

    scope: Scope
    states: tuple[Ints, ...]  # along each axis, in the source's numbering
    values: Floats


@dataclass(frozen=True, eq=False)
class Simplified:
    """The *core* of a `source` graph. Both have one value, to within `allowance`.

    Attributes:
        graph: The core. Its keys are the source's variables.
        states: For each variable of the core, the source's number for each of its states.
        removed: The other variables, in the order in which they went.
        maximised: By variable of the source.
        slack: How far the axes that were dropped were from constant, in all.
        pruned: Whether summing some variable out left an axis that does not matter.
    """

    source: Graph
    graph: Graph
    potentials: Floats
    states: list[Ints]
    removed: list[Removed]
    maximised: Bools
    slack: float
    roundings: int
    gains: float
    pruned: bool

    @property
    def core_maximised(self) -> Bools:
        return self.maximised[self.graph.keys]

    def allowance(self, value: float) -> float:
        states = float(self.source.copies @ self.source.sizes)
        return self.slack + allowance(self.roundings, self.gains, value, states)

    def core_world(self, world: Ints) -> Ints:
        """The core's part of a world of the source. A state that the core lacks gives way to one that it has."""
        found = [
            np.searchsorted(kept, world[v]) for v, kept in zip(self.graph.keys, self.states, strict=True)
        ]
        return np.minimum(np.array(found, np.int64), self.graph.sizes - 1)

    def _spread(self, core: Floats) -> Floats:
        """Spreads a vector over the core's states onto the source graph's states."""
        first = self.source.first_state
        found = np.zeros(first[-1])
        found[join(first[v] + kept for v, kept in zip(self.graph.keys, self.states, strict=True))] = core
        return found

    def marginals(self, core: Floats) -> Floats:
        """The source's, from the core's. No removed variable may depend on more than one other."""
        found, first = self._spread(core), self.source.first_state
        for step in reversed(self.removed):
            own, *other = (first[v] + kept for v, kept in zip(step.scope, step.states, strict=True))
            found[own] = softmax(step.values) @ found[other[0]] if other else softmax(step.values)
        return found

    def extend(
        self, worlds: Ints, core: Floats | None, rng: np.random.Generator | None, clock: Clock
    ) -> tuple[Ints, Floats]:
        """Worlds of the source from those of the core, a column each, and the source's marginals in them.

        The removed variables are drawn or, with no generator, take their best states. `core` has its marginals.
        """
        sizes, first = self.source.sizes, self.source.first_state
        whole = np.zeros((len(sizes), worlds.shape[1]), np.min_scalar_type(sizes.max(initial=1)))
        for variable, kept, row in zip(self.graph.keys, self.states, worlds, strict=True):
            whole[variable] = kept[row]
        found = self._spread(np.zeros(len(self.graph.unary)) if core is None else core)
        for step in reversed(self.removed):
            clock.check()
            index = np.zeros(worlds.shape[1], np.int64)
            for other, kept in zip(step.scope[1:], step.states[1:], strict=True):
                position = np.zeros(sizes[other], np.int64)
                position[kept] = np.arange(len(kept))
                index = index * len(kept) + position.take(whole[other])
            shares = softmax(step.values.reshape(len(step.values), -1)).take(index, 1)
            whole[step.scope[0]] = step.states[0][drawn(shares, rng) if rng else shares.argmax(0)]
            found[first[step.scope[0]] + step.states[0]] = shares.mean(1)
        return whole, found
