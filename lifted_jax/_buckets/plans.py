"""A plan is a program for a ground graph, with the ways from the graph's potentials and back to its variables."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, join
from lifted_jax._buckets.networks import GraphNetwork
from lifted_jax._choosers import Chooser
from lifted_jax._ground.graph import Graph
from lifted_jax._numerics import precision
from lifted_jax._program.elimination import eliminate
from lifted_jax._program.forests import contract_forest
from lifted_jax._program.host import Pass
from lifted_jax._program.loops import Rolled, rolled
from lifted_jax._program.rounding import Value
from lifted_jax._program.slicing import Contraction, SlicedPass
from lifted_jax._program.steps import Program
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.pace import host_pace
from lifted_jax._runtime.placement import always_compiles, has_accelerator

if TYPE_CHECKING:
    from jax.sharding import Mesh

# The host's time for an entry that a contraction moves, forward and backward, as a share of a bucket's entry.
MOVED_ENTRY = 0.3
# The host eliminates this many entries in the time that it takes to load JAX, and to compile one step both ways.
_ENTRIES_TO_LOAD, _ENTRIES_A_COMPILED_STEP = 1e8, 4e6


@dataclass(frozen=True, eq=False)
class Solution:
    """A solution is a plan after its forward pass."""

    factors: GraphNetwork
    run: Any  # a Pass, or what answers as one does

    @property
    def value(self) -> Value:
        return self.run.value

    def marginals(self, clock: Clock) -> tuple[Floats, float]:
        """The marginals by state, if every variable is summed, and the share of Z that floors may have given."""
        beliefs, loss = self.run.backward(range(self.factors.unary), clock)
        found = np.zeros(self.factors.sizes.sum() + 1)
        found[join(self.factors.states)] = join(beliefs, float)
        return found[:-1].clip(0, 1), loss

    def states(self, chooser: Chooser, worlds: Ints, clock: Clock) -> Ints:
        """Each variable's state in each of these numbered worlds."""
        factors = self.factors
        # The chooser keeps stream 0 for the atoms that no factor has.
        entries = self.run.decode(
            range(factors.unary), worlds, lambda at, *own: chooser.pick(at + 1, *own), clock
        )
        found = np.zeros((len(factors.sizes), len(worlds)), np.min_scalar_type(-factors.sizes.max(initial=1)))
        for group, own in zip(factors.network.groups, entries, strict=False):
            found[group.scopes[:, 0]] = own[0]
        return found

    def best(self, clock: Clock) -> Ints:
        """Each variable's state in a best world. Those that are summed have a likely one."""
        return self.states(Chooser(), np.arange(1), clock)[:, 0].astype(np.int64)


@dataclass(frozen=True, eq=False)
class Plan:
    """A program that solves a ground graph exactly. It holds no numbers of the model, so it serves any.

    Attributes:
        entries: Its cost, as the entries of bucket elimination that take the host as long.
    """

    factors: GraphNetwork
    program: Program | Contraction
    entries: float

    def on_host(self, potentials: Floats, clock: Clock) -> Solution:
        """A solution that keeps its tables, so that any number of worlds can be read from it."""
        inputs, program = self.factors.inputs(potentials), self.program
        run = (
            Pass(program, inputs, clock)
            if isinstance(program, Program)
            else SlicedPass(program, inputs, clock)
        )
        return Solution(self.factors, run)

    def solve(self, potentials: Floats, clock: Clock, mesh: "Mesh | None" = None) -> Solution:
        """A solution with marginals or one best world, from the host or the device, whichever is quicker."""
        program = self.program
        is_shared = mesh is not None and isinstance(program, Contraction)
        if not (is_shared or always_compiles() or self._is_quicker_on_device(clock)):
            return self.on_host(potentials, clock)
        with clock.timing(None):
            from lifted_jax._program.traced.device import DevicePass, on_device
        inputs = self.factors.inputs(potentials)
        if isinstance(program, Contraction):
            return Solution(self.factors, SlicedPass(program, inputs, clock, partial(on_device, mesh=mesh)))
        run = DevicePass(self.rolled, inputs, self.factors.unary, clock)
        # The device does not measure how deep its tables are, so its allowance is the larger.
        is_close = run.value.accurate and run.value.allowance <= precision(run.value.value) / 2
        return (
            Solution(self.factors, run)
            if is_close or run.value.value == -math.inf
            else self.on_host(potentials, clock)
        )

    @cached_property
    def maximising(self) -> "Plan":
        """The same steps, with a maximum for every sum."""
        return replace(self, program=self.program.maximising())

    @cached_property
    def rolled(self) -> Rolled:
        """The layout for JAX of the program or, of a contraction, of its light steps."""
        return rolled(self.program if isinstance(self.program, Program) else self.program.light)

    @property
    def compiled_steps(self) -> int:
        """The steps that are written out for the device."""
        return self.rolled.length if isinstance(self.program, Program) else len(self.program.heavy.steps)

    def compiling_entries(self) -> float:
        """The entries that the host eliminates in the time that this takes to compile."""
        return _ENTRIES_TO_LOAD + _ENTRIES_A_COMPILED_STEP * self.compiled_steps

    def _is_quicker_on_device(self, clock: Clock) -> bool:
        if self.entries < _ENTRIES_TO_LOAD or self.entries < self.compiling_entries():
            return False
        return self.entries * (1 - device_share(clock)) > self.compiling_entries()


def device_share(clock: Clock) -> float:
    """An accelerator's measured time for large tables, as a share of the host's. With none, it is 1."""
    with clock.timing(None):
        if not has_accelerator():
            return 1.0
        from lifted_jax._program.traced.device import device_seconds
    return min(device_seconds(clock) / (MOVED_ENTRY * host_pace(clock)), 1.0)


def by_buckets(
    factors: GraphNetwork, order: Ints, maximised: Bools | None, clock: Clock, most: float = math.inf
) -> Plan | None:
    """Bucket elimination along an order, unless it has more than `most` entries."""
    program = eliminate(factors.network, order, clock, maximised=maximised, most=most)
    return program and Plan(factors, program, program.entries)


def by_contracting(graph: Graph, maximised: bool, clock: Clock) -> Plan:
    """Tree contraction, for a pairwise forest."""
    factors = GraphNetwork.padded(graph)
    program = contract_forest(factors.network, maximised, clock)
    return Plan(factors, program, program.entries)
