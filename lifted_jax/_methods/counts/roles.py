"""The part that each term of the quadratic form plays: a field, a link, a gate, a square or a product."""

from dataclasses import dataclass

import numpy as np

from lifted_jax._arrays import Bools, Ints, Sparse, classes, find, join, runs, summed
from lifted_jax._errors import Refusal
from lifted_jax._ground.terms import NOTHING, Terms, check_entries, collapse
from lifted_jax._methods.counts.groups import ONE, Groups


@dataclass(frozen=True, eq=False)
class Roles:
    """The part that each group and each pair plays in the bounds. The integer fields are rows of the groups' `pairs`.

    Attributes:
        coupled: The groups with more than a slope. The others' slopes are just fields on their units.
        gated: Products of a coupled group, `gated_group`, with a variable that meets no other, `gated_unit`.
        linked: Products that are listed pair by pair, since a side is one variable and no gate.
    """

    groups: Groups
    coupled: Bools
    products: Ints
    gated: Ints
    gated_group: Ints
    gated_unit: Ints
    linked: Ints

    @staticmethod
    def of(groups: Groups) -> "Roles | Refusal":
        left, right = groups.pairs.T
        members, count = groups.members, len(groups.units.owner)
        crossed = (right != ONE) & (left != right)
        singles = groups.single[groups.pairs].sum(1)
        products, stars = np.flatnonzero(crossed & (singles == 0)), np.flatnonzero(crossed & (singles == 1))
        if (groups.binary[left[products]] != groups.binary[right[products]]).any():
            return Refusal("counts of binary variables and of `!` arguments cannot be multiplied")
        coupled = np.zeros(members.shape[0], bool)
        tabled = join(part.group for part in groups.tabled)
        coupled[join([left[(left == right) & (left != ONE)], groups.pairs[products], tabled])] = True

        centre, around = np.where(
            groups.single[left[stars]], groups.pairs[stars].T, groups.pairs[stars, ::-1].T
        )
        centre = members.indices[members.indptr[centre]].astype(np.int64)
        meetings = np.vstack([np.column_stack([centre, around]), *_tally_gates(groups)])
        free = np.bincount(meetings[classes(meetings)[0], 0], minlength=count) == 1
        edges = np.flatnonzero(crossed & (singles == 2))
        free[members[join([np.flatnonzero(coupled), around, groups.pairs[edges]])].indices] = False
        if not free[meetings[len(stars) :, 0]].all():
            return Refusal("an atom beside a counting term must meet no other count")
        gated = free[centre]
        coupled[around[gated]] = True
        linked = np.append(edges, stars[~gated])
        if not groups.binary[groups.pairs[linked]].all():
            return Refusal("a link cannot join a count of a `!` argument")
        return Roles(groups, coupled, products, stars[gated], around[gated], centre[gated], linked)

    def by_group(self, rows: Bools) -> Sparse:
        """The forms of some pairs, each in the row of its first group."""
        chosen = np.flatnonzero(rows)
        shape = len(self.coupled), len(self.groups.pairs)
        return summed(self.groups.pairs[chosen, 0], chosen, np.ones(len(chosen)), shape) @ self.groups.forms

    def link_terms(self) -> list[Terms]:
        members, listed = self.groups.members, self.groups.forms[self.linked].tocoo()
        left, right = self.groups.pairs[self.linked[listed.row]].T
        sizes = np.diff(members.indptr).astype(np.int64)
        check_entries(4.0 * sizes[left] @ sizes[right])
        term, place = runs(0, sizes[left] * sizes[right])
        ends = np.divmod(place, sizes[right[term]])
        units = [
            members.indices[members.indptr[side[term]] + end]
            for side, end in zip((left, right), ends, strict=True)
        ]
        positions, table = np.unique(listed.col, return_inverse=True)
        tables = np.full((len(positions), 2, 2), NOTHING)
        tables[:, 1, 1] = positions
        keys = self.groups.units.keys[np.column_stack(units)]
        return list(collapse(Terms.plain(tables, table[term], listed.data[term], keys)))


def _tally_gates(groups: Groups) -> list[Ints]:
    """Rows of a gate's unit and its group."""
    found = []
    for part in groups.tabled:
        gated = part.tally.gate >= 0
        unit = find(groups.units.keys, part.tally.gate[gated])
        found.append(np.column_stack([unit, part.group[part.tally.row[gated]]]))
    return found
