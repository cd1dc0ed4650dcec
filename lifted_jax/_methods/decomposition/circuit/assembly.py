"""The circuit of a lifted model's decomposition bound.

Each separator is one of three things:

- A *message*: the last axis of its region, in a strictly later node. It needs no parameter.
- *Absorbed*: its variables have no other separator but messages, so they are summed exactly there.
- *Shifted*: it has a shift, and a weight that it shares with the region's other axes in that node.
  Their order among themselves varies from factor to factor, and equal weights make that immaterial.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lifted_jax._arrays import (
    Bools,
    Floats,
    Ints,
    Sparse,
    classes,
    groups,
    join,
    runs,
    starts,
    summed,
    totals,
)
from lifted_jax._lift.lifting import Lifted, Regions, Tree
from lifted_jax._methods.decomposition.circuit.program import Program
from lifted_jax._methods.decomposition.circuit.tree_wiring import wire_tree
from lifted_jax._methods.decomposition.circuit.wiring import Wiring
from lifted_jax._objectives.decomposition import Weighting


@dataclass(frozen=True, eq=False)
class Assembly:
    lifted: Lifted
    program: Program
    weight: Ints  # of each separator, or -1 if it is not shifted
    first_shift: Ints
    member_spare: Ints
    belief_entries: Ints  # for the members' states, then for the states of nodes with several
    node_state: Ints  # where each member's state has its node's, in that list, or -1
    reception: Sparse  # how many times each of those states receives each shift
    tree_entries: Ints  # each mini-bucket's first, as numbered while wiring

    @property
    def member_entries(self) -> Ints:
        return self.belief_entries[: len(self.node_state)]

    def marginals(
        self,
        beliefs: Any,
        mismatch: Any,
        spare: Any,
        free: Any,
        xp: Any = np,
        times: Callable = operator.matmul,
    ) -> Any:
        """Each member's beliefs in all its terms, averaged by weight. They agree at the optimum.

        `xp` is NumPy or jax.numpy, and `times` multiplies a sparse matrix by one of its vectors.
        """
        lifted, shifts, states = self.lifted, self.first_shift[-1], len(self.node_state)
        member = np.repeat(np.arange(len(lifted.member_node)), np.diff(lifted.first_state))
        by_member = summed(member, np.arange(states), np.ones(states), (len(lifted.member_node), states))

        def normalise(mass: Any) -> Any:
            mass = xp.maximum(mass, 0.0) + 1e-300
            return mass / times(by_member, mass)[member]

        multiplicity, weight = (
            self.program.shift_multiplicity[:shifts],
            free[self.program.shift_weight[:shifts]],
        )
        in_regions = (
            times(self.reception.T, beliefs[self.belief_entries]) - mismatch[:shifts]
        ) / multiplicity
        received, total = (xp.append(times(self.reception, a), 0.0) for a in (weight * in_regions, weight))
        received, total = (a[:states] + a[self.node_state] for a in (received, total))
        # Only the second of two states has a shift.
        first = (lifted.sizes[lifted.member_node] == 2)[member] & (np.diff(member, prepend=-1) != 0)
        received = xp.where(first, xp.roll(total - received, -1), received)
        return normalise(
            normalise(beliefs[self.member_entries]) * spare[self.member_spare[member]] + received
        )


class _Assembler:
    def __init__(self, lifted: Lifted) -> None:
        self.lifted, self.wiring = lifted, Wiring()
        self.node, self.counts = lifted.separator_node, lifted.counts.tocoo()
        self.size = lifted.sizes[self.node]
        self.first_member = starts(lifted.members)
        self.message = np.zeros(len(self.node), bool)
        for regions in lifted.regions:
            if not regions.wide:
                before, last = regions.separators[:, -2:].T
                self.message[last] = self.node[before] < self.node[last]
        if lifted.tree:
            self.message[lifted.tree.first_separator + len(lifted.tree.scopes) :] = True
        if lifted.forms[:, [-1]].nnz:
            # A message can hold the stand-in for log 0, and taking that out again would lose all precision.
            self.message[self.counts.col[self.counts.data < 0]] = False
        self.load = self._by_member(1.0 * ~self.message)
        self.absorbed, self.holder = self._absorption()
        self.shifted = ~self.message & ~self.absorbed
        self.first_shift = starts(self.shifted * np.where(self.size == 2, 1, self.size))
        self.weight, self.weight_node = self._number_weights()
        self.tree_entries = np.zeros(0, np.int64)
        self.message_row = np.zeros(len(self.node), np.int64)

    def _by_member(self, amounts: Floats) -> Floats:
        """For each member, the sum over its separators."""
        lifted = self.lifted
        common = totals(self.node, lifted.common * amounts, len(lifted.sizes))
        return common[lifted.member_node] + lifted.counts @ amounts

    def _absorption(self) -> tuple[Bools, Ints]:
        """Which separators are absorbed, and the one member of each."""
        lifted, counts = self.lifted, self.counts
        # A member's own count adds it to those that have the separator, or cancels the common count.
        common = lifted.common != 0
        change = 1.0 * (lifted.common[counts.col] + counts.data != 0) - common[counts.col]
        members, first = lifted.members[self.node], self.first_member[self.node]
        holders = common * members + totals(counts.col, change, len(self.node))
        holder = common * members * (first + (members - 1) / 2) + totals(
            counts.col, change * counts.row, len(self.node)
        )
        shared = np.zeros(len(lifted.sizes), bool)
        shared[self.node[~self.message & (holders != 1)]] = shared[lifted.member_node[self.load > 1]] = True
        return ~self.message & ~shared[self.node], holder.astype(np.int64)

    def _number_weights(self) -> tuple[Ints, Ints]:
        weight, nodes, count = np.full(len(self.node), -1), [], 0
        for regions in self.lifted.regions:
            node, shifted = self.node[regions.separators], self.shifted[regions.separators]
            new = shifted & (np.diff(node, prepend=-1) != 0)
            weight[regions.separators[shifted]] = (count + np.cumsum(new).reshape(new.shape) - 1)[shifted]
            nodes.append(node[new])
            count += len(nodes[-1])
        joined = np.flatnonzero(self.shifted & (weight < 0))
        weight[joined] = count + np.arange(len(joined))
        return weight, join([*nodes, self.node[joined]])

    def _weighting(self, multiplicity: Floats) -> tuple[Weighting, Ints]:
        """The weighting, and each member's spare weight."""
        lifted, nodes = self.lifted, len(self.lifted.sizes)
        listed = self.shifted[self.counts.col]
        member, separator, count = (a[listed] for a in (self.counts.row, self.counts.col, self.counts.data))
        regular = np.bincount(self.node[separator], minlength=nodes) == 0
        own = np.bincount(member, minlength=len(lifted.member_node)) > 0
        spare = np.where(own, nodes + np.cumsum(own) - 1, lifted.member_node)
        common = totals(self.weight[self.shifted], lifted.common[self.shifted], len(self.weight_node))
        spare_node = join([np.arange(nodes), lifted.member_node[own]])
        degree = np.zeros(nodes)
        np.maximum.at(degree, lifted.member_node, self.load)
        by_node = regular, totals(lifted.member_node, lifted.member_copies, nodes)
        total = totals(self.weight[self.shifted], multiplicity[self.shifted], len(self.weight_node))
        by_weight = self.weight_node, common, 1 / (1 + degree[self.weight_node]), total
        return Weighting(
            spare_node, *by_node, *by_weight, spare[member], self.weight[separator], count
        ), spare

    def _add_members(self, spare: Ints) -> Ints:
        """Adds a row for each member, or for an absorbed one a row that passes on each state."""
        lifted = self.lifted
        sizes, passed = lifted.sizes[lifted.member_node], np.zeros(len(lifted.member_node), bool)
        passed[self.holder[self.absorbed]] = True
        rows = np.where(passed, sizes, 1)
        fields = np.where(passed, 1, sizes), spare, np.where(passed, 0.0, lifted.member_copies)
        _, entries = self.wiring.ragged(lifted.unary, *(np.repeat(field, rows) for field in fields))
        self.member_row = starts(rows)  # these are the first rows of all
        return entries

    def _eliminate(
        self, forms: Ints, separators: Ints, multiplicity: Floats | float = 0.0
    ) -> tuple[Ints, Ints]:
        """Adds the rows that sum one axis of some regions, the last of `forms`."""
        weight = np.where(self.shifted[separators], -1 - self.weight[separators], self.node[separators])
        rows, entries = self.wiring.rows(forms, weight, multiplicity)
        size = forms.shape[-1]
        flat, states = entries.reshape(len(separators), -1, size), np.arange(size)
        shifted, absorbed = self.shifted[separators], self.absorbed[separators]
        first, skipped = self.first_shift[separators[shifted], None, None], int(size == 2)
        self.wiring.link(flat[shifted][..., skipped:], -1 - first - states[: size - skipped], -1.0)
        self.wiring.link(
            flat[absorbed], self.member_row[self.holder[separators[absorbed]], None, None] + states
        )
        return rows, entries

    def _add_tables(self, regions: Regions) -> None:
        arity = regions.separators.shape[1]
        forms = regions.tables.transpose(0, *range(arity, 0, -1))
        rows, _ = self._eliminate(forms, regions.separators[:, 0])
        for axis in range(1, arity):
            separators, multiplicity = regions.separators[:, axis], 0.0
            if axis == arity - 1:
                sent = self.message[separators]
                self.message_row[separators[sent]] = rows[sent, 0]
                rows, separators, multiplicity = rows[~sent], separators[~sent], regions.multiplicity[~sent]
            if len(rows):
                earlier, (rows, entries) = (
                    rows,
                    self._eliminate(np.zeros_like(rows), separators, multiplicity),
                )
                self.wiring.link(entries, earlier)

    def _add_conjunctions(self, regions: Regions) -> None:
        """Two rows an axis: the sum so far if all later literals hold, and if one fails."""
        count, width = regions.separators.shape
        holds, fails = 0, 1
        true = self.lifted.separator_role[regions.separators][..., None] == np.arange(2)
        forms, multiplicity = np.zeros((count, width, 2, 2), np.int64), np.zeros((count, width, 2))
        forms[:, 0, holds] = regions.tables[:, None] * true[:, 0]
        multiplicity[:, -1, holds] = regions.multiplicity
        rows, entries = self._eliminate(
            forms.reshape(-1, 2, 2), regions.separators.ravel(), multiplicity.reshape(-1, 2)
        )
        rows, entries = rows.reshape(count, width, 2, 1)[:, :-1], entries.reshape(forms.shape)[:, 1:]
        self.wiring.link(entries[:, :, fails], rows[:, :, fails])
        self.wiring.link(entries[:, :, holds], np.where(true[:, 1:], rows[:, :, holds], rows[:, :, fails]))

    def _add_tree(self, tree: Tree) -> tuple[Ints, Floats, Ints]:
        sizes, count = self.lifted.sizes.tolist(), len(tree.scopes)
        shapes = np.array(
            [(math.prod(sizes[v] for v in scope[1:]), sizes[scope[0]]) for scope in tree.scopes], np.int64
        )
        first_row, first_entry = np.zeros((2, count), np.int64)
        for alike in groups(shapes):
            forms = np.zeros((len(alike), *shapes[alike[0]]), np.int32)
            rows, entries = self._eliminate(forms, tree.first_separator + alike)
            first_row[alike], first_entry[alike] = rows[:, 0], entries[:, 0, 0]
        self.tree_entries = first_entry
        self.message_row[tree.first_separator + count :] = first_row[tree.last]
        bucket, multiplicity, size = wire_tree(
            self.wiring, tree, sizes, first_row, first_entry, int(self.first_shift[-1])
        )
        return self.weight[tree.first_separator + bucket], multiplicity, size

    def _deliver(self, member_entries: Ints) -> tuple[Ints, Ints, Sparse]:
        """Adds shifts and messages to the members. What a node's members share is added up once."""
        lifted, wiring, counts = self.lifted, self.wiring, self.counts
        common = np.flatnonzero(lifted.common)
        pooled = (lifted.members > 1) & (np.bincount(self.node[common], minlength=len(lifted.sizes)) > 0)
        first_pooled = starts(pooled * lifted.sizes)
        rows, entries = wiring.rows(np.zeros((first_pooled[-1], 1), np.int64), 0)
        member, state = runs(0, lifted.sizes[lifted.member_node])
        node = lifted.member_node[member]
        at = np.where(pooled[node], first_pooled[node] + state, -1)
        wiring.link(member_entries[at >= 0], rows[at[at >= 0]])
        receivers = join([member_entries, entries])
        own = np.where(
            pooled, len(member_entries) + first_pooled[:-1], lifted.first_state[self.first_member[:-1]]
        )
        first = join([own[self.node[common]], lifted.first_state[counts.row]])
        separator, count = join([common, counts.col]), np.append(lifted.common[common], counts.data)
        item, state = runs(0, self.message[separator] * self.size[separator])
        wiring.link(receivers[first[item] + state], self.message_row[separator[item]] + state, count[item])
        item, shift = runs(self.first_shift[separator], np.diff(self.first_shift)[separator])
        receiver = first[item] + shift - self.first_shift[separator[item]] + (self.size[separator[item]] == 2)
        wiring.link(receivers[receiver], -1 - shift, count[item])
        reception = summed(receiver, shift, count[item], (len(receivers), self.first_shift[-1]))
        return receivers, np.where(at >= 0, len(member_entries) + at, -1), reception

    def assemble(self) -> Assembly:
        lifted = self.lifted
        multiplicity = np.zeros(len(self.node))
        for regions in lifted.regions:
            np.add.at(multiplicity, regions.separators, regions.multiplicity[:, None])
        if tree := lifted.tree:
            multiplicity[tree.first_separator :] = np.append(tree.multiplicity, tree.multiplicity[tree.last])
        weighting, spare = self._weighting(multiplicity)
        member_entries = self._add_members(spare)
        self.wiring.rows(np.array([[lifted.constant]]), 0, 1.0)
        for regions in lifted.regions:
            (self._add_conjunctions if regions.wide else self._add_tables)(regions)
        horizontal = self._add_tree(tree) if tree else (join([]),) * 3
        receivers, node_state, reception = self._deliver(member_entries)
        schedule, (separator, state) = self.wiring.schedule(), runs(0, np.diff(self.first_shift))
        first, label = classes(np.column_stack([self.node[separator], state]))
        own = self.weight[separator], multiplicity[separator], np.full(len(separator), 2)
        weight, multiplicity, size = (np.append(*pair) for pair in zip(own, horizontal, strict=True))
        state = np.append(first[label], np.full(len(horizontal[0]), -1))
        program = Program(schedule, weighting, weight, multiplicity, state, 2 / size)
        entries = schedule.place[receivers]
        return Assembly(
            lifted,
            program,
            self.weight,
            self.first_shift,
            spare,
            entries,
            node_state,
            reception,
            self.tree_entries,
        )


def assemble(lifted: Lifted) -> Assembly:
    return _Assembler(lifted).assemble()
