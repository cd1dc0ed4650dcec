"""Lays a large, regular lifted model out as slabs. Any other is wired into a circuit."""

from dataclasses import dataclass, replace

import numpy as np

from lifted_jax._arrays import Floats, Ints, Sparse, groups, join, runs, starts
from lifted_jax._lift.lifting import Lifted, Regions
from lifted_jax._methods.decomposition.assembly import Assembly
from lifted_jax._methods.decomposition.program import Capacity, DecompositionProgram, Packed
from lifted_jax._methods.decomposition.separators import Separators
from lifted_jax._objectives.slabs import Axis, Delivery, Index, RegionBlock, ShiftBlock, Slabs, Span

# Slabs are compiled for one structure, where a circuit has room for the next few.
_LEAST_ENTRIES = 50_000
_LEAST_PASSING_ENTRIES = 500_000  # of a structure that is yet to be split
_MOST_AXES = 12  # over all shapes, since each adds to the time of compiling
_PADDING = 4  # at most, as a multiple of the true entries
_ROUNDINGS_AN_AXIS = 6
_SPEED = 3  # over a circuit's, for an entry


def suits(lifted: Lifted, finest: bool) -> bool:
    """Whether the model is large, with a few shapes of table, and far from a forest."""
    if lifted.tree or lifted.cost < (_LEAST_ENTRIES if finest else _LEAST_PASSING_ENTRIES):
        return False
    axes = sum(regions.separators.shape[1] for regions in lifted.regions)
    padded = int(lifted.sizes.max()) * len(lifted.member_node)
    if (
        any(regions.wide for regions in lifted.regions)
        or axes > _MOST_AXES
        or padded > _PADDING * lifted.cost
    ):
        return False
    separators = Separators(lifted)
    return (lifted.counts.data > 0).all() and separators.shifted.sum() > separators.absorbed.sum()


@dataclass(frozen=True, eq=False, kw_only=True)
class SlabProgram(DecompositionProgram):
    """A bound as slabs. It has one capacity, with no padding, and numbers its entries as its tables do."""

    slabs: Slabs
    forms: Ints
    roundings: int
    entries: int

    def work(self, width: int, growth: float = 1.0) -> float:
        return self.entries / _SPEED

    def tight_capacity(self) -> Capacity:
        return Capacity(0, 0, 0, 0, 0, *(max(length, 1) for length in self.parameter_counts))

    def capacity(self, previous: Capacity | None = None, growth: float = 1.0) -> Capacity:
        return self.tight_capacity()

    def rounding(self, forms: int) -> tuple[int, Floats]:
        return self.roundings, np.zeros(forms)

    def pack(self, capacity: Capacity) -> Packed:
        slot = np.arange(self.slabs.univariate_entries, dtype=np.int32)
        return Packed(self.around(self.slabs, capacity), self.forms, slot)


def _index(indices: Ints) -> Index:
    return Span(int(indices[0]), len(indices)) if (np.diff(indices) == 1).all() else indices.astype(np.int32)


def _broadcast(numbers: Floats) -> Floats:
    return numbers[:1] if (numbers == numbers[0]).all() else numbers


def _delivery(column: Ints, receiver: Ints, count: Floats) -> Delivery | None:
    return Delivery(_index(column), receiver.astype(np.int32), _broadcast(count)) if len(column) else None


