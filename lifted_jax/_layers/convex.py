"""An upper bound on a layer's ln Z that is convex in the tables, and holds after any number of sweeps.

It is Hölder's inequality in Finner's form: each factor is summed with a weight, and the weights at each variable add
up to at most 1. The message kernel's Bethe formula is that bound once each factor's share is its weight.

Messages are slow to enforce that few of many literals hold. So each such *quota* also has a Lagrange multiplier, which
shifts its literals' scores. Its update is iterative scaling: on a permutation, Sinkhorn's of the rows and columns.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from lifted_jax._layers.bethe import Sweeps
from lifted_jax._layers.cliques import HardRules
from lifted_jax._layers.propagation import LayerPropagation
from lifted_jax._layers.sources import ExampleTables
from lifted_jax._objectives.factor_tables import ByPort, CountTable, FactorTable
from lifted_jax._objectives.propagation import RATE, ByState, MessageGraph, Messages, Port, bethe, sweep
from lifted_jax._program.traced.arrays import log_sum, never
from lifted_jax._solve import tuning

_LEAST_WEIGHT = 1e-6  # by which the stand-in for -inf may be multiplied


class _Weighted(FactorTable):
    """Tables of any kind, with each sum as the power sum w ln Σ exp(x / w)."""

    plain: FactorTable
    weight: Array

    def _scaled(self, offers: ByPort) -> tuple[FactorTable, ByPort]:
        """XLA may round a quotient in two ways, which the exponential of a huge one would not survive.

        So a very low offer is raised, which can only raise the bound, and the stand-in for -inf is kept as it is.
        """
        nothing, lowest = never(self.weight.dtype), -(float(jnp.finfo(self.weight.dtype).eps) ** -0.75)
        entries = jnp.where(self.entries < nothing / 2, nothing, self.entries / self.weight)
        scaled = [
            jnp.where(own < nothing * _LEAST_WEIGHT, nothing, (own / self.weight).clip(lowest))
            for own in offers
        ]
        return replace(self.plain, entries=entries), scaled

    def messages(self, offers: ByPort, maximise: bool) -> ByPort:
        table, offers = self._scaled([own - lax.stop_gradient(own).max(0) for own in offers])
        return [self.weight * own for own in table.messages(offers, maximise)]

    def totals(self, offers: ByPort, maximise: bool) -> Array:
        table, offers = self._scaled(offers)
        return self.weight * table.totals(offers, maximise)


def _weighted(graph: MessageGraph, zeros: ByState) -> MessageGraph:
    """The graph in which each factor's weight is 1 over the most factors that any of its variables has."""
    degrees, blocks = zeros, []
    for port in (port for block in graph.blocks for port in block.ports):
        degrees = degrees.at[port.first].add(1 if port.count is None else port.count)
    for block in graph.blocks:
        ends = jnp.concatenate([jnp.atleast_2d(degrees[port.first]) for port in block.ports])
        weight = 1 / ends.max(0).clip(1)
        # A factor's messages all answer the same disagreement, so together they would overshoot.
        rate = np.asarray(min(1, 2 / len(ends)), zeros.dtype)
        ports = tuple(replace(port, share=weight, rate=rate) for port in block.ports)
        blocks.append(replace(block, table=_Weighted(block.table.entries, block.table, weight), ports=ports))
    # The terms of the bound cancel the messages, so a huge mask's would leave nothing but rounding.
    return replace(
        graph,
        blocks=tuple(blocks),
        least=np.asarray(-(jnp.finfo(zeros.dtype).eps ** -tuning.LAYER_DEPTH), zeros.dtype),
    )


