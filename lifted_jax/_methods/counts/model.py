"""A count model: its arrays for the objectives, the forms of its potentials, and its forests."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lifted_jax._arrays import Bools, Floats, Ints, Sparse, find, join, runs, starts
from lifted_jax._errors import Refusal, accepted, within_limits
from lifted_jax._ground.graph import Graph
from lifted_jax._ground.narrowing import narrow
from lifted_jax._methods.counts.entries import Entries
from lifted_jax._methods.counts.finding import Found, find_counts
from lifted_jax._methods.counts.forests import ForestSchedule, nestings
from lifted_jax._methods.counts.groups import ONE
from lifted_jax._methods.counts.links import dangling_and_links
from lifted_jax._methods.counts.listing import Listing
from lifted_jax._methods.counts.names import CountNames
from lifted_jax._methods.counts.units import Units
from lifted_jax._objectives.counts.choices import Choices
from lifted_jax._objectives.counts.network import CountNetwork
from lifted_jax._objectives.counts.upper import Cover
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.problem import GroundModel, Workspace

_MOST_FORESTS = 4  # each gets only a share of the weight, and is compiled
_ROUNDINGS = 32  # outside the forests and the sums over members
_LEVEL_ROUNDINGS = 4  # in each level of a forest


@dataclass(frozen=True, eq=False)
class CountModel:
    """The structure of a model whose variables interact through counts. It holds none of the model's numbers.

    Attributes:
        graph: The remainder, on the network's binary variables.
        schedules: The forests of the upper bound, whose groups are `planted`.
        tabled: The groups with a tally or a gate.
        table_schedules: Forests for just those, or None if one cannot hold them all.
    """

    network: CountNetwork
    forms: Sparse
    graph: Graph
    names: CountNames
    schedules: list[ForestSchedule]
    planted: Bools
    tabled: Bools
    table_schedules: list[ForestSchedule] | None

    @staticmethod
    def of(work: Workspace, clock: Clock) -> "CountModel":
        """The model of a workspace that is known to have one."""
        return accepted(count_model(work, clock))

    @property
    def is_nested(self) -> bool:
        """Whether one forest is the whole interaction."""
        network = self.network
        others = len(network.links) + len(network.products) + len(network.choices.cell)
        return len(self.schedules) == 1 and bool(self.planted.all()) and not others

    @property
    def probes(self) -> int:
        return 2 * self.network.variables + len(self.network.choices.owner)

    def cover(self, terms: float) -> Cover:
        """The forests of the upper bound, with direct sums of about this many terms in each."""
        forests = tuple(schedule.forest(schedule.direct_levels(terms)) for schedule in self.schedules)
        return Cover(forests, self.planted, self.tabled & ~self.planted)

    def cost(self, terms: float) -> int:
        network = self.network
        links = sum(links.forms.size for links in (*network.dangling, *network.links))
        forests = sum(schedule.cost(schedule.direct_levels(terms)) for schedule in self.schedules)
        return self.probes + network.units + len(network.entries) + links + forests

    def roundings(self, with_members: bool) -> int:
        """The most that a number passes through. Only `with_members` are sums taken over a group's units."""
        network = self.network
        levels = max((len(schedule.levels) for schedule in self.schedules), default=0)
        fans = [self.graph.degrees, np.bincount(network.member_unit), np.bincount(network.gate_entry)]
        fans += [np.bincount(network.product_groups.ravel()), 2 * np.bincount(network.choices.slot_cell)]
        members = network.sizes.max(initial=0.0) + len(network.choices.cell) if with_members else 0
        return (
            _ROUNDINGS
            + _LEVEL_ROUNDINGS * levels
            + sum(int(fan.max(initial=0)) for fan in fans)
            + int(members)
        )


class _Forms:
    """Stacks rows of forms, and says where each went."""

    def __init__(self, first: Sparse) -> None:
        self.parts = [first]

    def add(self, rows: Sparse) -> Ints:
        first = sum(part.shape[0] for part in self.parts)
        self.parts.append(rows)
        return first + np.arange(rows.shape[0])


def _choices(units: Units, listings: list[Listing], slot_fields: Sparse, forms: _Forms) -> Choices:
    families = list(units.cells.values())
    first_cell = starts(np.array([len(cells.examples) for cells in families], np.int64))
    first_variable = starts(np.array([cells.family.count for cells in families], np.int64))
    owners, slots = [], []
    for i, (name, listing) in enumerate(zip(units.cells, listings, strict=True)):
        states = families[i].family.states
        variable, state = np.divmod(listing.listed, states)
        owners.append(first_variable[i] + variable)
        slots.append(units.first[name] - len(units.keys) + families[i].cell[variable] * states + state)
    return Choices(
        cell=join(cells.cell + first for cells, first in zip(families, first_cell, strict=False)),
        has_rest=join((listing.has_rest for listing in listings), bool),
        owner=join(owners),
        slot=join(slots),
        form=join(forms.add(listing.forms) for listing in listings),
        slot_cell=units.owner[len(units.keys) :] - len(units.keys),
        slot_form=forms.add(slot_fields),
        cells=int(first_cell[-1]),
    )


