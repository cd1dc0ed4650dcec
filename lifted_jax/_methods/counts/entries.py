"""A form for each count of each group: the tallies' tables, and what each state of a gate adds."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Bools, Ints, Sparse, classes, find, join, runs, starts, summed
from lifted_jax._ground.terms import NOTHING, check_entries
from lifted_jax._methods.counts.groups import Tabled
from lifted_jax._methods.counts.roles import Roles


@dataclass(frozen=True, eq=False)
class Entries:
    """The entries, by count, of groups.

    Every coupled binary group has them, since a forest may hold it. Others have them only if `tabled`.

    Attributes:
        first: Where each group's entries begin.
        tabled: The groups with a tally or a gate.
        gate_forms: For each state, a row for each count of each gate's group.
    """

    first: Ints
    tabled: Bools
    forms: Sparse
    gate_forms: list[Sparse]
    gate_entry: Ints
    gate_unit: Ints

    @staticmethod
    def of(roles: Roles) -> "Entries":
        groups = roles.groups
        values = groups.forms.shape[1]
        tabled = np.zeros(len(roles.coupled), bool)
        tabled[join([roles.gated_group, *(part.group for part in groups.tabled)])] = True
        lengths = np.where(tabled | (roles.coupled & groups.binary), groups.sizes + 1, 0)
        check_entries(2 * lengths.sum())
        lengths = lengths.astype(np.int64)
        first = starts(lengths)

        # The factors of the tallies follow the gated products.
        unit = join([roles.gated_unit, *(find(groups.units.keys, part.tally.gate) for part in groups.tabled)])
        group = join([roles.gated_group, *(part.group[part.tally.row] for part in groups.tabled)])
        check_entries(2.0 * lengths[group].sum())
        gated = np.flatnonzero(unit >= 0)
        examples, gate = classes(unit[gated])
        gates = gated[examples]
        first_gated = np.full(len(unit), -1)
        first_gated[gated] = starts(lengths[group[gates]])[gate]
        owner, gate_entry = runs(first[group[gates]], lengths[group[gates]])

        product, count = runs(0, lengths[roles.gated_group])
        shape = len(owner), len(groups.pairs)
        gate_forms = [
            sparse.csr_array((len(owner), values)),
            summed(first_gated[product] + count, roles.gated[product], count, shape) @ groups.forms,
        ]
        forms = sparse.csr_array((first[-1], values))
        done = len(roles.gated)
        for part in groups.tabled:
            factors = done + np.arange(len(part.tally.row))
            done += len(factors)
            sizes, has_gate = lengths[group[factors]], unit[factors] >= 0
            forms += _scored(part, 0, first[group[factors]], sizes * ~has_gate, (first[-1], values))
            for state, so_far in enumerate(gate_forms):
                gate_forms[state] = so_far + _scored(
                    part, state, first_gated[factors], sizes * has_gate, so_far.shape
                )
        return Entries(first, tabled, forms, gate_forms, gate_entry, unit[gates][owner])


def _scored(part: Tabled, state: int, first: Ints, lengths: Ints, shape: tuple[int, int]) -> Sparse:
    """The forms of a tally's factors, in the rows from `first` on."""
    factor, count = runs(0, lengths)
    row = part.tally.row[factor]
    positions = part.tally.scored(factor, part.tally.counts.offsets[row] + part.multiple[row] * count, state)
    kept = positions != NOTHING
    return summed((first[factor] + count)[kept], positions[kept], np.ones(kept.sum()), shape)
