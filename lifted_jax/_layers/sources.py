"""Each kind of model as a `Network`, and the way from an example's numbers to its tables."""

import abc
import copy
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from lifted_jax import _limits
from lifted_jax._arrays import Bools, Ints, classes, find, groups, join, starts, unique
from lifted_jax._buckets.networks import NEVER, PROGRAM_KINDS, GraphNetwork
from lifted_jax._errors import LimitError
from lifted_jax._ground.functions import Function
from lifted_jax._ground.grounding import ground
from lifted_jax._ground.narrowing import narrow
from lifted_jax._layers.parts import Example, GraphVariables, Name, Predicates
from lifted_jax._models.factor_graph import Cardinality, FactorGraph
from lifted_jax._models.mln import MLN
from lifted_jax._program.network import Group, Network
from lifted_jax._program.traced.arrays import floored, never, take
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.relaxation import times

# Past this many, groups of one shape are stacked, so that the compiled program does not grow with them.
_MANY_GROUPS = 8


class ExampleTables(NamedTuple):
    """The finite log tables of one example.

    Each group has its tables, or None if they are 0; and which factors count, or None if all do.
    """

    tables: list[Float[Array, " rows *shape"] | None]
    counted: list[Bool[Array, " factors"] | None]
    constant: Float[Array, ""]

    def zeros(self, *shape: int) -> Array:
        """Zeros that are batched and sharded as the constant is."""
        return jnp.broadcast_to(jnp.where(self.constant > 0, 0, 0).astype(self.constant.dtype), shape)


class TableSource(abc.ABC):
    """The source of a layer's network and tables.

    The network's first groups are one unary table for each part's `members`. The model's own come after.

    Attributes:
        fixed_tables: A graph's tables of only 0 and -inf, which `forms` takes to stay so, with where each is 0.
    """

    network: Network
    members: dict[Name, Ints]
    fixed_tables: Mapping[int, Bools] = MappingProxyType({})

    def _wire(self, sizes: Ints, own: list[Group], functions: list[Function]) -> None:
        unary = [Group(members[:, None], np.arange(len(members))) for members in self.members.values()]
        self.network = Network(sizes, unary + own, functions)

    @abc.abstractmethod
    def tables(self, example: Example) -> ExampleTables:
        """The tables of the model's own groups, for one example."""

    def forms(self) -> list[Ints | None]:
        """What is known for good of each group's tables, as a diagram's compiler takes it."""
        return [None] * len(self.network.groups)


def _repeats(scopes: Ints) -> Ints:
    """The first place with the same variable, for each place of each scope."""
    return (scopes[:, :, None] == scopes[:, None]).argmax(2) if scopes.shape[1] else scopes


