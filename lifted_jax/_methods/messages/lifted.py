"""Lifted models wired for the message kernel. A node has one member, since a colouring that gave up is discrete."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, classes, grid, join, runs, starts, totals
from lifted_jax._errors import too_many_entries
from lifted_jax._ground.graph import Graph, Kind
from lifted_jax._lift.colouring import stable_colouring
from lifted_jax._lift.lifting import Lifted, Regions, lift
from lifted_jax._methods.messages.passing import Wiring
from lifted_jax._numerics import floored
from lifted_jax._objectives.factor_tables import ConjunctionTable, CountTable, DenseTable, RaggedTable
from lifted_jax._objectives.propagation import MessageBlock, MessageGraph, Port
from lifted_jax._runtime import engine
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.beliefs import Layout
from lifted_jax._solve.problem import Workspace

KINDS = frozenset({Kind.CONJUNCTION, Kind.COUNT})  # of the blocks that are never written out as tables

_DEFAULT_ENTRIES = 20_000_000  # in the lifted model, unless the user gives a limit
_MOST_LINKS = 400_000_000  # in a sweep, which cannot be interrupted
_FLOOR_TERMS = 1000  # whose gains a zero outweighs
# A shape gets a dense block, which is quicker to run and slower to compile, if it has few axes, this many
# entries, and this share of all the entries. The other shapes make one ragged block.
_DENSE_ARITY, _DENSE_ENTRIES, _DENSE_SHARE = 3, 20_000, 0.2


class _Factors(NamedTuple):
    """Regions of one shape: their tables of forms, their nodes, and how many factors each stands for."""

    tables: Ints
    scopes: Ints
    multiplicity: Floats


class _Wide(NamedTuple):
    """Counts or conjunctions of one length, with the state of each axis that counts."""

    factors: _Factors
    literals: Ints

    @staticmethod
    def of(factors: _Factors, regions: Regions, lifted: Lifted, allowed: Bools) -> "_Wide":
        if not regions.are_counts:
            return _Wide(factors, lifted.separator_role[regions.separators])
        # The work follows the tables' length, so they end just after the last count that is allowed.
        length = np.flatnonzero(allowed[factors.tables].any(0)).max(initial=0) + 2
        return _Wide(factors._replace(tables=factors.tables[:, :length]), np.ones_like(factors.scopes))


class _Nodes(NamedTuple):
    sizes: Ints
    first_state: Ints
    copies: Floats

    def counts(self, factors: _Factors) -> Floats:
        """How many edges of each axis of each region one of its node's variables has."""
        return factors.multiplicity[:, None] / self.copies[factors.scopes]


def _dense(factors: _Factors, nodes: _Nodes) -> MessageBlock:
    tables = factors.tables[:1] if (factors.tables == factors.tables[0]).all() else factors.tables
    firsts = nodes.first_state[factors.scopes.T].astype(np.int32, order="C")
    ports = tuple(map(Port, tables.shape[1:], firsts, np.ascontiguousarray(nodes.counts(factors).T)))
    return MessageBlock(
        DenseTable(np.ascontiguousarray(np.moveaxis(tables, 0, -1))), ports, factors.multiplicity
    )


def _wide(parts: list[_Wide], nodes: _Nodes) -> MessageBlock:
    def stacked(arrays: list[np.ndarray], **padding: Any) -> np.ndarray:
        width = max(array.shape[1] for array in arrays)
        return np.vstack(
            [np.pad(own, [(0, 0), (0, width - own.shape[1])], **padding) for own in arrays]
        ).T.copy()

    shapes, literals = map(list, zip(*parts, strict=True))
    literals, tables = stacked(literals, constant_values=-1), [factors.tables for factors in shapes]
    # A table's last entry is a zero, or else no greater count can be reached, so it serves as padding.
    table = (
        CountTable(stacked(tables, mode="edge"), literals)
        if tables[0].ndim > 1
        else ConjunctionTable(join(tables), literals)
    )
    first = nodes.first_state[stacked([factors.scopes for factors in shapes], mode="edge")].astype(np.int32)
    port = Port(2, first, stacked(list(map(nodes.counts, shapes))))
    return MessageBlock(table, (port,), join((factors.multiplicity for factors in shapes), np.float64))


def _ragged(shapes: list[_Factors], nodes: _Nodes) -> MessageBlock:
    edge_node = join(factors.scopes for factors in shapes)
    slot_edge, slot_state = runs(nodes.first_state[edge_node], nodes.sizes[edge_node])
    first_slot = starts(nodes.sizes[edge_node])
    entries, slots = [], []
    entry = edge = 0
    for tables, scopes, _ in shapes:
        slots.append(
            first_slot[edge : edge + scopes.size].reshape(len(scopes), 1, -1) + grid(tables.shape[1:])
        )
        entries.append(np.repeat(entry + np.arange(tables.size), scopes.shape[1]))
        entry, edge = entry + tables.size, edge + scopes.size
    sizes = join(np.full(len(tables), tables[0].size) for tables, _, _ in shapes)
    table = RaggedTable(
        entries=join(factors.tables for factors in shapes),
        entry_factor=runs(0, sizes)[0].astype(np.int32),
        link_entry=join(entries, np.int32),
        link_slot=join(slots, np.int32),
        slot_edge=slot_edge.astype(np.int32),
        factors=len(sizes),
    )
    port = Port(1, slot_state.astype(np.int32), join(map(nodes.counts, shapes), np.float64)[slot_edge])
    return MessageBlock(table, (port,), join((factors.multiplicity for factors in shapes), np.float64))


