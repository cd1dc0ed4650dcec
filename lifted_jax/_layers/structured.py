"""The engine for any other method, and for populations: a `Structure`, to which labels are soft evidence."""

import abc
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lifted_jax import _limits
from lifted_jax._autodiff.structure import Structure, TracedMarginals, solve_values, structure
from lifted_jax._layers.engine import Engine
from lifted_jax._layers.parts import ByState, Example, Name, Parts, Predicates, States, Variables
from lifted_jax._models.factor_graph import Cardinality, FactorGraph, Factors
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import Model
from lifted_jax._objectives.summation import ulp
from lifted_jax._queries.score import score

_FORBIDDEN = -1e20  # log odds under this are taken for -inf
_STEPS = 50  # of the optimiser, by default


class _Values(NamedTuple):
    """The model's values are `scores + masks`. A world that meets a mask scores under `least`."""

    structure: Structure
    scores: Array
    masks: Array
    least: Any


class Structured(Engine):
    """Labels break ties, so each set of labelled parts has a structure of its own, built when it is first needed."""

    def __init__(self, parts: Parts, method: Any, steps: int | None, evidence: dict, inputs: tuple) -> None:
        super().__init__(parts, evidence)
        self._method, self._structures = method, {}
        first = self._structure(frozenset([*evidence, *inputs]))
        self.side = first.side
        self._steps = None if first.side == "exact" else _STEPS if steps is None else steps
        self.description = f"a structure of {first.cost:,} entries"
        self.description += f", optimised for {self._steps} steps" * (self._steps is not None)

    @abc.abstractmethod
    def _variant(self, names: frozenset) -> Model:
        """The model with room for a unary table on each variable of these parts."""

    @abc.abstractmethod
    def _values(self, example: Example) -> _Values: ...

    @abc.abstractmethod
    def _by_part(self, marginals: TracedMarginals, example: Example) -> dict[Name, ByState]: ...

    def _structure(self, names: frozenset) -> Structure:
        if names not in self._structures:
            with jax.ensure_compile_time_eval():
                self._structures[names] = structure(self._variant(names), self._method)
        return self._structures[names]

    def _solved(self, values: _Values, order: int) -> Array:
        # Beside a mask a score would be rounded away, so it goes in as the low part, which is added in float64.
        held, is_masked = lax.stop_gradient(values.scores), values.masks != 0
        high = jnp.where(is_masked, values.masks + (values.scores - held), values.scores)
        start = values.structure.parameters.astype(high.dtype)
        return solve_values(values.structure, high, jnp.where(is_masked, held, 0), start, self._steps, order)[
            0
        ]

    def log_partition(self, example: Example) -> Array:
        value = self._solved(values := self._values(example), 0)
        return jnp.where(value < values.least, -jnp.inf, value)

    def entropy(self, example: Example) -> Array:
        values = self._values(example)
        mean = self._solved(values, 1)[: len(values.scores)] @ values.scores
        value = self.log_partition(example)
        return jnp.where(value == -jnp.inf, 0, value - mean)

    def marginals(self, example: Example) -> dict[Name, ByState]:
        values = self._values(example)
        return self._by_part(TracedMarginals.of(values.structure, self._solved(values, 1)), example)

    def choices(self, example: Example, key: Array | None) -> dict[Name, ByState]:
        """Each variable by its own marginal."""
        marginals = self.marginals(example)
        if key is None:
            return marginals
        return {
            name: jnp.log(p.clip(0)) + jax.random.gumbel(own, p.shape, p.dtype)
            for (name, p), own in zip(marginals.items(), jax.random.split(key, len(marginals)), strict=True)
        }


def _flat(arrays: list[Any], dtype: Any) -> Array:
    return jnp.concatenate([jnp.asarray(array, dtype).ravel() for array in (np.zeros(0), *arrays)])


def _denied(labels: States, states: int) -> Array:
    return (labels[:, None] >= 0) & (labels[:, None] != np.arange(states)[None])


class StructuredGraph(Structured):
    can_score = True

    def __init__(self, graph: FactorGraph, parts: Variables, method: Any, steps: int | None) -> None:
        self._graph, self._members = FactorGraph(graph.domain_sizes, graph.factors), parts.members
        super().__init__(parts, method, steps, parts.evidence(), ())

    def _tables(self, tables: Any, present: Array | None, xp: Any) -> list[Any]:
        """A table for each factor, so that each can drop out."""
        found = []
        for factors, table in zip(self._graph.factors, tables, strict=True):
            if isinstance(factors, Factors):
                table = xp.broadcast_to(table, (len(factors.scopes), *factors._shape))
            counted = True if present is None else present[factors._scopes.array.astype(np.int32)].all(-1)
            found.append(xp.where(counted, table.T, 0).T)
        return found

    def _variant(self, names: frozenset) -> Model:
        graph = self._graph
        if not names:
            return graph
        pairs = zip(graph.factors, self._tables(graph.tables, None, np), strict=True)
        own = [old if isinstance(old, Cardinality) else Factors(old.scopes, table) for old, table in pairs]
        unary = [Factors(each[:, None], np.zeros((len(each), int(n)))) for n, each in self._members.items()]
        return FactorGraph(graph.domain_sizes, own + unary)

    def _values(self, example: Example) -> _Values:
        labels, tables = self.held(example), example.weights
        if labels:
            masks = [jnp.where(_denied(labels[name], int(name)), -jnp.inf, 0) for name in self._members]
            tables = self._tables(tables, example.present, jnp) + masks
        values = _flat(tables, example.dtype)
        scores, masks = jnp.where(values == -jnp.inf, 0, values), jnp.where(values == -jnp.inf, values, 0)
        return _Values(self._structure(frozenset(labels)), scores, lax.stop_gradient(masks), -jnp.inf)

    def _by_part(self, marginals: TracedMarginals, example: Example) -> dict[Name, ByState]:
        index = marginals._structure._index
        return {
            n: marginals._at(index.of_variables(own).reshape(len(own), -1))
            for n, own in self._members.items()
        }

    def score(self, example: Example, states: Mapping[Name, States]) -> Array:
        model: Any = self._variant(frozenset(states))
        unary = [jnp.zeros(table.shape, example.dtype) for table in model.tables[len(example.weights) :]]
        model = model.with_tables(self._tables(example.weights, example.present, jnp) + unary)
        return score(model, self.parts.world(states)).astype(example.dtype)


