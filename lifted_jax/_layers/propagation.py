"""A fixed number of parallel sweeps of belief propagation. The factors are the last axis of every array."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lifted_jax._arrays import Ints, groups
from lifted_jax._layers.ground import Algorithm
from lifted_jax._layers.sources import Tables
from lifted_jax._program.network import Network
from lifted_jax._program.traced.arrays import entries, log_sum, never, take

_NEGLIGIBLE = -700.0  # a log probability
_OUTWEIGHS = 10
_RATE = 0.7  # of the way to its update that a message moves

Beliefs = dict[int, Array]  # by number of states: a column for each such variable
Messages = list[list[Array]]  # to the variables: by group of factors, and by axis


def _entropies(logits: Array) -> Array:
    logs = jax.nn.log_softmax(logits, 0)
    return -(jnp.exp(logs) * logs.clip(_NEGLIGIBLE)).sum(0)


class _Factors(NamedTuple):
    table: Array
    columns: Ints  # of the beliefs, by axis and by factor

    def joined(self, beliefs: Beliefs, messages: list[Array]) -> tuple[Array, list[Array]]:
        """The factors' beliefs, and what each variable has sent them."""
        sent = [
            entries(beliefs[len(message)], slice(None), columns) - message
            for columns, message in zip(self.columns, messages, strict=True)
        ]
        return sum(
            (jnp.expand_dims(own, self.others(axis)) for axis, own in enumerate(sent)), self.table
        ), sent

    def others(self, axis: int) -> tuple[int, ...]:
        return tuple(other for other in range(len(self.columns)) if other != axis)


class _Model(NamedTuple):
    unary: Beliefs
    factors: list[_Factors]
    constant: Array
    zeros: Callable[..., Array]

    def beliefs(self, messages: Messages) -> Beliefs:
        found = dict(self.unary)
        for factors, own in zip(self.factors, messages, strict=True):
            for columns, message in zip(factors.columns, own, strict=True):
                found[len(message)] = (
                    found[len(message)].at[:, columns].add(message, mode="promise_in_bounds")
                )
        return found

    def sweep(self, messages: Messages, least: Array, maximise: bool) -> Messages:
        beliefs, updated = self.beliefs(messages), []
        for factors, own in zip(self.factors, messages, strict=True):
            sent = factors.joined(beliefs, own)[1]
            updated.append([])
            for axis, old in enumerate(own):
                others = factors.others(axis)
                joined = sum((jnp.expand_dims(sent[i], factors.others(i)) for i in others), factors.table)
                new = joined.max(others) if maximise else log_sum(joined, others)
                updated[-1].append(old + _RATE * (jnp.maximum(new - new.max(0), least) - old))
        return updated

    def bethe(self, messages: Messages, measure: Callable[[Array], Array]) -> Array:
        """The measure of each factor's beliefs and each variable's, less what they count twice."""
        beliefs = self.beliefs(messages)
        totals = {size: measure(own) for size, own in beliefs.items()}
        value = sum((own.sum() for own in totals.values()), jnp.zeros_like(self.constant))
        least = jnp.min(jnp.array([jnp.zeros_like(value), *(own.min() for own in totals.values())]))
        for factors, own in zip(self.factors, messages, strict=True):
            terms = measure(factors.joined(beliefs, own)[0].reshape(-1, factors.columns.shape[1]))
            least = jnp.minimum(least, terms.min())
            for columns, message in zip(factors.columns, own, strict=True):
                terms -= totals[len(message)][columns]
            value += terms.sum()
        return jnp.where(least < never(value.dtype) / 2, never(value.dtype), value)


class Propagation(Algorithm):
    side: ClassVar[str] = "estimate"

    def __init__(self, network: Network, steps: int) -> None:
        self.network, self.steps = network, steps
        self._allowed = [function.table() for function in network.functions]
        self._column = np.zeros(len(network.sizes), np.int32)
        self._counts = {}
        for alike in groups(network.sizes):
            self._column[alike] = np.arange(len(alike))
            self._counts[int(network.sizes[alike[0]])] = len(alike)

    @property
    def description(self) -> str:
        return f"{self.steps} sweeps of belief propagation on {self.network.entries:,.0f} entries"

    def _model(self, tables: Tables) -> _Model:
        dtype, constant = tables.constant.dtype, tables.constant
        unary = {size: tables.zeros(size, count) for size, count in self._counts.items()}
        factors = []
        for group, table, counted in zip(self.network.groups, tables.tables, tables.counted, strict=True):
            if table is None:
                continue
            table = jnp.moveaxis(take(table, group.rows[:1] if group.is_shared else group.rows), 0, -1)
            table = table if counted is None else jnp.where(counted, table, 0)
            columns = self._column[group.scopes.T]
            if len(columns) > 1:
                factors.append(_Factors(table, columns))
            elif len(columns):
                unary[len(table)] = unary[len(table)].at[:, columns[0]].add(table)
            else:
                constant += jnp.broadcast_to(table, len(group.rows)).sum()
        for function, allowed in zip(self.network.functions, self._allowed, strict=True):
            table = jnp.where(allowed[..., None], 0, jnp.array(never(dtype), dtype))
            factors.append(_Factors(table, self._column[function.scopes.T]))
        return _Model(unary, factors, constant, tables.zeros)

    def _messages(self, model: _Model, maximise: bool = False) -> Messages:
        dtype, tables = model.constant.dtype, [*model.unary.values(), *(own.table for own in model.factors)]
        sizes = [jnp.abs(table).max(where=table > never(dtype) / 2, initial=0) for table in tables]
        # A message is later subtracted from a sum that holds it, so it outweighs any entry but must not swamp them.
        least = -lax.stop_gradient(jnp.array(sizes)).sum() * _OUTWEIGHS - float(jnp.finfo(dtype).eps) ** -0.5
        start = [
            [model.zeros(n, own.columns.shape[1]) for n in own.table.shape[:-1]] for own in model.factors
        ]
        sweep = jax.checkpoint(
            lambda messages, _: (model.sweep(messages, least, maximise), None), prevent_cse=False
        )
        return lax.scan(sweep, start, length=self.steps)[0]

    def log_partition(self, tables: Tables) -> Array:
        model = self._model(tables)
        # This form of the Bethe estimate is stationary in the messages.
        return model.constant + model.bethe(self._messages(self._model(lax.stop_gradient(tables))), log_sum)

    def entropy(self, tables: Tables) -> Array:
        model = self._model(tables)
        return model.bethe(self._messages(model), _entropies)

    def _unary_beliefs(self, tables: Tables, count: int, maximise: bool) -> list[Array]:
        model = self._model(tables)
        beliefs = model.beliefs(self._messages(model, maximise))
        members = (group.scopes[:, 0] for group in self.network.groups[:count])
        return [take(beliefs[int(self.network.sizes[own[0]])].T, self._column[own]) for own in members]

    def marginals(self, tables: Tables, count: int) -> list[Array]:
        return list(map(jax.nn.softmax, self._unary_beliefs(tables, count, maximise=False)))

    def choices(self, tables: Tables, count: int, key: Array | None) -> list[Array]:
        """By max-product. A sample is the best world once each state has Gumbel noise (Papandreou and Yuille 2011)."""
        if key is not None:
            noisy = [
                table if table is None else table + jax.random.gumbel(own, table.shape, table.dtype)
                for table, own in zip(tables.tables, jax.random.split(key, count), strict=False)
            ]
            tables = tables._replace(tables=noisy + tables.tables[count:])
        return self._unary_beliefs(tables, count, maximise=True)
