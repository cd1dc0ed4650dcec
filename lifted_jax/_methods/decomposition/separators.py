"""Which separators of a lifted model need parameters, and which weights they share.

Each separator is one of three things:

- A *message*: the last axis of its region, in a strictly later node. It needs no parameter.
- *Absorbed*: its variables have no other separator but messages, so they are summed exactly there.
- *Shifted*: it has a shift, and a weight that it shares with the region's other axes in that node.
  Their order among themselves varies from factor to factor, and equal weights make that immaterial.
"""

import numpy as np

from lifted_jax._arrays import Bools, Floats, Ints, Sparse, classes, join, runs, starts, summed, totals
from lifted_jax._lift.lifting import Lifted
from lifted_jax._objectives.decomposition import Weighting


class Separators:
    """A lifted model's separators, sorted into the three kinds."""

    def __init__(self, lifted: Lifted, absorbing: bool = True) -> None:
        self.lifted = lifted
        self.node = lifted.separator_node
        self.size = lifted.sizes[self.node]
        self.counts = lifted.counts.tocoo()
        self.multiplicity = self._multiplicity()
        self.message = self._messages()
        others = 1.0 * ~self.message
        common = totals(self.node, lifted.common * others, len(lifted.sizes))
        self.degree = common[lifted.member_node] + lifted.counts @ others  # by member, without messages
        self.absorbed, self.holder = self._absorption()
        self.absorbed &= absorbing
        self.shifted = ~self.message & ~self.absorbed
        self.first_shift = starts(self.shifted * np.where(self.size == 2, 1, self.size))
        self.weight, self.weight_node = self._number_weights()

    def _multiplicity(self) -> Floats:
        multiplicity = np.zeros(len(self.node))
        for regions in self.lifted.regions:
            np.add.at(multiplicity, regions.separators, regions.multiplicity[:, None])
        if tree := self.lifted.tree:
            multiplicity[tree.first_separator :] = np.append(tree.multiplicity, tree.multiplicity[tree.last])
        return multiplicity

    def _messages(self) -> Bools:
        message = np.zeros(len(self.node), bool)
        for regions in self.lifted.regions:
            if not regions.wide:
                before, last = regions.separators[:, -2:].T
                message[last] = self.node[before] < self.node[last]
        if tree := self.lifted.tree:
            message[tree.first_separator + len(tree.scopes) :] = True
        if self.lifted.forms[:, [-1]].nnz:
            # A message can hold the stand-in for log 0, and taking that out again would lose all precision.
            message[self.counts.col[self.counts.data < 0]] = False
        return message

    def _absorption(self) -> tuple[Bools, Ints]:
        """Which separators are absorbed, and the one member that has each."""
        lifted, counts = self.lifted, self.counts
        # A member's own count adds it to those that have the separator, or cancels the common count.
        common = lifted.common != 0
        change = 1.0 * (lifted.common[counts.col] + counts.data != 0) - common[counts.col]
        members = lifted.members[self.node]
        holders = common * members + totals(counts.col, change, len(self.node))
        # Where there is one holder, the sum of the holders' numbers is its number.
        middle = starts(lifted.members)[self.node] + (members - 1) / 2
        holder = common * members * middle + totals(counts.col, change * counts.row, len(self.node))
        shared = np.zeros(len(lifted.sizes), bool)
        shared[self.node[~self.message & (holders != 1)]] = shared[lifted.member_node[self.degree > 1]] = True
        return ~self.message & ~shared[self.node], holder.astype(np.int64)

    def _number_weights(self) -> tuple[Ints, Ints]:
        """Each separator's region weight or -1, and each weight's node."""
        weight = np.full(len(self.node), -1)
        nodes, count = [], 0
        for regions in self.lifted.regions:
            node = self.node[regions.separators]
            shifted = self.shifted[regions.separators]
            new = shifted & (np.diff(node, prepend=-1) != 0)
            weight[regions.separators[shifted]] = (count + np.cumsum(new).reshape(new.shape) - 1)[shifted]
            nodes.append(node[new])
            count += len(nodes[-1])
        joined = np.flatnonzero(self.shifted & (weight < 0))
        weight[joined] = count + np.arange(len(joined))
        return weight, join([*nodes, self.node[joined]])

    def shift_fields(self) -> tuple[Ints, Floats, Ints, Floats]:
        """Each shift's weight, multiplicity, first shift on the same state of its node, and mass."""
        separator, state = runs(0, np.diff(self.first_shift))
        first, label = classes(np.column_stack([self.node[separator], state]))
        return self.weight[separator], self.multiplicity[separator], first[label], np.ones(len(separator))

    def receptions(self, first_of_node: Ints) -> tuple[Ints, Ints, Floats]:
        """Each count: its separator, the first state that receives it, and its amount.

        The members' states come first. What a node's members share goes to the states from `first_of_node`.
        """
        lifted, counts = self.lifted, self.counts
        common = np.flatnonzero(lifted.common)
        first = join([first_of_node[self.node[common]], lifted.first_state[counts.row]])
        return join([common, counts.col]), first, np.append(lifted.common[common], counts.data)

    def reception(self, receptions: tuple[Ints, Ints, Floats], states: int) -> Sparse:
        """How many times each state receives each shift."""
        separator, first, count = receptions
        item, shift = runs(self.first_shift[separator], np.diff(self.first_shift)[separator])
        receiver = first[item] + shift - self.first_shift[separator[item]] + (self.size[separator[item]] == 2)
        return summed(receiver, shift, count[item], (states, self.first_shift[-1]))

    def weighting(self) -> tuple[Weighting, Ints]:
        """The weighting, and the number of each member's univariate weight."""
        lifted = self.lifted
        nodes = len(self.lifted.sizes)
        listed = self.shifted[self.counts.col]
        member, separator = self.counts.row[listed], self.counts.col[listed]
        irregular = np.bincount(member, minlength=len(lifted.member_node)) > 0
        univariate = np.where(irregular, nodes + np.cumsum(irregular) - 1, lifted.member_node)
        degree = np.zeros(nodes)
        np.maximum.at(degree, lifted.member_node, self.degree)
        weight = self.weight[self.shifted]
        weights = len(self.weight_node)
        common = totals(weight, lifted.common[self.shifted], weights)
        even = 1 / (1 + degree[self.weight_node])
        weighting = Weighting(
            univariate_node=join([np.arange(nodes), lifted.member_node[irregular]]),
            regular=np.bincount(self.node[separator], minlength=nodes) == 0,
            copies=totals(lifted.member_node, lifted.member_copies, nodes),
            even_load=totals(self.weight_node, common * even, nodes),
            weight_node=self.weight_node,
            common=common,
            even=even,
            multiplicity=totals(weight, self.multiplicity[self.shifted], weights),
            load_univariate=univariate[member],
            load_weight=self.weight[separator],
            load_count=self.counts.data[listed],
        )
        return weighting, univariate