def _typical(found: Found) -> Floats:
    groups = found.roles.groups
    owner = groups.units.owner
    return groups.members @ (groups.units.population / np.maximum(np.bincount(owner), 2))[owner]


def count_model(work: Workspace, clock: Clock) -> CountModel | Refusal:
    """The workspace's model as counts of groups, which is built once."""
    found = find_counts(work, clock)
    if isinstance(found, Refusal):
        return found
    return work.once("count model", lambda: within_limits(_build, found, work, clock))


def _build(found: Found, work: Workspace, clock: Clock) -> CountModel | Refusal:
    roles, groups, units = found.roles, found.roles.groups, found.roles.groups.units
    named = found.remainder(work, clock)
    graph = narrow(named)
    count, binary = len(graph.sizes), len(units.keys)
    if (graph.sizes != 2).any():
        return Refusal("the sparse part of a count model must be binary")
    # From here on, units are numbered as the network's.
    unit = np.append(find(graph.keys, units.keys), count + np.arange(len(units.owner) - binary))
    shape = len(roles.coupled), count + len(unit) - binary
    members = sparse.csr_array(
        (groups.members.data, unit[groups.members.indices], groups.members.indptr), shape
    )
    kept = np.flatnonzero(roles.coupled)
    number = np.cumsum(roles.coupled) - 1
    counted = members[kept]

    left, right = groups.pairs.T
    slopes = roles.by_group((left != ONE) & (right == ONE))
    plain = np.flatnonzero(~roles.coupled)
    fields = sparse.csr_array(members[plain].T @ slopes[plain])
    constant = sparse.csr_array(1.0 * (left == ONE)[None]) @ groups.forms + graph.forms[[graph.constant]]
    entries = Entries.of(roles)
    entry_group, entry_count = runs(0, np.diff(entries.first)[kept])

    held = np.zeros(count, bool)
    held[join([counted[:, :count].indices, unit[entries.gate_unit]])] = True
    dangling, links = dangling_and_links(graph, held)
    if np.isin(unit[entries.gate_unit], join(part.scopes for part in links)).any():
        return Refusal("an atom beside a count must have no links")
    copies = graph.copies.copy()
    copies[join([unit[entries.gate_unit], *(part.scopes[1:] for part in dangling)])] = 0.0

    atoms, likings = work.atoms, found.statement.likings
    listings = [Listing.of(name, likings, atoms, len(work.values)) for name in units.cells if atoms]
    forms = _Forms(graph.forms)
    pairs = groups.pairs[roles.products].T
    listed = counted.tocoo()
    network = CountNetwork(
        constant=forms.add(constant)[0],
        fields=np.stack([graph.unary[::2], forms.add(graph.forms[graph.unary[1::2]] + fields[:count])]),
        copies=copies,
        dangling=dangling,
        links=links,
        choices=_choices(units, listings, fields[count:], forms),
        member_group=listed.row,
        member_unit=listed.col,
        sizes=groups.sizes[kept],
        typical=_typical(found)[kept],
        binary=groups.binary[kept],
        slopes=forms.add(slopes[kept]),
        squares=forms.add(roles.by_group((left == right) & (left != ONE))[kept]),
        products=forms.add(groups.forms[roles.products]),
        product_groups=number[pairs],
        product_overlaps=groups.variables[pairs[0]].multiply(groups.variables[pairs[1]]).sum(1) > 0,
        entries=forms.add(entries.forms),
        entry_group=entry_group,
        entry_count=1.0 * entry_count,
        gates=np.stack([forms.add(rows) for rows in entries.gate_forms]),
        gate_entry=entries.gate_entry,
        gate_variable=unit[entries.gate_unit],
    )

    def schedules(chosen: Bools, most: int) -> tuple[list[ForestSchedule], Bools]:
        forests = nestings(counted[:, :count], np.flatnonzero(chosen), most, clock)
        planted = np.isin(np.arange(len(kept)), join(forest.groups for forest in forests))
        return [ForestSchedule.of(forest, entries.first[kept]) for forest in forests], planted

    tabled = entries.tabled[kept]
    table_schedules, in_tables = schedules(tabled & network.binary, 1)
    names = CountNames.of(GroundModel(named, atoms), count, units, listings)
    stacked = sparse.csr_array(sparse.vstack(forms.parts, format="csr"))
    stacked.eliminate_zeros()
    upper = schedules(network.binary, _MOST_FORESTS)
    return CountModel(
        network,
        stacked,
        graph,
        names,
        *upper,
        tabled,
        table_schedules if (in_tables == tabled).all() else None,
    )
