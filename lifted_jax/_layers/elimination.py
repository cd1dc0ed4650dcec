"""Exact answers, by tracing a program. Everything is a derivative of its value."""

import abc
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from lifted_jax._layers.ground import Algorithm
from lifted_jax._layers.sources import ExampleTables
from lifted_jax._methods.exact.traced_plans import TracedPlan, traced_program
from lifted_jax._program.loops import rolled
from lifted_jax._program.steps import Program
from lifted_jax._program.traced.arrays import never, unfloored
from lifted_jax._program.traced.run import Trace
from lifted_jax._program.traced.semirings import TracedLogs


class ExactAlgorithm(Algorithm):
    """An algorithm that gives the exact value, and every other answer as a derivative of it."""

    side: ClassVar[str] = "exact"

    @abc.abstractmethod
    def _value(
        self, tables: ExampleTables, maximised: bool = False, key: Array | None = None, quick: bool = False
    ) -> Array:
        """ln Z or the best score. With a key, its gradient is a random world. `quick` is as a `Trace` has it."""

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


class LayerElimination(ExactAlgorithm):
    """Bucket elimination along one order. A question whose tables are partly 0 gets a shorter program."""

    def __init__(self, plan: TracedPlan) -> None:
        self._network, self._order, self.whole = plan
        self._programs = {frozenset(): self.whole}

    @property
    def description(self) -> str:
        return f"elimination of {self.whole.program.entries:,.0f} entries"

    @property
    def program(self) -> Program:
        return self.whole.program

    def _value(
        self, tables: ExampleTables, maximised: bool = False, key: Array | None = None, quick: bool = False
    ) -> Array:
        absent = frozenset(number for number, table in enumerate(tables.tables) if table is None)
        if absent not in self._programs:
            program = traced_program(self._network, self._order, absent)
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