class StructuredNetwork(Structured):
    """The model has no soft evidence on the `inputs`. Its own evidence stays in it."""

    def __init__(
        self, model: MLN, parts: Predicates, inputs: tuple[str, ...], method: Any, steps: int | None
    ) -> None:
        self._model, self._predicates = model, parts
        theory = model._theory
        self.can_score = all(theory.assignments(formula) <= _limits.GROUNDINGS for formula in theory.formulas)
        super().__init__(parts, method, steps, {}, inputs)

    def _variant(self, names: frozenset) -> MLN:
        model = self._model
        for name in sorted(names):
            model = model.with_soft_evidence(name, np.zeros(model._theory.shape(name)))
        return model

    def _log_odds(self, name: Name, example: Example) -> Array:
        """By atom: the input, or else the model's own soft evidence."""
        if name in example.inputs:
            return self._predicates.by_atom(name, example.inputs[name])
        theory, own = self._model._theory, str(name)
        found = np.zeros(theory.shape(own))
        if own in theory.soft_atoms:
            found[tuple(theory.soft_atoms[own].T)] = self._model._log_odds[own]
        return jnp.asarray(found, example.dtype)

    def _values(self, example: Example) -> _Values:
        parts, model, dtype = self._predicates, self._model._with(weights=example.weights), example.dtype
        varied = {name: self._log_odds(name, example) for name in {*example.inputs, *example.labels}}
        log_odds = {name: jnp.asarray(own, dtype) for name, own in (model._log_odds | varied).items()}
        signs = {name: -(own < _FORBIDDEN).astype(dtype) for name, own in log_odds.items()}
        constant, is_possible = jnp.zeros((), dtype), jnp.array(True)
        for name, labels in example.labels.items():
            denied = _denied(labels, parts.states[name])
            signs[name] = jnp.where(parts.by_atom(name, denied), -1, signs[name])
            is_possible &= ~denied.all(1).any()
            if not parts.families[name].predicate.exclusive:
                # A true atom gains the mask, which the constant takes back.
                true = (labels == 1).reshape(signs[name].shape)
                signs[name] = jnp.where(true & (signs[name] == 0), 1, signs[name])
                constant -= true.sum().astype(dtype)
        weights, *_, offset = model._parts()
        names = sorted(log_odds)
        scores = _flat(
            [weights, *(jnp.where(log_odds[n] < _FORBIDDEN, 0, log_odds[n]) for n in names), offset], dtype
        )
        mask = self._mask(scores, len(weights))
        masks = mask * _flat([np.zeros(len(weights)), *(signs[name] for name in names), constant], dtype)
        least = jnp.where(is_possible, -mask / 2, jnp.inf)
        return _Values(self._structure(frozenset(varied)), scores, lax.stop_gradient(masks), least)

    def _mask(self, scores: Array, weights: int) -> Array:
        """A power of two, so that its multiples are exact, which is more than the scores can make up."""
        theory, parts = self._model._theory, self.parts
        times = np.ones(len(scores))
        times[:weights] = [
            float(theory.groundings(formula)) for formula in theory.formulas if not formula.hard
        ]
        entropy = sum(count * math.log(parts.states[name]) for name, count in parts.counts.items())
        reach = jnp.abs(lax.stop_gradient(scores)) @ times.astype(scores.dtype) + entropy + 50
        return ulp(reach) * 2.0 ** (jnp.finfo(reach.dtype).nmant + 3)

    def _by_part(self, marginals: TracedMarginals, example: Example) -> dict[Name, ByState]:
        """Of the queried predicates and the inputs, since another may have too many atoms to list."""
        wanted = {*example.inputs, *(atom.predicate for atom in self._model._theory.reported)}
        found = {name: marginals[name] for name in self.parts.states if name in wanted}
        return {name: self._predicates.by_state(name, own, 1 - own) for name, own in found.items()}

    def score(self, example: Example, states: Mapping[Name, States]) -> Array:
        parts = self._predicates
        chosen = {name: jax.nn.one_hot(own, parts.states[name], dtype=bool) for name, own in states.items()}
        truths = {name: parts.by_atom(name, own) for name, own in chosen.items()}
        value = score(self._model._with(weights=example.weights), truths).astype(example.dtype)
        return sum((own.sum(where=chosen[name]) for name, own in example.inputs.items()), value)
