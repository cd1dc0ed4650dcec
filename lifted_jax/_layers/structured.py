"""The engine for any other method, and for populations: a `Structure`, to which labels are zeros in unary tables."""

import abc
from collections.abc import Callable, Iterator, Mapping
from functools import cache, cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lifted_jax import _limits
from lifted_jax._arrays import Ints
from lifted_jax._autodiff.derivatives import RelaxedSolution
from lifted_jax._autodiff.structure import Structure, TracedMarginals, solve_values, structure
from lifted_jax._errors import LimitError, Refusal, accepted, within_limits
from lifted_jax._layers import worlds
from lifted_jax._layers.engine import LayerEngine, in_every_example
from lifted_jax._layers.hosted import HostCounting, counting_plan
from lifted_jax._layers.parts import ByState, Example, GraphVariables, Name, Parts, Predicates, States
from lifted_jax._layers.penalties import Penalised, with_state_scores
from lifted_jax._layers.sources import GraphSource, NetworkSource
from lifted_jax._layers.worlds import Decoder
from lifted_jax._methods import planner
from lifted_jax._methods.catalogue import check_method
from lifted_jax._methods.exact.counted import Counted
from lifted_jax._models.factor_graph import Cardinality, FactorGraph, Factors
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import Model
from lifted_jax._models.theory import FALSE, TRUE
from lifted_jax._queries.score import score
from lifted_jax._solve import tuning
from lifted_jax._solve.beliefs import Layout

_STEPS = 50  # of the optimiser, by default


