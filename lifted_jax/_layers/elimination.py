"""Exact answers, by tracing a program. Everything is a derivative of its value."""

import math
from collections.abc import Iterator
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from lifted_jax._arrays import Ints
from lifted_jax._buckets.ordering import greedy_order
from lifted_jax._layers.ground import Algorithm
from lifted_jax._layers.sources import ExampleTables
from lifted_jax._program.convolutions import are_counts_apart
from lifted_jax._program.elimination import eliminate
from lifted_jax._program.loops import Rolled, rolled
from lifted_jax._program.network import Network
from lifted_jax._program.traced.arrays import never, unfloored
from lifted_jax._program.traced.run import Trace
from lifted_jax._program.traced.semirings import TracedLogs
from lifted_jax._runtime.clock import Clock

_MANY_VARIABLES = 5000  # for which a greedy order is slow to find


class LayerElimination(Algorithm):
    """Bucket elimination along one order. A question whose tables are partly 0 gets a shorter program."""

    side: ClassVar[str] = "exact"

    def __init__(self, network: Network, order: Ints, whole: Rolled) -> None:
        self._network, self._order, self.whole = network, order, whole
        self._programs = {frozenset(): whole}

    @property
    def description(self) -> str:
        return f"elimination of {self.whole.program.entries:,.0f} entries"

    def _value(
        self, tables: ExampleTables, maximised: bool = False, key: Array | None = None, quick: bool = False
    ) -> Array:
        absent = frozenset(number for number, table in enumerate(tables.tables) if table is None)
        if absent not in self._programs:
            program = eliminate(self._network, self._order, Clock(math.inf), absent=absent, batched=math.inf)
            assert program is not None
            self._programs[absent] = rolled(program)
        run = Trace(
            self._programs[absent],
            tables.tables,
            tables.zeros(),
            TracedLogs(maximised),
            tables.counted,
            key,
            quick,
        )
        return run.value + tables.constant

    def log_partition(self, tables: ExampleTables) -> Array:
        return self._value(tables, quick=True)

    def entropy(self, tables: ExampleTables) -> Array:
        """ln Z less the mean score, which is its derivative along the tables. Where no world is possible, 0."""
        zero = tables.zeros()
        scores = jax.tree.map(lambda table: jnp.where(table > never(zero.dtype) / 2, table, 0), tables.tables)
        value, mean = jax.jvp(
            lambda own: self._value(ExampleTables(own, tables.counted, zero)), [tables.tables], [scores]
        )
        return jnp.where(unfloored(value + tables.constant) == -jnp.inf, 0, value - mean)

    def marginals(self, tables: ExampleTables, count: int) -> list[Array]:
        return self._slopes(tables, count, False, None)

    def choices(self, tables: ExampleTables, count: int, key: Array | None) -> list[Array]:
        return self._slopes(tables, count, key is None, key)

    def _slopes(self, tables: ExampleTables, count: int, maximised: bool, key: Array | None) -> list[Array]:
        def value(unary: list) -> Array:
            return self._value(tables._replace(tables=unary + tables.tables[count:]), maximised, key)

        return jax.grad(value)(tables.tables[:count])


def _orders(network: Network) -> Iterator[Ints]:
    """Orders with no random ties, which would break up the patterns that become scans."""
    count = len(network.sizes)
    yield np.arange(count)[::-1]
    yield sparse.csgraph.reverse_cuthill_mckee(network.adjacency, True)
    inputs = {scope[-1]: scope[:-1] for own in network.functions for scope in own.scopes.tolist()}
    if inputs or count <= _MANY_VARIABLES:
        ties, late = np.linspace(0, 1, count), np.zeros(count, bool)
        yield np.array(
            [*greedy_order(network.adjacency, network.sizes, late, True, ties, Clock(math.inf), inputs)]
        )


def _forms(network: Network, most: float) -> Iterator[Network]:
    """Counts as trees of convolutions where they can be, and as chains, which are one scan but have more entries."""
    if are_counts_apart(network, Clock(math.inf)):
        yield network
    if any(group.counts for group in network.groups) and network.entries <= most:
        yield network.with_counters()


def elimination_of(network: Network, most: float) -> LayerElimination | None:
    """The best that is found with at most this many entries."""
    best = None
    for form in _forms(network, most):
        for order in _orders(form):
            limit = most if best is None else min(most, best.whole.cost)
            if program := eliminate(form, order, Clock(math.inf), most=limit, batched=math.inf):
                found = LayerElimination(form, order, rolled(program))
                best = found if best is None or found.whole.cost < best.whole.cost else best
                if program.entries <= 2 * network.entries and not network.functions:
                    break  # no order can be much better
    return best
