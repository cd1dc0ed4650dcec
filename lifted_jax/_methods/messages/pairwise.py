"""A pairwise model wired for the message kernel, with each edge pointing at its later end in a peeling order."""

from dataclasses import dataclass, replace

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, groups, join
from lifted_jax._ground.pairwise import Pairwise, peeling_order
from lifted_jax._methods.messages import tables
from lifted_jax._methods.messages.passing import Wiring
from lifted_jax._objectives.factor_tables import Axes, DenseTable, PottsTable
from lifted_jax._objectives.propagation import MessageBlock, MessageGraph, Port
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.padding import pad_last, snug_length
from lifted_jax._solve.beliefs import Layout
from lifted_jax._solve.problem import Workspace

_MOST_BLOCKS = 4  # of shared tables, since each block adds to the time of compiling


@dataclass(frozen=True, eq=False)
class PairwiseWiring(Wiring):
    """The wiring of a pairwise model, padded so that other evidence seldom needs another program.

    The added edges are loops on the last added variable, whose messages never move. Every weight is an array,
    so that plain and reweighted messages share a program too.

    Attributes:
        model: With no zeros.
        ends: The source and the target of each edge.
        edges: Those of each block.
    """

    model: Pairwise
    ends: Ints
    edges: tuple[Ints, ...]

    def by_state(self, array: Floats) -> Floats:
        """An array by state and variable, as one over the kernel's states."""
        return pad_last(array, len(self.graph.copies)).T.ravel()

    def reweighted(self, weight: Floats, rate: Floats) -> "PairwiseWiring":
        """The wiring with a weight on each edge, and a rate for the messages that each variable sends."""
        blocks = []
        for block, edges in zip(self.graph.blocks, self.edges, strict=True):
            length = snug_length(len(edges))
            own = engine.upload(pad_last(weight[edges], length, 1.0))
            rates = engine.upload(list(pad_last(rate[self.ends[::-1, edges]], length)))
            ports = (replace(port, share=own, rate=r) for port, r in zip(block.ports, rates, strict=True))
            blocks.append(replace(block, table=replace(block.table, weight=own), ports=tuple(ports)))
        return replace(self, graph=replace(self.graph, blocks=tuple(blocks)))


def edge_tables(model: Pairwise, template: Ints, turned: Bools) -> list[tuple[Ints, Axes]]:
    """Edges with these templates, in blocks: the places of each block's edges, and their tables.

    A table runs from its edge's first end to the second, unless that is `turned`. One that all of a block's
    edges share is stored once.
    """
    templates, every = model.templates, np.arange(len(template))
    if model.is_potts:
        strength = templates[0, 0] - templates[0, 1]
        return [(every, PottsTable(strength if len(strength) == 1 else strength[template]))]
    turned = turned & (templates != templates.swapaxes(0, 1)).any((0, 1))[template]
    both_ways = np.concatenate([templates, templates.swapaxes(0, 1)], -1) if turned.any() else templates
    kind = template + templates.shape[-1] * turned
    kinds = np.count_nonzero(np.bincount(kind))
    if kinds > (_MOST_BLOCKS if model.states > 2 else 1):
        return [(every, DenseTable(both_ways[..., kind]))]
    return [(edges, DenseTable(both_ways[..., kind[edges[:1]]])) for edges in groups(kind)]


def _wire(work: Workspace, clock: Clock) -> PairwiseWiring:
    model = tables.for_kernels(work, clock)
    rank = peeling_order(model.variables, model.ends)
    turned = rank[model.ends[0]] > rank[model.ends[1]]
    ends = np.where(turned, model.ends[::-1], model.ends)
    states, variables = model.states, snug_length(model.variables + 1)
    nodes = np.arange(variables, dtype=np.int32)
    parts = edge_tables(model, model.template, turned)
    blocks, homes = [], [nodes]
    for edges, table in parts:
        length = snug_length(len(edges))
        real, ones = engine.upload((pad_last(np.ones(len(edges)), length), np.ones(length)))
        entries = table.entries if table.entries.shape[-1] == 1 else pad_last(table.entries, length, 1.0)
        scopes = pad_last(ends[:, edges], length, variables - 1)
        ports = tuple(Port(states, states * scope, share=ones, rate=real) for scope in scopes)
        blocks.append(MessageBlock(replace(table, entries=entries, weight=ones), ports, real))
        homes.append(scopes[0])
    unary, copies = pad_last(model.unary, variables).T.ravel(), pad_last(model.copies, variables)
    first_state = states * np.arange(model.variables)
    return PairwiseWiring(
        graph=engine.upload(MessageGraph(unary, np.repeat(nodes, states), copies, tuple(blocks))),
        constant=tables.kernel_constant(model),
        cost=model.cost,
        links=model.cost,
        degree=model.degrees.max(),
        ground=work.graph(clock),
        node=np.arange(model.variables),
        first_state=first_state,
        layout=Layout(work.ground(clock), first_state),
        homes=join(homes),
        model=model,
        ends=ends,
        edges=tuple(edges for edges, _ in parts),
    )


def wire_pairwise(work: Workspace, clock: Clock) -> PairwiseWiring:
    """The wiring with a weight of 1 on every edge, which a run builds once."""
    return work.once("messages", lambda: _wire(work, clock), shared=False)