class _Quotas(NamedTuple):
    """Constraints that from `least` to `most` of some literals hold. The port's edges are by member and quota."""

    port: Port
    least: Array
    most: Array
    is_member: Array

    def read(self, by_state: ByState, blank: float | Array) -> Array:
        return jnp.where(self.is_member, self.port.read(by_state)[0], blank)

    def add(self, by_state: ByState, by_edge: Array) -> ByState:
        return self.port.add(by_state, jnp.where(self.is_member, by_edge, 0)[None])

    def moved(self, multipliers: Array, beliefs: ByState, rate: Array) -> Array:
        """A step of scaling. A multiplier is positive against too many literals, and negative against too few."""
        load = log_sum(self.read(beliefs, never(beliefs.dtype))).clip(-tuning.LAYER_LONGEST_SCALING)
        # A quota of none is approached as one of very few.
        down, up = (
            multipliers + rate * (load - jnp.log(own.clip(np.exp(-tuning.LAYER_LONGEST_SCALING))))
            for own in (self.most, self.least)
        )
        return down.clip(0) + jnp.where(self.least > 0, up.clip(None, 0), 0)


class Shifts(NamedTuple):
    """The parameters of the bound: the factors' messages, and the quotas' multipliers."""

    messages: Messages
    multipliers: list[Array]


class Bound(NamedTuple):
    """The bound for one example. With its shifts held, a label can only lower it."""

    graph: MessageGraph
    quotas: list[_Quotas]
    constant: Array
    is_possible: Array

    def _shifted(self, multipliers: list[Array]) -> MessageGraph:
        unary = self.graph.unary
        for quotas, own in zip(self.quotas, multipliers, strict=True):
            unary = quotas.add(unary, -own)
        return replace(self.graph, unary=unary)

    def beliefs(self, shifts: Shifts) -> ByState:
        """The variables' log beliefs, normalised."""
        return self.graph.normalised(self._shifted(shifts.multipliers).beliefs(shifts.messages))

    def _scaled(self, shifts: Shifts, rates: list[Array]) -> Shifts:
        beliefs, each = self.beliefs(shifts), zip(self.quotas, shifts.multipliers, rates, strict=True)
        return shifts._replace(multipliers=[quotas.moved(own, beliefs, rate) for quotas, own, rate in each])

    def _rates(self) -> list[Array]:
        """Quotas that share a literal share its step, as in generalised iterative scaling."""
        shared = jnp.zeros_like(self.graph.unary)
        for quotas in self.quotas:
            shared = quotas.add(shared, jnp.ones((), shared.dtype))
        return [tuning.LAYER_SCALING_RATE / quotas.read(shared, 0).max(0).clip(1.5) for quotas in self.quotas]

    def _stepped(self, shifts: Shifts, rates: list[Array]) -> Shifts:
        if self.quotas:
            shifts = lax.fori_loop(0, tuning.LAYER_SCALINGS, lambda _, own: self._scaled(own, rates), shifts)
        return shifts._replace(messages=sweep(shifts.messages, self._shifted(shifts.multipliers), RATE))

    def solved(self, steps: int, zero: Array) -> Shifts:
        multipliers = [jnp.broadcast_to(zero, own.port.shape[2:]) for own in self.quotas]
        start, rates = Shifts(Sweeps(self.graph, zero).start, multipliers), self._rates()
        step = jax.checkpoint(lambda own, _: (self._stepped(own, rates), None), prevent_cse=False)
        return lax.scan(step, start, length=steps)[0]

    def value(self, shifts: Shifts) -> Array:
        value, terms, _ = bethe(shifts.messages, self._shifted(shifts.multipliers))
        for quotas, own in zip(self.quotas, shifts.multipliers, strict=True):
            value += (own * jnp.where(own > 0, quotas.most, quotas.least)).sum()
        nothing = never(value.dtype)
        is_possible = self.is_possible & ~(terms.min(initial=0) < nothing * _LEAST_WEIGHT)
        return self.constant + jnp.where(is_possible, value, nothing)

    def drift(self, shifts: Shifts) -> Array:
        """The most that one more step would move a probability."""
        after = self.beliefs(self._stepped(shifts, self._rates()))
        return jnp.abs(jnp.exp(after) - jnp.exp(self.beliefs(shifts))).max()

    def entropy(self, shifts: Shifts) -> Array:
        """The bound less the mean score, which is its derivative along the tables."""

        def value(unary: ByState, entries: list[Array]) -> Array:
            pairs = zip(self.graph.blocks, entries, strict=True)
            blocks = tuple(replace(block, table=replace(block.table, entries=own)) for block, own in pairs)
            graph = replace(self.graph, unary=unary, blocks=blocks)
            return self._replace(graph=graph, constant=jnp.zeros_like(self.constant)).value(shifts)

        tables = self.graph.unary, [block.table.entries for block in self.graph.blocks]
        scores = jax.tree.map(lambda own: jnp.where(own > never(own.dtype) / 2, own, 0), tables)
        total, mean = jax.jvp(value, tables, scores)
        return jnp.where(total < never(total.dtype) / 2, 0, total - mean)