class Structured(LayerEngine):
    """An engine that answers from a structure.

    Labels break ties, so each set of labelled parts has a structure of its own, built when it is first needed.

    A structure sees each table less its largest entry. So a huge number reaches it only as a penalty, and swamps
    nothing in the worlds that avoid it.
    """

    def __init__(self, parts: Parts, method: Any, steps: int | None, evidence: dict, inputs: tuple) -> None:
        super().__init__(parts, evidence)
        self._method, self._structures, self._decoders = method, {}, {}
        self._undecoded: set[str] = set()
        first = self._structure(frozenset([*evidence, *inputs]))
        self.side, self.sums_exactly, self.cost = first.side, first.side == "exact", first.cost
        self._steps = _STEPS if steps is None else steps
        self.description = f"a structure of {first.cost:,} entries"
        self.description += f", optimised for {self._steps} steps" * (not self.sums_exactly)

    @abc.abstractmethod
    def _variant(self, names: frozenset) -> Model:
        """The model with room for a unary table on each variable of these parts."""

    @abc.abstractmethod
    def _centred(self, example: Example) -> tuple[Example, Array]:
        """The example with each table less its largest entry, and the sum of those."""

    @abc.abstractmethod
    def _values(self, example: Example) -> Array:
        """The values of the variant for this example's inputs and labels."""

    @abc.abstractmethod
    def _by_part(self, marginals: TracedMarginals, example: Example) -> dict[Name, ByState]: ...

    @abc.abstractmethod
    def _variables(self, layout: Layout) -> dict[Name, Ints]:
        """The layout's variable for each variable of the parts that a world lists."""

    @abc.abstractmethod
    def _other_decoders(self, names: frozenset, is_random: bool) -> Iterator[Decoder | Refusal]:
        """The ways to get a world where the structure for these parts has no decoding, the best first."""

    def _varied(self, example: Example) -> frozenset:
        return frozenset([*example.inputs, *self.held(example)])

    def _attempt(self, names: frozenset) -> Structure | Refusal:
        if names not in self._structures:
            with jax.ensure_compile_time_eval():
                self._structures[names] = within_limits(lambda: structure(self._variant(names), self._method))
        return self._structures[names]

    def _structure(self, names: frozenset) -> Structure:
        return accepted(self._attempt(names))

    def _solved(self, example: Example, order: int, start: Array | None = None) -> RelaxedSolution:
        own, values = self._structure(self._varied(example)), self._values(example)
        start = own.parameters.astype(values.dtype) if start is None else start
        return solve_values(own, values, jnp.zeros_like(values), start, self._steps, order)

    def _value(self, centred: Example) -> tuple[Array, Array]:
        """ln Z, and what rounding took from it."""
        return self._solved(centred, 0)[:2]

    def _mean_score(self, centred: Example) -> Array:
        values = self._values(centred)
        return self._solved(centred, 1).answer[: len(values)] @ jnp.where(values == -jnp.inf, 0, values)

    def _marginals(self, centred: Example) -> dict[Name, ByState]:
        gradient = self._solved(centred, 1).answer
        return self._by_part(TracedMarginals.of(self._structure(self._varied(centred)), gradient), centred)

    def rounded_log_partition(self, example: Example) -> tuple[Array, Array]:
        centred, constant = self._centred(example)
        value, remainder = self._value(centred)
        # This is Knuth's exact sum. The barrier keeps XLA from simplifying it.
        total = lax.optimization_barrier(value + constant)
        part = total - value
        lost = jnp.where(jnp.isfinite(total), (value - (total - part)) + (constant - part), 0)
        return total, remainder + lax.stop_gradient(lost)

    def log_partition(self, example: Example) -> Array:
        return self.rounded_log_partition(example)[0]

    def log_prob(self, example: Example, labelled: Example) -> Array:
        """What centring takes out is the same with the labels as without."""
        centred = self._centred(example)[0]
        value = super().log_prob(centred, centred._replace(labels=labelled.labels))
        # Labels can only lower the best upper bound. An excess is the optimiser's error, so it counts against them.
        return jnp.where(value > 0, -value, value) if self.side == "upper" else value

    def settled(self, example: Example) -> Array:
        """Whether as many steps again would leave the value as it is."""
        if self.sums_exactly:
            return super().settled(example)
        centred = self._centred(lax.stop_gradient(example))[0]
        first = self._solved(centred, 0)
        gain = jnp.abs(self._solved(centred, 0, first.parameters).answer - first.answer)
        return ~(gain > tuning.LAYER_SETTLED + jnp.finfo(gain.dtype).eps * jnp.abs(first.answer))

    def entropy(self, example: Example) -> Array:
        centred = self._centred(example)[0]
        value = self._value(centred)[0]
        return jnp.where(value == -jnp.inf, 0, value - self._mean_score(centred))

    def marginals(self, example: Example) -> dict[Name, ByState]:
        return self._marginals(self._centred(example)[0])

    def decodes(self, key: Array | None) -> bool:
        return ("map" if key is None else "sample") not in self._undecoded

    def choices(self, example: Example, key: Array | None) -> dict[Name, ByState]:
        """Decodes one world, one-hot.

        An exact structure's is exact, and any other takes each variable by its own marginal.
        """
        if self.sums_exactly and self.decodes(key):
            states = self._states(self._centred(example)[0], key)
            return {name: jax.nn.one_hot(own, self.parts.states[name]) for name, own in states.items()}
        marginals = self.marginals(example)
        if key is None:
            return marginals
        return {
            name: jnp.log(p.clip(0)) + jax.random.gumbel(own, p.shape, p.dtype)
            for (name, p), own in zip(marginals.items(), jax.random.split(key, len(marginals)), strict=True)
        }

    def _states(self, example: Example, key: Array | None) -> Mapping[Name, States]:
        kind = self._varied(example), key is not None
        if kind not in self._decoders:
            with jax.ensure_compile_time_eval():
                self._decoders[kind] = self._decoder(*kind)
        return self._decoders[kind](example, self._values(example), key)

    def _decoder(self, names: frozenset, is_random: bool) -> Decoder:
        own = self._attempt(names)
        relaxation = None if isinstance(own, Refusal) else own._solved.relaxation
        if relaxation and relaxation.decodes:
            return worlds.by_relaxation(relaxation, self._variables(relaxation.layout), self.parts)
        found = planner.first(self._other_decoders(names, is_random))
        if isinstance(found, Refusal):
            cause, advice = (
                found.reason.partition("; ")[0],
                "use lifted_jax.sample, or infer with the task map",
            )
            raise LimitError(f"this layer has no exact way to a world ({cause}); {advice}")
        return found


