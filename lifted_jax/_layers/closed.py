"""Closed predicates as a layer's inputs. The model is planned with them open, and each example then observes them."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.ops import segment_sum

from lifted_jax._arrays import Bools, Ints, classes, grid, groups, join, starts
from lifted_jax._errors import InputError, LimitError, Refusal
from lifted_jax._layers.engine import Delegating, LayerEngine
from lifted_jax._layers.parts import Example, Predicates, States, check_shape
from lifted_jax._layers.sources import ExampleTables, TableSource
from lifted_jax._methods.catalogue import check_method
from lifted_jax._models import logic
from lifted_jax._models.definitions import defined_given
from lifted_jax._models.derivations import settled
from lifted_jax._models.mln import MLN
from lifted_jax._models.theory import UNKNOWN
from lifted_jax._models.values import is_traced
from lifted_jax._program.network import Group
from lifted_jax._program.traced.arrays import entries, floored, never, take


def closed_inputs(model: MLN, inputs: tuple[str, ...]) -> tuple[str, ...]:
    """The inputs that are closed and have no unknown atom."""
    theory = model._theory
    unknown = {name for name, own in theory.facts.items() if (own.status == UNKNOWN).any()}
    return tuple(name for name in theory.closed if name in inputs and name not in unknown)


def opened(model: MLN, names: tuple[str, ...]) -> MLN:
    """The model with nothing known of these predicates."""
    theory = model._theory
    defined = defined_given(theory, names) - theory.defined
    for rule in theory.derivations:
        # A `:-` rule that reads one of them becomes a definition.
        for atom in (rule.head, *(() if rule.clause else logic.atoms(rule.body.tree))):
            if atom.predicate in names or (atom.predicate in defined and not rule.clause):
                cause = f"{atom.predicate} cannot be an input, since `{rule.text}` is applied to the evidence once"
                raise InputError(f"{cause}; state that rule as a hard formula")
    theory = replace(
        theory,
        facts={name: own for name, own in theory.facts.items() if name not in names},
        declared_open=theory.declared_open.union(names),
        declared_closed=theory.declared_closed.difference(names),
    )
    model = model._with(_theory=theory)
    return settled(model) if defined else model


class PredicatesBeside(Predicates):
    """The parts of an opened model, but for its closed inputs."""

    def __init__(self, whole: Predicates, closed: tuple[str, ...]) -> None:
        self.atoms, self.whole, self.closed = whole.atoms, whole, closed
        self.families = {name: own for name, own in whole.families.items() if name not in closed}
        self.counts = {name: whole.counts[name] for name in self.families}
        self.states = {name: whole.states[name] for name in self.families}

    def family(self, name: str) -> Any:
        if name in self.closed:
            raise InputError(f"{name} is a closed input, so it takes no labels; give it in the call")
        return super().family(name)

    def facts(self, name: str, truths: Any) -> States:
        """Each variable's state by an array of truths. It is past the last where they state none."""
        family, what = self.whole.families[name], f"the closed input {name}"
        truths = jnp.asarray(truths) if is_traced(truths) else np.asarray(truths)
        check_shape(truths, family.shape, what)
        if not is_traced(truths):
            if truths.dtype.kind not in "biufV" or not ((truths == 0) | (truths == 1)).all():
                raise InputError(f"{what} takes Booleans, or 0 and 1; to give log-odds, open it (open=)")
            if family.predicate.exclusive and (truths.sum(family.predicate.exclusive) != 1).any():
                raise InputError(f"{what} must be true for exactly one value of its `!` argument")
        with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
            true, false = (jnp.asarray(truths == own) for own in (1, 0))
            if not family.predicate.exclusive:
                return jnp.where(true | false, true, family.states).astype(jnp.int32).ravel()
            true, false = self.whole.by_state(name, true), self.whole.by_state(name, false)
            is_valid = (true.sum(1) == 1) & (true | false).all(1)
            return jnp.where(is_valid, true.argmax(1), family.states).astype(jnp.int32)


