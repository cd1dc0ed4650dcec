"""A map from the variables of a model as it was stated to their places among a plan's probes."""

from functools import cached_property
from typing import Any

import numpy as np

from lifted_jax._arrays import Floats, Ints, join, runs, starts
from lifted_jax._lift.counting.program import CountingProgram
from lifted_jax._lift.selection import Selection, Wanted
from lifted_jax._models.theory import TRUE


class Probes:
    """The plan's own probes, and then one for each atom of each predicate whose `!` it has dropped.

    A variable's states must lie side by side, and such a variable's are in several of the plan's orbits.

    Attributes:
        first: Where each variable's probes begin.
        copies: How many atoms share each probe.
    """

    def __init__(self, program: CountingProgram) -> None:
        self._program = program
        families = program.relations.values()
        counts = np.array([len(program.first) - 1, *(family.count for family in families)])
        self._first_variable = dict(zip(program.relations, starts(counts)[1:].tolist(), strict=False))
        self.first = starts(join([np.diff(program.first), *(np.full(f.count, f.states) for f in families)]))
        self.copies: Floats = np.append(program.copies, np.ones(self.first[-1] - len(program.copies)))

    def variables(self, name: str | None, keys: Ints) -> Ints:
        assert name is not None
        if family := self._program.relations.get(name):
            return self._first_variable[name] + keys - family.first_key
        return self._program.orbits(name, self._program.own_keys(name, keys))

    def select(self, name: str, is_wanted: Wanted) -> Selection:
        return self._program.select(name, is_wanted)

    def planned(self, probes: Any) -> Any:
        """The plan's probes, in JAX. That of one atom is spread over its orbit, which keeps its derivative."""
        own, further = probes[: len(self._program.copies)], probes[len(self._program.copies) :]
        if not self._program.relations:
            return own
        return own.at[self._sources].add(further / self._program.copies[self._sources])

    def marginals(self, counts: Floats) -> Floats:
        """The stated variables' marginals, from the expected count at each of the plan's probes."""
        own = np.clip(counts / np.maximum(self._program.copies, 1), 0, 1)
        return np.append(own, own[self._sources])

    @cached_property
    def _sources(self) -> Ints:
        """The plan's probe for each further one."""
        program = self._program
        sources = []
        for name, family in program.relations.items():
            variable, state = runs(0, np.full(family.count, family.states))
            keys = program.atoms.families[name].locate(family.atoms(family.first_key + variable, state))[0]
            sources.append(program.first[program.orbits(name, keys)] + TRUE)
        return join(sources)
