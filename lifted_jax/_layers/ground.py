"""The engine for a model that is grounded: a source of tables, and an algorithm on them."""

import abc
from collections.abc import Mapping
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from lifted_jax._arrays import join
from lifted_jax._ground.functions import NO_VALUE
from lifted_jax._layers.engine import LayerEngine
from lifted_jax._layers.parts import ByState, Example, Name, Parts, States
from lifted_jax._layers.sources import ExampleTables, TableSource
from lifted_jax._program.steps import Program
from lifted_jax._program.traced.arrays import entries, floored, never, take, unfloored
from lifted_jax._runtime.indexing import has_explicit_axes


class Algorithm(abc.ABC):
    """Inference on a network. Its answers are for the variables of the first `count` groups, which are unary."""

    side: ClassVar[str]

    @property
    @abc.abstractmethod
    def description(self) -> str: ...

    @property
    def program(self) -> Program | None:
        """The steps of an exact algorithm, on all the network's tables."""
        return None

    @abc.abstractmethod
    def log_partition(self, tables: ExampleTables) -> Array: ...

    @abc.abstractmethod
    def marginals(self, tables: ExampleTables, count: int) -> list[Array]: ...

    @abc.abstractmethod
    def choices(self, tables: ExampleTables, count: int, key: Array | None) -> list[Array]: ...

    @abc.abstractmethod
    def entropy(self, tables: ExampleTables) -> Array: ...

    def settled(self, tables: ExampleTables) -> Array:
        return tables.zeros() == 0


def example_tables(
    parts: Parts, source: TableSource, example: Example, labels: Mapping[Name, States], for_all: bool = False
) -> ExampleTables:
    """The log tables of an example under its labels.

    With `for_all`, every part has a unary table, if only of zeros.
    """
    unary = []
    for name in source.members:
        shape = parts.counts[name], parts.states[name]
        table = floored(example.inputs[name]) if name in example.inputs else None
        if table is None and (for_all or name in labels):
            table = jnp.zeros(shape, example.dtype)
        if table is not None and name in labels:
            label = labels[name][:, None]
            table = table + jnp.where(
                (label < 0) | (label == np.arange(shape[1])[None]), 0, never(table.dtype)
            )
        unary.append(table)
    own = source.tables(example)
    return ExampleTables(unary + own.tables, [None] * len(unary) + own.counted, own.constant + example.zero)


class Ground(LayerEngine):
    def __init__(self, parts: Parts, source: TableSource, algorithm: Algorithm) -> None:
        super().__init__(parts, parts.evidence())
        self.source, self.algorithm = source, algorithm
        self.side, self.description = algorithm.side, algorithm.description
        self.sums_exactly = self.side == "exact"
        self.can_score = sum(parts.counts.values()) == len(source.network.sizes)

    def _tables(
        self, example: Example, labels: Mapping[Name, States], for_all: bool = False
    ) -> ExampleTables:
        return example_tables(self.parts, self.source, example, labels, for_all)

    def log_partition(self, example: Example) -> Array:
        return unfloored(self.algorithm.log_partition(self._tables(example, self.held(example))))

    def settled(self, example: Example) -> Array:
        return self.algorithm.settled(self._tables(example, self.held(example)))

    def entropy(self, example: Example) -> Array:
        return self.algorithm.entropy(self._tables(example, self.held(example)))

    def marginals(self, example: Example) -> dict[Name, ByState]:
        names, tables = self.source.members, self._tables(example, self.held(example), for_all=True)
        return dict(zip(names, self.algorithm.marginals(tables, len(names)), strict=True))

    def choices(self, example: Example, key: Array | None) -> dict[Name, ByState]:
        names, tables = self.source.members, self._tables(example, self.held(example), for_all=True)
        return dict(zip(names, self.algorithm.choices(tables, len(names), key), strict=True))

    def score(self, example: Example, states: Mapping[Name, States]) -> Array:
        members = self.source.members
        world = take(jnp.concatenate([states[name] for name in members]), np.argsort(join(members.values())))
        network, tables = self.source.network, self._tables(example, {})
        total = tables.constant
        for group, table, counted in zip(network.groups, tables.tables, tables.counted, strict=True):
            if table is not None:
                if group.counts:
                    table = jnp.pad(table, [(0, 0), (0, 1)], constant_values=never(total.dtype))
                    index = [take(world, group.scopes).sum(1).clip(None, group.counts)]
                else:
                    index = [take(world, scope) for scope in group.scopes.T]
                total += entries(table + tables.zeros(), group.rows, *index).sum(where=counted)
        for function in network.functions:
            *inputs, output = (take(world, scope) for scope in function.scopes.T)
            lookup = jnp.asarray(function.values.astype(np.int32))
            if has_explicit_axes():
                lookup += tables.zeros().astype(jnp.int32)
            values = entries(lookup, *inputs)
            holds = (values == output) | (function.free & (values == NO_VALUE))
            total = jnp.where(holds.all(), total, never(total.dtype))
        return unfloored(total)