class _SlabSeparators(Separators):
    """The separators, laid out for slabs. None is absorbed, since that would make one region wait for another."""

    def __init__(self, lifted: Lifted) -> None:
        # In the order of their separators, the regions' shifts and weights are mostly consecutive.
        regions = (_chosen(r, np.argsort(r.separators[:, 0], kind="stable")) for r in lifted.regions)
        super().__init__(replace(lifted, regions=tuple(regions)), absorbing=False)
        self.states = int(lifted.sizes.max())
        self.pooled = len(lifted.member_node) > len(lifted.sizes)
        self.column = np.zeros(len(self.node), np.int64)  # of each shifted separator, among those of its size

    def _deliveries(self, separators: Ints) -> tuple[Delivery | None, Delivery | None]:
        """The deliveries to the nodes and to the members, of columns that stand for these separators."""
        common = self.lifted.common[separators]
        column = np.flatnonzero(common)
        further = self.lifted.counts[:, separators].tocoo()
        to_nodes = _delivery(column, self.node[separators[column]], common[column])
        return to_nodes, _delivery(further.col, further.row, further.data)

    def _shift_block(self, separators: Ints) -> ShiftBlock:
        self.column[separators] = np.arange(len(separators))
        entries = runs(self.first_shift[separators], np.diff(self.first_shift)[separators])[1]
        size = int(self.size[separators[0]])
        return ShiftBlock(size, len(separators), _index(entries), *self._deliveries(separators))

    def _block(self, regions: Regions, univariates: int) -> tuple[RegionBlock, Ints]:
        """The block of some regions that all send a message, or that all do not; and its forms."""
        sends = bool(self.message[regions.separators[0, -1]])
        shifted = regions.separators.T[:-1] if sends else regions.separators.T
        axes = tuple(Axis(_index(self.column[s]), _index(univariates + self.weight[s])) for s in shifted)
        shared = bool((regions.tables == regions.tables[0]).all())
        deliveries = self._deliveries(regions.separators[:, -1]) if sends else (None, None)
        block = RegionBlock(regions.tables.shape[1:], shared, axes, regions.multiplicity, *deliveries)
        return block, regions.tables[0] if shared else np.moveaxis(regions.tables, 0, -1)

    def _reception(self) -> tuple[Ints, Ints, Sparse]:
        """An `Assembly`'s entries for beliefs, each member's states among its node's, and what each receives."""
        lifted = self.lifted
        member, state = runs(0, lifted.sizes[lifted.member_node])
        members, nodes = len(lifted.member_node), len(lifted.sizes)
        entries = state * members + member
        first_of_node = lifted.first_state
        node_state = np.full(len(entries), -1)
        if self.pooled:
            first_of_node = len(entries) + starts(lifted.sizes)
            node_state = first_of_node[lifted.member_node[member]] + state
            node, state = runs(0, lifted.sizes)
            entries = np.append(entries, self.states * members + state * nodes + node)
        return entries, node_state, self.reception(self.receptions(first_of_node), len(entries))

    def assemble(self) -> Assembly:
        lifted = self.lifted
        weighting, univariate = self.weighting()
        shifted = np.flatnonzero(self.shifted)
        shift_blocks = tuple(self._shift_block(shifted[alike]) for alike in groups(self.size[shifted]))
        blocks, block_forms = zip(
            *(
                self._block(_chosen(regions, alike), len(weighting.univariate_node))
                for regions in lifted.regions
                for alike in groups(self.message[regions.separators[:, -1]])
            ),
            strict=True,
        )
        sizes = lifted.sizes[lifted.member_node]
        slabs = Slabs(
            states=self.states,
            nodes=len(lifted.sizes),
            fixed=False,
            blocks=blocks,
            shift_blocks=shift_blocks,
            member_node=lifted.member_node.astype(np.int32) if self.pooled else None,
            member_size=_broadcast(sizes).astype(np.int32),
            member_weight=_index(univariate),
            copies=lifted.member_copies,
        )
        entries, node_state, reception = self._reception()
        own_forms = np.zeros(slabs.univariate_entries, np.int32)
        own_forms[entries[: len(lifted.unary)]] = lifted.unary
        fan_in = np.bincount(self.node).max() + np.diff(lifted.counts.indptr).max()
        program = SlabProgram(
            weighting,
            *self.shift_fields(),
            slabs=slabs,
            forms=join([own_forms, np.array(lifted.constant), *block_forms], np.int32),
            roundings=int(fan_in) + _ROUNDINGS_AN_AXIS * (2 + max(len(block.shape) for block in blocks)),
            entries=lifted.cost,
        )
        places = entries, node_state, reception, np.zeros(0, np.int64)
        return Assembly(lifted, program, self.weight, self.first_shift, univariate, *places)


def _chosen(regions: Regions, rows: Ints) -> Regions:
    fields = regions.tables, regions.separators, regions.multiplicity, regions.template, regions.joinable
    return Regions(*(field[rows] for field in fields), wide=False)  # pyright: ignore


def lay_out(lifted: Lifted) -> Assembly:
    return _SlabSeparators(lifted).assemble()
