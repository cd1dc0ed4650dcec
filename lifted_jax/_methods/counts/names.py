"""The way from a model's names to a count model's probabilities, most of which are never listed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lifted_jax._arrays import Floats, Ints, find, join, starts
from lifted_jax._lift.selection import Selection, Wanted
from lifted_jax._methods.counts.listing import Listing
from lifted_jax._methods.counts.units import Units
from lifted_jax._objectives.counts.choices import Choices
from lifted_jax._solve.beliefs import Layout
from lifted_jax._solve.problem import GroundModel


@dataclass(frozen=True, eq=False)
class CountNames:
    """The names of a count model's variables.

    The binary ones come first, and then those with many states, each with a place for every state.

    Attributes:
        shifts: For each predicate with many states, from its keys to its variables.
        sizes: Each variable's number of states.
        listed: The places of the listed states.
    """

    ground: GroundModel
    binary: int
    shifts: dict[str, int]
    sizes: Ints
    listed: Ints

    @staticmethod
    def of(ground: GroundModel, binary: int, units: Units, listings: list[Listing]) -> "CountNames":
        families = [cells.family for cells in units.cells.values()]
        first = binary + starts(np.array([family.count for family in families], np.int64))
        shifts = {
            family.predicate.name: int(first[i]) - family.first_key for i, family in enumerate(families)
        }
        sizes = join([np.full(binary, 2), *(np.full(family.count, family.states) for family in families)])
        listed = join(
            listing.listed + place for listing, place in zip(listings, starts(sizes)[first], strict=False)
        )
        return CountNames(ground, binary, shifts, sizes, listed)

    def variables(self, name: str | None, keys: Ints) -> Ints:
        return keys + self.shifts[name] if name in self.shifts else self.ground.variables(name, keys)

    def select(self, name: str, is_wanted: Wanted) -> Selection | None:
        return None if name in self.shifts else self.ground.select(name, is_wanted)

    @cached_property
    def layout(self) -> Layout:
        return Layout(self, starts(self.sizes))

    @property
    def lists_all(self) -> bool:
        return 2 * self.binary + len(self.listed) == self.layout.first[-1]


@dataclass(frozen=True, eq=False)
class CountMarginals:
    """A count model's marginals, indexed like a vector.

    An unlisted state's probability is its slot's share times its variable's scale.
    """

    names: CountNames
    choices: Choices
    known: Floats  # of the binary variables' states, and then of the listed states
    log_shares: Floats
    log_scales: Floats

    def __getitem__(self, places: Ints) -> Floats:
        names, first = self.names, self.names.layout.first
        position = np.where(places < 2 * names.binary, places, find(names.listed, places))
        found = self.known[
            np.where(places < 2 * names.binary, position, 2 * names.binary + position)[position >= 0]
        ]
        unlisted = places[position < 0]
        variable = np.searchsorted(first, unlisted, "right") - 1
        chooser = variable - names.binary
        slot = (
            np.searchsorted(self.choices.slot_cell, self.choices.cell[chooser]) + unlisted - first[variable]
        )
        probabilities = np.zeros(places.shape)
        probabilities[position >= 0] = found
        probabilities[position < 0] = np.exp(self.log_shares[slot] + self.log_scales[chooser])
        return probabilities
