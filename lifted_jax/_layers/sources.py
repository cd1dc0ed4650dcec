"""Each kind of model as a `Network`, and the way from an example's numbers to its tables."""

import abc
import math
from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float
from scipy import sparse

from lifted_jax import _limits
from lifted_jax._arrays import Bools, Ints, classes, find, groups, join, starts, unique
from lifted_jax._errors import LimitError
from lifted_jax._ground.clauses import Grounder
from lifted_jax._ground.functions import Function
from lifted_jax._ground.grounding import evidence_terms, listed_keys, theory_graph, weight_positions
from lifted_jax._ground.narrowing import narrow
from lifted_jax._layers.parts import Example, Name, Predicates, Variables
from lifted_jax._models.atoms import OWN_STATE
from lifted_jax._models.factor_graph import Cardinality, FactorGraph
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import value_count
from lifted_jax._program.network import Group, Network
from lifted_jax._program.traced.arrays import floored, never, take
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.relaxation import times

_MANY_GROUPS = (
    8  # past which those of one shape are stacked, so that the compiled program does not grow with them
)


class Tables(NamedTuple):
    """By group, its tables, or None if they are 0; and which factors count, or None if all do. All are finite."""

    tables: list[Float[Array, " rows *shape"] | None]
    counted: list[Bool[Array, " factors"] | None]
    constant: Float[Array, ""]

    def zeros(self, *shape: int) -> Array:
        """Zeros that are batched and sharded as the constant is."""
        return jnp.broadcast_to(jnp.where(self.constant > 0, 0, 0).astype(self.constant.dtype), shape)


class Source(abc.ABC):
    """The network's first groups are one unary table for each part's `members`. The model's own come after."""

    network: Network
    members: dict[Name, Ints]

    def _wire(self, sizes: Ints, own: list[Group], functions: list[Function]) -> None:
        unary = [Group(members[:, None], np.arange(len(members))) for members in self.members.values()]
        self.network = Network(sizes, unary + own, functions)

    @abc.abstractmethod
    def tables(self, example: Example) -> Tables:
        """Of the model's own groups."""


def _repeats(scopes: Ints) -> Ints:
    """For each place of each scope, the first place that has the same variable."""
    return (scopes[:, :, None] == scopes[:, None]).argmax(2) if scopes.shape[1] else scopes


class GraphSource(Source):
    def __init__(self, graph: FactorGraph, parts: Variables) -> None:
        self.members = parts.members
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

    def tables(self, example: Example) -> Tables:
        tables, counted = [], []
        for numbers, axes, scopes in self._picks:
            arrays = (example.weights[number] for number in numbers)
            table = floored(jnp.concatenate([own[None] if own.ndim == len(axes) else own for own in arrays]))
            if len(set(axes)) < len(axes):
                table = jnp.einsum(table, [..., *axes], [..., *sorted(set(axes))])
            tables.append(table)
            counted.append(None if example.present is None else take(example.present, scopes).all(1))
        return Tables(tables, counted, jnp.zeros((), example.dtype))


class _Grounder(Grounder):
    """Keeps functions as they are, where it can."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.functions: list[Function] = []

    def add_function(self, function: Function, observed: Ints) -> None:
        scopes = function.scopes
        fits = (observed == OWN_STATE).all(1) & (_repeats(scopes) == np.arange(scopes.shape[1])).all(1)
        fits &= ~np.isin(scopes[:, -1], join(earlier.scopes[:, -1] for earlier in self.functions))
        fits[np.setdiff1d(np.flatnonzero(fits), np.flatnonzero(fits)[classes(scopes[fits, -1])[0]])] = False
        fits[fits] = ~self._on_cycles(scopes[fits])
        if fits.any():
            self.functions.append(replace(function, scopes=scopes[fits]))
        if not fits.all():
            super().add_function(replace(function, scopes=scopes[~fits]), observed[~fits])

    def _on_cycles(self, scopes: Ints) -> Bools:
        """Which of these new functions would depend on their own outputs."""
        every = [scopes, *(function.scopes for function in self.functions)]
        inputs = join(own[:, :-1] for own in every)
        outputs = join(np.repeat(own[:, -1], own.shape[1] - 1) for own in every)
        keys = unique(join(every))
        if not len(keys):
            return np.zeros(0, bool)
        arcs = sparse.csr_array(
            (np.ones(len(inputs)), (find(keys, inputs), find(keys, outputs))), (len(keys),) * 2
        )
        component = sparse.csgraph.connected_components(arcs, connection="strong")[1]
        return np.bincount(component)[component[find(keys, scopes[:, -1])]] > 1


class NetworkSource(Source):
    """Of a Markov logic network, which has no soft evidence on the layer's inputs."""

    def __init__(self, model: MLN, parts: Predicates) -> None:
        self._model, atoms, clock = model, parts.atoms, Clock(math.inf)
        if (count := sum(parts.counts.values())) > _limits.VARIABLES:
            raise LimitError(f"the model has {count:,} variables, and the limit is {_limits.VARIABLES:,}")
        hard = value_count(model) - 1
        grounder = _Grounder(atoms, hard, clock)
        grounder.add_formulas(zip(atoms.theory.formulas, weight_positions(atoms.theory, hard), strict=True))
        terms = [*grounder.terms, *evidence_terms(atoms, hard)]
        unknown = [family.locate(atoms.unknown(str(name)))[0] for name, family in parts.families.items()]
        wide = theory_graph(atoms, terms, listed_keys(unknown, terms, clock), hard + 1, {}, clock)
        self._graph = graph = narrow(wide)

        named = {name: family.first_key + np.arange(family.count) for name, family in parts.families.items()}
        graph_keys = np.append(wide.keys, grounder.fresh_keys(len(graph.keys) - len(wide.keys)))
        keys = unique(join([*named.values(), graph_keys, *(own.scopes for own in grounder.functions)]))
        self.members = {name: find(keys, own) for name, own in named.items()}
        variables, sizes = find(keys, graph_keys), np.zeros(len(keys), np.int64)
        functions = [replace(own, scopes=find(keys, own.scopes)) for own in grounder.functions]
        sizes[variables] = graph.sizes
        for name, members in self.members.items():
            sizes[members] = parts.states[name]
        for function in functions:
            sizes[function.scopes] = function.shape

        own = [Group(variables[block.scopes], block.template) for block in graph.blocks]
        self._forms = [block.templates for block in graph.blocks]
        for alike in groups(graph.sizes):
            forms = graph.unary_of(alike).reshape(len(alike), -1)
            if (scored := forms.any(1)).any():
                first, rows = classes(forms[scored])
                own.append(Group(variables[alike[scored], None], rows))
                self._forms.append(forms[scored][first])
        self._wire(sizes, own, functions)

    def tables(self, example: Example) -> Tables:
        dtype = example.dtype
        values = [*self._model._with(weights=example.weights)._parts(), never(dtype)]
        vector = jnp.concatenate([jnp.asarray(part, dtype).ravel() for part in values])
        potentials = floored(times(self._graph.forms.astype(dtype), vector))
        tables: list[Array | None] = [take(potentials, forms) for forms in self._forms]
        return Tables(tables, [None] * len(tables), potentials[self._graph.constant])