def _flat(arrays: list[Any], dtype: Any) -> Array:
    return jnp.concatenate([jnp.asarray(array, dtype).ravel() for array in (np.zeros(0), *arrays)])


def _labelled(scores: ByState, labels: Any) -> ByState:
    """The scores, with -inf for each state that the labels rule out."""
    is_denied = (labels[:, None] >= 0) & (labels[:, None] != np.arange(scores.shape[1])[None])
    return jnp.where(is_denied, -jnp.inf, scores)


def _tops(tables: Array, axes: int) -> Array:
    """The largest entry over so many last axes, or 0 where all are -inf."""
    tops = lax.stop_gradient(tables).max(range(tables.ndim - axes, tables.ndim), keepdims=True)
    return jnp.where(tops == -jnp.inf, 0, tops)


class StructuredGraph(Structured):
    """A factor graph's engine. Its own evidence is labels that every example starts with."""

    can_score = True

    def __init__(self, graph: FactorGraph, parts: GraphVariables, method: Any, steps: int | None) -> None:
        self._graph, self._members = FactorGraph(graph.domain_sizes, graph.factors), parts.members
        self._eliminated = cache(partial(worlds.by_elimination, parts, partial(GraphSource, graph, parts)))
        super().__init__(parts, method, steps, parts.evidence(), ())

    def _tables(self, tables: Any, present: Array | None, xp: Any) -> list[Any]:
        """A table for each factor, so that each can drop out."""
        found = []
        for factors, table in zip(self._graph.factors, tables, strict=True):
            if isinstance(factors, Factors):
                table = xp.broadcast_to(table, (len(factors.scopes), *factors._shape))
            found.append(xp.where(_is_counted(factors, present), table.T, 0).T)
        return found

    def _variant(self, names: frozenset) -> Model:
        graph = self._graph
        if not names:
            return graph
        pairs = zip(graph.factors, self._tables(graph.tables, None, np), strict=True)
        own = [old if isinstance(old, Cardinality) else Factors(old.scopes, table) for old, table in pairs]
        unary = [Factors(each[:, None], np.zeros((len(each), int(n)))) for n, each in self._members.items()]
        return FactorGraph(graph.domain_sizes, own + unary)

    def _centred(self, example: Example) -> tuple[Example, Array]:
        tables, constant = [], jnp.zeros((), example.dtype)
        for factors, table in zip(self._graph.factors, example.weights, strict=True):
            tops = _tops(table, len(factors._shape) if isinstance(factors, Factors) else 1)
            tables.append(table - tops)
            each = jnp.broadcast_to(tops.ravel(), factors._count)
            constant += each.sum(where=_is_counted(factors, example.present))
        return example._replace(weights=tuple(tables)), constant

    def _values(self, example: Example) -> Array:
        labels, tables, parts = self.held(example), example.weights, self.parts
        if labels:
            unary = [
                _labelled(jnp.zeros((parts.counts[n], parts.states[n])), labels[n]) for n in self._members
            ]
            tables = self._tables(tables, example.present, jnp) + unary
        return _flat(tables, example.dtype)

    def _by_part(self, marginals: TracedMarginals, example: Example) -> dict[Name, ByState]:
        index = marginals._structure._index
        return {
            n: marginals._at(index.of_variables(own).reshape(len(own), -1))
            for n, own in self._members.items()
        }

    def _variables(self, layout: Layout) -> dict[Name, Ints]:
        return {name: layout.names.variables(None, own) for name, own in self._members.items()}

    def _other_decoders(self, names: frozenset, is_random: bool) -> Iterator[Decoder | Refusal]:
        yield self._eliminated()

    def score(self, example: Example, states: Mapping[Name, States]) -> Array:
        model: Any = self._variant(frozenset(states))
        unary = [jnp.zeros(table.shape, example.dtype) for table in model.tables[len(example.weights) :]]
        model = model.with_tables(self._tables(example.weights, example.present, jnp) + unary)
        return score(model, self.parts.world(states)).astype(example.dtype)


