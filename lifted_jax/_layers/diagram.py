"""Exact answers from a diagram of the states that the hard constraints let be reached."""

from collections.abc import Callable, Mapping
from functools import cache, cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from lifted_jax._arrays import Bools
from lifted_jax._errors import warn
from lifted_jax._layers.elimination import ExactAlgorithm
from lifted_jax._layers.engine import LayerEngine
from lifted_jax._layers.ground import Ground
from lifted_jax._layers.parts import Example, Name, Parts, States
from lifted_jax._layers.sources import ExampleTables, TableSource
from lifted_jax._models.values import is_traced
from lifted_jax._program.levels import Scans
from lifted_jax._program.steps import Program
from lifted_jax._program.traced.levels import diagram_value
from lifted_jax._program.traced.semirings import TracedLogs


class LayerDiagram(ExactAlgorithm):
    """One pass up a diagram."""

    def __init__(self, scans: Scans) -> None:
        self._scans = scans

    @property
    def description(self) -> str:
        return f"a diagram of {self._scans.diagram.arcs:,} arcs"

    @property
    def program(self) -> Program:
        return self._program

    @cached_property
    def _program(self) -> Program:
        return self._scans.diagram.program()

    def _value(
        self, tables: ExampleTables, maximised: bool = False, key: Array | None = None, quick: bool = False
    ) -> Array:
        semiring = TracedLogs(maximised)
        return diagram_value(self._scans, tables.tables, tables.zeros(), semiring, key) + tables.constant


class GroundDiagram(Ground):
    """The engine on a diagram, whose arcs hold the constraints as they were when it was compiled.

    Args:
        without: Builds an engine with no diagram, for the calls that change or drop a factor graph's constraints.
    """

    def __init__(
        self, parts: Parts, source: TableSource, scans: Scans, without: Callable[[], LayerEngine]
    ) -> None:
        super().__init__(parts, source, LayerDiagram(scans))
        self._without = cache(without)

    def for_call(self, given: Mapping, present: Array | None) -> LayerEngine:
        def differs(number: int, allowed: Bools) -> bool:
            return is_traced(given[number]) or bool(np.asarray(given[number])[allowed].any())

        fixed = self.source.fixed_tables
        if present is None and not any(differs(number, fixed[number]) for number in fixed.keys() & given):
            return self
        with jax.ensure_compile_time_eval():
            engine = self._without()
        if engine.side != "exact":
            cause = "it is exact for the constraints that it was built with, and this call may change or drop some"
            warn(f"{cause}, so the answers come from {engine.description}", "the layer")
        return engine

    def _tables(
        self, example: Example, labels: Mapping[Name, States], for_all: bool = False
    ) -> ExampleTables:
        """The tables, with a constant of NaN if a constraint's own leaf has been set to other numbers."""
        tables = super()._tables(example, labels, for_all)
        for number, allowed in self.source.fixed_tables.items():
            is_changed = (example.weights[number] != 0).any(where=allowed)
            tables = tables._replace(constant=tables.constant + jnp.where(is_changed, jnp.nan, 0))
        return tables
