"""A fixed number of parallel sweeps of belief propagation, through the message kernel."""

from dataclasses import replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lifted_jax._arrays import runs, starts
from lifted_jax._layers.ground import Algorithm
from lifted_jax._layers.sources import ExampleTables
from lifted_jax._objectives.factor_tables import ByPort, CountTable, FactorTable, TracedTable
from lifted_jax._objectives.propagation import RATE, MessageBlock, MessageGraph, Messages, Port, bethe, sweep
from lifted_jax._program.network import Network
from lifted_jax._program.traced.arrays import never, take

_NEGLIGIBLE = -700.0  # a log probability
_OUTWEIGHS = 10  # times the largest entries, is how low a message may be


def _entropy_terms(logs: Array) -> Array:
    return -jnp.exp(logs) * logs.clip(_NEGLIGIBLE)


def _entropy(table: FactorTable, offers: ByPort) -> Array:
    """The total entropy of a block's beliefs."""
    if isinstance(table, TracedTable):
        axes = range(len(offers))
        spread = (jnp.expand_dims(offers[axis], [a for a in axes if a != axis]) for axis in axes)
        return _entropy_terms(jax.nn.log_softmax(sum(spread, table.entries), tuple(axes))).sum()

    def totals(entries: Array, offers: ByPort) -> Array:
        return replace(table, entries=entries).totals(offers, maximise=False).sum()

    # The derivative along the scores themselves is their mean.
    log_total, mean = jax.jvp(totals, (table.entries, offers), (table.entries, offers))
    return log_total - mean


class LayerPropagation(Algorithm):
    """Loopy belief propagation on a layer's network. Its answers are differentiated through the sweeps."""

    side: ClassVar[str] = "estimate"

    def __init__(self, network: Network, steps: int) -> None:
        self.network, self.steps = network, steps
        self._allowed = [function.table() for function in network.functions]
        self._first_state = starts(network.sizes).astype(np.int32)
        self._state_variable = runs(0, network.sizes)[0].astype(np.int32)

    @property
    def description(self) -> str:
        return f"{self.steps} sweeps of belief propagation on {self.network.entries:,.0f} entries"

    def _firsts(self, scopes: Any) -> Any:
        """The first state of each variable, by axis and factor. The scopes may be traced."""
        return (jnp.asarray(self._first_state) if isinstance(scopes, Array) else self._first_state)[scopes.T]

    def _block(self, table: Array, scopes: np.ndarray) -> MessageBlock:
        return MessageBlock(TracedTable(table), tuple(map(Port, table.shape[:-1], self._firsts(scopes))))

    def _graph(self, tables: ExampleTables) -> tuple[MessageGraph, Array]:
        """The kernel's graph, and the constant that it leaves out."""
        dtype, constant = tables.constant.dtype, tables.constant
        unary, blocks = tables.zeros(len(self._state_variable)), []
        for group, table, counted in zip(self.network.groups, tables.tables, tables.counted, strict=True):
            if table is None:
                continue
            table = jnp.moveaxis(take(table, group.rows[:1] if group.is_shared else group.rows), 0, -1)
            table = table if counted is None else jnp.where(counted, table, 0)
            first = self._firsts(group.scopes)
            if len(first) == 1:
                unary = Port(len(table), first[0]).add(unary, table)
            elif not len(first):
                constant += jnp.broadcast_to(table[0] if group.counts else table, len(group.rows)).sum()
            elif group.counts:
                blocks.append(MessageBlock(CountTable(table, np.ones((1, 1), np.int32)), (Port(2, first),)))
            else:
                blocks.append(self._block(table, group.scopes))
        for function, allowed in zip(self.network.functions, self._allowed, strict=True):
            table = jnp.where(allowed[..., None], 0, jnp.array(never(dtype), dtype))
            blocks.append(self._block(table, function.scopes))
        every = unary, *(block.table.entries for block in blocks)
        sizes = [jnp.abs(table).max(where=table > never(dtype) / 2, initial=0) for table in every]
        # A message is later subtracted from a sum that holds it, so it outweighs any entry but must not swamp them.
        least = -lax.stop_gradient(jnp.array(sizes)).sum() * _OUTWEIGHS - float(jnp.finfo(dtype).eps) ** -0.5
        copies = np.ones(len(self.network.sizes), dtype)
        return MessageGraph(unary, self._state_variable, copies, tuple(blocks), least), constant

    def _messages(self, tables: ExampleTables, maximise: bool = False) -> Messages:
        graph = replace(self._graph(tables)[0], maximise=maximise)
        start = [[tables.zeros(*port.shape) for port in block.ports] for block in graph.blocks]
        step = jax.checkpoint(lambda old, _: (sweep(old, graph, RATE), None), prevent_cse=False)
        return lax.scan(step, start, length=self.steps)[0]

    def log_partition(self, tables: ExampleTables) -> Array:
        graph, constant = self._graph(tables)
        # This form of the Bethe estimate is stationary in the messages.
        value, terms, _ = bethe(self._messages(lax.stop_gradient(tables)), graph)
        impossible = terms.min(initial=0) < never(value.dtype) / 2
        return constant + jnp.where(impossible, never(value.dtype), value)

    def entropy(self, tables: ExampleTables) -> Array:
        """The entropy of each factor's beliefs and each variable's, less what they count twice."""
        graph, messages = self._graph(tables)[0], self._messages(tables)
        beliefs = graph.beliefs(messages)
        beliefs -= graph.by_variable(beliefs)[self._state_variable]
        by_state = _entropy_terms(beliefs)
        value = by_state.sum()
        for block, own in zip(graph.blocks, messages, strict=True):
            value += _entropy(block.table, block.offers(beliefs, own))
            value -= sum(port.read(by_state).sum() for port in block.ports)
        return value

    def _unary_beliefs(self, tables: ExampleTables, count: int, maximise: bool) -> list[Array]:
        beliefs = self._graph(tables)[0].beliefs(self._messages(tables, maximise))
        members = (group.scopes[:, 0] for group in self.network.groups[:count])
        return [
            take(beliefs, self._first_state[own, None] + np.arange(int(self.network.sizes[own[0]])))
            for own in members
        ]

    def marginals(self, tables: ExampleTables, count: int) -> list[Array]:
        return list(map(jax.nn.softmax, self._unary_beliefs(tables, count, maximise=False)))

    def choices(self, tables: ExampleTables, count: int, key: Array | None) -> list[Array]:
        """Decodes a world by max-product.

        A sample is the best world once each state has Gumbel noise (Papandreou and Yuille 2011).
        """
        if key is not None:
            noisy = [
                table if table is None else table + jax.random.gumbel(own, table.shape, table.dtype)
                for table, own in zip(tables.tables, jax.random.split(key, count), strict=False)
            ]
            tables = tables._replace(tables=noisy + tables.tables[count:])
        return self._unary_beliefs(tables, count, maximise=True)