def _is_counted(factors: Factors | Cardinality, present: Array | None) -> Any:
    return True if present is None else present[factors._scopes.array.astype(np.int32)].all(-1)


class StructuredNetwork(Structured):
    """A network's engine. The model has no soft evidence on the `inputs`, and its own evidence stays in it."""

    def __init__(
        self, model: MLN, parts: Predicates, inputs: tuple[str, ...], method: Any, steps: int | None
    ) -> None:
        self._penalised, self._predicates, self._inputs = Penalised(model), parts, frozenset(inputs)
        self._model, theory = self._penalised.model, model._theory
        self._eliminated = cache(partial(worlds.by_elimination, parts, partial(NetworkSource, model, parts)))
        self.can_score = all(theory.assignments(formula) <= _limits.GROUNDINGS for formula in theory.formulas)
        # An answer lists only these, since another predicate may have too many atoms.
        wanted = {*inputs, *(atom.predicate for atom in theory.reported)}
        self._listed = [name for name in parts.states if name in wanted]
        super().__init__(parts, method, steps, {}, inputs)
        if check_method(method, "sum").name != "exact":
            self._undecoded = self._without_plans()
        if self._undecoded:
            self.side = "estimate"  # `exact` would promise exact worlds too
            self.description += ", which is exact but for its worlds"

    def _without_plans(self) -> set[str]:
        """Which of `map` and `sample` counting cannot do, although it gives ln Z and the worlds can be listed."""
        is_counted = isinstance(self._structure(self._inputs)._solved.relaxation, Counted)
        if not is_counted or any(self.parts.counts[name] > _limits.LISTED_ATOMS for name in self._listed):
            return set()
        model = self._variant(self._inputs)
        return {own for own in ("map", "sample") if isinstance(counting_plan(model, own), Refusal)}

    @cached_property
    def _hosted(self) -> HostCounting:
        return HostCounting(self._variant(self._inputs), self._predicates, self._listed, self._values)

    def _is_exact(self, names: frozenset) -> bool:
        own = self._attempt(names)
        return not isinstance(own, Refusal) and own.side == "exact"

    def _exactly(self, hosted: Callable, by_structure: Callable[[Example], Any], centred: Example) -> Any:
        """An answer of the structure or, where labels have cost it its exactness, of counting on the host."""
        names = self._varied(centred)
        if not self.sums_exactly or self._is_exact(names):
            return by_structure(centred)
        has_bound = not isinstance(self._attempt(names), Refusal)
        is_counted, found = hosted(self._hosted, centred, insists=not has_bound)
        if not has_bound:
            return found
        bound = lax.cond(in_every_example(is_counted), lambda: found, lambda: by_structure(centred))
        return jax.tree.map(partial(jnp.where, is_counted), found, bound)

    def _value(self, centred: Example) -> tuple[Array, Array]:
        return self._exactly(HostCounting.value, super()._value, centred)

    def _mean_score(self, centred: Example) -> Array:
        return self._exactly(HostCounting.mean_score, super()._mean_score, centred)

    def _marginals(self, centred: Example) -> dict[Name, ByState]:
        return self._exactly(HostCounting.marginals, super()._marginals, centred)

    def _variant(self, names: frozenset) -> MLN:
        model = self._model
        for name in sorted(names):
            model = with_state_scores(model, name)
        return model

    def _scores(self, name: Name, example: Example) -> ByState:
        """The input or else the model's own soft evidence, with -inf for the states that are ruled out."""
        parts, theory, own = self._predicates, self._model._theory, str(name)
        if name in example.inputs:
            scores = example.inputs[name]
        else:
            by_truth = np.zeros((2, *theory.shape(own)))
            if own in theory.soft_atoms:
                truths = np.where(theory.soft_negated.get(own, False), FALSE, TRUE)
                by_truth[truths, *theory.soft_atoms[own].T] = self._model._log_odds[own]
            scores = parts.by_state(name, *jnp.asarray(by_truth[::-1], example.dtype))
        if parts.atoms.unknown_count(own) < theory.size(own):
            scores = _labelled(scores, parts.observed(name))
        return _labelled(scores, example.labels[name]) if name in example.labels else scores

    def _centred(self, example: Example) -> tuple[Example, Array]:
        scores = {name: self._scores(name, example) for name in example.inputs}
        tops = {name: _tops(own, 1) for name, own in scores.items()}
        constant = sum((own.sum() for own in tops.values()), jnp.zeros((), example.dtype))
        return example._replace(inputs={name: scores[name] - tops[name] for name in scores}), constant

    def _values(self, example: Example) -> Array:
        parts, soft = self._predicates, dict(self._model._log_odds)
        for name in self._varied(example):
            scores = self._scores(name, example)
            soft[name] = parts.by_atom(name, scores) if parts.families[name].predicate.exclusive else scores
        weights = self._penalised.weights(example.weights)[0]
        return _flat([weights, *(soft[name] for name in sorted(soft)), 0], example.dtype)

    def log_partition(self, example: Example) -> Array:
        return super().log_partition(example) + self._penalised.weights(example.weights)[1]

    def _by_part(self, marginals: TracedMarginals, example: Example) -> dict[Name, ByState]:
        found = {name: marginals[name] for name in self._listed}
        return {name: self._predicates.by_state(name, own, 1 - own) for name, own in found.items()}

    def _variables(self, layout: Layout) -> dict[Name, Ints]:
        found = {}
        for name in self._listed:
            family, unknown = (
                self._predicates.families[name],
                np.flatnonzero(self._predicates.observed(name) < 0),
            )
            found[name] = np.zeros(family.count, np.int64)
            found[name][unknown] = layout.names.variables(str(name), family.first_key + unknown)
        return found

    def _other_decoders(self, names: frozenset, is_random: bool) -> Iterator[Decoder | Refusal]:
        yield worlds.by_counting(self._variant(names), self._listed, is_random)
        on_host = partial(self._hosted.decoder, is_random)
        for decoder in (self._eliminated, on_host) if self._is_exact(names) else (on_host, self._eliminated):
            yield decoder()

    def _states(self, example: Example, key: Array | None) -> Mapping[Name, States]:
        for name in self._listed:
            if (count := self.parts.counts[name]) > _limits.LISTED_ATOMS:
                cause = f"{name} has {count:,} atoms, and at most {_limits.LISTED_ATOMS:,} can be listed"
                raise LimitError(f"{cause}; query other predicates")
        states, known = super()._states(example, key), {n: self._predicates.observed(n) for n in self._listed}
        return {name: jnp.where(own < 0, states[name], own) for name, own in known.items()}

    def score(self, example: Example, states: Mapping[Name, States]) -> Array:
        parts = self._predicates
        chosen = {name: jax.nn.one_hot(own, parts.states[name], dtype=bool) for name, own in states.items()}
        truths = {name: parts.by_atom(name, own) for name, own in chosen.items()}
        model = self._model._with(weights=self._penalised.weights(example.weights)[0])
        value = score(model, truths).astype(example.dtype)
        return sum((own.sum(where=chosen[name]) for name, own in example.inputs.items()), value)