class _Slices(NamedTuple):
    """Factors as slices of one flat array of tables, with a row for each.

    Attributes:
        first: The entry for the first state of every variable.
        facts, fact_strides: The place of each observed variable among the facts, and the entries between its states.
        scopes, strides: The other variables, and the entries between their states.
    """

    first: Ints
    facts: Ints
    fact_strides: Ints
    scopes: Ints
    strides: Ints


class Conditioned(TableSource):
    """The source of an opened model, with each table cut down to its entries that agree with an example's facts.

    So the facts' variables are not in the network, and the factors that are left on one scope are one table.
    Only a fact in a function or a count keeps its variable, with one state allowed.
    """

    def __init__(self, whole: TableSource, closed: tuple[str, ...]) -> None:
        self._whole, self._closed, network = whole, closed, whole.network
        own, observed = network.groups[len(whole.members) :], join(whole.members[name] for name in closed)
        self._place = np.full(len(network.sizes), -1)
        self._place[observed] = np.arange(len(observed))
        self._sizes = network.sizes[observed].astype(np.int32)
        stays = self._place < 0
        stays[join(each.scopes for each in (*network.functions, *(g for g in own if g.counts)))] = True
        renumbered = np.cumsum(stays) - 1

        self._kept = [number for number, group in enumerate(own) if stays[group.scopes].all()]
        self._cut = {
            number: int(own[number].rows.max()) + 1 for number in range(len(own)) if number not in self._kept
        }
        lengths = [rows * math.prod(network.shape(own[number])) for number, rows in self._cut.items()]
        alike = defaultdict(list)
        for number, first in zip(self._cut, starts(np.array(lengths, np.int64)), strict=False):
            for shape, slices in self._slices(own[number], first, stays):
                alike[shape].append(slices)
        self._merged, scopes = [], []
        for shape, pieces in alike.items():
            every = np.concatenate([piece.scopes for piece in pieces])
            first, target = classes(every) if shape else (np.zeros(1, int), np.zeros(len(every), int))
            self._merged.append((shape, pieces, target.astype(np.int32), len(first)))
            scopes += [every[first]] * bool(shape)
        held = observed[stays[observed]]
        self._held = [held[rows] for rows in groups(network.sizes[held])] if len(held) else []
        scopes += [variables[:, None] for variables in self._held]

        self.members = {name: renumbered[own] for name, own in whole.members.items() if name not in closed}
        tables = [own[number] for number in self._kept] + [
            Group(each, np.arange(len(each))) for each in scopes
        ]
        self._wire(
            network.sizes[stays],
            [replace(each, scopes=renumbered[each.scopes]) for each in tables],
            [replace(each, scopes=renumbered[each.scopes]) for each in network.functions],
        )

    def _slices(self, group: Group, first: int, stays: Bools) -> Iterator[tuple[tuple[int, ...], _Slices]]:
        """A group's factors by the shape that is left of them. Their variables are sorted, so equal scopes match."""
        sizes, shape = self._whole.network.sizes, self._whole.network.shape(group)
        strides = np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])
        left = np.where(stays[group.scopes], sizes[group.scopes], 0)
        order = np.lexsort((group.scopes, left))
        scopes, left = (np.take_along_axis(own, order, 1) for own in (group.scopes, left))
        for rows in groups(left):
            gone = int((left[rows[0]] == 0).sum())
            variables, steps = scopes[rows], strides[order[rows]]
            begin = first + group.rows[rows] * math.prod(shape)
            facts = self._place[variables[:, :gone]]
            slices = _Slices(begin, facts, steps[:, :gone], variables[:, gone:], steps[:, gone:])
            yield tuple(left[rows[0], gone:].tolist()), slices

    def forms(self) -> list[Ints | None]:
        """Only the tables that no fact changes are known for good."""
        own = self._whole.forms()[len(self._whole.members) :]
        known = [None] * len(self.members) + [own[number] for number in self._kept]
        return known + [None] * (len(self.network.groups) - len(known))

    def tables(self, example: Example) -> ExampleTables:
        assert example.structure is not None
        found, dtype = self._whole.tables(example), example.dtype
        states = jnp.concatenate([example.structure[name] for name in self._closed])
        constant = found.constant + jnp.where((states < self._sizes).all(), 0, never(dtype))
        states = jnp.minimum(states, self._sizes - 1)
        cut = [found.tables[number][:rows].ravel() for number, rows in self._cut.items()]  # pyright: ignore
        flat = jnp.concatenate([jnp.zeros(0, dtype), *cut]) + example.zero
        tables = [found.tables[number] for number in self._kept]
        for shape, pieces, target, count in self._merged:
            rows = jnp.concatenate([entries(flat, _index(piece, states, shape)) for piece in pieces])
            table = floored(segment_sum(rows, target, count).reshape(count, *shape))
            if shape:
                tables.append(table)
            else:
                constant += table[0]
        for variables in self._held:
            agrees = take(states, self._place[variables])[:, None] == np.arange(
                int(self._whole.network.sizes[variables[0]])
            )
            tables.append(jnp.where(agrees, 0, jnp.array(never(dtype), dtype)))
        return ExampleTables(tables, [None] * len(tables), constant)