class GraphSource(TableSource):
    def __init__(self, graph: FactorGraph, parts: GraphVariables) -> None:
        self.members, self._graph, self._evidence = parts.members, graph, parts.evidence()
        alike = defaultdict(
            list
        )  # by the tables' diagonal and shape: the number of each array of them, and a group
        for number, factors in enumerate(graph.factors):
            apart = number if len(graph.factors) <= _MANY_GROUPS else 0
            if isinstance(factors, Cardinality):
                group = Group(factors.scope[None], np.zeros(1, np.int64), counts=len(factors.scope) + 1)
                alike[(0,), group.counts, apart].append((number, 1, group))
                continue
            scopes, repeats, rows = factors.scopes, _repeats(factors.scopes), len(factors._rows)
            for own in groups(repeats) if scopes.shape[1] else [np.arange(len(scopes))] * bool(len(scopes)):
                axes = tuple(repeats[own[0]].tolist())
                group = Group(scopes[own][:, sorted(set(axes))], own % rows)
                alike[axes, factors._shape, apart].append((number, rows, group))
        self._picks, stacked = [], []
        for (axes, *_), own in alike.items():
            numbers, lengths, each = zip(*own, strict=True)
            rows = join(
                group.rows + first for group, first in zip(each, starts(np.array(lengths)), strict=False)
            )
            stacked.append(
                replace(each[0], scopes=np.concatenate([group.scopes for group in each]), rows=rows)
            )
            self._picks.append((numbers, axes, stacked[-1].scopes))
        self._wire(graph.domain_sizes, stacked, [])

    @cached_property
    def fixed_tables(self) -> Mapping[int, Bools]:  # pyright: ignore
        return {
            number: table == 0
            for number, (factors, table) in enumerate(
                zip(self._graph.factors, self._graph.tables, strict=True)
            )
            if isinstance(factors, Cardinality) or factors.scopes.shape[1] > 1
            if (is_never := np.isneginf(table)).any() and (is_never | (table == 0)).all()
        }

    def forms(self) -> list[Ints | None]:
        def of_table(number: int, rank: int) -> Ints:
            table = np.asarray(self._graph.tables[number])
            table = table[None] if table.ndim == rank else table
            free = 0 if number in self.fixed_tables else 1 + np.arange(table[0].size).reshape(table.shape[1:])
            return np.where(np.isneginf(table), NEVER, free)

        found: list[Ints | None] = [None] * len(self.members)
        for place, (name, labels) in enumerate(self._evidence.items()):
            labels, states = np.asarray(labels)[:, None], np.arange(name)  # pyright: ignore
            found[place] = np.where((labels < 0) | (labels == states), 1 + states, NEVER)
        for numbers, axes, _ in self._picks:
            if any(np.isneginf(self._graph.tables[number]).any() for number in numbers):
                forms = np.concatenate([of_table(number, len(axes)) for number in numbers])
                found.append(np.einsum(forms, [..., *axes], [..., *sorted(set(axes))]))  # pyright: ignore
            else:
                found.append(None)
        return found

    def tables(self, example: Example) -> ExampleTables:
        tables, counted = [], []
        for numbers, axes, scopes in self._picks:
            arrays = (example.weights[number] for number in numbers)
            table = floored(jnp.concatenate([own[None] if own.ndim == len(axes) else own for own in arrays]))
            if len(set(axes)) < len(axes):
                table = jnp.einsum(table, [..., *axes], [..., *sorted(set(axes))])
            tables.append(table)
            counted.append(None if example.present is None else take(example.present, scopes).all(1))
        return ExampleTables(tables, counted, jnp.zeros((), example.dtype))


class NetworkSource(TableSource):
    """The source for a Markov logic network, which has no soft evidence on the layer's inputs."""

    def __init__(self, model: MLN, parts: Predicates) -> None:
        self._model, atoms, clock = model, parts.atoms, Clock(math.inf)
        if (count := sum(parts.counts.values())) > _limits.VARIABLES:
            raise LimitError(f"the model has {count:,} variables, and the limit is {_limits.VARIABLES:,}")
        atoms = copy.copy(atoms)  # each unknown variable is pinned, since an example tells it from the others
        unknown = (family.locate(atoms.unknown(str(name)))[0] for name, family in parts.families.items())
        atoms.pinned = unique(join(unknown))
        self._graph = graph = narrow(ground(model, atoms, clock, lookups=True), PROGRAM_KINDS)

        # The network has the observed variables too.
        named = {name: family.first_key + np.arange(family.count) for name, family in parts.families.items()}
        keys = unique(join([*named.values(), graph.keys]))
        self.members = {name: find(keys, own) for name, own in named.items()}
        variables, sizes = find(keys, graph.keys), np.zeros(len(keys), np.int64)
        sizes[variables] = graph.sizes
        for name, members in self.members.items():
            sizes[members] = parts.states[name]

        found = GraphNetwork.of(graph)
        own = [
            replace(each, scopes=variables[each.scopes]) for each in found.network.groups[found.unary : -1]
        ]
        functions = [replace(each, scopes=variables[each.scopes]) for each in found.network.functions]
        self._forms = found.forms[found.unary : -1]
        for alike in groups(graph.sizes):
            forms = graph.unary_of(alike).reshape(len(alike), -1)
            if (scored := forms.any(1)).any():
                first, rows = classes(forms[scored])
                own.append(Group(variables[alike[scored], None], rows))
                self._forms.append(forms[scored][first])
        self._wire(sizes, own, functions)

    def forms(self) -> list[Ints | None]:
        is_hard = self._graph.forms[:, [-1]].toarray()[:, 0] != 0
        return [None] * len(self.members) + [np.where(is_hard[own], NEVER, own) for own in self._forms]

    def tables(self, example: Example) -> ExampleTables:
        dtype = example.dtype
        values = [*self._model._with(weights=example.weights)._parts(), never(dtype)]
        vector = jnp.concatenate([jnp.asarray(part, dtype).ravel() for part in values])
        potentials = floored(times(self._graph.forms.astype(dtype), vector))
        tables: list[Array | None] = [take(potentials, forms) for forms in self._forms]
        return ExampleTables(tables, [None] * len(tables), potentials[self._graph.constant])
