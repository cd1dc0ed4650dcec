"""A fixed number of parallel sweeps of belief propagation, through the message kernel."""

from dataclasses import replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lifted_jax._arrays import runs, starts
from lifted_jax._layers.bethe import Drift, Sweeps, estimate
from lifted_jax._layers.ground import Algorithm
from lifted_jax._layers.sources import ExampleTables
from lifted_jax._objectives.factor_tables import ByPort, CountTable, FactorTable, TracedTable
from lifted_jax._objectives.propagation import MessageBlock, MessageGraph, Messages, Port
from lifted_jax._program.network import Network
from lifted_jax._program.traced.arrays import never, take
from lifted_jax._solve import tuning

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
        self.state_variable = runs(0, network.sizes)[0].astype(np.int32)

    @property
    def description(self) -> str:
        return f"{self.steps} sweeps of belief propagation on {self.network.entries:,.0f} entries"

    def _firsts(self, scopes: Any) -> Any:
        """The first state of each variable, by axis and factor. The scopes may be traced."""
        return (jnp.asarray(self._first_state) if isinstance(scopes, Array) else self._first_state)[scopes.T]

    def _block(self, table: Array, scopes: np.ndarray, counted: Array | None = None) -> MessageBlock:
        # Traced padding would add to its variables' degrees, and so loosen the convex bound.
        count = counted.astype(table.dtype) if counted is not None and isinstance(scopes, Array) else None
        ports = (Port(*own, count) for own in zip(table.shape[:-1], self._firsts(scopes), strict=True))
        return MessageBlock(TracedTable(table), tuple(ports), count)

    def _graph(self, tables: ExampleTables) -> tuple[MessageGraph, Array]:
        """The kernel's graph, and the constant that it leaves out."""
        dtype, constant = tables.constant.dtype, tables.constant
        unary, blocks = tables.zeros(len(self.state_variable)), []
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
                blocks.append(self._block(table, group.scopes, counted))
        for function, allowed in zip(self.network.functions, self._allowed, strict=True):
            table = jnp.where(allowed[..., None], 0, jnp.array(never(dtype), dtype))
            blocks.append(self._block(table, function.scopes))
        every = unary, *(block.table.entries for block in blocks)
        sizes = [jnp.abs(table).max(where=table > never(dtype) / 2, initial=0) for table in every]
        # A message is later subtracted from a sum that holds it, so it outweighs any entry but must not swamp them.
        depth = lax.stop_gradient(jnp.array(sizes)).sum() * _OUTWEIGHS + float(jnp.finfo(dtype).eps) ** -0.5
        least = -jnp.exp2(jnp.ceil(jnp.log2(depth)))  # a power of 2, so that it has no slope in the tables
        copies = np.ones(len(self.network.sizes), dtype)
        return MessageGraph(unary, self.state_variable, copies, tuple(blocks), least), constant

    def _messages(self, tables: ExampleTables, maximise: bool = False) -> Messages:
        return Sweeps(replace(self._graph(tables)[0], maximise=maximise), tables.zeros()).last_two(
            self.steps
        )[1]

    def estimate(self, tables: ExampleTables, guide: ExampleTables | None = None) -> tuple[Array, Drift]:
        """Bethe's estimate, and the messages' drift. They start among the states that a `guide` allows."""
        (graph, constant), zero = self._graph(tables), tables.zeros()
        shunned = None if guide is None else self._graph(guide)[0].unary < never(zero.dtype) / 2
        value, drift = estimate(self.steps, Sweeps(graph, zero, shunned))
        return constant + value, drift

    def log_partition(self, tables: ExampleTables) -> Array:
        return self.estimate(tables)[0]

    def settled(self, tables: ExampleTables) -> Array:
        return self.estimate(tables)[1].most < tuning.LAYER_SETTLED

    def entropy(self, tables: ExampleTables) -> Array:
        """The entropy of each factor's beliefs and each variable's, less what they count twice."""
        graph, messages = self._graph(tables)[0], self._messages(tables)
        beliefs = graph.normalised(graph.beliefs(messages))
        by_state = _entropy_terms(beliefs)
        value = by_state.sum()
        for block, own in zip(graph.blocks, messages, strict=True):
            value += _entropy(block.table, block.offers(beliefs, own))
            value -= sum(port.read(by_state).sum() for port in block.ports)
        return value

    def _beliefs(self, tables: ExampleTables, maximise: bool) -> Array:
        return self._graph(tables)[0].beliefs(self._messages(tables, maximise))

    def _unary_beliefs(self, tables: ExampleTables, count: int, maximise: bool) -> list[Array]:
        beliefs = self._beliefs(tables, maximise)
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
