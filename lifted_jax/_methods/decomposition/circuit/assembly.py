"""The circuit of a lifted model's decomposition bound: rows for its members and regions, and their links."""

import math
from typing import Any

import numpy as np

from lifted_jax._arrays import Floats, Ints, Sparse, groups, join, runs, starts
from lifted_jax._lift.lifting import Lifted, Regions, Tree
from lifted_jax._methods.decomposition.assembly import Assembly
from lifted_jax._methods.decomposition.circuit.program import CircuitProgram
from lifted_jax._methods.decomposition.circuit.tree_wiring import wire_tree
from lifted_jax._methods.decomposition.circuit.wiring import CircuitWiring
from lifted_jax._methods.decomposition.separators import Separators


class _Assembler(Separators):
    """Wires each part of a lifted model, as the kinds of its separators require."""

    def __init__(self, lifted: Lifted) -> None:
        super().__init__(lifted)
        self.wiring = CircuitWiring()
        self.tree_entries = np.zeros(0, np.int64)
        self.message_row = np.zeros(len(self.node), np.int64)

    def _add_members(self, univariate: Ints) -> Ints:
        """Adds a row for each member, or for an absorbed one a row that passes on each state."""
        lifted = self.lifted
        sizes = lifted.sizes[lifted.member_node]
        passed = np.zeros(len(sizes), bool)
        passed[self.holder[self.absorbed]] = True
        rows = np.where(passed, sizes, 1)
        fields = np.where(passed, 1, sizes), univariate, np.where(passed, 0.0, lifted.member_copies)
        _, entries = self.wiring.ragged(lifted.unary, *(np.repeat(field, rows) for field in fields))
        self.member_row = starts(rows)  # these are the first rows of all
        return entries

    def _eliminate(self, forms: Ints, separators: Ints, multiplicity: Any = 0.0) -> tuple[Ints, Ints]:
        """Adds the rows that sum one axis of some regions, the last of `forms`."""
        shifted, absorbed = self.shifted[separators], self.absorbed[separators]
        weight = np.where(shifted, -1 - self.weight[separators], self.node[separators])
        rows, entries = self.wiring.rows(forms, weight, multiplicity)
        size = forms.shape[-1]
        flat = entries.reshape(len(separators), -1, size)
        skipped = int(size == 2)  # only the second of two states has a shift
        shifts = self.first_shift[separators[shifted], None, None] + np.arange(size - skipped)
        self.wiring.link(flat[shifted][..., skipped:], -1 - shifts, -1.0)
        holders = self.holder[separators[absorbed]]
        self.wiring.link(flat[absorbed], self.member_row[holders, None, None] + np.arange(size))
        return rows, entries

    def _add_tables(self, regions: Regions) -> None:
        """Adds regions that are tables, summing one axis after another."""
        arity = regions.separators.shape[1]
        forms = regions.tables.transpose(0, *range(arity, 0, -1))
        rows, _ = self._eliminate(forms, regions.separators[:, 0])
        for axis in range(1, arity):
            separators = regions.separators[:, axis]
            multiplicity = 0.0
            if axis == arity - 1:
                sent = self.message[separators]
                self.message_row[separators[sent]] = rows[sent, 0]
                rows, separators, multiplicity = rows[~sent], separators[~sent], regions.multiplicity[~sent]
            if len(rows):
                earlier = rows
                rows, entries = self._eliminate(np.zeros_like(earlier), separators, multiplicity)
                self.wiring.link(entries, earlier)

    def _add_conjunctions(self, regions: Regions) -> None:
        """Adds wide regions. An axis has two rows: the sum so far if all later literals hold, and if one fails."""
        count, width = regions.separators.shape
        holds, fails = 0, 1
        true = self.lifted.separator_role[regions.separators][..., None] == np.arange(2)
        forms = np.zeros((count, width, 2, 2), np.int64)
        forms[:, 0, holds] = regions.tables[:, None] * true[:, 0]
        multiplicity = np.zeros((count * width, 2))
        multiplicity[width - 1 :: width, holds] = regions.multiplicity
        rows, entries = self._eliminate(forms.reshape(-1, 2, 2), regions.separators.ravel(), multiplicity)
        rows = rows.reshape(count, width, 2, 1)[:, :-1]
        entries = entries.reshape(forms.shape)[:, 1:]
        self.wiring.link(entries[:, :, fails], rows[:, :, fails])
        self.wiring.link(entries[:, :, holds], np.where(true[:, 1:], rows[:, :, holds], rows[:, :, fails]))

    def _add_tree(self, tree: Tree) -> tuple[Ints, Floats, Ints]:
        """Adds mini-buckets. Returns each horizontal shift's weight, multiplicity and table size."""
        sizes = self.lifted.sizes.tolist()
        count = len(tree.scopes)
        shapes = np.array([(math.prod(sizes[v] for v in rest), sizes[first]) for first, *rest in tree.scopes])
        first_row, first_entry = np.zeros((2, count), np.int64)
        for alike in groups(shapes):
            forms = np.zeros((len(alike), *shapes[alike[0]]), np.int32)
            rows, entries = self._eliminate(forms, tree.first_separator + alike)
            first_row[alike], first_entry[alike] = rows[:, 0], entries[:, 0, 0]
        self.tree_entries = first_entry
        self.message_row[tree.first_separator + count :] = first_row[tree.last]
        shifts = int(self.first_shift[-1])
        bucket, multiplicity, size = wire_tree(self.wiring, tree, sizes, first_row, first_entry, shifts)
        return self.weight[tree.first_separator + bucket], multiplicity, size

    def _deliver(self, member_entries: Ints) -> tuple[Ints, Ints, Sparse]:
        """Adds shifts and messages to the members. What a node's members share is added up once."""
        lifted, wiring = self.lifted, self.wiring
        common = np.flatnonzero(lifted.common)
        pooled = (lifted.members > 1) & (np.bincount(self.node[common], minlength=len(lifted.sizes)) > 0)
        first_pooled = starts(pooled * lifted.sizes)
        rows, entries = wiring.rows(np.zeros((first_pooled[-1], 1), np.int64), 0)
        member, state = runs(0, lifted.sizes[lifted.member_node])
        node = lifted.member_node[member]
        pool = np.where(pooled[node], first_pooled[node] + state, -1)
        wiring.link(member_entries[pool >= 0], rows[pool[pool >= 0]])
        receivers = join([member_entries, entries])
        unpooled = lifted.first_state[starts(lifted.members)[:-1]]
        by_node = np.where(pooled, len(member_entries) + first_pooled[:-1], unpooled)
        separator, first, count = receptions = self.receptions(by_node)
        item, state = runs(0, self.message[separator] * self.size[separator])
        wiring.link(receivers[first[item] + state], self.message_row[separator[item]] + state, count[item])
        reception = self.reception(receptions, len(receivers))
        shifts = reception.tocoo()
        wiring.link(receivers[shifts.row], -1 - shifts.col, shifts.data)
        return receivers, np.where(pool >= 0, len(member_entries) + pool, -1), reception

    def assemble(self) -> Assembly:
        lifted = self.lifted
        weighting, univariate = self.weighting()
        member_entries = self._add_members(univariate)
        self.wiring.rows(np.array([[lifted.constant]]), 0, 1.0)
        for regions in lifted.regions:
            (self._add_conjunctions if regions.wide else self._add_tables)(regions)
        horizontal = self._add_tree(lifted.tree) if lifted.tree else (join([]),) * 3
        receivers, node_state, reception = self._deliver(member_entries)
        sorted_rows = self.wiring.sorted_rows()
        weight, multiplicity, size = horizontal
        fields = map(np.append, self.shift_fields(), (weight, multiplicity, np.full(len(size), -1), 2 / size))
        program = CircuitProgram(weighting, *fields, sorted_rows=sorted_rows)
        places = sorted_rows.place[receivers], node_state, reception, self.tree_entries
        return Assembly(lifted, program, self.weight, self.first_shift, univariate, *places)


def assemble(lifted: Lifted) -> Assembly:
    return _Assembler(lifted).assemble()