@dataclass(frozen=True, eq=False)
class WiringPlan:
    """Lifted models side by side, whose estimate is the sum of theirs, each times its number of repeats.

    Attributes:
        graph: Its tables hold forms, which are numbered through the models.
        is_used: For each form, whether a table holds it.
        homes, links, degree: As in a `Wiring`.
    """

    graph: MessageGraph
    is_used: Bools
    homes: Ints
    links: int
    degree: float

    def floored(self, potentials: Any, xp: Any = np) -> Any:
        """The potentials that the tables hold, with no zeros. `xp` is NumPy or jax.numpy."""
        return floored(xp.where(self.is_used, potentials, 0.0), _FLOOR_TERMS, xp)

    @staticmethod
    def of(models: Sequence[tuple[Lifted, float]], allowed: Bools) -> "WiringPlan":
        """The plan for any potentials in which only the `allowed` forms can be above -inf."""
        by_shape, by_width, unary = defaultdict(list), defaultdict(list), []
        form = node = 0
        for lifted, repeats in models:
            unary.append(form + lifted.unary)
            for regions in lifted.regions:
                scopes = node + lifted.separator_node[regions.separators]
                factors = _Factors(form + regions.tables, scopes, repeats * regions.multiplicity)
                if regions.wide:
                    # Factors of about one length are padded to share a block.
                    key = regions.are_counts, scopes.shape[1].bit_length()
                    by_width[key].append(_Wide.of(factors, regions, lifted, allowed))
                else:
                    by_shape[regions.tables.shape[1:]].append(factors)
            form, node = form + lifted.forms.shape[0], node + len(lifted.sizes)
        shapes = [_Factors(*map(np.concatenate, zip(*parts, strict=True))) for parts in by_shape.values()]
        sizes = join(lifted.sizes for lifted, _ in models)
        copies = join((repeats * lifted.member_copies for lifted, repeats in models), np.float64)
        nodes = _Nodes(sizes, starts(sizes), copies)

        least = max(_DENSE_ENTRIES, _DENSE_SHARE * sum(factors.tables.size for factors in shapes))
        dense, others = [], []
        for factors in shapes:
            is_dense = factors.scopes.shape[1] <= _DENSE_ARITY and factors.tables.size >= least
            (dense if is_dense else others).append(factors)
        blocks = [_dense(factors, nodes) for factors in dense] + ([_ragged(others, nodes)] if others else [])
        blocks += [_wide(parts, nodes) for parts in by_width.values()]
        shapes = dense + others + [wide.factors for parts in by_width.values() for wide in parts]
        links = sum(factors.tables.size * factors.scopes.shape[1] for factors in shapes)
        if links > _MOST_LINKS:
            raise too_many_entries(links, _MOST_LINKS)

        is_used = np.zeros(form, bool)
        for forms in (*unary, *(factors.tables for factors in shapes)):
            is_used[forms] = True
        edge_node, counts = join(own.scopes for own in shapes), join(map(nodes.counts, shapes), np.float64)
        return WiringPlan(
            graph=MessageGraph(join(unary), runs(0, sizes)[0].astype(np.int32), copies, tuple(blocks)),
            is_used=is_used,
            homes=join([np.arange(node), *(factors.scopes[:, 0] for factors in shapes)]),
            links=links,
            degree=totals(edge_node, counts, node).max(initial=0.0),
        )


def stably_lifted(work: Workspace, clock: Clock) -> tuple[Graph, Lifted, Ints]:
    """The ground graph, its lifting by the stable colouring, and each variable's node."""
    graph = work.graph(clock, KINDS)
    node = stable_colouring(graph, classes(np.column_stack([graph.kinds, graph.sizes]))[1], clock)
    limit = work.problem.max_entries or _DEFAULT_ENTRIES
    lifted, member = lift(graph, node, limit=limit)
    if lifted.cost > limit:
        raise too_many_entries(lifted.cost, limit)
    clock.check()
    return graph, lifted, member


@dataclass(frozen=True, eq=False)
class LiftedWiring(Wiring):
    """A wiring in which the variables of a node share their messages, with the lifted model that it came from."""

    lifted: Lifted


def _for_dual(graph: MessageGraph) -> MessageGraph:
    """The graph at weight 0, with each variable's belief shared equally among its edges."""
    degrees = np.zeros(len(graph.unary))
    for port in (port for block in graph.blocks for port in block.ports):
        states, counts = np.broadcast_arrays(port.first + port.offsets, np.asarray(port.count))
        degrees += totals(states.ravel(), counts.ravel(), len(degrees))
    blocks = (
        replace(block, ports=tuple(replace(port, share=1 / degrees[port.first]) for port in block.ports))
        for block in graph.blocks
    )
    return replace(graph, blocks=tuple(blocks), maximise=True)


def wire_lifted(work: Workspace, clock: Clock, dual: bool = False) -> LiftedWiring:
    """The model wired for sum-product, or for descent on its MAP `dual`."""
    graph, lifted, node = stably_lifted(work, clock)
    potentials = work.potentials(graph)
    plan = WiringPlan.of([(lifted, 1.0)], potentials > -math.inf)
    filled = plan.graph.filled(plan.floored(potentials))
    # The variables that stand in for counts are not those of the graph that other solvers see.
    shared = len(node) if graph is work.graph(clock) else len(work.stated(clock).sizes)
    return LiftedWiring(
        graph=engine.upload(_for_dual(filled) if dual else filled),
        constant=float(potentials[lifted.constant]),
        cost=lifted.cost,
        links=plan.links,
        degree=plan.degree,
        ground=graph,
        first_state=lifted.first_state[node],
        layout=Layout(work.ground(clock), lifted.first_state[node[:shared]]),
        node=node,
        homes=plan.homes,
        lifted=lifted,
    )