def _index(slices: _Slices, states: Array, shape: tuple[int, ...]) -> Array:
    """The flat entries of each factor that agree with the facts' states."""
    # XLA would otherwise work out each factor's entries while it compiles, which is slow.
    arrays = slices.first, slices.facts, slices.fact_strides, slices.strides
    first, facts, fact_strides, strides = jax.lax.optimization_barrier(
        [own.astype(np.int32) for own in arrays]
    )
    first += (entries(states, facts) * fact_strides).sum(1)
    return first[:, None] + (strides[:, None] * grid(list(shape)).astype(np.int32)).sum(2)


class Observing(Delegating):
    """An engine for the opened model, to which an example's facts are labels."""

    def __init__(self, parts: PredicatesBeside, inner: LayerEngine) -> None:
        super().__init__(parts, inner.evidence)
        self._inner, self._closed = inner, parts.closed
        self.side, self.sums_exactly, self.description = inner.side, inner.sums_exactly, inner.description

    def __getattr__(self, name: str) -> Any:
        """What the planner asks of one kind of engine, such as a structure's cost."""
        return getattr(self._inner, name)

    def answer(self, question: str, example: Example, *arguments: Any) -> Any:
        def labelled(own: Any) -> Any:
            return own._replace(labels=own.labels | own.structure) if isinstance(own, Example) else own  # pyright: ignore

        def shown(own: Any) -> Any:
            return (
                {n: each for n, each in own.items() if n not in self._closed}
                if isinstance(own, dict)
                else own
            )

        # The search reads the facts from its own source, in which they are no variables.
        if question == "world" and not self.sums_exactly:
            return self.world(example, *arguments)
        if (
            question == "is_possible"
            and not self.sums_exactly
            and (found := self.search.finds(example)) is not None
        ):
            return found
        found = self._inner.answer(question, *map(labelled, (example, *arguments)))
        return jax.tree.map(shown, found, is_leaf=lambda own: isinstance(own, dict))


def observing(
    parts: PredicatesBeside, method: Any, source: Callable, structured: Callable, on_rules: Callable
) -> tuple[Callable, Callable, Callable]:
    """The ways to build a source, a structure's engine and a contraction's, from those of the opened model."""
    is_relation = any(sum(n > 1 for n in parts.whole.families[name].key_shape) > 1 for name in parts.closed)
    name = check_method(method, "sum").name

    @cache
    def contraction() -> Any:
        found = on_rules()
        return found if isinstance(found, Refusal) else Observing(parts, found)

    @cache
    def structure() -> LayerEngine:
        if not is_relation or name not in ("auto", "exact"):
            return Observing(parts, structured())
        # A relation can state any graph, so a structure that is exact without its facts would not be with them.
        found = contraction() if name == "auto" else Refusal("no elimination serves every such graph")
        if isinstance(found, Refusal):
            cause = f"the layer is too large for {', '.join(parts.closed)} to be an input ({found.reason})"
            raise LimitError(f"{cause}; use smaller domains, or build a layer for each example's evidence")
        return found

    return cache(lambda: Conditioned(source(), parts.closed)), structure, contraction
