"""The engine for a factor graph whose scopes come with each example, so that one program serves many graphs."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from lifted_jax._errors import InputError
from lifted_jax._layers.checked import propagated
from lifted_jax._layers.engine import Delegating
from lifted_jax._layers.parts import Example, GraphVariables, Name, check_shape
from lifted_jax._layers.search import WorldSearch
from lifted_jax._layers.sources import ExampleTables, GraphSource, TableSource
from lifted_jax._methods.catalogue import check_method
from lifted_jax._models.factor_graph import FactorGraph, Factors
from lifted_jax._models.values import is_traced
from lifted_jax._program.network import Group, Network
from lifted_jax._program.traced.arrays import entries, floored
from lifted_jax._solve import tuning


@dataclass(frozen=True, eq=False)
class TracedGroup(Group):
    """A group whose scopes are traced, and so cannot tell the shape of its tables."""

    shape: tuple[int, ...] = ()


class TracedNetwork(Network):
    """A network with some traced groups."""

    def shape(self, group: Group) -> tuple[int, ...]:
        return group.shape if isinstance(group, TracedGroup) else super().shape(group)


def _on_diagonals(tables: Array, scopes: Array) -> Array:
    """A table for each factor, which reads a repeated variable at its first place and ignores the others."""
    shape = tables.shape[1:]
    for later, first in itertools.combinations(reversed(range(len(shape))), 2):
        if shape[first] == shape[later]:
            diagonal = jnp.moveaxis(jnp.diagonal(tables, axis1=first + 1, axis2=later + 1), -1, first + 1)
            repeats = jnp.expand_dims(scopes[:, first] == scopes[:, later], range(1, tables.ndim))
            tables = jnp.where(repeats, jnp.expand_dims(diagonal, later + 1), tables)
    return tables


class _RewiredSource(TableSource):
    """The groups that keep their scopes, and then those with one example's."""

    def __init__(self, graph: FactorGraph, parts: GraphVariables, scopes: dict[Name, Array]) -> None:
        sizes, factors = graph.domain_sizes, list(graph.factors)
        self._given, traced = {}, []
        for number, own in scopes.items():
            shape = graph.factors[int(number)]._shape  # pyright: ignore
            factors[int(number)] = Factors(np.zeros((0, len(shape)), int), np.zeros(shape))
            if not len(own):
                continue
            is_factor = (own >= 0).all(1)
            own_sizes = entries(jnp.asarray(np.append(sizes, 0), jnp.int32), own.clip(0, len(sizes)))
            fits = (own_sizes == np.array(shape)).all(1)
            # Padding is put on variables of the right sizes, and its tables do not count.
            own = jnp.where((is_factor & fits)[:, None], own, np.array([parts.members[n][0] for n in shape]))
            traced.append(TracedGroup(own, np.arange(len(own)), shape=shape))  # pyright: ignore
            self._given[number] = traced[-1], is_factor, fits
        self._kept = GraphSource(graph._with(factors=tuple(factors)), parts)
        self.members = self._kept.members
        self.network = TracedNetwork(sizes, self._kept.network.groups + traced)

    def tables(self, example: Example) -> ExampleTables:
        found = self._kept.tables(example)
        tables, counted = list(found.tables), list(found.counted)
        for number, (group, is_factor, fits) in self._given.items():
            own = jnp.broadcast_to(floored(example.weights[number]), (len(fits), *group.shape))
            tables.append(jnp.where(fits, _on_diagonals(own, group.scopes).T, jnp.nan).T)
            is_present = True if example.present is None else entries(example.present, group.scopes).all(1)
            counted.append(is_factor & is_present)
        return found._replace(tables=tables, counted=counted)


class Rewired(Delegating):
    """Belief propagation on a network that is put together while an example is traced."""

    side, sums_exactly, description = "estimate", False, "belief propagation on each example's scopes"

    def __init__(self, graph: FactorGraph, method: Any, steps: int | None) -> None:
        parts = GraphVariables(graph)
        super().__init__(parts, parts.evidence())
        self._graph, self._variables, self._method = graph, parts, check_method(method, "sum").name
        self._steps = tuning.LAYER_SWEEPS if steps is None else steps

    def scopes(self, given: Any) -> dict[Name, Array]:
        """The checked scopes that a call gives, by the number of their group."""
        count = len(self._graph.factors)
        if not isinstance(given, Sequence) or len(given) > count:
            cause = f"scopes takes a tuple with an array or None for each of the graph's {count} tables"
            raise InputError(f"{cause}, as in scopes=(None, edges)")
        found = {number: self._checked(number, own) for number, own in enumerate(given) if own is not None}
        if found and self._method not in ("auto", "bp"):
            cause = f"the method {self._method} plans for one graph, so its layer takes no scopes"
            raise InputError(f"{cause}; use the default method or BeliefPropagation")
        return found  # pyright: ignore

    def _checked(self, number: int, scopes: Any) -> Array:
        group, sizes, what = self._graph.factors[number], self._graph.domain_sizes, f"scopes[{number}]"
        if not isinstance(group, Factors) or not group._shape:
            raise InputError(f"{what} must be None, since only tables on variables can be given scopes")
        scopes = jnp.asarray(scopes) if is_traced(scopes) else np.asarray(scopes)
        if scopes.size and scopes.dtype.kind not in "iu":
            raise InputError(f"{what} must be integers, not {scopes.dtype}")
        rows = scopes.shape[-2] if scopes.ndim > 1 else len(group.scopes)
        check_shape(scopes, (rows, len(group._shape)), what)
        if not is_traced(scopes):
            FactorGraph(sizes, [Factors(scopes[(scopes >= 0).all(1)], np.zeros(group._shape))])
        if missing := set(group._shape) - self.parts.states.keys():
            raise InputError(f"{what} needs variables with {min(missing)} states, and the graph has none")
        return jnp.asarray(scopes, jnp.int32)

    def table_shapes(self, scopes: dict[Name, Array], tables: Sequence, weights: Any) -> list:
        """The shape that each table of a call needs. With scopes, that is one for each row or one that they share."""
        shapes = [own.shape for own in weights]
        for number, group in enumerate(self._graph.factors):
            if number in scopes and isinstance(group, Factors):
                table = tables[number] if number < len(tables) else None
                is_shared = np.ndim(weights[number] if table is None else table) == len(group._shape)
                shapes[number] = group._shape if is_shared else (len(scopes[number]), *group._shape)
                if table is None and shapes[number] != weights[number].shape:
                    cause = f"scopes[{number}] needs a row for each of {len(weights[number])} tables"
                    raise InputError(f"{cause}; pad it with -1, or give a table for each row")
        return shapes

    def answer(self, question: str, example: Example, *arguments: Any) -> Any:
        assert example.structure is not None
        source = _RewiredSource(self._graph, self._variables, example.structure)
        engine = propagated(self.parts, source, self._method, self._steps)
        engine.search = WorldSearch(engine, self._graph, lambda: source)
        return engine.answer(question, example, *arguments)