def _cliques(sweeps: LayerPropagation, constraints: HardRules, tables: ExampleTables) -> list[_Quotas]:
    """The cliques as quotas. They lapse if an example's tables lack the model's zeros."""
    network, zero = sweeps.network, tables.zeros()
    holds, is_present = jnp.ones((), bool), jnp.ones(len(network.sizes), bool)
    for number, is_zero in constraints.zeros.items():
        holds &= jnp.all(tables.tables[number] < never(zero.dtype) / 2, where=is_zero)  # pyright: ignore
        if (counted := tables.counted[number]) is not None:
            # Every pair among the variables that are left has its factor.
            scopes = network.groups[number].scopes.astype(np.int32)
            is_met = tables.zeros(len(is_present)).at[scopes].add(counted[:, None].astype(zero.dtype)) > 0
            is_present &= is_met | ~np.isin(np.arange(len(is_present)), scopes)
    return [
        _Quotas(Port(1, own), zero, zero + 1, holds & is_present[sweeps.state_variable[own]])
        for own in constraints.cliques
    ]


def _counts(graph: MessageGraph) -> list[_Quotas]:
    """The range that each count allows, as a quota."""
    found = []
    for block in (block for block in graph.blocks if isinstance(block.table, CountTable)):
        entries, (port,) = block.table.entries, block.ports
        allowed = entries > never(entries.dtype) / 2
        least, most = allowed.argmax(0), len(allowed) - 1 - allowed[::-1].argmax(0)
        binds = (least > 0) | (most < len(port.first))
        found.append(
            _Quotas(Port(1, port.first + 1), least.astype(entries.dtype), most.astype(entries.dtype), binds)
        )
    return found


def _propagated(graph: MessageGraph, every: list[_Quotas]) -> tuple[MessageGraph, Array]:
    """The graph without the other literals of each quota that sure ones fill, and whether none is overfilled."""
    nothing, unary = never(graph.unary.dtype), graph.unary
    is_open = (unary > nothing / 2).astype(unary.dtype)
    choices = jax.ops.segment_sum(is_open, graph.state_variable, len(graph.copies))[graph.state_variable]
    is_sure, is_possible = jnp.where(choices == 1, is_open, 0), jnp.ones((), bool)
    for quotas in every:
        sure = quotas.read(is_sure, 0)
        is_possible &= ((sure.sum(0) <= quotas.most) & (quotas.read(is_open, 0).sum(0) >= quotas.least)).all()
        unary = quotas.add(unary, jnp.where((sure.sum(0) >= quotas.most) & (sure == 0), nothing, 0))
    return replace(graph, unary=unary), is_possible


def bound(sweeps: LayerPropagation, constraints: HardRules, tables: ExampleTables) -> Bound:
    """The bound on the graph that belief propagation would sweep."""
    kept = [None if n in constraints.absorbed else own for n, own in enumerate(tables.tables)]
    graph, constant = sweeps._graph(tables._replace(tables=kept))
    quotas = _cliques(sweeps, constraints, tables) + _counts(graph)
    if constraints.counts:
        graph = replace(graph, unary=graph.unary.at[constraints.idle].set(never(constant.dtype)))
    for literals, *limits in constraints.counts:
        least, most = jnp.array(limits, constant.dtype)
        quotas.append(_Quotas(Port(1, literals), least, most, jnp.ones((), bool)))
    graph, is_possible = _propagated(graph, quotas)
    return Bound(_weighted(graph, jnp.zeros_like(graph.unary)), quotas, constant, is_possible)
